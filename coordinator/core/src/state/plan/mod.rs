//! A batch's lanes as they were submitted and added, and what follows from them alone.
//!
//! A plan is built off the core's task when a batch is submitted or read. After that it only takes
//! amendments. Lanes stay encoded until a grant or a view needs one, since a batch may have a
//! million.

mod amend;
mod graph;
mod issues;
mod shape;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use laneway_model::graph::{Edges, show_cycle};
use laneway_model::ids::LaneIndex;
use laneway_model::lane::{Joined, Lane, Priority, Role};
use laneway_model::limits;
use laneway_model::money::Usd;
use laneway_model::time::micros;
use laneway_proto::{LaneSpec, Place, PlanAmendment};
use prost::Message;

use self::graph::LaneGraph;
use self::shape::{RoleShapes, Shapes};
use crate::state::Sign;

pub use amend::Amendment;
pub use issues::vacancy;
pub use shape::{AccountListIndex, AgentShape, Shape, ShapeIndex, Tier};

/// What a lane with no estimate and no history counts for, in microseconds.
const UNKNOWN_DURATION: u64 = 1_000_000;

/// What an agent lane with no `cost.estimate` and no history reserves.
const AGENT_ESTIMATE: Usd = Usd(1_000_000);

/// What scheduling needs to know of a lane without decoding it.
#[derive(Clone)]
pub struct PlannedLane {
    pub id: Arc<str>,
    /// Where the encoded lane starts.
    segment: u32,
    offset: u32,
    pub shape: ShapeIndex,
    pub priority: Priority,
    pub is_dropped: bool,
    pub is_cached: bool,
    /// How long it is expected to take, in microseconds.
    pub duration: u64,
    /// What it is expected to cost.
    pub cost: Usd,
    /// Its own duration, plus that of the longest chain that waits for it.
    pub path: u64,
}

/// How many lanes ask for something, and one of them, for messages.
#[derive(Clone, Copy)]
pub struct Users {
    pub first: LaneIndex,
    count: u32,
}

#[derive(Clone, Default)]
pub struct Plan {
    /// The encoded lanes of the submit, and then those of each amendment.
    segments: Vec<Bytes>,
    /// The size of the lanes as they now stand.
    bytes: usize,
    lanes: Vec<PlannedLane>,
    graph: LaneGraph,
    shapes: Shapes,
    /// For the lanes that have `review` or `escalate`.
    roles: BTreeMap<LaneIndex, RoleShapes>,
    secrets: BTreeMap<String, Users>,
    databases: BTreeMap<String, Users>,
    matrices: BTreeMap<String, BTreeSet<LaneIndex>>,
    /// The lanes that stand for an issue.
    issues: BTreeSet<LaneIndex>,
    of_issues: issues::IssueLanes,
    joined: BTreeMap<LaneIndex, Joined>,
    /// The dependencies that a lane has found since it was last encoded.
    found: BTreeMap<LaneIndex, Vec<LaneIndex>>,
    has_estimates: bool,
    may_go_remote: bool,
    has_files: bool,
    has_cache: bool,
    /// Built when it is first needed, which spares a new leader the work. It is never iterated.
    positions: OnceLock<HashMap<Arc<str>, LaneIndex>>,
}

impl Plan {
    /// Adds one lane, which has been checked, to the bytes that [`Plan::from_client`] takes.
    pub fn append(encoded: &mut Vec<u8>, lane: &LaneSpec) -> Result<(), String> {
        if encoded.len() > limits::BATCH_BYTES {
            return Err(format!(
                "lane `{}` takes the batch above the limit of 256 MiB",
                lane.id
            ));
        }
        lane.encode_length_delimited(encoded)
            .map_err(|error| error.to_string())
    }

    pub fn from_specs(specs: &[LaneSpec]) -> Result<Self, String> {
        let encoded: Vec<u8> = specs
            .iter()
            .flat_map(LaneSpec::encode_length_delimited_to_vec)
            .collect();
        check_size(specs.len(), encoded.len())?;
        Self::decode(encoded.into(), [])
    }

