//! Taking workers out of use, and letting go of those that have nothing left to do.

use std::sync::Arc;
use std::time::Duration;

use laneway_model::text::did_you_mean;
use laneway_model::time::Now;
use laneway_proto::{BatchState, DrainRecord, DrainRequest, StopCause, WorkerView, to_worker};

use super::{Effects, Refusal, State, grant, query};
use crate::store::keys::Key;

pub fn drain(state: &mut State, now: Now, request: &DrainRequest, out: &mut Effects) -> Result<WorkerView, Refusal> {
    let name: Arc<str> = request.worker.as_str().into();
    let known = query::worker_names(state);
    if !known.contains(&name) {
        let hint = did_you_mean(&name, known.iter().map(|name| &**name));
        return Err(Refusal::NotFound(format!("there is no worker `{name}`{hint}")));
    }
    state.must_be_writable()?;
    if request.undo {
        state.drains.remove(&name);
        state.health.remove(&name);
        out.delete(Key::Drain(&name));
    } else {
        let asked = request.timeout_us.map(|timeout| (now.wall + Duration::from_micros(timeout)).0);
        let drain = state.drains.entry(name.clone()).or_default();
        // The earlier deadline stands, so that sending this again changes nothing.
        let deadlines = asked.into_iter().chain((drain.deadline != 0).then_some(drain.deadline));
        *drain = DrainRecord { deadline: deadlines.min().unwrap_or(0) };
        out.put(Key::Drain(&name), drain);
    }
    state.worth_a_pass = true;
    Ok(query::worker(state, &name))
}

pub fn stop_overdue(state: &mut State, now: Now, out: &mut Effects) {
    let overdue = state.drains.iter().filter(|(_, drain)| (1..=now.wall.0).contains(&drain.deadline));
    for fence in overdue.flat_map(|(name, _)| state.leases.fences_of(name)).collect::<Vec<_>>() {
        grant::stop(state, fence, StopCause::Drained, out);
        out.end_transition();
    }
}

/// It is the leader that says when a worker may go, because only it knows that no grant is on the way.
pub fn dismiss_idle(state: &mut State, out: &mut Effects) {
    for worker in state.workers.by_name.values_mut().filter(|worker| !worker.dismissed) {
        let batch_is_over =
            |(id, _): &(_, _)| state.batches.get(id).is_none_or(|batch| batch.state() != BatchState::Running);
        let done = worker.pulse.draining || worker.is_a_sandbox || worker.local.as_ref().is_some_and(batch_is_over);
        if let Some(session) = worker.session.filter(|_| done && state.leases.usage(&worker.name).slots() == 0) {
            worker.dismissed = true;
            out.send(session, to_worker::Message::Dismiss(true));
        }
    }
}
