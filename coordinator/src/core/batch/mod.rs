//! A batch in memory. Its header, lane records and leases are facts; [`Batch::refresh`] derives all the rest.

mod derive;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use laneway_model::ids::BatchId;
use laneway_model::money::Usd;
use laneway_model::states::{Counts, is_final};
use laneway_model::text::did_you_mean;
use laneway_model::time::{Boot, Now, Wall};
use laneway_proto::{BatchRecord, BatchSettings, BatchState, Continue, Cost, LaneRecord, LaneSpec, LaneState};

use super::directory::{full_name, settings_of};
use super::history::Shelf;
use super::lane::{Lane, Phase, Standing, Tenancy};
use super::maintenance::Mix;
use super::queue::{Queue, Tier};
use super::{Effects, Note, Plan, Refusal, drift};
use crate::store::keys::Key;

/// What the fleet says of a batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Policy {
    pub top_priority: u8,
    /// A ready lane gains a step of priority in this time, up to priority 1.
    pub ageing: Duration,
    pub owner_paused: bool,
    pub owner_has_token: bool,
    pub all_paused: bool,
}

/// Why all of a batch is parked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parking {
    AllPaused,
    OwnerPaused,
    OwnerGone,
    Paused,
    Breaker,
    Deadline,
}

/// What the store holds of one lane.
pub type Facts = (Option<Box<LaneRecord>>, Option<Tenancy>);

pub struct Batch {
    pub header: BatchRecord,
    /// As in `nightly@3`.
    pub name: Arc<str>,
    pub plan: Arc<Plan>,
    lanes: Vec<Lane>,
    /// By phase, so every ready lane counts as waiting.
    phases: Counts,
    pub queue: Queue,
    pub delayed: BTreeSet<(Wall, u32)>,
    pub failed: BTreeSet<u32>,
    pub capped: BTreeSet<u32>,
    /// Lanes by the flag that parks them once they are ready; and those that it has parked.
    pub names_a_flag: BTreeMap<u32, usize>,
    pub drifted: BTreeSet<u32>,
    pub behind_red_base: BTreeSet<u32>,
    /// The lanes whose changes need a person's approval.
    pub held: BTreeSet<u32>,
    /// How many lanes wait on others.
    pub blocked: u32,
    /// How many lanes were cache hits.
    pub cached: u32,
    /// The lanes that hold a lease.
    pub leased: BTreeSet<u32>,
    /// How many sandboxes it has that are not paid for yet.
    pub sandboxes: u32,
    /// The lanes whose attempts started or ended, in order, for those who follow the batch.
    pub news: Vec<u32>,
    pub pace: Pace,
    pub mix: Mix,
    /// Of its ended attempts.
    pub cost: Cost,
    pub parking: Option<Parking>,
    /// Something has changed that may park or free ready lanes.
    pub unsettled: bool,
    pub last_ending: Wall,
    pub shelf: Shelf,
    pub touched: Boot,
    policy: Policy,
    halted: bool,
    next_ageing: Wall,
}

/// Sums for guessing the time left, in microseconds, and the money.
#[derive(Default)]
pub struct Pace {
    pub cost_left: u128,
    pub money_left: Usd,
    /// Of the lanes that succeeded: what they were expected to take, and what they took.
    pub expected: u128,
    pub took: u128,
}

