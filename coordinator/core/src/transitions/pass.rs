//! The pass that starts lanes, in order. It looks at the first lane of each line, so it costs what
//! it starts and not what waits.

use laneway_model::ids::BatchId;
use laneway_model::reason::{Code, Reason};
use laneway_model::time::Now;

use crate::effects::Effects;
use crate::rules::order::PassOrder;
use crate::rules::{account_choice, admit};
use crate::state::{Rank, State};
use crate::transitions::grant;

pub fn pass(state: &mut State, now: Now, out: &mut Effects) {
    let mut order = PassOrder::new(state);
    let mut again = None;
    while let Some(next) = again.take().or_else(|| order.next(state)) {
        let batch = state.batch(next.batch);
        let Rank { lane, line, .. } = next.rank;
        // Finding the same reason again would take a look at every worker.
        if !has_a_free_slot(state) && batch.queue().line(line).logged() == Some(Code::Slots) {
            return;
        }

        let ready = batch.ready(lane, line);
        match admit::first_in_line(state, ready, now) {
            Ok((first, placement)) => {
                grant::grant(state, now, (next.batch, line), first, placement, out);
                if first == lane {
                    order.go_on(state, &next);
                } else {
                    again = Some(next);
                }
            }
            Err(reason) => {
                let must_group_wait = reason.code() == Code::MaintenanceShare
                    || account_choice::are_all_barred(state, ready, now.wall);
                note_reason(state, next.batch, next.rank, &reason, out);
                if !has_a_free_slot(state) {
                    return;
                } else if reason.code() == Code::Parallel {
                    // No other lane of this batch can start either.
                } else if must_group_wait {
                    order.skip_group(state, &next);
                } else {
                    order.go_on(state, &next);
                }
            }
        }
    }
}

fn has_a_free_slot(state: &State) -> bool {
    !state.fleet().spec().providers.is_empty()
        || state.workers().with_a_free_slot().next().is_some()
}

/// Sets the alarm for when the reason ends, and logs the reason if it is new for this line.
pub fn note_reason(state: &mut State, id: BatchId, rank: Rank, reason: &Reason, out: &mut Effects) {
    if let Some(until) = reason.until() {
        state.set_alarm(until);
    }
    let batch = state.batch_mut(id);
    if batch.queue().line(rank.line).logged() != Some(reason.code()) {
        batch.set_logged(rank.line, reason.code());
        out.note(batch.lane_note(rank.lane, format!("waits ({}): {reason}", reason.code())));
    }
}
