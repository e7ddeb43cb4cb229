//! Verifies a commit: `setup` and `verify` run in a clean checkout, which has nothing but that
//! commit's files.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use laneway_proto::Verifier;
use laneway_runtime::state_dir::try_lock;

use super::commits::Committer;
use super::staging::{as_path, list};
use super::trees::{self, Delta, Entry, GitPath};
use super::{Confinement, Layout, LocalRepo, Remote, WorkspaceError};
use crate::attempt_dir::remove_tree;

pub struct Check {
    pub remote: Remote,
    pub committer: Committer,
    /// The `commit` of this layout is what is verified.
    pub layout: Layout,
    /// The checkout goes below this folder, unless it has `keep` folders.
    pub folder: PathBuf,
    /// Folders that survive from one check to the next.
    pub keep: Vec<String>,
    /// Only checks with the same scope share their `keep` folders.
    pub scope: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CheckStep {
    Setup,
    Verify,
}

/// Starts a check's commands.
pub trait Runner {
    /// A command that fails is an error too.
    type Error: From<WorkspaceError> + From<anyhow::Error>;

    /// Makes the next commands run in this folder. Returns their isolation, for a git that also
    /// needs `scratch`.
    fn enter(&mut self, folder: &Path, scratch: &Path) -> Result<Confinement>;

    /// Adds the files that the commands need beyond the commit's.
    fn add_files(&mut self, folder: &Path) -> impl Future<Output = Result<()>> + Send;

    fn run(
        &mut self,
        step: CheckStep,
        verifier: &Verifier,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;
}

/// What a check that passed has done to the commit's own files. The clone has their content.
#[derive(Default)]
pub struct Passed {
    /// The edits that `verify` made.
    pub edits: Vec<Delta>,
    pub edits_of_setup: Vec<Delta>,
}

impl Check {
    pub async fn run<R: Runner>(
        &self,
        verifier: &Verifier,
        runner: &mut R,
    ) -> Result<Passed, R::Error> {
        let (folder, _lock) = self.take_folder()?;
        let mut repo = LocalRepo::new(
            &self.remote.clone.path,
            &folder.join("work"),
            &folder.join("scratch"),
        )?;
        repo.confinement = runner.enter(&repo.path, &repo.scratch)?;
        let index = folder.join("index");
        self.check_out(&mut repo, &index).await?;

        runner.add_files(&repo.path).await?;
        let mut prepared = BTreeSet::new();
        if !verifier.setup.is_empty() {
            runner.run(CheckStep::Setup, verifier).await?;
            prepared = self.edited(&repo, &index).await;
        }

        runner.run(CheckStep::Verify, verifier).await?;

        let paths = self.edited(&repo, &index).await;
        let edits = if paths.is_empty() {
            Vec::new()
        } else {
            self.edits(&repo, &paths).await?
        };
        let (edits_of_setup, edits) = edits
            .into_iter()
            .partition(|edit| prepared.contains(&edit.path));
        Ok(Passed {
            edits,
            edits_of_setup,
        })
    }

    /// Returns the files that the commands have edited. It goes by the index from before they ran,
    /// since they may stage and commit. The set is empty if they have removed the repository.
    async fn edited(&self, repo: &LocalRepo, index: &Path) -> BTreeSet<GitPath> {
        let edited = async {
            let index = repo
                .index_for_edits(File::open(index).ok(), &self.layout.commit)
                .await?;
            list(index.git()?, &["--modified"]).await
        };
        edited.await.unwrap_or_default()
    }

    /// Chooses the checkout's folder. Build tools go by paths and file times, so a checkout with
    /// `keep` folders stays where it is, under a lock.
    fn take_folder(&self) -> Result<(PathBuf, Option<File>)> {
        if self.keep.is_empty() {
            return Ok((self.folder.clone(), None));
        }
        let all = self.remote.clone.kept_checkouts();
        fs::create_dir_all(&all).context("cannot make the checkout's folder")?;
        let kind =
            xxhash_rust::xxh3::xxh3_64(format!("{:?}", (&self.scope, &self.keep)).as_bytes());
        let mut number = 0;

        loop {
            let folder = all.join(format!("{kind:016x}-{number}"));
            match try_lock(&folder.with_extension("lock")).context("cannot lock the checkout")? {
                Some(lock) => return Ok((folder, Some(lock))),
                None => number += 1,
            }
        }
    }

    /// Checks the commit out. `last_index` is the index of the last checkout here, from before
    /// anything ran in it.
    async fn check_out(
        &self,
        repo: &mut LocalRepo,
        last_index: &Path,
    ) -> Result<(), WorkspaceError> {
        let is_cleaned = !self.keep.is_empty()
            && last_index.exists()
            && self.clean(repo, last_index).await.is_ok();
        if !is_cleaned {
            remove(repo.path.clone()).await?;
            fs::create_dir(&repo.path).context("cannot make the checkout's folder")?;
            repo.init(&self.remote.clone.url, &self.layout, &self.committer)
                .await?;
        }
        _ = fs::remove_file(last_index);
        repo.check_out(&self.remote, &self.layout.commit).await?;
        let kept = File::open(repo.admin.join("index"))
            .and_then(|index| super::index::copy(index, last_index));
        Ok(kept.context("cannot keep the checkout's index")?)
    }