    pub fn from_client(encoded: Vec<u8>) -> Result<Self, String> {
        let plan = Self::decode(encoded.into(), [])?;
        if plan.lanes.len() > limits::BATCH_LANES {
            return Err(format!(
                "a batch has up to {} lanes, not {}",
                limits::BATCH_LANES,
                plan.lanes.len()
            ));
        }
        match plan
            .all()
            .find(|&lane| plan.position(&plan.lane(lane).id) != Some(lane))
        {
            Some(lane) => Err(format!("two lanes have the id `{}`", plan.lane(lane).id)),
            None => Ok(plan),
        }
    }

    /// Takes the lanes of the submit, and the amendments in the order in which they were made.
    pub(crate) fn decode(
        submitted: Bytes,
        amendments: impl IntoIterator<Item = PlanAmendment>,
    ) -> Result<Self, String> {
        let mut plan = Self::default();
        let mut dependencies = Edges::default();
        for decoded in plan.add_segment(submitted) {
            let (encoded, lane) = decoded?;
            dependencies.push(lane.all_dependencies().into_iter().map(|lane| lane.0));
            plan.put(LaneIndex(plan.lanes.len() as u32), encoded, lane);
        }

        let is_outside = |target: &u32| !dependencies.nodes().contains(target);
        if let Some(lane) = plan
            .all()
            .find(|lane| dependencies.of(lane.0).iter().any(is_outside))
        {
            return Err(format!(
                "lane `{}` needs a lane that is not in the batch",
                plan.lane(lane).id
            ));
        }
        plan.graph = LaneGraph::new(dependencies);

        for amendment in amendments {
            plan.take_in(&amendment)?;
        }
        let order = plan
            .graph
            .order()
            .map_err(|cycle| describe_cycle(&cycle, |lane| &plan.lane(lane).id))?;
        for &lane in order.iter().rev() {
            plan.lanes[lane.as_usize()].path = plan.path_of(lane);
        }
        Ok(plan)
    }

    /// Keeps the bytes, and decodes the lanes in them one by one.
    fn add_segment(
        &mut self,
        bytes: Bytes,
    ) -> impl Iterator<Item = Result<(Encoded, Lane), String>> + use<> {
        let segment = self.segments.len() as u32;
        self.segments.push(bytes.clone());

        let mut offset = 0;
        std::iter::from_fn(move || {
            let mut rest = bytes.get(offset..).filter(|rest| !rest.is_empty())?;
            let spec =
                LaneSpec::decode_length_delimited(&mut rest).map_err(|error| error.to_string());
            let encoded = Encoded {
                segment,
                offset: offset as u32,
                length: bytes.len() - rest.len() - offset,
            };
            offset += encoded.length;
            Some(spec.map(|spec| (encoded, spec.into())))
        })
    }

    /// Adds a lane at the end, or replaces the lane at this position. The caller sees to its edges
    /// and its path.
    fn put(&mut self, at: LaneIndex, encoded: Encoded, lane: Lane) {
        let old = self.lanes.get(at.as_usize()).cloned();
        if let Some(old) = &old {
            self.bytes -= self.encoded_size(at);
            self.shapes.release(old.shape);
            if let Some(roles) = self.roles.remove(&at) {
                roles.release(&mut self.shapes);
            }
            self.index(at, &self.spec(at), Sign::Minus);
            self.found.remove(&at);
        }
        self.bytes += encoded.length;
        self.index(at, &lane, Sign::Plus);

        let estimate = lane.policy.estimate.or(lane.provenance.usual_time);
        self.has_estimates |= estimate.is_some();
        self.may_go_remote |= lane.needs.place != Place::Local;
        self.has_files |= lane.names_files();
        self.has_cache |= lane.policy.cache;

        let roles = RoleShapes::acquire(&mut self.shapes, &lane, at);
        self.roles.extend(roles.map(|roles| (at, roles)));

        let cost = lane
            .needs
            .cost_estimate
            .or(lane.provenance.usual_cost)
            .or(lane.agent().map(|_| AGENT_ESTIMATE));
        let planned = PlannedLane {
            cost: cost.unwrap_or_default(),
            id: lane.id.as_str().into(),
            segment: encoded.segment,
            offset: encoded.offset,
            priority: lane.policy.priority,
            is_dropped: lane.provenance.is_dropped,
            is_cached: lane.policy.cache,
            duration: estimate.map_or(UNKNOWN_DURATION, micros),
            path: old.as_ref().map_or(0, |old| old.path),
            shape: self.shapes.acquire(lane, Role::default(), at),
        };
        if let Some(positions) = self.positions.get_mut() {
            positions.insert(planned.id.clone(), at);
        }
        match old {
            Some(_) => self.lanes[at.as_usize()] = planned,
            None => self.lanes.push(planned),
        }
    }

