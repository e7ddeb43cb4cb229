//! One lane: the facts about it, and the phase that follows from them.

use laneway_model::ids::Fence;
use laneway_model::money::Usd;
use laneway_model::placed;
use laneway_model::states::{is_final, is_satisfied};
use laneway_model::time::Wall;
use laneway_proto::{
    Attempt, BatchRecord, ChangeRecord, ChangeState, Continue, Cost, Landed, LaneRecord, LaneState, LeaseRecord, Reply,
};

/// Derived, never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Not part of the batch as it now stands.
    Absent,
    Blocked,
    Delayed(Wall),
    Ready {
        priority: u8,
        line: u32,
    },
    /// The whole batch is parked.
    Parked,
    /// It has come to the end of its own `cost.max`, or its record says that it is stalled.
    Capped,
    /// Its prompt names a package that has drifted.
    Drifted,
    /// Other lanes have failed its `verify` on a base that fails it too.
    BehindRedBase,
    /// Its change needs a person's approval. Its dependents wait.
    Held,
    /// It has a lease, and the worker of its sandbox has yet to join.
    Starting,
    Running,
    /// Its lease ran out, and `on_lost: wait` keeps it.
    Overdue,
    /// Its record says so.
    Ended(LaneState),
    /// It needs its parts, and is to its dependents what they are to it.
    Split(Standing),
    Skipped,
    /// The whole batch was cancelled.
    Withdrawn,
}

/// What a lane is to those that need it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Met,
    Open,
    Broken,
    Withdrawn,
}

impl Phase {
    pub fn state(self) -> Option<LaneState> {
        Some(match self {
            Self::Absent => return None,
            Self::Blocked | Self::Delayed(_) | Self::Ready { .. } | Self::Starting | Self::Overdue => {
                LaneState::Waiting
            }
            Self::Parked | Self::Capped | Self::Drifted | Self::BehindRedBase => LaneState::Parked,
            Self::Held => LaneState::NeedsHuman,
            Self::Split(_) => LaneState::Split,
            Self::Running => LaneState::Running,
            Self::Ended(state) => state,
            Self::Skipped => LaneState::Skipped,
            Self::Withdrawn => LaneState::Cancelled,
        })
    }

    pub fn is_open(self) -> bool {
        self.state().is_some_and(|state| !is_final(state))
    }

