//! What becomes of a lane after each kind of ending.

use std::time::Duration;

use laneway_model::lane::Role;
use laneway_model::limits::REFUSED_HOSTS;
use laneway_model::settings::Settings;
use laneway_model::time::Wall;
use laneway_proto::{ChangeState, Ending, LaneRecord, LaneState, OnLost, ReviewStanding};

use crate::rules::deferral::{self, Wait};
use crate::rules::verdict::Verdict;
use crate::rules::{escalation, replies, reviews};
use crate::state::{AttemptResult, Batch, Lease, Outcome, State};

/// With `limits::DETAIL_BYTES`, this keeps a lane's record within one value of etcd.
const KEPT_ATTEMPTS: usize = 200;

/// The lane's record after this attempt. `is_refused` is true if the attempt asked for lanes that
/// cannot be added, which fails the lane.
pub fn record_after(state: &State, verdict: &Verdict, is_refused: bool, now: Wall) -> LaneRecord {
    let batch = state.batch(verdict.lease.batch);
    let mut record = batch.draft(verdict.lease.lane);

    match verdict.lease.role {
        Role::Author { .. } => after_an_author(state, verdict, is_refused, &mut record, now),
        Role::Reviewer(_) => after_a_reviewer(state, verdict, &mut record, now),
    }

    for host in &verdict.result.refused_hosts {
        if record.refused_hosts.len() < REFUSED_HOSTS && !record.refused_hosts.contains(host) {
            record.refused_hosts.push(host.clone());
        }
    }
    record.cost =
        (record.cost.unwrap_or_default() + verdict.attempt.cost.unwrap_or_default()).if_any();

    if record.attempts.len() == KEPT_ATTEMPTS {
        record.attempts.remove(0);
    }
    record.attempts.reserve_exact(1);
    record.attempts.push(verdict.attempt.clone());
    record
}

fn after_an_author(
    state: &State,
    verdict: &Verdict,
    is_refused: bool,
    record: &mut LaneRecord,
    now: Wall,
) {
    let (batch, lane) = (state.batch(verdict.lease.batch), verdict.lease.lane);
    let result = &verdict.result;
    let was_sent_back = reviews::standing(state, batch, lane, record) == ReviewStanding::SentBack;

    let final_state = if verdict.is_void {
        None
    } else if is_refused {
        Some(LaneState::Failed)
    } else {
        count_ending(record, batch, verdict, state.settings(), now)
    };
    if let Some(final_state) = final_state {
        record.set_outcome(final_state);
        record.not_before = 0;
    }

    // An attempt that only brings a branch up to date, or lands what was reviewed, gives no answer of
    // its own.
    let was_handed_on = record.ejection.is_some()
        || batch.lane(lane).is_in_review()
        || record.change.as_ref().is_some_and(|it| it.approved);
    if !was_handed_on || !result.output.is_empty() {
        record.output.clone_from(&result.output);
    }
    take_change(record, result);

    // Its follow-ups have not been added, so the work has yet to be finished.
    let has_follow_ups =
        matches!(&result.outcome, Outcome::Succeeded { follow_ups } if !follow_ups.is_empty());
    if let Some(change) = &mut record.change
        && result.asks_for_review()
        && has_follow_ups
        && (is_refused || verdict.is_void)
    {
        change.set_state(ChangeState::Open);
    }

    let has_had_its_say = result.asks_a_question
        || matches!(
            result.outcome,
            Outcome::Succeeded { .. }
                | Outcome::NotNeeded
                | Outcome::Blocked { .. }
                | Outcome::Split { .. }
        );
    if has_had_its_say && !verdict.is_void {
        replies::mark_heard(record, &verdict.attempt);
        replies::carry_over_messages(record, batch.lane(lane), result.heard);
        record.handover = None;
    }
    record.probed |= result.has_started;

    if final_state.is_some() || result.asks_for_review() {
        record.ejection = None;
    }
    if result.asks_for_review() {
        record.review_turns += u32::from(was_sent_back);
        escalation::forget_accidents(record);
        reviews::escalate_if_spent(state, batch, lane, record);
    }
}

fn take_change(record: &mut LaneRecord, result: &AttemptResult) {
    match (&result.change, &mut record.change) {
        (Some(change), _) => reviews::take_change(record, change.clone()),
        // This attempt has ended for another cause, which no approval would mend.
        (None, Some(kept)) if kept.state() == ChangeState::Held => {
            kept.set_state(ChangeState::Open)
        }
        (None, _) => {}
    }

    // The change is queued only if the caller then finds it a place.
    if let Some(change) = record
        .change
        .as_mut()
        .filter(|it| it.state() == ChangeState::Queued)
    {
        change.set_state(ChangeState::Open);
    }
}

