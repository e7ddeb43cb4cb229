//! Which changes of a merge queue are up for checks: the front of the line of the group whose turn
//! it is.

use std::collections::BTreeSet;

use laneway_model::if_set;
use laneway_model::limits::{CANDIDATE_CHANGES, MERGE_PARALLEL_DEFAULT};
use laneway_proto::{LaneState, QueueRecord};

use crate::rules::candidates::{Outlook, RunningJob};
use crate::state::{
    Entry, GroupId, LaneKey, MergePhase, MergeQueue, Phase, State, Ticket, lane_of,
};

/// The most distinct ways to verify in one candidate. A check runs them one after the other.
const JUDGES: usize = 16;

pub struct Front {
    pub entries: Vec<Entry>,
    tickets: Vec<Ticket>,
    is_whole: bool,
    pub jobs: Vec<RunningJob>,
}

impl Front {
    pub fn of(state: &State, queue: &MergeQueue) -> Self {
        let record = queue.record();
        let line = queue.lines().get(&record.turn);

        let mut judges = BTreeSet::new();
        let in_turn = line.into_iter().flatten().copied();
        let in_turn = in_turn.take_while(|entry| is_in_turn(record, entry));
        let mut entries: Vec<Entry> = in_turn
            .take(CANDIDATE_CHANGES)
            .take_while(|entry| {
                judges.insert(entry.judge);
                judges.len() <= JUDGES
            })
            .collect();

        if record.is_strict {
            entries = match renewing(state, record) {
                Some(lane) => {
                    let entry = state.merge_queues().entry(lane);
                    Vec::from_iter(entry.filter(|it| queue.place(record.turn, it.ticket).is_some()))
                }
                None => Vec::from_iter(entries.first().copied()),
            };
        }

        Self {
            tickets: entries.iter().map(|entry| entry.ticket).collect(),
            is_whole: entries.len() < CANDIDATE_CHANGES,
            entries,
            jobs: running_jobs(state, queue),
        }
    }

    pub fn outlook<'a>(&'a self, record: &'a QueueRecord) -> Outlook<'a> {
        Outlook::new(record, &self.jobs, &self.tickets, self.is_whole)
    }

    /// The entries of a stretch of the line.
    pub fn entries_of(&self, tickets: &[Ticket]) -> &[Entry] {
        let first = self.tickets.partition_point(|&ticket| ticket < tickets[0]);
        &self.entries[first..first + tickets.len()]
    }

    /// The `merge.parallel` of the first change's batch.
    pub fn parallel(&self, state: &State) -> usize {
        let policy = |entry: &Entry| state.batch(entry.lane.0).settings().merge;
        let asked = self.entries.first().and_then(policy).unwrap_or_default();
        if_set(asked.parallel).unwrap_or(MERGE_PARALLEL_DEFAULT) as usize
    }
}

pub fn is_in_turn(record: &QueueRecord, entry: &Entry) -> bool {
    record.turn_ends == 0 || entry.ticket <= record.turn_ends
}

pub fn running_jobs(state: &State, queue: &MergeQueue) -> Vec<RunningJob> {
    let passed_over = BTreeSet::from_iter(&queue.record().passed_over);

    let job = |&fence| {
        let lease = state.lease(fence);
        let job = lease.job.as_ref().expect("the queue lists only its jobs");
        let tickets = job.changes.iter().map(|change| change.ticket);

        RunningJob {
            fence,
            kind: job.kind(),
            tickets: tickets.filter(|it| !passed_over.contains(it)).collect(),
            is_stopping: lease.stop.is_some(),
        }
    };

    queue.jobs().iter().map(job).collect()
}

/// The lane whose branch is being brought up to date, for as long as it is on its way to the base
/// by itself. Any other merge meanwhile would put it out of date again.
pub fn renewing(state: &State, record: &QueueRecord) -> Option<LaneKey> {
    let (id, lane) = lane_of(record.renewing.as_ref()?);
    let batch = state.batches().get(&id)?;

    let is_on_its_way = match batch.lane(lane).phase() {
        Phase::Merging(phase) => matches!(phase, MergePhase::Queued | MergePhase::Checks),
        Phase::Starting | Phase::Running => true,
        Phase::Ready { .. } => {
            let has_a_worker = state.workers().connected().any(|it| it.serves(batch));
            batch.state_of(lane) == Some(LaneState::Waiting) && (has_a_worker || !batch.is_local())
        }
        _ => false,
    };

    is_on_its_way.then_some((id, lane))
}

/// Whose turn it is, and the ticket with which that turn ends. A turn is open-ended while no other
/// group waits, and then lasts for the changes that it has by then.
pub fn turn(
    state: &State,
    queue: &MergeQueue,
    can_run: impl Fn(&Entry) -> bool,
) -> (GroupId, Ticket) {
    let record = queue.record();
    let lines = queue.lines();

    let favoured = renewing(state, record).and_then(|lane| state.merge_queues().entry(lane));
    let has = |entry: Entry| {
        let mut groups = lines.keys().copied();
        groups.find(|&group| queue.place(group, entry.ticket).is_some())
    };

    if let Some(group) = favoured.and_then(has) {
        return (group, 0);
    }

    if lines.len() <= 1 {
        return (lines.keys().next().copied().unwrap_or(record.turn), 0);
    }

    let first = lines.get(&record.turn).map(|line| &line[0]);
    let goes_on = first.is_some_and(|first| {
        is_in_turn(record, first) && (!queue.jobs().is_empty() || can_run(first))
    });
    let last_ticket = |group| lines[&group].back().map_or(0, |last| last.ticket);

    if goes_on {
        let ends = if_set(record.turn_ends).unwrap_or_else(|| last_ticket(record.turn));
        return (record.turn, ends);
    }

    let oldest = lines
        .iter()
        .min_by_key(|(_, line)| (!can_run(&line[0]), line[0].ticket));
    let (&group, _) = oldest.expect("there are several groups");
    (group, last_ticket(group))
}
