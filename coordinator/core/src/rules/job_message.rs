//! All that a worker is told with the lease of a merge queue's job.

use std::collections::BTreeSet;

use laneway_model::lane::{AgentTask, Lane, Task, Work};
use laneway_model::text::clip;
use laneway_proto::{ChangeRef, JobLane, JobRecord, QueueJob};

use crate::rules::{checkout, lineage};
use crate::state::{State, Worker, lane_of};

/// More of a prompt's first line than any title takes.
const TITLE_BYTES: usize = 1024;

pub fn build(state: &State, job: &JobRecord, worker: &Worker) -> QueueJob {
    let record = state.merge_queue(job.queue).record();
    let is_known = |change: &&ChangeRef| state.batches().contains_key(&lane_of(change).0);

    let mut changes = Vec::new();
    let mut judges = Vec::new();
    let mut seen = BTreeSet::new();

    // The accuser comes first, since its failure ends the check.
    let accuser = job.accuser.iter().filter(is_known).map(|it| (it, false));
    let candidate = job.changes.iter().filter(is_known).map(|it| (it, true));

    for (change, is_to_merge) in accuser.chain(candidate) {
        let (id, at) = lane_of(change);
        let batch = state.batch(id);
        let lane = batch.plan().spec(at);
        let judge = batch.judge_of(at, &lane);

        if !lane.checks().is_empty() && seen.insert(judge) {
            let lineage = lineage::of(state, batch, at, &lane, worker).unwrap_or_default();

            judges.push(JobLane {
                deliveries: lineage.deliveries,
                judge,
                ..job_lane(state, change, without_its_task(lane.clone()))
            });
        }

        if is_to_merge {
            changes.push(JobLane {
                judge,
                ..job_lane(state, change, for_its_commit(lane))
            });
        }
    }

    QueueJob {
        record: Some(job.clone()),
        base: record.base.clone(),
        changes,
        judges,
        is_strict: record.is_strict,
    }
}

fn job_lane(state: &State, change: &ChangeRef, mut lane: Lane) -> JobLane {
    let (id, at) = lane_of(change);
    let batch = state.batch(id);
    let last = batch.lane(at).attempts().last();

    let mut checkout = checkout::of(state, batch, at, &lane);
    if let Some(change) = checkout.as_mut().and_then(|it| it.change.as_mut()) {
        change.summary.clear();
        change.findings.clear();
        change.review = None;
        change.proof = None;
    }

    lane.dependencies.clear();

    JobLane {
        change: Some(*change),
        batch_name: batch.name().to_string(),
        batch_uid: batch.header().uid.clone(),
        fence: last.map_or(0, |last| last.fence),
        number: last.map_or(0, |last| last.number),
        spec: Some(lane.into()),
        checkout,
        ..JobLane::default()
    }
}

/// The lane as its `setup` and `verify` see it. An agent's lane keeps its isolation.
pub fn without_its_task(mut lane: Lane) -> Lane {
    lane.provenance.is_added_by_agent = lane.is_by_agent();
    lane.work.task = Task::default();
    lane.work.done_if = None;
    lane.work.after = None;
    lane.policy.idle_timeout = None;
    lane.policy.escalate.clear();
    lane
}

/// Only what goes into the message of the lane's commit, since a candidate has hundreds of lanes.
fn for_its_commit(lane: Lane) -> Lane {
    let task = lane.agent().map_or_else(Task::default, |agent| {
        let first_line = agent.prompt.trim().lines().next().unwrap_or_default();

        Task::Agent(Box::new(AgentTask {
            name: agent.name.clone(),
            prompt: clip(first_line, TITLE_BYTES).into_owned(),
            ..AgentTask::default()
        }))
    });

    Lane {
        work: Work {
            task,
            ..Work::default()
        },
        ..lane
    }
}
