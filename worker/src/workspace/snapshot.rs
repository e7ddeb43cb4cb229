//! Commits the work as it stands to a branch of the clone, and for an agent to its checkpoint too.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result};

use super::tree::{Progress, Worktree};
use crate::repo::apply::Change;
use crate::repo::commits::Commit;
use crate::repo::{Git, Remote, WorkspaceError, lfs, lock};

pub const SUBJECT: &str = "Unfinished work [skip ci]";
/// This folder beside the bundle has the content that the bundle's files have in Git LFS.
const LFS_FOLDER: &str = "lfs";

/// A commit of unfinished work. Its first parent is the work's last commit, and its message has the
/// progress.
pub struct Snapshot {
    pub commit: Commit,
    pub progress: Progress,
}

impl Snapshot {
    pub fn of(commit: Commit) -> Option<Self> {
        let progress = commit
            .message
            .strip_prefix(SUBJECT)?
            .trim_start()
            .lines()
            .next()?;
        let progress = serde_json::from_str(progress).ok()?;
        if commit.parents.is_empty() {
            return None;
        }
        Some(Self { commit, progress })
    }

    /// The work in the snapshot that this names.
    pub async fn change(git: &Git, name: &str) -> Result<Change> {
        let Self { commit, progress } =
            Self::of(Commit::read(git, name).await?).context("it is no snapshot")?;
        Ok(Change {
            start: progress.start,
            head: commit.tree,
        })
    }

    pub fn message(progress: &Progress) -> Result<String> {
        Ok(format!("{SUBJECT}\n\n{}", serde_json::to_string(progress)?))
    }
}

impl Worktree {
    /// Points the saved branch at a commit of the worktree as it is. If the remote has all of the
    /// work, there is no branch and it returns `None`. The lane may be running meanwhile.
    pub async fn snapshot(&self) -> Result<Option<String>> {
        if let Some(frozen) = &self.frozen {
            return Ok(frozen.clone());
        }
        let git = self.repo.shared();
        let name = format!("refs/heads/{}", self.saved_as);
        let (look, last) = tokio::try_join!(self.look(), git.find(&name))?;
        let is_pushed = Some(&look.tree) == self.progress.pushed_tree.as_ref();
        if is_pushed
            || (look.tree == git.tree_of(&look.heads[0]).await?
                && self.own_commits(&look.start, &look.heads).await?.is_empty())
        {
            if last.is_some() {
                self.delete_ref(&name).await?;
            }
            if let Some(bundle) = &self.bundle {
                _ = fs::remove_file(bundle);
            }
            return Ok(None);
        }

        let mut parents = look.heads;
        for commit in [&look.start]
            .into_iter()
            .chain(&self.progress.squashed.parents)
        {
            if !parents.contains(commit) && !git.contains(&parents[0], commit).await? {
                parents.push(commit.clone());
            }
        }

        let message = Snapshot::message(&Progress {
            start: look.start,
            ..self.progress.clone()
        })?;
        if let Some(last) = last
            && let old = Commit::read(&git, &last).await?
            && (&old.tree, &old.parents, &old.message) == (&look.tree, &parents, &message)
        {
            return Ok(Some(last));
        }

        let snapshot = Commit::unsigned(&look.tree, parents, message)
            .write(&git)
            .await?;
        git.run(&["update-ref", &name, &snapshot]).await?;
        if let Some(bundle) = &self.bundle
            && let Err(error) = self.write_bundle(&name, bundle).await
        {
            tracing::warn!("cannot put the work in the checkpoint: {error:#}");
        }
        Ok(Some(snapshot))
    }

    /// Deletes a ref of the clone. That takes the lock on `packed-refs`, which a fetch needs too.
    pub(super) async fn delete_ref(&self, name: &str) -> Result<()> {
        let _lock = lock(&self.repo.clone).await?;
        self.repo
            .shared()
            .run(&["update-ref", "-d", name])
            .await
            .map(drop)
    }

    /// Replaces `bundle` by one that holds the clone's ref `name`.
    pub(super) async fn write_bundle(&self, name: &str, bundle: &Path) -> Result<()> {
        let range = [name, "--not", &self.floor];
        lfs::copy_out(&self.repo.clone, &range, &bundle.with_file_name(LFS_FOLDER)).await?;
        let folder = tempfile::tempdir_in(
            self.note
                .parent()
                .context("the note is in an attempt's folder")?,
        )?;
        let draft = folder.path().join("bundle");
        self.repo
            .shared()
            .run(
                &[
                    &["bundle", "create", "--quiet", &draft.to_string_lossy()],
                    &range[..],
                ]
                .concat(),
            )
            .await?;
        Ok(fs::rename(draft, bundle)?)
    }

    /// Returns the snapshot that an earlier attempt left in the checkpoint.
    pub(super) async fn carried(
        &self,
        remote: &Remote,
    ) -> Result<Option<Snapshot>, WorkspaceError> {
        let Some(bundle) = self.bundle.as_ref().filter(|bundle| bundle.exists()) else {
            return Ok(None);
        };
        let commit = unbundle(remote, bundle).await?;
        Ok(Some(Snapshot::of(commit).context("it holds no snapshot")?))
    }
}

/// Gives the clone the objects of a bundle from a checkpoint, and returns the commit that it names.
pub(super) async fn unbundle(remote: &Remote, bundle: &Path) -> Result<Commit, WorkspaceError> {
    let git = remote.clone.git();
    // A force-push may have taken the commits that the bundle builds on off every branch.
    for commit in bundle_header(bundle)?
        .iter()
        .filter_map(|line| line.strip_prefix('-')?.split(' ').next())
    {
        if git.find(commit).await?.is_none() {
            remote.try_to_fetch(commit).await?;
        }
    }

    let listed = git
        .run(&["bundle", "unbundle", &bundle.to_string_lossy()])
        .await?;
    lfs::take_in(
        &remote.clone.path,
        bundle.parent().unwrap_or(bundle),
        LFS_FOLDER.as_ref(),
    )
    .await?;
    Ok(Commit::read(&git, listed.split(' ').next().unwrap_or_default()).await?)
}

/// Returns the lines that name a bundle's refs and, after a `-`, the commits that it builds on.
pub(super) fn bundle_header(bundle: &Path) -> Result<Vec<String>> {
    let lines = BufReader::new(fs::File::open(bundle)?)
        .lines()
        .map_while(Result::ok);
    Ok(lines.take_while(|line| !line.is_empty()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_and_a_note_of_format_1_are_read() {
        let progress =
            r#"{"start":"s","pushed":"p","conflict":{"with":"w","tree":"t","files":["a"]}}"#;
        let commit = Commit::unsigned(
            "tree",
            vec!["head".into()],
            format!("{SUBJECT}\n\n{progress}"),
        );
        let read = Snapshot::of(commit).unwrap().progress;
        assert_eq!(
            (
                &*read.start,
                read.pushed.as_deref(),
                read.conflict.unwrap().files
            ),
            ("s", Some("p"), vec!["a".into()])
        );

        let note = format!(
            r#"{{"clone":"/c","admin":"/c/lanes/1","path":"/w","note":"/n","saved_as":"b","bundle":null,"floor":"f",
            "progress":{progress},"sealed":"x","byproducts":[[[97],[1,2,3]]]}}"#
        );
        let tree: Worktree = serde_json::from_str(&note).unwrap();
        assert_eq!(
            (tree.repo.admin, &*tree.saved_as, tree.frozen),
            ("/c/lanes/1".into(), "b", Some(Some("x".into())))
        );
    }
}
