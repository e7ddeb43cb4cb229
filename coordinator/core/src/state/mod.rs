//! All that the leader knows, with its invariants.
//!
//! The fields are private. Each file here adds the methods of [`State`] that change one kind of
//! thing, and those methods store the change, keep the running sums and indexes true, and note when
//! a scheduling pass is due. So a transition never sets a flag or a sum by hand. [`State::check`]
//! recomputes all of it.

mod accounts;
mod archive;
mod batch;
mod batches;
mod check;
mod clock;
mod controls;
mod directory;
mod fleet;
mod health;
mod intake;
mod lane;
mod lease;
mod leases;
mod ledger;
mod merge_queues;
mod numbers;
mod outcome;
mod plan;
mod pool;
mod prefixes;
mod queue;
mod sandboxes;
mod scheduling;
mod scoped;
mod sign;
mod start_checks;
mod timers;
mod watch;
mod workers;

use std::collections::BTreeMap;
use std::sync::Arc;

use laneway_model::ids::BatchId;
use laneway_model::settings::Settings;
use laneway_model::time::{Boot, Day, Now};
use laneway_proto::{AccountRecord, ControlRecord, Cost, FleetSpec, Progress, QueueRecord};

use crate::action::{Refusal, Responder};
use crate::config::Config;

pub use accounts::{Accounts, Hold, HoldSource};
pub use archive::{ArchiveState, ArchivedBatch};
pub use batch::{
    Batch, FleetPolicy, Listing, Parking, ReadyLane, Reporting, Spot, check_hash, parks_lanes,
};
pub use clock::{CLOCK_JUMP, Clock};
pub use controls::{add_receipt, find_receipt};
pub use directory::{Directory, full_name, settings_of};
pub use fleet::Fleet;
pub use health::{Sickness, WorkerError, WorkerHealth};
pub use intake::{Intake, PendingCall, PollTimes, Subject};
pub use lane::{LaneStatus, MergePhase, Phase, Standing, Tenancy, time_of_last_round, unqueued};
pub use lease::{Claims, Holder, Lease, Payer, Room, SpendRequest, Stop};
pub use leases::{Holdings, LeaseTable, Usage};
pub use ledger::{Ledger, Spender, day_of};
pub use merge_queues::{
    Blocked, Entry, GroupId, JudgeId, LaneKey, MergeQueue, MergeQueues, QueueId, Ticket, lane_of,
};
pub use numbers::Numbers;
pub use outcome::{AttemptResult, Deferral, DeferralCause, NewLane, Outcome, Spending};
pub use plan::{
    AccountListIndex, AgentShape, Amendment, Plan, PlannedLane, Shape, ShapeIndex, Tier, vacancy,
};
pub use prefixes::Prefixes;
pub use queue::{Group, LineIndex, Queue, Rank, Wants};
pub use sandboxes::{
    ProviderStatus, ProviderTrouble, Sandbox, SandboxTable, price_of_time, time_for_money,
};
pub use scheduling::{QueueLine, Scheduling};
pub use scoped::{Scope, Scoped};
pub use sign::Sign;
pub use start_checks::{StartCheckState, StartChecks};
pub use timers::{Timer, Timers};
pub use watch::Watch;
pub use workers::{Drain, Host, Worker, WorkerKind, WorkerTable};

pub struct State {
    config: Config,
    /// Tells this load of the store from every other.
    term: u64,
    /// False while the store is full. Leases are then renewed and queries answered, and nothing
    /// changes.
    is_writable: bool,
    numbers: Numbers,
    batches: BTreeMap<BatchId, Batch>,
    archived: BTreeMap<BatchId, ArchivedBatch>,
    directory: Directory,
    leases: LeaseTable,
    workers: WorkerTable,
    sandboxes: SandboxTable,
    drains: BTreeMap<Arc<str>, Drain>,
    fleet: Arc<Fleet>,
    /// True once a fleet file has been stored, if only an empty one.
    has_fleet: bool,
    controls: ControlRecord,
    accounts: Accounts,
    ledger: Ledger,
    prefixes: Prefixes,
    health: BTreeMap<Arc<str>, WorkerHealth>,
    scheduling: Scheduling,
    followers: Vec<Follower>,
    merge_queues: MergeQueues,
    start_checks: StartChecks,
    totals: Totals,
    timers: Timers,
    clock: Clock,
}

