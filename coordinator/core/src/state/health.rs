//! The recent errors on each worker, and whether they have taken it out of use.
//!
//! None of this is stored. A new leader finds out again, at the cost of a few relaunches.

use std::sync::Arc;

use laneway_model::ids::{BatchId, Fence, LaneIndex};
use laneway_model::time::Wall;

use crate::state::State;

#[derive(Clone)]
pub enum WorkerHealth {
    InUse { errors: Vec<WorkerError> },
    Sick(Sickness),
}

/// An attempt that ended in an error.
#[derive(Clone, Copy)]
pub struct WorkerError {
    pub at: Wall,
    pub batch: BatchId,
    pub lane: LaneIndex,
    pub fence: Fence,
}

#[derive(Clone, Copy)]
pub struct Sickness {
    /// When the worker is tried again.
    pub until: Wall,
    /// The attempts from this fence on are trials.
    pub trials_from: Fence,
    pub failed_trials: u32,
}

impl State {
    pub(crate) fn sickness(&self, worker: &str) -> Option<Sickness> {
        match self.health.get(worker)? {
            WorkerHealth::Sick(sickness) => Some(*sickness),
            WorkerHealth::InUse { .. } => None,
        }
    }

    pub(crate) fn recent_errors(&self, worker: &str) -> &[WorkerError] {
        match self.health.get(worker) {
            Some(WorkerHealth::InUse { errors }) => errors,
            Some(WorkerHealth::Sick(_)) | None => &[],
        }
    }

    pub(crate) fn set_health(&mut self, worker: &Arc<str>, health: WorkerHealth) {
        self.health.insert(worker.clone(), health);
        self.scheduling.request_pass();
    }
}
