//! A batch's lanes as submitted, and what follows from them alone. It never changes, so it is built off the core's task.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use laneway_model::graph::{self, Edges};
use laneway_model::ids::check_id;
use laneway_model::time::Wall;
use laneway_model::{limits, repo};
use laneway_proto::{Isolate, Land, LaneSpec, Place};
use prost::Message;

use super::shape::{Shape, Shapes};

/// What a lane with no estimate and no history counts for, in microseconds.
const UNIT: u64 = 1_000_000;

pub struct PlannedLane {
    pub id: Arc<str>,
    /// Where its spec starts. Specs stay encoded until a grant needs one.
    offset: u32,
    pub shape: u32,
    pub priority: u8,
    pub dropped: bool,
    pub is_cached: bool,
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
    pub may_go_remote: bool,
    /// Some lane names inputs or outputs; some lane is cached.
    pub has_files: bool,
    pub has_cache: bool,
    /// Each with a lane that asks for it.
    pub secrets: BTreeMap<String, u32>,
    pub databases: BTreeMap<String, u32>,
    /// For lanes that came after the submit: when, and the batch's epoch then.
    joined: BTreeMap<u32, (Wall, u32)>,
    positions: OnceLock<HashMap<Arc<str>, u32>>,
}

impl Plan {
    /// Adds one lane, which has passed [`Plan::check`], to the bytes that [`Plan::from_client`] takes.
    pub fn append(encoded: &mut Vec<u8>, lane: &LaneSpec) -> Result<(), String> {
        if encoded.len() > limits::BATCH_BYTES {
            return Err(format!("lane `{}` takes the batch above the limit of 256 MiB", lane.id));
        }
        lane.encode_length_delimited(encoded).map_err(|error| error.to_string())
    }

    pub fn check(lane: &LaneSpec) -> Result<(), String> {
        let (id, agent) = (&lane.id, lane.agent.as_deref());
        let lists = [&lane.accounts, &lane.pools, &lane.locks, &lane.secrets];
        let mut names =
            lists.into_iter().flatten().chain([&lane.prefix, &lane.database]).chain(agent.map(|agent| &agent.model));
        check_id(id).map_err(|cause| format!("the lane id `{id}` {cause}"))?;
        let faults = [
            (agent.is_none() && lane.argv.first().is_none_or(String::is_empty), "has no command"),
            (agent.is_some() && !lane.argv.is_empty(), "has both a command and an agent"),
            (agent.is_some_and(|agent| check_id(&agent.name).is_err()), "has an agent with no proper name"),
            (agent.is_some_and(|agent| agent.prompt.is_empty()), "has an agent and no prompt"),
            (
                agent.is_some_and(|agent| agent.prompt.len() > limits::PROMPT_BYTES),
                "has a prompt above the limit of 4 MiB",
            ),
            (Isolate::try_from(lane.isolate).is_err(), "has an `isolate` that this release does not know"),
            (Land::try_from(lane.land).is_err(), "has a `land` that this release does not know"),
            (lane.land != 0 && !lane.worktree, "has `land`, and no worktree"),
            (lane.worktree && !lane.dir.is_empty(), "has both a worktree and a `dir`"),
            (!lane.base.is_empty() && repo::check_branch(&lane.base).is_err(), "has a `base` that git does not allow"),
            (Place::try_from(lane.place).is_err(), "has a `place` that this release does not know"),
            (lane.priority() > 4, "has a priority above 4"),
            (lane.title.len() > limits::TITLE_BYTES, "has a title above the limit of 4 KiB"),
            (lane.encoded_len() > limits::LANE_BYTES, "is above the limit of 8 MiB for one lane"),
            (lists.iter().any(|list| list.len() > limits::NAMES), "has more than 64 accounts, pools, locks or secrets"),
            (names.any(|name| name.len() > limits::ID_BYTES), "has a name or prefix above the limit of 200 bytes"),
            (lane.land != 0 && lane.files.as_ref().is_some_and(|files| files.cache), "has both `cache` and `land`"),
            (lane.growth.is_some(), "has a `growth`, which only the leader sets"),
            (!lane.inherited.is_empty() || lane.added_by_agent, "has an inheritance, which only the leader sets"),
            (lane.usual_us > 0 || lane.usual_cost > 0, "has a usual time or cost, which only the leader sets"),
        ];
        faults.iter().find(|(found, _)| *found).map_or(Ok(()), |(_, fault)| Err(format!("lane `{id}` {fault}")))
    }

