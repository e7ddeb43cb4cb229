//! The merge queues: one for each repository and base, shared by all batches.
//!
//! Which changes wait, and in what order, follows from the lanes' records and phases. So whatever
//! cancels, pauses or drops a lane also takes its change out of the queue. A queue's own record
//! holds only what its jobs have found.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use laneway_model::ids::{BatchId, Fence, LaneIndex};
use laneway_model::reason::Reason;
use laneway_model::time::Wall;
use laneway_proto::{ChangeRef, JobKind, JobRecord, QueueRecord};

use crate::codec::keys::Key;
use crate::effects::Effects;
use crate::state::{Lease, Listing, Shape, Sign, Spot, State};

/// A hash of the repository and the base.
pub type QueueId = u64;
/// A hash of all in which changes must agree to share a candidate.
pub type GroupId = u64;
/// A hash of a lane's `setup` and `verify`, and of all that they are given.
pub type JudgeId = u64;
pub type Ticket = u64;
pub type LaneKey = (BatchId, LaneIndex);

/// A change in a queue's line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub ticket: Ticket,
    pub lane: LaneKey,
    pub judge: JudgeId,
}

/// A job that the queue would start, and for which there is no room.
pub struct Blocked {
    pub lane: LaneKey,
    pub shape: Shape,
    pub reason: Reason,
    /// How many jobs the queue would start if there were room for all.
    pub jobs: u32,
}

#[derive(Default)]
pub struct MergeQueue {
    record: QueueRecord,
    /// Each line is in the order of its tickets.
    lines: BTreeMap<GroupId, VecDeque<Entry>>,
    aside: BTreeMap<Ticket, (GroupId, LaneKey)>,
    /// The changes that have yet to join, or that wait for a person.
    outside: BTreeSet<LaneKey>,
    jobs: BTreeSet<Fence>,
    pub schedule: QueueSchedule,
}

/// When a queue is next looked at. None of it is stored.
#[derive(Default)]
pub struct QueueSchedule {
    /// False once anything has changed that may call for another job.
    pub is_settled: bool,
    pub wake_at: Option<Wall>,
    pub blocked: Option<Blocked>,
    pub last_check_at: Wall,
}

#[derive(Default)]
pub struct MergeQueues {
    all: BTreeMap<QueueId, MergeQueue>,
    listings: BTreeMap<LaneKey, Listing>,
}

pub fn lane_of(change: &ChangeRef) -> LaneKey {
    (BatchId(change.batch), LaneIndex(change.lane))
}

impl Entry {
    pub fn to_wire(self) -> ChangeRef {
        ChangeRef {
            ticket: self.ticket,
            batch: self.lane.0.0,
            lane: self.lane.1.0,
        }
    }
}

impl MergeQueue {
    pub fn record(&self) -> &QueueRecord {
        &self.record
    }

    pub fn lines(&self) -> &BTreeMap<GroupId, VecDeque<Entry>> {
        &self.lines
    }

    pub fn aside(&self) -> &BTreeMap<Ticket, (GroupId, LaneKey)> {
        &self.aside
    }

    pub fn outside(&self) -> &BTreeSet<LaneKey> {
        &self.outside
    }

    pub fn jobs(&self) -> &BTreeSet<Fence> {
        &self.jobs
    }

    /// The change's place in its line, from 0.
    pub fn place(&self, group: GroupId, ticket: Ticket) -> Option<usize> {
        let line = self.lines.get(&group)?;
        line.binary_search_by_key(&ticket, |entry| entry.ticket)
            .ok()
    }

    /// How many of the job's changes it still checks or lands. It is 0 for a check of the base.
    pub fn size_of(&self, job: &JobRecord) -> u32 {
        let is_left = |change: &&ChangeRef| !self.record.passed_over.contains(&change.ticket);

        match job.kind() {
            JobKind::CheckBase => 0,
            JobKind::Check | JobKind::Land => job.changes.iter().filter(is_left).count() as u32,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
            && self.aside.is_empty()
            && self.outside.is_empty()
            && self.jobs.is_empty()
    }

    fn list(&mut self, lane: LaneKey, spot: Spot, sign: Sign) {
        match (spot, sign) {
            (Spot::InLine(group, entry), _) => {
                let line = self.lines.entry(group).or_default();
                let at = line.partition_point(|other| other.ticket < entry.ticket);
                match sign {
                    Sign::Plus => line.insert(at, entry),
                    Sign::Minus => _ = line.remove(at),
                }

                if line.is_empty() {
                    self.lines.remove(&group);
                }
            }
            (Spot::Aside(group, ticket), Sign::Plus) => {
                _ = self.aside.insert(ticket, (group, lane))
            }
            (Spot::Aside(_, ticket), Sign::Minus) => _ = self.aside.remove(&ticket),
            (Spot::Outside, _) => sign.apply_to_set(&mut self.outside, lane),
        }

        self.schedule.is_settled = false;
    }
}

impl MergeQueues {
    pub(super) fn from_records(records: BTreeMap<QueueId, QueueRecord>) -> Self {
        let queue = |record| MergeQueue {
            record,
            ..MergeQueue::default()
        };

        Self {
            all: records
                .into_iter()
                .map(|(id, record)| (id, queue(record)))
                .collect(),
            listings: BTreeMap::new(),
        }
    }

