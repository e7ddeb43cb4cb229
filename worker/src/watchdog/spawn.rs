//! Starts a lane's first process.
//!
//! Until it executes, the child shares the watchdog's memory, since copying that would cost more than the rest of a
//! short lane. The watchdog does not wait for it, so a child that hangs on a dead mount holds up no lease. The child
//! therefore touches only its own [`Cradle`], and makes its system calls without the C library, whose `errno` is shared.

use std::collections::HashMap;
use std::ffi::{CString, OsStr, c_char, c_int, c_long, c_void};
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null;

use rustix::process::Pid;

use super::wire::{EXIT_BYTES, Exit, Launch};

const CLONE_INTO_CGROUP: u64 = 1 << 33;
const STACK_BYTES: usize = 32 * 1024;

pub struct Spawner {
    /// The watchdog's environment, with the length of each `NAME=`.
    inherited: Vec<(CString, usize)>,
    stdin: OwnedFd,
    /// A child that cannot exec says why here.
    failures: OwnedFd,
    /// Each belongs to its child until that is reaped.
    cradles: HashMap<Pid, *mut Cradle>,
}

/// All that a child needs. Its pointers lead into its own strings, and into the spawner's environment.
struct Cradle {
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    stack: Box<[MaybeUninit<u128>]>,
    fence: u64,
    streams: [RawFd; 3],
    failures: RawFd,
    adopts_orphans: bool,
    dir: CString,
    /// Where the program may be.
    places: Vec<CString>,
    /// A shell comes first, for a script that names no interpreter.
    argv: Vec<*const c_char>,
    envp: Vec<*const c_char>,
    _strings: [Vec<CString>; 2],
}

impl Spawner {
    pub fn new(failures: OwnedFd) -> io::Result<Self> {
        let entry = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()).ok()?, name.len() + 1))
        };
        let inherited = std::env::vars_os().filter_map(entry).collect();
        Ok(Self { inherited, stdin: File::open("/dev/null")?.into(), failures, cradles: HashMap::new() })
    }

    /// Starts the lane in a session of its own, and in `cgroup` from its first instruction.
    pub fn spawn(
        &mut self,
        launch: &Launch,
        output: BorrowedFd<'_>,
        cgroup: Option<BorrowedFd<'_>>,
    ) -> io::Result<Pid> {
        let argv = launch.argv.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;
        let env = launch.env.iter().map(|entry| CString::new(&entry[..])).collect::<Result<Vec<_>, _>>()?;
        let path = |bytes| Some(Path::new(OsStr::from_bytes(bytes))).filter(|_| !bytes.is_empty());
        let (stdin, stderr) =
            (path(&launch.stdin).map(File::open).transpose()?, path(&launch.stderr).map(File::create).transpose()?);
        let is_named =
            |name: &[u8]| launch.env.iter().any(|own| own.starts_with(name) || own[..] == name[..name.len() - 1]);
        let kept =
            self.inherited.iter().filter(|(entry, name)| !is_named(&entry.as_bytes()[..*name])).map(|(entry, _)| entry);
        let all: Vec<&CString> = kept.chain(env.iter().filter(|entry| entry.as_bytes().contains(&b'='))).collect();
        let or = |file: &Option<File>, usual: RawFd| file.as_ref().map_or(usual, File::as_raw_fd);
        let cradle = Box::into_raw(Box::new(Cradle {
            stack: Box::new_uninit_slice(STACK_BYTES / 16),
            fence: launch.fence,
            streams: [or(&stdin, self.stdin.as_raw_fd()), output.as_raw_fd(), or(&stderr, output.as_raw_fd())],
            failures: self.failures.as_raw_fd(),
            adopts_orphans: cgroup.is_none(),
            dir: CString::new(&launch.dir[..])?,
            places: places(argv.first().ok_or(io::ErrorKind::InvalidInput)?, &all),
            argv: [c"/bin/sh".as_ptr()]
                .into_iter()
                .chain(argv.iter().map(|word| word.as_ptr()))
                .chain([null()])
                .collect(),
            envp: all.iter().map(|entry| entry.as_ptr()).chain([null()]).collect(),
            _strings: [argv, env],
        }));
        // SAFETY: the cradle is whole, and nothing here touches it again until its child is reaped, or if there is none.
        unsafe {
            let started = start(cradle, cgroup);
            match started {
                Ok(pid) => _ = self.cradles.insert(pid, cradle),
                Err(_) => drop(Box::from_raw(cradle)),
            }
            started
        }
    }

    pub fn reaped(&mut self, pid: Pid) {
        if let Some(cradle) = self.cradles.remove(&pid) {
            // SAFETY: it came from a box, and its child is gone.
            drop(unsafe { Box::from_raw(cradle) });
        }
    }
}

/// It is the lane's own `PATH` that is searched.
fn places(program: &CString, env: &[&CString]) -> Vec<CString> {
    if program.as_bytes().contains(&b'/') {
        return vec![program.clone()];
    }
    let path = env.iter().find_map(|entry| entry.as_bytes().strip_prefix(b"PATH=")).unwrap_or(b"/bin:/usr/bin");
    let place = |folder: &[u8]| {
        CString::new([if folder.is_empty() { b"." } else { folder }, b"/", program.as_bytes()].concat()).ok()
    };
    path.split(|byte| *byte == b':').filter_map(place).collect()
}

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
            0 => Exit::NoProgram(execute(cradle)),
            errno => Exit::NoFolder(errno),
        };
        let words = failure.encode(cradle.fence);
        call(libc::SYS_write, [cradle.failures as usize, words.as_ptr() as usize, EXIT_BYTES, 0]);
        call(libc::SYS_exit, [127, 0, 0, 0])
    }
}

/// As `execvp` does. It returns only with an `errno`.
unsafe fn execute(cradle: &mut Cradle) -> i32 {
    let (mut failure, envp) = (libc::ENOENT, cradle.envp.as_ptr() as usize);
    for place in &cradle.places {
        // SAFETY: as in the caller.
        match unsafe { call(libc::SYS_execve, [place.as_ptr() as usize, cradle.argv[1..].as_ptr() as usize, envp, 0]) }
        {
            libc::ENOENT | libc::ENOTDIR | libc::ESTALE | libc::ENODEV | libc::ETIMEDOUT => {}
            libc::EACCES => failure = libc::EACCES,
            libc::ENOEXEC => {
                cradle.argv[1] = place.as_ptr();
                // SAFETY: as in the caller.
                return unsafe {
                    call(libc::SYS_execve, [cradle.argv[0] as usize, cradle.argv.as_ptr() as usize, envp, 0])
                };
            }
            errno => return errno,
        }
    }
    failure
}

fn started(pid: c_long, error: impl FnOnce() -> io::Error) -> io::Result<Pid> {
    Some(pid as i32).filter(|pid| *pid > 0).and_then(Pid::from_raw).ok_or_else(error)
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
unsafe fn start(cradle: *mut Cradle, cgroup: Option<BorrowedFd<'_>>) -> io::Result<Pid> {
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
unsafe fn start(cradle: *mut Cradle, cgroup: Option<BorrowedFd<'_>>) -> io::Result<Pid> {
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
