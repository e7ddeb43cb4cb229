//! A batch in memory. Its header, plan, lane records and leases are facts, and all the rest is
//! derived from them.
//!
//! Every method that changes a fact also stores it and derives again what follows from it.

mod derive;
mod drift;
mod edit;
mod issues;
mod merging;
mod red_base;
mod role;
mod storage;
mod sums;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use laneway_model::ids::{BatchId, LaneIndex};
use laneway_model::if_set;
use laneway_model::lane::Role;
use laneway_model::lane::{Lane, Priority, Workspace};
use laneway_model::money::Usd;
use laneway_model::states::{Counts, is_final};
use laneway_model::text::did_you_mean;
use laneway_model::time::{Boot, Now, Wall};
use laneway_proto::{BatchRecord, BatchSettings, BatchState, Cost, LaneRecord, LaneState};

use self::sums::{FactSums, PhaseSums};
use crate::action::{Note, Refusal};
use crate::codec::stored_batch::{StoredBatch, Unarchived};
use crate::state::{
    ArchiveState, Intake, LaneStatus, Lease, LineIndex, Phase, Plan, Queue, Shape, Standing,
    Tenancy, Wants, Watch, full_name, settings_of,
};

pub use merging::{Listing, Spot};
pub use red_base::{check_hash, parks_lanes};

/// How long the copy of an archived batch stays in memory.
const COPY_KEPT_FOR: Duration = Duration::from_secs(60);

/// What the fleet file and the controls say of a batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FleetPolicy {
    pub top_priority: Priority,
    /// A ready lane gains a step of priority in this time, up to priority 1.
    pub ageing: Duration,
    pub is_owner_paused: bool,
    pub owner_has_token: bool,
    pub is_all_paused: bool,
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

pub struct Batch {
    header: BatchRecord,
    /// As in `nightly@3`.
    name: Arc<str>,
    /// As in `ann:nightly`. Batches that have this in common share a `day_usd`.
    series: String,
    plan: Arc<Plan>,
    lanes: Vec<LaneStatus>,
    policy: FleetPolicy,
    queue: Queue,
    by_phase: PhaseSums,
    by_facts: FactSums,
    /// The lanes whose prompts name a package that has drifted, each with the position of that
    /// flag.
    flagged: BTreeMap<LaneIndex, usize>,
    unpaid_sandboxes: u32,
    /// How many jobs of merge queues are leased in the name of one of its lanes.
    jobs: u32,
    /// The lanes whose place in a merge queue may have changed.
    merge_news: BTreeSet<LaneIndex>,
    watch: Watch,
    intake: Box<Intake>,
    /// The lanes whose attempts started or ended, in order, for those who follow the batch.
    news: Vec<LaneIndex>,
    /// How much of the news is no longer kept.
    old_news: usize,
    last_ending: Wall,
    parking: Option<Parking>,
    /// True after a failure under `continue: never`.
    is_halted: bool,
    next_ageing: Wall,
    /// True if something has changed that may park or free lines of the queue.
    is_parking_in_doubt: bool,
    /// True if a lane may have become able to start since the last pass.
    wants_a_pass: bool,
    archive_state: ArchiveState,
    unarchived: Unarchived,
    last_touched: Boot,
    reporting: Reporting,
}

/// What this leader is in the middle of telling others about a batch.
#[derive(Default)]
pub struct Reporting {
    /// True while the batch's webhook is being called.
    pub is_notifying: bool,
    /// The lanes that it is being told of, each with the time at which it came to need a person.
    pub notified_lanes: Vec<(LaneIndex, Option<Wall>)>,
    /// True if the batch's root span has yet to be sent.
    pub has_an_open_span: bool,
    /// When to store the sums of waiting time, if they are ahead of the store.
    pub save_waits_at: Option<Boot>,
}

/// A lane in the queue, with all that admission looks at.
#[derive(Clone, Copy)]
pub struct ReadyLane<'a> {
    pub batch: &'a Batch,
    pub lane: LaneIndex,
    pub line: LineIndex,
    pub wants: &'a Wants,
    pub shape: &'a Shape,
    /// True if this stands for a job of a merge queue, which spends no money.
    pub is_a_job: bool,
}