    /// Counts a lane into the indexes, or out of them.
    fn index(&mut self, at: LaneIndex, lane: &Lane, sign: Sign) {
        for secret in &lane.work.secrets {
            count_user(&mut self.secrets, secret, at, sign);
        }
        if let Some(database) = &lane.work.database {
            count_user(&mut self.databases, database, at, sign);
        }
        if let Some(matrix) = &lane.matrix {
            sign.apply_to_set(self.matrices.entry(matrix.clone()).or_default(), at);
        }
        if lane.landing.issue.is_some() {
            sign.apply_to_set(&mut self.issues, at);
        }
        self.of_issues.count(at, lane, sign);

        // An amendment never changes when a lane joined.
        self.joined
            .extend(lane.provenance.joined.map(|joined| (at, joined)));
    }

    fn path_of(&self, lane: LaneIndex) -> u64 {
        let after = self
            .dependents(lane)
            .map(|dependent| self.lane(dependent).path)
            .max();
        self.lane(lane).duration.saturating_add(after.unwrap_or(0))
    }

    fn encoded(&self, lane: LaneIndex) -> &[u8] {
        let planned = self.lane(lane);
        &self.segments[planned.segment as usize][planned.offset as usize..]
    }

    fn encoded_size(&self, lane: LaneIndex) -> usize {
        let length =
            prost::decode_length_delimiter(self.encoded(lane)).expect("it was read before");
        prost::length_delimiter_len(length) + length
    }

    /// The encoded lanes of the submit.
    pub(crate) fn submitted(&self) -> Bytes {
        self.segments[0].clone()
    }

    pub(crate) fn amendments(&self) -> usize {
        self.segments.len() - 1
    }

    /// True if both are one and the same submit, which saves comparing them lane by lane.
    pub(crate) fn is_same_submit(&self, other: &Self) -> bool {
        self.segments == other.segments
    }

