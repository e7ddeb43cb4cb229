//! Finished batches fold into the blob store, come back when they are asked for, and leave after the retention time.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use laneway_model::ids::BatchId;
use laneway_model::time::{Boot, Now, Wall};
use laneway_proto::{Archive, BatchRecord, HistoryRecord, LaneRecord, Record};
use prost::Message;

use super::batch::Batch;
use super::directory::settings_of;
use super::load::{Damage, Pieces};
use super::{Action, Duty, Effects, Plan, State, controls, health, ledger, notify, submit};
use crate::store::Write;
use crate::store::keys::{self, Key};

const TIDY_EVERY: Duration = Duration::from_secs(1);
/// An archive or a purge that has not been confirmed by then is asked for again.
const ASK_AGAIN: Duration = Duration::from_secs(60);
/// Of each kind, in one round.
const AT_ONCE: usize = 64;
/// How long a batch that was read back stays in memory.
const RECALLED_FOR: Duration = Duration::from_secs(60);

/// A worker that is out of touch keeps its attempts this long by default, and may yet bring a lost lane's result.
const LATE_RESULTS: Duration = Duration::from_secs(12 * 3600);

/// Where a batch in memory is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shelf {
    Stored,
    /// Stored, and on its way to the blob store as well. Any change calls that off.
    Folding {
        version: u64,
        since: Boot,
    },
    /// In the blob store alone.
    Recalled,
    /// Past the retention time, and no longer to be found.
    Purging {
        since: Boot,
    },
}

pub struct Folded {
    pub record: HistoryRecord,
    pub purging: Option<Boot>,
}

impl Folded {
    pub fn header(&self) -> &BatchRecord {
        self.record.batch.as_ref().expect("checked when it was loaded")
    }
}

/// An archive, decoded off the core's task.
pub struct Recalled {
    pub(super) header: BatchRecord,
    pub(super) plan: Arc<Plan>,
    pub(super) records: Vec<Option<Box<LaneRecord>>>,
}

impl Recalled {
    pub fn decode(bytes: Bytes) -> Result<Self, Damage> {
        let archive = Archive::decode(bytes).map_err(|error| Damage::new("archive", error))?;
        let mut pieces = Pieces::sort(archive.records)?;
        let (_, header) = pieces.headers.pop_first().ok_or_else(|| Damage::new("archive", "it holds no batch"))?;
        pieces.assemble(header)
    }
}

pub fn tidy(state: &mut State, now: Now, out: &mut Effects) {
    if now.boot < state.next_tidy {
        return;
    }
    state.next_tidy = now.boot + TIDY_EVERY;
    state.batches.retain(|_, batch| batch.shelf != Shelf::Recalled || now.boot - batch.touched < RECALLED_FOR);
    state.prefixes.forget_cold(now.wall, &state.fleet.settings);
    health::tidy(state);
    if state.writable && state.config.duty != Duty::Errand {
        ledger::tidy(state, now, out);
        purge_expired(state, now, out);
        fold_finished(state, now, out);
    }
}

fn purge_expired(state: &mut State, now: Now, out: &mut Effects) {
    // A `run` knows nothing of the retention time that a coordinator in the same folder was given.
    let is_ours = |header: &BatchRecord| state.config.duty == Duty::Fleet || !header.origin.is_empty();
    let surely = state.clock.surely(now);
    let expired = |header: &BatchRecord, at: Wall| surely - at >= state.config.retention && is_ours(header);
    let due = |asked: Option<Boot>| asked.is_none_or(|since| now.boot - since >= ASK_AGAIN);
    let mut purge = |header: &BatchRecord| {
        state.directory.remove(header);
        out.act(Action::Purge { batch: BatchId(header.id), uid: header.uid.clone() });
    };
    let folded = state
        .history
        .iter_mut()
        .filter(|(_, old)| expired(old.header(), Wall(old.record.finished_at)) && due(old.purging));
    for (id, old) in folded.take(AT_ONCE) {
        old.purging = Some(now.boot);
        state.batches.remove(id);
        purge(old.header());
    }
    let stored = state.batches.values_mut().filter(|batch| match batch.shelf {
        Shelf::Stored | Shelf::Folding { .. } => batch.finished_at().is_some_and(|at| expired(&batch.header, at)),
        Shelf::Purging { since } => due(Some(since)),
        Shelf::Recalled => false,
    });
    for batch in stored.take(AT_ONCE) {
        batch.shelf = Shelf::Purging { since: now.boot };
        purge(&batch.header);
    }
}

