//! The maintenance share: how many of a batch's starts may go to maintenance lanes.

use laneway_model::reason::Reason;
use laneway_model::units::WHOLE;

use super::batch::Batch;
use super::queue::Tier;

/// Derived from the lanes' records, so a failover changes none of it. A lane counts once, however many its attempts.
#[derive(Default)]
pub struct Mix {
    pub starts: u32,
    pub maintenance_starts: u32,
    /// Features that wait, for whatever reason.
    pub features_left: u32,
}

/// Whether the next start may go to maintenance, ahead of ordinary features.
pub fn is_due(batch: &Batch) -> bool {
    let share = batch.settings().maintenance.map_or(0, |maintenance| u64::from(maintenance.share));
    u64::from(batch.mix.maintenance_starts) < share * u64::from(batch.mix.starts + 1) / u64::from(WHOLE)
}

pub fn bar(batch: &Batch, tier: Tier) -> Option<Reason> {
    let maintenance = batch.settings().maintenance.filter(|_| tier == Tier::Maintenance && !is_due(batch))?;
    // The features that are left may themselves be waiting for maintenance.
    let stalled = batch.leased.is_empty() && batch.delayed.is_empty() && !batch.queue.has_unparked_besides(tier);
    let idle = batch.mix.features_left == 0 || stalled;
    (!(idle && maintenance.when_idle)).then(|| Reason::MaintenanceShare {
        batch: batch.name.clone(),
        share: maintenance.share,
        starts: batch.mix.starts,
        maintenance_starts: batch.mix.maintenance_starts,
        parked: idle,
    })
}
