//! Whether a lane with `place: remote` or `auto` gets a sandbox or a standing worker.

use std::time::Duration;

use laneway_model::labels;
use laneway_model::reason::{Minutes, NoSandbox, Reason};
use laneway_model::text::did_you_mean;
use laneway_model::time::{Boot, Now, Wall};
use laneway_proto::amount::Of;
use laneway_proto::{Amount, BatchSettings, Place, Placed, ProviderSpec, Remote};

use super::minutes;
use crate::core::batch::Batch;
use crate::core::place::{self, Placement, ROLL_CALL};
use crate::core::queue::Wants;
use crate::core::shape::Shape;
use crate::core::{Fleet, Plan, State, accounts, claims};
use crate::store::keys::Scope;

/// The `max` of a provider that sets none.
const USUAL_MAX: u32 = 10;

pub struct Booking {
    pub provider: String,
    pub length: Duration,
}

fn remote(settings: &BatchSettings) -> &Remote {
    static UNSET: Remote = Remote { provider: String::new(), max: 0, fallback_local: false, local_on_budget: false };
    settings.remote.as_deref().unwrap_or(&UNSET)
}

fn provider<'a>(fleet: &'a Fleet, settings: &BatchSettings) -> Option<(&'a String, &'a ProviderSpec)> {
    match (&*remote(settings).provider, &fleet.spec.providers) {
        ("", all) => all.iter().next().filter(|_| all.len() == 1),
        (name, all) => all.get_key_value(name),
    }
}

/// Refuses a batch whose remote lanes could never start. A sandbox cannot reach the coordinator inside a `run`.
pub fn check(fleet: &Fleet, settings: &BatchSettings, plan: &Plan, is_a_run: bool) -> Result<(), String> {
    let (name, known) = (&remote(settings).provider, || fleet.spec.providers.keys().map(String::as_str));
    let with = |place| plan.shapes.iter().find(|shape| shape.place == place).map(|shape| &plan.lane(shape.first).id);
    let stranded = with(Place::Remote).filter(|_| !remote(settings).fallback_local);
    match (provider(fleet, settings), stranded) {
        (_, Some(lane)) if is_a_run => Err(format!(
            "lane `{lane}` has `place: remote`, and `run` uses this machine alone; `laneway submit` it, or set `remote.fallback_local`"
        )),
        _ if is_a_run => Ok(()),
        (None, _) if !name.is_empty() => Err(format!(
            "`remote.provider` names `{name}`, which the fleet does not have{}",
            did_you_mean(name, known())
        )),
        (None, _) if known().count() > 1 && plan.may_go_remote => Err(format!(
            "the fleet has several providers; give `remote.provider` one of {}",
            Vec::from_iter(known()).join(", ")
        )),
        (None, Some(lane)) => Err(format!("lane `{lane}` has `place: remote`, and the fleet has no provider")),
        _ => Ok(()),
    }
}

