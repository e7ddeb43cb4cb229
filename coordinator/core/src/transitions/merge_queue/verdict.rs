//! Takes what a job has found of a candidate, or of the base alone.

use std::collections::BTreeSet;

use laneway_model::lane::Priority;
use laneway_model::time::Now;
use laneway_proto::{ChangeRef, CheckRecord, JobKind, JobVerdict, MergeStage, QueueRecord, Trial};

use crate::effects::Effects;
use crate::state::{JudgeId, LaneKey, State, Stop, Ticket, lane_of};
use crate::transitions::merge_queue::advance::forget_red;
use crate::transitions::merge_queue::change;
use crate::transitions::merge_queue::finish_job::{Ended, still_queued};
use crate::transitions::stop;

/// The tickets of the candidate that a check has tested, less those that have landed since.
fn tested(state: &State, ended: &Ended) -> Vec<Ticket> {
    let passed_over = &state.merge_queue(ended.queue).record().passed_over;
    let left_out = ended.report.fates.iter().filter_map(|fate| fate.change);
    let gone: BTreeSet<Ticket> = left_out
        .map(|change| change.ticket)
        .chain(passed_over.iter().copied())
        .collect();

    let tickets = ended.job.changes.iter().map(|change| change.ticket);
    tickets.filter(|ticket| !gone.contains(ticket)).collect()
}

pub fn is_a_flake(state: &State, ended: &Ended) -> bool {
    let trials = &state.merge_queue(ended.queue).record().trials;
    let has_failed = |trial: &Trial| trial.tree == ended.report.tree && trial.accuser.is_some();

    ended.job.kind() == JobKind::Check
        && ended.report.verdict() == JobVerdict::Passed
        && trials.iter().any(has_failed)
}

pub fn take_verdict(
    state: &mut State,
    now: Now,
    ended: &Ended,
    check: CheckRecord,
    out: &mut Effects,
) {
    let Ended { queue, report, .. } = ended;
    let tickets = tested(state, ended);

    state.relist_changes();
    state.edit_queue(*queue, out, |record| {
        if record.red_commit != report.base_commit {
            forget_red(record);
        }
    });

    match (ended.job.kind(), report.verdict()) {
        (_, JobVerdict::None) | (JobKind::Land, JobVerdict::Passed) => {}
        (_, JobVerdict::Moved) => start_over(state, ended, out),
        (JobKind::CheckBase, _) => judge_the_base(state, now, ended, &tickets, out),
        (JobKind::Check, JobVerdict::Failed) if is_red(state, ended) => {
            park_on_the_red_base(state, now, ended, out)
        }
        (JobKind::Check | JobKind::Land, _) => {
            state.edit_queue(*queue, out, |it| add_trial(it, ended, tickets, check))
        }
    }
}

/// A landing that the remote refuses counts as a failure with no accuser, so the candidate is
/// narrowed down until the change that is refused lands alone.
fn add_trial(record: &mut QueueRecord, ended: &Ended, tickets: Vec<Ticket>, check: CheckRecord) {
    let report = &ended.report;
    let at = record.trials.iter().position(|it| it.tickets == tickets);
    let earlier = at
        .map(|at| record.trials.remove(at))
        .filter(|earlier| earlier.tree == report.tree && earlier.accuser.is_some());

    let failures = match report.verdict() {
        JobVerdict::Failed => 1 + earlier.as_ref().map_or(0, |earlier| earlier.failures),
        JobVerdict::Passed | JobVerdict::None | JobVerdict::Moved => 0,
    };

    let cleared = earlier.filter(|it| it.is_base_cleared && it.accuser == report.accuser);

    record.trials.push(Trial {
        tickets,
        base_commit: report.base_commit.clone(),
        tree: report.tree.clone(),
        tree_before: report.tree_before.clone(),
        failures,
        accuser: report.accuser,
        cause: report.cause.clone(),
        output: report.output.clone(),
        is_base_cleared: cleared.is_some(),
        needs_its_change: cleared.is_some_and(|it| it.needs_its_change),
        check: Some(check),
    });
}

/// Someone outside has moved the base, so nothing that is known or under way holds.
fn start_over(state: &mut State, ended: &Ended, out: &mut Effects) {
    for fence in state.merge_queue(ended.queue).jobs().clone() {
        if fence != ended.lease.fence {
            stop::stop(state, fence, Stop::Cancelled, out);
            out.end_transition();
        }
    }

    state.edit_queue(ended.queue, out, |record| {
        record.trials.clear();
        record.outruns += 1;
    });
}

fn judge_of(state: &State, change: Option<ChangeRef>) -> Option<JudgeId> {
    let (id, lane) = lane_of(&change?);
    let batch = state.batches().get(&id)?;
    let is_there = batch.plan().contains(lane);
    is_there.then(|| batch.judge_of(lane, &batch.plan().spec(lane)))
}

fn is_red(state: &State, ended: &Ended) -> bool {
    let red = &state.merge_queue(ended.queue).record().red_judges;
    judge_of(state, ended.report.accuser).is_some_and(|judge| red.contains(&judge))
}

fn judge_the_base(
    state: &mut State,
    now: Now,
    ended: &Ended,
    tickets: &[Ticket],
    out: &mut Effects,
) {
    let report = &ended.report;
    let trials = &state.merge_queue(ended.queue).record().trials;
    let Some(at) = trials.iter().position(|trial| trial.tickets == tickets) else {
        return;
    };

    if trials[at].tree_before != report.tree {
        return start_over(state, ended, out);
    }

    if report.verdict() == JobVerdict::Passed {
        return state.edit_queue(ended.queue, out, |record| {
            record.trials[at].is_base_cleared = true;
            record.trials[at].needs_its_change = report.needs_its_change;
        });
    }

    let judge = judge_of(state, report.accuser);
    state.edit_queue(ended.queue, out, |record| {
        record.red_commit.clone_from(&report.base_commit);
        record.red_judges.extend(judge);
    });

    let suspect = (ended.lease.batch, ended.lease.lane);
    park_behind(state, now, &[suspect], &report.base_commit, out);
}

/// The candidate has failed what the base fails, so none of its changes mends that. A lane of
/// priority 0 is likely meant to, and gets a check without the others.
fn park_on_the_red_base(state: &mut State, now: Now, ended: &Ended, out: &mut Effects) {
    let judge = judge_of(state, ended.report.accuser);
    let entries = ended.job.changes.iter();
    let judged: Vec<LaneKey> = entries
        .filter_map(|change| still_queued(state, change))
        .filter(|entry| Some(entry.judge) == judge)
        .map(|entry| entry.lane)
        .collect();

    let is_first =
        |&(id, lane): &LaneKey| state.batch(id).plan().lane(lane).priority == Priority::FIRST;
    let (first, others): (Vec<_>, Vec<_>) = judged.into_iter().partition(is_first);

    // With none of that judge left, the accuser has landed, and the last change stands for all.
    let parked = [others, first, vec![(ended.lease.batch, ended.lease.lane)]];
    let parked = parked.into_iter().find(|lanes| !lanes.is_empty());
    let commit = &ended.report.base_commit;
    park_behind(state, now, &parked.unwrap_or_default(), commit, out);
}

fn park_behind(state: &mut State, now: Now, lanes: &[LaneKey], commit: &str, out: &mut Effects) {
    for &lane in lanes {
        if state.merge_queues().entry(lane).is_some() {
            change::move_to(state, now, lane, MergeStage::RedBase, out, |merging| {
                merging.red_commit = commit.into()
            });
        }
    }
}
