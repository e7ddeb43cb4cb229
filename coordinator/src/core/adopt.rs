//! A worker's Hello and heartbeats: which of its attempts go on.

use std::collections::BTreeSet;
use std::sync::Arc;

use laneway_model::ids::{BatchId, Fence};
use laneway_model::lease::fence_of;
use laneway_model::time::{Boot, Now, micros};
use laneway_proto::{Heartbeat, Hello, LeaseRecord, Pulse, Renewal, StopCause, Welcome, to_worker};

use super::lane::{Phase, Tenancy};
use super::sandboxes::{self, Refused};
use super::workers::{Worker, relist};
use super::{Action, Effects, Note, SessionId, State, grant, late, settle, spend, trace};

pub fn hello(state: &mut State, now: Now, session: SessionId, hello: Hello, out: &mut Effects) {
    if state.workers.sessions.contains_key(&session) {
        return;
    }
    match sandboxes::join(state, now, &hello, out) {
        Ok(()) => {}
        Err(Refused::ForGood(cause)) => return out.act(Action::Refuse(session, cause)),
        Err(Refused::ForNow(cause)) => return out.act(Action::Close(session, cause)),
    }
    let name = match register(state, now, session, &hello, out) {
        Ok(name) => name,
        Err(cause) => return out.act(Action::Close(session, cause)),
    };
    let listed: BTreeSet<Fence> = hello.held.iter().map(|held| fence_of(&held.attempt)).collect();
    state.numbers.skip_past(listed.last().map_or(0, |fence| fence.0));
    for held in &hello.held {
        if let Some(attempt) = &held.attempt {
            late::reinstate(state, now, &name, attempt, held.ttl_us, held.finished, out);
            out.end_transition();
        }
    }
    let mut going_on = Vec::new();
    for fence in state.leases.fences_of(&name) {
        let lease = &state.leases[fence].record;
        let same_home = lease.home == hello.home;
        if same_home && (listed.contains(&fence) || lease.process == hello.process) {
            going_on.push(fence);
        } else if same_home && lease.process == 0 {
            settle::lose(state, now, fence, settle::Loss::BeforeRestore, out);
        } else if (same_home && lease.incarnation < hello.incarnation) || is_succeeded_by(lease, &hello) {
            // A worker says Hello only once its predecessor's processes are dead.
            settle::lose(state, now, fence, settle::Loss::Dead, out);
        }
    }
    going_on.iter().for_each(|&fence| renew(state, now, fence));
    let fences = going_on.iter().filter(|fence| listed.contains(fence)).map(|fence| fence.0).collect();
    let renewal = Some(Renewal { sent: hello.pulse.unwrap_or_default().sent, fences });
    out.send(session, to_worker::Message::Welcome(Welcome { renewal, ttl_us: micros(state.config.lease_ttl) }));
    sandboxes::tell_expiry(state, now, Fence(hello.sandbox), out);
    for fence in going_on {
        let lease = &state.leases[fence];
        let batch = &state.batches[&lease.batch()];
        if lease.stop_cause(batch) != StopCause::None {
            grant::send_stop(state, fence, out);
        } else if listed.contains(&fence) {
            out.note(lease.note(batch, "adopted"));
            trace::adopted(state, now, fence, out);
        } else {
            // Every grant that a worker accepts stays listed until it is acknowledged, so this one never arrived.
            grant::send_grant(state, fence, out);
        }
    }
}

/// The worker of a `run` proves by the lock alone that its predecessor is dead, even if its folder was removed.
fn is_succeeded_by(lease: &LeaseRecord, hello: &Hello) -> bool {
    lease.home != hello.home && !lease.lock.is_empty() && lease.lock == hello.lock
}

/// The name belongs to the folder whose leases have yet to run out, even while that one is not connected.
fn is_a_twin(state: &State, now: Now, hello: &Hello) -> bool {
    let is_anothers = |fence: Fence| {
        let lease = &state.leases[fence];
        let has_moved = hello.held.iter().any(|held| fence_of(&held.attempt) == fence);
        let is_live = lease.expires > now.boot && lease.expires != Boot::NEVER && lease.record.process != 0;
        lease.record.home != hello.home && is_live && !has_moved
    };
    hello.batch == 0 && hello.sandbox == 0 && state.leases.fences_of(&hello.name).into_iter().any(is_anothers)
}

