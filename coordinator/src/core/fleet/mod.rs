//! The fleet file in force: its accounts, owners, pools and secrets, and who may use which.

mod check;
mod item;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use check::Flaw;
pub use item::Item;
use jiff::tz::TimeZone;
use laneway_proto::secret_ref::Place;
use laneway_proto::{AccountSpec, FleetSpec, OwnerSpec, SecretRef};
use laneway_shared::settings::Settings;
use laneway_shared::text::did_you_mean;
use laneway_shared::token::ACCOUNT_KEY;
use laneway_shared::units::Percent;

use super::Plan;

pub struct Fleet {
    pub spec: Arc<FleetSpec>,
    pub(super) settings: Settings,
    pub(super) zone: TimeZone,
    pub(super) pools: BTreeMap<String, Vec<Item>>,
    /// The variables that hold tokens, keys and secrets.
    pub(super) withheld: Vec<String>,
}

fn answers_to(account: &AccountSpec, names: &[String]) -> bool {
    names.iter().any(|name| *name == account.name || account.groups.contains(name))
}

impl Fleet {
    /// For a file that is about to be applied.
    pub fn checked(spec: FleetSpec) -> Result<Self, Flaw> {
        check::check(&spec).map(|()| Self::new(spec))
    }

    /// What is stored was checked by the release that stored it.
    pub(super) fn new(spec: FleetSpec) -> Self {
        let keys = spec.accounts.iter().filter_map(|account| account.key.as_ref());
        let tokens = spec.owners.values().filter_map(|owner| owner.token.as_ref());
        let variable =
            |from: &SecretRef| if let Some(Place::Env(name)) = &from.place { Some(name.clone()) } else { None };
        let withheld: BTreeSet<String> = keys.chain(tokens).chain(spec.secrets.values()).filter_map(variable).collect();
        Self {
            settings: Settings::new(&spec.settings),
            zone: check::zone(&spec.timezone).unwrap_or(TimeZone::UTC),
            pools: spec.pools.iter().map(|(name, pool)| (name.clone(), item::distinct(name, pool))).collect(),
            withheld: withheld.into_iter().collect(),
            spec: Arc::new(spec),
        }
    }

    pub(super) fn account(&self, name: &str) -> Option<&AccountSpec> {
        self.spec.accounts.iter().find(|account| account.name == name)
    }

    pub(super) fn owner(&self, name: &str) -> Option<&OwnerSpec> {
        self.spec.owners.get(name)
    }

    pub(super) fn has_token(&self, owner: &str) -> bool {
        self.owner(owner).is_some_and(|owner| owner.token.is_some())
    }

    pub(super) fn concurrency(&self, account: &AccountSpec) -> u32 {
        account.concurrency.unwrap_or(self.settings.concurrency)
    }

    pub(super) fn max_used(&self, account: &AccountSpec) -> Percent {
        account.max_used.map_or(self.settings.max_used, Percent)
    }

    /// In file order.
    pub(super) fn accounts_of(&self, owner: &str) -> impl Iterator<Item = &AccountSpec> + Clone {
        let allowed = self.owner(owner).and_then(|owner| owner.accounts.as_ref());
        self.spec.accounts.iter().filter(move |account| allowed.is_none_or(|list| answers_to(account, &list.names)))
    }

    /// The accounts that these names of accounts and groups stand for, as far as the owner may use them.
    pub(super) fn accounts_named<'a>(
        &'a self,
        owner: &'a str,
        names: &'a [String],
    ) -> impl Iterator<Item = &'a AccountSpec> + Clone {
        self.accounts_of(owner).filter(move |account| answers_to(account, names))
    }

    fn may_have(&self, owner: &str, secret: &str) -> bool {
        self.owner(owner).is_none_or(|owner| match &owner.secrets {
            Some(list) => list.names.iter().any(|name| name == secret),
            None => owner.token.is_none(),
        })
    }

    /// Where to find a secret for a lane of this owner on this account, if it may have it.
    pub(super) fn secret(&self, owner: &str, account: &str, name: &str) -> Option<&SecretRef> {
        let from = if name == ACCOUNT_KEY { self.account(account)?.key.as_ref() } else { self.spec.secrets.get(name) };
        from.filter(|_| self.may_have(owner, name))
    }

    /// Refuses a batch that names what the fleet lacks, or what its owner may not use.
    pub fn check_use(&self, owner: &str, plan: &Plan) -> Result<(), String> {
        let refuse = |lane: u32, kind: &str, name: &str, known: Vec<&str>| {
            let restricted = self.owner(owner).is_some() && kind != "pool";
            let whose = if restricted { format!(" for the owner `{owner}`") } else { String::new() };
            let hint = match did_you_mean(name, known.iter().copied()) {
                _ if *self.spec == FleetSpec::default() => "; give a fleet file to `apply`, or to `run --fleet`".into(),
                hint if hint.is_empty() && !known.is_empty() => format!("; it has {}", known.join(", ")),
                hint => hint,
            };
            let id = &plan.lane(lane).id;
            Err(format!("lane `{id}` names the {kind} `{name}`, which the fleet does not have{whose}{hint}"))
        };
        for shape in &plan.shapes {
            let is_unknown = |name: &&String| self.accounts_named(owner, std::slice::from_ref(name)).next().is_none();
            if let Some(name) = shape.accounts.iter().find(is_unknown) {
                let known = self.accounts_of(owner).flat_map(|account| account.groups.iter().chain([&account.name]));
                let known: BTreeSet<&str> = known.map(String::as_str).collect();
                return refuse(shape.first, "account", name, known.into_iter().collect());
            }
            if let Some(name) = shape.pools.iter().find(|name| !self.pools.contains_key(*name)) {
                return refuse(shape.first, "pool", name, self.pools.keys().map(String::as_str).collect());
            }
        }
        if plan.secrets.contains_key(ACCOUNT_KEY) {
            let asks_in_vain = |lane: &u32| {
                plan.shape(*lane).accounts.is_empty() && plan.spec(*lane).secrets.iter().any(|name| name == ACCOUNT_KEY)
            };
            if let Some(lane) = plan.all().find(asks_in_vain) {
                return Err(format!("lane `{}` asks for {ACCOUNT_KEY}, and names no `account`", plan.lane(lane).id));
            }
        }
        for (name, &lane) in &plan.secrets {
            if !(self.may_have(owner, name) && (name == ACCOUNT_KEY || self.spec.secrets.contains_key(name))) {
                let known = self.spec.secrets.keys().map(String::as_str).filter(|name| self.may_have(owner, name));
                return refuse(lane, "secret", name, known.collect());
            }
        }
        Ok(())
    }

    /// What is allowed, and most likely not meant.
    pub fn warnings(&self) -> Vec<String> {
        let doubled = self.spec.pools.iter().filter(|(name, pool)| self.pools[*name].len() < pool.items.len());
        doubled.map(|(name, _)| format!("the pool `{name}` lists one item twice; it counts once")).collect()
    }
}
