//! What clients see of a lane.

use laneway_model::ids::LaneIndex;
use laneway_model::money::Usd;
use laneway_model::reason::Reason;
use laneway_model::time::Now;
use laneway_proto::{Attempt, Ending, LaneState, LaneView};

use crate::rules::steering;
use crate::rules::{explain, replies, verdict};
use crate::state::{Batch, Lease, Phase, State, unqueued};
use crate::views::queues;

const DEPENDENCIES_SHOWN: usize = 100;

pub fn of(state: &State, batch: &Batch, lane: LaneIndex, now: Now) -> LaneView {
    let status = batch.lane(lane);
    let lease = status.fence().map(|fence| state.lease(fence));
    let running = running_attempt(state, batch, lane);

    let mut cost = status.cost()
        + running
            .as_ref()
            .and_then(|attempt| attempt.cost)
            .unwrap_or_default();
    let mut attempts: Vec<Attempt> = status.attempts().iter().cloned().chain(running).collect();
    for sandbox in state
        .sandboxes()
        .running_in(batch.id())
        .filter(|sandbox| sandbox.lane() == lane)
    {
        let used = sandbox.cost_until(now.wall);
        if let Some(attempt) = attempts
            .iter_mut()
            .find(|attempt| attempt.fence == sandbox.record.fence)
        {
            attempt.cost = Some(attempt.cost.unwrap_or_default() + used);
        }
        cost = cost + used;
    }

    let spec = batch.plan().spec(lane);
    LaneView {
        id: spec.id,
        title: spec.title,
        issue: spec.landing.issue.unwrap_or_default(),
        state: batch.state_of(lane).unwrap_or(LaneState::Cancelled).into(),
        reason: explain::reason(state, batch, lane, now)
            .as_ref()
            .map(Reason::to_wire),
        detail: detail(state, batch, lane, lease),
        attempts,
        cost: cost.if_any(),
        reserved: lease.map_or(0, |lease| lease.open().0),
        is_queued: lease.is_some_and(|lease| is_queued(state, lease)),
        doing: lease
            .and_then(|lease| lease.activity.as_ref())
            .map(|activity| activity.doing.clone())
            .unwrap_or_default(),
        output: status
            .record()
            .map(|record| record.output.clone())
            .unwrap_or_default(),
        change: status.change().map(|change| match status.phase() {
            Phase::Merging(_) => change.clone().into(),
            _ => unqueued(change).into(),
        }),
        checks: queues::checks_of(state, batch, lane),
        ended_at: status.last_event().0,
        is_dismissed: batch.facts(lane).is_some_and(|facts| facts.is_dismissed),
        refused_hosts: status
            .record()
            .map(|it| it.refused_hosts.clone())
            .unwrap_or_default(),
        ..LaneView::default()
    }
}

/// The view of a lane that alone is asked for.
pub fn in_full(state: &State, batch: &Batch, lane: LaneIndex, now: Now) -> LaneView {
    let id = |lane| batch.lane_id(lane).to_string();
    let needs = batch.plan().dependencies(lane).take(DEPENDENCIES_SHOWN);
    let record = batch.lane(lane).record();

    LaneView {
        needs: needs.map(id).collect(),
        is_an_agent: batch.plan().shape_of(lane).agent.is_some(),
        skipped_for: explain::skipped_for(batch, lane)
            .map(id)
            .unwrap_or_default(),
        pending_messages: record
            .into_iter()
            .flat_map(replies::pending)
            .map(String::from)
            .collect(),
        can_be_told: steering::route(state, batch, lane).is_ok(),
        ..of(state, batch, lane, now)
    }
}

/// An attempt whose sandbox is still starting is not shown.
pub fn running_attempt(state: &State, batch: &Batch, lane: LaneIndex) -> Option<Attempt> {
    let status = batch.lane(lane);
    let fence = status.fence()?;
    (status.phase() != Phase::Starting).then(|| verdict::running_attempt(batch, state.lease(fence)))
}

fn is_queued(state: &State, lease: &Lease) -> bool {
    let waits_for_a_permit = lease
        .activity
        .as_ref()
        .is_some_and(|activity| activity.is_queued);
    state.stop_cause(lease).is_none() && (lease.asked() > Usd::ZERO || waits_for_a_permit)
}

fn detail(state: &State, batch: &Batch, lane: LaneIndex, lease: Option<&Lease>) -> String {
    let last = batch.lane(lane).attempts().last();
    let last_detail = || last.map(|last| last.detail.clone()).unwrap_or_default();
    match batch.lane(lane).phase() {
        Phase::Skipped => explain::skip_cause(batch, lane),
        Phase::Withdrawn => "the batch was cancelled".into(),
        Phase::Ended(LaneState::Cancelled) => batch.draft(lane).cancelled_for,
        Phase::Ended(_) => match last.filter(|last| last.ending() == Ending::Deferred) {
            Some(last) => format!("deferred too often ({}): {}", last.code, last.detail)
                .trim_end_matches(": ")
                .into(),
            None => last_detail(),
        },
        Phase::Held | Phase::Split(_) => last_detail(),
        Phase::Running => match lease {
            Some(lease) if state.stop_cause(lease).is_some() => "stopping".into(),
            Some(lease) if lease.asked() > Usd::ZERO => {
                format!(
                    "waits to spend {}, which other lanes have reserved",
                    lease.open() + lease.asked()
                )
            }
            Some(_) | None => String::new(),
        },
        Phase::Absent
        | Phase::Blocked
        | Phase::Delayed(_)
        | Phase::Ready { .. }
        | Phase::Parked
        | Phase::Capped
        | Phase::Drifted
        | Phase::BehindRedBase
        | Phase::Awaiting
        | Phase::Merging(_)
        | Phase::Starting
        | Phase::Overdue => String::new(),
    }
}
