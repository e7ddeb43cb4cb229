//! Whether a lane with `place: remote` or `auto` gets a sandbox or a standing worker.

use laneway_model::lane::Amount;
use laneway_model::reason::{Code, Minutes, NoSandbox, Reason};
use laneway_model::time::{Now, Wall};
use laneway_model::{if_set, labels};
use laneway_proto::{BatchSettings, Place, Placed, ProviderSpec, Remote};

use crate::rules::account_choice::{self, Funding};
use crate::rules::placement::{self, Placement, Site};
use crate::rules::{claims, minutes};
use crate::state::{Batch, Fleet, ProviderTrouble, ReadyLane, Room, Sandbox, State};

/// The `max` of a provider that sets none.
const USUAL_MAX: u32 = 10;

pub fn settings_for(settings: &BatchSettings) -> &Remote {
    static UNSET: Remote = Remote {
        provider: String::new(),
        max: 0,
        fallback_local: false,
        local_on_budget: false,
    };
    settings.remote.as_deref().unwrap_or(&UNSET)
}

/// The provider that the batch names, or else the fleet's only one.
pub fn provider_for<'a>(
    fleet: &'a Fleet,
    settings: &BatchSettings,
) -> Option<(&'a String, &'a ProviderSpec)> {
    let all = &fleet.spec().providers;
    match if_set(settings_for(settings).provider.as_str()) {
        Some(name) => all.get_key_value(name),
        None if all.len() == 1 => all.first_key_value(),
        None => None,
    }
}

pub fn place(state: &State, ready: ReadyLane<'_>, now: Now) -> Result<Placement, Reason> {
    if ready.shape.needs.place != Place::Auto {
        return remote_or_back(state, ready, Placed::RemoteAsAsked, None, now);
    }

    let here = placement::on_a_worker(state, ready, now);
    let why = match &here {
        Ok(placement) if placement.room.is_oversized => Placed::RemoteTooLarge,
        Ok(placement)
            if ready.shape.needs.memory.is_none() && is_low_on_memory(state, &placement.site) =>
        {
            Placed::RemoteLowMemory
        }
        Err(Reason::Oversized { .. }) => Placed::RemoteTooLarge,
        // The workers may be about to dial a new leader.
        Err(reason) if reason.is_lack_of_room() && state.clock().is_in_roll_call(now.boot) => {
            return Err(Reason::Queued);
        }
        Err(reason) if reason.is_lack_of_room() || reason.code() == Code::NoAgent => {
            Placed::RemoteNoRoom
        }
        Ok(_) | Err(_) => {
            return here.map(|placement| Placement {
                placed: Placed::LocalHadRoom,
                ..placement
            });
        }
    };
    remote_or_back(state, ready, why, Some(here), now)
}

fn is_low_on_memory(state: &State, site: &Site) -> bool {
    matches!(site, Site::Worker(name) if state.workers().get(name).is_some_and(|worker| worker.pulse.low_on_memory))
}

