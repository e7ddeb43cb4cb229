//! The leader's part in a batch's trace: the root, the waits, and what a worker cannot tell of itself.

use laneway_model::ids::Fence;
use laneway_model::states::Word;
use laneway_model::time::{Now, Wall};
use laneway_model::trace::PastSpan;
use laneway_proto::{Attempt, BatchState};

use super::batch::Batch;
use super::{Action, Effects, State};

fn span(name: &'static str, batch: &Batch, lane: Option<u32>, times: [Wall; 2]) -> PastSpan {
    let lane = lane.map(|lane| ("laneway.lane", batch.plan.lane(lane).id.to_string()));
    let facts = [("laneway.batch", batch.name.to_string())].into_iter().chain(lane).collect();
    PastSpan { name, batch_uid: batch.header.uid.clone(), times, facts, ..PastSpan::default() }
}

fn send(mut span: PastSpan, facts: &[(&'static str, &str)], out: &mut Effects) {
    span.facts
        .extend(facts.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (*name, (*value).into())));
    out.act(Action::Span(span.into()));
}

/// From when the lane was ready to its grant. `reason` is the last that its line had.
pub fn waited(state: &State, now: Now, (batch, lane): (&Batch, u32), reason: &str, out: &mut Effects) {
    if state.config.traced {
        send(span("wait", batch, Some(lane), [batch.ready_since(lane), now.wall]), &[("laneway.reason", reason)], out);
    }
}

pub fn adopted(state: &State, now: Now, fence: Fence, out: &mut Effects) {
    if state.config.traced {
        let lease = &state.leases[fence];
        let span = span("adopt", &state.batches[&lease.batch()], Some(lease.record.lane), [now.wall; 2]);
        send(PastSpan { within: Some(fence.0), ..span }, &[], out);
    }
}

/// Its worker is gone, and the spans of its steps need a parent.
pub fn written_off(state: &State, (batch, lane): (&Batch, u32), attempt: &Attempt, out: &mut Effects) {
    if state.config.traced && attempt.unreported {
        let span = span("attempt", batch, Some(lane), [attempt.started_at, attempt.ended_at].map(Wall));
        let facts = [("laneway.worker", &*attempt.worker), ("laneway.ending", attempt.ending().word())];
        send(PastSpan { attempt: Some(attempt.fence), failed: true, ..span }, &facts, out);
    }
}

/// The root goes out when a batch that this leader has seen running comes to rest.
pub fn close_roots(state: &mut State, now: Now, out: &mut Effects) {
    for batch in state.batches.values().filter(|_| state.config.traced) {
        if batch.state() == BatchState::Running {
            state.open_roots.insert(batch.id());
        } else if state.open_roots.remove(&batch.id()) {
            let span = span("batch", batch, None, [Wall(batch.header.submitted_at), now.wall]);
            let facts = [("laneway.owner", batch.owner()), ("laneway.state", batch.state().word())];
            send(PastSpan { is_the_root: true, failed: !batch.failed.is_empty(), ..span }, &facts, out);
        }
    }
}
