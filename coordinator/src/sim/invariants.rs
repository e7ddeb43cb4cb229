//! The promises, checked against what really happens: what lands in the store, what leaves a
//! leader, what executes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use laneway_core::requests::PendingRequest;
use laneway_model::ids::{BatchId, Fence};
use laneway_model::lease::fence_of;
use laneway_model::money::Usd;
use laneway_model::reason::Code;
use laneway_model::states::is_satisfied;
use laneway_model::time::{Boot, Now, Wall};
use laneway_proto::{
    BatchRecord, BatchState, Ending, Grant, LaneRecord, LaneResult, LaneState, LeaseRecord,
    ListRequest, OnLost, Report, Rerun, StopCause, Verb, to_worker,
};
use prost::Message;

use super::budget::{BudgetChecker, name_of};
use super::client::{Answer, Request};
use super::disk::Disk;
use super::files::BatchFile;
use super::graph::Graph;
use super::local_run::LocalRun;
use super::merging::position_of_job;
use super::questions::{Question, QuestionChecker};
use super::worker::Worker;
use crate::store::Txn;
use laneway_core::keys::Key;
use laneway_core::provider::ProviderCall;
use laneway_core::{Action, Asker, Config, Input, Write};

/// Each must come up in any long run of seeds.
pub const HARD_CASES: &[&str] = &[
    "a sandbox expired",
    "a sandbox was extended",
    "the answer to a creation was lost",
    "a call was settled below its worst case",
    "a spend was refused",
    "a reservation was given up",
    "an account was held",
    "a lane was split",
    "half a batch was discarded",
    "a commit of unknown fate landed",
    "a stale commit was fenced off",
    "a full store was served",
    "a frozen attempt was thawed",
    "a stale attempt was killed",
    "a lease ran out",
    "a lost attempt was taken back",
    "a folded batch was recalled",
    "coordinator crash",
    "a lane left follow-ups",
    "a lane was blocked on a lane that it added",
    "a lane was blocked on another",
    "an added lane added lanes",
    "a change to the graph was refused",
    "a newer file edited a lane",
    "a newer file added a lane",
    "a newer file dropped a lane",
    "an update left a lane out",
    "a batch was updated",
    "a run was resumed",
    "a run was typed again",
    "a run that had finished was begun anew",
    "the lock of a run was found free",
    "an update reopened an archived batch",
    "a resume reopened an archived batch",
    "a retry reopened an archived batch",
    "a lane asked a question",
    "a question was answered",
    "an answer reached the next attempt",
    "an answer reached a further attempt",
    "two owners' lanes ran at once",
    "another owner's batch was hidden",
    "an archived batch was purged",
    "a batch was purged from the store",
    "several changes landed at once",
    "a change was in conflict with one ahead of it",
    "a change was ejected",
    "an ejected change went back to its agent",
    "a change waited behind a red base",
    "a check was flaky",
    "a job ended in an error",
    "a job found a change merged already",
    "a push from outside came before a landing",
    "a change landed after its review",
    "a change was held for its review",
    "findings went to a later agent",
    "the next agent got what had failed",
    "a word on the forge reached its agent",
    "a pull request was mended or applied again",
    "a person merged a pull request",
    "an issue's change was merged by the queue",
    "an issue was taken again",
    "a pull request was closed with its issue",
    "a question was posted",
];

/// A batch, by the order in which they were stored, and a lane's position.
pub type LaneKey = (usize, u32);

/// A batch whose header has landed.
struct KnownBatch {
    id: BatchId,
    /// With the number of its run.
    full_name: String,
    graph: Graph,
    /// The keys of the requests that have changed it.
    receipts: BTreeSet<String>,
    /// The lanes' records as they last landed, by position.
    records: BTreeMap<u32, LaneRecord>,
    submitted_at: Wall,
    is_archived: bool,
    /// True from its return out of the archive until the receipt of the request that did that.
    is_being_reopened: bool,
    /// The latest time, by its own clock, at which a leader has asked to purge it.
    purge_asked_at: Option<Wall>,
    is_purged: bool,
}

impl KnownBatch {
    fn name(&self) -> &str {
        name_of(&self.full_name)
    }

    /// It is also the key of the submit that made the batch.
    fn uid(&self) -> &str {
        &self.graph.first_file().key
    }

