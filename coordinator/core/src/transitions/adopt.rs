//! Takes a worker's Hello, and decides which of its attempts go on.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use laneway_model::ids::{BatchId, Fence};
use laneway_model::if_set;
use laneway_model::lease::fence_of;
use laneway_model::time::{Now, micros};
use laneway_proto::{Hello, Renewal, Welcome, to_worker};

use crate::action::{Action, Note, SessionId};
use crate::effects::Effects;
use crate::state::{Holder, State, Worker, WorkerKind};
use crate::transitions::lose::{self, Loss};
use crate::transitions::reinstate::{self, Found};
use crate::transitions::sandboxes::join::{self, JoinError};
use crate::transitions::{disconnect, grant, stop, tell, trace};

pub fn hello(state: &mut State, now: Now, session: SessionId, hello: Hello, out: &mut Effects) {
    if state.workers().on(session).is_some() {
        return;
    }
    match join::join(state, now, &hello, out) {
        Ok(()) => {}
        Err(JoinError::ForGood(cause)) => return out.act(Action::Refuse(session, cause.into())),
        Err(JoinError::ForNow(cause)) => return out.act(Action::Close(session, cause.into())),
    }
    if let Err(cause) = register(state, now, session, &hello, out) {
        return out.act(Action::Close(session, cause));
    }

    let listed: BTreeSet<Fence> = hello
        .held
        .iter()
        .map(|held| fence_of(&held.attempt))
        .collect();
    state.skip_past(listed.last().copied().unwrap_or(Fence(0)));
    for held in &hello.held {
        if let Some(attempt) = &held.attempt {
            let found = if held.finished {
                Found::Finished
            } else {
                Found::Frozen
            };
            reinstate::reinstate(
                state,
                now,
                &hello.name,
                attempt,
                Duration::from_micros(held.ttl_us),
                found,
                out,
            );
            out.end_transition();
        }
    }

    let going_on = sort_leases(state, now, &hello, &listed, out);
    let fences = going_on
        .iter()
        .filter(|fence| listed.contains(fence))
        .map(|fence| fence.0)
        .collect();
    let renewal = Renewal {
        sent: hello.pulse.unwrap_or_default().sent,
        fences,
    };
    out.send(
        session,
        to_worker::Message::Welcome(Welcome {
            renewal: Some(renewal),
            ttl_us: micros(state.config().lease_ttl),
        }),
    );
    join::tell_expiry(state, now, Fence(hello.sandbox), out);

    for fence in going_on {
        let lease = state.lease(fence);
        if state.stop_cause(lease).is_some() {
            stop::send(state, fence, out);
        } else if listed.contains(&fence) {
            out.note(state.batch(lease.batch).lease_note(lease, "adopted"));
            trace::adopted(state, lease, now, out);
            tell::send(state, fence, out);
        } else {
            // A worker lists every grant that it has accepted until the result is acknowledged, so
            // this grant never arrived.
            grant::send(state, fence, out);
        }
    }
}

/// Of the leases in this worker's name, renews and returns those that go on, and writes off those
/// whose processes are known to be dead.
fn sort_leases(
    state: &mut State,
    now: Now,
    hello: &Hello,
    listed: &BTreeSet<Fence>,
    out: &mut Effects,
) -> Vec<Fence> {
    let mut going_on = Vec::new();
    for fence in state.leases().fences_of(&hello.name) {
        let lease = state.lease(fence);
        let Some(holder) = &lease.holder else {
            continue;
        };

        if holder.home != hello.home {
            // The worker of a `run` proves by the lock alone that its predecessor is dead, even if
            // its folder was removed.
            if lease.run_lock.as_ref() == Some(&hello.lock) {
                lose::lose(state, now, fence, Loss::Dead, out);
            }
        } else if listed.contains(&fence) || holder.process == if_set(hello.process) {
            state.renew_lease(fence, now);
            going_on.push(fence);
        } else if holder.process.is_none() {
            lose::lose(state, now, fence, Loss::BeforeRestore, out);
        } else if holder.incarnation < hello.incarnation {
            // A worker says Hello only once its predecessor's processes are dead.
            lose::lose(state, now, fence, Loss::Dead, out);
        }
    }
    going_on
}

/// A name belongs to the folder whose leases have yet to run out, even while that folder's worker
/// is not connected.
fn is_a_twin(state: &State, now: Now, hello: &Hello) -> bool {
    let is_anothers = |fence: Fence| {
        let lease = state.lease(fence);
        let has_moved = hello
            .held
            .iter()
            .any(|held| fence_of(&held.attempt) == fence);
        let has_a_process = lease
            .holder
            .as_ref()
            .is_some_and(|holder| holder.process.is_some());
        let is_live = has_a_process && state.expiry(fence).is_some_and(|expiry| expiry > now.boot);
        is_live && !lease.is_held_from(&hello.home) && !has_moved
    };
    matches!(kind_of(hello), WorkerKind::Standing)
        && state
            .leases()
            .fences_of(&hello.name)
            .into_iter()
            .any(is_anothers)
}

fn kind_of(hello: &Hello) -> WorkerKind {
    if hello.sandbox != 0 {
        WorkerKind::Sandbox
    } else if hello.batch != 0 {
        WorkerKind::Run {
            batch: BatchId(hello.batch),
            lock: hello.lock.clone(),
            is_nested: hello.nested,
        }
    } else {
        WorkerKind::Standing
    }
}

fn register(
    state: &mut State,
    now: Now,
    session: SessionId,
    hello: &Hello,
    out: &mut Effects,
) -> Result<(), String> {
    let name: Arc<str> = hello.name.as_str().into();
    let identity = Holder {
        home: hello.home.clone(),
        incarnation: hello.incarnation,
        process: if_set(hello.process),
    };
    if is_a_twin(state, now, hello) {
        return Err(format!(
            "another worker named `{name}` runs lanes; give this one another --name"
        ));
    }

    if let Some(known) = state.workers().get(&name) {
        let is_same_folder = known.identity.home == identity.home;
        let is_same_process = is_same_folder && known.identity.process == identity.process;
        let is_stale = if is_same_process {
            hello.dial <= known.dial
        } else {
            identity.incarnation < known.identity.incarnation
        };
        if is_same_folder && is_stale {
            return Err("a later stream of this worker came first".into());
        }
        if let Some(old) = known.session {
            // A restarted worker waits here too, until its predecessor's stream is seen to be dead.
            if !is_same_process {
                return Err(format!(
                    "another worker named `{name}` is connected; give this one another --name"
                ));
            }
            disconnect::disconnect(state, old, "it dialled again", out);
        }
    }

    out.note(Note::new("worker connected").of_worker(&name));
    state.add_worker(Worker {
        name,
        kind: kind_of(hello),
        identity,
        dial: hello.dial,
        capacity: hello.capacity.unwrap_or_default(),
        labels: hello.labels.clone(),
        offers: hello.offers.clone(),
        machine: if_set(hello.host.clone()).unwrap_or_else(|| hello.name.clone()),
        session: Some(session),
        last_heard: now.boot,
        pulse: hello.pulse.unwrap_or_default(),
        is_dismissed: false,
    });
    Ok(())
}
