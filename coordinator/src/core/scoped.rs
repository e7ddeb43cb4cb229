//! A value for each batch, owner and account, and for the fleet.

use std::collections::BTreeMap;

use laneway_model::ids::BatchId;

use crate::store::keys::Scope;

/// Every scope that an attempt lies in, the narrowest first. `account` may be empty.
pub fn scopes<'a>(batch: BatchId, owner: &'a str, account: &'a str) -> impl Iterator<Item = Scope<'a>> + Clone {
    let account = (!account.is_empty()).then_some(Scope::Account(account));
    [Some(Scope::Batch(batch)), Some(Scope::Owner(owner)), account, Some(Scope::Fleet)].into_iter().flatten()
}

/// A value that is the default takes no room.
#[derive(Default)]
pub struct Scoped<T> {
    batches: BTreeMap<BatchId, T>,
    owners: BTreeMap<String, T>,
    accounts: BTreeMap<String, T>,
    fleet: T,
}

impl<T: Copy + Default + PartialEq> Scoped<T> {
    pub fn get(&self, scope: Scope<'_>) -> T {
        let found = match scope {
            Scope::Batch(id) => self.batches.get(&id),
            Scope::Owner(owner) => self.owners.get(owner),
            Scope::Account(account) => self.accounts.get(account),
            Scope::Fleet => Some(&self.fleet),
        };
        found.copied().unwrap_or_default()
    }

    pub fn set(&mut self, scope: Scope<'_>, value: T) {
        match scope {
            Scope::Batch(id) if value == T::default() => _ = self.batches.remove(&id),
            Scope::Batch(id) => _ = self.batches.insert(id, value),
            Scope::Owner(owner) => Self::set_named(&mut self.owners, owner, value),
            Scope::Account(account) => Self::set_named(&mut self.accounts, account, value),
            Scope::Fleet => self.fleet = value,
        }
    }

    fn set_named(names: &mut BTreeMap<String, T>, name: &str, value: T) {
        match names.get_mut(name) {
            _ if value == T::default() => _ = names.remove(name),
            Some(place) => *place = value,
            None => _ = names.insert(name.into(), value),
        }
    }

    pub fn owners(&self) -> impl Iterator<Item = &str> {
        self.owners.keys().map(String::as_str)
    }

    pub fn accounts(&self) -> impl Iterator<Item = &str> {
        self.accounts.keys().map(String::as_str)
    }
}
