//! The watchdog process. Its stdin is the socket to its worker, and its stdout is the lock on the
//! worker's folder.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

use laneway_model::time::Boot;
use laneway_runtime::clock;
use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, FdFlags};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage};
use rustix::process::{Pid, Signal, WaitOptions, getpid, test_kill_process, wait};

use super::cgroup::{Cgroup, Cgroups};
use super::sessions::{SessionScanner, Sessions};
use super::signals::{quiet_pipe, take_over_signals};
use super::spawn::Spawner;
use super::wake::{PollSleeper, Sleeper, Woken};
use super::wire::{EXIT_BYTES, Exit, Launch, Order};
use super::{processes, system};

/// A process that has not died this long after SIGKILL is stuck in the kernel, and will not execute
/// again.
const STUCK: Duration = Duration::from_secs(5);
/// How often to look at processes that are dying.
const LOOK_AGAIN: Duration = Duration::from_millis(2);

/// What tells a lane's processes from all others.
enum Bounds {
    Cgroup(Cgroup),
    /// The lane's first process adopts the lane's orphans.
    Tree,
    Sessions(Sessions),
}

struct Lane {
    leader: Pid,
    bounds: Bounds,
    until: Boot,
    frozen: bool,
    /// How the lane's first process ended, once it has.
    exit: Option<Exit>,
    /// The processes that were sent SIGTERM. They may outlive the first process, to clean up.
    spared: Vec<Pid>,
    killed_at: Option<Boot>,
}

impl Lane {
    fn roots(&self) -> Vec<Pid> {
        self.exit
            .is_none()
            .then_some(self.leader)
            .into_iter()
            .chain(self.spared.iter().copied())
            .collect()
    }

    fn members(&mut self) -> Vec<Pid> {
        match &mut self.bounds {
            Bounds::Cgroup(cgroup) => {
                let mut members = cgroup.members();
                // The first process may not have joined the cgroup yet.
                if self.exit.is_none() && !members.contains(&self.leader) {
                    members.insert(0, self.leader);
                }
                members
            }
            Bounds::Tree => processes::family(self.roots()),
            Bounds::Sessions(sessions) => sessions.members(),
        }
    }

    fn cgroup(&mut self) -> Option<&mut Cgroup> {
        if let Bounds::Cgroup(cgroup) = &mut self.bounds {
            Some(cgroup)
        } else {
            None
        }
    }

    fn sessions(&mut self) -> Option<&mut Sessions> {
        if let Bounds::Sessions(sessions) = &mut self.bounds {
            Some(sessions)
        } else {
            None
        }
    }

    fn freeze(&mut self, frozen: bool) {
        self.frozen = frozen;
        if self
            .cgroup()
            .is_none_or(|cgroup| cgroup.freeze(frozen).is_err())
        {
            if frozen {
                processes::stop(|| self.members());
            } else {
                // Children wake first, so that no parent finds its child stopped.
                processes::signal(self.members().into_iter().rev(), Signal::CONT);
            }
        }
    }

    fn kill(&mut self, now: Boot) {
        // The first process may not have joined its cgroup yet, and must not do so after the kill.
        if self.exit.is_none() && self.cgroup().is_some() {
            processes::signal([self.leader], Signal::KILL);
        }
        if self.cgroup().is_none_or(|cgroup| cgroup.kill().is_err()) {
            processes::kill(|| self.members());
        }
        self.spared.clear();
        self.killed_at.get_or_insert(now);
    }
}

struct Guard {
    lanes: BTreeMap<u64, Lane>,
    spawner: Spawner,
    score: super::oom::Score,
    failures: OwnedFd,
    scanner: Option<SessionScanner>,
    cgroups: Option<Cgroups>,
    /// True once a lane has started in a cgroup, so that a later failure is not for want of
    /// support.
    cgroups_work: bool,
    inbox: Vec<u8>,
    pipes: VecDeque<OwnedFd>,
    /// The exits that the worker has yet to read, at most one for each lane. They wait here, since
    /// a worker that hangs must not block the watchdog.
    outbox: Vec<u8>,
}

