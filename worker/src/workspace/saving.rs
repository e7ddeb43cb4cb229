//! Saves the work that has not landed. It becomes branches before its worktree is removed, and each
//! is pushed if the guards allow.

use std::fs;
use std::path::Path;

use anyhow::Result;
use laneway_model::text::count;
use laneway_proto::Saved;

use super::Workspace;
use super::side_work::SideKind;
use super::snapshot::Snapshot;
use super::tree::{Progress, Worktree};
use crate::attempt_dir::{AttemptDir, remove_tree};
use crate::repo::apply::{Change, apply};
use crate::repo::commits::Commit;
use crate::repo::guards::Finding;
use crate::repo::{Git, SAVED, WorkspaceError, lfs, trees};
use crate::saved_branches::SUBMODULE;

/// The most pieces of side work that a report describes one by one. The log has them all.
const DESCRIBED_SIDES: usize = 8;

pub struct SavedWork {
    /// The clone that has the branches. With no branches, it is the folder that has the files.
    place: String,
    branches: Vec<SavedBranch>,
}

struct SavedBranch {
    /// The branch's name in the clone.
    name: String,
    content: Content,
    push: PushState,
}

enum Content {
    /// The checked-out commit, with the files as they were left.
    Main,
    /// The work in the submodule at this path.
    Submodule(String),
    Side(SideKind),
}

enum PushState {
    NotTried,
    Pushed {
        /// The branch's name on the remote.
        name: String,
        commit: String,
    },
    /// The branch must not reach the remote. There is no cause if the report gives it already.
    Withheld(Option<String>),
}

impl SavedWork {
    /// Returns the record for the report. It names the first branch, and the others follow from
    /// that.
    pub fn record(&self) -> Saved {
        let place = self.place.clone();
        let Some(first) = self.branches.first() else {
            return Saved {
                place,
                ..Saved::default()
            };
        };
        let PushState::Pushed { name, commit } = &first.push else {
            return Saved {
                branch: first.name.clone(),
                place,
                ..Saved::default()
            };
        };

        let is_all_pushed = self
            .branches
            .iter()
            .all(|branch| matches!(branch.push, PushState::Pushed { .. }));
        let rest_place = if is_all_pushed { String::new() } else { place };
        Saved {
            branch: name.clone(),
            commit: commit.clone(),
            rest_place,
            ..Saved::default()
        }
    }

    /// Work in a submodule belongs in another repository, and the rest is not whole without it.
    pub fn can_be_pushed(&self) -> bool {
        !self.branches.is_empty()
            && !self
                .branches
                .iter()
                .any(|it| matches!(it.content, Content::Submodule(_)))
    }

    /// Says what [`SavedWork::record`] does not: which further branches there are, and why some
    /// are not pushed.
    pub fn describe_all(&self) -> Vec<String> {
        self.branches
            .iter()
            .filter_map(SavedBranch::describe)
            .collect()
    }

    /// Shortens [`SavedWork::describe_all`] to what fits in a report.
    pub fn describe(&self) -> Vec<String> {
        let mut notes = self.describe_all();
        if let Some(last) = self.branches.last()
            && notes.len() > DESCRIBED_SIDES
        {
            let more = count(notes.len() - DESCRIBED_SIDES, "more piece");
            notes.truncate(DESCRIBED_SIDES);
            notes.push(format!(
                "its log names {more} of saved work, up to the branch {}",
                last.name
            ));
        }
        notes
    }
}

impl SavedBranch {
    fn describe(&self) -> Option<String> {
        let name = &self.name;
        Some(match (&self.content, &self.push) {
            (Content::Main, PushState::Withheld(Some(cause))) => {
                format!("its work is not pushed, since {cause}")
            }
            (Content::Main, _) => return None,
            (Content::Submodule(path), _) => {
                format!("its work in {path} is saved in the branch {name}")
            }
            (Content::Side(kind), PushState::Pushed { name, .. }) => {
                format!("{kind} is saved on the remote, in the branch {name}")
            }
            (Content::Side(kind), PushState::Withheld(Some(cause))) => {
                format!("{kind} is saved in the branch {name}, which is not pushed, since {cause}")
            }
            (Content::Side(kind), PushState::NotTried | PushState::Withheld(None)) => {
                format!("{kind} is saved in the branch {name}")
            }
        })
    }
}

