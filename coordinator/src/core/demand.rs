//! How many lanes standing workers would run if there were room for all: what a scaler goes by.
//!
//! Admission says whether a line's next lane lacks only room. This also counts what each such lane would take from those
//! behind it, so that a thousand lanes on an account that allows three ask for three.

use std::collections::{BTreeMap, BTreeSet};

use laneway_model::labels;
use laneway_model::money::Usd;
use laneway_model::reason::Reason;
use laneway_model::time::{Now, Wall};
use laneway_proto::{AccountSpec, Demand, DemandRequest};

use super::batch::Batch;
use super::queue::Wants;
use super::scoped::Scoped;
use super::{State, accounts, agents, claims, ledger, place, windows};

/// Lanes that share anything are counted one by one, and no further than this.
const MOST: u32 = 20_000;

/// What the lanes counted so far would have taken.
#[derive(Default)]
struct Taken<'a> {
    accounts: BTreeMap<&'a str, u32>,
    money: Scoped<Usd>,
    pools: BTreeMap<&'a str, usize>,
    locks: BTreeSet<&'a str>,
    /// By account and prefix.
    warming: BTreeSet<(&'a str, &'a str)>,
}

pub fn measure(state: &State, now: Now, request: &DemandRequest) -> Demand {
    let scaled = state.workers.by_name.values().filter(|it| it.is_standing() && it.has_labels(&request.labels));
    // Those of a worker that has yet to dial a new leader count too.
    let unknown = state
        .leases
        .holders()
        .filter(|name| !state.workers.by_name.contains_key(*name) && !state.sandboxes.has_name(name));
    let running = scaled.map(|worker| &worker.name).chain(unknown).map(|name| state.leases.usage(name).slots()).sum();
    let (mut taken, mut startable) = (Taken::default(), 0);
    for batch in state.batches.values().filter(|batch| !batch.is_local()) {
        let mut room = match batch.settings().parallel {
            0 => u32::MAX,
            limit => limit.saturating_sub(batch.leased.len() as u32),
        };
        for line in batch.queue.heads().map(|rank| rank.line) {
            let (wants, lanes) = (batch.queue.wants(line), batch.queue.len(line).min(room).min(MOST - startable));
            let fits = batch.plan.shapes[wants.shape as usize]
                .labels
                .iter()
                .all(|label| labels::meets(&request.labels, label));
            let lacks_room = |reason: Reason| reason.is_lack_of_room() || reason == Reason::Queued;
            if lanes > 0
                && fits
                && place::admit(state, batch, line, now).map_or_else(lacks_room, |it| it.sandbox.is_none())
            {
                let more = (0..lanes).take_while(|_| taken.take(state, batch, wants, now.wall)).count() as u32;
                (startable, room) = (startable + more, room - more);
            }
        }
    }
    Demand { running, startable }
}

impl<'a> Taken<'a> {
    /// False if one more lane of this line could not start.
    fn take(&mut self, state: &'a State, batch: &'a Batch, wants: &Wants, now: Wall) -> bool {
        let shape = &batch.plan.shapes[wants.shape as usize];
        let is_free = |pool: &String| claims::free_items(state, pool) > self.pools.get(&**pool).copied().unwrap_or(0);
        if shape.locks.iter().any(|lock| self.locks.contains(&**lock)) || !shape.pools.iter().all(is_free) {
            return false;
        }
        let is_placed = match shape.needs_an_account() {
            true => agents::accounts(state, batch, shape)
                .any(|account| self.take_on(state, batch, wants, Some(account), now)),
            false => self.take_on(state, batch, wants, None, now),
        };
        if is_placed {
            self.locks.extend(shape.locks.iter().map(String::as_str));
            shape.pools.iter().for_each(|pool| *self.pools.entry(pool).or_default() += 1);
        }
        is_placed
    }

    fn take_on(
        &mut self,
        state: &'a State,
        batch: &'a Batch,
        wants: &Wants,
        account: Option<&'a AccountSpec>,
        now: Wall,
    ) -> bool {
        let (name, prefix) =
            (account.map_or("", |account| &account.name), &batch.plan.shapes[wants.shape as usize].prefix);
        let running = accounts::running(state, name) + self.accounts.get(name).copied().unwrap_or(0);
        let has_room = |account| {
            accounts::bar(state, account, now).is_none()
                && running < accounts::concurrency(state, account)
                && windows::lack_of_room(&state.fleet, account, state.accounts.record(name), running, now).is_none()
        };
        let (Ok(need), Ok(is_warm)) = (
            ledger::reserve(state, batch, wants, account),
            state.prefixes.is_warm(name, prefix, now, &state.fleet.settings),
        ) else {
            return false;
        };
        let purses = ledger::purses(state, batch, name).filter(|_| need > Usd::ZERO);
        let can_pay =
            purses.clone().all(|purse| purse.spent + purse.held.open + self.money.get(purse.scope) + need <= purse.cap);
        if !(account.is_none_or(has_room)
            && can_pay
            && (is_warm || prefix.is_empty() || self.warming.insert((name, prefix))))
        {
            return false;
        }
        purses.for_each(|purse| self.money.set(purse.scope, self.money.get(purse.scope) + need));
        *self.accounts.entry(name).or_default() += 1;
        true
    }
}
