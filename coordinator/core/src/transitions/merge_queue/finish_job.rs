//! Takes the result of a merge queue's job.

use std::collections::BTreeSet;

use laneway_model::ids::Fence;
use laneway_model::if_set;
use laneway_model::lane::Priority;
use laneway_model::limits::DETAIL_BYTES;
use laneway_model::states::Word;
use laneway_model::text::{clip, count};
use laneway_model::time::Now;
use laneway_proto::{
    Attempt, ChangeFate, ChangeRef, ChangeState, CheckRecord, EjectionKind, Ending, Fate, JobKind,
    JobRecord, JobReport, JobVerdict, MergeStage, QueueRecord, Trial,
};

use crate::effects::Effects;
use crate::rules::next_step::doubled;
use crate::rules::queue_line::Front;
use crate::state::{
    AttemptResult, Entry, JudgeId, LaneKey, Lease, Outcome, QueueId, State, Stop, Ticket, lane_of,
};
use crate::transitions::merge_queue::advance::forget_red;
use crate::transitions::merge_queue::change::{self, Merged};
use crate::transitions::{landing, stop};

/// After this many jobs in a row have ended in an error, the changes wait for a person.
const ERRORS: u32 = 5;

/// The counts from which groups are sized are halved when they reach this, so that they follow
/// what is seen now.
const COUNTED_CHANGES: u32 = 512;

struct Ended {
    queue: QueueId,
    lease: Lease,
    job: JobRecord,
    report: JobReport,
}

pub fn finish(
    state: &mut State,
    now: Now,
    fence: Fence,
    mut result: AttemptResult,
    out: &mut Effects,
) {
    state.relist_changes();

    let lease = state.lease(fence).clone();
    let job = *lease.job.clone().expect("the caller found it");
    let mut report = result.job.take().map(|it| *it).unwrap_or_default();
    let is_its_own =
        |change: &Option<ChangeRef>| change.is_some_and(|it| job.changes.contains(&it));
    report.fates.retain(|fate| is_its_own(&fate.change));

    let was_stopped = state.stop_cause(&lease).is_some();
    let has_finished = matches!(result.outcome, Outcome::Succeeded { .. }) && !was_stopped;
    let ended = Ended {
        queue: job.queue,
        lease,
        job,
        report,
    };

    // The lease ends last, so a result that is cut between two commits is taken again.
    take_merges(state, now, &ended, out);
    let mut check = check_record(state, &ended, &result, now);

    if has_finished {
        take_other_fates(state, now, &ended, out);
    } else if !was_stopped {
        take_trouble(state, now, &ended, &result, out);
    }

    check.is_flaky = has_finished && is_a_flake(state, &ended);

    if has_finished && !ended.report.base_commit.is_empty() {
        let record = state.merge_queue(ended.queue).record();
        let (repo, base) = (record.repo.clone(), record.base.clone());
        landing::base_is_at(state, now, (&repo, &base), &ended.report.base_commit, out);
    }

    if ended.job.kind() != JobKind::Land && result.has_started {
        let carrier = (ended.lease.batch, ended.lease.lane);
        change::add_check(state, now, carrier, check.clone(), out);
    }

    if has_finished {
        take_verdict(state, now, &ended, check.clone(), out);
    }

    let attempt = check.attempt.unwrap_or_default();
    let what = match ended.job.kind() {
        JobKind::Check => format!("the check of {}", count(check.changes, "change")),
        JobKind::CheckBase => "the check of the base".into(),
        JobKind::Land => format!("the landing of {}", count(check.changes, "change")),
    };
    let text = format!("{what}: {}: {}", attempt.ending().word(), attempt.detail);
    let note = state
        .batch(ended.lease.batch)
        .lease_note(&ended.lease, text.trim_end_matches(": "));
    out.note(note.warning_if(!has_finished && !was_stopped));

    state.end_job(fence, attempt.ending(), out);
}

/// A job that was given up may have merged all the same.
pub fn take_late_report(state: &mut State, now: Now, report: &JobReport, out: &mut Effects) {
    for fate in &report.fates {
        take_merge(state, now, fate, None, out);
    }
}

