//! Finds out whether a change's new tests fail without it.

use laneway_model::review::show_proof;
use laneway_proto::{Ending, Health, Proof, ProofResult};

use super::Steps;
use super::failure::StepFailure;
use crate::attempt::agent::Remedy;
use crate::attempt::outcome::report;
use crate::repo::listed;

impl Steps<'_> {
    /// Notes the proof in the change's record. It fails only to tell the agent of tests that prove nothing,
    /// once in the life of its lane.
    pub(super) async fn prove(&mut self) -> Result<(), StepFailure> {
        let kept = self
            .grant
            .checkout
            .as_ref()
            .and_then(|it| it.change.as_ref()?.proof.as_deref());
        let last = self.proof.take().or(kept.cloned());
        let has_been_told = last.as_ref().is_some_and(|it| it.was_told);

        let (mut proof, commit) = self.parts().1.prepare_proof().await?;
        if let Some(commit) = commit {
            let result = match last.filter(|last| last.tree == proof.tree) {
                Some(last) => last.result(),
                None => self.run_on_the_start(&commit, &proof).await?,
            };
            proof.set_result(result);
        }
        self.processes.remark(show_proof(&proof)).await;

        let has_a_turn = self
            .conversation
            .as_ref()
            .is_some_and(|it| it.further_turns() > 0);
        let tells = proof.result() == ProofResult::PassedThere && has_a_turn && !has_been_told;
        let cause = format!(
            "The check passes with {} alone, without the rest of your change",
            listed(&proof.tests)
        );
        proof.was_told = has_been_told || tells;
        if let Some(record) = &mut self.parts().1.record {
            record.proof = Some(proof.clone().into());
        }
        self.proof = Some(proof);

        if tells {
            return Err(StepFailure::of_step(report(Ending::NeedsHuman, cause)).with(Remedy::Prove));
        }
        Ok(())
    }

    async fn run_on_the_start(
        &mut self,
        commit: &str,
        proof: &Proof,
    ) -> Result<ProofResult, StepFailure> {
        let start = self.parts().1.sealed().start.clone();
        let remark = format!(
            "`verify` now runs on {start:.12} with only {}, where it should fail",
            listed(&proof.tests)
        );
        self.processes.remark(&remark).await;

        let Err(failure) = self.check(commit).await else {
            return Ok(ProofResult::PassedThere);
        };
        match failure.report.ending() {
            Ending::Failed if !failure.is_of_setup => Ok(match self.health_of(&start).await {
                Health::Red => ProofResult::RedStart,
                Health::Green | Health::Unknown => ProofResult::FailedThere,
            }),
            Ending::Failed | Ending::TimedOut => Ok(ProofResult::NotRun),
            Ending::None
            | Ending::Succeeded
            | Ending::Error
            | Ending::Lost
            | Ending::Stopped
            | Ending::NotNeeded
            | Ending::NeedsHuman
            | Ending::Deferred
            | Ending::Blocked
            | Ending::Split => Err(failure),
        }
    }
}
