//! Takes a provider's answers. Its list is the truth about which sandboxes there are.
//!
//! Like every action, a `destroy` leaves only after a later commit or check shows that this leader
//! still leads. So a sandbox that it saw in a list cannot be a successor's.

use std::collections::BTreeSet;

use laneway_model::ids::Fence;
use laneway_model::time::{Boot, Now, Wall};
use laneway_model::units::show_size;

use super::provider_call::shorten;
use crate::action::Note;
use crate::effects::Effects;
use crate::provider::{
    CreatedSandbox, ListedSandbox, ProviderAnswer, ProviderError, ProviderReply, SandboxPhase,
};
use crate::state::{Outcome, Sandbox, State};
use crate::transitions::sandboxes::{provider_call, retire};

/// With a full store no call is made, and the store is loaded again before one is, so no answer
/// comes then.
pub fn answered(state: &mut State, now: Now, reply: ProviderReply, out: &mut Effects) {
    let provider = &reply.provider;
    let status = state.hear_from_provider(provider);
    match reply.answer {
        ProviderAnswer::Created(fence, result) => created(state, now, provider, fence, result, out),
        ProviderAnswer::Extended(fence, result) => extended(state, now, fence, result, out),
        ProviderAnswer::Destroyed(handle, result) => {
            destroyed(state, now, provider, &handle, result, out)
        }
        ProviderAnswer::Listed(asked, Ok(listed)) => {
            status.is_listing = false;
            status.list_error = None;
            compare(state, now, provider, asked, listed, out);
        }
        ProviderAnswer::Listed(_, Err(error)) => {
            let cause = shorten(&error.cause);
            if status.list_error.as_ref() != Some(&cause) {
                out.note(
                    Note::new(format!("the provider {provider} cannot be listed: {cause}"))
                        .warning(),
                );
            }
            status.is_listing = false;
            status.list_error = Some(cause);
        }
    }
}

fn created(
    state: &mut State,
    now: Now,
    provider: &str,
    fence: Fence,
    result: Result<CreatedSandbox, ProviderError>,
    out: &mut Effects,
) {
    let Some(sandbox) = state.sandboxes().get(fence) else {
        return;
    };
    match result {
        Ok(CreatedSandbox { handle, expires }) => {
            state.edit_sandbox(fence, out, |sandbox| {
                sandbox.record.handle = shorten(&handle);
                sandbox.record.promised = expires.0.max(1);
                sandbox.listed_from = Some(now.boot);
            });
            let status = state.provider_mut(provider);
            status.trouble = None;
            status.is_proven = true;
        }
        // Only the answer was lost. The next list gives the sandbox's handle.
        Err(_) if sandbox.has_joined() => {
            state.edit_sandbox(fence, out, |sandbox| sandbox.listed_from = Some(now.boot))
        }
        Err(ProviderError {
            cause,
            is_certain,
            retry_in,
        }) => {
            let was_never_made = is_certain && sandbox.seen.is_none();
            let doubt = state.settings().sandbox_doubt;
            state.edit_sandbox(fence, out, |sandbox| {
                sandbox.listed_from = Some(now.boot + doubt);
                sandbox.note = shorten(&cause);
            });
            provider_call::rest(state, now, provider, &cause, retry_in, out);
            if state.leases().contains(fence) {
                state.withdraw_lease(fence, now.wall, out);
            }
            if was_never_made {
                retire::forget(state, now, fence, out);
            }
        }
    }
    if !state.leases().contains(fence) {
        state.ask_for_a_list(fence);
    }
}

fn destroyed(
    state: &mut State,
    now: Now,
    provider: &str,
    handle: &str,
    result: Result<(), ProviderError>,
    out: &mut Effects,
) {
    let fence = state
        .sandboxes()
        .of_provider(provider)
        .find(|sandbox| sandbox.record.handle == handle)
        .map(Sandbox::fence);
    let status = state.provider_mut(provider);
    match result {
        Ok(()) => {
            status.has_news = true;
            // With no list to confirm it, the provider's word has to do for the bill. The record
            // stays until there is a list.
            if status.list_error.is_some()
                && let Some(fence) = fence
            {
                retire::book_time(state, now, fence, out);
            }
        }
        Err(error) => {
            let cause = format!("an earlier one cannot be destroyed: {}", error.cause);
            if let Some(fence) = fence {
                state.edit_sandbox(fence, out, |sandbox| sandbox.note = shorten(&cause));
            }
            provider_call::rest(state, now, provider, &cause, None, out);
        }
    }
}

