//! Decodes the records of a store or of an archive.

use std::collections::BTreeMap;

use bytes::Bytes;
use laneway_model::ids::{BatchId, LaneIndex};
use laneway_model::if_set;
use laneway_model::time::Wall;
use laneway_proto::{
    BatchRecord, DrainRecord, HistoryRecord, HoldRecord, LaneRecord, LeaseRecord, NumbersRecord,
    Record, SandboxRecord,
};
use prost::Message;

use crate::codec::keys::Key;
use crate::state::{Drain, FleetFacts, Lease};

#[derive(Debug, thiserror::Error)]
#[error("the record `{key}` is damaged: {cause}")]
pub struct Damage {
    key: String,
    cause: String,
}

impl Damage {
    pub(crate) fn new(key: impl ToString, cause: impl ToString) -> Self {
        Self {
            key: key.to_string(),
            cause: cause.to_string(),
        }
    }
}

/// Records, decoded and sorted by kind.
#[derive(Default)]
pub struct Records {
    pub headers: BTreeMap<BatchId, BatchRecord>,
    /// By batch, revision and number.
    pub chunks: BTreeMap<(BatchId, u64, u32), Bytes>,
    pub lanes: BTreeMap<BatchId, Vec<(LaneIndex, Box<LaneRecord>)>>,
    pub leases: BTreeMap<BatchId, Vec<Lease>>,
    pub archived: BTreeMap<BatchId, HistoryRecord>,
    /// The layers beneath the batches that have been reopened, by version.
    pub layers: BTreeMap<u64, Bytes>,
    pub sandboxes: Vec<SandboxRecord>,
    pub fleet_facts: FleetFacts,
}

fn decode<M: Message + Default>(record: &Record) -> Result<M, Damage> {
    M::decode(&record.value[..]).map_err(|error| Damage::new(&record.key, error))
}

impl Records {
    pub fn decode(records: Vec<Record>) -> Result<Self, Damage> {
        let mut sorted = Self::default();
        for record in records {
            if let Some(key) = Key::parse(&record.key) {
                sorted.add(key, &record)?;
            }
        }
        Ok(sorted)
    }

    fn add(&mut self, key: Key<'_>, record: &Record) -> Result<(), Damage> {
        let facts = &mut self.fleet_facts;
        match key {
            Key::Batch(id) => {
                let header: BatchRecord = decode(record)?;
                if header.id != id.0 {
                    return Err(Damage::new(key, "it is the header of another batch"));
                }
                self.headers.insert(id, header);
            }
            Key::Spec(id, revision, chunk) => {
                _ = self
                    .chunks
                    .insert((id, revision, chunk), record.value.clone())
            }
            Key::Lane(id, lane) => self
                .lanes
                .entry(id)
                .or_default()
                .push((lane, decode(record)?)),
            Key::Lease(_) => {
                let lease = Lease::from(decode::<LeaseRecord>(record)?);
                self.leases.entry(lease.batch).or_default().push(lease);
            }
            Key::Sandbox(_) => self.sandboxes.push(decode(record)?),
            Key::Queue(id) => _ = facts.queues.insert(id, decode(record)?),
            Key::History(id) => _ = self.archived.insert(id, decode(record)?),
            Key::Layer(version) => _ = self.layers.insert(version, record.value.clone()),
            Key::Drain(worker) => {
                let deadline = if_set(Wall(decode::<DrainRecord>(record)?.deadline));
                facts.drains.insert(worker.into(), Drain { deadline });
            }
            Key::Numbers => facts.number_ceiling = decode::<NumbersRecord>(record)?.ceiling,
            Key::Fleet => facts.fleet = Some(decode(record)?),
            Key::Controls => facts.controls = decode(record)?,
            Key::Hold(account) => {
                _ = facts
                    .holds
                    .insert(account.into(), decode::<HoldRecord>(record)?.into())
            }
            Key::Account(account) => _ = facts.accounts.insert(account.into(), decode(record)?),
            Key::Ledger(day, scope) => facts
                .days
                .entry(day)
                .or_default()
                .set(scope.into(), decode(record)?),
            Key::Format | Key::Commits | Key::Restoring | Key::Peers => {}
        }
        Ok(())
    }

    /// Takes out the chunks of one batch.
    pub fn take_chunks(&mut self, id: BatchId) -> BTreeMap<(BatchId, u64, u32), Bytes> {
        self.chunks
            .extract_if((id, 0, 0)..=(id, u64::MAX, u32::MAX), |_, _| true)
            .collect()
    }

    pub fn has_chunks(&self, id: BatchId) -> bool {
        self.chunks
            .range((id, 0, 0)..=(id, u64::MAX, u32::MAX))
            .next()
            .is_some()
    }
}
