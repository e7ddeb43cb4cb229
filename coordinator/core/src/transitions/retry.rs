//! Runs lanes again at a person's word: one lane, the failed lanes, or all that are not satisfied.

use laneway_model::ids::LaneIndex;
use laneway_model::limits;
use laneway_model::states::{is_final, is_satisfied};
use laneway_model::time::Now;
use laneway_proto::{LaneRecord, LaneState, Verb};

use crate::action::Refusal;
use crate::effects::Effects;
use crate::rules::{replies, steering};
use crate::state::{Batch, Phase, State};
use crate::transitions::batch_change::BatchChange;
use crate::transitions::lose::{self, Loss};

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
    if message.is_empty() || !steering::takes_feedback(state, (change.batch, lane)) {
        steering::may_retry(state, state.batch(change.batch), lane)?;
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
