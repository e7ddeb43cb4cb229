//! Reads a lane's saved branches on the remote, with what a person has pushed to them.

use laneway_proto::{Land, Saved};

use super::Workspace;
use super::carry::Left;
use super::snapshot::{SUBJECT, Snapshot};
use super::tree::Progress;
use super::work::Work;
use crate::repo::WorkspaceError;
use crate::repo::apply::Change;
use crate::repo::commits::Commit;

pub(super) struct OnSavedBranch {
    pub left: Left,
    pub tip: String,
    pub is_by_a_person: bool,
    /// The commit that the attempt saved, if it can still be found.
    pub snapshot: Option<String>,
}

impl Workspace<'_> {
    /// It is `None` if the branch has nothing to go on from. A command starts afresh unless a person
    /// has pushed. `own` is the lane's latest commit on its branch.
    pub(super) async fn on_saved_branch(
        &self,
        saved: &Saved,
        own: Option<&str>,
    ) -> Result<Option<OnSavedBranch>, WorkspaceError> {
        let Some(tip) = self.remote.clone.tip(&saved.branch).await? else {
            return Ok(None);
        };
        let snapshot = self.snapshot_behind(saved, &tip).await?;
        let snapshot_id = snapshot.as_ref().map(|it| it.commit.id.clone());

        let pushed = Some(&saved.commit).filter(|commit| !commit.is_empty());
        let is_by_a_person =
            !saved.place.is_empty() || pushed.or(snapshot_id.as_ref()).is_some_and(|it| *it != tip);
        let is_a_command = self.lane.agent().is_none();
        if !is_by_a_person && (is_a_command || snapshot.is_none()) {
            return Ok(None);
        }

        let left = match snapshot {
            Some(snapshot) => self.left_in(snapshot, own).await?,
            // A person has rewritten the branch. Its work counts as that of the previous attempt.
            None if own.is_none() => Some(Left {
                work: self.work_of(self.change_of(&tip, None).await?).await?,
                progress: Progress {
                    number: self.mark.number - 1,
                    task: Some(self.task),
                    ..Progress::default()
                },
            }),
            None => None,
        };
        let Some(mut left) = left else {
            return Ok(None);
        };

        if is_by_a_person && snapshot_id.is_some() {
            left.work = self.as_mended(&left, &tip).await?;
        }
        // To run the command again could undo what the person has done.
        if is_by_a_person && is_a_command && self.land() != Land::None {
            left.progress.done = left.progress.done.or(left.progress.task);
        }
        Ok(Some(OnSavedBranch {
            left,
            tip,
            is_by_a_person,
            snapshot: snapshot_id,
        }))
    }

    /// Adds what a person has pushed to the saved work of the lane's other attempts.
    pub(super) async fn with_other_saved(
        &self,
        mut left: Option<Left>,
        own: Option<&str>,
        remarks: &mut Vec<String>,
    ) -> Result<Option<Left>, WorkspaceError> {
        for saved in &self.checkout.other_saved {
            let found = self.on_saved_branch(saved, own).await?;
            let Some(theirs) = found.filter(|it| it.is_by_a_person) else {
                continue;
            };
            let taken = left
                .as_ref()
                .and_then(|it| it.progress.by_hand.get(&saved.branch));
            let taken = taken.cloned();
            if taken.as_ref() == Some(&theirs.tip) {
                continue;
            }

            let mut now = match left {
                Some(later) if later.progress.number > theirs.left.progress.number => {
                    let taken = match taken {
                        Some(commit) => self.git().find(&commit).await?,
                        None => None,
                    };
                    let change = Change {
                        start: taken.or(theirs.snapshot).unwrap_or(theirs.left.work.start),
                        head: theirs.tip.clone(),
                    };
                    Left {
                        work: self.take_in(later.work, change).await?,
                        ..later
                    }
                }
                Some(_) | None => theirs.left,
            };

            remarks.push(format!("it takes in what was pushed to {}", saved.branch));
            now.progress
                .by_hand
                .insert(saved.branch.clone(), theirs.tip);
            left = Some(now);
        }
        Ok(left)
    }

    /// The commit that the attempt saved. A person's `commit --amend` takes it off the branch.
    async fn snapshot_behind(
        &self,
        saved: &Saved,
        tip: &str,
    ) -> Result<Option<Snapshot>, WorkspaceError> {
        let git = self.git();
        let mut commit = None;
        if !saved.commit.is_empty() {
            commit = git.find(&saved.commit).await?;
        }
        if commit.is_none() {
            let grep = format!("--grep={SUBJECT}");
            let search = ["rev-list", "-1", "-F", &grep, tip, "--not", &self.base_tip];
            commit = git.lines(&search).await?.pop();
        }

        Ok(match commit {
            Some(commit) => Snapshot::of(Commit::read(&git, &commit).await?),
            None => None,
        })
    }

    /// The work as it is at `tip`.
    async fn as_mended(&self, left: &Left, tip: &str) -> Result<Work, WorkspaceError> {
        let Change { start, head } = self.change_of(tip, Some(&left.work.start)).await?;
        let mut squashed = self.squash_range(&start, &[&head]).await?;
        squashed.messages.retain(|it| !it.starts_with(SUBJECT));
        squashed.extend(left.progress.squashed.clone());

        Ok(Work {
            tree: self.git().tree_of(&head).await?,
            head: start.clone(),
            start,
            squashed,
            conflict: None,
        })
    }
}
