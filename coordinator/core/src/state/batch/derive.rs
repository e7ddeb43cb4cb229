//! Derives each lane's phase, and keeps the queue and the sums in step with the phases.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use laneway_model::ids::LaneIndex;
use laneway_model::lane::Priority;
use laneway_model::money::Usd;
use laneway_model::time::Wall;
use laneway_proto::{Continue, Ending};

use super::sums::{FactSums, PhaseSums};
use crate::state::lane::Surroundings;
use crate::state::{
    Batch, CLOCK_JUMP, Parking, Phase, PlannedLane, Rank, Sign, Standing, Tier, Wants,
};

/// A ready lane's priority rises by no more steps than this.
const AGEING_STEPS: u128 = 3;

/// A phase, before a ready lane has been given its line.
enum Derived {
    OutsideTheQueue(Phase),
    /// `wants` is `None` for a lane that has no past, and so wants what its shape does.
    Ready {
        wants: Option<Wants>,
    },
}

impl Batch {
    /// Ends the delays that have run out, ages priorities, and parks the batch if its deadline has
    /// come.
    pub(in crate::state) fn wake(&mut self, now: Wall) {
        self.reconsider_parking(now);
        while let Some(&(until, lane)) = self.by_phase.delayed.first()
            && until <= now
        {
            self.refresh(lane, now);
            self.wants_a_pass = true;
        }
        if self.next_ageing <= now {
            self.next_ageing = Wall::NEVER;
            self.refresh_all(now);
            // Ageing looks at every lane, so it must be rare.
            self.next_ageing = self.next_ageing.max(now + self.policy.ageing / 30);
            self.wants_a_pass = true;
        }
    }

    /// When the clock alone next changes a phase.
    pub fn next_wake(&self, now: Wall) -> Wall {
        let deadline = self.deadline().filter(|at| *at > now);
        let first_delay = self.by_phase.delayed.first().map(|(until, _)| *until);
        deadline
            .into_iter()
            .chain(first_delay)
            .fold(self.next_ageing, Wall::min)
    }

    /// Since when nothing but room has been keeping the lane.
    pub fn ready_since(&self, lane: LaneIndex) -> Wall {
        let ended_at = |lane| self.lane(lane).ended_at().map(|at| at.0);
        let not_before = self.lane(lane).record().map(|record| record.not_before);
        let times = self
            .plan
            .dependencies(lane)
            .chain([lane])
            .filter_map(ended_at)
            .chain(not_before);
        Wall(times.fold(self.header.submitted_at, i64::max))
    }

    /// Parks the whole batch, or frees it, if that is due.
    pub(super) fn reconsider_parking(&mut self, now: Wall) {
        if self.parking != self.parked_by(now) {
            self.refresh_all(now);
            self.wants_a_pass = true;
        }
    }

    fn parked_by(&self, now: Wall) -> Option<Parking> {
        let causes = [
            (self.policy.is_all_paused, Parking::AllPaused),
            (self.policy.is_owner_paused, Parking::OwnerPaused),
            (
                self.header.by_token && !self.policy.owner_has_token,
                Parking::OwnerGone,
            ),
            (self.header.paused, Parking::Paused),
            (self.header.tripped, Parking::Breaker),
            (
                self.deadline().is_some_and(|at| at <= now),
                Parking::Deadline,
            ),
        ];
        causes
            .into_iter()
            .find_map(|(holds, cause)| holds.then_some(cause))
    }

    /// Derives everything from the facts, into a new queue.
    pub(in crate::state) fn rebuild(&mut self, now: Wall) {
        self.merge_news.extend(Vec::from_iter(self.merging()));
        self.queue.clear();
        self.queue
            .add_shapes(&self.plan, self.settings().maintenance.is_some());
        self.by_phase = PhaseSums::default();
        self.is_halted = false;
        self.next_ageing = Wall::NEVER;
        self.is_parking_in_doubt = true;

        for (lane, status) in self.plan.all().zip(&mut self.lanes) {
            status.phase = Phase::Absent;
            status.dependencies = [0; 4];
            status.dependencies[Standing::Open as usize] =
                self.plan.dependencies(lane).count() as u32;
        }
        self.find_flagged_lanes();
        self.refresh_all(now);
    }

    pub(in crate::state) fn refresh_all(&mut self, now: Wall) {
        self.parking = self.parked_by(now);
        for lane in self.plan.all() {
            self.spread(lane, now);
        }
        self.reconsider_halt(now);
    }

