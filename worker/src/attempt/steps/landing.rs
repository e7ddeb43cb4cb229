//! Takes finished work to its branch and pull request: sealing, the guards, `verify` and the push.

use std::time::Duration;

use laneway_model::repo::show_landed;
use laneway_proto::{ChangeState, Ending, Land, Report};

use super::Steps;
use super::failure::StepFailure;
use super::review::Reviewed;
use crate::attempt::agent::Remedy;
use crate::attempt::outcome::{add_detail, report};
use crate::attempt::process::Processes;
use crate::repo::apply::Change;
use crate::repo::guards::Finding;
use crate::repo::{WorkspaceError, listed};
use crate::workspace::{Refusal, Workspace};

/// A change that is on its way to the remote gets this long after its attempt is told to stop, so
/// that it is reported.
pub(super) const IN_FLIGHT: Duration = Duration::from_secs(10);

/// Does something that others will see, such as a push. Like a command, it starts only under a live
/// lease.
pub(super) async fn act<T>(
    processes: &mut Processes<'_>,
    act: impl Future<Output = Result<T, WorkspaceError>>,
) -> Result<T, StepFailure> {
    processes.may_act().await?;
    Ok(processes.until_after_the_end(IN_FLIGHT, act).await??)
}

impl<'a> Steps<'a> {
    pub(super) fn parts(&mut self) -> (&mut Processes<'a>, &mut Workspace<'a>) {
        (
            &mut self.processes,
            self.workspace
                .as_mut()
                .expect("only a lane with a worktree lands"),
        )
    }

    pub(super) fn lands(&self) -> bool {
        self.workspace
            .as_ref()
            .is_some_and(|workspace| workspace.land() != Land::None)
    }

    pub(super) async fn land(&mut self) -> Result<(), StepFailure> {
        self.seal().await?;
        let (_, workspace) = self.parts();
        let merges = workspace.land() == Land::Merge;

        // What an earlier attempt has verified and pushed is verified on the base that it is to
        // join, or has only been read by its reviewers since.
        let is_handed_on = merges || workspace.was_in_review();
        if !(is_handed_on && workspace.is_pushed() && workspace.is_verified()) {
            self.verify_change().await?;
        }

        if !self.parts().1.has_changes() {
            return Err(report(
                Ending::NeedsHuman,
                "it made no change, so there is nothing to land",
            )
            .into());
        }
        if self.processes.lane.landing.proves {
            Box::pin(self.prove()).await?;
        }
        if merges && !self.parts().1.is_approved() {
            self.find_holds().await?;
        }
        let reviewed = self.reviewed().await?;

        let _span = self.span("land");
        self.processes
            .permits
            .timed("land", self.publish(reviewed))
            .await?;
        let (processes, workspace) = self.parts();
        processes
            .remark(
                &workspace
                    .landed
                    .as_ref()
                    .map(show_landed)
                    .unwrap_or_default(),
            )
            .await;
        Ok(())
    }

    async fn seal(&mut self) -> Result<(), StepFailure> {
        let permits = self.processes.permits;
        permits.show(|activity| activity.doing = "seals its work".into());
        let seal = async {
            let mut draft = self.draft().await?;
            if self.pre_commit(&draft).await? {
                draft = self.draft().await?;
            }
            let sealed = self.parts().1.seal(draft).await?;
            sealed.map_err(|refusal| self.refused(refusal))
        };
        permits.timed("seal", Box::pin(seal)).await
    }

    async fn draft(&mut self) -> Result<crate::workspace::Draft, StepFailure> {
        let (processes, workspace) = self.parts();
        let draft = processes
            .unless_ended(Box::pin(workspace.draft()))
            .await??;
        draft.map_err(|refusal| self.refused(refusal))
    }

    fn refused(&self, refusal: Refusal) -> StepFailure {
        match refusal {
            Refusal::Conflict(files) => self.conflict_in(&files),
            Refusal::Found(findings) => {
                let refusal = report(
                    Ending::NeedsHuman,
                    format!("it cannot land: {}", Finding::join(&findings)),
                );
                StepFailure::from(refusal).with(Remedy::Mend)
            }
        }
    }

    /// Verifies the sealed change. The edits that `verify` makes join the change, once. So do those
    /// that `setup` makes only because of the change.
    async fn verify_change(&mut self) -> Result<(), StepFailure> {
        let Change { start, head } = self.parts().1.sealed().clone();
        let mut passed = self.verify_commit(&head, &start).await?;
        let caused = self
            .parts()
            .1
            .caused_by_the_change(&passed.edits_of_setup)
            .await?;
        let edits = [&passed.edits[..], &caused].concat();
        if !edits.is_empty() && head != start {
            let files: Vec<String> = edits.iter().map(|edit| edit.name()).collect();
            let step = if caused.is_empty() {
                "`verify`"
            } else {
                "its check"
            };
            let (processes, workspace) = self.parts();
            processes
                .remark(&format!(
                    "{step} changed {}, and that joins the change",
                    listed(&files)
                ))
                .await;
            workspace.add_edits(edits).await?;
            self.seal().await?;
            let Change { start, head } = self.parts().1.sealed().clone();
            passed = self.verify_commit(&head, &start).await?;
        }

        let left_out: Vec<String> = passed
            .edits
            .iter()
            .chain(&passed.edits_of_setup)
            .map(|edit| edit.name())
            .collect();
        if !left_out.is_empty() {
            self.left_out = Some(format!(
                "`setup` or `verify` changed {}, and that did not land",
                listed(&left_out)
            ));
        }
        Ok(())
    }

