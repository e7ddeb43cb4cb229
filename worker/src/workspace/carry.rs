//! What earlier attempts of a lane have left, on its branch, in its checkpoint and on its saved
//! branches.

use laneway_proto::Land;

use super::saved_branch::OnSavedBranch;
use super::snapshot::Snapshot;
use super::tree::Progress;
use super::work::{Conflict, Squashed, Work};
use super::{Earlier, Workspace};
use crate::repo::apply::{Change, apply};
use crate::repo::commits::Commit;
use crate::repo::{Mark, WorkspaceError};

/// Unlanded work, and how far it had got.
pub(super) struct Left {
    pub work: Work,
    pub progress: Progress,
}

impl Workspace<'_> {
    /// Returns the work that this attempt begins with. Unless that work is pushed and finished, it
    /// is on the present `start`.
    pub(super) async fn carry_over(
        &mut self,
        start: &str,
        remarks: &mut Vec<String>,
    ) -> Result<(Work, Earlier), WorkspaceError> {
        let tip = if self.land() == Land::None {
            None
        } else {
            self.remote.clone.tip(self.branch()).await?
        };
        let own = match &tip {
            Some(tip) => self.own_commit(&[tip, "--not", &self.base_tip]).await?,
            None => None,
        };

        if own
            .as_ref()
            .is_some_and(|(_, mark)| mark.fence > self.mark.fence)
        {
            return Err(WorkspaceError::Superseded);
        }
        self.tree.progress.pushed.clone_from(&tip);
        if let Some(tip) = tip.as_ref()
            && own.is_some()
        {
            self.note_landed(tip.clone(), false);
        }

        let ejection = self.checkout.ejection.as_ref();
        self.ejection = ejection.filter(|it| Some(&it.head) == tip.as_ref());

        let replied_for = self.checkout.replied_for;
        let task = self.task;
        let how_far = |done: Option<u32>, number: u32| {
            if done == Some(task) && replied_for <= number {
                Earlier::Finished
            } else {
                Earlier::Unfinished
            }
        };

        // What the checkpoint has from before the change was queued, reviewed or approved is on the branch.
        let change = self.checkout.change.as_ref();
        let is_approved = change.is_some_and(|it| it.approved && Some(&it.head) == tip.as_ref());
        let is_handed_on = ejection.is_some() || self.was_in_review() || is_approved;
        let queued_by = own.as_ref().filter(|_| is_handed_on);
        let queued_by = queued_by.map_or(0, |(_, mark)| mark.number);
        let own_commit = own.as_ref().map(|(commit, _)| &**commit);
        let left = self.unlanded(own_commit, remarks).await?;
        let left = Box::pin(self.with_other_saved(left, own_commit, remarks)).await?;

        if let Some(Left { work, progress }) =
            left.filter(|it| !is_handed_on || it.progress.number > queued_by)
        {
            let mut work = self.onto(work, start).await?;
            if let Some((before, now)) = progress
                .pushed
                .zip(tip)
                .filter(|(before, now)| before != now)
            {
                work = self
                    .take_in(
                        work,
                        Change {
                            start: before,
                            head: now,
                        },
                    )
                    .await?;
            }
            self.tree.progress.took_in = progress.took_in;
            self.tree.progress.by_hand = progress.by_hand;
            return Ok((work, how_far(progress.done, progress.number)));
        }

        let fresh = self
            .work_of(Change {
                start: start.into(),
                head: start.into(),
            })
            .await?;
        let Some(tip) = tip else {
            return Ok((fresh, Earlier::Unfinished));
        };
        // A change that was handed on is finished, whatever else its work gave.
        let earlier = own.as_ref().map_or(Earlier::Unfinished, |(_, mark)| {
            let is_finished = ejection.is_some() || (is_handed_on && mark.task == 0);
            how_far(
                Some(if is_finished { task } else { mark.task }),
                mark.number,
            )
        });

        // A command that has yet to finish starts afresh, so that it does not find its own changes
        // there.
        if earlier == Earlier::Unfinished
            && self.lane.agent().is_none()
            && own.as_ref().is_some_and(|(commit, _)| *commit == tip)
        {
            return Ok((fresh, earlier));
        }

        remarks.push(format!(
            "it goes on from {}, which the remote already has",
            self.branch()
        ));
        let known_start = own.and_then(|(_, Mark { start, .. })| start);
        let work = self
            .work_of(self.change_of(&tip, known_start.as_deref()).await?)
            .await?;
        self.tree.progress.pushed_tree = Some(work.tree.clone());
        if earlier == Earlier::Unfinished {
            return Ok((self.onto(work, start).await?, earlier));
        }

        self.record = change.filter(|_| is_approved).cloned();

        if ejection.is_some() {
            return Ok((self.transplant(work, start).await?, earlier));
        }

        // What it is stacked on may have moved during the review.
        if self.was_in_review()
            && !self.stack.parts.is_empty()
            && !self.are_alike(&work.start, start).await?
        {
            return Ok((self.onto(work, start).await?, earlier));
        }

        Ok((work, earlier))
    }

    /// A start that merges several commits is made anew by each attempt, with another date.
    async fn are_alike(&self, old: &str, new: &str) -> Result<bool, WorkspaceError> {
        let git = self.git();
        let (old, new) = tokio::try_join!(Commit::read(&git, old), Commit::read(&git, new))?;
        Ok(old.tree == new.tree && old.parents == new.parents)
    }

    async fn onto(&self, work: Work, start: &str) -> Result<Work, WorkspaceError> {
        if work.start == start {
            Ok(work)
        } else {
            self.transplant(work, start).await
        }
    }

    /// Returns the work in the checkpoint or on the saved branch, whichever is later. `own` is the
    /// lane's latest commit on its branch.
    async fn unlanded(
        &self,
        own: Option<&str>,
        remarks: &mut Vec<String>,
    ) -> Result<Option<Left>, WorkspaceError> {
        let carried = match self.tree.carried(&self.remote).await {
            Ok(Some(snapshot)) => self.left_in(snapshot, own).await?,
            Ok(None) => None,
            Err(WorkspaceError::Internal(error)) => {
                remarks.push(format!(
                    "the last attempt's work cannot be restored: {error:#}"
                ));
                None
            }
            Err(error) => return Err(error),
        };

        let found = match &self.checkout.saved {
            Some(saved) => self.on_saved_branch(saved, own).await?,
            None => None,
        };
        let Some(OnSavedBranch {
            left: saved,
            tip,
            is_by_a_person,
            ..
        }) = found
        else {
            remarks.extend(
                carried
                    .as_ref()
                    .map(|_| "the last attempt's work is restored".into()),
            );
            return Ok(carried);
        };

        let branch = self
            .checkout
            .saved
            .as_ref()
            .map_or("", |saved| &saved.branch);
        remarks.push(if is_by_a_person {
            format!("it takes in what was pushed to {branch}")
        } else {
            "the last attempt's work is restored".into()
        });
        let mut left = match carried {
            Some(carried) if carried.progress.number > saved.progress.number => {
                match carried.progress.took_in.clone() {
                    Some(before) if before != tip && self.git().find(&before).await?.is_some() => {
                        Left {
                            work: self
                                .take_in(
                                    carried.work,
                                    Change {
                                        start: before,
                                        head: tip.clone(),
                                    },
                                )
                                .await?,
                            ..carried
                        }
                    }
                    Some(_) | None => carried,
                }
            }
            // The checkpoint has commits that the guards may have kept from the remote.
            Some(carried)
                if !is_by_a_person && carried.progress.number == saved.progress.number =>
            {
                carried
            }
            Some(_) | None => saved,
        };

        if is_by_a_person {
            left.progress.by_hand.insert(branch.into(), tip.clone());
        }
        left.progress.took_in = Some(tip);
        Ok(Some(left))
    }

    /// Returns the work in a snapshot. Returns `None` if the lane has pushed since, or someone has
    /// deleted its branch so that it starts afresh.
    pub(super) async fn left_in(
        &self,
        Snapshot { commit, progress }: Snapshot,
        own: Option<&str>,
    ) -> Result<Option<Left>, WorkspaceError> {
        let git = self.git();
        let is_current = match (&progress.pushed, own) {
            (Some(pushed), Some(own)) => git.contains(pushed, own).await.unwrap_or(false),
            (pushed, own) => pushed.is_none() && own.is_none(),
        };
        if !is_current {
            return Ok(None);
        }

        let start = progress.start.clone();
        let mut squashed = progress.squashed.clone();
        let mut head = commit.parents[0].clone();
        if commit.parents.len() > 1 || !git.contains(&head, &start).await? {
            squashed.extend(
                self.squash_range(
                    &start,
                    &commit
                        .parents
                        .iter()
                        .map(String::as_str)
                        .collect::<Vec<_>>(),
                )
                .await?,
            );
            head.clone_from(&start);
        }
        Ok(Some(Left {
            work: Work {
                start,
                head,
                tree: commit.tree,
                squashed,
                conflict: progress.conflict.clone(),
            },
            progress,
        }))
    }

    /// Adds what a person has pushed to the work's files.
    pub(super) async fn take_in(
        &self,
        mut work: Work,
        Change { start, head }: Change,
    ) -> Result<Work, WorkspaceError> {
        let applied = apply(&self.git(), &start, &head, &work.tree).await?;
        let files = applied.conflict_names();
        if !files.is_empty() {
            let files = [work.conflict.take().unwrap_or_default().files, files].concat();
            work.conflict = Some(Conflict {
                tree: applied.tree.clone(),
                files,
                stages: applied.stages,
            });
        }
        let messages = self.squash_range(&start, &[&head]).await?.messages;
        work.squashed.extend(Squashed {
            messages,
            parents: Vec::new(),
        });
        Ok(Work {
            tree: applied.tree,
            ..work
        })
    }
}
