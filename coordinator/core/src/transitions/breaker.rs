//! Trips the breaker, which parks a batch whose lanes keep ending in errors.

use laneway_model::ids::{BatchId, Fence};
use laneway_model::time::{Now, Wall};
use laneway_proto::{BatchRecord, Strike};

use crate::effects::Effects;
use crate::rules::batch_settings;
use crate::state::{Lease, State};

/// Keeps the header small, however many running lanes end in errors after the trip.
const KEPT_STRIKES: usize = 2000;

pub fn strike(state: &mut State, now: Now, lease: &Lease, out: &mut Effects) {
    let (errors, within) =
        batch_settings::breaker_limit(state.batch(lease.batch), state.settings());
    let batch = state.batch_mut(lease.batch);
    if batch.settings().breaker.is_some_and(|breaker| breaker.off)
        || batch.header().strikes.len() >= KEPT_STRIKES
    {
        return;
    }

    let had_tripped = batch.header().tripped;
    batch.edit_header(now, out, |header| {
        header
            .strikes
            .retain(|strike| had_tripped || now.wall - Wall(strike.at) <= within);
        header.strikes.push(Strike {
            fence: lease.fence.0,
            at: now.wall.0,
        });
        header.tripped |= header.strikes.len() >= errors as usize;
    });
    if batch.header().tripped && !had_tripped {
        out.note(batch.note("the breaker has tripped").warning());
    }
}

/// Takes back the strike of an error that was its worker's fault.
pub fn forgive(state: &mut State, now: Now, id: BatchId, fence: Fence, out: &mut Effects) {
    let Some(batch) = state
        .batches()
        .get(&id)
        .filter(|batch| batch.is_in_the_store())
    else {
        return;
    };
    let Some(strike) = batch
        .header()
        .strikes
        .iter()
        .position(|strike| strike.fence == fence.0)
    else {
        return;
    };
    let (errors, _) = batch_settings::breaker_limit(batch, state.settings());

    state.batch_mut(id).edit_header(now, out, |header| {
        header.strikes.remove(strike);
        header.tripped &= header.strikes.len() >= errors as usize;
    });
}

pub fn reset(header: &mut BatchRecord) {
    header.strikes.clear();
    header.tripped = false;
}
