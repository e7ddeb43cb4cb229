//! Finds and signals a lane's processes through `/proc`, for when there is no cgroup.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait};

pub fn pids_in(file: &Path) -> Vec<Pid> {
    fs::read_to_string(file).unwrap_or_default().split_whitespace().filter_map(parse).collect()
}

fn parse(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok().filter(|pid| *pid > 0)?)
}

fn all() -> impl Iterator<Item = Pid> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| parse(entry.file_name().to_str()?))
}

pub fn children(parent: Pid) -> Vec<Pid> {
    static LISTED: LazyLock<bool> = LazyLock::new(|| Path::new("/proc/thread-self/children").exists());
    if *LISTED {
        let threads = fs::read_dir(format!("/proc/{}/task", parent.as_raw_nonzero())).into_iter().flatten().flatten();
        return threads.flat_map(|thread| pids_in(&thread.path().join("children"))).collect();
    }
    let parent_of = |pid: Pid| {
        let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
        parse(String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(1)?)
    };
    all().filter(|&pid| parent_of(pid) == Some(parent)).collect()
}

/// These and their descendants, each before its children.
pub fn family(mut found: Vec<Pid>) -> Vec<Pid> {
    let mut next = 0;
    while let Some(&pid) = found.get(next) {
        found.extend(children(pid).into_iter().filter(|child| !found.contains(child)).collect::<Vec<_>>());
        next += 1;
    }
    found
}

/// True if any took the signal.
pub fn signal(pids: impl IntoIterator<Item = Pid>, signal: Signal) -> bool {
    pids.into_iter().filter(|&pid| kill_process(pid, signal).is_ok()).count() > 0
}

/// Stops these and their descendants, also those forked meanwhile. Gives them all, each before its children.
pub fn stop_family(roots: &[Pid]) -> Vec<Pid> {
    let mut stopped = Vec::new();
    for _ in 0..100 {
        let found = family(roots.to_vec());
        if found.iter().all(|pid| stopped.contains(pid)) {
            break;
        }
        signal(found.iter().copied(), Signal::STOP);
        stopped = found;
    }
    stopped
}

/// Children die first: the kernel wakes a stopped process group that loses its parent.
pub fn kill_family(roots: &[Pid]) -> bool {
    signal(stop_family(roots).into_iter().rev(), Signal::KILL)
}

/// Kills and reaps everything below this process, which must be a subreaper.
pub fn kill_descendants() {
    let deadline = Instant::now() + Duration::from_secs(5);
    while kill_family(&children(getpid())) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
    }
}

/// Kills the processes that have this entry in their environment, and their descendants. True if there were any.
pub fn kill_marked(entry: &[u8]) -> bool {
    let has_mark = |pid: &Pid| {
        let environment = fs::read(format!("/proc/{}/environ", pid.as_raw_nonzero())).unwrap_or_default();
        *pid != getpid() && environment.split(|&byte| byte == 0).any(|other| other == entry)
    };
    kill_family(&all().filter(has_mark).collect::<Vec<_>>())
}
