//! What holds a sealed change for a person's approval.

use anyhow::Result;
use laneway_proto::Verifier;

use super::Workspace;
use super::stack::MergeRoute;
use crate::repo::apply::Change;
use crate::repo::commits::Commit;
use crate::repo::guards::Finding;
use crate::repo::links::Links;
use crate::repo::trees;

impl Workspace<'_> {
    pub fn is_approved(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.approved)
    }

    /// Returns the changes that a merge of this lane would take to the base, and that an agent
    /// made.
    fn changes_by_agents(&self) -> Vec<Change> {
        let along = self
            .stack
            .parts
            .iter()
            .filter(|part| part.route == MergeRoute::WithItsDependent);
        let own = self.lane.is_by_agent().then(|| self.sealed().clone());
        along
            .filter(|part| part.by_agent)
            .map(|part| part.change.clone())
            .chain(own)
            .collect()
    }

    /// Returns what holds the change by its paths and size. If it touches judges, also returns a
    /// commit with the base's judges put back, and their paths.
    pub async fn holds(
        &self,
        verifiers: &[Verifier],
    ) -> Result<(Vec<Finding>, Option<(String, Vec<String>)>)> {
        let git = self.git();
        let changes = self.changes_by_agents();
        let head = &self.sealed().head;
        if changes.is_empty() {
            return Ok((Vec::new(), None));
        }

        let links = Links::of(&git, &trees::entries(&git, &changes[0].start).await?).await?;
        let (findings, put_back) = tokio::try_join!(
            self.guards.holds(&git, &changes, &links),
            self.guards
                .put_judges_back(&git, &changes, head, verifiers, &links)
        )?;
        if verifiers.is_empty() {
            return Ok((findings, None));
        }

        let Some(put_back) = put_back else {
            return Ok((findings, None));
        };
        let commit = Commit::scratch(&put_back.tree, &[head]).write(&git).await?;
        Ok((findings, Some((commit, put_back.paths))))
    }

    /// Adds reviewers' objections to what the guards hold the change for. Returns all that holds it now.
    pub fn add_holds(&mut self, objections: Vec<String>) -> Vec<String> {
        let Some(record) = self.record.as_mut().filter(|it| !it.approved) else {
            return Vec::new();
        };
        record.held_for.extend(objections);
        record.held_for.clone()
    }

    pub fn note_holds(&mut self, findings: &[Finding]) {
        self.note_findings(findings);
        if let Some(record) = &mut self.record {
            record.held_for = findings.iter().map(Finding::to_string).collect();
        }
    }
}
