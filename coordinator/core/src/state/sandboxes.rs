//! The sandboxes, each from the intent to make it until its provider no longer lists it, and what
//! is known of the providers.

use std::collections::BTreeMap;
use std::time::Duration;

use laneway_model::ids::{BatchId, Fence, LaneIndex};
use laneway_model::if_set;
use laneway_model::money::Usd;
use laneway_model::time::{Boot, Wall, micros};
use laneway_proto::{Cost, SandboxRecord};

use crate::action::Note;
use crate::codec::keys::Key;
use crate::effects::Effects;
use crate::provider::SandboxPhase;
use crate::state::{Scope, Sign, Spender, State};

const MINUTE_MICROS: u128 = 60_000_000;

pub struct Sandbox {
    /// Only the record is stored.
    pub record: SandboxRecord,
    /// The phase in which the provider last listed the sandbox.
    pub seen: Option<SandboxPhase>,
    /// What the provider has last said of it.
    pub note: String,
    /// A list that was asked for before this time may lack the sandbox though it exists. It is
    /// `None` while the call that creates it is on its way.
    pub listed_from: Option<Boot>,
    /// When the provider may next be asked to extend it. It is `None` while such a call is on its
    /// way.
    pub next_extension: Option<Boot>,
}

/// What this leader knows of one provider.
#[derive(Default)]
pub struct ProviderStatus {
    pub trouble: Option<ProviderTrouble>,
    /// True once the provider has made a sandbox.
    pub is_proven: bool,
    pub last_list: Boot,
    pub is_listing: bool,
    /// True if something has happened that a list would show.
    pub has_news: bool,
    /// Why the last list failed, if it did.
    pub list_error: Option<String>,
    /// By handle, when the provider was last asked to destroy each sandbox.
    pub destroying: BTreeMap<String, Boot>,
}

/// Why a provider gave no sandbox, how often in a row, and when to ask it again.
#[derive(Default)]
pub struct ProviderTrouble {
    pub cause: String,
    pub times: u32,
    pub until: Wall,
}

#[derive(Default)]
pub struct SandboxTable {
    by_fence: BTreeMap<Fence, Sandbox>,
    providers: BTreeMap<String, ProviderStatus>,
}

pub fn price_of_time(time: Duration, usd_per_minute: u64) -> Cost {
    let price = (time.as_micros() * u128::from(usd_per_minute)).div_ceil(MINUTE_MICROS);
    Cost {
        sandbox: price.try_into().unwrap_or(u64::MAX),
        sandbox_us: micros(time),
        ..Cost::default()
    }
}

/// The price per minute must not be zero.
pub fn time_for_money(money: Usd, usd_per_minute: u64) -> Duration {
    Duration::from_micros(
        (u128::from(money.0) * MINUTE_MICROS / u128::from(usd_per_minute)).min(1 << 60) as u64,
    )
}

impl Sandbox {
    pub fn fence(&self) -> Fence {
        Fence(self.record.fence)
    }

    pub fn batch(&self) -> BatchId {
        BatchId(self.record.batch)
    }

    pub fn lane(&self) -> LaneIndex {
        LaneIndex(self.record.lane)
    }

    pub fn spender(&self) -> Spender<'_> {
        Spender {
            owner: &self.record.owner,
            series: &self.record.series,
            account: None,
        }
    }

    /// The provider's id for the sandbox, once that is known.
    pub fn handle(&self) -> Option<&str> {
        if_set(self.record.handle.as_str())
    }

    /// The expiry that the provider has agreed to, once it has.
    pub fn promised(&self) -> Option<Wall> {
        if_set(Wall(self.record.promised))
    }

    pub fn has_joined(&self) -> bool {
        self.record.process != 0
    }

    pub fn is_being_created(&self) -> bool {
        self.listed_from.is_none()
    }

    /// Its lane is stopped this long before its reserved time ends.
    pub fn margin(&self) -> Duration {
        Duration::from_micros(self.record.margin_us)
    }

    /// When it is to end by itself.
    pub fn expires(&self) -> Wall {
        Wall(
            self.record
                .until
                .saturating_sub_unsigned(self.record.margin_us / 2),
        )
    }

    /// The sooner of its own expiry and the provider's.
    pub fn ends(&self) -> Wall {
        self.expires().min(self.promised().unwrap_or(Wall::NEVER))
    }

    pub fn cost_until(&self, at: Wall) -> Cost {
        let time = at.min(Wall(self.record.until)) - Wall(self.record.created_at);
        price_of_time(time, self.record.usd_per_minute)
    }

    /// `None` once its time has been booked.
    pub fn reserved(&self) -> Option<Cost> {
        (!self.record.settled).then(|| self.cost_until(Wall::NEVER))
    }

    pub fn log(&self, text: String) -> Note {
        Note {
            fence: Some(self.fence()),
            ..Note::new(text).of_worker(&self.record.name.as_str().into())
        }
    }
}

impl SandboxTable {
    pub fn get(&self, fence: Fence) -> Option<&Sandbox> {
        self.by_fence.get(&fence)
    }

    pub fn from(&self, fence: Fence) -> impl Iterator<Item = &Sandbox> + Clone {
        self.by_fence.range(fence..).map(|(_, sandbox)| sandbox)
    }

