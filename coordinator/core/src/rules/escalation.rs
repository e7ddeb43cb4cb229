//! Moves a lane on to the next agent of its `escalate`.

use laneway_model::ids::LaneIndex;
use laneway_model::states::WORK_PHASE;
use laneway_proto::{Handover, LaneRecord};

use crate::rules::verdict::Verdict;
use crate::state::Batch;

pub fn has_a_next_step(batch: &Batch, lane: LaneIndex, record: &LaneRecord) -> bool {
    record.step < batch.plan().last_step(lane)
}

/// Gives the next agent all the turns that the first one had.
pub fn advance(record: &mut LaneRecord) {
    record.step += 1;
    record.failures = 0;
    record.ejections = 0;
    record.review_turns = 0;
    record.not_before = 0;
    forget_accidents(record);
}

/// What has gone wrong with one agent's program or account does not count against another.
pub fn forget_accidents(record: &mut LaneRecord) {
    record.errors = 0;
    record.losses = 0;
    record.deferrals = 0;
    record.outages = 0;
}

/// Hands the work of an agent that has failed for good to the next. Returns false if there is none, or
/// if the agent never got to work, which would be the same for the next.
pub fn hand_over(batch: &Batch, verdict: &Verdict, record: &mut LaneRecord) -> bool {
    let (lane, result) = (verdict.lease.lane, &verdict.result);
    let has_worked = result.phases.contains_key(WORK_PHASE) || result.tokens.is_some();
    if !has_worked || !has_a_next_step(batch, lane, record) {
        return false;
    }

    advance(record);
    record.handover = Some(Box::new(Handover {
        cause: verdict.attempt.detail.clone(),
        output: result.failed_output.clone(),
    }));
    true
}
