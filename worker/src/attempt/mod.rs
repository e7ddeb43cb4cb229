//! Runs one attempt: prepares its folders and its checkpoint, runs its steps, and gathers what it
//! leaves for the leader.

mod agent;
mod diffs;
mod environment;
mod grant;
mod isolate;
mod mailbox;
mod outcome;
mod pacer;
mod pending_uploads;
mod places;
mod process;
mod result_file;
mod services;
mod steps;
mod stopwatch;

use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use agent::Conversation;
pub use agent::check_schema;
use anyhow::{Context as _, Result};
use diffs::Diffs;
use environment::Environment;
use futures_util::FutureExt;
pub(crate) use grant::{Job, JobLane, LaneGrant};
use isolate::Isolation;
use laneway_model::lease::{Why, fence_of};
use laneway_model::time::{Boot, micros};
use laneway_proto::{CacheCheck, Ending, Grant, Report, Saved, Stored, Unfit};
use laneway_runtime::{clock, telemetry};
pub use mailbox::Mailbox;
use outcome::report;
pub use pending_uploads::PendingUploads;
use places::Places;
use process::Processes;
pub use result_file::ReadLanes;
use services::Services;
pub(crate) use services::forge_token;
use tokio::sync::watch;
use tracing::Span;

use crate::attempt_dir::{AttemptDir, ClearedDirs, is_empty};
use crate::bulk::Bulk;
use crate::cache::LocalCache;
use crate::checkpoint::{Checkpoint, WORKSPACE};
use crate::disk::DiskWatch;
use crate::gateway::Gateway;
use crate::isolation::GitFolders;
use crate::kept::Kept;
use crate::lane_socket::{LaneSocket, RunningAttempts};
use crate::log::Log;
use crate::machine;
use crate::mask::Mask;
use crate::permits::{PermitPool, Permits};
use crate::repo::Clones;
use crate::spend_requests::SpendRequests;
use crate::watchdog::Watchdog;
use crate::workspace;

/// What all attempts of a worker share.
pub struct Context {
    pub name: String,
    pub home: PathBuf,
    pub home_id: String,
    pub binary: PathBuf,
    pub state_dir: PathBuf,
    /// The agents' keys in this process's environment, which are masked.
    pub own_keys: Vec<String>,
    pub spend_requests: SpendRequests,
    pub gateway: Arc<Gateway>,
    /// The one agent that may be refreshing a login holds this lock.
    pub login_refresh: Arc<tokio::sync::Mutex<()>>,
    /// True for the worker of a `run`.
    pub is_local: bool,
    pub is_a_sandbox: bool,
    pub watchdog: Watchdog,
    pub bulk: Bulk,
    pub permit_pool: Arc<PermitPool>,
    pub running_attempts: Arc<RunningAttempts>,
    pub disk: DiskWatch,
    pub clones: Clones,
    pub git_folders: GitFolders,
    pub lane_socket: LaneSocket,
    pub cache: Arc<LocalCache>,
    pub read_lanes: ReadLanes,
    pub cleared: ClearedDirs,
    pub(crate) kept: Kept,
}

/// What the lease logic tells a running attempt.
#[derive(Clone, Copy)]
pub struct Control {
    pub until: Boot,
    pub end: Option<Why>,
}

/// Runs an attempt to its end. A panic in it ends that attempt alone.
pub async fn run(
    context: &Context,
    grant: Grant,
    dir_number: u32,
    (control, mailbox): (watch::Receiver<Control>, Mailbox),
) -> (Report, PendingUploads) {
    let attempt = grant.attempt.clone().unwrap_or_default();
    let fence = fence_of(&grant.attempt);
    let span = telemetry::attempt_span(&grant, &context.name);
    let Some(grant) = LaneGrant::new(grant, mailbox) else {
        let report = Report {
            unstarted: true,
            ..report(Ending::Error, "the grant has no lane")
        };
        return (
            report,
            PendingUploads::salvage(context, attempt, dir_number),
        );
    };

    if grant.checkout.is_some() {
        context.kept.begin(fence);
    }
    let ran = match caught(run_steps(context, grant, dir_number, control, span)).await {
        Ok(ran) => ran,
        Err(cause) => {
            context.watchdog.abandon(fence).await;
            context.running_attempts.remove(fence);
            let report = report(
                Ending::Error,
                format!("its worker has met a bug of its own: {cause}"),
            );
            (
                Report {
                    cost_unknown: true,
                    ..report
                },
                PendingUploads::salvage(context, attempt, dir_number),
            )
        }
    };

    context.kept.end(fence);
    ran
}

