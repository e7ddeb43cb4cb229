//! The fleet file in force: its accounts, owners, pools and secrets, and who may use which.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::tz::TimeZone;
use laneway_model::credentials::ACCOUNT_KEY;
use laneway_model::own_account;
use laneway_model::settings::Settings;
use laneway_model::units::Percent;
use laneway_proto::secret_ref::Place;
use laneway_proto::{AccountSpec, DatabaseSpec, FleetSpec, Names, OwnerSpec, SecretRef};

use super::pool::{self, Item};
use crate::state::Shape;

pub struct Fleet {
    spec: Arc<FleetSpec>,
    settings: Settings,
    zone: TimeZone,
    pools: BTreeMap<String, Vec<Item>>,
    /// The variables and the files that hold tokens, keys and secrets.
    withheld_variables: Vec<String>,
    withheld_files: Vec<String>,
}

fn answers_to(account: &AccountSpec, names: &[String]) -> bool {
    names
        .iter()
        .any(|name| *name == account.name || account.groups.contains(name))
}

impl Fleet {
    /// The file must have been checked, or have been stored by a release that checked it.
    pub fn new(spec: FleetSpec) -> Self {
        let keys = spec
            .accounts
            .iter()
            .filter_map(|account| account.key.as_ref());
        let tokens = spec
            .owners
            .values()
            .filter_map(|owner| owner.token.as_ref());
        let urls = spec
            .databases
            .values()
            .filter_map(|database| database.url.as_ref());
        let keys = keys.chain(
            spec.providers
                .values()
                .filter_map(|provider| provider.key.as_ref()),
        );
        let (mut withheld, mut withheld_files) = (BTreeSet::new(), BTreeSet::new());
        for place in keys
            .chain(tokens)
            .chain(urls)
            .chain(spec.secrets.values())
            .filter_map(|from| from.place.clone())
        {
            match place {
                Place::Env(name) => withheld.insert(name),
                Place::File(path) => withheld_files.insert(path),
            };
        }
        Self {
            settings: Settings::new(&spec.settings),
            zone: laneway_model::fleet_check::zone(&spec.timezone).unwrap_or(TimeZone::UTC),
            pools: spec
                .pools
                .iter()
                .map(|(name, pool)| (name.clone(), pool::distinct(name, pool)))
                .collect(),
            withheld_variables: withheld.into_iter().collect(),
            withheld_files: withheld_files.into_iter().collect(),
            spec: Arc::new(spec),
        }
    }

    pub fn spec(&self) -> &Arc<FleetSpec> {
        &self.spec
    }

    pub fn withheld_variables(&self) -> &[String] {
        &self.withheld_variables
    }

    pub(crate) fn withheld_files(&self) -> &[String] {
        &self.withheld_files
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn zone(&self) -> &TimeZone {
        &self.zone
    }

    /// A pool that the file no longer has is empty.
    pub(crate) fn pool(&self, name: &str) -> &[Item] {
        self.pools.get(name).map_or(&[], Vec::as_slice)
    }

    /// An account of the file, or an agent's own `login` or `env`.
    pub(crate) fn account(&self, name: &str) -> Option<Cow<'_, AccountSpec>> {
        self.listed(name)
            .map(Cow::Borrowed)
            .or_else(|| own_account::named(name).map(Cow::Owned))
    }

    fn listed(&self, name: &str) -> Option<&AccountSpec> {
        self.spec
            .accounts
            .iter()
            .find(|account| account.name == name)
    }

    pub(crate) fn owner(&self, name: &str) -> Option<&OwnerSpec> {
        self.spec.owners.get(name)
    }

    pub(crate) fn has_token(&self, owner: &str) -> bool {
        self.owner(owner).is_some_and(|owner| owner.token.is_some())
    }