    pub fn all(&self) -> impl Iterator<Item = &Sandbox> + Clone {
        self.by_fence.values()
    }

    pub fn of_provider<'a>(
        &'a self,
        provider: &'a str,
    ) -> impl Iterator<Item = &'a Sandbox> + Clone {
        self.all()
            .filter(move |sandbox| sandbox.record.provider == provider)
    }

    pub fn provider(&self, name: &str) -> Option<&ProviderStatus> {
        self.providers.get(name)
    }

    /// A sandbox's name, which is also its worker's, ends in its fence.
    pub fn named(&self, name: &str) -> Option<&Sandbox> {
        let fence = Fence(name.rsplit('-').next()?.parse().ok()?);
        self.get(fence)
            .filter(|sandbox| sandbox.record.name == name)
    }

    /// What the provider has said of the sandbox, to follow other words. It may be empty.
    pub fn remark(&self, fence: Fence) -> String {
        let note = self
            .get(fence)
            .and_then(|sandbox| if_set(sandbox.note.as_str()));
        note.map(|note| format!(": {note}")).unwrap_or_default()
    }

    /// The sandboxes of a batch that have a worker and are not yet paid for.
    pub fn running_in(&self, batch: BatchId) -> impl Iterator<Item = &Sandbox> {
        self.all().filter(move |sandbox| {
            sandbox.batch() == batch && !sandbox.record.settled && sandbox.has_joined()
        })
    }

    /// A new fleet file may have mended what was wrong.
    pub(super) fn forget_troubles(&mut self) {
        for status in self.providers.values_mut() {
            status.trouble = None;
            status.has_news = true;
        }
    }
}

impl State {
    pub(crate) fn sandboxes(&self) -> &SandboxTable {
        &self.sandboxes
    }

    /// Panics unless there is such a sandbox.
    pub(crate) fn sandbox(&self, fence: Fence) -> &Sandbox {
        &self.sandboxes.by_fence[&fence]
    }

    pub(crate) fn provider_mut(&mut self, name: &str) -> &mut ProviderStatus {
        let unlisted = || ProviderStatus {
            has_news: true,
            ..ProviderStatus::default()
        };
        self.sandboxes
            .providers
            .entry(name.into())
            .or_insert_with(unlisted)
    }

    /// Whatever a provider answers may let a lane have a sandbox.
    pub(crate) fn hear_from_provider(&mut self, name: &str) -> &mut ProviderStatus {
        self.scheduling.request_pass();
        self.provider_mut(name)
    }

    /// Has the provider of this attempt's sandbox listed soon, if the attempt has a sandbox. With
    /// no lease, that list leads to the sandbox's end.
    pub(crate) fn ask_for_a_list(&mut self, fence: Fence) {
        if let Some(provider) = self
            .sandboxes
            .get(fence)
            .map(|sandbox| sandbox.record.provider.clone())
        {
            self.provider_mut(&provider).has_news = true;
        }
    }

    /// Adds a sandbox that is in the store, or is about to be.
    pub(crate) fn add_sandbox(&mut self, record: SandboxRecord, listed_from: Option<Boot>) {
        let sandbox = Sandbox {
            record,
            seen: None,
            note: String::new(),
            listed_from,
            next_extension: Some(Boot(0)),
        };
        let batch = sandbox.batch();
        self.leases.sums.count_sandbox(&sandbox, Sign::Plus);
        self.sandboxes.by_fence.insert(sandbox.fence(), sandbox);
        self.recount_sandboxes(batch);
    }

    /// Changes a sandbox, and stores its record if that has changed.
    pub(crate) fn edit_sandbox(
        &mut self,
        fence: Fence,
        out: &mut Effects,
        edit: impl FnOnce(&mut Sandbox),
    ) {
        let sandbox = self
            .sandboxes
            .by_fence
            .get_mut(&fence)
            .expect("the caller found it");
        let before = sandbox.record.clone();
        self.leases.sums.count_sandbox(sandbox, Sign::Minus);
        edit(sandbox);
        self.leases.sums.count_sandbox(sandbox, Sign::Plus);

        if sandbox.record != before {
            out.put(Key::Sandbox(fence), &sandbox.record);
            self.recount_sandboxes(BatchId(before.batch));
        }
    }

    /// Removes a sandbox whose time has been booked, and its worker with it.
    pub(crate) fn remove_sandbox(&mut self, fence: Fence, out: &mut Effects) {
        let record = self
            .sandboxes
            .by_fence
            .remove(&fence)
            .expect("the caller found it")
            .record;
        assert!(
            record.settled,
            "a sandbox is paid for before it is forgotten"
        );
        out.delete(Key::Sandbox(fence));

        if self
            .workers
            .get(&record.name)
            .is_some_and(|worker| !worker.is_connected())
        {
            self.forget_worker(&record.name.into());
        }
        self.scheduling.request_pass();
    }

    fn recount_sandboxes(&mut self, id: BatchId) {
        if let Some(batch) = self.batches.get_mut(&id) {
            batch.set_unpaid_sandboxes(self.leases.held_in(Scope::Batch(id)).sandboxes);
        }
    }
}
