//! Moves each merge queue on: ejects a culprit, stops the jobs that no longer matter, and starts
//! those that do. It comes before the pass, so checks go before new lanes.

use std::collections::BTreeSet;
use std::time::Duration;

use laneway_model::ids::BatchId;
use laneway_model::time::{Now, Wall};
use laneway_model::{if_set, repo};
use laneway_proto::{EjectionKind, JobKind, JobRecord, MergeStage, QueueRecord};

use crate::effects::Effects;
use crate::rules::candidates::{BUSY_AFTER, NewJob};
use crate::rules::queue_job;
use crate::rules::queue_line::{self, Front};
use crate::state::{Blocked, Entry, LaneKey, MergePhase, QueueId, State, Stop};
use crate::transitions::merge_queue::change;
use crate::transitions::source;
use crate::transitions::{grant, stop};

pub fn all(state: &mut State, now: Now, out: &mut Effects) {
    if state.merge_queues().all().is_empty() || !state.is_writable() {
        return;
    }

    release_resumed(state, now, out);

    for id in Vec::from_iter(state.merge_queues().all().keys().copied()) {
        if is_due(state, id, now) {
            advance(state, now, id, out);
        }

        if let Some(at) = state
            .merge_queues()
            .all()
            .get(&id)
            .and_then(|it| it.schedule.wake_at)
        {
            state.set_alarm(at);
        }
    }
}

/// A person may have mended something that is in no commit, so what was found red is forgotten.
fn release_resumed(state: &mut State, now: Now, out: &mut Effects) {
    let resumed = state.batches().values().flat_map(|batch| {
        let lanes = batch.merging_in(MergePhase::Resumed);
        lanes.map(|lane| (batch.id(), lane))
    });

    for key in Vec::from_iter(resumed) {
        if let Some(listing) = state.merge_queues().listing(key) {
            state.edit_queue(listing.queue, out, forget_red);
        }

        change::release(state, now, key, out);
    }

    state.relist_changes();
}

pub fn forget_red(record: &mut QueueRecord) {
    record.red_commit.clear();
    record.red_judges.clear();
}

/// A queue in which nothing has changed costs a pass nothing, or one try to place its next job.
fn is_due(state: &mut State, id: QueueId, now: Now) -> bool {
    let queue = state.merge_queue(id);
    let schedule = &queue.schedule;

    // Whose turn it is, and who is waited for, depend on workers and on lanes outside the queue.
    let depends_on_others =
        queue.jobs().is_empty() && (queue.lines().len() > 1 || queue.record().renewing.is_some());

    if !schedule.is_settled
        || depends_on_others
        || schedule.wake_at.is_some_and(|at| at <= now.wall)
    {
        return true;
    }

    let Some(Blocked { lane, shape, .. }) = &schedule.blocked else {
        return false;
    };

    let Err(reason) = queue_job::place(state, *lane, shape, erred_on(queue.record()), now) else {
        return true;
    };

    let schedule = state.queue_schedule_mut(id);
    schedule.wake_at = reason.until();
    schedule.blocked.as_mut().expect("it was blocked").reason = reason;
    false
}

fn erred_on(record: &QueueRecord) -> Option<&str> {
    if_set(record.trouble.as_ref()?.worker.as_str())
}

fn advance(state: &mut State, now: Now, id: QueueId, out: &mut Effects) {
    if state.merge_queue(id).is_empty() {
        state.remove_queue(id, out);
        return out.end_transition();
    }

    let front = loop {
        bring_back(state, now, id, out);
        take_turns(state, now, id, out);

        let front = Front::of(state, state.merge_queue(id));
        if !eject_the_culprit(state, now, id, &front, out) {
            break front;
        }
    };

    stop_what_is_needless(state, id, &front, out);

    let schedule = state.queue_schedule_mut(id);
    schedule.wake_at = None;
    schedule.blocked = None;

    start_jobs(state, now, id, out);
    out.end_transition();

    // A queue whose last change has just left is removed by the next pass.
    let is_empty = state.merge_queue(id).is_empty();
    state.queue_schedule_mut(id).is_settled = !is_empty;
}

