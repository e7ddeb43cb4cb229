//! Admission: where a ready lane may start, or why it may not. Every explanation comes from here.

use std::sync::Arc;
use std::time::Duration;

use laneway_model::money::Usd;
use laneway_model::reason::Reason;
use laneway_model::time::{Now, Wall};
use laneway_model::units::amount_of;
use laneway_proto::{AccountSpec, Capacity, Place, Placed};

use super::batch::Batch;
use super::claims::{self, Claims};
use super::leases::Usage;
use super::sandboxes::{self, Booking};
use super::shape::Shape;
use super::workers::Worker;
use super::{State, accounts, agents, health, maintenance, park};

/// After a load, a larger worker may be just about to connect.
pub const ROLL_CALL: Duration = Duration::from_secs(2);

pub struct Placement {
    pub worker: Arc<str>,
    pub cpus: u64,
    pub memory: u64,
    pub oversized: bool,
    pub account: String,
    pub notional: bool,
    pub reserved: Usd,
    pub claims: Claims,
    pub placed: Placed,
    /// In place of `worker`.
    pub sandbox: Option<Booking>,
}

impl Placement {
    pub fn on(worker: &Worker, shape: &Shape) -> Self {
        let (cpus, memory) = demand(shape, &worker.capacity);
        Self {
            worker: worker.name.clone(),
            cpus: cpus.min(worker.capacity.cpus),
            memory: memory.min(worker.capacity.memory),
            oversized: !is_large_enough(worker, shape),
            account: String::new(),
            notional: false,
            reserved: Usd::ZERO,
            claims: Claims::default(),
            placed: Placed::LocalAsAsked,
            sandbox: None,
        }
    }
}

/// For any lane in this line of the batch's queue.
pub fn admit(state: &State, batch: &Batch, line: u32, now: Now) -> Result<Placement, Reason> {
    let wants = batch.queue.wants(line);
    if let Some(reason) = batch.queue.is_parked(line).then(|| park::reason(state, batch, wants)).flatten() {
        return Err(reason);
    }
    if !state.writable {
        return Err(Reason::StoreFull);
    }
    if let Some(limit) = batch.at_parallel_limit() {
        return Err(Reason::Parallel { batch: batch.name.clone(), limit });
    }
    maintenance::bar(batch, wants.tier).map_or(Ok(()), Err)?;
    match shape_of(batch, line).place {
        Place::Local => standing(state, batch, line, now),
        Place::Remote | Place::Auto => sandboxes::place(state, batch, line, now),
    }
}

/// On a worker that is there already.
pub fn standing(state: &State, batch: &Batch, line: u32, now: Now) -> Result<Placement, Reason> {
    let (account, reserved) = accounts::pick(state, batch, batch.queue.wants(line), now.wall, false)?;
    claims::locks_are_free(state, batch, shape_of(batch, line))?;
    Ok(Placement {
        account: account.map(|account| account.name.clone()).unwrap_or_default(),
        notional: account.is_some_and(|account| account.subscription),
        reserved,
        ..pick_worker(state, batch, line, account, now)?
    })
}

