//! Fetches a repository's issues, their "blocked by" links, and the state of what they depend on.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use laneway_forge::{Api, Error, GITHUB_TOKENS};
use laneway_model::text::did_you_mean;
use laneway_model::units::show_duration;
use laneway_runtime::token::Secret;
use laneway_spec::import::github::{Backlog, Options, Origin};
use serde_json::Value;

use crate::out::note;

/// The longest rate limit that is waited out. GitHub counts its limits by the hour.
const MAX_WAIT: Duration = Duration::from_secs(3700);

pub async fn fetch(options: &Options, origin: Origin) -> Result<Backlog> {
    let token = GITHUB_TOKENS
        .into_iter()
        .find_map(|name| Secret::from_env(name).transpose())
        .transpose()?;
    let on_wait = |wait| {
        note!(
            "GitHub's rate limit is used up; waiting {}",
            show_duration(wait)
        )
    };
    let api = Api::new(&origin.api_url, token.as_ref(), MAX_WAIT, on_wait)?;
    let what = format!(
        "cannot read the issues of {} at {}",
        origin.name, origin.api_url
    );
    let hint = if token.is_some() {
        "check the name, and that the token in GH_TOKEN may read them"
    } else {
        "if they are private, set GH_TOKEN, as `gh auth token` gives it"
    };

    read(&api, options, origin).await.map_err(|error| {
        match error.downcast_ref::<Error>().and_then(Error::status) {
            Some(401 | 403 | 404) => anyhow!("{what}: {error}; {hint}"),
            _ => error.context(what),
        }
    })
}

async fn read(api: &Api, options: &Options, mut origin: Origin) -> Result<Backlog> {
    let root = format!("/repos/{}", origin.name);
    let labels = options.labels.join(",");
    let mut query = vec![(
        "state",
        if options.include_closed {
            "all"
        } else {
            "open"
        },
    )];
    let milestone = match &options.milestone {
        Some(wanted) => Some(milestone_number(api, &root, wanted).await?),
        None => None,
    };
    query.extend(milestone.as_deref().map(|number| ("milestone", number)));
    if !labels.is_empty() {
        query.push(("labels", &labels));
    }

    // The oldest come first, so that an issue opened meanwhile moves no other to another page.
    query.extend([("sort", "created"), ("direction", "asc")]);
    let listed: Vec<Value> = api.list(&format!("{root}/issues"), &query, None).await?;
    if let Some(about) = unless_absent(api.get::<Value>(&root).await)? {
        origin.git_url = about["clone_url"]
            .as_str()
            .map_or(origin.git_url, String::from);
        origin.name = about["full_name"]
            .as_str()
            .map_or(origin.name, String::from);
    }

    // An issue that does not say how many links it has must be asked.
    let may_be_blocked = |issue: &&Value| {
        let summary = &issue["issue_dependencies_summary"];
        issue["pull_request"].is_null()
            && *summary
                .get("total_blocked_by")
                .unwrap_or(&summary["blocked_by"])
                != 0
    };

    let linked: Vec<u64> = listed
        .iter()
        .filter(may_be_blocked)
        .filter_map(|issue| issue["number"].as_u64())
        .collect();
    let mut backlog = Backlog::of(origin);
    backlog.add(listed.into(), true)?;
    for number in linked {
        let blockers = unless_absent(
            api.list(
                &format!("{root}/issues/{number}/dependencies/blocked_by"),
                &[],
                None,
            )
            .await,
        )?;
        backlog.set_blockers(number, &blockers.unwrap_or_default());
    }

    for number in backlog.unknown_dependencies() {
        if let Some(issue) =
            unless_absent(api.get::<Value>(&format!("{root}/issues/{number}")).await)?
        {
            // An issue that was moved to another repository answers with its new number.
            if issue["number"] == number {
                backlog.add(issue, false)?;
            }
        }
    }
    Ok(backlog)
}

fn unless_absent<T>(answer: Result<T, Error>) -> Result<Option<T>, Error> {
    match answer {
        Err(error) if matches!(error.status(), Some(404 | 410)) => Ok(None),
        answer => answer.map(Some),
    }
}

async fn milestone_number(api: &Api, root: &str, wanted: &str) -> Result<String> {
    let all: Vec<Value> = api
        .list(&format!("{root}/milestones"), &[("state", "all")], None)
        .await?;
    let titles = || {
        all.iter()
            .map(|milestone| milestone["title"].as_str().unwrap_or_default())
    };
    let by_title = titles().position(|title| title.to_lowercase() == wanted.trim().to_lowercase());
    let numbers: Vec<String> = all
        .iter()
        .map(|milestone| milestone["number"].to_string())
        .collect();
    let found = by_title
        .map(|at| &numbers[at])
        .or(numbers.iter().find(|number| *number == wanted));
    found.cloned().with_context(|| {
        format!(
            "it has no milestone `{wanted}`{}",
            did_you_mean(wanted, titles())
        )
    })
}
