//! One attempt, step by step: its berth, its checkpoint, its process, and at last what it leaves for the leader.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use laneway_proto::{AttemptRef, Ending, Grant, LaneSpec, Report};
use laneway_shared::ids::Fence;
use laneway_shared::lease::Why;
use laneway_shared::time::{Boot, micros};
use laneway_shared::units::show_duration;
use tokio::net::unix::pipe;
use tokio::sync::watch;

use crate::berth::Berth;
use crate::checkpoint::Checkpoint;
use crate::link::Bulk;
use crate::log::{Log, Sent};
use crate::outcome::{judge, report};
use crate::stopwatch::Stopwatch;
use crate::watchdog::{Exit, Launch, MARKER, Watchdog};

/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(5);

/// What all attempts of a worker share.
pub struct Context {
    pub name: String,
    pub home: PathBuf,
    pub home_id: String,
    pub binary: PathBuf,
    pub watchdog: Watchdog,
    pub bulk: Bulk,
}

/// The lease's word on a running attempt.
#[derive(Clone, Copy)]
pub struct Control {
    pub until: Boot,
    pub end: Option<Why>,
}

/// What must reach the leader before the result does.
pub struct Leavings {
    berth: Berth,
    checkpoint: Checkpoint,
    log: Sent,
}

impl Leavings {
    /// For an attempt that an earlier process of this worker ran, or that never started.
    pub fn salvage(context: &Context, attempt: AttemptRef, berth: u32) -> Self {
        let berth = Berth::new(&context.home, berth);
        let log = Log::salvage(&context.home, attempt.clone(), context.bulk.clone());
        Self { checkpoint: Checkpoint::new(berth.clone(), attempt, context.bulk.clone()), berth, log }
    }

    pub async fn ship(mut self, ending: Ending) {
        let may_run_again = !matches!(ending, Ending::Succeeded | Ending::NotNeeded);
        if may_run_again && let Err(error) = self.checkpoint.save().await {
            tracing::warn!("cannot save the checkpoint: {error:#}");
        }
        _ = self.log.await;
        if let Err(error) = self.berth.clear().await {
            tracing::warn!("cannot clear the attempt's folders: {error}");
        }
    }
}

pub async fn run(
    context: &Context,
    mut grant: Grant,
    berth: u32,
    control: watch::Receiver<Control>,
) -> (Report, Leavings) {
    let (began, began_awake) = (Boot::now(), Instant::now());
    let (attempt, berth) = (grant.attempt.take().unwrap_or_default(), Berth::new(&context.home, berth));
    let mut checkpoint = Checkpoint::new(berth.clone(), attempt.clone(), context.bulk.clone());
    let log = Log::new(&context.home, attempt.clone(), context.bulk.clone());
    let mut running =
        Running { context, spec: grant.spec.take().unwrap_or_default(), grant, attempt, berth, control, log };
    let mut report =
        running.steps(&mut checkpoint).await.unwrap_or_else(|error| report(Ending::Error, format!("{error:#}")));
    if let Some(fault) = &running.log.fault {
        report.detail = format!(
            "{}{}its log is cut short: {fault}",
            report.detail,
            if report.detail.is_empty() { "" } else { "; " }
        );
    }
    let took = Boot::now() - began;
    report.log_bytes = Some(running.log.bytes());
    report.took_us = micros(took).max(1);
    // Only one of the two clocks counts a suspend.
    report.slept = took > began_awake.elapsed() + Duration::from_secs(1);
    (report, Leavings { berth: running.berth, checkpoint, log: running.log.end() })
}

struct Running<'a> {
    context: &'a Context,
    grant: Grant,
    spec: LaneSpec,
    attempt: AttemptRef,
    berth: Berth,
    control: watch::Receiver<Control>,
    log: Log,
}

fn ended_for(why: Why) -> Report {
    report(why.ending().0, why.ending().1)
}

