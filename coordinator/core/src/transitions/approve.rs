//! Lets a held change go on. The lane's next attempt finds its branch pushed and whole, and only
//! lands it.

use laneway_model::ids::LaneIndex;
use laneway_model::states::Word;
use laneway_model::time::Now;
use laneway_proto::{ChangeState, LaneRecord};

use crate::action::Refusal;
use crate::effects::Effects;
use crate::state::{Batch, Phase, State};
use crate::transitions::batch_change::BatchChange;
use crate::transitions::retry;

pub fn approve(
    state: &mut State,
    change: BatchChange<'_>,
    lane: LaneIndex,
    out: &mut Effects,
) -> Result<u32, Refusal> {
    let batch = state.batch(change.batch);
    if batch.lane(lane).phase() != Phase::Held {
        let id = batch.lane_id(lane);
        let word = batch.state_of(lane).expect("the lane was found").word();
        return Err(Refusal::Conflict(format!(
            "lane `{id}` has no held change to approve; its state is `{word}`"
        )));
    }

    let batch = change.begin(state, out)?;
    batch.save_lane(lane, approved(batch, lane, change.now), change.now, out);
    Ok(change.finish(state, 1, out))
}

/// The record of a held lane once a person has approved its change.
pub fn approved(batch: &Batch, lane: LaneIndex, now: Now) -> LaneRecord {
    let mut record = retry::revived(batch, lane, now);
    let held = record.change.as_mut().expect("a held lane has a change");
    held.set_state(ChangeState::Open);
    held.approved = true;
    record
}
