//! A cgroup (version 2) for each lane, where the worker may make them. No process can leave one by forking.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::Pid;

/// Where this worker's cgroups would go: below its own, so that its limits hold for them too.
pub fn place_for(home_id: &str) -> Option<PathBuf> {
    if super::system::tracks_by_sessions() || std::env::var_os("LANEWAY_CGROUPS").is_some_and(|value| value == "off") {
        return None;
    }
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let mut places = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].into_iter().map(|root| Path::new(root).join(own));
    Some(places.find(|own| own.join("cgroup.controllers").exists())?.join(format!("laneway-{home_id}")))
}

/// Kills all that is in a cgroup and below it, and removes them.
pub fn destroy(path: &Path) {
    if fs::write(path.join("cgroup.kill"), "1").is_ok() {
        let deadline = Instant::now() + Duration::from_secs(5);
        while !remove(path) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

fn remove(path: &Path) -> bool {
    below(path).iter().rev().for_each(|group| _ = fs::remove_dir(group));
    !path.exists()
}

/// The cgroup and those that a lane made inside it, each before its children.
fn below(path: &Path) -> Vec<PathBuf> {
    let mut groups = vec![path.to_owned()];
    let mut next = 0;
    while let Some(group) = groups.get(next) {
        let entries = fs::read_dir(group).into_iter().flatten().flatten();
        groups.extend(
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
        );
        next += 1;
    }
    groups
}

pub struct Cgroups {
    base: PathBuf,
    /// Making and removing a cgroup costs more than starting a process, so empty ones are used again.
    idle: Vec<Cgroup>,
    made: u64,
}

impl Cgroups {
    /// `None` if this user may not make cgroups, or the kernel is older than 5.14.
    pub fn create(base: PathBuf) -> Option<Self> {
        fs::create_dir(&base).ok()?;
        Some(Self { base, idle: Vec::new(), made: 0 }).filter(|cgroups| cgroups.base.join("cgroup.kill").exists())
    }

    pub fn take(&mut self) -> io::Result<Cgroup> {
        if let Some(idle) = self.idle.pop() {
            return Ok(idle);
        }
        self.made += 1;
        let path = self.base.join(self.made.to_string());
        fs::create_dir(&path)?;
        Ok(Cgroup { folder: File::open(&path)?, events: File::open(path.join("cgroup.events"))?, path, spent: false })
    }

    pub fn give_back(&mut self, cgroup: Cgroup) {
        if cgroup.spent { _ = remove(&cgroup.path) } else { self.idle.push(cgroup) }
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        if !remove(&self.base) {
            destroy(&self.base);
        }
    }
}

pub struct Cgroup {
    path: PathBuf,
    folder: File,
    events: File,
    /// It was frozen or killed, and a new process must not meet either.
    spent: bool,
}

impl Cgroup {
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.folder.as_fd()
    }

    pub fn is_empty(&self) -> bool {
        let mut text = [0; 11];
        !(self.events.read_exact_at(&mut text, 0).is_ok() && text == *b"populated 1")
    }

    pub fn members(&self) -> Vec<Pid> {
        below(&self.path).iter().flat_map(|group| super::processes::pids_in(&group.join("cgroup.procs"))).collect()
    }

    pub fn freeze(&mut self, frozen: bool) -> io::Result<()> {
        self.spent = true;
        fs::write(self.path.join("cgroup.freeze"), if frozen { "1" } else { "0" })
    }

    pub fn kill(&mut self) -> io::Result<()> {
        self.spent = true;
        fs::write(self.path.join("cgroup.kill"), "1")
    }
}
