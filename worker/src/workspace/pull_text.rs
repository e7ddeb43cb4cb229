//! Writes what a lane's pull request says.

use laneway_model::limits::SUMMARY_BYTES;
use laneway_model::markdown::quote;
use laneway_model::money::Usd;
use laneway_model::repo::{show_command, show_size};
use laneway_model::review::{severity, show_agent, show_finding, show_proof};
use laneway_model::text::clip;
use laneway_proto::{Proof, Review, ReviewFinding, ReviewRecord, ReviewVerdict};

use super::Workspace;
use crate::repo::message;

/// A first line that is longer is a sentence, and no title.
const TITLE_CHARS: usize = 80;

/// Other people's text, as a block in which Markdown means nothing.
fn verbatim(text: &str) -> String {
    let text = message::defuse(text).replace("<!--", "<! --");
    let lines = text.lines().map(|line| line.replace(char::is_control, " "));
    Vec::from_iter(lines.map(|line| format!("    {line}"))).join("\n")
}

/// The first line of an agent's closing words if it reads as a title, and the rest.
fn split_title(summary: &str) -> Option<(&str, &str)> {
    let (first, rest) = summary.split_once("\n\n")?;
    let title = first.trim_matches(['#', '*', ' ']);
    let is_a_title = !title.is_empty()
        && !title.contains('\n')
        && !title.ends_with(['.', '!', ':'])
        && title.chars().count() <= TITLE_CHARS;

    is_a_title.then_some((title, rest.trim()))
}

fn proof_text(proof: &Proof) -> String {
    let text = format!(
        "**Proof:** {}.\n\n{}",
        show_proof(proof),
        verbatim(&proof.tests.join("\n"))
    );
    text.trim_end().into()
}

fn review_texts(record: &ReviewRecord) -> impl Iterator<Item = String> {
    let quoted = |text: &str| quote(&message::defuse(text));
    let item = |lead: &str, finding: &ReviewFinding| {
        format!(
            "\n- {lead}{}",
            Vec::from_iter(show_finding(finding).split_whitespace()).join(" ")
        )
    };

    let review = move |review: &Review| {
        let who = show_agent(&review.agent, &review.model).replace(['`', '\n'], "");
        let verdict = match review.verdict() {
            ReviewVerdict::Approved => "approves",
            ReviewVerdict::Blocked => "blocks it",
            ReviewVerdict::None => "gave no verdict",
        };
        let findings = review
            .findings
            .iter()
            .map(|it| item(&format!("**{}** ", severity(it)), it));
        let words = format!("{}\n{}", review.summary, String::from_iter(findings));
        format!(
            "**Review:** `{who}` {verdict}.\n\n{}",
            quoted(&clip(words.trim(), SUMMARY_BYTES / 2))
        )
    };
    let earlier = String::from_iter(record.earlier.iter().map(|it| item("", it)));
    let earlier = (!earlier.is_empty()).then(|| {
        format!(
            "Reviewers blocked earlier versions for this:\n\n{}",
            quoted(&clip(earlier.trim(), SUMMARY_BYTES / 2))
        )
    });

    let unread = record
        .reviews
        .is_empty()
        .then(|| "**Review:** no reviewer has read this version yet.".into());
    record
        .reviews
        .iter()
        .map(review)
        .chain(unread)
        .chain(earlier)
}

impl Workspace<'_> {
    /// Notes the agent's closing words, and what the attempt has cost so far.
    pub fn note_work(&mut self, summary: &str, cost: Usd) {
        self.cost = cost;

        let words = match summary.trim() {
            "" => return,
            words if self.guards.finds_a_secret_in(words) => {
                "(Its closing words are left out, since they hold a secret.)".into()
            }
            words => clip(words, SUMMARY_BYTES).into_owned(),
        };

        // The pull request goes on telling of the whole change.
        if self.is_answering() {
            self.answer = words;
        } else {
            self.summary = words;
        }
    }

    /// True if this attempt is for what people have said of a change that an earlier one has pushed.
    pub fn is_answering(&self) -> bool {
        let has_pushed = self.checkout.landed.is_some()
            && self
                .checkout
                .change
                .as_ref()
                .is_some_and(|it| !it.summary.is_empty());
        has_pushed && self.checkout.replied_for > 0
    }

    fn agents_title(&self) -> Option<(&str, &str)> {
        split_title(&self.summary).filter(|_| self.lane.title.trim().is_empty())
    }

    pub(super) fn pull_title(&self) -> String {
        self.agents_title().map_or_else(
            || self.title(),
            |(title, _)| message::defuse(&title.replace(char::is_control, " ")),
        )
    }

    pub(super) fn pull_body(&self) -> String {
        let mut parts = Vec::new();
        let summary = self.agents_title().map_or(&*self.summary, |(_, rest)| rest);

        if !summary.is_empty() {
            parts.push(quote(&message::defuse(summary)));
        }
        parts.push(self.description());

        if let Some(record) = self.final_record() {
            let commands = self.lane.checks().into_iter();
            let commands: Vec<String> = commands.map(|it| show_command(&it.verify)).collect();
            let size = show_size(&record);

            parts.push(if record.verified.is_empty() {
                format!("The change ({size}) was not verified: its lane has no `verify`.")
            } else {
                format!(
                    "The change ({size}) passed this in a clean checkout of {}:\n\n{}",
                    record.verified,
                    verbatim(&clip(&commands.join("\n"), SUMMARY_BYTES))
                )
            });

            parts.extend(record.proof.as_deref().map(proof_text));
            parts.extend(record.review.iter().flat_map(|it| review_texts(it)));

            let others = record
                .findings
                .iter()
                .filter(|it| !record.held_for.contains(it));
            let lists = [
                (
                    if record.approved {
                        "A person has approved this change, which Laneway had held:"
                    } else {
                        "Laneway held this change for a person:"
                    },
                    record.held_for.clone(),
                ),
                (
                    "Laneway's guards found this, and it was then mended:",
                    others.cloned().collect(),
                ),
            ];

            for (lead, findings) in lists.iter().filter(|(_, findings)| !findings.is_empty()) {
                parts.push(format!("{lead}\n\n{}", verbatim(&findings.join("\n"))));
            }
        }

        if !self.stack.parts.is_empty() {
            let branches = self.stack.parts.iter().map(|it| format!("`{}`", it.branch));
            parts.push(format!(
                "It is stacked on {}.",
                Vec::from_iter(branches).join(", ")
            ));
        }

        let earlier = self.checkout.cost.unwrap_or_default();
        let cost = Usd::of(earlier) + Usd(earlier.notional) + self.cost;

        if cost > Usd::ZERO {
            parts.push(format!("Its lane has used {cost}."));
        }

        parts.join("\n\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_short_line_that_is_no_sentence_is_a_title() {
        assert_eq!(split_title("## Keep it\n\nWhy."), Some(("Keep it", "Why.")));
        assert_eq!(split_title("Done.\n\nAll tests pass."), None);
        assert_eq!(split_title("Keep it"), None);
    }
}