/// The workers that could run the lane once they have room.
pub fn candidates<'a>(state: &'a State, batch: &Batch, line: u32, now: Now) -> Result<Vec<&'a Worker>, Reason> {
    let shape = shape_of(batch, line);
    let nobody = || match batch.is_local() {
        true => Reason::NoRun { file: batch.header.origin.as_str().into() },
        false => Reason::NoWorker,
    };
    let connected = |workers: &[&'a Worker]| workers.iter().copied().find(|worker| worker.session.is_some());
    let counts = |worker: &&Worker| worker.serves(batch) && !worker.would_only_pretend(&shape.labels);
    let mut workers: Vec<&Worker> = state.workers.by_name.values().filter(counts).collect();
    connected(&workers).ok_or_else(nobody)?;
    workers.retain(|worker| worker.has_labels(&shape.labels));
    let suited = connected(&workers).ok_or_else(|| Reason::NoLabels { labels: shape.labels.clone() })?;
    let lack = agents::lack(suited, shape, None);
    workers.retain(|worker| agents::lack(worker, shape, None).is_none());
    let suited = connected(&workers).ok_or_else(|| lack.unwrap_or_else(nobody))?;
    workers.retain(|worker| !is_draining(state, worker));
    connected(&workers).ok_or_else(|| Reason::Draining { worker: suited.name.clone() })?;
    // A large worker that is only dialling again still counts: the lane is not larger than every worker.
    if workers.iter().any(|worker| is_large_enough(worker, shape)) {
        workers.retain(|worker| is_large_enough(worker, shape));
    } else if !batch.is_local() && now.boot - state.loaded_at < ROLL_CALL {
        return Err(Reason::Queued);
    }
    workers.retain(|worker| worker.session.is_some());
    if workers.is_empty() {
        return Err(nobody());
    }
    keep_unbarred(&mut workers, |worker| health::bar(state, worker, now.wall))?;
    stay_off(workers, &batch.queue.wants(line).avoid, now.wall)
}

/// If none is left, the bar that ends first.
fn keep_unbarred(workers: &mut Vec<&Worker>, bar: impl Fn(&Worker) -> Option<Reason>) -> Result<(), Reason> {
    let mut bars = Vec::new();
    workers.retain(|worker| bar(worker).map(|bar| bars.push(bar)).is_none());
    bars.into_iter().filter(|_| workers.is_empty()).min_by_key(Reason::until).map_or(Ok(()), Err)
}

fn stay_off<'a>(mut workers: Vec<&'a Worker>, avoid: &[(String, Wall)], now: Wall) -> Result<Vec<&'a Worker>, Reason> {
    let times = |worker: &Worker| {
        avoid.iter().filter(|(name, _)| **name == *worker.name).map(|(_, until)| *until).collect::<Vec<_>>()
    };
    keep_unbarred(&mut workers, |worker| {
        let until = times(worker).into_iter().find(|until| now < *until && *until < Wall::NEVER)?;
        Some(Reason::HostBusy { worker: worker.name.clone(), until })
    })?;
    let has_erred = |worker: &&Worker| times(worker).contains(&Wall::NEVER);
    if !workers.iter().all(has_erred) {
        workers.retain(|worker| !has_erred(worker));
    }
    Ok(workers)
}

pub fn is_draining(state: &State, worker: &Worker) -> bool {
    worker.pulse.draining || worker.dismissed || state.drains.contains_key(&worker.name)
}

/// How full the worker's slots are, in thousandths.
pub fn load(state: &State, worker: &Worker) -> u64 {
    u64::from(state.leases.usage(&worker.name).slots()) * 1000 / u64::from(worker.capacity.slots.max(1))
}

/// As a rule one of the emptiest workers will do, and then the size of the fleet costs nothing.
fn pick_worker(
    state: &State,
    batch: &Batch,
    line: u32,
    account: Option<&AccountSpec>,
    now: Now,
) -> Result<Placement, Reason> {
    let shape = shape_of(batch, line);
    let is_beyond_doubt = |worker: &&Worker| {
        worker.serves(batch)
            && worker.has_labels(&shape.labels)
            && is_large_enough(worker, shape)
            && !is_draining(state, worker)
            && !(shape.place == Place::Auto && worker.pulse.low_on_memory)
            && agents::lack(worker, shape, account).is_none()
            && health::bar(state, worker, now.wall).is_none()
            && has_room(state, worker, batch, line).is_ok()
    };
    let open = state.workers.with_a_free_slot().take_while(|_| batch.queue.wants(line).avoid.is_empty());
    let place = |worker: &Worker| {
        Some(Placement { claims: claims::on_host(state, shape, &worker.machine).ok()?, ..Placement::on(worker, shape) })
    };
    let Some(placement) = open.filter(is_beyond_doubt).find_map(place) else {
        return weigh_all(state, batch, line, account, now);
    };
    #[cfg(test)]
    assert_eq!(weigh_all(state, batch, line, account, now).map(|it| it.worker), Ok(placement.worker.clone()));
    Ok(placement)
}

