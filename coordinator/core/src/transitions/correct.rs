//! Takes a result that comes too late to count. The attempt was charged its whole reservation, and
//! the result has its true cost.

use laneway_model::ids::LaneIndex;
use laneway_model::if_set;
use laneway_model::time::{Day, Now};
use laneway_proto::{AttemptRef, Cost, Ending, LaneState};

use crate::effects::Effects;
use crate::rules::verdict;
use crate::state::{AttemptResult, Spender, State};
use crate::transitions::{landing, reinstate};

pub fn correct(
    state: &mut State,
    now: Now,
    worker: &str,
    attempt: &AttemptRef,
    result: &AttemptResult,
    out: &mut Effects,
) {
    let Some((batch, at)) = reinstate::find(state, worker, attempt) else {
        return;
    };
    let lane = LaneIndex(attempt.lane);
    let mut record = batch
        .lane(lane)
        .record()
        .cloned()
        .expect("it has an attempt");
    let lost = &mut record.attempts[at];

    let old = lost.cost.unwrap_or_default();
    let new = Cost {
        sandbox: old.sandbox,
        sandbox_us: old.sandbox_us,
        ..verdict::cost_of(result.spending, reinstate::payer_of(lost))
    };
    // Whatever was decided meanwhile, the base has the attempt's work. An attempt that runs now
    // finds that out by itself.
    let has_merged =
        result.has_merged() && batch.lane(lane).phase().state() == Some(LaneState::Cancelled);
    if old == new && old.presumed == 0 && !has_merged {
        return;
    }

    let (id, owner) = (batch.id(), batch.owner().to_owned());
    let series = batch.series().to_owned();
    let day = Day(lost.write_off.take().unwrap_or_default().day);
    state.book(
        day,
        Spender {
            owner: &owner,
            series: &series,
            account: if_set(lost.account.as_str()),
        },
        old,
        new,
        out,
    );
    lost.cost = new.if_any();
    lost.unreported = false;

    if has_merged {
        lost.set_ending(Ending::Succeeded);
        lost.detail.clear();
        lost.landed.clone_from(&result.landed);
        record.change.clone_from(&result.change);
        record.set_outcome(LaneState::Succeeded);
        landing::note_result(state.batch_mut(id), now, result, out);
    }
    record.cost = (record.cost.unwrap_or_default() + new - old).if_any();
    state.batch_mut(id).save_lane(lane, record, now, out);
}
