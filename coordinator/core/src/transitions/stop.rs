//! Asks an attempt to stop. It keeps its lease until its worker reports it dead, or the lease runs
//! out.

use laneway_model::ids::Fence;
use laneway_proto::to_worker;

use crate::effects::Effects;
use crate::state::{State, Stop};

/// The first cause stands, unless the lane is then cancelled.
pub fn stop(state: &mut State, fence: Fence, cause: Stop, out: &mut Effects) {
    if state.lease(fence).stop.is_none() || cause == Stop::Cancelled {
        state.set_stop(fence, cause, out);
        send(state, fence, out);
    }
}

/// A worker that is away is told after its next Hello.
pub fn send(state: &State, fence: Fence, out: &mut Effects) {
    if let Some(session) = state.workers().session_of(state.lease(fence)) {
        out.send(session, to_worker::Message::Stop(fence.0));
    }
}
