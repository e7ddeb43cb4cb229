//! Starts a child with `clone`, in its cgroup or as the adopter of its lane's orphans.
//!
//! Until it executes, the child shares the watchdog's memory, since copying that would cost more
//! than the rest of a short lane. The watchdog runs on meanwhile. So the child allocates nothing
//! and touches only its own [`ChildArgs`]. It calls `rustix` where it can, because the `errno` of
//! the C library is shared too.

use std::ffi::{CStr, c_int, c_void};
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;

use rustix::fs::{Access, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, chdir, getpid, set_child_subreaper, setsid};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

use super::{ChildArgs, Words, execute, started};
use crate::watchdog::signals::signal_set;
use crate::watchdog::wire::Exit;

pub const STACK_BYTES: usize = 32 * 1024;

pub unsafe fn start(child_args: *mut ChildArgs) -> io::Result<Pid> {
    // SAFETY: the child runs on a stack of its own, which is aligned to 16 bytes and outlives it.
    let pid = unsafe {
        let stack = (*child_args).stack.as_mut_ptr_range().end;
        libc::clone(
            child,
            stack.cast(),
            libc::CLONE_VM | libc::SIGCHLD,
            child_args.cast(),
        )
    };
    started(pid)
}

/// Runs in the child. It returns, with the child's exit code, only if the program cannot start.
extern "C" fn child(child_args: *mut c_void) -> c_int {
    // SAFETY: the watchdog does not touch this memory until it has reaped the child.
    let child_args = unsafe { &mut *child_args.cast::<ChildArgs>() };

    let failure = if let Err(errno) = set_up(child_args) {
        Exit::NoProcess(errno.raw_os_error())
    } else if let Err(errno) = chdir(child_args.dir.as_c_str()) {
        Exit::NoFolder(errno.raw_os_error())
    } else {
        Exit::NoProgram(execute(child_args, execve))
    };

    // SAFETY: the child has its own copy of each descriptor, and closes none.
    let failures = unsafe { BorrowedFd::borrow_raw(child_args.failures) };
    _ = rustix::io::write(failures, &failure.encode(child_args.fence));
    127
}

/// Puts the child where the watchdog finds all that it starts, and gives it its streams.
fn set_up(child_args: &ChildArgs) -> Result<(), Errno> {
    // SAFETY: the child has its own copy of each descriptor, and closes none.
    let borrow = |descriptor| unsafe { BorrowedFd::borrow_raw(descriptor) };

    setsid()?;
    match child_args.cgroup_procs {
        Some(procs) => _ = rustix::io::write(borrow(procs), b"0")?,
        // The lane's orphans then stay under this process, and can be told from those of other
        // lanes.
        None => set_child_subreaper(Some(getpid()))?,
    }

    let [stdin, stdout, stderr] = child_args.streams.map(borrow);
    dup2_stdin(stdin)?;
    dup2_stdout(stdout)?;
    dup2_stderr(stderr)?;

    // SAFETY: the set is valid, so the call cannot fail and leaves `errno` alone.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, &signal_set(&[]), null_mut()) };
    Ok(())
}

/// Executes a program, or returns why it cannot. The search of `PATH` and the running of a script
/// with no `#!` line are decided without the shared `errno`, which only words a rarer failure.
fn execve(path: &CStr, argv: Words, envp: Words) -> i32 {
    if let Err(errno) = rustix::fs::access(path, Access::EXEC_OK) {
        return errno.raw_os_error();
    }

    // SAFETY: both lists hold strings, and end in null.
    unsafe { libc::execve(path.as_ptr(), argv, envp) };
    let errno = io::Error::last_os_error()
        .raw_os_error()
        .unwrap_or(libc::EINVAL);

    let mut start = [0; 4];
    let file = rustix::fs::open(
        path,
        OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
        Mode::empty(),
    );
    let is_read = file
        .and_then(|file| rustix::io::read(file, &mut start))
        .is_ok();
    if is_read && !start.starts_with(b"#!") && start != *b"\x7fELF" {
        libc::ENOEXEC
    } else {
        errno
    }
}
