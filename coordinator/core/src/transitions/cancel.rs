//! Cancels a lane or a whole batch.

use laneway_model::ids::{Fence, LaneIndex};
use laneway_model::time::Now;
use laneway_proto::{ChangeState, LaneRecord, LaneState};

use crate::action::Refusal;
use crate::effects::Effects;
use crate::state::{Batch, LaneKey, Phase, State, Stop, settings_of};
use crate::transitions::batch_change::{self, BatchChange};
use crate::transitions::{schedule_run, stop};

/// A new epoch overrules every lane's record, so this is one write whatever the size of the batch.
pub fn batch(
    state: &mut State,
    change: BatchChange<'_>,
    out: &mut Effects,
) -> Result<u32, Refusal> {
    let batch = state.batch(change.batch);
    let lanes = batch_change::open_lanes(batch);
    // To cancel a run that is under way says nothing of the runs to come.
    let ends_a_schedule =
        batch.header().scheduled_after != 0 && (lanes == 0 || batch.header().awaits_its_time);
    if lanes == 0 && !batch.is_open() && !ends_a_schedule {
        return Ok(0);
    }

    let batch = change.begin(state, out)?;
    let epoch = batch.epoch() + 1;
    if ends_a_schedule {
        schedule_run::end(batch, change.now, out);
    }
    batch.change_header(change.now, out, |header| {
        header.cancelled_epoch = epoch;
        header.is_closed = settings_of(header).source.is_some();
    });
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
    if !may_cancel(state.batch(change.batch), lane) {
        return Ok(0);
    }

    change.begin(state, out)?;
    end_lane(state, change.now, (change.batch, lane), "", out);
    Ok(change.finish(state, 1, out))
}

/// True if the lane has not ended, or waits for a person.
pub fn may_cancel(batch: &Batch, lane: LaneIndex) -> bool {
    batch.lane(lane).phase().is_open()
        || batch.state_of(lane) == Some(LaneState::NeedsHuman)
        || batch.is_followed(lane)
}

/// The lane's record once it is cancelled. `cause` is empty for `laneway cancel`.
pub fn cancelled(batch: &Batch, lane: LaneIndex, cause: &str, now: Now) -> LaneRecord {
    let mut record = LaneRecord {
        epoch: batch.epoch(),
        outcome: LaneState::Cancelled.into(),
        cancelled_for: cause.into(),
        left_queue_at: now.wall.0,
        ..batch.draft(lane)
    };
    if let Some(held) = record
        .change
        .as_mut()
        .filter(|it| it.state() == ChangeState::Held)
    {
        held.set_state(ChangeState::Open);
    }
    record
}

/// Cancels the lane, and stops its attempt.
pub fn end_lane(state: &mut State, now: Now, (id, lane): LaneKey, cause: &str, out: &mut Effects) {
    let batch = state.batch_mut(id);
    batch.save_lane(lane, cancelled(batch, lane, cause, now), now, out);

    if let Some(fence) = batch.lane(lane).fence() {
        stop::stop(state, fence, Stop::Cancelled, out);
        stop_waiting_for_its_worker(state, fence, now);
    }
}

/// An overdue lease would otherwise be kept for ever.
fn stop_waiting_for_its_worker(state: &mut State, fence: Fence, now: Now) {
    let lease = state.lease(fence);
    if state.batch(lease.batch).lane(lease.lane).phase() == Phase::Overdue {
        state.set_expiry(fence, now.boot);
    }
}
