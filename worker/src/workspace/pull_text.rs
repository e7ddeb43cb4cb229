//! Writes what a lane's pull request says.

use laneway_model::limits::SUMMARY_BYTES;
use laneway_model::money::Usd;
use laneway_model::repo::{show_command, show_size};
use laneway_model::text::clip;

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

/// An agent's Markdown, which may not hide text, load an image or call anyone.
fn tame(text: &str) -> String {
    let text = message::defuse(text)
        .replace('<', "&lt;")
        .replace("![", "!\\[");
    let mut tamed = String::new();

    for (at, character) in text.char_indices() {
        tamed.push(character);

        if character == '@' && !text[..at].ends_with(char::is_alphanumeric) {
            tamed.push('\u{200b}');
        }
    }

    tamed.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "")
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

impl Workspace<'_> {
    /// Notes the agent's closing words, and what the attempt has cost so far.
    pub fn note_work(&mut self, summary: &str, cost: Usd) {
        self.cost = cost;

        if self.guards.finds_a_secret_in(summary) {
            self.summary = "(Its closing words are left out, since they hold a secret.)".into();
        } else if !summary.trim().is_empty() {
            self.summary = clip(summary.trim(), SUMMARY_BYTES).into_owned();
        }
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

        // In a quote, a block of code that the agent leaves open ends with the quote.
        if !summary.is_empty() {
            let quoted = tame(summary);
            let lines = quoted.lines().map(|line| format!("> {line}"));
            parts.push(Vec::from_iter(lines).join("\n"));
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

            let others = record
                .findings
                .iter()
                .filter(|it| !record.held_for.contains(it));
            let lists = [
                (
                    "Laneway's guards held this change for a person:",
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
    fn an_agents_words_hide_nothing_and_call_nobody() {
        assert_eq!(
            tame("Ask @ann or a@b.test <!-- laneway x --> ![x](u), fixes #4"),
            "Ask @\u{200b}ann or a@b.test &lt;!-- laneway x --> !\\[x](u), fixes (see #4)"
        );
    }

    #[test]
    fn only_a_short_line_that_is_no_sentence_is_a_title() {
        assert_eq!(split_title("## Keep it\n\nWhy."), Some(("Keep it", "Why.")));
        assert_eq!(split_title("Done.\n\nAll tests pass."), None);
        assert_eq!(split_title("Keep it"), None);
    }
}
