//! Lays an error to its worker or to its batch. A worker on which lane after lane ends in an error
//! is taken out of use, and tried again later.

use std::collections::BTreeSet;

use laneway_model::time::Now;
use laneway_proto::Ending;

use crate::action::Note;
use crate::effects::Effects;
use crate::rules::{placement, programs};
use crate::state::{Lease, Sickness, State, WorkerError, WorkerHealth};
use crate::transitions::breaker;

/// The errors that are remembered of one worker, which bounds the headers that one transition
/// writes.
const KEPT_ERRORS: usize = 100;

pub fn observe(state: &mut State, now: Now, lease: &Lease, ending: Ending, out: &mut Effects) {
    if matches!(ending, Ending::Lost | Ending::Stopped) {
        return;
    }
    match state.sickness(&lease.worker) {
        Some(sickness) if lease.fence >= sickness.trials_from => {
            trial_has_ended(state, now, lease, sickness, ending, out)
        }
        None if ending == Ending::Error => error(state, now, lease, out),
        Some(_) | None => {}
    }
}

/// Each failed trial doubles the rest. Any other ending clears the worker.
fn trial_has_ended(
    state: &mut State,
    now: Now,
    lease: &Lease,
    sickness: Sickness,
    ending: Ending,
    out: &mut Effects,
) {
    if ending == Ending::Error {
        let failed_trials = (sickness.failed_trials + 1).min(4);
        let until = now.wall + state.settings().sick_rest * (1 << failed_trials);
        state.set_health(
            &lease.worker,
            WorkerHealth::Sick(Sickness {
                until,
                failed_trials,
                ..sickness
            }),
        );
    } else {
        state.set_health(&lease.worker, WorkerHealth::InUse { errors: Vec::new() });
        out.note(Note::new("worker is back in use").of_worker(&lease.worker));
    }
}

fn error(state: &mut State, now: Now, lease: &Lease, out: &mut Effects) {
    // A `run` has no other worker, and a sandbox is used only once.
    if lease.is_local() || lease.is_remote() {
        return breaker::strike(state, now, lease, out);
    }

    let mut errors = state.recent_errors(&lease.worker).to_vec();
    errors.retain(|error| now.wall - error.at <= state.settings().sick_within);
    errors.drain(..errors.len().saturating_sub(KEPT_ERRORS - 1));
    errors.push(WorkerError {
        at: now.wall,
        batch: lease.batch,
        lane: lease.lane,
        fence: lease.fence,
    });

    let lanes: BTreeSet<_> = errors
        .iter()
        .map(|error| (error.batch, error.lane))
        .collect();
    if lanes.len() < state.settings().sick_errors as usize || !has_another_worker(state, lease) {
        state.set_health(&lease.worker, WorkerHealth::InUse { errors });
        return breaker::strike(state, now, lease, out);
    }

    let sickness = Sickness {
        until: now.wall + state.settings().sick_rest,
        trials_from: state.next_fence(),
        failed_trials: 0,
    };
    state.set_health(&lease.worker, WorkerHealth::Sick(sickness));
    for error in errors {
        breaker::forgive(state, now, error.batch, error.fence, out);
    }
    out.note(
        Note::new("worker is out of use: lanes keep ending in errors on it")
            .of_worker(&lease.worker)
            .warning(),
    );
}

/// With no other worker to try the lane on, the fault may as well be the batch's.
fn has_another_worker(state: &State, lease: &Lease) -> bool {
    let shape = state
        .batch(lease.batch)
        .plan()
        .shape_in(lease.lane, lease.role);
    state.workers().connected().any(|other| {
        let is_in_use =
            other.is_standing() && !state.is_draining(other) && !placement::is_sick(state, other);
        let is_suited =
            other.has_labels(&shape.needs.labels) && programs::lack(other, shape, None).is_none();
        is_in_use && is_suited && other.name != lease.worker
    })
}
