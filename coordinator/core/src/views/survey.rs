//! The fleet at a glance: accounts, holds, money and pools. An owner sees only what is theirs to
//! use.

use std::collections::BTreeSet;

use laneway_model::reason::Bar;
use laneway_model::time::{Now, Wall};
use laneway_proto::{
    AccountSpec, AccountView, BudgetView, FleetView, HoldView, PoolView, WindowView,
};

use crate::action::Asker;
use crate::rules::{account_room, budget, windows};
use crate::state::{Scope, State};

pub fn survey(state: &State, now: Now, asker: &Asker) -> FleetView {
    let fleet = state.fleet();
    let own = if asker.is_owner {
        Vec::new()
    } else {
        account_room::own_accounts_in_use(state)
    };
    let listed: Vec<&AccountSpec> = fleet
        .accounts_of(if asker.is_owner { &asker.name } else { "" })
        .chain(&own)
        .collect();

    // An account that has been removed is shown for as long as lanes run on it.
    let removed = state
        .leases()
        .holdings()
        .accounts()
        .filter(|name| !asker.is_owner && fleet.account(name).is_none());
    let removed = removed.map(|name| {
        let spec = AccountSpec {
            name: name.into(),
            ..AccountSpec::default()
        };
        AccountView {
            state: "removed".into(),
            ..account(state, &spec, now.wall)
        }
    });

    FleetView {
        accounts: listed
            .iter()
            .map(|spec| account(state, spec, now.wall))
            .chain(removed)
            .collect(),
        holds: listed
            .iter()
            .filter_map(|spec| hold(state, &spec.name, now.wall))
            .collect(),
        budgets: budgets(state, asker, &listed),
        pools: fleet
            .spec()
            .pools
            .keys()
            .map(|name| pool(state, name))
            .collect(),
        all_paused: state.controls().all_paused,
        paused_owners: state
            .controls()
            .paused_owners
            .keys()
            .filter(|owner| asker.may_see(owner))
            .cloned()
            .collect(),
        now: now.wall.0,
        timezone: fleet.zone().iana_name().unwrap_or("UTC").into(),
    }
}

/// An account that is out of use is shown as held with no end.
pub fn hold(state: &State, account: &str, now: Wall) -> Option<HoldView> {
    if let Some(cause) = state.accounts().out_of_use(account) {
        return Some(HoldView {
            account: account.into(),
            until: 0,
            source: cause.into(),
        });
    }
    let hold = state.accounts().hold(account, now)?;
    Some(HoldView {
        account: account.into(),
        until: hold.until.0,
        source: hold.source.word().into(),
    })
}

fn account(state: &State, spec: &AccountSpec, now: Wall) -> AccountView {
    let fleet = state.fleet();
    let window = |(name, window): (&String, _)| WindowView {
        name: name.clone(),
        used: windows::used(window, now).0,
        resets_at: if Wall(window.resets_at) > now {
            window.resets_at
        } else {
            0
        },
        lane_share: windows::share(fleet, spec, Some(window)).0,
    };
    let windows: Vec<WindowView> = state
        .accounts()
        .record(&spec.name)
        .windows
        .iter()
        .map(window)
        .collect();
    let largest_share = windows.iter().map(|window| window.lane_share).max();
    let word = match account_room::bar(state, spec, now) {
        None => "ready",
        Some(Bar::Hold { .. }) => "held",
        Some(Bar::Out { .. }) => "out",
        Some(Bar::Concurrency { .. } | Bar::Room { .. } | Bar::Billed) => "full",
    };

    AccountView {
        name: spec.name.clone(),
        subscription: spec.subscription,
        groups: spec.groups.clone(),
        agent: spec.agents.join(", "),
        state: word.into(),
        running: account_room::running(state, &spec.name),
        concurrency: fleet.concurrency(spec),
        concurrency_now: account_room::concurrency(state, spec),
        max_used: fleet.max_used(spec).0,
        lane_share: largest_share.unwrap_or_else(|| windows::share(fleet, spec, None).0),
        windows,
        today: state
            .ledger()
            .spent_today(Scope::Account(&spec.name))
            .if_any(),
    }
}

