//! Carries the `LANEWAY_CHECKPOINT` folder from one attempt to the next, as a tar file in the blob
//! store.

use std::fs::{self, File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use laneway_model::limits::CHECKPOINT_BYTES;
use laneway_model::text::clip;
use laneway_proto::{AttemptRef, CheckpointPiece};
use laneway_runtime::client::Fleet;
use rustix::fs::Access;
use tokio::task::spawn_blocking;

use crate::attempt_dir::{AttemptDir, is_empty, open_within};
use crate::bulk::Bulk;
use crate::transfer;

/// These are two of the folders in an agent's checkpoint.
pub const CONVERSATION: &str = "conversation";
pub const WORKSPACE: &str = "work";

pub struct Checkpoint {
    attempt_dir: AttemptDir,
    attempt: AttemptRef,
    bulk: Bulk,
    /// The fingerprint of the folder as the leader has it. An empty folder has none.
    saved: Option<u64>,
    /// The fingerprint of the folder as the attempt got it.
    restored: Option<u64>,
}

impl Checkpoint {
    pub fn new(attempt_dir: AttemptDir, attempt: AttemptRef, bulk: Bulk) -> Self {
        Self {
            attempt_dir,
            attempt,
            bulk,
            saved: None,
            restored: None,
        }
    }

    /// Downloads the lane's last checkpoint. Safe to cancel.
    pub async fn fetch(&mut self) -> Result<File> {
        let attempt_dir = &self.attempt_dir;
        let attempt = &self.attempt;
        let fetch = |mut leader: Fleet| async move {
            transfer::receive(
                leader.get_checkpoint(attempt.clone()).await?.into_inner(),
                attempt_dir.temp_file(),
            )
            .await
        };
        self.bulk
            .call(fetch)
            .await
            .map_err(|status| anyhow!("{}", status.message()))
    }

    /// Unpacks a checkpoint. The folder appears whole or not at all, since a part of it would be
    /// saved in place of the whole.
    pub async fn unpack(&mut self, mut file: File) -> Result<()> {
        let draft = self.attempt_dir.scratch().join("checkpoint");
        let folder = self.attempt_dir.checkpoint();
        let unpack = move || -> io::Result<_> {
            file.rewind()?;
            tar::Archive::new(io::BufReader::new(file)).unpack(&draft)?;
            fs::rename(draft, &folder)?;
            Ok(fingerprint(&list(&folder)?.0))
        };
        self.saved = spawn_blocking(unpack).await??;
        self.restored = self.saved;
        Ok(())
    }

    pub async fn has_changed(&self) -> bool {
        let folder = self.attempt_dir.checkpoint();
        let now =
            spawn_blocking(move || list(&folder).map(|(entries, _)| fingerprint(&entries))).await;
        matches!(now, Ok(Ok(now)) if now != self.restored)
    }

    /// Uploads the folder if it has changed. If a part of an agent's workspace is left out, returns
    /// why.
    pub async fn save(&mut self) -> Result<Option<String>> {
        if self.saved.is_none() && is_empty(&self.attempt_dir.checkpoint()) {
            return Ok(None);
        }
        let attempt_dir = self.attempt_dir.clone();
        let saved = self.saved;
        let Packed { changed, left_out } =
            spawn_blocking(move || pack_if_changed(&attempt_dir, saved)).await??;
        let Some((file, now)) = changed else {
            return Ok(left_out);
        };
        let size = file.metadata()?.len();

        let file = Arc::new(file);
        let attempt = &self.attempt;
        let put = |mut leader: Fleet| {
            let first = CheckpointPiece {
                attempt: Some(attempt.clone()),
                ..CheckpointPiece::default()
            };
            let pieces = transfer::pieces(file.clone(), size, first);
            async move { leader.put_checkpoint(pieces).await }
        };

        self.bulk
            .call(put)
            .await
            .map_err(|status| anyhow!("{}", status.message()))?;
        self.saved = now;
        Ok(left_out)
    }
}

type Entries = Vec<(PathBuf, Metadata)>;

/// Lists folders, files and links, with each folder before what it holds. The lane may be changing
/// them meanwhile. Paths that cannot be read are not listed, and the first of them is returned with
/// the cause.
fn list(root: &Path) -> io::Result<(Entries, Option<(PathBuf, io::Error)>)> {
    let mut entries = Entries::new();
    let mut folders = vec![PathBuf::new()];
    let mut unreadable = None;
    while let Some(folder) = folders.pop() {
        for entry in unless_gone(fs::read_dir(root.join(&folder)))?
            .into_iter()
            .flatten()
        {
            let entry = entry?;
            let Some(found) = unless_gone(entry.metadata())? else {
                continue;
            };
            let path = folder.join(entry.file_name());
            let needed = if found.is_dir() {
                Access::READ_OK | Access::EXEC_OK
            } else {
                Access::READ_OK
            };
            if !found.is_symlink()
                && let Err(error) = unless_gone(
                    rustix::fs::access(root.join(&path), needed).map_err(io::Error::from),
                )
            {
                unreadable.get_or_insert((path, error));
                continue;
            }
            folders.extend(found.is_dir().then(|| path.clone()));
            if found.is_dir() || found.is_file() || found.is_symlink() {
                entries.push((path, found));
            }
        }
    }

    entries.sort_by(|(a, _), (b, _)| a.cmp(b));
    Ok((entries, unreadable))
}

fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn fits(entries: &Entries) -> bool {
    entries
        .iter()
        .map(|(_, found)| found.len() + 2048)
        .sum::<u64>()
        < CHECKPOINT_BYTES
}

fn fingerprint(entries: &Entries) -> Option<u64> {
    let mut hasher = DefaultHasher::new();
    for (path, found) in entries {
        (
            path,
            found.ino(),
            found.len(),
            found.ctime(),
            found.ctime_nsec(),
        )
            .hash(&mut hasher);
    }
    (!entries.is_empty()).then(|| hasher.finish())
}

struct Packed {
    /// The new tar file with its fingerprint, if the folder has changed.
    changed: Option<(File, Option<u64>)>,
    left_out: Option<String>,
}

fn pack_if_changed(attempt_dir: &AttemptDir, saved: Option<u64>) -> Result<Packed> {
    let root = attempt_dir.checkpoint();
    let (mut entries, unreadable) = list(&root)?;
    let mut left_out = unreadable.map(|(path, error)| {
        format!(
            "{} cannot be read: {error}",
            clip(&path.to_string_lossy(), 200)
        )
    });

    // An agent can make do with a part of its workspace, or with its conversation alone. A command
    // may count on all of it.
    if !root.join(CONVERSATION).is_dir() {
        left_out
            .take()
            .map_or(Ok(()), |cause| Err(anyhow!(cause)))?;
    } else if !fits(&entries) {
        entries.retain(|(path, _)| !path.starts_with(WORKSPACE));
        left_out = Some("it is above the limit of 4 GiB".into());
    }

    let now = fingerprint(&entries);
    if now == saved {
        return Ok(Packed {
            changed: None,
            left_out,
        });
    }

    ensure!(fits(&entries), "it is above the limit of 4 GiB");
    let mut tar = tar::Builder::new(io::BufWriter::new(attempt_dir.temp_file()?));
    for (path, found) in entries {
        let mut header = tar::Header::new_gnu();
        header.set_metadata(&found);
        if found.is_dir() {
            tar.append_data(&mut header, &path, io::empty())?;
        } else if found.is_symlink() {
            let Some(target) = unless_gone(fs::read_link(root.join(&path)))? else {
                continue;
            };
            tar.append_link(&mut header, &path, target)?;
        } else if let Some(file) = unless_gone(open_within(&root, &path))? {
            // A file that is replaced by a rename is read whole, in one version. A file that grows
            // is cut at this size.
            header.set_metadata(&file.metadata()?);
            let size = header.size()?;
            let mut data = file.take(header.size()?);
            tar.append_data(&mut header, &path, &mut data)?;
            ensure!(
                data.limit() == 0,
                "{} shrank from {size} bytes while it was read",
                path.display()
            );
        }
    }
    Ok(Packed {
        changed: Some((tar.into_inner()?.into_inner()?, now)),
        left_out,
    })
}
