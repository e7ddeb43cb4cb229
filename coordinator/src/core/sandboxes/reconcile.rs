//! A provider has answered. Its list is the truth about which sandboxes there are.
//!
//! Like every action, a `destroy` leaves only after a later commit or check shows that this leader still leads. So what it
//! saw in a list cannot be a successor's.

use std::collections::BTreeSet;
use std::time::Duration;

use laneway_model::ids::Fence;
use laneway_model::time::{Boot, Now, Wall};
use laneway_model::units::show_size;
use laneway_proto::Ending;

use super::tend::{end_attempt, released, rest, take_back};
use super::{Answer, Call, Fault, Made, Outcome, Sighting, Stage, ask, minutes, short};
use crate::core::{Effects, Note, State};
use crate::store::keys::Key;

const DESTROY_AGAIN: Duration = Duration::from_secs(5);

/// With a full store no call is made, and a load follows before one is.
pub fn answered(state: &mut State, now: Now, Outcome { provider, answer }: Outcome, out: &mut Effects) {
    state.worth_a_pass = true;
    match answer {
        Answer::Created(fence, made) => created(state, now, (&provider, fence), made, out),
        Answer::Extended(fence, expires) => extended(state, now, fence, expires, out),
        Answer::Destroyed(handle, outcome) => destroyed(state, now, (&provider, &handle), outcome, out),
        Answer::Listed(asked, listed) => {
            let standing = state.sandboxes.standing(&provider);
            let cause = listed.as_ref().err().map(|fault| short(&fault.cause)).unwrap_or_default();
            if std::mem::replace(&mut standing.blind, cause.clone()) != cause && !cause.is_empty() {
                out.note(Note {
                    warning: true,
                    text: format!("the provider {provider} cannot be listed: {cause}"),
                    ..Note::default()
                });
            }
            standing.is_listing = false;
            listed.into_iter().for_each(|all| compare(state, now, (&provider, asked), all, out));
        }
    }
}

fn created(
    state: &mut State,
    now: Now,
    (provider, fence): (&str, Fence),
    made: Result<Made, Fault>,
    out: &mut Effects,
) {
    let Some(sandbox) = state.sandboxes.all.get_mut(&fence) else { return };
    match made {
        Ok(Made { handle, expires }) => {
            (sandbox.record.handle, sandbox.record.promised, sandbox.absent_until) =
                (short(&handle), expires.0.max(1), now.boot);
            out.put(Key::Sandbox(fence), &sandbox.record);
            let standing = state.sandboxes.standing(provider);
            (standing.trouble, standing.is_proven) = (None, true);
        }
        // Only the answer was lost. The next list gives its handle.
        Err(_) if sandbox.has_joined() => sandbox.absent_until = now.boot,
        Err(Fault { cause, is_certain, retry_in }) => {
            let is_certain = is_certain && sandbox.seen.is_none();
            (sandbox.absent_until, sandbox.note) = (now.boot + state.fleet.settings.sandbox_doubt, short(&cause));
            rest(state, now, provider, &cause, retry_in, out);
            if state.leases.get(fence).is_some() {
                take_back(state, now, fence, out);
            }
            if is_certain {
                forget(state, now, fence, out);
            }
        }
    }
    if state.leases.get(fence).is_none() {
        released(state, fence);
    }
}

fn destroyed(
    state: &mut State,
    now: Now,
    (provider, handle): (&str, &str),
    outcome: Result<(), Fault>,
    out: &mut Effects,
) {
    let standing = state.sandboxes.standing(provider);
    let is_blind = !standing.blind.is_empty();
    standing.has_news |= outcome.is_ok();
    let found =
        state.sandboxes.all.iter_mut().find(|(_, it)| it.record.provider == provider && it.record.handle == handle);
    match (outcome, found) {
        // With no list to confirm it, its word has to do for the bill. The record stays until there is one.
        (Ok(()), Some((&fence, _))) if is_blind => minutes::settle(state, now, fence, out),
        (Ok(()), _) => {}
        (Err(Fault { cause, .. }), found) => {
            let cause = format!("an earlier one cannot be destroyed: {cause}");
            found.into_iter().for_each(|(_, sandbox)| sandbox.note = short(&cause));
            rest(state, now, provider, &cause, None, out);
        }
    }
}

fn extended(state: &mut State, now: Now, fence: Fence, expires: Result<Wall, Fault>, out: &mut Effects) {
    let Some(sandbox) = state.sandboxes.all.get_mut(&fence) else { return };
    sandbox.next_extension = now.boot + sandbox.margin() / 4;
    match expires {
        Ok(expires) if expires.0 > sandbox.record.promised => {
            (sandbox.record.promised, sandbox.next_extension) = (expires.0, now.boot);
            out.put(Key::Sandbox(fence), &sandbox.record);
        }
        Ok(_) => sandbox.note = "it has had the longest life that the provider allows".into(),
        Err(Fault { cause, .. }) => {
            sandbox.note = short(&cause);
            out.note(sandbox.log(true, format!("its sandbox was not extended: {cause}")));
        }
    }
}

