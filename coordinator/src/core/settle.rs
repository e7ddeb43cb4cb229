//! Books an attempt that has ended, and decides what becomes of its lane.

use std::time::Duration;

use laneway_proto::{Attempt, Ending, LaneRecord, LaneState, LeaseRecord, OnLost, Report, StopCause, to_worker};
use laneway_shared::ids::Fence;
use laneway_shared::lease::fence_of;
use laneway_shared::limits;
use laneway_shared::states::Word;
use laneway_shared::text::clip;
use laneway_shared::time::{Now, Wall};

use super::leases::Lease;
use super::{Effects, Note, SessionId, State, adopt};
use crate::store::keys::Key;

const RELAUNCHES: u32 = 1;
const RESUMES: u32 = 3;
/// With `limits::DETAIL_BYTES`, this keeps a lane's record within one value of etcd.
const KEPT_ATTEMPTS: usize = 200;

pub fn report(state: &mut State, now: Now, session: SessionId, report: Report, out: &mut Effects) {
    // With a full store the result stays in the worker's spool, and comes again once there is room.
    let Some(worker) = state.workers.on(session).filter(|_| state.writable) else { return };
    let (name, home) = (worker.name.clone(), worker.home.clone());
    let fence = fence_of(&report.attempt);
    if let Some(attempt) = &report.attempt {
        adopt::reinstate(state, now, &name, attempt, 0, true, out);
    }
    // A folder that was moved has a new id, and the results in it are no less true.
    let uid = report.attempt.as_ref().map_or("", |attempt| &attempt.batch_uid);
    let moved = |lease: &Lease| lease.worker == name && state.batches[&lease.batch()].header.uid == uid;
    if let Some(lease) = state.leases.get(fence).filter(|lease| lease.record.home == home || moved(lease)) {
        let ended_at = match report.took_us {
            0 => now.wall,
            took => now.wall.min(Wall(lease.record.started_at) + Duration::from_micros(took)),
        };
        let mut attempt = Attempt {
            exit_code: report.exit_code,
            ended_at: ended_at.0,
            detail: clip(&report.detail, limits::DETAIL_BYTES).into_owned(),
            log_bytes: report.log_bytes,
            ..Attempt::default()
        };
        attempt.set_ending(if report.ending() == Ending::None { Ending::Error } else { report.ending() });
        settle(state, now, fence, attempt, report.slept, out);
    }
    out.send(session, to_worker::Message::Acknowledge(fence.0));
}

/// Why an attempt ends with no report.
#[derive(Clone, Copy)]
pub enum Loss {
    Dead,
    Expired,
    /// A person ran `retry` on a lane that waited for its worker.
    GivenUp,
    /// The lease comes from a backup, and the attempt has ended since.
    BeforeRestore,
}

pub fn lose(state: &mut State, now: Now, fence: Fence, loss: Loss, out: &mut Effects) {
    if state.writable {
        write_off(state, now, fence, loss, out);
        out.end_transition();
    }
}

/// As [`lose`], within a larger transition.
pub fn write_off(state: &mut State, now: Now, fence: Fence, loss: Loss, out: &mut Effects) {
    let lease = &state.leases[fence];
    let stopping = matches!(lease.stop_cause(&state.batches[&lease.batch()]), StopCause::Cancelled | StopCause::Paused);
    let detail = match loss {
        Loss::Dead => "its worker died",
        Loss::Expired => "its worker was out of touch until the lease ran out",
        Loss::GivenUp => "its worker was out of touch, and it was retried",
        Loss::BeforeRestore => "it ended after the backup was taken, so its result is unknown",
    };
    let ending = if stopping { Ending::Stopped } else { Ending::Lost };
    let attempt = Attempt {
        ending: ending.into(),
        ended_at: now.wall.0,
        detail: detail.into(),
        unreported: true,
        ..Attempt::default()
    };
    settle(state, now, fence, attempt, false, out);
}

fn settle(state: &mut State, now: Now, fence: Fence, ended: Attempt, slept: bool, out: &mut Effects) {
    let lease = state.leases.remove(fence);
    out.delete(Key::Lease(fence));
    state.worth_a_pass = true;
    let batch = state.batch_mut(lease.batch());
    let lane = lease.record.lane;
    let mut attempt = Attempt {
        number: batch.lane(lane).next_number(),
        fence: fence.0,
        worker: lease.record.worker.clone(),
        started_at: lease.record.started_at,
        oversized: lease.record.oversized,
        ..ended
    };
    let cause = lease.stop_cause(batch);
    if cause == StopCause::Drained && attempt.ending() == Ending::Stopped {
        attempt.set_ending(Ending::Lost);
        attempt.detail = "its worker was drained".into();
    }
    let mut record = batch.lane(lane).draft(&batch.header);
    if slept && matches!(attempt.ending(), Ending::Failed | Ending::TimedOut | Ending::Error) {
        attempt.detail = format!("{}, after the machine slept", attempt.detail);
        attempt.set_ending(Ending::Lost);
    } else if cause != StopCause::Cancelled {
        let retries = || batch.plan.spec(lane).retries;
        next_step(&mut record, attempt.ending(), &lease.record, retries, now.wall);
    }
    let warning = matches!(attempt.ending(), Ending::Lost | Ending::Error);
    out.note(match attempt.detail.as_str() {
        "" => lease.note(batch, attempt.ending().word()),
        detail => Note { warning, ..lease.note(batch, format!("{}: {detail}", attempt.ending().word())) },
    });
    if record.attempts.len() == KEPT_ATTEMPTS {
        record.attempts.remove(0);
    }
    record.attempts.reserve_exact(1);
    record.attempts.push(attempt);
    batch.save_lane(lane, record, now, out);
    batch.set_lease(lane, None, now.wall);
}

/// A lane whose record gets no outcome here goes back into the queue.
fn next_step(record: &mut LaneRecord, ending: Ending, lease: &LeaseRecord, retries: impl Fn() -> u32, now: Wall) {
    let outcome = match ending {
        Ending::Succeeded => Some(LaneState::Succeeded),
        Ending::NotNeeded => Some(LaneState::NotNeeded),
        Ending::NeedsHuman => Some(LaneState::NeedsHuman),
        Ending::Failed | Ending::TimedOut => {
            let delay = Duration::from_secs((1 << record.failures.min(6)).min(60));
            record.failures += 1;
            record.not_before = (now + delay).0;
            (record.failures > retries()).then_some(LaneState::Failed)
        }
        Ending::Error => {
            record.errors += 1;
            (record.errors > RELAUNCHES).then_some(LaneState::Failed)
        }
        Ending::Lost => {
            record.losses += 1;
            match lease.on_lost() {
                OnLost::Retry => (record.losses > RESUMES).then_some(LaneState::Failed),
                OnLost::Fail => Some(LaneState::Failed),
                // There is no worker left to wait for, and only a person may repeat this lane's effects.
                OnLost::Wait => Some(LaneState::NeedsHuman),
            }
        }
        Ending::Stopped | Ending::None => None,
    };
    if let Some(outcome) = outcome {
        record.set_outcome(outcome);
        record.not_before = 0;
    }
}
