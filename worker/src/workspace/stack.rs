//! What a lane builds on: its dependencies' unmerged changes, and the start commit that has them.

use laneway_forge::Pull;
use laneway_proto::{Dependency, Land};

use super::Workspace;
use crate::repo::apply::{Change, advance_start, apply, rests_on};
use crate::repo::{Mark, WorkspaceError, listed};

#[derive(Default)]
pub struct Stack {
    /// Each part comes after the parts that it builds on.
    pub parts: Vec<Part>,
    /// The commits by which the other dependencies were merged. A pinned `ref` may lack them.
    merged: Vec<String>,
}

/// A dependency whose change is not in the base.
pub struct Part {
    pub id: String,
    pub branch: String,
    pub change: Change,
    pub route: MergeRoute,
    pub by_agent: bool,
    /// True if its branch is not as its lane left it.
    pub has_moved: bool,
    /// True if no later part includes this part.
    is_on_top: bool,
}

/// How a part can reach the base.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MergeRoute {
    WithItsDependent,
    ByItsOwnPull,
    /// The part's pull request was closed.
    Never,
}

enum Found {
    /// The dependency was merged by this commit, which is given if the base still has it.
    Merged(Option<String>),
    Open(Part),
}

impl Workspace<'_> {
    pub(super) async fn read_stack(&self) -> Result<Stack, WorkspaceError> {
        let git = self.git();
        let mut stack = Stack::default();
        for need in &self.checkout.needs {
            match self.find(need, stack.parts.is_empty()).await? {
                Found::Merged(commit) => stack.merged.extend(commit),
                Found::Open(part) => stack.parts.push(part),
            }
        }

        if stack.parts.len() > 1 {
            let heads = stack.parts.iter().map(|part| &*part.change.head);
            let on_top = git
                .lines(
                    &["merge-base", "--independent"]
                        .into_iter()
                        .chain(heads)
                        .collect::<Vec<_>>(),
                )
                .await?;
            stack
                .parts
                .iter_mut()
                .for_each(|part| part.is_on_top &= on_top.contains(&part.change.head));
        }
        Ok(stack)
    }

    /// Finds out how a dependency stands. `is_first` says that all dependencies before it are
    /// merged.
    async fn find(&self, need: &Dependency, is_first: bool) -> Result<Found, WorkspaceError> {
        let git = self.git();
        let landed = need.landed.clone().unwrap_or_default();
        let pull = match &self.forge {
            Some(forge) if landed.pr > 0 && !landed.merged => Some(forge.pull(landed.pr).await?),
            _ => None,
        };

        // A pull request that went into another dependency's branch is no nearer to the base.
        let went_elsewhere = pull
            .as_ref()
            .is_some_and(|pull| pull.merged_as.is_some() && pull.is_stacked());
        let is_against_a_base =
            |pull: &&Pull| !pull.is_stacked() && [&landed.base, &self.base].contains(&&pull.base);
        let by_pull = pull
            .as_ref()
            .filter(is_against_a_base)
            .and_then(|pull| pull.merged_as.as_ref());

        if let Some(commit) = landed
            .merged
            .then_some(&landed.commit)
            .or(self.merged_lanes.get(&need.id))
            .or(by_pull)
        {
            let is_in_base = self.pinned.is_some()
                && git.contains(&self.base_tip, commit).await.unwrap_or(false);
            return Ok(Found::Merged(is_in_base.then(|| commit.clone())));
        }

        let tip = self.remote.clone.tip(&landed.branch).await?;
        let gone = || {
            WorkspaceError::NeedsHuman(format!(
                "it builds on the branch {}, which is gone and not merged; put that back, or give the lane `stack: false`",
                landed.branch
            ))
        };

        if tip.is_none() && git.find(&landed.commit).await?.is_none() {
            self.remote.try_to_fetch(&landed.commit).await?;
        }
        let head = git
            .find(tip.as_ref().unwrap_or(&landed.commit))
            .await?
            .ok_or_else(gone)?;
        let change = self
            .change_of(&head, Some(&*need.start).filter(|start| !start.is_empty()))
            .await?;
        if is_first && self.is_in_base(&change).await? {
            return Ok(Found::Merged(
                self.pinned.as_ref().map(|_| self.base_tip.clone()),
            ));
        }

        let route = match &pull {
            _ if need.land() == Land::Branch || went_elsewhere => MergeRoute::WithItsDependent,
            Some(pull) if !pull.is_open => MergeRoute::Never,
            Some(_) | None => MergeRoute::ByItsOwnPull,
        };

        if tip.is_none() && !went_elsewhere {
            return Err(gone());
        }
        let id = need.id.clone();
        let by_agent = need.by_agent;
        Ok(Found::Open(Part {
            id,
            has_moved: head != landed.commit,
            branch: landed.branch,
            change,
            route,
            by_agent,
            is_on_top: !went_elsewhere,
        }))
    }

    /// True if the base has all of this change, as after a squash by hand, which leaves no mark.
    pub(super) async fn is_in_base(&self, Change { start, head }: &Change) -> anyhow::Result<bool> {
        let git = self.git();
        Ok(apply(&git, start, head, &self.base_tip).await?.if_clean()
            == Some(git.tree_of(&self.base_tip).await?))
    }

    /// Returns the change of a branch. A person may have pushed to it, or merged the base, since it
    /// had this start.
    pub(super) async fn change_of(
        &self,
        head: &str,
        start: Option<&str>,
    ) -> Result<Change, WorkspaceError> {
        let git = self.git();
        let start = match start {
            Some(start) if git.contains(head, start).await.unwrap_or(false) => start.to_owned(),
            Some(_) | None => git
                .ask(&["merge-base", head, &self.base_tip])
                .await?
                .ok_or_else(|| {
                    WorkspaceError::NeedsHuman(format!(
                        "the work at {head:.12} has no history in common with `{}`",
                        self.base
                    ))
                })?,
        };

        let start = advance_start(
            &git,
            &start,
            &[head.into()],
            std::slice::from_ref(&self.base_tip),
        )
        .await?;
        Ok(Change {
            start,
            head: head.into(),
        })
    }

    /// Returns the commit that a fresh start is made from.
    pub(super) fn floor(&self) -> &str {
        self.pinned.as_ref().unwrap_or(&self.base_tip)
    }

    /// Returns a commit that has `floor` and all that the lane builds on.
    pub(super) async fn start_on(&self, floor: &str) -> Result<String, WorkspaceError> {
        let git = self.git();
        let mut changes = Vec::new();
        let mut parents = vec![floor.to_owned()];
        for commit in &self.stack.merged {
            if let Some(start) = git
                .ask(&["merge-base", floor, commit])
                .await?
                .filter(|shared| shared != commit)
            {
                changes.push(Change {
                    start,
                    head: commit.clone(),
                });
            }
        }

        changes.extend(self.stack.parts.iter().map(|part| part.change.clone()));
        if changes.is_empty() {
            return Ok(floor.into());
        }

        let branches: Vec<String> = self
            .stack
            .parts
            .iter()
            .map(|part| part.branch.clone())
            .collect();
        let mut tree = git.tree_of(floor).await?;
        for Change { start, head } in changes {
            let applied = apply(&git, &start, &head, &tree).await?;
            if !applied.conflicts.is_empty() {
                if let Some(part) = self.followed_part() {
                    return Err(WorkspaceError::Unmerged(part.id.clone()));
                }
                return Err(WorkspaceError::NeedsHuman(format!(
                    "what it builds on is in conflict, in {}: `{}` and {}; merge one into the other",
                    listed(&applied.conflict_names()),
                    self.base,
                    listed(&branches)
                )));
            }
            tree = applied.tree;
            if rests_on(
                &git,
                &start,
                &parents.iter().map(String::as_str).collect::<Vec<_>>(),
            )
            .await?
            {
                parents.push(head);
            }
        }

        let all: Vec<&str> = parents.iter().map(String::as_str).collect();
        let on_top = git
            .lines(&[&["merge-base", "--independent"], &all[..]].concat())
            .await?;
        let parents: Vec<&str> = all
            .into_iter()
            .filter(|parent| on_top.iter().any(|top| top == parent))
            .collect();
        match parents[..] {
            [only] if git.tree_of(only).await? == tree => Ok(only.into()),
            _ => {
                self.committer
                    .commit(&tree, &parents, &format!("Merge {}", listed(&branches)))
                    .await
            }
        }
    }

    /// True if the remote still has all that this start is made of, in the base or in the parts.
    pub(super) async fn is_sound(&self, start: &str) -> anyhow::Result<bool> {
        let git = self.git();
        let mut commits = vec![self.floor(), &self.base_tip];
        // A part that a force-push has left behind is no support either.
        for Change { start, head } in self.stack.parts.iter().map(|part| &part.change) {
            if rests_on(&git, start, &commits).await? {
                commits.push(head);
            }
        }
        rests_on(&git, start, &commits).await
    }

    /// Returns the branch that the lane's pull request is against. That is the sole branch that the
    /// lane builds on, unless the lane is to take that branch to the base.
    pub(super) fn target(&self) -> &str {
        let is_taken_along = self.land() == Land::Merge && self.awaited_part().is_none();
        match self
            .stack
            .parts
            .iter()
            .filter(|part| part.is_on_top)
            .collect::<Vec<_>>()[..]
        {
            [sole] if !is_taken_along => &sole.branch,
            _ => &self.base,
        }
    }

    /// Returns the first part that only a person can merge.
    pub(super) fn awaited_part(&self) -> Option<&Part> {
        self.stack
            .parts
            .iter()
            .find(|part| part.route != MergeRoute::WithItsDependent)
    }

    /// An open batch mends the conflicts of its pull requests, so no person is needed for them.
    fn followed_part(&self) -> Option<&Part> {
        self.awaited_part()
            .filter(|part| self.checkout.is_followed && part.route == MergeRoute::ByItsOwnPull)
    }

    pub(super) fn refuse_closed_parts(&self) -> Result<(), WorkspaceError> {
        match self
            .stack
            .parts
            .iter()
            .find(|part| part.route == MergeRoute::Never && self.land() == Land::Merge)
        {
            Some(Part { id, .. }) => Err(WorkspaceError::NeedsHuman(format!(
                "it builds on `{id}`, whose pull request was closed, or merged into another branch; reopen that and retry, or give the lane `stack: false`"
            ))),
            None => Ok(()),
        }
    }

    /// Makes the mark for the commit that takes a part to the base, so that no other dependent
    /// takes it there again.
    pub(super) fn mark_of(&self, part: &Part) -> Mark {
        Mark {
            lane: format!("{}/{}", self.batch_uid, part.id),
            fence: 0,
            number: 0,
            task: 0,
            start: None,
        }
    }
}
