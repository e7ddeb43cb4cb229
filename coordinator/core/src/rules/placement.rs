//! Picks the worker for a lane, among those that are already there.

use std::sync::Arc;
use std::time::Duration;

use laneway_model::reason::Reason;
use laneway_model::time::{Now, Wall};
use laneway_proto::{AccountSpec, Capacity, Place, Placed, Unfit};

use crate::rules::account_choice::{self, Funding};
use crate::rules::{claims, programs};
use crate::state::{Claims, ReadyLane, Room, Shape, State, Usage, Wants, Worker};

/// Where a lane starts, and all that it holds there.
pub struct Placement {
    pub site: Site,
    pub room: Room,
    pub placed: Placed,
    pub funding: Funding,
    pub claims: Claims,
}

#[derive(Debug, PartialEq)]
pub enum Site {
    Worker(Arc<str>),
    /// A sandbox that is yet to be made, with the time that it reserves.
    Sandbox {
        provider: String,
        length: Duration,
    },
}

/// A worker that can take a lane, and the locks and pool items that the lane would hold there.
type Choice<'a> = (&'a Worker, Claims);

pub fn on_a_worker(state: &State, ready: ReadyLane<'_>, now: Now) -> Result<Placement, Reason> {
    let (account, reserved) = account_choice::pick(state, ready, now.wall, false)?;
    claims::locks_are_free(state, ready)?;
    let (worker, claims) = match first_beyond_doubt(state, ready, account, now) {
        Some(choice) => choice,
        None => weigh_all(state, ready, account, now)?,
    };

    Ok(Placement {
        site: Site::Worker(worker.name.clone()),
        room: room_on(worker, ready.shape),
        placed: Placed::LocalAsAsked,
        funding: Funding::new(account, reserved),
        claims,
    })
}

pub fn room_on(worker: &Worker, shape: &Shape) -> Room {
    let wanted = wanted_room(shape, &worker.capacity);
    Room {
        cpus: wanted.cpus.min(worker.capacity.cpus),
        memory: wanted.memory.min(worker.capacity.memory),
        ..wanted
    }
}

pub fn is_large_enough(worker: &Worker, shape: &Shape) -> bool {
    !wanted_room(shape, &worker.capacity).is_oversized
}

fn wanted_room(shape: &Shape, capacity: &Capacity) -> Room {
    let cpus = shape
        .needs
        .cpus
        .map_or(0, |amount| amount.of(capacity.cpus));
    let memory = shape
        .needs
        .memory
        .map_or(0, |amount| amount.of(capacity.memory));
    Room {
        cpus,
        memory,
        is_oversized: cpus > capacity.cpus || memory > capacity.memory,
        is_for_an_agent: shape.agent.is_some(),
    }
}

/// As a rule one of the emptiest workers will do, and then the size of the fleet costs nothing.
fn first_beyond_doubt<'a>(
    state: &'a State,
    ready: ReadyLane<'_>,
    account: Option<&AccountSpec>,
    now: Now,
) -> Option<Choice<'a>> {
    let ReadyLane {
        batch,
        shape,
        wants,
        ..
    } = ready;
    if !wants.busy.is_empty() || wants.erred_on.is_some() {
        return None;
    }
    let is_beyond_doubt = |worker: &&Worker| {
        worker.serves(batch)
            && worker.has_labels(&shape.needs.labels)
            && is_large_enough(worker, shape)
            && !state.is_draining(worker)
            && !is_last_resort(worker, shape)
            && programs::lack(worker, shape, account).is_none()
            && health_bar(state, worker, now.wall).is_none()
            && has_room(state, worker, ready).is_ok()
    };
    let mut workers = state.workers().with_a_free_slot().filter(is_beyond_doubt);
    workers.find_map(|worker| Some((worker, claims::on_host(state, shape, &worker.machine).ok()?)))
}

/// Panics if the quick way to pick a worker picks another than the thorough way.
pub fn check_the_quick_way(state: &State, ready: ReadyLane<'_>, now: Now) {
    if let Some((quick, _)) = first_beyond_doubt(state, ready, None, now) {
        let thorough = weigh_all(state, ready, None, now).map(|(worker, _)| &worker.name);
        assert_eq!(thorough, Ok(&quick.name), "the worker for {:?}", ready.lane);
    }
}

