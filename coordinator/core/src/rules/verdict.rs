//! What an attempt's result comes to, in the light of what the leader knows.

use laneway_model::limits;
use laneway_model::money::Usd;
use laneway_model::review::blocking;
use laneway_model::text::clip;
use laneway_model::time::Wall;
use laneway_proto::{AgentRun, Attempt, Cost, OnLost, WriteOff};

use crate::rules::replies;
use crate::state::{
    AgentShape, AttemptResult, Batch, Deferral, DeferralCause, Lease, Outcome, Payer, Spending,
    State, Stop,
};

/// An attempt that has ended.
pub struct Verdict {
    pub lease: Lease,
    /// The result, with the outcome that counts.
    pub result: AttemptResult,
    /// The attempt as its lane's record will keep it.
    pub attempt: Attempt,
    /// True if the ending changes nothing for the lane, which runs again unless it was cancelled.
    pub is_void: bool,
    /// True if some attempt has fetched the batch's repository, so that trouble with the remote is
    /// an outage and no mistake in the URL.
    pub has_fetched: bool,
    /// True if the attempt has come to a good end without the last thing that its agent was told. The lane
    /// then runs again, and its change goes no further before that.
    pub has_missed_a_message: bool,
}

/// Who says how an attempt ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Witness {
    /// Its worker, or the provider of its sandbox.
    Reported,
    /// The leader gave it up, and its worker may yet tell otherwise.
    Presumed,
}

impl Verdict {
    pub fn ended_at(&self) -> Wall {
        Wall(self.attempt.ended_at)
    }
}

pub fn judge(
    state: &State,
    lease: &Lease,
    mut result: AttemptResult,
    witness: Witness,
    now: Wall,
) -> Verdict {
    let batch = state.batch(lease.batch);
    let stop = state.stop_cause(lease);
    if lease.role.is_a_reviewer() {
        result.keep_to_a_review();
    }

    let is_broken_by_sleep = result.has_slept
        && matches!(
            result.outcome,
            Outcome::Failed | Outcome::TimedOut | Outcome::Error
        );
    if is_broken_by_sleep {
        result.outcome = Outcome::Lost;
        result.detail += ", after the machine slept";
    } else if let (Outcome::Stopped, Some(stop)) = (&result.outcome, stop) {
        explain_stop(state, lease, stop, &mut result);
    } else if let (Outcome::Failed, Some(refused)) = (&result.outcome, result.spending.refused) {
        let cause = DeferralCause::Budget(refused);
        result.outcome = Outcome::Deferred(Deferral {
            cause,
            code: "budget".into(),
            retry_at: None,
            retry_in: None,
        });
        result.detail += &format!(", after it was refused {refused}");
    }

    // The worker of a drained attempt knows only that it was stopped, and so does not say that the
    // cost is unknown.
    let was_cut_off = matches!(result.outcome, Outcome::Lost)
        && stop == Some(Stop::Drained)
        && result.has_started;
    result.spending.is_unknown |=
        was_cut_off && result.spending.spent == Usd::ZERO && result.spending.told.is_none();

    // No cancelling takes a merge back.
    let is_cancelled = stop == Some(Stop::Cancelled) && !result.has_merged();
    let has_ended_well = result.asks_a_question
        || matches!(
            result.outcome,
            Outcome::Succeeded { .. } | Outcome::NotNeeded
        );
    let last_message = batch.lane(lease.lane).messages().last();
    Verdict {
        has_missed_a_message: has_ended_well
            && !result.has_merged()
            && last_message.is_some_and(|message| message.id > result.heard),
        attempt: ended_attempt(state, lease, &result, witness, now),
        is_void: is_cancelled || (is_broken_by_sleep && lease.on_lost == OnLost::Retry),
        has_fetched: batch.header().has_fetched || result.base_tip.is_some(),
        lease: lease.clone(),
        result,
    }
}

/// A worker is told to stop an attempt, but not why.
fn explain_stop(state: &State, lease: &Lease, stop: Stop, result: &mut AttemptResult) {
    let (outcome, detail) = match stop {
        Stop::Cancelled | Stop::Paused => return,
        Stop::Drained => (Outcome::Lost, "its worker was drained".into()),
        Stop::Expiry => (
            Outcome::Lost,
            format!(
                "its sandbox was not extended{}",
                state.sandboxes().remark(lease.fence)
            ),
        ),
        Stop::Minutes => (
            Outcome::Stopped,
            "its sandbox could reserve no more minutes".into(),
        ),
        Stop::Budget => (
            Outcome::Stopped,
            "it was waiting for money, and gave its reservation up".into(),
        ),
    };
    result.outcome = outcome;
    result.detail = detail;
}

