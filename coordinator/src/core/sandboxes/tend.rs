//! What time and endings mean for each sandbox: more minutes, the end of its lane, or a look at the provider's list.

use std::time::Duration;

use laneway_model::ids::Fence;
use laneway_model::time::{Boot, Now, Wall};
use laneway_model::units::show_duration;
use laneway_proto::{Ending, Report, StopCause};

use super::{Call, Sandbox, Stage, ask, minutes, reconcile, short, tell_expiry};
use crate::core::{Duty, Effects, Note, State, adopt, grant, settle};
use crate::store::keys::Key;

/// How often a provider is listed: after news, while a sandbox is in flux, while any is there, and otherwise.
const LIST_EVERY: [Duration; 4] =
    [Duration::from_millis(200), Duration::from_secs(1), Duration::from_secs(10), Duration::from_secs(60)];

/// Before new lanes start, so that a running sandbox's minutes come first.
pub fn tend(state: &mut State, now: Now, out: &mut Effects) {
    if state.controls.fleet_id.is_empty() || state.config.duty != Duty::Fleet || !state.writable {
        return;
    }
    for fence in Vec::from_iter(state.sandboxes.all.keys().copied()) {
        if state.leases.get(fence).is_some() {
            keep(state, now, fence, out);
        } else {
            see_off(state, now, fence, out);
        }
        out.end_transition();
    }
    state.fleet.clone().spec.providers.keys().for_each(|provider| list_if_due(state, now, provider, out));
}

/// For one with no lease. As a rule a list leads to its end, so this is for when there can be none.
fn see_off(state: &mut State, now: Now, fence: Fence, out: &mut Effects) {
    let record = state.sandboxes.all[&fence].record.clone();
    if !state.fleet.spec.providers.contains_key(&record.provider) {
        reconcile::forget(state, now, fence, out);
    } else if now.wall >= Wall(record.until) {
        minutes::settle(state, now, fence, out);
    } else if !record.settled
        && !record.handle.is_empty()
        && !state.sandboxes.standing(&record.provider).blind.is_empty()
    {
        reconcile::destroy(state, now, &record.provider, record.handle, out);
    }
}

pub fn keep(state: &mut State, now: Now, fence: Fence, out: &mut Effects) {
    let (sandbox, lease) = (&state.sandboxes.all[&fence], &state.leases[fence]);
    let is_stopping = lease.stop_cause(&state.batches[&lease.batch()]) != StopCause::None;
    let was_abandoned = sandbox.record.handle.is_empty() && sandbox.absent_until != Boot::NEVER;
    let patience = state.fleet.settings.sandbox_start;
    if !sandbox.has_joined() && (is_stopping || was_abandoned) {
        return take_back(state, now, fence, out);
    }
    if !sandbox.has_joined() && now.wall - Wall(sandbox.record.created_at) >= patience {
        return give_up(state, now, fence, &format!("within {}", show_duration(patience)), out);
    }
    if is_stopping {
        return;
    }
    let was_refused = !reserve_more(state, now, fence, out);
    let sandbox = state.sandboxes.all.get_mut(&fence).expect("the caller found it");
    if now.wall + sandbox.margin() / 2 >= sandbox.ends() {
        return match sandbox.has_joined() {
            true => grant::stop(state, fence, if was_refused { StopCause::Minutes } else { StopCause::Expiry }, out),
            false => give_up(state, now, fence, "before its minutes ran out", out),
        };
    }
    if (1..sandbox.expires().0).contains(&sandbox.record.promised) && now.boot >= sandbox.next_extension {
        sandbox.next_extension = Boot::NEVER;
        let (provider, handle, expires) =
            (sandbox.record.provider.clone(), sandbox.record.handle.clone(), sandbox.expires());
        ask(state, &provider, Call::Extend { fence, handle, expires }, out);
    }
}

impl Sandbox {
    /// The sooner of its own expiry and the provider's.
    fn ends(&self) -> Wall {
        if self.record.promised == 0 { self.expires() } else { self.expires().min(Wall(self.record.promised)) }
    }
}

/// False if more is due, and a cap refuses it.
fn reserve_more(state: &mut State, now: Now, fence: Fence, out: &mut Effects) -> bool {
    let sandbox = &state.sandboxes.all[&fence];
    if now.wall < Wall(sandbox.record.renew_at) || now.wall >= sandbox.ends() {
        return true;
    }
    let Some(more) = minutes::to_extend(state, &state.batches[&sandbox.batch()], &sandbox.record) else { return false };
    let mut sandbox = state.sandboxes.all.remove(&fence).expect("the caller found it");
    minutes::count(state, &sandbox.record, sandbox.reserved(), false);
    sandbox.record.until = (Wall(sandbox.record.until) + more).0;
    sandbox.record.renew_at = (now.wall + (Wall(sandbox.record.until) - (now.wall + sandbox.margin())) / 2).0;
    minutes::count(state, &sandbox.record, sandbox.reserved(), true);
    out.put(Key::Sandbox(fence), &sandbox.record);
    state.sandboxes.all.insert(fence, sandbox);
    state.ledger.begin_today(out);
    tell_expiry(state, now, fence, out);
    true
}

