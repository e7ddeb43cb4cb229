//! The simulator's check that no lane waits while there is room for it.

use std::time::Duration;

use laneway_model::time::{Boot, Now, Wall, micros};

use crate::rules::allowance::{self, SpendDecision};
use crate::rules::{admit, placement};
use crate::state::{Batch, State, Timer};

/// Names a lane that could start, or an attempt that could have the money that it waits for, though
/// no pass is due. It is to be called just after [`crate::schedule`].
pub fn overlooked(state: &State, now: Now) -> Option<String> {
    // Reviews come with ticks, and a process that was paused has had none.
    let lag = Timer::REVIEW_EVERY
        + (now.boot - state.clock().last_tick().boot).max(Duration::from_millis(500));
    let then = Now {
        boot: Boot(now.boot.0.saturating_sub(micros(lag))),
        wall: Wall(now.wall.0 - micros(lag) as i64),
    };

    for ready in state.batches().values().flat_map(Batch::heads) {
        placement::check_the_quick_way(state, ready, now);
        if [now, then]
            .into_iter()
            .all(|at| admit::first_in_line(state, ready, at).is_ok())
        {
            return Some(format!(
                "{} {}",
                ready.batch.name(),
                ready.batch.lane_id(ready.lane)
            ));
        }
    }

    let asking = state.leases().asking().into_iter();
    asking
        .map(|fence| state.lease(fence))
        .find(|lease| matches!(allowance::decide(state, lease), SpendDecision::Allow))
        .map(|lease| format!("attempt {}, which asks for money", lease.fence))
}
