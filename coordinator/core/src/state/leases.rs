//! All leases, with the sums of what they hold on each worker and in each scope.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use laneway_model::ids::Fence;
use laneway_model::money::Usd;
use laneway_model::states::Word;
use laneway_model::time::{Boot, Now, Wall};
use laneway_proto::{Activity, AttemptRef, Cost, Ending, JobKind, LaneRecord, LeaseRecord};

use crate::codec::keys::Key;
use crate::effects::Effects;
use crate::state::{
    Holder, Lease, Phase, Sandbox, Scope, Scoped, Sign, SpendRequest, State, Stop, Tenancy, Timer,
};

/// How often the leader looks whether the worker of a `run` still holds its lock.
const PROBE_EVERY: Duration = Duration::from_secs(2);

/// What the leases on one worker or machine take.
#[derive(Debug, Default, PartialEq)]
pub struct Usage {
    pub fences: BTreeSet<Fence>,
    pub cpus: u64,
    pub memory: u64,
    /// How many oversized lanes run. Nothing may join such a lane.
    pub oversized: u32,
    /// How many of the leases are not those of agents.
    pub commands: u32,
}

static UNUSED: Usage = Usage {
    fences: BTreeSet::new(),
    cpus: 0,
    memory: 0,
    oversized: 0,
    commands: 0,
};

impl Usage {
    pub fn slots(&self) -> u32 {
        self.fences.len() as u32
    }

    fn count(&mut self, lease: &Lease, sign: Sign) {
        sign.apply_to_set(&mut self.fences, lease.fence);
        sign.apply(&mut self.cpus, lease.room.cpus);
        sign.apply(&mut self.memory, lease.room.memory);
        sign.apply(&mut self.oversized, lease.room.is_oversized.into());
        sign.apply(&mut self.commands, (!lease.room.is_for_an_agent).into());
    }
}

/// Sums over the leases and sandboxes in one scope.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Holdings {
    pub running: u32,
    pub spent: Cost,
    /// What is reserved and not yet spent, for sandboxes too.
    pub open: Usd,
    pub asked: Usd,
    /// The leases with an open reservation, and how many of those wait for more.
    pub holders: u32,
    pub holders_asking: u32,
    /// The sandboxes that are not paid for yet, and what they have reserved.
    pub sandboxes: u32,
    pub for_sandboxes: Cost,
}

/// All that follows from the leases and the sandboxes.
#[derive(Debug, Default, PartialEq)]
pub(super) struct LeaseSums {
    by_worker: BTreeMap<Arc<str>, Usage>,
    /// The sum over the workers of all `laneway run`s.
    this_machine: Usage,
    holdings: Scoped<Holdings>,
    claims: BTreeMap<String, Fence>,
    asking: BTreeSet<Fence>,
}

impl LeaseSums {
    pub(super) fn count(&mut self, lease: &Lease, sign: Sign) {
        let usage = self.by_worker.entry(lease.worker.clone()).or_default();
        usage.count(lease, sign);
        if usage.fences.is_empty() {
            self.by_worker.remove(&lease.worker);
        }
        if lease.is_local() {
            self.this_machine.count(lease, sign);
        }

        for claim in &lease.claims.held {
            match sign {
                Sign::Plus => self.claims.insert(claim.clone(), lease.fence),
                Sign::Minus => self.claims.remove(claim),
            };
        }
        if lease.ask.is_some() {
            sign.apply_to_set(&mut self.asking, lease.fence);
        }

        let is_a_holder = lease.open() > Usd::ZERO;
        for scope in lease.scopes() {
            let mut sums = self.holdings.get(scope);
            sign.apply(&mut sums.running, lease.job.is_none().into());
            sign.apply(&mut sums.spent, lease.payer.cost());
            sign.apply(&mut sums.open, lease.open());
            sign.apply(&mut sums.asked, lease.asked());
            sign.apply(&mut sums.holders, is_a_holder.into());
            sign.apply(
                &mut sums.holders_asking,
                (is_a_holder && lease.ask.is_some()).into(),
            );
            self.holdings.set(scope, sums);
        }
    }