/// A lane that may have a sandbox would rather not share a worker that is low on memory.
fn is_last_resort(worker: &Worker, shape: &Shape) -> bool {
    shape.needs.place == Place::Auto && worker.pulse.low_on_memory
}

fn weigh_all<'a>(
    state: &'a State,
    ready: ReadyLane<'_>,
    account: Option<&AccountSpec>,
    now: Now,
) -> Result<Choice<'a>, Reason> {
    let mut workers = candidates(state, ready, now)?;
    keep_unbarred(&mut workers, |worker| {
        programs::lack(worker, ready.shape, account)
    })?;
    workers
        .sort_by_cached_key(|worker| (is_last_resort(worker, ready.shape), state.load_of(worker)));

    let mut nearest_miss = None;
    let mut busy = 0;
    for &worker in &workers {
        let claims = claims::on_host(state, ready.shape, &worker.machine);
        match claims.and_then(|claims| has_room(state, worker, ready).map(|()| claims)) {
            Ok(claims) => return Ok((worker, claims)),
            Err(Reason::Slots { busy: here, .. }) => busy += here,
            Err(reason) => _ = nearest_miss.get_or_insert(reason),
        }
    }
    Err(nearest_miss.unwrap_or(Reason::Slots {
        busy,
        workers: workers.len() as u32,
    }))
}

/// The workers that could run the lane once they have room. Each step narrows them down, and gives
/// the reason if none that is connected is left.
pub fn candidates<'a>(
    state: &'a State,
    ready: ReadyLane<'_>,
    now: Now,
) -> Result<Vec<&'a Worker>, Reason> {
    let ReadyLane { batch, shape, .. } = ready;
    let labels = &shape.needs.labels;
    let nobody = || {
        if batch.is_local() {
            Reason::NoRun {
                file: batch.header().origin.as_str().into(),
            }
        } else {
            Reason::NoWorker
        }
    };
    let first_connected =
        |workers: &[&'a Worker]| workers.iter().copied().find(|worker| worker.is_connected());

    let counts = |worker: &&Worker| worker.serves(batch) && !worker.would_only_pretend(labels);
    let mut workers: Vec<&Worker> = state.workers().all().filter(counts).collect();
    first_connected(&workers).ok_or_else(nobody)?;

    workers.retain(|worker| worker.has_labels(labels));
    let labelled = first_connected(&workers).ok_or_else(|| Reason::NoLabels {
        labels: labels[..].into(),
    })?;

    workers.retain(|worker| programs::lack(worker, shape, None).is_none());
    let equipped = first_connected(&workers)
        .ok_or_else(|| programs::lack(labelled, shape, None).unwrap_or_else(nobody))?;

    workers.retain(|worker| !state.is_draining(worker));
    first_connected(&workers).ok_or_else(|| Reason::Draining {
        worker: equipped.name.clone(),
    })?;

    // A large worker that is only dialling again still counts, so that the lane is not taken for
    // larger than every worker.
    if workers.iter().any(|worker| is_large_enough(worker, shape)) {
        workers.retain(|worker| is_large_enough(worker, shape));
    } else if !batch.is_local() && state.clock().is_in_roll_call(now.boot) {
        return Err(Reason::Queued);
    }
    workers.retain(|worker| worker.is_connected());
    first_connected(&workers).ok_or_else(nobody)?;

    keep_unbarred(&mut workers, |worker| health_bar(state, worker, now.wall))?;
    keep_unbarred(&mut workers, |worker| {
        busy_bar(worker, ready.wants, now.wall)
    })?;

    let has_erred = |worker: &&Worker| ready.wants.erred_on.as_deref() == Some(&worker.name);
    if !workers.iter().all(has_erred) {
        workers.retain(|worker| !has_erred(worker));
    }
    Ok(workers)
}

/// Keeps the workers that have no bar. If none is left, the error is the bar that ends first.
fn keep_unbarred(
    workers: &mut Vec<&Worker>,
    bar: impl Fn(&Worker) -> Option<Reason>,
) -> Result<(), Reason> {
    let mut bars = Vec::new();
    workers.retain(|worker| bar(worker).map(|bar| bars.push(bar)).is_none());
    if !workers.is_empty() {
        return Ok(());
    }
    bars.into_iter()
        .min_by_key(Reason::until)
        .map_or(Ok(()), Err)
}

