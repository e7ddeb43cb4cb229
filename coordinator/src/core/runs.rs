//! What insights are made from: a line for each lane that has ended. The core gives them a page at a time.

use std::sync::Arc;

use bytes::Bytes;
use laneway_model::ids::BatchId;
use laneway_model::money::Usd;
use laneway_model::time::Wall;
use laneway_proto::{BatchRecord, Cost, Ending, LaneRecord, LaneState};

use super::directory::settings_of;
use super::history::Shelf;
use super::{Asker, Plan, Recalled, State};

/// The lanes that one page looks at, at most.
const PAGE: usize = 4096;
/// Estimates come from this many runs of a batch, or from fewer once those hold this many lanes.
const RECENT_RUNS: usize = 15;
const RECENT_LANES: usize = 5000;

#[derive(Clone, Debug)]
pub struct Run {
    pub batch: Arc<str>,
    pub lane: Arc<str>,
    pub branch: Arc<str>,
    pub ended: Wall,
    pub passed: bool,
    /// It passed after an attempt that failed.
    pub needed_a_retry: bool,
    /// In microseconds, for a success that executed.
    pub duration: Option<u64>,
    pub cost: Usd,
    /// What its work used, on whatever kind of account.
    pub used: Usd,
    pub is_a_hit: bool,
    pub keyed: Option<Box<Keyed>>,
}

/// Of a cached lane.
#[derive(Clone, Debug)]
pub struct Keyed {
    pub key: Bytes,
    /// Empty unless it was checked.
    pub fingerprint: Bytes,
    pub worker: String,
    pub run: u32,
}

#[derive(Clone, Debug)]
pub struct Wanted {
    pub since: Wall,
    /// A batch's name, or empty for all.
    pub name: String,
    /// Only this owner's.
    pub owner: Option<String>,
    /// Where the page starts.
    pub from: (BatchId, u32),
}

#[derive(Debug, Default)]
pub struct Page {
    pub runs: Vec<Run>,
    /// Each batch that has to be read from the blob store: its uid, its version, and the first lane that no page has had.
    pub archives: Vec<(String, u64, u32)>,
    pub next: Option<(BatchId, u32)>,
}

fn runs<'a>(
    header: &'a BatchRecord,
    plan: &'a Plan,
    lanes: impl Iterator<Item = (u32, &'a LaneRecord)>,
) -> impl Iterator<Item = Run> {
    let settings = settings_of(header);
    let base = settings.repo.as_ref().map(|repo| &repo.base).filter(|base| !base.is_empty());
    let (batch, usual): (Arc<str>, Arc<str>) =
        (settings.name.as_str().into(), base.unwrap_or(&settings.branch).as_str().into());
    lanes.filter_map(move |(lane, record)| {
        let (last, earlier) = record.attempts.split_last()?;
        let passed = match record.outcome() {
            LaneState::Succeeded | LaneState::NotNeeded | LaneState::Split => true,
            LaneState::Failed | LaneState::NeedsHuman => false,
            _ => return None,
        };
        let own = plan.shape(lane).in_a_repo.then(|| plan.spec(lane).base).filter(|base| !base.is_empty());
        let cost = record.cost.unwrap_or_default();
        Some(Run {
            batch: batch.clone(),
            lane: plan.lane(lane).id.clone(),
            branch: own.map_or_else(|| usual.clone(), Into::into),
            ended: Wall(last.ended_at),
            passed,
            needed_a_retry: passed && earlier.iter().any(|it| matches!(it.ending(), Ending::Failed | Ending::TimedOut)),
            duration: (record.outcome() == LaneState::Succeeded && last.origin().is_none())
                .then(|| last.ended_at.saturating_sub(last.started_at).max(0) as u64),
            cost: Usd::of(cost),
            used: Usd::of(Cost { sandbox: 0, ..cost }) + Usd(cost.notional),
            is_a_hit: last.origin().is_some(),
            keyed: last.reuse.as_ref().filter(|reuse| plan.lane(lane).is_cached && !reuse.key.is_empty()).map(
                |reuse| {
                    let (key, fingerprint) = (reuse.key.clone(), reuse.fingerprint.clone());
                    Keyed { key, fingerprint, worker: last.worker.clone(), run: header.run }.into()
                },
            ),
        })
    })
}

impl Recalled {
    pub fn runs(&self, from: u32) -> Vec<Run> {
        runs(
            &self.header,
            &self.plan,
            (0..).zip(&self.records).skip(from as usize).filter_map(|(lane, record)| Some((lane, record.as_deref()?))),
        )
        .collect()
    }
}

/// Where to start, so as to get only an owner's latest runs of a batch: at least one, and no more than are quickly read.
pub fn recent(state: &State, owner: &str, name: &str) -> Option<BatchId> {
    let lanes = |id| match state.batches.get(&id) {
        Some(batch) => batch.plan.all().len(),
        None => state.history[&id].record.counts.iter().sum::<u32>() as usize,
    };
    let mut read = 0;
    let is_affordable = |id: &BatchId| {
        let before = read;
        read += lanes(*id);
        before < RECENT_LANES
    };
    state.directory.runs_of(owner, name).rev().take(RECENT_RUNS).take_while(is_affordable).last()
}

pub fn page(state: &State, asker: &Asker, Wanted { since, name, owner, from: (mut id, mut lane) }: Wanted) -> Page {
    let (mut page, mut room) = (Page::default(), PAGE);
    loop {
        let firsts =
            [state.batches.range(id..).next().map(|(id, _)| *id), state.history.range(id..).next().map(|(id, _)| *id)];
        let Some(found) = firsts.into_iter().flatten().min() else { return page };
        (lane, id) = (if found == id { lane } else { 0 }, found);
        if room == 0 {
            return Page { next: Some((id, lane)), ..page };
        }
        room -= 1;
        let settings = settings_of(state.header(id));
        let is_theirs = asker.may_see(&settings.owner) && owner.as_ref().is_none_or(|owner| *owner == settings.owner);
        if is_theirs && (name.is_empty() || name == settings.name) {
            match state.history.get(&id) {
                Some(folded) if folded.purging.is_some() || Wall(folded.record.finished_at) < since => {}
                Some(folded) => page.archives.push((folded.header().uid.clone(), folded.record.version, lane)),
                None if matches!(state.batches[&id].shelf, Shelf::Purging { .. }) => {}
                None => {
                    let batch = &state.batches[&id];
                    let lanes = lane..batch.plan.all().end.min(lane + PAGE as u32);
                    let records = lanes.clone().filter_map(|lane| Some((lane, batch.lane(lane).facts(&batch.header)?)));
                    page.runs.extend(runs(&batch.header, &batch.plan, records));
                    room = room.saturating_sub(lanes.len());
                    if lanes.end < batch.plan.all().end {
                        return Page { next: Some((id, lanes.end)), ..page };
                    }
                }
            }
        }
        (id, lane) = (BatchId(id.0 + 1), 0);
    }
}
