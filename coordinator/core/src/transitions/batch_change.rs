//! How every change that a person makes to a batch begins and ends.

use laneway_model::ids::{BatchId, Fence, LaneIndex};
use laneway_model::states::is_final;
use laneway_model::time::Now;
use laneway_proto::Verb;

use crate::action::Refusal;
use crate::effects::Effects;
use crate::state::{Batch, State, add_receipt};
use crate::transitions::breaker;

#[derive(Clone, Copy)]
pub struct BatchChange<'a> {
    pub batch: BatchId,
    pub lane: Option<LaneIndex>,
    pub verb: Verb,
    /// The idempotency key.
    pub key: &'a str,
    pub now: Now,
}

impl BatchChange<'_> {
    /// Makes the batch ready to change. The caller has found that the change is allowed, and that
    /// it affects some lane.
    pub fn begin<'s>(
        self,
        state: &'s mut State,
        out: &mut Effects,
    ) -> Result<&'s mut Batch, Refusal> {
        state.must_be_writable()?;
        state.reopen(self.batch, out);

        // The errors of a batch that had finished say nothing of its new start.
        let batch = state.batch_mut(self.batch);
        if batch.finished_at().is_some() && !batch.header().strikes.is_empty() {
            batch.edit_header(self.now, out, breaker::reset);
        }
        Ok(batch)
    }

    /// Stores the receipt, which says that the change has affected this many lanes.
    pub fn finish(self, state: &mut State, lanes: u32, out: &mut Effects) -> u32 {
        let batch = state.batch_mut(self.batch);
        batch.change_header(self.now, out, |header| {
            add_receipt(&mut header.receipts, self.key, lanes);
            header.paused_by_admin &= header.paused;
            // These two do not move the time at which a batch finished.
            if !matches!(self.verb, Verb::Set | Verb::Dismiss) {
                header.changed_at = self.now.wall.0;
            }
        });

        let text = format!(
            "asked to {}",
            self.verb.as_str_name()["VERB_".len()..]
                .to_lowercase()
                .replace('_', " ")
        );
        out.note(match self.lane {
            Some(lane) => batch.lane_note(lane, text),
            None => batch.note(text),
        });
        lanes
    }
}

pub fn open_lanes(batch: &Batch) -> u32 {
    batch.counts().those(|state| !is_final(state))
}

/// The fences of the batch's running attempts.
pub fn fences(batch: &Batch) -> Vec<Fence> {
    batch
        .leased()
        .iter()
        .filter_map(|&lane| batch.lane(lane).fence())
        .collect()
}
