//! One attempt's worktree: what counts as its work, and committing and merging there.
//!
//! Only plumbing looks at the lane's files. Porcelain would run git in any repository that the lane has made among them.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::git::Git;
use super::mark::Mark;
use crate::berth::Berth;

/// A file's size and time of change. `None` for one that is gone.
type Stamp = Option<(u64, i64, i64)>;
pub type Paths = Vec<Vec<u8>>;

/// A copy lies in the berth, for whoever has to save the work when the attempt cannot. So fields are only ever added.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Worktree {
    pub clone: PathBuf,
    /// Where git keeps this worktree's own state.
    pub admin: PathBuf,
    pub path: PathBuf,
    pub note: PathBuf,
    /// The branch for work that does not land; and for an agent, the bundle in its checkpoint.
    pub saved_as: String,
    pub bundle: Option<PathBuf>,
    /// A commit that the remote has.
    pub floor: String,
    pub progress: Progress,
    /// While a step runs whose files are no part of the work: the snapshot from before it, if there was work.
    pub sealed: Option<Option<String>>,
    /// What such steps have left.
    pub byproducts: Vec<(Vec<u8>, Stamp)>,
}

/// It goes with the work to the next attempt.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// What the work is a change to.
    pub start: String,
    /// The tip of the lane's branch on the remote, as last seen.
    pub pushed: Option<String>,
    pub conflict: Option<Conflict>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Conflict {
    with: String,
    /// The files as the merge left them.
    tree: String,
    pub files: Vec<String>,
}

impl Worktree {
    pub fn of(berth: &Berth) -> Option<Self> {
        serde_json::from_slice(&fs::read(berth.worktree_note()).ok()?).ok()
    }

    pub fn remember(&self) -> Result<()> {
        let draft = self.note.with_extension("new");
        fs::write(&draft, serde_json::to_vec(self)?)
            .and_then(|()| fs::rename(draft, &self.note))
            .context("cannot note the worktree")
    }

    pub fn git(&self) -> Git {
        Git::new(&self.admin, Some(&self.path))
    }

    /// The clone, which has the same objects, and knows what the remote has.
    pub fn shared(&self) -> Git {
        Git::new(&self.clone, None)
    }

    /// `HEAD`, and what is being merged into it.
    pub async fn heads(&self) -> Result<Vec<String>> {
        let head = self.git().find("HEAD").await?.context("the worktree has no commit checked out")?;
        let merging = fs::read_to_string(self.admin.join("MERGE_HEAD")).unwrap_or_default();
        Ok([head].into_iter().chain(merging.lines().map(String::from)).collect())
    }

    pub async fn head(&self) -> Result<String> {
        Ok(self.heads().await?.remove(0))
    }

    pub async fn tree_of(&self, commit: &str) -> Result<String> {
        self.git().run(&["rev-parse", &format!("{commit}^{{tree}}")]).await
    }

    /// Drops every change to tracked files.
    pub async fn switch_to(&self, commit: &str) -> Result<()> {
        self.git().run(&["read-tree", "-u", "--reset", commit]).await?;
        self.set_head(commit).await
    }

    async fn set_head(&self, commit: &str) -> Result<()> {
        self.git().run(&["update-ref", "HEAD", commit]).await?;
        ["MERGE_HEAD", "MERGE_MSG", "MERGE_MODE"].iter().for_each(|name| _ = fs::remove_file(self.admin.join(name)));
        Ok(())
    }

    /// Puts back the files of a snapshot, as changes to its parents.
    pub async fn restore(&self, snapshot: &str, parents: &[&str]) -> Result<()> {
        self.switch_to(snapshot).await?;
        self.set_head(parents[0]).await?;
        match parents.get(1) {
            Some(merging) => Ok(fs::write(self.admin.join("MERGE_HEAD"), format!("{merging}\n"))?),
            None => Ok(()),
        }
    }

    fn stamp(&self, path: &[u8]) -> Stamp {
        let found = self.path.join(OsStr::from_bytes(path)).symlink_metadata().ok()?;
        Some((found.len(), found.ctime(), found.ctime_nsec()))
    }

