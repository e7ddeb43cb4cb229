//! Sandboxes: one for each remote attempt, from the intent to make it until its provider no longer lists it.
//!
//! A sandbox should exist just while its lease does. The rest follows from that: [`reconcile`] destroys whatever else a
//! provider lists under this fleet's label. None is ever created twice; when in doubt, its lane gets another.

mod calls;
mod join;
mod minutes;
mod placing;
mod reconcile;
mod tend;

use std::collections::BTreeMap;
use std::time::Duration;

pub use calls::{Answer, Call, Errand, Fault, Made, Order, Outcome, Sighting, Stage};
pub use join::{Refused, join, tell_expiry};
use laneway_model::ids::{BatchId, Fence};
use laneway_model::limits::DETAIL_BYTES;
use laneway_model::reason::{NoSandbox, Reason};
use laneway_model::text::clip;
use laneway_model::time::{Boot, Now, Wall};
use laneway_proto::{Cost, Ending, LeaseRecord, ProviderSpec, Report, SandboxRecord, SandboxView, StopCause};
pub use placing::{Booking, check, out_of_minutes, place};
pub use reconcile::answered;
pub use tend::{released, tend};

use super::{Action, Effects, Note, State};
use crate::store::keys::Key;

pub struct Sandbox {
    pub record: SandboxRecord,
    /// The rest is not stored. As the provider last listed it.
    seen: Option<Stage>,
    note: String,
    /// A list that was asked for before this may lack it though it exists.
    absent_until: Boot,
    /// `NEVER` while a call is on its way.
    next_extension: Boot,
}

/// What this leader knows of one provider.
#[derive(Default)]
pub struct Standing {
    /// Why it gave no sandbox, how often in a row, and when to ask again.
    trouble: Option<(String, u32, Wall)>,
    is_proven: bool,
    last_list: Boot,
    is_listing: bool,
    /// Something has happened that a list would show.
    has_news: bool,
    /// Why the last list failed.
    blind: String,
    /// By handle, when it was last asked to destroy each.
    destroying: BTreeMap<String, Boot>,
}

#[derive(Default)]
pub struct Sandboxes {
    pub all: BTreeMap<Fence, Sandbox>,
    providers: BTreeMap<String, Standing>,
}

impl Sandbox {
    fn batch(&self) -> BatchId {
        BatchId(self.record.batch)
    }

    fn has_joined(&self) -> bool {
        self.record.process != 0
    }

    fn margin(&self) -> Duration {
        Duration::from_micros(self.record.margin_us)
    }

    /// When it is to end by itself.
    pub fn expires(&self) -> Wall {
        Wall(self.record.until.saturating_sub_unsigned(self.record.margin_us / 2))
    }

    fn cost_until(&self, at: Wall) -> Cost {
        minutes::price(at.min(Wall(self.record.until)) - Wall(self.record.created_at), self.record.usd_per_minute)
    }

    fn reserved(&self) -> Cost {
        self.cost_until(Wall::NEVER)
    }

    fn log(&self, warning: bool, text: String) -> Note {
        Note {
            warning,
            text,
            fence: Some(Fence(self.record.fence)),
            worker: Some(self.record.name.as_str().into()),
            ..Note::default()
        }
    }
}

impl Sandboxes {
    fn count_of(&self, provider: &str) -> usize {
        self.all.values().filter(|sandbox| sandbox.record.provider == provider).count()
    }

    /// Those that may still run.
    pub fn unsettled_of(&self, provider: &str) -> usize {
        self.all.values().filter(|sandbox| sandbox.record.provider == provider && !sandbox.record.settled).count()
    }

    fn standing(&mut self, provider: &str) -> &mut Standing {
        self.providers.entry(provider.into()).or_insert_with(|| Standing { has_news: true, ..Standing::default() })
    }

