//! A merge queue's landing. It builds the candidate again, and moves the base only if that is the
//! tree which has passed.

use laneway_model::repo::commit_url;
use laneway_model::text::count;
use laneway_proto::{ChangeFate, Fate, JobReport, JobVerdict, Landed};

use crate::attempt::steps::Steps;
use crate::attempt::steps::failure::StepFailure;
use crate::attempt::steps::landing::{IN_FLIGHT, act};
use crate::attempt::{Job, JobLane};
use crate::queue::candidate::{self, Candidate};
use crate::queue::landing::{self, Hitch, Merged};
use crate::workspace::delete_branches;
use crate::workspace::queued::{self, Target};

/// How often a landing starts over: once for each method that is refused, and after a race.
const ROUNDS: u32 = 5;

#[derive(Default)]
struct Progress<'a> {
    merged: Merged<'a>,
    /// True once this job has moved the base.
    has_merged: bool,
    /// The tip of the base that has the tree which passed.
    verified: Option<String>,
    /// True if the base is not the tree that passed, and has not passed since.
    is_base_in_doubt: bool,
    notes: Vec<String>,
}

impl<'a> Steps<'a> {
    pub(super) async fn land_candidate(
        &mut self,
        job: &'a Job,
        target: &mut Target,
        found: &mut JobReport,
    ) -> Result<(), StepFailure> {
        let mut progress = Progress::default();
        let landed = Box::pin(self.move_the_base(job, target, found, &mut progress)).await;

        // Nothing that follows undoes a merge.
        if !progress.merged.is_empty() {
            Box::pin(self.after_merges(job, target, found, &mut progress)).await;
        }

        let fates = progress.merged.iter();
        let fates = fates.map(|(lane, commit)| merged_fate(lane, commit, target, &progress));
        found.fates.splice(..0, fates);
        landed
    }

    async fn move_the_base(
        &mut self,
        job: &'a Job,
        target: &mut Target,
        found: &mut JobReport,
        progress: &mut Progress<'a>,
    ) -> Result<(), StepFailure> {
        let unready = landing::unready(target, &job.changes);
        found.fates = self.processes.unless_ended(unready).await??;

        if !found.fates.is_empty() {
            return Ok(());
        }

        for round in 0..ROUNDS {
            if round > 0 || target.forge.is_some() {
                self.processes.unless_ended(target.remote.fetch()).await??;
            }

            let build = Box::pin(Candidate::build(target, &job.changes));
            let candidate = self.processes.unless_ended(build).await??;
            found.base_commit.clone_from(&candidate.base.commit);
            progress.merged.clone_from(&candidate.merged);

            let has_passed = candidate.left_out.is_empty() && candidate.tip.tree == job.record.tree;

            if candidate.merges.is_empty() && candidate.left_out.is_empty() {
                progress.verified = has_passed.then(|| candidate.base.commit.clone());
                found.set_verdict(JobVerdict::Passed);
                return Ok(());
            }

            let may_outrun = job.record.may_outrun
                && candidate.left_out.is_empty()
                && landing::is_apart(target, &job.record.base_commit, &candidate).await?;

            if !has_passed && !may_outrun {
                found.fates = candidate.left_out;
                break;
            }

            let permits = self.processes.permits;
            let changes = count(candidate.merges.len(), "change");
            permits.show(|activity| activity.doing = format!("lands {changes}"));

            let before = progress.merged.len();
            let land = Box::pin(landing::land(target, &candidate, &mut progress.merged));
            let hitch = act(&mut self.processes, land).await;

            // The remote may have taken the merge, so that only its answer is missing.
            if hitch.is_err() {
                let look = Box::pin(landing::find_merged(
                    target,
                    &candidate,
                    &mut progress.merged,
                ));
                _ = tokio::time::timeout(IN_FLIGHT, look).await;
            }

            progress.has_merged |= progress.merged.len() > before;

            match hitch? {
                None => found.set_verdict(JobVerdict::Passed),
                Some(Hitch::Raced) => continue,
                Some(Hitch::MethodRefused(method)) => {
                    target.rules.methods.retain(|allowed| *allowed != method);
                    continue;
                }
                Some(Hitch::Change(fate)) => found.fates.push(fate),
                Some(Hitch::Behind(fate)) => {
                    found.is_strict = true;
                    found.fates.push(fate);
                }
                Some(Hitch::Refused(cause)) => {
                    found.set_verdict(JobVerdict::Failed);
                    found.tree.clone_from(&job.record.tree);
                    found.cause = cause;
                }
            }

            return Ok(());
        }

        found.set_verdict(JobVerdict::Moved);
        Ok(())
    }

