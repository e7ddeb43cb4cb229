//! Books an attempt that has ended, and moves its lane on.

use std::time::Duration;

use laneway_model::ids::Fence;
use laneway_model::lease::fence_of;
use laneway_model::limits;
use laneway_model::money::Usd;
use laneway_model::states::Word;
use laneway_model::text::clip;
use laneway_model::time::{Now, Wall};
use laneway_proto::{
    Attempt, ChangeRecord, ChangeState, Cost, Ending, LaneState, LeaseRecord, OnLost, Report, Said, StopCause,
    WriteOff, to_worker,
};

use super::accounts::{self, Lesson};
use super::deferral::Deferral;
use super::ending::{Ended, next_step};
use super::leases::Lease;
use super::{
    Effects, Note, SessionId, State, grow, health, landing, late, lineage, red_base, sandboxes, submit, trace, workers,
};
use crate::store::keys::Key;

/// With `limits::DETAIL_BYTES`, this keeps a lane's record within one value of etcd.
const KEPT_ATTEMPTS: usize = 200;

pub fn report(state: &mut State, now: Now, session: SessionId, report: Report, out: &mut Effects) {
    // With a full store the result stays in the worker's spool, and comes again once there is room.
    let Some(worker) = state.workers.on(session).filter(|_| state.writable) else { return };
    let (name, home) = (worker.name.clone(), worker.home.clone());
    let fence = fence_of(&report.attempt);
    if let Some(attempt) = &report.attempt {
        late::reinstate(state, now, &name, attempt, 0, true, out);
    }
    // A folder that was moved has a new id, and the results in it are no less true.
    let uid = report.attempt.as_ref().map_or("", |attempt| &attempt.batch_uid);
    let moved = |lease: &Lease| lease.worker == name && state.batches[&lease.batch()].header.uid == uid;
    if state.leases.get(fence).is_some_and(|lease| lease.record.home == home || moved(lease)) {
        settle(state, now, fence, report, true, out);
    } else {
        late::correct_cost(state, now, &name, &report, out);
    }
    out.send(session, to_worker::Message::Acknowledge(fence.0));
}

/// Why an attempt ends with no report.
#[derive(Clone, Copy)]
pub enum Loss {
    Dead,
    Expired,
    /// A person ran `retry` on a lane that waited for its worker.
    GivenUp,
    /// The lease comes from a backup, and the attempt has ended since.
    BeforeRestore,
}

pub fn lose(state: &mut State, now: Now, fence: Fence, loss: Loss, out: &mut Effects) {
    if state.writable {
        write_off(state, now, fence, loss, out);
        out.end_transition();
    }
}

/// As [`lose`], within a larger transition.
pub fn write_off(state: &mut State, now: Now, fence: Fence, loss: Loss, out: &mut Effects) {
    let lease = &state.leases[fence];
    let cause = lease.stop_cause(&state.batches[&lease.batch()]);
    let detail = match loss {
        Loss::Dead => "its worker died",
        Loss::Expired => "its worker was out of touch until the lease ran out",
        Loss::GivenUp => "its worker was out of touch, and it was retried",
        Loss::BeforeRestore => "it ended after the backup was taken, so its result is unknown",
    };
    let ending = if matches!(cause, StopCause::Cancelled | StopCause::Paused) { Ending::Stopped } else { Ending::Lost };
    let report = Report {
        ending: ending.into(),
        detail: format!("{detail}{}", state.sandboxes.remark(fence)),
        cost_unknown: true,
        ..Report::default()
    };
    settle(state, now, fence, report, false, out);
}

/// What an attempt cost, by its report, given what is known to be spent and what was reserved.
pub fn cost_of(report: &Report, untold: bool, known: u64, reserved: u64, notional: bool) -> Cost {
    let (spent, told) = (report.spent.max(known), report.said.as_ref().and_then(|said| said.cost).unwrap_or(0));
    if notional && report.billed == Some(true) {
        return Cost { unmetered: spent.saturating_add(told), ..Cost::default() };
    }
    if notional {
        return Cost { notional: spent.saturating_add(told), ..Cost::default() };
    }
    let presumed = if untold { reserved.saturating_sub(spent).saturating_sub(told) } else { 0 };
    let cut_off = report.presumed.min(spent);
    Cost { metered: spent - cut_off, unmetered: told, presumed: presumed + cut_off, ..Cost::default() }
}