    /// Leaves only the last commit's files and the kept folders, under a new `.git`. The checkout
    /// that follows rewrites each file that was edited or differs, and the others keep their times.
    async fn clean(&self, repo: &LocalRepo, last_index: &Path) -> Result<()> {
        remove(repo.admin.clone()).await?;
        repo.init(&self.remote.clone.url, &self.layout, &self.committer)
            .await?;
        fs::rename(last_index, repo.admin.join("index"))?;
        let git = repo.unconfined();

        // This fails if the attributes have changed, under which the same file may have other
        // bytes.
        git.run(&[
            "diff-index",
            "--cached",
            "--quiet",
            &self.layout.commit,
            "--",
            ":(glob)**/.gitattributes",
        ])
        .await?;

        // `git clean` spares what is in a submodule, and a `.git` in a folder that has tracked
        // files.
        let mut strays = Vec::new();
        let mut folders = BTreeSet::new();

        for path in list(&git, &["--cached"]).await? {
            folders.extend(as_path(&path).ancestors().skip(1).map(Path::to_owned));
            strays.push(repo.path.join(as_path(&path)));
        }

        let real = |path: &Path| path.canonicalize().is_ok_and(|real| real == path);
        strays
            .retain(|path| path.symlink_metadata().is_ok_and(|found| found.is_dir()) && real(path));
        let inner = folders
            .iter()
            .filter(|folder| folder.parent().is_some())
            .map(|folder| repo.path.join(folder));
        strays.extend(
            inner
                .map(|folder| folder.join(".git"))
                .filter(|path| real(path)),
        );
        for stray in strays {
            remove(stray).await?;
        }

        let kept: Vec<String> = self
            .keep
            .iter()
            .map(|folder| format!("--exclude={}/", kept_pattern(folder)))
            .collect();
        let args: Vec<&str> = ["clean", "--quiet", "-ffdx"]
            .into_iter()
            .chain(kept.iter().map(String::as_str))
            .collect();
        git.run(&args).await.map(drop)
    }

    /// Returns the new content of these paths. A deletion or another mode is a command's tidying,
    /// and no edit.
    async fn edits(&self, repo: &LocalRepo, paths: &BTreeSet<GitPath>) -> Result<Vec<Delta>> {
        let commit = &self.layout.commit;
        let (git, _index) = repo.git().with_temp_index()?;
        // A command that has gone over to another commit has edited nothing, but a command that has
        // made a commit has.
        if let Some(head) = git.find("HEAD").await?.filter(|head| head != commit)
            && repo.shared().find(&head).await?.is_some()
        {
            return Ok(Vec::new());
        }

        git.run(&["read-tree", commit]).await?;
        let is_a_file =
            |path: &&GitPath| crate::attempt_dir::open_within(&repo.path, as_path(path)).is_ok();
        let input: Vec<u8> = paths
            .iter()
            .filter(is_a_file)
            .flat_map(|path| [path, &b"\0"[..]].concat())
            .collect();
        git.feed(
            &["update-index", "--add", "--replace", "-z", "--stdin"],
            &input,
        )
        .await?;
        let tree = git.run(&["write-tree"]).await?;

        let deltas = trees::diff(&git, commit, &tree).await?;
        let noise = repo.noise(&deltas).await?;
        let content = |delta: Delta| {
            let (old, new) = delta.old.zip(delta.new)?;
            let is_an_edit = old.is_file()
                && old.id != new.id
                && noise.iter().all(|noise| noise.path != delta.path);
            let new = Entry {
                mode: old.mode.clone(),
                id: new.id,
            };
            is_an_edit.then_some(Delta {
                path: delta.path,
                old: Some(old),
                new: Some(new),
            })
        };

        repo.export(&git, &[&tree], &[commit]).await?;
        Ok(deltas.into_iter().filter_map(content).collect())
    }
}

/// Turns a `keep` entry into a pattern. As in `.gitignore`, a bare name counts at any depth.
fn kept_pattern(folder: &str) -> String {
    let folder = folder.trim_end_matches('/');
    folder
        .strip_prefix('.')
        .filter(|rest| rest.starts_with('/'))
        .unwrap_or(folder)
        .into()
}

async fn remove(path: PathBuf) -> Result<()> {
    let remove = move || fs::remove_file(&path).or_else(|_| remove_tree(&path));
    tokio::task::spawn_blocking(remove)
        .await?
        .context("cannot clear the last checkout")
}
