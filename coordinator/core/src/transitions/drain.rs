//! Takes workers out of use, and lets go of those that have nothing left to do.

use std::sync::Arc;
use std::time::Duration;

use laneway_model::text::did_you_mean;
use laneway_model::time::Now;
use laneway_proto::{DrainRequest, WorkerView, to_worker};

use crate::action::Refusal;
use crate::effects::Effects;
use crate::state::{Batch, Drain, State, Stop, Worker, WorkerKind};
use crate::transitions::stop;
use crate::views::worker_view;

pub fn drain(
    state: &mut State,
    now: Now,
    request: &DrainRequest,
    out: &mut Effects,
) -> Result<WorkerView, Refusal> {
    let name: Arc<str> = request.worker.as_str().into();
    let known = worker_view::names(state);
    if !known.contains(&name) {
        let hint = did_you_mean(&name, known.iter().map(|name| &**name));
        return Err(Refusal::NotFound(format!(
            "there is no worker `{name}`{hint}"
        )));
    }
    state.must_be_writable()?;

    // The earlier deadline stands, so that sending the request again changes nothing.
    let asked = request
        .timeout_us
        .map(|timeout| now.wall + Duration::from_micros(timeout));
    let deadline = asked
        .into_iter()
        .chain(state.drains().get(&name).and_then(|drain| drain.deadline))
        .min();
    state.set_drain(&name, (!request.undo).then_some(Drain { deadline }), out);
    Ok(worker_view::one(state, &name))
}

/// Stops the lanes of the workers whose drains have reached their deadlines.
pub fn stop_overdue(state: &mut State, now: Now, out: &mut Effects) {
    let overdue = state
        .drains()
        .iter()
        .filter(|(_, drain)| drain.deadline.is_some_and(|at| at <= now.wall));
    for fence in Vec::from_iter(overdue.flat_map(|(name, _)| state.leases().fences_of(name))) {
        stop::stop(state, fence, Stop::Drained, out);
        out.end_transition();
    }
}

/// It is the leader that says when a worker may go, because only the leader knows that no grant is
/// on the way.
pub fn dismiss_idle(state: &mut State, out: &mut Effects) {
    let is_done = |worker: &Worker| match worker.kind {
        WorkerKind::Standing => worker.pulse.draining,
        WorkerKind::Sandbox => true,
        WorkerKind::Run { batch, .. } => {
            worker.pulse.draining || !state.batches().get(&batch).is_some_and(Batch::is_running)
        }
    };
    let idle = state.workers().all().filter(|worker| {
        !worker.is_dismissed && is_done(worker) && state.leases().usage(&worker.name).slots() == 0
    });
    for (name, session) in
        Vec::from_iter(idle.filter_map(|worker| Some((worker.name.clone(), worker.session?))))
    {
        state.dismiss(&name);
        out.send(session, to_worker::Message::Dismiss(true));
    }
}
