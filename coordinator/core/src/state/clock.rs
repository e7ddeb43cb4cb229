//! Notices when the leader was held up, and when the wall clock jumps. The boot clock never jumps,
//! so it shows both.

use std::time::Duration;

use laneway_model::time::{Boot, Now, Wall};

use crate::state::State;

/// A time that lies further ahead than this was read from a wrong clock.
pub const CLOCK_JUMP: Duration = Duration::from_secs(60);
/// Ticks this far apart mean that the leader itself was held up.
const STALL: Duration = Duration::from_secs(1);
/// For this long after a load, more workers may be just about to connect.
const ROLL_CALL: Duration = Duration::from_secs(2);

pub struct Clock {
    at_load: Now,
    last_tick: Now,
}

impl Clock {
    pub(super) fn new(now: Now) -> Self {
        Self {
            at_load: now,
            last_tick: now,
        }
    }

    /// The time, less any jump ahead since the load. It decides what cannot be undone, such as
    /// removing old batches.
    pub fn at_the_least(&self, now: Now) -> Wall {
        now.wall
            .min(self.at_load.wall + (now.boot - self.at_load.boot) + CLOCK_JUMP)
    }

    pub fn is_in_roll_call(&self, now: Boot) -> bool {
        now - self.at_load.boot < ROLL_CALL
    }

    pub fn last_tick(&self) -> Now {
        self.last_tick
    }
}

impl State {
    pub(crate) fn clock(&self) -> &Clock {
        &self.clock
    }

    /// Nobody could be heard while the leader was held up, so that time counts against no worker
    /// and no lease.
    pub(crate) fn begin_tick(&mut self, now: Boot) {
        let gap = now - std::mem::replace(&mut self.clock.last_tick.boot, now);
        if gap > STALL {
            self.postpone_lease_expiries(gap);
            self.excuse_silence(gap, now);
        }
    }

    /// True if the wall clock has jumped back since the last call. All that was derived from the
    /// later time is then derived again.
    pub(crate) fn read_wall_clock(&mut self, now: Wall) -> bool {
        let has_jumped = std::mem::replace(&mut self.clock.last_tick.wall, now) - now > CLOCK_JUMP;
        if has_jumped {
            for batch in self.batches.values_mut() {
                batch.refresh_all(now);
            }
            self.health.clear();
            self.scheduling.request_pass();
        }
        has_jumped
    }
}
