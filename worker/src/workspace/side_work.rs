//! Side work: the stashes and local branches that a lane leaves beside its checked-out commit.
//!
//! Side work never lands. Each piece is saved as a branch of the clone, without the files that are
//! no part of the work. An agent's next attempt gets its side work back from the checkpoint.

use std::fmt;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use laneway_runtime::system::random_uid;
use serde::{Deserialize, Serialize};

use super::snapshot::{bundle_header, unbundle};
use super::tree::{Worktree, as_strs};
use crate::repo::commits::Commit;
use crate::repo::staging::list;
use crate::repo::{Git, Remote, WorkspaceError, lock, trees};
use crate::saved_branches::{SIDE, STASH_TRAILER};

const STASH_REF: &str = "refs/stash";

/// One stash or branch. Checkpoints hold this as JSON, so fields are only ever added.
#[derive(Clone, Serialize, Deserialize)]
pub struct Side {
    pub kind: SideKind,
    pub commit: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum SideKind {
    /// A local branch with this name.
    Branch(String),
    Stash,
}

/// The message of the one commit in a checkpoint's bundle that has all side work as its parents.
#[derive(Serialize, Deserialize)]
struct Contents {
    sides: Vec<Side>,
    /// The starts that the side work may be built on. See [`Worktree::past_starts`].
    starts: Vec<String>,
}

impl fmt::Display for SideKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Branch(name) => write!(f, "its branch `{name}`"),
            Self::Stash => write!(f, "its stash"),
        }
    }
}

impl Worktree {
    /// Makes a branch of the clone for each piece of side work, and returns them with their names.
    /// The lane may be running meanwhile.
    pub async fn save_side_work(&self) -> Result<Vec<(String, Side)>> {
        // The periodic save must not overwrite the last one with an older view.
        let _lock = lock(&self.note).await?;
        let shared = self.repo.shared();
        let pattern = format!("refs/heads/{}{SIDE}*", self.saved_as);
        let listing = ["for-each-ref", "--format=%(refname:strip=2)", &pattern];
        let (sides, mut stale) = tokio::try_join!(self.clean_side_work(), shared.lines(&listing))?;

        let mut saved = Vec::new();
        for (number, side) in (1..).zip(&sides) {
            let branch = format!("{}{SIDE}{number}", self.saved_as);
            shared
                .run(&["update-ref", &format!("refs/heads/{branch}"), &side.commit])
                .await?;
            stale.retain(|name| *name != branch);
            saved.push((branch, side.clone()));
        }

        for branch in stale {
            self.delete_ref(&format!("refs/heads/{branch}")).await?;
        }

        if self.frozen.is_none()
            && let Err(error) = self.bundle_side_work(sides).await
        {
            tracing::warn!("cannot put the stashes and side branches in the checkpoint: {error:#}");
        }
        Ok(saved)
    }

    /// Lists the branches that `HEAD` lacks, and then every stash from the oldest on.
    pub(super) async fn list_side_work(&self) -> Result<Vec<Side>> {
        let git = self.repo.git();
        let all = [
            "for-each-ref",
            "--format=%(objectname) %(refname)",
            "refs/heads",
            STASH_REF,
        ];
        let refs = match git.lines(&[&all[..], &["--no-merged=HEAD"]].concat()).await {
            Ok(refs) => refs,
            // No commit is checked out. If this fails too, the lane has removed its repository.
            Err(_) => git.lines(&all).await.unwrap_or_default(),
        };

        let mut sides = Vec::new();
        for (commit, name) in refs.iter().filter_map(|line| line.split_once(' ')) {
            if let Some(branch) = name.strip_prefix("refs/heads/") {
                sides.push(Side {
                    kind: SideKind::Branch(branch.into()),
                    commit: commit.into(),
                });
                continue;
            }
            // The ref names only the newest stash. Its log has the others.
            let mut stashes = git
                .lines(&["rev-list", "--walk-reflogs", STASH_REF, "--"])
                .await?;
            if stashes.is_empty() {
                stashes.push(commit.into());
            }
            sides.extend(stashes.into_iter().rev().map(|commit| Side {
                kind: SideKind::Stash,
                commit,
            }));
        }
        Ok(sides)
    }

