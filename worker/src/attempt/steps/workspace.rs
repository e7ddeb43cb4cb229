//! The steps that make a lane's worktree, keep its work apart from what other steps leave, and save
//! it at the end.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use laneway_model::repo::show_saved;
use laneway_proto::{Ending, Report};

use super::failure::StepFailure;
use super::{Step, StepRunner, Steps};
use crate::attempt::agent::Remedy;
use crate::attempt::outcome::{add_detail, report};
use crate::repo::listed;
use crate::workspace::{self, Earlier, Opening, WorkState};

/// How long an attempt that was told to stop may go on pushing its saved work.
const LAST_PUSH: Duration = Duration::from_secs(5);

impl Steps<'_> {
    pub(super) async fn open_workspace(&mut self) -> Result<Earlier, StepFailure> {
        if self.grant.checkout.is_none() {
            return Ok(Earlier::Unfinished);
        }
        let began = Instant::now();
        let permits = self.processes.permits;
        let _span = self.span("workspace");
        permits.show(|activity| activity.doing = "makes its worktree".into());
        let attempt_dir = &self.places.attempt_dir;

        let environment = &self.processes.environment;
        let scratch = std::fs::create_dir_all(attempt_dir.git_scratch())
            .and_then(|()| attempt_dir.git_scratch().canonicalize());
        let opening = Opening {
            clones: &self.processes.context.clones,
            grant: self.grant,
            attempt_dir,
            token: self.services.forge_token.as_ref(),
            secrets: environment.secrets_for_guards()?,
            confinement: environment
                .confinement(&scratch.context("cannot make the attempt's folders")?),
        };

        let opened = self
            .processes
            .unless_ended(Box::pin(workspace::open(opening)))
            .await;
        permits.note("workspace", began.elapsed());

        let (workspace, earlier, remarks) = opened??;
        for remark in remarks {
            self.processes.remark(&remark).await;
        }

        self.processes
            .environment
            .name_branches(&workspace.base, workspace.branch());
        self.workspace = Some(workspace);
        Ok(earlier)
    }

    /// Puts a failure in the log, with any secret in git's words masked.
    pub(super) async fn log_failure(&mut self, mut failure: StepFailure) -> StepFailure {
        failure.report.detail = self.processes.environment.mask.text(&failure.report.detail);
        if !std::mem::replace(&mut failure.is_logged, true) && !failure.report.detail.is_empty() {
            self.processes.remark(&failure.report.detail).await;
        }
        failure
    }

    /// Records the work before something runs whose files are no part of it.
    pub(super) async fn freeze(&mut self) -> Result<Option<WorkState>> {
        match &mut self.workspace {
            Some(workspace) => workspace.freeze().await.map(Some),
            None => Ok(None),
        }
    }

    pub(super) async fn thaw(&mut self, work: Option<WorkState>) -> Result<()> {
        match self.workspace.as_mut().zip(work) {
            Some((workspace, work)) => workspace.thaw(work).await,
            None => Ok(()),
        }
    }

    /// Runs a step whose files are no part of the work.
    pub(super) async fn side_step(
        &mut self,
        step: Step,
        argv: &[String],
    ) -> Result<Report, StepFailure> {
        let work = self.freeze().await?;
        let report = self.step(step, StepRunner::Command(argv, None)).await;
        self.thaw(work).await?;
        Ok(report)
    }

    /// Notes what is there before the work: call it between `setup` and the work.
    pub(super) async fn note_prepared(&mut self) -> Result<()> {
        let work = &self.processes.lane.work;
        let is_prepared =
            work.setup.is_some() || work.done_if.is_some() || !self.delivered.is_empty();
        if let Some(workspace) = self.workspace.as_mut()
            && is_prepared
        {
            workspace.tree.note_prepared().await?;
            workspace.take_identity().await;
        }
        if self.lands() {
            self.find_hooks().await
        } else {
            Ok(())
        }
    }

    pub(super) fn conflict_in(&self, files: &[String]) -> StepFailure {
        let workspace = self
            .workspace
            .as_ref()
            .expect("only a worktree has conflicts");
        let way_out = match (&self.conversation, workspace.landed.is_some()) {
            (Some(_), _) => "",
            (None, true) => {
                "; resolve that on its branch, or delete the branch so that it runs afresh"
            }
            (None, false) => "; a retry runs it on the base as that is now",
        };
        let detail = format!(
            "it is in conflict with `{}`, in {}{way_out}",
            workspace.base,
            listed(files)
        );
        StepFailure {
            output: files.join("\n"),
            ..StepFailure::from(report(Ending::NeedsHuman, detail)).with(Remedy::Resolve)
        }
    }

    /// Returns the conflict that is waiting to be resolved, if there is any.
    pub(super) fn open_conflict(&self) -> Option<StepFailure> {
        Some(
            self.conflict_in(
                &self
                    .workspace
                    .as_ref()?
                    .tree
                    .progress
                    .conflict
                    .as_ref()?
                    .files,
            ),
        )
    }

    /// Saves what has not landed, and completes the report. It comes before `after`, which may well
    /// clean up.
    pub(super) async fn close_work(&mut self, report: &mut Report) {
        let lands = self.lands();
        let Some(workspace) = &mut self.workspace else {
            return;
        };
        if self.processes.lane.work.after.is_some() && workspace.is_pushed() {
            _ = workspace.check_out_sealed().await;
        }

        let mut notes = std::mem::take(&mut workspace.notes);
        if report.ending() == Ending::Succeeded {
            notes.extend(self.left_out.take());
        }

        if let Some(mut work) = workspace.save().await {
            // An attempt that is only interrupted leaves its work to the next one, and needs no
            // branch on the remote.
            let goes_on = matches!(
                report.ending(),
                Ending::Deferred | Ending::Blocked | Ending::Lost
            );
            if lands && !goes_on && work.can_be_pushed() && !self.hooks.has_refused {
                let push = Box::pin(workspace.push_saved(&mut work));
                if let Ok(Err(error)) = self.processes.until_after_the_end(LAST_PUSH, push).await {
                    tracing::warn!(
                        "cannot push the saved work: {}",
                        StepFailure::from(error).report.detail
                    );
                }
            }

            for line in work.describe_all() {
                self.processes.remark(&line).await;
            }
            notes.extend(work.describe());
            let saved = work.record();
            self.processes
                .remark(&format!(
                    "its unlanded work is {}",
                    show_saved(&saved, "this worker")
                ))
                .await;
            report.saved = Some(saved.into());
        }

        let mask = &self.processes.environment.mask;
        if let Some(change) = workspace.last_change().await {
            self.diffs.set_last(&workspace.git(), &change, mask).await;
        }
        notes
            .iter()
            .for_each(|note| add_detail(report, &mask.text(note)));
        report.landed = workspace.landed.clone().map(Box::new);
        report.base_tip = Some(workspace.seen_base().into());
        report.change = workspace.final_record().map(|mut record| {
            record
                .held_for
                .iter_mut()
                .chain(&mut record.findings)
                .for_each(|text| *text = mask.text(text));
            record.into()
        });
    }

    pub(super) fn close_workspace(&mut self) {
        if let Some(workspace) = self.workspace.take() {
            workspace.tree.release();
        }
    }
}