impl Worktree {
    /// Keeps all that the remote lacks in branches of the clone. The lane has no process left.
    async fn save(&self) -> Option<SavedWork> {
        match self.save_branches().await {
            Ok(branches) if branches.is_empty() => None,
            Ok(branches) => Some(SavedWork {
                place: self.repo.clone.to_string_lossy().into(),
                branches,
            }),
            Err(error) => Some(SavedWork {
                place: self.set_aside(&error)?,
                branches: Vec::new(),
            }),
        }
    }

    async fn save_branches(&self) -> Result<Vec<SavedBranch>> {
        let mut branches = Vec::new();
        let mut add = |name, content| {
            branches.push(SavedBranch {
                name,
                content,
                push: PushState::NotTried,
            })
        };

        if self.snapshot().await?.is_some() {
            add(self.saved_as.clone(), Content::Main);
        }
        for (path, name) in self.save_submodules().await? {
            add(name, Content::Submodule(path));
        }

        for (name, side) in self.save_side_work().await? {
            add(name, Content::Side(side.kind));
        }
        Ok(branches)
    }

    /// Returns the path of each submodule that has work, with the branch of the clone that has it.
    async fn save_submodules(&self) -> Result<Vec<(String, String)>> {
        let shared = self.repo.shared();
        let mut saved = Vec::new();
        for submodule in self.submodules().await? {
            let git = &submodule.git;
            let mut is_unpushed = false;
            if let Some(head) = &submodule.head {
                let was_made_here = git
                    .run(&["log", "--walk-reflogs", "--format=%gs", "HEAD"])
                    .await
                    .unwrap_or_default()
                    .contains("commit");
                is_unpushed = was_made_here
                    && !git
                        .run(&["rev-list", "-1", head, "--not", "--remotes"])
                        .await?
                        .is_empty();
            }
            if !is_unpushed && !self.has_edits(&submodule) {
                continue;
            }

            let tree = submodule.tree.clone();
            let is_shallow = git.run(&["rev-parse", "--is-shallow-repository"]).await? == "true";
            let parents = if is_shallow {
                Vec::new()
            } else {
                Vec::from_iter(submodule.head.clone())
            };
            let objects: Vec<&str> = [&tree]
                .into_iter()
                .chain(&parents)
                .map(String::as_str)
                .collect();
            self.repo.export(git, &objects, &[]).await?;
            let path = trees::show(&submodule.path);
            let commit = Commit::unsigned(
                &tree,
                parents,
                format!("Unfinished work in the submodule {path}"),
            )
            .write(&shared)
            .await?;
            let branch = format!("{}{SUBMODULE}{}", self.saved_as, saved.len() + 1);
            shared
                .run(&["update-ref", &format!("refs/heads/{branch}"), &commit])
                .await?;
            saved.push((path, branch));
        }
        Ok(saved)
    }

    /// Moves the worktree away whole, for work that git cannot take, as on a full disk. Returns its
    /// new place.
    fn set_aside(&self, cause: &anyhow::Error) -> Option<String> {
        let folder = self.repo.clone.with_file_name("rescued");
        let place = folder.join(self.saved_as.trim_start_matches(SAVED).replace('/', "-"));
        tracing::warn!(
            "cannot commit the worktree, so it is kept as {}: {cause:#}",
            place.display()
        );
        let moved = fs::create_dir_all(folder).and_then(|()| fs::rename(&self.repo.path, &place));
        moved.ok().map(|()| place.to_string_lossy().into())
    }

    /// Notes that the work is safe, so that the attempt's folders may be cleared.
    pub fn release(&self) {
        _ = fs::remove_file(&self.note);
        if !self.repo.admin.starts_with(&self.repo.path) {
            _ = remove_tree(&self.repo.admin);
        }
    }
}

