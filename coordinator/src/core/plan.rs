//! A batch's lanes as submitted, and what follows from them alone. It never changes, so it is built off the core's task.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use laneway_proto::amount::Of;
use laneway_proto::{Amount, LaneSpec};
use laneway_shared::graph::{self, Edges};
use laneway_shared::ids::check_id;
use laneway_shared::limits;
use prost::Message;

/// What a lane with no estimate counts for, in microseconds.
const UNIT: u64 = 1_000_000;

/// What a lane asks of a worker. Lanes of one shape fit, or do not fit, alike.
#[derive(Clone, Debug)]
pub struct Shape {
    pub cpus: Option<Amount>,
    pub memory: Option<Amount>,
    pub labels: Arc<[String]>,
}

pub struct PlannedLane {
    pub id: Arc<str>,
    /// Where its spec starts. Specs stay encoded until a grant needs one.
    offset: u32,
    pub shape: u32,
    pub priority: u8,
    pub dropped: bool,
    /// Its estimate, in microseconds.
    pub cost: u64,
    /// Its cost, and that of the longest chain that waits for it.
    pub path: u64,
}

pub struct Plan {
    encoded: Bytes,
    lanes: Vec<PlannedLane>,
    pub shapes: Vec<Shape>,
    pub needs: Edges,
    pub dependents: Edges,
    pub has_estimates: bool,
    positions: OnceLock<HashMap<Arc<str>, u32>>,
}

impl Plan {
    /// Checks one lane from a client and adds it to the bytes that [`Plan::from_client`] takes.
    pub fn append(encoded: &mut Vec<u8>, lane: &LaneSpec) -> Result<(), String> {
        let id = &lane.id;
        check_id(id).map_err(|cause| format!("the lane id `{id}` {cause}"))?;
        let faults = [
            (lane.argv.first().is_none_or(String::is_empty), "has no command"),
            (lane.priority() > 4, "has a priority above 4"),
            (lane.title.len() > limits::TITLE_BYTES, "has a title above the limit of 4 KiB"),
            (lane.encoded_len() > limits::LANE_BYTES, "is above the limit of 8 MiB for one lane"),
            (encoded.len() > limits::BATCH_BYTES, "takes the batch above the limit of 256 MiB"),
        ];
        if let Some((_, fault)) = faults.iter().find(|(found, _)| *found) {
            return Err(format!("lane `{id}` {fault}"));
        }
        lane.encode_length_delimited(encoded).map_err(|error| error.to_string())
    }

    pub fn from_client(encoded: Vec<u8>) -> Result<Self, String> {
        let plan = Self::decode(encoded.into())?;
        if !(1..=limits::BATCH_LANES).contains(&plan.lanes.len()) {
            return Err(format!("a batch has from 1 to {} lanes, not {}", limits::BATCH_LANES, plan.lanes.len()));
        }
        match plan.all().find(|&lane| plan.position(&plan.lane(lane).id) != Some(lane)) {
            Some(lane) => Err(format!("two lanes have the id `{}`", plan.lane(lane).id)),
            None => Ok(plan),
        }
    }

    pub fn decode(encoded: Bytes) -> Result<Self, String> {
        let (mut lanes, mut shapes, mut needs) = (Vec::new(), Vec::new(), Edges::default());
        let mut known_shapes = BTreeMap::new();
        let mut has_estimates = false;
        let mut rest = &encoded[..];
        while !rest.is_empty() {
            let offset = (encoded.len() - rest.len()) as u32;
            let mut spec = LaneSpec::decode_length_delimited(&mut rest).map_err(|error| error.to_string())?;
            spec.needs.sort_unstable();
            spec.needs.dedup();
            needs.push(spec.needs);
            let key = (sortable(spec.cpus), sortable(spec.memory), spec.runs_on);
            let shape = *known_shapes.entry(key).or_insert_with_key(|(_, _, labels)| {
                shapes.push(Shape { cpus: spec.cpus, memory: spec.memory, labels: labels[..].into() });
                shapes.len() as u32 - 1
            });
            has_estimates |= spec.estimate_us > 0;
            let cost = if spec.estimate_us > 0 { spec.estimate_us } else { UNIT };
            let priority = spec.priority.unwrap_or(2) as u8;
            lanes.push(PlannedLane {
                id: spec.id.into(),
                offset,
                shape,
                priority,
                dropped: spec.dropped,
                cost,
                path: 0,
            });
        }
        if let Some(lane) = needs.nodes().find(|&lane| needs.of(lane).iter().any(|need| !needs.nodes().contains(need)))
        {
            return Err(format!("lane `{}` needs a lane that is not in the batch", lanes[lane as usize].id));
        }
        let dependents = needs.reversed();
        let order = graph::order(&needs, &dependents).map_err(|cycle| {
            format!("these lanes need each other: {}", graph::show_cycle(&cycle, |lane| &lanes[lane as usize].id))
        })?;
        for &lane in order.iter().rev() {
            let after = dependents.of(lane).iter().map(|&dependent| lanes[dependent as usize].path).max();
            lanes[lane as usize].path = lanes[lane as usize].cost.saturating_add(after.unwrap_or(0));
        }
        Ok(Self { encoded, lanes, shapes, needs, dependents, has_estimates, positions: OnceLock::new() })
    }

    /// The lanes of `newer`, at the positions that they have here, since stored records go by position.
    pub fn updated_to(&self, newer: &Self) -> Self {
        let mut specs: Vec<LaneSpec> =
            self.all().map(|lane| LaneSpec { needs: Vec::new(), dropped: true, ..self.spec(lane) }).collect();
        let mut place = |lane| {
            self.position(&newer.lane(lane).id).unwrap_or_else(|| {
                specs.push(LaneSpec::default());
                specs.len() as u32 - 1
            })
        };
        let places: Vec<u32> = newer.all().map(&mut place).collect();
        for lane in newer.all() {
            let mut spec = newer.spec(lane);
            spec.needs.iter_mut().for_each(|need| *need = places[*need as usize]);
            specs[places[lane as usize] as usize] = spec;
        }
        let encoded: Vec<u8> = specs.iter().flat_map(LaneSpec::encode_length_delimited_to_vec).collect();
        Self::decode(encoded.into()).expect("it is the newer graph, plus lanes with no edges")
    }

    pub fn encoded(&self) -> &Bytes {
        &self.encoded
    }

    pub fn all(&self) -> std::ops::Range<u32> {
        self.needs.nodes()
    }

    pub fn lane(&self, lane: u32) -> &PlannedLane {
        &self.lanes[lane as usize]
    }

    pub fn spec(&self, lane: u32) -> LaneSpec {
        LaneSpec::decode_length_delimited(&self.encoded[self.lane(lane).offset as usize..]).expect("it was read before")
    }

    pub fn position(&self, id: &str) -> Option<u32> {
        let index = || self.all().map(|lane| (self.lane(lane).id.clone(), lane)).collect();
        self.positions.get_or_init(index).get(id).copied()
    }
}

fn sortable(amount: Option<Amount>) -> (u64, u32) {
    match amount.and_then(|amount| amount.of) {
        None => (0, 0),
        Some(Of::Exactly(exactly)) => (exactly, 0),
        Some(Of::Share(share)) => (0, share),
    }
}