    /// Derives the lane's phase again, and that of every lane on which the change bears.
    pub(super) fn refresh(&mut self, lane: LaneIndex, now: Wall) {
        self.spread(lane, now);
        self.reconsider_halt(now);
    }

    fn reconsider_halt(&mut self, now: Wall) {
        let is_halted =
            self.settings().after_failure() == Continue::Never && !self.by_phase.failed.is_empty();
        if std::mem::replace(&mut self.is_halted, is_halted) != is_halted {
            self.refresh_all(now);
        }
    }

    fn spread(&mut self, first: LaneIndex, now: Wall) {
        let mut stale = Vec::new();
        let mut next = Some(first);
        while let Some(lane) = next {
            let was = self.standing_of(lane);
            let phase = self.place(lane, now);
            self.set_phase(lane, phase);

            let is = self.standing_of(lane);
            if is != was {
                for dependent in self.plan.dependents(lane) {
                    let counts = &mut self.lanes[dependent.as_usize()].dependencies;
                    counts[was as usize] -= 1;
                    counts[is as usize] += 1;
                    stale.push(dependent);
                }
            }
            next = stale.pop();
        }
    }

    fn set_phase(&mut self, lane: LaneIndex, phase: Phase) {
        if phase == self.lane(lane).phase {
            return;
        }
        let plan = self.plan.clone();
        if let Some(rank) = rank_of(lane, self.lane(lane).phase, plan.lane(lane))
            && !matches!(phase, Phase::Ready { line, .. } if line == rank.line)
        {
            self.queue.note_departure(rank);
        }
        if [phase, self.lane(lane).phase]
            .iter()
            .any(|it| matches!(it, Phase::Merging(_)))
        {
            self.merge_news.insert(lane);
        }

        self.note_for_the_source(lane);
        self.count(lane, plan.lane(lane), Sign::Minus);
        self.lanes[lane.as_usize()].phase = phase;
        self.count(lane, plan.lane(lane), Sign::Plus);

        self.is_parking_in_doubt = true;
        self.wants_a_pass |= matches!(phase, Phase::Ready { .. });
    }

    /// Moves a lane in the sums and in the queue, from where it was under an earlier plan to where
    /// it now belongs.
    pub(super) fn recount(&mut self, lane: LaneIndex, before: &PlannedLane) {
        let plan = self.plan.clone();
        for (planned, sign) in [(before, Sign::Minus), (plan.lane(lane), Sign::Plus)] {
            self.count(lane, planned, sign);
            self.by_facts.count(
                lane,
                &self.lanes[lane.as_usize()],
                plan.shape(planned.shape).tier,
                sign,
            );
        }
    }

    fn count(&mut self, lane: LaneIndex, planned: &PlannedLane, sign: Sign) {
        let status = &self.lanes[lane.as_usize()];
        self.by_phase.count(lane, status, planned, &self.plan, sign);
        if let Some(rank) = rank_of(lane, status.phase, planned) {
            self.queue.count(rank, planned.cost, sign);
        }
    }

    pub(super) fn count_dependencies(&mut self, lane: LaneIndex) {
        self.lanes[lane.as_usize()].dependencies = self.dependencies_by_standing(lane);
    }

    fn dependencies_by_standing(&self, lane: LaneIndex) -> [u32; 4] {
        let mut counts = [0; 4];
        for dependency in self.plan.dependencies(lane) {
            counts[self.standing_of(dependency) as usize] += 1;
        }
        counts
    }

    /// Derives the lane's phase, and finds it a line and a priority if it is ready.
    fn place(&mut self, lane: LaneIndex, now: Wall) -> Phase {
        let line = match self.derive(lane, now) {
            Derived::OutsideTheQueue(phase) => return phase,
            Derived::Ready { wants: None } => self.queue.plain_line(self.plan.lane(lane).shape),
            Derived::Ready { wants: Some(wants) } => self.queue.line_for(wants),
        };

        let since = self.ready_since(lane).max(self.plan.joined(lane).at);
        let ageing = self.policy.ageing;
        let steps = ((now - since).as_micros() / ageing.as_micros().max(1)).min(AGEING_STEPS) as u8;
        let declared = self.plan.lane(lane).priority.max(self.policy.top_priority);
        let priority =
            Priority(declared.0.saturating_sub(steps)).max(declared.min(Priority::URGENT));
        if priority > Priority::URGENT {
            self.next_ageing = self.next_ageing.min(since + ageing * u32::from(steps + 1));
        }
        Phase::Ready { priority, line }
    }