    pub fn standing(self, after_failure: Continue) -> Standing {
        if let Self::Split(standing) = self {
            return standing;
        }
        match self.state() {
            _ if self == Self::Held => Standing::Open,
            Some(state) if is_satisfied(state) => Standing::Met,
            Some(state) if is_final(state) && after_failure == Continue::Always => Standing::Met,
            Some(_) if self == Self::Withdrawn => Standing::Withdrawn,
            Some(state) if is_final(state) => Standing::Broken,
            Some(_) | None => Standing::Open,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Tenancy {
    pub fence: Fence,
    pub phase: Phase,
}

impl Tenancy {
    pub fn running(fence: Fence) -> Self {
        Self { fence, phase: Phase::Running }
    }

    pub fn of(lease: &LeaseRecord) -> Self {
        let is_starting = placed::is_remote(lease.placed()) && lease.home.is_empty();
        Self { fence: Fence(lease.fence), phase: if is_starting { Phase::Starting } else { Phase::Running } }
    }
}

/// What the batch says of one of its lanes.
pub struct Setting {
    pub dropped: bool,
    /// The batch's epoch when the lane joined it.
    pub joined_epoch: u32,
    /// `continue: never`, after a failure.
    pub halted: bool,
    pub parked: bool,
}

pub struct Lane {
    pub record: Option<Box<LaneRecord>>,
    pub lease: Option<Tenancy>,
    pub phase: Phase,
    /// How many of the lanes that it needs have each [`Standing`].
    pub needs: [u32; 4],
}

impl Lane {
    pub fn attempts(&self) -> &[Attempt] {
        self.record.as_ref().map_or(&[], |record| &record.attempts)
    }

    /// Of its ended attempts.
    pub fn cost(&self) -> Cost {
        self.record.as_ref().and_then(|record| record.cost).unwrap_or_default()
    }

    /// What counts against its own `cost.max`, which its sandboxes do not.
    pub fn spent(&self) -> Usd {
        Usd::of(Cost { sandbox: 0, ..self.cost() })
    }

    /// The latest that it has put on the remote.
    pub fn landed(&self) -> Option<&Landed> {
        self.attempts().iter().rev().find_map(|attempt| attempt.landed.as_deref())
    }

    pub fn change(&self) -> Option<&ChangeRecord> {
        self.record.as_ref()?.change.as_deref()
    }

    fn is_held(&self) -> bool {
        self.change().is_some_and(|change| change.state() == ChangeState::Held)
    }

    pub fn is_a_hit(&self) -> bool {
        self.attempts().last().is_some_and(|last| last.origin().is_some())
    }

    pub fn has_started(&self) -> bool {
        self.lease.is_some() || !self.attempts().is_empty()
    }

    pub fn next_number(&self) -> u32 {
        self.attempts().last().map_or(1, |attempt| attempt.number + 1)
    }

    pub fn needs_with(&self, standing: Standing) -> u32 {
        self.needs[standing as usize]
    }

    /// The record, unless a retry of the whole batch has overruled it.
    pub fn facts(&self, header: &BatchRecord) -> Option<&LaneRecord> {
        self.record.as_deref().filter(|record| record.epoch >= header.retried_epoch || is_satisfied(record.outcome()))
    }

    /// A person's last message. Its agent remembers which it has heard.
    pub fn reply(&self) -> Option<&Reply> {
        self.record.as_ref()?.reply.as_deref()
    }

    /// It has asked a question, and to run it again would only make it ask again.
    pub fn awaits_an_answer(&self) -> bool {
        self.phase == Phase::Ended(LaneState::NeedsHuman) && self.attempts().last().is_some_and(|attempt| attempt.asks)
    }

    pub fn is_stalled(&self, header: &BatchRecord) -> bool {
        self.facts(header).is_some_and(|facts| facts.stalled == Some(header.nudges))
    }

    /// A copy of the record to change, with what was overruled cleared.
    pub fn draft(&self, header: &BatchRecord) -> LaneRecord {
        self.facts(header).cloned().unwrap_or_else(|| self.fresh_record(header.retried_epoch))
    }

    /// With only what outlasts a retry.
    pub fn fresh_record(&self, epoch: u32) -> LaneRecord {
        let probed = self.record.as_ref().is_some_and(|record| record.probed);
        LaneRecord {
            attempts: self.attempts().to_vec(),
            cost: self.cost().if_any(),
            change: self.change().cloned().map(Box::new),
            reply: self.reply().cloned().map(Box::new),
            probed,
            epoch,
            ..Default::default()
        }
    }

    /// The phase, or `None` for a lane that is ready.
    pub fn phase_unless_ready(&self, header: &BatchRecord, setting: Setting, now: Wall) -> Option<Phase> {
        let Setting { dropped, joined_epoch, halted, parked } = setting;
        let blank = LaneRecord::default();
        let facts = self.facts(header).unwrap_or(&blank);
        let started =
            facts.revived || facts.failures + facts.errors + facts.losses + facts.deferrals + facts.outages > 0;
        let withdrawn =
            header.cancelled_epoch > header.retried_epoch && facts.epoch.max(joined_epoch) < header.cancelled_epoch;
        Some(match self.lease {
            Some(tenancy) => tenancy.phase,
            None if dropped && !is_satisfied(facts.outcome()) => Phase::Absent,
            None if facts.outcome() == LaneState::Split => {
                let mut unmet = [Standing::Broken, Standing::Withdrawn, Standing::Open].into_iter();
                Phase::Split(unmet.find(|&standing| self.needs_with(standing) > 0).unwrap_or(Standing::Met))
            }
            None if facts.outcome() == LaneState::NeedsHuman && self.is_held() => Phase::Held,
            None if is_final(facts.outcome()) => Phase::Ended(facts.outcome()),
            None if self.needs_with(Standing::Broken) > 0 || (halted && !started) => Phase::Skipped,
            None if withdrawn => Phase::Withdrawn,
            None if self.needs_with(Standing::Withdrawn) > 0 => Phase::Skipped,
            None if parked => Phase::Parked,
            None if self.needs_with(Standing::Open) > 0 => Phase::Blocked,
            None if Wall(facts.not_before) > now && Wall(facts.delayed_at) - now <= super::clock::JUMP => {
                Phase::Delayed(Wall(facts.not_before))
            }
            None => return None,
        })
    }
}
