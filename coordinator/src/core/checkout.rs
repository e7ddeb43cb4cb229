//! What a worker is told about a lane's place in its repository.

use std::collections::BTreeSet;

use laneway_model::repo;
use laneway_model::time::micros;
use laneway_proto::{Checkout, Closing, Dependency, GrantedSecret, Land, Landed, LaneSpec, LaneState};

use super::State;
use super::batch::Batch;

/// `None` for a lane with no worktree.
pub fn checkout(state: &State, batch: &Batch, lane: u32, spec: &LaneSpec) -> Option<Checkout> {
    let (repo, settings) = (batch.settings().repo.as_deref().filter(|_| spec.worktree)?, &state.fleet.settings);
    let token = repo.forge.as_ref().map(|forge| {
        let from = state.fleet.secret(batch.owner(), "", &forge.token).cloned();
        GrantedSecret { name: forge.token.clone(), from, value: String::new() }
    });
    let this = batch.lane(lane);
    let mut saved = this.attempts().iter().rev().filter_map(|attempt| attempt.saved.as_deref());

    Some(Checkout {
        repo: Some(repo.clone()),
        branch: format!("laneway/{}", repo::lane_path(&batch.name, &spec.id)),
        needs: if batch.header.has_landed && !spec.unstacked { dependencies(batch, lane) } else { Vec::new() },
        token,
        drift: batch.settings().drift.filter(|_| spec.land() == Land::Merge),
        conflict_turns: settings.conflict_turns,
        checks_wait_us: micros(settings.checks_wait),
        checks_grace_us: micros(settings.checks_grace),
        guard: batch.settings().guard.as_deref().cloned(),
        merge: batch.settings().merge,
        landed: this.landed().cloned(),
        saved: saved.find(|saved| saved.place.is_empty()).cloned(),
        change: this.change().cloned(),
        closing: closing(batch, lane),
        owner: batch.owner().into(),
    })
}

fn success(batch: &Batch, lane: u32) -> Option<&Landed> {
    batch.lane(lane).landed().filter(|_| batch.state_of(lane) == Some(LaneState::Succeeded))
}

/// The lanes whose work this one builds on, each after those that it builds on itself. A lane that landed nothing
/// stands for those that it needs, and one that is merged has taken them into the base.
fn builds_on(batch: &Batch, lane: u32) -> Vec<u32> {
    let (mut seen, mut order) = (BTreeSet::new(), Vec::new());
    let needs_of = |lane: u32| batch.plan.needs.of(lane).iter().rev().map(|&need| (need, false));
    let mut open: Vec<(u32, bool)> = needs_of(lane).collect();
    while let Some((need, was_expanded)) = open.pop() {
        if was_expanded {
            order.extend(success(batch, need).map(|_| need));
        } else if seen.insert(need) {
            open.push((need, true));
            if success(batch, need).is_none_or(|landed| !landed.merged && !batch.plan.spec(need).unstacked) {
                open.extend(needs_of(need));
            }
        }
    }
    order
}

fn dependencies(batch: &Batch, lane: u32) -> Vec<Dependency> {
    let dependency = |need: u32| {
        let spec = batch.plan.spec(need);
        Dependency {
            landed: success(batch, need).cloned(),
            start: batch.lane(need).change().map(|change| change.start.clone()).unwrap_or_default(),
            by_agent: repo::is_by_agent(&spec),
            land: spec.land,
            id: spec.id,
        }
    };
    builds_on(batch, lane).into_iter().map(dependency).collect()
}

/// The lane's own issue; or that of the lane which it is a part of, with the parts that have yet to be merged.
pub fn closing(batch: &Batch, lane: u32) -> Option<Closing> {
    let (mut whole, mut spec) = (lane, batch.plan.spec(lane));
    let is_stacked = !spec.unstacked;
    while spec.issue == 0 {
        whole = spec.growth?.part_of?;
        spec = batch.plan.spec(whole);
    }

    // What it builds on reaches the base with it, or before it.
    let below = if whole != lane && is_stacked { builds_on(batch, lane) } else { Vec::new() };
    let (mut open, mut open_parts) = (vec![whole], Vec::new());
    while let Some(part) = open.pop() {
        let is_done = match batch.state_of(part) {
            Some(LaneState::Split) => {
                let is_part = |&&need: &&u32| batch.plan.spec(need).growth.is_some_and(|it| it.part_of == Some(part));
                open.extend(batch.plan.needs.of(part).iter().filter(is_part));
                true
            }
            Some(LaneState::Succeeded) => success(batch, part).is_none_or(|it| it.merged) || below.contains(&part),
            state => part == lane || state == Some(LaneState::NotNeeded),
        };
        if !is_done {
            open_parts.push(batch.plan.lane(part).id.to_string());
        }
    }
    Some(Closing { issue: spec.issue, open_parts })
}