fn ended_attempt(
    state: &State,
    lease: &Lease,
    result: &AttemptResult,
    witness: Witness,
    now: Wall,
) -> Attempt {
    let mut running = running_attempt(state.batch(lease.batch), lease);
    if let Some(run) = &mut running.run {
        run.repairs = result.repairs;
    }
    let write_off = WriteOff {
        day: lease.booking_day.unwrap_or(state.ledger().today()).0,
        notional: lease.payer.is_a_subscription(),
        had_claims: !lease.claims.held.is_empty(),
    };
    Attempt {
        ending: result.outcome.ending().into(),
        exit_code: result.exit_code,
        ended_at: result
            .took
            .map_or(now, |took| now.min(lease.started_at + took))
            .0,
        detail: clip(&result.detail, limits::DETAIL_BYTES).into_owned(),
        log_bytes: result.log_bytes,
        unreported: witness == Witness::Presumed,
        write_off: (witness == Witness::Presumed).then_some(write_off),
        cost: cost_of(result.spending, lease.payer).if_any(),
        code: if let Outcome::Deferred(deferral) = &result.outcome {
            deferral.code.clone()
        } else {
            String::new()
        },
        phases: result.phases.clone(),
        pr: result.pull_request.unwrap_or_default(),
        landed: result.landed.clone(),
        saved: result.saved.clone(),
        reuse: result.reuse.clone(),
        asks: result.asks_a_question,
        tokens: result.tokens.map(Box::new).or(running.tokens),
        ..running
    }
}

/// The attempt as it stands while it runs.
pub fn running_attempt(batch: &Batch, lease: &Lease) -> Attempt {
    // The calls of an agent on its own login pass no relay, so until it ends there is only its
    // worker's estimate.
    let estimate = Usd(lease
        .activity
        .as_ref()
        .map_or(0, |activity| activity.estimate));
    let payer = match lease.payer {
        Payer::Subscription { spent } => Payer::Subscription {
            spent: spent.max(estimate),
        },
        Payer::Metered { .. } => lease.payer,
    };

    let status = batch.lane(lease.lane);
    let agent = batch
        .plan()
        .shape_in(lease.lane, lease.role)
        .agent
        .as_deref();
    let review = status.change().and_then(|change| change.review.as_deref());
    let is_blocked = review.is_some_and(|review| blocking(review).next().is_some());
    let was_delivered = status.landed().is_some() && !status.is_in_review() && !is_blocked;
    let run = |agent: &AgentShape| AgentRun {
        role: lease.role.to_wire(),
        model: agent.model.clone().unwrap_or_default(),
        repairs: 0,
        answers: was_delivered && replies::unfinished_before(status) > 0,
    };

    Attempt {
        number: batch.lane(lease.lane).next_number(),
        fence: lease.fence.0,
        worker: lease.worker.to_string(),
        started_at: lease.started_at.0,
        oversized: lease.room.is_oversized,
        placed: lease.placed.into(),
        account: lease.account.clone().unwrap_or_default(),
        cost: payer.cost().if_any(),
        agent: agent
            .map(|agent| agent.name.to_string())
            .unwrap_or_default(),
        run: agent.map(run).map(Box::new),
        tokens: lease
            .activity
            .as_ref()
            .and_then(|activity| activity.tokens)
            .map(Box::new),
        ..Attempt::default()
    }
}

/// What an attempt cost, by what it says and by what the leader has booked and reserved for it.
pub fn cost_of(spending: Spending, payer: Payer) -> Cost {
    let spent = spending.spent.max(payer.spent());
    let told = spending.told.unwrap_or_default();
    match payer {
        Payer::Subscription { .. } if spending.is_billed == Some(true) => Cost {
            unmetered: (spent + told).0,
            ..Cost::default()
        },
        Payer::Subscription { .. } => Cost {
            notional: (spent + told).0,
            ..Cost::default()
        },
        Payer::Metered { reserved, .. } => {
            let unexplained = if spending.is_unknown {
                reserved - spent - told
            } else {
                Usd::ZERO
            };
            let cut_off = spending.cut_off.min(spent);
            Cost {
                metered: (spent - cut_off).0,
                unmetered: told.0,
                presumed: (unexplained + cut_off).0,
                ..Cost::default()
            }
        }
    }
}
