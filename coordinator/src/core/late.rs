//! A worker is heard from after its attempt was written off: the attempt goes on, or counts, or only its cost is put right.

use laneway_model::ids::{BatchId, Fence};
use laneway_model::states::is_failure;
use laneway_model::time::Now;
use laneway_proto::{Attempt, AttemptRef, Cost, Ending, LaneState, LeaseRecord, Report};

use super::batch::Batch;
use super::history::Shelf;
use super::lane::Phase;
use super::place::Placement;
use super::{Effects, State, accounts, grant, landing, settle};

/// The batch, and the attempt's place in its lane's record.
fn find<'a>(state: &'a State, worker: &str, attempt: &AttemptRef) -> Option<(&'a Batch, usize)> {
    let batch = state.batches.get(&BatchId(attempt.batch)).filter(|batch| {
        let stored = matches!(batch.shelf, Shelf::Stored | Shelf::Folding { .. });
        state.writable && stored && batch.header.uid == attempt.batch_uid && batch.plan.all().contains(&attempt.lane)
    })?;
    let is_it = |past: &Attempt| past.fence == attempt.fence && past.worker == worker && past.unreported;
    Some((batch, batch.lane(attempt.lane).attempts().iter().rposition(is_it)?))
}

/// Takes back the verdict that an attempt was lost, unless its lane was since cancelled or granted again.
/// Frozen work then goes on, and a late result counts.
pub fn reinstate(
    state: &mut State,
    now: Now,
    worker: &str,
    attempt: &AttemptRef,
    ttl_us: u64,
    finished: bool,
    out: &mut Effects,
) {
    let Some((batch, at)) = find(state, worker, attempt) else { return };
    let (id, lane) = (batch.id(), attempt.lane);
    let [lost] = &batch.lane(lane).attempts()[at..] else { return };
    let wanted = match batch.lane(lane).phase {
        Phase::Ready { .. } | Phase::Delayed(_) | Phase::Capped | Phase::Drifted | Phase::BehindRedBase => {
            finished || may_go_on(state, batch, lost)
        }
        Phase::Parked => finished || may_go_on(state, batch, lost) && !batch.header.paused,
        Phase::Blocked | Phase::Skipped => finished,
        Phase::Ended(state) => finished && is_failure(state),
        Phase::Held => false,
        Phase::Absent | Phase::Starting | Phase::Running | Phase::Overdue | Phase::Withdrawn | Phase::Split(_) => false,
    };
    // Its sandbox went with its lease.
    if !wanted || lost.ending() != Ending::Lost || laneway_model::placed::is_remote(lost.placed()) {
        return;
    }
    let (cost, write_off) = (lost.cost.unwrap_or_default(), lost.write_off.unwrap_or_default());
    let worker = &state.workers.by_name[worker];
    let lease = LeaseRecord {
        ttl_us,
        started_at: lost.started_at,
        placed: lost.placed,
        account: lost.account.clone(),
        notional: write_off.notional,
        reserved: cost.metered + cost.presumed,
        spent: cost.metered + cost.notional,
        day: if finished { write_off.day } else { 0 },
        ..grant::lease_record(
            Fence(attempt.fence),
            batch,
            lane,
            Some(worker),
            Placement::on(worker, batch.plan.shape(lane)),
        )
    };
    let mut record = batch.lane(lane).draft(&batch.header);
    record.attempts.pop();
    record.losses = record.losses.saturating_sub(1);
    record.cost = (record.cost.unwrap_or_default() - cost).if_any();
    record.set_outcome(LaneState::Waiting);
    // What was presumed spent is an open reservation again.
    state.ledger.amend(write_off.day, (&lease.owner, &lease.account), cost, Cost { presumed: 0, ..cost }, out);
    state.batch_mut(id).save_lane(lane, record, now, out);
    grant::open(state, now, lease, out);
}

/// Whether all that the frozen attempt had is still there for it.
fn may_go_on(state: &State, batch: &Batch, lost: &Attempt) -> bool {
    let write_off = lost.write_off.unwrap_or_default();
    let crowded = |account| accounts::running(state, &lost.account) >= accounts::concurrency(state, account);
    // Its reservation was charged to that day, and today's money may be taken.
    let money_is_there = write_off.day == state.ledger.today || lost.cost.is_none_or(|cost| cost.presumed == 0);
    let has_room =
        batch.at_parallel_limit().is_none() && !state.fleet.account(&lost.account).as_deref().is_some_and(crowded);
    has_room && money_is_there && !write_off.had_claims
}

/// The result comes too late to count, but the attempt was charged its whole reservation, and this is the truth.
pub fn correct_cost(state: &mut State, now: Now, worker: &str, report: &Report, out: &mut Effects) {
    let Some(attempt) = &report.attempt else { return };
    let Some((batch, at)) = find(state, worker, attempt) else { return };
    let (id, owner) = (batch.id(), batch.owner().to_owned());
    let mut record = *batch.lane(attempt.lane).record.clone().expect("it has an attempt");
    let lost = &mut record.attempts[at];
    let (old, write_off) = (lost.cost.unwrap_or_default(), lost.write_off.take().unwrap_or_default());
    let new = settle::cost_of(
        report,
        report.cost_unknown,
        old.metered + old.notional,
        old.metered + old.presumed,
        write_off.notional,
    );
    let new = Cost { sandbox: old.sandbox, sandbox_us: old.sandbox_us, ..new };
    (lost.cost, lost.unreported) = (new.if_any(), false);
    // Whatever was decided meanwhile, the base has its work. An attempt that runs now finds that out by itself.
    let has_merged =
        landing::has_merged(report) && batch.lane(attempt.lane).phase.state() == Some(LaneState::Cancelled);
    if old == new && old.presumed == 0 && !has_merged {
        return;
    }
    state.ledger.amend(write_off.day, (&owner, &lost.account), old, new, out);
    if has_merged {
        lost.set_ending(Ending::Succeeded);
        lost.detail.clear();
        lost.landed = landing::kept(report).0;
        record.change = landing::kept_change(report);
        record.set_outcome(LaneState::Succeeded);
        landing::note(state.batch_mut(id), now, report, out);
    }
    record.cost = (record.cost.unwrap_or_default() + new - old).if_any();
    state.worth_a_pass = true;
    let batch = state.batch_mut(id);
    batch.save_lane(attempt.lane, record, now, out);
    batch.refresh(attempt.lane, now.wall);
}
