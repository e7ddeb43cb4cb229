//! Whether a person may retry a lane, and by which way a message reaches it.

use laneway_model::ids::{Fence, LaneIndex};
use laneway_model::states::{Word, is_final, is_satisfied};
use laneway_proto::{JobKind, LaneState};

use crate::action::Refusal;
use crate::rules::explain;
use crate::state::{Batch, LaneKey, Phase, Standing, State, Stop, lane_of};

pub enum Route {
    /// The agent that runs under this fence is interrupted.
    AtOnce(Fence),
    NextAttempt,
    /// The lane is at rest, and runs again.
    Retry,
}

pub fn route(state: &State, batch: &Batch, lane: LaneIndex) -> Result<Route, Refusal> {
    let status = batch.lane(lane);
    let refuse = |fault| {
        Err(Refusal::Conflict(format!(
            "lane `{}` {fault}",
            batch.lane_id(lane)
        )))
    };

    match status.fence().map(|fence| state.lease(fence)) {
        Some(lease) if lease.role.is_a_reviewer() => Ok(Route::NextAttempt),
        Some(lease) if batch.plan().shape_of(lane).agent.is_some() => {
            if batch
                .facts(lane)
                .is_some_and(|facts| is_final(facts.outcome()))
            {
                return refuse("is cancelled, and has yet to stop; tell it once it has");
            }
            Ok(Route::AtOnce(lease.fence))
        }
        Some(_) => refuse(
            "runs a command, which reads a message only when it starts; tell it once it has ended",
        ),
        None if takes_feedback(state, (batch.id(), lane)) => Ok(Route::Retry),
        None if matches!(status.phase(), Phase::Merging(_)) => {
            refuse("is being merged at this moment")
        }
        None if status.phase().is_open() => Ok(Route::NextAttempt),
        None => may_retry(state, batch, lane).map(|()| Route::Retry),
    }
}

pub fn may_retry(state: &State, batch: &Batch, lane: LaneIndex) -> Result<(), Refusal> {
    let status = batch.lane(lane);
    // A lane that is still stopping after a cancel runs again once it has stopped.
    if !status.is_gone()
        && status
            .fence()
            .is_some_and(|fence| state.stop_cause(state.lease(fence)) == Some(Stop::Cancelled))
    {
        return Ok(());
    }

    let (name, id) = (batch.name(), batch.lane_id(lane));
    let lane_state = batch.state_of(lane).expect("the lane was found");
    let fault = if let Some(thread) = status.thread().filter(|_| status.is_gone()) {
        format!(
            "never runs again, since {}; the issue gets a new lane when it comes back",
            thread.gone
        )
    } else if takes_feedback(state, (batch.id(), lane)) && is_satisfied(lane_state) {
        "has succeeded, and runs again only with a --message that says what to change".into()
    } else if is_satisfied(lane_state) {
        format!(
            "is {}, and a satisfied lane is never run again",
            lane_state.word()
        )
    } else if lane_state == LaneState::Parked {
        format!("is parked; `laneway why {name} {id}` says what frees it")
    } else if !is_final(lane_state) && status.phase() != Phase::Overdue {
        format!("is still {}", lane_state.word())
    } else if status.dependencies_with(Standing::Broken)
        + status.dependencies_with(Standing::Withdrawn)
        > 0
    {
        format!(
            "{}; `laneway retry {name} {}` runs both",
            explain::skip_cause(batch, lane),
            batch.lane_id(explain::skipped_for(batch, lane).unwrap_or(lane))
        )
    } else {
        return Ok(());
    };
    Err(Refusal::Conflict(format!("lane `{id}` {fault}")))
}

/// True if the lane's work is pushed and not merged, so that a person's word can send it back.
pub fn takes_feedback(state: &State, key: LaneKey) -> bool {
    let status = state.batch(key.0).lane(key.1);
    let is_at_rest = matches!(
        status.phase(),
        Phase::Ended(LaneState::Succeeded) | Phase::Merging(_)
    );

    is_at_rest
        && status.landed().is_some()
        && !status.is_change_over()
        && !status.is_gone()
        && !is_landing(state, key)
}

/// A landing reports on its own changes, and must not be stopped halfway because it has merged the
/// first.
pub fn is_landing(state: &State, key: LaneKey) -> bool {
    let Some(listing) = state.merge_queues().listing(key) else {
        return false;
    };

    let fences = state.merge_queue(listing.queue).jobs().iter();
    let mut jobs = fences.filter_map(|&fence| state.lease(fence).job.as_deref());
    jobs.any(|job| job.kind() == JobKind::Land && job.changes.iter().any(|it| lane_of(it) == key))
}
