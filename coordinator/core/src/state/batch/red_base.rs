//! Finds the lanes that are parked because their base fails their `verify` on its own.

use laneway_model::ids::LaneIndex;
use laneway_model::lane::{Lane, Priority};
use laneway_proto::{BaseTip, Land, RedBase};
use prost::Message;

use crate::state::Batch;

/// How many lanes fail on a red base before the rest wait.
const FAILURES: usize = 2;

pub fn parks_lanes(base: &RedBase) -> bool {
    base.lanes.len() >= FAILURES
}

/// Lanes have the same hash if their `setup` and `verify` are the same, and so are the variables
/// that those scripts name.
pub fn check_hash(lane: &Lane) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    for mut check in lane.checks() {
        let script = [check.setup.concat(), check.verify.concat()].concat();
        check.env.insert("LANEWAY_LANE".into(), lane.id.clone());
        check.env.insert(
            "LANEWAY_ISSUE".into(),
            lane.landing.issue.unwrap_or(0).to_string(),
        );
        check.env.retain(|name, _| script.contains(name));
        hasher.update(&check.encode_length_delimited_to_vec());
    }
    hasher.finalize()
}

impl Batch {
    /// The red tip that parks this lane once it is ready, if there is one.
    pub fn red_base_of(&self, lane: LaneIndex) -> Option<&BaseTip> {
        let mut parking = self
            .header
            .red_bases
            .iter()
            .filter(|base| parks_lanes(base))
            .peekable();
        parking.peek()?;

        // A lane that a person has retried by name, or has put first, may be the one that mends the
        // base.
        let was_retried = self.facts(lane).is_some_and(|facts| facts.revived);
        let spec = self.plan.spec(lane);
        if was_retried || spec.policy.priority == Priority::FIRST || spec.landing.land == Land::None
        {
            return None;
        }

        let hash = check_hash(&spec);
        let base = spec.landing.base.unwrap_or_default();
        parking
            .find(|red| red.base == base && hash == *red.verify)?
            .tip
            .as_ref()
    }
}
