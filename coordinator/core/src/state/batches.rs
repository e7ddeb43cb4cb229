//! The batches that the leader knows of, in memory or archived.

use std::collections::BTreeMap;

use laneway_model::ids::BatchId;
use laneway_model::time::Now;
use laneway_proto::BatchRecord;

use crate::action::{Asker, Refusal};
use crate::codec::keys::{self, Key};
use crate::codec::stored_batch::StoredBatch;
use crate::effects::{Effects, Write};
use crate::state::{Batch, Directory, Lease, State, settings_of};

impl State {
    /// Panics unless the batch is in memory, as is any batch that has a lease or has just been
    /// found.
    pub(crate) fn batch(&self, id: BatchId) -> &Batch {
        &self.batches[&id]
    }

    pub(crate) fn batch_mut(&mut self, id: BatchId) -> &mut Batch {
        self.batches
            .get_mut(&id)
            .expect("the caller holds a lease of the batch, or has just found it")
    }

    pub(crate) fn batches(&self) -> &BTreeMap<BatchId, Batch> {
        &self.batches
    }

    pub(crate) fn batches_mut(&mut self) -> impl Iterator<Item = &mut Batch> {
        self.batches.values_mut()
    }

    pub(crate) fn directory(&self) -> &Directory {
        &self.directory
    }

    /// Finds `nightly@3`, or the latest run of `nightly`.
    pub(crate) fn find(&self, asker: &Asker, name: &str) -> Result<&Batch, Refusal> {
        self.in_memory(self.directory.find(asker, name)?)
    }

    /// For a batch that is only in the blob store, the refusal has the shell fetch it.
    pub(crate) fn in_memory(&self, id: BatchId) -> Result<&Batch, Refusal> {
        self.batches
            .get(&id)
            .ok_or_else(|| self.archived[&id].refusal())
    }

    pub(crate) fn header(&self, id: BatchId) -> &BatchRecord {
        self.batches
            .get(&id)
            .map_or_else(|| self.archived[&id].header(), Batch::header)
    }

    /// Adds a batch that has just been submitted or loaded, with the leases that its lanes hold.
    pub(crate) fn add_batch(&mut self, stored: StoredBatch, leases: Vec<Lease>, now: Now) {
        let policy = self.fleet_policy(&settings_of(&stored.header).owner);
        let tenancies = leases
            .iter()
            .filter_map(|lease| Some((lease.lane, lease.tenancy()?)));
        let batch = Batch::new(stored, policy, tenancies, now);

        self.directory.add(batch.header());
        self.batches.insert(batch.id(), batch);
        self.scheduling.request_pass();
        for lease in leases {
            self.insert_lease(lease, now.boot);
        }
    }

    /// Removes a batch and its records from the store.
    pub(super) fn remove_batch(&mut self, id: BatchId, out: &mut Effects) {
        self.batches.remove(&id);
        out.delete(Key::Batch(id));
        out.write(Write::DeletePrefix(keys::specs_prefix(id)));
        out.write(Write::DeletePrefix(keys::lanes_prefix(id)));
    }
}
