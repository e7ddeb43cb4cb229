//! Running lanes that spend, and that ask for more than they have reserved.

use laneway_model::ids::Fence;
use laneway_model::money::Usd;
use laneway_model::reason::Reason;
use laneway_model::time::Now;
use laneway_proto::{Allowance, OnLost, StopCause, Tally, to_worker};

use super::leases::{Ask, Lease};
use super::ledger::{self, Purse};
use super::{Effects, SessionId, State, grant};
use crate::store::keys::Key;

pub fn tally(state: &mut State, now: Now, session: SessionId, tally: Tally, out: &mut Effects) {
    let fence = Fence(tally.fence);
    let is_its_own = |lease: &&Lease| state.workers.session_of(&lease.worker, &lease.record.home) == Some(session);
    let Some(lease) = state.leases.get(fence).filter(is_its_own) else { return };
    state.worth_a_pass = true;
    if tally.warm {
        state.prefixes.responded(&lease.record);
    }
    if tally.spent > lease.record.spent && state.writable {
        state.ledger.book(&lease.record, ledger::running_cost(&lease.record, tally.spent), out);
        let lease = state.leases.edit(fence, |lease| lease.record.spent = tally.spent);
        out.put(Key::Lease(fence), &lease.record);
    }
    let lease = state.leases.edit(fence, |lease| {
        let since = lease.ask.filter(|ask| ask.number == tally.ask).map_or(now.boot, |ask| ask.since);
        lease.ask = (tally.wants > 0).then_some(Ask { number: tally.ask, wants: Usd(tally.wants), since });
    });
    state.batches.get_mut(&lease.batch()).expect("a batch with a lease stays").unsettled = true;
}

/// Answers the requests that can be answered, the oldest attempt's first.
pub fn serve(state: &mut State, now: Now, out: &mut Effects) {
    let mut waiting = Vec::new();
    for fence in state.leases.asking() {
        match decide(state, &state.leases[fence]) {
            Verdict::Stopping => forget_ask(state, fence),
            Verdict::Yes => allow(state, fence, out),
            Verdict::No(reason) => answer(state, fence, reason.to_string(), out),
            Verdict::Wait => waiting.push(fence),
        }
        out.end_transition();
    }
    for fence in waiting {
        if let Some(victim) = must_give_way(state, now, &state.leases[fence]) {
            state.leases.edit(victim, |lease| {
                lease.record.wants = (lease.ask.take().map_or(Usd::ZERO, |ask| ask.wants) - Usd(lease.record.spent)).0;
            });
            grant::stop(state, victim, StopCause::Budget, out);
            out.end_transition();
        }
    }
}

enum Verdict {
    Stopping,
    Yes,
    No(Reason),
    /// Others hold reservations that they may not need.
    Wait,
}

fn lacking<'a>(state: &'a State, lease: &'a Lease) -> impl Iterator<Item = Purse<'a>> {
    let purses = ledger::purses(state, &state.batches[&lease.batch()], &lease.record.account);
    purses.filter(|purse| purse.spent + purse.held.open + lease.asked() > purse.cap)
}

fn decide(state: &State, lease: &Lease) -> Verdict {
    let (batch, lane) = (&state.batches[&lease.batch()], lease.record.lane);
    let amount = lease.open() + lease.asked();
    if lease.stop_cause(batch) != StopCause::None {
        return Verdict::Stopping;
    }
    // The answer to this request was lost with a stream.
    if lease.asked() == Usd::ZERO {
        return Verdict::Yes;
    }
    if !state.writable {
        return Verdict::No(Reason::StoreFull);
    }
    let spent = batch.lane(lane).spent() + Usd(lease.record.spent);
    if batch.plan.shape(lane).max.is_some_and(|max| spent + amount > max) {
        return Verdict::No(ledger::lane_shortfall(batch, lane, spent, amount));
    }
    match lacking(state, lease).min_by_key(|purse| purse.spent + amount <= purse.cap) {
        None => Verdict::Yes,
        Some(purse) if purse.spent + amount <= purse.cap => Verdict::Wait,
        Some(purse) => Verdict::No(Reason::Budget(purse.shortfall(state, batch, amount, Usd::ZERO).into())),
    }
}

/// An agent calls again and again, so it gets as much again, and need not ask before each call. That is never more
/// than a small part of what is free, so that little lies idle in one lane while another lacks it.
fn headroom(state: &State, lease: &Lease) -> Usd {
    let (batch, amount) = (&state.batches[&lease.batch()], lease.open() + lease.asked());
    let shape = batch.plan.shape(lease.record.lane);
    let purses = ledger::purses(state, batch, &lease.record.account);
    let free = purses.map(|purse| Usd((purse.cap - purse.spent - purse.held.open - purse.held.asked).0 / 16));
    let spent = batch.lane(lease.record.lane).spent() + Usd(lease.record.spent);
    free.chain(shape.max.map(|max| max - spent - amount))
        .fold(if shape.agent.is_some() { amount } else { Usd::ZERO }, Usd::min)
}

fn allow(state: &mut State, fence: Fence, out: &mut Effects) {
    if state.leases[fence].asked() > Usd::ZERO {
        state.ledger.begin_today(out);
        let more = state.leases[fence].asked() + headroom(state, &state.leases[fence]);
        let lease = state.leases.edit(fence, |lease| lease.record.reserved = (Usd(lease.record.reserved) + more).0);
        out.put(Key::Lease(fence), &lease.record);
    }
    answer(state, fence, String::new(), out);
}

fn answer(state: &mut State, fence: Fence, refusal: String, out: &mut Effects) {
    let lease = &state.leases[fence];
    if !refusal.is_empty() {
        out.note(lease.note(&state.batches[&lease.batch()], format!("may not spend: {refusal}")));
    }
    let ask = lease.ask.map_or(0, |ask| ask.number);
    let allowance = Allowance { fence: fence.0, reserved: lease.record.reserved, ask, refusal };
    if let Some(session) = state.workers.session_of(&lease.worker, &lease.record.home) {
        out.send(session, to_worker::Message::Allowance(allowance));
    }
    forget_ask(state, fence);
}

/// A worker that dials again asks again.
pub fn forget_ask(state: &mut State, fence: Fence) {
    let batch = state.leases.edit(fence, |lease| lease.ask = None).batch();
    state.batch_mut(batch).unsettled = true;
}

/// When every holder under a cap waits for more, the youngest. Else the one that asks, once it has waited too long.
fn must_give_way(state: &State, now: Now, lease: &Lease) -> Option<Fence> {
    let since = lease.ask?.since;
    let Some(stuck) = lacking(state, lease).find(|purse| purse.held.holders == purse.held.holders_asking) else {
        return (now.boot - since >= state.fleet.settings.budget_wait).then_some(lease.fence());
    };
    let is_holder = |other: &Lease| other.open() > Usd::ZERO && other.scopes().any(|scope| scope == stuck.scope);
    let holders = state.leases.asking().into_iter().filter(|&other| is_holder(&state.leases[other]));
    // Giving way means running again, so a lane that is not safe to repeat is the last to.
    let youngest = holders.max_by_key(|&other| (state.leases[other].record.on_lost() == OnLost::Retry, other));
    // With none, it is sandboxes that hold the money. A lane in one would pay for its wait, and frees some by going.
    let is_remote = laneway_model::placed::is_remote(lease.record.placed());
    youngest.or((is_remote || now.boot - since >= state.fleet.settings.budget_wait).then_some(lease.fence()))
}
