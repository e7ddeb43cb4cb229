//! Ready lanes that only a person can let start. They stay in the queue, and their line is marked as parked.

use laneway_model::money::Usd;
use laneway_model::reason::Reason;
use laneway_model::time::Now;

use super::batch::Batch;
use super::queue::{Tier, Wants};
use super::{State, agents, ledger, maintenance, sandboxes};
use crate::store::keys::Scope;

/// Brings the marks up to date, in the batches where something has changed.
pub fn update(state: &mut State, now: Now) {
    let mut unsettled = Vec::new();
    for batch in state.batches.values_mut() {
        state.worth_a_pass |= batch.reconsider(now.wall);
        unsettled.extend(std::mem::take(&mut batch.unsettled).then(|| batch.id()));
    }
    for id in unsettled {
        // Whether maintenance lanes are parked depends on whether the others are.
        for maintenance in [false, true].into_iter().take(if may_park(state, &state.batches[&id]) { 2 } else { 0 }) {
            let batch = &state.batches[&id];
            let lines = batch.queue.heads().map(|rank| (rank.line, batch.queue.wants(rank.line)));
            let lines = lines.filter(|(_, wants)| (wants.tier == Tier::Maintenance) == maintenance);
            let marks: Vec<_> = lines.map(|(line, wants)| (line, reason(state, batch, wants).is_some())).collect();
            let queue = &mut state.batch_mut(id).queue;
            marks.into_iter().for_each(|(line, parked)| queue.mark(line, parked));
        }
    }
}

/// Saves looking at every line of most batches.
fn may_park(state: &State, batch: &Batch) -> bool {
    let (settings, fleet) = (batch.settings(), &state.fleet.spec);
    let accounts = fleet.accounts.iter().filter_map(|account| account.day_usd);
    let day_cap =
        accounts.chain(state.fleet.owner(batch.owner()).and_then(|owner| owner.day_usd)).chain(fleet.day_usd).min();
    batch.queue.parked() > 0
        || batch.plan.may_go_remote
        || settings.maintenance.is_some_and(|maintenance| !maintenance.when_idle)
        || (settings.budget.is_some() && state.leases.held.get(Scope::Batch(batch.id())).open == Usd::ZERO)
        || day_cap.is_some_and(|cap| cap == 0 || batch.queue.has_special_lines())
}

/// Why the lanes of a line are parked, if they are.
pub fn reason(state: &State, batch: &Batch, wants: &Wants) -> Option<Reason> {
    let over_share =
        maintenance::bar(batch, wants.tier).filter(|bar| matches!(bar, Reason::MaintenanceShare { parked: true, .. }));
    let out_of_minutes = || sandboxes::out_of_minutes(state, batch, &batch.plan.shapes[wants.shape as usize]);
    over_share.or_else(|| out_of_money(state, batch, wants)).or_else(out_of_minutes)
}

fn out_of_money(state: &State, batch: &Batch, wants: &Wants) -> Option<Reason> {
    let hopeless = |account| ledger::reserve(state, batch, wants, account).err().filter(|short| short.for_good);
    let shape = &batch.plan.shapes[wants.shape as usize];
    if !shape.needs_an_account() {
        return hopeless(None).map(|short| short.reason);
    }
    let all: Option<Vec<_>> = agents::accounts(state, batch, shape).map(|account| hopeless(Some(account))).collect();
    all?.into_iter().next().map(|short| short.reason)
}
