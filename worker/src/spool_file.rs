//! The file in a worker's folder that holds accepted grants and unacknowledged results.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use laneway_model::lease::spool::{self, Spooled};
use laneway_runtime::state_dir::replace_file;

use crate::home::Home;

/// Past this size the spool is written afresh, with only what is still held.
const SPOOL_BYTES: usize = 1 << 20;

pub struct SpoolFile {
    path: PathBuf,
    file: File,
    size: usize,
    unsynced: bool,
    /// True if an entry was not written whole, so that the file has to be written afresh.
    failed: bool,
}

impl SpoolFile {
    /// Opens the spool, and also returns what it holds.
    pub fn open(home: &Home) -> Result<(Self, Vec<u8>)> {
        let path = home.path.join("spool");
        let open = || -> io::Result<_> {
            Ok((
                File::options().append(true).create(true).open(&path)?,
                fs::read(&path)?,
            ))
        };
        let (file, content) = open().with_context(|| format!("cannot use {}", path.display()))?;
        Ok((
            Self {
                path,
                file,
                size: content.len(),
                unsynced: false,
                failed: false,
            },
            content,
        ))
    }

    /// Appends an entry, which then outlives the process. If the write fails, the result is still
    /// sent from memory.
    pub fn append(&mut self, entry: &[u8]) {
        if !self.failed
            && let Err(error) = self.file.write_all(entry)
        {
            tracing::warn!("cannot write {}: {error}", self.path.display());
            self.failed = true;
        }
        self.size += entry.len();
        self.unsynced = true;
    }

    /// Resolves to whether the last entry has reached the disk.
    pub fn synced(&self) -> impl Future<Output = bool> + use<> {
        let file = if self.failed {
            None
        } else {
            self.file.try_clone().ok()
        };
        let sync =
            tokio::task::spawn_blocking(|| file.is_some_and(|file| file.sync_data().is_ok()));
        async { sync.await.unwrap_or(false) }
    }

    /// Rewrites or syncs the file as needed. Most results are acknowledged sooner than a sync would
    /// finish, and this makes the others outlive the machine too.
    pub fn tend<'a>(&mut self, held: impl Iterator<Item = &'a Spooled>) {
        let held: Vec<&Spooled> = held.collect();
        if self.size > SPOOL_BYTES || self.failed {
            self.size = 0;
            let rewritten = replace_file(&self.path, &spool::compact(held));
            match rewritten.and(
                File::options()
                    .append(true)
                    .open(&self.path)
                    .map(|file| self.file = file),
            ) {
                Ok(()) => {
                    self.unsynced = false;
                    self.failed = false;
                }
                Err(_) if self.failed => {}
                Err(error) => tracing::warn!("cannot rewrite {}: {error}", self.path.display()),
            }
        } else if held.iter().any(|spooled| spooled.report.is_some())
            && std::mem::take(&mut self.unsynced)
        {
            let file = self.file.try_clone();
            tokio::task::spawn_blocking(move || file?.sync_data());
        }
    }
}
