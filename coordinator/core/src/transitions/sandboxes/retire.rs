//! The end of a sandbox: its attempt ends, its time is booked, and then it is forgotten.

use laneway_model::ids::{BatchId, Fence};
use laneway_model::reason::Minutes;
use laneway_model::time::Now;
use laneway_proto::Cost;

use crate::effects::Effects;
use crate::provider::SandboxPhase;
use crate::rules::minutes;
use crate::rules::verdict::Witness;
use crate::state::{AttemptResult, Outcome, Spender, Spending, State};
use crate::transitions::{disconnect, settle};

/// Ends the attempt of a sandbox whose worker is dead, or never was there.
pub fn end_attempt(
    state: &mut State,
    now: Now,
    fence: Fence,
    outcome: Outcome,
    detail: String,
    out: &mut Effects,
) {
    let has_joined = state.sandbox(fence).has_joined();
    if let Some(session) = state.workers().session_of(state.lease(fence)) {
        disconnect::disconnect(state, session, "its sandbox has ended", out);
    }
    let spending = Spending {
        is_unknown: has_joined,
        ..Spending::default()
    };
    let result = AttemptResult {
        has_started: has_joined,
        ..AttemptResult::presumed(outcome, detail, spending)
    };
    settle::settle(state, now, fence, result, Witness::Reported, out);
}

/// Books the sandbox's time until now, once. A sandbox that never began to run costs nothing.
pub fn book_time(state: &mut State, now: Now, fence: Fence, out: &mut Effects) {
    let sandbox = state.sandbox(fence);
    if sandbox.record.settled {
        return;
    }
    // A sandbox whose creation is in doubt may have run and expired while nobody looked.
    let may_have_run = sandbox.handle().is_some() || now.wall >= sandbox.expires();
    let has_run = sandbox.has_joined()
        || sandbox
            .seen
            .map_or(may_have_run, |phase| phase != SandboxPhase::Pending);
    let cost = if has_run {
        sandbox.cost_until(now.wall)
    } else {
        Cost::default()
    };
    let (id, lane) = (sandbox.batch(), sandbox.lane());
    let record = sandbox.record.clone();

    state.edit_sandbox(fence, out, |sandbox| sandbox.record.settled = true);
    state.book(
        state.ledger().today(),
        Spender {
            owner: &record.owner,
            series: &record.series,
            account: None,
        },
        Cost::default(),
        cost,
        out,
    );
    if !has_run || !state.batches().contains_key(&id) {
        return;
    }

    let batch = state.batch_mut(id);
    let mut draft = batch.draft(lane);
    let of_attempt = draft
        .attempts
        .iter_mut()
        .find(|attempt| attempt.fence == fence.0)
        .map(|attempt| &mut attempt.cost);
    for sum in of_attempt.into_iter().chain([&mut draft.cost]) {
        *sum = (sum.unwrap_or_default() + cost).if_any();
    }
    batch.save_lane(lane, draft, now, out);
    note_a_spent_cap(state, now, id, record.usd_per_minute, out);
}

/// Says once for each batch that its sandboxes have come to the end of a cap.
fn note_a_spent_cap(
    state: &mut State,
    now: Now,
    id: BatchId,
    usd_per_minute: u64,
    out: &mut Effects,
) {
    let batch = state.batch(id);
    let Err(Minutes {
        field,
        is_spent: true,
        ..
    }) = minutes::to_start(state, batch, usd_per_minute, 1)
    else {
        return;
    };
    if batch.header().sandbox_cap.is_empty() {
        let text = format!(
            "its sandboxes came to the end of `{field}` at {}",
            now.wall.to_the_second()
        );
        out.note(batch.note(&text).warning());
        state
            .batch_mut(id)
            .edit_header(now, out, |header| header.sandbox_cap = text);
    }
}

pub fn forget(state: &mut State, now: Now, fence: Fence, out: &mut Effects) {
    book_time(state, now, fence, out);
    state.remove_sandbox(fence, out);
}
