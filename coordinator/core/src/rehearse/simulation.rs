//! One rehearsal, in which time jumps from each ending or alarm to the next.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::Arc;
use std::time::Duration;

use laneway_model::ids::{BatchId, Fence};
use laneway_model::if_set;
use laneway_model::money::Usd;
use laneway_model::reason::{Code, Reason};
use laneway_model::time::{Now, Wall};
use laneway_proto::{BatchView, Offer, Pulse, SubmitHeader, WorkerView};

use super::{Script, Setup, merging, remedies};
use crate::action::{Refusal, SessionId};
use crate::effects::Effects;
use crate::rules::explain::{self, WaitingGroup};
use crate::rules::verdict::Witness;
use crate::rules::windows;
use crate::state::{
    AttemptResult, Fleet, Holder, Outcome, Payer, Plan, Sandbox, Spending, State, Stop, Timer,
    Worker, WorkerKind,
};
use crate::transitions::sandboxes::{retire, tend};
use crate::transitions::submit::{self, Submit};
use crate::transitions::{review, settle};
use crate::views::batch_view;

/// What a grant, a process's start and the commit of its result add to each lane.
const OVERHEAD: Duration = Duration::from_millis(3);
const HORIZON: Duration = Duration::from_secs(366 * 86_400);

pub struct Forecast {
    pub batch: BatchView,
    pub took: Duration,
    /// How long lanes have waited, by the code of their reason.
    pub lost: BTreeMap<Code, Duration>,
    /// The first reason that was met for each thing that held lanes up.
    pub reasons: Vec<Reason>,
    pub assumptions: Vec<String>,
}

pub struct Simulation {
    state: State,
    now: Now,
    batch: BatchId,
    endings: BinaryHeap<Reverse<(Wall, Fence)>>,
    /// The leases from this fence on have no ending yet.
    unplanned: Fence,
    assumptions: BTreeSet<String>,
}

/// An imagined worker is taken to have every program that the batch needs.
fn imagine_worker(view: &WorkerView, plan: &Plan, session: SessionId, now: Now) -> Worker {
    let offer = |program: &str| {
        let known = view
            .offers
            .iter()
            .find(|offer| offer.program == program && (offer.login || offer.key));
        known.cloned().unwrap_or(Offer {
            program: program.into(),
            login: true,
            key: true,
            queues: true,
            reviews: true,
            limits_the_network: true,
            isolates: true,
        })
    };
    let agents = plan
        .shapes()
        .filter_map(|shape| Some(&*shape.agent.as_ref()?.name));
    let programs: BTreeSet<&str> = agents
        .chain(view.offers.iter().map(|offer| &*offer.program))
        .chain(["bwrap", "git"])
        .collect();
    Worker {
        name: view.name.as_str().into(),
        kind: WorkerKind::Standing,
        identity: Holder::default(),
        dial: 0,
        capacity: view.capacity.unwrap_or_default(),
        labels: view.labels.clone(),
        offers: programs.into_iter().map(offer).collect(),
        machine: view.host.clone(),
        session: Some(session),
        last_heard: now.boot,
        pulse: Pulse::default(),
        is_dismissed: false,
    }
}

impl Simulation {
    pub fn new(script: &Script, setup: &Setup) -> Result<Self, String> {
        let mut state = super::loaded(script)?;
        let out = &mut Effects::default();
        // The rehearsal starts long after the wait for workers that follows a load.
        let now = Now {
            boot: script.now.boot + Duration::from_secs(60),
            ..script.now
        };
        state.set_fleet(Arc::new(Fleet::new(setup.fleet.clone())), now, out);
        for (session, view) in (0..).zip(&setup.workers) {
            state.add_worker(imagine_worker(view, &script.plan, SessionId(session), now));
        }

        let header = SubmitHeader {
            settings: Some(setup.settings.clone()),
            ..SubmitHeader::default()
        };
        let request = Submit {
            header,
            plan: script.plan.clone(),
            uid: "rehearsal".into(),
        };
        let submitted =
            submit::submit(&mut state, now, &script.asker, request, out).map_err(|refusal| {
                match refusal {
                    Refusal::Conflict(cause)
                    | Refusal::NotFound(cause)
                    | Refusal::Forbidden(cause) => cause,
                    Refusal::StoreFull | Refusal::Archived { .. } => {
                        format!("a new batch was refused with {refusal:?}")
                    }
                }
            })?;

        let assumptions = submitted
            .warnings
            .into_iter()
            .chain(submitted.payers)
            .collect();
        Ok(Self {
            state,
            now,
            batch: BatchId(submitted.id),
            endings: BinaryHeap::new(),
            unplanned: Fence(0),
            assumptions,
        })
    }

