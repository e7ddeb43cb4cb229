//! Takes a worker out of use when lane after lane ends in an error on it, and tries it again later.
//!
//! None of this is stored: a new leader finds out again, at the cost of a few relaunches.

use std::collections::BTreeSet;

use laneway_model::ids::{BatchId, Fence};
use laneway_model::reason::Reason;
use laneway_model::time::{Now, Wall};
use laneway_proto::{Ending, Unfit};

use super::leases::Lease;
use super::workers::Worker;
use super::{Effects, Note, State, agents, breaker, place};

/// Bounds the headers that one transition writes.
const KEPT_ERRORS: usize = 100;

struct Erred {
    at: Wall,
    lane: (BatchId, u32),
    fence: Fence,
}

#[derive(Default)]
pub struct Health {
    errors: Vec<Erred>,
    sick: Option<Sick>,
}

struct Sick {
    until: Wall,
    /// Attempts from this fence on are trials.
    trials_from: Fence,
    failed_trials: u32,
}

pub fn is_sick(state: &State, worker: &str) -> bool {
    let says_so = state.workers.by_name.get(worker).is_some_and(|worker| worker.pulse.unfit() != Unfit::No);
    says_so || state.health.get(worker).is_some_and(|health| health.sick.is_some())
}

/// Why the worker takes no lane now.
pub fn bar(state: &State, worker: &Worker, now: Wall) -> Option<Reason> {
    if worker.pulse.unfit() != Unfit::No {
        return Some(Reason::Unfit { worker: worker.name.clone(), why: worker.pulse.unfit() });
    }
    let sick = state.health.get(&worker.name)?.sick.as_ref()?;
    let on_trial = state.leases.usage(&worker.name).fences.last() >= Some(&sick.trials_from);
    (on_trial || now < sick.until)
        .then(|| Reason::Sick { worker: worker.name.clone(), until: (!on_trial).then_some(sick.until) })
}

/// Lays an error to the worker or to the batch. Any other ending of a trial clears the worker.
pub fn observe(state: &mut State, now: Now, lease: &Lease, ending: Ending, out: &mut Effects) {
    let note =
        |text: &str| Note { warning: true, text: text.into(), worker: Some(lease.worker.clone()), ..Note::default() };
    let sick = state.health.get_mut(&lease.worker).and_then(|health| health.sick.as_mut());
    match (ending, sick) {
        (Ending::Lost | Ending::Stopped, _) => {}
        (_, Some(sick)) if lease.fence() < sick.trials_from => {}
        (Ending::Error, Some(sick)) => {
            sick.failed_trials = (sick.failed_trials + 1).min(4);
            sick.until = now.wall + state.fleet.settings.sick_rest * (1 << sick.failed_trials);
        }
        (_, Some(_)) => {
            state.health.remove(&lease.worker);
            out.note(Note { warning: false, ..note("worker is back in use") });
        }
        (Ending::Error, None) => {
            if !falls_sick(state, now, lease) {
                return breaker::strike(state, now, lease.batch(), lease.fence(), out);
            }
            let health = state.health.get_mut(&lease.worker).expect("it has just erred");
            let (until, trials_from) = (now.wall + state.fleet.settings.sick_rest, Fence(state.numbers.next()));
            health.sick = Some(Sick { until, trials_from, failed_trials: 0 });
            for erred in std::mem::take(&mut health.errors) {
                breaker::forgive(state, now, erred.lane.0, erred.fence, out);
            }
            out.note(note("worker is out of use: lanes keep ending in errors on it"));
        }
        (_, None) => {}
    }
}

fn falls_sick(state: &mut State, now: Now, lease: &Lease) -> bool {
    if lease.is_local() || laneway_model::placed::is_remote(lease.record.placed()) {
        return false;
    }
    let settings = &state.fleet.settings;
    let errors = &mut state.health.entry(lease.worker.clone()).or_default().errors;
    errors.retain(|erred| now.wall - erred.at <= settings.sick_within);
    errors.drain(..errors.len().saturating_sub(KEPT_ERRORS - 1));
    errors.push(Erred { at: now.wall, lane: (lease.batch(), lease.record.lane), fence: lease.fence() });
    let lanes: BTreeSet<_> = errors.iter().map(|erred| erred.lane).collect();
    let shape = state.batches[&lease.batch()].plan.shape(lease.record.lane);
    // With no other worker to try the lane on, the fault may as well be the batch's.
    let is_healthy = |other: &Worker| {
        let in_use = other.session.is_some() && other.is_standing() && !place::is_draining(state, other);
        let is_suited = other.has_labels(&shape.labels) && agents::lack(other, shape, None).is_none();
        in_use && is_suited && other.name != lease.worker && !is_sick(state, &other.name)
    };
    lanes.len() >= settings.sick_errors as usize && state.workers.by_name.values().any(is_healthy)
}

/// Forgets workers that have gone.
pub fn tidy(state: &mut State) {
    state.health.retain(|name, _| state.workers.by_name.contains_key(name));
}
