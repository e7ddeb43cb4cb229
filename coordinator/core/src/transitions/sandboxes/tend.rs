//! What time means for each sandbox: more minutes, the end of its lane, or a look at the provider's
//! list.

use std::time::Duration;

use laneway_model::ids::Fence;
use laneway_model::time::{Now, Wall};
use laneway_model::units::show_duration;

use crate::config::Mode;
use crate::effects::Effects;
use crate::provider::{ProviderCall, SandboxPhase};
use crate::rules::minutes;
use crate::state::{Outcome, ProviderStatus, Sandbox, State, Stop};
use crate::transitions::sandboxes::{join, provider_call, retire};
use crate::transitions::stop;

/// How often a provider is listed: after news, while a sandbox is starting or ending, while all of
/// them run, and with none.
const LIST_AFTER_NEWS: Duration = Duration::from_millis(200);
const LIST_IN_FLUX: Duration = Duration::from_secs(1);
const LIST_IN_USE: Duration = Duration::from_secs(10);
const LIST_AT_REST: Duration = Duration::from_secs(60);

/// This comes before new lanes start, so that a running sandbox's minutes come first.
pub fn tend(state: &mut State, now: Now, out: &mut Effects) {
    if state.fleet_label().is_none() || state.config().mode != Mode::Fleet || !state.is_writable() {
        return;
    }
    for fence in Vec::from_iter(state.sandboxes().all().map(Sandbox::fence)) {
        if state.leases().contains(fence) {
            keep(state, now, fence, out);
        } else {
            see_off(state, now, fence, out);
        }
        out.end_transition();
    }
    for provider in state.fleet().clone().spec().providers.keys() {
        list_if_due(state, now, provider, out);
    }
}

/// As a rule a list leads to the end of a sandbox that has no lease. This is for when there can be
/// no list.
fn see_off(state: &mut State, now: Now, fence: Fence, out: &mut Effects) {
    let record = state.sandbox(fence).record.clone();
    let cannot_be_listed = state
        .sandboxes()
        .provider(&record.provider)
        .is_some_and(|status| status.list_error.is_some());
    if !state
        .fleet()
        .spec()
        .providers
        .contains_key(&record.provider)
    {
        retire::forget(state, now, fence, out);
    } else if now.wall >= Wall(record.until) {
        retire::book_time(state, now, fence, out);
    } else if cannot_be_listed && !record.settled && !record.handle.is_empty() {
        provider_call::destroy(state, now, &record.provider, record.handle, out);
    }
}

/// Tends a sandbox that has a lease.
pub fn keep(state: &mut State, now: Now, fence: Fence, out: &mut Effects) {
    let sandbox = state.sandbox(fence);
    let is_stopping = state.stop_cause(state.lease(fence)).is_some();
    if !sandbox.has_joined() {
        let was_abandoned = sandbox.handle().is_none() && !sandbox.is_being_created();
        if is_stopping || was_abandoned {
            return state.withdraw_lease(fence, now.wall, out);
        }
        let patience = state.settings().sandbox_start;
        if now.wall - Wall(sandbox.record.created_at) >= patience {
            return give_up(
                state,
                now,
                fence,
                &format!("within {}", show_duration(patience)),
                out,
            );
        }
    }
    if is_stopping {
        return;
    }

    let was_refused = !reserve_more(state, now, fence, out);
    let sandbox = state.sandbox(fence);
    if now.wall + sandbox.margin() / 2 < sandbox.ends() {
        extend_if_due(state, now, fence, out);
    } else if sandbox.has_joined() {
        stop::stop(
            state,
            fence,
            if was_refused {
                Stop::Minutes
            } else {
                Stop::Expiry
            },
            out,
        );
    } else {
        give_up(state, now, fence, "before its minutes ran out", out);
    }
}

/// False if more time is due, and a cap refuses it.
fn reserve_more(state: &mut State, now: Now, fence: Fence, out: &mut Effects) -> bool {
    let sandbox = state.sandbox(fence);
    if now.wall < Wall(sandbox.record.renew_at) || now.wall >= sandbox.ends() {
        return true;
    }
    let Some(more) = minutes::to_extend(state, sandbox) else {
        return false;
    };

    state.edit_sandbox(fence, out, |sandbox| {
        let until = Wall(sandbox.record.until) + more;
        sandbox.record.until = until.0;
        sandbox.record.renew_at = (now.wall + (until - (now.wall + sandbox.margin())) / 2).0;
    });
    state.begin_today(out);
    join::tell_expiry(state, now, fence, out);
    true
}

/// Asks the provider for the time that has been reserved, if it has promised less.
fn extend_if_due(state: &mut State, now: Now, fence: Fence, out: &mut Effects) {
    let sandbox = state.sandbox(fence);
    let expires = sandbox.expires();
    if sandbox
        .promised()
        .is_some_and(|promised| promised < expires)
        && sandbox.next_extension.is_some_and(|at| at <= now.boot)
    {
        let call = ProviderCall::Extend {
            fence,
            handle: sandbox.record.handle.clone(),
            expires,
        };
        provider_call::call(state, &sandbox.record.provider, call, out);
        state.edit_sandbox(fence, out, |sandbox| sandbox.next_extension = None);
    }
}

/// A sandbox that runs and never joins is set up wrongly. A sandbox that never runs is the
/// provider's trouble.
fn give_up(state: &mut State, now: Now, fence: Fence, when: &str, out: &mut Effects) {
    let sandbox = state.sandbox(fence);
    if sandbox.seen == Some(SandboxPhase::Running) {
        let detail = format!(
            "its sandbox ran, and no worker joined {when}; check that it has `laneway`, and can reach the coordinator"
        );
        return retire::end_attempt(state, now, fence, Outcome::Error, detail, out);
    }
    let provider = sandbox.record.provider.clone();
    let cause = format!(
        "one did not start {when}{}",
        state.sandboxes().remark(fence)
    );
    provider_call::rest(state, now, &provider, &cause, None, out);
    state.withdraw_lease(fence, now.wall, out);
}

fn list_if_due(state: &mut State, now: Now, provider: &str, out: &mut Effects) {
    let is_due = |status: &ProviderStatus| {
        !status.is_listing && now.boot - status.last_list >= list_every(state, provider, status)
    };
    if !state.sandboxes().provider(provider).is_none_or(is_due) {
        return;
    }
    let known = state
        .sandboxes()
        .of_provider(provider)
        .filter_map(Sandbox::handle)
        .map(String::from)
        .collect();

    let status = state.provider_mut(provider);
    status.last_list = now.boot;
    status.is_listing = true;
    status.has_news = false;
    provider_call::call(
        state,
        provider,
        ProviderCall::List {
            asked: now.boot,
            known,
        },
        out,
    );
}

fn list_every(state: &State, provider: &str, status: &ProviderStatus) -> Duration {
    let has_its_worker = |sandbox: &Sandbox| {
        state
            .leases()
            .get(sandbox.fence())
            .and_then(|lease| state.workers().session_of(lease))
            .is_some()
    };
    let paces = state.sandboxes().of_provider(provider).map(|sandbox| {
        if has_its_worker(sandbox) {
            LIST_IN_USE
        } else {
            LIST_IN_FLUX
        }
    });
    let usual = paces.min().unwrap_or(LIST_AT_REST);

    if status.list_error.is_none() {
        return if status.has_news {
            LIST_AFTER_NEWS
        } else {
            usual
        };
    }
    (if status.has_news { LIST_IN_FLUX } else { usual }).min(state.settings().provider_rest / 6)
}