fn extended(
    state: &mut State,
    now: Now,
    fence: Fence,
    result: Result<Wall, ProviderError>,
    out: &mut Effects,
) {
    let Some(sandbox) = state.sandboxes().get(fence) else {
        return;
    };
    if let Err(error) = &result {
        out.note(
            sandbox
                .log(format!("its sandbox was not extended: {}", error.cause))
                .warning(),
        );
    }
    state.edit_sandbox(fence, out, |sandbox| {
        sandbox.next_extension = Some(now.boot + sandbox.margin() / 4);
        match result {
            Ok(expires) if expires.0 > sandbox.record.promised => {
                sandbox.record.promised = expires.0;
                sandbox.next_extension = Some(now.boot);
            }
            Ok(_) => sandbox.note = "it has had the longest life that the provider allows".into(),
            Err(error) => sandbox.note = shorten(&error.cause),
        }
    });
}

/// Destroys what is listed and has no lease, and acts on what is known and not listed.
fn compare(
    state: &mut State,
    now: Now,
    provider: &str,
    asked: Boot,
    all_listed: Vec<ListedSandbox>,
    out: &mut Effects,
) {
    let mut present = BTreeSet::new();
    for listed in all_listed {
        let of_that_name = state.sandboxes().named(&listed.name);
        // Two providers may share one cluster or account.
        if of_that_name.is_some_and(|sandbox| sandbox.record.provider != provider) {
            continue;
        }
        let fence = of_that_name
            .filter(|sandbox| {
                sandbox
                    .handle()
                    .is_none_or(|handle| handle == listed.handle)
            })
            .map(Sandbox::fence);
        if let Some(fence) = fence {
            present.insert(fence);
            is_listed(state, now, fence, &listed, out);
        }
        if fence.is_none_or(|fence| !state.leases().contains(fence)) {
            provider_call::destroy(state, now, provider, listed.handle, out);
        }
        out.end_transition();
    }

    let should_be_listed = state
        .sandboxes()
        .of_provider(provider)
        .filter(|sandbox| sandbox.listed_from.is_some_and(|from| asked > from));
    for fence in Vec::from_iter(
        should_be_listed
            .map(Sandbox::fence)
            .filter(|fence| !present.contains(fence)),
    ) {
        is_absent(state, now, provider, fence, out);
        out.end_transition();
    }
}

fn is_absent(state: &mut State, now: Now, provider: &str, fence: Fence, out: &mut Effects) {
    let sandbox = state.sandbox(fence);
    if !state.leases().contains(fence) {
        // A list that has never shown the sandbox may be wrong.
        if let (Some(handle), None) = (sandbox.handle(), sandbox.seen) {
            provider_call::destroy(state, now, provider, handle.to_owned(), out);
        }
        retire::forget(state, now, fence, out);
    } else if sandbox.has_joined() {
        // It may still run somewhere, so only its lease can say when the lane is free.
        state.edit_sandbox(fence, out, |sandbox| {
            sandbox.note = "its sandbox is gone".into()
        });
    } else {
        provider_call::rest(
            state,
            now,
            provider,
            "one was gone before it had started",
            None,
            out,
        );
        state.withdraw_lease(fence, now.wall, out);
    }
}

fn is_listed(state: &mut State, now: Now, fence: Fence, listed: &ListedSandbox, out: &mut Effects) {
    let memory = state.leases().get(fence).map(|lease| lease.room.memory);
    let sandbox = state.sandbox(fence);
    let has_joined = sandbox.has_joined();
    let note = shorten(&listed.note);
    if !note.is_empty() && note != sandbox.note {
        out.note(sandbox.log(format!("its sandbox: {note}")));
    }

    state.edit_sandbox(fence, out, |sandbox| {
        sandbox.seen = Some(listed.phase);
        sandbox.listed_from = sandbox.listed_from.map(|from| from.min(now.boot));
        // The handle also tells a successor that the sandbox has run.
        if sandbox.handle().is_none()
            && (memory.is_none() || (has_joined && !sandbox.is_being_created()))
        {
            sandbox.record.handle = shorten(&listed.handle);
            sandbox.record.promised = sandbox.expires().0 - 1;
        }
        if !has_joined || !note.is_empty() {
            sandbox.note = note;
        }
    });

    let remark = state.sandboxes().remark(fence);
    let (outcome, detail) = match (listed.phase, memory) {
        (SandboxPhase::Pending | SandboxPhase::Running, _) => return,
        (SandboxPhase::Ended | SandboxPhase::OutOfMemory, None) => {
            return retire::book_time(state, now, fence, out);
        }
        (SandboxPhase::OutOfMemory, Some(0)) => (
            Outcome::Failed,
            format!("its sandbox ran out of memory{remark}"),
        ),
        (SandboxPhase::OutOfMemory, Some(memory)) => (
            Outcome::Failed,
            format!(
                "its sandbox ran out of memory, of which it had {}{remark}",
                show_size(memory)
            ),
        ),
        (SandboxPhase::Ended, Some(_)) if has_joined => {
            (Outcome::Lost, format!("its sandbox ended{remark}"))
        }
        (SandboxPhase::Ended, Some(_)) => (
            Outcome::Error,
            format!("its sandbox ended before its worker joined{remark}"),
        ),
    };
    retire::end_attempt(state, now, fence, outcome, detail, out);
    retire::book_time(state, now, fence, out);
}
