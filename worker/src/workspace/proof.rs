//! Puts a change's tests on its start commit, without the rest of the change.

use anyhow::Result;
use laneway_proto::{Proof, ProofResult};

use super::Workspace;
use crate::repo::apply::Change;
use crate::repo::commits::Commit;
use crate::repo::trees::{self, Delta};

/// The most test files that a proof names.
const NAMED_TESTS: usize = 20;

impl Workspace<'_> {
    /// The proof as far as it follows from the files, and the commit on which to run the tests. With no
    /// commit, there is nothing to run.
    pub async fn prepare_proof(&self) -> Result<(Proof, Option<String>)> {
        let (git, Change { start, head }) = (self.git(), self.sealed());
        let is_a_test = self.guards.test_files()?;
        let (tests, others): (Vec<Delta>, Vec<Delta>) = trees::diff(&git, start, head)
            .await?
            .into_iter()
            .partition(|delta| is_a_test.matches(&delta.path));

        let new = tests.iter().filter(|delta| delta.new.is_some());
        let mut proof = Proof {
            tests: new.take(NAMED_TESTS).map(Delta::name).collect(),
            ..Proof::default()
        };
        if proof.tests.is_empty() {
            proof.set_result(ProofResult::NoTests);
            return Ok((proof, None));
        }
        if others.is_empty() {
            proof.set_result(ProofResult::OnlyTests);
            return Ok((proof, None));
        }

        let edits = Vec::from_iter(tests.into_iter().map(|delta| (delta.path, delta.new)));
        proof.tree = trees::edit(&git, &git.tree_of(start).await?, &edits).await?;
        let commit = Commit::scratch(&proof.tree, &[start]).write(&git).await?;
        Ok((proof, Some(commit)))
    }
}
