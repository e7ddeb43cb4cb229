//! What people ask for: cancel, retry, approve, pause, resume and set.

use laneway_model::ids::{BatchId, Fence};
use laneway_model::limits::REPLY_BYTES;
use laneway_model::reason::Reason;
use laneway_model::states::{Word, is_final, is_satisfied};
use laneway_model::time::Now;
use laneway_proto::{
    BatchSettings, ChangeRequest, ChangeState, Changed, LaneRecord, LaneState, Receipt, Reply, StopCause, Verb,
};

use super::batch::Batch;
use super::lane::{Phase, Standing};
use super::queue::Tier;
use super::{
    Asker, Effects, Refusal, State, breaker, expire, grant, history, maintenance, park, set, settle, submit, view,
};

/// A client sends a change again within seconds, so a few receipts are enough.
const KEPT_RECEIPTS: usize = 64;

pub fn change(
    state: &mut State,
    now: Now,
    asker: &Asker,
    request: &ChangeRequest,
    out: &mut Effects,
) -> Result<Changed, Refusal> {
    let (batch, verb) = (state.find(asker, &request.batch)?, request.verb());
    let (id, name, before) = (batch.id(), batch.name.to_string(), batch.counts());
    if let Some(lanes) = receipt(&batch.header.receipts, &request.key) {
        return Ok(Changed { batch: name, lanes });
    }
    if verb == Verb::Resume && asker.is_owner && batch.header.paused_by_admin {
        return Err(Refusal::Forbidden(format!("the admin paused {name}, so resuming needs the admin token")));
    }
    let lane = (!request.lane.is_empty()).then(|| batch.find(&request.lane)).transpose()?;
    check_message(batch, lane.filter(|_| verb == Verb::Retry), &request.message)?;
    let lanes = match (verb, lane) {
        (Verb::Cancel | Verb::Pause | Verb::Interrupt | Verb::Resume, None) => before.those(|state| !is_final(state)),
        (Verb::Retry, None) => before.those(|state| is_final(state) && !is_satisfied(state)),
        (Verb::RetryFailed, None) => failures(batch).count() as u32,
        (Verb::Set, None) => before.total(),
        (Verb::Cancel, Some(lane)) => u32::from(batch.lane(lane).phase.is_open()),
        (Verb::Retry, Some(lane)) => may_retry(state, batch, lane).map(|()| 1)?,
        (Verb::Approve, Some(lane)) => may_approve(batch, lane).map(|()| 1)?,
        (Verb::Approve, None) => return Err(Refusal::Conflict("an approval is for one lane".into())),
        (Verb::Pause | Verb::Interrupt | Verb::Resume | Verb::Set | Verb::RetryFailed, Some(_)) | (Verb::None, _) => {
            return Err(Refusal::Conflict(
                "a change needs a verb, and only cancel, retry and approve take a lane".into(),
            ));
        }
    };
    let settings =
        set::with_fields(batch.settings(), &request.fields, &request.settings.clone().unwrap_or_default(), now.wall)?;
    if lanes == 0 {
        return Ok(Changed { batch: name, lanes });
    }
    let was_finished = batch.finished_at().is_some();
    state.must_be_writable()?;
    history::unfold(state, id, out);
    state.worth_a_pass = true;
    if was_finished {
        breaker::reset(state.batch_mut(id));
    }
    if matches!(verb, Verb::Retry | Verb::RetryFailed | Verb::Resume) {
        state.start_checks.forget_results();
    }
    let lanes = match lane {
        Some(lane) if verb == Verb::Approve => approve_lane(state.batch_mut(id), now, lane, out),
        Some(lane) if verb == Verb::Retry => retry_lane(state, now, (id, lane), &request.message, out),
        Some(lane) => cancel_lane(state, now, id, lane, out),
        None if verb == Verb::RetryFailed => retry_failures(state.batch_mut(id), now, out),
        None if matches!(verb, Verb::Resume | Verb::Set) => {
            state.batch_mut(id).header.nudges += 1;
            change_all(state.batch_mut(id), verb, settings, now);
            submit::replace_plan(state, now, id, None, out);
            park::update(state, now);
            before[LaneState::Parked].saturating_sub(state.batches[&id].counts()[LaneState::Parked])
        }
        None => {
            change_all(state.batch_mut(id), verb, settings, now);
            state.batch_mut(id).refresh_all(now.wall);
            lanes
        }
    };
    let batch = state.batch_mut(id);
    batch.header.paused_by_admin |= verb == Verb::Pause && !asker.is_owner;
    batch.header.paused_by_admin &= batch.header.paused;
    keep_receipt(&mut batch.header.receipts, &request.key, lanes);
    if verb == Verb::Set {
        batch.put_header(now, out)
    } else {
        batch.save_header(now, out)
    }
    out.note(
        batch.note(lane, format!("asked to {}", verb.as_str_name()["VERB_".len()..].to_lowercase().replace('_', " "))),
    );
    if lane.is_none() {
        stop_running(state, now, id, verb, out);
    }
    Ok(Changed { batch: name, lanes })
}

