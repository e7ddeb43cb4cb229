//! Runs `verify`: in a clean checkout for a lane that lands, and in its workspace for any other
//! lane.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Result, anyhow};
use laneway_proto::{Ending, Health, Report, StartCheck, StartCheckRequest, Verifier};
use laneway_runtime::client::Fleet;
use laneway_runtime::retry::Backoff;

use super::failure::StepFailure;
use super::outputs::off_thread;
use super::{Step, StepRunner, Steps};
use crate::attempt::LaneGrant;
use crate::attempt::agent::Remedy;
use crate::attempt::environment::Environment;
use crate::attempt::outcome::{add_detail, report};
use crate::lane_socket;
use crate::machine::find_program;
use crate::permits::Queue;
use crate::repo::check::{Check, CheckStep, Passed, Runner};
use crate::repo::commits::Committer;
use crate::repo::{Confinement, Layout, Remote, first_few};

const SIGPIPE_CODE: i32 = 128 + libc::SIGPIPE;

/// This is `sh` if that has `pipefail`, and otherwise `bash`.
static PIPEFAIL_SHELL: LazyLock<Option<String>> = LazyLock::new(|| {
    let bash = find_program("bash").map(|path| path.to_string_lossy().into_owned());
    let has_it = |shell: &String| {
        let mut probe = Command::new(shell);
        probe
            .args(["-o", "pipefail", "-c", ":"])
            .env_clear()
            .stdin(Stdio::null())
            .stderr(Stdio::null());
        probe.status().is_ok_and(|status| status.success())
    };
    ["/bin/sh".into()]
        .into_iter()
        .chain(bash)
        .chain(["/bin/bash".into()])
        .find(has_it)
});

/// Returns the words that run `verify`, or `None` if it needs `pipefail` and no shell here has
/// that.
fn with_pipefail(verifier: &Verifier) -> Option<Vec<String>> {
    match (&verifier.verify[..], &*PIPEFAIL_SHELL) {
        ([shell, flags, script], found)
            if !verifier.names_a_shell && (&**shell, &**flags) == ("/bin/sh", "-ec") =>
        {
            match found {
                Some(shell) => Some(
                    [shell, "-o", "pipefail", flags, script]
                        .map(String::from)
                        .into(),
                ),
                None => (!script.replace("||", "").contains('|')).then(|| verifier.verify.clone()),
            }
        }
        (words, _) => Some(words.into()),
    }
}

/// Prepares a check for the lane that has this grant, in a checkout below `folder`.
pub(super) fn clean_checkout(
    grant: &LaneGrant,
    (remote, committer): (&Remote, &Committer),
    layout: Layout,
    folder: PathBuf,
) -> Check {
    let owner = grant.checkout.as_ref().map_or("", |it| &it.owner);

    Check {
        remote: remote.clone(),
        committer: committer.clone(),
        layout,
        folder,
        keep: grant.lane.landing.keep.clone(),
        scope: format!("{owner} {}", u8::from(grant.lane.is_isolated())),
    }
}

/// Runs a check's commands as steps of the attempt.
struct InCheckout<'s, 'a>(&'s mut Steps<'a>);

impl Runner for InCheckout<'_, '_> {
    type Error = StepFailure;

    fn enter(&mut self, folder: &Path, scratch: &Path) -> Result<Confinement> {
        let environment = &mut self.0.processes.environment;
        let home = self.0.places.check_home();
        if let Some(isolation) = &environment.isolation {
            isolation.make_home(&home)?;
        }
        environment.move_to(folder, &home);
        Ok(environment.confinement(scratch))
    }

    async fn add_files(&mut self, folder: &Path) -> Result<()> {
        let bundles = self.0.delivered.clone();
        let folder = folder.to_owned();
        off_thread(move || {
            bundles
                .iter()
                .map(Arc::as_ref)
                .try_for_each(|bundle| bundle.unpack(&folder, true))
        })
        .await
    }

    async fn run(&mut self, step: CheckStep, verifier: &Verifier) -> Result<(), StepFailure> {
        self.0.verify_step(step, verifier).await
    }
}