    pub fn play(mut self) -> Forecast {
        let start = self.now.wall;
        let mut reasons = BTreeMap::new();
        let mut lost = BTreeMap::new();
        // Waiting is lost time only if some lane ends after it.
        let mut last_ending = start;
        let mut lost_by_then = BTreeMap::new();

        loop {
            self.start_lanes();
            let batch = self.state.batch(self.batch);
            if batch.last_ending() > last_ending {
                last_ending = batch.last_ending();
                lost_by_then = lost.clone();
            }

            let next = self
                .next_event()
                .filter(|at| *at - start <= HORIZON && batch.is_running());
            let step = next.map_or(Duration::ZERO, |next| next - self.now.wall);
            for WaitingGroup { reason, lanes, .. } in explain::waiting(&self.state, batch, self.now)
            {
                if reason != Reason::Dependencies && !step.is_zero() {
                    let sum: &mut Duration = lost.entry(reason.code()).or_default();
                    *sum = sum.saturating_add(step.saturating_mul(lanes));
                }
                reasons.entry(remedies::subject(&reason)).or_insert(reason);
            }
            if next.is_none() {
                break;
            }
            self.now = Now {
                boot: self.now.boot + step,
                wall: self.now.wall + step,
            };
            self.end_lanes();
        }

        Forecast {
            batch: batch_view::of(&self.state, self.state.batch(self.batch), self.now),
            took: last_ending - start,
            lost: lost_by_then,
            reasons: reasons.into_values().collect(),
            assumptions: self.assumptions.into_iter().collect(),
        }
    }

    fn start_lanes(&mut self) {
        let (state, now) = (&mut self.state, self.now);
        let out = &mut Effects::default();
        state.set_alarm(now.wall);
        state.wake(now.wall);
        if state
            .timers()
            .deadline(&Timer::Review)
            .is_some_and(|due| due <= now.boot)
        {
            state.restart_timer(&Timer::Review, now.boot);
            review::review(state, now, out);
        }

        imagine_sandboxes(state, now);
        crate::schedule(state, now, out);
        if let Some(next) = imagine_sandboxes(state, now) {
            state.set_alarm(next);
            self.assumptions.insert("a sandbox starts at once".into());
        }
        if state.batch(self.batch).plan().may_go_remote() {
            let planned = self.endings.len();
            self.endings
                .retain(|Reverse((_, fence))| state.leases().contains(*fence));
            if self.endings.len() < planned {
                // A lane has run out of sandbox minutes, which may make room for another.
                return self.start_lanes();
            }
        }

        // A job that no longer matters ends at once.
        let jobs = state
            .merge_queues()
            .all()
            .values()
            .flat_map(|queue| queue.jobs());
        let stopped = Vec::from_iter(jobs.copied().filter(|&it| state.lease(it).stop.is_some()));

        if !stopped.is_empty() {
            for fence in stopped {
                let result =
                    AttemptResult::presumed(Outcome::Stopped, String::new(), Spending::default());
                settle::settle(state, now, fence, result, Witness::Reported, out);
                self.endings.retain(|Reverse((_, other))| *other != fence);
            }

            return self.start_lanes();
        }

        for lease in state.leases().from(self.unplanned) {
            let length = merging::length_of(state, lease);
            self.endings.push(Reverse((
                (lease.started_at + length).max(now.wall) + OVERHEAD,
                lease.fence,
            )));
            self.unplanned = Fence(lease.fence.0 + 1);
        }
    }

    fn next_event(&self) -> Option<Wall> {
        let wakes = self
            .state
            .batches()
            .values()
            .map(|batch| batch.next_wake(self.now.wall));
        let times = wakes
            .chain(self.endings.peek().map(|Reverse((at, _))| *at))
            .chain([self.state.scheduling().alarm()]);
        times
            .filter(|at| self.now.wall < *at && *at < Wall::NEVER)
            .min()
    }

