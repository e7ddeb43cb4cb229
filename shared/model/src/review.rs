//! What a change's reviews and its proof come to, and the words for them.

use laneway_proto::{Proof, ProofResult, Review, ReviewFinding, ReviewRecord, ReviewVerdict};

use crate::states::Word;
use crate::text::count;

/// An agent with its model, as in `claude (opus)`.
pub fn show_agent(agent: &str, model: &str) -> String {
    match model {
        "" => agent.into(),
        model => format!("{agent} ({model})"),
    }
}

/// Where a finding is, as in `src/a.rs:12`. It is empty for one that is about no one file.
pub fn show_place(finding: &ReviewFinding) -> String {
    match (&*finding.file, finding.line) {
        ("", _) | (_, 0) => finding.file.clone(),
        (file, line) => format!("{file}:{line}"),
    }
}

/// As in `bug, src/a.rs:12: it divides by zero`.
pub fn show_finding(finding: &ReviewFinding) -> String {
    match &*show_place(finding) {
        "" => format!("{}: {}", finding.kind, finding.text),
        place => format!("{}, {place}: {}", finding.kind, finding.text),
    }
}

pub fn severity(finding: &ReviewFinding) -> &'static str {
    if finding.blocks {
        "blocking"
    } else {
        "suggestion"
    }
}

pub fn blocking(record: &ReviewRecord) -> impl Iterator<Item = &ReviewFinding> {
    let findings = record.reviews.iter().flat_map(|review| &review.findings);
    findings.filter(|finding| finding.blocks)
}

/// Why this review keeps its change from going on, if it does.
pub fn objection(review: &Review) -> Option<String> {
    let who = show_agent(&review.agent, &review.model);
    let mut blocking = review.findings.iter().filter(|finding| finding.blocks);

    match review.verdict() {
        ReviewVerdict::Approved => None,
        ReviewVerdict::None => Some(format!(
            "the reviewer {who} gave no verdict: {}",
            review.summary
        )),
        ReviewVerdict::Blocked => {
            let first = blocking.next().map(show_finding).unwrap_or_default();
            let more = match blocking.count() {
                0 => String::new(),
                more => format!(" (and {})", count(more, "more finding")),
            };
            Some(format!("the reviewer {who} blocks it: {first}{more}"))
        }
    }
}

/// Each verdict and each finding as the reviewer, the outcome and the words.
pub fn rows(record: &ReviewRecord) -> Vec<[String; 3]> {
    let mut rows = Vec::new();
    for review in &record.reviews {
        let who = show_agent(&review.agent, &review.model);
        rows.push([
            who.clone(),
            review.verdict().word().replace('_', " "),
            review.summary.clone(),
        ]);
        rows.extend(
            review
                .findings
                .iter()
                .map(|it| [who.clone(), severity(it).into(), show_finding(it)]),
        );
    }
    let earlier = record.earlier.iter();
    rows.extend(earlier.map(|it| {
        [
            String::new(),
            "blocked an earlier version".into(),
            show_finding(it),
        ]
    }));
    rows
}

/// What the proof has found, in words that can start a sentence.
pub fn show_proof(proof: &Proof) -> &'static str {
    match proof.result() {
        ProofResult::NoTests => "it adds or edits no test file, so no test was run without it",
        ProofResult::OnlyTests => {
            "it changes only test files, so there is nothing to run them without"
        }
        ProofResult::FailedThere => {
            "its new tests fail on its start commit, and pass with the change"
        }
        ProofResult::PassedThere => {
            "its new tests pass without the change too, so they do not show that it works"
        }
        ProofResult::RedStart => {
            "its start commit fails `verify` with or without its new tests, so that failure proves nothing"
        }
        ProofResult::NotRun => {
            "its new tests could not be run on its start commit, where `setup` failed or time ran out"
        }
    }
}
