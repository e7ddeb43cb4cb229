//! Results that change the graph: a lane is blocked on others, splits, or leaves follow-ups.

use std::collections::BTreeMap;

use laneway_model::ids::LaneIndex;
use laneway_model::lane::{Joined, Lane};
use laneway_model::states::is_satisfied;
use laneway_model::text::{count, did_you_mean};
use laneway_model::time::Wall;
use laneway_proto::{Ending, LaneSpec, PlanAmendment};

use crate::rules::access;
use crate::state::{Amendment, AttemptResult, Batch, NewLane, Outcome, Plan, State};

/// The amendment that an outcome asks for, if any, or why the lane fails instead.
pub fn amendment_for(
    state: &State,
    batch: &Batch,
    lane: LaneIndex,
    result: &AttemptResult,
    now: Wall,
) -> Result<Option<PlanAmendment>, String> {
    let outcome = &result.outcome;
    let (added, blocked_on) = match outcome {
        Outcome::Succeeded { follow_ups } if !follow_ups.is_empty() => (follow_ups, &[][..]),
        Outcome::Split { parts } => (parts, &[][..]),
        Outcome::Blocked { on, added } => (added, &on[..]),
        Outcome::Succeeded { .. }
        | Outcome::NotNeeded
        | Outcome::NeedsHuman
        | Outcome::Deferred(_)
        | Outcome::Failed
        | Outcome::TimedOut
        | Outcome::Error
        | Outcome::Lost
        | Outcome::Stopped => return Ok(None),
    };
    let root = batch.plan().root_of(lane);
    // The lanes of different issues choose their ids with no thought of each other.
    let own_id =
        |id: &str| root.map_or_else(|| id.into(), |root| format!("{}-{id}", batch.lane_id(root)));

    // A change that went back to its lane has added its follow-ups before.
    let is_added = |new: &NewLane| {
        let known = new
            .lane
            .as_ref()
            .ok()
            .and_then(|it| batch.plan().position(&own_id(&it.id)));
        known.is_some_and(|at| {
            batch.plan().spec(at).provenance.depth > 0
                && batch.plan().dependencies(at).any(|it| it == lane)
        })
    };
    let is_again = outcome.ending() == Ending::Succeeded && batch.lane(lane).landed().is_some();
    let added: Vec<&NewLane> = added
        .iter()
        .filter(|new| !(is_again && is_added(new)))
        .collect();

    if is_again && added.is_empty() {
        return Ok(None);
    }

    let parent = batch.plan().spec(lane);
    let has_succeeded = outcome.ending() == Ending::Succeeded;
    check_limits(
        state,
        batch,
        lane,
        outcome,
        added.len(),
        parent.provenance.depth + 1,
    )?;

    let mut children = BTreeMap::new();
    for (at, new) in batch.plan().free_positions().zip(&added) {
        let mut child = new.lane.clone()?;
        child.bind_to(&parent)?;
        child.id = own_id(&child.id);
        child.matrix = child.matrix.as_deref().map(own_id);
        child.provenance.root = root;
        laneway_model::ids::check_id(&child.id)
            .map_err(|cause| format!("it adds a lane whose id {cause}"))?;
        if batch.plan().position(&child.id).is_some()
            || children.values().any(|other: &Lane| other.id == child.id)
        {
            return Err(format!(
                "it adds a lane `{}`, and the batch already has one",
                child.id
            ));
        }
        child.provenance.joined = Some(Joined {
            at: now,
            epoch: batch.epoch(),
        });
        child.provenance.depth = parent.provenance.depth + 1;
        child.provenance.part_of = (outcome.ending() == Ending::Split).then_some(lane);
        children.insert(at, child);
    }

    // A child with a worktree starts from the work that its parent has landed, or else from what
    // its parent started from.
    let below = if has_succeeded {
        vec![lane]
    } else {
        batch.plan().dependencies(lane).collect()
    };
    let in_the_batch = |name: &String| {
        let own = own_id(name);
        let is_own = batch.plan().position(&own).is_some()
            || children
                .values()
                .any(|it: &Lane| it.id == own || it.matrix.as_ref() == Some(&own));
        if is_own { own } else { name.clone() }
    };
    let (issues, blocked_on): (Vec<_>, Vec<_>) = blocked_on
        .iter()
        .map(in_the_batch)
        .partition(|name| named_issue(batch, lane, name).is_some());
    if issues.len() > laneway_model::limits::NAMES {
        return Err("it is blocked on more than the limit of 64 issues".into());
    }

    let named: Vec<_> = added
        .iter()
        .map(|new| {
            resolve(
                batch,
                &children,
                &Vec::from_iter(new.dependencies.iter().map(in_the_batch)),
            )
        })
        .collect::<Result<_, _>>()?;
    let mut found = resolve(batch, &children, &blocked_on)?;
    found.extend(children.keys());

    let alone = Vec::from_iter(children.values().cloned().map(LaneSpec::from));
    for (child, named) in children.values_mut().zip(named) {
        child.dependencies = named;
        if child.has_a_worktree() || result.is_handed_on() {
            child.dependencies.extend(&below);
        }
    }

    let amendment = batch.plan().prepare(Amendment {
        lanes: children,
        found: (!has_succeeded).then_some((lane, found)),
    })?;
    access::check_lanes(state.fleet(), batch.owner(), &Plan::from_specs(&alone)?)?;
    Ok(Some(amendment))
}