fn fold_finished(state: &mut State, now: Now, out: &mut Effects) {
    let due = state.batches.values_mut().filter(|batch| match batch.shelf {
        Shelf::Stored if notify::owed(batch).is_some() => false,
        Shelf::Stored => batch
            .finished_at()
            .map(|at| now.wall - at)
            .is_some_and(|age| age >= state.config.fold_after && (age >= LATE_RESULTS || !awaits_a_result(batch))),
        Shelf::Folding { since, .. } => now.boot - since >= ASK_AGAIN,
        Shelf::Recalled | Shelf::Purging { .. } => false,
    });
    for batch in due.take(AT_ONCE) {
        // A version of its own, so that a deposed leader's late upload replaces nothing.
        let version = state.numbers.take(out);
        batch.shelf = Shelf::Folding { version, since: now.boot };
        out.act(Action::Archive { batch: batch.id(), uid: batch.header.uid.clone(), version, archive: archive(batch) });
        out.end_transition();
    }
}

fn awaits_a_result(batch: &Batch) -> bool {
    let may_be_refunded = |lane| batch.lane(lane).attempts().iter().any(|attempt| attempt.unreported);
    batch.failed.iter().any(|&lane| batch.lane(lane).attempts().last().is_some_and(|last| last.unreported))
        || (batch.cost.presumed > 0 && batch.plan.all().any(may_be_refunded))
}

fn archive(batch: &Batch) -> Bytes {
    let record = |key: Key<'_>, value: Bytes| Record { key: key.to_string(), value };
    let header = BatchRecord { chunks: 1, ..batch.header.clone() };
    let mut records = vec![
        record(Key::Batch(batch.id()), header.encode_to_vec().into()),
        record(Key::Spec(batch.id(), header.revision, 0), batch.plan.encoded().clone()),
    ];
    records.extend(lane_records(batch).map(|(key, lane)| record(key, lane.encode_to_vec().into())));
    Archive { records }.encode_to_vec().into()
}

fn lane_records(batch: &Batch) -> impl Iterator<Item = (Key<'static>, &LaneRecord)> {
    batch.plan.all().filter_map(|lane| Some((Key::Lane(batch.id(), lane), batch.lane(lane).record.as_deref()?)))
}

pub fn archived(state: &mut State, id: BatchId, version: u64, out: &mut Effects) {
    let unchanged = |batch: &&Batch| matches!(batch.shelf, Shelf::Folding { version: asked, .. } if asked == version);
    let Some(batch) = state.batches.get(&id).filter(unchanged) else { return };
    let record = HistoryRecord {
        batch: Some(BatchRecord {
            receipts: Vec::new(),
            strikes: Vec::new(),
            spells: Vec::new(),
            filed: None,
            ..batch.header.clone()
        }),
        finished_at: batch.finished_at().expect("it has not changed since it finished").0,
        version,
        counts: batch.counts().to_wire(),
        cost: batch.cost.if_any(),
        cached: batch.cached,
    };
    out.put(Key::History(id), &record);
    out.note(batch.note(None, "folded into history"));
    state.history.insert(id, Folded { record, purging: None });
    remove(state, id, out);
}

pub fn purged(state: &mut State, id: BatchId, out: &mut Effects) {
    if state.history.get(&id).is_some_and(|folded| folded.purging.is_some()) {
        state.history.remove(&id);
        out.delete(Key::History(id));
    } else if state.batches.get(&id).is_some_and(|batch| matches!(batch.shelf, Shelf::Purging { .. })) {
        remove(state, id, out);
    }
}

fn remove(state: &mut State, id: BatchId, out: &mut Effects) {
    state.batches.remove(&id);
    out.delete(Key::Batch(id));
    out.write(Write::DeletePrefix(keys::specs_prefix(id)));
    out.write(Write::DeletePrefix(keys::lanes_prefix(id)));
}

pub fn recall(state: &mut State, now: Now, version: u64, archive: Recalled) {
    let id = BatchId(archive.header.id);
    if state.history.get(&id).is_some_and(|folded| folded.record.version == version && folded.purging.is_none()) {
        let facts = archive.records.into_iter().map(|record| (record, None));
        let policy = controls::policy(state, &settings_of(&archive.header).owner);
        let mut batch = Batch::new(archive.header, archive.plan, policy, facts, now);
        batch.shelf = Shelf::Recalled;
        state.batches.insert(id, batch);
    }
}

/// Puts a recalled batch back in the store, so that it can change.
pub fn unfold(state: &mut State, id: BatchId, out: &mut Effects) {
    let Some(batch) = state.batches.get_mut(&id).filter(|batch| batch.shelf == Shelf::Recalled) else { return };
    submit::write_specs(&mut batch.header, &batch.plan, &mut state.numbers, out);
    for (key, record) in lane_records(batch) {
        out.put(key, record);
        out.end_transition();
    }
    batch.shelf = Shelf::Stored;
    state.history.remove(&id);
    out.put(Key::Batch(id), &batch.header);
    out.delete(Key::History(id));
    out.end_transition();
}
