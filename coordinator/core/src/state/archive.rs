//! Finished batches that have moved to the blob store.

use std::collections::BTreeMap;

use laneway_model::ids::BatchId;
use laneway_model::time::{Boot, Now, Wall};
use laneway_proto::{BatchRecord, HistoryRecord};

use crate::action::Refusal;
use crate::codec::keys::Key;
use crate::codec::stored_batch::{ArchiveName, StoredBatch};
use crate::effects::Effects;
use crate::state::{Batch, FleetFacts, State, settings_of};

/// Where a batch that is in memory is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArchiveState {
    Stored,
    /// The batch is stored, and on its way to the blob store as well. Any change calls that off.
    Archiving {
        version: u64,
        since: Boot,
    },
    /// The batch is in the blob store alone, and this is a copy that was read from there.
    Archived,
    /// The batch is past the retention time, and can no longer be found.
    Purging {
        since: Boot,
    },
}

/// What the store keeps of an archived batch: enough to list it, and to find its archive.
pub struct ArchivedBatch {
    record: HistoryRecord,
    /// When the shell was last asked to remove the batch from the blob store.
    purging_since: Option<Boot>,
    /// Why the batch is set aside, if it is.
    damage: Option<String>,
}

impl ArchivedBatch {
    pub fn record(&self) -> &HistoryRecord {
        &self.record
    }

    pub fn header(&self) -> &BatchRecord {
        self.record
            .batch
            .as_ref()
            .expect("it was checked when it was loaded")
    }

    pub fn finished_at(&self) -> Wall {
        Wall(self.record.finished_at)
    }

    /// True if it can no longer be found, and only waits for the blob store to remove it.
    pub fn is_gone(&self) -> bool {
        self.purging_since.is_some() || self.record.is_deleted
    }

    pub fn purging_since(&self) -> Option<Boot> {
        self.purging_since
    }

    pub fn damage(&self) -> Option<&str> {
        self.damage.as_deref()
    }

    /// `None` if the batch is set aside, since its archive is then not the whole of it.
    pub fn archive(&self) -> Option<ArchiveName> {
        let header = self.header();
        self.damage.is_none().then(|| ArchiveName {
            uid: header.uid.clone(),
            layers: [&header.layers[..], &[self.record.version]].concat(),
        })
    }

    pub fn refusal(&self) -> Refusal {
        let set_aside = || Refusal::Conflict(self.damage.clone().unwrap_or_default());
        self.archive().map_or_else(set_aside, Refusal::Archived)
    }
}

impl State {
    pub(crate) fn archived(&self) -> &BTreeMap<BatchId, ArchivedBatch> {
        &self.archived
    }

    /// Adds a batch that was loaded as archived, or set aside for this damage. The record must have
    /// its header.
    pub(crate) fn add_archived(&mut self, record: HistoryRecord, damage: Option<String>) {
        let archived = ArchivedBatch {
            record,
            purging_since: None,
            damage,
        };
        if !archived.record.is_deleted {
            self.directory.add(archived.header());
        }
        self.archived
            .insert(BatchId(archived.header().id), archived);
    }

    /// Replaces a finished batch's records by a summary, now that the blob store has this version
    /// of its archive.
    pub(crate) fn finish_archiving(&mut self, id: BatchId, version: u64, out: &mut Effects) {
        let batch = self.batch(id);
        let header = BatchRecord {
            receipts: Vec::new(),
            strikes: Vec::new(),
            spells: Vec::new(),
            filed: None,
            ..batch.header().clone()
        };
        let record = HistoryRecord {
            batch: Some(header),
            finished_at: batch
                .finished_at()
                .expect("it has not changed since it finished")
                .0,
            version,
            counts: batch.counts().to_wire(),
            cost: batch.cost().if_any(),
            cached: batch.cache_hits(),
            dismissed: batch.dismissed(),
            inbox_since: batch.inbox().min().map_or(0, |(since, _)| since.0),
            is_deleted: false,
        };

        out.put(Key::History(id), &record);
        self.archived.insert(
            id,
            ArchivedBatch {
                record,
                purging_since: None,
                damage: None,
            },
        );
        self.remove_batch(id, out);
    }

    /// A state in which to look at an archive, away from the leader's own.
    pub(crate) fn with_only(stored: StoredBatch, now: Now) -> Self {
        let mut state = Self::new(Default::default(), 0, false, FleetFacts::default(), now);
        state.add_archived_copy(stored, now);
        state
    }

    /// Keeps a copy of an archived batch in memory for a while.
    pub(crate) fn add_archived_copy(&mut self, stored: StoredBatch, now: Now) {
        let policy = self.fleet_policy(&settings_of(&stored.header).owner);
        let mut batch = Batch::new(stored, policy, [], now);
        batch.set_archive_state(ArchiveState::Archived);
        batch.begin_pass();
        self.batches.insert(batch.id(), batch);
    }

    /// Puts an archived batch, whose copy is in memory, back in the store's care so that it can
    /// change. Does nothing to any other batch.
    pub(crate) fn reopen(&mut self, id: BatchId, out: &mut Effects) {
        if self.batch(id).archive_state() != ArchiveState::Archived {
            return;
        }
        out.end_transition();
        self.batch_mut(id).reopen(out);
        self.archived.remove(&id);
        out.delete(Key::History(id));
        out.end_transition();
    }

    /// From here on the batch cannot be found. Its records stay until the blob store has removed
    /// its blobs.
    pub(crate) fn begin_purging(&mut self, id: BatchId, now: Boot) {
        if let Some(archived) = self.archived.get_mut(&id) {
            archived.purging_since = Some(now);
            self.directory.remove(archived.header());
            self.batches.remove(&id);
        } else if let Some(batch) = self.batches.get_mut(&id) {
            batch.set_archive_state(ArchiveState::Purging { since: now });
            self.directory.remove(batch.header());
        }
    }

    /// Begins to purge a batch, in a way that a successor finishes.
    pub(crate) fn delete_batch(&mut self, id: BatchId, now: Boot, out: &mut Effects) {
        let record = HistoryRecord {
            batch: Some(self.header(id).clone()),
            is_deleted: true,
            ..HistoryRecord::default()
        };
        out.put(Key::History(id), &record);
        self.remove_batch(id, out);
        self.add_archived(record, None);
        self.begin_purging(id, now);
    }

    pub(crate) fn finish_purging(&mut self, id: BatchId, out: &mut Effects) {
        if self
            .archived
            .get(&id)
            .is_some_and(|archived| archived.purging_since.is_some())
        {
            self.archived.remove(&id);
            out.delete(Key::History(id));
        } else if self.batches.get(&id).is_some_and(Batch::is_being_purged) {
            self.remove_batch(id, out);
        }
    }
}