    /// Its lanes come from no file, and may run again after a success. The forge's records judge them.
    fn has_a_source(&self) -> bool {
        self.graph.first_file().settings.source.is_some()
    }

    fn owner(&self) -> &str {
        &self.graph.first_file().settings.owner
    }
}

struct Attempt {
    lane: LaneKey,
    lane_id: String,
    worker: usize,
    until: Boot,
    /// As its worker was told it.
    ending: Option<Ending>,
    result: LaneResult,
    /// True if it has queued a change, which may come back.
    is_handed_on: bool,
}

#[derive(Default)]
pub struct InvariantChecker {
    pub seen: BTreeMap<&'static str, u64>,
    pub budget: BudgetChecker,
    /// Only coordinators and the store fail.
    nothing_may_be_lost: bool,
    pub questions: QuestionChecker,
    /// It is `None` if the run is too short for any batch to expire.
    pub retention: Option<Duration>,
    /// Every file that a client has sent.
    files: Vec<Arc<BatchFile>>,
    batches: Vec<KnownBatch>,
    /// The names of the batches of which a person has asked to cancel some part.
    cancelled: BTreeSet<String>,
    /// The same for retries with no answer, and for those with one.
    retried: BTreeSet<String>,
    answered: BTreeSet<String>,
    /// Every lease that has ever landed, and those that stand.
    granted: BTreeMap<Fence, LaneKey>,
    leased: BTreeSet<Fence>,
    /// Those whose sandbox has never had a worker, so that nothing knows of their fence.
    unjoined: BTreeSet<Fence>,
    satisfied: BTreeSet<LaneKey>,
    /// Those with `on_lost: wait`.
    unfrozen: BTreeSet<LaneKey>,
    attempts: BTreeMap<Fence, Attempt>,
    /// The records with a change that have just landed, each with its batch's uid and the record
    /// before it.
    pub changes: Vec<(String, LaneRecord, LaneRecord)>,
}

impl InvariantChecker {
    pub fn new(nothing_may_be_lost: bool) -> Self {
        Self {
            nothing_may_be_lost,
            ..Self::default()
        }
    }

    pub fn saw(&mut self, case: &'static str) -> u64 {
        *self
            .seen
            .entry(case)
            .and_modify(|times| *times += 1)
            .or_insert(1)
    }

    pub fn asked(&mut self, request: &Request) {
        self.budget.lifted |= matches!(request, Request::Apply(_));
        if let Request::Submit(file, _) = request {
            let settings = &file.settings;
            self.budget.budget_asked(&settings.name, settings.budget);
            self.budget
                .day_caps
                .extend(settings.day_budget.map(|cap| (settings.name.clone(), cap)));
            self.budget
                .owners
                .insert(settings.name.clone(), settings.owner.clone());
            self.files.push(file.clone());
        }
        if let Request::Change(change) = request {
            let name = name_of(&change.batch);
            if let Some(settings) = &change.settings {
                self.budget.budget_asked(name, settings.budget);
            }
            if change.verb() == Verb::Cancel {
                self.cancelled.insert(name.into());
            } else if !change.message.is_empty() {
                self.answered.insert(name.into());
            } else if change.verb() == Verb::Retry {
                self.retried.insert(name.into());
            }
        }
    }

    /// The caps on sandbox time, by batch id.
    pub fn sandbox_caps(&self) -> impl Iterator<Item = (u64, u64)> {
        self.batches.iter().filter_map(|batch| {
            let cap = batch.graph.first_file().settings.sandbox_budget_us?;
            Some((batch.id.0, cap))
        })
    }

    pub fn local_runs(&self) -> Vec<LocalRun> {
        let is_local = |batch: &&KnownBatch| batch.graph.first_file().is_local;
        let run = |batch: &KnownBatch| LocalRun {
            batch: batch.id,
            name: batch.name().into(),
        };
        self.batches.iter().filter(is_local).map(run).collect()
    }

    /// True if the submit with this key has made a batch, or changed one.
    pub fn has_stored(&self, key: &str) -> bool {
        self.batches
            .iter()
            .any(|batch| batch.uid() == key || batch.receipts.contains(key))
    }

    pub fn purge_asked(&mut self, id: BatchId, now: Wall) {
        let batch = self.stored_as(id);
        let asked_at = &mut self.batches[batch].purge_asked_at;
        *asked_at = Some(now).max(*asked_at);
    }