fn check_record(state: &State, ended: &Ended, result: &AttemptResult, now: Now) -> CheckRecord {
    let Ended {
        lease, job, report, ..
    } = ended;

    let (ending, detail) = match (&result.outcome, report.verdict()) {
        (Outcome::Succeeded { .. }, JobVerdict::Failed) => (Ending::Failed, &*report.cause),
        (Outcome::Succeeded { .. }, JobVerdict::Moved) => (Ending::Stopped, "the base has moved"),
        (Outcome::Succeeded { .. }, JobVerdict::None) => (Ending::NotNeeded, ""),
        (Outcome::Stopped, _) => (Ending::Stopped, "it no longer mattered"),
        (outcome, _) => (outcome.ending(), &*result.detail),
    };

    let attempt = Attempt {
        fence: lease.fence.0,
        worker: lease.worker.to_string(),
        ending: ending.into(),
        started_at: lease.started_at.0,
        ended_at: now.wall.0,
        detail: clip(detail, DETAIL_BYTES / 4).into_owned(),
        log_bytes: result.log_bytes,
        phases: result.phases.clone(),
        placed: lease.placed.into(),
        ..Attempt::default()
    };

    CheckRecord {
        attempt: Some(attempt),
        batch_uid: state.batch(lease.batch).header().uid.clone(),
        changes: match job.kind() {
            JobKind::CheckBase => 0,
            JobKind::Check | JobKind::Land => job.changes.len() as u32,
        },
        is_flaky: false,
    }
}

/// Returns the change's ticket, if it is merged.
fn take_merge(
    state: &mut State,
    now: Now,
    fate: &ChangeFate,
    check: Option<&CheckRecord>,
    out: &mut Effects,
) -> Option<Ticket> {
    let change = fate.change.filter(|_| fate.fate() == Fate::Merged)?;
    let (id, lane) = lane_of(&change);
    let batch = state.batches().get(&id)?;

    if batch.plan().contains(lane) && batch.lane(lane).change()?.head == fate.head {
        let merged = Merged {
            landed: fate.landed.clone()?,
            verified: if_set(fate.verified.clone()),
            note: fate.detail.clone(),
            breaks_the_base: fate.breaks_the_base,
            check: check.cloned(),
        };
        change::merged(state, now, (id, lane), merged, out);
    }

    Some(change.ticket)
}

fn take_merges(state: &mut State, now: Now, ended: &Ended, out: &mut Effects) {
    let trials = &state.merge_queue(ended.queue).record().trials;
    let passed = trials.iter().find(|trial| trial.tree == ended.job.tree);
    let check = passed.and_then(|trial| trial.check.clone());

    let fates = ended.report.fates.iter();
    let merged: Vec<Ticket> = fates
        .filter_map(|fate| take_merge(state, now, fate, check.as_ref(), out))
        .collect();

    if merged.is_empty() {
        return;
    }

    landing::note_flags(
        state.batch_mut(ended.lease.batch),
        now,
        &ended.report.flags,
        out,
    );

    state.edit_queue(ended.queue, out, |record| {
        record.landed += merged.len() as u32;
        record.outruns = 0;

        if record.landed + record.ejected >= COUNTED_CHANGES {
            record.landed /= 2;
            record.ejected /= 2;
        }

        pass_over(record, &merged);
    });
}

/// What is known of a candidate with these changes now holds for the candidate without them.
fn pass_over(record: &mut QueueRecord, tickets: &[Ticket]) {
    let gone = BTreeSet::from_iter(tickets);
    record.passed_over.extend(tickets);

    for trial in &mut record.trials {
        trial.tickets.retain(|ticket| !gone.contains(ticket));
    }

    record.trials.retain(|trial| !trial.tickets.is_empty());
}

/// The change's lane, if the change is still in the line under this ticket.
fn still_queued(state: &State, change: &ChangeRef) -> Option<Entry> {
    let entry = state.merge_queues().entry(lane_of(change))?;
    (entry.ticket == change.ticket).then_some(entry)
}

