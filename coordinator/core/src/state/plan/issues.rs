//! Which lanes of a plan a source has made, and which lanes those have added.

use std::collections::{BTreeMap, BTreeSet};

use laneway_model::ids::LaneIndex;
use laneway_model::lane::Lane;

use crate::state::{Plan, Sign};

#[derive(Clone, Default)]
pub(super) struct IssueLanes {
    /// By the issue's id: its lanes, one for each time that it was taken.
    takes: BTreeMap<String, BTreeSet<LaneIndex>>,
    ids: BTreeMap<LaneIndex, String>,
    /// For each lane that an issue's lane has added, that lane; and the same the other way round.
    roots: BTreeMap<LaneIndex, LaneIndex>,
    added: BTreeSet<(LaneIndex, LaneIndex)>,
    /// The positions whose lanes have been retired.
    vacant: BTreeSet<LaneIndex>,
}

impl IssueLanes {
    pub(super) fn count(&mut self, at: LaneIndex, lane: &Lane, sign: Sign) {
        if lane.id.is_empty() {
            sign.apply_to_set(&mut self.vacant, at);
        }
        if let Some(id) = &lane.provenance.issue {
            sign.apply_to_set(self.takes.entry(id.clone()).or_default(), at);
            match sign {
                Sign::Plus => self.ids.insert(at, id.clone()),
                Sign::Minus => self.ids.remove(&at),
            };
        }
        if let Some(root) = lane.provenance.root {
            sign.apply_to_set(&mut self.added, (root, at));
            match sign {
                Sign::Plus => self.roots.insert(at, root),
                Sign::Minus => self.roots.remove(&at),
            };
        }
    }
}

/// What stands at the position of a lane that has been retired.
pub fn vacancy() -> Lane {
    let mut lane = Lane::default();
    lane.provenance.is_dropped = true;
    lane
}

impl Plan {
    /// The id of the issue that a source has made this very lane of.
    pub(crate) fn issue_of(&self, lane: LaneIndex) -> Option<&str> {
        self.of_issues.ids.get(&lane).map(String::as_str)
    }

    pub(crate) fn takes_of(&self, issue: &str) -> impl Iterator<Item = LaneIndex> {
        self.of_issues
            .takes
            .get(issue)
            .into_iter()
            .flatten()
            .copied()
    }

    /// The lanes that a source has made.
    pub(crate) fn roots(&self) -> impl Iterator<Item = LaneIndex> {
        self.of_issues.ids.keys().copied()
    }

    /// The issue's lane that this lane is, or comes from.
    pub(crate) fn root_of(&self, lane: LaneIndex) -> Option<LaneIndex> {
        let own = self.of_issues.ids.contains_key(&lane).then_some(lane);
        own.or_else(|| self.of_issues.roots.get(&lane).copied())
    }

    /// The lanes that an issue's lane has added, and then that lane.
    pub(crate) fn family(&self, root: LaneIndex) -> impl Iterator<Item = LaneIndex> + Clone {
        let added = self
            .of_issues
            .added
            .range((root, LaneIndex(0))..=(root, LaneIndex(u32::MAX)));
        added.map(|(_, lane)| *lane).chain([root])
    }

    /// The positions for new lanes, in the order in which they must be used.
    pub(crate) fn free_positions(&self) -> impl Iterator<Item = LaneIndex> {
        let vacant = self.of_issues.vacant.iter().copied();
        vacant.chain((self.lane_count() as u32..).map(LaneIndex))
    }
}
