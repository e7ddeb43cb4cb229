//! A value for each batch, owner and account, and for the fleet.

use std::collections::BTreeMap;

use laneway_model::ids::BatchId;

use crate::codec::keys::DailyScope;

/// What money and running lanes are counted by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope<'a> {
    Batch(BatchId),
    /// An owner's batches of one name.
    Series(&'a str),
    Owner(&'a str),
    Account(&'a str),
    Fleet,
}

impl Scope<'_> {
    /// True if the scope's cap is renewed each day.
    pub fn is_daily(self) -> bool {
        !matches!(self, Self::Batch(_))
    }
}

impl<'a> From<DailyScope<'a>> for Scope<'a> {
    fn from(scope: DailyScope<'a>) -> Self {
        match scope {
            DailyScope::Series(series) => Self::Series(series),
            DailyScope::Owner(owner) => Self::Owner(owner),
            DailyScope::Account(account) => Self::Account(account),
            DailyScope::Fleet => Self::Fleet,
        }
    }
}

/// A value that is the default takes no room.
#[derive(Debug, Default, PartialEq)]
pub struct Scoped<T> {
    batches: BTreeMap<BatchId, T>,
    series: BTreeMap<String, T>,
    owners: BTreeMap<String, T>,
    accounts: BTreeMap<String, T>,
    fleet: T,
}

impl<T: Copy + Default + PartialEq> Scoped<T> {
    pub fn get(&self, scope: Scope<'_>) -> T {
        let found = match scope {
            Scope::Batch(id) => self.batches.get(&id),
            Scope::Series(series) => self.series.get(series),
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
            Scope::Series(series) => Self::set_named(&mut self.series, series, value),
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
