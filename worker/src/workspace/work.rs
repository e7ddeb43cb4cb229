//! Describes a lane's work apart from any files, and moves it to another start.

use std::collections::HashSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Workspace;
use crate::repo::WorkspaceError;
use crate::repo::apply::{Change, apply, replay, rests_on};
use crate::repo::commits::{Commit, Committer};

/// The most messages that are kept of squashed commits, since they travel in a commit's message.
const SQUASHED_MESSAGES: usize = 100;

#[derive(Clone)]
pub struct Work {
    pub start: String,
    /// The work's last commit, which is `start` or descends from it.
    pub head: String,
    /// The work's files, with what is not committed.
    pub tree: String,
    pub squashed: Squashed,
    pub conflict: Option<Conflict>,
}

/// What remains of commits that could not be kept. The next commit stands for them.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Squashed {
    pub messages: Vec<String>,
    /// The tips of the other branches that those commits had merged.
    pub parents: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Conflict {
    /// The files as the merge left them.
    pub tree: String,
    pub files: Vec<String>,
    /// The versions of the files in conflict, for the index.
    #[serde(skip)]
    pub stages: Vec<u8>,
}

impl Squashed {
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty() && self.parents.is_empty()
    }

    pub fn extend(&mut self, more: Self) {
        self.messages.extend(more.messages);
        self.messages
            .drain(..self.messages.len().saturating_sub(SQUASHED_MESSAGES));
        self.parents.extend(more.parents);
    }
}

/// The commits of a piece of work.
pub struct Range {
    commits: Vec<Commit>,
    /// Those of them that the remote has on a branch other than this lane's.
    shared: HashSet<String>,
}

impl Range {
    fn own(&self) -> impl Iterator<Item = &Commit> {
        self.commits
            .iter()
            .filter(|commit| !self.shared.contains(&commit.id))
    }

    pub fn has_merges(&self) -> bool {
        self.commits.iter().any(|commit| commit.parents.len() > 1)
    }

    pub fn merged_branches(&self) -> Vec<String> {
        let is_new = |id: &&String| self.commits.iter().any(|commit| commit.id == **id);
        let merged = self.own().flat_map(|commit| commit.parents.iter().skip(1));
        let mut tips: Vec<String> = merged.filter(is_new).cloned().collect();

        // A fast-forward leaves no merge commit.
        let others = tips_of(&self.commits, &self.shared).filter(|tip| !tips.contains(tip));
        tips.extend(Vec::from_iter(others));
        tips
    }

    pub fn squashed(&self, committer: &Committer) -> Squashed {
        let own = self.own().filter(|commit| commit.parents.len() < 2);

        let mut squashed = Squashed::default();
        squashed.extend(Squashed {
            messages: own.map(|commit| committer.quote(commit)).collect(),
            parents: tips_of(&self.commits, &self.shared).collect(),
        });
        squashed
    }
}

impl Workspace<'_> {
    pub(super) async fn work_of(&self, Change { start, head }: Change) -> Result<Work> {
        Ok(Work {
            tree: self.git().tree_of(&head).await?,
            start,
            head,
            squashed: Squashed::default(),
            conflict: None,
        })
    }

    pub(super) async fn read_history(&self, start: &str, heads: &[&str]) -> Result<Range> {
        let commits = Commit::read_range(&self.git(), &[heads, &["--not", start]].concat()).await?;
        let shared = self.shared_with_others(start, heads, &commits).await?;
        Ok(Range { commits, shared })
    }

    /// Returns the tips of the other branches that the commits between `start` and `heads` have
    /// merged.
    pub(super) async fn merged_branches(&self, start: &str, heads: &[&str]) -> Result<Vec<String>> {
        Ok(self.read_history(start, heads).await?.merged_branches())
    }

    /// Returns those of these commits that the remote has on a branch other than this lane's.
    async fn shared_with_others(
        &self,
        start: &str,
        heads: &[&str],
        commits: &[Commit],
    ) -> Result<HashSet<String>> {
        if commits.is_empty() {
            return Ok(HashSet::new());
        }

        // A dependency's commits are on its own branch, and on those of all that build on it.
        if self
            .stack
            .parts
            .iter()
            .any(|part| heads == [&part.change.head])
        {
            let line = self
                .git()
                .lines(&["rev-list", "--first-parent", heads[0], "--not", start])
                .await?;
            return Ok(commits
                .iter()
                .map(|commit| commit.id.clone())
                .filter(|id| !line.contains(id))
                .collect());
        }

        let others = self.tree.other_branches();
        let others: Vec<&str> = others.iter().map(String::as_str).collect();
        let own = self
            .git()
            .lines(&[&["rev-list"], heads, &["--not", start], &others].concat())
            .await?;
        let own: HashSet<String> = own.into_iter().collect();
        Ok(commits
            .iter()
            .map(|commit| commit.id.clone())
            .filter(|id| !own.contains(id))
            .collect())
    }

    /// Returns what one commit must keep of the commits between `start` and `heads`. Their own
    /// content is in none of its parents.
    pub(super) async fn squash_range(&self, start: &str, heads: &[&str]) -> Result<Squashed> {
        Ok(self
            .read_history(start, heads)
            .await?
            .squashed(&self.committer))
    }

    /// Returns the same work on another start. The work keeps its commits if each of them applies.
    pub(super) async fn transplant(&self, work: Work, onto: &str) -> Result<Work, WorkspaceError> {
        let Work {
            start,
            head,
            tree,
            mut squashed,
            conflict,
        } = work;
        let applied = apply(&self.git(), &start, &tree, onto).await?;
        let conflict = match applied.conflict_names() {
            files if files.is_empty() => conflict,
            files => Some(Conflict {
                tree: applied.tree.clone(),
                files,
                stages: applied.stages,
            }),
        };

        let change = Change { start, head };
        let keeps_its_ids = !self
            .merged_branches(&change.start, &[&change.head])
            .await?
            .is_empty();
        let replayed = if conflict.is_some() || keeps_its_ids {
            None
        } else {
            replay(&self.committer, &change, onto).await?
        };
        if replayed.is_none() {
            squashed.extend(self.squash_range(&change.start, &[&change.head]).await?);
        }

        // A branch that the work has merged may have commits of the old start that a force-push has
        // removed.
        for parent in std::mem::take(&mut squashed.parents) {
            let shared = self
                .git()
                .ask(&["merge-base", &parent, &change.start])
                .await?;
            if rests_on(&self.git(), shared.as_deref().unwrap_or(onto), &[onto]).await? {
                squashed.parents.push(parent);
            }
        }

        Ok(Work {
            start: onto.into(),
            head: replayed.unwrap_or_else(|| onto.into()),
            tree: applied.tree,
            squashed,
            conflict,
        })
    }
}

/// Returns those of the chosen commits that are no parent of another chosen commit.
fn tips_of<'a>(
    commits: &'a [Commit],
    chosen: &'a HashSet<String>,
) -> impl Iterator<Item = String> + 'a {
    let chosen = commits.iter().filter(|commit| chosen.contains(&commit.id));
    let parents: HashSet<&String> = chosen.clone().flat_map(|commit| &commit.parents).collect();
    chosen
        .filter(move |commit| !parents.contains(&commit.id))
        .map(|commit| commit.id.clone())
}