    pub(super) fn count_sandbox(&mut self, sandbox: &Sandbox, sign: Sign) {
        let Some(reserved) = sandbox.reserved() else {
            return;
        };
        for scope in sandbox.spender().scopes(sandbox.batch()) {
            let mut sums = self.holdings.get(scope);
            sign.apply(&mut sums.sandboxes, 1);
            sign.apply(&mut sums.for_sandboxes, reserved);
            sign.apply(&mut sums.open, Usd(reserved.sandbox));
            self.holdings.set(scope, sums);
        }
    }
}

#[derive(Default)]
pub struct LeaseTable {
    by_fence: BTreeMap<Fence, Lease>,
    pub(super) sums: LeaseSums,
}

impl LeaseTable {
    pub fn count(&self) -> usize {
        self.by_fence.len()
    }

    pub fn get(&self, fence: Fence) -> Option<&Lease> {
        self.by_fence.get(&fence)
    }

    pub fn contains(&self, fence: Fence) -> bool {
        self.by_fence.contains_key(&fence)
    }

    pub fn from(&self, fence: Fence) -> impl Iterator<Item = &Lease> {
        self.by_fence.range(fence..).map(|(_, lease)| lease)
    }

    /// The leases that wait for a larger reservation, the oldest first.
    pub fn asking(&self) -> Vec<Fence> {
        self.sums.asking.iter().copied().collect()
    }

    pub fn holder_of(&self, claim: &str) -> Option<&Lease> {
        self.sums
            .claims
            .get(claim)
            .map(|fence| &self.by_fence[fence])
    }

    pub fn holdings(&self) -> &Scoped<Holdings> {
        &self.sums.holdings
    }

    pub fn held_in(&self, scope: Scope<'_>) -> Holdings {
        self.sums.holdings.get(scope)
    }

    pub fn usage(&self, worker: &str) -> &Usage {
        self.sums.by_worker.get(worker).unwrap_or(&UNUSED)
    }

    pub fn usage_of_this_machine(&self) -> &Usage {
        &self.sums.this_machine
    }

    pub fn fences_of(&self, worker: &str) -> Vec<Fence> {
        self.usage(worker).fences.iter().copied().collect()
    }

    /// The names of the workers that hold a lease.
    pub fn workers(&self) -> impl Iterator<Item = &Arc<str>> {
        self.sums.by_worker.keys()
    }
}

impl State {
    pub(crate) fn leases(&self) -> &LeaseTable {
        &self.leases
    }

    /// Panics unless there is such a lease.
    pub(crate) fn lease(&self, fence: Fence) -> &Lease {
        &self.leases.by_fence[&fence]
    }

    /// The running attempt that a worker's request names. An attempt that was written off hears so
    /// on its worker's stream.
    pub(crate) fn lease_of(&self, attempt: Option<&AttemptRef>) -> Option<&Lease> {
        let attempt = attempt?;
        self.leases
            .get(Fence(attempt.fence))
            .filter(|lease| self.batch(lease.batch).header().uid == attempt.batch_uid)
    }

    /// Why the attempt is to stop, if it is. Cancelling a whole batch does not write to each of its
    /// leases.
    pub(crate) fn stop_cause(&self, lease: &Lease) -> Option<Stop> {
        if lease.epoch < self.batch(lease.batch).header().cancelled_epoch {
            Some(Stop::Cancelled)
        } else {
            lease.stop
        }
    }

    /// When the lease runs out. It is `None` for an overdue lease, which `on_lost: wait` keeps.
    pub(crate) fn expiry(&self, fence: Fence) -> Option<Boot> {
        self.timers.deadline(&Timer::Lease(fence))
    }

    pub(crate) fn open_lease(&mut self, lease: Lease, now: Now, out: &mut Effects) {
        out.put(Key::Lease(lease.fence), &LeaseRecord::from(&lease));
        if let Some(tenancy) = lease.tenancy() {
            self.batch_mut(lease.batch)
                .set_tenancy(lease.lane, Some(tenancy), now.wall);
        }

        self.insert_lease(lease, now.boot);
    }