/// The fleet's day, and every other scope that has a cap or has cost anything.
fn budgets(state: &State, asker: &Asker, accounts: &[&AccountSpec]) -> Vec<BudgetView> {
    let (fleet, ledger) = (state.fleet().spec(), state.ledger());
    let today = |word: &str, name: &str, scope: Scope<'_>, cap: Option<u64>| BudgetView {
        scope: word.into(),
        name: name.into(),
        cap,
        spent: ledger.spent_today(scope).if_any(),
        reserved: state.leases().held_in(scope).open.0,
        resets_at: ledger.end_of_today().0,
        sandbox_reserved: state.leases().held_in(scope).for_sandboxes.if_any(),
        ..BudgetView::default()
    };
    let of_fleet = BudgetView {
        sandbox_cap: fleet.day_sandbox_usd,
        sandbox_cap_us: fleet.day_sandbox_us,
        ..today("day", "", Scope::Fleet, fleet.day_usd)
    };

    let spenders = ledger
        .days()
        .get(&ledger.today())
        .into_iter()
        .flat_map(|day| day.owners());
    let owners = fleet
        .owners
        .keys()
        .map(String::as_str)
        .chain(spenders)
        .chain(state.leases().holdings().owners());
    let owners: BTreeSet<&str> = owners.filter(|owner| asker.may_see(owner)).collect();
    let of_owners = owners.into_iter().map(|owner| {
        today(
            "owner",
            owner,
            Scope::Owner(owner),
            fleet.owners.get(owner).and_then(|owner| owner.day_usd),
        )
    });
    let of_accounts = accounts.iter().map(|spec| {
        today(
            "account",
            &spec.name,
            Scope::Account(&spec.name),
            spec.day_usd,
        )
    });

    let batches = state
        .batches()
        .values()
        .filter(|batch| batch.finished_at().is_none() && asker.may_see(batch.owner()));
    let with_a_day_cap = batches
        .clone()
        .filter(|batch| batch.settings().day_budget.is_some());
    let of_their_days = with_a_day_cap.map(|batch| {
        today(
            "batch_day",
            batch.name(),
            Scope::Series(batch.series()),
            batch.settings().day_budget,
        )
    });
    let of_batches = batches.map(|batch| BudgetView {
        spent: budget::batch_cost(state, batch).if_any(),
        resets_at: 0,
        sandbox_cap: batch.settings().sandbox_budget,
        sandbox_cap_us: batch.settings().sandbox_budget_us,
        ..today(
            "batch",
            batch.name(),
            Scope::Batch(batch.id()),
            batch.settings().budget,
        )
    });

    let matters = |view: &BudgetView| {
        view.cap
            .or(view.sandbox_cap)
            .or(view.sandbox_cap_us)
            .is_some()
            || view.sandbox_reserved.is_some()
            || view.spent.is_some()
            || view.reserved > 0
    };
    std::iter::once(of_fleet)
        .chain(
            of_owners
                .chain(of_accounts)
                .chain(of_their_days)
                .chain(of_batches)
                .filter(matters),
        )
        .collect()
}

/// An item that each host has its own of counts once for each host.
fn pool(state: &State, name: &str) -> PoolView {
    let mut hosts: BTreeSet<&str> = state
        .workers()
        .all()
        .map(|worker| &*worker.machine)
        .collect();
    if hosts.is_empty() {
        hosts.insert("");
    }
    let claims: BTreeSet<String> = state
        .fleet()
        .pool(name)
        .iter()
        .flat_map(|item| hosts.iter().map(|host| item.claim(host)))
        .collect();
    let in_use = claims
        .iter()
        .filter(|claim| state.leases().holder_of(claim).is_some())
        .count();
    PoolView {
        name: name.into(),
        items: claims.len() as u32,
        in_use: in_use as u32,
    }
}
