//! Marks the queue lines whose lanes only a person can let start, in the batches where something
//! has changed.

use laneway_model::ids::BatchId;
use laneway_model::time::Now;

use crate::rules::parking;
use crate::state::{State, Tier};

pub fn update(state: &mut State, now: Now) {
    let in_doubt: Vec<BatchId> = state
        .batches_mut()
        .filter_map(|batch| batch.begin_marking(now.wall).then(|| batch.id()))
        .collect();
    for id in in_doubt {
        if parking::may_apply(state, state.batch(id)) {
            // Whether maintenance lanes are parked depends on whether the others are.
            mark(state, id, |tier| tier != Tier::Maintenance);
            mark(state, id, |tier| tier == Tier::Maintenance);
        }
    }
}

fn mark(state: &mut State, id: BatchId, is_wanted: impl Fn(Tier) -> bool) {
    let heads = state
        .batch(id)
        .heads()
        .filter(|ready| is_wanted(ready.wants.tier));
    let marks: Vec<_> = heads
        .map(|ready| {
            (
                ready.line,
                parking::reason(state, ready.cheapest_in_line()).is_some(),
            )
        })
        .collect();
    for (line, is_parked) in marks {
        state.batch_mut(id).mark_line(line, is_parked);
    }
}