/// Runs `work`, and turns a panic into its message.
pub async fn caught<T>(work: impl Future<Output = T>) -> Result<T, String> {
    AssertUnwindSafe(work)
        .catch_unwind()
        .await
        .map_err(|panic| {
            let text = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref::<&str>().copied());
            text.unwrap_or("it panicked").to_owned()
        })
}

async fn run_steps(
    context: &Context,
    grant: LaneGrant,
    dir_number: u32,
    control: watch::Receiver<Control>,
    span: Span,
) -> (Report, PendingUploads) {
    let began = clock::boot();
    let began_awake = Instant::now();
    let attempt = grant.attempt.clone().unwrap_or_default();
    let attempt_dir = AttemptDir::new(&context.home, dir_number);
    let mut checkpoint =
        Checkpoint::new(attempt_dir.clone(), attempt.clone(), context.bulk.clone());
    let diffs = Diffs::new(attempt.clone(), context.bulk.clone());
    let mut log = Log::new(&context.home, attempt, context.bulk.clone());
    let permits = Permits::new(context.permit_pool.clone());
    context
        .running_attempts
        .insert(fence_of(&grant.attempt), permits.clone());

    let kills = context.is_a_sandbox.then(machine::memory_kills);
    let ran = prepare_and_run(
        context,
        &grant,
        (&attempt_dir, &mut checkpoint, &mut log, &diffs),
        control,
        (&permits, &span),
    )
    .await;
    context.running_attempts.remove(fence_of(&grant.attempt));
    let mut report = ran.unwrap_or_else(|error| Report {
        unstarted: true,
        ..report(Ending::Error, format!("{error:#}"))
    });
    if matches!(report.ending(), Ending::Failed | Ending::Error)
        && kills.is_some_and(|before| machine::memory_kills() > before)
    {
        outcome::blame_memory(&mut report, machine::memory().total);
    }

    if let Some(fault) = &log.fault {
        outcome::add_detail(&mut report, &format!("its log is cut short: {fault}"));
    }
    if matches!(report.ending(), Ending::Failed | Ending::Error)
        && !context.is_a_sandbox
        && context.disk.is_full()
    {
        outcome::blame_disk(&mut report, &grant);
    }

    if has_nowhere_to_land(&grant, &report) && !is_empty(&attempt_dir.checkpoint().join(WORKSPACE))
    {
        report.saved = Some(
            Saved {
                stored: Stored::Checkpoint.into(),
                ..Saved::default()
            }
            .into(),
        );
    }
    let took = clock::boot() - began;
    report.phases = permits.leave();

    // Only a command's checkpoint shows progress, since an agent's changes even if no model answers
    // it.
    report.progressed = report.ending() == Ending::Deferred
        && grant.briefing.is_none()
        && checkpoint.has_changed().await;
    report.log_bytes = Some(log.bytes());
    report.took_us = micros(took).max(1);

    // Only one of the two clocks counts a suspend.
    report.slept = took > began_awake.elapsed() + Duration::from_secs(1);
    span.record(
        "laneway.cached",
        report
            .reuse
            .as_ref()
            .is_some_and(|reuse| reuse.origin.is_some()),
    );
    outcome::mark(&span, report.ending());
    (
        report,
        PendingUploads {
            attempt_dir,
            checkpoint,
            log: log.end(),
            diffs,
        },
    )
}

/// True if an agent's files would go with the attempt's folders, and no further attempt is on its
/// way to take them up.
fn has_nowhere_to_land(grant: &LaneGrant, report: &Report) -> bool {
    let is_cached = report
        .reuse
        .as_ref()
        .is_some_and(|reuse| reuse.origin.is_some());
    let has_work = !report.unstarted || is_cached;
    let goes_on = matches!(
        report.ending(),
        Ending::Deferred | Ending::Blocked | Ending::Lost
    );
    grant.lane.agent().is_some()
        && grant.dir().is_none()
        && !grant.lane.has_a_worktree()
        && has_work
        && !goes_on
}

fn ended_for(why: Why) -> Report {
    report(why.ending().0, why.ending().1)
}

