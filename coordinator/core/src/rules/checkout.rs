//! What a worker is told about a lane's place in its repository.

use std::collections::BTreeSet;

use laneway_model::ids::LaneIndex;
use laneway_model::lane::Lane;
use laneway_model::repo;
use laneway_proto::{Checkout, Closing, Dependency, GrantedSecret, Land, Landed, LaneState, Repo};

use crate::rules::{replies, reviews};
use crate::state::{Batch, State};

/// It is `None` for a lane with no worktree.
pub fn of(state: &State, batch: &Batch, at: LaneIndex, lane: &Lane) -> Option<Checkout> {
    if !lane.has_a_worktree() {
        return None;
    }
    let repo = batch.settings().repo.as_deref()?;
    let status = batch.lane(at);

    let facts = batch.facts(at);
    let attempts = status.attempts().iter().rev();
    let saved = attempts.filter_map(|attempt| attempt.saved.as_deref());
    let on_the_remote = saved.clone().find(|saved| saved.place.is_empty());
    let other_saved = saved.filter(|&it| !it.branch.is_empty() && Some(it) != on_the_remote);
    let is_stacked = batch.header().has_landed && !lane.landing.is_unstacked;

    Some(Checkout {
        repo: Some(repo.clone()),
        branch: format!("laneway/{}", repo::lane_path(batch.name(), &lane.id)),
        needs: if is_stacked {
            dependencies(batch, at)
        } else {
            Vec::new()
        },
        token: forge_token(state, batch),
        drift: if lane.landing.land == Land::Merge {
            batch.settings().drift
        } else {
            None
        },
        is_followed: batch.is_open(),
        replied_for: replies::unfinished_before(status),
        conflict_turns: rounds(state, batch).saturating_sub(facts.map_or(0, |it| it.ejections)),
        ejection: facts.and_then(|facts| facts.ejection.as_deref().cloned()),
        pull_request: batch.settings().pull_request.as_deref().cloned(),
        cost: status.cost().if_any(),
        guard: batch.settings().guard.as_deref().cloned(),
        merge: batch.settings().merge,
        landed: status.landed().cloned(),
        saved: on_the_remote.cloned(),
        other_saved: other_saved.cloned().collect(),
        change: reviews::change_of(batch, at),
        review: reviews::standing(state, batch, at, &batch.draft(at)).into(),
        closing: closing(batch, at),
        owner: batch.owner().into(),
    })
}

/// A reviewer gets the very commit that is to be reviewed, and nothing with which to land.
pub fn for_a_reviewer(state: &State, batch: &Batch, at: LaneIndex) -> Option<Checkout> {
    let own = of(state, batch, at, &batch.plan().spec(at))?;
    let head = own.change.as_ref()?.head.clone();

    Some(Checkout {
        repo: own.repo.map(|repo| Repo {
            r#ref: own
                .landed
                .map_or(own.branch.clone(), |landed| landed.branch),
            pinned: head,
            ..repo
        }),
        branch: own.branch,
        token: own.token,
        change: own.change,
        owner: own.owner,
        ..Checkout::default()
    })
}

/// How often checks and conflicts may send a change back to its agent.
pub fn rounds(state: &State, batch: &Batch) -> u32 {
    batch
        .source()
        .map_or(state.settings().conflict_turns, |source| source.rounds)
}

/// The shell fills in the value.
pub fn forge_token(state: &State, batch: &Batch) -> Option<GrantedSecret> {
    let name = &batch.settings().repo.as_ref()?.forge.as_ref()?.token;

    Some(GrantedSecret {
        name: name.clone(),
        from: state.fleet().secret(batch.owner(), None, name).cloned(),
        value: String::new(),
    })
}

/// What the lane has landed, if it has succeeded.
fn landed_by(batch: &Batch, lane: LaneIndex) -> Option<&Landed> {
    if batch.state_of(lane) == Some(LaneState::Succeeded) {
        batch.lane(lane).landed()
    } else {
        None
    }
}

/// The lanes whose work this lane builds on, each after those that it builds on itself.
///
/// A lane that landed nothing stands for its dependencies, and a lane that is merged has taken them
/// into the base.
fn builds_on(batch: &Batch, lane: LaneIndex) -> Vec<LaneIndex> {
    let unexpanded = |lane| {
        batch
            .plan()
            .dependencies(lane)
            .rev()
            .map(|dependency| (dependency, false))
    };
    let mut open: Vec<(LaneIndex, bool)> = unexpanded(lane).collect();
    let mut seen = BTreeSet::new();
    let mut order = Vec::new();

    while let Some((next, is_expanded)) = open.pop() {
        if is_expanded {
            order.extend(landed_by(batch, next).map(|_| next));
        } else if seen.insert(next) {
            open.push((next, true));
            if landed_by(batch, next).is_none_or(|landed| {
                !landed.merged && !batch.plan().spec(next).landing.is_unstacked
            }) {
                open.extend(unexpanded(next));
            }
        }
    }
    order
}

fn dependencies(batch: &Batch, lane: LaneIndex) -> Vec<Dependency> {
    let dependency = |at: LaneIndex| {
        let spec = batch.plan().spec(at);
        Dependency {
            landed: landed_by(batch, at).cloned(),
            start: batch
                .lane(at)
                .change()
                .map(|change| change.start.clone())
                .unwrap_or_default(),
            by_agent: spec.is_by_agent(),
            land: spec.landing.land.into(),
            id: spec.id,
        }
    };
    builds_on(batch, lane).into_iter().map(dependency).collect()
}

/// The issue that the lane closes: its own, or that of the lane which it is a part of, with the
/// other parts that have yet to be merged.
pub fn closing(batch: &Batch, lane: LaneIndex) -> Option<Closing> {
    let plan = batch.plan();
    let mut whole = lane;
    let issue = loop {
        let spec = plan.spec(whole);
        match spec.landing.issue {
            Some(issue) => break issue,
            None => whole = spec.provenance.part_of?,
        }
    };

    // What the lane builds on reaches the base with it, or before it.
    let below = if whole != lane && !plan.spec(lane).landing.is_unstacked {
        builds_on(batch, lane)
    } else {
        Vec::new()
    };
    let mut open = vec![whole];
    let mut open_parts = Vec::new();
    while let Some(part) = open.pop() {
        let is_done = match batch.state_of(part) {
            Some(LaneState::Split) => {
                open.extend(
                    plan.dependencies(part)
                        .filter(|&next| plan.spec(next).provenance.part_of == Some(part)),
                );
                true
            }
            Some(LaneState::Succeeded) => {
                landed_by(batch, part).is_none_or(|landed| landed.merged) || below.contains(&part)
            }
            state => part == lane || state == Some(LaneState::NotNeeded),
        };
        if !is_done {
            open_parts.push(batch.lane_id(part).to_string());
        }
    }
    Some(Closing { issue, open_parts })
}
