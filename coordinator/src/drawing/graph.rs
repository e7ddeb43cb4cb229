//! Lanes in columns by their depth. Where a column has too many, those with like names share a
//! node.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use laneway_model::ids::LaneIndex;
use laneway_model::states::Counts;
use laneway_proto::{Graph, GraphEdge, GraphNode, LaneState};

use laneway_core::sketch::Sketch;

const COLUMNS: usize = 40;
const ROWS: usize = 12;
const EDGES: usize = 1000;

/// Replaces each run of digits with `*`, so that `shard-12` becomes `shard-*`.
fn without_numbers(id: &str) -> String {
    let mut name = String::with_capacity(id.len());
    for c in id.chars().map(|c| if c.is_ascii_digit() { '*' } else { c }) {
        if c != '*' || !name.ends_with('*') {
            name.push(c);
        }
    }
    name
}

fn first_word(id: &str) -> String {
    id.find(['-', '_', '.']).map_or_else(
        || without_numbers(id),
        |at| without_numbers(&id[..=at]) + "*",
    )
}

/// Groups a column's lanes by the most specific pattern of names that leaves few enough groups.
fn families<'a>(
    lanes: &[LaneIndex],
    id: impl Fn(LaneIndex) -> &'a str,
) -> Vec<(String, Vec<LaneIndex>)> {
    if lanes.len() <= ROWS {
        return lanes
            .iter()
            .map(|&lane| (String::new(), vec![lane]))
            .collect();
    }
    let mut families = Vec::new();
    for name in [without_numbers, first_word] {
        let mut named = HashMap::<_, Vec<LaneIndex>>::new();
        lanes
            .iter()
            .for_each(|&lane| named.entry(name(id(lane))).or_default().push(lane));
        families = Vec::from_iter(named);
        families.sort_by_key(|(_, lanes)| (Reverse(lanes.len()), lanes[0]));
        if families.len() <= ROWS {
            return families;
        }
    }
    let others = families
        .drain(ROWS - 1..)
        .flat_map(|(_, lanes)| lanes)
        .collect();
    families.push(("others".into(), others));
    families
}

fn urgency(state: LaneState) -> u8 {
    match state {
        LaneState::Failed | LaneState::NeedsHuman => 4,
        LaneState::Parked => 3,
        LaneState::Running => 2,
        LaneState::Waiting => 1,
        LaneState::Succeeded
        | LaneState::NotNeeded
        | LaneState::Split
        | LaneState::Skipped
        | LaneState::Cancelled => 0,
    }
}

fn columns(Sketch { plan, states, .. }: &Sketch) -> Vec<Vec<LaneIndex>> {
    let mut depths = vec![0; plan.lane_count()];
    for lane in plan.order() {
        depths[lane.as_usize()] = plan
            .dependencies(lane)
            .map(|need| depths[need.as_usize()] + 1)
            .max()
            .unwrap_or(0);
    }
    let deep = depths.iter().max().map_or(1, |most| most + 1);
    let mut columns = vec![Vec::new(); deep.min(COLUMNS)];
    for lane in plan.all().filter(|&lane| states[lane.as_usize()].is_some()) {
        columns[depths[lane.as_usize()] * deep.min(COLUMNS) / deep].push(lane);
    }
    columns.retain(|lanes| !lanes.is_empty());
    columns
}

/// The lanes that share a node with the lane of this id, in order.
pub fn group_of(sketch: &Sketch, lane: &str) -> Vec<LaneIndex> {
    let id = |lane: LaneIndex| &*sketch.plan.lane(lane).id;
    let has_it = |lanes: &Vec<LaneIndex>| lanes.iter().any(|&other| id(other) == lane);

    let column = columns(sketch).into_iter().find(has_it).unwrap_or_default();
    let groups = families(&column, id).into_iter().map(|(_, lanes)| lanes);
    let mut group = { groups }.find(has_it).unwrap_or_default();
    group.sort_unstable();
    group
}

pub fn draw(sketch: &Sketch, critical: &[bool]) -> Graph {
    let Sketch { plan, states, .. } = sketch;
    let (id, state) = (
        |lane: LaneIndex| &*plan.lane(lane).id,
        |lane: LaneIndex| states[lane.as_usize()].unwrap_or_default(),
    );
    // `places` holds, for each lane, its node and that node's row in its column.
    let (mut nodes, mut places) = (
        Vec::<GraphNode>::new(),
        vec![None::<(u32, usize)>; plan.lane_count()],
    );
    let mut edges = BTreeMap::new();
    for (column, lanes) in columns(sketch).iter().enumerate() {
        let mut families = families(lanes, id);
        // Each group is placed near its dependencies, so that few edges cross.
        families.sort_by_cached_key(|(_, lanes)| {
            let rows = lanes
                .iter()
                .flat_map(|&lane| plan.dependencies(lane))
                .filter_map(|need| places[need.as_usize()]);
            let (sum, count) = rows.fold((0, 0), |(sum, count), (_, row)| (sum + row, count + 1));
            (sum * 100).checked_div(count)
        });
        let first = nodes.len() as u32;
        for (row, (name, lanes)) in families.into_iter().enumerate() {
            let (node, mut counts) = (nodes.len() as u32, Counts::default());
            for &lane in &lanes {
                counts[state(lane)] += 1;
                places[lane.as_usize()] = Some((node, row));
                for need in plan.dependencies(lane) {
                    if let Some((from, _)) =
                        places[need.as_usize()].filter(|(from, _)| *from < first)
                    {
                        *edges.entry((from, node)).or_insert(false) |=
                            critical[need.as_usize()] && critical[lane.as_usize()];
                    }
                }
            }
            let shown = lanes.iter().copied().max_by_key(|&lane| {
                (
                    urgency(state(lane)),
                    critical[lane.as_usize()],
                    Reverse(lane),
                )
            });
            let lane = shown.map_or("", id).to_owned();
            let (label, critical) = (
                if lanes.len() == 1 { lane.clone() } else { name },
                lanes.iter().any(|&lane| critical[lane.as_usize()]),
            );
            nodes.push(GraphNode {
                label,
                column: column as u32,
                counts: counts.to_wire(),
                lane,
                critical,
            });
        }
    }
    let mut edges: Vec<_> = edges
        .into_iter()
        .map(|((from, to), critical)| GraphEdge { from, to, critical })
        .collect();
    edges.sort_by_key(|edge| {
        (
            !edge.critical,
            nodes[edge.to as usize].column - nodes[edge.from as usize].column,
        )
    });
    edges.truncate(EDGES);
    Graph { nodes, edges }
}
