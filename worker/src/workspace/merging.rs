//! Brings a lane's change into its base, once: by the forge if there is one, else by a push that
//! names the tip which it replaces.

use std::time::Duration;

use laneway_proto::{ChangeRecord, Land, MergeMethod};

use super::Workspace;
use super::forge::{Forge, Merge, Pull};
use super::seal::Draft;
use super::work::Work;
use crate::repo::apply::{self, Change, rests_on};
use crate::repo::{Mark, Remote, WorkspaceError, listed};

/// How the change stands to the base as it is now.
pub enum MergeState {
    Merged,
    /// The pull request of the lane with this id must be merged first.
    WaitsFor(String),
    /// The work on the present base, with its conflict.
    InConflict(Work),
    /// The base has all that it would add.
    AddsNothing,
    Ready(Box<Candidate>),
}

/// What the base would become.
pub struct Candidate {
    pub commit: String,
    pub tree: String,
    /// The base, with the dependencies that go with the change.
    pub start: String,
    method: MergeMethod,
    message: String,
    /// What the branch must become first, for the forge to make this very tree of it.
    pub new_branch: Option<Change>,
}

/// What the forge says of merging now.
pub enum Verdict {
    Ready,
    /// The merge waits for these checks, which are running.
    Checking(String),
    /// The merge waits for the forge to make up its mind.
    Waiting,
    /// The pull request has changed, so the base needs another look.
    Stale,
}

