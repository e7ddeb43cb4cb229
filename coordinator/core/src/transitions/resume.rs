//! Lifts what parks a batch: a pause, the breaker, a deadline that has passed, red bases, drift,
//! and the maintenance share.

use laneway_model::time::Wall;
use laneway_proto::BatchSettings;

use crate::action::{Asker, Refusal};
use crate::effects::Effects;
use crate::rules::maintenance;
use crate::state::{State, Tier};
use crate::transitions::batch_change::{self, BatchChange};
use crate::transitions::{breaker, set};

pub fn resume(
    state: &mut State,
    change: BatchChange<'_>,
    asker: &Asker,
    mut settings: BatchSettings,
    out: &mut Effects,
) -> Result<u32, Refusal> {
    let batch = state.batch(change.batch);
    if asker.is_owner && batch.header().paused_by_admin {
        return Err(Refusal::Forbidden(format!(
            "the admin paused {}, so resuming needs the admin token",
            batch.name()
        )));
    }
    if batch_change::open_lanes(batch) == 0 && !batch.is_open() {
        return Ok(0);
    }

    // Lifting a pause does not also lift the share, or waive drift.
    let is_wholly_parked = batch.parking().is_some();
    if let Some(maintenance) = &mut settings.maintenance {
        maintenance.when_idle |=
            !is_wholly_parked && maintenance::parks(batch, Tier::Maintenance).is_some();
    }
    if Wall(settings.deadline) <= change.now.wall {
        settings.deadline = 0;
    }

    let lanes = set::free_lanes(state, change, out, |header| {
        header.settings = Some(settings);
        header.paused = false;
        header.red_bases.clear();
        breaker::reset(header);
        for flag in &mut header.flags {
            flag.waived |= !is_wholly_parked;
        }
    })?;
    state.start_checks_mut().forget_results();
    Ok(lanes)
}
