//! The system calls that have no safe wrapper. The watchdog has one thread, which is what makes its forks sound.

use std::ffi::{CString, OsStr, c_char};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};

use rustix::process::Pid;

use super::wire::{Exit, Launch};

/// Signals that are meant for the worker, or for the terminal's job. The watchdog ends only when its worker has.
const UNHEEDED: [i32; 7] =
    [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT, libc::SIGPIPE, libc::SIGTSTP, libc::SIGTTOU];
const CLONE_INTO_CGROUP: u64 = 1 << 33;

unsafe extern "C" {
    static mut environ: *const *const c_char;
}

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

pub struct Spawner {
    /// The watchdog's environment, with the length of each `NAME=`.
    inherited: Vec<(CString, usize)>,
    stdin: OwnedFd,
    /// A child that cannot exec says why here. The watchdog does not wait to hear it.
    failures: OwnedFd,
}

impl Spawner {
    pub fn new(failures: OwnedFd) -> io::Result<Self> {
        let entry = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()).ok()?, name.len() + 1))
        };
        let inherited = std::env::vars_os().filter_map(entry).collect();
        Ok(Self { inherited, stdin: File::open("/dev/null")?.into(), failures })
    }

    /// Starts the lane in a session of its own, and in `cgroup` from its first instruction.
    pub fn spawn(&self, launch: &Launch, output: BorrowedFd<'_>, cgroup: Option<BorrowedFd<'_>>) -> io::Result<Pid> {
        let argv = launch.argv.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;
        let env = launch.env.iter().map(|entry| CString::new(&entry[..])).collect::<Result<Vec<_>, _>>()?;
        let dir = CString::new(&launch.dir[..])?;
        let path = |bytes| Some(Path::new(OsStr::from_bytes(bytes))).filter(|_| !bytes.is_empty());
        let (stdin, stderr) =
            (path(&launch.stdin).map(File::open).transpose()?, path(&launch.stderr).map(File::create).transpose()?);
        let program = argv.first().ok_or(io::ErrorKind::InvalidInput)?;
        let is_named =
            |name: &[u8]| launch.env.iter().any(|own| own.starts_with(name) || own[..] == name[..name.len() - 1]);
        let kept = self.inherited.iter().filter(|(entry, name)| !is_named(&entry.as_bytes()[..*name]));
        let set = env.iter().filter(|entry| entry.as_bytes().contains(&b'='));
        let envp: Vec<_> =
            kept.map(|(entry, _)| entry).chain(set).map(|entry| entry.as_ptr()).chain([null()]).collect();
        let argp: Vec<_> = argv.iter().map(|word| word.as_ptr()).chain([null()]).collect();
        if let Some(pid) = fork(cgroup)? {
            return Ok(pid);
        }
        let errno = || io::Error::last_os_error().raw_os_error().unwrap_or(0);
        // SAFETY: this is the only thread of a copy of the watchdog. All pointers lead to strings and lists that
        // end in null and outlive these calls, and the block ends in exec or _exit.
        unsafe {
            libc::setsid();
            if cgroup.is_none() {
                // What the lane orphans then stays under it, and can be told from other lanes' processes.
                libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0);
            }
            libc::dup2(stdin.as_ref().map_or(self.stdin.as_raw_fd(), File::as_raw_fd), 0);
            libc::dup2(output.as_raw_fd(), 1);
            libc::dup2(stderr.as_ref().map_or(output.as_raw_fd(), File::as_raw_fd), 2);
            libc::sigprocmask(libc::SIG_SETMASK, &signal_set(&[]), null_mut());
            let failure = if libc::chdir(dir.as_ptr()) == 0 {
                // So that the lane's own PATH is the one searched.
                environ = envp.as_ptr();
                libc::execvp(program.as_ptr(), argp.as_ptr());
                Exit::NoProgram(errno())
            } else {
                Exit::NoFolder(errno())
            };
            _ = rustix::io::write(&self.failures, &failure.encode(launch.fence));
            libc::_exit(127)
        }
    }
}

/// `None` in the child.
fn fork(cgroup: Option<BorrowedFd<'_>>) -> io::Result<Option<Pid>> {
    // SAFETY: with no CLONE_VM the child gets its own copy of memory, as with fork, and no other thread holds a lock.
    let pid = unsafe {
        match cgroup {
            None => libc::fork(),
            // Moving a process into a cgroup afterwards takes milliseconds. These are the fields of `clone_args`.
            Some(cgroup) => {
                let args = [CLONE_INTO_CGROUP, 0, 0, 0, libc::SIGCHLD as u64, 0, 0, 0, 0, 0, cgroup.as_raw_fd() as u64];
                libc::syscall(libc::SYS_clone3, args.as_ptr(), size_of_val(&args)) as i32
            }
        }
    };
    if pid < 0 { Err(io::Error::last_os_error()) } else { Ok(Pid::from_raw(pid)) }
}
