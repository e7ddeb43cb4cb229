//! Writes what a lane's commits say.

use laneway_model::text::clip;
use laneway_proto::Closing;

use super::Workspace;
use crate::repo::commits::Commit;
use crate::repo::{Mark, message};

const CREDIT: &str = "Made by the lane `";

impl Workspace<'_> {
    /// Returns the lane's title, or the first line of its prompt.
    fn given_title(&self) -> Option<String> {
        let prompt = self
            .lane
            .agent()
            .and_then(|agent| agent.prompt.trim().lines().next());
        let title = Some(self.lane.title.trim())
            .filter(|title| !title.is_empty())
            .or(prompt)?;
        Some(clip(&message::defuse(&title.replace(char::is_control, " ")), 200).into_owned())
    }

    pub(super) fn title(&self) -> String {
        self.given_title().unwrap_or_else(|| self.lane.id.clone())
    }

    /// Returns the line that names the lane's issue. Of a split's parts, only the last closes the
    /// issue.
    fn issue_line(&self) -> Option<String> {
        let Closing { issue, open_parts } = self.closing.as_ref()?;
        let is_last = open_parts
            .iter()
            .all(|part| self.merged_lanes.contains_key(part));
        Some(format!(
            "{} #{issue}",
            if is_last { "Closes" } else { "Part of" }
        ))
    }

    pub(super) fn description(&self) -> String {
        let issue = self
            .issue_line()
            .map(|line| line + "\n\n")
            .unwrap_or_default();
        format!("{issue}{CREDIT}{}` of `{}`.", self.lane.id, self.batch)
    }

    /// Returns the hidden text that tells this lane's pull request from any other.
    pub(super) fn sign(&self) -> String {
        format!("{}{} -->", laneway_forge::pulls::SIGN, self.mark.lane)
    }

    /// Returns a message without what Laneway itself writes in each of this lane's commits.
    fn work_text(&self, message: &str) -> String {
        let title = self.title();
        let issue = self.closing.as_ref().map(|closing| closing.issue);
        let issue_lines = issue
            .map(|issue| [format!("Closes #{issue}"), format!("Part of #{issue}")])
            .unwrap_or_default();
        let is_ours = |paragraph: &str| {
            paragraph == title
                || paragraph.starts_with(CREDIT)
                || issue_lines.iter().any(|line| line == paragraph)
        };

        let message = Mark::strip(message);
        let (text, trailers) = message::split(&message);
        let text: Vec<&str> = text
            .split("\n\n")
            .filter(|paragraph| !is_ours(paragraph.trim()))
            .collect();
        format!("{}\n\n{}", text.join("\n\n"), trailers.join("\n"))
    }

    /// True if an agent's commit has words that a forge, or Laneway, would obey.
    pub(super) fn gives_orders(&self, commit: &Commit) -> bool {
        let text = self.work_text(&commit.message);
        let has_other_marks = Mark::all(&commit.message)
            .iter()
            .any(|mark| mark.lane != self.mark.lane);
        self.lane.is_by_agent() && (message::defuse(&text) != text || has_other_marks)
    }

    /// Writes the message of one commit that stands for commits with these messages.
    pub(super) fn message(&self, squashed: &[String], marks: &[Mark]) -> String {
        let plain = |text: String| {
            if self.lane.is_by_agent() {
                message::defuse(&text)
            } else {
                text
            }
        };
        let texts: Vec<String> = squashed
            .iter()
            .map(|message| plain(self.work_text(message)))
            .collect();
        // An untitled command that made one commit has said what it did.
        let subjects: Vec<&str> = texts
            .iter()
            .filter_map(|text| text.lines().next())
            .filter(|it| !it.is_empty())
            .collect();
        let title = match subjects[..] {
            [subject] if self.given_title().is_none() && self.stack.parts.is_empty() => {
                subject.into()
            }
            _ => self.title(),
        };
        Mark::put_on(
            marks,
            &message::join(&format!("{title}\n\n{}", self.description()), &texts),
        )
    }
}