    pub fn was_asked_to_purge(&self, uid: &str) -> bool {
        self.batches
            .iter()
            .any(|batch| batch.uid() == uid && batch.purge_asked_at.is_some())
    }

    pub fn file(&self, key: &str) -> Option<Arc<BatchFile>> {
        self.files.iter().find(|file| file.key == key).cloned()
    }

    fn stored_as(&self, id: BatchId) -> usize {
        self.batches
            .iter()
            .position(|batch| batch.id == id)
            .expect("promise 1: a batch is spoken of, and was never stored")
    }

    fn newest_fence(&self) -> Fence {
        self.granted.keys().next_back().copied().unwrap_or(Fence(0))
    }

    fn was_cancelled(&self, batch: usize) -> bool {
        self.cancelled.contains(self.batches[batch].name())
    }

    /// `on_lost: wait` never freezes, so a person who gives up the wait takes the risk of an
    /// overlap.
    fn is_excused(&self, lane: LaneKey) -> bool {
        let name = self.batches[lane.0].name();
        let is_given_up = self.cancelled.contains(name)
            || self.retried.contains(name)
            || self.answered.contains(name);
        is_given_up && self.unfrozen.contains(&lane)
    }

    pub fn answered(&mut self, grant: &Grant, amount: Usd, allowed: bool) {
        if allowed {
            self.budget.told(grant, amount)
        } else {
            _ = self.saw("a spend was refused")
        }
    }

    pub fn committed(&mut self, txn: &Txn, disk: &Disk, workers: &[Worker], time: u64) {
        let newest_before = self.newest_fence();
        let leased_before = self.leased.clone();
        let mut headers = Vec::new();
        for write in &txn.writes {
            match write {
                Write::Put(key, value) => match Key::parse(key) {
                    Some(Key::Batch(id)) => {
                        let header = BatchRecord::decode(&value[..]).unwrap();
                        self.header_landed(id, &header);
                        headers.push(header);
                    }
                    Some(Key::Lane(id, lane)) => self.lane_landed(
                        (self.stored_as(id), lane.0),
                        &LaneRecord::decode(&value[..]).unwrap(),
                    ),
                    Some(Key::Lease(fence)) => {
                        self.lease_landed(fence, &LeaseRecord::decode(&value[..]).unwrap())
                    }
                    _ => {}
                },
                Write::Delete(key) => {
                    if let Some(Key::Lease(fence)) = Key::parse(key) {
                        self.lease_left(fence, workers, time);
                    }
                }
                Write::DeletePrefix(_) => {}
            }
        }
        if self.budget.committed(disk) {
            self.saw("an account was held");
        }
        let lanes: BTreeSet<LaneKey> = self
            .leased
            .iter()
            .map(|fence| self.granted[fence])
            .collect();
        assert_eq!(
            lanes.len(),
            self.leased.len(),
            "promise 2: a lane has two leases"
        );
        let owners: BTreeSet<&str> = lanes
            .iter()
            .map(|lane| self.batches[lane.0].owner())
            .collect();
        if owners.len() > 1 && self.newest_fence() > newest_before {
            self.saw("two owners' lanes ran at once");
        }

        for batch in 0..self.batches.len() {
            self.check_place(batch, disk);
        }
        let running = &leased_before | &self.leased;
        for header in headers {
            let batch = self.stored_as(BatchId(header.id));
            for receipt in &header.receipts {
                if self.batches[batch].receipts.insert(receipt.key.clone()) {
                    self.receipt_landed(batch, &receipt.key, newest_before, &running);
                }
            }
        }
    }

