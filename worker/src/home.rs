//! A worker's own folder. One process holds it at a time, and it is what lets a restarted worker pick up the pieces.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use laneway_shared::ids::random_uid;
use laneway_shared::lease::spool::{self, Spooled};
use laneway_shared::state_dir::{make_private, replace_file, try_lock};

/// Past this size the spool is written afresh, with only what is still held.
const SPOOL_BYTES: usize = 1 << 20;

pub struct Home {
    pub(crate) path: PathBuf,
    /// The watchdog holds it too, so it is free only once the lanes are dead.
    pub(crate) lock: File,
    pub id: String,
    pub(crate) incarnation: u64,
}

impl Home {
    pub fn lock_file(folder: &Path) -> PathBuf {
        folder.join("lock")
    }

    /// `None` while another worker, or a watchdog that is cleaning up after one, holds the folder.
    pub fn try_take(folder: &Path) -> Result<Option<Self>> {
        make_private(folder)?;
        let context = || format!("cannot use the folder {}", folder.display());
        let lock = match try_lock(&Self::lock_file(folder)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            other => other.with_context(context)?,
        };
        // A worker that has finished may have removed the folder just as it was locked.
        let Some(lock) = lock.filter(|lock| lock.metadata().is_ok_and(|file| file.nlink() > 0)) else {
            return Ok(None);
        };
        let identity = folder.join("identity");
        let known = fs::read_to_string(&identity).unwrap_or_default();
        let inode = lock.metadata().with_context(context)?.ino().to_string();
        let (id, incarnation) = match known.split_whitespace().collect::<Vec<_>>()[..] {
            [id, count, was, ..] if was == inode => (id.to_owned(), count.parse::<u64>().unwrap_or(0) + 1),
            _ => {
                keep_only_results(folder).with_context(context)?;
                (random_uid(), 1)
            }
        };
        replace_file(&identity, format!("{id} {incarnation} {inode}\n").as_bytes()).with_context(context)?;
        Ok(Some(Self { path: folder.into(), lock, id, incarnation }))
    }

    /// For the worker of a `run`, once its batch is over.
    pub async fn remove(self) -> Result<()> {
        for berth in crate::berth::Berth::all(&self.path) {
            crate::workspace::rescue(&berth).await;
        }
        crate::berth::remove_tree(&self.path).with_context(|| format!("cannot remove {}", self.path.display()))
    }
}

/// The lock of a folder that was copied proves nothing about the original's lanes, which may still be running.
/// So a copy starts as a new worker.
fn keep_only_results(folder: &Path) -> io::Result<()> {
    let path = folder.join("spool");
    let Ok(content) = fs::read(&path) else { return Ok(()) };
    replace_file(&path, &spool::compact(spool::replay(&content).values().filter(|held| held.report.is_some())))
}

/// The file that holds accepted grants and unacknowledged results.
pub struct SpoolFile {
    path: PathBuf,
    file: File,
    size: usize,
    unsynced: bool,
    /// The last entry was not written whole.
    failed: bool,
}

impl SpoolFile {
    /// Also gives what it holds.
    pub fn open(home: &Home) -> Result<(Self, Vec<u8>)> {
        let path = home.path.join("spool");
        let open =
            || -> io::Result<_> { Ok((File::options().append(true).create(true).open(&path)?, fs::read(&path)?)) };
        let (file, content) = open().with_context(|| format!("cannot use {}", path.display()))?;
        Ok((Self { path, file, size: content.len(), unsynced: false, failed: false }, content))
    }

    /// Once this returns, the entry outlives the process. If it fails, the result is still sent from memory.
    pub fn append(&mut self, entry: &[u8]) {
        let written = self.file.write_all(entry);
        self.failed =
            written.inspect_err(|error| tracing::warn!("cannot write {}: {error}", self.path.display())).is_err();
        self.size += entry.len();
        self.unsynced = true;
    }

    /// Resolves to whether the last entry has reached the disk.
    pub fn synced(&self) -> impl Future<Output = bool> + use<> {
        let file = self.file.try_clone().ok().filter(|_| !self.failed);
        let sync = tokio::task::spawn_blocking(|| file.is_some_and(|file| file.sync_data().is_ok()));
        async { sync.await.unwrap_or(false) }
    }

    /// Most results are acknowledged sooner than a sync would finish. This makes the rest outlive the machine too.
    pub fn tend<'a>(&mut self, held: impl Iterator<Item = &'a Spooled>) {
        let held: Vec<&Spooled> = held.collect();
        if self.size > SPOOL_BYTES {
            self.size = 0;
            let rewritten = replace_file(&self.path, &spool::compact(held));
            match rewritten.and(File::options().append(true).open(&self.path).map(|file| self.file = file)) {
                Ok(()) => self.unsynced = false,
                Err(error) => tracing::warn!("cannot rewrite {}: {error}", self.path.display()),
            }
        } else if held.iter().any(|spooled| spooled.report.is_some()) && std::mem::take(&mut self.unsynced) {
            let file = self.file.try_clone();
            tokio::task::spawn_blocking(move || file?.sync_data());
        }
    }
}
