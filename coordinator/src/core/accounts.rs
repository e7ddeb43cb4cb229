//! Which account a lane gets, and what each ending teaches about its account.

use std::collections::{BTreeMap, BTreeSet};

use laneway_model::money::Usd;
use laneway_model::own_account;
use laneway_model::reason::{AccountBar, Bar, NoSandbox, Reason};
use laneway_model::time::{Now, Wall};
use laneway_proto::{AccountRecord, AccountSpec, Ending, HoldRecord, LeaseRecord, Said};

use super::batch::Batch;
use super::deferral::Deferral;
use super::queue::Wants;
use super::shape::Shape;
use super::{Effects, Note, State, agents, holds, ledger, windows};
use crate::store::keys::{Key, Scope};

#[derive(Default)]
pub struct Accounts {
    /// These outlive an account's removal, so that putting it back does not make it look unused.
    pub records: BTreeMap<String, AccountRecord>,
    pub holds: BTreeMap<String, HoldRecord>,
}

static UNUSED: AccountRecord =
    AccountRecord { windows: BTreeMap::new(), out: String::new(), throttle: 0, throttled_below: 0, bills: false };

impl Accounts {
    pub fn record(&self, account: &str) -> &AccountRecord {
        self.records.get(account).unwrap_or(&UNUSED)
    }

    pub fn hold(&self, account: &str, now: Wall) -> Option<&HoldRecord> {
        self.holds.get(account).filter(|hold| Wall(hold.until) > now)
    }
}

/// Each `login` and `env` of which anything is known.
pub fn own_in_use(state: &State) -> Vec<AccountSpec> {
    let stored = state.accounts.records.keys().chain(state.accounts.holds.keys()).map(String::as_str);
    let spenders = state.ledger.days.values().flat_map(|day| day.accounts());
    let names: BTreeSet<&str> = stored.chain(spenders).chain(state.leases.held.accounts()).collect();
    names.into_iter().filter_map(own_account::named).collect()
}

pub fn running(state: &State, account: &str) -> u32 {
    state.leases.held.get(Scope::Account(account)).running
}

/// What rate limits have left of its concurrency.
pub fn concurrency(state: &State, account: &AccountSpec) -> u32 {
    match (state.accounts.record(&account.name).throttle, state.fleet.concurrency(account)) {
        (0, configured) => configured,
        (throttle, configured) => throttle.min(configured),
    }
}

/// What keeps every further lane off the account.
pub fn bar(state: &State, account: &AccountSpec, now: Wall) -> Option<Bar> {
    let (record, running) = (state.accounts.record(&account.name), running(state, &account.name));
    if !record.out.is_empty() {
        return Some(Bar::Out { cause: record.out.as_str().into() });
    }
    if let Some(hold) = state.accounts.hold(&account.name, now) {
        return Some(Bar::Hold { until: Wall(hold.until), manual: hold.source == holds::MANUAL });
    }
    let limit = concurrency(state, account);
    let crowded = (running >= limit).then(|| Bar::Concurrency { limit, configured: state.fleet.concurrency(account) });
    crowded.or_else(|| windows::lack_of_room(&state.fleet, account, record, running, now))
}

/// Whether it is a subscription that costs dollars.
pub fn bills(state: &State, account: &AccountSpec) -> bool {
    account.subscription && state.accounts.record(&account.name).bills
}

/// Each such lane may spend all that is left under its caps, so they run one at a time.
fn billed_in_turn(state: &State, batch: &Batch, shape: &Shape, account: &AccountSpec) -> Option<Bar> {
    let is_capped = || ledger::purses(state, batch, &account.name).next().is_some();
    let must_wait = shape.agent.is_some() && bills(state, account) && running(state, &account.name) > 0 && is_capped();
    must_wait.then_some(Bar::Billed)
}

