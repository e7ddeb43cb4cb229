//! Changes a batch's settings.

use laneway_proto::{BatchRecord, BatchSettings, LaneState};

use crate::action::Refusal;
use crate::effects::Effects;
use crate::state::State;
use crate::transitions::batch_change::BatchChange;
use crate::transitions::park;

pub fn set(
    state: &mut State,
    change: BatchChange<'_>,
    settings: BatchSettings,
    out: &mut Effects,
) -> Result<u32, Refusal> {
    free_lanes(state, change, out, |header| {
        header.tripped &= settings.breaker.is_none_or(|breaker| !breaker.off);
        header.settings = Some(settings);
    })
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
