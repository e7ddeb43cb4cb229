//! The promises, checked against what really happens: what lands in the store, what leaves a
//! leader, what executes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use laneway_core::requests::{PendingRequest, Submit};
use laneway_model::ids::{BatchId, Fence, LaneIndex};
use laneway_model::lease::fence_of;
use laneway_model::money::Usd;
use laneway_model::states::is_satisfied;
use laneway_model::time::{Boot, Now};
use laneway_proto::{
    BatchRecord, BatchSettings, BatchState, Continue, Ending, Grant, LaneRecord, LaneState,
    LeaseRecord, ListRequest, OnLost, StopCause, Verb, to_worker,
};
use prost::Message;

use super::budget::BudgetChecker;
use super::client::{Answer, Request};
use super::disk::Disk;
use super::worker::Worker;
use crate::store::Txn;
use laneway_core::keys::Key;
use laneway_core::provider::ProviderCall;
use laneway_core::{Action, Asker, Config, Input, Plan, Write};

/// Each must come up in any long run of seeds.
pub const HARD_CASES: [&str; 18] = [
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
];

/// A batch, by the order in which they were planned, and a lane's position.
pub type LaneKey = (usize, u32);

struct Planned {
    name: String,
    plan: Arc<Plan>,
    after_failure: Continue,
    sandbox_cap: Option<u64>,
    /// Its id, once its header has landed.
    stored_as: Option<BatchId>,
    /// A person has asked to cancel some of it; to retry some of it.
    cancelled: bool,
    retried: bool,
}

struct Attempt {
    lane: LaneKey,
    worker: usize,
    until: Boot,
    /// As its worker was told it.
    ending: Option<Ending>,
}

#[derive(Default)]
pub struct InvariantChecker {
    pub seen: BTreeMap<&'static str, u64>,
    pub budget: BudgetChecker,
    /// Only coordinators and the store fail.
    nothing_may_be_lost: bool,
    batches: Vec<Planned>,
    /// Every lease that has ever landed, and those that stand.
    granted: BTreeMap<Fence, LaneKey>,
    leased: BTreeSet<Fence>,
    /// Those whose sandbox has never had a worker, so that nothing knows of their fence.
    unjoined: BTreeSet<Fence>,
    satisfied: BTreeSet<LaneKey>,
    /// Those with `on_lost: wait`.
    unfrozen: BTreeSet<LaneKey>,
    attempts: BTreeMap<Fence, Attempt>,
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

    pub fn planned(&mut self, name: &str, plan: Arc<Plan>, settings: &BatchSettings) {
        self.batches.push(Planned {
            name: name.into(),
            plan,
            after_failure: settings.after_failure(),
            sandbox_cap: settings.sandbox_budget_us,
            stored_as: None,
            cancelled: false,
            retried: false,
        });
    }

    pub fn asked(&mut self, request: &Request) {
        self.budget.lifted |= matches!(request, Request::Apply(_));
        if let Request::Submit(Submit { header, .. }) = request {
            self.budget
                .budget_asked(&header.key, header.settings.as_ref().unwrap().budget);
        }
        if let Request::Change(change) = request {
            change
                .settings
                .iter()
                .for_each(|settings| self.budget.budget_asked(&change.batch, settings.budget));
            let batch = self.named(&change.batch);
            self.batches[batch].cancelled |= change.verb() == Verb::Cancel;
            self.batches[batch].retried |= change.verb() == Verb::Retry;
        }
    }

    /// The caps on sandbox time, by batch id.
    pub fn sandbox_caps(&self) -> impl Iterator<Item = (u64, u64)> {
        self.batches
            .iter()
            .filter_map(|batch| Some((batch.stored_as?.0, batch.sandbox_cap?)))
    }

    fn named(&self, name: &str) -> usize {
        self.batches
            .iter()
            .position(|batch| name.split('@').next() == Some(&batch.name))
            .expect("it was planned")
    }

    fn stored_as(&self, id: BatchId) -> usize {
        self.batches
            .iter()
            .position(|batch| batch.stored_as == Some(id))
            .expect("promise 1: a record belongs to no batch")
    }

    /// `on_lost: wait` never freezes, so a person who gives up the wait takes the risk of an
    /// overlap.
    fn is_excused(&self, lane: LaneKey) -> bool {
        let batch = &self.batches[lane.0];
        (batch.cancelled || batch.retried) && self.unfrozen.contains(&lane)
    }

