//! Promise 4, and the other limits of the fleet file: checked against what lanes are told and what
//! lands in the store.

use std::collections::{BTreeMap, BTreeSet};

use laneway_model::ids::Fence;
use laneway_model::money::Usd;
use laneway_proto::{BatchView, FleetSpec, Grant, HoldRecord, LeaseRecord};
use prost::Message;

use super::disk::Disk;
use super::worker::Call;
use laneway_core::keys::Key;

#[derive(Default)]
pub struct BudgetChecker {
    pub fleet: FleetSpec,
    /// How many days the run touches.
    pub days: u64,
    /// A person has asked to lift the day's caps.
    pub lifted: bool,
    /// The highest that anybody has asked for, by batch.
    budgets: BTreeMap<String, u64>,
    pub day_caps: BTreeMap<String, u64>,
    /// Whose each batch is, by its name without the number of the run.
    pub owners: BTreeMap<String, String>,
    /// What lanes were told that they may spend, by scope.
    told: BTreeMap<String, u64>,
    /// The worst cases of the calls that were allowed and never settled, by the batch's uid.
    unsettled: BTreeMap<String, u64>,
    /// As of the last commit.
    holds: BTreeMap<String, i64>,
    granted: BTreeSet<Fence>,
    leased: BTreeSet<Fence>,
    /// These may be over already, and then take no room.
    taken_back: BTreeSet<Fence>,
}

fn uid_of(grant: &Grant) -> &str {
    &grant.attempt.as_ref().unwrap().batch_uid
}

pub fn name_of(batch: &str) -> &str {
    batch.split('@').next().unwrap_or(batch)
}

impl BudgetChecker {
    pub fn budget_asked(&mut self, batch: &str, cap: Option<u64>) {
        let highest = self.budgets.entry(batch.into()).or_default();
        *highest = cap.unwrap_or(u64::MAX).max(*highest);
    }

    pub fn told(&mut self, grant: &Grant, amount: Usd) {
        let account = self
            .fleet
            .accounts
            .iter()
            .find(|account| account.name == grant.account);
        if account.is_some_and(|account| account.subscription) {
            return;
        }
        let (batch, spec) = (uid_of(grant), grant.spec.as_ref().unwrap());
        let name = name_of(&grant.batch_name);
        let owner = &self.owners[name];
        let daily = |cap: Option<u64>| cap.filter(|_| !self.lifted).map(|cap| cap * self.days);
        let caps = [
            (format!("{batch}/{}", spec.id), spec.cost_max),
            (batch.into(), Some(self.budgets[name])),
            (
                format!("the day of {name}"),
                self.day_caps.get(name).map(|cap| cap * self.days),
            ),
            (
                format!("owner {owner}"),
                daily(self.fleet.owners.get(owner).and_then(|it| it.day_usd)),
            ),
            (
                format!("account {}", grant.account),
                daily(account.and_then(|account| account.day_usd)),
            ),
            ("the day".into(), daily(self.fleet.day_usd)),
        ];
        for (scope, cap) in caps {
            let told = self
                .told
                .entry(scope.clone())
                .and_modify(|told| *told += amount.0)
                .or_insert(amount.0);
            assert!(
                cap.is_none_or(|cap| *told <= cap),
                "promise 4: {scope} may spend {told}, under a cap of {cap:?}"
            );
        }
    }

    pub fn set_aside(&mut self, grant: &Grant, call: Call) {
        *self.unsettled.entry(uid_of(grant).into()).or_default() += call.worst.0;
    }

    /// A sandbox takes its spool with it.
    pub fn may_go_unreported(&mut self, grant: &Grant, amount: Usd) {
        *self.unsettled.entry(uid_of(grant).into()).or_default() += amount.0;
    }

    pub fn settled(&mut self, grant: &Grant, call: Call) {
        *self.unsettled.entry(uid_of(grant).into()).or_default() -= call.worst.0;
    }

    /// True if some account is held.
    pub fn committed(&mut self, disk: &Disk) -> bool {
        let stored = |prefix: &str| disk.records.range(prefix.to_owned()..format!("{prefix}~"));
        let leases: Vec<LeaseRecord> = stored("leases/")
            .map(|(_, value)| Message::decode(&value[..]).unwrap())
            .collect();
        let claims: Vec<&String> = leases.iter().flat_map(|lease| &lease.claims).collect();
        assert_eq!(
            claims.iter().collect::<BTreeSet<_>>().len(),
            claims.len(),
            "a lock or pool item has two holders"
        );
        let before = std::mem::replace(
            &mut self.leased,
            leases.iter().map(|lease| Fence(lease.fence)).collect(),
        );
        self.taken_back.extend(
            self.leased
                .difference(&before)
                .filter(|fence| self.granted.contains(fence)),
        );
        for lease in leases
            .iter()
            .filter(|lease| self.granted.insert(Fence(lease.fence)))
        {
            let is_beside = |other: &&LeaseRecord| {
                other.account == lease.account && !self.taken_back.contains(&Fence(other.fence))
            };
            let limit = self
                .fleet
                .accounts
                .iter()
                .find(|account| account.name == lease.account)
                .and_then(|it| it.concurrency);
            assert!(
                limit.is_none_or(|limit| leases.iter().filter(is_beside).count() as u32 <= limit),
                "{lease:?} is one too many"
            );
            assert!(
                self.holds
                    .get(&lease.account)
                    .is_none_or(|until| *until <= lease.started_at),
                "{lease:?} is on a held account"
            );
        }
        for (key, value) in stored("holds/") {
            let (Some(Key::Hold(account)), hold) =
                (Key::parse(key), HoldRecord::decode(&value[..]).unwrap())
            else {
                continue;
            };
            assert!(
                self.holds.insert(account.into(), hold.until) <= Some(hold.until),
                "promise 1: a hold was shortened"
            );
        }
        !self.holds.is_empty()
    }

    /// Once every worker has reported all that it knows.
    pub fn audit(&self, uid: &str, batch: &BatchView) {
        let (cost, told) = (
            batch.cost.unwrap_or_default(),
            self.told.get(uid).copied().unwrap_or(0),
        );
        let unsettled = self.unsettled.get(uid).copied().unwrap_or(0);
        let is_true =
            cost.metered.abs_diff(told) <= unsettled && cost.metered + cost.presumed >= told;
        assert!(
            is_true,
            "promise 1: {} was told {told}, and the ledger has {cost:?}",
            batch.batch
        );
        assert_eq!(batch.reserved, 0, "a reservation has outlived its attempt");
    }
}
