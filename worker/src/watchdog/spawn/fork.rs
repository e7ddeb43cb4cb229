//! Starts a child with `fork`, by POSIX alone.

use std::io;
use std::ptr::null_mut;

use rustix::process::Pid;

use super::{Cradle, execute, started};
use crate::watchdog::signals::signal_set;
use crate::watchdog::wire::{EXIT_BYTES, Exit};

pub unsafe fn start(cradle: *mut Cradle) -> io::Result<Pid> {
    // SAFETY: this process has one thread, and the child has a copy of the cradle to itself.
    match unsafe { libc::fork() } {
        // SAFETY: as above.
        0 => child(unsafe { &mut *cradle }),
        pid => started(pid),
    }
}

fn child(cradle: &mut Cradle) -> ! {
    let errno = || io::Error::last_os_error().raw_os_error().unwrap_or(libc::EINVAL);
    // SAFETY: the cradle's pointers lead to strings and lists that end in null.
    unsafe {
        libc::setsid();
        for (to, from) in (0..).zip(cradle.streams) {
            libc::dup2(from, to);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &signal_set(&[]), null_mut());
        let failure = match libc::chdir(cradle.dir.as_ptr()) {
            0 => Exit::NoProgram(execute(cradle, |path, argv, envp| {
                libc::execve(path.as_ptr(), argv, envp);
                errno()
            })),
            _ => Exit::NoFolder(errno()),
        };
        libc::write(cradle.failures, failure.encode(cradle.fence).as_ptr().cast(), EXIT_BYTES);
        libc::_exit(127)
    }
}
