//! What clients see of the workers.

use std::collections::BTreeSet;
use std::sync::Arc;

use laneway_proto as wire;
use laneway_proto::{Capacity, WorkerView};

use crate::rules::placement;
use crate::state::{State, Worker, WorkerKind};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WorkerCondition {
    Ready,
    ShortOfMemory,
    Sick,
    Draining,
    Drained,
    Unreachable,
    Sandbox,
}

impl WorkerCondition {
    pub fn word(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::ShortOfMemory => "short_of_memory",
            Self::Sick => "sick",
            Self::Draining => "draining",
            Self::Drained => "drained",
            Self::Unreachable => "unreachable",
            Self::Sandbox => "sandbox",
        }
    }
}

/// The workers that are connected or lately were, that hold a lease, or that are marked as drained.
pub fn names(state: &State) -> BTreeSet<Arc<str>> {
    let known = state.workers().all().map(|worker| &worker.name);
    known
        .chain(state.leases().workers())
        .chain(state.drains().keys())
        .cloned()
        .collect()
}

pub fn all(state: &State) -> wire::Workers {
    wire::Workers {
        workers: names(state).iter().map(|name| one(state, name)).collect(),
    }
}

/// The workers that could take a submitted batch's lanes.
pub fn usable(state: &State) -> Vec<WorkerView> {
    let is_in_use = |worker: &&Worker| {
        matches!(
            condition(state, &worker.name),
            WorkerCondition::Ready | WorkerCondition::ShortOfMemory
        )
    };
    state
        .workers()
        .all()
        .filter(|worker| worker.is_standing())
        .filter(is_in_use)
        .map(|worker| one(state, &worker.name))
        .collect()
}

pub fn condition(state: &State, name: &str) -> WorkerCondition {
    let known = state.workers().get(name);
    if state.sandboxes().named(name).is_some() || known.is_some_and(Worker::is_a_sandbox) {
        return WorkerCondition::Sandbox;
    }
    match known.filter(|worker| worker.is_connected()) {
        None => WorkerCondition::Unreachable,
        Some(worker) if state.is_draining(worker) && state.leases().usage(name).slots() > 0 => {
            WorkerCondition::Draining
        }
        Some(worker) if state.is_draining(worker) => WorkerCondition::Drained,
        Some(worker) if placement::is_sick(state, worker) => WorkerCondition::Sick,
        Some(worker) if worker.pulse.short_of_memory => WorkerCondition::ShortOfMemory,
        Some(_) => WorkerCondition::Ready,
    }
}

pub fn one(state: &State, name: &str) -> WorkerView {
    let known = state.workers().get(name);
    let used = state.leases().usage(name);
    WorkerView {
        name: name.into(),
        state: condition(state, name).word().into(),
        capacity: known.map(|worker| worker.capacity),
        used: Some(Capacity {
            heavy: 0,
            commands: used.commands,
            slots: used.slots(),
            cpus: used.cpus,
            memory: used.memory,
        }),
        labels: known
            .map(|worker| worker.labels.clone())
            .unwrap_or_default(),
        offers: known
            .map(|worker| worker.offers.clone())
            .unwrap_or_default(),
        local: known.is_some_and(|worker| matches!(worker.kind, WorkerKind::Run { .. })),
        host: known
            .map(|worker| worker.machine.clone())
            .unwrap_or_default(),
    }
}
