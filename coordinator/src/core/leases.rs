//! The running attempts, and the room, money and claims that they hold.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use laneway_model::ids::{BatchId, Fence};
use laneway_model::money::Usd;
use laneway_model::time::Boot;
use laneway_proto::{Activity, Attempt, Cost, LeaseRecord, StopCause};

use super::Note;
use super::batch::Batch;
use super::ledger::running_cost;
use super::scoped::{Scoped, scopes};
use crate::store::keys::Scope;

/// How often the leader looks whether the worker of a `run` still holds its lock.
const PROBE_EVERY: Duration = Duration::from_secs(2);

pub struct Lease {
    pub record: LeaseRecord,
    pub worker: Arc<str>,
    /// Not stored: the clock starts afresh with each load of the store.
    pub expires: Boot,
    /// Not stored: its worker asks each leader.
    pub ask: Option<Ask>,
    pub activity: Option<Box<Activity>>,
}

/// A request for a larger reservation.
#[derive(Clone, Copy)]
pub struct Ask {
    pub number: u64,
    pub wants: Usd,
    pub since: Boot,
}

impl Lease {
    pub fn new(record: LeaseRecord, now: Boot) -> Self {
        let mut lease = Self { worker: record.worker.as_str().into(), record, expires: now, ask: None, activity: None };
        lease.renew(now);
        lease
    }

    pub fn renew(&mut self, now: Boot) {
        let ttl = Duration::from_micros(self.record.ttl_us);
        // The margin covers a worker's slow clock, and the time that its watchdog takes to freeze the lane.
        let margin = ttl / 4 + Duration::from_millis(250);
        self.expires = now + if self.is_local() { PROBE_EVERY } else { ttl + margin };
    }

    pub fn fence(&self) -> Fence {
        Fence(self.record.fence)
    }

    pub fn batch(&self) -> BatchId {
        BatchId(self.record.batch)
    }

    pub fn is_local(&self) -> bool {
        !self.record.lock.is_empty()
    }

    pub fn stop_cause(&self, batch: &Batch) -> StopCause {
        if self.record.epoch < batch.header.cancelled_epoch { StopCause::Cancelled } else { self.record.stop() }
    }

    pub fn scopes(&self) -> impl Iterator<Item = Scope<'_>> {
        scopes(self.batch(), &self.record.owner, &self.record.account)
    }

    /// Reserved and not yet spent.
    pub fn open(&self) -> Usd {
        Usd(self.record.reserved) - Usd(self.record.spent)
    }

    /// What it waits for, beyond its reservation.
    pub fn asked(&self) -> Usd {
        self.ask.map_or(Usd::ZERO, |ask| ask.wants - Usd(self.record.reserved))
    }

    /// The attempt as it stands while it runs.
    pub fn attempt(&self, batch: &Batch) -> Attempt {
        let (record, estimate) = (&self.record, self.activity.as_ref().map_or(0, |activity| activity.estimate));
        Attempt {
            number: batch.lane(record.lane).next_number(),
            fence: record.fence,
            worker: record.worker.clone(),
            started_at: record.started_at,
            oversized: record.oversized,
            placed: record.placed,
            account: record.account.clone(),
            cost: running_cost(record, if record.notional { record.spent.max(estimate) } else { record.spent })
                .if_any(),
            agent: batch.plan.shape(record.lane).agent.as_ref().map(|agent| agent.name.to_string()).unwrap_or_default(),
            tokens: self.activity.as_ref().and_then(|activity| activity.tokens).map(Box::new),
            ..Attempt::default()
        }
    }

    pub fn note(&self, batch: &Batch, text: impl Into<String>) -> Note {
        Note {
            fence: Some(self.fence()),
            worker: Some(self.worker.clone()),
            ..batch.note(Some(self.record.lane), text)
        }
    }
}

#[derive(Default)]
pub struct Usage {
    pub fences: BTreeSet<Fence>,
    pub cpus: u64,
    pub memory: u64,
    /// An oversized lane runs, and nothing may join it.
    pub taken_whole: bool,
}

static UNUSED: Usage = Usage { fences: BTreeSet::new(), cpus: 0, memory: 0, taken_whole: false };

impl Usage {
    pub fn slots(&self) -> u32 {
        self.fences.len() as u32
    }

    fn add(&mut self, lease: &LeaseRecord) {
        self.fences.insert(Fence(lease.fence));
        self.cpus += lease.cpus;
        self.memory += lease.memory;
        self.taken_whole |= lease.oversized;
    }

    fn subtract(&mut self, lease: &LeaseRecord) {
        self.fences.remove(&Fence(lease.fence));
        self.cpus -= lease.cpus;
        self.memory -= lease.memory;
        self.taken_whole &= !lease.oversized;
    }
}

/// Sums over the leases in one scope.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Held {
    pub running: u32,
    pub spent: Cost,
    pub open: Usd,
    pub asked: Usd,
    /// Those with an open reservation, and how many of them wait for more.
    pub holders: u32,
    pub holders_asking: u32,
    /// Sandboxes that are not paid for yet, and what they have reserved. Their dollars are part of `open`.
    pub sandboxes: u32,
    pub for_sandboxes: Cost,
}

