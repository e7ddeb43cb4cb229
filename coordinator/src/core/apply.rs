//! A new fleet file takes the old one's place. Running lanes keep what they were granted.

use std::collections::BTreeMap;
use std::sync::Arc;

use laneway_model::text::count;
use laneway_model::time::Now;
use laneway_proto::{AccountSpec, Applied, Difference, FleetSpec, ProviderSpec};

use super::{Action, Effects, Fleet, Note, Refusal, State, controls};
use crate::store::keys::{Key, Scope};

pub fn apply(
    state: &mut State,
    now: Now,
    fleet: Arc<Fleet>,
    (dry_run, key): (bool, &str),
    out: &mut Effects,
) -> Result<Applied, Refusal> {
    keeps_its_sandboxes_in_reach(state, &fleet.spec).map_err(Refusal::Conflict)?;
    let changes = differences(&state.fleet.spec, &fleet.spec);
    let warnings = fleet.warnings().into_iter().chain(left_behind(state, &fleet)).collect();
    let is_new = state.fleet.spec != fleet.spec || !state.has_fleet;
    if !dry_run && is_new && controls::receipt(state, key).is_none() {
        state.must_be_writable()?;
        out.note(Note {
            text: format!("applied a fleet file, with {}", count(changes.len(), "change")),
            ..Note::default()
        });
        store(state, now, fleet, out);
        controls::save(state, key, 0, out);
    }
    Ok(Applied { changes, warnings })
}

pub fn keeps_its_sandboxes_in_reach(state: &State, new: &FleetSpec) -> Result<(), String> {
    let place = |it: &ProviderSpec| (it.kind.clone(), it.url.clone(), it.namespace.clone());
    let moved =
        state.fleet.spec.providers.iter().filter(|(name, old)| new.providers.get(*name).map(place) != Some(place(old)));
    match moved.map(|(name, _)| (name, state.sandboxes.unsettled_of(name))).find(|(_, sandboxes)| *sandboxes > 0) {
        Some((name, sandboxes)) => Err(format!(
            "the provider `{name}` still has {}, so it cannot be removed or moved; `laneway sandboxes` says when they expire",
            count(sandboxes, "sandbox")
        )),
        None => Ok(()),
    }
}

/// The caller saves the controls.
pub fn store(state: &mut State, now: Now, fleet: Arc<Fleet>, out: &mut Effects) {
    out.put(Key::Fleet, &*fleet.spec);
    out.act(Action::NewFleet(fleet.spec.clone()));
    if fleet.spec.timezone != state.fleet.spec.timezone {
        state.ledger.forget_the_date();
    }
    (state.fleet, state.has_fleet) = (fleet, true);
    state.controls.fleet_changed_at = now.wall.0;
    state.sandboxes.forget_troubles();
    state.turn_the_day(now);
    controls::spread_policy(state, now);
}

fn differences(old: &FleetSpec, new: &FleetSpec) -> Vec<Difference> {
    fn of<V: PartialEq>(kind: &str, old: &BTreeMap<String, V>, new: &BTreeMap<String, V>) -> Vec<Difference> {
        let removed = old.keys().filter(|name| !new.contains_key(*name)).map(|name| ("removed", name));
        let changed = new.iter().filter(|(name, value)| old.get(*name) != Some(value));
        let changed = changed.map(|(name, _)| (if old.contains_key(name) { "changed" } else { "added" }, name));
        let difference = |(change, name): (&str, &String)| Difference {
            change: change.into(),
            kind: kind.into(),
            name: name.clone(),
        };
        changed.chain(removed).map(difference).collect()
    }
    let accounts = |spec: &FleetSpec| -> BTreeMap<String, AccountSpec> {
        spec.accounts.iter().map(|account| (account.name.clone(), account.clone())).collect()
    };
    let day = |spec: &FleetSpec| -> BTreeMap<String, String> {
        let zone = Some(spec.timezone.clone()).filter(|zone| !zone.is_empty());
        let fields = [
            ("day_usd", spec.day_usd.map(|cap| cap.to_string())),
            ("day_sandbox_usd", spec.day_sandbox_usd.map(|cap| cap.to_string())),
            ("day_sandbox_minutes", spec.day_sandbox_us.map(|cap| cap.to_string())),
            ("timezone", zone),
        ];
        fields.into_iter().filter_map(|(field, value)| Some((field.into(), value?))).collect()
    };
    let mut all = [
        of("account", &accounts(old), &accounts(new)),
        of("budget", &day(old), &day(new)),
        of("owner", &old.owners, &new.owners),
        of("pool", &old.pools, &new.pools),
        of("secret", &old.secrets, &new.secrets),
        of("database", &old.databases, &new.databases),
        of("provider", &old.providers, &new.providers),
        of("price", &old.prices, &new.prices),
        of("setting", &old.settings, &new.settings),
    ]
    .concat();
    if all.is_empty() && old != new {
        all.push(Difference { change: "changed".into(), kind: "account".into(), name: "(their order)".into() });
    }
    all
}

/// Work that the new file no longer provides for.
fn left_behind(state: &State, fleet: &Fleet) -> Vec<String> {
    let gone = state.leases.held.accounts().filter(|account| fleet.account(account).is_none());
    let finishing = gone.map(|account| {
        let lanes = count(state.leases.held.get(Scope::Account(account)).running, "lane");
        format!("the account `{account}` is removed; its {lanes} now running may finish")
    });
    let open = state.batches.values().filter(|batch| batch.finished_at().is_none());
    let stranded = open.filter_map(|batch| match batch.owner() {
        owner if batch.header.by_token && !fleet.has_token(owner) => {
            Some(format!("{} is parked, since its owner `{owner}` has no token any more", batch.name))
        }
        owner => Some(format!("{}: {}", batch.name, fleet.check_use(owner, &batch.plan).err()?)),
    });
    finishing.chain(stranded).take(50).collect()
}
