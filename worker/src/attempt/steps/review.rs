//! Both sides of a review: a reviewer's attempt, and what its findings mean for the change's author.

use anyhow::{Context as _, Result};
use laneway_model::review::{objection, severity, show_agent, show_finding};
use laneway_model::states::Word;
use laneway_model::text::count;
use laneway_proto::{Ending, Report, Review, ReviewFinding, ReviewStanding, ReviewVerdict};
use serde::Deserialize;

use super::Steps;
use super::failure::StepFailure;
use crate::attempt::agent::{Conversation, Feedback, Remedy};
use crate::attempt::outcome::report;

/// A reviewer's answer, which fits its schema.
#[derive(Deserialize)]
struct Answer {
    verdict: AnswerVerdict,
    summary: String,
    findings: Vec<AnswerFinding>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum AnswerVerdict {
    Approve,
    Block,
    CannotTell,
}

#[derive(Deserialize)]
struct AnswerFinding {
    severity: Severity,
    kind: String,
    file: String,
    line: f64,
    text: String,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Severity {
    Blocking,
    Suggestion,
}

/// Where the verdict and the findings disagree, the one that is against the change counts.
impl From<Answer> for Review {
    fn from(
        Answer {
            verdict,
            summary,
            findings,
        }: Answer,
    ) -> Self {
        let mut findings = Vec::from_iter(findings.into_iter().map(|it| ReviewFinding {
            blocks: it.severity == Severity::Blocking,
            kind: it.kind,
            file: it.file,
            line: it.line as u32,
            text: it.text,
        }));
        if verdict == AnswerVerdict::Block && !findings.iter().any(|it| it.blocks) {
            findings.push(ReviewFinding {
                blocks: true,
                kind: "summary".into(),
                text: summary.clone(),
                ..ReviewFinding::default()
            });
        }

        let verdict = match verdict {
            _ if findings.iter().any(|it| it.blocks) => ReviewVerdict::Blocked,
            AnswerVerdict::Approve => ReviewVerdict::Approved,
            AnswerVerdict::Block | AnswerVerdict::CannotTell => ReviewVerdict::None,
        };
        Self {
            verdict: verdict.into(),
            summary,
            findings,
            ..Self::default()
        }
    }
}

/// What the reviews mean for a change that is sealed and verified.
pub enum Reviewed {
    NotYet,
    /// With what holds it for a person, if anything.
    Yes(Vec<String>),
}

impl Steps<'_> {
    /// Runs a reviewer, in a worktree of the change.
    pub(super) async fn review(&mut self) -> Report {
        match self.ask_the_reviewer().await {
            Ok(report) => report,
            Err(failure) => *self.log_failure(failure).await.report,
        }
    }

    async fn ask_the_reviewer(&mut self) -> Result<Report, StepFailure> {
        let lacks = "the grant is not whole";
        let task = &self.grant.review.as_ref().context(lacks)?.task;
        let folder = self.places.tmp.as_ref().context(lacks)?;
        let change = self.parts().1.describe_for_review(task, folder).await?;
        let conversation = self.conversation.as_mut().context(lacks)?;
        conversation.begin_review(change);

        let mut turns_left = conversation.further_turns();
        let mut feedback = None;
        loop {
            let mut work = self.work(feedback.take()).await;
            if work.ending() != Ending::Succeeded {
                return Ok(work);
            }
            let mut said = work.said.take().unwrap_or_default();
            match self.take_output(&mut said).await {
                Ok(()) => return self.verdict_of(&said.output).await,
                Err(failure) if turns_left == 0 => return Err(failure),
                Err(failure) => feedback = Some(self.log_failure(failure).await.feedback()),
            }
            turns_left -= 1;
        }
    }