    /// How many lanes there are, counting those that were dropped.
    pub fn lane_count(&self) -> usize {
        self.lanes.len()
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = LaneIndex> + Clone + use<> {
        self.from(LaneIndex(0))
    }

    pub fn from(
        &self,
        first: LaneIndex,
    ) -> impl DoubleEndedIterator<Item = LaneIndex> + Clone + use<> {
        (first.0..self.lanes.len() as u32).map(LaneIndex)
    }

    pub fn contains(&self, lane: LaneIndex) -> bool {
        lane.as_usize() < self.lanes.len()
    }

    pub fn lane(&self, lane: LaneIndex) -> &PlannedLane {
        &self.lanes[lane.as_usize()]
    }

    /// Decodes the whole lane.
    pub fn spec(&self, at: LaneIndex) -> Lane {
        let mut lane = Lane::from(
            LaneSpec::decode_length_delimited(self.encoded(at)).expect("it was read before"),
        );
        lane.provenance
            .found_dependencies
            .extend(self.found.get(&at).into_iter().flatten());
        lane
    }

    pub fn position(&self, id: &str) -> Option<LaneIndex> {
        let index = || {
            self.all()
                .map(|lane| (self.lane(lane).id.clone(), lane))
                .collect()
        };
        self.positions.get_or_init(index).get(id).copied()
    }

    pub fn dependencies(
        &self,
        lane: LaneIndex,
    ) -> impl DoubleEndedIterator<Item = LaneIndex> + Clone {
        self.graph.dependencies(lane)
    }

    pub fn dependents(&self, lane: LaneIndex) -> impl Iterator<Item = LaneIndex> + Clone {
        self.graph.dependents(lane)
    }

    /// The lanes, with each after all that it depends on.
    pub fn order(&self) -> Vec<LaneIndex> {
        self.graph.order().expect("a plan has no cycle")
    }

    pub(crate) fn shape(&self, shape: ShapeIndex) -> &Shape {
        self.shapes.get(shape)
    }

    pub(crate) fn shape_of(&self, lane: LaneIndex) -> &Shape {
        self.shape(self.lane(lane).shape)
    }

    pub(crate) fn shape_index_in(&self, lane: LaneIndex, role: Role) -> ShapeIndex {
        let further = self.roles.get(&lane).and_then(|roles| roles.get(role));
        further.unwrap_or(self.lane(lane).shape)
    }

    pub(crate) fn shape_in(&self, lane: LaneIndex, role: Role) -> &Shape {
        self.shape(self.shape_index_in(lane, role))
    }

    /// How many entries the lane's `escalate` has.
    pub(crate) fn last_step(&self, lane: LaneIndex) -> u32 {
        self.roles
            .get(&lane)
            .map_or(0, |roles| roles.escalation.len() as u32)
    }

    /// The keys of the lane's reviewers, in order.
    pub(crate) fn reviewers(&self, lane: LaneIndex) -> impl Iterator<Item = u32> {
        let roles = self.roles.get(&lane).into_iter();
        roles
            .flat_map(|roles| &roles.reviewers)
            .map(|(key, _)| *key)
    }

    /// The shapes that some lane has, in any of its roles.
    pub(crate) fn shapes(&self) -> impl Iterator<Item = &Shape> + Clone {
        self.shapes.in_use()
    }

    /// All shapes but the first `known`.
    pub(crate) fn shapes_from(&self, known: usize) -> impl Iterator<Item = (ShapeIndex, &Shape)> {
        self.shapes.from(known)
    }

    pub(crate) fn secrets(&self) -> &BTreeMap<String, Users> {
        &self.secrets
    }

    pub(crate) fn databases(&self) -> &BTreeMap<String, Users> {
        &self.databases
    }

    pub(crate) fn of_matrix(&self, name: &str) -> impl Iterator<Item = LaneIndex> {
        self.matrices.get(name).into_iter().flatten().copied()
    }

    pub(crate) fn with_an_issue(&self) -> impl Iterator<Item = LaneIndex> {
        self.issues.iter().copied()
    }

    pub(crate) fn joined(&self, lane: LaneIndex) -> Joined {
        self.joined.get(&lane).copied().unwrap_or_default()
    }

    pub(crate) fn has_estimates(&self) -> bool {
        self.has_estimates
    }

    pub(crate) fn may_go_remote(&self) -> bool {
        self.may_go_remote
    }

    /// True if some lane names inputs or outputs.
    pub(crate) fn has_files(&self) -> bool {
        self.has_files
    }

    pub(crate) fn has_cache(&self) -> bool {
        self.has_cache
    }
}

/// Where a lane lies among the plan's bytes.
#[derive(Clone, Copy)]
struct Encoded {
    segment: u32,
    offset: u32,
    length: usize,
}

fn count_user(all: &mut BTreeMap<String, Users>, name: &str, lane: LaneIndex, sign: Sign) {
    let users = all.entry(name.into()).or_insert(Users {
        first: lane,
        count: 0,
    });
    sign.apply(&mut users.count, 1);
    if users.count == 0 {
        all.remove(name);
    }
}

fn check_size(lanes: usize, bytes: usize) -> Result<(), String> {
    if lanes > limits::BATCH_LANES || bytes > limits::BATCH_BYTES {
        return Err("the batch would be above the limit of 1,000,000 lanes or 256 MiB".into());
    }
    Ok(())
}

fn describe_cycle<'a>(cycle: &[LaneIndex], id: impl Fn(LaneIndex) -> &'a str) -> String {
    let cycle: Vec<u32> = cycle.iter().map(|lane| lane.0).collect();
    format!(
        "these lanes need each other: {}",
        show_cycle(&cycle, |lane| id(LaneIndex(lane)))
    )
}
