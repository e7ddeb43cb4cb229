//! Decides on a running lane's request for a larger reservation.

use laneway_model::ids::Fence;
use laneway_model::money::Usd;
use laneway_model::reason::Reason;
use laneway_model::time::Boot;
use laneway_proto::OnLost;

use crate::rules::budget::{self, BudgetScope};
use crate::state::{Lease, State};

pub enum SpendDecision {
    /// The attempt has been asked to stop, so it gets no answer.
    Ignore,
    Allow,
    Refuse(Reason),
    /// Others hold reservations that they may not need.
    Wait,
}

fn scopes_of<'a>(state: &'a State, lease: &'a Lease) -> impl Iterator<Item = BudgetScope<'a>> {
    budget::scopes(state, state.batch(lease.batch), lease.account.as_deref())
}

/// The caps under which the request does not fit now.
fn lacking<'a>(state: &'a State, lease: &'a Lease) -> impl Iterator<Item = BudgetScope<'a>> {
    scopes_of(state, lease).filter(|scope| !scope.could_fit(scope.held.open + lease.asked()))
}

pub fn decide(state: &State, lease: &Lease) -> SpendDecision {
    if state.stop_cause(lease).is_some() {
        return SpendDecision::Ignore;
    }
    // The request has been allowed before, and that answer was lost with a stream.
    if lease.asked() == Usd::ZERO {
        return SpendDecision::Allow;
    }
    if !state.is_writable() {
        return SpendDecision::Refuse(Reason::StoreFull);
    }

    let batch = state.batch(lease.batch);
    let amount = lease.open() + lease.asked();
    let spent = batch.lane(lease.lane).spent() + lease.payer.spent();
    if batch
        .cost_max(lease.lane)
        .is_some_and(|max| spent + amount > max)
    {
        return SpendDecision::Refuse(budget::lane_shortfall(batch, lease.lane, spent, amount));
    }
    match lacking(state, lease).min_by_key(|scope| scope.could_fit(amount)) {
        None => SpendDecision::Allow,
        Some(scope) if scope.could_fit(amount) => SpendDecision::Wait,
        Some(scope) => SpendDecision::Refuse(scope.shortfall(state, batch, amount, Usd::ZERO)),
    }
}

/// What an attempt gets beyond what it asks for.
///
/// An agent calls again and again, so it gets as much again, and need not ask before each call.
/// That is never more than a small part of what is free, so that little lies idle in one lane while
/// another lacks it.
pub fn headroom(state: &State, lease: &Lease) -> Usd {
    let batch = state.batch(lease.batch);
    let shape = batch.plan().shape_in(lease.lane, lease.role);
    if shape.agent.is_none() {
        return Usd::ZERO;
    }

    let amount = lease.open() + lease.asked();
    let spent = batch.lane(lease.lane).spent() + lease.payer.spent();
    let shared = scopes_of(state, lease).map(|scope| Usd((scope.free() - scope.held.asked).0 / 16));
    shared
        .chain(batch.cost_max(lease.lane).map(|max| max - spent - amount))
        .fold(amount, Usd::min)
}

/// The attempt that must give its reservation up, if any, while this one waits.
///
/// When every holder under a cap waits for more, that is the youngest of them. Otherwise it is this
/// attempt, once it has waited too long.
pub fn who_gives_way(state: &State, lease: &Lease, now: Boot) -> Option<Fence> {
    let has_waited_too_long = now - lease.ask?.since >= state.settings().budget_wait;
    let Some(stuck) =
        lacking(state, lease).find(|scope| scope.held.holders == scope.held.holders_asking)
    else {
        return has_waited_too_long.then_some(lease.fence);
    };

    let is_a_holder = |other: &&Lease| {
        other.open() > Usd::ZERO && other.scopes().any(|scope| scope == stuck.scope)
    };
    let holders = state
        .leases()
        .asking()
        .into_iter()
        .map(|fence| state.lease(fence))
        .filter(is_a_holder);
    // Giving way means running again, so a lane that is not safe to repeat is the last to give way.
    let youngest = holders.max_by_key(|other| (other.on_lost == OnLost::Retry, other.fence));
    // With no such holder, sandboxes have the money. A lane in a sandbox would pay for its wait,
    // and frees some money by going.
    youngest
        .map(|other| other.fence)
        .or((lease.is_remote() || has_waited_too_long).then_some(lease.fence))
}
