//! What insights are made from: a line for each lane that has ended. The core gives them a page at
//! a time.

use std::sync::Arc;

use bytes::Bytes;
use laneway_model::ids::{BatchId, LaneIndex};
use laneway_model::if_set;
use laneway_model::lane::{Landing, Role};
use laneway_model::money::Usd;
use laneway_model::states::{Counts, is_failure, is_satisfied};
use laneway_model::time::Wall;
use laneway_proto::{BatchRecord, BatchSettings, ChangeState, Ending, Land, LaneRecord, LaneState};

use crate::action::Asker;
use crate::codec::stored_batch::{ArchiveName, StoredBatch};
use crate::state::{Plan, State, settings_of, time_of_last_round};
use crate::views::authors;
pub use crate::views::authors::Author;

/// The most lanes that one page looks at.
const PAGE: usize = 4096;
/// Estimates come from this many runs of a batch, or from fewer once those hold this many lanes.
const RECENT_RUNS: usize = 15;
const RECENT_LANES: usize = 5000;

#[derive(Clone, Debug)]
pub struct Run {
    pub owner: Arc<str>,
    /// The batch's name, and the number of its run.
    pub batch: Arc<str>,
    pub number: u32,
    pub lane: Arc<str>,
    pub branch: Arc<str>,
    pub ended: Wall,
    pub passed: bool,
    /// True if the lane passed after an attempt that failed.
    pub needed_a_retry: bool,
    /// True if a check of the merge queue has passed a tree with its change that another had
    /// failed.
    pub has_a_flaky_check: bool,
    /// In microseconds, for a success that was not a cache hit.
    pub duration: Option<u64>,
    pub cost: Usd,
    /// What its work used, on whatever kind of account.
    pub used: Usd,
    pub is_a_hit: bool,
    pub keyed: Option<Box<Keyed>>,
    /// For an agent's lane that lands its work.
    pub authors: Vec<Author>,
    /// True for a lane that was cancelled when its pull request was closed. Only its authors count.
    pub is_withdrawn: bool,
}

/// What a cached lane's run adds.
#[derive(Clone, Debug)]
pub struct Keyed {
    pub key: Bytes,
    /// The hash of its outputs. It is empty unless the run was checked.
    pub fingerprint: Bytes,
    pub worker: String,
}

#[derive(Clone, Debug)]
pub struct RunsRequest {
    pub since: Wall,
    /// A batch's name, or empty for all batches.
    pub name: String,
    pub owner: Option<String>,
    /// Where the page starts.
    pub from: (BatchId, LaneIndex),
}

#[derive(Debug, Default)]
pub struct RunsPage {
    pub runs: Vec<Run>,
    pub archived: Vec<ArchivedRuns>,
    /// The uids of the batches some of whose lanes have been retired.
    pub retiring: Vec<String>,
    pub next: Option<(BatchId, LaneIndex)>,
}

/// A batch whose runs have to be read from the blob store.
#[derive(Debug)]
pub struct ArchivedRuns {
    pub archive: ArchiveName,
    /// The first lane that no page has had.
    pub from: LaneIndex,
}

fn runs<'a>(
    header: &'a BatchRecord,
    plan: &'a Plan,
    lanes: impl Iterator<Item = (LaneIndex, &'a LaneRecord)>,
) -> impl Iterator<Item = Run> {
    let settings = settings_of(header);
    let batch: Arc<str> = settings.name.as_str().into();
    let owner: Arc<str> = settings.owner.as_str().into();
    let base = settings
        .repo
        .as_ref()
        .and_then(|repo| if_set(repo.base.as_str()));
    let usual_branch: Arc<str> = base.unwrap_or(&settings.branch).into();

    lanes.filter_map(move |(lane, record)| {
        let (last, earlier) = record.attempts.split_last()?;
        let passed = is_satisfied(record.outcome());
        let is_withdrawn = !passed && !is_failure(record.outcome());
        if is_withdrawn && record.change.as_ref()?.state() != ChangeState::Closed {
            return None;
        }
        let shape = plan.shape_of(lane);
        let landing = if shape.is_in_a_repo {
            plan.spec(lane).landing
        } else {
            Landing::default()
        };
        let is_a_try =
            !matches!(record.outcome(), LaneState::NotNeeded | LaneState::Split) && !last.asks;
        let agent = shape
            .agent
            .as_ref()
            .filter(|_| landing.land != Land::None && is_a_try);
        let cost = record.cost.unwrap_or_default();
        let has_executed = record.outcome() == LaneState::Succeeded && last.origin().is_none();
        let reuse = last
            .reuse
            .as_ref()
            .filter(|reuse| plan.lane(lane).is_cached && !reuse.key.is_empty());

        Some(Run {
            owner: owner.clone(),
            batch: batch.clone(),
            number: header.run,
            lane: plan.lane(lane).id.clone(),
            branch: landing
                .base
                .map_or_else(|| usual_branch.clone(), Into::into),
            ended: Wall(last.ended_at),
            passed,
            has_a_flaky_check: record.checks.iter().any(|check| check.is_flaky),
            needed_a_retry: passed
                && earlier
                    .iter()
                    .filter(|attempt| !Role::of(attempt).is_a_reviewer())
                    .any(|attempt| matches!(attempt.ending(), Ending::Failed | Ending::TimedOut)),
            duration: has_executed.then(|| time_of_last_round(&record.attempts)),
            authors: agent
                .map(|own| authors::of(own, record))
                .unwrap_or_default(),
            is_withdrawn,
            cost: Usd::of(cost),
            used: authors::used(cost),
            is_a_hit: last.origin().is_some(),
            keyed: reuse.map(|reuse| {
                Box::new(Keyed {
                    key: reuse.key.clone(),
                    fingerprint: reuse.fingerprint.clone(),
                    worker: last.worker.clone(),
                })
            }),
        })
    })
}

