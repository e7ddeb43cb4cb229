//! Sends the leader's part of a batch's trace: the root, the waits, and what a worker cannot tell
//! of itself.

use laneway_model::ids::LaneIndex;
use laneway_model::reason::Code;
use laneway_model::states::Word;
use laneway_model::time::{Now, Wall};
use laneway_model::trace::PastSpan;
use laneway_proto::Attempt;

use crate::action::Action;
use crate::effects::Effects;
use crate::state::{Batch, Lease, State};

fn span(name: &'static str, batch: &Batch, lane: Option<LaneIndex>, times: [Wall; 2]) -> PastSpan {
    let lane = lane.map(|lane| ("laneway.lane", batch.lane_id(lane).to_string()));
    let facts = [("laneway.batch", batch.name().to_string())]
        .into_iter()
        .chain(lane)
        .collect();
    PastSpan {
        name,
        batch_uid: batch.header().uid.clone(),
        times,
        facts,
        ..PastSpan::default()
    }
}

fn send(mut span: PastSpan, facts: &[(&'static str, &str)], out: &mut Effects) {
    span.facts.extend(
        facts
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| (*name, (*value).into())),
    );
    out.act(Action::Span(span.into()));
}

/// The span from when the lane was ready to its grant. `reason` is the last that its line had.
pub fn waited(
    state: &State,
    batch: &Batch,
    lane: LaneIndex,
    reason: Option<Code>,
    now: Now,
    out: &mut Effects,
) {
    if state.config().traced {
        let span = span(
            "wait",
            batch,
            Some(lane),
            [batch.ready_since(lane), now.wall],
        );
        send(
            span,
            &[("laneway.reason", reason.map_or("", Code::word))],
            out,
        );
    }
}

pub fn adopted(state: &State, lease: &Lease, now: Now, out: &mut Effects) {
    if state.config().traced {
        let span = span(
            "adopt",
            state.batch(lease.batch),
            Some(lease.lane),
            [now.wall; 2],
        );
        send(
            PastSpan {
                within: Some(lease.fence.0),
                ..span
            },
            &[],
            out,
        );
    }
}

/// The worker of an attempt that was written off is gone, and the spans of its steps need a parent.
pub fn written_off(
    state: &State,
    batch: &Batch,
    lane: LaneIndex,
    attempt: &Attempt,
    out: &mut Effects,
) {
    if state.config().traced && attempt.unreported {
        let span = span(
            "attempt",
            batch,
            Some(lane),
            [attempt.started_at, attempt.ended_at].map(Wall),
        );
        let facts = [
            ("laneway.worker", &*attempt.worker),
            ("laneway.ending", attempt.ending().word()),
        ];
        send(
            PastSpan {
                attempt: Some(attempt.fence),
                failed: true,
                ..span
            },
            &facts,
            out,
        );
    }
}

/// The root span goes out when a batch that this leader has seen running comes to rest.
pub fn close_roots(state: &mut State, now: Now, out: &mut Effects) {
    if !state.config().traced {
        return;
    }
    for batch in state.batches_mut() {
        let is_running = batch.is_running();
        let was_running =
            std::mem::replace(&mut batch.reporting_mut().has_an_open_span, is_running);
        if was_running && !is_running {
            let span = span(
                "batch",
                batch,
                None,
                [Wall(batch.header().submitted_at), now.wall],
            );
            let facts = [
                ("laneway.owner", batch.owner()),
                ("laneway.state", batch.state().word()),
            ];
            send(
                PastSpan {
                    is_the_root: true,
                    failed: !batch.by_phase().failed.is_empty(),
                    ..span
                },
                &facts,
                out,
            );
        }
    }
}