/// Prepares the attempt and runs its steps. An error means that no step has run.
async fn prepare_and_run(
    context: &Context,
    grant: &LaneGrant,
    (attempt_dir, checkpoint, log, diffs): (&AttemptDir, &mut Checkpoint, &mut Log, &Diffs),
    mut control: watch::Receiver<Control>,
    (permits, span): (&Arc<Permits>, &Span),
) -> Result<Report> {
    let fence = fence_of(&grant.attempt);
    let lane = &grant.lane;
    let places = Places::new(attempt_dir, grant);
    let services = Services::open(context, grant, permits, span).await?;
    let mut environment = Environment::new(context, grant, &places, &services)?;
    if !context.cleared.take(attempt_dir) {
        Box::pin(workspace::rescue(attempt_dir)).await;
        match attempt_dir.clear().await {
            Err(_) if !context.is_a_sandbox && context.disk.blame_for_folders() => {
                return Ok(outcome::unfit(context.disk.fitness()));
            }
            cleared => cleared.context("cannot make the attempt's folders")?,
        }
    }

    let fetch = async {
        context.disk.make_room(Some(&grant.withheld)).await;
        if grant.number > 1 && grant.job.is_none() && grant.review.is_none() {
            checkpoint.fetch().await.map(Some)
        } else {
            Ok(None)
        }
    };

    let fetched = tokio::select! {
        biased;
        file = fetch => file.context("cannot restore the checkpoint")?,
        _ = control.wait_for(|control| control.end.is_some()) => None,
    };

    if !context.is_a_sandbox && context.disk.is_full() {
        return Ok(outcome::unfit(Unfit::DiskFull));
    }
    if let Some(file) = fetched {
        checkpoint
            .unpack(file)
            .await
            .context("cannot restore the checkpoint")?;
    }

    places.make().context("cannot make the attempt's folders")?;
    let isolation = Box::pin(Isolation::prepare(context, grant, &places)).await?;
    let network = services.open_network(grant, &places)?;
    environment.isolation.clone_from(&isolation);
    environment.move_to(&places.workspace, &places.home());
    let check = grant
        .lineage
        .as_ref()
        .and_then(|lineage| lineage.policy.as_ref())
        .map(|policy| policy.check());
    let inputs_only = (check == Some(CacheCheck::Inputs))
        .then(|| places.inputs_only())
        .transpose()
        .context("cannot make a folder")?;

    let conversation = Conversation::open(
        context,
        grant,
        (inputs_only.as_ref().unwrap_or(&places), &services),
        &environment,
    )?;
    let mask = environment.mask.clone();
    let mut processes = Processes::new(context, fence, lane, environment, control, permits, log);
    processes.network = network.as_ref();
    let every = (grant.ttl / 5).min(Duration::from_secs(5));
    let mut report = tokio::select! {
        report = steps::run(processes, (grant, &places, &services), conversation, inputs_only.as_ref(), diffs) => report,
        never = keep_saving(grant, (attempt_dir, checkpoint), (diffs, &mask), every) => match never {},
    };

    if let Some(words) = isolation.and_then(|isolation| isolation.restore_git_folder()) {
        outcome::add_detail(&mut report, &words);
    }
    Ok(report)
}

/// Uploads the checkpoint again and again while the lane runs, since a worker that is lost cannot
/// upload anything. The diff goes with it.
async fn keep_saving(
    grant: &LaneGrant,
    (attempt_dir, checkpoint): (&AttemptDir, &mut Checkpoint),
    (diffs, mask): (&Diffs, &Mask),
    every: Duration,
) -> std::convert::Infallible {
    let has_work = grant.lane.has_a_worktree() && grant.review.is_none() && grant.job.is_none();
    let mut shown = None;
    let mut warned = false;
    let mut took = Duration::ZERO;
    loop {
        // A large workspace must not keep the machine busy with saving it.
        tokio::time::sleep(every.max(took * 10).min(every * 60)).await;
        let began = Instant::now();
        let work = match grant.lane.agent() {
            _ if !has_work => Ok(None),
            Some(_) => workspace::keep_safe(attempt_dir).await,
            // A command starts afresh, so its work is only shown.
            None => Ok(workspace::look_at(attempt_dir).await.unwrap_or_default()),
        };
        if let Ok(Some((git, change))) = &work
            && shown.as_ref() != Some(&change.head)
            && diffs.send_live(git, change, mask).await.is_ok()
        {
            shown = Some(change.head.clone());
        }

        if let Err(error) = checkpoint.save().await.and(work)
            && !std::mem::replace(&mut warned, true)
        {
            tracing::warn!("cannot save the checkpoint: {error:#}");
        }
        took = began.elapsed();
    }
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn a_panic_in_an_attempt_becomes_its_message() {
        let lanes: Vec<u32> = Vec::new();
        let caught = super::caught(async { lanes[3] }).await;
        assert!(caught.unwrap_err().contains("the index is 3"));
    }
}