pub fn of_archived(batch: &StoredBatch, from: LaneIndex) -> Vec<Run> {
    let records = batch
        .plan
        .from(from)
        .filter_map(|lane| Some((lane, batch.lanes[lane.as_usize()].as_deref()?)));
    runs(&batch.header, &batch.plan, records).collect()
}

/// Where to start, so as to get only an owner's latest runs of a batch: at least one, and no more
/// than are quickly read.
pub(crate) fn recent(state: &State, owner: &str, name: &str) -> Option<BatchId> {
    let mut first = None;
    let mut lanes = 0;
    for id in state
        .directory()
        .runs_of(owner, name)
        .rev()
        .take(RECENT_RUNS)
    {
        first = Some(id);
        lanes += match state.batches().get(&id) {
            Some(batch) => batch.plan().lane_count(),
            None => Counts::from_wire(&state.archived()[&id].record().counts).total() as usize,
        };
        if lanes >= RECENT_LANES {
            break;
        }
    }
    first
}

pub(crate) fn page(state: &State, asker: &Asker, request: RunsRequest) -> RunsPage {
    let mut page = RunsPage::default();
    let mut room = PAGE;
    let mut from = request.from;

    while let Some(id) = next_batch(state, from.0) {
        let first = if id == from.0 { from.1 } else { LaneIndex(0) };
        if room == 0 {
            return RunsPage {
                next: Some((id, first)),
                ..page
            };
        }
        room -= 1;
        from = (BatchId(id.0 + 1), LaneIndex(0));
        if !is_wanted(settings_of(state.header(id)), asker, &request) {
            continue;
        }

        let header = state.header(id);
        page.retiring
            .extend((header.retired.is_some() && first.0 == 0).then(|| header.uid.clone()));
        if let Some(archived) = state.archived().get(&id) {
            if !archived.is_gone() && archived.finished_at() >= request.since {
                page.archived
                    .extend(archived.archive().map(|archive| ArchivedRuns {
                        archive,
                        from: first,
                    }));
            }
        } else if let Some(batch) = state
            .batches()
            .get(&id)
            .filter(|batch| !batch.is_being_purged())
        {
            let lanes = batch.plan().from(first);
            let records = lanes
                .clone()
                .take(PAGE)
                .filter_map(|lane| Some((lane, batch.facts(lane)?)));
            page.runs
                .extend(runs(batch.header(), batch.plan(), records));
            room = room.saturating_sub(lanes.clone().take(PAGE).count());
            if let Some(next) = { lanes }.nth(PAGE) {
                return RunsPage {
                    next: Some((id, next)),
                    ..page
                };
            }
        }
    }
    page
}

fn next_batch(state: &State, from: BatchId) -> Option<BatchId> {
    let in_memory = state.batches().range(from..).next().map(|(id, _)| *id);
    let archived = state.archived().range(from..).next().map(|(id, _)| *id);
    in_memory.into_iter().chain(archived).min()
}

fn is_wanted(settings: &BatchSettings, asker: &Asker, request: &RunsRequest) -> bool {
    asker.may_see(&settings.owner)
        && request
            .owner
            .as_ref()
            .is_none_or(|owner| *owner == settings.owner)
        && (request.name.is_empty() || request.name == settings.name)
}
