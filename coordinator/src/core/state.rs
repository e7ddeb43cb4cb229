//! All that the leader knows.

use std::collections::BTreeMap;
use std::sync::Arc;

use laneway_proto::{BatchRecord, DrainRecord, NumbersRecord};
use laneway_shared::ids::BatchId;
use laneway_shared::text::did_you_mean;
use laneway_shared::time::{Boot, Now};

use super::batch::Batch;
use super::follow::Follower;
use super::history::Folded;
use super::leases::Leases;
use super::workers::{Host, Workers};
use super::{Config, Effects, Refusal};
use crate::store::keys::Key;

pub struct State {
    pub(super) config: Config,
    /// Tells this load of the store from every other.
    pub(super) term: u64,
    /// False while the store is full: leases are renewed and queries answered, and nothing changes.
    pub(super) writable: bool,
    pub(super) numbers: Numbers,
    pub(super) batches: BTreeMap<BatchId, Batch>,
    pub(super) history: BTreeMap<BatchId, Folded>,
    pub(super) directory: Directory,
    pub(super) leases: Leases,
    pub(super) workers: Workers,
    pub(super) drains: BTreeMap<Arc<str>, DrainRecord>,
    /// Hosts that take no lane but one of this shape.
    pub(super) kept_clear: BTreeMap<Host, (BatchId, u32)>,
    pub(super) followers: Vec<Follower>,
    /// Something was freed or added since the last pass.
    pub(super) worth_a_pass: bool,
    pub(super) loaded_at: Boot,
    pub(super) last_tick: Boot,
    pub(super) next_review: Boot,
    pub(super) next_tidy: Boot,
}

impl State {
    pub(super) fn new(config: Config, term: u64, writable: bool, now: Now) -> Self {
        Self {
            config,
            term,
            writable,
            numbers: Numbers::from_ceiling(1),
            batches: BTreeMap::new(),
            history: BTreeMap::new(),
            directory: Directory::default(),
            leases: Leases::default(),
            workers: Workers::default(),
            drains: BTreeMap::new(),
            kept_clear: BTreeMap::new(),
            followers: Vec::new(),
            worth_a_pass: true,
            loaded_at: now.boot,
            last_tick: now.boot,
            next_review: now.boot,
            next_tidy: now.boot,
        }
    }

    pub(super) fn must_be_writable(&self) -> Result<(), Refusal> {
        if self.writable { Ok(()) } else { Err(Refusal::StoreFull) }
    }

    pub(super) fn batch_mut(&mut self, id: BatchId) -> &mut Batch {
        self.batches.get_mut(&id).expect("the caller holds a lease of the batch, or has just found it")
    }

    /// Finds `nightly@3`, or the latest run of `nightly`.
    pub(super) fn find(&self, name: &str) -> Result<&Batch, Refusal> {
        self.at_hand(self.directory.find(name)?)
    }

    pub(super) fn at_hand(&self, id: BatchId) -> Result<&Batch, Refusal> {
        self.batches.get(&id).ok_or_else(|| {
            let folded = &self.history[&id];
            Refusal::Archived { uid: folded.header().uid.clone(), version: folded.record.version }
        })
    }

    pub(super) fn header(&self, id: BatchId) -> &BatchRecord {
        self.batches.get(&id).map_or_else(|| self.history[&id].header(), |batch| &batch.header)
    }
}

/// Gives out fences, batch ids and revisions. Only a ceiling is stored, so most grants write nothing for it.
pub struct Numbers {
    next: u64,
    ceiling: u64,
}

impl Numbers {
    pub fn from_ceiling(ceiling: u64) -> Self {
        Self { next: ceiling, ceiling }
    }

    pub fn take(&mut self, out: &mut Effects) -> u64 {
        if self.next >= self.ceiling {
            self.ceiling = self.next + 1000;
            out.put(Key::Numbers, &NumbersRecord { ceiling: self.ceiling });
        }
        self.next += 1;
        self.next - 1
    }

    /// A worker may hold fences from before the store was wiped or restored; none of them may be given out again.
    pub fn skip_past(&mut self, number: u64) {
        // No fleet gets this far. It keeps a broken worker from using up the numbers that JSON can carry.
        if number < 1 << 52 {
            self.next = self.next.max(number + 1);
        }
    }
}

/// Finds batches, folded or not, by what people and clients know of them.
#[derive(Default)]
pub struct Directory {
    runs: BTreeMap<String, BTreeMap<u32, BatchId>>,
    keys: BTreeMap<String, BatchId>,
    origins: BTreeMap<String, BatchId>,
}

pub fn name_of(header: &BatchRecord) -> &str {
    header.settings.as_ref().map_or("", |settings| &settings.name)
}

pub fn full_name(header: &BatchRecord) -> String {
    format!("{}@{}", name_of(header), header.run)
}

impl Directory {
    pub fn add(&mut self, header: &BatchRecord) {
        let id = BatchId(header.id);
        self.runs.entry(name_of(header).to_owned()).or_default().insert(header.run, id);
        if !header.key.is_empty() {
            self.keys.insert(header.key.clone(), id);
        }
        if !header.origin.is_empty() {
            let latest = self.origins.entry(header.origin.clone()).or_insert(id);
            *latest = id.max(*latest);
        }
    }

    pub fn remove(&mut self, header: &BatchRecord) {
        let id = BatchId(header.id);
        if let Some(runs) = self.runs.get_mut(name_of(header)) {
            runs.retain(|_, other| *other != id);
            if runs.is_empty() {
                self.runs.remove(name_of(header));
            }
        }
        for (index, entry) in [(&mut self.keys, &header.key), (&mut self.origins, &header.origin)] {
            if index.get(entry) == Some(&id) {
                index.remove(entry);
            }
        }
    }

    pub fn next_run(&self, name: &str) -> u32 {
        self.runs.get(name).and_then(|runs| runs.keys().next_back()).map_or(1, |latest| latest + 1)
    }

    pub fn by_key(&self, key: &str) -> Option<BatchId> {
        self.keys.get(key).copied()
    }

    pub fn latest_from(&self, origin: &str) -> Option<BatchId> {
        self.origins.get(origin).copied()
    }

    fn find(&self, text: &str) -> Result<BatchId, Refusal> {
        let (name, run) = text.split_once('@').map_or((text, None), |(name, run)| (name, Some(run)));
        let Some(runs) = self.runs.get(name) else {
            let hint = did_you_mean(name, self.runs.keys().map(String::as_str));
            return Err(Refusal::NotFound(format!("there is no batch `{name}`{hint}")));
        };
        let (latest, id) = runs.last_key_value().expect("a name leaves with its last run");
        let Some(run) = run else { return Ok(*id) };
        let found = run.parse().ok().and_then(|run| runs.get(&run)).copied();
        found.ok_or_else(|| Refusal::NotFound(format!("there is no batch `{text}`; the latest is `{name}@{latest}`")))
    }
}
