//! All that the leader knows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use laneway_model::ids::{BatchId, Fence};
use laneway_model::time::{Boot, Now, Wall};
use laneway_proto::{BatchRecord, ControlRecord, DrainRecord, FleetSpec, NumbersRecord};

use super::accounts::Accounts;
use super::batch::Batch;
use super::clock::Clock;
use super::directory::Directory;
use super::follow::Follower;
use super::health::Health;
use super::history::Folded;
use super::leases::Leases;
use super::ledger::Ledger;
use super::prefixes::Prefixes;
use super::sandboxes::Sandboxes;
use super::workers::{Host, Workers};
use super::{Asker, Config, Duty, Effects, Fleet, Refusal, landing};
use crate::store::keys::Key;

pub struct State {
    pub(super) config: Config,
    /// Tells this load of the store from every other.
    pub(super) term: u64,
    /// False while the store is full: leases are renewed and queries answered, and nothing changes.
    pub(super) writable: bool,
    pub(super) numbers: Numbers,
    pub(super) batches: BTreeMap<BatchId, Batch>,
    pub(super) history: BTreeMap<BatchId, Folded>,
    pub(super) directory: Directory,
    pub(super) leases: Leases,
    pub(super) workers: Workers,
    pub(super) sandboxes: Sandboxes,
    pub(super) drains: BTreeMap<Arc<str>, DrainRecord>,
    pub(super) fleet: Arc<Fleet>,
    /// A fleet file has been stored, if only an empty one.
    pub(super) has_fleet: bool,
    pub(super) controls: ControlRecord,
    pub(super) accounts: Accounts,
    pub(super) ledger: Ledger,
    pub(super) prefixes: Prefixes,
    pub(super) health: BTreeMap<Arc<str>, Health>,
    /// Each owner's latest grant under this leader.
    pub(super) last_served: BTreeMap<String, Fence>,
    /// When the clock alone may let a lane start.
    pub(super) alarm: Wall,
    /// Hosts that take no lane but one of this line.
    pub(super) kept_clear: BTreeMap<Host, (BatchId, u32)>,
    pub(super) followers: Vec<Follower>,
    pub(super) merge_lines: BTreeMap<String, landing::Line>,
    pub(super) start_checks: super::red_base::StartChecks,
    /// Batches whose webhook is being called.
    pub(super) notifying: BTreeSet<BatchId>,
    /// Batches whose root span is yet to be sent.
    pub(super) open_roots: BTreeSet<BatchId>,
    pub(super) totals: super::census::Totals,
    /// Something was freed or added since the last pass.
    pub(super) worth_a_pass: bool,
    /// Batches whose sums of waiting time are ahead of the store, and when they are to be saved.
    pub(super) unsaved_waits: BTreeMap<BatchId, Boot>,
    pub(super) last_sample: Boot,
    pub(super) clock: Clock,
    pub(super) loaded_at: Boot,
    pub(super) last_tick: Boot,
    pub(super) next_review: Boot,
    pub(super) next_tidy: Boot,
}

impl State {
    pub(super) fn new(config: Config, term: u64, writable: bool, now: Now) -> Self {
        Self {
            config,
            term,
            writable,
            numbers: Numbers::from_ceiling(1),
            batches: BTreeMap::new(),
            history: BTreeMap::new(),
            directory: Directory::default(),
            leases: Leases::default(),
            workers: Workers::default(),
            sandboxes: Sandboxes::default(),
            drains: BTreeMap::new(),
            fleet: Arc::new(Fleet::new(FleetSpec::default())),
            has_fleet: false,
            controls: ControlRecord::default(),
            accounts: Accounts::default(),
            ledger: Ledger::default(),
            prefixes: Prefixes::default(),
            health: BTreeMap::new(),
            last_served: BTreeMap::new(),
            alarm: Wall::NEVER,
            kept_clear: BTreeMap::new(),
            followers: Vec::new(),
            merge_lines: BTreeMap::new(),
            start_checks: Default::default(),
            notifying: BTreeSet::new(),
            open_roots: BTreeSet::new(),
            totals: Default::default(),
            worth_a_pass: true,
            unsaved_waits: BTreeMap::new(),
            last_sample: now.boot,
            clock: Clock::new(now),
            loaded_at: now.boot,
            last_tick: now.boot,
            next_review: now.boot,
            next_tidy: now.boot,
        }
    }

    pub fn fleet(&self) -> Arc<FleetSpec> {
        self.fleet.spec.clone()
    }

    /// The variables that hold the fleet's secrets.
    pub fn withheld(&self) -> Vec<String> {
        self.fleet.withheld.clone()
    }

    pub fn duty(&self) -> Duty {
        self.config.duty
    }

    pub(super) fn turn_the_day(&mut self, now: Now) {
        self.worth_a_pass |= self.ledger.turn(&self.fleet.zone, now);
    }

    pub(super) fn must_be_writable(&self) -> Result<(), Refusal> {
        if self.writable { Ok(()) } else { Err(Refusal::StoreFull) }
    }

    pub(super) fn batch_mut(&mut self, id: BatchId) -> &mut Batch {
        self.batches.get_mut(&id).expect("the caller holds a lease of the batch, or has just found it")
    }

    /// Finds `nightly@3`, or the latest run of `nightly`.
    pub(super) fn find(&self, asker: &Asker, name: &str) -> Result<&Batch, Refusal> {
        self.at_hand(self.directory.find(asker, name)?)
    }

    pub(super) fn at_hand(&self, id: BatchId) -> Result<&Batch, Refusal> {
        self.batches.get(&id).ok_or_else(|| {
            let folded = &self.history[&id];
            Refusal::Archived { uid: folded.header().uid.clone(), version: folded.record.version }
        })
    }

    pub(super) fn header(&self, id: BatchId) -> &BatchRecord {
        self.batches.get(&id).map_or_else(|| self.history[&id].header(), |batch| &batch.header)
    }
}

/// Gives out fences, batch ids and revisions. Only a ceiling is stored, so most grants write nothing for it.
pub struct Numbers {
    next: u64,
    ceiling: u64,
}

impl Numbers {
    pub fn from_ceiling(ceiling: u64) -> Self {
        Self { next: ceiling, ceiling }
    }

    /// All that were given out are below this.
    pub fn next(&self) -> u64 {
        self.next
    }

    pub fn take(&mut self, out: &mut Effects) -> u64 {
        if self.next >= self.ceiling {
            self.ceiling = self.next + 1000;
            out.put(Key::Numbers, &NumbersRecord { ceiling: self.ceiling });
        }
        self.next += 1;
        self.next - 1
    }

    /// A worker may hold fences from before the store was wiped or restored; none of them may be given out again.
    pub fn skip_past(&mut self, number: u64) {
        // No fleet gets this far. It keeps a broken worker from using up the numbers that JSON can carry.
        if number < 1 << 52 {
            self.next = self.next.max(number + 1);
        }
    }
}
