//! Lets a sandbox's worker in. Its token is good for the first process that uses it, and only while
//! the lease lasts.

use laneway_model::ids::Fence;
use laneway_model::if_set;
use laneway_model::time::{Now, micros};
use laneway_proto::{Expiry, Hello, to_worker};

use crate::effects::Effects;
use crate::state::{Holder, State};

pub enum JoinError {
    ForGood(&'static str),
    ForNow(&'static str),
}

/// Does nothing for any other worker, unless that worker has a sandbox's name.
pub fn join(
    state: &mut State,
    now: Now,
    hello: &Hello,
    out: &mut Effects,
) -> Result<(), JoinError> {
    let Some(fence) = if_set(hello.sandbox).map(Fence) else {
        let is_posing = state.sandboxes().named(&hello.name).is_some();
        return if is_posing {
            Err(JoinError::ForGood("that name is a sandbox's"))
        } else {
            Ok(())
        };
    };
    let (Some(sandbox), Some(lease)) = (state.sandboxes().get(fence), state.leases().get(fence))
    else {
        return Err(JoinError::ForGood(
            "the token is that of a sandbox which has ended",
        ));
    };
    if hello.name != sandbox.record.name || hello.home.is_empty() {
        return Err(JoinError::ForGood("the token is that of another sandbox"));
    }
    if sandbox.has_joined() {
        let is_the_same =
            sandbox.record.process == hello.process && lease.is_held_from(&hello.home);
        return if is_the_same {
            Ok(())
        } else {
            Err(JoinError::ForGood(
                "the token of this sandbox has been used by another worker",
            ))
        };
    }
    if !state.is_writable() {
        return Err(JoinError::ForNow("the store is full"));
    }

    state.edit_sandbox(fence, out, |sandbox| {
        sandbox.record.process = hello.process;
        sandbox.note.clear();
    });
    let holder = Holder {
        home: hello.home.clone(),
        incarnation: hello.incarnation,
        process: if_set(hello.process),
    };
    state.set_holder(fence, holder, now.wall, out);
    Ok(())
}

/// Tells a sandbox's worker when to end it. The time counts from the worker's last pulse, so that
/// the sandbox ends there no later than here.
pub fn tell_expiry(state: &State, now: Now, fence: Fence, out: &mut Effects) {
    if let Some(sandbox) = state.sandboxes().get(fence)
        && let Some(worker) = state.workers().get(&sandbox.record.name)
        && let Some(session) = worker.session
    {
        let after = (sandbox.expires() - now.wall) + (now.boot - worker.last_heard);
        out.send(
            session,
            to_worker::Message::Expiry(Expiry {
                since: worker.pulse.sent,
                after_us: micros(after),
            }),
        );
    }
}