/// A sandbox that runs and never joins is set up wrongly. One that never runs is the provider's trouble.
fn give_up(state: &mut State, now: Now, fence: Fence, when: &str, out: &mut Effects) {
    let (sandbox, remark) = (&state.sandboxes.all[&fence], state.sandboxes.remark(fence));
    if sandbox.seen == Some(Stage::Running) {
        let detail = format!(
            "its sandbox ran, and no worker joined {when}; check that it has `laneway`, and can reach the coordinator"
        );
        return end_attempt(state, now, fence, Ending::Error, detail, out);
    }
    rest(state, now, &sandbox.record.provider.clone(), &format!("one did not start {when}{remark}"), None, out);
    take_back(state, now, fence, out);
}

/// The lane goes back into the queue as if it had never been granted, which no worker has heard of.
pub fn take_back(state: &mut State, now: Now, fence: Fence, out: &mut Effects) {
    let lease = state.leases.remove(fence);
    crate::core::workers::relist(state, &lease.worker);
    out.delete(Key::Lease(fence));
    state.prefixes.withdrawn(&lease.record);
    state.batch_mut(lease.batch()).set_lease(lease.record.lane, None, now.wall);
    released(state, fence);
}

/// For a sandbox whose worker is dead, or never was there.
pub fn end_attempt(state: &mut State, now: Now, fence: Fence, ending: Ending, detail: String, out: &mut Effects) {
    let (lease, has_joined) = (&state.leases[fence], state.sandboxes.all[&fence].has_joined());
    if let Some(session) = state.workers.session_of(&lease.worker, &lease.record.home) {
        adopt::hang_up(state, session, "its sandbox has ended", out);
    }
    let report =
        Report { ending: ending.into(), detail, cost_unknown: has_joined, unstarted: !has_joined, ..Report::default() };
    settle::settle(state, now, fence, report, true, out);
}

/// The lease is gone, so the next list leads to the end of its sandbox, if it had one.
pub fn released(state: &mut State, fence: Fence) {
    if let Some(provider) = state.sandboxes.all.get(&fence).map(|sandbox| sandbox.record.provider.clone()) {
        (state.sandboxes.standing(&provider).has_news, state.worth_a_pass) = (true, true);
    }
}

/// Failures that come together count as one.
pub fn rest(state: &mut State, now: Now, provider: &str, cause: &str, asked: Option<Duration>, out: &mut Effects) {
    let (longest, cause) = (state.fleet.settings.provider_rest, short(cause));
    let trouble = &mut state.sandboxes.standing(provider).trouble;
    let (last, times, until) = trouble.take().unwrap_or_default();
    let times = times + u32::from(now.wall >= until);
    let usual = (longest / 60 * (1 << times.saturating_sub(1).min(6))).min(longest);
    if last != cause {
        out.note(Note {
            warning: true,
            text: format!("the provider {provider} gave no sandbox: {cause}"),
            ..Note::default()
        });
    }
    *trouble =
        Some((cause, times, until.max(now.wall + asked.map_or(usual, |asked| asked.clamp(usual, 60 * longest)))));
}

fn list_if_due(state: &mut State, now: Now, provider: &str, out: &mut Effects) {
    let own = || state.sandboxes.all.iter().filter(|(_, sandbox)| sandbox.record.provider == provider);
    let is_calm = |fence: &Fence| {
        state.leases.get(*fence).and_then(|it| state.workers.session_of(&it.worker, &it.record.home)).is_some()
    };
    let pace = own().map(|(fence, _)| if is_calm(fence) { 2 } else { 1 }).min().unwrap_or(3);
    let is_due = state.sandboxes.providers.get(provider).is_none_or(|standing| {
        let every = LIST_EVERY[if standing.has_news { usize::from(!standing.blind.is_empty()) } else { pace }];
        let every = if standing.blind.is_empty() { every } else { every.min(state.fleet.settings.provider_rest / 6) };
        !standing.is_listing && now.boot - standing.last_list >= every
    });
    if is_due {
        let known =
            own().map(|(_, sandbox)| sandbox.record.handle.clone()).filter(|handle| !handle.is_empty()).collect();
        let standing = state.sandboxes.standing(provider);
        (standing.last_list, standing.is_listing, standing.has_news) = (now.boot, true, false);
        ask(state, provider, Call::List { asked: now.boot, known }, out);
    }
}
