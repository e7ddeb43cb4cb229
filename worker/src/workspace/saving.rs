//! Work that has not landed. It becomes a branch before its worktree is removed, and is pushed if the guards allow.

use std::fs;
use std::path::Path;

use anyhow::Result;
use laneway_proto::Saved;

use super::Workspace;
use super::snapshot::Snapshot;
use super::tree::{Progress, Worktree};
use crate::berth::{Berth, remove_tree};
use crate::repo::apply::apply;
use crate::repo::commits::Commit;
use crate::repo::guards::Finding;
use crate::repo::{SAVED, Trouble, lfs, trees};

pub struct SavedWork {
    /// The first of its branches.
    pub saved: Saved,
    /// For each submodule that has work: its path, and the branch of the clone that has that.
    pub submodules: Vec<(String, String)>,
}

impl Worktree {
    /// Keeps all that the remote lacks, in branches of the clone. The lane has no process left.
    async fn save(&self) -> Option<SavedWork> {
        let all = async {
            let main = self.snapshot().await?.map(|_| self.saved_as.clone());
            let (side, submodules) = (self.save_side_work().await?, self.save_submodules().await?);
            let first = main.or(submodules.first().map(|(_, branch)| branch.clone())).or(side);
            anyhow::Ok(first.map(|branch| (branch, submodules)))
        };
        match all.await {
            Ok(found) => found.map(|(branch, submodules)| {
                let saved = Saved { branch, place: self.repo.clone.to_string_lossy().into(), ..Saved::default() };
                SavedWork { saved, submodules }
            }),
            Err(error) => Some(SavedWork { saved: self.set_aside(&error)?, submodules: Vec::new() }),
        }
    }

    /// The lane's own stash and branches.
    async fn save_side_work(&self) -> Result<Option<String>> {
        let (git, shared, mut first) = (self.repo.git(), self.repo.shared(), None);
        let listed = ["for-each-ref", "--format=%(objectname)", "--no-merged=HEAD", "refs/heads", "refs/stash"];
        // With no commit checked out, git refuses the question.
        for (number, commit) in (1..).zip(git.lines(&listed).await.unwrap_or_default()) {
            self.repo.export(&git, &[&commit], &[&self.progress.start]).await?;
            if !shared.run(&["rev-list", "-1", &commit, "--not", &self.floor, "--remotes=origin"]).await?.is_empty() {
                let branch = format!("{}-side-{number}", self.saved_as);
                shared.run(&["update-ref", &format!("refs/heads/{branch}"), &commit]).await?;
                first.get_or_insert(branch);
            }
        }
        Ok(first)
    }

    async fn save_submodules(&self) -> Result<Vec<(String, String)>> {
        let (shared, mut saved) = (self.repo.shared(), Vec::new());
        for submodule in self.submodules().await? {
            let (git, mut is_unpushed) = (&submodule.git, false);
            if let Some(head) = &submodule.head {
                let was_made_here = git
                    .run(&["log", "--walk-reflogs", "--format=%gs", "HEAD"])
                    .await
                    .unwrap_or_default()
                    .contains("commit");
                is_unpushed =
                    was_made_here && !git.run(&["rev-list", "-1", head, "--not", "--remotes"]).await?.is_empty();
            }
            if !is_unpushed && !self.has_edits(&submodule) {
                continue;
            }

            let tree = submodule.tree.clone();
            let is_shallow = git.run(&["rev-parse", "--is-shallow-repository"]).await? == "true";
            let parents = Vec::from_iter(submodule.head.clone().filter(|_| !is_shallow));
            let objects: Vec<&str> = [&tree].into_iter().chain(&parents).map(String::as_str).collect();
            self.repo.export(git, &objects, &[]).await?;
            let path = trees::show(&submodule.path);
            let commit = Commit::unsigned(&tree, parents, format!("Unfinished work in the submodule {path}"))
                .write(&shared)
                .await?;
            let branch = format!("{}-submodule-{}", self.saved_as, saved.len() + 1);
            shared.run(&["update-ref", &format!("refs/heads/{branch}"), &commit]).await?;
            saved.push((path, branch));
        }
        Ok(saved)
    }

    /// For work that git cannot take, as on a full disk.
    fn set_aside(&self, cause: &anyhow::Error) -> Option<Saved> {
        let folder = self.repo.clone.with_file_name("rescued");
        let place = folder.join(self.saved_as.trim_start_matches(SAVED).replace('/', "-"));
        tracing::warn!("cannot commit the worktree, so it is kept as {}: {cause:#}", place.display());
        let moved = fs::create_dir_all(folder).and_then(|()| fs::rename(&self.repo.path, &place));
        moved.ok().map(|()| Saved { place: place.to_string_lossy().into(), ..Saved::default() })
    }