    /// A new fleet file may have mended what was wrong.
    pub fn forget_troubles(&mut self) {
        for standing in self.providers.values_mut() {
            (standing.trouble, standing.has_news) = (None, true);
        }
    }

    /// Whether a worker's name is that of a sandbox.
    pub fn has_name(&self, name: &str) -> bool {
        self.named(name).is_some()
    }

    fn named(&self, name: &str) -> Option<Fence> {
        let fence = Fence(name.rsplit('-').next()?.parse().ok()?);
        self.all.get(&fence).filter(|sandbox| sandbox.record.name == name).map(|_| fence)
    }

    /// What the provider has said of it, to follow other words.
    pub fn remark(&self, fence: Fence) -> String {
        self.all
            .get(&fence)
            .filter(|sandbox| !sandbox.note.is_empty())
            .map(|sandbox| format!(": {}", sandbox.note))
            .unwrap_or_default()
    }

    /// What those that are not settled have used so far, with the lane of each.
    pub fn running_costs(&self, batch: BatchId, now: Wall) -> impl Iterator<Item = (&SandboxRecord, Cost)> {
        let open = self.all.values().filter(move |sandbox| sandbox.batch() == batch && !sandbox.record.settled);
        open.filter(|sandbox| sandbox.has_joined()).map(move |sandbox| (&sandbox.record, sandbox.cost_until(now)))
    }
}

/// For one that is in the store, or is about to be.
pub fn take_in(state: &mut State, record: SandboxRecord, absent_until: Boot) {
    let sandbox = Sandbox { record, seen: None, note: String::new(), absent_until, next_extension: Boot(0) };
    if !sandbox.record.settled {
        minutes::count(state, &sandbox.record, sandbox.reserved(), true);
    }
    state.sandboxes.all.insert(Fence(sandbox.record.fence), sandbox);
}

/// A creation that an earlier leader had begun may yet take effect.
pub fn load(state: &mut State, now: Now, record: SandboxRecord) {
    let doubt = if record.handle.is_empty() { state.fleet.settings.sandbox_doubt } else { Duration::ZERO };
    take_in(state, record, now.boot + doubt);
}

/// The name of the sandbox, and of its worker. The first gives the fleet its label.
pub fn name(state: &mut State, batch: BatchId, fence: Fence, out: &mut Effects) -> String {
    if state.controls.fleet_id.is_empty() {
        state.controls.fleet_id = state.batches[&batch].header.uid.chars().take(12).collect();
        out.put(Key::Controls, &state.controls);
    }
    format!("laneway-{}-{fence}", state.controls.fleet_id)
}

/// In the same commit as its lease, so the provider is asked only for what the store knows of.
pub fn create(
    state: &mut State,
    now: Now,
    lease: &LeaseRecord,
    Booking { provider, length }: Booking,
    out: &mut Effects,
) {
    let (spec, batch) = (&state.fleet.spec.providers[&provider], &state.batches[&BatchId(lease.batch)]);
    let margin = (length / 3).min(Duration::from_secs(40));
    let record = SandboxRecord {
        fence: lease.fence,
        batch: lease.batch,
        lane: lease.lane,
        owner: lease.owner.clone(),
        provider: provider.clone(),
        name: lease.worker.clone(),
        usd_per_minute: spec.usd_per_minute,
        created_at: now.wall.0,
        until: (now.wall + length).0,
        margin_us: laneway_model::time::micros(margin),
        renew_at: (now.wall + (length - margin) / 2).0,
        ..SandboxRecord::default()
    };
    let attempt = laneway_proto::AttemptRef {
        fence: lease.fence,
        batch: lease.batch,
        batch_uid: batch.header.uid.clone(),
        lane: lease.lane,
    };
    out.put(Key::Sandbox(Fence(lease.fence)), &record);
    state.ledger.begin_today(out);
    take_in(state, record, Boot::NEVER);
    let expires = state.sandboxes.all[&Fence(lease.fence)].expires();
    ask(
        state,
        &provider,
        Call::Create(Order { name: lease.worker.clone(), attempt, cpus: lease.cpus, memory: lease.memory, expires }),
        out,
    );
}

