//! What a merge queue's job asks of the fleet, and where it can run.

use std::collections::BTreeSet;

use laneway_model::lane::{Amount, Needs};
use laneway_model::reason::{Code, Reason};
use laneway_model::time::Now;
use laneway_proto::{JobKind, Place};

use crate::rules::placement::{self, Placement};
use crate::rules::{claims, remote};
use crate::state::{Entry, LaneKey, ReadyLane, Shape, State, Wants};

/// A check needs all that any of its changes needs to run, and no account. A landing runs none of
/// their code, so it needs only a worker of their kind.
pub fn shape_of(state: &State, kind: JobKind, changes: &[Entry]) -> Shape {
    let shape = |entry: &Entry| state.batch(entry.lane.0).plan().shape_of(entry.lane.1);

    let mut job = shape(&changes[changes.len() - 1]).clone();
    job.agent = None;
    job.needs = Needs {
        labels: job.needs.labels,
        place: job.needs.place,
        isolate: job.needs.isolate,
        network: job.needs.network,
        ..Needs::default()
    };

    // A landing verifies too, if the base turns out to have moved, so it keeps the claims.
    let mut pools = BTreeSet::new();
    let mut locks = BTreeSet::new();

    for Shape { needs, .. } in changes.iter().map(shape) {
        pools.extend(&needs.pools);
        locks.extend(&needs.locks);

        if kind != JobKind::Land {
            job.needs.cpus = larger(job.needs.cpus, needs.cpus);
            job.needs.memory = larger(job.needs.memory, needs.memory);
        }
    }

    job.needs.pools = pools.into_iter().cloned().collect();
    job.needs.locks = locks.into_iter().cloned().collect();
    job
}

/// A share of the worker counts as larger than any exact amount.
fn larger(one: Option<Amount>, other: Option<Amount>) -> Option<Amount> {
    one.max(other)
}

/// Calls `ask` with the job in the form in which the rules of placement take a lane.
fn as_a_lane<T>(
    state: &State,
    (id, lane): LaneKey,
    shape: &Shape,
    erred_on: Option<&str>,
    ask: impl FnOnce(ReadyLane<'_>) -> T,
) -> T {
    let batch = state.batch(id);
    let line = batch.queue().plain_line(batch.plan().lane(lane).shape);
    let wants = Wants {
        erred_on: erred_on.map(String::from),
        ..batch.queue().line(line).wants().clone()
    };

    ask(ReadyLane {
        batch,
        lane,
        line,
        wants: &wants,
        shape,
        is_a_job: true,
    })
}

/// Where the job starts, or why it cannot. It does not count toward its batch's `parallel`.
pub fn place(
    state: &State,
    lane: LaneKey,
    shape: &Shape,
    erred_on: Option<&str>,
    now: Now,
) -> Result<Placement, Reason> {
    as_a_lane(state, lane, shape, erred_on, |job| {
        match shape.needs.place {
            Place::Local => placement::on_a_worker(state, job, now),
            Place::Remote | Place::Auto => remote::place(state, job, now),
        }
    })
}

/// True if the change's check could start, or lacks only what others will give back.
pub fn can_run(state: &State, entry: &Entry, now: Now) -> bool {
    let shape = shape_of(state, JobKind::Check, &[*entry]);

    match place(state, entry.lane, &shape, None, now) {
        Ok(_) => true,
        Err(reason) => matches!(
            reason.code(),
            Code::Slots
                | Code::Cpus
                | Code::Memory
                | Code::Lock
                | Code::Pool
                | Code::RemoteMax
                | Code::Queued
        ),
    }
}

/// About how many checks of this change could verify side by side, if `running` do already. More
/// than that would run one after the other, when a single larger check would do.
pub fn at_once(state: &State, entry: &Entry, running: usize, most: usize, now: Now) -> usize {
    let shape = shape_of(state, JobKind::Check, &[*entry]);

    if !shape.needs.locks.is_empty() {
        return 1;
    }

    let pools = shape.needs.pools.iter();
    let most = pools.fold(most, |most, pool| {
        most.min(running + claims::free_items(state, pool))
    });

    if shape.needs.place != Place::Local && !state.fleet().spec().providers.is_empty() {
        return most.max(1);
    }

    let workers = as_a_lane(state, entry.lane, &shape, None, |job| {
        placement::candidates(state, job, now).map(|workers| {
            let (mut slots, mut permits) = (running, 0);

            for worker in workers {
                let capacity = worker.capacity;
                let used = state.leases().usage(&worker.name);
                let room = placement::room_on(worker, &shape);
                let fit = [(capacity.cpus, room.cpus), (capacity.memory, room.memory)]
                    .map(|(has, wants)| has.checked_div(wants).unwrap_or(u64::MAX));
                let heavy = laneway_model::if_set(capacity.heavy).unwrap_or(capacity.slots);

                slots += placement::free_slots(&capacity, used, room) as usize;
                permits += u64::from(heavy).min(fit[0]).min(fit[1]) as usize;
            }

            slots.min(permits)
        })
    });

    workers.unwrap_or(1).clamp(1, most.max(1))
}
