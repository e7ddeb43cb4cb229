//! Takes lanes out of the inbox. They stay as they are, and come back if they run and fail again.

use laneway_model::ids::LaneIndex;
use laneway_model::states::{Word, is_failure};
use laneway_proto::{LaneRecord, LaneState};

use crate::action::Refusal;
use crate::effects::Effects;
use crate::state::{Phase, State};
use crate::transitions::batch_change::BatchChange;

pub fn lane(
    state: &mut State,
    change: BatchChange<'_>,
    lane: LaneIndex,
    out: &mut Effects,
) -> Result<u32, Refusal> {
    let batch = state.batch(change.batch);
    let (name, id) = (batch.name(), batch.lane_id(lane));
    let lane_state = batch.state_of(lane).expect("the lane was found");

    // Other lanes may wait behind a held change, and nothing else would tell of them.
    if batch.lane(lane).phase() == Phase::Held {
        return Err(Refusal::Conflict(format!(
            "the change of `{id}` is held; `laneway approve {name} {id}` lets it go on, and `laneway cancel {name} {id}` turns it down"
        )));
    }
    if lane_state == LaneState::Parked {
        return Err(Refusal::Conflict(format!(
            "lane `{id}` is parked; `laneway why {name} {id}` says what frees it, and `laneway cancel {name} {id}` ends it"
        )));
    }
    if batch.by_facts().dismissed.contains(&lane) {
        return Ok(0);
    }
    if !is_failure(lane_state) {
        return Err(Refusal::Conflict(format!(
            "lane `{id}` is not in the inbox; its state is `{}`",
            lane_state.word()
        )));
    }

    dismiss(state, change, &[lane], out)?;
    Ok(change.finish(state, 1, out))
}

/// Dismisses every lane that can be, and any drift on which no lane waits.
pub fn batch(
    state: &mut State,
    change: BatchChange<'_>,
    out: &mut Effects,
) -> Result<u32, Refusal> {
    let batch = state.batch(change.batch);
    let sums = batch.by_phase();
    let lanes = Vec::from_iter(batch.dismissable());
    let flags = batch.header().flags.iter();
    let drifts = flags
        .filter(|flag| !flag.waived && sums.drifted.is_empty())
        .count();
    if lanes.is_empty() && drifts == 0 {
        return Ok(0);
    }

    dismiss(state, change, &lanes, out)?;
    if drifts > 0 {
        state
            .batch_mut(change.batch)
            .change_header(change.now, out, |header| {
                header.flags.iter_mut().for_each(|flag| flag.waived = true);
            });
    }
    Ok(change.finish(state, (lanes.len() + drifts) as u32, out))
}

fn dismiss(
    state: &mut State,
    change: BatchChange<'_>,
    lanes: &[LaneIndex],
    out: &mut Effects,
) -> Result<(), Refusal> {
    let batch = change.begin(state, out)?;
    for &lane in lanes {
        let record = LaneRecord {
            is_dismissed: true,
            ..batch.draft(lane)
        };
        batch.save_lane(lane, record, change.now, out);
        out.end_transition();
    }
    Ok(())
}
