//! The workers that have said Hello to this leader, and those that a person has drained.
//!
//! Only the drains are stored. Each worker says Hello again to the next leader.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use laneway_model::ids::BatchId;
use laneway_model::time::{Boot, Wall};
use laneway_model::{if_set, labels};
use laneway_proto::{Capacity, DrainRecord, Offer, Pulse};

use crate::action::SessionId;
use crate::codec::keys::Key;
use crate::effects::Effects;
use crate::state::{Batch, Holder, Lease, State, Timer};

/// What lanes compete for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    /// The workers of all `laneway run`s share the coordinator's own machine.
    ThisMachine,
    Worker(Arc<str>),
}

pub enum WorkerKind {
    /// It takes the lanes of any submitted batch.
    Standing,
    /// It runs one attempt, in a sandbox that was made for that attempt.
    Sandbox,
    /// It belongs to a `laneway run`, serves only that batch, and keeps a file locked while it
    /// lives.
    Run {
        batch: BatchId,
        lock: String,
        /// True if the `run` is within a lane, which may hold the very room that the worker would
        /// wait for.
        is_nested: bool,
    },
}

pub struct Worker {
    pub name: Arc<str>,
    pub kind: WorkerKind,
    pub identity: Holder,
    /// Counts the streams of the worker's process.
    pub dial: u64,
    pub capacity: Capacity,
    pub labels: Vec<String>,
    pub offers: Vec<Offer>,
    /// Workers that share a loopback interface have the same machine.
    pub machine: String,
    /// `None` while the worker is not connected.
    pub session: Option<SessionId>,
    pub last_heard: Boot,
    pub pulse: Pulse,
    /// True once the worker has been told that it may exit.
    pub is_dismissed: bool,
}

/// A person's word that a worker is to take no more lanes.
#[derive(Clone, Copy)]
pub struct Drain {
    /// When its running lanes are stopped.
    pub deadline: Option<Wall>,
}

impl Worker {
    pub fn is_connected(&self) -> bool {
        self.session.is_some()
    }

    pub fn host(&self) -> Host {
        if self.shares_this_machine() {
            Host::ThisMachine
        } else {
            Host::Worker(self.name.clone())
        }
    }

    pub fn shares_this_machine(&self) -> bool {
        matches!(
            self.kind,
            WorkerKind::Run {
                is_nested: false,
                ..
            }
        )
    }

    pub fn run_lock(&self) -> Option<&str> {
        match &self.kind {
            WorkerKind::Run { lock, .. } => if_set(lock.as_str()),
            WorkerKind::Standing | WorkerKind::Sandbox => None,
        }
    }

    pub fn is_standing(&self) -> bool {
        matches!(self.kind, WorkerKind::Standing)
    }

    pub fn is_a_sandbox(&self) -> bool {
        matches!(self.kind, WorkerKind::Sandbox)
    }

    pub fn serves(&self, batch: &Batch) -> bool {
        match self.kind {
            WorkerKind::Standing => !batch.is_local(),
            WorkerKind::Sandbox => false,
            WorkerKind::Run { batch: own, .. } => own == batch.id(),
        }
    }

    pub fn has_labels(&self, wanted: &[String]) -> bool {
        !self.would_only_pretend(wanted)
            && wanted
                .iter()
                .all(|wanted| labels::meets(&self.labels, wanted))
    }

    /// True if the worker is simulated, and a lane with this `runs_on` is real work.
    pub fn would_only_pretend(&self, wanted: &[String]) -> bool {
        self.labels == [labels::SIMULATED_BY_LOAD] && !labels::asks_for_simulation(wanted)
    }
}

/// A worker's load when all its slots are taken.
const FULL: u64 = 1000;

#[derive(Default)]
pub struct WorkerTable {
    by_name: BTreeMap<Arc<str>, Worker>,
    sessions: BTreeMap<SessionId, Arc<str>>,
    /// The load of each worker that is connected and has a free slot.
    loads: BTreeMap<Arc<str>, u64>,
    /// The same workers, the emptiest first.
    by_load: BTreeSet<(u64, Arc<str>)>,
}

impl WorkerTable {
    pub fn get(&self, name: &str) -> Option<&Worker> {
        self.by_name.get(name)
    }

    pub fn all(&self) -> impl Iterator<Item = &Worker> + Clone {
        self.by_name.values()
    }

    pub fn connected(&self) -> impl Iterator<Item = &Worker> + Clone {
        self.all().filter(|worker| worker.is_connected())
    }

    /// The emptiest worker comes first.
    pub fn with_a_free_slot(&self) -> impl Iterator<Item = &Worker> {
        self.by_load.iter().map(|(_, name)| &self.by_name[name])
    }

    pub fn on(&self, session: SessionId) -> Option<&Worker> {
        self.by_name.get(self.sessions.get(&session)?)
    }

    /// The stream of the worker that holds this lease, if that worker is connected.
    pub fn session_of(&self, lease: &Lease) -> Option<SessionId> {
        self.by_name
            .get(&lease.worker)
            .filter(|worker| lease.is_held_from(&worker.identity.home))?
            .session
    }
}

impl State {
    pub(crate) fn workers(&self) -> &WorkerTable {
        &self.workers
    }

    pub(crate) fn drains(&self) -> &BTreeMap<Arc<str>, Drain> {
        &self.drains
    }

