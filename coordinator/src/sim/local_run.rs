//! `laneway run`: each local batch has a worker of its own, which holds a lock while it lives.

use std::sync::Arc;

use laneway_model::ids::BatchId;

use super::coordinator;
use super::faults::Fault;
use super::files::BatchFile;
use super::worker::Worker;
use super::world::{Event, MS, SECOND, World};

/// What the worker of a `run` serves.
#[derive(Clone)]
pub struct LocalRun {
    pub batch: BatchId,
    /// The batch's name, without the number of the run.
    pub name: String,
}

impl LocalRun {
    pub fn worker_name(&self) -> String {
        format!("run-{}", self.batch.0)
    }

    pub fn lock(&self) -> String {
        format!("/{}.lock", self.worker_name())
    }
}

impl World {
    fn workers_of_runs(&self, is_meant: impl Fn(&LocalRun) -> bool) -> Vec<usize> {
        (0..self.workers.len())
            .filter(|&node| self.workers[node].run.as_ref().is_some_and(&is_meant))
            .collect()
    }

    /// Gives a worker to each local batch that has none yet.
    pub fn start_new_runs(&mut self) {
        for run in self.checker.local_runs() {
            if !self.workers_of_runs(|it| it.batch == run.batch).is_empty() {
                continue;
            }
            let node = self.workers.len();
            let mut worker = Worker::new(self.coordinators[0].clock, self.rng.u32(1..=4));
            worker.run = Some(run);
            self.workers.push(worker);
            self.start_worker(node);
            self.after(0, Event::Machine(node));
        }
    }

    /// The person kills the `run` of this file, with its lanes, to type it again.
    pub fn kill_run(&mut self, file: &BatchFile) {
        for node in self.workers_of_runs(|run| run.name == file.settings.name) {
            self.crash_worker(node);
        }
    }

    pub fn restart_run(&mut self, file: &BatchFile) {
        for node in self.workers_of_runs(|run| run.name == file.settings.name) {
            self.start_worker(node);
        }
    }

    /// A `run` ends when its batch has nothing more to start. A retry may yet give the batch work
    /// that only this worker can do, so the worker comes back to look.
    pub fn end_run(&mut self, node: usize) {
        self.crash_worker(node);
        self.after(8 * SECOND, Event::Fault(Fault::StartWorker(node)));
    }

    /// As the shell does, this says nothing while some process holds the lock.
    pub fn probe_lock(&mut self, node: usize, lock: &str, worker: Arc<str>, incarnation: u64) {
        let holders = self.workers_of_runs(|run| run.lock() == lock);
        if holders.iter().all(|&holder| !self.workers[holder].is_up()) {
            self.checker.saw("the lock of a run was found free");
            let delay = self.rng.u64(..500 * MS);
            let event = coordinator::Event::LockFree(worker, incarnation);
            self.post(node, delay, event);
        }
    }
}
