//! What a batch's graph and timeline are drawn from. The core gives it a page at a time, and the
//! drawing is done elsewhere.

use std::collections::BTreeSet;
use std::sync::Arc;

use laneway_model::ids::LaneIndex;
use laneway_model::time::Now;
use laneway_proto::{Ending, LaneState, Spell};

use crate::action::{Asker, Refusal};
use crate::state::{Plan, State};
use crate::views::lane_view;

const PAGE: usize = 8192;

/// One attempt, as the timeline shows it.
#[derive(Debug)]
pub struct AttemptSpan {
    pub lane: LaneIndex,
    pub worker: Arc<str>,
    pub from: i64,
    pub to: i64,
    pub ending: Ending,
    pub is_a_cache_hit: bool,
}

pub struct Sketch {
    pub batch: Arc<str>,
    pub plan: Arc<Plan>,
    pub from: i64,
    pub to: i64,
    pub spells: Vec<Spell>,
    /// By position. It is `None` for a lane that is not part of the batch as it now stands.
    pub states: Vec<Option<LaneState>>,
    pub attempts: Vec<AttemptSpan>,
}

pub(crate) fn page(
    state: &State,
    now: Now,
    asker: &Asker,
    name: &str,
    first: LaneIndex,
) -> Result<Sketch, Refusal> {
    let batch = state.find(asker, name)?;
    let lanes = batch.plan().from(first).take(PAGE);
    let mut attempts = Vec::new();
    // All attempts on one worker share its name.
    let mut workers = BTreeSet::<Arc<str>>::new();

    for lane in lanes.clone() {
        let running = lane_view::running_attempt(state, batch, lane);
        for attempt in batch.lane(lane).attempts().iter().chain(&running) {
            let worker = workers
                .get(&*attempt.worker)
                .cloned()
                .unwrap_or_else(|| attempt.worker.as_str().into());
            workers.insert(worker.clone());
            let to = if attempt.ending() == Ending::None {
                now.wall.0
            } else {
                attempt.ended_at
            };
            attempts.push(AttemptSpan {
                lane,
                worker,
                from: attempt.started_at,
                to: to.max(attempt.started_at),
                ending: attempt.ending(),
                is_a_cache_hit: attempt.origin().is_some(),
            });
        }
    }

    Ok(Sketch {
        batch: batch.name().clone(),
        plan: batch.plan().clone(),
        from: batch.header().submitted_at,
        to: batch.finished_at().unwrap_or(now.wall).0,
        spells: batch.header().spells.clone(),
        states: lanes.map(|lane| batch.state_of(lane)).collect(),
        attempts,
    })
}