    /// A batch is in the store or in the archive, until it is purged.
    fn check_place(&mut self, at: usize, disk: &Disk) {
        let batch = &mut self.batches[at];
        let id = batch.id;
        let is_stored = disk.records.contains_key(&Key::Batch(id).to_string());
        let is_archived = disk.records.contains_key(&Key::History(id).to_string());
        let was_archived = std::mem::replace(&mut batch.is_archived, is_archived);
        assert!(
            !(is_stored && is_archived),
            "promise 1: batch {id:?} is both stored and archived"
        );
        batch.is_being_reopened |= was_archived && is_stored;

        if is_stored || is_archived {
            assert!(!batch.is_purged, "batch {id:?} is back after its purge");
            return;
        }
        if std::mem::replace(&mut batch.is_purged, true) {
            return;
        }
        let (Some(retention), Some(asked_at)) = (self.retention, batch.purge_asked_at) else {
            panic!("promise 1: batch {id:?} is neither stored nor archived");
        };
        let last_attempts = batch.records.values().filter_map(|it| it.attempts.last());
        let last_active = last_attempts
            .map(|attempt| Wall(attempt.ended_at))
            .fold(batch.submitted_at, Wall::max);
        assert!(
            last_active + retention <= asked_at,
            "promise 1: batch {id:?} is purged within the retention time"
        );
        assert!(
            self.leased.iter().all(|fence| self.granted[fence].0 != at),
            "promise 1: batch {id:?} is purged while it runs"
        );
        self.saw(if was_archived {
            "an archived batch was purged"
        } else {
            "a batch was purged from the store"
        });
    }

    fn header_landed(&mut self, id: BatchId, header: &BatchRecord) {
        let is_it = |batch: &&KnownBatch| batch.id == id || batch.uid() == header.key;
        if let Some(batch) = self.batches.iter().find(is_it) {
            assert_eq!(batch.id, id, "one key has made two batches");
            assert_eq!(
                batch.uid(),
                header.key,
                "promise 1: a batch has overwritten another"
            );
            return;
        }

        let file = self.file(&header.key).expect("somebody submitted it");
        if file.is_local && header.run > 1 {
            self.saw("a run that had finished was begun anew");
        }
        self.batches.push(KnownBatch {
            id,
            full_name: laneway_core::full_name(header),
            graph: Graph::new(file),
            receipts: BTreeSet::new(),
            records: BTreeMap::new(),
            submitted_at: Wall(header.submitted_at),
            is_archived: false,
            is_being_reopened: false,
            purge_asked_at: None,
            is_purged: false,
        });
    }

    /// The request with this key has changed the batch. `newest_before` is the newest fence before
    /// the transaction, and `running` has the leases that stood before it or stand now.
    fn receipt_landed(
        &mut self,
        batch: usize,
        key: &str,
        newest_before: Fence,
        running: &BTreeSet<Fence>,
    ) {
        let was_archived = std::mem::take(&mut self.batches[batch].is_being_reopened);
        let Some(file) = self.file(key) else {
            // One transaction can hold a grant, then its cancelling, and then the answer.
            let newest_fence = if self.was_cancelled(batch) {
                self.newest_fence()
            } else {
                newest_before
            };
            let is_an_answer = self.questions.request_stored(key, newest_fence);
            if is_an_answer {
                self.saw("a question was answered");
            }
            if was_archived && (is_an_answer || key.ends_with("Retry")) {
                self.saw("a retry reopened an archived batch");
            }
            return;
        };

        self.saw(match file.rerun {
            Rerun::Update => "a batch was updated",
            Rerun::Resume => "a run was resumed",
            Rerun::IfUnfinished | Rerun::New | Rerun::UnlessLanded => "a run was typed again",
        });
        if was_archived {
            self.saw(if file.is_local {
                "a resume reopened an archived batch"
            } else {
                "an update reopened an archived batch"
            });
        }

        let lanes = running.iter().map(|fence| self.granted[fence]);
        let running = lanes
            .filter(|lane| lane.0 == batch)
            .map(|lane| lane.1)
            .collect();
        let newest_fence = self.newest_fence();
        for case in self.batches[batch]
            .graph
            .file_stored(file, newest_fence, running)
        {
            self.saw(case);
        }
    }