    pub(crate) fn concurrency(&self, account: &AccountSpec) -> u32 {
        let is_login = account.subscription && own_account::is_own(&account.name);
        account.concurrency.unwrap_or(if is_login {
            self.settings.login_concurrency
        } else {
            self.settings.concurrency
        })
    }

    pub(crate) fn max_used(&self, account: &AccountSpec) -> Percent {
        account.max_used.map_or(self.settings.max_used, Percent)
    }

    /// The accounts that the owner may use, in the file's order.
    pub(crate) fn accounts_of(&self, owner: &str) -> impl Iterator<Item = &AccountSpec> + Clone {
        let allowed = self.owner(owner).and_then(|owner| owner.accounts.as_ref());
        self.spec
            .accounts
            .iter()
            .filter(move |account| allowed.is_none_or(|list| answers_to(account, &list.names)))
    }

    /// The accounts that a lane of this shape could name. The workers' own logins and keys serve
    /// only a fleet that has no account for any agent, and never an owner who has a token or a
    /// list.
    pub(crate) fn accounts_open_to<'a>(
        &'a self,
        owner: &'a str,
        shape: &'a Shape,
    ) -> impl Iterator<Item = &'a AccountSpec> + Clone {
        let agent = shape.agent.as_deref();
        let uses_own = || {
            let is_free = self
                .owner(owner)
                .is_none_or(|owner| owner.token.is_none() && owner.accounts.is_none());
            is_free
                && self
                    .spec
                    .accounts
                    .iter()
                    .all(|account| account.agents.is_empty())
        };
        let listed = self.accounts_of(owner).filter(move |account| {
            agent.is_none_or(|agent| account.agents.iter().any(|it| **it == *agent.name))
        });
        let own = match agent {
            Some(agent) if uses_own() && laneway_model::agents::is_built_in(&agent.name) => {
                &agent.own_accounts[..]
            }
            Some(_) | None => &[],
        };
        listed.chain(own)
    }

    /// The accounts that the shape names. An agent lane that names none may use all of that
    /// agent's.
    pub(crate) fn accounts_for<'a>(
        &'a self,
        owner: &'a str,
        shape: &'a Shape,
    ) -> impl Iterator<Item = &'a AccountSpec> + Clone {
        let any = shape.agent.is_some() && shape.needs.accounts.is_empty();
        self.accounts_open_to(owner, shape)
            .filter(move |account| any || answers_to(account, &shape.needs.accounts))
    }

    fn allows(&self, owner: &str, list: fn(&OwnerSpec) -> &Option<Names>, name: &str) -> bool {
        self.owner(owner).is_none_or(|owner| match list(owner) {
            Some(list) => list.names.iter().any(|listed| listed == name),
            None => owner.token.is_none(),
        })
    }

    pub(crate) fn may_have(&self, owner: &str, secret: &str) -> bool {
        self.allows(owner, |owner| &owner.secrets, secret)
    }

    pub(crate) fn database(&self, owner: &str, name: &str) -> Option<&DatabaseSpec> {
        if self.allows(owner, |owner| &owner.databases, name) {
            self.spec.databases.get(name)
        } else {
            None
        }
    }

    /// Where to find a secret for a lane of this owner on this account, if it may have it.
    pub(crate) fn secret(
        &self,
        owner: &str,
        account: Option<&str>,
        name: &str,
    ) -> Option<&SecretRef> {
        let from = if name == ACCOUNT_KEY {
            self.listed(account?)?.key.as_ref()
        } else {
            self.spec.secrets.get(name)
        };
        if self.may_have(owner, name) {
            from
        } else {
            None
        }
    }

    /// Warns of what is allowed, and most likely not meant.
    pub fn warnings(&self) -> Vec<String> {
        let doubled = self
            .spec
            .pools
            .iter()
            .filter(|(name, pool)| self.pools[*name].len() < pool.items.len());
        doubled
            .map(|(name, _)| format!("the pool `{name}` lists one item twice; it counts once"))
            .collect()
    }
}
