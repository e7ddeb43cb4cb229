//! What has been spent, by day, and whether more can be reserved.
//!
//! Under every cap, what is spent plus the open reservations never grows past it. An open reservation belongs to no
//! day, which is how it carries into the next.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::tz::TimeZone;
use laneway_model::ids::BatchId;
use laneway_model::money::Usd;
use laneway_model::reason::{Cap, Reason, Shortfall};
use laneway_model::time::{Boot, Now, Wall};
use laneway_proto::{AccountSpec, Cost, LeaseRecord};

use super::batch::Batch;
use super::leases::Held;
use super::queue::Wants;
use super::scoped::{Scoped, scopes};
use super::{Effects, State, accounts};
use crate::store::Write;
use crate::store::keys::{self, Key, Scope};

const CLOCK_SKEW: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Ledger {
    pub days: BTreeMap<u32, Scoped<Cost>>,
    /// As in 20261225.
    pub today: u32,
    pub ends: Wall,
    /// The same moment on the clock that never jumps. `None` while the date is not known.
    ends_surely: Option<Boot>,
    /// Later days that had spending when today began. A clock that was ahead booked it, so it was spent by now.
    booked_ahead: Vec<u32>,
}

fn date(zone: &TimeZone, at: Wall) -> u32 {
    let date = zone.to_datetime(at.timestamp());
    (i32::from(date.year()) * 10_000 + i32::from(date.month()) * 100 + i32::from(date.day())).max(0) as u32
}

impl Ledger {
    /// True if it is another day than at the last call, or ends at another time.
    pub fn turn(&mut self, zone: &TimeZone, now: Now) -> bool {
        if let Some(left) = self.ends_surely.map(|ends| ends - now.boot) {
            let expected = now.wall + left;
            if !left.is_zero() && (expected - self.ends).max(self.ends - expected) > CLOCK_SKEW {
                // The clock has jumped. The day lasts as long as it would have, so no cap is renewed.
                self.ends = expected;
                return true;
            }
            if now.wall < self.ends && self.ends - expected <= CLOCK_SKEW {
                return false;
            }
        }

        // A day that an earlier leader has begun does not end again because this one's clock is behind.
        let begun = self.days.contains_key(&date(zone, now.wall + CLOCK_SKEW));
        let at = if begun { now.wall + CLOCK_SKEW } else { now.wall };
        let midnight = at.timestamp().to_zoned_datetime(zone.clone()).tomorrow().and_then(|day| day.start_of_day());
        self.ends = midnight.map_or(Wall::NEVER, |midnight| Wall(midnight.timestamp().as_microsecond()));
        self.today = date(zone, at);
        let is_first = self.ends_surely.replace(now.boot + (self.ends - now.wall)).is_none();
        self.booked_ahead = self.days.range(self.today + 1..).map(|(day, _)| *day).filter(|_| is_first).collect();
        true
    }

    /// For when the time zone has changed.
    pub fn forget_the_date(&mut self) {
        self.ends_surely = None;
    }

    /// Before money is reserved against today's caps.
    pub fn begin_today(&mut self, out: &mut Effects) {
        self.days.entry(self.today).or_insert_with(|| {
            out.put(Key::Ledger(self.today, Scope::Fleet), &Cost::default());
            Scoped::default()
        });
    }

    pub fn spent_today(&self, scope: Scope<'_>) -> Cost {
        let days = self.booked_ahead.iter().chain([&self.today]).filter_map(|day| self.days.get(day));
        days.fold(Cost::default(), |sum, day| sum + day.get(scope))
    }

    /// Replaces one figure for an attempt's cost with another, in every scope that has days.
    pub fn amend(&mut self, day: u32, (owner, account): (&str, &str), old: Cost, new: Cost, out: &mut Effects) {
        for scope in scopes(BatchId(0), owner, account).skip(1).filter(|_| old != new) {
            let books = self.days.entry(day).or_default();
            let total = books.get(scope) + new - old;
            books.set(scope, total);
            out.put(Key::Ledger(day, scope), &total);
        }
    }

    /// Books what a lease's attempt has cost beyond what is booked for it.
    pub fn book(&mut self, lease: &LeaseRecord, total: Cost, out: &mut Effects) {
        let day = if lease.day == 0 { self.today } else { lease.day };
        self.amend(day, (&lease.owner, &lease.account), running_cost(lease, lease.spent), total, out);
    }
}

pub fn running_cost(lease: &LeaseRecord, spent: u64) -> Cost {
    if lease.notional {
        Cost { notional: spent, ..Cost::default() }
    } else {
        Cost { metered: spent, ..Cost::default() }
    }
}

/// Days go with the batches that they paid for. Yesterday stays, for workers that are late.
pub fn tidy(state: &mut State, now: Now, out: &mut Effects) {
    let kept = state.config.retention.max(Duration::from_secs(3 * 86_400));
    let surely = state.clock.surely(now);
    let Some(oldest) = state.ledger.days.first_entry() else { return };
    let since = Wall(surely.0.saturating_sub_unsigned(laneway_model::time::micros(kept)).max(0));
    if *oldest.key() < date(&state.fleet.zone, since) {
        out.write(Write::DeletePrefix(keys::ledger_prefix(oldest.remove_entry().0)));
        out.end_transition();
    }
}