    /// Follows what the lane's last attempt does to the graph, and notes its question.
    fn result_landed(&mut self, lane: LaneKey, record: &LaneRecord) {
        let batch = &mut self.batches[lane.0];
        let before = batch
            .records
            .insert(lane.1, record.clone())
            .unwrap_or_default();
        if record.change.is_some() {
            self.changes
                .push((batch.uid().into(), before.clone(), record.clone()));
        }

        let Some(last) = record.attempts.last() else {
            return;
        };
        let fence = Fence(last.fence);
        let Some(attempt) = self.attempts.get(&fence) else {
            return;
        };
        let ending = last.ending();
        let result = &attempt.result;

        let adds_lanes = !result.lanes.is_empty();
        let is_first_landing = before
            .attempts
            .last()
            .is_none_or(|it| it.fence < last.fence);
        let is_refused = is_first_landing
            && record.outcome() == LaneState::Failed
            && matches!(ending, Ending::Succeeded | Ending::Split | Ending::Blocked);
        assert!(
            !(is_refused && adds_lanes),
            "attempt {fence} adds sound lanes, and is refused: {}",
            last.detail
        );

        let mut cases = Vec::new();
        let is_newly_satisfied = is_satisfied(record.outcome()) && !is_satisfied(before.outcome());
        let is_newly_blocked = ending == Ending::Blocked && record.blocks > before.blocks;
        if is_newly_satisfied || is_newly_blocked {
            batch.graph.result_stored(lane.1, fence, ending, result);
            if adds_lanes && attempt.lane_id.contains('-') {
                cases.push("an added lane added lanes");
            }
            if adds_lanes && ending == Ending::Succeeded {
                cases.push("a lane left follow-ups");
            }
            if is_newly_blocked {
                cases.push(if adds_lanes {
                    "a lane was blocked on a lane that it added"
                } else {
                    "a lane was blocked on another"
                });
            }
        } else if is_refused {
            cases.push("a change to the graph was refused");
        } else if record.outcome() == LaneState::NeedsHuman && last.asks {
            let question = Question {
                lane,
                fence,
                attempt: last.number,
                batch: batch.full_name.clone(),
                owner: batch.owner().into(),
                lane_id: attempt.lane_id.clone(),
            };
            if self.questions.question_stored(question) {
                cases.push("a lane asked a question");
            }
        }
        for case in cases {
            self.saw(case);
        }
    }

    fn lane_landed(&mut self, lane: LaneKey, record: &LaneRecord) {
        let has_a_source = self.batches[lane.0].has_a_source();
        if !has_a_source {
            self.result_landed(lane, record);
        }
        if is_satisfied(record.outcome()) && !has_a_source {
            let ending = record
                .attempts
                .last()
                .and_then(|last| self.attempts.get(&Fence(last.fence))?.ending);
            let was_split = record.outcome() == LaneState::Split;
            let expected = if was_split {
                Ending::Split
            } else {
                Ending::Succeeded
            };
            assert_eq!(
                ending,
                Some(expected),
                "lane {lane:?} is booked as a success that never was"
            );
            if was_split {
                self.saw("a lane was split");
            }
            self.satisfied.insert(lane);
        } else {
            assert!(
                !self.satisfied.contains(&lane),
                "promise 1: the success of lane {lane:?} was overwritten"
            );
        }
        let mut checks = record
            .checks
            .iter()
            .filter_map(|check| check.attempt.as_ref());
        assert!(
            !self.nothing_may_be_lost || checks.all(|check| check.ending() != Ending::Lost),
            "promise 3: a check was lost, though its worker had no trouble"
        );

        if let Some(lost) = record
            .attempts
            .last()
            .filter(|last| last.ending() == Ending::Lost)
        {
            assert!(
                !self.nothing_may_be_lost,
                "promise 3: attempt {} was lost, though its worker had no trouble",
                lost.fence
            );
            if lost.unreported {
                self.saw("a lease ran out");
            }
        }
    }

    fn lease_landed(&mut self, fence: Fence, lease: &LeaseRecord) {
        let position = lease
            .job
            .as_ref()
            .map_or(lease.lane, |_| position_of_job(fence));
        let lane = (self.stored_as(BatchId(lease.batch)), position);
        assert!(
            !self.satisfied.contains(&lane),
            "promise 2: lane {lane:?} is leased after its success"
        );
        self.unfrozen
            .extend((lease.on_lost() == OnLost::Wait).then_some(lane));
        if lease.stop() == StopCause::Budget {
            self.saw("a reservation was given up");
        }
        _ = if lease.home.is_empty() {
            self.unjoined.insert(fence)
        } else {
            self.unjoined.remove(&fence)
        };
        let is_newest = self
            .granted
            .range(fence..)
            .all(|(other, of)| *other == fence || *of != lane || self.unjoined.contains(other));
        assert!(
            is_newest,
            "promise 2: fence {fence} is leased after a later one of its lane"
        );
        let before = self.granted.insert(fence, lane);
        assert!(
            before.is_none_or(|before| before == lane),
            "fence {fence} is given out twice"
        );
        if self.leased.insert(fence) && before.is_some() {
            self.saw("a lost attempt was taken back");
        }
    }

