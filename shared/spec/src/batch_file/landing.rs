//! Reads the fields that say what may land and how: `guard`, `merge`, `pull_request` and a lane's
//! `keep`.

use laneway_model::lane::Lane;
use laneway_model::limits::{ID_BYTES, MERGE_PARALLEL, NAMES};
use laneway_model::time::micros;
use laneway_model::units::{parse_duration, parse_size};
use laneway_proto::{Guard, Land, MergeMethod, MergePolicy, Names, PullRequestPolicy};

use schemars::JsonSchema;

use super::batch::parse_switch;
use crate::Checks;
use crate::yaml::{Fault, Field, Text, Words, choose, unknown};

const METHODS: [(&str, MergeMethod); 3] = [
    ("squash", MergeMethod::Squash),
    ("merge", MergeMethod::Merge),
    ("rebase", MergeMethod::Rebase),
];
const ON_BUSY_BASE: [(&str, bool); 2] = [("wait", false), ("land", true)];

/// The most patterns in one list. They are stored in the batch's header, which must stay small.
const PATTERNS: usize = 256;

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename = "Guard")]
#[expect(dead_code, reason = "it only describes the schema")]
pub struct GuardFields {
    /// An agent's change to these is held. Default: CI, hook and code-owner files, agents' settings and Laneway's files.
    protect: Option<Words>,
    /// An agent's change to these is held unless `verify` also passes without it. Default: tests, and what runs them.
    judges: Option<Words>,
    /// Paths that no guard looks at, except for the secrets that the worker knows.
    allow: Option<Words>,
    /// The largest file that lands outside Git LFS, or `none`. Default `10MB`.
    max_file: Option<Text>,
    /// An agent's change of more added and deleted lines is held; or `none`. Default 3000.
    max_lines: Option<Text>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename = "Merge")]
#[expect(dead_code, reason = "it only describes the schema")]
pub struct MergeFields {
    /// One commit for each lane (`squash`, the default), a merge commit (`merge`), or the work's own commits (`rebase`).
    #[schemars(extend("enum" = METHODS.map(|(word, _)| word)))]
    method: Option<String>,
    /// The most checks of one merge queue at once. Default 8.
    parallel: Option<u32>,
    /// When pushes from outside keep outrunning the checks: `wait` (the default), or `land` if they share no file with the changes.
    #[schemars(extend("enum" = ON_BUSY_BASE.map(|(word, _)| word)))]
    on_busy_base: Option<String>,
    /// How long one check takes, for `laneway plan`. Default: as long as a lane.
    estimate: Option<Text>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename = "PullRequest")]
#[expect(dead_code, reason = "it only describes the schema")]
pub struct PullRequestFields {
    /// Open pull requests as drafts. Default false.
    draft: Option<bool>,
    /// Labels for each pull request.
    labels: Option<Words>,
    /// Who is asked for a review: people, and teams as `ORGANISATION/TEAM`.
    reviewers: Option<Words>,
}

pub fn read_guard(whole: Field<'_>, checks: &Checks) -> Result<Option<Guard>, Fault> {
    if whole.node.is_null() {
        return Ok(None);
    }

    let mut guard = Guard::default();
    let fields = whole
        .fields()
        .map_err(|fault| fault.hint("write `{ allow: [docs], max_lines: 5000 }`"))?;
    for field in fields {
        let names = || {
            if field.node.is_null() {
                Ok(None)
            } else {
                patterns(field, checks).map(|names| Some(Names { names }))
            }
        };
        match &**field.key {
            "protect" => guard.protect = names()?,
            "judges" => guard.judges = names()?,
            "allow" => guard.allow = patterns(field, checks)?,
            "max_file" => guard.max_file = field.parse(|text| or_no_limit(text, parse_size))?,
            "max_lines" => guard.max_lines = field.parse(|text| or_no_limit(text, parse_lines))?,
            _ => return Err(unknown::<GuardFields>(field.key, "`guard`")),
        }
    }
    Ok(Some(guard))
}

fn or_no_limit(text: &str, parse: fn(&str) -> Result<u64, String>) -> Result<u64, String> {
    if text == "none" {
        Ok(u64::MAX)
    } else {
        parse(text)
    }
}

fn parse_lines(text: &str) -> Result<u64, String> {
    text.trim()
        .parse()
        .map_err(|_| "is neither a whole number nor `none`".into())
}

