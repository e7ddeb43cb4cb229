//! What clients see of the merge queues.

use laneway_model::ids::{BatchId, LaneIndex};
use laneway_model::time::Now;
use laneway_proto::{
    Attempt, CandidateView, CheckRecord, JobKind, JobRecord, QueueView, QueuedChange, Queues,
    QueuesRequest,
};

use crate::action::{Asker, Refusal};
use crate::rules::explain;
use crate::state::{Batch, LaneKey, Lease, MergeQueue, State, lane_of};

/// The most changes that are shown of one queue.
const SHOWN: usize = 200;

/// An owner sees the queues that have a change of that owner's, and only those changes.
pub fn list(
    state: &State,
    now: Now,
    asker: &Asker,
    request: &QueuesRequest,
) -> Result<Queues, Refusal> {
    let only = match &*request.batch {
        "" => None,
        name => Some(state.directory().find(asker, name)?),
    };

    let may_see = |id: BatchId| asker.may_see(state.batch(id).owner());
    let is_asked_for = |queue: &&MergeQueue| {
        lanes_of(queue).any(|(id, _)| may_see(id) && only.is_none_or(|only| only == id))
    };

    let view = |queue: &MergeQueue| {
        let leases = queue.jobs().iter().map(|&fence| state.lease(fence));
        let lanes = lanes_of(queue).filter(|(id, _)| may_see(*id));

        QueueView {
            repo: queue.record().repo.clone(),
            base: queue.record().base.clone(),
            queued: queued(queue),
            outside: queue.outside().len() as u32,
            changes: lanes
                .take(SHOWN)
                .map(|lane| change(state, queue, lane, now))
                .collect(),
            candidates: leases
                .filter(|lease| may_see(lease.batch))
                .filter_map(|lease| Some(candidate(state, lease, lease.job.as_ref()?)))
                .collect(),
        }
    };

    let queues = state.merge_queues().all().values().filter(is_asked_for);

    Ok(Queues {
        queues: queues.map(view).collect(),
        now: now.wall.0,
    })
}

pub fn queued(queue: &MergeQueue) -> u32 {
    let in_lines: usize = queue.lines().values().map(|line| line.len()).sum();
    (in_lines + queue.aside().len()) as u32
}

/// The group whose turn it is comes first, and the changes that have yet to join come last.
fn lanes_of(queue: &MergeQueue) -> impl Iterator<Item = LaneKey> {
    let turn = queue.record().turn;
    let others = queue.lines().iter().filter(move |(it, _)| **it != turn);
    let lines = queue.lines().get(&turn).into_iter();
    let entries = lines.chain(others.map(|(_, line)| line)).flatten();

    entries
        .map(|entry| entry.lane)
        .chain(queue.aside().values().map(|(_, lane)| *lane))
        .chain(queue.outside().iter().copied())
}

fn change(state: &State, queue: &MergeQueue, key: LaneKey, now: Now) -> QueuedChange {
    let (batch, lane) = (state.batch(key.0), key.1);
    let place = state.merge_queues().entry(key).and_then(|entry| {
        let mut groups = queue.lines().keys();
        groups.find_map(|&group| queue.place(group, entry.ticket))
    });

    QueuedChange {
        batch: batch.name().to_string(),
        lane: batch.lane_id(lane).to_string(),
        place: place.map_or(0, |place| place as u32 + 1),
        reason: explain::reason(state, batch, lane, now).map(|reason| reason.to_wire()),
        since: batch
            .lane(lane)
            .attempts()
            .last()
            .map_or(0, |it| it.ended_at),
        pr: batch.pull_of(lane).unwrap_or(0),
    }
}

fn candidate(state: &State, lease: &Lease, job: &JobRecord) -> CandidateView {
    let batch = state.batch(lease.batch);
    let word = match (&lease.stop, &lease.holder) {
        (Some(_), _) => "stopping",
        (None, None) => "starting",
        (None, Some(_)) => "running",
    };

    CandidateView {
        fence: lease.fence.0,
        kind: job.kind,
        changes: state.merge_queue(job.queue).size_of(job),
        batch: batch.name().to_string(),
        lane: batch.lane_id(lease.lane).to_string(),
        worker: lease.worker.to_string(),
        started_at: lease.started_at.0,
        state: word.into(),
        doing: lease.activity.iter().map(|it| &*it.doing).collect(),
    }
}

/// The checks that have borne on the lane, and then those that test its change now, the nearest
/// last.
pub fn checks_of(state: &State, batch: &Batch, lane: LaneIndex) -> Vec<CheckRecord> {
    let key = (batch.id(), lane);
    let ended = batch.lane(lane).record().map(|it| it.checks.clone());

    let listing = state.merge_queues().listing(key);
    let fences = listing
        .iter()
        .flat_map(|it| state.merge_queue(it.queue).jobs());
    let running = fences.map(|&fence| state.lease(fence)).filter_map(|lease| {
        let job = lease
            .job
            .as_ref()
            .filter(|job| job.kind() != JobKind::Land)?;
        let has_it = job.changes.iter().any(|change| lane_of(change) == key);

        has_it.then(|| CheckRecord {
            attempt: Some(Attempt {
                fence: lease.fence.0,
                worker: lease.worker.to_string(),
                started_at: lease.started_at.0,
                ..Attempt::default()
            }),
            batch_uid: state.batch(lease.batch).header().uid.clone(),
            changes: state.merge_queue(job.queue).size_of(job),
            is_flaky: false,
        })
    });

    let mut running = Vec::from_iter(running);
    running.sort_by_key(|check| std::cmp::Reverse(check.changes));
    [ended.unwrap_or_default(), running].concat()
}
