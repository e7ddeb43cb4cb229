//! When a batch's `hours` and its `schedule` let lanes start.

use laneway_model::calendar;
use laneway_model::if_set;
use laneway_model::reason::Reason;
use laneway_model::time::Wall;

use crate::state::{Batch, State};

pub fn allows(state: &State, batch: &Batch, now: Wall) -> Result<(), Reason> {
    if batch.header().awaits_its_time {
        return Err(Reason::Schedule {
            until: next_run(state, batch),
        });
    }
    let Some(hours) = batch.settings().hours else {
        return Ok(());
    };

    match calendar::next_opening(hours, state.fleet().zone(), now) {
        Some(until) => Err(Reason::Hours {
            hours: calendar::show_hours(hours).into(),
            until,
        }),
        None => Ok(()),
    }
}

/// The next time of the schedule, if this run carries it on.
pub fn next_run(state: &State, batch: &Batch) -> Option<Wall> {
    let after = if_set(Wall(batch.header().scheduled_after))?;
    calendar::next_time(&batch.settings().schedule, state.fleet().zone(), after)
}
