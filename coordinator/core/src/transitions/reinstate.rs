//! Takes back the verdict that an attempt was lost, when its worker is heard from after all. Frozen
//! work then goes on, and a late result counts.

use std::time::Duration;

use laneway_model::ids::{BatchId, Fence, LaneIndex};
use laneway_model::lane::Role;
use laneway_model::money::Usd;
use laneway_model::states::is_failure;
use laneway_model::time::{Day, Now, Wall};
use laneway_model::{if_set, placed};
use laneway_proto::{AccountSpec, Attempt, AttemptRef, Cost, Ending, LaneState};

use crate::effects::Effects;
use crate::rules::{account_room, placement};
use crate::state::{Batch, Lease, Payer, Phase, State};
use crate::transitions::grant;

/// What has become of the attempt on its worker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Found {
    Frozen,
    Finished,
}

/// The batch of an attempt that was written off on this worker, and that attempt's place in its
/// lane's record.
pub fn find<'a>(
    state: &'a State,
    worker: &str,
    attempt: &AttemptRef,
) -> Option<(&'a Batch, usize)> {
    let batch = state.batches().get(&BatchId(attempt.batch))?;
    let lane = LaneIndex(attempt.lane);
    if !state.is_writable()
        || !batch.is_in_the_store()
        || batch.header().uid != attempt.batch_uid
        || !batch.plan().contains(lane)
    {
        return None;
    }
    let is_it =
        |past: &Attempt| past.fence == attempt.fence && past.worker == worker && past.unreported;
    Some((batch, batch.lane(lane).attempts().iter().rposition(is_it)?))
}

/// Does nothing if the lane has since been cancelled or granted again.
pub fn reinstate(
    state: &mut State,
    now: Now,
    worker: &str,
    attempt: &AttemptRef,
    ttl: Duration,
    found: Found,
    out: &mut Effects,
) {
    let Some((batch, at)) = find(state, worker, attempt) else {
        return;
    };
    let lane = LaneIndex(attempt.lane);
    let [lost] = &batch.lane(lane).attempts()[at..] else {
        return;
    };
    // A sandbox goes with its lease.
    if lost.ending() != Ending::Lost
        || placed::is_remote(lost.placed())
        || !is_wanted(state, batch, lane, lost, found)
    {
        return;
    }

    let cost = lost.cost.unwrap_or_default();
    let write_off = lost.write_off.unwrap_or_default();
    let worker = state
        .workers()
        .get(worker)
        .expect("it has just been heard from");
    let lease = Lease {
        ttl,
        room: placement::room_on(worker, batch.plan().shape_in(lane, Role::of(lost))),
        placed: lost.placed(),
        account: if_set(lost.account.clone()),
        payer: payer_of(lost),
        booking_day: if found == Found::Finished {
            if_set(Day(write_off.day))
        } else {
            None
        },
        ..grant::bare_lease(
            Fence(attempt.fence),
            batch,
            (lane, Role::of(lost)),
            worker.name.clone(),
            Some(worker),
            Wall(lost.started_at),
        )
    };

    let mut record = batch.draft(lane);
    record.attempts.pop();
    record.losses = record.losses.saturating_sub(1);
    record.cost = (record.cost.unwrap_or_default() - cost).if_any();
    record.set_outcome(LaneState::Waiting);

    // What was presumed spent is an open reservation again.
    let id = batch.id();
    state.book(
        Day(write_off.day),
        lease.spender(),
        cost,
        Cost {
            presumed: 0,
            ..cost
        },
        out,
    );
    state.open_lease(lease, now, out);
    state.batch_mut(id).save_lane(lane, record, now, out);
}

/// The money that an attempt had when it was written off.
pub fn payer_of(lost: &Attempt) -> Payer {
    let cost = lost.cost.unwrap_or_default();
    let is_a_subscription = lost.write_off.is_some_and(|write_off| write_off.notional);
    Payer::new(
        is_a_subscription,
        Usd(cost.metered + cost.presumed),
        Usd(cost.metered + cost.notional),
    )
}

fn is_wanted(state: &State, batch: &Batch, lane: LaneIndex, lost: &Attempt, found: Found) -> bool {
    let is_finished = found == Found::Finished;
    match batch.lane(lane).phase() {
        Phase::Ready { .. }
        | Phase::Delayed(_)
        | Phase::Capped
        | Phase::Drifted
        | Phase::BehindRedBase => is_finished || may_go_on(state, batch, lost),
        Phase::Parked => is_finished || (may_go_on(state, batch, lost) && !batch.header().paused),
        Phase::Blocked | Phase::Awaiting | Phase::Skipped => is_finished,
        Phase::Ended(state) => is_finished && is_failure(state),
        // A later file may bring the lane back, and its finished work must not then run again.
        Phase::Absent => is_finished && !was_cancelled(batch, lane),
        Phase::Held
        | Phase::Merging(_)
        | Phase::Starting
        | Phase::Running
        | Phase::Overdue
        | Phase::Withdrawn
        | Phase::Split(_) => false,
    }
}

/// For a dropped lane, whose phase does not show this.
fn was_cancelled(batch: &Batch, lane: LaneIndex) -> bool {
    let header = batch.header();
    let outcome = batch.facts(lane).map(|facts| facts.outcome());
    outcome == Some(LaneState::Cancelled) || header.cancelled_epoch > header.retried_epoch
}

/// True if all that the frozen attempt had is still there for it.
fn may_go_on(state: &State, batch: &Batch, lost: &Attempt) -> bool {
    let write_off = lost.write_off.unwrap_or_default();
    let is_crowded = |account: &AccountSpec| {
        account_room::running(state, &account.name) >= account_room::concurrency(state, account)
    };
    let has_room = batch.parallel_room() != Some(0)
        && !state
            .fleet()
            .account(&lost.account)
            .as_deref()
            .is_some_and(is_crowded);
    // Its reservation was charged to the day of the write-off, and a later day's money may be
    // taken.
    let has_money = Day(write_off.day) == state.ledger().today()
        || lost.cost.is_none_or(|cost| cost.presumed == 0);
    has_room && has_money && !write_off.had_claims
}
