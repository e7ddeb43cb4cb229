//! A worker's own folder. One process holds it at a time, and it lets a restarted worker take over
//! what its predecessor left.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use laneway_model::lease::spool;
use laneway_runtime::state_dir::{make_private, replace_file, try_lock};
use laneway_runtime::system::random_uid;

pub struct Home {
    pub(crate) path: PathBuf,
    /// The watchdog holds this lock too, so it is free only once the lanes are dead.
    pub(crate) lock: File,
    pub id: String,
    pub(crate) incarnation: u64,
}

impl Home {
    pub fn lock_file(folder: &Path) -> PathBuf {
        folder.join("lock")
    }

    /// Returns `None` while another worker holds the folder, or a watchdog that is cleaning up
    /// after its worker.
    pub fn try_take(folder: &Path) -> Result<Option<Self>> {
        make_private(folder)?;
        let context = || format!("cannot use the folder {}", folder.display());
        let lock = match try_lock(&Self::lock_file(folder)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            other => other.with_context(context)?,
        };

        // A worker that has finished may have removed the folder just as it was locked.
        let Some(lock) = lock.filter(|lock| lock.metadata().is_ok_and(|file| file.nlink() > 0))
        else {
            return Ok(None);
        };

        let identity = folder.join("identity");
        let known = fs::read_to_string(&identity).unwrap_or_default();
        let inode = lock.metadata().with_context(context)?.ino().to_string();
        let (id, incarnation) = match known.split_whitespace().collect::<Vec<_>>()[..] {
            [id, count, was, ..] if was == inode => {
                (id.to_owned(), count.parse::<u64>().unwrap_or(0) + 1)
            }
            _ => {
                keep_only_results(folder).with_context(context)?;
                (random_uid(), 1)
            }
        };

        replace_file(
            &identity,
            format!("{id} {incarnation} {inode}\n").as_bytes(),
        )
        .with_context(context)?;
        Ok(Some(Self {
            path: folder.into(),
            lock,
            id,
            incarnation,
        }))
    }

    /// Removes the folder of a `run`'s worker, once its batch is over.
    pub async fn remove(self) -> Result<()> {
        for attempt_dir in crate::attempt_dir::AttemptDir::all(&self.path) {
            crate::workspace::rescue(&attempt_dir).await;
        }
        crate::attempt_dir::remove_tree(&self.path)
            .with_context(|| format!("cannot remove {}", self.path.display()))
    }
}

/// Drops the unfinished attempts from the spool of a folder that was copied. Its lock proves
/// nothing about the original's lanes, which may still be running, so a copy starts as a new
/// worker.
fn keep_only_results(folder: &Path) -> io::Result<()> {
    let path = folder.join("spool");
    let Ok(content) = fs::read(&path) else {
        return Ok(());
    };
    replace_file(
        &path,
        &spool::compact(
            spool::replay(&content)
                .values()
                .filter(|held| held.report.is_some()),
        ),
    )
}
