//! Puts a batch together from its records in the store and its layers in the blob store.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use laneway_model::ids::{BatchId, LaneIndex};
use laneway_proto::{Archive, BatchRecord, LaneRecord, PlanAmendment, Record, Revision};
use prost::Message;

use crate::codec::keys::{self, Key};
use crate::codec::records::{Damage, Records};
use crate::state::Plan;

/// All that is stored of one batch, apart from its leases.
pub struct StoredBatch {
    pub(crate) header: BatchRecord,
    pub(crate) plan: Arc<Plan>,
    /// The lanes' records, by position.
    pub(crate) lanes: Vec<Option<Box<LaneRecord>>>,
    pub(crate) unarchived: Unarchived,
}

/// What the store has of a batch and its archive has not. This makes the archive's next layer.
#[derive(Default)]
pub struct Unarchived {
    pub chunks: Vec<Record>,
    /// The lanes whose records have changed. It is not kept for a batch that has no layer yet.
    pub lanes: BTreeSet<LaneIndex>,
}

/// Where a batch's archive is in the blob store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArchiveName {
    pub uid: String,
    /// The versions of its layers, oldest first.
    pub layers: Vec<u64>,
}

/// The archives that lie beneath these records. [`crate::load`] needs each of their layers, as a
/// record with the key [`Key::Layer`].
pub fn archives_beneath(records: &[Record]) -> impl Iterator<Item = ArchiveName> {
    records
        .iter()
        .filter(|record| matches!(Key::parse(&record.key), Some(Key::Batch(_))))
        .filter_map(|record| BatchRecord::decode(&record.value[..]).ok())
        .filter(|header| !header.layers.is_empty())
        .map(|header| ArchiveName {
            uid: header.uid,
            layers: header.layers,
        })
}

impl StoredBatch {
    /// Takes the layers oldest first. This takes time in proportion to the batch, so the shell
    /// calls it off the core's task.
    pub fn from_archive(layers: Vec<Bytes>) -> Result<Self, Damage> {
        let mut beneath = Records::of_layers(layers)?;
        let (_, header) = beneath
            .headers
            .pop_first()
            .ok_or_else(|| Damage::new("archive", "it holds no batch"))?;
        Records::default().take_batch(header, beneath)
    }
}

impl Records {
    fn of_layers(layers: Vec<Bytes>) -> Result<Self, Damage> {
        let mut records = Vec::new();
        for layer in layers {
            let archive = Archive::decode(layer).map_err(|error| Damage::new("archive", error))?;
            records.extend(archive.records);
        }
        Self::decode(records)
    }

    /// Takes out and decodes the layers that this header names.
    pub fn take_layers(&mut self, header: &BatchRecord) -> Result<Self, Damage> {
        let layers = header.layers.iter().map(|version| {
            let missing = || {
                Damage::new(
                    format!("batches/{}/archive-{version}", header.uid),
                    "the blob store lacks it, so put it back if you can",
                )
            };
            self.layers.remove(version).ok_or_else(missing)
        });
        Self::of_layers(layers.collect::<Result<_, _>>()?)
    }

    /// Takes out the chunks and the lanes' records that belong to this header, and lays them over
    /// those of its layers.
    pub fn take_batch(
        &mut self,
        header: BatchRecord,
        mut beneath: Self,
    ) -> Result<StoredBatch, Damage> {
        let id = BatchId(header.id);
        let damage = |cause: String| Damage::new(keys::specs_prefix(id), cause);
        let mut unarchived = Unarchived::default();
        let mut take = |revision: Revision| {
            if self.chunks.contains_key(&(id, revision.number, 0)) {
                let (whole, chunks) = self.take_revision(id, revision)?;
                unarchived.chunks.extend(chunks);
                Ok(whole)
            } else {
                beneath.take_revision(id, revision).map(|(whole, _)| whole)
            }
        };

        let submitted = take(Revision {
            number: header.revision,
            chunks: header.chunks,
        })?;
        let mut amendments = Vec::new();
        let mut next = header.last_amendment;
        while let Some(revision) = next {
            let amendment = PlanAmendment::decode(take(revision)?)
                .map_err(|error| damage(error.to_string()))?;
            next = amendment.previous;
            amendments.push(amendment);
        }
        let plan = Plan::decode(submitted, amendments.into_iter().rev()).map_err(damage)?;

        let on_top = self.lanes.remove(&id).unwrap_or_default();
        if !header.layers.is_empty() {
            unarchived.lanes.extend(on_top.iter().map(|(lane, _)| lane));
        }
        let mut lanes = vec![None; plan.lane_count()];
        for (lane, record) in beneath
            .lanes
            .remove(&id)
            .into_iter()
            .flatten()
            .chain(on_top)
        {
            let unknown = || Damage::new(Key::Lane(id, lane), "the batch has no such lane");
            *lanes.get_mut(lane.as_usize()).ok_or_else(unknown)? = Some(record);
        }
        Ok(StoredBatch {
            header,
            plan: Arc::new(plan),
            lanes,
            unarchived,
        })
    }

    /// Joins a revision's chunks. The records that come with the whole share its memory.
    fn take_revision(
        &mut self,
        id: BatchId,
        revision: Revision,
    ) -> Result<(Bytes, Vec<Record>), Damage> {
        let mut whole = Vec::new();
        let mut parts = Vec::new();
        for chunk in 0..revision.chunks {
            let key = Key::Spec(id, revision.number, chunk);
            let bytes = self
                .chunks
                .remove(&(id, revision.number, chunk))
                .ok_or_else(|| Damage::new(key, "it is missing"))?;
            parts.push((key, whole.len()..whole.len() + bytes.len()));
            whole.extend_from_slice(&bytes);
        }

        let whole = Bytes::from(whole);
        let records = parts.into_iter().map(|(key, range)| Record {
            key: key.to_string(),
            value: whole.slice(range),
        });
        let records = records.collect();
        Ok((whole, records))
    }
}