/// The account for a lane, if it names any, and the money that it would reserve.
pub fn pick<'a>(
    state: &'a State,
    batch: &'a Batch,
    wants: &Wants,
    now: Wall,
    in_a_sandbox: bool,
) -> Result<(Option<&'a AccountSpec>, Usd), Reason> {
    let shape = &batch.plan.shapes[wants.shape as usize];
    let fits = |account: Option<&AccountSpec>| {
        let reserved = ledger::reserve(state, batch, wants, account).map_err(|short| (short.for_good, short.reason))?;
        let name = account.map_or("", |account| &account.name);
        let warm = state.prefixes.is_warm(name, &shape.prefix, now, &state.fleet.settings);
        Ok((warm.map_err(|reason| (false, reason))?, reserved))
    };
    if !shape.needs_an_account() {
        return fits(None).map(|(_, reserved)| (None, reserved)).map_err(|(_, reason)| reason);
    }
    let (mut open, mut barred, mut misses) = (Vec::new(), Vec::new(), Vec::<(bool, Reason)>::new());
    for account in agents::accounts(state, batch, shape) {
        let lack = match shape.agent.as_ref().filter(|_| in_a_sandbox) {
            Some(agent) => account.key.is_none().then(|| NoSandbox::NoKey { agent: agent.name.clone() }.into()),
            None => agents::lack_everywhere(state, batch, shape, account),
        };
        if let Some(lack) = lack {
            misses.push((true, lack));
            continue;
        }
        match bar(state, account, now).or_else(|| billed_in_turn(state, batch, shape, account)) {
            Some(bar) => barred.push((account, bar)),
            None => _ = fits(Some(account)).map(|fit| open.push((account, fit))).map_err(|miss| misses.push(miss)),
        }
    }
    let best = open.into_iter().min_by_key(|(account, (warm, _))| (!warm, preference(state, account, now)));
    if let Some((account, (_, reserved))) = best {
        return Ok((Some(account), reserved));
    }
    let others = (barred.len() + misses.len()).saturating_sub(1) as u32;
    let hope = |bar: &Bar| (matches!(bar, Bar::Out { .. }), bar.until());
    let nearest = barred.into_iter().min_by_key(|(_, bar)| hope(bar));
    let nearest = nearest.map(|(account, bar)| {
        let (running, account) = (running(state, &account.name), account.name.as_str().into());
        (matches!(bar, Bar::Out { .. }), Reason::Account(AccountBar { account, running, bar, others }.into()))
    });
    // What needs a person comes last, since the lane starts without one if any other account frees up.
    let soonest = misses.into_iter().chain(nearest).min_by_key(|(for_good, reason)| (*for_good, reason.until()));
    let of_agent = shape.agent.as_ref().filter(|_| shape.accounts.is_empty());
    let names = || of_agent.map_or(shape.accounts.clone(), |agent| [format!("agent: {}", agent.name)].into());
    Err(soonest.map_or_else(|| Reason::NoAccount { names: names() }, |(_, reason)| reason))
}

/// The subscription whose unused room expires soonest. Among equals, and among API accounts, file order decides.
fn preference(state: &State, account: &AccountSpec, now: Wall) -> (bool, Wall) {
    let resets = state.accounts.record(&account.name).windows.values().map(|window| Wall(window.resets_at));
    let soonest = resets.filter(|at| *at > now && account.subscription).min();
    (!account.subscription, soonest.unwrap_or(Wall::NEVER))
}

/// Whether every lane that names these accounts must wait, whatever else it needs.
pub fn all_barred(state: &State, batch: &Batch, lane: u32, now: Wall) -> bool {
    let shape = batch.plan.shape(lane);
    shape.needs_an_account() && agents::accounts(state, batch, shape).all(|account| bar(state, account, now).is_some())
}

/// How an attempt ended, as far as its account is concerned.
pub struct Lesson<'a> {
    pub lease: &'a LeaseRecord,
    pub ending: Ending,
    pub ended_at: Wall,
    pub said: &'a Said,
    pub deferral: Option<Deferral>,
    pub billed: Option<bool>,
}

pub fn learn(state: &mut State, now: Now, lesson: &Lesson<'_>, out: &mut Effects) {
    let name = &lesson.lease.account;
    let fleet = state.fleet.clone();
    let Some(account) = &fleet.account(name) else { return };
    let (mut record, limit) = (state.accounts.record(name).clone(), concurrency(state, account));
    let note = |text| Note { warning: true, text, ..Note::default() };
    windows::read(&mut record, lesson, &fleet.settings);
    match lesson.deferral {
        Some(Deferral::UsageLimit { until, .. }) => holds::extend(state, now, name, until, holds::USAGE_LIMIT, out),
        Some(Deferral::AccountOut) if record.out.is_empty() => {
            record.out.clone_from(&lesson.said.code);
            out.note(note(format!("the account {name} is out of use ({}) until `laneway holds clear`", record.out)));
        }
        Some(Deferral::RateLimit { .. }) if lesson.lease.fence >= record.throttled_below => {
            (record.throttle, record.throttled_below) = ((limit / 2).max(1), state.numbers.next());
            out.note(note(format!("a rate limit cuts the concurrency of the account {name} to {}", record.throttle)));
        }
        None if record.throttle > 0 && matches!(lesson.ending, Ending::Succeeded | Ending::Split) => {
            record.throttle = if limit + 1 >= fleet.concurrency(account) { 0 } else { limit + 1 };
        }
        Some(_) | None => {}
    }
    if let Some(billed) = lesson.billed.filter(|billed| account.subscription && *billed != record.bills) {
        record.bills = billed;
        state.batches.values_mut().for_each(|batch| batch.unsettled = true);
        if billed {
            out.note(note(format!("the account {name} bills a key or paid overage, which now counts toward the caps")));
        }
    }
    if record != *state.accounts.record(name) {
        out.put(Key::Account(name), &record);
        state.accounts.records.insert(name.clone(), record);
    }
}