/// The id of the issue that a blocked lane of an open batch means by this name, unless it names a
/// lane that is no issue's.
pub fn named_issue<'a>(batch: &'a Batch, lane: LaneIndex, name: &'a str) -> Option<&'a str> {
    let plan = batch.plan();
    let root = plan.root_of(lane).filter(|_| batch.is_open())?;
    let name = name.trim_start_matches('#');
    let is_on_a_forge = batch.source()?.command.is_empty();
    let own_prefix = format!("{}-", batch.lane_id(root));

    let is_an_id = if is_on_a_forge {
        name.parse::<u64>().is_ok()
    } else {
        laneway_model::ids::check_id(name).is_ok()
    };
    match plan.position(name) {
        Some(at) => plan.issue_of(at).filter(|_| at != root),
        None if name.starts_with(&own_prefix)
            || plan.position(&format!("{own_prefix}{name}")).is_some() =>
        {
            None
        }
        None => is_an_id.then_some(name),
    }
}

fn check_limits(
    state: &State,
    batch: &Batch,
    lane: LaneIndex,
    outcome: &Outcome,
    added: usize,
    depth: u32,
) -> Result<(), String> {
    let settings = state.settings();
    let blocks = batch.facts(lane).map_or(0, |record| record.blocks);
    if outcome.ending() == Ending::Blocked && blocks >= settings.blocks {
        return Err(format!(
            "it is blocked again, and the limit is {}",
            count(settings.blocks, "time")
        ));
    }
    if added > settings.split_lanes as usize {
        return Err(format!(
            "it adds {added} lanes, and the limit is {}",
            settings.split_lanes
        ));
    }
    if added > 0 && depth > settings.split_depth {
        return Err(format!(
            "it adds lanes {depth} levels deep, and the limit is {}",
            settings.split_depth
        ));
    }
    Ok(())
}

/// A lane that the file has dropped may still be running. Unless it succeeds it then vanishes, and
/// its dependents would wait for ever.
fn may_be_needed(batch: &Batch, lane: LaneIndex) -> bool {
    !batch.plan().lane(lane).is_dropped || batch.state_of(lane).is_some_and(is_satisfied)
}

/// Finds the lanes with these ids, in the batch and among the children. A matrix's name stands for
/// all its lanes.
fn resolve(
    batch: &Batch,
    children: &BTreeMap<LaneIndex, Lane>,
    names: &[String],
) -> Result<Vec<LaneIndex>, String> {
    let plan = batch.plan();
    let mut found = Vec::new();
    for name in names {
        let before = found.len();
        found.extend(
            plan.position(name)
                .into_iter()
                .chain(plan.of_matrix(name))
                .filter(|&lane| may_be_needed(batch, lane)),
        );
        let is_named = |child: &Lane| child.id == *name || child.matrix.as_ref() == Some(name);
        found.extend(
            children
                .iter()
                .filter(|(_, child)| is_named(child))
                .map(|(at, _)| *at),
        );

        if found.len() == before {
            let present = plan
                .all()
                .filter(|&lane| may_be_needed(batch, lane))
                .map(|lane| &**batch.lane_id(lane));
            let hint = did_you_mean(
                name,
                present.chain(children.values().map(|child| &*child.id)),
            );
            return Err(format!(
                "it names `{name}`, which is not in this batch{hint}"
            ));
        }
    }
    Ok(found)
}
