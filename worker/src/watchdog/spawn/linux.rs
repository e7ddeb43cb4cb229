//! Starts a child with `clone`, in its cgroup or as the adopter of its lane's orphans.
//!
//! Until it executes, the child shares the watchdog's memory, since copying that would cost more than the rest of a
//! short lane. The child therefore touches only its own [`Cradle`], and makes its system calls without the C library,
//! whose `errno` is shared.

use std::ffi::{c_int, c_long, c_void};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::process::Pid;

use super::{Cradle, execute, started};
use crate::watchdog::wire::{EXIT_BYTES, Exit};

const CLONE_INTO_CGROUP: u64 = 1 << 33;
#[cfg(target_arch = "x86_64")]
pub const STACK_BYTES: usize = 32 * 1024;

/// The child's whole life before its program.
extern "C" fn child(cradle: *mut c_void) -> c_int {
    // SAFETY: the cradle is this process's alone. Its pointers lead to strings and lists that end in null.
    unsafe {
        let cradle = &mut *cradle.cast::<Cradle>();
        call(libc::SYS_setsid, [0; 4]);
        if cradle.adopts_orphans {
            // What the lane orphans then stays under it, and can be told from other lanes' processes.
            call(libc::SYS_prctl, [libc::PR_SET_CHILD_SUBREAPER as usize, 1, 0, 0]);
        }
        for (to, from) in cradle.streams.into_iter().enumerate() {
            call(libc::SYS_dup3, [from as usize, to, 0, 0]);
        }
        let no_signals = 0u64;
        call(libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as usize, &raw const no_signals as usize, 0, 8]);
        let failure = match call(libc::SYS_chdir, [cradle.dir.as_ptr() as usize, 0, 0, 0]) {
            0 => Exit::NoProgram(execute(cradle, |path, argv, envp| {
                call(libc::SYS_execve, [path as usize, argv as usize, envp as usize, 0])
            })),
            errno => Exit::NoFolder(errno),
        };
        let words = failure.encode(cradle.fence);
        call(libc::SYS_write, [cradle.failures as usize, words.as_ptr() as usize, EXIT_BYTES, 0]);
        call(libc::SYS_exit, [127, 0, 0, 0])
    }
}

/// Moving a process into a cgroup afterwards takes milliseconds. These are the fields of `clone_args`.
fn clone_args(flags: u64, stack: [usize; 2], cgroup: BorrowedFd<'_>) -> [u64; 11] {
    [
        flags | CLONE_INTO_CGROUP,
        0,
        0,
        0,
        libc::SIGCHLD as u64,
        stack[0] as u64,
        stack[1] as u64,
        0,
        0,
        0,
        cgroup.as_raw_fd() as u64,
    ]
}

/// A system call's `errno`, or 0.
#[cfg(target_arch = "x86_64")]
unsafe fn call(number: c_long, [a, b, c, d]: [usize; 4]) -> i32 {
    let result: c_long;
    // SAFETY: this is the kernel's convention, and the caller answers for the arguments.
    unsafe {
        std::arch::asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") 0,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    -result.min(0) as i32
}

#[cfg(target_arch = "x86_64")]
pub unsafe fn start(cradle: *mut Cradle, cgroup: Option<BorrowedFd<'_>>) -> io::Result<Pid> {
    // SAFETY: the child runs on the cradle's stack, which is aligned to 16 bytes, and never returns.
    unsafe {
        let stack = (*cradle).stack.as_mut_ptr_range();
        let Some(cgroup) = cgroup else {
            let pid = libc::clone(child, stack.end.cast(), libc::CLONE_VM | libc::SIGCHLD, cradle.cast());
            return started(pid.into(), io::Error::last_os_error);
        };
        let (args, result) = (clone_args(libc::CLONE_VM as u64, [stack.start as usize, STACK_BYTES], cgroup), &mut 0);
        // The C library has no wrapper for clone3, and Rust code cannot go on once its stack is changed.
        std::arch::asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, r12",
            "call r13",
            "ud2",
            "2:",
            inlateout("rax") libc::SYS_clone3 => *result,
            in("rdi") args.as_ptr(), in("rsi") size_of_val(&args), in("r12") cradle, in("r13") child as extern "C" fn(_) -> _,
            lateout("rcx") _, lateout("r11") _,
        );
        started(*result, || io::Error::from_raw_os_error(-*result as i32))
    }
}

/// Elsewhere the child gets a copy of the memory, `errno` with it.
#[cfg(not(target_arch = "x86_64"))]
unsafe fn call(number: c_long, [a, b, c, d]: [usize; 4]) -> i32 {
    // SAFETY: the caller answers for the arguments.
    let failed = unsafe { libc::syscall(number, a, b, c, d, 0) } < 0;
    if failed { io::Error::last_os_error().raw_os_error().unwrap_or(0) } else { 0 }
}

#[cfg(not(target_arch = "x86_64"))]
pub unsafe fn start(cradle: *mut Cradle, cgroup: Option<BorrowedFd<'_>>) -> io::Result<Pid> {
    // SAFETY: this is a fork, in a process with one thread.
    let pid = unsafe {
        match cgroup.map(|cgroup| clone_args(0, [0; 2], cgroup)) {
            Some(args) => libc::syscall(libc::SYS_clone3, args.as_ptr(), size_of_val(&args)),
            None => libc::fork().into(),
        }
    };
    if pid == 0 {
        child(cradle.cast());
    }
    started(pid, io::Error::last_os_error)
}
