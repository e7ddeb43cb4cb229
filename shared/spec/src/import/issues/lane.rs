//! Writes one issue as a lane of a batch file.

use laneway_forge::issues::Issue;
use laneway_model::repo::MILESTONES;
use serde_json::{Value, json};

use super::Options;
use super::backlog::Entry;
use super::defaults::Defaults;

pub fn make(entry: &Entry, needs: &[u64], defaults: &Defaults, options: &Options) -> Value {
    let brief = entry.brief();
    let mut lane =
        json!({ "title": literal(&brief.lane_title()), "issue": brief.id.parse::<u64>().ok() });

    if !needs.is_empty() {
        lane["needs"] = needs.iter().map(u64::to_string).collect();
    }
    if let Some(priority) = brief.priority() {
        lane["priority"] = priority.0.into();
    }
    if brief.is_maintenance() {
        lane["class"] = "maintenance".into();
    }
    if brief.stays_local() {
        lane["place"] = "local".into();
    }
    if let Some(base) = base(&entry.issue, options) {
        lane["base"] = base.into();
    }

    if defaults.runs_a_command() {
        let variables = brief.variables().into_iter();
        lane["env"] = variables
            .map(|(name, text)| (name, literal(&text)))
            .collect();
    } else {
        lane["prompt"] = format!("{}{}", defaults.preamble, literal(&brief.prompt())).into();
    }
    lane
}

/// Escapes `${{`, so that the batch file does not take the text for a matrix's value.
pub fn literal(text: &str) -> String {
    text.replace("${{", "$${{")
}

pub fn base(issue: &Issue, options: &Options) -> Option<String> {
    if !options.milestone_branches {
        return None;
    }

    let (title, number) = issue.milestone.as_ref()?;
    let title = title.to_lowercase();
    let slug = title
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("-");
    let slug = slug[..slug.floor_char_boundary(150)].trim_end_matches('-');
    Some(format!(
        "{MILESTONES}{}",
        if slug.is_empty() { number } else { slug }
    ))
}