impl Workspace<'_> {
    /// Saves the unlanded work. From now on, what happens to the files is no part of the work.
    pub async fn save(&mut self) -> Option<SavedWork> {
        _ = self.mend_repository().await;
        _ = self.tree.settle().await;
        let work = self.tree.save().await;
        let first = work.as_ref().and_then(|work| work.branches.first());
        let main = first.filter(|branch| matches!(branch.content, Content::Main));
        self.tree.frozen = Some(main.map(|branch| branch.name.clone()));
        _ = self.tree.remember();
        work
    }

    /// The lane's work once it is saved. It is `None` if this attempt has added nothing to what is pushed.
    pub async fn last_change(&self) -> Option<Change> {
        let start = &self.tree.progress.start;
        match &self.tree.frozen {
            _ if self.is_pushed() => self.sealed.clone(),
            Some(Some(branch)) => Snapshot::change(&self.git(), &format!("refs/heads/{branch}"))
                .await
                .ok(),
            _ if self.landed.is_some() => None,
            _ => Some(Change {
                start: start.clone(),
                head: start.clone(),
            }),
        }
    }

    /// Copies each saved branch that the guards allow to the remote, and notes in `work` how that
    /// went. The names are the attempt's own, so the pushes need no fence. Safe to cancel.
    pub async fn push_saved(&mut self, work: &mut SavedWork) -> Result<(), WorkspaceError> {
        self.refresh().await?;

        let mut outcome = Ok(());
        for branch in &mut work.branches {
            let git = self.git();
            let tip = git
                .run(&["rev-parse", &format!("refs/heads/{}", branch.name)])
                .await?;
            let pushed = match branch.content {
                Content::Main => {
                    self.push_main(&branch.name, Commit::read(&git, &tip).await?)
                        .await
                }
                Content::Side(_) => self.push_side(&branch.name, tip).await,
                Content::Submodule(_) => continue,
            };
            match pushed {
                Ok(state) => branch.push = state,
                // The remote has refused this branch, and may well take the others.
                Err(refusal @ WorkspaceError::NeedsHuman(_)) => outcome = Err(refusal),
                Err(error) => return Err(error),
            }
        }
        outcome
    }

    async fn push_main(
        &mut self,
        branch: &str,
        mut commit: Commit,
    ) -> Result<PushState, WorkspaceError> {
        let git = self.git();
        let mut progress = self.tree.progress.clone();
        if !self.is_sound(&progress.start).await? {
            let onto = self.start_on(self.floor()).await?;
            let Some(tree) = apply(&git, &progress.start, &commit.tree, &onto)
                .await?
                .if_clean()
            else {
                return Ok(self.withhold_removed_commits());
            };
            progress.squashed.extend(
                self.squash_range(&progress.start, &[&commit.parents[0]])
                    .await?,
            );
            progress.start.clone_from(&onto);
            commit = Commit::unsigned(&tree, vec![onto], Snapshot::message(&progress)?);
            commit.id = commit.write(&git).await?;
        }

        let start = progress.start.clone();
        let mut findings = self.forbidden_in_history(&start, &commit.id).await?;
        // Without its commits, the work has nothing that it has since mended.
        if !findings.is_empty() {
            findings = self
                .guards
                .read_change(&self.remote, &start, &commit.tree)
                .await?;
            findings.retain(Finding::forbids_any_push);
            commit.parents = vec![start.clone()];
            commit.message = Snapshot::message(&Progress {
                squashed: Default::default(),
                ..progress
            })?;
        }

        if !findings.is_empty() {
            let is_news = findings
                .iter()
                .any(|finding| !self.findings.contains(finding));
            self.note_findings(&findings);
            return Ok(PushState::Withheld(
                is_news.then(|| Finding::join(&findings)),
            ));
        }

        let commit = self
            .committer
            .recommit(Commit {
                author: self.committer.author.clone(),
                ..commit
            })
            .await?;
        self.push_new_branch(branch, commit, &start).await
    }

    async fn push_side(
        &mut self,
        branch: &str,
        commit: String,
    ) -> Result<PushState, WorkspaceError> {
        // Side work is never moved to another start, so all that it may be built on must be sound.
        let mut foundations = self.tree.starts();
        for tip in self.tree.fetched_base_tips().await {
            foundations.extend(
                self.tree
                    .repo
                    .git()
                    .ask(&["merge-base", &commit, &tip])
                    .await?,
            );
        }

        for foundation in foundations {
            // An earlier attempt's start may be a commit that only its own worker has.
            if !self.is_sound(&foundation).await.unwrap_or(false) {
                return Ok(self.withhold_removed_commits());
            }
        }

        let start = self.tree.progress.start.clone();
        let findings = self.forbidden_in_history(&start, &commit).await?;
        if !findings.is_empty() {
            self.note_findings(&findings);
            return Ok(PushState::Withheld(Some(Finding::join(&findings))));
        }
        self.push_new_branch(branch, commit, &start).await
    }

    fn withhold_removed_commits(&self) -> PushState {
        PushState::Withheld(Some(format!(
            "it has commits that are no longer on `{}`",
            self.base
        )))
    }

    /// Returns what the guards forbid in the commits that a push of `tip` would carry.
    async fn forbidden_in_history(
        &self,
        start: &str,
        tip: &str,
    ) -> Result<Vec<Finding>, WorkspaceError> {
        let commits =
            Commit::read_range(&self.git(), &[tip, "--not", start, "--remotes=origin"]).await?;
        let mut findings = Vec::new();
        for finding in self
            .guards
            .read_history(&self.remote, start, &commits)
            .await?
        {
            // A staged file is in two commits of a stash.
            if finding.forbids_any_push() && !findings.contains(&finding) {
                findings.push(finding);
            }
        }
        Ok(findings)
    }

    async fn push_new_branch(
        &self,
        branch: &str,
        commit: String,
        start: &str,
    ) -> Result<PushState, WorkspaceError> {
        let name = self.remote_saved_name(branch).await?;
        lfs::upload(&self.remote, &commit, start).await?;
        self.remote
            .push(&name, "", &commit)
            .await?
            .map_err(|error| self.remote.refused(&name, error))?;
        Ok(PushState::Pushed { name, commit })
    }
}