/// What the report comes to, in the light of what the leader knows.
struct Verdict {
    attempt: Attempt,
    deferral: Option<Deferral>,
    output: String,
    change: Option<Box<ChangeRecord>>,
    /// The ending changes nothing for the lane, which runs again unless it was cancelled.
    void: bool,
}

fn judge(state: &State, now: Now, lease: &Lease, report: &Report, said: &Said, reported: bool) -> Verdict {
    let (batch, record) = (&state.batches[&lease.batch()], &lease.record);
    let ended_at = match report.took_us {
        0 => now.wall,
        took => now.wall.min(Wall(record.started_at) + Duration::from_micros(took)),
    };
    let (cause, detail) = (lease.stop_cause(batch), &report.detail);
    let broken_by_sleep = report.slept && matches!(report.ending(), Ending::Failed | Ending::TimedOut | Ending::Error);
    let (ending, detail, deferral) = match (report.ending(), cause) {
        _ if broken_by_sleep => (Ending::Lost, format!("{detail}, after the machine slept"), None),
        (Ending::Stopped, StopCause::Drained) => (Ending::Lost, "its worker was drained".into(), None),
        (Ending::Stopped, StopCause::Minutes) => {
            (Ending::Stopped, "its sandbox could reserve no more minutes".into(), None)
        }
        (Ending::Stopped, StopCause::Expiry) => {
            (Ending::Lost, format!("its sandbox was not extended{}", state.sandboxes.remark(lease.fence())), None)
        }
        (Ending::Stopped, StopCause::Budget) => {
            (Ending::Stopped, "it was waiting for money, and gave its reservation up".into(), None)
        }
        (Ending::Failed, _) if report.refused > 0 => {
            let refused = Usd(report.refused);
            (Ending::Deferred, format!("{detail}, after it was refused {refused}"), Some(Deferral::Budget(refused)))
        }
        (Ending::Deferred, _) => (
            Ending::Deferred,
            detail.clone(),
            Some(Deferral::of(report, said, (record, &batch.header), ended_at, &state.fleet.settings)),
        ),
        (Ending::None, _) => (Ending::Error, detail.clone(), None),
        (ending, _) => (ending, detail.clone(), None),
    };
    let code =
        deferral.as_ref().map_or("", |deferral| if let Deferral::Budget(_) = deferral { "budget" } else { &said.code });
    // Its worker only knows that it was stopped, which as a rule is not held against it.
    let cut_off = ending == Ending::Lost && cause == StopCause::Drained && !report.unstarted;
    let untold = report.cost_unknown || (cut_off && report.spent == 0 && said.cost.is_none());
    let (running, (landed, saved)) = (lease.attempt(batch), landing::kept(report));
    let attempt = Attempt {
        ending: ending.into(),
        exit_code: report.exit_code,
        ended_at: ended_at.0,
        detail: clip(&detail, limits::DETAIL_BYTES).into_owned(),
        log_bytes: report.log_bytes,
        unreported: !reported,
        cost: cost_of(report, untold, record.spent, record.reserved, record.notional).if_any(),
        code: clip(code, limits::ID_BYTES).into_owned(),
        phases: report
            .phases
            .iter()
            .filter(|(name, _)| name.len() <= 32)
            .take(16)
            .map(|(k, v)| (k.clone(), *v))
            .collect(),
        pr: landed.as_ref().map(|landed| landed.pr).filter(|pr| *pr > 0).unwrap_or(said.pr),
        landed,
        saved,
        reuse: lineage::kept(report),
        asks: report.asks,
        write_off: (!reported).then(|| written_off(state, record)),
        tokens: report.tokens.map(Box::new).or(running.tokens),
        ..running
    };
    let output = Some(said.output.clone()).filter(|output| output.len() <= limits::OUTPUT_BYTES).unwrap_or_default();
    // No cancelling takes a merge back.
    let is_cancelled = cause == StopCause::Cancelled && !landing::has_merged(report);
    let void = is_cancelled || (broken_by_sleep && record.on_lost() == OnLost::Retry);
    Verdict { attempt, deferral, output, change: landing::kept_change(report), void }
}

