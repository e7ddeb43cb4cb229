//! Pausing an owner or the whole fleet, which also holds for batches that come later.

use laneway_model::text::did_you_mean;
use laneway_model::time::Now;
use laneway_proto::{Changed, LaneState, PauseRequest};

use super::batch::Policy;
use super::{Asker, Effects, Note, Refusal, State, change, park};
use crate::store::keys::Key;

pub fn pause(
    state: &mut State,
    now: Now,
    asker: &Asker,
    request: &PauseRequest,
    out: &mut Effects,
) -> Result<Changed, Refusal> {
    let PauseRequest { owner, resume, key } = request;
    check(state, asker, request)?;
    if let Some(lanes) = receipt(state, key) {
        return Ok(Changed { batch: String::new(), lanes });
    }
    state.must_be_writable()?;
    let before = parked(state);
    match (owner.is_empty(), resume) {
        (true, _) => state.controls.all_paused = !resume,
        (false, true) => _ = state.controls.paused_owners.remove(owner),
        (false, false) => *state.controls.paused_owners.entry(owner.clone()).or_default() |= !asker.is_owner,
    }
    spread_policy(state, now);
    park::update(state, now);
    let lanes = parked(state).abs_diff(before);
    save(state, key, lanes, out);
    let whom = if owner.is_empty() { "the whole fleet".into() } else { format!("the owner {owner}") };
    out.note(Note { text: format!("{} {whom}", if *resume { "resumed" } else { "paused" }), ..Note::default() });
    Ok(Changed { batch: String::new(), lanes })
}

fn check(state: &State, asker: &Asker, PauseRequest { owner, resume, .. }: &PauseRequest) -> Result<(), Refusal> {
    if !asker.may_see(owner) {
        return Err(Refusal::Forbidden(format!(
            "the token of `{0}` can pause and resume only `--owner {0}`",
            asker.name
        )));
    }
    if asker.is_owner && *resume && state.controls.paused_owners.get(owner) == Some(&true) {
        return Err(Refusal::Forbidden(format!("the admin paused `{owner}`, so resuming needs the admin token")));
    }
    let listed = state.fleet.spec.owners.keys().chain(state.controls.paused_owners.keys()).map(String::as_str);
    let known = listed.chain(state.directory.owners()).chain([&*asker.name]);
    if owner.is_empty() || known.clone().any(|known| known == owner) {
        return Ok(());
    }
    Err(Refusal::NotFound(format!("there is no owner `{owner}`{}", did_you_mean(owner, known))))
}

fn parked(state: &State) -> u32 {
    state.batches.values().map(|batch| batch.counts()[LaneState::Parked]).sum()
}

pub fn receipt(state: &State, key: &str) -> Option<u32> {
    change::receipt(&state.controls.receipts, key)
}

/// With a receipt for this change.
pub fn save(state: &mut State, key: &str, lanes: u32, out: &mut Effects) {
    change::keep_receipt(&mut state.controls.receipts, key, lanes);
    out.put(Key::Controls, &state.controls);
}

pub fn policy(state: &State, owner: &str) -> Policy {
    Policy {
        top_priority: state.fleet.owner(owner).map_or(0, |owner| owner.top_priority.min(4) as u8),
        ageing: state.fleet.settings.ageing,
        owner_paused: state.controls.paused_owners.contains_key(owner),
        owner_has_token: state.fleet.has_token(owner),
        all_paused: state.controls.all_paused,
    }
}

pub fn spread_policy(state: &mut State, now: Now) {
    let policies: Vec<Policy> = state.batches.values().map(|batch| policy(state, batch.owner())).collect();
    state.batches.values_mut().zip(policies).for_each(|(batch, policy)| batch.set_policy(policy, now.wall));
    state.worth_a_pass = true;
}
