//! How a lane's change joins its base: the commit that it becomes there, whether the base has it
//! already, and what becomes of its branch afterwards.

use laneway_forge::{Rules, pulls};
use laneway_proto::{Land, MergeMethod};

use super::Workspace;
use super::seal::Draft;
use crate::repo::apply::{self, Change, MergeCommit, rests_on};
use crate::repo::{Mark, Remote, WorkspaceError};

/// What comes of applying a change to a tip of its base.
#[derive(Clone)]
pub enum Applied {
    Merge(MergeCommit),
    /// In these files.
    Conflict(Vec<String>),
    /// The base has all that it would add.
    AddsNothing,
    /// The forge would make another tree of its branch, or would not merge it, for this cause.
    Stale(String),
}

impl Workspace<'_> {
    /// True if the base has this lane's change: by its mark, by its pull request, or because a
    /// person who was asked to look at it has put it there by hand.
    pub(super) async fn find_merge(&mut self) -> Result<bool, WorkspaceError> {
        self.pull = self.find_pull().await?;

        let by_pull = self.pull.as_ref().and_then(|pull| pull.merged_as.as_ref());
        let mut commit = by_pull.or(self.merged_lanes.get(&self.lane.id)).cloned();

        let earlier = self.checkout.change.as_ref();
        if let Some(held) = earlier.filter(|it| commit.is_none() && !it.held_for.is_empty()) {
            let change = Change {
                start: held.start.clone(),
                head: held.head.clone(),
            };
            let is_in_base = self.is_in_base(&change).await.unwrap_or(false);
            commit = is_in_base.then(|| self.base_tip.clone());
        }

        let Some(commit) = commit else {
            return Ok(false);
        };

        if self.record.is_none() {
            self.record = self.checkout.change.clone();
        }

        // The attempt that made the change did not live to report it.
        if self.record.is_none()
            && let Some(start) = self.git().find(&format!("{commit}^")).await?
        {
            let head = commit.clone();
            self.record = Some(self.measure(&Change { start, head }).await?);
        }

        self.note_landed(commit, true);
        Ok(true)
    }

    /// The id of a dependency whose pull request has to be merged first.
    pub fn unmerged_parent(&self) -> Result<Option<String>, WorkspaceError> {
        self.refuse_closed_parts()?;
        Ok(self.awaited_part().map(|part| part.id.clone()))
    }

    /// Applies the sealed change to `base_tip`, whose tree is `base_tree`. `by_forge` says that a
    /// forge is to make the commit, and that this one only stands for it.
    pub(super) async fn apply_to_base(
        &self,
        base_tree: &str,
        rules: &Rules,
        by_forge: bool,
    ) -> Result<Applied, WorkspaceError> {
        if let Some(parent) = self.unmerged_parent()? {
            return Ok(Applied::Stale(format!(
                "it builds on `{parent}`, which is not merged"
            )));
        }

        let git = self.git();
        let base = &*self.base_tip;
        let change = self.sealed();
        let start = self.start_on(base).await?;

        let applied = apply::apply(&git, &change.start, &change.head, &start).await?;
        if !applied.conflicts.is_empty() {
            return Ok(Applied::Conflict(applied.conflict_names()));
        }

        let tree = applied.tree;
        if tree == base_tree {
            return Ok(Applied::AddsNothing);
        }

        let history = self.history().await?;
        let method = self.method(rules, &history, by_forge)?;

        if by_forge && let Some(cause) = self.staleness(rules, &tree, method, &history).await? {
            return Ok(Applied::Stale(cause));
        }

        let parts = self.stack.parts.iter();
        let own_mark = Mark {
            task: self.task,
            ..self.mark.clone()
        };
        let marks: Vec<Mark> = parts.map(|it| self.mark_of(it)).chain([own_mark]).collect();

        let message = match method {
            MergeMethod::Squash => self.message(&history.messages, &marks),
            MergeMethod::Merge | MergeMethod::Rebase => self.message(&[], &marks),
        };

        let commit = match method {
            MergeMethod::Squash => self.committer.commit(&tree, &[base], &message).await?,
            MergeMethod::Rebase if by_forge => {
                self.committer.commit(&tree, &[base], &message).await?
            }
            MergeMethod::Merge => {
                let can_stay = by_forge
                    || (!history.has_catch_ups && rests_on(&git, &change.start, &[base]).await?);
                let head = self.head_unless_moved(can_stay).await?;
                self.committer
                    .commit(&tree, &[base, &head], &message)
                    .await?
            }
            MergeMethod::Rebase => {
                let can_stay = !history.has_catch_ups && change.start == base;
                self.head_unless_moved(can_stay).await?
            }
        };

        let parts = self.stack.parts.iter().map(|part| part.id.clone());

        Ok(Applied::Merge(MergeCommit {
            tree: match method {
                MergeMethod::Rebase => git.tree_of(&commit).await?,
                MergeMethod::Squash | MergeMethod::Merge => tree,
            },
            commit,
            method,
            message,
            lanes: parts.chain([self.lane.id.clone()]).collect(),
        }))
    }

    async fn history(&self) -> Result<History, WorkspaceError> {
        let parts = self.stack.parts.iter().map(|part| &part.change);
        let mut history = History::default();

        for Change { start, head } in parts.chain([self.sealed()]) {
            let range = self.read_history(start, &[head]).await?;
            history.merges_a_branch |= !range.merged_branches().is_empty();
            history.has_catch_ups |= range.has_merges();
            history
                .messages
                .extend(range.squashed(&self.committer).messages);
        }

        // The start of a change with several parts is itself a merge.
        history.has_catch_ups |= self.stack.parts.len() > 1;
        history.has_catch_ups &= !history.merges_a_branch;

        let is_a_secret = |message: &String| self.guards.finds_a_secret_in(message);
        history.messages.retain(|message| !is_a_secret(message));
        Ok(history)
    }

    /// A method that the rules forbid gives way to one that they allow. A forge cannot leave out a
    /// catch-up merge except by a squash.
    fn method(
        &self,
        rules: &Rules,
        history: &History,
        by_forge: bool,
    ) -> Result<MergeMethod, WorkspaceError> {
        let asked = match self.checkout.merge.unwrap_or_default().method() {
            _ if by_forge && history.has_catch_ups => MergeMethod::Squash,
            asked => asked,
        };
        let all = [
            asked,
            MergeMethod::Squash,
            MergeMethod::Merge,
            MergeMethod::Rebase,
        ];
        let mut allowed = all.into_iter().filter(|it| rules.methods.contains(it));
        let base = &self.base;

        if history.merges_a_branch {
            return allowed.find(|it| *it == MergeMethod::Merge).ok_or_else(|| {
                WorkspaceError::NeedsHuman(format!(
                    "its work merges another branch, which takes a merge commit, and the rules of `{base}` forbid those"
                ))
            });
        }

        allowed.next().ok_or_else(|| {
            WorkspaceError::NeedsHuman(format!(
                "the rules of `{base}` allow no method of merging it"
            ))
        })
    }

    /// Why the forge cannot be left to merge the branch as it is. A branch that has just been moved
    /// onto the base is never stale.
    async fn staleness(
        &self,
        rules: &Rules,
        tree: &str,
        method: MergeMethod,
        history: &History,
    ) -> Result<Option<String>, WorkspaceError> {
        let git = self.git();
        let Change { start, head } = self.sealed();
        let base = &self.base;

        if rules.is_strict && !git.contains(head, &self.base_tip).await? {
            return Ok(Some(format!(
                "`{base}` takes only branches that are up to date"
            )));
        }

        if method != MergeMethod::Squash
            && !history.merges_a_branch
            && self.read_history(start, &[head]).await?.has_merges()
        {
            return Ok(Some(format!("its branch has a merge of `{base}`")));
        }

        // A forge merges by the ancestor that git guesses.
        let guessed = apply::merge(&git, &self.base_tip, head).await?.if_clean();
        let is_sound = self.is_sound(start).await? && guessed.as_deref() == Some(tree);
        Ok((!is_sound).then(|| format!("its branch rests on commits that `{base}` lacks")))
    }

    /// The change's head, or else its commits and those of its parts in one line on the base's tip.
    async fn head_unless_moved(&self, can_stay: bool) -> Result<String, WorkspaceError> {
        if can_stay {
            return Ok(self.sealed().head.clone());
        }

        let mut start = self.base_tip.clone();
        for part in &self.stack.parts {
            let marks = Some(vec![self.mark_of(part)]);
            start = self.rebase(&part.change, &start, marks).await?;
        }

        self.rebase(self.sealed(), &start, None).await
    }

    /// Moves a change onto a commit where it is known to apply.
    async fn rebase(
        &self,
        change: &Change,
        onto: &str,
        marks: Option<Vec<Mark>>,
    ) -> Result<String, WorkspaceError> {
        let work = self.work_of(change.clone()).await?;
        let work = self.transplant(work, onto).await?;

        if work.head == change.head {
            Ok(work.head)
        } else {
            self.commit(Draft::of_moved(work), marks).await
        }
    }

    /// Deletes the branch of a lane that was found merged, unless someone has pushed to it since.
    pub async fn delete_branch(&self) -> Result<(), WorkspaceError> {
        let Some(tip) = self.remote.clone.tip(self.branch()).await? else {
            return Ok(());
        };

        let only_the_tip = [&*tip, "--not", &format!("{tip}^@")];
        if self.land() != Land::Merge || self.own_commit(&only_the_tip).await?.is_none() {
            return Ok(());
        }

        let branches = [(self.branch().to_owned(), tip)];
        delete_branches(&self.remote, self.forge.as_ref(), &self.base, &branches).await
    }
}

/// What the commits of a change, and of the parts that go with it, are like.
#[derive(Default)]
struct History {
    messages: Vec<String>,
    merges_a_branch: bool,
    has_catch_ups: bool,
}

/// Deletes merged branches, each only while it has the tip that is given with it.
pub async fn delete_branches(
    remote: &Remote,
    forge: Option<&super::RepoForge>,
    base: &str,
    branches: &[(String, String)],
) -> Result<(), WorkspaceError> {
    let Some((first, _)) = branches.first() else {
        return Ok(());
    };

    // A forge closes the pull requests whose base is deleted.
    if let Some(forge) = forge {
        for (branch, _) in branches {
            let retargeted = pulls::retarget(&*forge.client, branch, base).await;
            retargeted.map_err(forge.failed_to("retarget the pull requests on its branch"))?;
        }
    }

    let moves = branches.iter().map(|(branch, tip)| [&**branch, tip, ""]);

    match remote.push_all(&Vec::from_iter(moves)).await? {
        Err(error) if !Remote::was_raced(&error) => Err(remote.refused(first, error)),
        Ok(()) | Err(_) => Ok(()),
    }
}
