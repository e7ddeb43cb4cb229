//! One rehearsal: time jumps from each ending or alarm to the next.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::Arc;
use std::time::Duration;

use laneway_model::ids::{BatchId, Fence};
use laneway_model::money::Usd;
use laneway_model::reason::Reason;
use laneway_model::time::{Now, Wall};
use laneway_proto::{BatchState, BatchView, Ending, Offer, Pulse, Report, SubmitHeader, WorkerView};

use super::{Script, Setup};
use crate::core::workers::{Worker, relist};
use crate::core::{
    Effects, Fleet, Plan, Refusal, SessionId, State, apply, sandboxes, schedule, settle, submit, view, windows,
};

/// What a grant, a process's start and the commit of its result add to each lane.
const OVERHEAD: Duration = Duration::from_millis(3);
const HORIZON: Duration = Duration::from_secs(366 * 86_400);

pub struct Outcome {
    pub batch: BatchView,
    pub took: Duration,
    pub lost: BTreeMap<&'static str, Duration>,
    /// The first reason met for each thing that held lanes up.
    pub reasons: Vec<Reason>,
    pub assumptions: Vec<String>,
}

pub struct Stage {
    state: State,
    now: Now,
    batch: BatchId,
    endings: BinaryHeap<Reverse<(Wall, Fence)>>,
    /// Leases from here on have no ending yet.
    unplanned: Fence,
    assumptions: BTreeSet<String>,
}

/// It is taken to have every program that the batch needs.
fn worker(view: &WorkerView, plan: &Plan, session: SessionId, now: Now) -> Worker {
    let offer = |program: &str| {
        let known = view.offers.iter().find(|offer| offer.program == program && (offer.login || offer.key));
        known.cloned().unwrap_or(Offer { program: program.into(), login: true, key: true, seals: true, isolates: true })
    };
    let agents = plan.shapes.iter().filter_map(|shape| Some(&*shape.agent.as_ref()?.name));
    let programs: BTreeSet<&str> =
        agents.chain(view.offers.iter().map(|offer| &*offer.program)).chain(["bwrap", "git"]).collect();
    Worker {
        name: view.name.as_str().into(),
        home: String::new(),
        incarnation: 0,
        process: 0,
        dial: 0,
        capacity: view.capacity.unwrap_or_default(),
        labels: view.labels.clone(),
        offers: programs.into_iter().map(offer).collect(),
        machine: view.host.clone(),
        local: None,
        is_a_sandbox: false,
        is_nested: false,
        session: Some(session),
        heard: now.boot,
        pulse: Pulse::default(),
        dismissed: false,
        listed: None,
    }
}

impl Stage {
    pub fn set(script: &Script, setup: &Setup) -> Result<Self, String> {
        let (mut state, out) = (super::loaded(script)?, &mut Effects::default());
        // Long past the wait for workers that follows a load.
        let now = Now { boot: script.now.boot + Duration::from_secs(60), ..script.now };
        apply::store(&mut state, now, Arc::new(Fleet::new(setup.fleet.clone())), out);
        let workers =
            (0..).zip(&setup.workers).map(|(session, view)| worker(view, &script.plan, SessionId(session), now));
        state.workers.by_name = workers.map(|worker| (worker.name.clone(), worker)).collect();
        setup.workers.iter().for_each(|view| relist(&mut state, &view.name));
        let header = SubmitHeader { settings: Some(setup.settings.clone()), ..SubmitHeader::default() };
        let submitted =
            submit::submit(&mut state, now, &script.asker, (header, script.plan.clone(), String::new()), out);
        let submitted = submitted.map_err(|refusal| match refusal {
            Refusal::Conflict(cause) => cause,
            other => unreachable!("a new batch was refused with {other:?}"),
        })?;
        let (batch, assumptions) =
            (BatchId(submitted.id), submitted.warnings.into_iter().chain(submitted.payers).collect());
        Ok(Self { state, now, batch, endings: BinaryHeap::new(), unplanned: Fence(0), assumptions })
    }

