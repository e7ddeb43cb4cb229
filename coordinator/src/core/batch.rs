//! A batch in memory. Its header, lane records and leases are facts; [`Batch::refresh`] derives all the rest.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use laneway_proto::{BatchRecord, BatchState, Continue, LaneRecord, LaneState};
use laneway_shared::ids::BatchId;
use laneway_shared::states::{Counts, is_failure, is_final};
use laneway_shared::text::did_you_mean;
use laneway_shared::time::{Boot, Now, Wall};

use super::history::Shelf;
use super::lane::{Lane, Phase, Standing, Tenancy};
use super::queue::{Queue, Rank};
use super::state::full_name;
use super::{Effects, Note, Plan, Refusal};
use crate::store::keys::Key;

/// A ready lane gains a step of priority in this time, up to priority 1.
const AGEING: Duration = Duration::from_secs(30 * 60);

/// What the store holds of one lane.
pub type Facts = (Option<Box<LaneRecord>>, Option<Tenancy>);

pub struct Batch {
    pub header: BatchRecord,
    /// As in `nightly@3`.
    pub name: Arc<str>,
    pub plan: Arc<Plan>,
    lanes: Vec<Lane>,
    pub counts: Counts,
    pub queue: Queue,
    pub delayed: BTreeSet<(Wall, u32)>,
    pub failed: BTreeSet<u32>,
    /// How many lanes wait on others.
    pub blocked: u32,
    /// The lanes that hold a lease.
    pub leased: BTreeSet<u32>,
    /// The lanes whose attempts started or ended, in order, for those who follow the batch.
    pub news: Vec<u32>,
    pub pace: Pace,
    pub last_ending: Wall,
    pub shelf: Shelf,
    pub touched: Boot,
    halted: bool,
    next_ageing: Wall,
}

/// Sums for guessing the time left, in microseconds.
#[derive(Default)]
pub struct Pace {
    pub cost_left: u128,
    /// Of the lanes that succeeded: what they were expected to take, and what they took.
    pub expected: u128,
    pub took: u128,
}

impl Batch {
    /// `facts` go by position. Lanes beyond them have none.
    pub fn new(header: BatchRecord, plan: Arc<Plan>, facts: impl IntoIterator<Item = Facts>, now: Now) -> Self {
        let mut facts = facts.into_iter();
        let lanes = plan.all().map(|lane| {
            let (record, lease) = facts.next().unwrap_or_default();
            let mut needs = [0; 4];
            needs[Standing::Open as usize] = plan.needs.of(lane).len() as u32;
            Lane { record, lease, phase: Phase::Absent, needs }
        });
        let lanes: Vec<Lane> = lanes.collect();
        let positions = |wanted: fn(&Lane) -> bool| (0..).zip(&lanes).filter(move |(_, l)| wanted(l)).map(|(at, _)| at);
        let endings = lanes.iter().filter_map(|lane| lane.attempts().last()).map(|attempt| attempt.ended_at);
        let mut batch = Self {
            name: full_name(&header).into(),
            counts: Counts::default(),
            queue: Queue::new(plan.shapes.len()),
            delayed: BTreeSet::new(),
            failed: BTreeSet::new(),
            blocked: 0,
            leased: positions(|lane| lane.lease.is_some()).collect(),
            news: positions(|lane| lane.lease.is_some() || !lane.attempts().is_empty()).collect(),
            pace: Pace::default(),
            last_ending: Wall(endings.max().unwrap_or(0)),
            shelf: Shelf::Stored,
            touched: now.boot,
            halted: false,
            next_ageing: Wall(i64::MAX),
            header,
            plan,
            lanes,
        };
        batch.refresh_all(now.wall);
        batch
    }

    /// The same batch with other lanes, which keep the positions that they had.
    pub fn replan(&mut self, plan: Arc<Plan>, now: Now) {
        let facts = std::mem::take(&mut self.lanes).into_iter().map(|lane| (lane.record, lane.lease));
        let news = std::mem::take(&mut self.news);
        *self = Self { news, ..Self::new(self.header.clone(), plan, facts, now) };
    }

    pub fn id(&self) -> BatchId {
        BatchId(self.header.id)
    }

    pub fn lane(&self, lane: u32) -> &Lane {
        &self.lanes[lane as usize]
    }