    pub fn all(&self) -> &BTreeMap<QueueId, MergeQueue> {
        &self.all
    }

    pub fn listing(&self, lane: LaneKey) -> Option<&Listing> {
        self.listings.get(&lane)
    }

    /// The lane's entry, if it is in a line.
    pub fn entry(&self, lane: LaneKey) -> Option<Entry> {
        match self.listing(lane)?.spot {
            Spot::InLine(_, entry) => Some(entry),
            Spot::Aside(..) | Spot::Outside => None,
        }
    }

    pub(super) fn count_job(&mut self, lease: &Lease, sign: Sign) {
        if let Some(job) = &lease.job {
            let queue = self.all.entry(job.queue).or_default();
            sign.apply_to_set(&mut queue.jobs, lease.fence);
            queue.schedule.is_settled = false;
        }
    }

    fn relist(&mut self, lane: LaneKey, listing: Option<Listing>) {
        if let Some(old) = self.listings.remove(&lane) {
            let queue = self.all.get_mut(&old.queue).expect("it lists this lane");
            queue.list(lane, old.spot, Sign::Minus);
        }

        if let Some(new) = listing {
            let queue = self.all.entry(new.queue).or_default();
            queue.list(lane, new.spot, Sign::Plus);
            self.listings.insert(lane, new);
        }
    }
}

impl State {
    pub(crate) fn merge_queues(&self) -> &MergeQueues {
        &self.merge_queues
    }

    /// Panics unless there is such a queue, as there is while it has a change or a job.
    pub(crate) fn merge_queue(&self, id: QueueId) -> &MergeQueue {
        &self.merge_queues.all[&id]
    }

    pub(crate) fn queue_schedule_mut(&mut self, id: QueueId) -> &mut QueueSchedule {
        let queue = self.merge_queues.all.get_mut(&id);
        &mut queue.expect("the caller found it").schedule
    }

    /// Brings the queues in line with the lanes that have changed.
    pub(crate) fn relist_changes(&mut self) {
        for batch in self.batches.values_mut() {
            for lane in batch.take_merge_news() {
                let listing = batch.listing_of(lane);
                self.merge_queues.relist((batch.id(), lane), listing);
                self.scheduling.request_pass();
            }
        }
    }

    /// Changes a queue's record, and stores it if it differs.
    pub(crate) fn edit_queue(
        &mut self,
        id: QueueId,
        out: &mut Effects,
        edit: impl FnOnce(&mut QueueRecord),
    ) {
        let queue = self.merge_queues.all.get_mut(&id);
        let queue = queue.expect("the caller found it");
        let before = queue.record.clone();
        edit(&mut queue.record);

        if queue.record != before {
            out.put(Key::Queue(id), &queue.record);
            queue.schedule.is_settled = false;
            self.scheduling.request_pass();
        }
    }

    pub(crate) fn remove_queue(&mut self, id: QueueId, out: &mut Effects) {
        self.merge_queues.all.remove(&id);
        out.delete(Key::Queue(id));
    }

    pub(super) fn check_merge_queues(&self) {
        if self.batches.values().any(|batch| batch.has_merge_news()) {
            return;
        }

        let mut fresh = MergeQueues::default();
        for batch in self.batches.values() {
            for lane in batch.merging() {
                fresh.relist((batch.id(), lane), batch.listing_of(lane));
            }
        }

        for lease in self.leases.from(Fence(0)) {
            fresh.count_job(lease, Sign::Plus);
        }

        assert_eq!(self.merge_queues.listings, fresh.listings, "the changes");

        for (id, queue) in &self.merge_queues.all {
            let other = fresh.all.remove(id).unwrap_or_default();
            assert_eq!(
                (&queue.lines, &queue.aside, &queue.outside, &queue.jobs),
                (&other.lines, &other.aside, &other.outside, &other.jobs),
                "the merge queue {id}"
            );
        }
    }
}
