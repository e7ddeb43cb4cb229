//! The folders that one attempt uses. They are emptied and used again, which costs less than making
//! new folders.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Instant;

use laneway_runtime::system::random_uid;

/// The folder in a worker's home that has all attempt folders.
pub const ATTEMPT_DIRS: &str = "berths";
const LEFTOVERS: &str = "leftovers";

#[derive(Clone)]
pub struct AttemptDir(PathBuf);

impl PartialEq for AttemptDir {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_os_str() == other.0.as_os_str()
    }
}

/// The attempt folders that were cleared a moment ago, and need no second look. An older folder may
/// have met a cleaner of `/tmp`.
#[derive(Default)]
pub struct ClearedDirs(Mutex<Vec<(AttemptDir, Instant)>>);

impl ClearedDirs {
    pub fn add(&self, attempt_dir: AttemptDir) {
        let mut all = self.0.lock().expect("no holder panics");
        all.retain(|(other, _)| *other != attempt_dir);
        all.push((attempt_dir, Instant::now()));
    }

    pub fn take(&self, attempt_dir: &AttemptDir) -> bool {
        let mut all = self.0.lock().expect("no holder panics");
        all.iter()
            .position(|(other, _)| other == attempt_dir)
            .is_some_and(|at| all.swap_remove(at).1.elapsed().as_millis() < 100)
    }
}

impl AttemptDir {
    pub fn new(home: &Path, number: u32) -> Self {
        Self(home.join(format!("{ATTEMPT_DIRS}/{number}")))
    }

    pub fn all(home: &Path) -> Vec<Self> {
        fs::read_dir(home.join(ATTEMPT_DIRS))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| Self(entry.path()))
            .collect()
    }

    /// Returns a file that is present while `scratch` is a worktree whose work may not be saved.
    pub fn worktree_note(&self) -> PathBuf {
        self.0.join("worktree.json")
    }

    /// Returns the folder in which a lane with no `dir` runs.
    pub fn scratch(&self) -> PathBuf {
        self.0.join("work")
    }

    pub fn checkpoint(&self) -> PathBuf {
        self.0.join("checkpoint")
    }

    pub fn result(&self) -> PathBuf {
        self.0.join("result.json")
    }

    /// Returns the folder for what only agents, isolated lanes and lanes in a repository need.
    pub fn extra(&self) -> PathBuf {
        self.0.join("extra")
    }

    /// Returns the folder for the temporary files of the worker's own git.
    pub fn git_scratch(&self) -> PathBuf {
        self.extra().join("git")
    }

    /// Returns the folder for the clean checkout in which a commit is verified.
    pub fn check(&self) -> PathBuf {
        self.extra().join("check")
    }

    pub fn temp_file(&self) -> io::Result<fs::File> {
        tempfile::tempfile_in(&self.0)
    }

    /// Leaves an empty `scratch` and an empty `checkpoint`, and nothing else.
    pub async fn clear(&self) -> io::Result<()> {
        let is_absent = |path: PathBuf| path.symlink_metadata().is_err();
        if is_empty(&self.scratch())
            && is_empty(&self.checkpoint())
            && is_absent(self.result())
            && is_absent(self.extra())
        {
            return Ok(());
        }

        let attempt_dir = self.clone();
        let rebuild = move || {
            if let Err(cause) = remove_tree(&attempt_dir.0) {
                attempt_dir.set_aside(&cause)?;
            }
            fs::create_dir_all(attempt_dir.scratch())?;
            fs::create_dir(attempt_dir.checkpoint())
        };
        tokio::task::spawn_blocking(rebuild).await?
    }

    /// Moves away what cannot be removed, such as the files that a container has made as root.
    fn set_aside(&self, cause: &io::Error) -> io::Result<()> {
        let home = self.0.ancestors().nth(2).unwrap_or(&self.0);
        let place = home.join(LEFTOVERS).join(random_uid());
        fs::create_dir_all(home.join(LEFTOVERS))?;
        fs::rename(&self.0, &place)?;
        tracing::warn!(
            "cannot remove all that a lane has left, which is now in {}: {cause}",
            place.display()
        );
        Ok(())
    }
}

pub fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none())
}

/// Removes as much as it can, also what a lane made read-only, and gives the first error.
///
/// Each folder is moved up into `root` before it is emptied. So no depth is too much, and a mount
/// point, which cannot be moved, is never entered.
pub fn remove_tree(root: &Path) -> io::Result<()> {
    match root.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Ok(found) if !found.is_dir() => return fs::remove_file(root),
        found => found?,
    };

    let unlock = |folder: &Path| _ = fs::set_permissions(folder, fs::Permissions::from_mode(0o700));
    let prefix = random_uid();
    let mut moved = 0;
    let mut folders = vec![root.to_owned()];
    let mut outcome = Ok(());
    unlock(root);

    while let Some(folder) = folders.pop() {
        let entries: Vec<_> = fs::read_dir(&folder)
            .into_iter()
            .flatten()
            .flatten()
            .collect();
        for entry in entries {
            let path = entry.path();
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                outcome = outcome.and(fs::remove_file(path));
                continue;
            }
            moved += 1;
            let above = root.join(format!("{prefix}-{moved}"));
            if entry
                .metadata()
                .is_ok_and(|found| found.permissions().mode() & 0o700 != 0o700)
            {
                unlock(&path);
            }
            match fs::rename(&path, &above) {
                Ok(()) => folders.push(above),
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        if folder != root {
            outcome = outcome.and(fs::remove_dir(folder));
        }
    }
    outcome.and_then(|()| fs::remove_dir(root))
}

/// Opens a plain file below `root` by a path with no link in it, so that an isolated lane cannot
/// pass off a file that it cannot read as its own.
pub fn open_within(root: &Path, relative: &Path) -> io::Result<fs::File> {
    use rustix::fs::{Mode, OFlags, openat};
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let step =
        |folder: fs::File, name| openat(folder, name, flags, Mode::empty()).map(fs::File::from);
    let file = relative.iter().try_fold(fs::File::open(root)?, step)?;
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(io::Error::other("it is not a plain file"))
    }
}