    pub fn find(&self, id: &str) -> Result<u32, Refusal> {
        self.plan.position(id).filter(|&lane| self.lane(lane).phase != Phase::Absent).ok_or_else(|| {
            let present = self.plan.all().filter(|&lane| self.lane(lane).phase != Phase::Absent);
            let ids = present.map(|lane| &*self.plan.lane(lane).id);
            let of_matrix = |other: &&str| other.strip_prefix(id).is_some_and(|rest| rest.starts_with('-'));
            let hint = match ids.clone().filter(of_matrix).take(5).collect::<Vec<_>>() {
                matrix if matrix.is_empty() => did_you_mean(id, ids),
                matrix => format!("; name one of the lanes that start so, such as {}", matrix.join(", ")),
            };
            Refusal::NotFound(format!("{} has no lane `{id}`{hint}", self.name))
        })
    }

    pub fn state(&self) -> BatchState {
        if self.counts[LaneState::Running] + self.counts[LaneState::Waiting] > 0 {
            BatchState::Running
        } else if self.counts.those(is_final) < self.counts.total() {
            BatchState::Parked
        } else {
            BatchState::Finished
        }
    }

    pub fn finished_at(&self) -> Option<Wall> {
        (self.state() == BatchState::Finished).then(|| self.last_ending.max(Wall(self.header.changed_at)))
    }

    pub fn epoch(&self) -> u32 {
        self.header.cancelled_epoch.max(self.header.retried_epoch)
    }

    pub fn after_failure(&self) -> Continue {
        self.header.settings.as_ref().map_or(Continue::DepsOk, |settings| settings.after_failure())
    }

    /// The limit, if the batch has reached it.
    pub fn at_parallel_limit(&self) -> Option<u32> {
        let limit = self.header.settings.as_ref().map_or(0, |settings| settings.parallel);
        (limit > 0 && self.leased.len() >= limit as usize).then_some(limit)
    }

    /// Whether it belongs to a `laneway run`, whose own worker alone serves it.
    pub fn is_local(&self) -> bool {
        !self.header.origin.is_empty()
    }

    pub fn note(&self, lane: Option<u32>, text: impl Into<String>) -> Note {
        let lane = lane.map(|lane| self.plan.lane(lane).id.clone());
        Note { text: text.into(), batch: Some(self.name.clone()), lane, ..Note::default() }
    }

    /// Stores the header. The caller refreshes if the change bears on phases.
    pub fn save_header(&mut self, now: Now, out: &mut Effects) {
        self.header.changed_at = now.wall.0;
        self.touch(now);
        out.put(Key::Batch(self.id()), &self.header);
    }

    /// Stores a lane's record. The caller refreshes, or sets the lease, which does.
    pub fn save_lane(&mut self, lane: u32, record: LaneRecord, now: Now, out: &mut Effects) {
        out.put(Key::Lane(self.id(), lane), &record);
        self.last_ending = self.last_ending.max(Wall(record.attempts.last().map_or(0, |attempt| attempt.ended_at)));
        self.lanes[lane as usize].record = Some(Box::new(record));
        self.touch(now);
    }

    pub fn set_lease(&mut self, lane: u32, lease: Option<Tenancy>, now: Wall) {
        self.lanes[lane as usize].lease = lease;
        match lease {
            Some(_) => self.leased.insert(lane),
            None => self.leased.remove(&lane),
        };
        self.news.push(lane);
        self.refresh(lane, now);
    }

    /// Ends retry delays and ages priorities. True if the queue may have changed.
    pub fn wake(&mut self, now: Wall) -> bool {
        let mut woke = false;
        while let Some(&(_, lane)) = self.delayed.first().filter(|(until, _)| *until <= now) {
            self.refresh(lane, now);
            woke = true;
        }
        if self.next_ageing <= now {
            self.next_ageing = Wall(i64::MAX);
            self.refresh_all(now);
            // This looks at every lane, so it must be rare.
            self.next_ageing = self.next_ageing.max(now + Duration::from_secs(60));
            woke = true;
        }
        woke
    }

    pub fn refresh_all(&mut self, now: Wall) {
        for lane in self.plan.all() {
            self.spread(lane, now);
        }
        self.check_halt(now);
    }