    /// Notes what the guards hold the change for. The agent hears of that first, once.
    async fn find_holds(&mut self) -> Result<(), StepFailure> {
        let verifiers = self.processes.lane.checks();
        let (mut findings, put_back) = self
            .processes
            .permits
            .timed("seal", self.parts().1.holds(&verifiers))
            .await?;
        let mut output = String::new();
        if let Some((commit, paths)) = put_back {
            self.processes
                .remark(&format!(
                    "it is verified again, with {} as the base has it",
                    listed(&paths)
                ))
                .await;
            match self.check(&commit).await {
                Err(failure)
                    if matches!(failure.report.ending(), Ending::Failed | Ending::TimedOut) =>
                {
                    findings.push(Finding::Judges(paths));
                    output = failure.output;
                }
                checked => _ = checked?,
            }
        }

        let (_, workspace) = self.parts();
        workspace.note_holds(&findings);
        let is_new_work = !workspace.is_pushed();
        let has_turns = self
            .conversation
            .as_ref()
            .is_some_and(|conversation| conversation.further_turns() > 0);
        if !findings.is_empty()
            && is_new_work
            && has_turns
            && !std::mem::replace(&mut self.has_heard_of_holds, true)
        {
            let warning = report(Ending::NeedsHuman, Finding::join(&findings));
            return Err(StepFailure {
                output,
                ..StepFailure::from(warning).with(Remedy::Reconsider)
            });
        }
        Ok(())
    }

    async fn publish(&mut self, reviewed: Reviewed) -> Result<(), StepFailure> {
        self.push().await?;

        if let Some((conversation, workspace)) =
            self.conversation.as_ref().zip(self.workspace.as_mut())
        {
            let (closing_words, cost) = conversation.account();
            let summary = self.refusal.as_deref().unwrap_or(closing_words);
            workspace.note_work(&self.processes.environment.mask.text(summary), cost);
        }

        let (processes, workspace) = self.parts();
        let Reviewed::Yes(objections) = reviewed else {
            workspace.set_state(ChangeState::InReview);
            // A pull request that is open must not go on showing the reviews of an earlier version.
            if workspace
                .checkout()
                .landed
                .as_ref()
                .is_some_and(|it| it.pr > 0)
            {
                act(processes, workspace.open_pull()).await?;
            }
            return Ok(());
        };
        let holds = workspace.add_holds(objections);
        act(processes, workspace.open_pull()).await?;

        if !holds.is_empty() && !workspace.is_merged() {
            workspace.set_state(ChangeState::Held);
            let detail = format!("its change is held for approval: {}", Finding::join(&holds));
            return Err(report(Ending::NeedsHuman, detail).into());
        }
        if workspace.land() != Land::Merge || workspace.is_merged() {
            return Ok(());
        }

        if let Some(parent) = workspace.unmerged_parent()? {
            return Err(WorkspaceError::Unmerged(parent).into());
        }

        // The queue pushes from no worktree, so the hook has its say on the base now.
        if !workspace.has_a_pull() {
            let base = workspace.base.clone();
            let tip = workspace.base_tip().to_owned();
            let head = workspace.sealed().head.clone();

            // An agent cannot mend a rule about who may push to the base.
            let allowed = self.pre_push(&base, Some(&tip), &head).await;
            allowed.map_err(|failure| StepFailure {
                remedy: None,
                ..failure
            })?;
        }

        self.parts().1.set_state(ChangeState::Queued);
        Ok(())
    }

    /// Deletes the branch of a lane that was found merged, and measures drift. A failure of either
    /// does not undo the merge.
    pub(super) async fn after_merge(&mut self, mut report: Report) -> Report {
        let Some(workspace) = self.workspace.as_ref().filter(|it| it.is_in_its_base()) else {
            return report;
        };

        let mut note = |what: &str, error| {
            let cause = StepFailure::from(error).report.detail;
            add_detail(&mut report, &format!("{what}: {cause}"))
        };

        let delete = workspace.delete_branch();
        if let Ok(Err(error)) = self.processes.until_after_the_end(IN_FLIGHT, delete).await {
            note("its branch is not deleted", error);
        }

        match self.processes.unless_ended(workspace.drift()).await {
            Ok(Ok(flags)) => report.flags = flags,
            Ok(Err(error)) => note("drift was not measured", error),
            Err(_) => {}
        }

        report
    }

    async fn push(&mut self) -> Result<(), StepFailure> {
        let (_, workspace) = self.parts();
        if !workspace.is_pushed() {
            let branch = workspace.branch().to_owned();
            let from = workspace.tree.progress.pushed.clone();
            let head = workspace.sealed().head.clone();
            self.pre_push(&branch, from.as_deref(), &head).await?;
        }
        let (processes, workspace) = self.parts();
        processes
            .permits
            .show(|activity| activity.doing = "lands its work".into());
        act(processes, workspace.push()).await
    }
}
