//! Answers to questions, a page at a time, so that none holds the core for long or outgrows a message.

use std::collections::BTreeSet;
use std::sync::Arc;

use laneway_model::ids::{BatchId, Fence};
use laneway_model::limits::PAGE_BYTES;
use laneway_model::states::{LANE_STATES, is_failure};
use laneway_model::time::Now;
use laneway_proto as wire;
use laneway_proto::{Capacity, LanesRequest, LeaseView, StopCause, WorkerView};
use prost::Message;

use super::directory::settings_of;
use super::history::Shelf;
use super::lane::Phase;
use super::{Answer, Asker, Refusal, State, health, place, sandboxes, view};

const NEEDS_NAMED: usize = 100;

/// Takes numbered items until a page is full, and gives the number of the first one left over.
pub fn page<T: Message>(items: impl Iterator<Item = (u64, T)>, limit: usize) -> (Vec<T>, Option<u64>) {
    let (mut page, mut bytes) = (Vec::new(), 0);
    for (number, item) in items {
        if bytes >= PAGE_BYTES || page.len() >= limit {
            return (page, Some(number));
        }
        bytes += item.encoded_len() + 32;
        page.push(item);
    }
    (page, None)
}

pub fn batches(state: &State, now: Now, asker: &Asker, request: wire::ListRequest) -> wire::Batches {
    let from = BatchId(request.page);
    let stored = state.batches.range(from..).filter(|(_, batch)| !matches!(batch.shelf, Shelf::Purging { .. }));
    let folded = state.history.range(from..).filter(|(_, folded)| folded.purging.is_none());
    let is_visible = |id: &BatchId| asker.may_see(&settings_of(state.header(*id)).owner);
    let most = if request.latest == 0 { usize::MAX } else { request.latest as usize };
    let unfinished =
        stored.clone().filter(|(_, batch)| batch.finished_at().is_none()).map(|(id, _)| *id).filter(is_visible);
    let ids: BTreeSet<BatchId> = unfinished
        .chain(stored.rev().map(|(id, _)| *id).filter(is_visible).take(most))
        .chain(folded.rev().map(|(id, _)| *id).filter(is_visible).take(most))
        .collect();
    let view = |id| match state.batches.get(&id) {
        Some(batch) => view::batch(state, batch, now),
        None => view::folded(&state.history[&id], now),
    };
    let (batches, next) = page(ids.into_iter().map(|id| (id.0, view(id))), usize::MAX);
    wire::Batches { batches, next: next.unwrap_or(0) }
}

pub fn lanes(state: &State, now: Now, asker: &Asker, request: &LanesRequest) -> Result<Answer, Refusal> {
    let batch = state.find(asker, &request.batch)?;
    let range = match request.lane.as_str() {
        "" => request.page.try_into().unwrap_or(u32::MAX)..batch.plan.all().end,
        id => batch.find(id).map(|lane| lane..lane + 1)?,
    };
    let asked_for = |state: wire::LaneState| request.states.is_empty() || request.states.contains(&state.into());
    // The batch lists the few that run or have failed, which saves a look at a million that wait.
    let only =
        |kind: fn(wire::LaneState) -> bool| LANE_STATES.into_iter().all(|state| kind(state) || !asked_for(state));
    let candidates: Box<dyn Iterator<Item = u32>> = match range.is_empty() {
        false if only(|state| state == wire::LaneState::Running) => Box::new(batch.leased.range(range).copied()),
        false if only(is_failure) => Box::new(batch.failed.range(range).copied()),
        _ => Box::new(range),
    };
    let wanted = candidates
        .filter(|&lane| batch.state_of(lane).is_some_and(asked_for))
        .take(batch.counts().those(asked_for) as usize);
    let limit = if request.limit == 0 { usize::MAX } else { request.limit as usize };
    let view = |lane| match request.lane.as_str() {
        "" => view::lane(state, batch, lane, now),
        _ => wire::LaneView {
            needs: batch
                .plan
                .needs
                .of(lane)
                .iter()
                .take(NEEDS_NAMED)
                .map(|&need| batch.plan.lane(need).id.to_string())
                .collect(),
            is_an_agent: batch.plan.shape(lane).agent.is_some(),
            ..view::lane(state, batch, lane, now)
        },
    };
    let (lanes, next) = page(wanted.map(|lane| (lane.into(), view(lane))), limit);
    let lanes = wire::Lanes { batch: Some(view::batch(state, batch, now)), lanes, next: next.unwrap_or(0) };
    Ok(Answer::Lanes(lanes.into(), batch.header.uid.clone()))
}

