//! What the scheduler remembers from one pass to the next, and whether another pass is due.

use std::collections::BTreeMap;

use laneway_model::ids::{BatchId, Fence};
use laneway_model::time::Wall;

use crate::state::{Batch, Host, LineIndex, State};

/// A line of a batch's queue.
pub type QueueLine = (BatchId, LineIndex);

pub struct Scheduling {
    /// True if room, money or a lane may have become free since the last pass.
    is_pass_due: bool,
    /// When the clock alone may let a lane start.
    alarm: Wall,
    /// Each owner's latest grant under this leader.
    last_served: BTreeMap<String, Fence>,
    /// The hosts that take no lane but one of this line, which has lacked room for too long.
    kept_clear: BTreeMap<Host, QueueLine>,
}

impl Scheduling {
    pub(super) fn new() -> Self {
        Self {
            is_pass_due: true,
            alarm: Wall::NEVER,
            last_served: BTreeMap::new(),
            kept_clear: BTreeMap::new(),
        }
    }

    pub(super) fn request_pass(&mut self) {
        self.is_pass_due = true;
    }

    pub fn alarm(&self) -> Wall {
        self.alarm
    }

    pub fn last_served(&self, owner: &str) -> Option<Fence> {
        self.last_served.get(owner).copied()
    }

    pub fn kept_clear_for(&self, host: &Host) -> Option<QueueLine> {
        self.kept_clear.get(host).copied()
    }
}

impl State {
    pub(crate) fn scheduling(&self) -> &Scheduling {
        &self.scheduling
    }

    pub(crate) fn is_pass_due(&self) -> bool {
        self.scheduling.is_pass_due || self.batches.values().any(Batch::wants_a_pass)
    }

    /// True if a pass is due. The caller then makes it, and sets the alarm anew.
    pub(crate) fn begin_pass(&mut self) -> bool {
        if !self.is_pass_due() {
            return false;
        }
        self.batches.values_mut().for_each(Batch::begin_pass);
        self.scheduling.is_pass_due = false;
        self.scheduling.alarm = Wall::NEVER;
        true
    }

    /// Asks for a pass at this time, unless the alarm is already set for an earlier one.
    pub(crate) fn set_alarm(&mut self, at: Wall) {
        self.scheduling.alarm = self.scheduling.alarm.min(at);
    }

    /// Ends the delays that have run out, ages priorities, and rings the alarm if it is due.
    pub(crate) fn wake(&mut self, now: Wall) {
        for batch in self.batches.values_mut() {
            batch.wake(now);
        }
        self.scheduling.is_pass_due |= self.scheduling.alarm <= now;
    }

    pub(crate) fn keep_clear(&mut self, hosts: BTreeMap<Host, QueueLine>) {
        self.scheduling.kept_clear = hosts;
        self.scheduling.request_pass();
    }

    /// Notes that a lane of this line has been granted.
    pub(crate) fn note_served(&mut self, line: QueueLine, fence: Fence) {
        let owner = self.batch(line.0).owner().to_owned();
        self.scheduling.last_served.insert(owner, fence);
        self.scheduling
            .kept_clear
            .retain(|_, kept_for| *kept_for != line);
    }
}