    async fn list(git: &Git, args: &[&str]) -> Result<Paths> {
        let listed = git.feed(args, &[]).await?;
        let mut paths: Paths = listed.split(|byte| *byte == 0).filter(|path| !path.is_empty()).map(Vec::from).collect();
        paths.sort();
        paths.dedup();
        Ok(paths)
    }

    async fn dirty(&self, git: &Git) -> Result<Paths> {
        let mut open =
            Self::list(git, &["ls-files", "-z", "--modified", "--deleted", "--others", "--exclude-standard"]).await?;
        let mut files = Paths::new();
        while let Some(path) = open.pop() {
            if !path.ends_with(b"/") {
                files.push(path);
                continue;
            }
            // A repository that the lane has made. Its files are work like any other.
            let inner = Git::new(&self.admin, Some(&self.path.join(OsStr::from_bytes(&path))));
            let inner = inner.with("GIT_INDEX_FILE", self.admin.join("no-index"));
            let found = Self::list(&inner, &["ls-files", "-z", "--others", "--exclude-standard"]).await?;
            open.extend(found.into_iter().map(|file| [&path[..], &file].concat()));
        }
        files.sort();
        Ok(files)
    }

    /// Those that differ from the index, less byproducts that nothing has touched since.
    pub async fn changed(&self, git: &Git) -> Result<Paths> {
        let is_byproduct = |path: &Vec<u8>| {
            let found = self.byproducts.binary_search_by(|(other, _)| other.cmp(path));
            found.is_ok_and(|at| self.byproducts[at].1 == self.stamp(path))
        };
        Ok(self.dirty(git).await?.into_iter().filter(|path| !is_byproduct(path)).collect())
    }

    /// After `setup` or `verify`. `work` is what had changed before it.
    pub async fn unseal(&mut self, work: &Paths) -> Result<()> {
        let left = self.dirty(&self.git()).await?.into_iter().filter(|path| work.binary_search(path).is_err());
        self.byproducts = left.map(|path| (path.clone(), self.stamp(&path))).collect();
        self.sealed = None;
        self.remember()
    }

    /// The byproducts that are tracked files.
    pub async fn edits_left_out(&self) -> Result<Vec<String>> {
        if self.byproducts.is_empty() {
            return Ok(Vec::new());
        }
        let edited = Self::list(&self.git(), &["ls-files", "-z", "--modified"]).await?;
        Ok(edited.iter().map(|path| String::from_utf8_lossy(path).into()).collect())
    }

    /// Puts the work in the index that `git` uses, and gives its tree.
    pub async fn stage(&self, git: &Git) -> Result<String> {
        // A merge's unresolved files are listed as changed.
        let paths: Vec<u8> =
            self.changed(git).await?.into_iter().flat_map(|path| path.into_iter().chain([0])).collect();
        git.feed(&["update-index", "--add", "--remove", "--replace", "-z", "--stdin"], &paths).await?;
        git.run(&["write-tree"]).await
    }

    /// As `stage`, and leaves the lane's own index alone.
    pub async fn look(&self) -> Result<String> {
        let folder = tempfile::tempdir_in(&self.admin)?;
        let (index, copy) = (self.admin.join("index"), folder.path().join("index"));
        // Git trusts a file's size and time only if the index is younger, so the copy keeps the index's own time.
        let written = fs::metadata(&index)?.modified()?;
        fs::copy(index, &copy)?;
        fs::File::options().write(true).open(&copy)?.set_modified(written)?;
        self.stage(&self.git().with("GIT_INDEX_FILE", copy)).await
    }

    pub async fn is_on_the_remote(&self, commit: &str) -> Result<bool> {
        Ok(self.shared().run(&["rev-list", "-1", commit, "--not", "--remotes=origin"]).await?.is_empty())
    }