/// A change that was in conflict with one ahead of it joins again once all those have left.
fn bring_back(state: &mut State, now: Now, id: QueueId, out: &mut Effects) {
    let queue = state.merge_queue(id);
    let is_free = |ticket: u64, group| {
        let line = queue.lines().get(group);
        line.is_none_or(|line| line[0].ticket > ticket)
    };
    let aside = queue.aside().iter();
    let free = aside.filter(|(ticket, (group, _))| is_free(**ticket, group));

    for key in Vec::from_iter(free.map(|(_, (_, key))| *key)) {
        change::move_to(state, now, key, MergeStage::Queued, out, |_| {});
    }

    state.relist_changes();
}

fn take_turns(state: &mut State, now: Now, id: QueueId, out: &mut Effects) {
    let queue = state.merge_queue(id);
    let (turn, ends) = queue_line::turn(state, queue, |it| queue_job::can_run(state, it, now));
    let is_renewing = queue_line::renewing(state, queue.record()).is_some();

    let first = queue.lines().values().map(|line| line[0].lane).next();
    let any = first.or(queue.outside().first().copied());
    let names = any.filter(|_| queue.record().base.is_empty());
    let names = names.and_then(|lane| names_of(state, lane));

    state.edit_queue(id, out, |record| {
        if record.turn != turn {
            record.trouble = None;
        }

        record.turn = turn;
        record.turn_ends = ends;
        record.renewing.take_if(|_| !is_renewing);

        if let Some((repo, base)) = names {
            record.repo = repo;
            record.base = base;
        }
    });
}

/// The repository and the base of a change's queue.
fn names_of(state: &State, (id, lane): LaneKey) -> Option<(String, String)> {
    let batch = state.batch(id);
    let url = &batch.settings().repo.as_ref()?.url;
    Some((repo::identity(url), batch.merging_of(lane)?.base.clone()))
}

fn eject_the_culprit(
    state: &mut State,
    now: Now,
    id: QueueId,
    front: &Front,
    out: &mut Effects,
) -> bool {
    let record = state.merge_queue(id).record();
    let Some(trial) = front.outlook(record).culprit() else {
        return false;
    };

    let output = trial.output.clone();
    let without_it = if trial.needs_its_change {
        "though it made `verify` pass on its start; the base fails without it too, and may have a fault of its own"
    } else {
        "which passes without it"
    };
    let cause = format!(
        "it fails on `{}` as that now is, {without_it}: {}",
        record.base, trial.cause
    );

    let why = (EjectionKind::Failed, &*cause, &*output);
    change::eject(state, now, front.entries[0].lane, why, out);
    state.edit_queue(id, out, |record| record.ejected += 1);
    state.relist_changes();
    true
}

fn stop_what_is_needless(state: &mut State, id: QueueId, front: &Front, out: &mut Effects) {
    let queue = state.merge_queue(id);
    let outlook = front.outlook(queue.record());
    let trials = outlook.trials_of_use();

    let leases = || queue.jobs().iter().map(|&fence| state.lease(fence));
    let of_a_cancelled_batch = leases()
        .filter(|lease| lease.stop.is_none() && state.stop_cause(lease).is_some())
        .map(|lease| lease.fence);
    let needless: BTreeSet<_> = of_a_cancelled_batch
        .chain(outlook.needless_jobs())
        .collect();

    let named: BTreeSet<u64> = leases()
        .flat_map(|lease| lease.job.iter().flat_map(|job| &job.changes))
        .map(|change| change.ticket)
        .collect();

    for fence in needless {
        stop::stop(state, fence, Stop::Cancelled, out);
        out.end_transition();
    }

    state.edit_queue(id, out, |record| {
        record.trials = trials;
        record.passed_over.retain(|ticket| named.contains(ticket));
    });
}