    async fn verdict_of(&mut self, answer: &str) -> Result<Report, StepFailure> {
        let answer: Answer = serde_json::from_str(answer).context("its answer makes no sense")?;
        let mut review = Review::from(answer);
        self.parts().1.leave_out_secrets(&mut review);

        let blocking = review.findings.iter().filter(|it| it.blocks).count();
        let detail = match review.verdict() {
            ReviewVerdict::Approved => "its reviewer approves".into(),
            ReviewVerdict::Blocked => format!(
                "its reviewer blocks it, with {}",
                count(blocking, "finding")
            ),
            ReviewVerdict::None => "its reviewer cannot tell".to_owned(),
        };
        self.processes.remark(&detail).await;
        for finding in &review.findings {
            self.processes.remark(&describe(finding)).await;
        }

        Ok(Report {
            review: Some(review.into()),
            ..report(Ending::Succeeded, detail)
        })
    }

    /// The findings that the author has a turn for, if it has one.
    pub(super) async fn feedback_on_review(&mut self) -> Option<Feedback> {
        self.conversation.as_ref()?;
        let checkout = self
            .grant
            .checkout
            .as_ref()
            .filter(|it| it.review() == ReviewStanding::SentBack)?;
        let reviews = &checkout.change.as_ref()?.review.as_ref()?.reviews;

        let of_one = |review: &Review| {
            let who = show_agent(&review.agent, &review.model);
            let findings = review
                .findings
                .iter()
                .map(|it| format!("\n- {}", describe(it)));
            format!(
                "{who}, {}: {}{}",
                review.verdict().word(),
                review.summary,
                String::from_iter(findings)
            )
        };
        let given = reviews
            .iter()
            .filter(|it| it.verdict() != ReviewVerdict::None);

        self.processes
            .remark("its change has come back from review")
            .await;
        self.parts().1.set_done(false);
        Some(Feedback {
            cause: "Your change has been reviewed, and cannot go on as it is".into(),
            output: Vec::from_iter(given.map(of_one)).join("\n\n"),
            remedy: Remedy::Revise,
        })
    }

    /// Reviews count only for the very edits that were read. A person's approval stands in for them.
    pub(super) async fn reviewed(&mut self) -> Result<Reviewed> {
        let has_reviewers = !self.processes.lane.landing.reviewers.is_empty();
        let wishes = self
            .conversation
            .as_ref()
            .map(Conversation::wishes)
            .unwrap_or_default();
        let (_, workspace) = self.parts();
        if !has_reviewers || workspace.is_approved() {
            return Ok(Reviewed::Yes(Vec::new()));
        }

        let standing = workspace.checkout().review();
        let unread = Vec::from_iter(workspace.unread_parts());
        let reviews = workspace.take_reviews(wishes).await?;
        Ok(match (reviews, standing) {
            ([], _) | (_, ReviewStanding::Due | ReviewStanding::SentBack) => Reviewed::NotYet,
            (reviews, ReviewStanding::Passed | ReviewStanding::Held) => {
                Reviewed::Yes(reviews.iter().filter_map(objection).chain(unread).collect())
            }
        })
    }
}

fn describe(finding: &ReviewFinding) -> String {
    format!("{}, {}", severity(finding), show_finding(finding))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn verdict(said: &str, severities: &[&str]) -> ReviewVerdict {
        let finding = |severity| json!({ "severity": severity, "kind": "bug", "file": "", "line": -1, "text": "" });
        let answer = json!({ "verdict": said, "summary": "", "findings": Vec::from_iter(severities.iter().map(finding)) });
        Review::from(serde_json::from_value::<Answer>(answer).unwrap()).verdict()
    }

    #[test]
    fn only_an_approval_with_nothing_that_blocks_is_an_approval() {
        assert_eq!(verdict("approve", &["suggestion"]), ReviewVerdict::Approved);
        assert_eq!(verdict("approve", &["blocking"]), ReviewVerdict::Blocked);
        assert_eq!(verdict("block", &["suggestion"]), ReviewVerdict::Blocked);
        assert_eq!(verdict("cannot_tell", &[]), ReviewVerdict::None);
    }
}