/// Runs until the worker is gone, and leaves no process behind.
/// With a file for `sessions`, lanes are tracked that way, and nothing is used that only Linux has.
pub fn main(cgroup: Option<PathBuf>, sessions: Option<PathBuf>) -> io::Result<()> {
    take_over_signals();
    let worker = rustix::stdio::stdin();
    let portable = sessions.is_some();
    rustix::io::ioctl_fionbio(worker, true)?;
    if !portable {
        system::adopt_orphans()?;
    }

    let sleeper: &mut dyn Sleeper = if portable {
        &mut PollSleeper::new()?
    } else {
        &mut system::OwnSleeper::new()?
    };
    let (failures, failure_writer) = quiet_pipe()?;
    let mut guard = Guard {
        lanes: BTreeMap::new(),
        spawner: Spawner::new(failure_writer, portable)?,
        score: super::oom::Score::new(),
        failures,
        scanner: sessions.map(SessionScanner::new),
        cgroups: if portable {
            None
        } else {
            cgroup.and_then(Cgroups::create)
        },
        cgroups_work: false,
        inbox: Vec::new(),
        pipes: VecDeque::new(),
        outbox: Vec::new(),
    };

    let outcome = guard.watch(worker, sleeper);
    guard
        .lanes
        .values_mut()
        .for_each(|lane| lane.kill(clock::boot()));
    processes::kill_descendants();
    outcome
}