fn weigh_all(
    state: &State,
    batch: &Batch,
    line: u32,
    account: Option<&AccountSpec>,
    now: Now,
) -> Result<Placement, Reason> {
    let (mut workers, shape) = (candidates(state, batch, line, now)?, shape_of(batch, line));
    keep_unbarred(&mut workers, |worker| agents::lack(worker, shape, account))?;
    workers
        .sort_by_cached_key(|worker| (shape.place == Place::Auto && worker.pulse.low_on_memory, load(state, worker)));
    let mut nearest_miss = None;
    let mut busy = 0;
    for worker in &workers {
        let claims = claims::on_host(state, shape, &worker.machine);
        match claims.and_then(|claims| has_room(state, worker, batch, line).map(|()| claims)) {
            Ok(claims) => return Ok(Placement { claims, ..Placement::on(worker, shape) }),
            Err(Reason::Slots { busy: here, .. }) => busy += here,
            Err(reason) => _ = nearest_miss.get_or_insert(reason),
        }
    }
    Err(nearest_miss.unwrap_or(Reason::Slots { busy, workers: workers.len() as u32 }))
}

fn has_room(state: &State, worker: &Worker, batch: &Batch, line: u32) -> Result<(), Reason> {
    let shape = shape_of(batch, line);
    let own = state.leases.usage(&worker.name);
    let host = if worker.shares_this_machine() { &state.leases.this_machine } else { own };
    let name = || worker.name.clone();
    if is_large_enough(worker, shape) {
        let wants = demand(shape, &worker.capacity);
        fits(wants, &worker.capacity, own, worker)?;
        if worker.shares_this_machine() {
            fits(wants, &this_machine(state), host, worker)?;
        }
    } else if host.slots() > 0 {
        let memory = demand(shape, &worker.capacity).1 > worker.capacity.memory;
        return Err(Reason::Oversized { memory, worker: name(), running: host.slots() });
    }
    let ours = (batch.id(), line);
    if host.taken_whole || state.kept_clear.get(&worker.host()).is_some_and(|kept_for| *kept_for != ours) {
        return Err(Reason::KeptClear { worker: name() });
    }
    if worker.pulse.short_of_memory && host.slots() > 0 {
        return Err(Reason::ShortOfMemory { worker: name() });
    }
    Ok(())
}

fn fits((cpus, memory): (u64, u64), capacity: &Capacity, used: &Usage, worker: &Worker) -> Result<(), Reason> {
    let free = capacity.memory.saturating_sub(used.memory);
    if memory > free {
        return Err(Reason::Memory { wants: memory, free, of: capacity.memory, worker: worker.name.clone() });
    }
    let free = capacity.cpus.saturating_sub(used.cpus);
    if cpus > free {
        return Err(Reason::Cpus { wants: cpus, free, of: capacity.cpus, worker: worker.name.clone() });
    }
    if used.slots() >= capacity.slots {
        return Err(Reason::Slots { busy: used.slots(), workers: 1 });
    }
    Ok(())
}

/// Each `run` says what the machine has; together they get the most that any of them said.
fn this_machine(state: &State) -> Capacity {
    let runs = state.workers.by_name.values().filter(|worker| worker.shares_this_machine() && worker.session.is_some());
    runs.fold(Capacity::default(), |most, worker| Capacity {
        slots: most.slots.max(worker.capacity.slots),
        cpus: most.cpus.max(worker.capacity.cpus),
        memory: most.memory.max(worker.capacity.memory),
    })
}

fn shape_of(batch: &Batch, line: u32) -> &Shape {
    &batch.plan.shapes[batch.queue.wants(line).shape as usize]
}

fn demand(shape: &Shape, capacity: &Capacity) -> (u64, u64) {
    (amount_of(shape.cpus, capacity.cpus), amount_of(shape.memory, capacity.memory))
}

pub fn is_large_enough(worker: &Worker, shape: &Shape) -> bool {
    let (cpus, memory) = demand(shape, &worker.capacity);
    cpus <= worker.capacity.cpus && memory <= worker.capacity.memory
}
