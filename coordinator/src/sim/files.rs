//! Batch files, and the edits that people make to them before they submit them again.

use std::sync::Arc;

use fastrand::Rng;
use laneway_core::Plan;
use laneway_core::requests::Submit;
use laneway_proto::{BatchSettings, LaneSpec, Maintenance, Remote, Rerun, SubmitHeader};

use super::world::SECOND;
use super::{script, worker};

/// How many lanes a file may gain through edits.
const SPARE_LANES: u32 = 3;

/// A batch file as it stood when somebody submitted it.
#[derive(Clone)]
pub struct BatchFile {
    /// The idempotency key of that submit.
    pub key: String,
    pub rerun: Rerun,
    /// True if the file is given to `run`, and not to `submit`.
    pub is_local: bool,
    pub settings: BatchSettings,
    pub lanes: Vec<LaneSpec>,
}

impl BatchFile {
    pub fn lane(&self, id: &str) -> Option<&LaneSpec> {
        self.lanes.iter().find(|lane| lane.id == id)
    }

    pub fn needs_of(&self, lane: &LaneSpec) -> Vec<&str> {
        let id = |&position: &u32| self.lanes[position as usize].id.as_str();
        lane.needs.iter().map(id).collect()
    }

    pub fn to_submit(&self) -> Submit {
        let mut encoded = Vec::new();
        for lane in &self.lanes {
            Plan::append(&mut encoded, lane).unwrap();
        }

        let mut header = SubmitHeader {
            settings: Some(self.settings.clone()),
            key: self.key.clone(),
            lanes: self.lanes.len() as u32,
            rerun: self.rerun.into(),
            ..SubmitHeader::default()
        };
        if self.is_local {
            header.origin = format!("/{}.yaml", self.settings.name);
            header.offers = worker::offers();
        }
        Submit {
            header,
            plan: Arc::new(Plan::from_client(encoded).unwrap()),
            uid: self.key.clone(),
        }
    }
}

/// Every lane that a file may ever have, from which each version of the file is drawn.
pub struct Draft {
    whole: BatchFile,
    /// How many lanes the first version has.
    pub first_lanes: u32,
}

impl Draft {
    pub fn new(rng: &mut Rng, name: &str, owner: &str, has_sandboxes: bool) -> Self {
        let first_lanes = rng.u32(1..=10);
        let mut lanes = Vec::new();
        for position in 0..first_lanes + SPARE_LANES {
            let lane = script::lane(rng, position);
            lanes.push(if has_sandboxes {
                script::placed(rng, lane)
            } else {
                lane
            });
        }
        // Such a batch takes several transactions, so a crash can leave a part of it.
        if rng.u32(..40) == 0 {
            lanes[0].dir = "x".repeat(1_200_000);
        }

        let whole = BatchFile {
            key: name.into(),
            rerun: Rerun::IfUnfinished,
            is_local: !has_sandboxes && rng.u32(..4) == 0,
            settings: settings(rng, name, owner, has_sandboxes),
            lanes,
        };
        Self { whole, first_lanes }
    }

    pub fn first_version(&self) -> BatchFile {
        let mut file = self.whole.clone();
        file.lanes.truncate(self.first_lanes as usize);
        file
    }

    /// A version in which some lanes are edited, some are added and some are left out.
    pub fn edited_version(&self, rng: &mut Rng, key: String) -> BatchFile {
        let mut lanes: Vec<LaneSpec> = Vec::new();
        let mut new_positions: Vec<Option<u32>> = Vec::new();
        for (position, lane) in (0..).zip(&self.whole.lanes) {
            let odds = if position < self.first_lanes { 6 } else { 2 };
            let is_kept = position == 0 || rng.u32(..odds) != 0;
            new_positions.push(is_kept.then_some(lanes.len() as u32));
            if !is_kept {
                continue;
            }

            let mut lane = lane.clone();
            if rng.u32(..4) == 0 {
                lane = script::edited(rng, lane, position);
            }
            let moved = |&need: &u32| new_positions[need as usize];
            lane.needs = lane.needs.iter().filter_map(moved).collect();
            lanes.push(lane);
        }

        let rerun = match (self.whole.is_local, rng.bool()) {
            (false, _) => Rerun::Update,
            (true, true) => Rerun::Resume,
            (true, false) => Rerun::IfUnfinished,
        };
        BatchFile {
            key,
            rerun,
            is_local: self.whole.is_local,
            settings: self.whole.settings.clone(),
            lanes,
        }
    }
}

fn settings(rng: &mut Rng, name: &str, owner: &str, has_sandboxes: bool) -> BatchSettings {
    BatchSettings {
        name: name.into(),
        owner: owner.into(),
        parallel: rng.u32(..5),
        after_failure: rng.i32(0..3),
        budget: script::cap(rng),
        maintenance: (rng.u32(..3) == 0).then(|| Maintenance {
            share: rng.u32(..1_000_000),
            when_idle: rng.bool(),
        }),
        remote: has_sandboxes.then(|| {
            let [fallback_local, local_on_budget] = [(); 2].map(|()| rng.u32(..4) == 0);
            Remote {
                max: rng.u32(..4),
                fallback_local,
                local_on_budget,
                ..Remote::default()
            }
            .into()
        }),
        sandbox_budget_us: (has_sandboxes && rng.bool()).then(|| rng.u64(..60 * SECOND)),
        ..BatchSettings::default()
    }
}
