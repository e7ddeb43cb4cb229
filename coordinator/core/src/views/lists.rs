//! Lists of batches, lanes, leases and sandboxes. They come a page at a time, so that none holds
//! the core for long or outgrows a message.

use std::collections::BTreeSet;

use laneway_model::ids::{BatchId, Fence, LaneIndex};
use laneway_model::states::{LANE_STATES, is_failure};
use laneway_model::time::Now;
use laneway_model::{if_set, limits};
use laneway_proto as wire;
use laneway_proto::{
    Cursor, LaneState, LanesRequest, LeaseView, ListRequest, Progress, SandboxView,
};
use prost::Message;

use crate::action::{Asker, Refusal};
use crate::state::{Batch, Lease, Phase, Sandbox, State, settings_of};
use crate::views::{batch_view, lane_view};

const RUNNING_SHOWN: usize = 20;

pub struct LanesPage {
    pub lanes: wire::Lanes,
    /// The batch's folder in the blob store.
    pub batch_uid: String,
}

/// Takes numbered items until a page is full, and returns the number of the first item that is left
/// over.
fn page<T: Message>(items: impl Iterator<Item = (u64, T)>, limit: usize) -> (Vec<T>, Option<u64>) {
    let mut page = Vec::new();
    let mut bytes = 0;
    for (number, item) in items {
        if bytes >= limits::PAGE_BYTES || page.len() >= limit {
            return (page, Some(number));
        }
        bytes += item.encoded_len() + 32;
        page.push(item);
    }
    (page, None)
}

fn limit_of(asked: u32) -> usize {
    if_set(asked as usize).unwrap_or(usize::MAX)
}

/// All unfinished batches, and the latest of the others.
pub fn batches(state: &State, now: Now, asker: &Asker, request: &ListRequest) -> wire::Batches {
    let from = BatchId(request.page);
    let is_visible = |id: &BatchId| asker.may_see(&settings_of(state.header(*id)).owner);
    let in_memory = state
        .batches()
        .range(from..)
        .filter(|(id, batch)| !batch.is_being_purged() && is_visible(id));
    let archived = state
        .archived()
        .range(from..)
        .filter(|(id, archived)| !archived.is_gone() && is_visible(id));

    let mut ids: BTreeSet<BatchId> = in_memory
        .clone()
        .filter(|(_, batch)| batch.finished_at().is_none())
        .map(|(id, _)| *id)
        .collect();
    let set_aside = archived
        .clone()
        .filter(|(_, archived)| archived.damage().is_some());
    ids.extend(set_aside.map(|(id, _)| *id));
    ids.extend(
        in_memory
            .rev()
            .map(|(id, _)| *id)
            .take(limit_of(request.latest)),
    );
    ids.extend(
        archived
            .rev()
            .map(|(id, _)| *id)
            .take(limit_of(request.latest)),
    );

    let view = |id| match state.batches().get(&id) {
        Some(batch) => batch_view::of(state, batch, now),
        None => batch_view::of_archived(&state.archived()[&id], now),
    };
    let (batches, next) = page(ids.into_iter().map(|id| (id.0, view(id))), usize::MAX);
    wire::Batches {
        batches,
        next: next.unwrap_or(0),
    }
}

pub fn lanes(
    state: &State,
    now: Now,
    asker: &Asker,
    request: &LanesRequest,
) -> Result<LanesPage, Refusal> {
    let batch = state.find(asker, &request.batch)?;
    let named = if_set(request.lane.as_str())
        .map(|id| batch.find(id))
        .transpose()?;
    let first = LaneIndex(request.page.try_into().unwrap_or(u32::MAX));
    let is_asked_for =
        |state: LaneState| request.states.is_empty() || request.states.contains(&state.into());

    // The batch lists the few lanes that run or have failed, which saves a look at a million that
    // wait.
    let asks_only_for = |kind: fn(LaneState) -> bool| {
        LANE_STATES
            .into_iter()
            .all(|state| kind(state) || !is_asked_for(state))
    };
    let candidates: Box<dyn Iterator<Item = LaneIndex>> = if let Some(lane) = named {
        Box::new(std::iter::once(lane))
    } else if !request.positions.is_empty() {
        let lanes = request.positions.iter().copied().map(LaneIndex);
        Box::new(lanes.filter(move |lane| *lane >= first && batch.plan().contains(*lane)))
    } else if asks_only_for(|state| state == LaneState::Running) {
        Box::new(batch.leased().range(first..).copied())
    } else if asks_only_for(is_failure) {
        let sums = batch.by_phase();
        Box::new(
            sums.failed
                .union(&sums.held)
                .copied()
                .skip_while(move |lane| *lane < first),
        )
    } else {
        Box::new(batch.plan().from(first))
    };
    let is_recent = |&lane: &LaneIndex| {
        let status = batch.lane(lane);
        let is_over = matches!(status.phase(), Phase::Ended(state) if !is_failure(state))
            && !(batch.is_open() && status.has_an_open_pull());
        !is_over || status.last_event().0 >= request.since
    };
    let text = request.matching.as_bytes();
    let has_the_text = |&lane: &LaneIndex| {
        let id = batch.lane_id(lane).as_bytes();
        text.is_empty()
            || id
                .windows(text.len())
                .any(|part| part.eq_ignore_ascii_case(text))
    };
    let matches = if text.is_empty() {
        0
    } else {
        let lanes = batch.plan().all().filter(has_the_text);
        lanes
            .filter(|&lane| batch.state_of(lane).is_some_and(is_asked_for))
            .count() as u32
    };
    let wanted = candidates
        .filter(|&lane| batch.state_of(lane).is_some_and(is_asked_for))
        .filter(is_recent)
        .take(batch.counts().those(is_asked_for) as usize)
        .filter(has_the_text)
        .skip(request.skip as usize);

    let view = |lane| match named {
        Some(_) => lane_view::in_full(state, batch, lane, now),
        None => lane_view::of(state, batch, lane, now),
    };
    let (lanes, next) = page(
        wanted.map(|lane| (lane.0.into(), view(lane))),
        limit_of(request.limit),
    );
    let lanes = wire::Lanes {
        batch: Some(batch_view::of(state, batch, now)),
        lanes,
        next: next.unwrap_or(0),
        matches,
    };
    Ok(LanesPage {
        lanes,
        batch_uid: batch.header().uid.clone(),
    })
}