fn register(
    state: &mut State,
    now: Now,
    session: SessionId,
    hello: &Hello,
    out: &mut Effects,
) -> Result<Arc<str>, String> {
    if is_a_twin(state, now, hello) {
        return Err(format!("another worker named `{}` runs lanes; give this one another --name", hello.name));
    }
    if let Some(known) = state.workers.by_name.get(hello.name.as_str()) {
        let same_process = known.home == hello.home && known.process == hello.process;
        let stale = if same_process { hello.dial <= known.dial } else { hello.incarnation < known.incarnation };
        if known.home == hello.home && stale {
            return Err("a later stream of this worker came first".into());
        }
        // A restarted worker waits here too, until its predecessor's stream is seen to be dead.
        if !same_process && known.session.is_some() {
            return Err(format!("another worker named `{}` is connected; give this one another --name", hello.name));
        }
        if let Some(old) = known.session {
            hang_up(state, old, "it dialled again", out);
        }
    }
    let name: Arc<str> = hello.name.as_str().into();
    let worker = Worker {
        name: name.clone(),
        home: hello.home.clone(),
        incarnation: hello.incarnation,
        process: hello.process,
        dial: hello.dial,
        capacity: hello.capacity.unwrap_or_default(),
        labels: hello.labels.clone(),
        offers: hello.offers.clone(),
        machine: if hello.host.is_empty() { hello.name.clone() } else { hello.host.clone() },
        local: (hello.batch != 0).then(|| (BatchId(hello.batch), hello.lock.clone())),
        is_a_sandbox: hello.sandbox != 0,
        is_nested: hello.nested,
        session: Some(session),
        heard: now.boot,
        pulse: hello.pulse.unwrap_or_default(),
        dismissed: false,
        listed: None,
    };
    state.workers.by_name.insert(name.clone(), worker);
    state.workers.sessions.insert(session, name.clone());
    relist(state, &name);
    workers_have_changed(state);
    out.note(Note { text: "worker connected".into(), worker: Some(name.clone()), ..Note::default() });
    Ok(name)
}

pub fn heartbeat(state: &mut State, now: Now, session: SessionId, mut heartbeat: Heartbeat, out: &mut Effects) {
    let Some(worker) = state.workers.on(session) else { return };
    let pulse = heartbeat.pulse.unwrap_or_default();
    let before = std::mem::replace(&mut worker.pulse, pulse);
    worker.heard = now.boot;
    let (home, has_other_programs) = (worker.home.clone(), worker.offers != heartbeat.offers);
    worker.offers = heartbeat.offers;
    state.worth_a_pass |= has_other_programs;
    state.worth_a_pass |= Pulse { sent: pulse.sent, ..before } != pulse;
    heartbeat.fences.retain(|&fence| state.leases.get(Fence(fence)).is_some_and(|lease| lease.record.home == home));
    heartbeat.fences.iter().for_each(|&fence| renew(state, now, Fence(fence)));
    let renewal = Renewal { sent: pulse.sent, fences: heartbeat.fences };
    out.renewals.push(Action::Send(session, to_worker::Message::Renewal(renewal)));
}

fn renew(state: &mut State, now: Now, fence: Fence) {
    let lease = state.leases.get_mut(fence).expect("the caller found it");
    lease.renew(now.boot);
    let (id, lane) = (lease.batch(), lease.record.lane);
    if state.batches[&id].lane(lane).phase == Phase::Overdue {
        state.batch_mut(id).set_lease(lane, Some(Tenancy::running(fence)), now.wall);
    }
}

/// Whether a lane with `place: auto` is parked depends on them.
fn workers_have_changed(state: &mut State) {
    state.worth_a_pass = true;
    state.batches.values_mut().for_each(|batch| batch.unsettled |= batch.plan.may_go_remote);
}

/// Ends a stream. Its worker keeps its leases until they run out.
pub fn hang_up(state: &mut State, session: SessionId, cause: &str, out: &mut Effects) {
    let Some(worker) = state.workers.on(session) else { return };
    worker.session = None;
    let (name, left) =
        (worker.name.clone(), worker.dismissed || worker.is_a_sandbox && state.leases.usage(&worker.name).slots() == 0);
    state.workers.sessions.remove(&session);
    relist(state, &name);
    state.leases.fences_of(&name).into_iter().for_each(|fence| spend::forget_ask(state, fence));
    if left {
        state.workers.by_name.remove(&name);
    }
    workers_have_changed(state);
    out.note(Note { text: format!("worker disconnected: {cause}"), worker: Some(name), ..Note::default() });
    out.act(Action::Close(session, cause.into()));
}
