//! What silence leads to: streams are closed, and leases run out.

use std::sync::Arc;

use laneway_model::ids::Fence;
use laneway_model::time::Now;
use laneway_proto::OnLost;

use crate::action::Action;
use crate::config::Mode;
use crate::effects::Effects;
use crate::state::{State, Stop, Worker};
use crate::transitions::disconnect;
use crate::transitions::lose::{self, Loss};

pub fn worker_is_silent(state: &mut State, name: &Arc<str>, out: &mut Effects) {
    match state.workers().get(name).and_then(|worker| worker.session) {
        Some(session) => disconnect::disconnect(state, session, "nothing came on its stream", out),
        None => state.forget_worker(name),
    }
}

pub fn lease_has_run_out(state: &mut State, now: Now, fence: Fence, out: &mut Effects) {
    if !state.is_writable() {
        return;
    }
    let lease = state.lease(fence);
    let batch = state.batch(lease.batch);
    let session = state.workers().session_of(lease);

    // The lease of a `run` lasts while its lock is held, and silence means nothing if the worker
    // has no way to be heard.
    let cannot_be_heard = state.config().mode != Mode::Fleet || lease.is_starting();
    if lease.is_local() || cannot_be_heard {
        if let (Some(lock), Some(holder), None) = (&lease.run_lock, &lease.holder, session) {
            out.act(Action::ProbeLock {
                lock: lock.clone(),
                worker: lease.worker.clone(),
                incarnation: holder.incarnation,
            });
        }
        return state.renew_lease(fence, now);
    }

    if lease.on_lost == OnLost::Wait && state.stop_cause(lease) != Some(Stop::Cancelled) {
        out.note(
            batch
                .lease_note(
                    lease,
                    "its worker is out of touch; `on_lost: wait` keeps the lease",
                )
                .warning(),
        );
        state.keep_overdue(fence, now.wall);
    } else {
        lose::lose(state, now, fence, Loss::Expired, out);
    }
    // Only a Hello settles what becomes of an attempt that has no lease.
    if let Some(session) = session {
        disconnect::disconnect(state, session, "one of its leases ran out", out);
    }
}

pub fn lock_is_free(
    state: &mut State,
    now: Now,
    worker: &str,
    incarnation: u64,
    out: &mut Effects,
) {
    // A successor that connected after the probe has settled these leases itself.
    if state
        .workers()
        .get(worker)
        .is_some_and(Worker::is_connected)
    {
        return;
    }
    for fence in state.leases().fences_of(worker) {
        if state
            .lease(fence)
            .holder
            .as_ref()
            .is_some_and(|holder| holder.incarnation == incarnation)
        {
            lose::lose(state, now, fence, Loss::Dead, out);
        }
    }
}
