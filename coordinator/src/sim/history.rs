//! The purge of batches that are past the retention time.

use laneway_core::Refusal;
use laneway_model::ids::BatchId;

use super::client::{Answer, Request};
use super::coordinator;
use super::world::{SECOND, World};
use crate::blobs::archive_path;

impl World {
    /// Removes the batch's blobs, and tells the coordinator so after a while.
    pub fn purge(&mut self, node: usize, batch: BatchId, uid: &str) {
        let now = self.coordinators[node].clock.read(self.time);
        self.checker.purge_asked(batch, now.wall);

        let folder = format!("batches/{uid}/");
        self.disk.blobs.retain(|path, _| !path.starts_with(&folder));
        let delay = self.rng.u64(..SECOND);
        self.post(node, delay, coordinator::Event::Purged(batch));
    }

    /// True if the core asks for an archive that is gone. A leader that dies during a purge leaves
    /// the summary behind, until the next leader purges the batch again.
    pub fn is_archive_gone(&self, answer: &Result<Answer, Refusal>) -> bool {
        let Err(Refusal::Archived(name)) = answer else {
            return false;
        };
        let uid = &name.uid;
        let is_there = |version: &u64| self.disk.blobs.contains_key(&archive_path(uid, *version));
        let is_gone = !name.layers.iter().all(is_there);
        assert!(
            !is_gone || self.checker.was_asked_to_purge(uid),
            "promise 1: the archive of `{uid}` is lost"
        );
        is_gone
    }

    /// A key is forgotten with its batch. No real client tries for as long as the retention time,
    /// but here that time is seconds, so a client stops once the store has its batch.
    pub fn could_outlive_its_key(&self, request: &Request) -> bool {
        let Request::Submit(file, _) = request else {
            return false;
        };
        self.checker.retention.is_some() && self.checker.has_stored(&file.key)
    }
}
