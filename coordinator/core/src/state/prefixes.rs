//! Warm-up: of the lanes with one prompt prefix on one account, the first goes alone, so that the
//! rest find the prefix cached.
//!
//! None of this is stored. A new leader knows the prefixes in use from the leases, and takes the
//! others for cold.

use std::collections::BTreeMap;

use laneway_model::ids::Fence;
use laneway_model::reason::Reason;
use laneway_model::settings::Settings;
use laneway_model::time::Wall;

use crate::state::{Lease, State};

/// An account, if the lanes have one, and a prefix.
type PrefixKey = (Option<String>, String);

struct Warmth {
    running: u32,
    first_start: Wall,
    has_responded: bool,
    last_use: Wall,
}

#[derive(Default)]
pub struct Prefixes(BTreeMap<PrefixKey, Warmth>);

impl Warmth {
    fn has_cooled(&self, now: Wall, settings: &Settings) -> bool {
        self.running == 0 && now - self.last_use >= settings.warm_for
    }
}

fn key_of(lease: &Lease) -> Option<PrefixKey> {
    let prefix = lease.prefix.clone()?;
    Some((lease.account.clone(), prefix))
}

impl Prefixes {
    pub(super) fn started(&mut self, lease: &Lease, settings: &Settings) {
        let Some(key) = key_of(lease) else { return };
        let at = lease.started_at;
        let cold = || Warmth {
            running: 0,
            first_start: at,
            has_responded: false,
            last_use: at,
        };
        let warmth = self.0.entry(key).or_insert_with(cold);
        if warmth.has_cooled(at, settings) {
            *warmth = cold();
        }

        // A second lane starts only on a warm prefix.
        warmth.has_responded |= warmth.running > 0;
        warmth.running += 1;
    }

    pub(super) fn ended(&mut self, lease: &Lease, now: Wall) {
        if let Some(warmth) = self.of(lease) {
            *warmth = Warmth {
                running: warmth.running - 1,
                has_responded: true,
                last_use: now,
                ..*warmth
            };
        }
    }

    /// The lease's lane never ran, so it has warmed nothing.
    pub(super) fn withdrawn(&mut self, lease: &Lease) {
        match self.of(lease) {
            Some(warmth) if warmth.has_responded => warmth.running -= 1,
            Some(_) => _ = key_of(lease).and_then(|key| self.0.remove(&key)),
            None => {}
        }
    }

    pub(super) fn forget_cold(&mut self, now: Wall, settings: &Settings) {
        self.0.retain(|_, warmth| !warmth.has_cooled(now, settings));
    }

    pub(super) fn check<'a>(&self, leases: impl Iterator<Item = &'a Lease>) {
        let mut running = BTreeMap::new();
        for key in leases.filter_map(key_of) {
            *running.entry(key).or_default() += 1;
        }
        let in_use = self.0.iter().filter(|(_, warmth)| warmth.running > 0);
        assert_eq!(
            running,
            in_use
                .map(|(key, warmth)| (key.clone(), warmth.running))
                .collect(),
            "the lanes by prefix"
        );
    }

    fn of(&mut self, lease: &Lease) -> Option<&mut Warmth> {
        self.0.get_mut(&key_of(lease)?)
    }
}

impl State {
    /// Whether the prefix is warm on this account. The error is the reason to wait while another
    /// lane warms it.
    pub(crate) fn is_warm(
        &self,
        account: Option<&str>,
        prefix: Option<&str>,
        now: Wall,
    ) -> Result<bool, Reason> {
        let Some(prefix) = prefix else {
            return Ok(false);
        };
        let known = self
            .prefixes
            .0
            .get(&(account.map(String::from), prefix.into()));
        let Some(warmth) = known.filter(|warmth| !warmth.has_cooled(now, self.settings())) else {
            return Ok(false);
        };

        let until = warmth.first_start + self.settings().warm_up;
        if warmth.has_responded || until <= now {
            Ok(true)
        } else {
            Err(Reason::WarmUp {
                prefix: prefix.into(),
                until,
            })
        }
    }

    /// The attempt has had its first response, so its prefix is warm.
    pub(crate) fn note_first_response(&mut self, fence: Fence) {
        if let Some(warmth) = self
            .leases
            .get(fence)
            .and_then(|lease| self.prefixes.of(lease))
        {
            warmth.has_responded = true;
            self.scheduling.request_pass();
        }
    }
}
