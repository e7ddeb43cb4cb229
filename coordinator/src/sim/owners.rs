//! The owners who share the simulated fleet.

use std::collections::BTreeMap;

use fastrand::Rng;
use laneway_core::Asker;
use laneway_proto::secret_ref::Place;
use laneway_proto::{OwnerSpec, SecretRef};

use super::script;

/// This owner has a token, and so must see and change no other owner's work.
pub const WITH_A_TOKEN: &str = "ann";
pub const LISTED: &str = "bob";
/// The fleet file does not name this owner.
const UNLISTED: &str = "cy";
pub const ALL: [&str; 3] = [WITH_A_TOKEN, LISTED, UNLISTED];

pub fn specs(rng: &mut Rng) -> BTreeMap<String, OwnerSpec> {
    let spec = |name: &str| {
        let spec = OwnerSpec {
            weight: rng.bool().then(|| rng.u32(100..4000)),
            top_priority: rng.u32(..3),
            day_usd: script::cap(rng),
            token: (name == WITH_A_TOKEN).then(|| SecretRef {
                place: Some(Place::Env("TOKEN".into())),
            }),
            ..OwnerSpec::default()
        };
        (name.to_owned(), spec)
    };
    [WITH_A_TOKEN, LISTED].map(spec).into()
}

pub fn asker(owner: &str) -> Asker {
    Asker {
        name: owner.into(),
        is_owner: owner == WITH_A_TOKEN,
    }
}
