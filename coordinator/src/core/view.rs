//! What clients see of a lane and of a batch.

use std::collections::{BTreeMap, BTreeSet};

use laneway_model::money::Usd;
use laneway_model::reason::Reason;
use laneway_model::states::{Counts, Word, is_failure};
use laneway_model::time::{Now, Wall};
use laneway_proto::{
    BatchRecord, BatchSettings, BatchState, BatchView, Cost, Ending, LaneState, LaneView, StopCause, Waiting,
};

use super::batch::{Batch, Parking};
use super::directory::full_name;
use super::history::Folded;
use super::lane::{Phase, Standing};
use super::leases::Lease;
use super::{State, breaker, drift, ledger, place, red_base, sandboxes};
use crate::store::keys::Scope;

pub fn lane(state: &State, batch: &Batch, lane: u32, now: Now) -> LaneView {
    let this = batch.lane(lane);
    let lease = this.lease.map(|tenancy| &state.leases[tenancy.fence]);
    let running = lease.filter(|_| this.phase != Phase::Starting).map(|lease| lease.attempt(batch));
    let mut cost = this.cost() + running.as_ref().and_then(|attempt| attempt.cost).unwrap_or_default();
    let mut attempts: Vec<_> = this.attempts().iter().cloned().chain(running).collect();
    for (sandbox, used) in state.sandboxes.running_costs(batch.id(), now.wall).filter(|(it, _)| it.lane == lane) {
        let attempt = attempts.iter_mut().find(|attempt| attempt.fence == sandbox.fence);
        attempt.into_iter().for_each(|attempt| attempt.cost = Some(attempt.cost.unwrap_or_default() + used));
        cost = cost + used;
    }
    let spec = batch.plan.spec(lane);
    LaneView {
        id: batch.plan.lane(lane).id.to_string(),
        title: spec.title,
        issue: spec.issue,
        state: batch.state_of(lane).unwrap_or(LaneState::Cancelled).into(),
        reason: reason(state, batch, lane, now).as_ref().map(Reason::to_wire),
        detail: detail(batch, lane, lease),
        attempts,
        cost: cost.if_any(),
        reserved: lease.map_or(0, |lease| lease.open().0),
        doing: lease.and_then(|lease| lease.activity.as_ref()).map(|it| it.doing.clone()).unwrap_or_default(),
        output: this.record.as_ref().map(|record| record.output.clone()).unwrap_or_default(),
        change: this.change().cloned().map(Box::new),
        ..LaneView::default()
    }
}

fn detail(batch: &Batch, lane: u32, lease: Option<&Lease>) -> String {
    let last = batch.lane(lane).attempts().last();
    match (batch.lane(lane).phase, last, lease) {
        (Phase::Skipped, ..) => skip_cause(batch, lane),
        (Phase::Withdrawn, ..) => "the batch was cancelled".into(),
        (Phase::Ended(LaneState::Cancelled), ..) => String::new(),
        (Phase::Ended(_), Some(last), _) if last.ending() == Ending::Deferred => {
            let words = [&format!("deferred too often ({})", last.code), &last.detail];
            words.map(String::as_str).join(": ").trim_end_matches(": ").into()
        }
        (Phase::Ended(_) | Phase::Held | Phase::Split(_), Some(last), _) => last.detail.clone(),
        (Phase::Running, _, Some(lease)) if lease.stop_cause(batch) != StopCause::None => "stopping".into(),
        (Phase::Running, _, Some(lease)) if lease.asked() > Usd::ZERO => {
            format!("waits to spend {}, which other lanes have reserved", lease.open() + lease.asked())
        }
        _ => String::new(),
    }
}

/// Every lane that waits or is parked has one.
pub fn reason(state: &State, batch: &Batch, lane: u32, now: Now) -> Option<Reason> {
    let this = batch.lane(lane);
    Some(match this.phase {
        Phase::Ready { line, .. } => place::admit(state, batch, line, now).err().unwrap_or(Reason::Queued),
        Phase::Blocked => {
            let need = first_need(batch, lane, |standing| standing == Standing::Open)?;
            let (on, state) = (batch.plan.lane(need).id.clone(), batch.state_of(need)?.word());
            if batch.held.contains(&need) {
                return Some(Reason::ParentUnmerged { batch: batch.name.clone(), parent: on, is_held: true });
            }
            Reason::Dependency { on, state, others: this.needs_with(Standing::Open) - 1 }
        }
        Phase::Delayed(until) => match this.attempts().last().filter(|last| last.ending() == Ending::Deferred) {
            Some(last) => Reason::Deferred { attempt: last.number, code: last.code.as_str().into(), until },
            None => Reason::RetryDelay { attempt: this.next_number() - 1, until },
        },
        Phase::Parked => parking(state, batch)?,
        Phase::Capped if this.is_stalled(&batch.header) => match &*this.facts(&batch.header)?.unmerged_parent {
            "" => Reason::AgentBudget { batch: batch.name.clone() },
            parent => Reason::ParentUnmerged { batch: batch.name.clone(), parent: parent.into(), is_held: false },
        },
        Phase::Capped => {
            let wants = Usd(this.facts(&batch.header).map_or(0, |facts| facts.wants));
            ledger::lane_shortfall(batch, lane, this.spent(), wants)
        }
        Phase::Starting => sandboxes::starting(state, this.lease?.fence)?,
        Phase::Drifted => drift::reason(batch, lane)?,
        Phase::BehindRedBase => red_base::reason(batch, lane)?,
        Phase::Overdue => Reason::WorkerLost {
            worker: state.leases[this.lease?.fence].worker.clone(),
            batch: batch.name.clone(),
            lane: batch.plan.lane(lane).id.clone(),
        },
        Phase::Absent
        | Phase::Running
        | Phase::Held
        | Phase::Ended(_)
        | Phase::Split(_)
        | Phase::Skipped
        | Phase::Withdrawn => {
            return None;
        }
    })
}

