//! How a batch's plan is laid out in the store and in its archive. Nothing of a plan is ever
//! written twice to either.

use std::sync::Arc;

use bytes::Bytes;
use laneway_model::ids::{BatchId, LaneIndex};
use laneway_model::time::{Boot, Now};
use laneway_proto::{Archive, BatchRecord, PlanAmendment, Record, Revision};
use prost::Message;

use crate::codec::keys::Key;
use crate::codec::stored_batch::{StoredBatch, Unarchived};
use crate::effects::{Effects, Write};
use crate::state::{ArchiveState, Batch, Plan};

/// The size of one value of a plan, which is well within what etcd takes in one request.
const CHUNK_BYTES: usize = 512 * 1024;

impl StoredBatch {
    /// Writes the lanes of a new batch. They count once its header, which the caller stores, names
    /// them.
    pub(crate) fn submit(
        mut header: BatchRecord,
        plan: Arc<Plan>,
        revision: u64,
        out: &mut Effects,
    ) -> Self {
        let mut unarchived = Unarchived::default();
        header.revision = revision;
        header.chunks = unarchived
            .write(BatchId(header.id), revision, plan.submitted(), out)
            .chunks;
        Self {
            header,
            lanes: vec![None; plan.lane_count()],
            plan,
            unarchived,
        }
    }
}

impl Unarchived {
    /// Stores a revision. Each chunk is a transition of its own.
    pub(super) fn write(
        &mut self,
        id: BatchId,
        number: u64,
        encoded: Bytes,
        out: &mut Effects,
    ) -> Revision {
        let mut chunks = 0;
        for chunk in encoded.chunks(CHUNK_BYTES) {
            let key = Key::Spec(id, number, chunks).to_string();
            let value = encoded.slice_ref(chunk);
            out.write(Write::Put(key.clone(), value.clone()));
            out.end_transition();
            self.chunks.push(Record { key, value });
            chunks += 1;
        }
        Revision { number, chunks }
    }
}

impl Batch {
    /// Makes and stores an amendment. Its chunks take transitions of their own, so the caller must
    /// have written nothing yet.
    pub fn amend(
        &mut self,
        mut amendment: PlanAmendment,
        revision: u64,
        finishing: Option<LaneIndex>,
        now: Now,
        out: &mut Effects,
    ) {
        self.take_amendment(&amendment, finishing, now.wall);
        amendment.previous = self.header.last_amendment;
        let stored =
            self.unarchived
                .write(self.id(), revision, amendment.encode_to_vec().into(), out);
        self.edit_header(now, out, |header| header.last_amendment = Some(stored));
    }

    /// Begins to move the batch to the blob store, and returns the layer that is to be put there.
    pub fn begin_archiving(&mut self, version: u64, now: Boot) -> Bytes {
        self.archive_state = ArchiveState::Archiving {
            version,
            since: now,
        };

        let record = |key: Key<'_>, value: Vec<u8>| Record {
            key: key.to_string(),
            value: value.into(),
        };
        let mut records = vec![record(Key::Batch(self.id()), self.header.encode_to_vec())];
        records.extend_from_slice(&self.unarchived.chunks);

        let lanes: Vec<_> = match self.header.layers[..] {
            [] => self.plan.all().collect(),
            _ => self.unarchived.lanes.iter().copied().collect(),
        };
        records.extend(lanes.into_iter().filter_map(|lane| {
            Some(record(
                Key::Lane(self.id(), lane),
                self.lane(lane).record()?.encode_to_vec(),
            ))
        }));
        Archive { records }.encode_to_vec().into()
    }

    /// Stores the header of an archived batch, which then lies on its archive's layers.
    pub(in crate::state) fn reopen(&mut self, out: &mut Effects) {
        self.archive_state = ArchiveState::Stored;
        out.put(Key::Batch(self.id()), &self.header);
    }

    pub(super) fn mark_unarchived(&mut self, lane: LaneIndex) {
        if !self.header.layers.is_empty() {
            self.unarchived.lanes.insert(lane);
        }
    }

    pub(in crate::state) fn set_archive_state(&mut self, state: ArchiveState) {
        self.archive_state = state;
    }
}
