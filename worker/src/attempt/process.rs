//! Runs an attempt's commands, one at a time, under its lease and its timeouts.

use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use laneway_proto::{Ending, LaneSpec, Report};
use laneway_shared::ids::Fence;
use laneway_shared::lease::Why;
use laneway_shared::time::Boot;
use laneway_shared::units::show_duration;
use tokio::net::unix::pipe;
use tokio::sync::watch;

use super::environment::Environment;
use super::outcome::report;
use super::stopwatch::Stopwatch;
use super::{Context, Control, ended_for};
use crate::log::Log;
use crate::permits::Presence;
use crate::watchdog::{Exit, Launch};

/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
/// How long a clean-up may take once its attempt has been told to stop.
const CLEAN_UP: Duration = Duration::from_secs(5);

pub struct Processes<'a> {
    pub context: &'a Context,
    pub spec: &'a LaneSpec,
    pub environment: Environment,
    pub presence: &'a Presence,
    fence: Fence,
    control: watch::Receiver<Control>,
    log: &'a mut Log,
    /// How much of the timeout earlier commands have used.
    used: Duration,
    /// The command runs even though the attempt has been told to stop.
    pub is_clean_up: bool,
}

pub enum Ran {
    Exited(Exit),
    /// This worker ended it.
    CutShort(Report),
    /// The attempt was ended before the command could start.
    Never(Report),
}

impl<'a> Processes<'a> {
    pub fn new(
        context: &'a Context,
        fence: Fence,
        spec: &'a LaneSpec,
        environment: Environment,
        control: watch::Receiver<Control>,
        presence: &'a Presence,
        log: &'a mut Log,
    ) -> Self {
        Self { context, spec, environment, presence, fence, control, log, used: Duration::ZERO, is_clean_up: false }
    }

    pub fn restart_timeout(&mut self) {
        self.used = Duration::ZERO;
    }

    /// A line of the worker's own in the log.
    pub async fn remark(&mut self, text: &str) {
        self.log.write(format!("[laneway: {text}]\n").as_bytes()).await;
    }

    /// Waits for something, unless the attempt is ended first.
    pub async fn unless_ended<T>(&mut self, wait: impl Future<Output = T>) -> Result<T, Why> {
        tokio::select! {
            biased;
            Ok(control) = self.control.wait_for(|control| control.end.is_some()) => Err(control.end.unwrap_or(Why::Disowned)),
            done = wait => Ok(done),
        }
    }

    /// `extra` is one more entry for its environment, unless it is empty.
    pub async fn run(&mut self, argv: &[String], extra: &str) -> Result<Ran> {
        loop {
            let control =
                *self.control.wait_for(|control| control.end.is_some() || control.until > Boot::now()).await?;
            let may_start = |why: &Why| self.is_clean_up && why.is_graceful() && control.until > Boot::now();
            if let Some(why) = control.end.filter(|why| !may_start(why)) {
                return Ok(Ran::Never(ended_for(why)));
            }
            let extra = (!extra.is_empty()).then(|| extra.into());
            let launch = Launch {
                fence: self.fence.0,
                until: control.until.0,
                argv: argv.into(),
                env: self.environment.entries.iter().cloned().chain(extra).collect(),
                dir: self.environment.dir.as_os_str().as_bytes().into(),
            };
            return Ok(match self.supervise(launch, control).await? {
                (Exit::Expired, _) => continue,
                (Exit::Code(code), Some(report)) => Ran::CutShort(Report { exit_code: Some(code), ..report }),
                (_, Some(report)) => Ran::CutShort(report),
                (exit, None) => Ran::Exited(exit),
            });
        }
    }