    fn end_lanes(&mut self) {
        self.state.turn_the_day(self.now);
        while let Some(&Reverse((at, fence))) = self.endings.peek()
            && at <= self.now.wall
        {
            self.endings.pop();
            let lease = self.state.lease(fence).clone();
            let batch = self.state.batch(lease.batch);
            let left = batch.plan().lane(lease.lane).cost - batch.lane(lease.lane).spent();
            let left = if lease.job.is_some() { Usd::ZERO } else { left };

            // Only a cap below its estimate leaves a lane short. It spends what it has, and is
            // refused as much again.
            let spending = match lease.payer {
                Payer::Subscription { .. } => Spending {
                    spent: left,
                    ..Spending::default()
                },
                Payer::Metered { reserved, .. } => Spending {
                    spent: left.min(reserved),
                    refused: if_set((left - reserved).min(reserved)),
                    ..Spending::default()
                },
            };
            let outcome = if spending.refused.is_some() {
                Outcome::Failed
            } else {
                Outcome::Succeeded {
                    follow_ups: Vec::new(),
                }
            };
            let mut result = AttemptResult::presumed(outcome, String::new(), spending);
            let assumption = merging::add_to(&mut result, &self.state, &lease);
            self.assumptions.extend(assumption.map(String::from));
            settle::settle(
                &mut self.state,
                self.now,
                fence,
                result,
                Witness::Reported,
                &mut Effects::default(),
            );

            if let (Payer::Subscription { .. }, Some(account)) = (lease.payer, &lease.account) {
                self.use_windows(account);
            }
        }
    }

    /// A lane takes its share of each window. An account with no reading is taken to have a window
    /// of five hours.
    fn use_windows(&mut self, name: &str) {
        let fleet = self.state.fleet().clone();
        let now = self.now.wall;
        let Some(account) = &fleet.account(name) else {
            return;
        };
        let mut record = self.state.accounts().record(name).clone();
        if record.windows.is_empty() {
            let share = windows::share(&fleet, account, None);
            self.assumptions.insert(format!(
                "`{name}` has no reading yet, so a lane takes {share} of a five-hour window"
            ));
            record
                .windows
                .insert("five_hour".into(), Default::default());
        }

        for (name, window) in &mut record.windows {
            window.used =
                windows::used(window, now).0 + windows::share(&fleet, account, Some(window)).0;
            if Wall(window.resets_at) <= now {
                let hours = if name.contains("day") || name.contains("week") {
                    7 * 24
                } else {
                    5
                };
                window.resets_at = (now + Duration::from_secs(hours * 3600)).0;
            }
        }
        self.state
            .save_account(name, record, &mut Effects::default());
    }
}

/// Each sandbox starts and is extended at once, and is gone with its lease. Returns when a sandbox
/// is next due.
fn imagine_sandboxes(state: &mut State, now: Now) -> Option<Wall> {
    let out = &mut Effects::default();
    for provider in state.fleet().clone().spec().providers.keys() {
        state.provider_mut(provider).is_proven = true;
    }

    for fence in Vec::from_iter(state.sandboxes().all().map(Sandbox::fence)) {
        state.edit_sandbox(fence, out, |sandbox| {
            sandbox.record.process = 1;
            sandbox.record.promised = Wall::NEVER.0;
        });
        if let Some(lease) = state.leases().get(fence) {
            if lease.holder.is_none() {
                state.set_holder(fence, Holder::default(), now.wall, out);
            }
            tend::keep(state, now, fence, out);
        }
        if state
            .leases()
            .get(fence)
            .is_some_and(|lease| lease.stop == Some(Stop::Minutes))
        {
            let result =
                AttemptResult::presumed(Outcome::Stopped, String::new(), Spending::default());
            settle::settle(state, now, fence, result, Witness::Reported, out);
        }
        if !state.leases().contains(fence) {
            retire::forget(state, now, fence, out);
        }
    }

    let times = |sandbox: &Sandbox| {
        [
            sandbox.record.renew_at,
            sandbox
                .record
                .until
                .saturating_sub_unsigned(sandbox.record.margin_us)
                + 1,
        ]
    };
    state
        .sandboxes()
        .all()
        .flat_map(times)
        .map(Wall)
        .filter(|at| *at > now.wall)
        .min()
}
