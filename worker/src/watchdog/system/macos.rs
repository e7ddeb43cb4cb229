//! What the watchdog needs of macOS.

use std::io;
use std::ptr::null_mut;

use rustix::net::{RecvFlags, SendFlags};
use rustix::process::{Pid, getsid};

use super::processes::Process;
pub use super::wake::PollSleeper as OwnSleeper;

/// No flag is needed, since the worker ignores SIGPIPE and the watchdog blocks it.
pub const NO_SIGNAL: SendFlags = SendFlags::empty();
pub const CLOSE_ON_EXEC: RecvFlags = RecvFlags::empty();

/// These two values are from `sys/proc_info.h`.
const PROC_ALL_PIDS: u32 = 1;
const PROC_PPID_ONLY: u32 = 6;

pub fn tracks_by_sessions() -> bool {
    true
}

/// Always fails, since every orphan goes to launchd.
pub fn adopt_orphans() -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

fn list(kind: u32, of: u32) -> impl Iterator<Item = Pid> {
    let mut pids = vec![0i32; 2048];
    loop {
        let room = size_of_val(&pids[..]);
        // SAFETY: the call writes at most `room` bytes, and says how many.
        let filled = unsafe { libc::proc_listpids(kind, of, pids.as_mut_ptr().cast(), room as i32) }
            .max(0) as usize;
        if filled < room {
            pids.truncate(filled / size_of::<i32>());
            return pids
                .into_iter()
                .filter(|pid| *pid > 0)
                .filter_map(Pid::from_raw);
        }
        pids.resize(pids.len() * 2, 0);
    }
}

pub fn all() -> impl Iterator<Item = Pid> {
    list(PROC_ALL_PIDS, 0)
}

pub fn children(parent: Pid) -> Vec<Pid> {
    list(PROC_PPID_ONLY, parent.as_raw_pid() as u32).collect()
}

/// Returns `None` for a process that is gone, and also for another user's process.
pub fn describe(pid: Pid) -> Option<Process> {
    let size = size_of::<libc::proc_bsdinfo>() as i32;
    // SAFETY: the struct is plain numbers, and the call writes at most `size` bytes to it.
    let (filled, info) = unsafe {
        let mut info: libc::proc_bsdinfo = std::mem::zeroed();
        (
            libc::proc_pidinfo(
                pid.as_raw_pid(),
                libc::PROC_PIDTBSDINFO,
                0,
                (&raw mut info).cast(),
                size,
            ),
            info,
        )
    };
    if filled != size || info.pbi_status == libc::SZOMB {
        return None;
    }
    let birth = info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec;
    Some(Process {
        pid,
        parent: info.pbi_ppid as i32,
        session: getsid(Some(pid)).ok()?.as_raw_pid(),
        birth,
    })
}

/// Returns a process's environment, in which each entry ends in a null. It is empty for Apple's own
/// programs, such as `/bin/sh`, since the kernel hides theirs.
pub fn environment(pid: Pid) -> Vec<u8> {
    let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid.as_raw_pid()];
    // SAFETY: it only reads a limit.
    let mut size = unsafe { libc::sysconf(libc::_SC_ARG_MAX) }.max(0) as usize;
    let mut bytes = vec![0u8; size];

    // SAFETY: the call writes at most `size` bytes, and puts their count there.
    let failed = unsafe {
        libc::sysctl(
            name.as_mut_ptr(),
            3,
            bytes.as_mut_ptr().cast(),
            &mut size,
            null_mut(),
            0,
        )
    } != 0;
    if failed {
        return Vec::new();
    }

    // The bytes are the count of arguments, the program's path, nulls for padding, the arguments,
    // and the environment.
    let Some((count, rest)) = bytes.get(..size).and_then(<[u8]>::split_first_chunk) else {
        return Vec::new();
    };

    let words = rest
        .split_inclusive(|&byte| byte == 0)
        .skip(1)
        .skip_while(|word| *word == [0]);
    words
        .skip(u32::from_ne_bytes(*count) as usize)
        .flatten()
        .copied()
        .collect()
}
