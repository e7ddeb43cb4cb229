//! Git LFS. A commit holds only a pointer, so the content has to be carried beside it: from a lane
//! to the clone, into a checkpoint, and to the remote.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::commits::read_objects;
use super::git::{Git, said};
use super::{Remote, WorkspaceError};
use crate::attempt_dir::open_within;

const POINTER_BYTES: u64 = 1024;

pub fn has_failed(error: &anyhow::Error) -> bool {
    said(
        error,
        &["smudge filter lfs failed", "error downloading object"],
    )
}

fn is_an_id(name: &str) -> bool {
    name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Returns the id of the content that this file points at, if it is a pointer.
pub fn pointer(file: &[u8]) -> Option<String> {
    let text = str::from_utf8(file)
        .ok()
        .filter(|text| text.starts_with("version https://git-lfs.github.com/spec/"))?;
    let id = text
        .lines()
        .find_map(|line| line.strip_prefix("oid sha256:"))?;
    (is_an_id(id) && file.len() as u64 <= POINTER_BYTES).then(|| id.into())
}

/// Returns the path at which the clone would have this content.
pub fn content(clone: &Path, id: &str) -> PathBuf {
    clone
        .join("lfs/objects")
        .join(&id[..2])
        .join(&id[2..4])
        .join(id)
}

/// Gives the clone the content that lies below `root/folder`. Git LFS names each file anew by what
/// it holds.
pub async fn take_in(clone: &Path, root: &Path, folder: &Path) -> Result<()> {
    let mut folders = vec![folder.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder))
            .into_iter()
            .flatten()
            .flatten()
        {
            let name = entry.file_name().to_string_lossy().into_owned();
            let path = folder.join(entry.file_name());
            if entry.file_type()?.is_dir() {
                folders.push(path);
            } else if is_an_id(&name) && !content(clone, &name).exists() {
                let file = open_within(root, &path).context("cannot read a file of Git LFS")?;
                Git::bare(clone).feed_file(&["lfs", "clean"], file).await?;
            }
        }
    }
    Ok(())
}

/// Returns the ids of the content that the new files in a range of commits point at, as far as the
/// clone has it.
async fn new_content(clone: &Path, range: &[&str]) -> Result<Vec<String>> {
    if !clone.join("lfs/objects").exists() {
        return Ok(Vec::new());
    }
    let git = Git::bare(clone);
    let small = format!("--filter=blob:limit={POINTER_BYTES}");
    let objects = git
        .lines(
            &[
                &["rev-list", "--objects", "--no-object-names", &small],
                range,
            ]
            .concat(),
        )
        .await?;
    let read = |_: &str, _: u64, object: &mut dyn Read| {
        let mut bytes = Vec::new();
        object.take(POINTER_BYTES + 1).read_to_end(&mut bytes)?;
        Ok(pointer(&bytes))
    };

    let ids = read_objects(&git, &objects, read)
        .await?
        .into_iter()
        .flatten();
    Ok(ids.filter(|id| content(clone, id).exists()).collect())
}

/// Puts the new content of a range of commits in a folder, for [`take_in`] on another worker.
pub async fn copy_out(clone: &Path, range: &[&str], folder: &Path) -> Result<()> {
    for id in new_content(clone, range).await? {
        let from = content(clone, &id);
        let to = folder.join(&id);
        if !to.exists() {
            fs::create_dir_all(folder)?;
            tokio::fs::copy(from, to).await?;
        }
    }
    Ok(())
}

/// Returns a git that uses the commit's server for Git LFS. That is in `.lfsconfig`, which Git LFS
/// reads only from a file.
async fn with_server_of(remote: &Remote, commit: &str) -> Result<(Git, tempfile::TempDir)> {
    let folder = remote.git.temp_dir()?;
    if let Ok(settings) = remote
        .git
        .feed(&["cat-file", "blob", &format!("{commit}:.lfsconfig")], &[])
        .await
    {
        fs::write(folder.path().join(".lfsconfig"), settings)?;
    }
    Ok((
        remote
            .git
            .clone()
            .set("core.bare=false")
            .with_files(folder.path()),
        folder,
    ))
}

/// Uploads a commit's content. Call it before the commit is pushed, so that the remote never has a
/// pointer without its content.
pub async fn upload(remote: &Remote, commit: &str, start: &str) -> Result<(), WorkspaceError> {
    let ids = new_content(&remote.clone.path, &[commit, "--not", start]).await?;
    for ids in ids.chunks(500) {
        let (git, _folder) = with_server_of(remote, commit).await?;
        let args: Vec<&str> = ["lfs", "push", "--object-id", "origin"]
            .into_iter()
            .chain(ids.iter().map(String::as_str))
            .collect();
        remote
            .in_time("pushing to", git.run(&args))
            .await?
            .map_err(|error| remote.refused("Git LFS", error))?;
    }
    Ok(())
}

/// Gets a commit's content, for a repository that has no credentials to get it by itself.
pub async fn download(remote: &Remote, commit: &str) -> Result<(), WorkspaceError> {
    if remote.clone.path.join("lfs/objects").exists() {
        let (git, _folder) = with_server_of(remote, commit).await?;
        // The checkout that follows names what is missing.
        _ = remote
            .in_time("fetching", git.run(&["lfs", "fetch", "origin", commit]))
            .await?;
    }
    Ok(())
}

/// True if the clone has, or can get, the content that this pointer points at.
pub async fn can_get(
    remote: &Remote,
    commit: &str,
    pointer_blob: &str,
) -> Result<bool, WorkspaceError> {
    let pointer = remote
        .git
        .feed(&["cat-file", "blob", pointer_blob], &[])
        .await?;
    let (git, _folder) = with_server_of(remote, commit).await?;
    match remote
        .in_time(
            "fetching",
            git.with("GIT_LFS_SKIP_SMUDGE", "0")
                .spool(&["lfs", "smudge"], &pointer),
        )
        .await?
    {
        Ok(_) => Ok(true),
        Err(error) if super::is_passing(&error) => Err(remote.cannot("fetch", error)),
        Err(_) => Ok(false),
    }
}
