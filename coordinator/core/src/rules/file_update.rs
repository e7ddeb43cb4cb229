//! What becomes of a batch's lanes when its file has changed. Lanes keep their positions, since
//! stored records go by those.
//!
//! For a `run` the file is the whole batch. Under `submit --update` the file only adds and changes
//! lanes, and the work here follows the size of the file.

use std::collections::{BTreeMap, BTreeSet};

use laneway_model::ids::LaneIndex;
use laneway_model::lane::{Joined, Lane, Provenance};
use laneway_model::states::{Word, is_satisfied};
use laneway_model::time::Wall;
use laneway_proto::{LaneState, PlanAmendment};

use crate::state::{Amendment, Batch, Phase, Plan};

const WARNINGS: usize = 20;

/// The lane's state, if it is satisfied or running, so that a change comes too late for it.
fn fixed_state(batch: &Batch, lane: LaneIndex) -> Option<LaneState> {
    batch
        .lane(lane)
        .phase()
        .state()
        .filter(|&state| is_satisfied(state) || state == LaneState::Running)
}

/// True once the lane has work that starts from its base. An update must then leave that base
/// alone.
fn has_work(batch: &Batch, lane: LaneIndex) -> bool {
    let status = batch.lane(lane);
    status.fence().is_some()
        || status
            .attempts()
            .iter()
            .any(|attempt| attempt.landed.is_some() || attempt.saved.is_some())
}

/// The amendment that brings the batch in line with the newer file, if any is needed.
pub fn amendment_for(
    batch: &Batch,
    newer: &Plan,
    now: Wall,
) -> Result<Option<PlanAmendment>, String> {
    let old = batch.plan();
    if newer.is_same_submit(old) {
        return Ok(None);
    }

    let mut next_free = old.lane_count() as u32..;
    let place = |lane| {
        old.position(&newer.lane(lane).id)
            .or_else(|| next_free.next().map(LaneIndex))
    };
    let places: Vec<LaneIndex> = newer.all().filter_map(place).collect();

    let mut lanes = BTreeMap::new();
    for (lane, &at) in newer.all().zip(&places) {
        let mut new = newer.spec(lane);
        new.dependencies = new
            .dependencies
            .iter()
            .map(|dependency| places[dependency.as_usize()])
            .collect();
        if old.contains(at) {
            new = merge(batch, at, new);
        } else {
            new.provenance.joined = Some(Joined {
                at: now,
                epoch: batch.epoch(),
            });
        }
        lanes.insert(at, new);
    }
    if batch.is_local() {
        drop_the_rest(old, &mut lanes);
    }

    lanes.retain(|&at, lane| !old.contains(at) || *lane != old.spec(at));
    if lanes.is_empty() {
        return Ok(None);
    }
    old.prepare(Amendment { lanes, found: None }).map(Some)
}

/// What a lane of the batch becomes when the file has it as `new`.
fn merge(batch: &Batch, at: LaneIndex, mut new: Lane) -> Lane {
    let old = batch.plan().spec(at);
    let fixed = fixed_state(batch, at);
    // The dependents of a split lane wait for all that it depends on, which must stay its parts.
    if fixed == Some(LaneState::Split) {
        new.dependencies.clear();
    }
    if fixed.is_some() && !batch.is_local() {
        return Lane {
            dependencies: new.dependencies,
            ..old
        };
    }

    if new.has_a_worktree() && has_work(batch, at) {
        new.landing.base = old.landing.base;
    }
    // The usual time and cost stay as they were, since a longer history is no change in the file.
    new.provenance = Provenance {
        is_dropped: false,
        is_added_by_agent: false,
        ..old.provenance
    };
    new
}

/// Drops the lanes that came from the file and are no longer in it, and every edge to them.
fn drop_the_rest(old: &Plan, lanes: &mut BTreeMap<LaneIndex, Lane>) {
    let mut dropped = BTreeSet::new();
    for at in old.all() {
        lanes.entry(at).or_insert_with(|| {
            let mut lane = old.spec(at);
            if lane.provenance.depth == 0 {
                lane.dependencies.clear();
                lane.provenance.is_dropped = true;
                dropped.insert(at);
            }
            lane
        });
    }
    for lane in lanes.values_mut() {
        lane.dependencies
            .retain(|dependency| !dropped.contains(dependency));
        lane.provenance
            .found_dependencies
            .retain(|dependency| !dropped.contains(dependency));
    }
}

/// The lanes of the batch for which `wanted` holds, and which the newer file would have do
/// something else.
fn edited(batch: &Batch, newer: &Plan, wanted: impl Fn(LaneIndex) -> bool) -> BTreeSet<LaneIndex> {
    let old = batch.plan();
    if newer.is_same_submit(old) {
        return BTreeSet::new();
    }
    let pairs = newer
        .all()
        .filter_map(|new| Some((new, old.position(&newer.lane(new).id)?)));
    pairs
        .filter(|&(new, at)| wanted(at) && newer.spec(new).differs_from(&old.spec(at)))
        .map(|(_, at)| at)
        .collect()
}

/// The first satisfied lane that the newer file would have do something else.
pub fn first_edited_since_satisfied(batch: &Batch, newer: &Plan) -> Option<LaneIndex> {
    edited(batch, newer, |lane| {
        batch.state_of(lane).is_some_and(is_satisfied)
    })
    .pop_first()
}

/// The lanes whose changes wait to be merged, and which the newer file would have do something
/// else.
pub fn edited_while_merging(batch: &Batch, newer: &Plan) -> BTreeSet<LaneIndex> {
    edited(batch, newer, |lane| {
        batch
            .facts(lane)
            .is_some_and(|facts| facts.merging.is_some())
    })
}

/// Warns of what the newer file asks for too late.
pub fn ignored_changes(batch: &Batch, newer: &Plan) -> Vec<String> {
    let mut warnings = BTreeMap::new();
    for lane in edited(batch, newer, |lane| fixed_state(batch, lane).is_some())
        .into_iter()
        .take(WARNINGS)
    {
        let state = fixed_state(batch, lane).unwrap_or_default().word();
        warnings.insert(
            lane,
            format!(
                "`{}` has changed in the file, but stays {state} in its old form",
                batch.lane_id(lane)
            ),
        );
    }

    let is_left_out = |lane: &LaneIndex| newer.position(batch.lane_id(*lane)).is_none();
    if batch.is_local() {
        let runs_from_the_file = |&lane: &LaneIndex| {
            batch.lane(lane).phase() == Phase::Running
                && batch.plan().spec(lane).provenance.depth == 0
        };
        for lane in batch
            .leased()
            .iter()
            .copied()
            .filter(is_left_out)
            .filter(runs_from_the_file)
        {
            warnings.insert(
                lane,
                format!(
                    "`{}` is no longer in the file, but still runs",
                    batch.lane_id(lane)
                ),
            );
        }
    } else {
        let open = batch
            .plan()
            .with_an_issue()
            .filter(|&lane| batch.lane(lane).phase().is_open());
        for lane in open.filter(is_left_out).take(WARNINGS) {
            let (name, id) = (batch.name(), batch.lane_id(lane));
            warnings.insert(
                lane,
                format!("`{id}` is no longer in the file; if its issue is closed, `laneway cancel {name} {id}`"),
            );
        }
    }
    warnings.into_values().take(WARNINGS).collect()
}
