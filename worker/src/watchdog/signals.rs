//! Sets up the watchdog's own signals.

use std::io;
use std::os::fd::{BorrowedFd, IntoRawFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicI32, Ordering};

/// Signals that are meant for the worker, or for the terminal's job. The watchdog ends only when
/// its worker has.
const IGNORED: [i32; 7] = [
    libc::SIGTERM,
    libc::SIGINT,
    libc::SIGHUP,
    libc::SIGQUIT,
    libc::SIGPIPE,
    libc::SIGTSTP,
    libc::SIGTTOU,
];

pub fn signal_set(signals: &[i32]) -> libc::sigset_t {
    // SAFETY: a sigset_t is plain bits, and these calls only write to it.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        signals
            .iter()
            .for_each(|&signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

/// Blocks the signals that must not end the watchdog, and SIGCHLD.
pub fn take_over_signals() {
    let signals = [&IGNORED[..], &[libc::SIGCHLD]].concat();
    // SAFETY: the set is valid.
    unsafe {
        libc::sigprocmask(libc::SIG_BLOCK, &signal_set(&signals), null_mut());
        // What is ignored here would stay ignored in every lane.
        signals
            .iter()
            .for_each(|&signal| _ = libc::signal(signal, libc::SIG_DFL));
    }
}

/// Makes a pipe of which neither end blocks, and which no lane inherits.
pub fn quiet_pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    rustix::io::ioctl_fionbio(&reader, true)?;
    rustix::io::ioctl_fionbio(&writer, true)?;
    Ok((reader.into(), writer.into()))
}

/// Makes a pipe that becomes readable when a child has ended. That happens only inside
/// [`with_sigchld`].
pub fn pipe_for_children() -> io::Result<OwnedFd> {
    static WRITER: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn ring(_: i32) {
        // SAFETY: it is set before this handler is, and never closed.
        _ = rustix::io::write(
            unsafe { BorrowedFd::borrow_raw(WRITER.load(Ordering::Relaxed)) },
            &[0],
        );
    }
    let (reader, writer) = quiet_pipe()?;
    WRITER.store(writer.into_raw_fd(), Ordering::Relaxed);
    // SAFETY: the handler only writes to a pipe.
    unsafe {
        libc::signal(
            libc::SIGCHLD,
            ring as extern "C" fn(i32) as libc::sighandler_t,
        )
    };
    Ok(reader)
}

/// Lets SIGCHLD in for this call alone, so that the signal interrupts no other call.
pub fn with_sigchld<T>(call: impl FnOnce() -> T) -> T {
    // SAFETY: the set is valid.
    let mask = |how| unsafe { libc::sigprocmask(how, &signal_set(&[libc::SIGCHLD]), null_mut()) };
    mask(libc::SIG_UNBLOCK);
    let result = call();
    mask(libc::SIG_BLOCK);
    result
}