fn written_off(state: &State, lease: &LeaseRecord) -> WriteOff {
    let day = if lease.day == 0 { state.ledger.today } else { lease.day };
    WriteOff { day, notional: lease.notional, had_claims: !lease.claims.is_empty() }
}

pub fn settle(state: &mut State, now: Now, fence: Fence, report: Report, reported: bool, out: &mut Effects) {
    let said = report.said.clone().unwrap_or_default();
    let mut verdict = judge(state, now, &state.leases[fence], &report, &said, reported);
    let (id, lane, ending) = (state.leases[fence].batch(), state.leases[fence].record.lane, verdict.attempt.ending());
    let mut forced = None;
    // This comes before any other write, since the new lanes take transactions of their own.
    if !verdict.void && grow::changes_the_graph(ending, &said) {
        match grow::grown(state, &state.batches[&id], lane, ending, &said, now.wall) {
            Ok(plan) => submit::replace_plan(state, now, id, Some(plan), out),
            Err(cause) => {
                verdict.attempt.detail = clip(&cause, limits::DETAIL_BYTES).into_owned();
                forced = Some(LaneState::Failed);
            }
        }
    }
    trace::written_off(state, (&state.batches[&id], lane), &verdict.attempt, out);
    *state.totals.endings.entry(ending.word()).or_default() += 1;
    state.totals.cache_hits += u64::from(verdict.attempt.origin().is_some());
    landing::note(state.batch_mut(id), now, &report, out);
    red_base::observe(state, now, (id, lane), &report, out);
    let lease = state.leases.remove(fence);
    out.delete(Key::Lease(fence));
    workers::relist(state, &lease.worker);
    sandboxes::released(state, fence);
    state.ledger.book(&lease.record, verdict.attempt.cost.unwrap_or_default(), out);
    state.prefixes.ended(&lease.record, now.wall);
    let ended_at = Wall(verdict.attempt.ended_at);
    accounts::learn(
        state,
        now,
        &Lesson {
            lease: &lease.record,
            ending,
            ended_at,
            said: &said,
            deferral: verdict.deferral.clone(),
            billed: report.billed,
        },
        out,
    );
    if !verdict.void {
        health::observe(state, now, &lease, ending, out);
    }
    move_lane(state, now, &lease, verdict, (forced, !report.unstarted), out);
}

fn move_lane(
    state: &mut State,
    now: Now,
    lease: &Lease,
    Verdict { attempt, deferral, output, change, void }: Verdict,
    (forced, probed): (Option<LaneState>, bool),
    out: &mut Effects,
) {
    state.worth_a_pass = true;
    let (batch, lane) = (state.batches.get_mut(&lease.batch()).expect("it had a lease"), lease.record.lane);
    let (mut record, ending) = (batch.lane(lane).draft(&batch.header), attempt.ending());
    let retries = if matches!(ending, Ending::Failed | Ending::TimedOut) { batch.plan.spec(lane).retries } else { 0 };
    let ended = Ended {
        ending,
        deferral: deferral.as_ref(),
        lease: &lease.record,
        retries,
        nudges: batch.header.nudges,
        now: now.wall,
    };
    let outcome = if void { None } else { forced.or_else(|| next_step(&mut record, &ended, &state.fleet.settings)) };
    if let Some(outcome) = outcome {
        record.set_outcome(outcome);
        record.not_before = 0;
    }
    let words = [ending.word(), &attempt.code, &attempt.detail].into_iter().filter(|words| !words.is_empty());
    let warning = matches!(ending, Ending::Lost | Ending::Error);
    out.note(Note { warning, ..lease.note(batch, words.collect::<Vec<_>>().join(": ")) });
    if record.attempts.len() == KEPT_ATTEMPTS {
        record.attempts.remove(0);
    }
    record.probed |= probed;
    record.output = output;
    match (change, &mut record.change) {
        (Some(change), kept) => *kept = Some(change),
        // This attempt has ended for another cause, which no approval would mend.
        (None, Some(kept)) if kept.state() == ChangeState::Held => kept.set_state(ChangeState::Open),
        (None, _) => {}
    }
    record.cost = (record.cost.unwrap_or_default() + attempt.cost.unwrap_or_default()).if_any();
    record.attempts.reserve_exact(1);
    record.attempts.push(attempt);
    batch.save_lane(lane, record, now, out);
    batch.set_lease(lane, None, now.wall);
}