impl ReadyLane<'_> {
    pub fn queue_line(&self) -> (BatchId, LineIndex) {
        (self.batch.id(), self.line)
    }

    /// What the lane would like to reserve when it starts.
    pub fn estimate(&self) -> Usd {
        let cost = self.batch.plan.lane(self.lane).cost;
        self.wants.most.map_or(cost, |most| most.min(cost))
    }

    /// Names the start of its prompt. All reviewers of one change begin with the same words.
    pub fn prefix(&self) -> Option<String> {
        match self.shape.role {
            Role::Author { .. } => self.shape.needs.prefix.clone(),
            Role::Reviewer(_) => {
                let review = self.batch.lane(self.lane).change()?.review.as_ref()?;
                Some(format!(
                    "review {} {:.12}",
                    self.batch.lane_id(self.lane),
                    review.fingerprint
                ))
            }
        }
    }

    /// All lanes of its line, in the order in which they go.
    pub fn whole_line(self) -> impl Iterator<Item = Self> {
        let lanes = self.batch.queue.line(self.line).lanes();
        lanes.map(move |lane| Self { lane, ..self })
    }

    /// The lane of its line that would reserve the least. If that one cannot start, none can.
    pub fn cheapest_in_line(self) -> Self {
        let lane = self
            .batch
            .queue
            .line(self.line)
            .cheapest()
            .unwrap_or(self.lane);
        let cheapest = Self { lane, ..self };
        if cheapest.estimate() < self.estimate() {
            cheapest
        } else {
            self
        }
    }
}

impl Batch {
    pub(super) fn new(
        stored: StoredBatch,
        policy: FleetPolicy,
        tenancies: impl IntoIterator<Item = (LaneIndex, Tenancy)>,
        now: Now,
    ) -> Self {
        let StoredBatch {
            header,
            plan,
            lanes,
            unarchived,
        } = stored;
        let mut lanes: Vec<LaneStatus> = lanes.into_iter().map(LaneStatus::new).collect();
        for (lane, tenancy) in tenancies {
            lanes[lane.as_usize()].tenancy = Some(tenancy);
        }
        let endings = lanes.iter().filter_map(LaneStatus::ended_at);

        let mut batch = Self {
            name: full_name(&header).into(),
            series: format!(
                "{}:{}",
                settings_of(&header).owner,
                settings_of(&header).name
            ),
            intake: Box::new(Intake {
                last_work: now.boot,
                ..Intake::default()
            }),
            old_news: 0,
            policy,
            queue: Queue::default(),
            by_phase: PhaseSums::default(),
            by_facts: FactSums::of(&plan, &lanes),
            flagged: BTreeMap::new(),
            unpaid_sandboxes: 0,
            jobs: 0,
            merge_news: BTreeSet::new(),
            watch: Watch {
                last_news: now.boot,
                ..Watch::default()
            },
            news: plan
                .all()
                .filter(|lane| lanes[lane.as_usize()].has_started())
                .collect(),
            last_ending: endings.max().unwrap_or_default(),
            parking: None,
            is_halted: false,
            next_ageing: Wall::NEVER,
            is_parking_in_doubt: true,
            wants_a_pass: true,
            archive_state: ArchiveState::Stored,
            unarchived,
            last_touched: now.boot,
            reporting: Reporting::default(),
            header,
            plan,
            lanes,
        };
        batch.rebuild(now.wall);
        batch
    }