fn ask(state: &State, provider: &str, call: Call, out: &mut Effects) {
    let spec: ProviderSpec = state.fleet.spec.providers.get(provider).cloned().unwrap_or_default();
    out.act(Action::Provide(
        Errand { provider: provider.into(), spec, fleet: state.controls.fleet_id.clone(), call }.into(),
    ));
}

/// For a lane whose sandbox's worker has not joined yet.
pub fn starting(state: &State, fence: Fence) -> Option<Reason> {
    let sandbox = state.sandboxes.all.get(&fence)?;
    let trouble =
        state.sandboxes.providers.get(&sandbox.record.provider).and_then(|standing| standing.trouble.as_ref());
    let note = trouble.filter(|_| sandbox.note.is_empty()).map_or(&sandbox.note, |(cause, ..)| cause);
    Some(NoSandbox::Starting { provider: sandbox.record.provider.as_str().into(), note: note.as_str().into() }.into())
}

pub fn view(state: &State, sandbox: &Sandbox, now: Now) -> SandboxView {
    let (record, batch) = (&sandbox.record, state.batches.get(&sandbox.batch()));
    let word = match state.leases.get(Fence(record.fence)) {
        Some(_) if sandbox.has_joined() => "running",
        Some(_) => "starting",
        None => "ending",
    };
    let blind = state
        .sandboxes
        .providers
        .get(&record.provider)
        .map(|standing| &standing.blind)
        .filter(|cause| !cause.is_empty());
    SandboxView {
        name: record.name.clone(),
        provider: record.provider.clone(),
        id: record.handle.clone(),
        state: word.into(),
        batch: batch.map(|batch| batch.name.to_string()).unwrap_or_default(),
        lane: batch.map(|batch| batch.plan.lane(record.lane).id.to_string()).unwrap_or_default(),
        created_at: record.created_at,
        expires_at: sandbox.expires().0,
        cost: Some(sandbox.cost_until(now.wall)),
        note: blind.map_or_else(|| sandbox.note.clone(), |cause| format!("the provider cannot be asked: {cause}")),
    }
}

fn short(text: &str) -> String {
    clip(text.trim(), DETAIL_BYTES / 2).into_owned()
}

/// For a rehearsal: each sandbox starts and is extended at once, and is gone with its lease. Gives when one is next due.
pub fn pretend(state: &mut State, now: Now) -> Option<Wall> {
    let out = &mut Effects::default();
    state.fleet.clone().spec.providers.keys().for_each(|name| state.sandboxes.standing(name).is_proven = true);
    for fence in Vec::from_iter(state.sandboxes.all.keys().copied()) {
        let sandbox = state.sandboxes.all.get_mut(&fence).expect("it was just listed");
        (sandbox.record.process, sandbox.record.promised) = (1, Wall::NEVER.0);
        if state.leases.get(fence).is_some() {
            tend::keep(state, now, fence, out);
        }
        if state.leases.get(fence).is_some_and(|lease| lease.record.stop() == StopCause::Minutes) {
            super::settle::settle(
                state,
                now,
                fence,
                Report { ending: Ending::Stopped.into(), ..Report::default() },
                true,
                out,
            );
        }
        match state.leases.get(fence).map(|lease| (lease.batch(), lease.record.lane)) {
            Some((batch, lane)) => {
                state.batch_mut(batch).set_lease(lane, Some(super::lane::Tenancy::running(fence)), now.wall)
            }
            None => reconcile::forget(state, now, fence, out),
        }
    }
    let due = |it: &Sandbox| [it.record.renew_at, it.record.until.saturating_sub_unsigned(it.record.margin_us) + 1];
    state.sandboxes.all.values().flat_map(due).map(Wall).filter(|at| *at > now.wall).min()
}
