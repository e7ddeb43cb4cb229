//! Runs lanes again at a person's word: one lane, the failed lanes, or all that are not satisfied.

use laneway_model::ids::LaneIndex;
use laneway_model::limits;
use laneway_model::states::{Word, is_final, is_satisfied};
use laneway_model::time::Now;
use laneway_proto as wire;
use laneway_proto::{LaneRecord, LaneState};

use crate::action::Refusal;
use crate::effects::Effects;
use crate::rules::explain;
use crate::state::{Batch, Phase, Standing, State, Stop};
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
    may_retry(state, state.batch(change.batch), lane)?;

    let status = change.begin(state, out)?.lane(lane);
    if let (Phase::Overdue, Some(fence)) = (status.phase(), status.fence()) {
        lose::within_a_transition(state, change.now, fence, Loss::GivenUp, out);
    }
    state.start_checks_mut().forget_results();

    let batch = state.batch_mut(change.batch);
    let ended = batch.counts().those(is_final);
    let mut record = revived(batch, lane, change.now);
    if !message.is_empty() {
        let attempt = batch.lane(lane).next_number();
        let unheard = record
            .reply
            .filter(|reply| reply.attempt == attempt && reply.text.len() <= limits::REPLY_BYTES);
        let text = unheard.map_or_else(
            || message.into(),
            |unheard| format!("{}\n\n{message}", unheard.text),
        );
        record.reply = Some(wire::Reply { text, attempt }.into());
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
        .filter(|&lane| !batch.lane(lane).awaits_an_answer())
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

fn check_message(batch: &Batch, lane: LaneIndex, message: &str) -> Result<(), Refusal> {
    if !message.is_empty() && batch.plan().shape_of(lane).agent.is_none() {
        return Err(Refusal::Conflict(
            "a message is for an agent, and this lane runs a command".into(),
        ));
    }
    if message.len() > limits::REPLY_BYTES {
        return Err(Refusal::Conflict(
            "the message is above the limit of 64 KiB".into(),
        ));
    }
    Ok(())
}

fn may_retry(state: &State, batch: &Batch, lane: LaneIndex) -> Result<(), Refusal> {
    let status = batch.lane(lane);
    // A lane that is still stopping after a cancel runs again once it has stopped.
    if status
        .fence()
        .is_some_and(|fence| state.stop_cause(state.lease(fence)) == Some(Stop::Cancelled))
    {
        return Ok(());
    }

    let (name, id) = (batch.name(), batch.lane_id(lane));
    let lane_state = batch.state_of(lane).expect("the lane was found");
    let fault = if is_satisfied(lane_state) {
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
            "{}; retry that lane, or use `laneway retry {name} --unsatisfied`",
            explain::skip_cause(batch, lane)
        )
    } else {
        return Ok(());
    };
    Err(Refusal::Conflict(format!("lane `{id}` {fault}")))
}
