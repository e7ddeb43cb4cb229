//! How the watchdog sleeps until its worker speaks, a child ends, or an alarm is due.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use laneway_model::time::Boot;
use laneway_runtime::clock;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::signals::{pipe_for_children, with_sigchld};

/// The timeout of `poll` leaves out a suspend, so this is how late an alarm can be after one.
const LONGEST_SLEEP: Duration = Duration::from_millis(50);

pub struct Woken {
    pub from_worker: bool,
    pub child_ended: bool,
}

pub trait Sleeper {
    /// Sleeps until the worker speaks, a child ends or the alarm is due. It may wake early.
    fn sleep(&mut self, worker: PollFd<'_>, alarm: Boot) -> io::Result<Woken>;
}

/// Polls these descriptors, and returns which have more to say than that they can be written to.
pub fn poll_all<const N: usize>(
    mut fds: [PollFd<'_>; N],
    timeout: Option<&Timespec>,
) -> io::Result<[bool; N]> {
    match poll(&mut fds, timeout) {
        Ok(_) | Err(Errno::INTR) => {
            Ok(fds.map(|fd| !fd.revents().difference(PollFlags::OUT).is_empty()))
        }
        Err(error) => Err(error.into()),
    }
}

/// Sleeps by means that POSIX alone has.
pub struct PollSleeper {
    children: OwnedFd,
}

impl PollSleeper {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            children: pipe_for_children()?,
        })
    }
}

impl Sleeper for PollSleeper {
    fn sleep(&mut self, worker: PollFd<'_>, alarm: Boot) -> io::Result<Woken> {
        let timeout = Timespec {
            tv_sec: 0,
            tv_nsec: (alarm - clock::boot())
                .min(LONGEST_SLEEP)
                .subsec_nanos()
                .into(),
        };
        let fds = [worker, PollFd::new(&self.children, PollFlags::IN)];
        let [from_worker, child_ended] =
            with_sigchld(|| poll_all(fds, (alarm != Boot::NEVER).then_some(&timeout)))?;
        if child_ended {
            _ = rustix::io::read(&self.children, &mut [0; 128]);
        }
        Ok(Woken {
            from_worker,
            child_ended,
        })
    }
}
