//! Finds and signals a lane's processes, for when there is no cgroup.

use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait};

use super::system::{all, children, environment};

/// A live process, as the system lists it.
#[derive(Clone, Copy)]
pub struct Process {
    pub pid: Pid,
    pub parent: i32,
    pub session: i32,
    /// When the process began, in the system's own unit. It tells a process from a later process
    /// with the same id.
    pub birth: u64,
}

impl Process {
    pub fn is(&self, other: &Self) -> bool {
        (self.pid, self.birth) == (other.pid, other.birth)
    }
}

pub fn parse(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok().filter(|pid| *pid > 0)?)
}

pub fn pids_in(file: &std::path::Path) -> Vec<Pid> {
    std::fs::read_to_string(file)
        .unwrap_or_default()
        .split_whitespace()
        .filter_map(parse)
        .collect()
}

/// Returns these processes and their descendants, each before its children.
pub fn family(mut found: Vec<Pid>) -> Vec<Pid> {
    let mut next = 0;
    while let Some(&pid) = found.get(next) {
        found.extend(
            children(pid)
                .into_iter()
                .filter(|child| !found.contains(child))
                .collect::<Vec<_>>(),
        );
        next += 1;
    }
    found
}

/// Signals these processes. Returns true if any took the signal.
pub fn signal(pids: impl IntoIterator<Item = Pid>, signal: Signal) -> bool {
    pids.into_iter()
        .filter(|&pid| kill_process(pid, signal).is_ok())
        .count()
        > 0
}

/// Stops all processes that `find` returns, also those forked meanwhile, and returns its last
/// answer.
pub fn stop(mut find: impl FnMut() -> Vec<Pid>) -> Vec<Pid> {
    let mut stopped = Vec::new();
    for _ in 0..100 {
        let found = find();
        if found.iter().all(|pid| stopped.contains(pid)) {
            break;
        }
        signal(found.iter().copied(), Signal::STOP);
        stopped = found;
    }
    stopped
}

/// Kills the processes that `find` returns, and returns true if there were any. `find` lists each
/// before its children. The children die first, since the kernel wakes a stopped process group that
/// loses its parent.
pub fn kill(find: impl FnMut() -> Vec<Pid>) -> bool {
    signal(stop(find).into_iter().rev(), Signal::KILL)
}

pub fn kill_family(roots: &[Pid]) -> bool {
    kill(|| family(roots.to_vec()))
}

/// Kills and reaps everything below this process. Orphans are among them only if it adopts them.
pub fn kill_descendants() {
    let deadline = Instant::now() + Duration::from_secs(5);
    while kill_family(&children(getpid())) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
    }
}

/// True if the process has all these entries in its environment.
pub fn is_marked(pid: Pid, entries: &[impl AsRef<[u8]>]) -> bool {
    let environment = environment(pid);
    entries.iter().all(|entry| {
        environment
            .split(|&byte| byte == 0)
            .any(|other| other == entry.as_ref())
    })
}

/// Kills the processes that have this entry in their environment, and their descendants. Returns
/// true if there were any.
pub fn kill_marked(entry: &[u8]) -> bool {
    kill_family(
        &all()
            .filter(|&pid| pid != getpid() && is_marked(pid, &[entry]))
            .collect::<Vec<_>>(),
    )
}