    async fn after_merges(
        &mut self,
        job: &'a Job,
        target: &Target,
        found: &mut JobReport,
        progress: &mut Progress<'a>,
    ) {
        let lanes = || progress.merged.iter().map(|(lane, _)| *lane);
        let branches = Vec::from_iter(lanes().map(|lane| (lane.landed().branch, lane.head())));
        let last = lanes().next_back().expect("the caller has looked");

        let delete = async {
            let present = target.remote.clone.lane_branches().await?;
            let is_as_merged =
                |(branch, head): &(String, String)| present.get(branch) == Some(head);
            let branches = Vec::from_iter(branches.into_iter().filter(is_as_merged));
            delete_branches(
                &target.remote,
                target.forge.as_ref(),
                &target.base,
                &branches,
            )
            .await
        };

        if let Ok(Err(error)) = self.processes.until_after_the_end(IN_FLIGHT, delete).await {
            let cause = StepFailure::from(error).report.detail;
            progress
                .notes
                .push(format!("its branch is not deleted: {cause}"));
        }

        if progress.has_merged
            && let Err(failure) = Box::pin(self.compare(job, target, found, progress)).await
        {
            let cause = failure.report.detail;
            let base = &target.base;

            // Otherwise only a push in the moment before the merge could have made another tree.
            let may_differ = progress.merged.len() < job.changes.len()
                || job.record.may_outrun
                || found.verdict() == JobVerdict::Moved;

            progress.is_base_in_doubt = may_differ;
            progress.notes.push(if may_differ {
                format!("it is merged, but `{base}` may not be the tree that passed, and was not verified: {cause}; check `{base}`, and retry the lane")
            } else {
                format!("`{base}` was not compared with the tree that passed: {cause}")
            });
        }

        match self
            .processes
            .unless_ended(queued::drift(target, &last.grant))
            .await
        {
            Ok(Ok(flags)) => found.flags = flags,
            Ok(Err(error)) => {
                let cause = StepFailure::from(error).report.detail;
                progress
                    .notes
                    .push(format!("drift was not measured: {cause}"));
            }
            Err(_) => {}
        }
    }

    /// Verifies the base at once if the last merge has not made the tree that passed. A forge takes
    /// no expected tip, and may turn down a pull request halfway.
    async fn compare(
        &mut self,
        job: &'a Job,
        target: &Target,
        found: &mut JobReport,
        progress: &mut Progress<'a>,
    ) -> Result<(), StepFailure> {
        let (_, commit) = progress.merged.last().expect("it has merged");

        if target.forge.is_some() {
            let fetch = target.remote.fetch();
            self.processes
                .until_after_the_end(IN_FLIGHT, fetch)
                .await??;
        }

        found.base_commit.clone_from(commit);

        if target.remote.clone.git().tree_of(commit).await? == job.record.tree {
            progress.verified = Some(commit.clone());
            return Ok(());
        }

        // What the other checks are testing no longer follows from the base.
        found.set_verdict(JobVerdict::Moved);

        let base = &target.base;
        let what = if progress.merged.len() < job.changes.len() {
            format!("only a part of its candidate was merged into `{base}`")
        } else {
            format!("`{base}` moved just before the merge")
        };

        let present = Vec::from_iter(progress.merged.iter().map(|(lane, _)| *lane));
        let judges = job.judges_of(&present);

        let note = match self.judge(&judges, target, (commit, commit)).await? {
            Some(failed) => {
                progress.is_base_in_doubt = true;
                format!(
                    "it is merged, but {what}, and {commit:.12} does not pass: {}; mend `{base}`, and retry the lane",
                    failed.cause
                )
            }
            None => {
                progress.verified = Some(commit.clone());
                format!("{what}, so {commit:.12} was verified afterwards")
            }
        };
        progress.notes.push(note);
        Ok(())
    }

    /// The forge's own merge queue tests each pull request on the base.
    pub(super) async fn hand_over(
        &mut self,
        job: &'a Job,
        target: &Target,
        found: &mut JobReport,
    ) -> Result<(), StepFailure> {
        let forge = target.forge.as_ref().expect("only a forge has a queue");
        found.base_commit = candidate::base_tip(target, &[]).await?.commit;

        let unready = landing::unready(target, &job.changes);
        found.fates = self.processes.unless_ended(unready).await??;

        let is_ready =
            |lane: &&JobLane| found.fates.iter().all(|it| it.change != Some(lane.change));
        let ready = Vec::from_iter(job.changes.iter().filter(is_ready));
        act(
            &mut self.processes,
            landing::hand_over(forge, &ready, &mut found.fates),
        )
        .await
    }
}

fn merged_fate(
    lane: &JobLane,
    commit: &str,
    target: &Target,
    progress: &Progress<'_>,
) -> ChangeFate {
    let pushed = lane.landed();
    let record = lane.record();
    let has_a_verify = record.is_some_and(|record| !record.verified.is_empty());

    ChangeFate {
        landed: Some(Landed {
            base: target.base.clone(),
            merged: true,
            commit: commit.into(),
            commit_url: commit_url(&target.remote.clone.url, &pushed.pr_url, commit),
            ..pushed
        }),
        verified: progress
            .verified
            .clone()
            .filter(|_| has_a_verify)
            .unwrap_or_default(),
        is_base_in_doubt: progress.is_base_in_doubt,
        ..lane.fate(Fate::Merged, progress.notes.join("; "))
    }
}
