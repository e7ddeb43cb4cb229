//! From the files of a [`LocalRepo`] to a tree. The repository's own index is never changed.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use tempfile::TempDir;

use super::LocalRepo;
use super::git::{Git, records};
use super::trees::{self, Delta, Entry, GitPath, put_in_index, split_record};
use crate::berth::open_within;

/// What `git add --all` would commit.
pub struct Staged {
    pub tree: String,
    /// The paths that the repository's index has in conflict.
    pub unmerged: Vec<String>,
}

pub fn as_path(path: &[u8]) -> &Path {
    OsStr::from_bytes(path).as_ref()
}

/// The paths that `git ls-files` gives with these flags.
pub async fn list(git: &Git, flags: &[&str]) -> Result<BTreeSet<GitPath>> {
    Ok(records(&git.feed(&[&["ls-files", "-z"], flags].concat(), &[]).await?).map(Vec::from).collect())
}

impl LocalRepo {
    /// With a copy of the repository's index; or with the entries of `start`, if it has none.
    pub async fn with_index_copy(&self, start: &str) -> Result<(Git, TempDir)> {
        let (git, folder) = self.git().with_temp_index()?;
        let (root, admin) = self.admin_within()?;
        let Ok(mut index) = open_within(root, &admin.join("index")) else {
            git.run(&["read-tree", start]).await?;
            return Ok((git, folder));
        };
        // Git trusts a file's size and time only if the index is younger, so the copy keeps the index's own time.
        let mut copy = File::create_new(folder.path().join("index"))?;
        io::copy(&mut index, &mut copy)?;
        copy.set_modified(index.metadata()?.modified()?)?;
        Ok((git, folder))
    }

    /// A repository among the files is staged as plain files, unless it is a submodule.
    pub async fn stage(&self, start: &str) -> Result<Staged> {
        let (git, _index) = self.with_index_copy(start).await?;
        let listed = git.feed(&["ls-files", "-z", "--stage", "--others", "--exclude-standard"], &[]).await?;
        let (mut unmerged, mut pointers, mut nested) = (BTreeSet::new(), Vec::new(), Vec::new());
        for record in records(&listed) {
            match split_record(record) {
                _ if record.ends_with(b"/") => nested.push(record.to_vec()),
                Some(([_, _, "1" | "2" | "3"], path)) => _ = unmerged.insert(trees::show(path)),
                Some((["160000", _, _], path)) => pointers.push(path.to_vec()),
                Some(_) | None => {}
            }
        }

        let stray = self.stray_pointers(pointers, start).await?;
        if !stray.is_empty() {
            put_in_index(&git, &stray.into_iter().map(|path| (path, None)).collect::<Vec<_>>(), start).await?;
            nested = nested_repositories(&git).await?;
        }
        // Git walks into a folder in which the index has an entry, whatever `.git` lies there. `add` then drops that
        // entry, since no such file exists.
        while !nested.is_empty() {
            let any = Entry { mode: "100644".into(), id: git.run(&["hash-object", "-w", "--stdin"]).await? };
            let inside = |folder: &GitPath| ([folder, &b".laneway-placeholder"[..]].concat(), Some(any.clone()));
            put_in_index(&git, &nested.iter().map(inside).collect::<Vec<_>>(), start).await?;
            let deeper = nested_repositories(&git).await?;
            anyhow::ensure!(deeper != nested, "cannot stage the repository in {}", trees::show(&nested[0]));
            nested = deeper;
        }

        git.run(&["add", "--all"]).await?;
        Ok(Staged { tree: git.run(&["write-tree"]).await?, unmerged: unmerged.into_iter().collect() })
    }

    /// Those that `git add` has made of a nested repository: neither `.gitmodules` nor `start` has them.
    async fn stray_pointers(&self, pointers: Vec<GitPath>, start: &str) -> Result<Vec<GitPath>> {
        if pointers.is_empty() {
            return Ok(Default::default());
        }
        let args = ["config", "-z", "--file", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$"];
        let listed = self.git().output(&args, &[]).await?.stdout;
        let named: Vec<_> =
            records(&listed).filter_map(|record| record.splitn(2, |byte| *byte == b'\n').nth(1)).collect();
        let at_start = trees::entries(&self.shared(), start).await?;
        let is_submodule =
            |path: &GitPath| named.contains(&&path[..]) || at_start.get(path).is_some_and(Entry::is_submodule);
        Ok(pointers.into_iter().filter(|path| !is_submodule(path)).collect())
    }

    /// Of these edits, those that nobody made: the file is byte for byte what a checkout of its old version gives, and
    /// only git's conversion makes it differ, as when it was committed with CRLF before it was called text.
    pub async fn noise(&self, deltas: &[Delta]) -> Result<Vec<Delta>> {
        // Whoever changes the rules of conversion means the files to follow.
        if deltas.iter().any(|delta| as_path(&delta.path).ends_with(".gitattributes")) {
            return Ok(Vec::new());
        }
        let edited = |delta: &Delta| {
            let (old, new) = delta.old.clone().zip(delta.new.clone())?;
            let new = Entry { mode: old.mode.clone(), ..new };
            (old.is_file() && old.id != new.id).then(|| Delta {
                path: delta.path.clone(),
                old: Some(old),
                new: Some(new),
            })
        };
        let mut edits: Vec<Delta> = deltas.iter().filter_map(edited).collect();
        let Some(any) = edits.first().and_then(|first| first.old.clone()) else { return Ok(edits) };

        let (git, folder) = self.git().with("GIT_LFS_SKIP_SMUDGE", "1").with_temp_index()?;
        let olds: Vec<_> = edits.iter().map(|edit| (edit.path.clone(), edit.old.clone())).collect();
        put_in_index(&git, &olds, &any.id).await?;
        // A file that cannot be written counts as edited.
        let prefix = format!("--prefix={}/old/", folder.path().display());
        git.output(&["checkout-index", "--all", "--quiet", &prefix], &[]).await?;

        let root = self.path.clone();
        let compare = move || {
            edits.retain(|edit| {
                let old = open_within(folder.path(), &Path::new("old").join(as_path(&edit.path)));
                old.and_then(|old| have_same_bytes(old, open_within(&root, as_path(&edit.path))?)).unwrap_or(false)
            });
            edits
        };
        Ok(tokio::task::spawn_blocking(compare).await?)
    }
}

async fn nested_repositories(git: &Git) -> Result<Vec<GitPath>> {
    Ok(list(git, &["--others", "--exclude-standard"]).await?.into_iter().filter(|path| path.ends_with(b"/")).collect())
}

fn have_same_bytes(one: File, other: File) -> io::Result<bool> {
    if one.metadata()?.len() != other.metadata()?.len() {
        return Ok(false);
    }
    let (mut one, mut other) = (BufReader::new(one), BufReader::new(other));
    loop {
        let (left, right) = (one.fill_buf()?, other.fill_buf()?);
        let size = left.len().min(right.len());
        if size == 0 || left[..size] != right[..size] {
            return Ok(left.is_empty() && right.is_empty());
        }
        one.consume(size);
        other.consume(size);
    }
}
