//! Takes what has become of an open batch's pull requests.

use laneway_model::ids::BatchId;
use laneway_model::repo;
use laneway_model::states::is_satisfied;
use laneway_model::time::Now;
use laneway_proto::{
    ChangeRecord, ChangeState, EjectionKind, Landed, LaneState, PullStatus, Readiness,
};

use super::hear;
use crate::effects::Effects;
use crate::rules::steering;
use crate::source::{Findings, PullState, SeenPull};
use crate::state::{LaneKey, Phase, State, Stop, Subject};
use crate::transitions::merge_queue::change::{self, Merged};
use crate::transitions::{cancel, stop};

/// Gitea also calls a pull request unmergeable while it finds out, after each push to either branch.
const CONFLICT_STANDS: std::time::Duration = std::time::Duration::from_secs(4);

pub fn take_all(
    state: &mut State,
    now: Now,
    id: BatchId,
    began: Now,
    found: &Findings,
    out: &mut Effects,
) {
    state.relist_changes();
    let batch = state.batch_mut(id);
    let strays = found
        .strays
        .iter()
        .filter_map(|(number, lane)| Some((batch.plan().position(lane)?, *number)));
    let (strays, known): (Vec<_>, Vec<_>) =
        strays.partition(|&(lane, _)| batch.pull_of(lane).is_none());
    for (lane, number) in known {
        let mut record = batch.draft(lane);
        let is_reopened = |change: &&mut Box<ChangeRecord>| {
            change.state() == ChangeState::Closed
                && batch.pull_of(lane) == Some(number)
                && !batch.lane(lane).is_gone()
        };
        if let Some(change) = record.change.as_mut().filter(is_reopened) {
            change.set_state(ChangeState::Open);
            batch.save_lane(lane, record, now, out);
            out.end_transition();
        }
    }

    let intake = batch.intake_mut();
    intake.news.extend(
        intake
            .strays
            .keys()
            .chain(strays.iter().map(|(lane, _)| lane)),
    );
    intake.strays = strays.into_iter().collect();

    for seen in &found.pulls {
        let batch = state.batch(id);
        let mut open = batch.by_facts().open_pulls.iter().copied();
        let Some(lane) = open.find(|&lane| batch.pull_of(lane) == Some(seen.number)) else {
            continue;
        };

        match &seen.state {
            PullState::Open => take_open(state, now, (id, lane), began, seen, out),
            // A landing reports on its own changes.
            PullState::Merged { .. } | PullState::Closed
                if steering::is_landing(state, (id, lane)) => {}
            PullState::Merged { commit, url } => {
                let landed = Landed {
                    merged: !repo::is_a_lanes_branch(&seen.base),
                    base: seen.base.clone(),
                    commit: commit.clone(),
                    commit_url: url.clone(),
                    ..batch.lane(lane).landed().cloned().unwrap_or_default()
                };
                take_merged(state, now, (id, lane), landed, &seen.head, out);
            }
            PullState::Closed => pull_is_closed(state, now, (id, lane), out),
        }
        out.end_transition();
    }
}

fn take_open(
    state: &mut State,
    now: Now,
    key: LaneKey,
    began: Now,
    seen: &SeenPull,
    out: &mut Effects,
) {
    let (id, lane) = key;
    let is_heard = hear::on_the_pull(state, now, key, &seen.words, out);

    // What a poll saw while an attempt was pushing says nothing of a person's push.
    let status = state.batch(id).lane(lane);
    let is_current = status.fence().is_none() && status.last_event() < began.wall;
    let has_moved = is_current
        && status
            .thread()
            .is_some_and(|it| !["", &seen.head].contains(&&*it.pull_head));
    let moved = has_moved.then(|| state.take_number(out));

    let batch = state.batch_mut(id);
    let mark =
        batch
            .intake_mut()
            .settle(Subject::Pull(seen.number), seen.mark, began.boot, now.boot);
    batch.edit_thread(lane, now, out, |thread| {
        thread.pull_mark = if is_heard && is_current { mark } else { 0 };
        if let Some(number) = moved {
            thread.pull_head.clone_from(&seen.head);
            thread.moved = number;
        }
    });
}