    pub fn play(mut self) -> Outcome {
        let (start, mut lost, mut reasons) = (self.now.wall, BTreeMap::new(), BTreeMap::new());
        // Waiting is lost time only if some lane ends after it.
        let (mut last_event, mut lost_by_then) = (start, BTreeMap::new());
        loop {
            self.start_lanes();
            let batch = &self.state.batches[&self.batch];
            if batch.last_ending > last_event {
                (last_event, lost_by_then) = (batch.last_ending, lost.clone());
            }
            let next = self.next_event().filter(|at| *at - start <= HORIZON && batch.state() == BatchState::Running);
            let step = next.map_or(Duration::ZERO, |next| next - self.now.wall);
            for (reason, lanes, _) in view::waiting(&self.state, batch, self.now) {
                if reason != Reason::Dependencies && !step.is_zero() {
                    let sum: &mut Duration = lost.entry(reason.code().word()).or_default();
                    *sum = sum.saturating_add(step.saturating_mul(lanes));
                }
                reasons.entry(super::remedies::subject(&reason)).or_insert(reason);
            }
            if next.is_none() {
                break;
            }
            self.now = Now { boot: self.now.boot + step, wall: self.now.wall + step };
            self.end_lanes();
        }
        let batch = view::batch(&self.state, &self.state.batches[&self.batch], self.now);
        let (reasons, assumptions) = (reasons.into_values().collect(), self.assumptions.into_iter().collect());
        Outcome { batch, took: last_event - start, lost: lost_by_then, reasons, assumptions }
    }

    fn start_lanes(&mut self) {
        let (state, out) = (&mut self.state, &mut Effects::default());
        state.batches.values_mut().for_each(|batch| _ = batch.wake(self.now.wall));
        schedule::review(state, self.now, out);
        state.worth_a_pass = true;
        sandboxes::pretend(state, self.now);
        schedule::schedule(state, self.now, out);
        if let Some(next) = sandboxes::pretend(state, self.now) {
            state.alarm = state.alarm.min(next);
            self.assumptions.insert("a sandbox starts at once".into());
        }
        if state.batches[&self.batch].plan.may_go_remote {
            let planned = self.endings.len();
            self.endings.retain(|Reverse((_, fence))| state.leases.get(*fence).is_some());
            if self.endings.len() < planned {
                // A lane has run out of sandbox minutes, which may make room for another.
                return self.start_lanes();
            }
        }
        for lease in state.leases.from(self.unplanned) {
            let length = Duration::from_micros(state.batches[&lease.batch()].plan.lane(lease.record.lane).cost);
            let ends_at = (Wall(lease.record.started_at) + length).max(self.now.wall) + OVERHEAD;
            self.endings.push(Reverse((ends_at, lease.fence())));
            self.unplanned = Fence(lease.record.fence + 1);
        }
    }

    fn next_event(&self) -> Option<Wall> {
        let wakes = self.state.batches.values().map(|batch| batch.next_wake(self.now.wall));
        let times = wakes.chain(self.endings.peek().map(|Reverse((at, _))| *at)).chain([self.state.alarm]);
        times.filter(|at| self.now.wall < *at && *at < Wall::NEVER).min()
    }

    fn end_lanes(&mut self) {
        self.state.turn_the_day(self.now);
        while let Some(Reverse((_, fence))) =
            self.endings.peek().copied().filter(|Reverse((at, _))| *at <= self.now.wall)
        {
            self.endings.pop();
            let lease = &self.state.leases[fence].record;
            let batch = &self.state.batches[&BatchId(lease.batch)];
            let left = batch.plan.shape(lease.lane).estimate - batch.lane(lease.lane).spent();
            let (reserved, account) = (Usd(lease.reserved), lease.notional.then(|| lease.account.clone()));
            // Only a cap below its estimate leaves a lane short. It spends what it has, and is refused as much again.
            let refused = if lease.notional { Usd::ZERO } else { (left - reserved).min(reserved) };
            let ending = if refused > Usd::ZERO { Ending::Failed } else { Ending::Succeeded };
            let spent = if lease.notional { left } else { left.min(reserved) };
            let report = Report { ending: ending.into(), spent: spent.0, refused: refused.0, ..Report::default() };
            settle::settle(&mut self.state, self.now, fence, report, true, &mut Effects::default());
            account.into_iter().for_each(|account| self.use_windows(&account));
        }
    }

    /// A lane takes its share of each window. An account with no reading is taken to have a five-hour one.
    fn use_windows(&mut self, name: &str) {
        let (fleet, now) = (&self.state.fleet, self.now.wall);
        let Some(account) = &fleet.account(name) else { return };
        let record = self.state.accounts.records.entry(name.into()).or_default();
        if record.windows.is_empty() {
            let share = windows::share(fleet, account, None);
            self.assumptions
                .insert(format!("`{name}` has no reading yet, so a lane takes {share} of a five-hour window"));
            record.windows.insert("five_hour".into(), Default::default());
        }
        for (name, window) in &mut record.windows {
            window.used = windows::used(window, now).0 + windows::share(fleet, account, Some(window)).0;
            if Wall(window.resets_at) <= now {
                let hours = if name.contains("day") || name.contains("week") { 7 * 24 } else { 5 };
                window.resets_at = (now + Duration::from_secs(hours * 3600)).0;
            }
        }
    }
}
