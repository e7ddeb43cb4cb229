//! Warm-up: of the lanes with one prompt prefix on one account, the first goes alone, so that the rest find it cached.
//!
//! None of this is stored. A new leader knows the prefixes in use from the leases, and takes the others for cold.

use std::collections::BTreeMap;
use std::sync::Arc;

use laneway_model::reason::Reason;
use laneway_model::settings::Settings;
use laneway_model::time::Wall;
use laneway_proto::LeaseRecord;

struct Warmth {
    running: u32,
    first_start: Wall,
    responded: bool,
    last_use: Wall,
}

/// By account, which may be empty, and prefix.
#[derive(Default)]
pub struct Prefixes(BTreeMap<(String, String), Warmth>);

impl Warmth {
    fn has_cooled(&self, now: Wall, settings: &Settings) -> bool {
        self.running == 0 && now - self.last_use >= settings.warm_for
    }
}

impl Prefixes {
    /// An error while another lane warms it.
    pub fn is_warm(&self, account: &str, prefix: &Arc<str>, now: Wall, settings: &Settings) -> Result<bool, Reason> {
        let known = if prefix.is_empty() { None } else { self.0.get(&(account.into(), prefix.to_string())) };
        let Some(warmth) = known.filter(|warmth| !warmth.has_cooled(now, settings)) else { return Ok(false) };
        let until = warmth.first_start + settings.warm_up;
        if warmth.responded || until <= now { Ok(true) } else { Err(Reason::WarmUp { prefix: prefix.clone(), until }) }
    }

    pub fn started(&mut self, lease: &LeaseRecord, settings: &Settings) {
        if lease.prefix.is_empty() {
            return;
        }
        let at = Wall(lease.started_at);
        let cold = || Warmth { running: 0, first_start: at, responded: false, last_use: at };
        let warmth = self.0.entry((lease.account.clone(), lease.prefix.clone())).or_insert_with(cold);
        if warmth.has_cooled(at, settings) {
            *warmth = cold();
        }
        // A second lane starts only on a warm prefix.
        warmth.responded |= warmth.running > 0;
        warmth.running += 1;
    }

    pub fn responded(&mut self, lease: &LeaseRecord) {
        self.of(lease).into_iter().for_each(|warmth| warmth.responded = true);
    }

    pub fn ended(&mut self, lease: &LeaseRecord, now: Wall) {
        if let Some(warmth) = self.of(lease) {
            *warmth = Warmth { running: warmth.running - 1, responded: true, last_use: now, ..*warmth };
        }
    }

    /// Its lane never ran, so it has warmed nothing.
    pub fn withdrawn(&mut self, lease: &LeaseRecord) {
        match self.of(lease) {
            Some(warmth) if warmth.responded => warmth.running -= 1,
            Some(_) => _ = self.0.remove(&(lease.account.clone(), lease.prefix.clone())),
            None => {}
        }
    }

    pub fn forget_cold(&mut self, now: Wall, settings: &Settings) {
        self.0.retain(|_, warmth| !warmth.has_cooled(now, settings));
    }

    fn of(&mut self, lease: &LeaseRecord) -> Option<&mut Warmth> {
        if lease.prefix.is_empty() { None } else { self.0.get_mut(&(lease.account.clone(), lease.prefix.clone())) }
    }
}