fn take_other_fates(state: &mut State, now: Now, ended: &Ended, out: &mut Effects) {
    let mut left_out = Vec::new();
    let is_strict = ended.report.is_strict || state.merge_queue(ended.queue).record().is_strict;
    let mut renewing = state.merge_queue(ended.queue).record().renewing;

    state.relist_changes();

    for fate in &ended.report.fates {
        let Some(Entry { lane, .. }) = fate.change.and_then(|it| still_queued(state, &it)) else {
            continue;
        };

        let mut move_to = |state: &mut State, stage| {
            change::move_to(state, now, lane, stage, out, |_| {});
        };

        match fate.fate() {
            Fate::Merged => continue,
            Fate::Behind => move_to(state, MergeStage::Aside),
            Fate::NotReady => move_to(state, MergeStage::Checks),
            Fate::HandedOver => move_to(state, MergeStage::HandedOver),
            Fate::Conflict => {
                let why = (EjectionKind::Conflict, &*fate.detail, "");
                change::eject(state, now, lane, why, out);
            }
            // Only one branch at a time is brought up to date, since each merge outdates the rest.
            Fate::Stale if is_strict && renewing.is_some_and(|it| lane_of(&it) != lane) => continue,
            Fate::Stale => {
                renewing = fate.change.filter(|_| is_strict);
                let why = (EjectionKind::Stale, &*fate.detail, "");
                change::eject(state, now, lane, why, out);
            }
            Fate::Refused => {
                change::give_up(state, now, lane, (ChangeState::Open, &fate.detail), out)
            }
        }

        left_out.extend(fate.change.map(|change| change.ticket));
        state.relist_changes();
    }

    state.edit_queue(ended.queue, out, |record| {
        record.is_strict = is_strict;
        record.renewing = renewing;
        record.trouble = None;

        // The other checks leave out the same changes. What a landing leaves out, they have tested.
        if ended.job.kind() != JobKind::Land {
            record.passed_over.extend(left_out);
        }
    });
}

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

fn is_a_flake(state: &State, ended: &Ended) -> bool {
    let trials = &state.merge_queue(ended.queue).record().trials;
    let has_failed = |trial: &Trial| trial.tree == ended.report.tree && trial.accuser.is_some();

    ended.job.kind() == JobKind::Check
        && ended.report.verdict() == JobVerdict::Passed
        && trials.iter().any(has_failed)
}

fn take_verdict(state: &mut State, now: Now, ended: &Ended, check: CheckRecord, out: &mut Effects) {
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

/// A job that errs or is lost blames nobody. The queue rests, for longer each time.
fn take_trouble(
    state: &mut State,
    now: Now,
    ended: &Ended,
    result: &AttemptResult,
    out: &mut Effects,
) {
    let settings = state.settings().clone();
    let record = state.merge_queue(ended.queue).record();
    let mut trouble = record.trouble.clone().unwrap_or_default();

    // Checks that ran side by side have met the same trouble, which counts once.
    if ended.lease.started_at.0 < trouble.until {
        return;
    }

    let rest = match &result.outcome {
        Outcome::Deferred(_) | Outcome::Lost | Outcome::Stopped => {
            trouble.outages += 1;

            let asked = match &result.outcome {
                Outcome::Deferred(deferral) => deferral.retry_in,
                _ => None,
            };
            let usual = doubled(
                settings.retry_delay,
                trouble.outages - 1,
                settings.defer_delay_max,
            );
            asked.unwrap_or(usual).min(settings.defer_delay_max)
        }
        _ => {
            trouble.errors += 1;
            doubled(
                settings.retry_delay,
                trouble.errors - 1,
                settings.retry_delay_max,
            )
        }
    };

    trouble.until = (now.wall + rest).0;
    trouble.cause = clip(&result.detail, DETAIL_BYTES).into_owned();
    trouble.worker = ended.lease.worker.to_string();

    if trouble.errors < ERRORS && trouble.outages < settings.outages {
        return state.edit_queue(ended.queue, out, |record| record.trouble = Some(trouble));
    }

    state.relist_changes();

    for entry in Front::of(state, state.merge_queue(ended.queue)).entries {
        change::move_to(state, now, entry.lane, MergeStage::Stuck, out, |merging| {
            merging.note.clone_from(&trouble.cause)
        });
    }

    state.edit_queue(ended.queue, out, |record| record.trouble = None);
}