    /// Returns the side work as commits of the clone that hold only what the work itself wrote.
    async fn clean_side_work(&self) -> Result<Vec<Side>> {
        let mut sides = self.list_side_work().await?;
        sides.retain(|side| !self.sides_of_setup.contains(&side.commit));
        if sides.is_empty() {
            return Ok(sides);
        }

        // A stash is rebuilt on the cleaned history of the commit that it was made on.
        let git = self.repo.git();
        let start = &self.progress.start;
        let mut tips = vec![git.find("HEAD").await?.unwrap_or_else(|| start.clone())];

        for side in &sides {
            tips.push(match side.kind {
                SideKind::Branch(_) => side.commit.clone(),
                SideKind::Stash => git
                    .find(&format!("{}^", side.commit))
                    .await?
                    .unwrap_or_else(|| start.clone()),
            });
        }

        self.repo.export(&git, &as_strs(&tips), &[start]).await?;
        let tips = self
            .clean_history(&self.left_out, start, tips, None)
            .await?;
        let (head, tips) = tips.split_first().expect("`HEAD` comes first");

        let mut cleaned = Vec::new();
        for (Side { kind, commit }, tip) in sides.into_iter().zip(tips) {
            let commit = match kind {
                SideKind::Branch(_) => self.has_own_commits(tip, head).await?.then(|| tip.clone()),
                SideKind::Stash => self.clean_stash(&commit, tip).await?,
            };
            cleaned.extend(commit.map(|commit| Side { kind, commit }));
        }
        Ok(cleaned)
    }

    /// True if `tip` has a commit that is neither in `head` nor on the remote.
    async fn has_own_commits(&self, tip: &str, head: &str) -> Result<bool> {
        let others = self.other_branches();
        let known = [
            vec![head, &self.floor],
            as_strs(self.progress.pushed.as_slice()),
            as_strs(&others),
        ]
        .concat();
        let found = self
            .repo
            .shared()
            .run(&[&["rev-list", "-1", tip, "--not"], &known[..]].concat())
            .await?;
        Ok(!found.is_empty())
    }

    /// Rebuilds a stash on `parent`. Returns `None` if the stash holds nothing of the work's.
    ///
    /// Git keeps a stash's untracked files in a third parent, which no checkout shows. Here they
    /// join the other files, so the result is both a readable branch and a stash that git applies.
    async fn clean_stash(&self, id: &str, parent: &str) -> Result<Option<String>> {
        let git = self.repo.git();
        let start = &self.progress.start;
        let stash = Commit::read(&git, id).await?;

        let mut tree = stash.tree.clone();
        if let Some(untracked) = stash.parents.get(2) {
            tree = add_unless_ignored(&git, &tree, untracked).await?;
        }

        let tree = self
            .clean_tree(&git, &self.left_out, start, &tree, None)
            .await?;
        let staged = git
            .tree_of(stash.parents.get(1).map_or(parent, String::as_str))
            .await?;
        let staged = self
            .clean_tree(&git, &self.left_out, start, &staged, None)
            .await?;
        if tree == staged && tree == git.tree_of(parent).await? {
            return Ok(None);
        }

        self.repo
            .export(
                &git,
                &[&tree, &staged],
                &[start, &format!("{start}^{{tree}}")],
            )
            .await?;
        let shared = self.repo.shared();
        let message = "The index of a stash".into();
        let index = Commit {
            tree: staged,
            parents: vec![parent.into()],
            message,
            ..stash.clone()
        };
        let parents = vec![parent.into(), index.write(&shared).await?];
        let message = format!(
            "{}\n\n{STASH_TRAILER}",
            stash.message.lines().next().unwrap_or_default()
        );
        Commit {
            tree,
            parents,
            message,
            ..stash
        }
        .write(&shared)
        .await
        .map(Some)
    }

