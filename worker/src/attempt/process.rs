//! Runs an attempt's commands, one at a time, under its lease and its timeouts.

use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use laneway_model::ids::Fence;
use laneway_model::lane::{Lane, Policy};
use laneway_model::lease::Why;
use laneway_model::time::Boot;
use laneway_model::units::show_duration;
use laneway_proto::{Ending, Report};
use laneway_runtime::clock;
use tokio::net::unix::pipe;
use tokio::sync::watch;

use super::agent::AgentMonitor;
use super::environment::{Environment, Variables};
use super::outcome::report;
use super::pacer::PermitPacer;
use super::stopwatch::Stopwatch;
use super::{Context, Control, ended_for};
use crate::log::Log;
use crate::network::Network;
use crate::permits::Permits;
use crate::watchdog::{Exit, Launch};

/// The time from SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
/// How long a clean-up may take once its attempt has been told to stop.
const CLEAN_UP: Duration = Duration::from_secs(5);
/// How long an agent may stay after its result.
const LINGER: Duration = Duration::from_secs(5);
const TAIL_BYTES: usize = 16 * 1024;

type Limit = (Duration, Option<(&'static str, Duration)>);

pub struct Processes<'a> {
    pub context: &'a Context,
    pub lane: &'a Lane,
    pub environment: Environment,
    pub permits: &'a Permits,
    pub network: Option<&'a Network>,
    /// The refused hosts that the log has been told of.
    pub refused_hosts: Vec<String>,
    fence: Fence,
    control: watch::Receiver<Control>,
    log: &'a mut Log,
    /// How much of the timeout earlier commands have used.
    pub used: Duration,
    /// True if the next command runs even though the attempt has been told to stop.
    pub is_clean_up: bool,
    /// True if the next command judges the work, so that an agent's `idle_timeout` is not meant for
    /// it.
    pub is_verifying: bool,
    /// While this is true, nothing goes to the log.
    pub is_muted: bool,
    /// The end of what the last command printed. It is kept only in an agent lane, and while
    /// verifying.
    pub tail: Vec<u8>,
    is_in_mid_line: bool,
}

pub enum Ran {
    Exited(Exit),
    /// This worker ended the command.
    CutShort(Report),
    /// The attempt was ended before the command could start.
    Never(Report),
    /// An agent has stopped, and this is what its stream comes to.
    Judged(Report),
}

impl<'a> Processes<'a> {
    pub fn new(
        context: &'a Context,
        fence: Fence,
        lane: &'a Lane,
        environment: Environment,
        control: watch::Receiver<Control>,
        permits: &'a Permits,
        log: &'a mut Log,
    ) -> Self {
        let used = Duration::ZERO;
        let tail = Vec::new();
        Self {
            context,
            lane,
            environment,
            permits,
            network: None,
            refused_hosts: Vec::new(),
            fence,
            control,
            log,
            used,
            is_clean_up: false,
            is_verifying: false,
            is_muted: false,
            tail,
            is_in_mid_line: false,
        }
    }

    /// Gives the next commands the whole timeout again, and returns how much of it was used.
    pub fn restart_timeout(&mut self) -> Duration {
        std::mem::take(&mut self.used)
    }

    /// Writes a line of the worker's own to the log.
    pub async fn remark(&mut self, text: &str) {
        if !self.is_muted {
            self.end_line().await;
            self.log
                .write(format!("[laneway: {}]\n", self.environment.mask.text(text)).as_bytes())
                .await;
        }
    }

    /// Tells the log of the hosts that the lane has been refused since the last call.
    pub async fn note_refused_hosts(&mut self) {
        let all = self
            .network
            .filter(|_| !self.is_muted)
            .map(Network::refused);
        for host in all.into_iter().flatten().skip(self.refused_hosts.len()) {
            let host = self.environment.mask.text(&host);
            self.remark(&format!("{host} was refused, since it is not in `network`"))
                .await;
            self.refused_hosts.push(host);
        }
    }

    pub async fn end_line(&mut self) {
        if std::mem::take(&mut self.is_in_mid_line) {
            self.log.write(b"\n").await;
        }
    }

    /// Waits for something, unless the attempt is ended first.
    pub async fn unless_ended<T>(&mut self, wait: impl Future<Output = T>) -> Result<T, Why> {
        tokio::select! {
            biased;
            Ok(control) = self.control.wait_for(|control| control.end.is_some()) => Err(control.end.unwrap_or(Why::Disowned)),
            done = wait => Ok(done),
        }
    }

    /// Waits until the lease is live.
    pub async fn may_act(&mut self) -> Result<(), Why> {
        let control = self
            .control
            .wait_for(|control| control.end.is_some() || control.until > clock::boot())
            .await;
        control
            .map_or(Some(Why::Disowned), |control| control.end)
            .map_or(Ok(()), Err)
    }

    /// Works as [`Processes::unless_ended`] does, but gives `work` some `grace` to finish if the
    /// lease goes on.
    pub async fn until_after_the_end<T>(
        &mut self,
        grace: Duration,
        work: impl Future<Output = T>,
    ) -> Result<T, Why> {
        let mut work = std::pin::pin!(work);
        match self.unless_ended(&mut work).await {
            Err(why) if why.is_graceful() => {
                tokio::time::timeout(grace, work).await.map_err(|_| why)
            }
            done => done,
        }
    }

    pub async fn run(
        &mut self,
        argv: &[String],
        own: &Variables,
        mut agent: Option<&mut AgentMonitor<'_>>,
    ) -> Result<Ran> {
        self.tail.clear();
        loop {
            let control = *self
                .control
                .wait_for(|control| control.end.is_some() || control.until > clock::boot())
                .await?;
            let may_start =
                |why: &Why| self.is_clean_up && why.is_graceful() && control.until > clock::boot();
            if let Some(why) = control.end.filter(|why| !may_start(why)) {
                return Ok(Ran::Never(ended_for(why)));
            }
            let [stdin, stderr] = agent
                .as_ref()
                .map(|agent| {
                    agent
                        .files
                        .clone()
                        .map(|path| path.into_os_string().into_vec())
                })
                .unwrap_or_default();
            let launch = Launch {
                fence: self.fence.0,
                until: control.until.0,
                argv: [&self.environment.wrapper(), argv].concat(),
                env: self.environment.entries(own),
                dir: self.environment.dir.as_os_str().as_bytes().into(),
                stdin,
                stderr,
            };
            return Ok(
                match self
                    .supervise(launch, control, agent.as_deref_mut())
                    .await?
                {
                    (Exit::Expired, _) => continue,
                    (Exit::Code(code), Some(report)) => Ran::CutShort(Report {
                        exit_code: Some(code),
                        ..report
                    }),
                    (_, Some(report)) => Ran::CutShort(report),
                    (exit, None) => Ran::Exited(exit),
                },
            );
        }
    }

    /// Runs the process until all of it is dead. Also returns a report if it was this worker that
    /// ended it.
    async fn supervise(
        &mut self,
        launch: Launch,
        control: Control,
        mut agent: Option<&mut AgentMonitor<'_>>,
    ) -> Result<(Exit, Option<Report>)> {
        let watchdog = &self.context.watchdog;
        let fence = self.fence;
        let is_agent = agent.is_some();
        let (reader, writer) = std::io::pipe().context("cannot make a pipe")?;
        rustix::fs::fcntl_setfl(&reader, rustix::fs::OFlags::NONBLOCK)?;
        let output = pipe::Receiver::from_owned_fd_unchecked(reader.into())?;
        let mut exit = watchdog.start(launch, writer.into());
        let mut watch = Stopwatch::start(Instant::now(), to_instant(control.until));

        let mut queued = self.permits.queued();
        let mut last_output = Duration::ZERO;
        let mut open = true;
        let mut buffer = Vec::new();
        let mut cut_short = None;
        let mut kill_at = None;
        let mut stopping_since = control.end.map(|_| Duration::ZERO);
        let mut pacer = PermitPacer::new(self.permits);

        let mut may_run_until = control.until;
        let mut killed = false;
        let exit = loop {
            let is_ending = cut_short.is_some() || killed || kill_at.is_some();
            let limit = if is_ending {
                None
            } else {
                self.next_limit(last_output, stopping_since, agent.as_deref())
            };
            let alarm = limit
                .as_ref()
                .map(|(mark, ..)| *mark)
                .or(kill_at)
                .and_then(|mark| watch.reaches(mark));
            let was_cut_short = cut_short.is_some();
            tokio::select! {
                biased;
                exit = &mut exit => break exit.unwrap_or(Exit::Unguarded),
                Ok(()) = self.control.changed() => {
                    let end = self.control.borrow_and_update().end;
                    if end.is_some_and(|why| !why.is_graceful()) {
                        watchdog.kill(fence);
                        killed = true;
                    }
                    if let Some(why) = end
                        && cut_short.is_none()
                    {
                        if why.is_graceful() && self.is_clean_up {
                            stopping_since.get_or_insert(watch.elapsed(Instant::now()));
                        } else {
                            cut_short = Some(ended_for(why));
                        }
                    }
                }
                Ok(()) = queued.changed() => {}
                () = pacer.admitted() => {}
                () = sleep_until(alarm) => match limit {
                    Some((_, Some((what, length)))) => cut_short = Some(report(Ending::TimedOut, format!("{what} {}", show_duration(length)))),
                    Some((_, None)) | None => {
                        watchdog.kill(fence);
                        kill_at = None;
                        killed = true;
                    }
                },
                () = sleep_until(agent.as_ref().map(|agent| agent.next_poll)) => {
                    if let Some(agent) = &mut agent {
                        agent.poll(&self.environment.mask);
                    }
                }
                _ = output.readable(), if open => {
                    buffer.reserve(if is_agent { 1 << 14 } else { 1 << 16 });
                    match output.try_read_buf(&mut buffer) {
                        Ok(1..) => {
                            last_output = watch.elapsed(Instant::now());
                            if let Some(agent) = &mut agent {
                                agent.read_output(&buffer, last_output, &self.environment.mask);
                            }
                        }
                        Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
                        Ok(0) | Err(_) => open = false,
                    }
                }
            }
            let now = Instant::now();
            let Control { until, end } = *self.control.borrow();
            if let Some(agent) = &agent {
                pacer.follow(agent.reading.phase);
            }
            let is_on_its_way_out = cut_short.is_some() || end.is_some() || kill_at.is_some();
            let allowed = if pacer.is_held_back() && !is_on_its_way_out {
                Boot(1)
            } else {
                until
            };
            if std::mem::replace(&mut may_run_until, allowed) != allowed
                && end.is_none_or(Why::is_graceful)
            {
                watchdog.renew(fence, allowed);
            }
            let must_stop = !is_on_its_way_out
                && !killed
                && agent
                    .as_mut()
                    .is_some_and(|agent| agent.must_stop() || agent.must_hear());
            if must_stop || (cut_short.is_some() && !was_cut_short) {
                kill_at = Some(self.terminate(&watch, is_agent));
            }
            // Time in a queue counts toward no timeout.
            let paused = *queued.borrow_and_update() > 0 && !is_on_its_way_out;
            watch.renew(now, if paused { Some(now) } else { to_instant(until) });
            self.write(&buffer).await;
            buffer.clear();
        };

        self.used += watch.elapsed(Instant::now());
        // Read only what the pipe holds now, since a process outside the lane could keep it open
        // for ever.
        buffer.resize(
            if open {
                rustix::io::ioctl_fionread(&output).unwrap_or(0) as usize
            } else {
                0
            },
            0,
        );
        let size = if buffer.is_empty() {
            0
        } else {
            rustix::io::read(&output, &mut buffer).unwrap_or(0)
        };
        if let Some(agent) = &mut agent {
            agent.read_output(&buffer[..size], last_output, &self.environment.mask);
        }

        self.write(&buffer[..size]).await;
        self.flush().await;
        Ok((exit, cut_short))
    }

    /// Writes to the log, with secrets masked.
    pub async fn write(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            let masked = self.environment.mask.push(bytes);
            self.keep(&masked).await;
        }
    }

    pub async fn flush(&mut self) {
        let rest = self.environment.mask.flush();
        self.keep(&rest).await;
    }

    async fn keep(&mut self, masked: &[u8]) {
        if self.is_muted {
            return;
        }
        self.log.write(masked).await;
        self.is_in_mid_line = masked
            .last()
            .map_or(self.is_in_mid_line, |byte| *byte != b'\n');
        if self.lane.agent().is_some() || self.is_verifying {
            self.tail
                .extend(&masked[masked.len().saturating_sub(TAIL_BYTES)..]);
            self.tail
                .drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        }
    }

    /// Returns the stopwatch's reading at which the nearest timeout strikes, with the words for
    /// that timeout and its length. There are no words if an agent has given its result, and has
    /// only to be killed.
    fn next_limit(
        &self,
        last_output: Duration,
        stopping_since: Option<Duration>,
        agent: Option<&AgentMonitor<'_>>,
    ) -> Option<Limit> {
        let Policy {
            timeout,
            idle_timeout,
            first_response_timeout,
            ..
        } = self.lane.policy;
        if let Some((since, agent)) = agent.and_then(|agent| Some((agent.done_since?, agent))) {
            let patience = if agent.reading.has_background {
                idle_timeout
            } else {
                Some(LINGER)
            };
            let at_most = timeout.map(|length| length.saturating_sub(self.used));
            return patience
                .map(|patience| since + patience)
                .into_iter()
                .chain(at_most)
                .min()
                .map(|mark| (mark, None));
        }

        let mut limits = Vec::new();
        if let Some(length) = timeout {
            limits.push((
                length.saturating_sub(self.used),
                ("timed out after", length),
            ));
        }

        if let Some(length) = idle_timeout
            && (!self.is_verifying || self.lane.agent().is_none())
        {
            limits.push((last_output + length, ("printed nothing for", length)));
        }

        if let Some(length) = first_response_timeout
            && agent.is_some_and(|agent| !agent.reading.responded)
        {
            limits.push((length, ("had no first response within", length)));
        }

        if let Some(since) = stopping_since {
            limits.push((since + CLEAN_UP, ("was stopped after", CLEAN_UP)));
        }
        limits
            .into_iter()
            .min()
            .map(|(mark, words)| (mark, Some(words)))
    }

    /// Asks the command to stop, and returns the stopwatch's reading at which to kill it. A frozen
    /// attempt has no use for the grace. An agent gets SIGINT, on which it saves its conversation
    /// and says what it cost.
    fn terminate(&self, watch: &Stopwatch, is_agent: bool) -> Duration {
        let watchdog = &self.context.watchdog;
        if self.control.borrow().until <= clock::boot() {
            watchdog.kill(self.fence);
        } else if is_agent {
            watchdog.interrupt(self.fence);
        } else {
            watchdog.terminate(self.fence);
        }
        watch.elapsed(Instant::now()) + GRACE
    }
}

fn to_instant(until: Boot) -> Option<Instant> {
    (until != Boot::NEVER).then(|| Instant::now() + (until - clock::boot()))
}

async fn sleep_until(alarm: Option<Instant>) {
    match alarm {
        Some(at) => tokio::time::sleep_until(at.into()).await,
        None => std::future::pending().await,
    }
}