/// Those that are connected or lately were, that hold a lease, or that are marked as drained.
pub fn worker_names(state: &State) -> BTreeSet<Arc<str>> {
    state.workers.by_name.keys().chain(state.leases.holders()).chain(state.drains.keys()).cloned().collect()
}

pub fn workers(state: &State) -> wire::Workers {
    wire::Workers { workers: worker_names(state).iter().map(|name| worker(state, name)).collect() }
}

pub fn worker_state(state: &State, name: &str) -> &'static str {
    let (known, used) = (state.workers.by_name.get(name), state.leases.usage(name));
    match known.filter(|worker| worker.session.is_some()) {
        _ if state.sandboxes.has_name(name) || known.is_some_and(|worker| worker.is_a_sandbox) => "sandbox",
        None => "unreachable",
        Some(worker) if place::is_draining(state, worker) && used.slots() > 0 => "draining",
        Some(worker) if place::is_draining(state, worker) => "drained",
        Some(_) if health::is_sick(state, name) => "sick",
        Some(worker) if worker.pulse.short_of_memory => "short_of_memory",
        Some(_) => "ready",
    }
}

pub fn worker(state: &State, name: &str) -> WorkerView {
    let (known, used) = (state.workers.by_name.get(name), state.leases.usage(name));
    WorkerView {
        name: name.into(),
        state: worker_state(state, name).into(),
        capacity: known.map(|worker| worker.capacity),
        used: Some(Capacity { slots: used.slots(), cpus: used.cpus, memory: used.memory }),
        labels: known.map(|worker| worker.labels.clone()).unwrap_or_default(),
        offers: known.map(|worker| worker.offers.clone()).unwrap_or_default(),
        local: known.is_some_and(|worker| worker.local.is_some()),
        host: known.map(|worker| worker.machine.clone()).unwrap_or_default(),
    }
}

pub fn leases(state: &State, now: Now, asker: &Asker, from: u64) -> wire::Leases {
    let views = state.leases.from(Fence(from)).filter(|lease| asker.may_see(&lease.record.owner)).map(|lease| {
        let batch = &state.batches[&lease.batch()];
        let lane = batch.lane(lease.record.lane);
        let word = match lease.stop_cause(batch) {
            _ if lane.phase == Phase::Overdue => "overdue",
            _ if lane.phase == Phase::Starting => "starting",
            StopCause::None => "running",
            StopCause::Cancelled
            | StopCause::Paused
            | StopCause::Drained
            | StopCause::Budget
            | StopCause::Minutes
            | StopCause::Expiry => "stopping",
        };
        let on_a_clock = !lease.is_local() && lane.phase == Phase::Running;
        let view = LeaseView {
            fence: lease.record.fence,
            batch: batch.name.to_string(),
            lane: batch.plan.lane(lease.record.lane).id.to_string(),
            attempt: lane.next_number(),
            worker: lease.record.worker.clone(),
            started_at: lease.record.started_at,
            expires_at: if on_a_clock { (now.wall + (lease.expires - now.boot)).0 } else { 0 },
            state: word.into(),
            account: lease.record.account.clone(),
            spent: if lease.record.notional { 0 } else { lease.record.spent },
            reserved: lease.open().0,
        };
        (view.fence, view)
    });
    let (leases, next) = page(views, usize::MAX);
    wire::Leases { leases, next: next.unwrap_or(0) }
}

pub fn sandboxes(state: &State, now: Now, asker: &Asker, from: u64) -> wire::Sandboxes {
    let visible = state.sandboxes.all.range(Fence(from)..).filter(|(_, sandbox)| asker.may_see(&sandbox.record.owner));
    let (sandboxes, next) =
        page(visible.map(|(fence, sandbox)| (fence.0, sandboxes::view(state, sandbox, now))), usize::MAX);
    wire::Sandboxes { sandboxes, next: next.unwrap_or(0) }
}