    pub fn from_specs(specs: &[LaneSpec]) -> Result<Self, String> {
        let encoded: Vec<u8> = specs.iter().flat_map(LaneSpec::encode_length_delimited_to_vec).collect();
        if specs.len() > limits::BATCH_LANES || encoded.len() > limits::BATCH_BYTES {
            return Err("the batch would be above the limit of 1,000,000 lanes or 256 MiB".into());
        }
        Self::decode(encoded.into())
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
        let (mut lanes, mut shapes, mut needs) = (Vec::new(), Shapes::default(), Edges::default());
        let (mut has_estimates, mut secrets, mut joined) = (false, BTreeMap::new(), BTreeMap::new());
        let (mut rest, mut databases, mut has_files) = (&encoded[..], BTreeMap::new(), false);
        while !rest.is_empty() {
            let offset = (encoded.len() - rest.len()) as u32;
            let mut spec = LaneSpec::decode_length_delimited(&mut rest).map_err(|error| error.to_string())?;
            let lane = lanes.len() as u32;
            if let Some(growth) = spec.growth.take() {
                spec.needs.extend(growth.needs);
                joined.insert(lane, (Wall(growth.joined_at), growth.joined_epoch));
            }
            spec.needs.sort_unstable();
            spec.needs.dedup();
            needs.push(spec.needs.drain(..));
            spec.secrets.drain(..).for_each(|secret| _ = secrets.entry(secret).or_insert(lane));
            if !spec.database.is_empty() {
                databases.entry(std::mem::take(&mut spec.database)).or_insert(lane);
            }
            let estimate = [spec.estimate_us, spec.usual_us].into_iter().find(|estimate| *estimate > 0);
            (has_estimates, has_files) = (has_estimates || estimate.is_some(), has_files || spec.files.is_some());
            let priority = spec.priority.unwrap_or(2) as u8;
            lanes.push(PlannedLane {
                id: spec.id.as_str().into(),
                offset,
                priority,
                dropped: spec.dropped,
                is_cached: spec.files.as_ref().is_some_and(|files| files.cache),
                cost: estimate.unwrap_or(UNIT),
                path: 0,
                shape: shapes.of(spec, lane),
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
        let (shapes, positions) = (shapes.all, OnceLock::new());
        let may_go_remote = shapes.iter().any(|shape| shape.place != Place::Local);
        Ok(Self {
            may_go_remote,
            has_files,
            has_cache: lanes.iter().any(|lane| lane.is_cached),
            encoded,
            lanes,
            shapes,
            needs,
            dependents,
            has_estimates,
            secrets,
            databases,
            joined,
            positions,
        })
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

    pub fn shape(&self, lane: u32) -> &Shape {
        &self.shapes[self.lane(lane).shape as usize]
    }

    pub fn joined(&self, lane: u32) -> (Wall, u32) {
        self.joined.get(&lane).copied().unwrap_or_default()
    }

    pub fn spec(&self, lane: u32) -> LaneSpec {
        LaneSpec::decode_length_delimited(&self.encoded[self.lane(lane).offset as usize..]).expect("it was read before")
    }

    pub fn position(&self, id: &str) -> Option<u32> {
        let index = || self.all().map(|lane| (self.lane(lane).id.clone(), lane)).collect();
        self.positions.get_or_init(index).get(id).copied()
    }
}
