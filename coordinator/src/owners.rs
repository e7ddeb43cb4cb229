//! The owners' tokens. The fleet file says where each is, and every coordinator reads them from
//! there.

use std::sync::{Arc, RwLock};

use laneway_proto::FleetSpec;
use laneway_runtime::token::Secret;

#[derive(Default)]
pub struct Owners(RwLock<Known>);

#[derive(Default)]
struct Known {
    fleet: Arc<FleetSpec>,
    tokens: Vec<(Arc<str>, Secret)>,
}

/// Each owner that has a token, with that token or why it cannot be read here.
pub fn tokens_of(fleet: &FleetSpec) -> impl Iterator<Item = (&str, anyhow::Result<Secret>)> {
    fleet.owners.iter().filter_map(|(name, owner)| {
        Some((
            &**name,
            Secret::resolve(owner.token.as_ref()?).map(|token| Secret::new(token.expose().trim())),
        ))
    })
}

impl Owners {
    /// Reads the tokens that the fleet file names. With `None`, it uses the last fleet file again,
    /// since a token's file may have been rotated.
    pub fn read(&self, fleet: Option<Arc<FleetSpec>>) {
        let mut known = self.0.write().expect("no holder panics");
        let fleet = fleet.unwrap_or_else(|| known.fleet.clone());
        let tokens = tokens_of(&fleet)
            .filter_map(|(name, token)| Some((name.into(), token.ok()?)))
            .collect();
        *known = Known { fleet, tokens };
    }

    /// Returns the owner who has this token. A token that two owners share identifies neither.
    pub fn whose(&self, offered: &[u8]) -> Option<Arc<str>> {
        let known = self.0.read().expect("no holder panics");
        let mut owners = known
            .tokens
            .iter()
            .filter(|(_, token)| token.matches(offered))
            .map(|(name, _)| name);
        owners.next().filter(|_| owners.next().is_none()).cloned()
    }
}
