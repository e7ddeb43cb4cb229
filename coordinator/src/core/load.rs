//! Builds the state from what the store holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use laneway_model::ids::{BatchId, Fence};
use laneway_model::time::Now;
use laneway_proto::{
    BatchRecord, ControlRecord, DrainRecord, FleetSpec, HistoryRecord, LaneRecord, LeaseRecord, NumbersRecord, Record,
    SandboxRecord,
};
use prost::Message;

use super::accounts::Accounts;
use super::batch::{Batch, Facts};
use super::directory::settings_of;
use super::history::{Folded, Recalled};
use super::lane::Tenancy;
use super::leases::Lease;
use super::ledger::Ledger;
use super::state::Numbers;
use super::{Config, Effects, Fleet, Plan, State, controls, given_fleet, sandboxes};
use crate::store::Write;
use crate::store::keys::{self, Key};

#[derive(Debug, thiserror::Error)]
#[error("the record `{key}` is damaged: {cause}")]
pub struct Damage {
    key: String,
    cause: String,
}

impl Damage {
    pub(super) fn new(key: impl ToString, cause: impl ToString) -> Self {
        Self { key: key.to_string(), cause: cause.to_string() }
    }
}

pub struct Loaded {
    pub state: State,
    pub effects: Effects,
    /// Prefixes of chunks that no header names, left by a submit that was cut short. None ever will name them.
    pub litter: Vec<String>,
}

pub fn load(config: Config, term: u64, writable: bool, records: Vec<Record>, now: Now) -> Result<Loaded, Damage> {
    let mut pieces = Pieces::sort(records)?;
    let mut state = State::new(config, term, writable, now);
    state.numbers = Numbers::from_ceiling(pieces.ceiling.max(1));
    state.drains = std::mem::take(&mut pieces.drains);
    (state.accounts, state.ledger) = (std::mem::take(&mut pieces.accounts), std::mem::take(&mut pieces.ledger));
    (state.controls, state.has_fleet) = (std::mem::take(&mut pieces.controls), pieces.fleet.is_some());
    state.fleet = Arc::new(Fleet::new(pieces.fleet.take().unwrap_or_default()));
    state.turn_the_day(now);
    for (id, record) in std::mem::take(&mut pieces.history) {
        state.directory.add(record.batch.as_ref().ok_or_else(|| Damage::new(Key::History(id), "it names no batch"))?);
        state.history.insert(id, Folded { record, purging: None });
    }
    for (id, header) in std::mem::take(&mut pieces.headers) {
        let Recalled { header, plan, records } = pieces.assemble(header)?;
        let mut facts: Vec<Facts> = records.into_iter().map(|record| (record, None)).collect();
        for lease in pieces.leases.remove(&id).unwrap_or_default() {
            let fence = Fence(lease.fence);
            let free = facts.get_mut(lease.lane as usize).filter(|(_, held)| held.is_none());
            let (_, held) =
                free.ok_or_else(|| Damage::new(Key::Lease(fence), "its lane is unknown, or leased twice"))?;
            *held = Some(Tenancy::of(&lease));
            state.prefixes.started(&lease, &state.fleet.settings);
            state.leases.insert(Lease::new(lease, now.boot));
        }
        state.directory.add(&header);
        let policy = controls::policy(&state, &settings_of(&header).owner);
        state.batches.insert(id, Batch::new(header, plan, policy, facts, now));
    }
    if let Some(lease) = pieces.leases.values().flatten().next() {
        return Err(Damage::new(Key::Lease(Fence(lease.fence)), "its batch is missing"));
    }
    std::mem::take(&mut pieces.sandboxes).into_iter().for_each(|record| sandboxes::load(&mut state, now, record));
    // Lane records with no header come from an unfolding that was cut short; the archive still has them.
    if let Some(id) = pieces.lanes.keys().find(|id| !state.history.contains_key(id) && pieces.has_specs(**id)) {
        return Err(Damage::new(Key::Batch(*id), "it is missing, though its lanes have run"));
    }
    let mut effects = Effects::default();
    for id in pieces.lanes.keys().filter(|_| writable) {
        effects.write(Write::DeletePrefix(keys::lanes_prefix(*id)));
        effects.end_transition();
    }
    given_fleet::consider(&mut state, now, &mut effects);
    let revisions: BTreeSet<_> = pieces.chunks.keys().map(|(id, revision, _)| (*id, *revision)).collect();
    let litter = revisions.into_iter().map(|(id, revision)| keys::revision_prefix(id, revision)).collect();
    Ok(Loaded { state, effects, litter })
}

