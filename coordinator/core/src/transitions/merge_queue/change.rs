//! What can become of one change that waits to be merged: it joins the queue, waits outside it, is
//! merged, or goes back to its lane.

use laneway_model::limits::{DETAIL_BYTES, FEEDBACK_BYTES};
use laneway_model::repo::show_landed;
use laneway_model::states::is_satisfied;
use laneway_model::text::{clip, count};
use laneway_model::time::Now;
use laneway_proto::{
    ChangeState, CheckRecord, Ejection, EjectionKind, Ending, Landed, LaneRecord, LaneState,
    MergeStage, Merging,
};

use crate::effects::Effects;
use crate::rules::{checkout, escalation};
use crate::state::{LaneKey, State};

const KEPT_CHECKS: usize = 20;

/// How a change came to be in the base.
pub struct Merged {
    pub landed: Landed,
    /// The commit of the base that has passed with the change in it.
    pub verified: Option<String>,
    pub note: String,
    /// The base is not the tree that passed, and has not passed since.
    pub is_base_in_doubt: bool,
    pub check: Option<CheckRecord>,
}

/// Each change is a transition of its own, since one landing has hundreds.
fn edit(
    state: &mut State,
    now: Now,
    (id, lane): LaneKey,
    out: &mut Effects,
    edit: impl FnOnce(&mut LaneRecord),
) {
    let batch = state.batch_mut(id);
    let mut record = batch.draft(lane);
    // A record that stops being satisfied or merging must not fall to a retry from before.
    record.epoch = record.epoch.max(batch.header().retried_epoch);
    edit(&mut record);
    batch.save_lane(lane, record, now, out);
    out.end_transition();
}

fn note(state: &State, (id, lane): LaneKey, text: &str, out: &mut Effects) {
    out.note(state.batch(id).lane_note(lane, text));
}

/// The stage in which a change begins: one with a pull request joins the queue once that is ready.
fn first_stage(has_a_pull: bool) -> MergeStage {
    if has_a_pull {
        MergeStage::Checks
    } else {
        MergeStage::Queued
    }
}

/// Notes in the record of an attempt that has just ended that its change now waits to be merged.
pub fn begin(
    state: &mut State,
    now: Now,
    record: &mut LaneRecord,
    landed: &Landed,
    out: &mut Effects,
) {
    let stage = first_stage(landed.pr > 0);

    record.ejection = None;
    record.merging = Some(Box::new(Merging {
        stage: stage.into(),
        ticket: state.take_number(out),
        base: landed.base.clone(),
        since: now.wall.0,
        ..Merging::default()
    }));

    if let Some(change) = record
        .change
        .as_mut()
        .filter(|_| stage == MergeStage::Queued)
    {
        change.set_state(ChangeState::Queued);
    }
}

/// Puts the change in a stage. It is at the end of the line if that is the queue.
pub fn move_to(
    state: &mut State,
    now: Now,
    key: LaneKey,
    stage: MergeStage,
    out: &mut Effects,
    more: impl FnOnce(&mut Merging),
) {
    let ticket = (stage == MergeStage::Queued).then(|| state.take_number(out));
    let generation = state.batch(key.0).header().resume_generation;

    edit(state, now, key, out, |record| {
        let merging = record.merging.get_or_insert_default();

        if merging.stage() != stage {
            merging.since = now.wall.0;
        }

        merging.set_stage(stage);
        merging.ticket = ticket.unwrap_or(merging.ticket);
        merging.generation = generation;
        merging.note.clear();
        merging.red_commit.clear();
        more(merging);
        merging.note = clip(&merging.note, DETAIL_BYTES).into_owned();

        if let Some(change) = &mut record.change {
            change.set_state(match stage {
                MergeStage::Queued | MergeStage::Aside | MergeStage::HandedOver => {
                    ChangeState::Queued
                }
                MergeStage::Checks
                | MergeStage::Review
                | MergeStage::RedBase
                | MergeStage::Stuck => ChangeState::Open,
            });
        }
    });
}

/// Has a change that waited for a person begin anew.
pub fn release(state: &mut State, now: Now, key: LaneKey, out: &mut Effects) {
    let stage = first_stage(state.batch(key.0).pull_of(key.1).is_some());
    move_to(state, now, key, stage, out, |_| {});
}

pub fn add_check(state: &mut State, now: Now, key: LaneKey, check: CheckRecord, out: &mut Effects) {
    edit(state, now, key, out, |record| keep_check(record, check));
}

fn keep_check(record: &mut LaneRecord, check: CheckRecord) {
    let fence = |check: &CheckRecord| check.attempt.as_ref().map(|attempt| attempt.fence);

    if record
        .checks
        .iter()
        .all(|kept| fence(kept) != fence(&check))
    {
        record.checks.push(check);
        record
            .checks
            .drain(..record.checks.len().saturating_sub(KEPT_CHECKS));
    }
}

