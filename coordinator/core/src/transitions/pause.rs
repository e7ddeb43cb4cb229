//! Pauses a batch, an owner or the whole fleet. The pause of an owner or of the fleet also holds
//! for batches that come later.

use laneway_model::if_set;
use laneway_model::text::did_you_mean;
use laneway_model::time::Now;
use laneway_proto::{Changed, LaneState, PauseRequest};

use crate::action::{Asker, Note, Refusal};
use crate::effects::Effects;
use crate::state::{State, Stop, add_receipt, find_receipt};
use crate::transitions::batch_change::{self, BatchChange};
use crate::transitions::{park, stop};

pub fn batch(
    state: &mut State,
    change: BatchChange<'_>,
    asker: &Asker,
    out: &mut Effects,
) -> Result<u32, Refusal> {
    pause_batch(state, change, !asker.is_owner, out)
}

/// Pauses the batch, and stops what runs.
pub fn interrupt(
    state: &mut State,
    change: BatchChange<'_>,
    out: &mut Effects,
) -> Result<u32, Refusal> {
    let lanes = pause_batch(state, change, false, out)?;
    for fence in batch_change::fences(state.batch(change.batch)) {
        out.end_transition();
        stop::stop(state, fence, Stop::Paused, out);
    }
    Ok(lanes)
}

fn pause_batch(
    state: &mut State,
    change: BatchChange<'_>,
    is_by_admin: bool,
    out: &mut Effects,
) -> Result<u32, Refusal> {
    let lanes = batch_change::open_lanes(state.batch(change.batch));
    if lanes == 0 && !state.batch(change.batch).is_open() {
        return Ok(0);
    }
    change
        .begin(state, out)?
        .change_header(change.now, out, |header| {
            header.paused = true;
            header.paused_by_admin |= is_by_admin;
        });
    Ok(change.finish(state, lanes, out))
}

/// Also resumes them. A request that names no owner is for the whole fleet.
pub fn owner_or_fleet(
    state: &mut State,
    now: Now,
    asker: &Asker,
    request: &PauseRequest,
    out: &mut Effects,
) -> Result<Changed, Refusal> {
    check(state, asker, request)?;
    if let Some(lanes) = find_receipt(&state.controls().receipts, &request.key) {
        return Ok(Changed {
            batch: String::new(),
            lanes,
        });
    }
    state.must_be_writable()?;

    let owner = if_set(request.owner.as_str());
    let before = parked_lanes(state);
    state.edit_controls(now, out, |controls| match owner {
        None => controls.all_paused = !request.resume,
        Some(owner) if request.resume => _ = controls.paused_owners.remove(owner),
        Some(owner) => *controls.paused_owners.entry(owner.into()).or_default() |= !asker.is_owner,
    });
    park::update(state, now);
    let lanes = parked_lanes(state).abs_diff(before);
    state.edit_controls(now, out, |controls| {
        add_receipt(&mut controls.receipts, &request.key, lanes)
    });

    let whom = owner.map_or("the whole fleet".into(), |owner| {
        format!("the owner {owner}")
    });
    out.note(Note::new(format!(
        "{} {whom}",
        if request.resume { "resumed" } else { "paused" }
    )));
    Ok(Changed {
        batch: String::new(),
        lanes,
    })
}

fn check(state: &State, asker: &Asker, request: &PauseRequest) -> Result<(), Refusal> {
    let owner = &request.owner;
    if !asker.may_see(owner) {
        return Err(Refusal::Forbidden(format!(
            "the token of `{0}` can pause and resume only `--owner {0}`",
            asker.name
        )));
    }
    let paused = &state.controls().paused_owners;
    if asker.is_owner && request.resume && paused.get(owner) == Some(&true) {
        return Err(Refusal::Forbidden(format!(
            "the admin paused `{owner}`, so resuming needs the admin token"
        )));
    }

    let listed = state
        .fleet()
        .spec()
        .owners
        .keys()
        .chain(paused.keys())
        .map(String::as_str);
    let known = listed
        .chain(state.directory().owners())
        .chain([&*asker.name]);
    if owner.is_empty() || known.clone().any(|known| known == owner) {
        return Ok(());
    }
    Err(Refusal::NotFound(format!(
        "there is no owner `{owner}`{}",
        did_you_mean(owner, known)
    )))
}

fn parked_lanes(state: &State) -> u32 {
    state
        .batches()
        .values()
        .map(|batch| batch.counts()[LaneState::Parked])
        .sum()
}
