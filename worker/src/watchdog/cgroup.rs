//! Gives each lane a cgroup (version 2), where the worker may make them. No process can leave its
//! cgroup by forking.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::Pid;

/// Returns where this worker's cgroups would go. That is below its own cgroup, so that its limits
/// hold for them too.
pub fn place_for(home_id: &str) -> Option<PathBuf> {
    if super::system::tracks_by_sessions()
        || std::env::var_os("LANEWAY_CGROUPS").is_some_and(|value| value == "off")
    {
        return None;
    }
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let mut places = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"]
        .into_iter()
        .map(|root| Path::new(root).join(own));
    Some(
        places
            .find(|own| own.join("cgroup.controllers").exists())?
            .join(format!("laneway-{home_id}")),
    )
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
    below(path)
        .iter()
        .rev()
        .for_each(|group| _ = fs::remove_dir(group));
    !path.exists()
}

/// Returns the cgroup and those that a lane made inside it, each before its children.
fn below(path: &Path) -> Vec<PathBuf> {
    let mut groups = vec![path.to_owned()];
    let mut next = 0;
    while let Some(group) = groups.get(next) {
        let entries = fs::read_dir(group).into_iter().flatten().flatten();
        groups.extend(
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
        next += 1;
    }
    groups
}

pub struct Cgroups {
    base: PathBuf,
    /// Making and removing a cgroup costs more than starting a process, so empty cgroups are used
    /// again.
    idle: Vec<Cgroup>,
    made: u64,
}

impl Cgroups {
    /// Returns `None` if this user may not make cgroups or move processes into them, or if the
    /// kernel is older than 5.14.
    pub fn create(base: PathBuf) -> Option<Self> {
        fs::create_dir(&base).ok()?;
        let cgroups = Self {
            base,
            idle: Vec::new(),
            made: 0,
        };

        // A move needs the right to write the list of the cgroup that holds both ends of it.
        let may_move = File::options()
            .write(true)
            .open(cgroups.base.with_file_name("cgroup.procs"))
            .is_ok();
        let takes_processes =
            fs::read(cgroups.base.join("cgroup.type")).is_ok_and(|kind| kind == b"domain\n");
        (may_move && takes_processes && cgroups.base.join("cgroup.kill").exists())
            .then_some(cgroups)
    }

    pub fn take(&mut self) -> io::Result<Cgroup> {
        if let Some(idle) = self.idle.pop() {
            return Ok(idle);
        }
        self.made += 1;
        let path = self.base.join(self.made.to_string());
        fs::create_dir(&path)?;
        let procs = File::options()
            .write(true)
            .open(path.join("cgroup.procs"))?;
        Ok(Cgroup {
            procs,
            events: File::open(path.join("cgroup.events"))?,
            path,
            spent: false,
        })
    }

    pub fn give_back(&mut self, cgroup: Cgroup) {
        if cgroup.spent {
            _ = remove(&cgroup.path)
        } else {
            self.idle.push(cgroup)
        }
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
    procs: File,
    events: File,
    /// True if the cgroup was frozen or killed. It is then not used again, since a new process must
    /// meet neither.
    spent: bool,
}

impl Cgroup {
    /// Returns `cgroup.procs`, to which a process writes `0` to join.
    pub fn procs(&self) -> BorrowedFd<'_> {
        self.procs.as_fd()
    }

    pub fn is_empty(&self) -> bool {
        let mut text = [0; 11];
        !(self.events.read_exact_at(&mut text, 0).is_ok() && text == *b"populated 1")
    }

    pub fn members(&self) -> Vec<Pid> {
        below(&self.path)
            .iter()
            .flat_map(|group| super::processes::pids_in(&group.join("cgroup.procs")))
            .collect()
    }

    pub fn freeze(&mut self, frozen: bool) -> io::Result<()> {
        self.spent = true;
        fs::write(
            self.path.join("cgroup.freeze"),
            if frozen { "1" } else { "0" },
        )
    }

    pub fn kill(&mut self) -> io::Result<()> {
        self.spent = true;
        fs::write(self.path.join("cgroup.kill"), "1")
    }
}