impl Held {
    fn with(self, lease: &Lease, added: bool) -> Self {
        let step = |count: u32, counts: bool| if added { count + u32::from(counts) } else { count - u32::from(counts) };
        let sum = |total: Usd, part: Usd| if added { total + part } else { total - part };
        let (holds, spent) = (lease.open() > Usd::ZERO, running_cost(&lease.record, lease.record.spent));
        Self {
            running: step(self.running, true),
            spent: if added { self.spent + spent } else { self.spent - spent },
            open: sum(self.open, lease.open()),
            asked: sum(self.asked, lease.asked()),
            holders: step(self.holders, holds),
            holders_asking: step(self.holders_asking, holds && lease.ask.is_some()),
            ..self
        }
    }
}

#[derive(Default)]
pub struct Leases {
    by_fence: BTreeMap<Fence, Lease>,
    by_worker: BTreeMap<Arc<str>, Usage>,
    /// Summed over the workers of all `laneway run`s.
    pub this_machine: Usage,
    pub held: Scoped<Held>,
    claims: BTreeMap<String, Fence>,
    asking: BTreeSet<Fence>,
}

impl Leases {
    pub fn insert(&mut self, lease: Lease) {
        self.by_worker.entry(lease.worker.clone()).or_default().add(&lease.record);
        if lease.is_local() {
            self.this_machine.add(&lease.record);
        }
        self.claims.extend(lease.record.claims.iter().map(|claim| (claim.clone(), lease.fence())));
        self.sum(&lease, true);
        self.by_fence.insert(lease.fence(), lease);
    }

    /// The only way to change a lease's money, since the sums must follow.
    pub fn edit(&mut self, fence: Fence, change: impl FnOnce(&mut Lease)) -> &Lease {
        let mut lease = self.by_fence.remove(&fence).expect("the caller found it");
        self.sum(&lease, false);
        change(&mut lease);
        self.sum(&lease, true);
        self.by_fence.entry(fence).or_insert(lease)
    }

    fn sum(&mut self, lease: &Lease, added: bool) {
        lease.scopes().for_each(|scope| self.held.set(scope, self.held.get(scope).with(lease, added)));
        match added && lease.ask.is_some() {
            true => self.asking.insert(lease.fence()),
            false => self.asking.remove(&lease.fence()),
        };
    }

    pub fn count_sandbox(&mut self, scope: Scope<'_>, reserved: Cost, added: bool) {
        let (held, dollars) = (self.held.get(scope), Usd(reserved.sandbox));
        let (sandboxes, for_sandboxes, open) = match added {
            true => (held.sandboxes + 1, held.for_sandboxes + reserved, held.open + dollars),
            false => (held.sandboxes - 1, held.for_sandboxes - reserved, held.open - dollars),
        };
        self.held.set(scope, Held { sandboxes, for_sandboxes, open, ..held });
    }

    /// Oldest first.
    pub fn asking(&self) -> Vec<Fence> {
        self.asking.iter().copied().collect()
    }

    pub fn holder_of(&self, claim: &str) -> Option<&Lease> {
        self.claims.get(claim).map(|&fence| &self[fence])
    }

    pub fn remove(&mut self, fence: Fence) -> Lease {
        let lease = self.by_fence.remove(&fence).expect("the caller found it");
        let usage = self.by_worker.get_mut(&lease.worker).expect("it was added with the lease");
        usage.subtract(&lease.record);
        if usage.fences.is_empty() {
            self.by_worker.remove(&lease.worker);
        }
        if lease.is_local() {
            self.this_machine.subtract(&lease.record);
        }
        lease.record.claims.iter().for_each(|claim| _ = self.claims.remove(claim));
        self.sum(&lease, false);
        lease
    }

    pub fn count(&self) -> usize {
        self.by_fence.len()
    }

    pub fn get(&self, fence: Fence) -> Option<&Lease> {
        self.by_fence.get(&fence)
    }

    pub fn get_mut(&mut self, fence: Fence) -> Option<&mut Lease> {
        self.by_fence.get_mut(&fence)
    }

    pub fn from(&self, fence: Fence) -> impl Iterator<Item = &Lease> {
        self.by_fence.range(fence..).map(|(_, lease)| lease)
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Lease> {
        self.by_fence.values_mut()
    }

    pub fn usage(&self, worker: &str) -> &Usage {
        self.by_worker.get(worker).unwrap_or(&UNUSED)
    }

    pub fn fences_of(&self, worker: &str) -> Vec<Fence> {
        self.usage(worker).fences.iter().copied().collect()
    }

    pub fn holders(&self) -> impl Iterator<Item = &Arc<str>> {
        self.by_worker.keys()
    }
}

impl std::ops::Index<Fence> for Leases {
    type Output = Lease;
    fn index(&self, fence: Fence) -> &Lease {
        &self.by_fence[&fence]
    }
}