    /// Its work is safe, so its berth may be cleared.
    pub fn release(&self) {
        _ = fs::remove_file(&self.note);
        if !self.repo.admin.starts_with(&self.repo.path) {
            _ = remove_tree(&self.repo.admin);
        }
    }
}

impl Workspace<'_> {
    /// From now on, what happens to the files is no part of the work.
    pub async fn save(&mut self) -> Option<SavedWork> {
        _ = self.mend_repository().await;
        _ = self.tree.settle().await;
        let work = self.tree.save().await;
        let main = work.as_ref().map(|work| &work.saved.branch).filter(|branch| **branch == self.tree.saved_as);
        self.tree.frozen = Some(main.cloned());
        _ = self.tree.remember();
        work
    }

    /// Copies a saved branch to the remote. Its name is the attempt's own, so it needs no fence. The inner error says
    /// why it must stay on this worker.
    pub async fn push_saved(&mut self, branch: &str) -> Result<Result<Saved, String>, Trouble> {
        let (git, mut progress) = (self.git(), self.tree.progress.clone());
        let mut commit = Commit::read(&git, &git.run(&["rev-parse", &format!("refs/heads/{branch}")]).await?).await?;
        let is_main = branch == self.tree.saved_as;

        self.refresh().await?;
        let is_sound = self.is_sound(&progress.start).await?;
        let removed = format!("it has commits that are no longer on `{}`", self.base);
        if !is_main && (!is_sound || self.tree.has_moved) {
            return Ok(Err(removed));
        }
        if !is_sound {
            let onto = self.start_on(self.floor()).await?;
            let Some(tree) = apply(&git, &progress.start, &commit.tree, &onto).await?.if_clean() else {
                return Ok(Err(removed));
            };
            progress.folded.extend(self.fold(&progress.start, &[&commit.parents[0]]).await?);
            progress.start.clone_from(&onto);
            commit = Commit::unsigned(&tree, vec![onto], Snapshot::message(&progress)?);
            commit.id = commit.write(&git).await?;
        }

        let start = progress.start.clone();
        let commits = Commit::read_range(&git, &[&commit.id, "--not", &start, "--remotes=origin"]).await?;
        let mut findings = self.guards.read_history(&self.remote, &start, &commits).await?;
        findings.retain(Finding::forbids_any_push);
        // Without its commits, the work has nothing that it has since mended.
        if is_main && !findings.is_empty() {
            findings = self.guards.read_change(&self.remote, &start, &commit.tree).await?;
            findings.retain(Finding::forbids_any_push);
            commit.parents = vec![start.clone()];
            commit.message = Snapshot::message(&Progress { folded: Default::default(), ..progress })?;
        }
        if !findings.is_empty() {
            let is_news = findings.iter().any(|finding| !self.findings.contains(finding));
            self.note_findings(&findings);
            return Ok(Err(if is_news { Finding::join(&findings) } else { String::new() }));
        }

        let commit = if is_main {
            self.committer.recommit(Commit { author: self.committer.author.clone(), ..commit }).await?
        } else {
            commit.id
        };
        let branch = self.remote_saved_name(branch).await?;
        lfs::upload(&self.remote, &commit, &start).await?;
        self.remote.push(&branch, "", &commit).await?.map_err(|error| self.remote.refused(&branch, error))?;
        Ok(Ok(Saved { branch, commit, ..Saved::default() }))
    }
}

/// For a berth whose attempt did not get to the end, and has no process left.
pub async fn rescue(berth: &Berth) -> Option<Saved> {
    let tree = Worktree::of(berth)?;
    let saved = tree.save().await.map(|work| work.saved);
    tree.release();
    saved.inspect(|Saved { branch, place, .. }| tracing::info!("saved unpushed work: {branch} in {place}"))
}

/// For a berth whose attempt may be running.
pub async fn keep_safe(berth: &Berth) -> Result<()> {
    match Worktree::of(berth) {
        Some(tree) => tree.snapshot().await.map(drop),
        None => Ok(()),
    }
}

pub async fn keep_all_safe(home: &Path) {
    for berth in Berth::all(home) {
        if let Err(error) = keep_safe(&berth).await {
            tracing::warn!("cannot save a worktree's work: {error:#}");
        }
    }
}
