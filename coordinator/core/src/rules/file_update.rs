//! What becomes of a batch's lanes when its file has changed. Lanes keep their positions, since
//! stored records go by those.
//!
//! For a `run` the file is the whole batch. Under `submit --update` the file only adds and changes
//! lanes, and the work here follows the size of the file.

use std::collections::{BTreeMap, BTreeSet};

use laneway_model::ids::LaneIndex;
use laneway_model::issue::VARIABLES;
use laneway_model::lane::{Joined, Lane, Provenance, Task};
use laneway_model::states::{Word, is_satisfied};
use laneway_model::time::Wall;
use laneway_proto::{BatchSettings, LaneState, PlanAmendment};

use crate::state::{Amendment, Batch, LaneStatus, Phase, Plan};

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
    (settings, newer): (&BatchSettings, &Plan),
    now: Wall,
) -> Result<Option<PlanAmendment>, String> {
    let old = batch.plan();
    let mut lanes = on_the_template(batch, settings);
    if newer.is_same_submit(old) && lanes.is_empty() {
        return Ok(None);
    }
    let is_an_issues = |lane: &LaneIndex| {
        old.position(&newer.lane(*lane).id)
            .is_some_and(|at| old.root_of(at).is_some())
    };
    if let Some(lane) = newer.all().find(is_an_issues) {
        return Err(format!(
            "the file has a lane `{}`, and so has one of the batch's issues",
            newer.lane(lane).id
        ));
    }

    let mut next_free = old.lane_count() as u32..;
    let place = |lane| {
        old.position(&newer.lane(lane).id)
            .or_else(|| next_free.next().map(LaneIndex))
    };
    let places: Vec<LaneIndex> = newer.all().filter_map(place).collect();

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

/// The lanes of an open batch's issues, with the file's new `defaults`. Each keeps what it has from
/// its issue, and with its prompt it keeps its conversation.
fn on_the_template(batch: &Batch, settings: &BatchSettings) -> BTreeMap<LaneIndex, Lane> {
    let new = settings
        .source
        .as_ref()
        .and_then(|source| source.template.as_ref());
    let old = batch.source().and_then(|source| source.template.as_ref());
    let Some(template) = new.filter(|_| new != old).cloned().map(Lane::from) else {
        return BTreeMap::new();
    };

    let renew = |at: LaneIndex| {
        let old = batch.plan().spec(at);
        let mut new = Lane {
            id: old.id,
            title: old.title,
            dependencies: old.dependencies,
            provenance: old.provenance,
            ..template.clone()
        };
        new.landing.issue = old.landing.issue;
        new.policy.priority = old.policy.priority;
        new.needs.is_maintenance = old.needs.is_maintenance;
        if has_work(batch, at) {
            new.landing.base = old.landing.base;
        }

        match (&mut new.work.task, old.work.task) {
            (Task::Agent(new), Task::Agent(old)) => new.prompt = old.prompt,
            (Task::Command(_), Task::Command(_)) => {
                new.work.env.extend(
                    old.work
                        .env
                        .into_iter()
                        .filter(|(name, _)| VARIABLES.contains(&&**name)),
                );
            }
            (Task::Agent(_), Task::Command(_)) | (Task::Command(_), Task::Agent(_)) => return None,
        }
        Some((at, new))
    };
    let may_run = |&at: &LaneIndex| {
        let status = batch.lane(at);
        !status.is_gone() && !status.is_change_over() && !matches!(status.phase(), Phase::Split(_))
    };
    batch
        .plan()
        .roots()
        .filter(may_run)
        .filter_map(renew)
        .collect()
}

/// The imported lanes that have yet to start, and whose issues a newer import no longer has.
pub fn left_the_import(batch: &Batch, newer: &Plan) -> Vec<LaneIndex> {
    if batch.is_local() || newer.with_an_issue().next().is_none() {
        return Vec::new();
    }

    let is_from_a_file = |&lane: &LaneIndex| {
        batch.plan().root_of(lane).is_none() && batch.plan().spec(lane).provenance.depth == 0
    };
    let is_unstarted =
        |status: &LaneStatus| !status.has_started() && !matches!(status.phase(), Phase::Ended(_));
    let left = batch
        .plan()
        .with_an_issue()
        .filter(|&lane| newer.position(batch.lane_id(lane)).is_none());
    left.filter(|&lane| is_unstarted(batch.lane(lane)))
        .filter(is_from_a_file)
        .collect()
}

/// The lanes that an earlier update has cancelled, and whose issues are back.
pub fn back_in_the_import(batch: &Batch, newer: &Plan) -> Vec<LaneIndex> {
    let known = newer
        .with_an_issue()
        .filter_map(|lane| batch.plan().position(&newer.lane(lane).id));
    known
        .filter(|&lane| batch.facts(lane).is_some_and(|facts| facts.is_left_out))
        .collect()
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
            if lane.provenance.depth == 0 && lane.provenance.issue.is_none() {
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
                && batch.plan().issue_of(lane).is_none()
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
            .filter(|&lane| batch.lane(lane).phase().is_open() && batch.lane(lane).has_started())
            .filter(|&lane| batch.plan().issue_of(lane).is_none());
        for lane in open.filter(is_left_out).take(WARNINGS) {
            let (name, id) = (batch.name(), batch.lane_id(lane));
            warnings.insert(
                lane,
                format!("`{id}` is no longer in the file, but has started; if its issue is closed, `laneway cancel {name} {id}`"),
            );
        }
    }
    warnings.into_values().take(WARNINGS).collect()
}
