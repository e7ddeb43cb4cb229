//! What a new fleet file would change, and what it would leave behind.

use std::collections::BTreeMap;

use laneway_model::if_set;
use laneway_model::text::count;
use laneway_proto::{AccountSpec, Difference, FleetSpec};

use crate::rules::{access, account_room};
use crate::state::{Fleet, State};

pub fn differences(old: &FleetSpec, new: &FleetSpec) -> Vec<Difference> {
    let mut all = [
        of_kind("account", &accounts(old), &accounts(new)),
        of_kind("budget", &budget(old), &budget(new)),
        of_kind("agent", &old.agents, &new.agents),
        of_kind("owner", &old.owners, &new.owners),
        of_kind("pool", &old.pools, &new.pools),
        of_kind("secret", &old.secrets, &new.secrets),
        of_kind("database", &old.databases, &new.databases),
        of_kind("provider", &old.providers, &new.providers),
        of_kind("price", &old.prices, &new.prices),
        of_kind("setting", &old.settings, &new.settings),
    ]
    .concat();
    if all.is_empty() && old != new {
        all.push(Difference {
            change: "changed".into(),
            kind: "account".into(),
            name: "(their order)".into(),
        });
    }
    all
}

fn of_kind<V: PartialEq>(
    kind: &str,
    old: &BTreeMap<String, V>,
    new: &BTreeMap<String, V>,
) -> Vec<Difference> {
    let removed = old
        .keys()
        .filter(|name| !new.contains_key(*name))
        .map(|name| ("removed", name));
    let changed = new
        .iter()
        .filter(|(name, value)| old.get(*name) != Some(value));
    let changed = changed.map(|(name, _)| {
        (
            if old.contains_key(name) {
                "changed"
            } else {
                "added"
            },
            name,
        )
    });
    changed
        .chain(removed)
        .map(|(change, name)| Difference {
            change: change.into(),
            kind: kind.into(),
            name: name.clone(),
        })
        .collect()
}

fn accounts(spec: &FleetSpec) -> BTreeMap<String, &AccountSpec> {
    spec.accounts
        .iter()
        .map(|account| (account.name.clone(), account))
        .collect()
}

/// The fields under `budget` that are set. Every field of the file is named here, so that a new one
/// is not left out of the differences.
fn budget(spec: &FleetSpec) -> BTreeMap<String, String> {
    let FleetSpec {
        day_usd,
        day_sandbox_usd,
        day_sandbox_us,
        timezone,
        accounts: _,
        agents: _,
        owners: _,
        pools: _,
        secrets: _,
        databases: _,
        providers: _,
        prices: _,
        settings: _,
    } = spec;
    let fields = [
        ("day_usd", day_usd.map(|cap| cap.to_string())),
        (
            "day_sandbox_usd",
            day_sandbox_usd.map(|cap| cap.to_string()),
        ),
        (
            "day_sandbox_minutes",
            day_sandbox_us.map(|cap| cap.to_string()),
        ),
        ("timezone", if_set(timezone.clone())),
    ];
    fields
        .into_iter()
        .filter_map(|(field, value)| Some((field.into(), value?)))
        .collect()
}

/// Warns of work that the new file no longer provides for.
pub fn left_behind(state: &State, fleet: &Fleet) -> Vec<String> {
    let removed = state
        .leases()
        .holdings()
        .accounts()
        .filter(|account| fleet.account(account).is_none());
    let finishing = removed.map(|account| {
        let lanes = count(account_room::running(state, account), "lane");
        format!("the account `{account}` is removed; its {lanes} now running may finish")
    });

    let open = state
        .batches()
        .values()
        .filter(|batch| batch.finished_at().is_none());
    let stranded = open.filter_map(|batch| {
        let (name, owner) = (batch.name(), batch.owner());
        if batch.header().by_token && !fleet.has_token(owner) {
            return Some(format!(
                "{name} is parked, since its owner `{owner}` has no token any more"
            ));
        }
        access::check_lanes(fleet, owner, batch.plan())
            .err()
            .map(|cause| format!("{name}: {cause}"))
    });
    finishing.chain(stranded).take(50).collect()
}