/// Saves the work of an attempt that did not get to its end, and has no process left.
pub async fn rescue(attempt_dir: &AttemptDir) -> Option<Saved> {
    let tree = Worktree::of(attempt_dir)?;
    let saved = tree.save().await.map(|work| work.record());
    tree.release();
    saved.inspect(|Saved { branch, place, .. }| {
        tracing::info!("saved unpushed work: {branch} in {place}")
    })
}

/// Saves the work of an attempt that may be running. Returns the work that the remote lacks, if there is
/// any, with a git that has it.
pub async fn keep_safe(attempt_dir: &AttemptDir) -> Result<Option<(Git, Change)>> {
    let Some(tree) = Worktree::of(attempt_dir) else {
        return Ok(None);
    };
    let snapshot = tree.snapshot().await?;
    if tree.frozen.is_none() {
        tree.save_side_work().await?;
    }

    let git = tree.repo.shared();
    let Some(snapshot) = snapshot else {
        return Ok(None);
    };
    let change = Snapshot::change(&git, &snapshot).await?;
    Ok(Some((git, change)))
}

/// Returns the work of an attempt that may be running, and saves nothing. Its head is a tree.
pub async fn look_at(attempt_dir: &AttemptDir) -> Result<Option<(Git, Change)>> {
    let Some(tree) = Worktree::of(attempt_dir).filter(|tree| tree.frozen.is_none()) else {
        return Ok(None);
    };
    let work = tree.look().await?;
    Ok(Some((
        tree.repo.shared(),
        Change {
            start: work.start,
            head: work.tree,
        },
    )))
}

pub async fn keep_all_safe(home: &Path) {
    for attempt_dir in AttemptDir::all(home) {
        if let Err(error) = keep_safe(&attempt_dir).await {
            tracing::warn!("cannot save a worktree's work: {error:#}");
        }
    }
}
