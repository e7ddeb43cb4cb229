//! Results that change the graph: a lane is blocked on others, splits, or leaves follow-ups.

use laneway_model::text::{count, did_you_mean};
use laneway_model::time::Wall;
use laneway_proto::{Ending, Growth, LaneSpec, Said};

use super::batch::Batch;
use super::lane::Phase;
use super::{Plan, State, inherit};

pub fn changes_the_graph(ending: Ending, said: &Said) -> bool {
    matches!(ending, Ending::Blocked | Ending::Split) || (ending == Ending::Succeeded && !said.lanes.is_empty())
}

/// The batch's new plan, or why the lane fails instead.
pub fn grown(state: &State, batch: &Batch, lane: u32, ending: Ending, said: &Said, now: Wall) -> Result<Plan, String> {
    let mut specs: Vec<LaneSpec> = batch.plan.all().map(|lane| batch.plan.spec(lane)).collect();
    let depth = specs[lane as usize].growth.as_ref().map_or(0, |growth| growth.depth) + 1;
    check_limits(state, batch, lane, (ending, said), depth)?;
    let first_new = specs.len();
    for added in &said.lanes {
        let mut spec = LaneSpec { needs: Vec::new(), dropped: false, ..added.spec.clone().unwrap_or_default() };
        Plan::check(&spec)?;
        inherit::bind(&mut spec, &specs[lane as usize])?;
        if batch.plan.position(&spec.id).is_some() || specs[first_new..].iter().any(|other| other.id == spec.id) {
            return Err(format!("it adds a lane `{}`, and the batch already has one", spec.id));
        }
        let part_of = (ending == Ending::Split).then_some(lane);
        spec.growth = Some(Growth { joined_at: now.0, joined_epoch: batch.epoch(), depth, needs: Vec::new(), part_of });
        specs.push(spec);
    }
    for (at, added) in (first_new..).zip(&said.lanes) {
        specs[at].needs = positions(batch, &specs, &added.needs)?;
        // So that it starts from the work that this lane has landed, or else from what this lane started from.
        let below = if ending == Ending::Succeeded { &[lane][..] } else { batch.plan.needs.of(lane) };
        let spec = &mut specs[at];
        spec.needs.extend(below.iter().filter(|_| spec.worktree));
    }
    let mut needs = if ending == Ending::Blocked { positions(batch, &specs, &said.needs)? } else { Vec::new() };
    if ending != Ending::Succeeded {
        needs.extend(first_new as u32..specs.len() as u32);
    }
    specs[lane as usize].growth.get_or_insert_default().needs.extend(needs);
    let plan = Plan::from_specs(&specs)?;
    let added: Vec<LaneSpec> = specs.drain(first_new..).map(|spec| LaneSpec { needs: Vec::new(), ..spec }).collect();
    state.fleet.check_use(batch.owner(), &Plan::from_specs(&added)?).map(|()| plan)
}

fn check_limits(
    state: &State,
    batch: &Batch,
    lane: u32,
    (ending, said): (Ending, &Said),
    depth: u32,
) -> Result<(), String> {
    let settings = &state.fleet.settings;
    let blocks = batch.lane(lane).facts(&batch.header).map_or(0, |record| record.blocks);
    if ending == Ending::Blocked && blocks >= settings.blocks {
        return Err(format!("it is blocked again, and the limit is {}", count(settings.blocks, "time")));
    }
    if said.lanes.len() > settings.split_lanes as usize {
        return Err(format!("it adds {} lanes, and the limit is {}", said.lanes.len(), settings.split_lanes));
    }
    if !said.lanes.is_empty() && depth > settings.split_depth {
        return Err(format!("it adds lanes {depth} levels deep, and the limit is {}", settings.split_depth));
    }
    Ok(())
}

/// A matrix's name stands for all its lanes.
fn positions(batch: &Batch, specs: &[LaneSpec], names: &[String]) -> Result<Vec<u32>, String> {
    let present =
        || (0..).zip(specs).filter(|(at, _)| !batch.plan.all().contains(at) || batch.lane(*at).phase != Phase::Absent);
    let mut found = Vec::new();
    for name in names {
        let before = found.len();
        found.extend(present().filter(|(_, spec)| spec.id == *name || spec.matrix == *name).map(|(at, _)| at));
        if found.len() == before || name.is_empty() {
            let hint = did_you_mean(name, present().map(|(_, spec)| &*spec.id));
            return Err(format!("it names `{name}`, which is not in this batch{hint}"));
        }
    }
    Ok(found)
}