    pub(super) fn insert_lease(&mut self, lease: Lease, now: Boot) {
        self.leases.sums.count(&lease, Sign::Plus);
        self.count_job(&lease, Sign::Plus);
        self.prefixes.started(&lease, self.fleet.settings());
        self.timers
            .set(Timer::Lease(lease.fence), now + time_to_expiry(&lease));
        self.relist_worker(&lease.worker);
        self.leases.by_fence.insert(lease.fence, lease);
    }

    /// Starts the lease's time afresh. An overdue attempt is running again.
    pub(crate) fn renew_lease(&mut self, fence: Fence, now: Now) {
        let lease = &self.leases.by_fence[&fence];
        self.timers
            .set(Timer::Lease(fence), now.boot + time_to_expiry(lease));

        let batch = self
            .batches
            .get_mut(&lease.batch)
            .expect("a batch with a lease stays in memory");
        if batch.lane(lease.lane).phase() == Phase::Overdue && lease.job.is_none() {
            batch.set_tenancy(lease.lane, lease.tenancy(), now.wall);
        }
    }

    /// Has the lease run out at this time instead.
    pub(crate) fn set_expiry(&mut self, fence: Fence, at: Boot) {
        self.timers.set(Timer::Lease(fence), at);
    }

    /// Keeps a lease that has run out, until its worker is heard from or a person steps in.
    pub(crate) fn keep_overdue(&mut self, fence: Fence, now: Wall) {
        let &Lease { batch, lane, .. } = self.lease(fence);
        self.timers.cancel(Timer::Lease(fence));
        self.batch_mut(batch).set_tenancy(
            lane,
            Some(Tenancy {
                fence,
                phase: Phase::Overdue,
            }),
            now,
        );
    }

    pub(super) fn postpone_lease_expiries(&mut self, by: Duration) {
        for &fence in self.leases.by_fence.keys() {
            if let Some(expiry) = self.timers.deadline(&Timer::Lease(fence)) {
                self.timers.set(Timer::Lease(fence), expiry + by);
            }
        }
    }

    /// Changes a lease's money or claims, and stores it.
    pub(crate) fn save_lease(
        &mut self,
        fence: Fence,
        out: &mut Effects,
        edit: impl FnOnce(&mut Lease),
    ) {
        self.edit_lease(fence, edit);
        out.put(Key::Lease(fence), &LeaseRecord::from(self.lease(fence)));
    }

    /// Books what a running attempt has spent in all, beyond what is booked for it.
    pub(crate) fn book_spending(&mut self, fence: Fence, spent: Usd, out: &mut Effects) {
        let lease = self.lease(fence).clone();
        let payer = lease.payer.with_spent(spent);
        let day = lease.booking_day.unwrap_or(self.ledger.today());
        self.book(day, lease.spender(), lease.payer.cost(), payer.cost(), out);
        self.save_lease(fence, out, |lease| lease.payer = payer);
    }

    /// A request is not stored, since its worker sends it again to each leader.
    pub(crate) fn set_ask(&mut self, fence: Fence, ask: Option<SpendRequest>) {
        self.edit_lease(fence, |lease| lease.ask = ask);
    }

    fn edit_lease(&mut self, fence: Fence, edit: impl FnOnce(&mut Lease)) {
        let lease = self
            .leases
            .by_fence
            .get_mut(&fence)
            .expect("the caller found it");
        self.leases.sums.count(lease, Sign::Minus);
        edit(lease);
        self.leases.sums.count(lease, Sign::Plus);

        let batch = lease.batch;
        self.batch_mut(batch).doubt_parking();
        self.scheduling.request_pass();
    }

    pub(crate) fn set_activity(&mut self, fence: Fence, activity: Activity) {
        self.leases
            .by_fence
            .get_mut(&fence)
            .expect("the caller found it")
            .activity = Some(activity.into());
    }