/// What the store holds that belongs to no batch.
#[derive(Default)]
pub struct FleetFacts {
    pub number_ceiling: u64,
    pub fleet: Option<FleetSpec>,
    pub controls: ControlRecord,
    pub drains: BTreeMap<Arc<str>, Drain>,
    pub accounts: BTreeMap<String, AccountRecord>,
    pub holds: BTreeMap<String, Hold>,
    pub days: BTreeMap<Day, Scoped<Cost>>,
    pub queues: BTreeMap<QueueId, QueueRecord>,
}

/// Counts for the metrics, since this leader loaded the store.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub endings: BTreeMap<&'static str, u64>,
    pub cache_hits: u64,
    /// The checks of the merge queues, by ending.
    pub checks: BTreeMap<&'static str, u64>,
}

/// A client's request for a batch's news, which is held until there is some.
pub struct Follower {
    pub responder: Responder<Progress>,
    pub batch: BatchId,
    /// How much of the batch's news the client has had.
    pub position: usize,
    pub since: Boot,
}

impl State {
    pub(crate) fn new(
        config: Config,
        term: u64,
        is_writable: bool,
        facts: FleetFacts,
        now: Now,
    ) -> Self {
        let mut state = Self {
            config,
            term,
            is_writable,
            numbers: Numbers::from_ceiling(facts.number_ceiling.max(1)),
            batches: BTreeMap::new(),
            archived: BTreeMap::new(),
            directory: Directory::default(),
            leases: LeaseTable::default(),
            workers: WorkerTable::default(),
            sandboxes: SandboxTable::default(),
            drains: facts.drains,
            has_fleet: facts.fleet.is_some(),
            fleet: Arc::new(Fleet::new(facts.fleet.unwrap_or_default())),
            controls: facts.controls,
            accounts: Accounts::new(facts.accounts, facts.holds),
            ledger: Ledger::new(facts.days),
            prefixes: Prefixes::default(),
            health: BTreeMap::new(),
            scheduling: Scheduling::new(),
            followers: Vec::new(),
            merge_queues: MergeQueues::from_records(facts.queues),
            start_checks: StartChecks::default(),
            totals: Totals::default(),
            timers: Timers::new(now.boot),
            clock: Clock::new(now),
        };
        state.turn_the_day(now);
        state
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn fleet(&self) -> &Arc<Fleet> {
        &self.fleet
    }

    pub(crate) fn settings(&self) -> &Settings {
        self.fleet.settings()
    }

    pub(crate) fn term(&self) -> u64 {
        self.term
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.is_writable
    }

    pub(crate) fn must_be_writable(&self) -> Result<(), Refusal> {
        if self.is_writable {
            Ok(())
        } else {
            Err(Refusal::StoreFull)
        }
    }

    pub(crate) fn totals(&self) -> &Totals {
        &self.totals
    }

    pub(crate) fn add_follower(&mut self, follower: Follower) {
        self.followers.push(follower);
    }

    pub(crate) fn take_followers(&mut self) -> Vec<Follower> {
        std::mem::take(&mut self.followers)
    }

    /// Drops what is kept only for a while: batches that were read from their archives, cold
    /// prefixes, and the health of workers that have gone.
    pub(crate) fn forget_what_is_stale(&mut self, now: Now) {
        self.batches
            .retain(|_, batch| !batch.is_an_idle_copy(now.boot));
        self.prefixes.forget_cold(now.wall, self.fleet.settings());
        self.health
            .retain(|name, _| self.workers.get(name).is_some());
    }
}