    /// Runs the process until all of it is dead. Also gives the report, if it was this worker that ended it.
    async fn supervise(&mut self, launch: Launch, control: Control) -> Result<(Exit, Option<Report>)> {
        let (watchdog, fence) = (&self.context.watchdog, self.fence);
        let (reader, writer) = std::io::pipe().context("cannot make a pipe")?;
        rustix::fs::fcntl_setfl(&reader, rustix::fs::OFlags::NONBLOCK)?;
        let output = pipe::Receiver::from_owned_fd_unchecked(reader.into())?;
        let mut exit = watchdog.start(launch, writer.into());
        let (mut watch, mut queued) =
            (Stopwatch::start(Instant::now(), to_instant(control.until)), self.presence.queued());
        let (mut last_output, mut open, mut buffer) = (Duration::ZERO, true, Vec::new());
        let (mut cut_short, mut kill_at, mut stopping_since) = (None, None, control.end.map(|_| Duration::ZERO));
        let exit = loop {
            let limit = if cut_short.is_some() { None } else { self.next_limit(last_output, stopping_since) };
            let alarm = limit.as_ref().map(|(mark, ..)| *mark).or(kill_at).and_then(|mark| watch.reaches(mark));
            tokio::select! {
                biased;
                exit = &mut exit => break exit.unwrap_or(Exit::Unguarded),
                Ok(()) = self.control.changed() => {
                    let Control { until, end } = *self.control.borrow_and_update();
                    match end {
                        Some(why) if !why.is_graceful() => watchdog.kill(fence),
                        Some(_) | None => watchdog.renew(fence, until),
                    }
                    match end.filter(|_| cut_short.is_none()) {
                        Some(why) if why.is_graceful() && self.is_clean_up => _ = stopping_since.get_or_insert(watch.elapsed(Instant::now())),
                        Some(why) => (cut_short, kill_at) = (Some(ended_for(why)), Some(self.terminate(&watch))),
                        None => {}
                    }
                }
                Ok(()) = queued.changed() => {}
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
                            self.log.write(&self.environment.mask.push(&buffer)).await;
                            buffer.clear();
                            last_output = watch.elapsed(Instant::now());
                        }
                        Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
                        Ok(0) | Err(_) => open = false,
                    }
                }
            }
            // Time in a queue counts toward no timeout, unless the attempt is on its way out.
            let (now, Control { until, end }) = (Instant::now(), *self.control.borrow());
            let paused = *queued.borrow_and_update() > 0 && cut_short.is_none() && end.is_none();
            watch.renew(now, if paused { Some(now) } else { to_instant(until) });
        };
        self.used += watch.elapsed(Instant::now());
        self.drain(&output, open).await;
        Ok((exit, cut_short))
    }

    /// Takes what the pipe holds now. It does not wait for the end, which a process outside the lane could put off.
    async fn drain(&mut self, output: &pipe::Receiver, open: bool) {
        let mut rest = vec![0; if open { rustix::io::ioctl_fionread(output).unwrap_or(0) as usize } else { 0 }];
        if !rest.is_empty()
            && let Ok(size) = rustix::io::read(output, &mut rest)
        {
            self.log.write(&self.environment.mask.push(&rest[..size])).await;
        }
        self.log.write(&self.environment.mask.flush()).await;
    }

    /// The stopwatch's reading at which the nearest timeout strikes, that timeout, and the words for it.
    fn next_limit(
        &self,
        last_output: Duration,
        stopping_since: Option<Duration>,
    ) -> Option<(Duration, Duration, &'static str)> {
        let set = |micros| Some(Duration::from_micros(micros)).filter(|length| !length.is_zero());
        let limits = [
            set(self.spec.timeout_us).map(|length| (length.saturating_sub(self.used), length, "timed out after")),
            set(self.spec.idle_timeout_us).map(|length| (last_output + length, length, "printed nothing for")),
            stopping_since.map(|since| (since + CLEAN_UP, CLEAN_UP, "was stopped after")),
        ];
        limits.into_iter().flatten().min()
    }

    /// Gives the stopwatch's reading at which to kill. A frozen attempt has no use for the grace.
    fn terminate(&self, watch: &Stopwatch) -> Duration {
        let watchdog = &self.context.watchdog;
        if self.control.borrow().until > Boot::now() {
            watchdog.terminate(self.fence)
        } else {
            watchdog.kill(self.fence)
        }
        watch.elapsed(Instant::now()) + GRACE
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
