//! A copy of an index, against which git finds every edit and reads no other file.
//!
//! Git compares file times in whole seconds. So it reads again each file that was written in the
//! same second as the index, which may be all of a fresh checkout, and it does so in every command.
//! Here the exact times pick out those to read.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use tempfile::TempDir;

use super::LocalRepo;
use super::git::{Git, records};
use super::staging::as_path;
use super::trees::{Entry, GitPath, put_in_index, split_record};
use crate::attempt_dir::open_within;

/// Seconds and nanoseconds, by the file system's clock.
pub type FileTime = (i64, i64);

pub struct IndexCopy {
    git: Git,
    folder: TempDir,
    /// The paths that are in conflict.
    pub unmerged: Vec<GitPath>,
    /// The paths that point at a commit of another repository.
    pub pointers: Vec<GitPath>,
}

impl IndexCopy {
    /// Returns a git for one command on this index. Git gives the index a new time whenever it
    /// writes it, so call this anew each time.
    pub fn git(&self) -> Result<&Git> {
        let index = open_within(self.folder.path(), Path::new("index"))?;
        index.set_modified(SystemTime::now() + Duration::from_secs(86_400))?;
        Ok(&self.git)
    }
}

impl LocalRepo {
    pub(super) fn open_index(&self) -> Option<File> {
        self.admin_within()
            .ok()
            .and_then(|(root, admin)| open_within(root, &admin.join("index")).ok())
    }

    /// Copies `index`, or with none makes an index of `start`. The copy forgets which files git was
    /// told to take for unchanged.
    pub(super) async fn index_for_edits(
        &self,
        index: Option<File>,
        start: &str,
    ) -> Result<IndexCopy> {
        let (git, folder) = self.git().with_temp_index()?;
        match index {
            Some(index) => copy(index, &folder.path().join("index"))?,
            None => _ = git.run(&["read-tree", start]).await?,
        }

        let git = git
            .set("core.checkStat=default")
            .set("core.ignoreStat=false");
        let listed = git.feed(&["ls-files", "-z", "--stage", "-v"], &[]).await?;
        let indexed = folder.path().join("index").metadata()?.mtime();
        let mut copy = IndexCopy {
            git,
            folder,
            unmerged: Vec::new(),
            pointers: Vec::new(),
        };

        let root = self.path.clone();
        let checked_out = self.checked_out;
        let sort = move || {
            let mut doubtful = Vec::new();
            for (tag, record) in
                records(&listed).filter_map(|record| record.split_first_chunk::<2>())
            {
                let Some(([mode, id, stage], path)) = split_record(record) else {
                    continue;
                };
                let entry = Entry {
                    mode: mode.into(),
                    id: id.into(),
                };
                if stage != "0" {
                    copy.unmerged.push(path.into());
                } else if entry.is_submodule() {
                    copy.pointers.push(path.into());
                } else {
                    let is_doubtful = match root.join(as_path(path)).symlink_metadata() {
                        Ok(file) => {
                            tag != b"H "
                                || (file.mtime() >= indexed
                                    && (file.ctime(), file.ctime_nsec()) >= checked_out)
                        }
                        // A file that a sparse checkout leaves out is not deleted.
                        Err(_) => tag == b"h ",
                    };
                    doubtful.extend(is_doubtful.then(|| (path.into(), Some(entry))));
                }
            }
            copy.unmerged.dedup();
            (copy, doubtful)
        };

        let (copy, doubtful) = tokio::task::spawn_blocking(sort).await?;
        // An entry that is set anew has no times, so git reads its file.
        if !doubtful.is_empty() {
            put_in_index(copy.git()?, &doubtful, start).await?;
        }
        Ok(copy)
    }
}

/// Copies an index with its own time, since git trusts a file's size and time only if the index is
/// younger.
pub(super) fn copy(mut index: File, to: &Path) -> io::Result<()> {
    let mut copy = File::create_new(to)?;
    io::copy(&mut index, &mut copy)?;
    copy.set_modified(index.metadata()?.modified()?)
}