fn take_merged(
    state: &mut State,
    now: Now,
    key: LaneKey,
    landed: Landed,
    head: &str,
    out: &mut Effects,
) {
    let (id, lane) = key;
    let batch = state.batch(id);
    let status = batch.lane(lane);
    // What was to go into another base is told by the look that the merge queue takes.
    if batch
        .merging_of(lane)
        .is_some_and(|merging| merging.base != landed.base)
    {
        return;
    }
    let fence = status.fence();
    let is_as_pushed = status.change().is_none_or(|change| change.head == head);
    let is_done = status
        .record()
        .is_some_and(|record| is_satisfied(record.outcome()));

    let number = state.take_number(out);
    let batch = state.batch_mut(id);
    let mut record = batch.draft(lane);
    let thread = record.thread.get_or_insert_default();
    thread.moved = number;
    thread.merged_in_mid_turn = fence.map(|_| landed.clone().into());
    if is_done || fence.is_some() {
        record
            .change
            .get_or_insert_default()
            .set_state(ChangeState::Merged);
    }
    if let Some(last) = record
        .attempts
        .last_mut()
        .filter(|_| is_done && fence.is_none())
    {
        last.landed = Some(landed.clone().into());
        record.left_queue_at = now.wall.0;
        out.note(batch.lane_note(lane, repo::show_landed(&landed)));
    }
    batch.save_lane(lane, record, now, out);

    match fence {
        // Its work comes too late. The next attempt finds the merge, and does nothing more.
        Some(fence) => stop::stop(state, fence, Stop::Cancelled, out),
        None => {
            let note = if is_as_pushed {
                ""
            } else {
                "someone has merged it with other commits than those that Laneway pushed and verified"
            };
            change::merged(state, now, key, by_a_person(landed, note), out);
        }
    }
}

fn by_a_person(landed: Landed, note: &str) -> Merged {
    Merged {
        landed,
        verified: None,
        note: note.into(),
        is_base_in_doubt: false,
        check: None,
    }
}

/// Ends a lane that was merged in mid-turn, if what it needs keeps it from the attempt that would
/// find the merge.
pub fn end_if_merged(state: &mut State, now: Now, key: LaneKey, out: &mut Effects) {
    let status = state.batch(key.0).lane(key.1);
    if matches!(status.phase(), Phase::Skipped | Phase::Blocked)
        && let Some(landed) = status.thread().and_then(|it| it.merged_in_mid_turn.clone())
    {
        let note = "it was merged before its last turn had ended";
        change::merged(state, now, key, by_a_person(*landed, note), out);
    }
}

/// To close a pull request is a person's decision, so its lane is cancelled and asks for nothing.
pub fn pull_is_closed(state: &mut State, now: Now, (id, lane): LaneKey, out: &mut Effects) {
    if state
        .batch(id)
        .facts(lane)
        .is_none_or(|facts| facts.outcome() != LaneState::Cancelled)
    {
        let cause = "its pull request was closed, and has to be reopened first";
        out.note(
            state
                .batch(id)
                .lane_note(lane, "is cancelled, since its pull request was closed"),
        );
        cancel::end_lane(state, now, (id, lane), cause, out);
    }

    let batch = state.batch_mut(id);
    let mut record = batch.draft(lane);
    record.merging = None;
    record
        .change
        .get_or_insert_default()
        .set_state(ChangeState::Closed);
    batch.save_lane(lane, record, now, out);
    out.end_transition();
}

/// Takes a look at a followed pull request. It `is_quiet` once its head and its checks have stood
/// for `checks_grace`.
pub fn take_checks(
    state: &mut State,
    now: Now,
    key: LaneKey,
    (status, is_quiet): (&PullStatus, bool),
    out: &mut Effects,
) {
    let (id, lane) = key;
    let number = status.asked.as_ref().map_or(0, |asked| asked.number);
    let cause = format!("pull request {number} {}", status.note);
    let (_, since) = state.batch(id).watch().marks[&number];

    let is_at_rest = match status.readiness() {
        Readiness::Merged | Readiness::MergedElsewhere | Readiness::Closed => {
            state.batch_mut(id).intake_mut().hasten(now.boot);
            false
        }
        _ if !is_quiet => false,
        Readiness::Red => {
            let cause = format!("on pull request {number}, {}", status.note);
            return change::eject(
                state,
                now,
                key,
                (EjectionKind::RedCheck, &cause, &status.log),
                out,
            );
        }
        Readiness::Conflict if now.boot - since < CONFLICT_STANDS => false,
        Readiness::Conflict => {
            return change::eject(state, now, key, (EjectionKind::Conflict, &cause, ""), out);
        }
        Readiness::Pending => now.boot - since > state.settings().checks_wait,
        Readiness::Ready
        | Readiness::Review
        | Readiness::RedOnTheBase
        | Readiness::Stale
        | Readiness::Retargeted => true,
    };

    let at_rest = &mut state.batch_mut(id).intake_mut().at_rest;
    if is_at_rest {
        at_rest.insert(lane);
    } else {
        at_rest.remove(&lane);
    }
}
