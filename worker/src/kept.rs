//! Keeps the work that only this worker has. It goes to the blob store, and the copy that stays
//! here counts toward `--cache-size`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use laneway_model::ids::Fence;
use serde::{Deserialize, Serialize};

use crate::attempt_dir::{AttemptDir, remove_tree};
use crate::cache::LocalCache;
use crate::repo::{Git, lfs};
use crate::saved_branches::{SAVED, attempt_part};

/// These two are the entries in the tar file of saved branches.
pub const BUNDLE: &str = "work.bundle";
pub const LFS_FOLDER: &str = "lfs";
const FOLDERS_FOR: Duration = Duration::from_secs(30 * 86_400);
/// The times of files are coarser than the clock.
const SLACK: Duration = Duration::from_millis(50);

pub(crate) struct Kept {
    /// This folder has a [`LocalCopy`] for each attempt whose branches the blob store has too.
    notes: PathBuf,
    /// This folder has the workspaces that could not be uploaded. They are the only copy, so only
    /// their age removes them.
    folders: PathBuf,
    /// When each running attempt in a repository began.
    running: Mutex<BTreeMap<Fence, SystemTime>>,
}

/// This is stored as JSON, so fields are only ever added.
#[derive(Serialize, Deserialize)]
struct LocalCopy {
    clone: PathBuf,
    branches: Vec<String>,
}

/// The saved branches of one attempt, packed for the blob store.
pub(crate) struct Packed {
    pub tar: File,
    copy: LocalCopy,
}

impl Packed {
    /// Packs all saved branches of the attempt to which `branch` belongs.
    pub async fn new(clone: &Path, branch: &str, attempt_dir: &AttemptDir) -> Result<Self> {
        let git = Git::bare(clone);
        let stem = format!(
            "refs/heads/{SAVED}{}",
            attempt_part(branch).context("its branch is no saved branch")?
        );
        let branches = git
            .lines(&[
                "for-each-ref",
                "--format=%(refname)",
                &stem,
                &format!("{stem}-*"),
            ])
            .await?;

        // A person may delete the saved branches on the remote, so the bundle does not count on
        // them.
        let on_remote = [
            "--not",
            "--exclude=refs/remotes/origin/laneway*/saved/*",
            "--glob=refs/remotes/origin/*",
        ];
        let range: Vec<&str> = branches
            .iter()
            .map(String::as_str)
            .chain(on_remote)
            .collect();

        let folder = git.temp_dir()?;
        let bundle = folder.path().join(BUNDLE);
        git.run(
            &[
                &["bundle", "create", "--quiet", &bundle.to_string_lossy()],
                &range[..],
            ]
            .concat(),
        )
        .await?;
        lfs::copy_out(clone, &range, &folder.path().join(LFS_FOLDER)).await?;
        let mut tar = tar::Builder::new(attempt_dir.temp_file()?);
        let pack = move || {
            tar.append_dir_all(".", folder.path())
                .and_then(|()| tar.into_inner())
        };
        Ok(Self {
            tar: tokio::task::spawn_blocking(pack).await??,
            copy: LocalCopy {
                clone: clone.into(),
                branches,
            },
        })
    }
}

impl Kept {
    pub fn new(home: &Path, state_dir: &Path) -> Self {
        Self {
            notes: home.join("saved"),
            folders: state_dir.join("kept"),
            running: Mutex::default(),
        }
    }

    fn running(&self) -> std::sync::MutexGuard<'_, BTreeMap<Fence, SystemTime>> {
        self.running.lock().expect("no holder panics")
    }

    pub fn begin(&self, fence: Fence) {
        self.running().insert(fence, SystemTime::now());
    }

    pub fn end(&self, fence: Fence) {
        self.running().remove(&fence);
    }

    /// Moves a workspace out of its attempt's folder, and returns its new place.
    pub fn keep_folder(&self, workspace: &Path, name: &str) -> Result<PathBuf> {
        for old in fs::read_dir(&self.folders).into_iter().flatten().flatten() {
            let age = old
                .metadata()
                .and_then(|found| found.modified())
                .ok()
                .and_then(|at| at.elapsed().ok());
            if age > Some(FOLDERS_FOR) {
                _ = remove_tree(&old.path());
            }
        }
        let folder = self.folders.join(name);
        fs::create_dir_all(&folder)?;
        fs::rename(workspace, folder.join("work"))?;
        Ok(folder.join("work"))
    }

    /// Notes that the blob store has these branches now. An empty entry of their size stands for
    /// them in the cache.
    pub fn note_copy(
        &self,
        Packed { mut tar, copy }: Packed,
        name: &str,
        cache: &LocalCache,
    ) -> Result<()> {
        fs::create_dir_all(&self.notes)?;
        fs::write(self.notes.join(name), serde_json::to_vec(&copy)?)?;
        let entry = cache.draft()?;
        entry
            .as_file()
            .set_len(tar.seek(std::io::SeekFrom::End(0))?)?;
        // A copy that is larger than the whole cache gets no entry, and so goes at once.
        _ = cache.keep(&entry_of(name), entry);
        Ok(())
    }

    /// Removes the branches whose entries the cache has let go.
    pub async fn drop_evicted(&self, cache: &LocalCache) -> Result<()> {
        for note in fs::read_dir(&self.notes).into_iter().flatten().flatten() {
            // Git writes no object that the clone has, and only sets its time. So a running lane
            // may count on any object that is newer than its start.
            let unused_before = self
                .running()
                .values()
                .min()
                .map_or(SystemTime::now() + SLACK, |start| *start - SLACK);
            let is_old = |path: &Path| {
                fs::metadata(path)
                    .and_then(|it| it.modified())
                    .is_ok_and(|at| at < unused_before)
            };
            if cache.has(&entry_of(&note.file_name().to_string_lossy())) || !is_old(&note.path()) {
                continue;
            }
            let stored = fs::read(note.path())?;
            fs::remove_file(note.path())?;
            let LocalCopy { clone, branches } =
                serde_json::from_slice(&stored).context("its note is damaged")?;

            let git = Git::bare(&clone);
            let mut tips = Vec::new();
            for branch in &branches {
                tips.extend(git.find(branch).await?);
                git.run(&["update-ref", "-d", branch]).await?;
            }
            for object in only_reached_from(&git, &tips).await? {
                let path = clone.join("objects").join(&object[..2]).join(&object[2..]);
                if is_old(&path) {
                    fs::remove_file(path)?;
                }
            }
        }
        Ok(())
    }
}

/// Returns the objects that only these tips reach. `rev-list --not` leaves out only what the
/// nearest commits have, so its list is checked against all that the clone names.
async fn only_reached_from(git: &Git, tips: &[String]) -> Result<Vec<String>> {
    let list = ["rev-list", "--objects", "--no-object-names"];
    let tips: Vec<&str> = tips.iter().map(String::as_str).collect();
    if tips.is_empty() {
        return Ok(Vec::new());
    }

    let mut objects: std::collections::BTreeSet<String> = git
        .lines(&[&list[..], &tips, &["--not", "--all"]].concat())
        .await?
        .into_iter()
        .collect();
    let named = std::io::BufReader::new(git.spool(&[&list[..], &["--all"]].concat(), &[]).await?);
    for object in std::io::BufRead::lines(named) {
        objects.remove(&object?);
    }
    Ok(objects.into_iter().collect())
}

fn entry_of(name: &str) -> blake3::Hash {
    blake3::hash(format!("saved work {name}").as_bytes())
}