/// With what its running lanes have spent so far.
pub fn batch_cost(state: &State, batch: &Batch) -> Cost {
    batch.cost + state.leases.held.get(Scope::Batch(batch.id())).spent
}

/// One cap, and what stands against it.
pub struct Purse<'a> {
    pub scope: Scope<'a>,
    pub cap: Usd,
    pub spent: Usd,
    pub held: Held,
}

/// The caps above an attempt of this batch on this account.
pub fn purses<'a>(state: &'a State, batch: &'a Batch, account: &'a str) -> impl Iterator<Item = Purse<'a>> + Clone {
    scopes(batch.id(), batch.owner(), account).filter_map(|scope| {
        let cap = match scope {
            Scope::Batch(_) => batch.settings().budget,
            Scope::Owner(owner) => state.fleet.owner(owner)?.day_usd,
            Scope::Account(account) => state.fleet.account(account)?.day_usd,
            Scope::Fleet => state.fleet.spec.day_usd,
        }?;
        let spent =
            if let Scope::Batch(_) = scope { batch_cost(state, batch) } else { state.ledger.spent_today(scope) };
        Some(Purse { scope, cap: Usd(cap), spent: Usd::of(spent), held: state.leases.held.get(scope) })
    })
}

impl Purse<'_> {
    pub fn shortfall(&self, state: &State, batch: &Batch, wants: Usd, reserved: Usd) -> Shortfall {
        let cap = match self.scope {
            Scope::Batch(_) => {
                let enough = self.spent + (reserved + wants).max(batch.pace.money_left).max(Usd(10_000));
                Cap::Batch { batch: batch.name.clone(), enough: enough.max(self.cap + wants) }
            }
            Scope::Owner(owner) => Cap::Owner(owner.into()),
            Scope::Account(account) => Cap::Account(account.into()),
            Scope::Fleet => Cap::Day,
        };
        let tomorrow_helps =
            !matches!(self.scope, Scope::Batch(_)) && wants <= self.cap && self.spent + wants > self.cap;
        let until = tomorrow_helps.then_some(state.ledger.ends);
        Shortfall { cap, of: self.cap, spent: self.spent, reserved, wants, until }
    }
}

pub struct Short {
    pub reason: Reason,
    /// Nothing but a person can free the money.
    pub for_good: bool,
}

/// What a lane would reserve if it started on this account.
pub fn reserve(state: &State, batch: &Batch, wants: &Wants, account: Option<&AccountSpec>) -> Result<Usd, Short> {
    let is_free = || wants.reserve.max(wants.least) == Usd::ZERO && Usd::of(batch_cost(state, batch)) == Usd::ZERO;
    let bills = account.is_some_and(|account| accounts::bills(state, account));
    if account.map_or_else(is_free, |account| account.subscription && !bills) {
        return Ok(Usd::ZERO);
    }
    let purses = purses(state, batch, account.map_or("", |account| &account.name));
    let estimate = purses.clone().fold(wants.reserve, |estimate, purse| estimate.min(purse.cap));
    // A cap of nothing must not make a lane look free.
    let need = if bills { Usd(1) } else { estimate.max(wants.least).max(wants.reserve.min(Usd(1))) };
    // A running lane's request beats a new lane's start.
    let taken = |purse: &Purse<'_>| purse.held.open + if need > Usd::ZERO { purse.held.asked } else { Usd::ZERO };
    let for_good = |purse: &Purse<'_>| match purse.scope {
        Scope::Batch(_) => taken(purse) == Usd::ZERO,
        Scope::Owner(_) | Scope::Account(_) | Scope::Fleet => need > purse.cap,
    };
    let short = purses.filter(|purse| purse.spent + taken(purse) + need > purse.cap);
    let Some(worst) = short.min_by_key(|purse| (!for_good(purse), purse.spent + need <= purse.cap)) else {
        // The agent of a subscription that bills keeps to a limit of its own instead.
        return Ok(if bills { Usd::ZERO } else { need });
    };
    let wanted = if worst.cap == Usd::ZERO { need.max(wants.reserve) } else { need };
    let reason = Reason::Budget(worst.shortfall(state, batch, wanted, taken(&worst)).into());
    Err(Short { reason, for_good: for_good(&worst) })
}

/// For a lane that has come to the end of its own `cost.max`.
pub fn lane_shortfall(batch: &Batch, lane: u32, spent: Usd, wants: Usd) -> Reason {
    let (cap, of) = (Cap::Lane { local: batch.is_local() }, batch.plan.shape(lane).max.unwrap_or_default());
    Reason::Budget(Shortfall { cap, of, spent, reserved: Usd::ZERO, wants, until: None }.into())
}
