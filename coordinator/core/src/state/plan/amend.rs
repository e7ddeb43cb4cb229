//! Adds lanes to a plan and changes lanes in it, at a cost that follows the change and not the
//! plan.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use laneway_model::ids::LaneIndex;
use laneway_model::lane::Lane;
use laneway_proto::{FoundNeeds, LaneSpec, PlanAmendment};
use prost::Message;

use super::graph::order_among;
use super::{check_size, describe_cycle};
use crate::state::{Plan, PlannedLane, Sign};

/// A change to a plan that has yet to be checked.
#[derive(Default)]
pub struct Amendment {
    /// By position: lanes that replace others, and new lanes, which follow the plan's last lane
    /// without a gap.
    pub lanes: BTreeMap<LaneIndex, Lane>,
    /// A lane that is not among those, and further lanes that it has found that it depends on.
    pub found: Option<(LaneIndex, Vec<LaneIndex>)>,
}

impl Plan {
    /// Refuses an amendment that would pass a limit or close a cycle, and encodes any other.
    pub(crate) fn prepare(&self, amendment: Amendment) -> Result<PlanAmendment, String> {
        let cycle = self.find_cycle(&amendment).map(|cycle| {
            describe_cycle(&cycle, |at| {
                amendment
                    .lanes
                    .get(&at)
                    .map_or_else(|| &*self.lane(at).id, |lane| &lane.id)
            })
        });

        let replaced = amendment.lanes.keys().filter(|at| self.contains(**at));
        let lanes = self.lane_count() + amendment.lanes.len() - replaced.clone().count();
        let kept_bytes = self.bytes - replaced.map(|at| self.encoded_size(*at)).sum::<usize>();

        let positions = amendment.lanes.keys().map(|at| at.0).collect();
        let specs = amendment.lanes.into_values().map(LaneSpec::from);
        let encoded: Bytes = specs
            .flat_map(|spec| spec.encode_length_delimited_to_vec())
            .collect();
        check_size(lanes, kept_bytes + encoded.len())?;
        if let Some(cycle) = cycle {
            return Err(cycle);
        }

        let found = amendment.found.map(|(lane, needs)| FoundNeeds {
            lane: lane.0,
            needs: needs.iter().map(|need| need.0).collect(),
        });
        Ok(PlanAmendment {
            positions,
            lanes: encoded,
            found,
            previous: None,
        })
    }

    /// The plan has no cycle, so a new one has a new edge. If no old lane gains an edge, it lies
    /// among the new lanes.
    fn find_cycle(&self, amendment: &Amendment) -> Option<Vec<LaneIndex>> {
        let mut edges: BTreeMap<_, _> = amendment
            .lanes
            .iter()
            .map(|(at, lane)| (*at, lane.all_dependencies()))
            .collect();
        if let Some((lane, found)) = &amendment.found {
            edges.insert(
                *lane,
                self.dependencies(*lane)
                    .chain(found.iter().copied())
                    .collect(),
            );
        }
        let dependencies = |lane| {
            edges
                .get(&lane)
                .cloned()
                .unwrap_or_else(|| self.dependencies(lane).collect())
        };

        let old = |lane| BTreeSet::from_iter(self.dependencies(lane));
        let gains_an_edge = |lane: &LaneIndex| {
            self.contains(*lane) && !old(*lane).is_superset(&edges[lane].iter().copied().collect())
        };
        let rewired: Vec<LaneIndex> = edges.keys().copied().filter(gains_an_edge).collect();
        // What a lane already depends on cannot lead back to it, unless another old lane gains an
        // edge too.
        let harmless = if let [only] = rewired[..] {
            old(only)
        } else {
            BTreeSet::new()
        };

        let mut reached: BTreeSet<LaneIndex> = edges.keys().copied().collect();
        let mut open = if rewired.is_empty() {
            Vec::new()
        } else {
            Vec::from_iter(reached.iter().copied())
        };
        while let Some(lane) = open.pop() {
            open.extend(
                dependencies(lane)
                    .into_iter()
                    .filter(|next| !harmless.contains(next) && reached.insert(*next)),
            );
        }
        order_among(&Vec::from_iter(reached), dependencies).err()
    }