pub fn place(state: &State, batch: &Batch, line: u32, now: Now) -> Result<Placement, Reason> {
    let (wants, settings) = (batch.queue.wants(line), remote(batch.settings()));
    let shape = &batch.plan.shapes[wants.shape as usize];
    let here = (shape.place == Place::Auto).then(|| place::standing(state, batch, line, now));
    let is_low =
        |placement: &Placement| shape.memory.is_none() && state.workers.by_name[&placement.worker].pulse.low_on_memory;
    let why = match &here {
        None => Placed::RemoteAsAsked,
        Some(Ok(Placement { oversized: true, .. }) | Err(Reason::Oversized { .. })) => Placed::RemoteTooLarge,
        Some(Ok(placement)) if is_low(placement) => Placed::RemoteLowMemory,
        // The workers may be about to dial a new leader.
        Some(Err(reason)) if reason.is_lack_of_room() && now.boot - state.loaded_at < ROLL_CALL => {
            return Err(Reason::Queued);
        }
        Some(Err(reason)) if reason.is_lack_of_room() || reason.code().word() == "no_agent" => Placed::RemoteNoRoom,
        Some(_) => {
            return here.expect("it was just matched").map(|it| Placement { placed: Placed::LocalHadRoom, ..it });
        }
    };
    let lack = match in_a_sandbox(state, batch, wants, now) {
        Ok(placement) => return Ok(Placement { placed: why, ..placement }),
        Err(Reason::Sandbox(lack)) => lack,
        Err(other) => return here.filter(|_| why == Placed::RemoteLowMemory).unwrap_or(Err(other)),
    };
    let (placed, may_fall_back) = match *lack {
        NoSandbox::BatchMax { .. } | NoSandbox::ProviderMax { .. } => (Placed::LocalRemoteMax, settings.fallback_local),
        NoSandbox::Minutes(_) => (Placed::LocalBudget, settings.fallback_local || settings.local_on_budget),
        NoSandbox::NoProvider { .. } => (Placed::LocalNoProvider, settings.fallback_local || here.is_some()),
        NoSandbox::Starting { .. }
        | NoSandbox::Untried { .. }
        | NoSandbox::Resting { .. }
        | NoSandbox::Unlisted { .. }
        | NoSandbox::NoLabel { .. }
        | NoSandbox::NoKey { .. } => (Placed::LocalNoProvider, false),
    };
    if !may_fall_back && matches!(why, Placed::RemoteAsAsked | Placed::RemoteTooLarge) {
        return Err(Reason::Sandbox(lack));
    }
    let says_more_than_no_worker =
        placed == Placed::LocalRemoteMax || !(may_fall_back || matches!(*lack, NoSandbox::NoProvider { .. }));
    match here.unwrap_or_else(|| place::standing(state, batch, line, now)) {
        Ok(placement) => Ok(Placement { placed, ..placement }),
        Err(reason) if reason.code().word() == "no_worker" && says_more_than_no_worker => Err(Reason::Sandbox(lack)),
        Err(reason) => Err(reason),
    }
}

fn in_a_sandbox(state: &State, batch: &Batch, wants: &Wants, now: Now) -> Result<Placement, Reason> {
    let (shape, settings) = (&batch.plan.shapes[wants.shape as usize], remote(batch.settings()));
    let found = provider(&state.fleet, batch.settings()).filter(|_| !batch.is_local());
    let (name, spec) = found.ok_or_else(|| NoSandbox::NoProvider { name: settings.provider.as_str().into() })?;
    if let Some(label) = shape.labels.iter().find(|label| !labels::meets(&spec.labels, label)) {
        return Err(NoSandbox::NoLabel { provider: name.as_str().into(), label: label.as_str().into() }.into());
    }
    let (account, reserved) = accounts::pick(state, batch, wants, now.wall, true)?;
    claims::locks_are_free(state, batch, shape)?;
    // Each sandbox is a host of its own.
    let claims = claims::on_host(state, shape, &format!("sandbox {}", state.numbers.next()))?;
    let length = places(state, batch, name, spec)
        .and_then(|places| minutes::to_start(state, batch, spec.usd_per_minute, places).map_err(NoSandbox::Minutes));
    if !matches!(length, Err(NoSandbox::Minutes(Minutes { is_spent: true, .. }))) {
        rest(state, name, now, length.is_err())?;
    }
    let length = length?;
    trial(state, name)?;
    let (length, reserved) = minutes::divide(state, batch, spec.usd_per_minute, length, reserved);
    let exactly = |amount: Option<Amount>, usual| {
        if let Some(Of::Exactly(size)) = amount.and_then(|it| it.of) { size } else { usual }
    };
    Ok(Placement {
        worker: "".into(),
        cpus: exactly(shape.cpus, spec.cpus),
        memory: exactly(shape.memory, spec.memory),
        oversized: false,
        account: account.map(|account| account.name.clone()).unwrap_or_default(),
        notional: account.is_some_and(|account| account.subscription),
        reserved,
        claims,
        placed: Placed::RemoteAsAsked,
        sandbox: Some(Booking { provider: name.clone(), length }),
    })
}