/// Records, decoded and sorted by kind.
#[derive(Default)]
pub(super) struct Pieces {
    pub headers: BTreeMap<BatchId, BatchRecord>,
    chunks: BTreeMap<(BatchId, u64, u32), Bytes>,
    lanes: BTreeMap<BatchId, Vec<(u32, Box<LaneRecord>)>>,
    leases: BTreeMap<BatchId, Vec<LeaseRecord>>,
    history: BTreeMap<BatchId, HistoryRecord>,
    drains: BTreeMap<Arc<str>, DrainRecord>,
    sandboxes: Vec<SandboxRecord>,
    ceiling: u64,
    fleet: Option<FleetSpec>,
    controls: ControlRecord,
    accounts: Accounts,
    ledger: Ledger,
}

fn decode<M: Message + Default>(record: &Record) -> Result<M, Damage> {
    M::decode(&record.value[..]).map_err(|error| Damage::new(&record.key, error))
}

impl Pieces {
    pub fn sort(records: Vec<Record>) -> Result<Self, Damage> {
        let mut pieces = Self::default();
        for record in records {
            match Key::parse(&record.key) {
                Some(Key::Batch(id)) => {
                    let header: BatchRecord = decode(&record)?;
                    if header.id != id.0 {
                        return Err(Damage::new(&record.key, "it is the header of another batch"));
                    }
                    pieces.headers.insert(id, header);
                }
                Some(Key::Spec(id, revision, chunk)) => _ = pieces.chunks.insert((id, revision, chunk), record.value),
                Some(Key::Lane(id, lane)) => pieces.lanes.entry(id).or_default().push((lane, decode(&record)?)),
                Some(Key::Lease(_)) => {
                    let lease: LeaseRecord = decode(&record)?;
                    pieces.leases.entry(BatchId(lease.batch)).or_default().push(lease);
                }
                Some(Key::Sandbox(_)) => pieces.sandboxes.push(decode(&record)?),
                Some(Key::History(id)) => _ = pieces.history.insert(id, decode(&record)?),
                Some(Key::Drain(worker)) => _ = pieces.drains.insert(worker.into(), decode(&record)?),
                Some(Key::Numbers) => pieces.ceiling = decode::<NumbersRecord>(&record)?.ceiling,
                Some(Key::Fleet) => pieces.fleet = Some(decode(&record)?),
                Some(Key::Controls) => pieces.controls = decode(&record)?,
                Some(Key::Hold(account)) => _ = pieces.accounts.holds.insert(account.into(), decode(&record)?),
                Some(Key::Account(account)) => _ = pieces.accounts.records.insert(account.into(), decode(&record)?),
                Some(Key::Ledger(day, scope)) => {
                    pieces.ledger.days.entry(day).or_default().set(scope, decode(&record)?)
                }
                Some(Key::Format | Key::Commits | Key::Restoring | Key::Company) | None => {}
            }
        }
        Ok(pieces)
    }

    /// Takes out all that belongs to one header.
    pub fn assemble(&mut self, header: BatchRecord) -> Result<Recalled, Damage> {
        let id = BatchId(header.id);
        let mut encoded = Vec::new();
        for chunk in 0..header.chunks {
            let missing = || Damage::new(Key::Spec(id, header.revision, chunk), "it is missing");
            encoded.extend_from_slice(&self.chunks.remove(&(id, header.revision, chunk)).ok_or_else(missing)?);
        }
        let plan = Plan::decode(encoded.into()).map_err(|cause| Damage::new(keys::specs_prefix(id), cause))?;
        let mut records = vec![None; plan.all().len()];
        for (lane, record) in self.lanes.remove(&id).unwrap_or_default() {
            let unknown = || Damage::new(Key::Lane(id, lane), "the batch has no such lane");
            *records.get_mut(lane as usize).ok_or_else(unknown)? = Some(record);
        }
        Ok(Recalled { header, plan: Arc::new(plan), records })
    }

    fn has_specs(&self, id: BatchId) -> bool {
        self.chunks.range((id, 0, 0)..=(id, u64::MAX, u32::MAX)).next().is_some()
    }
}
