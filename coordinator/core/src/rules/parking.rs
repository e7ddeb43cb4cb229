//! Which ready lanes only a person can let start. They stay in the queue, and their line is marked
//! as parked.

use laneway_model::money::Usd;
use laneway_model::reason::Reason;

use crate::rules::budget::{self, Miss};
use crate::rules::{account_choice, intake, maintenance, remote};
use crate::state::{Batch, ReadyLane, Scope, State};

/// Why the lane is parked, if it is.
pub fn reason(state: &State, ready: ReadyLane<'_>) -> Option<Reason> {
    maintenance::parks(ready.batch, ready.wants.tier)
        .or_else(|| intake::full_backlog(ready))
        .or_else(|| out_of_money(state, ready))
        .or_else(|| remote::out_of_minutes(state, ready))
}

/// False if no line of the batch can be parked, which saves looking at the lines of most batches.
pub fn may_apply(state: &State, batch: &Batch) -> bool {
    let settings = batch.settings();
    let fleet = state.fleet();
    let of_accounts = fleet
        .spec()
        .accounts
        .iter()
        .filter_map(|account| account.day_usd);
    let of_owner = fleet.owner(batch.owner()).and_then(|owner| owner.day_usd);
    let day_cap = of_accounts
        .chain(of_owner)
        .chain(settings.day_budget)
        .chain(fleet.spec().day_usd)
        .min();

    batch.queue().parked() > 0
        || batch.is_open()
        || batch.plan().may_go_remote()
        || settings
            .maintenance
            .is_some_and(|maintenance| !maintenance.when_idle)
        || (settings.budget.is_some()
            && state.leases().held_in(Scope::Batch(batch.id())).open == Usd::ZERO)
        || day_cap.is_some_and(|cap| cap == 0 || batch.queue().has_special_lines())
}

fn out_of_money(state: &State, ready: ReadyLane<'_>) -> Option<Reason> {
    let hopeless = |account| {
        budget::reserve(state, ready, account)
            .err()
            .filter(|miss| miss.needs_a_person)
    };
    if !ready.shape.needs_an_account() {
        return hopeless(None).map(|miss| miss.reason);
    }
    let accounts = account_choice::usable(state, ready.batch, ready.shape);
    let on_every_account: Option<Vec<Miss>> =
        accounts.map(|account| hopeless(Some(account))).collect();
    on_every_account?.into_iter().next().map(|miss| miss.reason)
}
