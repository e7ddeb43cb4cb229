//! Fetches a repository's issues from Gitea, which writes them much as GitHub does.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use laneway_forge::api::unless_hidden;
use laneway_forge::{Api, Error, GITEA_TOKEN};
use laneway_model::text::did_you_mean;
use laneway_runtime::token::Secret;
use laneway_spec::import::github::{Backlog, Options, Origin};
use serde_json::Value;

pub async fn fetch(options: &Options, origin: Origin) -> Result<Backlog> {
    let token = Secret::from_env(GITEA_TOKEN)?;
    let api = Api::new(
        &origin.api_url,
        token.as_ref(),
        Duration::from_secs(60),
        |_| {},
    )?;
    let what = format!(
        "cannot read the issues of {} at {}",
        origin.name, origin.api_url
    );

    read(&api, options, origin).await.map_err(|error| {
        match error.downcast_ref::<Error>().and_then(Error::status) {
            Some(401 | 403 | 404) => anyhow!(
                "{what}: {error}; check the name, and that {GITEA_TOKEN} has a token that may read them"
            ),
            _ => error.context(what),
        }
    })
}

async fn read(api: &Api, options: &Options, mut origin: Origin) -> Result<Backlog> {
    let root = format!("/repos/{}", origin.name);
    let about: Value = api.get(&root).await?;
    origin.git_url = about["clone_url"]
        .as_str()
        .context("it has no `clone_url`")?
        .into();
    origin.name = about["full_name"]
        .as_str()
        .map_or(origin.name, String::from);

    if let Some(wanted) = &options.milestone {
        has_milestone(api, &root, wanted).await?;
    }

    // Gitea lists every issue if it does not know a label or a milestone, so they are chosen here.
    let state = if options.include_closed {
        "all"
    } else {
        "open"
    };
    let query = [("state", state), ("type", "issues")];
    let mut listed: Vec<Value> = api.list(&format!("{root}/issues"), &query, None).await?;
    listed.retain(|issue| is_wanted(issue, options));

    let numbers = Vec::from_iter(listed.iter().filter_map(|issue| issue["number"].as_u64()));
    let mut backlog = Backlog::of(origin);
    backlog.add(listed.into(), true)?;

    for number in numbers {
        let path = format!("{root}/issues/{number}/dependencies");
        let blockers = unless_hidden(all_pages(api, &path).await)?;
        backlog.set_blockers(number, &blockers.unwrap_or_default());
    }

    for number in backlog.unknown_dependencies() {
        if let Some(issue) = unless_hidden(api.get(&format!("{root}/issues/{number}")).await)? {
            backlog.add(issue, false)?;
        }
    }

    Ok(backlog)
}

/// For a list whose pages have no links to each other.
async fn all_pages(api: &Api, path: &str) -> Result<Vec<Value>, Error> {
    let mut items: Vec<Value> = Vec::new();

    for number in 1.. {
        let page: Option<Vec<Value>> = api.get(&format!("{path}?page={number}&limit=50")).await?;
        let before = items.len();
        let new = page.into_iter().flatten().filter(|it| !items.contains(it));
        items.extend(Vec::from_iter(new));

        if items.len() == before {
            break;
        }
    }

    Ok(items)
}

fn is_same(name: &Value, wanted: &str) -> bool {
    name.as_str().unwrap_or_default().trim().to_lowercase() == wanted.trim().to_lowercase()
}

fn is_milestone(milestone: &Value, wanted: &str) -> bool {
    is_same(&milestone["title"], wanted)
        || milestone["id"]
            .as_u64()
            .is_some_and(|id| wanted.parse() == Ok(id))
}

fn is_wanted(issue: &Value, options: &Options) -> bool {
    let labels = || issue["labels"].as_array().into_iter().flatten();
    let has = |wanted: &String| labels().any(|label| is_same(&label["name"], wanted));
    let is_in = |wanted: &String| is_milestone(&issue["milestone"], wanted);

    options.labels.iter().all(has) && options.milestone.iter().all(is_in)
}

async fn has_milestone(api: &Api, root: &str, wanted: &str) -> Result<()> {
    let path = format!("{root}/milestones");
    let all: Vec<Value> = api.list(&path, &[("state", "all")], None).await?;
    let titles = all.iter().filter_map(|it| it["title"].as_str());

    ensure!(
        all.iter().any(|milestone| is_milestone(milestone, wanted)),
        "it has no milestone `{wanted}`{}",
        did_you_mean(wanted, titles)
    );
    Ok(())
}