    /// The attempt keeps all that it holds until its lease ends.
    pub(crate) fn set_stop(&mut self, fence: Fence, stop: Stop, out: &mut Effects) {
        let lease = self
            .leases
            .by_fence
            .get_mut(&fence)
            .expect("the caller found it");
        lease.stop = Some(stop);
        out.put(Key::Lease(fence), &LeaseRecord::from(&*lease));
    }

    /// Gives a sandbox's lease to the worker that has joined. The attempt begins only now.
    pub(crate) fn set_holder(
        &mut self,
        fence: Fence,
        holder: Holder,
        now: Wall,
        out: &mut Effects,
    ) {
        self.save_lease(fence, out, |lease| {
            lease.holder = Some(holder);
            lease.started_at = now;
        });
        let &Lease { batch, lane, .. } = self.lease(fence);

        if let Some(tenancy) = self.lease(fence).tenancy() {
            self.batch_mut(batch).set_tenancy(lane, Some(tenancy), now);
        }
    }

    /// Ends a lease, books its cost, and stores its lane's record, whose last attempt is the one
    /// that has ended.
    pub(crate) fn end_lease(
        &mut self,
        fence: Fence,
        record: LaneRecord,
        now: Now,
        out: &mut Effects,
    ) {
        let lease = self.remove_lease(fence, out);
        let attempt = record
            .attempts
            .last()
            .expect("the caller has added the attempt");

        *self
            .totals
            .endings
            .entry(attempt.ending().word())
            .or_default() += 1;
        self.totals.cache_hits += u64::from(attempt.origin().is_some());
        let day = lease.booking_day.unwrap_or(self.ledger.today());
        self.book(
            day,
            lease.spender(),
            lease.payer.cost(),
            attempt.cost.unwrap_or_default(),
            out,
        );
        self.prefixes.ended(&lease, now.wall);

        let batch = self.batch_mut(lease.batch);
        batch.save_lane(lease.lane, record, now, out);
        batch.set_tenancy(lease.lane, None, now.wall);
    }

    /// Puts a lane back in the queue as if it had never been granted. No worker may have heard of
    /// the grant.
    pub(crate) fn withdraw_lease(&mut self, fence: Fence, now: Wall, out: &mut Effects) {
        let lease = self.remove_lease(fence, out);
        self.prefixes.withdrawn(&lease);

        if lease.job.is_none() {
            self.batch_mut(lease.batch)
                .set_tenancy(lease.lane, None, now);
        }
    }

    /// Ends the lease of a merge queue's job, which has no cost but its sandbox's.
    pub(crate) fn end_job(&mut self, fence: Fence, ending: Ending, out: &mut Effects) {
        let lease = self.remove_lease(fence, out);

        if lease.job.is_some_and(|job| job.kind() != JobKind::Land) {
            *self.totals.checks.entry(ending.word()).or_default() += 1;
        }
    }

    fn count_job(&mut self, lease: &Lease, sign: Sign) {
        if lease.job.is_some() {
            self.merge_queues.count_job(lease, sign);
            self.batch_mut(lease.batch).count_job(sign);
        }
    }

    fn remove_lease(&mut self, fence: Fence, out: &mut Effects) -> Lease {
        let lease = self
            .leases
            .by_fence
            .remove(&fence)
            .expect("the caller found it");
        out.delete(Key::Lease(fence));

        self.leases.sums.count(&lease, Sign::Minus);
        self.count_job(&lease, Sign::Minus);
        self.timers.cancel(Timer::Lease(fence));
        self.relist_worker(&lease.worker);
        self.ask_for_a_list(fence);
        self.scheduling.request_pass();
        lease
    }
}

fn time_to_expiry(lease: &Lease) -> Duration {
    // The margin covers a worker's slow clock, and the time that its watchdog takes to freeze the
    // lane.
    let margin = lease.ttl / 4 + Duration::from_millis(250);
    if lease.is_local() {
        PROBE_EVERY
    } else {
        lease.ttl + margin
    }
}
