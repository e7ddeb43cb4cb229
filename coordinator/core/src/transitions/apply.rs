//! A new fleet file takes the old one's place.

use std::sync::Arc;

use laneway_model::text::count;
use laneway_model::time::Now;
use laneway_proto::{Applied, FleetSpec, ProviderSpec};

use crate::action::{Note, Refusal};
use crate::effects::Effects;
use crate::state::{Fleet, State, add_receipt, find_receipt};
use crate::views::fleet_changes;

#[derive(Clone)]
pub struct Apply {
    pub fleet: Arc<Fleet>,
    pub dry_run: bool,
    /// The idempotency key.
    pub key: String,
}

pub fn apply(
    state: &mut State,
    now: Now,
    request: Apply,
    out: &mut Effects,
) -> Result<Applied, Refusal> {
    let Apply {
        fleet,
        dry_run,
        key,
    } = request;
    keeps_sandboxes_in_reach(state, fleet.spec()).map_err(Refusal::Conflict)?;
    let changes = fleet_changes::differences(state.fleet().spec(), fleet.spec());
    let warnings = [fleet.warnings(), fleet_changes::left_behind(state, &fleet)].concat();

    let is_new = state.fleet().spec() != fleet.spec() || !state.has_fleet();
    if !dry_run && is_new && find_receipt(&state.controls().receipts, &key).is_none() {
        state.must_be_writable()?;
        out.note(Note::new(format!(
            "applied a fleet file, with {}",
            count(changes.len(), "change")
        )));
        state.set_fleet(fleet, now, out);
        state.edit_controls(now, out, |controls| {
            add_receipt(&mut controls.receipts, &key, 0)
        });
    }
    Ok(Applied { changes, warnings })
}

/// Refuses to remove or move a provider whose sandboxes may still run, since they could then not be
/// destroyed.
pub fn keeps_sandboxes_in_reach(state: &State, new: &FleetSpec) -> Result<(), String> {
    let address = |provider: &ProviderSpec| {
        (
            provider.kind.clone(),
            provider.url.clone(),
            provider.namespace.clone(),
        )
    };
    for (name, old) in &state.fleet().spec().providers {
        let may_run = state
            .sandboxes()
            .of_provider(name)
            .filter(|sandbox| !sandbox.record.settled)
            .count();
        if may_run > 0 && new.providers.get(name).map(address) != Some(address(old)) {
            return Err(format!(
                "the provider `{name}` still has {}, so it cannot be removed or moved; `laneway sandboxes` says when they expire",
                count(may_run, "sandbox")
            ));
        }
    }
    Ok(())
}
