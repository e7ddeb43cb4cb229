//! Finds batches, archived or not, by what people and clients know of them.
//!
//! A name is scoped by its owner. Run numbers are not, so `nightly@3` means one batch to everybody
//! who may see it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use laneway_model::ids::BatchId;
use laneway_model::text::did_you_mean;
use laneway_proto::{BatchRecord, BatchSettings};

use crate::action::{Asker, Refusal};

/// By the number of the run, each batch with its owner.
type Runs = BTreeMap<u32, (BatchId, String)>;

#[derive(Default)]
pub struct Directory {
    runs: BTreeMap<String, Runs>,
    /// By owner and idempotency key.
    keys: BTreeMap<(String, String), BatchId>,
    origins: BTreeMap<String, BatchId>,
}

pub fn settings_of(header: &BatchRecord) -> &BatchSettings {
    static NONE: LazyLock<BatchSettings> = LazyLock::new(BatchSettings::default);
    header.settings.as_ref().unwrap_or(&NONE)
}

pub fn full_name(header: &BatchRecord) -> String {
    format!("{}@{}", settings_of(header).name, header.run)
}

impl Directory {
    pub(super) fn add(&mut self, header: &BatchRecord) {
        let (id, BatchSettings { name, owner, .. }) = (BatchId(header.id), settings_of(header));
        self.runs
            .entry(name.clone())
            .or_default()
            .insert(header.run, (id, owner.clone()));
        if !header.key.is_empty() {
            self.keys.insert((owner.clone(), header.key.clone()), id);
        }
        if !header.origin.is_empty() {
            let latest = self.origins.entry(header.origin.clone()).or_insert(id);
            *latest = id.max(*latest);
        }
    }

    pub(super) fn remove(&mut self, header: &BatchRecord) {
        let (id, BatchSettings { name, owner, .. }) = (BatchId(header.id), settings_of(header));
        if let Some(runs) = self.runs.get_mut(name) {
            runs.retain(|_, (other, _)| *other != id);
            if runs.is_empty() {
                self.runs.remove(name);
            }
        }
        if self.by_key(owner, &header.key) == Some(id) {
            self.keys.remove(&(owner.clone(), header.key.clone()));
        }
        if self.latest_from(&header.origin) == Some(id) {
            self.origins.remove(&header.origin);
        }
    }

    pub fn next_run(&self, name: &str) -> u32 {
        self.runs
            .get(name)
            .and_then(|runs| runs.keys().next_back())
            .map_or(1, |latest| latest + 1)
    }

    pub fn by_key(&self, owner: &str, key: &str) -> Option<BatchId> {
        self.keys.get(&(owner.into(), key.into())).copied()
    }

    pub fn latest_from(&self, origin: &str) -> Option<BatchId> {
        self.origins.get(origin).copied()
    }

    pub fn latest_of(&self, owner: &str, name: &str) -> Option<BatchId> {
        self.runs_of(owner, name).next_back()
    }

    /// The oldest run comes first.
    pub fn runs_of(&self, owner: &str, name: &str) -> impl DoubleEndedIterator<Item = BatchId> {
        self.runs
            .get(name)
            .into_iter()
            .flat_map(BTreeMap::values)
            .filter(move |(_, run_owner)| run_owner == owner)
            .map(|(id, _)| *id)
    }

    pub fn owners(&self) -> impl Iterator<Item = &str> + Clone {
        self.runs
            .values()
            .flat_map(BTreeMap::values)
            .map(|(_, owner)| &**owner)
    }

    /// Finds `nightly@3`; or the latest run of `payments/nightly`, or of `nightly` if that is the
    /// asker's or one owner's alone.
    pub fn find(&self, asker: &Asker, text: &str) -> Result<BatchId, Refusal> {
        let (owner, rest) = text
            .split_once('/')
            .map_or((None, text), |(owner, rest)| (Some(owner), rest));
        let (name, run) = rest
            .split_once('@')
            .map_or((rest, None), |(name, run)| (name, Some(run)));
        let is_meant = |run_owner: &str| {
            asker.may_see(run_owner) && owner.is_none_or(|owner| owner == run_owner)
        };
        let runs = || {
            self.runs
                .get(name)
                .into_iter()
                .flatten()
                .filter(|(_, (_, run_owner))| is_meant(run_owner))
        };
        let Some((latest, (id, _))) = runs().next_back() else {
            let known = self
                .runs
                .iter()
                .filter(|(_, runs)| runs.values().any(|(_, run_owner)| is_meant(run_owner)));
            let hint = did_you_mean(name, known.map(|(name, _)| &**name));
            return Err(Refusal::NotFound(format!(
                "there is no batch `{}`{hint}",
                text.split('@').next().unwrap_or("")
            )));
        };
        if let Some(run) = run {
            let found = run
                .parse()
                .ok()
                .and_then(|run| self.runs[name].get(&run))
                .filter(|(_, run_owner)| is_meant(run_owner));
            let missing = || {
                Refusal::NotFound(format!(
                    "there is no batch `{text}`; the latest is `{name}@{latest}`"
                ))
            };
            return found.map(|(id, _)| *id).ok_or_else(missing);
        }
        let owners: BTreeSet<&str> = runs().map(|(_, (_, run_owner))| &**run_owner).collect();
        if owners.len() == 1 {
            return Ok(*id);
        }
        self.latest_of(&asker.name, name).ok_or_else(|| {
            let choices: Vec<String> = owners
                .iter()
                .map(|owner| format!("`{owner}/{name}`"))
                .collect();
            Refusal::Conflict(format!(
                "several owners have a batch `{name}`; write {}",
                choices.join(" or ")
            ))
        })
    }
}