/// How many more the batch may have. One that is on its way out still counts.
fn places(state: &State, batch: &Batch, name: &str, spec: &ProviderSpec) -> Result<u32, NoSandbox> {
    let (own, limit) = (state.leases.held.get(Scope::Batch(batch.id())).sandboxes, remote(batch.settings()).max);
    let of_batch = if limit == 0 { u32::MAX } else { limit.saturating_sub(own) };
    let most = if spec.max == 0 { USUAL_MAX } else { spec.max };
    match (of_batch, most.saturating_sub(state.sandboxes.count_of(name) as u32)) {
        (0, _) => Err(NoSandbox::BatchMax { batch: batch.name.clone(), limit }),
        (_, 0) => Err(NoSandbox::ProviderMax { provider: name.into(), limit: most }),
        (of_batch, of_provider) => Ok(of_batch.min(of_provider)),
    }
}

fn resting(name: &str, cause: &str, until: Option<Wall>) -> NoSandbox {
    NoSandbox::Resting { provider: name.into(), cause: cause.into(), until }
}

/// A provider in trouble rests. While sandboxes that should be gone hold places and minutes, that trouble is the reason.
fn rest(state: &State, name: &str, now: Now, is_short: bool) -> Result<(), NoSandbox> {
    let Some(standing) = state.sandboxes.providers.get(name) else { return Ok(()) };
    if !standing.blind.is_empty() {
        return Err(NoSandbox::Unlisted { provider: name.into(), cause: standing.blind.as_str().into() });
    }
    let lingers = || {
        state.sandboxes.all.iter().any(|(fence, it)| it.record.provider == name && state.leases.get(*fence).is_none())
    };
    match &standing.trouble {
        Some((cause, _, until)) if now.wall < *until => Err(resting(name, cause, Some(*until))),
        Some((cause, ..)) if is_short && lingers() => Err(resting(name, cause, None)),
        _ => Ok(()),
    }
}

/// Until a provider has made a sandbox, and after trouble, it is asked for one at a time: each failure may cost a slice.
fn trial(state: &State, name: &str) -> Result<(), NoSandbox> {
    let standing = state.sandboxes.providers.get(name);
    let is_asked =
        || state.sandboxes.all.values().any(|it| it.record.provider == name && it.absent_until == Boot::NEVER);
    match standing.and_then(|standing| standing.trouble.as_ref()) {
        None if standing.is_some_and(|standing| standing.is_proven) => Ok(()),
        None if is_asked() => Err(NoSandbox::Untried { provider: name.into() }),
        Some((cause, ..)) if is_asked() => Err(resting(name, cause, None)),
        _ => Ok(()),
    }
}

/// Why the lanes of this shape are parked, if only a person can give them a sandbox and nothing else will do.
pub fn out_of_minutes(state: &State, batch: &Batch, shape: &Shape) -> Option<Reason> {
    let settings = remote(batch.settings());
    let has_a_worker = || {
        state
            .workers
            .by_name
            .values()
            .any(|worker| worker.session.is_some() && worker.serves(batch) && place::is_large_enough(worker, shape))
    };
    let needs_one = match shape.place {
        Place::Local => false,
        Place::Remote => true,
        Place::Auto => !has_a_worker(),
    };
    let stops = needs_one && !settings.fallback_local && !settings.local_on_budget && !batch.is_local();
    let (_, spec) = provider(&state.fleet, batch.settings()).filter(|_| stops)?;
    match minutes::to_start(state, batch, spec.usd_per_minute, 1) {
        Err(lack @ Minutes { is_spent: true, until: None, .. }) => Some(NoSandbox::Minutes(lack).into()),
        Ok(_) | Err(_) => None,
    }
}
