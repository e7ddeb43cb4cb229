//! Admission: where a ready lane may start, or why it may not. Every reason of a ready lane comes
//! from here.

use laneway_model::reason::Reason;
use laneway_model::time::Now;
use laneway_proto::Place;

use crate::rules::placement::{self, Placement};
use crate::rules::{maintenance, parking, remote};
use crate::state::{Batch, ReadyLane, State};

pub fn admit(state: &State, ready: ReadyLane<'_>, now: Now) -> Result<Placement, Reason> {
    line_is_not_parked(state, ready)?;
    store_has_room(state)?;
    batch_has_room(ready.batch)?;
    maintenance::allows(ready.batch, ready.wants.tier)?;

    match ready.shape.needs.place {
        Place::Local => placement::on_a_worker(state, ready, now),
        Place::Remote | Place::Auto => remote::place(state, ready, now),
    }
}

fn line_is_not_parked(state: &State, ready: ReadyLane<'_>) -> Result<(), Reason> {
    if !ready.batch.queue().line(ready.line).is_parked() {
        return Ok(());
    }
    parking::reason(state, ready).map_or(Ok(()), Err)
}

fn store_has_room(state: &State) -> Result<(), Reason> {
    if state.is_writable() {
        Ok(())
    } else {
        Err(Reason::StoreFull)
    }
}

fn batch_has_room(batch: &Batch) -> Result<(), Reason> {
    if batch.parallel_room() == Some(0) {
        return Err(Reason::Parallel {
            batch: batch.name().clone(),
            limit: batch.settings().parallel,
        });
    }
    Ok(())
}
