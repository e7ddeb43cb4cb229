//! A merge queue's checks: of a candidate, and of the base alone.

use laneway_model::text::count;
use laneway_proto::{ChangeRef, Ending, JobReport, JobVerdict};

use crate::attempt::steps::Steps;
use crate::attempt::steps::failure::StepFailure;
use crate::attempt::steps::verify::clean_checkout;
use crate::attempt::{Job, JobLane};
use crate::queue::candidate::{self, Candidate};
use crate::repo::{Layout, first_few};
use crate::workspace::queued::{self, Target};

/// A commit has failed the `setup` or the `verify` of a lane.
pub(super) struct Accusation {
    by: ChangeRef,
    pub cause: String,
    output: String,
}

fn note_verdict(found: &mut JobReport, accusation: Option<Accusation>) {
    let Some(accusation) = accusation else {
        return found.set_verdict(JobVerdict::Passed);
    };

    found.set_verdict(JobVerdict::Failed);
    found.accuser = Some(accusation.by);
    found.cause = accusation.cause;
    found.output = accusation.output;
}

impl<'a> Steps<'a> {
    pub(super) async fn check_candidate(
        &mut self,
        job: &'a Job,
        target: &Target,
        found: &mut JobReport,
    ) -> Result<(), StepFailure> {
        let build = Box::pin(Candidate::build(target, &job.changes));
        let build = self.processes.permits.timed("candidate", build);
        let candidate = self.processes.unless_ended(build).await??;

        found.base_commit.clone_from(&candidate.base.commit);
        found.tree.clone_from(&candidate.tip.tree);
        found.tree_before.clone_from(&candidate.tree_before);
        found.fates.clone_from(&candidate.left_out);

        if candidate.merges.is_empty() && candidate.merged.is_empty() {
            return Ok(());
        }

        // A landing reports the changes that have merged, and has nothing to push for them.
        if candidate.merges.is_empty() || has_passed(job, target, &candidate).await {
            note_verdict(found, None);
            return Ok(());
        }

        let lanes = candidate.merges.iter();
        let ids: Vec<String> = lanes.map(|(lane, _)| lane.grant.lane.id.clone()).collect();
        let remark = format!(
            "the merge queue checks `{}` at {:.12} with {}: {}",
            target.base,
            candidate.base.commit,
            count(ids.len(), "change"),
            first_few(&ids, ids.len())
        );
        self.processes.remark(&remark).await;

        let commits = (&*candidate.tip.commit, &*candidate.base.commit);
        let merged = candidate.merged.iter().map(|(lane, _)| *lane);
        let present = Vec::from_iter(merged.chain(candidate.merges.iter().map(|(lane, _)| *lane)));
        let mut accusation = self
            .judge(&job.judges_of(&present), target, commits)
            .await?;

        // The last change is the one that may be told of the failure.
        if let Some(accusation) = &mut accusation
            && let Some(judge) = job.judges.iter().find(|it| it.change == accusation.by)
            && present.last().is_some_and(|last| last.judge != judge.judge)
        {
            accusation.cause += &format!(", in the steps of the lane `{}`", judge.grant.lane.id);
        }

        note_verdict(found, accusation);
        Ok(())
    }

    /// Finds out whether the base is to blame for the failure of the job's one change.
    pub(super) async fn check_base(
        &mut self,
        job: &'a Job,
        target: &Target,
        found: &mut JobReport,
    ) -> Result<(), StepFailure> {
        let base = candidate::base_tip(target, &[]).await?;
        found.base_commit.clone_from(&base.commit);
        found.tree.clone_from(&base.tree);

        let remark = format!(
            "the merge queue checks `{}` alone, at {:.12}",
            target.base, base.commit
        );
        self.processes.remark(&remark).await;

        // A red base stops every change, so one failure is not enough.
        let judge = &Vec::from_iter(job.judges.first())[..];
        let on = |commit| (String::as_str(commit), &*base.commit);
        let mut accusation = self.judge(judge, target, on(&base.commit)).await?;

        if accusation.is_some() {
            accusation = self.judge(judge, target, on(&base.commit)).await?;
        }

        // A `verify` that only the change itself makes pass says nothing of the base.
        if let (Some(_), [judge_lane], [lane]) = (&accusation, judge, &job.changes[..])
            && judge_lane.is_of_lane(&lane.change)
        {
            let change = queued::change_of(&lane.grant)?;
            let has_its_start = target
                .remote
                .clone
                .git()
                .find(&change.start)
                .await?
                .is_some();
            self.processes
                .remark(
                    "the base fails, so the change's start and the change alone are verified too",
                )
                .await;

            if has_its_start
                && self
                    .judge(judge, target, on(&change.start))
                    .await?
                    .is_some()
                && self.judge(judge, target, on(&change.head)).await?.is_none()
            {
                accusation = None;
                found.needs_its_change = true;
            }
        }

        note_verdict(found, accusation);
        Ok(())
    }

    /// Verifies a commit for each of these lanes, until one fails.
    pub(super) async fn judge(
        &mut self,
        judges: &[&'a JobLane],
        target: &Target,
        (commit, base_tip): (&str, &str),
    ) -> Result<Option<Accusation>, StepFailure> {
        for &judge in judges {
            self.delivered.clear();

            for delivery in &judge.deliveries {
                let bundle = self.fetch_delivery(&judge.grant, delivery).await?;
                self.delivered.push(bundle);
            }

            let layout = Layout {
                branch: judge.landed().branch,
                commit: commit.into(),
                base: target.base.clone(),
                base_tip: base_tip.into(),
            };
            let check = clean_checkout(
                &judge.grant,
                (&target.remote, &target.committer),
                layout,
                self.places.attempt_dir.check(),
            );

            self.processes.lane = &judge.grant.lane;
            let verified = self.verify_in(&check, &judge.grant).await;
            self.processes.lane = &self.grant.lane;

            match verified {
                Ok(_) => {}
                Err(failure)
                    if matches!(failure.report.ending(), Ending::Failed | Ending::TimedOut)
                        && failure.is_logged =>
                {
                    return Ok(Some(Accusation {
                        by: judge.change,
                        cause: failure.report.detail,
                        output: String::from_utf8_lossy(&self.processes.tail).into_owned(),
                    }));
                }
                Err(failure) => return Err(failure),
            }
        }

        Ok(None)
    }
}

/// True for a lone change on an unmoved base, whose own `verify` has passed this very tree.
async fn has_passed(job: &Job, target: &Target, candidate: &Candidate<'_>) -> bool {
    let ([lane], None) = (&job.changes[..], job.record.accuser) else {
        return false;
    };

    let record = lane.record();
    let git = target.remote.clone.git();

    record.is_some_and(|record| record.verified == record.head)
        && git
            .tree_of(&lane.head())
            .await
            .is_ok_and(|tree| tree == candidate.tip.tree)
}