impl Workspace<'_> {
    /// True if the base has this lane's change: by its mark, by its pull request, or because a
    /// person who was asked to look at it has put it there by hand.
    pub(super) async fn find_merge(&mut self) -> Result<bool, WorkspaceError> {
        if let Some(forge) = self.forge.as_ref()
            && self.land() >= Land::Pr
        {
            self.pull = forge.find(self.branch(), &self.sign()).await?;
        }

        let by_pull = self.pull.as_ref().and_then(|pull| pull.merged_as.as_ref());
        let mut commit = by_pull.or(self.merged_lanes.get(&self.lane.id)).cloned();
        if let Some(held) = self
            .checkout
            .change
            .as_ref()
            .filter(|it| commit.is_none() && !it.held_for.is_empty())
        {
            let change = Change {
                start: held.start.clone(),
                head: held.head.clone(),
            };
            commit = self
                .is_in_base(&change)
                .await
                .unwrap_or(false)
                .then(|| self.base_tip.clone());
        }

        let Some(commit) = commit else {
            return Ok(false);
        };

        if self.record.is_none() {
            self.record = self.checkout.change.clone();
        }

        // The attempt that merged the change did not live to report that.
        if self.record.is_none()
            && let Some(start) = self.git().find(&format!("{commit}^")).await?
        {
            self.record = Some(
                self.measure(&Change {
                    start,
                    head: commit.clone(),
                })
                .await?,
            );
        }

        self.note_landed(commit, true);
        Ok(true)
    }

    /// Applies the change to the base as it is now.
    pub async fn apply_to_base(&mut self) -> Result<MergeState, WorkspaceError> {
        self.refresh().await?;
        if self.find_merge().await? {
            return Ok(MergeState::Merged);
        }

        self.refuse_closed_parts()?;
        if let Some(part) = self.awaited_part() {
            return Ok(MergeState::WaitsFor(part.id.clone()));
        }

        let git = self.git();
        let change = self.sealed().clone();
        let start = self.start_on(&self.base_tip).await?;
        let Some(tree) = apply::apply(&git, &change.start, &change.head, &start)
            .await?
            .if_clean()
        else {
            return Ok(MergeState::InConflict(self.on_start(&start).await?));
        };

        if tree == git.tree_of(&self.base_tip).await? {
            return Ok(MergeState::AddsNothing);
        }
        Ok(MergeState::Ready(
            self.candidate(&change, start, tree).await?.into(),
        ))
    }

    /// Returns the sealed change on another start, for the lane's agent to go on with.
    pub async fn on_start(&self, start: &str) -> Result<Work, WorkspaceError> {
        self.transplant(self.work_of(self.sealed().clone()).await?, start)
            .await
    }

    fn method(&self, merges_a_branch: bool) -> Result<MergeMethod, WorkspaceError> {
        let asked = self.checkout.merge.unwrap_or_default().method();
        let all = [
            asked,
            MergeMethod::Squash,
            MergeMethod::Merge,
            MergeMethod::Rebase,
        ];
        let is_allowed = |method: &MergeMethod| {
            !self.refused_methods.contains(method)
                && self
                    .by_forge()
                    .is_none_or(|(forge, _)| forge.methods.contains(method))
        };

        let base = &self.base;
        match all
            .into_iter()
            .filter(|method| !merges_a_branch || *method == MergeMethod::Merge)
            .find(is_allowed)
        {
            Some(method) => Ok(method),
            None if merges_a_branch => Err(WorkspaceError::NeedsHuman(format!(
                "its work merges another branch, which takes a merge commit, and the rules of `{base}` forbid those"
            ))),
            None => Err(WorkspaceError::NeedsHuman(format!(
                "the rules of `{base}` allow no method of merging it"
            ))),
        }
    }

    async fn candidate(
        &self,
        change: &Change,
        start: String,
        tree: String,
    ) -> Result<Candidate, WorkspaceError> {
        let git = self.git();
        let base = &*self.base_tip;
        let changes: Vec<&Change> = self
            .stack
            .parts
            .iter()
            .map(|part| &part.change)
            .chain([change])
            .collect();
        let mut merges_a_branch = false;
        for Change { start, head } in &changes {
            merges_a_branch |= !self.merged_branches(start, &[head]).await?.is_empty();
        }

        let method = self.method(merges_a_branch)?;

        let mut messages = Vec::new();
        if method == MergeMethod::Squash {
            for Change { start, head } in changes {
                messages.extend(self.squash_range(start, &[head]).await?.messages);
            }
        }

        messages.retain(|message| !self.guards.finds_a_secret_in(message));
        let own_mark = Mark {
            task: self.task,
            ..self.mark.clone()
        };
        let marks: Vec<Mark> = self
            .stack
            .parts
            .iter()
            .map(|part| self.mark_of(part))
            .chain([own_mark])
            .collect();
        let message = self.message(&messages, &marks);

        // The change's commits can join the base as they are only if they bring no other history,
        // and no catch-up merge.
        let has_catch_ups = !merges_a_branch
            && !git
                .run(&["rev-list", "-1", "--merges", &change.head, "--not", base])
                .await?
                .is_empty();
        let mut can_stay = match method {
            MergeMethod::Squash => true,
            MergeMethod::Merge => !has_catch_ups && rests_on(&git, &change.start, &[base]).await?,
            MergeMethod::Rebase => !has_catch_ups && change.start == base,
        };

        if self.has_a_pull() {
            // A forge merges by the ancestor that git guesses.
            can_stay &= self.is_sound(&change.start).await?
                && apply::merge(&git, base, &change.head)
                    .await?
                    .if_clean()
                    .as_ref()
                    == Some(&tree)
                && (!self.must_be_up_to_date || git.contains(&change.head, base).await?);
        }

        let line = if can_stay {
            None
        } else {
            Some(self.line_on_base(change).await?)
        };

        let head = &line.as_ref().unwrap_or(change).head;
        let commit = match method {
            MergeMethod::Squash => self.committer.commit(&tree, &[base], &message).await?,
            MergeMethod::Merge => {
                self.committer
                    .commit(&tree, &[base, head], &message)
                    .await?
            }
            MergeMethod::Rebase => head.clone(),
        };

        let tree = git.tree_of(&commit).await?;
        let new_branch = if self.has_a_pull() { line } else { None };
        Ok(Candidate {
            commit,
            tree,
            start,
            method,
            message,
            new_branch,
        })
    }

    /// Puts the dependencies that go with the change, and then the change, in one line of commits
    /// on the base's tip.
    async fn line_on_base(&self, change: &Change) -> Result<Change, WorkspaceError> {
        let mut start = self.base_tip.clone();
        for part in &self.stack.parts {
            start = self
                .rebase(&part.change, &start, Some(vec![self.mark_of(part)]))
                .await?;
        }
        Ok(Change {
            head: self.rebase(change, &start, None).await?,
            start,
        })
    }

    /// Moves a change onto a commit where it is known to apply.
    async fn rebase(
        &self,
        change: &Change,
        onto: &str,
        marks: Option<Vec<Mark>>,
    ) -> Result<String, WorkspaceError> {
        let work = self
            .transplant(self.work_of(change.clone()).await?, onto)
            .await?;
        if work.head == change.head {
            Ok(work.head)
        } else {
            self.commit(Draft::of_moved(work), marks).await
        }
    }

    /// Makes this the lane's change from now on.
    pub async fn reseal(&mut self, change: Change) -> anyhow::Result<()> {
        let ChangeRecord {
            start,
            head,
            files,
            additions,
            deletions,
            ..
        } = self.measure(&change).await?;
        self.record = self.record.take().map(|record| ChangeRecord {
            start,
            head,
            files,
            additions,
            deletions,
            ..record
        });
        self.sealed = Some(change);
        Ok(())
    }

    fn by_forge(&self) -> Option<(&Forge, &Pull)> {
        self.forge.as_ref().zip(self.pull.as_ref())
    }

    pub fn has_a_pull(&self) -> bool {
        self.by_forge().is_some()
    }

    /// Asks the forge whether the pull request may be merged, since an admin's token could merge
    /// past a protection. `waited` is the time since the last push, and `idle` the time since a
    /// check was last seen running.
    pub async fn ask_the_forge(
        &mut self,
        waited: Duration,
        idle: Duration,
    ) -> Result<Verdict, WorkspaceError> {
        let Some((forge, pull)) = self.by_forge() else {
            return Ok(Verdict::Ready);
        };
        let head = self.sealed().head.clone();
        let number = pull.number;
        let checks = forge.checks(&head).await?;
        let pull = forge.get(number).await?;
        let grace = Duration::from_micros(self.checkout.checks_grace_us);
        let is_early = idle < grace;
        let refuse = |why: String| {
            Err(WorkspaceError::NeedsHuman(format!(
                "pull request {number} is not merged: {why}"
            )))
        };

        let is_behind = !pull.head.is_empty() && pull.head != head;
        let verdict = match &*pull.standing {
            _ if pull.merged_as.is_some() => Ok(Verdict::Stale),
            _ if !pull.is_open => refuse("it was closed".into()),
            "behind" if !self.must_be_up_to_date => Ok(Verdict::Stale),
            _ if !checks.failed.is_empty() => {
                refuse(format!("the check {} failed", listed(&checks.failed)))
            }
            _ if !checks.pending.is_empty()
                && waited < Duration::from_micros(self.checkout.checks_wait_us) =>
            {
                Ok(Verdict::Checking(listed(&checks.pending)))
            }
            _ if !checks.pending.is_empty() => refuse(format!(
                "the check {} has not finished",
                listed(&checks.pending)
            )),
            "blocked" | "unstable" if is_early => Ok(Verdict::Waiting),
            "unknown" if idle < 6 * grace => Ok(Verdict::Waiting),
            "unknown" => Err(WorkspaceError::Later(
                format!("the forge cannot tell whether pull request {number} may be merged"),
                None,
            )),
            "blocked" => refuse(format!(
                "`{}` is protected, and asks for a review or a check that it lacks",
                self.base
            )),
            "unstable" => refuse("a check has not passed".into()),
            "draft" => refuse("it is a draft".into()),
            _ if is_early && is_behind => Ok(Verdict::Waiting),
            _ if is_early && checks.count == 0 && forge.checks(&self.base_tip).await?.count > 0 => {
                Ok(Verdict::Waiting)
            }
            _ => Ok(Verdict::Ready),
        };

        self.must_be_up_to_date |= pull.standing == "behind";
        self.pull = Some(pull);
        verdict
    }

    /// True if the base has moved, so that the forge would merge into a base that the work was not
    /// verified on.
    pub async fn base_has_moved(&self) -> Result<bool, WorkspaceError> {
        self.remote.fetch().await?;
        Ok(self.remote.clone.tip(&self.base).await?.as_ref() != Some(&self.base_tip))
    }

    /// Merges the candidate. Returns false if the change has to be applied to the base afresh.
    pub async fn merge(&mut self, candidate: &Candidate) -> Result<bool, WorkspaceError> {
        let merge = match self.by_forge() {
            Some((forge, pull)) => {
                forge
                    .merge(
                        pull,
                        &self.sealed().head,
                        candidate.method,
                        &candidate.message,
                    )
                    .await?
            }
            None => self.merge_by_push(candidate).await?,
        };
        match merge {
            Merge::Done(commit) => self.note_landed(commit, true),
            Merge::MethodRefused => self.refused_methods.push(candidate.method),
            Merge::Raced => {}
        }
        Ok(self.is_merged())
    }

    async fn merge_by_push(&self, candidate: &Candidate) -> Result<Merge, WorkspaceError> {
        match self
            .remote
            .push(&self.base, &self.base_tip, &candidate.commit)
            .await?
        {
            Ok(()) => Ok(Merge::Done(candidate.commit.clone())),
            Err(_) if self.base_has_moved().await? => Ok(Merge::Raced),
            Err(error)
                if candidate.method == MergeMethod::Merge && Remote::forbids_merges(&error) =>
            {
                Ok(Merge::MethodRefused)
            }
            Err(error) => Err(self.remote.refused(&self.base, error)),
        }
    }

    /// True if a merge that was cut short went through all the same.
    pub async fn has_merged_meanwhile(&mut self) -> Result<bool, WorkspaceError> {
        self.refresh().await?;
        self.find_merge().await
    }

    /// Returns the commit that the merge has made, if its tree is not the tree that passed. That
    /// can happen since a forge takes no expected tip.
    pub async fn unverified_merge(
        &self,
        candidate: &Candidate,
    ) -> Result<Option<String>, WorkspaceError> {
        let Some(landed) = self
            .landed
            .as_ref()
            .filter(|landed| landed.commit != candidate.commit)
        else {
            return Ok(None);
        };
        self.remote.fetch().await?;
        Ok(
            (self.git().tree_of(&landed.commit).await? != candidate.tree)
                .then(|| landed.commit.clone()),
        )
    }

    /// Deletes the lane's branch, unless someone has pushed to it since the head that was merged.
    pub async fn delete_branch(&self) -> Result<(), WorkspaceError> {
        let (branch, Some(tip)) = (self.branch(), self.remote.clone.tip(self.branch()).await?)
        else {
            return Ok(());
        };
        let is_the_head = match &self.sealed {
            Some(sealed) => sealed.head == tip,
            None => self
                .own_commit(&[&tip, "--not", &format!("{tip}^@")])
                .await?
                .is_some(),
        };

        if !is_the_head {
            return Ok(());
        }

        // A forge closes the pull requests whose base is deleted.
        if let Some(forge) = &self.forge {
            forge.retarget(branch, &self.base).await?;
        }

        match self.remote.push(branch, &tip, "").await? {
            Err(error) if !Remote::was_raced(&error) => Err(self.remote.refused(branch, error)),
            Ok(()) | Err(_) => Ok(()),
        }
    }
}
