//! Seals finished work: it becomes a change that has passed the guards, and holds nothing but that
//! work.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use laneway_proto::ChangeRecord;

use super::Workspace;
use super::tree::WorkState;
use super::work::Work;
use crate::repo::apply::Change;
use crate::repo::commits::Commit;
use crate::repo::guards::Finding;
use crate::repo::trees;
use crate::repo::{Mark, WorkspaceError};

/// What git leaves in `.git` while each of these is under way.
const HALFWAY: [(&str, &str); 4] = [
    ("rebase-merge", "rebase"),
    ("rebase-apply", "rebase"),
    ("sequencer", "series of picks"),
    ("BISECT_LOG", "bisection"),
];

/// Work that has passed the guards, and lacks only its last commit.
pub struct Draft {
    pub work: Work,
    /// True if the last commit is new and has no signature of the work's, so that it may be given
    /// the mark.
    may_amend: bool,
}

/// Why work is not sealed.
pub enum Refusal {
    /// The work is in conflict with the base in these files.
    Conflict(Vec<String>),
    Found(Vec<Finding>),
}

impl Workspace<'_> {
    /// Notes that the work is finished. `is_all` is false if the work gave more than its files, so
    /// that a later attempt must not take the files for the whole.
    pub fn set_done(&mut self, is_all: bool) {
        self.tree.progress.task = Some(self.task);
        self.tree.progress.done = is_all.then_some(self.task);
    }

    /// Notes that the work is about to run. That ends an approval, which was for the head that it
    /// had.
    pub fn resume_work(&mut self) {
        self.tree.forget_look();
        self.tree.progress.done = None;
        self.is_base_red = false;
        if let Some(record) = &mut self.record {
            record.approved = false;
        }
    }

    /// Works as [`super::Worktree::freeze`] does, and first mends a `.git` that the work or a step
    /// has done away with.
    pub async fn freeze(&mut self) -> Result<WorkState> {
        self.mend_repository().await?;
        self.tree.freeze().await
    }

    pub async fn thaw(&mut self, work: WorkState) -> Result<()> {
        self.mend_repository().await?;
        self.tree.thaw(work).await
    }

    /// True if the remote has the sealed change.
    pub fn is_pushed(&self) -> bool {
        self.sealed
            .as_ref()
            .is_some_and(|sealed| Some(&sealed.head) == self.tree.progress.pushed.as_ref())
    }

    /// True if the remote has this draft from an earlier attempt.
    pub fn was_pushed(&self, Draft { work, .. }: &Draft) -> bool {
        let progress = &self.tree.progress;
        progress.pushed.as_ref() == Some(&work.head)
            && progress.pushed_tree.as_ref() == Some(&work.tree)
    }

    pub async fn draft(&mut self) -> Result<Result<Draft, Refusal>, WorkspaceError> {
        self.mend_repository().await?;
        self.refresh().await?;
        let mut look = self.tree.settle().await?;

        let (mut findings, in_submodules) = tokio::try_join!(
            self.guards
                .read_change(&self.remote, &look.start, &look.tree),
            self.submodule_findings(&look)
        )?;
        findings.extend(in_submodules);
        if let Some(files) = self.unresolved(&look, &findings) {
            return Ok(Err(Refusal::Conflict(files)));
        }

        if self.tree.progress.conflict.take().is_some() {
            // Editing the files was enough to resolve the conflict, so the index is made to follow.
            self.tree.set_files(&look.tree).await?;
            look.unmerged.clear();
        }

        let is_marked =
            |path: &&String| findings.contains(&Finding::ConflictMarkers((*path).clone()));
        let unmerged: Vec<_> = look
            .unmerged
            .iter()
            .filter(|path| !is_marked(path))
            .cloned()
            .collect();
        findings.extend(unmerged.into_iter().map(Finding::Unmerged));
        let halfway = HALFWAY
            .iter()
            .find(|(name, _)| self.tree.repo.admin.join(name).exists());
        findings.extend(halfway.map(|(_, what)| Finding::LeftHalfway(what)));

        let commits = self.tree.own_commits(&look.start, &look.heads).await?;
        let mut in_history = self
            .guards
            .read_history(&self.remote, &look.start, &commits)
            .await?;
        let is_history_clean = in_history.is_empty();
        in_history.retain(|finding| finding.is_a_secret() && !findings.contains(finding));
        self.note_findings(&[&findings[..], &in_history].concat());

        // An agent has mended what only its earlier commits have. A command's author has to hear of
        // it.
        if self.lane.agent().is_none() {
            findings.extend(in_history);
        }

        if !findings.is_empty() {
            let unsealed = Change {
                start: look.start.clone(),
                head: look.tree,
            };
            let head = self.tree.snapshot().await?.unwrap_or(look.start);
            self.record = Some(ChangeRecord {
                head,
                ..self.measure(&unsealed).await?
            });
            return Ok(Err(Refusal::Found(findings)));
        }

        let keeps_commits = is_history_clean && self.may_keep(&look, &commits).await?;
        Ok(Ok(if keeps_commits {
            self.with_own_commits(look, commits).await?
        } else {
            self.squashed_draft(look).await?
        }))
    }

    /// Makes a new `.git` if a script has removed it, or put something else in its place. The files
    /// are the work all the same.
    pub(super) async fn mend_repository(&mut self) -> Result<()> {
        let repo = &self.tree.repo;
        if repo
            .admin
            .symlink_metadata()
            .is_ok_and(|found| found.is_dir())
            && repo.admin.join("HEAD").exists()
        {
            return Ok(());
        }
        let removed = std::fs::remove_file(&repo.admin)
            .or_else(|_| crate::attempt_dir::remove_tree(&repo.admin));
        removed
            .and_then(|()| std::fs::create_dir_all(&repo.path))
            .context("cannot mend the worktree")?;
        anyhow::ensure!(
            repo.path.canonicalize()? == repo.path,
            "the worktree has been replaced by a link"
        );
        repo.init(
            &self.repo.url,
            &self.layout(&self.tree.progress.start),
            &self.committer,
        )
        .await
    }

    /// Returns the files of a conflict with the base that still have its markers. If nothing was
    /// done about the conflict, it returns all its files.
    fn unresolved(&self, look: &WorkState, findings: &[Finding]) -> Option<Vec<String>> {
        let conflict = self.tree.progress.conflict.as_ref()?;
        let is_untouched = look.tree == conflict.tree && !look.unmerged.is_empty();
        let is_open = |path: &&String| {
            is_untouched || findings.contains(&Finding::ConflictMarkers((*path).clone()))
        };
        Some(
            conflict
                .files
                .iter()
                .filter(is_open)
                .cloned()
                .collect::<Vec<_>>(),
        )
        .filter(|files| !files.is_empty())
    }

    /// True if the work's own commits can go on its branch.
    async fn may_keep(&self, look: &WorkState, commits: &[Commit]) -> Result<bool> {
        let git = self.git();
        let mut has_start = false;
        for head in &look.heads {
            has_start |= git.contains(head, &look.start).await?;
        }

        if !has_start || commits.iter().any(|commit| self.gives_orders(commit)) {
            return Ok(false);
        }

        // A pointer that the change does not have, such as to a nested repository, may point at
        // nothing.
        for commit in commits.iter().filter(|commit| commit.parents.len() == 1) {
            let edits = trees::diff(&git, &commit.parents[0], &commit.tree).await?;
            if edits.iter().any(|edit| edit.new_pointer().is_some()) {
                let entries = trees::entries(&git, &look.tree).await?;
                if edits.iter().any(|edit| {
                    edit.new_pointer()
                        .is_some_and(|it| entries.get(&edit.path) != Some(it))
                }) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Makes a draft that keeps the work's commits. It signs those that the user's git would have
    /// signed, since git cannot sign within isolation.
    async fn with_own_commits(
        &self,
        look: WorkState,
        commits: Vec<Commit>,
    ) -> Result<Draft, WorkspaceError> {
        let may_amend = commits
            .iter()
            .any(|commit| commit.id == look.heads[0] && !commit.is_signed);
        let mut replaced = HashMap::new();
        let to_sign = if self.committer.signs {
            commits
        } else {
            Vec::new()
        };
        for mut commit in to_sign {
            let is_the_users = [&self.committer.committer, &self.committer.author]
                .iter()
                .any(|it| it.email == commit.committer.email);
            if commit.follow(&replaced) || (!commit.is_signed && is_the_users) {
                replaced.insert(commit.id.clone(), self.committer.recommit(commit).await?);
            }
        }

        let mut heads = look
            .heads
            .into_iter()
            .map(|head| replaced.get(&head).cloned().unwrap_or(head));
        let head = heads.next().expect("there is a `HEAD`");
        let mut squashed = self.tree.progress.squashed.clone();
        squashed.parents.extend(heads);
        Ok(Draft {
            work: Work {
                start: look.start,
                head,
                tree: look.tree,
                squashed,
                conflict: None,
            },
            may_amend,
        })
    }

    /// Makes a draft with one commit in place of the work's own. What is on the lane's branch
    /// already stays there.
    async fn squashed_draft(&self, look: WorkState) -> Result<Draft> {
        let git = self.git();
        let mut head = look.start.clone();
        if let Some(pushed) = &self.tree.progress.pushed
            && git.contains(&look.heads[0], pushed).await?
            && git.contains(pushed, &look.start).await?
        {
            head.clone_from(pushed);
        }

        let mut squashed = self.tree.progress.squashed.clone();
        squashed.extend(
            self.squash_range(
                &head,
                &look.heads.iter().map(String::as_str).collect::<Vec<_>>(),
            )
            .await?,
        );
        Ok(Draft {
            work: Work {
                start: look.start,
                head,
                tree: look.tree,
                squashed,
                conflict: None,
            },
            may_amend: false,
        })
    }

    /// Makes the change. If the base was rewritten under it, or a dependency was squashed, the
    /// change moves to a fresh start.
    pub async fn seal(&mut self, draft: Draft) -> Result<Result<(), Refusal>, WorkspaceError> {
        let mut change = Change {
            start: draft.work.start.clone(),
            head: self.commit(draft, None).await?,
        };
        if !self.is_sound(&change.start).await? {
            let start = self.start_on(self.floor()).await?;
            let moved = self.transplant(self.work_of(change).await?, &start).await?;
            if let Some(conflict) = moved.conflict.clone() {
                self.hand_back(moved).await?;
                return Ok(Err(Refusal::Conflict(conflict.files)));
            }
            change = Change {
                start,
                head: self.commit(Draft::of_moved(moved), None).await?,
            };
            self.move_to(self.work_of(change.clone()).await?).await?;
        }

        let earlier = self.record.take().filter(|record| record.approved);
        let ChangeRecord {
            held_for,
            findings,
            approved,
            review,
            ..
        } = earlier.unwrap_or_default();
        let same = self
            .checkout
            .change
            .as_ref()
            .filter(|record| record.head == change.head);
        let verified = same
            .map(|record| record.verified.clone())
            .unwrap_or_default();
        self.record = Some(ChangeRecord {
            held_for,
            findings,
            approved,
            verified,
            review,
            ..self.measure(&change).await?
        });
        self.sealed = Some(change);
        Ok(Ok(()))
    }

    /// Commits the draft, and returns the head. The head has `marks`, or else this attempt's mark.
    pub(super) async fn commit(
        &self,
        draft: Draft,
        marks: Option<Vec<Mark>>,
    ) -> Result<String, WorkspaceError> {
        let git = self.git();
        let was_pushed = self.was_pushed(&draft);
        let Draft {
            work:
                Work {
                    start,
                    head,
                    tree,
                    mut squashed,
                    ..
                },
            may_amend,
        } = draft;
        if tree == git.tree_of(&start).await? {
            return Ok(start);
        }

        if was_pushed {
            return Ok(head);
        }
        let task = self.tree.progress.done.unwrap_or(0);
        let marks = marks.unwrap_or_else(|| {
            vec![Mark {
                task,
                start: Some(start),
                ..self.mark.clone()
            }]
        });

        let last = Commit::read(&git, &head).await?;
        if may_amend
            && squashed.is_empty()
            && (last.tree == tree || !Mark::all(&last.message).is_empty())
        {
            return self
                .committer
                .recommit(Commit {
                    tree,
                    message: Mark::put_on(&marks, &last.message),
                    ..last
                })
                .await;
        }

        squashed
            .messages
            .retain(|message| !self.guards.finds_a_secret_in(message));
        let mut parents = vec![&*head];
        for parent in &squashed.parents {
            if !parents.contains(&&**parent) && !git.contains(&head, parent).await? {
                parents.push(parent);
            }
        }
        self.committer
            .commit(&tree, &parents, &self.message(&squashed.messages, &marks))
            .await
    }

    /// Puts the work in the worktree as it now is, for an agent to go on with. A command has no use
    /// for that.
    pub async fn hand_back(&mut self, work: Work) -> Result<(), WorkspaceError> {
        if self.lane.agent().is_some() {
            self.move_to(work).await
        } else {
            Ok(())
        }
    }

    async fn move_to(&mut self, work: Work) -> Result<(), WorkspaceError> {
        crate::repo::lfs::download(&self.remote, &work.start).await?;
        if self.git().contains(&work.start, &self.base_tip).await? {
            self.tree.floor.clone_from(&self.base_tip);
        }
        Ok(self.tree.move_to(work, &self.base_tip).await?)
    }

    /// Checks out the sealed change, so that a hook or `after` finds the commit that is pushed.
    pub async fn check_out_sealed(&mut self) -> Result<(), WorkspaceError> {
        let work = self.work_of(self.sealed().clone()).await?;
        let look = self.tree.look().await?;
        if work.tree == look.tree && look.heads != [&*work.head] {
            self.move_to(work).await
        } else {
            Ok(())
        }
    }

    pub fn has_changes(&self) -> bool {
        self.sealed().head != self.sealed().start
    }

    /// Returns where the user's hooks are, or those that `setup` has installed. It needs no
    /// isolation, since reading settings runs nothing.
    pub async fn hooks_folder(&self) -> Result<PathBuf> {
        let git = self.tree.repo.unconfined().with_hooks_path();
        Ok(self
            .tree
            .repo
            .path
            .join(git.run(&["rev-parse", "--git-path", "hooks"]).await?))
    }

    /// Takes over the worktree's identity, since `setup` may have said who the commits are by.
    pub async fn take_identity(&mut self) {
        self.committer.take_identity_of(&self.tree.repo.git()).await;
    }
}

impl Draft {
    /// Makes a draft of work that was just transplanted, whose commits are therefore new.
    pub(super) fn of_moved(work: Work) -> Self {
        Self {
            may_amend: work.head != work.start && work.squashed.is_empty(),
            work,
        }
    }
}