    pub fn id(&self) -> BatchId {
        BatchId(self.header.id)
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn header(&self) -> &BatchRecord {
        &self.header
    }

    pub fn settings(&self) -> &BatchSettings {
        settings_of(&self.header)
    }

    pub fn owner(&self) -> &str {
        &self.settings().owner
    }

    pub fn series(&self) -> &str {
        &self.series
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    pub fn by_phase(&self) -> &PhaseSums {
        &self.by_phase
    }

    pub fn by_facts(&self) -> &FactSums {
        &self.by_facts
    }

    /// The lanes that hold a lease.
    pub fn leased(&self) -> &BTreeSet<LaneIndex> {
        &self.by_facts.leased
    }

    /// What its ended attempts have cost.
    pub fn cost(&self) -> Cost {
        let retired = self
            .header
            .retired
            .as_ref()
            .and_then(|retired| retired.cost);
        self.by_facts.cost + retired.unwrap_or_default()
    }

    pub fn cache_hits(&self) -> u32 {
        self.by_phase.cache_hits
    }

    pub fn unpaid_sandboxes(&self) -> u32 {
        self.unpaid_sandboxes
    }

    pub fn jobs(&self) -> u32 {
        self.jobs
    }

    pub fn watch(&self) -> &Watch {
        &self.watch
    }

    /// The position after the latest news.
    pub fn news_end(&self) -> usize {
        self.old_news + self.news.len()
    }

    /// The news from a position on, each with its own position.
    pub fn news_from(&self, position: usize) -> impl DoubleEndedIterator<Item = (u64, LaneIndex)> {
        let fresh = position.max(self.old_news)..self.news_end();
        fresh
            .map(|at| (at as u64, self.news[at - self.old_news]))
            .filter(|(_, lane)| self.plan.contains(*lane))
    }

    pub fn last_ending(&self) -> Wall {
        self.last_ending
    }

    pub fn parking(&self) -> Option<Parking> {
        self.parking
    }

    pub fn archive_state(&self) -> ArchiveState {
        self.archive_state
    }

    pub fn reporting(&self) -> &Reporting {
        &self.reporting
    }

    pub fn lane(&self, lane: LaneIndex) -> &LaneStatus {
        &self.lanes[lane.as_usize()]
    }

    pub fn lane_id(&self, lane: LaneIndex) -> &Arc<str> {
        &self.plan.lane(lane).id
    }

    pub fn is_present(&self, lane: LaneIndex) -> bool {
        self.lane(lane).phase != Phase::Absent
    }

    pub fn ready(&self, lane: LaneIndex, line: LineIndex) -> ReadyLane<'_> {
        let wants = self.queue.line(line).wants();
        ReadyLane {
            batch: self,
            lane,
            line,
            wants,
            shape: self.plan.shape(wants.shape),
            is_a_job: false,
        }
    }

    /// The first lane of each line.
    pub fn heads(&self) -> impl Iterator<Item = ReadyLane<'_>> {
        self.queue
            .heads()
            .map(|rank| self.ready(rank.lane, rank.line))
    }

    /// The lane's record, unless a retry of the whole batch has overruled it.
    pub fn facts(&self, lane: LaneIndex) -> Option<&LaneRecord> {
        self.lane(lane).facts(&self.header)
    }

    /// A copy of the lane's record to change, without what was overruled.
    pub fn draft(&self, lane: LaneIndex) -> LaneRecord {
        self.facts(lane)
            .cloned()
            .unwrap_or_else(|| self.lane(lane).fresh_record(self.header.retried_epoch))
    }

    /// The lane's `cost.max`, or what a person has raised that to.
    pub fn cost_max(&self, lane: LaneIndex) -> Option<Usd> {
        let raised = self
            .lane(lane)
            .record()
            .map_or(0, |record| record.raised_cap);
        Some(self.plan.shape_of(lane).needs.cost_max?.max(Usd(raised)))
    }

    /// The lanes that are in the inbox, each with the time since when.
    pub fn inbox(&self) -> impl Iterator<Item = (Wall, LaneIndex)> {
        let lanes = self.dismissable().chain(self.by_phase.held.iter().copied());
        lanes.map(|lane| (self.lane(lane).last_event(), lane))
    }

    /// The lanes that have failed or asked, and are still in the inbox.
    pub fn dismissable(&self) -> impl Iterator<Item = LaneIndex> {
        self.by_phase
            .failed
            .difference(&self.by_facts.dismissed)
            .copied()
    }

    /// How many of its failed lanes are out of the inbox.
    pub fn dismissed(&self) -> u32 {
        self.by_facts
            .dismissed
            .intersection(&self.by_phase.failed)
            .count() as u32
    }

    /// True if the lane is parked until a person next resumes or changes the batch.
    pub fn is_stalled(&self, lane: LaneIndex) -> bool {
        self.facts(lane)
            .is_some_and(|facts| facts.stalled == Some(self.header.resume_generation))
    }

    pub fn find(&self, id: &str) -> Result<LaneIndex, Refusal> {
        if let Some(lane) = self.plan.position(id).filter(|&lane| self.is_present(lane)) {
            return Ok(lane);
        }

        let ids = self
            .plan
            .all()
            .filter(|&lane| self.is_present(lane))
            .map(|lane| &**self.lane_id(lane));
        let is_of_matrix = |other: &&str| {
            other
                .strip_prefix(id)
                .is_some_and(|rest| rest.starts_with('-'))
        };
        let of_matrix: Vec<_> = ids.clone().filter(is_of_matrix).take(5).collect();
        let hint = if of_matrix.is_empty() {
            did_you_mean(id, ids)
        } else {
            format!(
                "; name one of the lanes that start so, such as {}",
                of_matrix.join(", ")
            )
        };
        Err(Refusal::NotFound(format!(
            "{} has no lane `{id}`{hint}",
            self.name
        )))
    }

