//! What clients see of a lane and of a batch.

use std::collections::BTreeMap;

use laneway_proto::{Attempt, BatchState, BatchView, LaneState, LaneView, StopCause, Waiting};
use laneway_shared::reason::Reason;
use laneway_shared::states::{Counts, Word, is_failure};
use laneway_shared::time::{Now, Wall};

use super::batch::Batch;
use super::history::Folded;
use super::lane::{Phase, Standing};
use super::state::full_name;
use super::{State, place};

/// A batch's summary looks at this many shapes at most.
const SHAPES_SHOWN: usize = 200;

pub fn lane(state: &State, batch: &Batch, lane: u32, now: Now) -> LaneView {
    let this = batch.lane(lane);
    let mut attempts = this.attempts().to_vec();
    let lease = this.lease.map(|tenancy| &state.leases[tenancy.fence]);
    attempts.extend(lease.map(|lease| Attempt {
        number: this.next_number(),
        fence: lease.record.fence,
        worker: lease.record.worker.clone(),
        started_at: lease.record.started_at,
        oversized: lease.record.oversized,
        ..Attempt::default()
    }));
    let detail = match this.phase {
        Phase::Skipped => skip_cause(batch, lane),
        Phase::Withdrawn => "the batch was cancelled".into(),
        Phase::Ended(LaneState::Cancelled) => String::new(),
        Phase::Ended(_) => attempts.last().map(|attempt| attempt.detail.clone()).unwrap_or_default(),
        Phase::Running if lease.is_some_and(|lease| lease.stop_cause(batch) != StopCause::None) => "stopping".into(),
        Phase::Running | Phase::Absent | Phase::Blocked | Phase::Delayed(_) => String::new(),
        Phase::Ready { .. } | Phase::Parked | Phase::Overdue => String::new(),
    };
    LaneView {
        id: batch.plan.lane(lane).id.to_string(),
        title: batch.plan.spec(lane).title,
        state: this.phase.state().unwrap_or(LaneState::Cancelled).into(),
        reason: reason(state, batch, lane, now).as_ref().map(Reason::to_wire),
        detail,
        attempts,
    }
}

/// Every lane that waits or is parked has one.
pub fn reason(state: &State, batch: &Batch, lane: u32, now: Now) -> Option<Reason> {
    let this = batch.lane(lane);
    Some(match this.phase {
        Phase::Ready { .. } => place::admit(state, batch, lane, now).err().unwrap_or(Reason::Queued),
        Phase::Blocked => {
            let need = first_need(batch, lane, |standing| standing == Standing::Open)?;
            let (on, state) = (batch.plan.lane(need).id.clone(), batch.lane(need).phase.state()?.word());
            Reason::Dependency { on, state, others: this.needs_with(Standing::Open) - 1 }
        }
        Phase::Delayed(until) => Reason::RetryDelay { attempt: this.next_number() - 1, until },
        Phase::Parked => Reason::Paused { file: batch.header.origin.as_str().into() },
        Phase::Overdue => Reason::WorkerLost {
            worker: state.leases[this.lease?.fence].worker.clone(),
            batch: batch.name.clone(),
            lane: batch.plan.lane(lane).id.clone(),
        },
        Phase::Absent | Phase::Running | Phase::Ended(_) | Phase::Skipped | Phase::Withdrawn => return None,
    })
}

fn first_need(batch: &Batch, lane: u32, wanted: impl Fn(Standing) -> bool) -> Option<u32> {
    let standing = |need: u32| batch.lane(need).phase.standing(batch.after_failure());
    batch.plan.needs.of(lane).iter().copied().find(|&need| wanted(standing(need)))
}