/// A reviewer is tried again as any attempt is, but what would end a lane ends only its review.
fn after_a_reviewer(state: &State, verdict: &Verdict, record: &mut LaneRecord, now: Wall) {
    let (batch, lane) = (state.batch(verdict.lease.batch), verdict.lease.lane);
    let result = &verdict.result;
    replies::pass_over(record, &verdict.attempt);

    let is_over = match result.outcome {
        // A verdict that has been paid for is kept, even if its lane was cancelled meanwhile.
        Outcome::Succeeded { .. } => true,
        _ if verdict.is_void => false,
        Outcome::Failed | Outcome::TimedOut => true,
        Outcome::NotNeeded
        | Outcome::NeedsHuman
        | Outcome::Split { .. }
        | Outcome::Blocked { .. }
        | Outcome::Deferred(_)
        | Outcome::Error
        | Outcome::Lost
        | Outcome::Stopped => count_ending(record, batch, verdict, state.settings(), now).is_some(),
    };
    if is_over {
        let review = result
            .review
            .as_deref()
            .filter(|_| verdict.attempt.ending() == Ending::Succeeded);
        reviews::take_review(
            batch,
            (lane, verdict.lease.reviewer_key),
            record,
            &verdict.attempt,
            review,
        );
        record.wants = 0;
        record.not_before = 0;
        escalation::forget_accidents(record);
        reviews::escalate_if_spent(state, batch, lane, record);
    }
}

/// Counts the ending in the record, and returns the lane's final state. With `None` the lane goes
/// back into the queue.
fn count_ending(
    record: &mut LaneRecord,
    batch: &Batch,
    verdict: &Verdict,
    settings: &Settings,
    now: Wall,
) -> Option<LaneState> {
    let lease = &verdict.lease;
    record.wants = lease.wanted.0;
    record.unmerged_parent.clear();
    record.busy.retain(|_, until| Wall(*until) > now);

    match &verdict.result.outcome {
        _ if verdict.has_missed_a_message => None,
        Outcome::Succeeded { .. } if verdict.result.is_handed_on() => None,
        Outcome::Succeeded { .. } => Some(LaneState::Succeeded),
        Outcome::NotNeeded => Some(LaneState::NotNeeded),
        Outcome::NeedsHuman => Some(LaneState::NeedsHuman),
        Outcome::Split { .. } => Some(LaneState::Split),
        Outcome::Failed | Outcome::TimedOut => {
            record.not_before = (now
                + doubled(
                    settings.retry_delay,
                    record.failures,
                    settings.retry_delay_max,
                ))
            .0;
            record.failures += 1;
            let is_spent = record.failures > batch.plan().spec(lease.lane).policy.retries;
            (is_spent && !escalation::hand_over(batch, verdict, record))
                .then_some(LaneState::Failed)
        }
        Outcome::Error => {
            record.errors += 1;
            (record.errors > settings.relaunches).then_some(LaneState::Failed)
        }
        Outcome::Lost => {
            record.losses += 1;
            match lease.on_lost {
                OnLost::Retry => (record.losses > settings.resumes).then_some(LaneState::Failed),
                OnLost::Fail => Some(LaneState::Failed),
                // There is no worker left to wait for, and only a person may repeat this lane's
                // effects.
                OnLost::Wait => Some(LaneState::NeedsHuman),
            }
        }
        Outcome::Blocked { .. } => {
            record.blocks += 1;
            None
        }
        Outcome::Deferred(deferral) => {
            defer(
                record,
                batch,
                lease,
                deferral::wait_for(deferral, verdict, settings),
                settings,
                now,
            );
            (record.deferrals >= settings.deferrals || record.outages >= settings.outages)
                .then_some(LaneState::Failed)
        }
        Outcome::Stopped => None,
    }
}

/// Notes what the lane waits for. Only deferrals that might go on for ever are counted.
fn defer(
    record: &mut LaneRecord,
    batch: &Batch,
    lease: &Lease,
    wait: Wait<'_>,
    settings: &Settings,
    now: Wall,
) {
    let after = |delay: Option<Duration>, times: u32| {
        let usual = doubled(settings.defer_delay, times, settings.defer_delay_max);
        (now + delay.unwrap_or(usual).min(settings.defer_delay_max)).0
    };
    match wait {
        Wait::UsageLimit { until, is_counted } => {
            // An account's hold gates the retry, so that with another account free the lane starts
            // at once.
            if lease.account.is_none() {
                record.not_before = until.0;
            }
            record.deferrals += u32::from(is_counted);
        }
        Wait::Other { delay } => {
            record.not_before = after(delay, record.deferrals);
            record.deferrals += 1;
        }
        Wait::Outage { delay } => {
            record.not_before = after(delay, record.outages);
            record.outages += 1;
        }
        Wait::Resume { unmerged_parent } => {
            record.stalled = Some(batch.header().resume_generation);
            record.unmerged_parent = unmerged_parent.unwrap_or_default().into();
        }
        Wait::RateLimit { until } => record.not_before = until.0,
        Wait::HostBusy { until } => _ = record.busy.insert(lease.worker.to_string(), until.0),
        Wait::Money(wants) => record.wants = wants.0,
        Wait::AccountOut => {}
    }
}

pub fn doubled(first: Duration, times: u32, most: Duration) -> Duration {
    first.saturating_mul(1 << times.min(20)).min(most)
}