fn parking(state: &State, batch: &Batch) -> Option<Reason> {
    let name = batch.name.clone();
    Some(match batch.parking? {
        Parking::AllPaused => Reason::AllPaused,
        Parking::OwnerPaused => Reason::OwnerPaused { owner: batch.owner().into() },
        Parking::OwnerGone => Reason::OwnerGone { owner: batch.owner().into(), batch: name },
        Parking::Paused => Reason::Paused { batch: name, file: batch.header.origin.as_str().into() },
        Parking::Deadline => Reason::Deadline { batch: name, at: Wall(batch.settings().deadline) },
        Parking::Breaker => {
            let (errors, within) = breaker::limit(batch, &state.fleet.settings);
            Reason::Breaker { batch: name, errors, within }
        }
    })
}

/// In place of a lane that was split, the part that is the cause.
fn first_need(batch: &Batch, mut lane: u32, wanted: impl Fn(Standing) -> bool) -> Option<u32> {
    let standing = |need: u32| batch.lane(need).phase.standing(batch.after_failure());
    loop {
        lane = batch.plan.needs.of(lane).iter().copied().find(|&need| wanted(standing(need)))?;
        if !matches!(batch.lane(lane).phase, Phase::Split(_)) {
            return Some(lane);
        }
    }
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
    let wire = |(reason, lanes, parked): (Reason, u32, bool)| Waiting { reason: Some(reason.to_wire()), lanes, parked };
    let used = state.sandboxes.running_costs(batch.id(), now.wall).fold(Cost::default(), |sum, (_, used)| sum + used);
    BatchView {
        sandbox_cap: batch.header.sandbox_cap.clone(),
        batch: batch.name.to_string(),
        state: batch.state().into(),
        counts: batch.counts().to_wire(),
        submitted_at: batch.header.submitted_at,
        finished_at: batch.finished_at().map_or(0, |at| at.0),
        left_us: time_left(state, batch, now),
        waiting: waiting(state, batch, now).into_iter().map(wire).collect(),
        origin: batch.header.origin.clone(),
        id: batch.header.id,
        now: now.wall.0,
        settings: shown_settings(&batch.header),
        cost: (ledger::batch_cost(state, batch) + used).if_any(),
        reserved: state.leases.held.get(Scope::Batch(batch.id())).open.0.saturating_sub(used.sandbox),
        waited_us: batch.header.waited_us.clone(),
        flags: batch.header.flags.clone(),
        cached: batch.cached,
        trace_id: batch.header.uid.clone(),
    }
}

/// Whoever has the `notify` URL can post to it.
fn shown_settings(header: &BatchRecord) -> Option<BatchSettings> {
    header.settings.clone().map(|settings| BatchSettings { notify: None, ..settings })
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
        settings: shown_settings(folded.header()),
        cost: folded.record.cost,
        cached: folded.record.cached,
        trace_id: folded.header().uid.clone(),
        waited_us: folded.header().waited_us.clone(),
        flags: folded.header().flags.clone(),
        sandbox_cap: folded.header().sandbox_cap.clone(),
        ..BatchView::default()
    }
}

/// For each reason code: the reason of the first lane that has it, how many do, and whether they are parked.
pub fn waiting(state: &State, batch: &Batch, now: Now) -> Vec<(Reason, u32, bool)> {
    let ready = batch.queue.heads().map(|rank| (rank.lane, batch.queue.len(rank.line)));
    let delayed = batch.delayed.first().map(|&(_, lane)| (lane, batch.delayed.len() as u32));
    let capped = [&batch.capped, &batch.drifted, &batch.behind_red_base]
        .into_iter()
        .filter_map(|all| Some((*all.first()?, all.len() as u32)));
    let overdue = batch.leased.iter().filter(|&&lane| batch.lane(lane).phase != Phase::Running).map(|&lane| (lane, 1));
    let sampled = ready.chain(delayed).chain(capped).chain(overdue).filter_map(|(lane, lanes)| {
        Some((reason(state, batch, lane, now)?, lanes, batch.state_of(lane) == Some(LaneState::Parked)))
    });
    let parked = parking(state, batch).map(|reason| (reason, batch.counts()[LaneState::Parked], true));
    let behind_held = behind_held(batch);
    let for_approval = behind_held.iter().find_map(|&lane| reason(state, batch, lane, now));
    let for_approval = for_approval.map(|reason| (reason, behind_held.len() as u32, false));
    let blocked = (Reason::Dependencies, batch.blocked - behind_held.len() as u32, false);
    let all = sampled.chain(parked).chain(for_approval).chain([blocked]);
    let mut by_code = BTreeMap::new();
    for (reason, lanes, parked) in all.filter(|(_, lanes, _)| *lanes > 0) {
        by_code.entry((reason.code().word(), parked)).or_insert((reason, 0, parked)).1 += lanes;
    }
    let mut waiting: Vec<_> = by_code.into_values().collect();
    waiting.sort_by_key(|(_, lanes, _)| std::cmp::Reverse(*lanes));
    waiting
}

/// The lanes whose reason is a held change that they need.
fn behind_held(batch: &Batch) -> BTreeSet<u32> {
    let is_behind = |&lane: &u32| {
        let need = || first_need(batch, lane, |standing| standing == Standing::Open);
        batch.lane(lane).phase == Phase::Blocked && need().is_some_and(|need| batch.held.contains(&need))
    };
    batch.held.iter().flat_map(|&held| batch.plan.dependents.of(held)).copied().filter(is_behind).collect()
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
