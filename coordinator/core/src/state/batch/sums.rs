//! The running sums over a batch's lanes, which keep any question about the batch from costing its
//! size.

use std::collections::{BTreeMap, BTreeSet};

use laneway_model::ids::LaneIndex;
use laneway_model::money::Usd;
use laneway_model::states::{Counts, is_failure};
use laneway_model::time::Wall;
use laneway_proto::{Cost, LaneState};

use crate::state::{
    LaneStatus, MergePhase, Phase, Plan, PlannedLane, Sign, Tier, time_of_last_round,
};

/// The sums that follow from the lanes' phases.
#[derive(Debug, Default, PartialEq)]
pub struct PhaseSums {
    /// Every lane in the queue counts as waiting here, even if its line is parked.
    pub counts: Counts,
    pub blocked: u32,
    pub delayed: BTreeSet<(Wall, LaneIndex)>,
    pub capped: BTreeSet<LaneIndex>,
    pub drifted: BTreeSet<LaneIndex>,
    pub behind_red_base: BTreeSet<LaneIndex>,
    pub awaiting: BTreeSet<LaneIndex>,
    pub held: BTreeSet<LaneIndex>,
    /// No set here is empty.
    pub merging: BTreeMap<MergePhase, BTreeSet<LaneIndex>>,
    pub failed: BTreeSet<LaneIndex>,
    pub cache_hits: u32,
    /// The lanes that are not maintenance, and wait for whatever reason.
    pub features_left: u32,
    /// What the open lanes are expected to take, in microseconds, and to cost.
    pub time_left: u128,
    pub money_left: Usd,
    /// What the lanes that succeeded were expected to take, and what they took.
    pub time_expected: u128,
    pub time_taken: u128,
}

impl PhaseSums {
    /// Counts a lane in or out, in the phase that it now has.
    pub(super) fn count(
        &mut self,
        lane: LaneIndex,
        status: &LaneStatus,
        planned: &PlannedLane,
        plan: &Plan,
        sign: Sign,
    ) {
        let phase = status.phase;
        let shape = plan.shape(planned.shape);
        if let Some(state) = phase.state() {
            sign.apply(&mut self.counts[state], 1);
        }
        if phase.is_open() && !matches!(phase, Phase::Merging(_)) {
            let estimate = planned.cost;
            sign.apply(&mut self.time_left, planned.duration.into());
            sign.apply(
                &mut self.money_left,
                shape
                    .needs
                    .cost_max
                    .map_or(estimate, |max| max.min(estimate)),
            );
        }
        if shape.tier != Tier::Maintenance
            && matches!(
                phase,
                Phase::Blocked | Phase::Delayed(_) | Phase::Ready { .. }
            )
        {
            sign.apply(&mut self.features_left, 1);
        }

        match phase {
            Phase::Blocked => sign.apply(&mut self.blocked, 1),
            Phase::Delayed(until) => sign.apply_to_set(&mut self.delayed, (until, lane)),
            Phase::Capped => sign.apply_to_set(&mut self.capped, lane),
            Phase::Drifted => sign.apply_to_set(&mut self.drifted, lane),
            Phase::BehindRedBase => sign.apply_to_set(&mut self.behind_red_base, lane),
            Phase::Merging(phase) => {
                let lanes = self.merging.entry(phase).or_default();
                sign.apply_to_set(lanes, lane);
                self.merging.retain(|_, lanes| !lanes.is_empty());
            }
            Phase::Awaiting => sign.apply_to_set(&mut self.awaiting, lane),
            Phase::Held => sign.apply_to_set(&mut self.held, lane),
            Phase::Ended(state) if is_failure(state) => sign.apply_to_set(&mut self.failed, lane),
            Phase::Ended(LaneState::Succeeded) if status.is_a_cache_hit() => {
                sign.apply(&mut self.cache_hits, 1)
            }
            Phase::Ended(LaneState::Succeeded) => {
                sign.apply(
                    &mut self.time_taken,
                    time_of_last_round(status.attempts()).into(),
                );
                sign.apply(&mut self.time_expected, planned.duration.into());
            }
            Phase::Absent
            | Phase::Ready { .. }
            | Phase::Parked
            | Phase::Starting
            | Phase::Running
            | Phase::Overdue
            | Phase::Ended(_)
            | Phase::Split(_)
            | Phase::Skipped
            | Phase::Withdrawn => {}
        }
    }
}

/// The sums that follow from the lanes' records and leases alone.
#[derive(Debug, Default, PartialEq)]
pub struct FactSums {
    pub leased: BTreeSet<LaneIndex>,
    pub open_pulls: BTreeSet<LaneIndex>,
    /// The lanes whose records say that they need a person, of which no webhook has been told.
    pub unnotified: BTreeSet<LaneIndex>,
    /// The lanes whose records say that they are out of the inbox.
    pub dismissed: BTreeSet<LaneIndex>,
    pub cost: Cost,
    /// The lanes that have started, however many their attempts, and the maintenance lanes among
    /// them.
    pub starts: u32,
    pub maintenance_starts: u32,
}

impl FactSums {
    pub(super) fn of(plan: &Plan, lanes: &[LaneStatus]) -> Self {
        let mut sums = Self::default();
        for (lane, status) in plan.all().zip(lanes) {
            sums.count(lane, status, plan.shape_of(lane).tier, Sign::Plus);
        }
        sums
    }

    pub(super) fn count(&mut self, lane: LaneIndex, status: &LaneStatus, tier: Tier, sign: Sign) {
        if status.tenancy.is_some() {
            sign.apply_to_set(&mut self.leased, lane);
        }
        if status.has_an_open_pull() {
            sign.apply_to_set(&mut self.open_pulls, lane);
        }
        if status
            .record()
            .is_some_and(|it| it.outcome() == LaneState::NeedsHuman && !it.is_notified)
        {
            sign.apply_to_set(&mut self.unnotified, lane);
        }
        if status.record().is_some_and(|it| it.is_dismissed) {
            sign.apply_to_set(&mut self.dismissed, lane);
        }
        sign.apply(&mut self.cost, status.cost());
        sign.apply(&mut self.starts, status.has_started().into());
        sign.apply(
            &mut self.maintenance_starts,
            (status.has_started() && tier == Tier::Maintenance).into(),
        );
    }
}
