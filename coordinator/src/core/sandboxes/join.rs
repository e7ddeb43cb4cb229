//! A sandbox's worker says Hello. Its token is good for the first process that uses it, and only while the lease lasts.

use laneway_model::ids::Fence;
use laneway_model::time::{Now, micros};
use laneway_proto::{Expiry, Hello, to_worker};

use crate::core::lane::Tenancy;
use crate::core::{Effects, State};
use crate::store::keys::Key;

pub enum Refused {
    ForGood(String),
    ForNow(String),
}

/// Does nothing for a standing worker, unless it poses as a sandbox.
pub fn join(state: &mut State, now: Now, hello: &Hello, out: &mut Effects) -> Result<(), Refused> {
    let (fence, refuse) = (Fence(hello.sandbox), |cause: &str| Err(Refused::ForGood(cause.into())));
    if hello.sandbox == 0 {
        return if state.sandboxes.has_name(&hello.name) { refuse("that name is a sandbox's") } else { Ok(()) };
    }
    let (Some(sandbox), Some(lease)) = (state.sandboxes.all.get_mut(&fence), state.leases.get_mut(fence)) else {
        return refuse("the token is that of a sandbox which has ended");
    };
    match sandbox.record.process {
        _ if hello.name != sandbox.record.name || hello.home.is_empty() => {
            refuse("the token is that of another sandbox")
        }
        0 if !state.writable => Err(Refused::ForNow("the store is full".into())),
        0 => {
            (sandbox.record.process, sandbox.note) = (hello.process, String::new());
            (lease.record.home, lease.record.process) = (hello.home.clone(), hello.process);
            (lease.record.incarnation, lease.record.started_at) = (hello.incarnation, now.wall.0);
            out.put(Key::Sandbox(fence), &sandbox.record);
            out.put(Key::Lease(fence), &lease.record);
            let (batch, lane) = (lease.batch(), lease.record.lane);
            state.batch_mut(batch).set_lease(lane, Some(Tenancy::running(fence)), now.wall);
            Ok(())
        }
        first if first == hello.process && lease.record.home == hello.home => Ok(()),
        _ => refuse("the token of this sandbox has been used by another worker"),
    }
}

/// Counted from the worker's last pulse, so that it ends there no later than here.
pub fn tell_expiry(state: &State, now: Now, fence: Fence, out: &mut Effects) {
    let Some(sandbox) = state.sandboxes.all.get(&fence) else { return };
    if let Some(worker) = state.workers.by_name.get(&*sandbox.record.name)
        && let Some(session) = worker.session
    {
        let after = (sandbox.expires() - now.wall) + (now.boot - worker.heard);
        out.send(session, to_worker::Message::Expiry(Expiry { since: worker.pulse.sent, after_us: micros(after) }));
    }
}
