//! Books an attempt that has ended, and moves its lane on.

use std::time::Duration;

use laneway_model::ids::Fence;
use laneway_model::states::Word;
use laneway_model::text::clip;
use laneway_model::time::Now;
use laneway_model::{if_set, limits};
use laneway_proto::{AttemptRef, Ending, to_worker};

use crate::action::SessionId;
use crate::effects::Effects;
use crate::rules::verdict::{self, Verdict, Witness};
use crate::rules::{growth, next_step};
use crate::state::{AttemptResult, Lease, State};
use crate::transitions::merge_queue::{change, finish_job};
use crate::transitions::reinstate::{self, Found};
use crate::transitions::{blame, correct, landing, learn, source, trace};

/// Takes a worker's report. A report that comes again, or too late, is acknowledged all the same.
pub fn report(
    state: &mut State,
    now: Now,
    session: SessionId,
    attempt: &AttemptRef,
    result: AttemptResult,
    out: &mut Effects,
) {
    let Some(worker) = state.workers().on(session) else {
        return;
    };
    // With a full store the result stays in the worker's spool, and comes again once there is room.
    if !state.is_writable() {
        return;
    }
    let name = worker.name.clone();
    let is_a_sandbox = worker.is_a_sandbox();
    let home = worker.identity.home.clone();
    let fence = Fence(attempt.fence);
    reinstate::reinstate(
        state,
        now,
        &name,
        attempt,
        Duration::ZERO,
        Found::Finished,
        out,
    );

    // A state folder that was moved has a new id, and the results in it are no less true.
    let is_from_its_folder = state
        .leases()
        .get(fence)
        .is_some_and(|lease| lease.is_held_from(&home));
    if is_from_its_folder
        || state
            .lease_of(Some(attempt))
            .is_some_and(|lease| lease.worker == name)
    {
        settle(state, now, fence, result, Witness::Reported, out);
    } else if let Some(job) = &result.job {
        if !is_a_sandbox {
            finish_job::take_late_report(state, now, job, out);
        }
    } else {
        correct::correct(state, now, &name, attempt, &result, out);
    }
    out.send(session, to_worker::Message::Acknowledge(fence.0));
}

pub fn settle(
    state: &mut State,
    now: Now,
    fence: Fence,
    result: AttemptResult,
    witness: Witness,
    out: &mut Effects,
) {
    if state.lease(fence).job.is_some() {
        return finish_job::finish(state, now, fence, result, out);
    }

    let mut verdict = verdict::judge(state, state.lease(fence), result, witness, now.wall);
    let Lease {
        batch: id, lane, ..
    } = verdict.lease;

    // This comes before any other write, since new lanes take transactions of their own.
    let refusal = if verdict.is_void {
        None
    } else {
        grow(state, now, &verdict, out).err()
    };
    if let Some(cause) = &refusal {
        verdict.attempt.detail = clip(cause, limits::DETAIL_BYTES).into_owned();
    }
    trace::written_off(state, state.batch(id), lane, &verdict.attempt, out);
    landing::note_result(state.batch_mut(id), now, &verdict.result, out);
    landing::note_base_tip(state.batch_mut(id), now, lane, &verdict.result, out);

    let mut record = next_step::record_after(state, &verdict, refusal.is_some(), now.wall);

    if let Some(landed) = verdict
        .result
        .queued()
        .filter(|_| !verdict.is_void && !verdict.has_missed_a_message && refusal.is_none())
    {
        change::begin(state, now, &mut record, landed, out);
    }

    if !verdict.is_void && !verdict.lease.role.is_a_reviewer() {
        source::note_attempt(state.batch(id), &verdict, refusal.is_some(), &mut record);
    }
    state.end_lease(fence, record, now, out);
    learn::learn(state, now, &verdict, out);
    if !verdict.is_void {
        blame::observe(state, now, &verdict.lease, verdict.attempt.ending(), out);
    }

    let attempt = &verdict.attempt;
    let words: Vec<&str> = [attempt.ending().word(), &attempt.code, &attempt.detail]
        .into_iter()
        .filter_map(if_set)
        .collect();
    let is_trouble = matches!(attempt.ending(), Ending::Lost | Ending::Error);
    out.note(
        state
            .batch(id)
            .lease_note(&verdict.lease, words.join(": "))
            .warning_if(is_trouble),
    );
}

/// Adds the lanes and dependencies that the result asks for. The error says why the lane fails
/// instead.
fn grow(state: &mut State, now: Now, verdict: &Verdict, out: &mut Effects) -> Result<(), String> {
    let Lease {
        batch: id, lane, ..
    } = verdict.lease;
    let outcome = &verdict.result.outcome;
    if let Some(amendment) =
        growth::amendment_for(state, state.batch(id), lane, &verdict.result, now.wall)?
    {
        let revision = state.take_number(out);
        let is_final = outcome.ending() == Ending::Succeeded
            && !verdict.result.is_handed_on()
            && !verdict.has_missed_a_message;
        let finishing = is_final.then_some(lane);
        state
            .batch_mut(id)
            .amend(amendment, revision, finishing, now, out);
    }
    Ok(())
}