fn leave(record: &mut LaneRecord, now: Now, change_state: ChangeState) {
    record.merging = None;
    record.left_queue_at = now.wall.0;

    if let Some(change) = &mut record.change {
        change.set_state(change_state);
    }
}

/// The lane's last attempt is what people are shown, so it tells how the change ended.
fn end_with(record: &mut LaneRecord, ending: Ending, words: &str) {
    if let Some(last) = record.attempts.last_mut() {
        let earlier = Some(last.detail.as_str()).filter(|_| last.ending() == Ending::Succeeded);
        let parts = [words].into_iter().chain(earlier);
        let parts: Vec<&str> = parts.filter(|part| !part.is_empty()).collect();

        last.detail = clip(&parts.join("; "), DETAIL_BYTES).into_owned();
        last.set_ending(ending);
    }
}

/// Nothing takes a merge back, so this holds for a lane that was cancelled meanwhile too. An
/// attempt that runs now finds the merge by itself.
pub fn merged(state: &mut State, now: Now, key: LaneKey, merged: Merged, out: &mut Effects) {
    let batch = state.batch(key.0);
    let status = batch.lane(key.1);
    let is_done = status.record().is_none_or(|it| is_satisfied(it.outcome()));

    if is_done || status.fence().is_some() || !batch.is_in_the_store() {
        return;
    }

    note(state, key, &show_landed(&merged.landed), out);

    let (ending, outcome) = if merged.is_base_in_doubt {
        (Ending::NeedsHuman, LaneState::NeedsHuman)
    } else {
        (Ending::Succeeded, LaneState::Succeeded)
    };

    edit(state, now, key, out, |record| {
        leave(record, now, ChangeState::Merged);
        end_with(record, ending, &merged.note);
        record.set_outcome(outcome);
        record.ejection = None;
        record.not_before = 0;
        record.cancelled_for.clear();

        if let Some((change, verified)) = record.change.as_mut().zip(merged.verified) {
            change.verified = verified;
        }

        if let Some(last) = record.attempts.last_mut() {
            last.landed = Some(merged.landed.into());
        }

        if let Some(check) = merged.check {
            keep_check(record, check);
        }
    });
}

/// Ends the lane as `needs_human`. Its change is then `Open` or `Closed`.
pub fn give_up(
    state: &mut State,
    now: Now,
    key: LaneKey,
    (change_state, cause): (ChangeState, &str),
    out: &mut Effects,
) {
    note(state, key, &format!("needs_human: {cause}"), out);

    edit(state, now, key, out, |record| {
        leave(record, now, change_state);
        end_with(record, Ending::NeedsHuman, cause);
        record.set_outcome(LaneState::NeedsHuman);
    });
}

/// Sends the change back to its lane, whose agent gets the cause and the output. A command has
/// nobody to mend it, but any lane can bring its branch up to date.
pub fn eject(
    state: &mut State,
    now: Now,
    key: LaneKey,
    (kind, cause, output): (EjectionKind, &str, &str),
    out: &mut Effects,
) {
    let batch = state.batch(key.0);
    let is_an_agent = batch.plan().shape_of(key.1).agent.is_some();
    let so_far = batch.facts(key.1).map_or(0, |facts| facts.ejections);
    let counts = kind != EjectionKind::Stale;

    let is_spent = counts && (!is_an_agent || so_far >= checkout::rounds(state, batch));
    let escalates = is_spent && escalation::has_a_next_step(batch, key.1, &batch.draft(key.1));

    if is_spent && !escalates {
        let cause = if is_an_agent && so_far > 0 {
            format!("{cause}; its agent has had {}", count(so_far, "more turn"))
        } else if is_an_agent {
            cause.into()
        } else {
            format!("{cause}; mend that on its branch, or delete the branch so that it runs afresh")
        };

        let cause = if kind == EjectionKind::Failed {
            let lane = &batch.plan().spec(key.1).id;
            format!(
                "{cause}; `laneway logs {} {lane} --check` has the output",
                batch.name()
            )
        } else {
            cause
        };

        return give_up(state, now, key, (ChangeState::Open, &cause), out);
    }

    let status = batch.lane(key.1);
    let followed = status.thread().filter(|_| batch.is_followed(key.1));
    let head = followed.and_then(|thread| laneway_model::if_set(thread.pull_head.clone()));
    let head = head
        .or(status.change().map(|it| it.head.clone()))
        .unwrap_or_default();

    note(state, key, &format!("goes back to its lane: {cause}"), out);

    edit(state, now, key, out, |record| {
        if escalates {
            escalation::advance(record);
        }
        leave(record, now, ChangeState::Open);
        end_with(record, Ending::Succeeded, &format!("sent back: {cause}"));
        record.ejections += u32::from(counts);

        record.set_outcome(LaneState::Waiting);
        record.ejection = Some(Box::new(Ejection {
            kind: kind.into(),
            head,
            cause: clip(cause, DETAIL_BYTES).into_owned(),
            output: clip(output, FEEDBACK_BYTES).into_owned(),
        }));
    });
}