/// The batch, and the lanes in its news from this position on.
pub fn progress(state: &State, batch: &Batch, position: usize, now: Now) -> Progress {
    // A view is of the lane as it is now, so one says all that a second would.
    let mut seen = BTreeSet::new();
    let news = batch.news_from(position);
    let news = news.filter(|&(_, lane)| batch.is_present(lane) && seen.insert(lane));
    let (changed, next) = page(
        news.map(|(at, lane)| (at, lane_view::of(state, batch, lane, now))),
        usize::MAX,
    );

    let running = batch
        .leased()
        .iter()
        .filter(|&&lane| batch.lane(lane).phase() == Phase::Running)
        .take(RUNNING_SHOWN);
    Progress {
        batch: Some(batch_view::of(state, batch, now)),
        changed,
        running: running
            .map(|&lane| lane_view::of(state, batch, lane, now))
            .collect(),
        cursor: Some(Cursor {
            term: state.term(),
            position: next.unwrap_or(batch.news_end() as u64),
        }),
        more: next.is_some(),
    }
}

pub fn leases(state: &State, now: Now, asker: &Asker, from: Fence) -> wire::Leases {
    let visible = state
        .leases()
        .from(from)
        .filter(|lease| asker.may_see(&lease.owner));
    let (leases, next) = page(
        visible.map(|lease| (lease.fence.0, lease_view(state, lease, now))),
        usize::MAX,
    );
    wire::Leases {
        leases,
        next: next.unwrap_or(0),
    }
}

fn lease_view(state: &State, lease: &Lease, now: Now) -> LeaseView {
    let batch = state.batch(lease.batch);
    let phase = batch.lane(lease.lane).phase();
    let word = if phase == Phase::Overdue {
        "overdue"
    } else if lease.is_starting() {
        "starting"
    } else if state.stop_cause(lease).is_some() {
        "stopping"
    } else if let Some(job) = &lease.job {
        if job.kind() == laneway_proto::JobKind::Land {
            "landing"
        } else {
            "checking"
        }
    } else {
        "running"
    };
    let expiry = if !lease.is_local() && !lease.is_starting() {
        state.expiry(lease.fence)
    } else {
        None
    };

    LeaseView {
        fence: lease.fence.0,
        batch: batch.name().to_string(),
        lane: batch.lane_id(lease.lane).to_string(),
        attempt: batch.lane(lease.lane).next_number() - u32::from(lease.job.is_some()),
        worker: lease.worker.to_string(),
        started_at: lease.started_at.0,
        expires_at: expiry.map_or(0, |expiry| (now.wall + (expiry - now.boot)).0),
        state: word.into(),
        account: lease.account.clone().unwrap_or_default(),
        spent: lease.payer.cost().metered,
        reserved: lease.open().0,
    }
}

pub fn sandboxes(state: &State, now: Now, asker: &Asker, from: Fence) -> wire::Sandboxes {
    let visible = state
        .sandboxes()
        .from(from)
        .filter(|sandbox| asker.may_see(&sandbox.record.owner));
    let (sandboxes, next) = page(
        visible.map(|sandbox| (sandbox.record.fence, sandbox_view(state, sandbox, now))),
        usize::MAX,
    );
    wire::Sandboxes {
        sandboxes,
        next: next.unwrap_or(0),
    }
}

fn sandbox_view(state: &State, sandbox: &Sandbox, now: Now) -> SandboxView {
    let record = &sandbox.record;
    let batch = state.batches().get(&sandbox.batch());
    let word = match state.leases().get(sandbox.fence()) {
        Some(_) if sandbox.has_joined() => "running",
        Some(_) => "starting",
        None => "ending",
    };
    let list_error = state
        .sandboxes()
        .provider(&record.provider)
        .and_then(|status| status.list_error.as_ref());

    SandboxView {
        name: record.name.clone(),
        provider: record.provider.clone(),
        id: record.handle.clone(),
        state: word.into(),
        batch: batch
            .map(|batch| batch.name().to_string())
            .unwrap_or_default(),
        lane: batch
            .map(|batch| batch.lane_id(sandbox.lane()).to_string())
            .unwrap_or_default(),
        created_at: record.created_at,
        expires_at: sandbox.expires().0,
        cost: Some(sandbox.cost_until(now.wall)),
        note: list_error.map_or_else(
            || sandbox.note.clone(),
            |cause| format!("the provider cannot be asked: {cause}"),
        ),
    }
}
