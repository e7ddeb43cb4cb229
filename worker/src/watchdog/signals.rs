//! The watchdog's own signals.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::null_mut;

/// Signals that are meant for the worker, or for the terminal's job. The watchdog ends only when its worker has.
const UNHEEDED: [i32; 7] =
    [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT, libc::SIGPIPE, libc::SIGTSTP, libc::SIGTTOU];

fn signal_set(signals: &[i32]) -> libc::sigset_t {
    // SAFETY: a sigset_t is plain bits, and these calls only write to it.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        signals.iter().for_each(|&signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

/// Blocks the signals that must not end the watchdog, and gives a descriptor that is readable when a child has ended.
pub fn take_over_signals() -> io::Result<OwnedFd> {
    let blocked = signal_set(&[&UNHEEDED[..], &[libc::SIGCHLD]].concat());
    // SAFETY: the sets are valid, and a descriptor that signalfd returns is ours alone.
    unsafe {
        libc::sigprocmask(libc::SIG_BLOCK, &blocked, null_mut());
        // What is ignored here would stay ignored in every lane.
        UNHEEDED.iter().chain(&[libc::SIGCHLD]).for_each(|&signal| _ = libc::signal(signal, libc::SIG_DFL));
        match libc::signalfd(-1, &signal_set(&[libc::SIGCHLD]), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
            -1 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd)),
        }
    }
}