impl Batch {
    /// `facts` go by position. Lanes beyond them have none.
    pub fn new(
        header: BatchRecord,
        plan: Arc<Plan>,
        policy: Policy,
        facts: impl IntoIterator<Item = Facts>,
        now: Now,
    ) -> Self {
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
        let mut mix = Mix::default();
        for lane in positions(Lane::has_started) {
            mix.starts += 1;
            mix.maintenance_starts += u32::from(plan.shape(lane).tier == Tier::Maintenance);
        }
        let mut batch = Self {
            name: full_name(&header).into(),
            phases: Counts::default(),
            queue: Queue::new(&plan, settings_of(&header).maintenance.is_some()),
            delayed: BTreeSet::new(),
            failed: BTreeSet::new(),
            capped: BTreeSet::new(),
            names_a_flag: drift::named(&header, &plan),
            drifted: BTreeSet::new(),
            behind_red_base: BTreeSet::new(),
            held: BTreeSet::new(),
            blocked: 0,
            cached: 0,
            sandboxes: 0,
            leased: positions(|lane| lane.lease.is_some()).collect(),
            news: positions(Lane::has_started).collect(),
            pace: Pace::default(),
            mix,
            cost: lanes.iter().fold(Cost::default(), |sum, lane| sum + lane.cost()),
            parking: None,
            unsettled: true,
            policy,
            last_ending: Wall(endings.max().unwrap_or(0)),
            shelf: Shelf::Stored,
            touched: now.boot,
            halted: false,
            next_ageing: Wall::NEVER,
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
        *self =
            Self { news, sandboxes: self.sandboxes, ..Self::new(self.header.clone(), plan, self.policy, facts, now) };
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

    pub fn counts(&self) -> Counts {
        let mut counts = self.phases;
        counts[LaneState::Waiting] -= self.queue.parked();
        counts[LaneState::Parked] += self.queue.parked();
        counts
    }

    /// `None` for a lane that is not part of the batch as it now stands.
    pub fn state_of(&self, lane: u32) -> Option<LaneState> {
        match self.lane(lane).phase {
            Phase::Ready { line, .. } if self.queue.is_parked(line) => Some(LaneState::Parked),
            phase => phase.state(),
        }
    }

    /// Lanes that wait only on parked lanes do not keep it running.
    pub fn state(&self) -> BatchState {
        if !self.leased.is_empty() || !self.delayed.is_empty() || self.queue.unparked() > 0 || self.sandboxes > 0 {
            BatchState::Running
        } else if self.phases.those(is_final) < self.phases.total() {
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

    pub fn settings(&self) -> &BatchSettings {
        settings_of(&self.header)
    }

    pub fn owner(&self) -> &str {
        &self.settings().owner
    }

    /// Empty for a lane that has a workspace of its own.
    pub fn dir_of(&self, spec: &LaneSpec) -> String {
        if spec.dir.is_empty() && !spec.worktree { self.settings().dir.clone() } else { spec.dir.clone() }
    }

    pub fn after_failure(&self) -> Continue {
        self.settings().after_failure()
    }

    /// The limit, if the batch has reached it.
    pub fn at_parallel_limit(&self) -> Option<u32> {
        let limit = self.settings().parallel;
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

    /// Stores the header after a person's change. The caller refreshes if that bears on phases.
    pub fn save_header(&mut self, now: Now, out: &mut Effects) {
        self.header.changed_at = now.wall.0;
        self.put_header(now, out);
    }

    /// The same, for a change that does not move the time at which the batch finished.
    pub fn put_header(&mut self, now: Now, out: &mut Effects) {
        self.touch(now);
        out.put(Key::Batch(self.id()), &self.header);
    }

    /// Stores a lane's record. The caller refreshes, or sets the lease, which does.
    pub fn save_lane(&mut self, lane: u32, mut record: LaneRecord, now: Now, out: &mut Effects) {
        let old = self.lane(lane).record.as_deref();
        let has_a_delay = record.not_before != 0 || !record.busy.is_empty();
        if has_a_delay && old.is_none_or(|old| old.not_before != record.not_before || old.busy != record.busy) {
            record.delayed_at = now.wall.0;
        }
        out.put(Key::Lane(self.id(), lane), &record);
        self.last_ending = self.last_ending.max(Wall(record.attempts.last().map_or(0, |attempt| attempt.ended_at)));
        self.edit(lane, |this| this.record = Some(Box::new(record)));
        self.touch(now);
    }

    pub fn set_lease(&mut self, lane: u32, lease: Option<Tenancy>, now: Wall) {
        self.edit(lane, |this| this.lease = lease);
        match lease {
            Some(_) => self.leased.insert(lane),
            None => self.leased.remove(&lane),
        };
        self.news.push(lane);
        self.refresh(lane, now);
    }

    fn touch(&mut self, now: Now) {
        assert!(self.shelf != Shelf::Recalled, "a batch is unfolded before it changes");
        self.shelf = Shelf::Stored;
        self.touched = now.boot;
        self.unsettled = true;
    }

    /// Changes a lane's facts, and the sums that follow from facts alone.
    fn edit(&mut self, lane: u32, change: impl FnOnce(&mut Lane)) {
        let this = &mut self.lanes[lane as usize];
        let (cost, started) = (this.cost(), this.has_started());
        change(this);
        self.cost = self.cost - cost + this.cost();
        let step = |count: u32| count - u32::from(started) + u32::from(this.has_started());
        self.mix.starts = step(self.mix.starts);
        if self.plan.shape(lane).tier == Tier::Maintenance {
            self.mix.maintenance_starts = step(self.mix.maintenance_starts);
        }
        self.unsettled = true;
    }
}
