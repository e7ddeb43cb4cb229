//! A batch's file has changed: what becomes of its lanes. They keep their positions, since stored records go by those.

use laneway_model::states::{Word, is_satisfied};
use laneway_model::time::Wall;
use laneway_proto::{Growth, LaneSpec, LaneState};

use super::Plan;
use super::batch::Batch;

fn is_set(batch: &Batch, lane: u32) -> Option<LaneState> {
    batch.lane(lane).phase.state().filter(|&state| is_satisfied(state) || state == LaneState::Running)
}

/// On its base, which therefore stays.
fn has_work(batch: &Batch, lane: u32) -> bool {
    let lane = batch.lane(lane);
    lane.lease.is_some() || lane.attempts().iter().any(|attempt| attempt.landed.is_some() || attempt.saved.is_some())
}

/// The new plan, if it differs. For a `run` the file is the whole batch; under `submit --update` it only adds and changes.
pub fn updated(batch: &Batch, newer: &Plan, now: Wall) -> Result<Option<Plan>, String> {
    let old = &batch.plan;
    if newer.encoded() == old.encoded() {
        return Ok(None);
    }
    let mut specs: Vec<LaneSpec> = old.all().map(|lane| old.spec(lane)).collect();
    let is_from_the_file = |spec: &LaneSpec| spec.growth.as_ref().is_none_or(|growth| growth.depth == 0);
    for spec in specs.iter_mut().filter(|spec| batch.is_local() && is_from_the_file(spec)) {
        (spec.needs, spec.dropped) = (Vec::new(), true);
    }
    let joining = Growth { joined_at: now.0, joined_epoch: batch.epoch(), ..Growth::default() };
    let mut place = |lane| {
        old.position(&newer.lane(lane).id).unwrap_or_else(|| {
            specs.push(LaneSpec { growth: Some(joining.clone()), ..LaneSpec::default() });
            specs.len() as u32 - 1
        })
    };
    let places: Vec<u32> = newer.all().map(&mut place).collect();
    for (lane, &at) in newer.all().zip(&places) {
        let (new, spec) = (newer.spec(lane), &mut specs[at as usize]);
        let state = old.all().contains(&at).then(|| is_set(batch, at)).flatten();
        // What a split lane needs, its dependents wait for.
        let needs =
            new.needs.iter().filter(|_| state != Some(LaneState::Split)).map(|&need| places[need as usize]).collect();
        if batch.is_local() || state.is_none() {
            let keeps_its_base = new.worktree && old.all().contains(&at) && has_work(batch, at);
            let base = if keeps_its_base { std::mem::take(&mut spec.base) } else { new.base };
            // History has grown meanwhile, which is no change in the file.
            let (usual_us, usual_cost) =
                if old.all().contains(&at) { (spec.usual_us, spec.usual_cost) } else { (new.usual_us, new.usual_cost) };
            *spec = LaneSpec { growth: spec.growth.take(), base, usual_us, usual_cost, ..new };
        }
        spec.needs = needs;
    }
    let dropped: Vec<bool> = specs.iter().map(|spec| spec.dropped).collect();
    for spec in &mut specs {
        let found = spec.growth.as_mut().map(|growth| &mut growth.needs);
        found.into_iter().chain([&mut spec.needs]).for_each(|needs| needs.retain(|&need| !dropped[need as usize]));
    }
    Ok(Some(Plan::from_specs(&specs)?).filter(|plan| plan.encoded() != old.encoded()))
}

/// All that bears on what a lane does, as against when and where it runs.
fn work(spec: LaneSpec) -> impl PartialEq {
    let steps = (spec.done_if, spec.setup, spec.argv, spec.agent, spec.verify, spec.after);
    (
        steps,
        spec.env,
        spec.dir,
        spec.secrets,
        spec.database,
        spec.land,
        spec.files.map(|files| files.outputs).unwrap_or_default(),
    )
}

/// A satisfied lane that `newer` would have do something else.
pub fn edited_since<'a>(batch: &'a Batch, newer: &Plan) -> Option<&'a str> {
    let lanes = if newer.encoded() == batch.plan.encoded() { 0..0 } else { batch.plan.all() };
    let is_edited = |lane: &u32| {
        let new = newer.position(&batch.plan.lane(*lane).id);
        new.is_some_and(|new| work(newer.spec(new)) != work(batch.plan.spec(*lane)))
    };
    let mut satisfied = lanes.filter(|&lane| batch.state_of(lane).is_some_and(is_satisfied));
    satisfied.find(is_edited).map(|lane| &*batch.plan.lane(lane).id)
}

/// What `newer` asks for too late.
pub fn ignored_changes(batch: &Batch, newer: &Plan) -> Vec<String> {
    let too_late = |lane: u32| {
        let id = &batch.plan.lane(lane).id;
        let is_left_over = !batch.is_local() && batch.lane(lane).phase.is_open() && newer.position(id).is_none();
        if is_left_over && batch.plan.spec(lane).issue > 0 {
            let name = &batch.name;
            return Some(format!(
                "`{id}` is no longer in the file; if its issue is closed, `laneway cancel {name} {id}`"
            ));
        }
        let state = is_set(batch, lane)?;
        match newer.position(id) {
            Some(new) if work(newer.spec(new)) == work(batch.plan.spec(lane)) => None,
            Some(_) => Some(format!("`{id}` has changed in the file, but stays {} in its old form", state.word())),
            None if state == LaneState::Running && batch.is_local() && batch.plan.spec(lane).growth.is_none() => {
                Some(format!("`{id}` is no longer in the file, but still runs"))
            }
            None => None,
        }
    };
    let lanes = if newer.encoded() == batch.plan.encoded() { 0..0 } else { batch.plan.all() };
    lanes.filter_map(too_late).take(20).collect()
}