pub fn skip_cause(batch: &Batch, lane: u32) -> String {
    let Some(need) = first_need(batch, lane, |standing| matches!(standing, Standing::Broken | Standing::Withdrawn))
    else {
        let failed = batch.failed.first().map_or("a lane", |&failed| &batch.plan.lane(failed).id);
        return format!("`{failed}` failed, and the batch has `continue: never`");
    };
    let what = match batch.lane(need).phase.state() {
        Some(LaneState::NeedsHuman) => "needs a person".into(),
        Some(state) if is_failure(state) => state.word().into(),
        state => format!("was {}", state.unwrap_or(LaneState::Cancelled).word()),
    };
    format!("needs `{}`, which {what}", batch.plan.lane(need).id)
}

pub fn batch(state: &State, batch: &Batch, now: Now) -> BatchView {
    BatchView {
        batch: batch.name.to_string(),
        state: batch.state().into(),
        counts: batch.counts.to_wire(),
        submitted_at: batch.header.submitted_at,
        finished_at: batch.finished_at().map_or(0, |at| at.0),
        left_us: time_left(state, batch, now),
        waiting: waiting(state, batch, now),
        origin: batch.header.origin.clone(),
        id: batch.header.id,
        now: now.wall.0,
    }
}

pub fn folded(folded: &Folded, now: Now) -> BatchView {
    BatchView {
        batch: full_name(folded.header()),
        state: BatchState::Finished.into(),
        counts: Counts::from_wire(&folded.record.counts).to_wire(),
        submitted_at: folded.header().submitted_at,
        finished_at: folded.record.finished_at,
        origin: folded.header().origin.clone(),
        id: folded.header().id,
        now: now.wall.0,
        ..BatchView::default()
    }
}

/// One line for each reason code, with the message of the first lane that has it.
fn waiting(state: &State, batch: &Batch, now: Now) -> Vec<Waiting> {
    let ready = batch.queue.heads().take(SHAPES_SHOWN);
    let ready = ready.map(|rank| (rank.lane, batch.queue.len(batch.plan.lane(rank.lane).shape)));
    let delayed = batch.delayed.first().map(|&(_, lane)| (lane, batch.delayed.len() as u32));
    let overdue = batch.leased.iter().filter(|&&lane| batch.lane(lane).phase == Phase::Overdue).map(|&lane| (lane, 1));
    let sampled = ready.chain(delayed).chain(overdue);
    let sampled = sampled.filter_map(|(lane, lanes)| Some((reason(state, batch, lane, now)?, lanes)));
    let parked = (Reason::Paused { file: batch.header.origin.as_str().into() }, batch.counts[LaneState::Parked]);
    let mut by_code = BTreeMap::new();
    for (reason, lanes) in sampled.chain([parked, (Reason::Dependencies, batch.blocked)]).filter(|(_, n)| *n > 0) {
        by_code.entry(reason.code()).or_insert_with(|| Waiting { reason: Some(reason.to_wire()), lanes: 0 }).lanes +=
            lanes;
    }
    let mut waiting: Vec<Waiting> = by_code.into_values().collect();
    waiting.sort_by_key(|waiting| std::cmp::Reverse(waiting.lanes));
    waiting
}

/// The longer of the longest chain and the work spread over the lanes now running, scaled by how estimates have held.
fn time_left(state: &State, batch: &Batch, now: Now) -> Option<u64> {
    let scale = match batch.pace.expected {
        0 => batch.plan.has_estimates.then_some(1.0)?,
        expected => batch.pace.took as f64 / expected as f64,
    };
    let (mut work, mut chain) = (batch.pace.cost_left as f64 * scale, 0f64);
    for &lane in &batch.leased {
        let started = Wall(state.leases[batch.lane(lane).lease?.fence].record.started_at);
        let done = ((now.wall - started).as_micros() as f64).min(batch.plan.lane(lane).cost as f64 * scale);
        work -= done;
        chain = chain.max(batch.plan.lane(lane).path as f64 * scale - done);
    }
    (!batch.leased.is_empty()).then(|| chain.max(work / batch.leased.len() as f64) as u64)
}
