//! The steps of a merge queue's job. It succeeds once it has a verdict, whatever that is.

mod check;
mod land;

use laneway_proto::{Ending, JobKind, JobReport, Report};

use super::Steps;
use super::failure::StepFailure;
use crate::attempt::Job;
use crate::attempt::outcome::report;
use crate::queue::candidate::open_target;

impl<'a> Steps<'a> {
    pub(super) async fn run_job(&mut self, job: &'a Job) -> Report {
        let mut found = JobReport::default();

        let ended = match self.do_job(job, &mut found).await {
            Ok(()) => report(Ending::Succeeded, ""),
            Err(failure) => *self.log_failure(failure).await.report,
        };

        let mask = &self.processes.environment.mask;
        let details = found.fates.iter_mut().map(|fate| &mut fate.detail);

        for text in details.chain([&mut found.cause]) {
            *text = mask.text(text);
        }

        Report {
            job: Some(found.into()),
            unstarted: !self.started,
            ..ended
        }
    }

    async fn do_job(&mut self, job: &'a Job, found: &mut JobReport) -> Result<(), StepFailure> {
        let permits = self.processes.permits;
        permits.show(|activity| activity.doing = "builds its candidate".into());

        let open = open_target(
            &self.processes.context.clones,
            (self.grant, job),
            self.services.forge_token.as_ref(),
            self.processes.environment.secrets_for_guards()?,
        );
        let mut target = self.processes.unless_ended(Box::pin(open)).await??;
        found.is_strict = target.rules.is_strict;

        match job.record.kind() {
            JobKind::Check if target.rules.has_a_queue => self.hand_over(job, &target, found).await,
            JobKind::Check => Box::pin(self.check_candidate(job, &target, found)).await,
            JobKind::CheckBase => Box::pin(self.check_base(job, &target, found)).await,
            JobKind::Land => Box::pin(self.land_candidate(job, &mut target, found)).await,
        }
    }
}
