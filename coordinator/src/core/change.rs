//! What people ask for: cancel, retry and pause.

use laneway_proto::{ChangeRequest, Changed, LaneRecord, LaneState, Receipt, StopCause, Verb};
use laneway_shared::ids::{BatchId, Fence};
use laneway_shared::states::{Word, is_final, is_satisfied};
use laneway_shared::time::Now;

use super::batch::Batch;
use super::lane::{Phase, Standing};
use super::{Effects, Refusal, State, expire, grant, history, settle, view};

/// A client sends a change again within seconds, so a few receipts are enough.
const KEPT_RECEIPTS: usize = 64;

pub fn change(state: &mut State, now: Now, request: &ChangeRequest, out: &mut Effects) -> Result<Changed, Refusal> {
    let batch = state.find(&request.batch)?;
    let (id, name) = (batch.id(), batch.name.to_string());
    if let Some(lanes) = receipt(batch, &request.key) {
        return Ok(Changed { batch: name, lanes });
    }
    let lane = (!request.lane.is_empty()).then(|| batch.find(&request.lane)).transpose()?;
    let lanes = match (request.verb(), lane) {
        (Verb::Cancel | Verb::Pause | Verb::Interrupt, None) => batch.counts.those(|state| !is_final(state)),
        (Verb::Retry, None) => batch.counts.those(|state| is_final(state) && !is_satisfied(state)),
        (Verb::Cancel, Some(lane)) => u32::from(batch.lane(lane).phase.is_open()),
        (Verb::Retry, Some(lane)) => may_retry(state, batch, lane).map(|()| 1)?,
        (Verb::Pause | Verb::Interrupt, Some(_)) | (Verb::None, _) => {
            return Err(Refusal::Conflict(
                "a change is to cancel or retry a lane or a batch, or to pause a batch".into(),
            ));
        }
    };
    if matches!(request.verb(), Verb::Pause | Verb::Interrupt) && !batch.is_local() {
        return Err(Refusal::Conflict("only a batch of `laneway run` can be paused".into()));
    }
    if lanes == 0 {
        return Ok(Changed { batch: name, lanes });
    }
    state.must_be_writable()?;
    history::unfold(state, id, out);
    state.worth_a_pass = true;
    let lanes = match lane {
        Some(lane) if request.verb() == Verb::Retry => retry_lane(state, now, id, lane, out),
        Some(lane) => cancel_lane(state, now, id, lane, out),
        None => {
            change_all(state.batch_mut(id), request.verb(), now);
            lanes
        }
    };
    let batch = state.batch_mut(id);
    keep_receipt(batch, &request.key, lanes);
    batch.save_header(now, out);
    out.note(batch.note(lane, format!("asked to {}", format!("{:?}", request.verb()).to_lowercase())));
    if lane.is_none() {
        stop_running(state, now, id, request.verb(), out);
    }
    Ok(Changed { batch: name, lanes })
}

pub fn receipt(batch: &Batch, key: &str) -> Option<u32> {
    batch.header.receipts.iter().find(|receipt| receipt.key == key).map(|receipt| receipt.lanes)
}

pub fn keep_receipt(batch: &mut Batch, key: &str, lanes: u32) {
    let receipts = &mut batch.header.receipts;
    if !key.is_empty() {
        receipts.push(Receipt { key: key.into(), lanes });
        receipts.drain(..receipts.len().saturating_sub(KEPT_RECEIPTS));
    }
}

/// One write, whatever the size of the batch.
fn change_all(batch: &mut Batch, verb: Verb, now: Now) {
    match verb {
        Verb::Cancel => batch.header.cancelled_epoch = batch.epoch() + 1,
        Verb::Retry => batch.header.retried_epoch = batch.epoch() + 1,
        Verb::Pause | Verb::Interrupt => batch.header.paused = true,
        Verb::None => {}
    }
    batch.refresh_all(now.wall);
}

fn stop_running(state: &mut State, now: Now, id: BatchId, verb: Verb, out: &mut Effects) {
    let batch = &state.batches[&id];
    let fences: Vec<Fence> = batch.leased.iter().filter_map(|&lane| Some(batch.lane(lane).lease?.fence)).collect();
    for fence in fences {
        match verb {
            Verb::Cancel => {
                grant::send_stop(state, fence, out);
                expire::stop_waiting(state, now, fence);
            }
            Verb::Interrupt => {
                out.end_transition();
                grant::stop(state, fence, StopCause::Paused, out);
            }
            Verb::Retry | Verb::Pause | Verb::None => {}
        }
    }
}

fn cancel_lane(state: &mut State, now: Now, id: BatchId, lane: u32, out: &mut Effects) -> u32 {
    let batch = state.batch_mut(id);
    let mut record = LaneRecord { epoch: batch.epoch(), ..batch.lane(lane).draft(&batch.header) };
    record.set_outcome(LaneState::Cancelled);
    batch.save_lane(lane, record, now, out);
    batch.refresh(lane, now.wall);
    if let Some(lease) = batch.lane(lane).lease {
        grant::stop(state, lease.fence, StopCause::Cancelled, out);
        expire::stop_waiting(state, now, lease.fence);
    }
    1
}

fn may_retry(state: &State, batch: &Batch, lane: u32) -> Result<(), Refusal> {
    let id = &batch.plan.lane(lane).id;
    let this = batch.lane(lane);
    if this.lease.is_some_and(|lease| state.leases[lease.fence].stop_cause(batch) == StopCause::Cancelled) {
        return Ok(());
    }
    let fault = match this.phase.state().expect("the lane was found") {
        state if is_satisfied(state) => format!("is {}, and a satisfied lane is never run again", state.word()),
        state if !is_final(state) && this.phase != Phase::Overdue => format!("is still {}", state.word()),
        _ if this.needs_with(Standing::Broken) + this.needs_with(Standing::Withdrawn) > 0 => {
            format!(
                "{}; retry that lane, or use `laneway retry {} --failed`",
                view::skip_cause(batch, lane),
                batch.name
            )
        }
        _ => return Ok(()),
    };
    Err(Refusal::Conflict(format!("lane `{id}` {fault}")))
}

/// Counts the lane and those that it revives.
fn retry_lane(state: &mut State, now: Now, id: BatchId, lane: u32, out: &mut Effects) -> u32 {
    let this = state.batches[&id].lane(lane);
    if let Some(lease) = this.lease.filter(|_| this.phase == Phase::Overdue) {
        settle::write_off(state, now, lease.fence, settle::Loss::GivenUp, out);
    }
    let batch = state.batch_mut(id);
    let ended = batch.counts.those(is_final);
    let attempts = batch.lane(lane).attempts().to_vec();
    let record =
        LaneRecord { attempts, epoch: batch.epoch(), revived: true, not_before: now.wall.0, ..Default::default() };
    batch.save_lane(lane, record, now, out);
    batch.refresh(lane, now.wall);
    ended.saturating_sub(batch.counts.those(is_final)).max(1)
}
