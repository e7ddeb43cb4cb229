//! Jumps of the wall clock. The boot clock never jumps, so it shows them.

use std::time::Duration;

use laneway_model::time::{Now, Wall, micros};

use super::{Effects, Note, State};
use crate::store::keys::Key;

/// A time that lies further ahead than this was read from a wrong clock.
pub const JUMP: Duration = Duration::from_secs(60);

pub struct Clock {
    at_load: Now,
    /// The wall clock at the last tick.
    last: Wall,
}

impl Clock {
    pub fn new(now: Now) -> Self {
        Self { at_load: now, last: now.wall }
    }

    /// The time, less any jump ahead since the load. For what cannot be undone, such as removing old batches.
    pub fn surely(&self, now: Now) -> Wall {
        now.wall.min(self.at_load.wall + (now.boot - self.at_load.boot) + JUMP)
    }
}

pub fn tick(state: &mut State, now: Now, out: &mut Effects) {
    if std::mem::replace(&mut state.clock.last, now.wall) - now.wall > JUMP {
        out.note(Note { warning: true, text: "the clock has jumped back".into(), ..Note::default() });
        state.batches.values_mut().for_each(|batch| batch.refresh_all(now.wall));
        state.health.clear();
        state.worth_a_pass = true;
    }

    // A hold keeps its length.
    let from_the_future = state.accounts.holds.iter_mut().filter(|(_, hold)| Wall(hold.since) - now.wall > JUMP);
    for (account, hold) in from_the_future.filter(|_| state.writable) {
        hold.until = hold.until.saturating_sub_unsigned(micros(Wall(hold.since) - now.wall));
        hold.since = now.wall.0;
        out.put(Key::Hold(account), hold);
        out.end_transition();
        state.worth_a_pass = true;
    }
}
