//! Each lane's phase, and the queue and the sums that follow the phases.

use std::cmp::Reverse;

use laneway_model::money::Usd;
use laneway_model::states::is_failure;
use laneway_model::time::Wall;
use laneway_proto::{Continue, Ending, LaneState};

use super::{Batch, Parking, Policy};
use crate::core::lane::{Phase, Setting};
use crate::core::queue::{Rank, Tier, Wants};
use crate::core::{clock, red_base};

impl Batch {
    pub fn set_policy(&mut self, policy: Policy, now: Wall) {
        self.unsettled = true;
        if std::mem::replace(&mut self.policy, policy) != policy {
            self.refresh_all(now);
        }
    }

    /// Ends delays and ages priorities. True if the queue may have changed.
    pub fn wake(&mut self, now: Wall) -> bool {
        let mut woke = self.reconsider(now);
        while let Some(&(_, lane)) = self.delayed.first().filter(|(until, _)| *until <= now) {
            self.refresh(lane, now);
            woke = true;
        }
        if self.next_ageing <= now {
            self.next_ageing = Wall::NEVER;
            self.refresh_all(now);
            // This looks at every lane, so it must be rare.
            self.next_ageing = self.next_ageing.max(now + self.policy.ageing / 30);
            woke = true;
        }
        woke
    }

    /// When [`Batch::wake`] next has something to do.
    pub fn next_wake(&self, now: Wall) -> Wall {
        let deadline = Some(Wall(self.settings().deadline)).filter(|at| *at > now);
        let times = self.delayed.first().map(|(until, _)| *until).into_iter().chain(deadline);
        times.fold(self.next_ageing, Wall::min)
    }

    /// Parks the whole batch, or frees it, if that is due. True if it did.
    pub fn reconsider(&mut self, now: Wall) -> bool {
        let changed = self.parking != self.parked_by(now);
        if changed {
            self.refresh_all(now);
        }
        changed
    }

    fn parked_by(&self, now: Wall) -> Option<Parking> {
        let causes = [
            (self.policy.all_paused, Parking::AllPaused),
            (self.policy.owner_paused, Parking::OwnerPaused),
            (self.header.by_token && !self.policy.owner_has_token, Parking::OwnerGone),
            (self.header.paused, Parking::Paused),
            (self.header.tripped, Parking::Breaker),
            ((1..=now.0).contains(&self.settings().deadline), Parking::Deadline),
        ];
        causes.into_iter().find_map(|(holds, cause)| holds.then_some(cause))
    }

    pub fn refresh_all(&mut self, now: Wall) {
        self.parking = self.parked_by(now);
        for lane in self.plan.all() {
            self.spread(lane, now);
        }
        self.check_halt(now);
    }

    /// Derives the lane's phase again, and that of every lane on which the change bears.
    pub fn refresh(&mut self, lane: u32, now: Wall) {
        self.spread(lane, now);
        self.check_halt(now);
    }

    fn check_halt(&mut self, now: Wall) {
        let halted = self.after_failure() == Continue::Never && !self.failed.is_empty();
        if std::mem::replace(&mut self.halted, halted) != halted {
            self.refresh_all(now);
        }
    }

    fn spread(&mut self, from: u32, now: Wall) {
        let after_failure = self.after_failure();
        let (mut next, mut stale) = (Some(from), Vec::new());
        while let Some(lane) = next {
            let (old, new) = (self.lane(lane).phase, self.derive(lane, now));
            if old != new {
                self.count(lane, old, false);
                self.count(lane, new, true);
                (self.lanes[lane as usize].phase, self.unsettled) = (new, true);
                let (was, is) = (old.standing(after_failure), new.standing(after_failure));
                for &dependent in self.plan.dependents.of(lane).iter().filter(|_| was != is) {
                    let needs = &mut self.lanes[dependent as usize].needs;
                    needs[was as usize] -= 1;
                    needs[is as usize] += 1;
                    stale.push(dependent);
                }
            }
            next = stale.pop();
        }
    }

    fn derive(&mut self, lane: u32, now: Wall) -> Phase {
        let (planned, (joined_at, joined_epoch)) = (self.plan.lane(lane), self.plan.joined(lane));
        let setting =
            Setting { dropped: planned.dropped, joined_epoch, halted: self.halted, parked: self.parking.is_some() };
        if let Some(phase) = self.lane(lane).phase_unless_ready(&self.header, setting, now) {
            return phase;
        }
        if self.names_a_flag.contains_key(&lane) {
            return Phase::Drifted;
        }
        if red_base::reason(self, lane).is_some() {
            return Phase::BehindRedBase;
        }
        let (ready_since, ageing) = (self.ready_since(lane).max(joined_at), self.policy.ageing);
        let steps = ((now - ready_since).as_micros() / ageing.as_micros().max(1)).min(3) as u8;
        let declared = planned.priority.max(self.policy.top_priority);
        let priority = declared.saturating_sub(steps).max(declared.min(1));
        if priority > 1 {
            self.next_ageing = self.next_ageing.min(ready_since + ageing * u32::from(steps + 1));
        }
        if self.lane(lane).record.is_none() {
            return Phase::Ready { priority, line: planned.shape };
        }
        self.wants(lane, now).map_or(Phase::Capped, |wants| Phase::Ready { priority, line: self.queue.line_for(wants) })
    }

