//! History as estimates: each lane's median time and cost, over its batch's latest runs.

use std::collections::HashMap;

use laneway_core::requests::FindRecentRuns;
use laneway_model::ids::LaneIndex;
use laneway_model::time::Wall;
use laneway_proto::{BatchSettings, LaneSpec};
use tonic::Status;

use crate::context::SharedContext;
use laneway_core::Asker;
use laneway_core::runs::{Run, RunsRequest};

/// Each lane's usual time in microseconds and cost in millionths of a dollar, by the lane's id.
#[derive(Default)]
pub struct Usual(HashMap<std::sync::Arc<str>, [u64; 2]>);

impl Usual {
    /// Works out the estimates for a new batch. If an archive cannot be read, the batch is not
    /// refused but goes without those estimates.
    pub async fn of(
        context: &SharedContext,
        asker: &Asker,
        settings: &BatchSettings,
    ) -> Result<Self, Status> {
        let owner = if asker.is_owner || settings.owner.is_empty() {
            asker.name.to_string()
        } else {
            settings.owner.clone()
        };
        let name = settings.name.clone();
        let answer = context
            .ask(
                asker.clone(),
                FindRecentRuns {
                    owner: owner.clone(),
                    name: name.clone(),
                },
            )
            .await?;
        let Some(first) = answer else {
            return Ok(Self::default());
        };
        let wanted = RunsRequest {
            since: Wall(0),
            name,
            owner: Some(owner),
            from: (first, LaneIndex(0)),
        };
        let runs = super::gather(context, asker.clone(), wanted)
            .await
            .unwrap_or_default();
        Ok(tokio::task::spawn_blocking(|| Self::from_runs(runs))
            .await
            .unwrap_or_default())
    }

    pub fn from_runs(runs: Vec<Run>) -> Self {
        let mut lanes = HashMap::<_, Vec<[u64; 2]>>::new();
        for run in runs {
            run.duration.into_iter().for_each(|took| {
                lanes
                    .entry(run.lane.clone())
                    .or_default()
                    .push([took, run.used.0])
            });
        }
        let medians = |mut all: Vec<[u64; 2]>| {
            let middle = all.len() / 2;
            [0, 1].map(|which| all.select_nth_unstable_by_key(middle, |pair| pair[which]).1[which])
        };
        Self(
            lanes
                .into_iter()
                .map(|(lane, all)| (lane, medians(all)))
                .collect(),
        )
    }

    /// Adds the usual time and cost to a lane that is about to be encoded, unless the lane has
    /// estimates of its own.
    pub fn tell(&self, lane: &mut LaneSpec) {
        let Some([took, cost]) = self.0.get(&*lane.id) else {
            return;
        };
        lane.usual_us = if lane.estimate_us == 0 {
            (*took).max(1)
        } else {
            0
        };
        lane.usual_cost = if lane.cost_estimate == 0 { *cost } else { 0 };
    }
}
