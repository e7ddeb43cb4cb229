//! The maintenance share: how many of a batch's starts may go to maintenance lanes.

use laneway_model::reason::Reason;
use laneway_model::units::WHOLE;

use crate::state::{Batch, Tier};

/// True if the next start may go to maintenance, ahead of ordinary features.
pub fn is_due(batch: &Batch) -> bool {
    let share = batch
        .settings()
        .maintenance
        .map_or(0, |maintenance| u64::from(maintenance.share));
    let sums = batch.by_facts();
    u64::from(sums.maintenance_starts) < share * u64::from(sums.starts + 1) / u64::from(WHOLE)
}

pub fn allows(batch: &Batch, tier: Tier) -> Result<(), Reason> {
    let Some(maintenance) = batch.settings().maintenance else {
        return Ok(());
    };
    if tier != Tier::Maintenance || is_due(batch) {
        return Ok(());
    }

    // The features that are left may themselves be waiting for maintenance.
    let is_stalled = batch.leased().is_empty()
        && batch.by_phase().delayed.is_empty()
        && !batch.queue().has_unparked_besides(tier);
    let is_idle = batch.by_phase().features_left == 0 || is_stalled;
    if is_idle && maintenance.when_idle {
        return Ok(());
    }
    Err(Reason::MaintenanceShare {
        batch: batch.name().clone(),
        share: maintenance.share,
        starts: batch.by_facts().starts,
        maintenance_starts: batch.by_facts().maintenance_starts,
        parked: is_idle,
    })
}

/// The reason, if no feature is left whose start could bring this tier's turn.
pub fn parks(batch: &Batch, tier: Tier) -> Option<Reason> {
    allows(batch, tier)
        .err()
        .filter(|reason| matches!(reason, Reason::MaintenanceShare { parked: true, .. }))
}
