//! The table of all that falls due by the boot clock. None of it is stored: each leader starts
//! every timer afresh.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use laneway_model::ids::Fence;
use laneway_model::time::Boot;

use crate::state::State;

/// Timers that are due in one tick fire in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// A worker has been silent for so long that it is disconnected, or, if it already is,
    /// forgotten.
    Worker(Arc<str>),
    /// A lease runs out.
    Lease(Fence),
    /// Looks at the deadlines that go by the wall clock. That clock may jump, so they are not in
    /// this table.
    WallClock,
    /// Looks at every queue line, so that large lanes do not starve.
    Review,
    /// Has someone look at the pull requests and bases that lanes wait for.
    Watch,
    SampleWaits,
    /// Comes before `Tidy`, which may archive a batch that has just finished.
    SaveWaits,
    Tidy,
}

impl Timer {
    pub const REVIEW_EVERY: Duration = Duration::from_secs(2);
    pub const SAMPLE_EVERY: Duration = Duration::from_secs(1);

    /// How often the timer repeats. The others are set by the worker or lease that they belong to.
    fn period(&self) -> Option<Duration> {
        match self {
            Self::Worker(_) | Self::Lease(_) => None,
            Self::WallClock | Self::Watch | Self::SaveWaits => Some(Duration::ZERO),
            Self::Review => Some(Self::REVIEW_EVERY),
            Self::SampleWaits => Some(Self::SAMPLE_EVERY),
            Self::Tidy => Some(Duration::from_secs(1)),
        }
    }
}

#[derive(Default)]
pub struct Timers {
    deadlines: BTreeMap<Timer, Boot>,
    by_deadline: BTreeSet<(Boot, Timer)>,
}

impl Timers {
    pub(super) fn new(now: Boot) -> Self {
        let mut timers = Self::default();
        for timer in [
            Timer::WallClock,
            Timer::Review,
            Timer::Watch,
            Timer::SaveWaits,
            Timer::Tidy,
        ] {
            timers.set(timer, now);
        }
        timers.set(Timer::SampleWaits, now + Timer::SAMPLE_EVERY);
        timers
    }

    pub fn deadline(&self, timer: &Timer) -> Option<Boot> {
        self.deadlines.get(timer).copied()
    }

    /// A timer stays due until it is set again or cancelled.
    pub fn due(&self, now: Boot) -> BTreeMap<Timer, Boot> {
        let due = self
            .by_deadline
            .iter()
            .take_while(|(deadline, _)| *deadline <= now);
        due.map(|(deadline, timer)| (timer.clone(), *deadline))
            .collect()
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Timer> {
        self.deadlines.keys()
    }

    pub(super) fn set(&mut self, timer: Timer, deadline: Boot) {
        if let Some(old) = self.deadlines.insert(timer.clone(), deadline) {
            self.by_deadline.remove(&(old, timer.clone()));
        }
        self.by_deadline.insert((deadline, timer));
    }

    pub(super) fn cancel(&mut self, timer: Timer) {
        if let Some(old) = self.deadlines.remove(&timer) {
            self.by_deadline.remove(&(old, timer));
        }
    }
}

impl State {
    pub(crate) fn timers(&self) -> &Timers {
        &self.timers
    }

    /// Sets a timer that repeats for its next time. Does nothing to the others.
    pub(crate) fn restart_timer(&mut self, timer: &Timer, now: Boot) {
        if let Some(period) = timer.period() {
            self.timers.set(timer.clone(), now + period);
        }
    }
}
