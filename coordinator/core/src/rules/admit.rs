//! Admission: where a ready lane may start, or why it may not. Every reason of a ready lane comes
//! from here.

use laneway_model::ids::LaneIndex;
use laneway_model::reason::Reason;
use laneway_model::time::Now;
use laneway_proto::Place;

use crate::rules::placement::{self, Placement};
use crate::rules::{intake, maintenance, parking, remote, timing};
use crate::state::{Batch, ReadyLane, State};

pub fn admit(state: &State, ready: ReadyLane<'_>, now: Now) -> Result<Placement, Reason> {
    line_is_not_parked(state, ready)?;
    store_has_room(state)?;
    timing::allows(state, ready.batch, now.wall)?;
    intake::allows(ready)?;
    batch_has_room(ready.batch)?;
    maintenance::allows(ready.batch, ready.wants.tier)?;

    match ready.shape.needs.place {
        Place::Local => placement::on_a_worker(state, ready, now),
        Place::Remote | Place::Auto => remote::place(state, ready, now),
    }
}

/// The first lane of this head's line that can start. That is the head, unless money is too short
/// for it and not for a cheaper lane. The error is the head's reason.
pub fn first_in_line(
    state: &State,
    head: ReadyLane<'_>,
    now: Now,
) -> Result<(LaneIndex, Placement), Reason> {
    let reason = match admit(state, head, now) {
        Ok(placement) => return Ok((head.lane, placement)),
        Err(reason) => reason,
    };
    let cheapest = head.cheapest_in_line();
    if cheapest.lane == head.lane || admit(state, cheapest, now).is_err() {
        return Err(reason);
    }

    let mut too_much = head.estimate();
    for ready in head.whole_line() {
        if ready.estimate() < too_much {
            match admit(state, ready, now) {
                Ok(placement) => return Ok((ready.lane, placement)),
                Err(_) => too_much = ready.estimate(),
            }
        }
    }
    Err(reason)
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
