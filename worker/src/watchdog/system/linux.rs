//! What the watchdog needs of Linux.

use std::os::fd::{FromRawFd, OwnedFd};
use std::path::Path;
use std::sync::LazyLock;
use std::{fs, io};

use laneway_model::time::Boot;
use rustix::event::{PollFd, PollFlags};
use rustix::net::{RecvFlags, SendFlags};
use rustix::process::{Pid, getpid, set_child_subreaper};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use super::processes::{Process, parse, pids_in};
use super::signals::signal_set;
use super::wake::{Sleeper, Woken, poll_all};

pub const NO_SIGNAL: SendFlags = SendFlags::NOSIGNAL;
pub const CLOSE_ON_EXEC: RecvFlags = RecvFlags::CMSG_CLOEXEC;

/// True only when a variable asks for it, which is how the way of macOS is tested on Linux.
pub fn tracks_by_sessions() -> bool {
    std::env::var_os("LANEWAY_CGROUPS").is_some_and(|value| value == "sessions")
}

pub fn adopt_orphans() -> io::Result<()> {
    Ok(set_child_subreaper(Some(getpid()))?)
}

pub fn all() -> impl Iterator<Item = Pid> {
    fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| parse(entry.file_name().to_str()?))
}

pub fn children(parent: Pid) -> Vec<Pid> {
    static LISTED: LazyLock<bool> =
        LazyLock::new(|| Path::new("/proc/thread-self/children").exists());
    if *LISTED {
        let threads = fs::read_dir(format!("/proc/{}/task", parent.as_raw_nonzero()))
            .into_iter()
            .flatten()
            .flatten();
        return threads
            .flat_map(|thread| pids_in(&thread.path().join("children")))
            .collect();
    }
    all()
        .filter(|&pid| stat(pid).is_some_and(|(process, _)| process.parent == parent.as_raw_pid()))
        .collect()
}

/// Reads a process's status, and whether it is a zombie.
fn stat(pid: Pid) -> Option<(Process, bool)> {
    let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let birth = fields.get(19)?.parse().ok()?;
    Some((
        Process {
            pid,
            parent: fields[1].parse().ok()?,
            session: fields[3].parse().ok()?,
            birth,
        },
        fields[0] == "Z",
    ))
}

pub fn describe(pid: Pid) -> Option<Process> {
    stat(pid).and_then(|(process, is_zombie)| (!is_zombie).then_some(process))
}

/// Returns a process's environment, in which each entry ends in a null.
pub fn environment(pid: Pid) -> Vec<u8> {
    fs::read(format!("/proc/{}/environ", pid.as_raw_nonzero())).unwrap_or_default()
}

pub struct OwnSleeper {
    children: OwnedFd,
    /// The timer runs on the boot clock, so that it fires the moment that a machine wakes.
    timer: OwnedFd,
    armed: Boot,
}

impl OwnSleeper {
    pub fn new() -> io::Result<Self> {
        let timer = timerfd_create(
            TimerfdClockId::Boottime,
            TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
        )?;
        // SAFETY: the set is valid, and a descriptor that signalfd returns is ours alone.
        let children = unsafe {
            match libc::signalfd(
                -1,
                &signal_set(&[libc::SIGCHLD]),
                libc::SFD_CLOEXEC | libc::SFD_NONBLOCK,
            ) {
                -1 => return Err(io::Error::last_os_error()),
                fd => OwnedFd::from_raw_fd(fd),
            }
        };
        Ok(Self {
            children,
            timer,
            armed: Boot::NEVER,
        })
    }
}

impl Sleeper for OwnSleeper {
    fn sleep(&mut self, worker: PollFd<'_>, alarm: Boot) -> io::Result<Woken> {
        if std::mem::replace(&mut self.armed, alarm) != alarm {
            let zero = Timespec::default();
            let at = Timespec {
                tv_sec: (alarm.0 / 1_000_000) as _,
                tv_nsec: (alarm.0 % 1_000_000 * 1000) as _,
            };
            let timing = Itimerspec {
                it_interval: zero,
                it_value: if alarm == Boot::NEVER { zero } else { at },
            };
            timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &timing)?;
        }

        let fds = [
            worker,
            PollFd::new(&self.children, PollFlags::IN),
            PollFd::new(&self.timer, PollFlags::IN),
        ];
        let [from_worker, child_ended, _] = poll_all(fds, None)?;
        if child_ended {
            _ = rustix::io::read(&self.children, &mut [0; 128]);
        }
        Ok(Woken {
            from_worker,
            child_ended,
        })
    }
}