fn compare(state: &mut State, now: Now, (provider, asked): (&str, Boot), listed: Vec<Sighting>, out: &mut Effects) {
    let mut present = BTreeSet::new();
    for sighting in listed {
        // Two providers may share one cluster or account.
        let fence = state.sandboxes.named(&sighting.name);
        if fence.is_some_and(|fence| state.sandboxes.all[&fence].record.provider != provider) {
            continue;
        }
        let is_it = |fence: &Fence| ["", &sighting.handle].contains(&&*state.sandboxes.all[fence].record.handle);
        let fence = fence.filter(is_it);
        present.extend(fence);
        fence.into_iter().for_each(|fence| see(state, now, fence, &sighting, out));
        if fence.is_none_or(|fence| state.leases.get(fence).is_none()) {
            destroy(state, now, provider, sighting.handle, out);
        }
        out.end_transition();
    }
    let absent =
        state.sandboxes.all.iter().filter(|(fence, it)| {
            it.record.provider == provider && !present.contains(*fence) && asked > it.absent_until
        });
    for fence in Vec::from_iter(absent.map(|(fence, _)| *fence)) {
        let sandbox = state.sandboxes.all.get_mut(&fence).expect("it was just found");
        match state.leases.get(fence) {
            None => {
                // A list that has never shown it may be wrong.
                let unseen =
                    Some(sandbox.record.handle.clone()).filter(|handle| !handle.is_empty() && sandbox.seen.is_none());
                unseen.into_iter().for_each(|handle| destroy(state, now, provider, handle, out));
                forget(state, now, fence, out);
            }
            // It may still run somewhere, so only its lease can say when the lane is free.
            Some(_) if sandbox.has_joined() => sandbox.note = "its sandbox is gone".into(),
            Some(_) => {
                rest(state, now, provider, "one was gone before it had started", None, out);
                take_back(state, now, fence, out);
            }
        }
        out.end_transition();
    }
}

fn see(state: &mut State, now: Now, fence: Fence, sighting: &Sighting, out: &mut Effects) {
    let sandbox = state.sandboxes.all.get_mut(&fence).expect("the caller found it");
    let (note, has_joined) = (short(&sighting.note), sandbox.has_joined());
    sandbox.seen = Some(sighting.stage);
    if sandbox.absent_until != Boot::NEVER {
        sandbox.absent_until = sandbox.absent_until.min(now.boot);
    }
    // The handle also tells a successor that it has run.
    let is_to_go = state.leases.get(fence).is_none();
    if sandbox.record.handle.is_empty() && (is_to_go || has_joined && sandbox.absent_until != Boot::NEVER) {
        (sandbox.record.handle, sandbox.record.promised) = (short(&sighting.handle), sandbox.expires().0 - 1);
        out.put(Key::Sandbox(fence), &sandbox.record);
    }
    if (!has_joined || !note.is_empty())
        && std::mem::replace(&mut sandbox.note, note.clone()) != note
        && !note.is_empty()
    {
        out.note(sandbox.log(false, format!("its sandbox: {note}")));
    }
    let remark = state.sandboxes.remark(fence);
    let (ending, detail) = match (sighting.stage, state.leases.get(fence).map(|lease| lease.record.memory)) {
        (Stage::Pending | Stage::Running, _) => return,
        (Stage::Ended | Stage::OutOfMemory, None) => return minutes::settle(state, now, fence, out),
        (Stage::OutOfMemory, Some(0)) => (Ending::Failed, format!("its sandbox ran out of memory{remark}")),
        (Stage::OutOfMemory, Some(memory)) => {
            (Ending::Failed, format!("its sandbox ran out of memory, of which it had {}{remark}", show_size(memory)))
        }
        (Stage::Ended, Some(_)) if has_joined => (Ending::Lost, format!("its sandbox ended{remark}")),
        (Stage::Ended, Some(_)) => (Ending::Error, format!("its sandbox ended before its worker joined{remark}")),
    };
    end_attempt(state, now, fence, ending, detail, out);
    minutes::settle(state, now, fence, out);
}

pub fn destroy(state: &mut State, now: Now, provider: &str, handle: String, out: &mut Effects) {
    let standing = state.sandboxes.standing(provider);
    standing.destroying.retain(|_, since| now.boot - *since < DESTROY_AGAIN);
    if !standing.destroying.contains_key(&handle) {
        standing.destroying.insert(handle.clone(), now.boot);
        ask(state, provider, Call::Destroy { handle }, out);
    }
}

pub fn forget(state: &mut State, now: Now, fence: Fence, out: &mut Effects) {
    minutes::settle(state, now, fence, out);
    let name = state.sandboxes.all.remove(&fence).expect("the caller found it").record.name;
    if state.workers.by_name.get(&*name).is_some_and(|worker| worker.session.is_none()) {
        state.workers.by_name.remove(&*name);
    }
    out.delete(Key::Sandbox(fence));
}
