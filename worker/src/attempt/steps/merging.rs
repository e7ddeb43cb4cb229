//! A lane's turn to merge: its change is applied to the base as that is now, verified there, and
//! merged.

use std::time::{Duration, Instant};

use anyhow::anyhow;
use laneway_proto::{Ending, Land, LaneResult, Report, TurnRequest};
use laneway_runtime::client::Fleet;
use laneway_runtime::retry::Backoff;

use super::Steps;
use super::failure::StepFailure;
use super::landing::{IN_FLIGHT, act};
use crate::attempt::outcome::{add_detail, report};
use crate::permits::Queue;
use crate::workspace::{Candidate, MergeState, Verdict};

/// How often a merge starts over because someone outside the fleet has moved the base.
const ROUNDS: u32 = 8;

impl Steps<'_> {
    pub(super) async fn merge_in_turn(&mut self) -> Result<(), StepFailure> {
        self.take_turn().await?;
        let merged = self.merge().await;
        // If the leader does not hear this, the turn ends with the lease.
        _ = self.ask_for_turn(true).await;
        merged
    }

    async fn ask_for_turn(&mut self, give_back: bool) -> Result<bool, StepFailure> {
        let request = TurnRequest {
            attempt: self.grant.attempt.clone(),
            base: self.parts().1.base.clone(),
            give_back,
        };
        let request = &request;
        let mut bulk = self.processes.context.bulk.clone();
        let ask =
            bulk.call(|mut leader: Fleet| async move { leader.take_turn(request.clone()).await });
        let turn = self.processes.unless_ended(ask).await?;
        let turn = turn
            .map_err(|status| anyhow!("cannot get a turn to merge: {}", status.message()))?
            .into_inner();
        if turn.is_yours {
            self.parts().1.closing = turn.closing;
        }
        Ok(turn.is_yours)
    }

    async fn take_turn(&mut self) -> Result<(), StepFailure> {
        if self.ask_for_turn(false).await? {
            return Ok(());
        }
        let permits = self.processes.permits;
        let mut backoff = Backoff::up_to(Duration::from_millis(250));
        let _released = permits.release();
        let wait = async {
            while !self.ask_for_turn(false).await? {
                backoff.wait().await;
            }
            Ok(())
        };
        permits.queue(Queue::Merge, wait).await
    }

    /// Merges the change. The base moves only to a tree that has passed.
    async fn merge(&mut self) -> Result<(), StepFailure> {
        for _ in 0..ROUNDS {
            let Some(candidate) = self.candidate().await? else {
                return Ok(());
            };
            self.verify_candidate(&candidate).await?;
            if self.prepare_merge(&candidate).await? && self.merge_candidate(&candidate).await? {
                return Ok(());
            }
        }
        let base = &self.parts().1.base;
        let detail = format!(
            "it could not merge in {ROUNDS} tries, since `{base}` or its own branch kept changing"
        );
        Err(report(Ending::NeedsHuman, detail).into())
    }

    /// Applies the change to the base. Returns `None` if the change is merged already.
    async fn candidate(&mut self) -> Result<Option<Candidate>, StepFailure> {
        let (processes, workspace) = self.parts();
        match processes
            .unless_ended(Box::pin(workspace.apply_to_base()))
            .await??
        {
            MergeState::Ready(candidate) => Ok(Some(*candidate)),
            MergeState::Merged => Ok(None),
            MergeState::WaitsFor(parent) => {
                let waits = report(
                    Ending::Deferred,
                    format!("it builds on `{parent}`, whose pull request is not merged"),
                );
                let said = LaneResult {
                    code: "parent_unmerged".into(),
                    ..LaneResult::default()
                };
                Err(Report {
                    unmerged_parent: parent,
                    said: Some(said.into()),
                    ..waits
                }
                .into())
            }
            MergeState::InConflict(work) => {
                let files = work.conflict.clone().unwrap_or_default().files;
                workspace.hand_back(work).await?;
                Err(self.conflict_in(&files))
            }
            MergeState::AddsNothing => {
                let detail = format!(
                    "once merged with `{}` it makes no change, so there is nothing to land",
                    workspace.base
                );
                Err(report(Ending::NeedsHuman, detail).into())
            }
        }
    }

    /// Verifies what the base would become. If that fails, an agent goes on from the moved base.
    async fn verify_candidate(&mut self, candidate: &Candidate) -> Result<(), StepFailure> {
        let Err(mut failure) = self
            .verify_commit(&candidate.commit, &candidate.start)
            .await
        else {
            return Ok(());
        };
        let (_, workspace) = self.parts();
        if failure.remedy.is_some() && workspace.sealed().start != candidate.start {
            add_detail(
                &mut failure.report,
                &format!(
                    "that was with the change applied to `{}`, which has moved",
                    workspace.base
                ),
            );
            let work = workspace.on_start(&candidate.start).await?;
            workspace.hand_back(work).await?;
        }
        Err(failure)
    }

    /// Runs the hook, or waits until the forge is ready. Returns false if the base has moved
    /// meanwhile.
    async fn prepare_merge(&mut self, candidate: &Candidate) -> Result<bool, StepFailure> {
        let (_, workspace) = self.parts();
        if !workspace.has_a_pull() {
            let base = workspace.base.clone();
            let tip = workspace.base_tip().to_owned();
            // An agent cannot mend a rule about who may push to the base.
            let allowed = self.pre_push(&base, Some(&tip), &candidate.commit).await;
            return allowed.map(|()| true).map_err(|failure| StepFailure {
                remedy: None,
                ..failure
            });
        }

        if let Some(change) = candidate.new_branch.clone() {
            workspace.reseal(change).await?;
            self.push().await?;
        }

        let (processes, workspace) = self.parts();
        if !workspace.is_pull_current() {
            act(processes, workspace.open_pull()).await?;
        }
        self.wait_for_the_forge().await
    }

    /// Returns false if the merge has to start over.
    async fn merge_candidate(&mut self, candidate: &Candidate) -> Result<bool, StepFailure> {
        let (processes, workspace) = self.parts();
        processes.may_act().await?;
        let has_merged = match act(processes, workspace.merge(candidate)).await {
            Ok(has_merged) => has_merged,
            // The remote may have taken the merge, so that only its answer is missing.
            Err(failure) if failure.report.ending() != Ending::NeedsHuman => {
                match tokio::time::timeout(IN_FLIGHT, Box::pin(workspace.has_merged_meanwhile()))
                    .await
                {
                    Ok(Ok(true)) => true,
                    _ => return Err(failure),
                }
            }
            Err(failure) => return Err(failure),
        };

        if has_merged {
            self.check_merge(candidate).await;
        }
        Ok(has_merged)
    }

    /// Verifies the merged commit if someone moved the base in the moment before the forge merged.
    /// Nothing here undoes the merge.
    async fn check_merge(&mut self, candidate: &Candidate) {
        let (processes, workspace) = self.parts();
        let (Ok(Ok(differing)), Some(landed)) = (
            processes
                .unless_ended(workspace.unverified_merge(candidate))
                .await,
            &workspace.landed,
        ) else {
            return;
        };

        let base = workspace.base.clone();
        let commit = landed.commit.clone();
        if differing.is_some() {
            let verdict = match self.verify_commit(&commit, &candidate.start).await {
                Ok(_) => {
                    return self.parts().1.notes.push(format!(
                        "`{base}` moved just before the merge, so {commit:.12} was verified afterwards"
                    ));
                }
                Err(failure) => failure.report.detail,
            };
            self.parts().1.notes.push(format!(
                "`{base}` moved just before the merge, and {commit:.12} does not pass: {verdict}"
            ));
        } else if let Some(record) = workspace
            .record
            .as_mut()
            .filter(|record| record.verified == candidate.commit)
        {
            // Only this worker has the candidate, and the forge's commit has its tree.
            record.verified = commit;
        }
    }

    /// Waits for the pull request's checks. Returns false if the base has moved meanwhile.
    async fn wait_for_the_forge(&mut self) -> Result<bool, StepFailure> {
        let (processes, workspace) = self.parts();
        let began = Instant::now();
        let permits = processes.permits;
        let mut told = String::new();
        let mut last_check = began;
        let _released = permits.release();

        loop {
            let verdict = processes
                .unless_ended(workspace.ask_the_forge(began.elapsed(), last_check.elapsed()))
                .await??;
            let what = match verdict {
                Verdict::Ready => {
                    return Ok(!processes.unless_ended(workspace.base_has_moved()).await??);
                }
                Verdict::Stale => return Ok(false),
                Verdict::Waiting => "the forge".into(),
                Verdict::Checking(names) => {
                    last_check = Instant::now();
                    format!("the check {names}")
                }
            };
            if std::mem::replace(&mut told, what.clone()) != what {
                processes.remark(&format!("it waits for {what}")).await;
            }
            let pause =
                (began.elapsed() / 4).clamp(Duration::from_millis(250), Duration::from_secs(10));
            processes
                .unless_ended(permits.queue(Queue::Checks, tokio::time::sleep(pause)))
                .await?;
        }
    }

    /// Deletes a merged lane's branch, and measures drift. A failure of either does not undo the
    /// merge.
    pub(super) async fn after_merge(&mut self, mut report: Report) -> Report {
        let Some(workspace) = self
            .workspace
            .as_ref()
            .filter(|workspace| workspace.is_merged())
        else {
            return report;
        };
        let mut note = |what: &str, error| {
            add_detail(
                &mut report,
                &format!("{what}: {}", StepFailure::from(error).report.detail),
            )
        };
        if workspace.land() == Land::Merge
            && let Ok(Err(error)) = self
                .processes
                .until_after_the_end(IN_FLIGHT, workspace.delete_branch())
                .await
        {
            note("its branch is not deleted", error);
        }

        match self.processes.unless_ended(workspace.drift()).await {
            Ok(Ok(flags)) => report.flags = flags,
            Ok(Err(error)) => note("drift was not measured", error),
            Err(_) => {}
        }
        report
    }
}