    pub fn answered(&mut self, grant: &Grant, amount: Usd, allowed: bool) {
        if allowed {
            self.budget.told(grant, amount)
        } else {
            _ = self.saw("a spend was refused")
        }
    }

    pub fn committed(&mut self, txn: &Txn, disk: &Disk, workers: &[Worker], time: u64) {
        for write in &txn.writes {
            match write {
                Write::Put(key, value) => match Key::parse(key) {
                    Some(Key::Batch(id)) => {
                        self.header_landed(id, &BatchRecord::decode(&value[..]).unwrap())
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
        for id in self.batches.iter().filter_map(|batch| batch.stored_as) {
            let places = [Key::Batch(id), Key::History(id)]
                .iter()
                .filter(|key| disk.records.contains_key(&key.to_string()))
                .count();
            assert_eq!(
                places, 1,
                "promise 1: batch {id:?} is either stored or folded"
            );
        }
    }

    fn header_landed(&mut self, id: BatchId, header: &BatchRecord) {
        let batch = self.named(&header.key);
        assert_eq!(
            *self.batches[batch].stored_as.get_or_insert(id),
            id,
            "one key has made two batches"
        );
        assert_eq!(
            self.batches
                .iter()
                .filter(|other| other.stored_as == Some(id))
                .count(),
            1,
            "promise 1: a batch has overwritten another"
        );
    }

    fn lane_landed(&mut self, lane: LaneKey, record: &LaneRecord) {
        if is_satisfied(record.outcome()) {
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
        let lane = (self.stored_as(BatchId(lease.batch)), lease.lane);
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
                let stored_as = self.batches[self.named(&submitted.batch)].stored_as;
                assert_eq!(
                    stored_as,
                    Some(BatchId(submitted.id)),
                    "promise 1: a submit was acknowledged and not stored"
                );
            }
            Answer::Lanes(page) => {
                let batch = self.named(&page.batch.as_ref().unwrap().batch);
                for (position, lane) in (0..).zip(&page.lanes) {
                    let is_held_up = matches!(lane.state(), LaneState::Waiting | LaneState::Parked);
                    assert_eq!(lane.reason.is_some(), is_held_up, "promise 5: {lane:?}");
                    let durable = self.satisfied.contains(&(batch, position));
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
        let (fence, lane) = (
            fence_of(&grant.attempt),
            (
                self.named(&grant.batch_name),
                grant.attempt.as_ref().unwrap().lane,
            ),
        );
        let batch = &self.batches[lane.0];
        let is_met = |need: LaneIndex| {
            batch.after_failure == Continue::Always || self.satisfied.contains(&(lane.0, need.0))
        };
        let is_of_the_file = batch.plan.contains(LaneIndex(lane.1));
        assert!(
            !is_of_the_file || batch.plan.dependencies(LaneIndex(lane.1)).all(is_met),
            "lane {lane:?} starts before what it needs"
        );
        assert!(
            self.is_excused(lane) || !self.satisfied.contains(&lane),
            "promise 2: lane {lane:?} runs again after its success"
        );
        // A success that its worker knew of counts, unless that worker then stayed away until the
        // lease ran out.
        let was_done =
            |earlier: &&Attempt| earlier.lane == lane && earlier.ending == Some(Ending::Succeeded);
        for earlier in self
            .attempts
            .values()
            .filter(was_done)
            .filter(|_| !batch.cancelled && !self.is_excused(lane))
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

    pub fn finished(&mut self, fence: Fence, ending: Ending) {
        self.attempts
            .entry(fence)
            .and_modify(|attempt| attempt.ending = Some(ending));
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
            self.batches.len(),
            "promise 1: every batch was acknowledged"
        );
        let running = all
            .batches
            .iter()
            .find(|batch| batch.state() == BatchState::Running);
        for batch in all.batches.iter().filter(|_| running.is_none()) {
            let is_explained = batch.waiting.iter().any(|waiting| waiting.parked);
            assert_eq!(
                is_explained,
                batch.state() == BatchState::Parked,
                "promise 5: {batch:?}"
            );
            self.budget.audit(batch);
        }
        running.map(|batch| format!("{batch:?}"))
    }
}
