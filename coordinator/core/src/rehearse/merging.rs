//! What imagined workers make of changes: each is pushed, passes every check, and lands.

use std::time::Duration;

use laneway_model::if_set;
use laneway_proto::{
    ChangeFate, ChangeRecord, ChangeState, Fate, JobKind, JobReport, JobVerdict, Land, Landed,
};

use crate::state::{AttemptResult, Batch, Lease, State, lane_of};

/// How long an attempt or a job is taken to last.
pub fn length_of(state: &State, lease: &Lease) -> Duration {
    let batch = state.batch(lease.batch);
    let of_the_lane = batch.plan().lane(lease.lane).duration;

    let micros = match lease.job.as_ref().map(|job| job.kind()) {
        None => of_the_lane,
        Some(JobKind::Land) => 0,
        Some(JobKind::Check | JobKind::CheckBase) if has_nothing_to_verify(batch, lease) => 0,
        Some(JobKind::Check | JobKind::CheckBase) => check_length(batch).unwrap_or(of_the_lane),
    };

    Duration::from_micros(micros)
}

fn check_length(batch: &Batch) -> Option<u64> {
    batch.settings().merge?.estimate_us
}

/// A lone change lands on its own `verify` if nothing has merged since its lane began.
fn has_nothing_to_verify(batch: &Batch, lease: &Lease) -> bool {
    let began = batch
        .lane(lease.lane)
        .attempts()
        .last()
        .map(|it| it.started_at);
    let left_at = |(_, lane)| Some(batch.lane(lane).record()?.left_queue_at);
    let last_merge = batch
        .news_from(0)
        .rev()
        .filter_map(left_at)
        .find_map(if_set);
    let is_alone = lease.job.as_ref().is_some_and(|job| job.changes.len() == 1);

    batch.plan().spec(lease.lane).checks().is_empty() || (is_alone && last_merge <= began)
}

/// Adds what a worker would report of the repository. Returns what is assumed for that.
pub fn add_to(result: &mut AttemptResult, state: &State, lease: &Lease) -> Option<&'static str> {
    let batch = state.batch(lease.batch);

    let Some(job) = &lease.job else {
        let lane = batch.plan().spec(lease.lane);
        let repo = batch.settings().repo.as_ref();
        let repo = repo.filter(|_| lane.landing.land == Land::Merge)?;

        result.landed = Some(Box::new(Landed {
            base: lane.landing.base.unwrap_or(repo.base.clone()),
            ..Landed::default()
        }));
        result.change = Some(Box::new(ChangeRecord {
            state: ChangeState::Queued.into(),
            ..ChangeRecord::default()
        }));

        let verify = check_length(batch).unwrap_or(batch.plan().lane(lease.lane).duration);
        result.phases.insert("verify".into(), verify);

        return Some(match check_length(batch) {
            Some(_) => "every check of the merge queue passes, and no change waits for the forge",
            None => {
                "every check of the merge queue passes, and with no `merge.estimate` takes as long as a lane; no change waits for the forge"
            }
        });
    };

    let merged = job.changes.iter().filter(|_| job.kind() == JobKind::Land);
    let fate = |change| {
        let (id, lane) = lane_of(change);
        let status = state.batches().get(&id)?.lane(lane);

        Some(ChangeFate {
            change: Some(*change),
            head: status.change()?.head.clone(),
            fate: Fate::Merged.into(),
            landed: Some(Landed {
                merged: true,
                ..status.landed()?.clone()
            }),
            ..ChangeFate::default()
        })
    };

    result.job = Some(Box::new(JobReport {
        verdict: JobVerdict::Passed.into(),
        fates: merged.filter_map(fate).collect(),
        ..JobReport::default()
    }));
    None
}