impl Guard {
    fn watch(&mut self, worker: BorrowedFd<'_>, sleeper: &mut dyn Sleeper) -> io::Result<()> {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let wanted = if self.outbox.is_empty() {
                PollFlags::IN
            } else {
                PollFlags::IN | PollFlags::OUT
            };
            let Woken {
                from_worker,
                child_ended,
            } = sleeper.sleep(PollFd::new(&worker, wanted), self.next_alarm())?;
            self.freeze_expired();
            if from_worker && !self.take_orders(worker, &mut buffer)? {
                return Ok(());
            }
            if child_ended {
                self.reap();
            }
            self.sweep();
            self.score.lower_if_due();
            if let Some(scanner) = &mut self.scanner {
                scanner.update(self.lanes.values_mut().filter_map(Lane::sessions).collect());
            }
            if !self.outbox.is_empty() {
                let sent = rustix::net::send(worker, &self.outbox, system::NO_SIGNAL);
                self.outbox.drain(..sent.unwrap_or(0));
            }
        }
    }

    fn next_alarm(&self) -> Boot {
        let expiries = self
            .lanes
            .values()
            .filter(|lane| !lane.frozen)
            .map(|lane| lane.until);
        let dying = self
            .lanes
            .values()
            .any(|lane| lane.exit.is_some() && (!lane.frozen || lane.killed_at.is_some()));
        let scanner = self.scanner.as_ref().map(|scanner| scanner.due);
        expiries
            .chain(scanner)
            .chain(self.score.raised_until)
            .chain(dying.then(|| clock::boot() + LOOK_AGAIN))
            .min()
            .unwrap_or(Boot::NEVER)
    }

    fn freeze_expired(&mut self) {
        let now = clock::boot();
        self.lanes
            .values_mut()
            .filter(|lane| !lane.frozen && lane.until <= now)
            .for_each(|lane| lane.freeze(true));
    }

    /// Reads and obeys the worker's orders. Returns false once the worker is gone.
    fn take_orders(&mut self, worker: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<bool> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(8))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = system::CLOSE_ON_EXEC;
        let size =
            match rustix::net::recvmsg(worker, &mut [IoSliceMut::new(buffer)], &mut control, flags)
            {
                Ok(received) => received.bytes,
                Err(Errno::AGAIN | Errno::INTR) => return Ok(true),
                Err(Errno::CONNRESET) => 0,
                Err(error) => return Err(error.into()),
            };

        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(pipes) = message {
                for pipe in pipes {
                    if flags.is_empty() {
                        rustix::io::fcntl_setfd(&pipe, FdFlags::CLOEXEC)?;
                    }
                    self.pipes.push_back(pipe);
                }
            }
        }

        let mut inbox = std::mem::take(&mut self.inbox);
        inbox.extend_from_slice(&buffer[..size]);
        let mut rest = &inbox[..];
        while let Some((order, after)) = Order::decode(rest) {
            rest = after;
            self.obey(order);
        }

        inbox.drain(..inbox.len() - rest.len());
        self.inbox = inbox;
        Ok(size > 0)
    }

    fn obey(&mut self, order: Order) {
        let now = clock::boot();
        match order {
            Order::Start(launch) => {
                let pipe = self.pipes.pop_front().ok_or(Errno::MFILE.into());
                let refusal = match pipe {
                    _ if Boot(launch.until) <= now => Some(Exit::Expired),
                    pipe => pipe
                        .and_then(|pipe| self.start(&launch, &pipe))
                        .err()
                        .map(|error| Exit::NoProcess(error.raw_os_error().unwrap_or(libc::EINVAL))),
                };
                self.outbox.extend(
                    refusal
                        .into_iter()
                        .flat_map(|exit| exit.encode(launch.fence)),
                );
            }
            Order::Renew { fence, until } => {
                let Some(lane) = self.lanes.get_mut(&fence) else {
                    return;
                };
                lane.until = Boot(until);
                if lane.frozen && lane.until > now && lane.killed_at.is_none() {
                    lane.freeze(false);
                }
            }
            Order::Terminate(fence) | Order::Interrupt(fence) => {
                let signal = if matches!(order, Order::Terminate(_)) {
                    Signal::TERM
                } else {
                    Signal::INT
                };
                let Some(lane) = self
                    .lanes
                    .get_mut(&fence)
                    .filter(|lane| lane.killed_at.is_none())
                else {
                    return;
                };
                lane.spared = lane.members();
                processes::signal(lane.spared.iter().copied(), signal);
            }
            Order::Kill(fence) => {
                if let Some(lane) = self.lanes.get_mut(&fence) {
                    lane.kill(now);
                }
            }
        }
    }

    fn start(&mut self, launch: &Launch, output: &OwnedFd) -> io::Result<()> {
        self.score.raise();
        let mut spawn = |cgroups: &mut Option<Cgroups>| -> io::Result<_> {
            let cgroup = cgroups.as_mut().map(Cgroups::take).transpose()?;
            Ok((
                self.spawner
                    .spawn(launch, output.as_fd(), cgroup.as_ref().map(Cgroup::procs))?,
                cgroup,
            ))
        };

        let (leader, cgroup) = match spawn(&mut self.cgroups) {
            // A limit such as `cgroup.max.depth` may allow the worker's cgroup and none below it.
            Err(_) if !self.cgroups_work && self.cgroups.take().is_some() => spawn(&mut None)?,
            spawned => spawned?,
        };

        self.cgroups_work |= cgroup.is_some();
        let bounds = match cgroup {
            Some(cgroup) => Bounds::Cgroup(cgroup),
            None if self.scanner.is_some() => Bounds::Sessions(Sessions::new(leader, launch)),
            None => Bounds::Tree,
        };

        let lane = Lane {
            leader,
            bounds,
            until: Boot(launch.until),
            frozen: false,
            exit: None,
            spared: Vec::new(),
            killed_at: None,
        };

        self.lanes.insert(launch.fence, lane);
        Ok(())
    }

    fn reap(&mut self) {
        let mut failed = false;
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            self.spawner.reaped(pid);
            if let Some(lane) = self
                .lanes
                .values_mut()
                .find(|lane| lane.leader == pid && lane.exit.is_none())
            {
                lane.exit = status
                    .exit_status()
                    .map(Exit::Code)
                    .or(status.terminating_signal().map(Exit::Signal));
                failed |= lane.exit == Some(Exit::Code(127));
            }
        }

        let mut bytes = [0; EXIT_BYTES];
        while failed && rustix::io::read(&self.failures, &mut bytes) == Ok(EXIT_BYTES) {
            // That child is about to exit, if it has not yet.
            let (fence, exit) = Exit::decode(bytes);
            self.lanes
                .entry(fence)
                .and_modify(|lane| lane.exit = Some(exit));
        }
    }

    /// Kills what is left of the lanes whose first process has ended, and reports the lanes of
    /// which nothing is left.
    fn sweep(&mut self) {
        let now = clock::boot();
        self.lanes
            .values_mut()
            .for_each(|lane| lane.spared.retain(|&pid| test_kill_process(pid).is_ok()));
        let is_over = |lane: &Lane| lane.exit.is_some() && lane.spared.is_empty();
        let strays = self
            .lanes
            .values()
            .any(|lane| is_over(lane) && matches!(lane.bounds, Bounds::Tree))
            && self.kill_strays();
        let is_gone = |_: &u64, lane: &mut Lane| {
            let lingers = is_over(lane)
                && match &mut lane.bounds {
                    Bounds::Cgroup(cgroup) => !cgroup.is_empty(),
                    Bounds::Tree => strays,
                    Bounds::Sessions(sessions) => !sessions.members().is_empty(),
                };
            if lingers && lane.killed_at.is_none() {
                lane.kill(now);
            }
            is_over(lane) && (!lingers || lane.killed_at.is_some_and(|at| now - at > STUCK))
        };

        for (fence, lane) in self.lanes.extract_if(.., is_gone) {
            self.outbox
                .extend(lane.exit.into_iter().flat_map(|exit| exit.encode(fence)));
            if let (Some(cgroups), Bounds::Cgroup(cgroup)) = (&mut self.cgroups, lane.bounds) {
                cgroups.give_back(cgroup);
            }
        }
    }

    /// Kills the processes that ended lanes have left, and returns true if there were any. Each
    /// lane's first process adopts that lane's orphans, so any other child of the watchdog is such
    /// a process.
    fn kill_strays(&self) -> bool {
        let owned: Vec<Pid> = self.lanes.values().flat_map(Lane::roots).collect();
        let mut strays = system::children(getpid());
        strays.retain(|pid| !owned.contains(pid));
        processes::kill_family(&strays)
    }
}
