//! The workers that have said Hello to this leader. None of this is stored: each says it again to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use laneway_model::ids::BatchId;
use laneway_model::labels;
use laneway_model::time::Boot;
use laneway_proto::{Capacity, Offer, Pulse};

use super::batch::Batch;
use super::{SessionId, State, place};

/// What lanes compete for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    /// The workers of all `laneway run`s share the coordinator's own machine.
    ThisMachine,
    Worker(Arc<str>),
}

pub struct Worker {
    pub name: Arc<str>,
    pub home: String,
    pub incarnation: u64,
    pub process: u64,
    pub dial: u64,
    pub capacity: Capacity,
    pub labels: Vec<String>,
    pub offers: Vec<Offer>,
    /// The same for workers that share a loopback interface.
    pub machine: String,
    /// For the worker of a `run`: its one batch, and the file that it keeps locked.
    pub local: Option<(BatchId, String)>,
    pub is_a_sandbox: bool,
    /// Its `run` is within a lane, which may hold the very room that it would wait for.
    pub is_nested: bool,
    pub session: Option<SessionId>,
    pub heard: Boot,
    pub pulse: Pulse,
    pub dismissed: bool,
    /// Its load, while it is among those with a free slot.
    pub listed: Option<u64>,
}

impl Worker {
    pub fn host(&self) -> Host {
        if self.shares_this_machine() { Host::ThisMachine } else { Host::Worker(self.name.clone()) }
    }

    pub fn shares_this_machine(&self) -> bool {
        self.local.is_some() && !self.is_nested
    }

    pub fn lock(&self) -> &str {
        self.local.as_ref().map_or("", |(_, lock)| lock)
    }

    pub fn is_standing(&self) -> bool {
        self.local.is_none() && !self.is_a_sandbox
    }

    pub fn serves(&self, batch: &Batch) -> bool {
        self.local.as_ref().map_or(!batch.is_local() && !self.is_a_sandbox, |(id, _)| *id == batch.id())
    }

    pub fn has_labels(&self, wanted: &[String]) -> bool {
        !self.would_only_pretend(wanted) && wanted.iter().all(|wanted| labels::meets(&self.labels, wanted))
    }

    /// It is simulated, and the lane with this `runs_on` is real work.
    pub fn would_only_pretend(&self, wanted: &[String]) -> bool {
        self.labels == [labels::SIMULATED_BY_LOAD] && !labels::asks_for_simulation(wanted)
    }
}

#[derive(Default)]
pub struct Workers {
    pub by_name: BTreeMap<Arc<str>, Worker>,
    pub sessions: BTreeMap<SessionId, Arc<str>>,
    /// Those that are connected and have a free slot, by their load.
    open: BTreeSet<(u64, Arc<str>)>,
}

/// After a worker has connected or left, or has gained or lost a lease.
pub fn relist(state: &mut State, name: &str) {
    let Some(worker) = state.workers.by_name.get(name) else { return };
    let load = worker.session.map(|_| place::load(state, worker)).filter(|load| *load < 1000);
    let Workers { by_name, open, .. } = &mut state.workers;
    let worker = by_name.get_mut(name).expect("it was just seen");
    std::mem::replace(&mut worker.listed, load)
        .into_iter()
        .for_each(|load| _ = open.remove(&(load, worker.name.clone())));
    open.extend(load.map(|load| (load, worker.name.clone())));
}

impl Workers {
    /// The emptiest first.
    pub fn with_a_free_slot(&self) -> impl Iterator<Item = &Worker> {
        self.open.iter().map(|(_, name)| &self.by_name[name])
    }

    pub fn on(&mut self, session: SessionId) -> Option<&mut Worker> {
        self.by_name.get_mut(self.sessions.get(&session)?)
    }

    pub fn session_of(&self, name: &str, home: &str) -> Option<SessionId> {
        self.by_name.get(name).filter(|worker| worker.home == home)?.session
    }
}