fn busy_bar(worker: &Worker, wants: &Wants, now: Wall) -> Option<Reason> {
    let (_, until) = wants
        .busy
        .iter()
        .find(|(name, until)| **name == *worker.name && now < *until)?;
    Some(Reason::HostBusy {
        worker: worker.name.clone(),
        until: *until,
    })
}

pub fn is_sick(state: &State, worker: &Worker) -> bool {
    worker.pulse.unfit() != Unfit::No || state.sickness(&worker.name).is_some()
}

/// A sick worker rests, and then takes one lane at a time as a trial.
fn health_bar(state: &State, worker: &Worker, now: Wall) -> Option<Reason> {
    if worker.pulse.unfit() != Unfit::No {
        return Some(Reason::Unfit {
            worker: worker.name.clone(),
            why: worker.pulse.unfit(),
        });
    }
    let sickness = state.sickness(&worker.name)?;
    let is_on_trial =
        state.leases().usage(&worker.name).fences.last() >= Some(&sickness.trials_from);
    let until = (!is_on_trial).then_some(sickness.until);
    (is_on_trial || now < sickness.until).then(|| Reason::Sick {
        worker: worker.name.clone(),
        until,
    })
}

fn has_room(state: &State, worker: &Worker, ready: ReadyLane<'_>) -> Result<(), Reason> {
    let own = state.leases().usage(&worker.name);
    let of_host = if worker.shares_this_machine() {
        state.leases().usage_of_this_machine()
    } else {
        own
    };
    let wanted = wanted_room(ready.shape, &worker.capacity);
    let name = || worker.name.clone();

    if !wanted.is_oversized {
        fits(wanted, &worker.capacity, own, worker)?;
        if worker.shares_this_machine() {
            fits(wanted, &capacity_of_this_machine(state), of_host, worker)?;
        }
    } else if of_host.slots() > 0 {
        return Err(Reason::Oversized {
            memory: wanted.memory > worker.capacity.memory,
            worker: name(),
            running: of_host.slots(),
        });
    }

    let kept_for = state.scheduling().kept_clear_for(&worker.host());
    if of_host.oversized > 0 || kept_for.is_some_and(|line| line != ready.queue_line()) {
        return Err(Reason::KeptClear { worker: name() });
    }
    if worker.pulse.short_of_memory && of_host.slots() > 0 {
        return Err(Reason::ShortOfMemory { worker: name() });
    }
    Ok(())
}

fn fits(wanted: Room, capacity: &Capacity, used: &Usage, worker: &Worker) -> Result<(), Reason> {
    let free = capacity.memory.saturating_sub(used.memory);
    if wanted.memory > free {
        return Err(Reason::Memory {
            wants: wanted.memory,
            free,
            of: capacity.memory,
            worker: worker.name.clone(),
        });
    }
    let free = capacity.cpus.saturating_sub(used.cpus);
    if wanted.cpus > free {
        return Err(Reason::Cpus {
            wants: wanted.cpus,
            free,
            of: capacity.cpus,
            worker: worker.name.clone(),
        });
    }
    if free_slots(capacity, used, wanted) == 0 {
        return Err(Reason::Slots {
            busy: used.slots(),
            workers: 1,
        });
    }
    Ok(())
}

fn command_slots(capacity: &Capacity) -> u32 {
    laneway_model::if_set(capacity.commands).unwrap_or(capacity.slots)
}

/// How many more lanes of this kind have a slot.
pub fn free_slots(capacity: &Capacity, used: &Usage, wanted: Room) -> u32 {
    let free = capacity.slots.saturating_sub(used.slots());
    if wanted.is_for_an_agent {
        free
    } else {
        free.min(command_slots(capacity).saturating_sub(used.commands))
    }
}

/// Each `run` says what the machine has. Together they get the most that any of them said.
fn capacity_of_this_machine(state: &State) -> Capacity {
    let runs = state
        .workers()
        .connected()
        .filter(|worker| worker.shares_this_machine());
    runs.fold(Capacity::default(), |most, worker| Capacity {
        slots: most.slots.max(worker.capacity.slots),
        cpus: most.cpus.max(worker.capacity.cpus),
        memory: most.memory.max(worker.capacity.memory),
        heavy: most.heavy.max(worker.capacity.heavy),
        commands: most.commands.max(command_slots(&worker.capacity)),
    })
}