    /// Only an agent has a bundle, since a command starts afresh.
    fn side_bundle(&self) -> Option<PathBuf> {
        Some(self.bundle.as_ref()?.with_file_name("side.bundle"))
    }

    async fn bundle_side_work(&self, sides: Vec<Side>) -> Result<()> {
        let Some(bundle) = self.side_bundle() else {
            return Ok(());
        };
        if sides.is_empty() {
            _ = fs::remove_file(bundle);
            return Ok(());
        }

        let shared = self.repo.shared();
        let contents = Contents {
            sides,
            starts: self.starts(),
        };
        let parents: Vec<&str> = contents.sides.iter().map(|side| &*side.commit).collect();
        let tree = shared.tree_of(&self.floor).await?;
        let commit = Commit {
            message: serde_json::to_string(&contents)?,
            ..Commit::scratch(&tree, &parents)
        };
        let commit = commit.write(&shared).await?;

        // Writing the same bundle again would have the whole checkpoint uploaded again.
        if bundle_header(&bundle)
            .is_ok_and(|lines| lines.iter().any(|line| line.starts_with(&commit)))
        {
            return Ok(());
        }

        // Git bundles only what a ref names.
        let name = format!("refs/laneway/{}", random_uid());
        shared.run(&["update-ref", &name, &commit]).await?;
        let written = self.write_bundle(&name, &bundle).await;
        self.delete_ref(&name).await.and(written)
    }

    /// Gives a new repository the side work of the lane's last attempt. Returns true if it had any.
    pub(super) async fn restore_side_work(
        &mut self,
        remote: &Remote,
    ) -> Result<bool, WorkspaceError> {
        let Some(bundle) = self.side_bundle().filter(|bundle| bundle.exists()) else {
            return Ok(false);
        };
        let commit = unbundle(remote, &bundle).await?;
        let Contents { sides, starts } =
            serde_json::from_str(&commit.message).context("its list is damaged")?;
        self.past_starts.extend(starts);

        let git = self.repo.git();
        for (number, Side { kind, commit }) in (1..).zip(sides) {
            match kind {
                SideKind::Branch(name) => {
                    // The lane's own branch and its base are there already, and keep their names.
                    if git
                        .run(&["branch", "--no-track", "--", &name, &commit])
                        .await
                        .is_err()
                    {
                        git.run(&[
                            "branch",
                            "--no-track",
                            &format!("side-{number}-{commit:.7}"),
                            &commit,
                        ])
                        .await?;
                    }
                }
                SideKind::Stash => {
                    let stash = Commit::read(&git, &commit).await?;
                    let subject = stash.message.lines().next().unwrap_or_default();
                    git.run(&[
                        "stash",
                        "store",
                        "--quiet",
                        &format!("--message={subject}"),
                        &commit,
                    ])
                    .await?;
                }
            }
            self.restored_sides.push(commit);
        }
        Ok(true)
    }
}

/// Adds the files of the commit `untracked` to `tree`, less those that git would ignore there.
/// `git stash --all` takes ignored files too, and the very `.gitignore` that names them.
async fn add_unless_ignored(git: &Git, tree: &str, untracked: &str) -> Result<String> {
    let mut added: Vec<_> = trees::entries(git, untracked)
        .await?
        .into_iter()
        .map(|(path, entry)| (path, Some(entry)))
        .collect();
    let whole = trees::edit(git, tree, &added).await?;

    // Git reads the rules only from files.
    let (scratch, folder) = git.with_temp_index()?;
    let files = folder.path().join("files");
    fs::create_dir(&files)?;
    let scratch = scratch.with_files(&files).set("core.sparseCheckout=false");
    scratch
        .output(
            &[
                "restore",
                "--source",
                &whole,
                "--worktree",
                "--",
                ":(glob)**/.gitignore",
            ],
            &[],
        )
        .await?;
    scratch.run(&["read-tree", untracked]).await?;
    let ignored = list(&scratch, &["--cached", "--ignored", "--exclude-standard"]).await?;

    added.retain(|(path, _)| !ignored.contains(path));
    trees::edit(git, tree, &added).await
}
