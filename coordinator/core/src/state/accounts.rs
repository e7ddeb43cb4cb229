//! What is known of each account: its usage windows, its throttle, and its hold.

use std::collections::BTreeMap;

use laneway_model::if_set;
use laneway_model::time::Wall;
use laneway_proto::{AccountRecord, HoldRecord};

use crate::codec::keys::Key;
use crate::effects::Effects;
use crate::state::{Batch, State};

/// Stops admissions on one account, for all batches.
#[derive(Clone, Copy)]
pub struct Hold {
    pub since: Wall,
    pub until: Wall,
    pub source: HoldSource,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HoldSource {
    Manual,
    UsageLimit,
}

impl HoldSource {
    pub fn word(self) -> &'static str {
        match self {
            Self::Manual => "manual",
            Self::UsageLimit => "usage_limit",
        }
    }
}

pub struct Accounts {
    /// A record outlives its account's removal, so that putting the account back does not make it
    /// look unused.
    records: BTreeMap<String, AccountRecord>,
    holds: BTreeMap<String, Hold>,
}

static UNUSED: AccountRecord = AccountRecord {
    windows: BTreeMap::new(),
    out: String::new(),
    throttle: 0,
    throttled_below: 0,
    bills: false,
};

impl Accounts {
    pub(super) fn new(
        records: BTreeMap<String, AccountRecord>,
        holds: BTreeMap<String, Hold>,
    ) -> Self {
        Self { records, holds }
    }

    pub fn record(&self, account: &str) -> &AccountRecord {
        self.records.get(account).unwrap_or(&UNUSED)
    }

    /// Why the account is out of use until a person clears it, if it is.
    pub fn out_of_use(&self, account: &str) -> Option<&str> {
        if_set(self.record(account).out.as_str())
    }

    /// The account's hold, unless that has ended.
    pub fn hold(&self, account: &str, now: Wall) -> Option<&Hold> {
        self.holds.get(account).filter(|hold| hold.until > now)
    }

    pub fn holds(&self) -> &BTreeMap<String, Hold> {
        &self.holds
    }

    /// The accounts that have a record or a hold. A name may come twice.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.records
            .keys()
            .chain(self.holds.keys())
            .map(String::as_str)
    }
}

impl State {
    pub(crate) fn accounts(&self) -> &Accounts {
        &self.accounts
    }

    /// Writes nothing if the record is as it was.
    pub(crate) fn save_account(&mut self, account: &str, record: AccountRecord, out: &mut Effects) {
        let old = self.accounts.record(account);
        if record == *old {
            return;
        }
        if record.bills != old.bills {
            self.batches.values_mut().for_each(Batch::doubt_parking);
        }

        out.put(Key::Account(account), &record);
        self.accounts.records.insert(account.into(), record);
        self.scheduling.request_pass();
    }

    pub(crate) fn set_hold(&mut self, account: &str, hold: Hold, out: &mut Effects) {
        out.put(Key::Hold(account), &HoldRecord::from(hold));
        self.accounts.holds.insert(account.into(), hold);
        self.scheduling.request_pass();
    }

    pub(crate) fn remove_hold(&mut self, account: &str, out: &mut Effects) {
        if self.accounts.holds.remove(account).is_some() {
            out.delete(Key::Hold(account));
            self.scheduling.request_pass();
        }
    }
}
