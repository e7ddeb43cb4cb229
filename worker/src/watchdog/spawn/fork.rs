//! Starts a child with `fork`, by POSIX alone.

use std::io;
use std::ptr::null_mut;

use rustix::process::Pid;

use super::{ChildArgs, execute, started};
use crate::watchdog::signals::signal_set;
use crate::watchdog::wire::{EXIT_BYTES, Exit};

pub unsafe fn start(child_args: *mut ChildArgs) -> io::Result<Pid> {
    // SAFETY: this process has one thread, and the child has a copy of its arguments to itself.
    match unsafe { libc::fork() } {
        // SAFETY: as above.
        0 => child(unsafe { &mut *child_args }),
        pid => started(pid),
    }
}

fn child(child_args: &mut ChildArgs) -> ! {
    let errno = || {
        io::Error::last_os_error()
            .raw_os_error()
            .unwrap_or(libc::EINVAL)
    };
    // SAFETY: the pointers in the arguments lead to strings and lists that end in null.
    unsafe {
        libc::setsid();
        for (to, from) in (0..).zip(child_args.streams) {
            libc::dup2(from, to);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &signal_set(&[]), null_mut());
        let failure = match libc::chdir(child_args.dir.as_ptr()) {
            0 => Exit::NoProgram(execute(child_args, |path, argv, envp| {
                libc::execve(path.as_ptr(), argv, envp);
                errno()
            })),
            _ => Exit::NoFolder(errno()),
        };
        libc::write(
            child_args.failures,
            failure.encode(child_args.fence).as_ptr().cast(),
            EXIT_BYTES,
        );
        libc::_exit(127)
    }
}
