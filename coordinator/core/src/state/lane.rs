//! One lane of a batch: the facts about it, and the phase that follows from them.

use laneway_model::ids::Fence;
use laneway_model::lane::{Priority, Role};
use laneway_model::money::Usd;
use laneway_model::states::{is_final, is_satisfied};
use laneway_model::time::{Wall, micros};
use laneway_proto as wire;
use laneway_proto::{
    Attempt, BatchRecord, ChangeRecord, ChangeState, Continue, Cost, Landed, LaneRecord, LaneState,
    MergeStage, Merging, ReviewVerdict,
};

use crate::state::{CLOCK_JUMP, LineIndex};

/// A lane's phase is derived, and never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The lane is not part of the batch as it now stands.
    Absent,
    /// It waits for a dependency.
    Blocked,
    Delayed(Wall),
    /// It is in the queue, with its priority as that has aged.
    Ready {
        priority: Priority,
        line: LineIndex,
    },
    /// The whole batch is parked.
    Parked,
    /// It has come to the end of its own `cost.max`, or its record says that it is stalled.
    Capped,
    /// Its prompt names a package that has drifted.
    Drifted,
    /// Other lanes have failed its `verify` on a base that fails it too.
    BehindRedBase,
    /// Its issue needs one that has no lane.
    Awaiting,
    /// Its change needs a person's approval, and its dependents wait.
    Held,
    /// Its change is pushed, and waits to be merged.
    Merging(MergePhase),
    /// It has a lease, and the worker of its sandbox has yet to join.
    Starting,
    Running,
    /// Its lease ran out, and `on_lost: wait` keeps the lease.
    Overdue,
    /// Its record has this final state.
    Ended(LaneState),
    /// It was split. To its dependents, it stands as its parts do.
    Split(Standing),
    Skipped,
    /// The whole batch was cancelled.
    Withdrawn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MergePhase {
    Queued,
    Aside,
    Checks,
    HandedOver,
    Review,
    RedBase,
    Stuck,
    /// It waited for a person, who has since resumed its batch.
    Resumed,
}

impl MergePhase {
    fn of(merging: &Merging, header: &BatchRecord) -> Self {
        let phase = match merging.stage() {
            MergeStage::Queued => Self::Queued,
            MergeStage::Aside => Self::Aside,
            MergeStage::Checks => Self::Checks,
            MergeStage::HandedOver => Self::HandedOver,
            MergeStage::Review => Self::Review,
            MergeStage::RedBase => Self::RedBase,
            MergeStage::Stuck => Self::Stuck,
        };

        if phase.is_parked() && merging.generation != header.resume_generation {
            Self::Resumed
        } else {
            phase
        }
    }

    /// True if only a person can let the change go on.
    pub fn is_parked(self) -> bool {
        matches!(self, Self::Review | Self::RedBase | Self::Stuck)
    }
}

/// What a lane is to those that depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Met,
    Open,
    Broken,
    Withdrawn,
}

