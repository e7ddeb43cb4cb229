//! Cancels a lane or a whole batch.

use laneway_model::ids::{Fence, LaneIndex};
use laneway_model::time::Now;
use laneway_proto::{LaneRecord, LaneState};

use crate::action::Refusal;
use crate::effects::Effects;
use crate::state::{Phase, State, Stop};
use crate::transitions::batch_change::{self, BatchChange};
use crate::transitions::stop;

/// A new epoch overrules every lane's record, so this is one write whatever the size of the batch.
pub fn batch(
    state: &mut State,
    change: BatchChange<'_>,
    out: &mut Effects,
) -> Result<u32, Refusal> {
    let lanes = batch_change::open_lanes(state.batch(change.batch));
    if lanes == 0 {
        return Ok(0);
    }

    let batch = change.begin(state, out)?;
    let epoch = batch.epoch() + 1;
    batch.change_header(change.now, out, |header| header.cancelled_epoch = epoch);
    change.finish(state, lanes, out);

    for fence in batch_change::fences(state.batch(change.batch)) {
        stop::send(state, fence, out);
        stop_waiting_for_its_worker(state, fence, change.now);
    }
    Ok(lanes)
}

pub fn lane(
    state: &mut State,
    change: BatchChange<'_>,
    lane: LaneIndex,
    out: &mut Effects,
) -> Result<u32, Refusal> {
    if !state.batch(change.batch).lane(lane).phase().is_open() {
        return Ok(0);
    }

    let batch = change.begin(state, out)?;
    let record = LaneRecord {
        epoch: batch.epoch(),
        outcome: LaneState::Cancelled.into(),
        ..batch.draft(lane)
    };
    batch.save_lane(lane, record, change.now, out);

    if let Some(fence) = batch.lane(lane).fence() {
        stop::stop(state, fence, Stop::Cancelled, out);
        stop_waiting_for_its_worker(state, fence, change.now);
    }
    Ok(change.finish(state, 1, out))
}

/// An overdue lease would otherwise be kept for ever.
fn stop_waiting_for_its_worker(state: &mut State, fence: Fence, now: Now) {
    let lease = state.lease(fence);
    if state.batch(lease.batch).lane(lease.lane).phase() == Phase::Overdue {
        state.set_expiry(fence, now.boot);
    }
}
