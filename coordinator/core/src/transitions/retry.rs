//! Runs lanes again at a person's word: one lane, the failed lanes, or all that are not satisfied.

use laneway_model::ids::LaneIndex;
use laneway_model::limits;
use laneway_model::states::{Word, is_final, is_satisfied};
use laneway_model::time::Now;
use laneway_proto::{LaneRecord, LaneState, Verb};

use crate::action::Refusal;
use crate::effects::Effects;
use crate::rules::{explain, replies};
use crate::state::{Batch, LaneKey, Phase, Standing, State, Stop};
use crate::transitions::batch_change::BatchChange;
use crate::transitions::lose::{self, Loss};
use crate::transitions::merge_queue::observe;

/// Returns how many lanes will run: this one, and those that were skipped because of it. `message`
/// is for its agent.
pub fn lane(
    state: &mut State,
    change: BatchChange<'_>,
    lane: LaneIndex,
    message: &str,
    out: &mut Effects,
) -> Result<u32, Refusal> {
    check_message(state.batch(change.batch), lane, message)?;
    if message.is_empty() || !takes_feedback(state, (change.batch, lane)) {
        may_retry(state, state.batch(change.batch), lane)?;
    }

    let status = change.begin(state, out)?.lane(lane);
    if let (Phase::Overdue, Some(fence)) = (status.phase(), status.fence()) {
        lose::within_a_transition(state, change.now, fence, Loss::GivenUp, out);
    }
    state.start_checks_mut().forget_results();

    let batch = state.batch_mut(change.batch);
    let ended = batch.counts().those(is_final);
    let mut record = revived(batch, lane, change.now);
    if let Some(thread) = &mut record.thread {
        thread.turns = 0;
    }
    if !message.is_empty() {
        replies::add(&mut record, batch.lane(lane), message, false);
    }
    batch.save_lane(lane, record, change.now, out);

    let lanes = ended.saturating_sub(batch.counts().those(is_final)).max(1);
    Ok(change.finish(state, lanes, out))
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
        && !observe::is_landing(state, key)
}

/// The record of a lane that a person has asked for by name.
pub fn revived(batch: &Batch, lane: LaneIndex, now: Now) -> LaneRecord {
    LaneRecord {
        revived: true,
        not_before: now.wall.0,
        ..batch.lane(lane).fresh_record(batch.epoch())
    }
}

/// Each lane gets a write of its own, since a new epoch would also overrule what a person has
/// cancelled.
pub fn failed(
    state: &mut State,
    change: BatchChange<'_>,
    out: &mut Effects,
) -> Result<u32, Refusal> {
    let batch = state.batch(change.batch);
    let failed = batch
        .by_phase()
        .failed
        .iter()
        .chain(&batch.by_phase().held)
        .copied();
    let failed: Vec<LaneIndex> = failed
        .filter(|&lane| !batch.lane(lane).awaits_an_answer() && !batch.lane(lane).is_gone())
        .filter(|&lane| {
            change.verb == Verb::RetryFailed || batch.state_of(lane) == Some(LaneState::Failed)
        })
        .collect();
    if failed.is_empty() {
        return Ok(0);
    }

    let batch = change.begin(state, out)?;
    let ended = batch.counts().those(is_final);
    for lane in failed {
        batch.save_lane(
            lane,
            batch.lane(lane).fresh_record(batch.epoch()),
            change.now,
            out,
        );
        out.end_transition();
    }
    batch.change_header(change.now, out, |header| header.red_bases.clear());

    let lanes = ended.saturating_sub(batch.counts().those(is_final));
    state.start_checks_mut().forget_results();
    Ok(change.finish(state, lanes, out))
}

/// A new epoch overrules every lane's record, so this is one write whatever the size of the batch.
pub fn unsatisfied(
    state: &mut State,
    change: BatchChange<'_>,
    out: &mut Effects,
) -> Result<u32, Refusal> {
    let lanes = state
        .batch(change.batch)
        .counts()
        .those(|state| is_final(state) && !is_satisfied(state));
    if lanes == 0 {
        return Ok(0);
    }

    let batch = change.begin(state, out)?;
    let epoch = batch.epoch() + 1;
    batch.change_header(change.now, out, |header| {
        header.retried_epoch = epoch;
        header.red_bases.clear();
    });
    state.start_checks_mut().forget_results();
    Ok(change.finish(state, lanes, out))
}

/// Carries the lanes that await an answer into the next epoch, and returns that epoch. When the
/// caller retries the batch with it, all other lanes that are not satisfied run again.
pub fn spare_questions(batch: &mut Batch, now: Now, out: &mut Effects) -> u32 {
    let epoch = batch.epoch() + 1;
    for lane in batch.plan().all() {
        if batch.lane(lane).awaits_an_answer() || was_dropped_while_asking(batch, lane) {
            batch.save_lane(
                lane,
                LaneRecord {
                    epoch,
                    ..batch.draft(lane)
                },
                now,
                out,
            );
            out.end_transition();
        }
    }
    epoch
}

/// True if the lane would await an answer once a file brought it back.
fn was_dropped_while_asking(batch: &Batch, lane: LaneIndex) -> bool {
    batch.lane(lane).phase() == Phase::Absent
        && batch.facts(lane).is_some_and(|facts| {
            facts.outcome() == LaneState::NeedsHuman
                && facts.attempts.last().is_some_and(|attempt| attempt.asks)
        })
}

pub fn check_message(batch: &Batch, lane: LaneIndex, message: &str) -> Result<(), Refusal> {
    if message.len() > limits::REPLY_BYTES {
        return Err(Refusal::Conflict(
            "the message is above the limit of 64 KiB".into(),
        ));
    }
    if !replies::has_room(&batch.draft(lane), message) {
        return Err(Refusal::Conflict(
            "with those that the lane has yet to hear, the message is above the limit of 96 KiB; retry it without one first".into(),
        ));
    }
    Ok(())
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
