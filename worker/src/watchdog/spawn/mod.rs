//! Starts a lane's first process.
//!
//! The watchdog does not wait for it to execute, so a child that hangs on a dead mount holds up no
//! lease.

mod fork;
#[cfg(target_os = "linux")]
mod linux;

use std::collections::HashMap;
use std::ffi::{CStr, CString, OsStr, c_char};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::null;

#[cfg(not(target_os = "linux"))]
use fork::start as native_start;
#[cfg(target_os = "linux")]
use linux::start as native_start;
use rustix::process::Pid;

use super::wire::Launch;

/// Runs a script that names no interpreter.
const SHELL: &CStr = c"/bin/sh";

/// A list of strings that ends in null.
type Words = *const *const c_char;

type Start = unsafe fn(*mut ChildArgs) -> io::Result<Pid>;

pub struct Spawner {
    start: Start,
    /// The watchdog's environment, with the length of each `NAME=`.
    inherited: Vec<(CString, usize)>,
    stdin: OwnedFd,
    /// A child that cannot execute its program writes the cause to this pipe.
    failures: OwnedFd,
    /// The arguments of each child, which belong to that child until it is reaped.
    children: HashMap<Pid, *mut ChildArgs>,
}

/// All that a child needs. The pointers lead into this struct's own strings, and into the spawner's
/// environment.
struct ChildArgs {
    #[cfg(target_os = "linux")]
    stack: Box<[std::mem::MaybeUninit<u128>]>,
    fence: u64,
    streams: [RawFd; 3],
    failures: RawFd,
    /// The `cgroup.procs` of the cgroup that the child joins.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    cgroup_procs: Option<RawFd>,
    dir: CString,
    /// The paths at which the program may be.
    places: Vec<CString>,
    /// A shell comes first, for a script that names no interpreter.
    argv: Vec<*const c_char>,
    envp: Vec<*const c_char>,
    _strings: [Vec<CString>; 2],
}

impl Spawner {
    /// A `portable` spawner uses nothing that only Linux has.
    pub fn new(failures: OwnedFd, portable: bool) -> io::Result<Self> {
        let start: Start = if portable { fork::start } else { native_start };
        let entry = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((
                CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()).ok()?,
                name.len() + 1,
            ))
        };
        let inherited = std::env::vars_os().filter_map(entry).collect();
        Ok(Self {
            start,
            inherited,
            stdin: File::open("/dev/null")?.into(),
            failures,
            children: HashMap::new(),
        })
    }

    /// Starts the lane in a session of its own. The child joins its cgroup before it executes.
    pub fn spawn(
        &mut self,
        launch: &Launch,
        output: BorrowedFd<'_>,
        cgroup_procs: Option<BorrowedFd<'_>>,
    ) -> io::Result<Pid> {
        let argv = launch
            .argv
            .iter()
            .map(|word| CString::new(word.as_bytes()))
            .collect::<Result<Vec<_>, _>>()?;
        let env = launch
            .env
            .iter()
            .map(|entry| CString::new(&entry[..]))
            .collect::<Result<Vec<_>, _>>()?;
        let path =
            |bytes: &[u8]| (!bytes.is_empty()).then(|| PathBuf::from(OsStr::from_bytes(bytes)));
        let stdin = path(&launch.stdin).map(File::open).transpose()?;
        let stderr = path(&launch.stderr).map(File::create).transpose()?;
        let is_named = |name: &[u8]| {
            launch
                .env
                .iter()
                .any(|own| own.starts_with(name) || own[..] == name[..name.len() - 1])
        };
        let kept = self
            .inherited
            .iter()
            .filter(|(entry, name)| !is_named(&entry.as_bytes()[..*name]))
            .map(|(entry, _)| entry);

        let all: Vec<&CString> = kept
            .chain(env.iter().filter(|entry| entry.as_bytes().contains(&b'=')))
            .collect();
        let or = |file: &Option<File>, usual: RawFd| file.as_ref().map_or(usual, File::as_raw_fd);
        let child_args = Box::into_raw(Box::new(ChildArgs {
            #[cfg(target_os = "linux")]
            stack: Box::new_uninit_slice(linux::STACK_BYTES / 16),
            fence: launch.fence,
            streams: [
                or(&stdin, self.stdin.as_raw_fd()),
                output.as_raw_fd(),
                or(&stderr, output.as_raw_fd()),
            ],
            failures: self.failures.as_raw_fd(),
            cgroup_procs: cgroup_procs.map(|procs| procs.as_raw_fd()),
            dir: CString::new(&launch.dir[..])?,
            places: places(argv.first().ok_or(io::ErrorKind::InvalidInput)?, &all),
            argv: [SHELL.as_ptr()]
                .into_iter()
                .chain(argv.iter().map(|word| word.as_ptr()))
                .chain([null()])
                .collect(),
            envp: all
                .iter()
                .map(|entry| entry.as_ptr())
                .chain([null()])
                .collect(),
            _strings: [argv, env],
        }));

        // SAFETY: the arguments are whole, and nothing here touches them again until their child is
        // reaped, unless there is no child.
        unsafe {
            let started = (self.start)(child_args);
            match started {
                Ok(pid) => _ = self.children.insert(pid, child_args),
                Err(_) => drop(Box::from_raw(child_args)),
            }
            started
        }
    }

    pub fn reaped(&mut self, pid: Pid) {
        if let Some(child_args) = self.children.remove(&pid) {
            // SAFETY: the pointer came from a box, and its child is gone.
            drop(unsafe { Box::from_raw(child_args) });
        }
    }
}

/// Returns the paths at which a program may be. It is the lane's own `PATH` that is searched.
fn places(program: &CString, env: &[&CString]) -> Vec<CString> {
    if program.as_bytes().contains(&b'/') {
        return vec![program.clone()];
    }
    let path = env
        .iter()
        .find_map(|entry| entry.as_bytes().strip_prefix(b"PATH="))
        .unwrap_or(b"/bin:/usr/bin");
    let place = |folder: &[u8]| {
        CString::new(
            [
                if folder.is_empty() { b"." } else { folder },
                b"/",
                program.as_bytes(),
            ]
            .concat(),
        )
        .ok()
    };
    path.split(|byte| *byte == b':').filter_map(place).collect()
}

/// Executes the program as `execvp` does, by an `execve` that returns its `errno`. It returns only
/// on failure, with that `errno`.
fn execute(child_args: &mut ChildArgs, execve: impl Fn(&CStr, Words, Words) -> i32) -> i32 {
    let mut failure = libc::ENOENT;
    let envp = child_args.envp.as_ptr();
    for place in &child_args.places {
        match execve(place, child_args.argv[1..].as_ptr(), envp) {
            libc::ENOENT | libc::ENOTDIR | libc::ESTALE | libc::ENODEV | libc::ETIMEDOUT => {}
            libc::EACCES => failure = libc::EACCES,
            libc::ENOEXEC => {
                child_args.argv[1] = place.as_ptr();
                return execve(SHELL, child_args.argv.as_ptr(), envp);
            }
            errno => return errno,
        }
    }
    failure
}

/// Reads the result of `fork` or `clone` in the parent.
fn started(pid: libc::pid_t) -> io::Result<Pid> {
    Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)
}