impl Steps<'_> {
    async fn verify_step(
        &mut self,
        step: CheckStep,
        verifier: &Verifier,
    ) -> Result<(), StepFailure> {
        let lacks = || {
            report(
                Ending::Error,
                "`verify` has a pipe, and its worker has neither `bash` nor an `sh` with `pipefail`",
            )
        };
        let (kind, argv) = match step {
            CheckStep::Setup => (Step::Setup, verifier.setup.clone()),
            CheckStep::Verify => (Step::Verify, with_pipefail(verifier).ok_or_else(lacks)?),
        };

        self.processes.is_verifying = true;
        let mut ran = self
            .step(
                kind,
                StepRunner::Command(&argv, Some((lane_socket::HEAVY, "1"))),
            )
            .await;
        self.processes.is_verifying = false;

        if ran.exit_code == Some(SIGPIPE_CODE)
            && step == CheckStep::Verify
            && argv != verifier.verify
        {
            let cause = "that is SIGPIPE, which counts under `pipefail`: a command such as `head` or `grep -q` closed a pipe early";
            add_detail(&mut ran, cause);
        }

        let output = String::from_utf8_lossy(&self.processes.tail).into_owned();
        match ran.ending() {
            Ending::Succeeded => Ok(()),
            Ending::Failed => Err(StepFailure {
                output,
                is_of_setup: step == CheckStep::Setup,
                ..StepFailure::of_step(ran).with(Remedy::Mend)
            }),
            Ending::None
            | Ending::Error
            | Ending::TimedOut
            | Ending::Lost
            | Ending::Stopped
            | Ending::NotNeeded
            | Ending::NeedsHuman
            | Ending::Deferred
            | Ending::Blocked
            | Ending::Split => Err(StepFailure::of_step(ran)),
        }
    }

    /// Gives the commands that follow the `env` of this verifier, which may be the lane's parent's.
    /// Returns the environment to put back.
    fn swap_environment(&mut self, grant: &LaneGrant, verifier: &Verifier) -> Result<Environment> {
        let mut grant = grant.clone();
        grant.lane.work.env.clone_from(&verifier.env);
        let mut new = Environment::new(self.processes.context, &grant, self.places, self.services)?;
        new.isolation
            .clone_from(&self.processes.environment.isolation);
        new.move_to(&self.processes.environment.dir, &self.places.home());
        if let Some(workspace) = &self.workspace {
            new.name_branches(&workspace.base, workspace.branch());
        }
        Ok(std::mem::replace(&mut self.processes.environment, new))
    }

    /// Verifies a lane that does not land, in its own workspace.
    pub(super) async fn verify_in_place(&mut self) -> Result<(), StepFailure> {
        let lane = self.processes.lane;
        let permits = self.processes.permits;
        for verifier in lane.checks() {
            let _permit = self.processes.unless_ended(permits.take_heavy()).await?;
            let work = self.freeze().await?;
            let environment = self.swap_environment(self.grant, &verifier)?;
            let mut verified = Ok(());
            if !verifier.setup.is_empty() && Some(&verifier.setup) != lane.work.setup.as_ref() {
                verified = self.verify_step(CheckStep::Setup, &verifier).await;
            }
            if verified.is_ok() {
                verified = self.verify_step(CheckStep::Verify, &verifier).await;
            }
            self.processes.environment = environment;
            self.thaw(work).await?;
            verified?;
        }
        Ok(())
    }

    /// Verifies a commit. Each verifier gets a checkout of its own, and the whole of the lane's
    /// `timeout`.
    pub(super) async fn check(&mut self, commit: &str) -> Result<Passed, StepFailure> {
        let grant = self.grant;
        let folder = self.places.attempt_dir.check();
        let (_, workspace) = self.parts();
        let check = clean_checkout(
            grant,
            workspace.clone_and_committer(),
            workspace.layout(commit),
            folder,
        );
        self.verify_in(&check, grant).await
    }

    /// Runs the checks of the lane that has this grant.
    pub(super) async fn verify_in(
        &mut self,
        check: &Check,
        grant: &LaneGrant,
    ) -> Result<Passed, StepFailure> {
        let permits = self.processes.permits;
        let mut all = Passed::default();

        for verifier in grant.lane.checks() {
            let _permit = self.processes.unless_ended(permits.take_heavy()).await?;
            let environment = self.swap_environment(grant, &verifier)?;
            self.processes
                .environment
                .name_branches(&check.layout.base, &check.layout.branch);
            let used = self.processes.restart_timeout();
            let passed = permits
                .timed(
                    "checkout",
                    Box::pin(check.run(&verifier, &mut InCheckout(self))),
                )
                .await;
            self.processes.environment = environment;
            self.processes.used = used;

            let Passed {
                edits,
                edits_of_setup,
            } = passed?;
            all.edits.extend(edits);
            // Only for the lane's own `setup` is it known what it does to the start.
            if Some(&verifier.setup) == grant.lane.work.setup.as_ref() {
                all.edits_of_setup.extend(edits_of_setup);
            }
        }
        Ok(all)
    }

    /// Verifies work that is a change to `start`. A failure also says what may be its cause.
    pub(super) async fn verify_commit(
        &mut self,
        commit: &str,
        start: &str,
    ) -> Result<Passed, StepFailure> {
        if self.processes.lane.checks().is_empty() {
            return Ok(Passed::default());
        }
        let tree = self.parts().1.git().tree_of(commit).await?;
        let mut passed = Passed::default();
        if !self.passed_trees.contains(&tree) {
            self.processes
                .remark(&format!(
                    "it is verified in a clean checkout of {commit:.12}"
                ))
                .await;
            passed = match self.check(commit).await {
                Err(failure) if failure.remedy.is_some() => {
                    return Err(self.explain(failure, &tree, start).await);
                }
                checked => checked?,
            };
            self.passed_trees.push(tree);
        } else if commit != self.parts().1.sealed().head {
            return Ok(passed);
        }

        if let Some(record) = &mut self.parts().1.record {
            record.verified = commit.into();
        }
        Ok(passed)
    }

    async fn explain(&mut self, mut failure: StepFailure, tree: &str, start: &str) -> StepFailure {
        let (_, workspace) = self.parts();
        let is_unchanged = workspace
            .git()
            .tree_of(start)
            .await
            .is_ok_and(|start| start == tree);
        let ignored = workspace.tree.new_ignored_files().await.unwrap_or_default();
        let base = workspace.base.clone();
        let is_the_base = start == workspace.base_tip();

        let mut causes = Vec::new();
        if !ignored.is_empty() {
            causes.push(format!(
                "it ran in a clean checkout, which lacks the ignored files that the work made: {}",
                first_few(&ignored, 12)
            ));
        }

        let is_red = is_unchanged || self.health_of(start).await == Health::Red;
        if is_red {
            let what = if is_the_base {
                format!("`{base}` itself")
            } else {
                "the commit that it started from".into()
            };
            causes.push(format!("{what} fails it too, at {start:.12}"));
        }

        self.parts().1.is_base_red = is_red && is_the_base;

        for cause in causes
            .iter()
            .map(|cause| self.processes.environment.mask.text(cause))
            .collect::<Vec<_>>()
        {
            add_detail(&mut failure.report, &cause);
            self.processes.remark(&cause).await;
        }
        failure
    }

    /// Finds out whether `start` passes `verify`. One attempt does that for the whole fleet. The
    /// output would only hide the work's own, so it is not logged.
    pub(super) async fn health_of(&mut self, start: &str) -> Health {
        let permits = self.processes.permits;
        let mut backoff = Backoff::up_to(Duration::from_secs(1));
        loop {
            match self.ask_about(start, None).await {
                Ok(check) if check.is_yours => break,
                Ok(check) if check.health() == Health::Unknown => {
                    let _released = permits.release();
                    permits.queue(Queue::StartCheck, backoff.wait()).await;
                }
                Ok(check) => return check.health(),
                Err(_) => return Health::Unknown,
            }
        }

        self.processes.is_muted = true;
        let health = match self.check(start).await {
            Ok(_) => Health::Green,
            Err(failure) if failure.report.ending() == Ending::Failed => Health::Red,
            Err(_) => Health::Unknown,
        };

        self.processes.is_muted = false;
        _ = self.ask_about(start, Some(health)).await;
        health
    }

    async fn ask_about(
        &mut self,
        commit: &str,
        found: Option<Health>,
    ) -> Result<StartCheck, StepFailure> {
        let request = StartCheckRequest {
            attempt: self.grant.attempt.clone(),
            commit: commit.into(),
            found: found.map(Into::into),
        };
        let request = &request;
        let mut bulk = self.processes.context.bulk.clone();
        let ask =
            bulk.call(|mut leader: Fleet| async move { leader.check_start(request.clone()).await });
        let answer = self.processes.unless_ended(ask).await?;
        Ok(answer
            .map_err(|status| anyhow!("cannot ask about its start: {}", status.message()))?
            .into_inner())
    }

    /// Checks a claim that nothing needs doing, which holds only if `verify` passes with nothing
    /// done.
    pub(super) async fn judge_not_needed(&mut self) -> Result<(), StepFailure> {
        let judged = match &self.workspace {
            Some(workspace) if self.lands() => self
                .check(&workspace.tree.progress.start.clone())
                .await
                .map(drop),
            Some(_) | None => self.verify_in_place().await,
        };
        judged.map_err(|mut failure| {
            let detail = format!("it reported `not_needed`, but {}", failure.report.detail);
            failure.report = Report {
                detail,
                ..*failure.report
            }
            .into();
            failure
        })
    }
}
