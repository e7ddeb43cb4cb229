//! Changes a batch's settings.

use laneway_model::ids::LaneIndex;
use laneway_model::money::Usd;
use laneway_proto::{BatchRecord, BatchSettings, LaneRecord, LaneState};

use crate::action::Refusal;
use crate::effects::Effects;
use crate::state::State;
use crate::transitions::batch_change::BatchChange;
use crate::transitions::park;

pub fn set(
    state: &mut State,
    change: BatchChange<'_>,
    settings: BatchSettings,
    cost_max: Option<Usd>,
    out: &mut Effects,
) -> Result<u32, Refusal> {
    let raised = cost_max.map_or(Ok(0), |cap| raise_caps(state, change, cap, out))?;
    let freed = free_lanes(state, change, out, |header| {
        header.tripped &= settings.breaker.is_none_or(|breaker| !breaker.off);
        header.settings = Some(settings);
    })?;
    Ok(raised + freed)
}

/// Raises the cap of the lanes that their own `cost.max` has parked, and returns how many that frees.
fn raise_caps(
    state: &mut State,
    change: BatchChange<'_>,
    cap: Usd,
    out: &mut Effects,
) -> Result<u32, Refusal> {
    let batch = state.batch(change.batch);
    let is_below = |&lane: &LaneIndex| batch.cost_max(lane).is_some_and(|own| own < cap);
    let lanes = Vec::from_iter(batch.by_phase().capped.iter().copied().filter(is_below));
    if lanes.is_empty() {
        return Err(Refusal::Conflict(format!(
            "no lane of {} is parked at a `cost.max` below {cap}; for other lanes, change it in the batch file",
            batch.name()
        )));
    }

    let batch = change.begin(state, out)?;
    let capped = batch.by_phase().capped.len();
    for lane in lanes {
        let record = LaneRecord {
            raised_cap: cap.0,
            ..batch.draft(lane)
        };
        batch.save_lane(lane, record, change.now, out);
        out.end_transition();
    }
    Ok((capped - batch.by_phase().capped.len()) as u32)
}

/// Changes the header, gives stalled lanes another try, and returns how many parked lanes that has
/// freed.
pub fn free_lanes(
    state: &mut State,
    change: BatchChange<'_>,
    out: &mut Effects,
    edit: impl FnOnce(&mut BatchRecord),
) -> Result<u32, Refusal> {
    let parked = |state: &State| state.batch(change.batch).counts()[LaneState::Parked];
    let before = parked(state);

    change
        .begin(state, out)?
        .change_header(change.now, out, |header| {
            header.resume_generation += 1;
            edit(header);
        });
    park::update(state, change.now);

    let freed = before.saturating_sub(parked(state));
    Ok(change.finish(state, freed, out))
}