impl Running<'_> {
    async fn steps(&mut self, checkpoint: &mut Checkpoint) -> Result<Report> {
        self.berth.clear().await.context("cannot make the attempt's folders")?;
        if self.grant.number > 1 {
            self.restore(checkpoint).await.context("cannot restore the checkpoint")?;
        }
        let every = (Duration::from_micros(self.grant.ttl_us) / 5).min(Duration::from_secs(5));
        tokio::select! {
            report = self.execute() => report,
            never = keep_saving(checkpoint, every) => match never {},
        }
    }

    async fn restore(&mut self, checkpoint: &mut Checkpoint) -> Result<()> {
        let file = tokio::select! {
            file = checkpoint.fetch() => file?,
            _ = self.control.wait_for(|control| control.end.is_some()) => return Ok(()),
        };
        checkpoint.unpack(file).await
    }

    async fn execute(&mut self) -> Result<Report> {
        let dir = if self.spec.dir.is_empty() { self.berth.scratch() } else { self.spec.dir.clone().into() };
        loop {
            let control =
                *self.control.wait_for(|control| control.end.is_some() || control.until > Boot::now()).await?;
            if let Some(why) = control.end {
                return Ok(ended_for(why));
            }
            let (exit, cut_short) = self.supervise(&dir, control.until).await?;
            return Ok(match (exit, cut_short) {
                (Exit::Expired, _) => continue,
                (exit, Some(report)) => {
                    Report { exit_code: if let Exit::Code(code) = exit { Some(code) } else { None }, ..report }
                }
                (exit, None) => {
                    judge(exit, self.spec.argv.first().map_or("", |program| program), &dir, &self.berth.result())
                }
            });
        }
    }

    /// Runs the process until all of it is dead. Also gives the report, if it was this worker that ended it.
    async fn supervise(&mut self, dir: &Path, until: Boot) -> Result<(Exit, Option<Report>)> {
        let (watchdog, fence) = (&self.context.watchdog, Fence(self.attempt.fence));
        let (reader, writer) = std::io::pipe().context("cannot make a pipe")?;
        rustix::fs::fcntl_setfl(&reader, rustix::fs::OFlags::NONBLOCK)?;
        let output = pipe::Receiver::from_owned_fd_unchecked(reader.into())?;
        let mut exit = watchdog.start(self.launch(dir, until), writer.into());
        let mut watch = Stopwatch::start(Instant::now(), to_instant(until));
        let (mut last_output, mut open, mut buffer) = (Duration::ZERO, true, Vec::new());
        let (mut cut_short, mut kill_at) = (None, None);
        let exit = loop {
            let limit = if cut_short.is_some() { None } else { self.next_limit(last_output) };
            let alarm = limit.as_ref().map(|(mark, ..)| *mark).or(kill_at).and_then(|mark| watch.reaches(mark));
            tokio::select! {
                biased;
                exit = &mut exit => break exit.unwrap_or(Exit::Unguarded),
                Ok(()) = self.control.changed() => {
                    let Control { until, end } = *self.control.borrow_and_update();
                    if end.is_some_and(|why| !why.is_graceful()) {
                        watchdog.kill(fence);
                    } else {
                        watchdog.renew(fence, until);
                        watch.renew(Instant::now(), to_instant(until));
                    }
                    if let Some(why) = end.filter(|_| cut_short.is_none()) {
                        cut_short = Some(ended_for(why));
                        kill_at = Some(self.terminate(&watch));
                    }
                }
                () = sleep_until(alarm) => match limit {
                    Some((_, length, what)) => {
                        cut_short = Some(report(Ending::TimedOut, format!("{what} {}", show_duration(length))));
                        kill_at = Some(self.terminate(&watch));
                    }
                    None => {
                        watchdog.kill(fence);
                        kill_at = None;
                    }
                },
                _ = output.readable(), if open => {
                    buffer.reserve(1 << 16);
                    match output.try_read_buf(&mut buffer) {
                        Ok(1..) => {
                            self.log.write(&buffer).await;
                            buffer.clear();
                            last_output = watch.elapsed(Instant::now());
                        }
                        Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
                        Ok(0) | Err(_) => open = false,
                    }
                }
            }
        };
        if open {
            self.drain(&output).await;
        }
        Ok((exit, cut_short))
    }

    /// Takes what the pipe holds now. It does not wait for the end, which a process outside the lane could put off.
    async fn drain(&mut self, output: &pipe::Receiver) {
        let mut rest = vec![0; rustix::io::ioctl_fionread(output).unwrap_or(0) as usize];
        if !rest.is_empty()
            && let Ok(size) = rustix::io::read(output, &mut rest)
        {
            self.log.write(&rest[..size]).await;
        }
    }

    /// The stopwatch's reading at which the nearer timeout strikes, that timeout, and the words for it.
    fn next_limit(&self, last_output: Duration) -> Option<(Duration, Duration, &'static str)> {
        let limits = [
            (Duration::ZERO, self.spec.timeout_us, "timed out after"),
            (last_output, self.spec.idle_timeout_us, "printed nothing for"),
        ];
        let set = limits.into_iter().filter(|(_, length, _)| *length > 0);
        set.map(|(from, length, what)| (from + Duration::from_micros(length), Duration::from_micros(length), what))
            .min()
    }

    /// Gives the stopwatch's reading at which to kill. A frozen attempt has no use for the grace.
    fn terminate(&self, watch: &Stopwatch) -> Duration {
        let (watchdog, fence) = (&self.context.watchdog, Fence(self.attempt.fence));
        if self.control.borrow().until > Boot::now() {
            watchdog.terminate(fence)
        } else {
            watchdog.kill(fence)
        }
        watch.elapsed(Instant::now()) + GRACE
    }

    fn launch(&self, dir: &Path, until: Boot) -> Launch {
        let (attempt, context) = (&self.attempt, self.context);
        let texts = [
            ("LANEWAY_BATCH", self.grant.batch_name.clone()),
            ("LANEWAY_LANE", self.spec.id.clone()),
            ("LANEWAY_ATTEMPT", self.grant.number.to_string()),
            ("LANEWAY_FENCE", attempt.fence.to_string()),
            ("LANEWAY_WORKER", context.name.clone()),
            ("LANEWAY_ACCOUNT", String::new()),
            (MARKER, context.home_id.clone()),
            ("TRACEPARENT", format!("00-{}-{:016x}-01", attempt.batch_uid, attempt.fence)),
        ];
        let (checkpoint, result) = (self.berth.checkpoint(), self.berth.result());
        let paths = [
            ("PWD", dir),
            ("LANEWAY_BIN", &context.binary),
            ("LANEWAY_CHECKPOINT", &checkpoint),
            ("LANEWAY_RESULT", &result),
        ];
        let ours = texts.iter().map(|(name, text)| (*name, text.as_bytes()));
        let ours: Vec<(&str, &[u8])> =
            ours.chain(paths.map(|(name, path)| (name, path.as_os_str().as_bytes()))).collect();
        let asked = self.spec.env.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
        let asked = asked.filter(|(name, _)| ours.iter().all(|(taken, _)| taken != name));
        Launch {
            fence: attempt.fence,
            until: until.0,
            argv: self.spec.argv.clone(),
            env: asked
                .chain(ours.iter().copied())
                .map(|(name, value)| [name.as_bytes(), b"=", value].concat())
                .collect(),
            dir: dir.as_os_str().as_bytes().into(),
        }
    }
}

/// A worker that is lost cannot upload anything, so the checkpoint goes up while the lane runs.
async fn keep_saving(checkpoint: &mut Checkpoint, every: Duration) -> std::convert::Infallible {
    let mut warned = false;
    loop {
        tokio::time::sleep(every).await;
        if let Err(error) = checkpoint.save().await
            && !std::mem::replace(&mut warned, true)
        {
            tracing::warn!("cannot save the checkpoint: {error:#}");
        }
    }
}

fn to_instant(until: Boot) -> Option<Instant> {
    (until != Boot::NEVER).then(|| Instant::now() + (until - Boot::now()))
}

async fn sleep_until(alarm: Option<Instant>) {
    match alarm {
        Some(at) => tokio::time::sleep_until(at.into()).await,
        None => std::future::pending().await,
    }
}