    pub fn counts(&self) -> Counts {
        let mut counts = self.by_phase.counts;
        counts[LaneState::Waiting] -= self.queue.parked();
        counts[LaneState::Parked] += self.queue.parked();
        counts
    }

    /// `None` for a lane that is not part of the batch as it now stands.
    pub fn state_of(&self, lane: LaneIndex) -> Option<LaneState> {
        let phase = self.lane(lane).phase;
        let is_parked =
            matches!(phase, Phase::Ready { line, .. } if self.queue.line(line).is_parked());
        if is_parked {
            Some(LaneState::Parked)
        } else {
            phase.state()
        }
    }

    pub fn standing_of(&self, lane: LaneIndex) -> Standing {
        self.lane(lane)
            .phase
            .standing(self.settings().after_failure())
    }

    /// True if some lane can go on by itself. Lanes that wait only on parked lanes cannot.
    pub fn has_work(&self) -> bool {
        !self.leased().is_empty()
            || !self.by_phase.delayed.is_empty()
            || self.queue.unparked() > 0
            || self.unpaid_sandboxes > 0
            || self.jobs > 0
            || self.by_phase.merging.keys().any(|phase| !phase.is_parked())
    }

    pub fn state(&self) -> BatchState {
        let counts = &self.by_phase.counts;

        if self.has_work() || (self.is_open() && self.parking.is_none()) {
            BatchState::Running
        } else if counts.those(is_final) < counts.total() || self.is_open() {
            BatchState::Parked
        } else {
            BatchState::Finished
        }
    }

    pub fn is_running(&self) -> bool {
        self.state() == BatchState::Running
    }

    pub fn finished_at(&self) -> Option<Wall> {
        (self.state() == BatchState::Finished)
            .then(|| self.last_ending.max(Wall(self.header.changed_at)))
    }

    /// Cancelling or retrying the whole batch starts a new epoch.
    pub fn epoch(&self) -> u32 {
        self.header.cancelled_epoch.max(self.header.retried_epoch)
    }

    pub fn deadline(&self) -> Option<Wall> {
        if_set(Wall(self.settings().deadline))
    }

    /// The folder in which the lane runs. It is `None` for a lane that has a workspace of its own.
    pub fn dir_of<'a>(&'a self, lane: &'a Lane) -> Option<&'a str> {
        match &lane.landing.workspace {
            Workspace::Dir(dir) => Some(dir),
            Workspace::Usual => if_set(self.settings().dir.as_str()),
            Workspace::Worktree => None,
        }
    }

    /// How many more lanes may run at once. It is `None` if the batch sets no limit.
    pub fn parallel_room(&self) -> Option<u32> {
        if_set(self.settings().parallel)
            .map(|limit| limit.saturating_sub(self.leased().len() as u32))
    }

    /// True if the batch belongs to a `laneway run`, whose own worker alone serves it.
    pub fn is_local(&self) -> bool {
        !self.header.origin.is_empty()
    }

    /// True if the store has the batch's records, so that they may change.
    pub fn is_in_the_store(&self) -> bool {
        matches!(
            self.archive_state,
            ArchiveState::Stored | ArchiveState::Archiving { .. }
        )
    }

    pub fn is_being_purged(&self) -> bool {
        matches!(self.archive_state, ArchiveState::Purging { .. })
    }

    pub(super) fn is_an_idle_copy(&self, now: Boot) -> bool {
        self.archive_state == ArchiveState::Archived && now - self.last_touched >= COPY_KEPT_FOR
    }

    pub(super) fn wants_a_pass(&self) -> bool {
        self.wants_a_pass
    }

    pub fn note(&self, text: impl Into<String>) -> Note {
        Note {
            batch: Some(self.name.clone()),
            ..Note::new(text)
        }
    }

    pub fn lane_note(&self, lane: LaneIndex, text: impl Into<String>) -> Note {
        Note {
            lane: Some(self.lane_id(lane).clone()),
            ..self.note(text)
        }
    }

    pub fn lease_note(&self, lease: &Lease, text: impl Into<String>) -> Note {
        Note {
            fence: Some(lease.fence),
            ..self.lane_note(lease.lane, text).of_worker(&lease.worker)
        }
    }
}
