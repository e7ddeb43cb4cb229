//! The attempts that wait for their turn to merge into each base. The lines are not stored, since
//! those attempts keep asking.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use laneway_model::ids::Fence;
use laneway_model::time::Boot;

use crate::state::State;

/// An attempt that has not asked for this long loses its place.
const ASKS_EVERY: Duration = Duration::from_secs(2);

/// By the claim that stands for the turn: each attempt, with the time at which it last asked.
#[derive(Default)]
pub struct MergeLines(BTreeMap<String, VecDeque<(Fence, Boot)>>);

impl MergeLines {
    /// Adds the attempt to the line, or keeps its place there. True if it is first.
    pub fn stand_in(&mut self, claim: &str, fence: Fence, now: Boot) -> bool {
        let line = self.0.entry(claim.into()).or_default();
        match line.iter_mut().find(|(other, _)| *other == fence) {
            Some((_, asked)) => *asked = now,
            None => line.push_back((fence, now)),
        }

        self.0.retain(|_, line| {
            line.retain(|(_, asked)| now - *asked < ASKS_EVERY);
            !line.is_empty()
        });
        self.0[claim][0].0 == fence
    }

    pub fn leave(&mut self, claim: &str, fence: Fence) {
        if let Some(line) = self.0.get_mut(claim) {
            line.retain(|(other, _)| *other != fence);
        }
    }
}

impl State {
    pub(crate) fn merge_lines_mut(&mut self) -> &mut MergeLines {
        &mut self.merge_lines
    }
}
