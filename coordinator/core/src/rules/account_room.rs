//! Whether an account can take one more lane.

use std::collections::BTreeSet;

use laneway_model::reason::Bar;
use laneway_model::time::Wall;
use laneway_model::{if_set, own_account};
use laneway_proto::AccountSpec;

use crate::rules::windows;
use crate::state::{HoldSource, Scope, State};

pub fn running(state: &State, account: &str) -> u32 {
    state.leases().held_in(Scope::Account(account)).running
}

/// What rate limits have left of the account's concurrency.
pub fn concurrency(state: &State, account: &AccountSpec) -> u32 {
    let configured = state.fleet().concurrency(account);
    if_set(state.accounts().record(&account.name).throttle)
        .map_or(configured, |throttle| throttle.min(configured))
}

/// What keeps every further lane off the account, if anything does.
pub fn bar(state: &State, account: &AccountSpec, now: Wall) -> Option<Bar> {
    bar_with(state, account, running(state, &account.name), now)
}

/// The same, if this many lanes were running on the account.
pub fn bar_with(state: &State, account: &AccountSpec, running: u32, now: Wall) -> Option<Bar> {
    if let Some(cause) = state.accounts().out_of_use(&account.name) {
        return Some(Bar::Out {
            cause: cause.into(),
        });
    }
    if let Some(hold) = state.accounts().hold(&account.name, now) {
        return Some(Bar::Hold {
            until: hold.until,
            manual: hold.source == HoldSource::Manual,
        });
    }
    let limit = concurrency(state, account);
    if running >= limit {
        return Some(Bar::Concurrency {
            limit,
            configured: state.fleet().concurrency(account),
        });
    }
    windows::lack_of_room(
        state.fleet(),
        account,
        state.accounts().record(&account.name),
        running,
        now,
    )
}

/// True if the account is a subscription that has turned out to cost dollars.
pub fn bills(state: &State, account: &AccountSpec) -> bool {
    account.subscription && state.accounts().record(&account.name).bills
}

/// Each `login` and `env` of which anything is known.
pub fn own_accounts_in_use(state: &State) -> Vec<AccountSpec> {
    let spenders = state
        .ledger()
        .days()
        .values()
        .flat_map(|day| day.accounts());
    let names: BTreeSet<&str> = state
        .accounts()
        .names()
        .chain(spenders)
        .chain(state.leases().holdings().accounts())
        .collect();
    names.into_iter().filter_map(own_account::named).collect()
}