    fn derive(&self, lane: LaneIndex, now: Wall) -> Derived {
        let around = Surroundings {
            is_dropped: self.plan.lane(lane).is_dropped,
            joined_epoch: self.plan.joined(lane).epoch,
            is_halted: self.is_halted,
            is_parked: self.parking.is_some(),
            is_paused: self
                .parking
                .is_some_and(|it| !matches!(it, Parking::Breaker | Parking::Deadline)),
        };
        if let Some(phase) = self
            .lane(lane)
            .phase_unless_ready(&self.header, around, now)
        {
            return Derived::OutsideTheQueue(phase);
        }
        if self.flagged.contains_key(&lane) {
            return Derived::OutsideTheQueue(Phase::Drifted);
        }
        if self.red_base_of(lane).is_some() {
            return Derived::OutsideTheQueue(Phase::BehindRedBase);
        }
        if self.lane(lane).record().is_none() {
            return Derived::Ready { wants: None };
        }
        match self.wants(lane, now) {
            Some(wants) => Derived::Ready { wants: Some(wants) },
            None => Derived::OutsideTheQueue(Phase::Capped),
        }
    }

    /// What a lane with a past wants. It is `None` if the lane is stalled, or if its own cap leaves
    /// it nothing to go on with.
    fn wants(&self, lane: LaneIndex, now: Wall) -> Option<Wants> {
        let status = self.lane(lane);
        let facts = self.facts(lane);
        let least = Usd(facts.map_or(0, |facts| facts.wants));
        let left = self.cost_max(lane).map(|max| max - status.spent());
        let is_spent = |left| left < least || (left == Usd::ZERO && status.spent() > Usd::ZERO);
        if left.is_some_and(is_spent) || self.is_stalled(lane) {
            return None;
        }

        let shape = self.plan.shape_index_in(lane, self.next_role(lane));
        let plain = self.queue.line(self.queue.plain_line(shape)).wants();
        let by_a_sound_clock = facts.filter(|facts| Wall(facts.delayed_at) - now <= CLOCK_JUMP);
        let busy = by_a_sound_clock.into_iter().flat_map(|facts| &facts.busy);
        let erred = status
            .attempts()
            .last()
            .filter(|last| last.ending() == Ending::Error);
        Some(Wants {
            shape: plain.shape,
            tier: if plain.tier == Tier::Maintenance && status.has_started() {
                Tier::Rest
            } else {
                plain.tier
            },
            is_a_new_issue: self.plan.issue_of(lane).is_some() && !status.has_started(),
            most: left,
            least,
            busy: busy
                .map(|(worker, until)| (worker.clone(), Wall(*until)))
                .collect(),
            erred_on: erred.map(|last| last.worker.clone()),
        })
    }

    /// Panics if a phase, a sum or the queue differs from what the facts give.
    pub(in crate::state) fn check(&self, now: Wall) {
        let name = &self.name;
        let mut sums = PhaseSums::default();
        let mut ready = BTreeSet::new();
        for (lane, status) in self.plan.all().zip(&self.lanes) {
            let planned = self.plan.lane(lane);
            sums.count(lane, status, planned, &self.plan, Sign::Plus);
            ready.extend(rank_of(lane, status.phase, planned));
            assert_eq!(
                status.dependencies,
                self.dependencies_by_standing(lane),
                "the dependencies of {lane:?} in {name}"
            );

            match (status.phase, self.derive(lane, now)) {
                // A delay ends with the next tick.
                (Phase::Delayed(until), _) if until <= now => {}
                (Phase::Ready { line, .. }, Derived::Ready { wants }) => {
                    let plain = self
                        .queue
                        .line(self.queue.plain_line(planned.shape))
                        .wants();
                    assert_eq!(
                        self.queue.line(line).wants(),
                        wants.as_ref().unwrap_or(plain),
                        "the line of {lane:?} in {name}"
                    );
                }
                (phase, Derived::OutsideTheQueue(derived)) => {
                    assert_eq!(phase, derived, "the phase of {lane:?} in {name}")
                }
                (phase, Derived::Ready { .. }) => {
                    panic!("{lane:?} in {name} is ready, and has the phase {phase:?}")
                }
            }
        }
        assert_eq!(self.by_phase, sums, "the sums by phase of {name}");
        assert_eq!(
            self.by_facts,
            FactSums::of(&self.plan, &self.lanes),
            "the sums by facts of {name}"
        );
        self.queue.check(ready);
    }
}

fn rank_of(lane: LaneIndex, phase: Phase, planned: &PlannedLane) -> Option<Rank> {
    let Phase::Ready { priority, line } = phase else {
        return None;
    };
    Some(Rank {
        priority,
        path: Reverse(planned.path),
        lane,
        line,
    })
}
