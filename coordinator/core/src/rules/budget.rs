//! Whether money can be reserved. Under every cap, what is spent plus the open reservations never
//! grows past the cap.

use laneway_model::ids::LaneIndex;
use laneway_model::money::Usd;
use laneway_model::reason::{Cap, Reason, Shortfall};
use laneway_proto::{AccountSpec, Cost};

use crate::rules::account_room;
use crate::state::{Batch, Holdings, ReadyLane, Scope, Spender, State};

/// One cap, and what stands against it.
pub struct BudgetScope<'a> {
    pub scope: Scope<'a>,
    pub cap: Usd,
    pub spent: Usd,
    pub held: Holdings,
}

/// Why a lane cannot start on an account.
pub struct Miss {
    pub reason: Reason,
    /// True if nothing but a person can end the wait.
    pub needs_a_person: bool,
}

/// What the batch's ended attempts have cost, and what its running lanes have spent so far.
pub fn batch_cost(state: &State, batch: &Batch) -> Cost {
    batch.cost() + state.leases().held_in(Scope::Batch(batch.id())).spent
}

/// The caps above an attempt of this batch on this account.
pub fn scopes<'a>(
    state: &'a State,
    batch: &'a Batch,
    account: Option<&'a str>,
) -> impl Iterator<Item = BudgetScope<'a>> + Clone {
    Spender {
        owner: batch.owner(),
        series: batch.series(),
        account,
    }
    .scopes(batch.id())
    .filter_map(|scope| {
        let cap = match scope {
            Scope::Batch(_) => batch.settings().budget,
            Scope::Series(_) => batch.settings().day_budget,
            Scope::Owner(owner) => state.fleet().owner(owner)?.day_usd,
            Scope::Account(account) => state.fleet().account(account)?.day_usd,
            Scope::Fleet => state.fleet().spec().day_usd,
        }?;
        let spent = if scope.is_daily() {
            state.ledger().spent_today(scope)
        } else {
            batch_cost(state, batch)
        };
        Some(BudgetScope {
            scope,
            cap: Usd(cap),
            spent: Usd::of(spent),
            held: state.leases().held_in(scope),
        })
    })
}

impl BudgetScope<'_> {
    /// What is neither spent nor reserved.
    pub fn free(&self) -> Usd {
        self.cap - self.spent - self.held.open
    }

    /// True if this amount would fit once every open reservation had been given back unspent.
    pub fn could_fit(&self, amount: Usd) -> bool {
        self.spent + amount <= self.cap
    }

    pub fn shortfall(&self, state: &State, batch: &Batch, wants: Usd, reserved: Usd) -> Reason {
        let cap = match self.scope {
            Scope::Batch(_) => {
                let enough = self.spent
                    + (reserved + wants)
                        .max(batch.by_phase().money_left)
                        .max(Usd(10_000));
                Cap::Batch {
                    batch: batch.name().clone(),
                    enough: enough.max(self.cap + wants),
                }
            }
            Scope::Series(_) => Cap::BatchDay(batch.name().clone()),
            Scope::Owner(owner) => Cap::Owner(owner.into()),
            Scope::Account(account) => Cap::Account(account.into()),
            Scope::Fleet => Cap::Day,
        };
        let tomorrow_helps = self.scope.is_daily() && wants <= self.cap && !self.could_fit(wants);
        let until = tomorrow_helps.then_some(state.ledger().end_of_today());
        Reason::Budget(
            Shortfall {
                cap,
                of: self.cap,
                spent: self.spent,
                reserved,
                wants,
                until,
            }
            .into(),
        )
    }
}

/// What a lane would reserve if it started on this account.
pub fn reserve(
    state: &State,
    ready: ReadyLane<'_>,
    account: Option<&AccountSpec>,
) -> Result<Usd, Miss> {
    let (estimate, least) = (ready.estimate(), ready.wants.least);
    let bills = account.is_some_and(|account| account_room::bills(state, account));
    let is_free = match account {
        Some(account) => account.subscription && !bills,
        None => {
            estimate.max(least) == Usd::ZERO && Usd::of(batch_cost(state, ready.batch)) == Usd::ZERO
        }
    };
    if is_free || ready.is_a_job {
        return Ok(Usd::ZERO);
    }

    let scopes = scopes(state, ready.batch, account.map(|account| &*account.name));
    let within_the_caps = scopes
        .clone()
        .fold(estimate, |estimate, scope| estimate.min(scope.cap));
    // A cap of nothing must not make a lane look free.
    let need = if bills {
        Usd(1)
    } else {
        within_the_caps.max(least).max(estimate.min(Usd(1)))
    };

    // A running lane's request for more beats a new lane's start.
    let taken = |scope: &BudgetScope<'_>| {
        scope.held.open
            + if need > Usd::ZERO {
                scope.held.asked
            } else {
                Usd::ZERO
            }
    };
    let needs_a_person = |scope: &BudgetScope<'_>| {
        if scope.scope.is_daily() {
            need > scope.cap
        } else {
            taken(scope) == Usd::ZERO
        }
    };
    let short = scopes.filter(|scope| !scope.could_fit(taken(scope) + need));
    let Some(worst) = short.min_by_key(|scope| (!needs_a_person(scope), scope.could_fit(need)))
    else {
        // The agent of a subscription that bills keeps to a limit of its own, and so reserves
        // nothing.
        return Ok(if bills { Usd::ZERO } else { need });
    };

    let wanted = if worst.cap == Usd::ZERO {
        need.max(estimate)
    } else {
        need
    };
    Err(Miss {
        reason: worst.shortfall(state, ready.batch, wanted, taken(&worst)),
        needs_a_person: needs_a_person(&worst),
    })
}

/// The reason of a lane that has come to the end of its own `cost.max`.
pub fn lane_shortfall(batch: &Batch, lane: LaneIndex, spent: Usd, wants: Usd) -> Reason {
    let cap = Cap::Lane {
        batch: batch.name().clone(),
    };
    let of = batch.cost_max(lane).unwrap_or_default();
    Reason::Budget(
        Shortfall {
            cap,
            of,
            spent,
            reserved: Usd::ZERO,
            wants,
            until: None,
        }
        .into(),
    )
}
