//! The dependencies of a plan's lanes, in both directions.

use std::collections::BTreeMap;

use laneway_model::graph::Edges;
use laneway_model::ids::LaneIndex;

use crate::state::Sign;

/// For each lane, a sorted list of other lanes. The lists of the submit are packed, and an edit
/// copies only the list that it changes.
#[derive(Clone, Default)]
struct Lists {
    packed: Edges,
    edited: BTreeMap<LaneIndex, Vec<u32>>,
}

impl Lists {
    fn of(&self, lane: LaneIndex) -> &[u32] {
        self.edited
            .get(&lane)
            .map_or_else(|| self.packed.of(lane.0), Vec::as_slice)
    }

    fn edit(&mut self, lane: LaneIndex, target: LaneIndex, sign: Sign) {
        let list = self
            .edited
            .entry(lane)
            .or_insert_with(|| self.packed.of(lane.0).to_vec());
        match (list.binary_search(&target.0), sign) {
            (Err(at), Sign::Plus) => list.insert(at, target.0),
            (Ok(at), Sign::Minus) => _ = list.remove(at),
            (Ok(_), Sign::Plus) | (Err(_), Sign::Minus) => {}
        }
    }
}

#[derive(Clone, Default)]
pub struct LaneGraph {
    dependencies: Lists,
    dependents: Lists,
}

impl LaneGraph {
    pub fn new(dependencies: Edges) -> Self {
        Self {
            dependents: Lists {
                packed: dependencies.reversed(),
                edited: BTreeMap::new(),
            },
            dependencies: Lists {
                packed: dependencies,
                edited: BTreeMap::new(),
            },
        }
    }

    pub fn dependencies(
        &self,
        lane: LaneIndex,
    ) -> impl DoubleEndedIterator<Item = LaneIndex> + Clone {
        self.dependencies.of(lane).iter().copied().map(LaneIndex)
    }

    pub fn dependents(&self, lane: LaneIndex) -> impl Iterator<Item = LaneIndex> + Clone {
        self.dependents.of(lane).iter().copied().map(LaneIndex)
    }

    /// Adds a lane with no edges at the end.
    pub fn add_lane(&mut self) {
        self.dependencies.packed.push([]);
        self.dependents.packed.push([]);
    }

    /// Adds or removes an edge.
    pub fn edit(&mut self, lane: LaneIndex, dependency: LaneIndex, sign: Sign) {
        self.dependencies.edit(lane, dependency, sign);
        self.dependents.edit(dependency, lane, sign);
    }

    /// The lanes with each after all that it depends on, or else a cycle.
    pub fn order(&self) -> Result<Vec<LaneIndex>, Vec<LaneIndex>> {
        let lanes = Vec::from_iter(self.dependencies.packed.nodes().map(LaneIndex));
        if self.dependencies.edited.is_empty() {
            return order_by(&lanes, &self.dependencies.packed, &self.dependents.packed);
        }
        order_among(&lanes, |lane| self.dependencies(lane))
    }
}

/// Orders these sorted lanes by the edges among them, or finds a cycle of such edges.
pub fn order_among<I: IntoIterator<Item = LaneIndex>>(
    lanes: &[LaneIndex],
    dependencies: impl Fn(LaneIndex) -> I,
) -> Result<Vec<LaneIndex>, Vec<LaneIndex>> {
    let mut edges = Edges::default();
    for &lane in lanes {
        let among = dependencies(lane)
            .into_iter()
            .filter_map(|other| lanes.binary_search(&other).ok());
        edges.push(among.map(|at| at as u32));
    }
    order_by(lanes, &edges, &edges.reversed())
}

fn order_by(
    lanes: &[LaneIndex],
    edges: &Edges,
    reversed: &Edges,
) -> Result<Vec<LaneIndex>, Vec<LaneIndex>> {
    let as_lanes = |nodes: Vec<u32>| nodes.into_iter().map(|node| lanes[node as usize]).collect();
    laneway_model::graph::order(edges, reversed)
        .map(as_lanes)
        .map_err(as_lanes)
}