    /// For a lane that has a past. `None` if its own cap leaves it nothing to go on with.
    fn wants(&self, lane: u32, now: Wall) -> Option<Wants> {
        let (this, plain) = (self.lane(lane), self.queue.wants(self.plan.lane(lane).shape));
        let (facts, spent) = (this.facts(&self.header), this.spent());
        let least = Usd(facts.map_or(0, |facts| facts.wants));
        let left = self.plan.shape(lane).max.map_or(Usd(u64::MAX), |max| max - spent);
        if left < least || (left == Usd::ZERO && spent > Usd::ZERO) || this.is_stalled(&self.header) {
            return None;
        }
        let by_a_sound_clock = facts.filter(|facts| Wall(facts.delayed_at) - now <= clock::JUMP);
        let busy = by_a_sound_clock
            .into_iter()
            .flat_map(|facts| &facts.busy)
            .map(|(worker, until)| (worker.clone(), Wall(*until)));
        // After an error of the machinery, another worker is the better bet.
        let erred = this.attempts().last().filter(|last| last.ending() == Ending::Error);
        let avoid = busy.chain(erred.map(|last| (last.worker.clone(), Wall::NEVER))).collect();
        let tier = if plain.tier == Tier::Maintenance && this.has_started() { Tier::Rest } else { plain.tier };
        Some(Wants { shape: plain.shape, tier, reserve: plain.reserve.min(left), least, avoid })
    }

    pub fn ready_since(&self, lane: u32) -> Wall {
        let ended = |&lane: &u32| self.lane(lane).attempts().last().map(|attempt| attempt.ended_at);
        let not_before = self.lane(lane).record.as_ref().map(|record| record.not_before);
        let times = self.plan.needs.of(lane).iter().chain([&lane]).filter_map(ended).chain(not_before);
        Wall(times.fold(self.header.submitted_at, i64::max))
    }

    /// Counts the lane into a phase, or out of it.
    fn count(&mut self, lane: u32, phase: Phase, enters: bool) {
        let step = |count: &mut u32| *count = if enters { *count + 1 } else { *count - 1 };
        let list =
            |set: &mut std::collections::BTreeSet<u32>| _ = if enters { set.insert(lane) } else { set.remove(&lane) };
        let (planned, shape, pace) = (self.plan.lane(lane), self.plan.shape(lane), &mut self.pace);
        phase.state().into_iter().for_each(|state| step(&mut self.phases[state]));
        if phase.is_open() {
            let (time, money) = (u128::from(planned.cost), self.queue.wants(planned.shape).reserve);
            pace.cost_left = if enters { pace.cost_left + time } else { pace.cost_left - time };
            pace.money_left = if enters { pace.money_left + money } else { pace.money_left - money };
        }
        if shape.tier != Tier::Maintenance && matches!(phase, Phase::Blocked | Phase::Delayed(_) | Phase::Ready { .. })
        {
            step(&mut self.mix.features_left);
        }
        match phase {
            Phase::Ready { priority, line } => {
                let rank = Rank { priority, path: Reverse(planned.path), lane, line };
                if enters { self.queue.insert(rank) } else { self.queue.remove(rank) }
            }
            Phase::Delayed(until) if enters => _ = self.delayed.insert((until, lane)),
            Phase::Delayed(until) => _ = self.delayed.remove(&(until, lane)),
            Phase::Blocked => step(&mut self.blocked),
            Phase::Capped => list(&mut self.capped),
            Phase::Drifted => list(&mut self.drifted),
            Phase::BehindRedBase => list(&mut self.behind_red_base),
            Phase::Ended(state) if is_failure(state) => list(&mut self.failed),
            Phase::Ended(LaneState::Succeeded) if self.lanes[lane as usize].is_a_hit() => step(&mut self.cached),
            Phase::Ended(LaneState::Succeeded) if enters => {
                let last = self.lanes[lane as usize].attempts().last();
                pace.took += last.map_or(0, |last| (Wall(last.ended_at) - Wall(last.started_at)).as_micros());
                pace.expected += u128::from(planned.cost);
            }
            Phase::Absent | Phase::Parked | Phase::Starting | Phase::Running | Phase::Overdue | Phase::Ended(_) => {}
            Phase::Held => list(&mut self.held),
            Phase::Split(_) | Phase::Skipped | Phase::Withdrawn => {}
        }
    }
}
