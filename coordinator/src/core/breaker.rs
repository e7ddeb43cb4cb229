//! The breaker, which parks a batch whose lanes keep ending in errors.

use std::time::Duration;

use laneway_model::ids::{BatchId, Fence};
use laneway_model::settings::Settings;
use laneway_model::time::{Now, Wall};
use laneway_proto::Strike;

use super::batch::Batch;
use super::history::Shelf;
use super::{Effects, Note, State};

/// Keeps the header small, however many running lanes end in errors after the trip.
const KEPT_STRIKES: usize = 2000;

/// How many errors trip it, and within what time.
pub fn limit(batch: &Batch, settings: &Settings) -> (u32, Duration) {
    let own = batch.settings().breaker.unwrap_or_default();
    let within = if own.within_us == 0 { settings.breaker_within } else { Duration::from_micros(own.within_us) };
    (if own.errors == 0 { settings.breaker_errors } else { own.errors }, within)
}

pub fn strike(state: &mut State, now: Now, id: BatchId, fence: Fence, out: &mut Effects) {
    let batch = state.batches.get_mut(&id).expect("its lane has just ended");
    let (errors, within) = limit(batch, &state.fleet.settings);
    if batch.settings().breaker.is_some_and(|breaker| breaker.off) || batch.header.strikes.len() >= KEPT_STRIKES {
        return;
    }
    let header = &mut batch.header;
    header.strikes.retain(|strike| header.tripped || now.wall - Wall(strike.at) <= within);
    header.strikes.push(Strike { fence: fence.0, at: now.wall.0 });
    if header.strikes.len() >= errors as usize && !std::mem::replace(&mut header.tripped, true) {
        out.note(Note { warning: true, ..batch.note(None, "the breaker has tripped") });
    }
    batch.put_header(now, out);
}

/// The error was its worker's fault.
pub fn forgive(state: &mut State, now: Now, id: BatchId, fence: Fence, out: &mut Effects) {
    let changeable = |batch: &&mut Batch| matches!(batch.shelf, Shelf::Stored | Shelf::Folding { .. });
    let Some(batch) = state.batches.get_mut(&id).filter(changeable) else { return };
    let Some(strike) = batch.header.strikes.iter().position(|strike| strike.fence == fence.0) else { return };
    batch.header.strikes.remove(strike);
    batch.header.tripped &= batch.header.strikes.len() >= limit(batch, &state.fleet.settings).0 as usize;
    batch.put_header(now, out);
}

pub fn reset(batch: &mut Batch) {
    batch.header.strikes.clear();
    batch.header.tripped = false;
}