    fn lease_left(&mut self, fence: Fence, workers: &[Worker], time: u64) {
        self.leased.remove(&fence);
        let executes = workers
            .iter()
            .flat_map(|worker| worker.executing(time))
            .any(|(other, _)| other == fence);
        assert!(
            !executes || self.is_excused(self.granted[&fence]),
            "promise 2: lease {fence} ended while its attempt executes"
        );
    }

    /// Commit, then act: nothing may be said that the store has not taken.
    pub fn acted(&mut self, action: &Action) {
        match action {
            Action::Send(_, to_worker::Message::Grant(grant)) => {
                assert!(
                    self.granted.contains_key(&fence_of(&grant.attempt)),
                    "promise 1: a grant left before its lease landed"
                );
            }
            Action::Provide(request) => {
                let fence = if let ProviderCall::Create(order) = &request.call {
                    Some(Fence(order.attempt.fence))
                } else {
                    None
                };
                assert!(
                    fence.is_none_or(|fence| self.granted.contains_key(&fence)),
                    "promise 1: a sandbox was ordered before its lease landed"
                );
            }
            _ => {}
        }
    }

    pub fn was_told(&self, answer: &Answer) {
        match answer {
            Answer::Submitted(submitted) => {
                let is_it = |batch: &KnownBatch| {
                    batch.id == BatchId(submitted.id) && batch.full_name == submitted.batch
                };
                assert!(
                    self.batches.iter().any(is_it),
                    "promise 1: a submit was acknowledged and not stored"
                );
            }
            Answer::Lanes(page) => {
                let batch = self.stored_as(BatchId(page.batch.as_ref().unwrap().id));
                for lane in &page.lanes {
                    let is_held_up = matches!(lane.state(), LaneState::Waiting | LaneState::Parked);
                    assert_eq!(lane.reason.is_some(), is_held_up, "promise 5: {lane:?}");
                    let known = &self.batches[batch];
                    let durable = known.has_a_source() || known.graph.is_satisfied(&lane.id);
                    assert!(
                        durable || !is_satisfied(lane.state()),
                        "promise 1: a success was shown and not stored"
                    );
                }
            }
            Answer::Other => {}
        }
    }

    pub fn started(
        &mut self,
        grant: &Grant,
        worker: usize,
        until: Boot,
        workers: &[Worker],
        time: u64,
    ) -> LaneKey {
        let fence = fence_of(&grant.attempt);
        let attempt = grant.attempt.as_ref().unwrap();
        let position = grant
            .job
            .as_ref()
            .map_or(attempt.lane, |_| position_of_job(fence));
        let lane = (self.stored_as(BatchId(attempt.batch)), position);
        let spec = grant.spec.as_ref().unwrap();

        let batch = &mut self.batches[lane.0];
        let submitted = versions_of(&self.files, batch.name());

        let has_a_source = batch.has_a_source();
        if grant.job.is_none() && grant.review.is_none() && !has_a_source {
            batch.graph.check_start(spec, lane.1, fence, &submitted);
        }

        assert_eq!(
            workers[worker].run.as_ref().map(|run| run.batch),
            batch.graph.first_file().is_local.then_some(batch.id),
            "a `run` and its worker belong to each other alone"
        );

        if !self.retried.contains(batch.name()) {
            self.questions.check_waits(lane, grant);
        }
        if let Some(case) = self.questions.check_answer(lane, grant) {
            self.saw(case);
        }
        assert!(
            self.is_excused(lane) || !self.satisfied.contains(&lane),
            "promise 2: lane {lane:?} runs again after its success"
        );
        // A success that its worker knew of counts, unless that worker then stayed away until the
        // lease ran out.
        let was_done = |earlier: &&Attempt| {
            earlier.lane == lane
                && earlier.ending == Some(Ending::Succeeded)
                && !earlier.is_handed_on
        };
        for earlier in self
            .attempts
            .values()
            .filter(was_done)
            .filter(|_| !has_a_source && !self.was_cancelled(lane.0) && !self.is_excused(lane))
        {
            assert!(
                !workers[earlier.worker].allows(earlier.until, time),
                "promise 2: lane {lane:?} finished within its lease, and runs again"
            );
        }
        let before = self.attempts.insert(
            fence,
            Attempt {
                lane,
                worker,
                until,
                ending: None,
                lane_id: spec.id.clone(),
                result: LaneResult::default(),
                is_handed_on: grant.review.is_some(),
            },
        );
        assert!(before.is_none(), "promise 2: attempt {fence} starts twice");
        lane
    }