/// Tries for a sandbox, and falls back on a standing worker where the settings allow that. `here`
/// is what the standing workers came to, for a lane with `place: auto`.
fn remote_or_back(
    state: &State,
    ready: ReadyLane<'_>,
    why: Placed,
    here: Option<Result<Placement, Reason>>,
    now: Now,
) -> Result<Placement, Reason> {
    let lack = match in_a_sandbox(state, ready, now) {
        Ok(placement) => {
            return Ok(Placement {
                placed: why,
                ..placement
            });
        }
        Err(Reason::Sandbox(lack)) => lack,
        Err(other) if why == Placed::RemoteLowMemory => return here.unwrap_or(Err(other)),
        Err(other) => return Err(other),
    };

    let settings = settings_for(ready.batch.settings());
    let (placed, may_fall_back) = match *lack {
        NoSandbox::BatchMax { .. } | NoSandbox::ProviderMax { .. } => {
            (Placed::LocalRemoteMax, settings.fallback_local)
        }
        NoSandbox::Minutes(_) => (
            Placed::LocalBudget,
            settings.fallback_local || settings.local_on_budget,
        ),
        NoSandbox::NoProvider { .. } => (
            Placed::LocalNoProvider,
            settings.fallback_local || here.is_some(),
        ),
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

    let says_more_than_no_worker = placed == Placed::LocalRemoteMax
        || !(may_fall_back || matches!(*lack, NoSandbox::NoProvider { .. }));
    match here.unwrap_or_else(|| placement::on_a_worker(state, ready, now)) {
        Ok(placement) => Ok(Placement {
            placed,
            ..placement
        }),
        Err(reason) if reason.code() == Code::NoWorker && says_more_than_no_worker => {
            Err(Reason::Sandbox(lack))
        }
        Err(reason) => Err(reason),
    }
}

fn in_a_sandbox(state: &State, ready: ReadyLane<'_>, now: Now) -> Result<Placement, Reason> {
    let ReadyLane { batch, shape, .. } = ready;
    // A sandbox could not reach the coordinator inside a `run`.
    let found = if batch.is_local() {
        None
    } else {
        provider_for(state.fleet(), batch.settings())
    };
    let (name, spec) = found.ok_or_else(|| NoSandbox::NoProvider {
        name: settings_for(batch.settings()).provider.as_str().into(),
    })?;
    if let Some(label) = shape
        .needs
        .labels
        .iter()
        .find(|label| !labels::meets(&spec.labels, label))
    {
        return Err(NoSandbox::NoLabel {
            provider: name.as_str().into(),
            label: label.as_str().into(),
        }
        .into());
    }

    let (account, wanted) = account_choice::pick(state, ready, now.wall, true)?;
    claims::locks_are_free(state, ready)?;
    // Each sandbox is a host of its own.
    let claims = claims::on_host(state, shape, &format!("sandbox {}", state.next_fence()))?;

    let length = free_places(state, batch, name, spec).and_then(|places| {
        minutes::to_start(state, batch, spec.usd_per_minute, places).map_err(NoSandbox::Minutes)
    });
    if !matches!(
        length,
        Err(NoSandbox::Minutes(Minutes { is_spent: true, .. }))
    ) {
        provider_is_not_resting(state, name, now.wall, length.is_err())?;
    }
    let length = length?;
    provider_is_not_on_trial(state, name)?;

    let (length, reserved) = minutes::divide(state, batch, spec.usd_per_minute, length, wanted);
    let size = |amount, usual| {
        if let Some(Amount::Exactly(size)) = amount {
            size
        } else {
            usual
        }
    };
    Ok(Placement {
        site: Site::Sandbox {
            provider: name.clone(),
            length,
        },
        room: Room {
            cpus: size(shape.needs.cpus, spec.cpus),
            memory: size(shape.needs.memory, spec.memory),
            is_oversized: false,
            is_for_an_agent: shape.agent.is_some(),
        },
        placed: Placed::RemoteAsAsked,
        funding: Funding::new(account, reserved),
        claims,
    })
}

/// How many more sandboxes the batch may have. A sandbox that is on its way out still counts.
fn free_places(
    state: &State,
    batch: &Batch,
    name: &str,
    spec: &ProviderSpec,
) -> Result<u32, NoSandbox> {
    let limit = settings_for(batch.settings()).max;
    let of_batch = if_set(limit).map_or(u32::MAX, |limit| {
        limit.saturating_sub(batch.unpaid_sandboxes())
    });
    if of_batch == 0 {
        return Err(NoSandbox::BatchMax {
            batch: batch.name().clone(),
            limit,
        });
    }

    let limit = if_set(spec.max).unwrap_or(USUAL_MAX);
    match limit.saturating_sub(state.sandboxes().of_provider(name).count() as u32) {
        0 => Err(NoSandbox::ProviderMax {
            provider: name.into(),
            limit,
        }),
        of_provider => Ok(of_batch.min(of_provider)),
    }
}

fn resting(name: &str, trouble: &ProviderTrouble, until: Option<Wall>) -> NoSandbox {
    NoSandbox::Resting {
        provider: name.into(),
        cause: trouble.cause.as_str().into(),
        until,
    }
}

/// A provider in trouble rests. While sandboxes that should be gone keep the lane short of places
/// or minutes, that trouble is its reason too.
fn provider_is_not_resting(
    state: &State,
    name: &str,
    now: Wall,
    is_short: bool,
) -> Result<(), NoSandbox> {
    let Some(status) = state.sandboxes().provider(name) else {
        return Ok(());
    };
    if let Some(cause) = &status.list_error {
        return Err(NoSandbox::Unlisted {
            provider: name.into(),
            cause: cause.as_str().into(),
        });
    }

    let one_lingers = || {
        state
            .sandboxes()
            .of_provider(name)
            .any(|sandbox| !state.leases().contains(sandbox.fence()))
    };
    match &status.trouble {
        Some(trouble) if now < trouble.until => Err(resting(name, trouble, Some(trouble.until))),
        Some(trouble) if is_short && one_lingers() => Err(resting(name, trouble, None)),
        Some(_) | None => Ok(()),
    }
}

/// Until a provider has made a sandbox, and after trouble, it is asked for one at a time, since
/// each failure may cost a slice of minutes.
fn provider_is_not_on_trial(state: &State, name: &str) -> Result<(), NoSandbox> {
    let status = state.sandboxes().provider(name);
    let is_asked = || {
        state
            .sandboxes()
            .of_provider(name)
            .any(Sandbox::is_being_created)
    };
    match status.and_then(|status| status.trouble.as_ref()) {
        None if status.is_some_and(|status| status.is_proven) => Ok(()),
        None if is_asked() => Err(NoSandbox::Untried {
            provider: name.into(),
        }),
        Some(trouble) if is_asked() => Err(resting(name, trouble, None)),
        Some(_) | None => Ok(()),
    }
}

/// Why the lane is parked, if only a person can give it a sandbox and nothing else will do.
pub fn out_of_minutes(state: &State, ready: ReadyLane<'_>) -> Option<Reason> {
    let ReadyLane { batch, shape, .. } = ready;
    let settings = settings_for(batch.settings());
    let needs_a_sandbox = match shape.needs.place {
        Place::Local => false,
        Place::Remote => true,
        Place::Auto => !state
            .workers()
            .connected()
            .any(|worker| worker.serves(batch) && placement::is_large_enough(worker, shape)),
    };
    if !needs_a_sandbox || settings.fallback_local || settings.local_on_budget || batch.is_local() {
        return None;
    }

    let (_, spec) = provider_for(state.fleet(), batch.settings())?;
    let lack = minutes::to_start(state, batch, spec.usd_per_minute, 1).err()?;
    (lack.is_spent && lack.until.is_none()).then(|| NoSandbox::Minutes(lack).into())
}