fn start_jobs(state: &mut State, now: Now, id: QueueId, out: &mut Effects) {
    let front = Front::of(state, state.merge_queue(id));
    let record = state.merge_queue(id).record().clone();
    let Some(first) = front.entries.first() else {
        return;
    };

    // A longer rest was set by a clock that was ahead.
    let rest = record.trouble.as_ref().map(|trouble| Wall(trouble.until));
    let longest_rest = now.wall + state.settings().defer_delay_max;

    if let Some(until) = rest.filter(|until| now.wall < *until && *until <= longest_rest) {
        state.queue_schedule_mut(id).wake_at = Some(until);
        return;
    }

    let parallel = front.parallel(state);
    let checks = front.jobs.iter().filter(|job| job.kind != JobKind::Land);
    let at_once = queue_job::at_once(state, first, checks.count(), parallel, now);
    let outlook = front.outlook(&record);

    // With no room now, the queue still asks for its next job, and so gets the next free slot.
    let mut jobs = outlook.new_jobs(at_once);
    let wanted = outlook.new_jobs(parallel).len() as u32;

    if jobs.is_empty() && wanted > 0 && !has_room(state, first, now) {
        jobs = outlook.new_jobs(at_once + 1);
    }

    for (started, job) in jobs.iter().enumerate() {
        let changes = front.entries_of(job.tickets);
        let last = changes[changes.len() - 1].lane;

        let due = state.merge_queue(id).schedule.last_check_at + pace(state, last, at_once);
        if job.is_small && now.wall < due && due <= longest_rest {
            state.queue_schedule_mut(id).wake_at = Some(due);
            return;
        }

        let shape = queue_job::shape_of(state, job.kind, changes);

        let placed = match job.kind {
            JobKind::Land => source::read_before_landing(state, now, changes),
            JobKind::Check | JobKind::CheckBase => Ok(()),
        };
        match placed.and_then(|()| queue_job::place(state, last, &shape, erred_on(&record), now)) {
            Ok(placement) => {
                if job.kind == JobKind::Land {
                    source::landing_begins(state, changes);
                }
                let job = job_record(state, (id, &record), job, changes);
                if job.kind() == JobKind::Check {
                    state.queue_schedule_mut(id).last_check_at = now.wall;
                }

                grant::grant_job(state, now, last, job, placement, out);
            }
            Err(reason) => {
                let schedule = state.queue_schedule_mut(id);
                schedule.wake_at = reason.until();
                schedule.blocked = Some(Blocked {
                    lane: last,
                    shape,
                    reason,
                    jobs: wanted.saturating_sub(started as u32).max(1),
                });
                return;
            }
        }
    }
}

fn has_room(state: &State, entry: &Entry, now: Now) -> bool {
    let shape = queue_job::shape_of(state, JobKind::Check, &[*entry]);
    queue_job::place(state, entry.lane, &shape, None, now).is_ok()
}

/// The least time between two checks while changes trickle in. The checks are then spread evenly
/// over the length of one, and the first few changes do not use them all up.
fn pace(state: &State, (id, lane): LaneKey, at_once: usize) -> Duration {
    let last = state.batch(id).lane(lane).attempts().last();
    let verify = last.and_then(|last| last.phases.get("verify"));
    Duration::from_micros(verify.copied().unwrap_or(0)) / at_once as u32
}

fn job_record(
    state: &State,
    (id, record): (QueueId, &QueueRecord),
    job: &NewJob<'_>,
    changes: &[Entry],
) -> JobRecord {
    let trial = job.trial.cloned().unwrap_or_default();
    let policy = |batch: BatchId| state.batch(batch).settings().merge.unwrap_or_default();

    // A lane's `verify` judges only candidates that have its change, or a base that does.
    let last = changes[changes.len() - 1].ticket;
    let accuser = trial.accuser.filter(|accuser| accuser.ticket <= last);

    JobRecord {
        queue: id,
        kind: job.kind.into(),
        changes: changes.iter().map(|entry| entry.to_wire()).collect(),
        accuser,
        may_outrun: job.kind == JobKind::Land
            && record.outruns >= BUSY_AFTER
            && policy(changes[0].lane.0).lands_on_a_busy_base,
        tree: trial.tree,
        base_commit: trial.base_commit,
    }
}