impl Phase {
    /// The state that people see. It is `None` for an absent lane.
    pub fn state(self) -> Option<LaneState> {
        Some(match self {
            Self::Absent => return None,
            Self::Blocked
            | Self::Delayed(_)
            | Self::Ready { .. }
            | Self::Starting
            | Self::Overdue => LaneState::Waiting,
            Self::Parked | Self::Capped | Self::Drifted | Self::BehindRedBase | Self::Awaiting => {
                LaneState::Parked
            }
            Self::Merging(phase) if phase.is_parked() => LaneState::Parked,
            Self::Merging(_) => LaneState::Waiting,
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
        match self {
            Self::Split(standing) => standing,
            Self::Ended(state) if is_satisfied(state) => Standing::Met,
            Self::Ended(_) | Self::Skipped | Self::Withdrawn
                if after_failure == Continue::Always =>
            {
                Standing::Met
            }
            Self::Ended(_) | Self::Skipped => Standing::Broken,
            Self::Withdrawn => Standing::Withdrawn,
            Self::Absent
            | Self::Blocked
            | Self::Delayed(_)
            | Self::Ready { .. }
            | Self::Parked
            | Self::Capped
            | Self::Drifted
            | Self::BehindRedBase
            | Self::Awaiting
            | Self::Held
            | Self::Merging(_)
            | Self::Starting
            | Self::Running
            | Self::Overdue => Standing::Open,
        }
    }
}

/// A lane's hold on a lease.
#[derive(Clone, Copy, Debug)]
pub struct Tenancy {
    pub fence: Fence,
    /// `Starting`, `Running` or `Overdue`.
    pub phase: Phase,
}

/// What the batch says of one of its lanes.
pub(super) struct Surroundings {
    pub is_dropped: bool,
    /// The batch's epoch when the lane joined it.
    pub joined_epoch: u32,
    /// True after a failure under `continue: never`.
    pub is_halted: bool,
    pub is_parked: bool,
    /// True if a pause is what parks it. A deadline and the breaker let finished work land.
    pub is_paused: bool,
}

pub struct LaneStatus {
    pub(super) record: Option<Box<LaneRecord>>,
    pub(super) tenancy: Option<Tenancy>,
    pub(super) phase: Phase,
    /// How many of its dependencies have each [`Standing`].
    pub(super) dependencies: [u32; 4],
}

impl LaneStatus {
    /// A lane whose phase and dependencies have yet to be counted.
    pub(super) fn new(record: Option<Box<LaneRecord>>) -> Self {
        Self {
            record,
            tenancy: None,
            phase: Phase::Absent,
            dependencies: [0; 4],
        }
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// The fence of its lease, if it has one.
    pub fn fence(&self) -> Option<Fence> {
        self.tenancy.map(|tenancy| tenancy.fence)
    }

    /// The record as it is stored, even if a retry of the whole batch has overruled it.
    pub fn record(&self) -> Option<&LaneRecord> {
        self.record.as_deref()
    }

    /// The attempts that have ended.
    pub fn attempts(&self) -> &[Attempt] {
        self.record().map_or(&[], |record| &record.attempts)
    }

    /// What its ended attempts have cost.
    pub fn cost(&self) -> Cost {
        self.record()
            .and_then(|record| record.cost)
            .unwrap_or_default()
    }

    /// What counts against its own `cost.max`, which its sandboxes do not.
    pub fn spent(&self) -> Usd {
        Usd::of(Cost {
            sandbox: 0,
            ..self.cost()
        })
    }

    /// The latest work that it has put on the remote.
    pub fn landed(&self) -> Option<&Landed> {
        self.attempts()
            .iter()
            .rev()
            .find_map(|attempt| attempt.landed.as_deref())
    }

    pub fn change(&self) -> Option<&ChangeRecord> {
        self.record()?.change.as_deref()
    }

    /// A person's last message. The lane's agent remembers which messages it has heard.
    pub fn reply(&self) -> Option<&wire::Reply> {
        self.record()?.reply.as_deref()
    }

    /// What its agent was told while it ran, until an attempt has acted on it.
    pub fn messages(&self) -> &[wire::Message] {
        self.record().map_or(&[], |record| &record.messages)
    }

    pub fn thread(&self) -> Option<&wire::Thread> {
        self.record()?.thread.as_deref()
    }

    /// True if its issue is closed or no longer chosen.
    pub fn is_gone(&self) -> bool {
        self.thread().is_some_and(|thread| !thread.gone.is_empty())
    }

    /// True if its change is known to be merged or closed.
    pub fn is_change_over(&self) -> bool {
        let state = self.change().map(ChangeRecord::state);
        matches!(state, Some(ChangeState::Merged | ChangeState::Closed))
            || self.landed().is_some_and(|landed| landed.merged)
    }

    /// True from when a change is handed to its reviewers until its author has heard from them.
    pub fn is_in_review(&self) -> bool {
        self.change()
            .is_some_and(|change| change.state() == ChangeState::InReview)
    }

    pub fn has_an_open_pull(&self) -> bool {
        self.landed().is_some_and(|landed| landed.pr > 0) && !self.is_change_over()
    }

    pub fn is_a_cache_hit(&self) -> bool {
        self.attempts()
            .last()
            .is_some_and(|last| last.origin().is_some())
    }

    pub fn has_started(&self) -> bool {
        self.tenancy.is_some() || !self.attempts().is_empty()
    }

    /// True once an attempt has got as far as its first step, so that `done_if` has had its turn.
    pub fn was_probed(&self) -> bool {
        self.record().is_some_and(|record| record.probed)
    }

    /// When its last attempt ended, or its change was merged after that.
    pub fn ended_at(&self) -> Option<Wall> {
        let last = self.attempts().last()?;
        Some(Wall(last.ended_at.max(self.record()?.left_queue_at)))
    }

    /// The same, or when it was cancelled. It is the start of the epoch for a lane with no past.
    pub fn last_event(&self) -> Wall {
        let left_at = self.record().map_or(0, |record| record.left_queue_at);
        self.ended_at().unwrap_or(Wall(left_at))
    }

    pub fn next_number(&self) -> u32 {
        self.attempts()
            .last()
            .map_or(1, |attempt| attempt.number + 1)
    }

    pub fn dependencies_with(&self, standing: Standing) -> u32 {
        self.dependencies[standing as usize]
    }

    /// True if the lane has asked a question. To run it again would only make it ask again.
    pub fn awaits_an_answer(&self) -> bool {
        self.phase == Phase::Ended(LaneState::NeedsHuman)
            && self.attempts().last().is_some_and(|attempt| attempt.asks)
    }

    /// The record, unless a retry of the whole batch has overruled it.
    pub(super) fn facts(&self, header: &BatchRecord) -> Option<&LaneRecord> {
        self.record().filter(|record| {
            let is_merging = record.merging.is_some() && record.outcome() == LaneState::Waiting;
            let is_in_review = self.is_in_review() && record.outcome() == LaneState::Waiting;
            record.epoch >= header.retried_epoch
                || is_satisfied(record.outcome())
                || is_merging
                || is_in_review
                || self.is_gone()
        })
    }

    /// A record with only what outlasts a retry.
    pub fn fresh_record(&self, epoch: u32) -> LaneRecord {
        let mut change = self.change().map(|change| Box::new(unqueued(change)));
        // A reviewer that gave no verdict is asked again. A verdict is never paid for twice.
        if let Some(review) = change.as_mut().and_then(|change| change.review.as_mut()) {
            review
                .reviews
                .retain(|review| review.verdict() != ReviewVerdict::None);
        }

        // Finished work that has only to land will not give its answer again.
        let is_finished = change.as_ref().is_some_and(|it| {
            it.approved || matches!(it.state(), ChangeState::InReview | ChangeState::Held)
        });
        let finished = self.record().filter(|_| is_finished);

        // To cancel a lane turns its change down, whatever was said of it before.
        let is_cancelled = self
            .record()
            .is_some_and(|it| it.outcome() == LaneState::Cancelled);
        if let Some(change) = change.as_mut().filter(|_| is_cancelled) {
            change.approved = false;
        }

        LaneRecord {
            output: finished.map(|it| it.output.clone()).unwrap_or_default(),
            messages: self.messages().to_vec(),
            raised_cap: self.record().map_or(0, |record| record.raised_cap),
            attempts: self.attempts().to_vec(),
            cost: self.cost().if_any(),
            change,
            step: self.record().map_or(0, |record| record.step),
            reply: self.reply().cloned().map(Box::new),
            checks: self
                .record()
                .map(|it| it.checks.clone())
                .unwrap_or_default(),
            thread: self.thread().cloned().map(Box::new),
            probed: self.was_probed(),
            epoch,
            ..Default::default()
        }
    }

    /// The phase, or `None` if nothing here keeps the lane from the queue.
    pub(super) fn phase_unless_ready(
        &self,
        header: &BatchRecord,
        around: Surroundings,
        now: Wall,
    ) -> Option<Phase> {
        let blank = LaneRecord::default();
        let facts = self.facts(header).unwrap_or(&blank);
        let has_begun = facts.revived
            || facts.merging.is_some()
            || facts.ejection.is_some()
            || facts.handover.is_some()
            || self.is_in_review()
            || facts.failures + facts.errors + facts.losses + facts.deferrals + facts.outages > 0;
        let is_withdrawn = header.cancelled_epoch > header.retried_epoch
            && facts.epoch.max(around.joined_epoch) < header.cancelled_epoch;
        let is_held = self
            .change()
            .is_some_and(|change| change.state() == ChangeState::Held);
        let is_delayed = Wall(facts.not_before) > now && Wall(facts.delayed_at) - now <= CLOCK_JUMP;

        Some(match self.tenancy {
            Some(tenancy) => tenancy.phase,
            None if around.is_dropped && !is_satisfied(facts.outcome()) => Phase::Absent,
            None if facts.outcome() == LaneState::Split => {
                let mut unmet = [Standing::Broken, Standing::Withdrawn, Standing::Open].into_iter();
                Phase::Split(
                    unmet
                        .find(|&standing| self.dependencies_with(standing) > 0)
                        .unwrap_or(Standing::Met),
                )
            }
            None if facts.outcome() == LaneState::NeedsHuman && is_held => Phase::Held,
            None if is_final(facts.outcome()) => Phase::Ended(facts.outcome()),
            None if self.dependencies_with(Standing::Broken) > 0 => Phase::Skipped,
            None if around.is_halted && !has_begun => Phase::Skipped,
            None if is_withdrawn => Phase::Withdrawn,
            None if self.dependencies_with(Standing::Withdrawn) > 0 => Phase::Skipped,
            None if around.is_paused => Phase::Parked,
            None if facts.merging.is_some() && self.dependencies_with(Standing::Open) == 0 => {
                Phase::Merging(MergePhase::of(facts.merging.as_ref()?, header))
            }
            None if around.is_parked => Phase::Parked,
            None if self.dependencies_with(Standing::Open) > 0 => Phase::Blocked,
            None if self.thread().is_some_and(|it| !it.awaits.is_empty()) => Phase::Awaiting,
            None if is_delayed => Phase::Delayed(Wall(facts.not_before)),
            None => return None,
        })
    }
}

/// In microseconds: the time of the last attempt, with that of the reviews and the work that it concludes.
pub fn time_of_last_round(attempts: &[Attempt]) -> u64 {
    let is_a_review = |attempt: &Attempt| Role::of(attempt).is_a_reviewer();
    let reviews = attempts
        .iter()
        .rev()
        .skip(1)
        .take_while(|it| is_a_review(it))
        .count();
    let round = attempts
        .iter()
        .rev()
        .take(if reviews == 0 { 1 } else { reviews + 2 });
    round
        .map(|it| micros(Wall(it.ended_at) - Wall(it.started_at)))
        .sum()
}

/// The change's record for when it no longer waits in a queue.
pub fn unqueued(change: &ChangeRecord) -> ChangeRecord {
    let mut change = change.clone();
    if change.state() == ChangeState::Queued {
        change.set_state(ChangeState::Open);
    }

    change
}
