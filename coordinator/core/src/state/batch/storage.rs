//! How a batch's plan is laid out in the store and in its archive.

use std::sync::Arc;

use bytes::Bytes;
use laneway_model::ids::{BatchId, LaneIndex};
use laneway_model::time::{Boot, Now};
use laneway_proto::{Archive, BatchRecord, LaneRecord, PlanAmendment, Record};
use prost::Message;

use crate::codec::keys::{self, Key};
use crate::codec::records::StoredBatch;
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
        write_plan(&mut header, &plan, revision, out);
        Self {
            header,
            lanes: vec![None; plan.lane_count()],
            plan,
        }
    }
}

/// Each chunk is a transition of its own.
fn write_plan(header: &mut BatchRecord, plan: &Plan, revision: u64, out: &mut Effects) {
    let encoded = plan.encode();
    header.revision = revision;
    header.chunks = 0;
    for chunk in encoded.chunks(CHUNK_BYTES) {
        let key = Key::Spec(BatchId(header.id), revision, header.chunks);
        out.write(Write::Put(key.to_string(), encoded.slice_ref(chunk)));
        out.end_transition();
        header.chunks += 1;
    }
}

impl Batch {
    /// Makes and stores an amendment. Its chunks take transitions of their own, so the caller must
    /// have written nothing yet.
    pub fn amend(
        &mut self,
        amendment: PlanAmendment,
        revision: u64,
        finishing: Option<LaneIndex>,
        now: Now,
        out: &mut Effects,
    ) {
        self.take_amendment(&amendment, finishing, now.wall);
        let old_revision = self.header.revision;
        write_plan(&mut self.header, &self.plan, revision, out);
        out.write(Write::DeletePrefix(keys::revision_prefix(
            self.id(),
            old_revision,
        )));
        self.edit_header(now, out, |_| {});
    }

    /// Begins to move the batch to the blob store, and returns what is to be put there.
    pub fn begin_archiving(&mut self, version: u64, now: Boot) -> Bytes {
        self.archive_state = ArchiveState::Archiving {
            version,
            since: now,
        };

        let record = |key: Key<'_>, value: Bytes| Record {
            key: key.to_string(),
            value,
        };
        let header = BatchRecord {
            chunks: 1,
            ..self.header.clone()
        };
        let mut records = vec![
            record(Key::Batch(self.id()), header.encode_to_vec().into()),
            record(Key::Spec(self.id(), header.revision, 0), self.plan.encode()),
        ];
        records.extend(
            self.lane_records()
                .map(|(key, lane)| record(key, lane.encode_to_vec().into())),
        );
        Archive { records }.encode_to_vec().into()
    }

    pub(in crate::state) fn store_whole(&mut self, revision: u64, out: &mut Effects) {
        write_plan(&mut self.header, &self.plan, revision, out);
        for (key, record) in self.lane_records() {
            out.put(key, record);
            out.end_transition();
        }
        self.archive_state = ArchiveState::Stored;
        out.put(Key::Batch(self.id()), &self.header);
    }

    pub(in crate::state) fn set_archive_state(&mut self, state: ArchiveState) {
        self.archive_state = state;
    }

    fn lane_records(&self) -> impl Iterator<Item = (Key<'static>, &LaneRecord)> {
        self.plan
            .all()
            .filter_map(|lane| Some((Key::Lane(self.id(), lane), self.lane(lane).record()?)))
    }
}