fn patterns(field: Field<'_>, checks: &Checks) -> Result<Vec<String>, Fault> {
    let texts = field.list()?;
    if texts.len() > PATTERNS {
        return Err(field.key.span.fault(format!(
            "`{}` is above the limit of {PATTERNS} patterns",
            field.key
        )));
    }

    let mut patterns = Vec::new();
    for text in &texts {
        if text.len() > ID_BYTES {
            return Err(text
                .span
                .fault("the pattern is above the limit of 200 bytes"));
        }
        (checks.guard_pattern)(text).map_err(|cause| {
            text.span
                .fault(format!("`{text}` in `{}` {cause}", field.key))
        })?;
        patterns.push(text.text.to_string());
    }
    Ok(patterns)
}

pub fn read_merge(whole: Field<'_>) -> Result<Option<MergePolicy>, Fault> {
    if whole.node.is_null() {
        return Ok(None);
    }

    let mut merge = MergePolicy::default();
    for field in whole
        .fields()
        .map_err(|fault| fault.hint("write `{ method: squash }`"))?
    {
        match &**field.key {
            "method" => merge.set_method(
                field
                    .parse(|word| choose(word, &METHODS))?
                    .unwrap_or_default(),
            ),
            "parallel" => merge.parallel = field.whole_number(1, MERGE_PARALLEL)?.unwrap_or(0),
            "on_busy_base" => {
                merge.lands_on_a_busy_base = field
                    .parse(|word| choose(word, &ON_BUSY_BASE))?
                    .unwrap_or_default()
            }
            "estimate" => merge.estimate_us = field.parse(parse_duration)?.map(micros),
            _ => return Err(unknown::<MergeFields>(field.key, "`merge`")),
        }
    }
    Ok(Some(merge))
}

pub fn read_pull_request(whole: Field<'_>) -> Result<Option<PullRequestPolicy>, Fault> {
    if whole.node.is_null() {
        return Ok(None);
    }

    let mut policy = PullRequestPolicy::default();
    let hint = "write `{ draft: true, labels: [nightly], reviewers: [NAME] }`";

    for field in whole.fields().map_err(|fault| fault.hint(hint))? {
        match &**field.key {
            "draft" => policy.draft = field.parse(parse_switch)?.unwrap_or_default(),
            "labels" => policy.labels = names(field)?,
            "reviewers" => {
                let without_the_at = |name: String| name.trim_start_matches('@').to_owned();
                policy.reviewers = names(field)?.into_iter().map(without_the_at).collect();
            }
            _ => return Err(unknown::<PullRequestFields>(field.key, "`pull_request`")),
        }
    }

    Ok(Some(policy))
}

pub fn names(field: Field<'_>) -> Result<Vec<String>, Fault> {
    let texts = field.list()?;

    if texts.len() > NAMES {
        return Err(field.key.span.fault(format!(
            "`{}` is above the limit of {NAMES} names",
            field.key
        )));
    }

    match texts
        .iter()
        .find(|it| it.trim().is_empty() || it.len() > ID_BYTES)
    {
        Some(text) => Err(text.span.fault(format!(
            "a name in `{}` is empty, or above the limit of {ID_BYTES} bytes",
            field.key
        ))),
        None => Ok(texts.iter().map(|text| text.text.to_string()).collect()),
    }
}

pub fn read_keep(field: Field<'_>) -> Result<Vec<Text>, Fault> {
    let folders = field.list()?;
    if folders.len() > NAMES {
        return Err(field
            .key
            .span
            .fault(format!("`keep` is above the limit of {NAMES} folders")));
    }

    for folder in &folders {
        let mut parts = folder
            .trim_start_matches("./")
            .trim_end_matches('/')
            .split('/');
        if parts.any(|part| ["", ".", "..", "~", ".git"].contains(&part))
            || folder.contains(char::is_control)
        {
            return Err(folder.span.fault(format!(
                "`{folder}` in `keep` is not a folder inside the repository"
            )));
        }
    }
    Ok(folders)
}

/// Warns of lanes that merge with no `verify`, since only the forge's own checks would then stand
/// between them and the base.
pub fn unverified_merges(lanes: &[Lane]) -> Option<String> {
    let mut unverified = lanes
        .iter()
        .filter(|lane| lane.landing.land == Land::Merge && lane.work.verify.is_none());
    let first = &unverified.next()?.id;
    let subject = match unverified.count() {
        0 => format!("lane `{first}` has"),
        more => format!("lane `{first}` and {more} more have"),
    };
    Some(format!(
        "{subject} `land: merge` and no `verify`, so the work is merged untested"
    ))
}