    /// Commits all the work, so that `HEAD` has this mark. A commit that was never pushed is replaced, not added to.
    pub async fn commit(&mut self, message: &str, mark: &Mark) -> Result<()> {
        // Nothing of the lane runs now, so this was left by a git that was killed.
        _ = fs::remove_file(self.admin.join("index.lock"));
        let (git, heads) = (self.git(), self.heads().await?);
        let (head, tree) = (&heads[0], self.stage(&git).await?);
        let told = git.run(&["log", "-1", "--date=raw", "--format=%T%x00%P%x00%an%x00%ae%x00%ad%x00%B", head]).await?;
        let [old_tree, parents, name, email, date, old] = told.splitn(6, '\0').collect::<Vec<_>>()[..] else {
            anyhow::bail!("cannot read the commit {head}");
        };
        let is_own = *head != self.progress.start && !self.is_on_the_remote(head).await?;
        let was_made_here = Mark::read(old).is_some_and(|old| old.lane == mark.lane);
        let made = if let Some(merging) = heads.get(1) {
            git.commit(&tree, &[head, merging], &mark.put_on(&format!("Merge commit '{merging:.12}'"))).await?
        } else if is_own && (tree == old_tree || was_made_here) {
            let author =
                git.with("GIT_AUTHOR_NAME", name).with("GIT_AUTHOR_EMAIL", email).with("GIT_AUTHOR_DATE", date);
            author.commit(&tree, &parents.split_whitespace().collect::<Vec<_>>(), &mark.put_on(old)).await?
        } else if tree != old_tree {
            git.commit(&tree, &[head], &mark.put_on(message)).await?
        } else {
            return Ok(());
        };
        self.progress.conflict = None;
        self.set_head(&made).await?;
        self.remember()
    }

    /// Merges into a worktree whose work is all committed, and does not commit. False on a conflict.
    pub async fn merge(&mut self, commit: &str) -> Result<bool> {
        let git = self.git();
        self.clear_the_way(commit).await?;
        let flags = ["--no-ff", "--no-commit", "--no-stat", "--no-verify-signatures", "--no-autostash"];
        let Err(error) = git.run(&[&["merge"], &flags[..], &[commit]].concat()).await else { return Ok(true) };
        let unmerged = Self::list(&git, &["ls-files", "-z", "--unmerged"]).await?;
        let name = |entry: &Vec<u8>| Some(String::from_utf8_lossy(entry).split_once('\t')?.1.to_owned());
        let files: std::collections::BTreeSet<String> = unmerged.iter().filter_map(name).collect();
        if files.is_empty() {
            return Err(error);
        }
        let files = files.into_iter().take(100).collect();
        self.progress.conflict = Some(Conflict { with: commit.into(), tree: self.look().await?, files });
        self.remember().map(|()| false)
    }

    /// Git would refuse to merge over a byproduct.
    async fn clear_the_way(&self, commit: &str) -> Result<()> {
        if !self.byproducts.is_empty() {
            let incoming = Self::list(&self.git(), &["diff-tree", "-r", "-z", "--name-only", "HEAD", commit]).await?;
            for (path, _) in self.byproducts.iter().filter(|(path, _)| incoming.binary_search(path).is_ok()) {
                let file = self.path.join(OsStr::from_bytes(path));
                if file
                    .parent()
                    .and_then(|folder| folder.canonicalize().ok())
                    .is_some_and(|folder| folder.starts_with(&self.path))
                {
                    _ = fs::remove_file(file);
                }
                // It fails for a file that is not tracked.
                _ = self
                    .git()
                    .feed(&["checkout-index", "-u", "-f", "-z", "--stdin"], &[path, &b"\0"[..]].concat())
                    .await;
            }
        }
        Ok(())
    }

    pub async fn abort_merge(&mut self) -> Result<()> {
        self.progress.conflict = None;
        self.switch_to(&self.head().await?).await?;
        self.remember()
    }

    /// The files of a conflict that still have its markers; or all of them, if nothing was done about it.
    pub async fn unresolved(&self) -> Result<Vec<String>> {
        let Some(conflict) = &self.progress.conflict else { return Ok(Vec::new()) };
        let tree = self.look().await?;
        let marker = format!(">>>>>>> {}", conflict.with);
        let marked = self.git().ask(&["grep", "-l", "-z", "-F", "-e", &marker, &tree]).await?.unwrap_or_default();
        let marked: Vec<String> =
            marked.split('\0').filter_map(|found| Some(found.split_once(':')?.1.into())).collect();
        let is_untouched = tree == conflict.tree && !self.git().run(&["ls-files", "--unmerged"]).await?.is_empty();
        Ok(if is_untouched { conflict.files.clone() } else { marked })
    }
}