pub fn receipt(receipts: &[Receipt], key: &str) -> Option<u32> {
    receipts.iter().find(|receipt| receipt.key == key).map(|receipt| receipt.lanes)
}

pub fn keep_receipt(receipts: &mut Vec<Receipt>, key: &str, lanes: u32) {
    if !key.is_empty() {
        receipts.push(Receipt { key: key.into(), lanes });
        receipts.drain(..receipts.len().saturating_sub(KEPT_RECEIPTS));
    }
}

/// One write, whatever the size of the batch.
fn change_all(batch: &mut Batch, verb: Verb, mut settings: BatchSettings, now: Now) {
    match verb {
        Verb::Cancel => batch.header.cancelled_epoch = batch.epoch() + 1,
        Verb::Retry => {
            batch.header.retried_epoch = batch.epoch() + 1;
            batch.header.red_bases.clear();
        }
        Verb::Pause | Verb::Interrupt => batch.header.paused = true,
        Verb::Resume => {
            // Lifting a pause does not also lift the share, or waive drift.
            let over_share = matches!(
                maintenance::bar(batch, Tier::Maintenance),
                Some(Reason::MaintenanceShare { parked: true, .. })
            );
            let lifts_share = over_share && batch.parking.is_none();
            settings.maintenance.iter_mut().for_each(|maintenance| maintenance.when_idle |= lifts_share);
            if batch.parking.is_none() {
                batch.header.flags.iter_mut().for_each(|flag| flag.waived = true);
            }
            batch.header.red_bases.clear();
            settings.deadline = if settings.deadline <= now.wall.0 { 0 } else { settings.deadline };
            (batch.header.settings, batch.header.paused) = (Some(settings), false);
            breaker::reset(batch);
        }
        Verb::Set => {
            batch.header.tripped &= settings.breaker.is_none_or(|breaker| !breaker.off);
            batch.header.settings = Some(settings);
        }
        Verb::Approve | Verb::RetryFailed | Verb::None => {}
    }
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
            Verb::Retry | Verb::RetryFailed | Verb::Approve | Verb::Pause | Verb::Resume | Verb::Set | Verb::None => {}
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

fn check_message(batch: &Batch, lane: Option<u32>, message: &str) -> Result<(), Refusal> {
    let fault = match lane.map(|lane| batch.plan.shape(lane).agent.is_some()) {
        _ if message.is_empty() => return Ok(()),
        None => "a message goes with the retry of one lane",
        Some(false) => "a message is for an agent, and this lane runs a command",
        Some(true) if message.len() > REPLY_BYTES => "the message is above the limit of 64 KiB",
        Some(true) => return Ok(()),
    };
    Err(Refusal::Conflict(fault.into()))
}

fn may_retry(state: &State, batch: &Batch, lane: u32) -> Result<(), Refusal> {
    let id = &batch.plan.lane(lane).id;
    let this = batch.lane(lane);
    if this.lease.is_some_and(|lease| state.leases[lease.fence].stop_cause(batch) == StopCause::Cancelled) {
        return Ok(());
    }
    let fault = match batch.state_of(lane).expect("the lane was found") {
        state if is_satisfied(state) => format!("is {}, and a satisfied lane is never run again", state.word()),
        LaneState::Parked => format!("is parked; `laneway why {} {id}` says what frees it", batch.name),
        state if !is_final(state) && this.phase != Phase::Overdue => format!("is still {}", state.word()),
        _ if this.needs_with(Standing::Broken) + this.needs_with(Standing::Withdrawn) > 0 => {
            format!(
                "{}; retry that lane, or use `laneway retry {} --unsatisfied`",
                view::skip_cause(batch, lane),
                batch.name
            )
        }
        _ => return Ok(()),
    };
    Err(Refusal::Conflict(format!("lane `{id}` {fault}")))
}

fn may_approve(batch: &Batch, lane: u32) -> Result<(), Refusal> {
    if batch.held.contains(&lane) {
        return Ok(());
    }
    let (id, state) = (&batch.plan.lane(lane).id, batch.state_of(lane).expect("the lane was found"));
    Err(Refusal::Conflict(format!("lane `{id}` has no held change to approve; its state is `{}`", state.word())))
}

/// The lane's next attempt finds its branch pushed and whole, and only lands it.
fn approve_lane(batch: &mut Batch, now: Now, lane: u32, out: &mut Effects) -> u32 {
    let mut record =
        LaneRecord { revived: true, not_before: now.wall.0, ..batch.lane(lane).fresh_record(batch.epoch()) };
    let change = record.change.as_mut().expect("a held lane has a change");
    change.set_state(ChangeState::Open);
    change.approved = true;
    batch.save_lane(lane, record, now, out);
    batch.refresh(lane, now.wall);
    1
}

/// Counts the lane and those that it revives.
fn retry_lane(state: &mut State, now: Now, (id, lane): (BatchId, u32), message: &str, out: &mut Effects) -> u32 {
    let this = state.batches[&id].lane(lane);
    if let Some(lease) = this.lease.filter(|_| this.phase == Phase::Overdue) {
        settle::write_off(state, now, lease.fence, settle::Loss::GivenUp, out);
    }
    let batch = state.batch_mut(id);
    let ended = batch.counts().those(is_final);
    let mut record =
        LaneRecord { revived: true, not_before: now.wall.0, ..batch.lane(lane).fresh_record(batch.epoch()) };
    if !message.is_empty() {
        let attempt = batch.lane(lane).next_number();
        // No attempt has had that one yet.
        let earlier = record.reply.filter(|reply| reply.attempt == attempt && reply.text.len() <= REPLY_BYTES);
        let text = earlier.map_or_else(|| message.into(), |earlier| format!("{}\n\n{message}", earlier.text));
        record.reply = Some(Reply { text, attempt }.into());
    }
    batch.save_lane(lane, record, now, out);
    batch.refresh(lane, now.wall);
    ended.saturating_sub(batch.counts().those(is_final)).max(1)
}

fn failures(batch: &Batch) -> impl Iterator<Item = u32> {
    batch.failed.iter().chain(&batch.held).copied().filter(|&lane| !batch.lane(lane).awaits_an_answer())
}

/// Counts them and those that they revive. A new epoch would also overrule what a person has cancelled.
fn retry_failures(batch: &mut Batch, now: Now, out: &mut Effects) -> u32 {
    let ended = batch.counts().those(is_final);
    for lane in failures(batch).collect::<Vec<_>>() {
        batch.save_lane(lane, batch.lane(lane).fresh_record(batch.epoch()), now, out);
        out.end_transition();
    }
    batch.header.red_bases.clear();
    batch.refresh_all(now.wall);
    ended.saturating_sub(batch.counts().those(is_final))
}

/// Runs all that is not satisfied again, but for the lanes that await an answer. The caller stores the header.
pub fn resume_all(batch: &mut Batch, now: Now, out: &mut Effects) {
    let epoch = batch.epoch() + 1;
    for lane in batch.failed.clone() {
        if batch.lane(lane).awaits_an_answer() {
            batch.save_lane(lane, LaneRecord { epoch, ..batch.lane(lane).draft(&batch.header) }, now, out);
            out.end_transition();
        }
    }
    batch.header.retried_epoch = epoch;
}