    /// Makes an amendment that [`Plan::prepare`] has passed. Returns each lane that it has touched,
    /// with what the plan had of that lane before, if anything.
    ///
    /// A lane for which `is_done` holds never runs again. Its path is left as it is, so that a
    /// follow-up costs nothing for the work that came before it.
    pub(crate) fn amend(
        &mut self,
        amendment: &PlanAmendment,
        is_done: impl Fn(LaneIndex) -> bool,
    ) -> BTreeMap<LaneIndex, Option<PlannedLane>> {
        let edited = amendment
            .positions
            .iter()
            .chain(amendment.found.as_ref().map(|found| &found.lane));
        let mut before: BTreeMap<_, _> = edited
            .map(|&at| (LaneIndex(at), self.lanes.get(at as usize).cloned()))
            .collect();
        let edited = Vec::from_iter(before.keys().copied());

        let rewired = self
            .take_in(amendment)
            .expect("the amendment was prepared for this plan");
        let order =
            order_among(&edited, |lane| self.dependencies(lane)).expect("it closes no cycle");

        // A path is shorter than the paths of its lane's dependencies, so with the shortest first,
        // few are worked out twice.
        let mut stale: BTreeSet<_> = rewired
            .into_iter()
            .map(|lane| (self.lane(lane).path, lane))
            .collect();
        let mut edited_last_first = order.into_iter().rev();
        while let Some(lane) = edited_last_first
            .next()
            .or_else(|| stale.pop_first().map(|(_, lane)| lane))
        {
            if is_done(lane) {
                continue;
            }
            let path = self.path_of(lane);
            if path != self.lane(lane).path {
                before
                    .entry(lane)
                    .or_insert_with(|| Some(self.lane(lane).clone()));
                self.lanes[lane.as_usize()].path = path;
                stale.extend(
                    self.dependencies(lane)
                        .map(|next| (self.lane(next).path, next)),
                );
            }
        }
        before
    }

    /// Changes the lanes and their edges, but no path. Returns the lanes that have gained or lost a
    /// dependent.
    pub(super) fn take_in(&mut self, amendment: &PlanAmendment) -> Result<Vec<LaneIndex>, String> {
        let damaged = || "an amendment names a lane that is not in the batch".to_owned();
        let mut wanted = Vec::new();
        for (&at, decoded) in amendment
            .positions
            .iter()
            .zip(self.add_segment(amendment.lanes.clone()))
        {
            let (encoded, lane) = decoded?;
            match (at as usize).cmp(&self.lanes.len()) {
                Ordering::Less => {}
                Ordering::Equal => self.graph.add_lane(),
                Ordering::Greater => return Err(damaged()),
            }
            wanted.push((LaneIndex(at), BTreeSet::from_iter(lane.all_dependencies())));
            self.put(LaneIndex(at), encoded, lane);
        }

        if let Some(FoundNeeds { lane, needs }) = &amendment.found {
            let lane = Some(LaneIndex(*lane))
                .filter(|lane| self.contains(*lane))
                .ok_or_else(damaged)?;
            let needs = needs.iter().copied().map(LaneIndex);
            self.found.entry(lane).or_default().extend(needs.clone());
            wanted.push((lane, self.dependencies(lane).chain(needs).collect()));
        }

        let mut rewired = Vec::new();
        for (lane, new) in wanted {
            if new.last().is_some_and(|last| !self.contains(*last)) {
                return Err(damaged());
            }
            let old = BTreeSet::from_iter(self.dependencies(lane));
            for &dependency in new.symmetric_difference(&old) {
                self.graph.edit(
                    lane,
                    dependency,
                    if new.contains(&dependency) {
                        Sign::Plus
                    } else {
                        Sign::Minus
                    },
                );
                rewired.push(dependency);
            }
        }
        Ok(rewired)
    }
}
