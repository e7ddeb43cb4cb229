//! Acts on the deadlines that go by the wall clock, and on jumps of that clock.

use laneway_model::time::{Now, Wall};

use crate::action::Note;
use crate::effects::Effects;
use crate::state::{CLOCK_JUMP, Hold, State};
use crate::transitions::drain;

pub fn wake(state: &mut State, now: Now, out: &mut Effects) {
    if state.read_wall_clock(now.wall) {
        out.note(Note::new("the clock has jumped back").warning());
    }
    state.wake(now.wall);
    if state.is_writable() {
        bring_holds_back(state, now.wall, out);
        drain::stop_overdue(state, now, out);
    }
}

/// A hold that was set by a clock which was ahead keeps its length, and starts now.
fn bring_holds_back(state: &mut State, now: Wall, out: &mut Effects) {
    let from_the_future = state
        .accounts()
        .holds()
        .iter()
        .filter(|(_, hold)| hold.since - now > CLOCK_JUMP);
    for (account, hold) in
        Vec::from_iter(from_the_future.map(|(account, hold)| (account.clone(), *hold)))
    {
        state.set_hold(
            &account,
            Hold {
                since: now,
                until: now + (hold.until - hold.since),
                ..hold
            },
            out,
        );
        out.end_transition();
    }
}