    pub fn renewed(&mut self, fence: Fence, until: Boot, was_frozen: bool) {
        self.attempts
            .entry(fence)
            .and_modify(|attempt| attempt.until = until);
        if was_frozen {
            self.saw("a frozen attempt was thawed");
        }
    }

    pub fn finished(&mut self, fence: Fence, report: &Report) {
        let attempt = self.attempts.get_mut(&fence).expect("it has started");
        attempt.ending = Some(report.ending());
        attempt.is_handed_on |= report.change.is_some();
        attempt.result = report.said.as_deref().cloned().unwrap_or_default();
        self.batches[attempt.lane.0]
            .graph
            .result_given(&attempt.result);
    }

    pub fn no_overlap(&self, workers: &[Worker], time: u64) {
        let executing = || workers.iter().flat_map(|worker| worker.executing(time));
        for (at, (fence, process)) in executing().enumerate() {
            let locks = |process: &super::worker::Process| {
                !process.grant.spec.as_ref().unwrap().locks.is_empty()
                    && !self.is_excused(process.lane)
            };
            assert!(
                !locks(process) || !executing().take(at).any(|(_, other)| locks(other)),
                "attempt {fence} shares its lock"
            );
            for (other, _) in executing()
                .take(at)
                .filter(|(_, other)| other.lane == process.lane)
            {
                assert!(
                    self.is_excused(process.lane),
                    "promise 2: attempts {other} and {fence} of lane {:?} execute at once",
                    process.lane
                );
            }
        }
    }

    /// What the store, read afresh, still has to do without a person's word.
    pub fn unfinished(&self, disk: &Disk, now: Now) -> Option<String> {
        let laneway_core::Loaded {
            mut state,
            mut effects,
            ..
        } = laneway_core::load(
            Config::default(),
            0,
            false,
            disk.with_layers(disk.all()),
            now,
        )
        .unwrap();
        let (reply, answer) = std::sync::mpsc::channel();
        let request = PendingRequest::new(Asker::default(), ListRequest::default(), move |all| {
            reply.send(all).unwrap()
        });
        laneway_core::handle(&mut state, now, Input::Request(request), &mut effects);
        if let Some(Action::Reply(reply)) = effects
            .steps
            .pop_back()
            .and_then(|mut step| step.actions.pop())
        {
            reply.deliver();
        }
        let all = answer
            .try_recv()
            .expect("the core answers at once")
            .expect("the core lists its batches");
        assert_eq!(
            all.batches.len(),
            self.batches.iter().filter(|batch| !batch.is_purged).count(),
            "promise 1: every batch was acknowledged"
        );
        let running = all
            .batches
            .iter()
            .find(|batch| batch.state() == BatchState::Running);
        for batch in all.batches.iter().filter(|_| running.is_none()) {
            // The lanes behind a held change wait, though only a person can end that.
            let is_behind_a_hold = |reason| Code::of(reason) == Some(Code::ParentUnmerged);
            let is_explained = batch.waiting.iter().any(|waiting| {
                waiting.parked || waiting.reason.as_ref().is_some_and(is_behind_a_hold)
            });
            assert_eq!(
                is_explained,
                batch.state() == BatchState::Parked,
                "promise 5: {batch:?}"
            );
            let known = &self.batches[self.stored_as(BatchId(batch.id))];
            self.budget.audit(known.uid(), batch);
            let submitted = versions_of(&self.files, known.name());
            if !known.has_a_source() {
                known
                    .graph
                    .check_size(batch.counts.iter().sum(), &submitted);
            }
        }

        let awaits_its_purge = all
            .batches
            .iter()
            .find(|batch| self.retention.is_some() && batch.finished_at != 0);
        running
            .or(awaits_its_purge)
            .map(|batch| format!("{batch:?}"))
    }
}

fn versions_of<'a>(files: &'a [Arc<BatchFile>], name: &str) -> Vec<&'a BatchFile> {
    let files = files.iter().map(|file| &**file);
    files.filter(|file| file.settings.name == name).collect()
}