    pub(crate) fn is_draining(&self, worker: &Worker) -> bool {
        worker.pulse.draining || worker.is_dismissed || self.drains.contains_key(&worker.name)
    }

    /// How full the worker's slots are, in thousandths.
    pub(crate) fn load_of(&self, worker: &Worker) -> u64 {
        u64::from(self.leases.usage(&worker.name).slots()) * FULL
            / u64::from(worker.capacity.slots.max(1))
    }

    /// Adds a worker that has connected. An earlier worker of its name must have been disconnected.
    pub(crate) fn add_worker(&mut self, worker: Worker) {
        let name = worker.name.clone();
        self.workers
            .sessions
            .extend(worker.session.map(|session| (session, name.clone())));
        self.workers.by_name.insert(name.clone(), worker);
        self.connection_has_changed(&name);
    }

    /// Takes a worker's heartbeat.
    pub(crate) fn hear(&mut self, name: &Arc<str>, pulse: Pulse, offers: Vec<Offer>, now: Boot) {
        let worker = self
            .workers
            .by_name
            .get_mut(name)
            .expect("the caller found it");
        if worker.offers != offers
            || (Pulse {
                sent: pulse.sent,
                ..worker.pulse
            }) != pulse
        {
            self.scheduling.request_pass();
        }
        worker.pulse = pulse;
        worker.offers = offers;
        worker.last_heard = now;
        self.set_silence_timer(name);
    }

    pub(crate) fn dismiss(&mut self, name: &str) {
        self.workers
            .by_name
            .get_mut(name)
            .expect("the caller found it")
            .is_dismissed = true;
    }

    /// The worker keeps its leases until they run out. It sends its requests for money again when
    /// it is back.
    pub(crate) fn disconnect(&mut self, name: &Arc<str>) {
        let worker = self
            .workers
            .by_name
            .get_mut(name)
            .expect("the caller found it");
        if let Some(session) = worker.session.take() {
            self.workers.sessions.remove(&session);
        }
        for fence in self.leases.fences_of(name) {
            self.set_ask(fence, None);
        }
        self.connection_has_changed(name);
    }

    /// Forgets a worker that is not connected. A lane that waited for it may now be larger than
    /// every worker.
    pub(crate) fn forget_worker(&mut self, name: &Arc<str>) {
        self.workers.by_name.remove(name);
        self.timers.cancel(Timer::Worker(name.clone()));
        self.scheduling.request_pass();
    }

    /// `None` lifts the drain, and also gives a sick worker a fresh start.
    pub(crate) fn set_drain(&mut self, name: &Arc<str>, drain: Option<Drain>, out: &mut Effects) {
        if let Some(drain) = drain {
            out.put(
                Key::Drain(name),
                &DrainRecord {
                    deadline: drain.deadline.unwrap_or_default().0,
                },
            );
            self.drains.insert(name.clone(), drain);
        } else {
            out.delete(Key::Drain(name));
            self.drains.remove(name);
            self.health.remove(name);
        }
        self.scheduling.request_pass();
    }

    pub(super) fn excuse_silence(&mut self, gap: Duration, now: Boot) {
        for name in Vec::from_iter(self.workers.by_name.keys().cloned()) {
            let worker = self
                .workers
                .by_name
                .get_mut(&name)
                .expect("it was just listed");
            worker.last_heard = now.min(worker.last_heard + gap);
            self.set_silence_timer(&name);
        }
    }

    fn connection_has_changed(&mut self, name: &Arc<str>) {
        self.relist_worker(name);
        self.set_silence_timer(name);
        self.scheduling.request_pass();

        // Whether a lane with `place: auto` is parked depends on the workers.
        self.batches
            .values_mut()
            .filter(|batch| batch.plan().may_go_remote())
            .for_each(Batch::doubt_parking);
    }

    fn set_silence_timer(&mut self, name: &Arc<str>) {
        let worker = &self.workers.by_name[name];
        let ttl = self.config.lease_ttl;
        let allowed = if worker.is_connected() {
            ttl * 4 / 5
        } else {
            ttl * 2
        };
        self.timers.set(
            Timer::Worker(name.clone()),
            worker.last_heard + allowed + Duration::from_micros(1),
        );
    }

    /// Brings the index by load up to date, after a worker has connected or left, or has gained or
    /// lost a lease.
    pub(super) fn relist_worker(&mut self, name: &Arc<str>) {
        if let Some(old) = self.workers.loads.remove(name) {
            self.workers.by_load.remove(&(old, name.clone()));
        }
        if let Some(load) = self
            .workers
            .get(name)
            .and_then(|worker| self.listed_load(worker))
        {
            self.workers.loads.insert(name.clone(), load);
            self.workers.by_load.insert((load, name.clone()));
        }
    }

    fn listed_load(&self, worker: &Worker) -> Option<u64> {
        let load = self.load_of(worker);
        (worker.is_connected() && load < FULL).then_some(load)
    }

    pub(super) fn check_workers(&self) {
        let by_load = self
            .workers
            .all()
            .filter_map(|worker| Some((self.listed_load(worker)?, worker.name.clone())));
        assert_eq!(
            self.workers.by_load,
            by_load.collect(),
            "the workers by load"
        );

        let sessions = self
            .workers
            .all()
            .filter_map(|worker| Some((worker.session?, worker.name.clone())));
        assert_eq!(
            self.workers.sessions,
            sessions.collect(),
            "the workers by session"
        );
    }
}