    /// Derives the lane's phase again, and that of every lane on which the change bears.
    pub fn refresh(&mut self, lane: u32, now: Wall) {
        self.spread(lane, now);
        self.check_halt(now);
    }

    fn touch(&mut self, now: Now) {
        assert!(self.shelf != Shelf::Recalled, "a batch is unfolded before it changes");
        self.shelf = Shelf::Stored;
        self.touched = now.boot;
    }

    fn check_halt(&mut self, now: Wall) {
        let halted = self.after_failure() == Continue::Never && !self.failed.is_empty();
        if std::mem::replace(&mut self.halted, halted) != halted {
            self.refresh_all(now);
        }
    }

    fn spread(&mut self, from: u32, now: Wall) {
        let after_failure = self.after_failure();
        let (mut next, mut stale) = (Some(from), Vec::new());
        while let Some(lane) = next {
            let (old, new) = (self.lane(lane).phase, self.derive(lane, now));
            if old != new {
                self.leave(lane, old);
                self.enter(lane, new);
                let (was, is) = (old.standing(after_failure), new.standing(after_failure));
                for &dependent in self.plan.dependents.of(lane).iter().filter(|_| was != is) {
                    let needs = &mut self.lanes[dependent as usize].needs;
                    needs[was as usize] -= 1;
                    needs[is as usize] += 1;
                    stale.push(dependent);
                }
            }
            next = stale.pop();
        }
    }

    fn derive(&mut self, lane: u32, now: Wall) -> Phase {
        let planned = self.plan.lane(lane);
        if let Some(phase) = self.lane(lane).phase_unless_ready(&self.header, planned.dropped, self.halted, now) {
            return phase;
        }
        let ready_since = self.ready_since(lane);
        let steps = ((now - ready_since).as_secs() / AGEING.as_secs()).min(3) as u8;
        let priority = planned.priority.saturating_sub(steps).max(planned.priority.min(1));
        if priority > 1 {
            self.next_ageing = self.next_ageing.min(ready_since + AGEING * u32::from(steps + 1));
        }
        Phase::Ready { priority }
    }

    fn ready_since(&self, lane: u32) -> Wall {
        let ended = |&lane: &u32| self.lane(lane).attempts().last().map(|attempt| attempt.ended_at);
        let not_before = self.lane(lane).record.as_ref().map(|record| record.not_before);
        let times = self.plan.needs.of(lane).iter().chain([&lane]).filter_map(ended).chain(not_before);
        Wall(times.fold(self.header.submitted_at, i64::max))
    }

    fn enter(&mut self, lane: u32, phase: Phase) {
        self.lanes[lane as usize].phase = phase;
        let planned = self.plan.lane(lane);
        if let Some(state) = phase.state() {
            self.counts[state] += 1;
        }
        if phase.is_open() {
            self.pace.cost_left += u128::from(planned.cost);
        }
        if let Phase::Ready { priority } = phase {
            self.queue.insert(planned.shape, Rank { priority, path: Reverse(planned.path), lane });
        } else if let Phase::Delayed(until) = phase {
            self.delayed.insert((until, lane));
        } else if phase == Phase::Blocked {
            self.blocked += 1;
        } else if phase.state().is_some_and(is_failure) {
            self.failed.insert(lane);
        } else if let (Phase::Ended(LaneState::Succeeded), Some(last)) = (phase, self.lane(lane).attempts().last()) {
            self.pace.took += (Wall(last.ended_at) - Wall(last.started_at)).as_micros();
            self.pace.expected += u128::from(planned.cost);
        }
    }

    fn leave(&mut self, lane: u32, phase: Phase) {
        let planned = self.plan.lane(lane);
        if let Some(state) = phase.state() {
            self.counts[state] -= 1;
        }
        if phase.is_open() {
            self.pace.cost_left -= u128::from(planned.cost);
        }
        if let Phase::Ready { priority } = phase {
            self.queue.remove(planned.shape, Rank { priority, path: Reverse(planned.path), lane });
        } else if let Phase::Delayed(until) = phase {
            self.delayed.remove(&(until, lane));
        } else if phase == Phase::Blocked {
            self.blocked -= 1;
        } else if phase.state().is_some_and(is_failure) {
            self.failed.remove(&lane);
        }
    }
}
