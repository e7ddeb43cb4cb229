//! What silence leads to: streams are closed, and leases run out.

use std::time::Duration;

use laneway_model::ids::Fence;
use laneway_model::time::{Boot, Now};
use laneway_proto::{OnLost, StopCause};

use super::lane::{Phase, Tenancy};
use super::settle::{Loss, lose};
use super::{Action, Duty, Effects, Note, State, adopt};

/// Ticks this far apart mean that the leader itself was held up.
const STALL: Duration = Duration::from_secs(1);

pub fn tick(state: &mut State, now: Now, out: &mut Effects) {
    let gap = now.boot - std::mem::replace(&mut state.last_tick, now.boot);
    if gap > STALL {
        // Nobody could be heard in that time, so it is held against nobody.
        state.leases.all_mut().for_each(|lease| lease.expires = lease.expires + gap);
        state.workers.by_name.values_mut().for_each(|worker| worker.heard = now.boot.min(worker.heard + gap));
    }
    let ttl = state.config.lease_ttl;
    let silent = state.workers.by_name.values().filter(|worker| now.boot - worker.heard > ttl * 4 / 5);
    for session in silent.filter_map(|worker| worker.session).collect::<Vec<_>>() {
        adopt::hang_up(state, session, "nothing came on its stream", out);
    }
    let known = state.workers.by_name.len();
    state.workers.by_name.retain(|_, worker| worker.session.is_some() || now.boot - worker.heard <= ttl * 2);
    // A lane that waited for one of those may now be larger than every worker.
    state.worth_a_pass |= state.workers.by_name.len() < known;
    if state.writable {
        let due = state.leases.from(Fence(0)).filter(|lease| lease.expires <= now.boot);
        for fence in due.map(|lease| lease.fence()).collect::<Vec<_>>() {
            run_out(state, now, fence, out);
        }
    }
}

fn run_out(state: &mut State, now: Now, fence: Fence, out: &mut Effects) {
    let lease = state.leases.get_mut(fence).expect("the caller found it");
    let session = state.workers.session_of(&lease.worker, &lease.record.home);
    let batch = state.batches.get_mut(&lease.batch()).expect("a batch with a lease stays");
    if lease.is_local() || state.config.duty != Duty::Fleet || batch.lane(lease.record.lane).phase == Phase::Starting {
        lease.renew(now.boot);
        if lease.is_local() && session.is_none() {
            let (lock, incarnation) = (lease.record.lock.clone(), lease.record.incarnation);
            out.act(Action::ProbeLock { lock, worker: lease.worker.clone(), incarnation });
        }
        return;
    }
    if lease.record.on_lost() == OnLost::Wait && lease.stop_cause(batch) != StopCause::Cancelled {
        lease.expires = Boot::NEVER;
        batch.set_lease(lease.record.lane, Some(Tenancy { fence, phase: Phase::Overdue }), now.wall);
        out.note(Note {
            warning: true,
            ..lease.note(batch, "its worker is out of touch; `on_lost: wait` keeps the lease")
        });
    } else {
        lose(state, now, fence, Loss::Expired, out);
    }
    // Only a Hello settles what becomes of an attempt that has no lease.
    if let Some(session) = session {
        adopt::hang_up(state, session, "one of its leases ran out", out);
    }
}

/// Ends the wait for a worker whose lane a person has just cancelled.
pub fn stop_waiting(state: &mut State, now: Now, fence: Fence) {
    let lease = state.leases.get_mut(fence).expect("the caller found it");
    if state.batches[&lease.batch()].lane(lease.record.lane).phase == Phase::Overdue {
        lease.expires = now.boot;
    }
}

pub fn lock_free(state: &mut State, now: Now, worker: &str, incarnation: u64, out: &mut Effects) {
    // A successor that connected after the probe has settled these itself.
    if state.workers.by_name.get(worker).is_some_and(|worker| worker.session.is_some()) {
        return;
    }
    for fence in state.leases.fences_of(worker) {
        if state.leases[fence].record.incarnation == incarnation {
            lose(state, now, fence, Loss::Dead, out);
        }
    }
}
