//! The fleet at a glance: accounts, holds, money and pools. An owner sees what is theirs to use.

use std::collections::BTreeSet;

use laneway_model::reason::Bar;
use laneway_model::time::{Now, Wall};
use laneway_proto::{AccountSpec, AccountView, BudgetView, FleetView, PoolView, WindowView};

use super::{Asker, State, accounts, holds, ledger, windows};
use crate::store::keys::Scope;

pub fn survey(state: &State, now: Now, asker: &Asker) -> FleetView {
    let fleet = &state.fleet;
    let own = if asker.is_owner { Vec::new() } else { accounts::own_in_use(state) };
    let listed: Vec<&AccountSpec> =
        fleet.accounts_of(if asker.is_owner { &asker.name } else { "" }).chain(&own).collect();
    let removed = state.leases.held.accounts().filter(|name| !asker.is_owner && fleet.account(name).is_none());
    let removed = removed.map(|name| AccountView {
        state: "removed".into(),
        ..account(state, &AccountSpec { name: name.into(), ..AccountSpec::default() }, now.wall)
    });
    FleetView {
        accounts: listed.iter().map(|spec| account(state, spec, now.wall)).chain(removed).collect(),
        holds: listed.iter().filter_map(|spec| holds::view(state, &spec.name, now.wall)).collect(),
        budgets: budgets(state, asker, &listed),
        pools: fleet.pools.keys().map(|name| pool(state, name)).collect(),
        all_paused: state.controls.all_paused,
        paused_owners: state.controls.paused_owners.keys().filter(|owner| asker.may_see(owner)).cloned().collect(),
        now: now.wall.0,
        timezone: fleet.zone.iana_name().unwrap_or("UTC").into(),
    }
}

fn account(state: &State, spec: &AccountSpec, now: Wall) -> AccountView {
    let window = |(name, window): (&String, _)| WindowView {
        name: name.clone(),
        used: windows::used(window, now).0,
        resets_at: if Wall(window.resets_at) > now { window.resets_at } else { 0 },
        lane_share: windows::share(&state.fleet, spec, Some(window)).0,
    };
    let windows: Vec<WindowView> = state.accounts.record(&spec.name).windows.iter().map(window).collect();
    let word = match accounts::bar(state, spec, now) {
        None => "ready",
        Some(Bar::Hold { .. }) => "held",
        Some(Bar::Out { .. }) => "out",
        Some(Bar::Concurrency { .. } | Bar::Room { .. } | Bar::Billed) => "full",
    };
    let largest_share = windows.iter().map(|window| window.lane_share).max();
    AccountView {
        name: spec.name.clone(),
        subscription: spec.subscription,
        groups: spec.groups.clone(),
        agent: spec.agent.clone(),
        state: word.into(),
        running: accounts::running(state, &spec.name),
        concurrency: state.fleet.concurrency(spec),
        concurrency_now: accounts::concurrency(state, spec),
        max_used: state.fleet.max_used(spec).0,
        lane_share: largest_share.unwrap_or_else(|| windows::share(&state.fleet, spec, None).0),
        windows,
        today: state.ledger.spent_today(Scope::Account(&spec.name)).if_any(),
    }
}

/// The fleet's day, and every other scope that has a cap or has cost anything.
fn budgets(state: &State, asker: &Asker, accounts: &[&AccountSpec]) -> Vec<BudgetView> {
    let today = |word: &str, name: &str, scope: Scope<'_>, cap: Option<u64>| BudgetView {
        scope: word.into(),
        name: name.into(),
        cap,
        spent: state.ledger.spent_today(scope).if_any(),
        reserved: state.leases.held.get(scope).open.0,
        resets_at: state.ledger.ends.0,
        sandbox_reserved: state.leases.held.get(scope).for_sandboxes.if_any(),
        ..BudgetView::default()
    };
    let spenders = state.ledger.days.get(&state.ledger.today).into_iter().flat_map(|day| day.owners());
    let owners = state.fleet.spec.owners.keys().map(String::as_str).chain(spenders).chain(state.leases.held.owners());
    let owners: BTreeSet<&str> = owners.filter(|owner| asker.may_see(owner)).collect();
    let owners = owners.into_iter().map(|owner| {
        today("owner", owner, Scope::Owner(owner), state.fleet.owner(owner).and_then(|owner| owner.day_usd))
    });
    let accounts = accounts.iter().map(|spec| today("account", &spec.name, Scope::Account(&spec.name), spec.day_usd));
    let batches = state.batches.values().filter(|batch| batch.finished_at().is_none() && asker.may_see(batch.owner()));
    let batches = batches.map(|batch| BudgetView {
        spent: ledger::batch_cost(state, batch).if_any(),
        resets_at: 0,
        sandbox_cap: batch.settings().sandbox_budget,
        sandbox_cap_us: batch.settings().sandbox_budget_us,
        ..today("batch", &batch.name, Scope::Batch(batch.id()), batch.settings().budget)
    });
    let matters = |view: &BudgetView| {
        view.cap.or(view.sandbox_cap).or(view.sandbox_cap_us).is_some()
            || view.sandbox_reserved.is_some()
            || view.spent.is_some()
            || view.reserved > 0
    };
    let (sandbox_cap, sandbox_cap_us) = (state.fleet.spec.day_sandbox_usd, state.fleet.spec.day_sandbox_us);
    let day = BudgetView { sandbox_cap, sandbox_cap_us, ..today("day", "", Scope::Fleet, state.fleet.spec.day_usd) };
    std::iter::once(day).chain(owners.chain(accounts).chain(batches).filter(matters)).collect()
}

fn pool(state: &State, name: &str) -> PoolView {
    let hosts: BTreeSet<&str> = state.workers.by_name.values().map(|worker| &*worker.machine).collect();
    let hosts = if hosts.is_empty() { BTreeSet::from([""]) } else { hosts };
    let claims = state.fleet.pools[name].iter().flat_map(|item| hosts.iter().map(|host| item.claim(host)));
    let claims: BTreeSet<String> = claims.collect();
    let in_use = claims.iter().filter(|claim| state.leases.holder_of(claim).is_some()).count();
    PoolView { name: name.into(), items: claims.len() as u32, in_use: in_use as u32 }
}
