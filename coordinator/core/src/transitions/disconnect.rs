//! Ends a worker's stream. The worker keeps its leases until they run out.

use crate::action::{Action, Note, SessionId};
use crate::effects::Effects;
use crate::state::State;
use crate::transitions::merge_queue::look;

pub fn disconnect(state: &mut State, session: SessionId, cause: &str, out: &mut Effects) {
    let Some(worker) = state.workers().on(session) else {
        return;
    };
    let name = worker.name.clone();
    let has_left =
        worker.is_dismissed || (worker.is_a_sandbox() && state.leases().usage(&name).slots() == 0);

    state.disconnect(&name);
    look::forget_session(state, session);
    if has_left {
        state.forget_worker(&name);
    }
    out.note(Note::new(format!("worker disconnected: {cause}")).of_worker(&name));
    out.act(Action::Close(session, cause.into()));
}
