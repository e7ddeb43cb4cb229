//! Makes a tree from the files of a [`LocalRepo`]. The repository's own index is never changed.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;

use super::LocalRepo;
use super::git::{Git, records};
use super::trees::{self, Delta, Entry, GitPath, put_in_index};
use crate::attempt_dir::open_within;

/// What `git add --all` would commit.
pub struct Staged {
    pub tree: String,
    /// The paths that the repository's index has in conflict.
    pub unmerged: Vec<String>,
}

pub fn as_path(path: &[u8]) -> &Path {
    OsStr::from_bytes(path).as_ref()
}

/// Returns the paths that `git ls-files` gives with these flags.
pub async fn list(git: &Git, flags: &[&str]) -> Result<BTreeSet<GitPath>> {
    Ok(records(
        &git.feed(&[&["ls-files", "-z"], flags].concat(), &[])
            .await?,
    )
    .map(Vec::from)
    .collect())
}

impl LocalRepo {
    /// Stages all files. A repository among them is staged as plain files, unless it is a
    /// submodule.
    pub async fn stage(&self, start: &str) -> Result<Staged> {
        let index = self.index_for_edits(self.open_index(), start).await?;
        let stray = self.stray_pointers(index.pointers.clone(), start).await?;
        if !stray.is_empty() {
            put_in_index(
                index.git()?,
                &stray
                    .into_iter()
                    .map(|path| (path, None))
                    .collect::<Vec<_>>(),
                start,
            )
            .await?;
        }

        // Git walks into a folder in which the index has an entry, whatever `.git` lies there.
        // `add` then drops that entry, since no such file exists.
        let mut nested = nested_repositories(index.git()?).await?;
        while !nested.is_empty() {
            let any = Entry {
                mode: "100644".into(),
                id: index.git()?.run(&["hash-object", "-w", "--stdin"]).await?,
            };
            let inside = |folder: &GitPath| {
                (
                    [folder, &b".laneway-placeholder"[..]].concat(),
                    Some(any.clone()),
                )
            };
            put_in_index(
                index.git()?,
                &nested.iter().map(inside).collect::<Vec<_>>(),
                start,
            )
            .await?;
            let deeper = nested_repositories(index.git()?).await?;
            anyhow::ensure!(
                deeper != nested,
                "cannot stage the repository in {}",
                trees::show(&nested[0])
            );
            nested = deeper;
        }

        index.git()?.run(&["add", "--all", "--sparse"]).await?;
        let unmerged = index
            .unmerged
            .iter()
            .map(|path| trees::show(path))
            .collect();
        Ok(Staged {
            tree: index.git()?.run(&["write-tree"]).await?,
            unmerged,
        })
    }

    /// Returns the pointers that `git add` has made of a nested repository. Neither `.gitmodules`
    /// nor `start` has them.
    async fn stray_pointers(&self, pointers: Vec<GitPath>, start: &str) -> Result<Vec<GitPath>> {
        if pointers.is_empty() {
            return Ok(Default::default());
        }
        let args = [
            "config",
            "-z",
            "--file",
            ".gitmodules",
            "--get-regexp",
            r"^submodule\..*\.path$",
        ];
        let listed = self.git().output(&args, &[]).await?.stdout;
        let named: Vec<_> = records(&listed)
            .filter_map(|record| record.splitn(2, |byte| *byte == b'\n').nth(1))
            .collect();
        let at_start = trees::entries(&self.shared(), start).await?;
        let is_submodule = |path: &GitPath| {
            named.contains(&&path[..]) || at_start.get(path).is_some_and(Entry::is_submodule)
        };
        Ok(pointers
            .into_iter()
            .filter(|path| !is_submodule(path))
            .collect())
    }

    /// Returns those of these edits that nobody made. Such a file is byte for byte what a checkout
    /// of its old version gives. Only git's conversion makes it differ, as when it was committed
    /// with CRLF before it was called text.
    pub async fn noise(&self, deltas: &[Delta]) -> Result<Vec<Delta>> {
        // Whoever changes the rules of conversion means the files to follow.
        if deltas
            .iter()
            .any(|delta| as_path(&delta.path).ends_with(".gitattributes"))
        {
            return Ok(Vec::new());
        }

        let edited = |delta: &Delta| {
            let (old, new) = delta.old.clone().zip(delta.new.clone())?;
            let new = Entry {
                mode: old.mode.clone(),
                ..new
            };
            (old.is_file() && old.id != new.id).then(|| Delta {
                path: delta.path.clone(),
                old: Some(old),
                new: Some(new),
            })
        };

        let mut edits: Vec<Delta> = deltas.iter().filter_map(edited).collect();
        let Some(any) = edits.first().and_then(|first| first.old.clone()) else {
            return Ok(edits);
        };

        let (git, folder) = self
            .git()
            .with("GIT_LFS_SKIP_SMUDGE", "1")
            .with_temp_index()?;
        let olds: Vec<_> = edits
            .iter()
            .map(|edit| (edit.path.clone(), edit.old.clone()))
            .collect();
        put_in_index(&git, &olds, &any.id).await?;

        // A file that cannot be written counts as edited.
        let prefix = format!("--prefix={}/old/", folder.path().display());
        git.output(&["checkout-index", "--all", "--quiet", &prefix], &[])
            .await?;

        let root = self.path.clone();
        let compare = move || {
            edits.retain(|edit| {
                let old = open_within(folder.path(), &Path::new("old").join(as_path(&edit.path)));
                old.and_then(|old| have_same_bytes(old, open_within(&root, as_path(&edit.path))?))
                    .unwrap_or(false)
            });
            edits
        };
        Ok(tokio::task::spawn_blocking(compare).await?)
    }
}

async fn nested_repositories(git: &Git) -> Result<Vec<GitPath>> {
    Ok(list(git, &["--others", "--exclude-standard"])
        .await?
        .into_iter()
        .filter(|path| path.ends_with(b"/"))
        .collect())
}

fn have_same_bytes(one: File, other: File) -> io::Result<bool> {
    if one.metadata()?.len() != other.metadata()?.len() {
        return Ok(false);
    }
    let mut one = BufReader::new(one);
    let mut other = BufReader::new(other);

    loop {
        let left = one.fill_buf()?;
        let right = other.fill_buf()?;
        let size = left.len().min(right.len());
        if size == 0 || left[..size] != right[..size] {
            return Ok(left.is_empty() && right.is_empty());
        }
        one.consume(size);
        other.consume(size);
    }
}
