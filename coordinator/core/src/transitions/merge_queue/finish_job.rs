//! Takes the result of a merge queue's job.

use std::collections::BTreeSet;

use laneway_model::ids::Fence;
use laneway_model::if_set;
use laneway_model::limits::DETAIL_BYTES;
use laneway_model::states::Word;
use laneway_model::text::{clip, count};
use laneway_model::time::Now;
use laneway_proto::{
    Attempt, ChangeFate, ChangeRef, ChangeState, CheckRecord, EjectionKind, Ending, Fate, JobKind,
    JobRecord, JobReport, JobVerdict, MergeStage, QueueRecord,
};

use crate::effects::Effects;
use crate::state::{AttemptResult, Entry, Lease, Outcome, QueueId, State, Ticket, lane_of};
use crate::transitions::landing;
use crate::transitions::merge_queue::change::{self, Merged};
use crate::transitions::merge_queue::trouble::take_trouble;
use crate::transitions::merge_queue::verdict::{is_a_flake, take_verdict};

/// The counts from which groups are sized are halved when they reach this, so that they follow
/// what is seen now.
const COUNTED_CHANGES: u32 = 512;

pub struct Ended {
    pub queue: QueueId,
    pub lease: Lease,
    pub job: JobRecord,
    pub report: JobReport,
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
            is_base_in_doubt: fate.is_base_in_doubt,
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
pub fn still_queued(state: &State, change: &ChangeRef) -> Option<Entry> {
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
