//! What only GitHub has of issues: its events, its record of edits, and its way to tell who may push.

use laneway_proto::CodeLine;
use serde_json::{Value, json};

use super::issue::time;
use super::on_forge::{Event, cannot_tell};
use super::{Act, Comment, CommentKind, Issue, Person};
use crate::api::{Method, segment, unless_absent};
use crate::repo_api::RepoApi;
use crate::{Error, Result};

const EDITS: &str = "query($owner: String!, $name: String!, $number: Int!) { repository(owner: $owner, name: $name) \
    { issue(number: $number) { number body userContentEdits(first: 100) \
    { totalCount nodes { editedAt editor { login __typename } } } } } }";

pub fn event(event: &Value) -> Option<(Event<'_>, Act)> {
    let label = event["label"]["name"].as_str();
    let kind = match event["event"].as_str()? {
        "labeled" => Event::Labelled(label?),
        "unlabeled" => Event::Unlabelled(label?),
        "milestoned" => Event::Milestoned,
        "demilestoned" => Event::Demilestoned,
        "closed" => Event::Closed,
        "reopened" => Event::Reopened,
        "renamed" => Event::Renamed,
        _ => return None,
    };

    Some((
        kind,
        Act {
            by: Person::read(&event["actor"]),
            at: time(&event["created_at"])?,
        },
    ))
}

/// Only GraphQL tells of edits. Its address is beside the REST API's, on an Enterprise server too.
pub async fn edits(repo: &RepoApi, issue: &Issue) -> Result<Option<Vec<Act>>> {
    let (owner, name) = repo.name.split_once('/').unwrap_or_default();
    let variables = json!({ "owner": owner, "name": name, "number": issue.id.parse::<u64>().ok() });
    let query = json!({ "query": EDITS, "variables": variables });
    let answer: Value = match repo.api.change(Method::POST, "/../graphql", query).await {
        Err(Error::Refused { .. }) => return Ok(None),
        answer => answer?,
    };
    if answer["errors"][0]["type"] == "RATE_LIMITED" {
        return Err(Error::RateLimited(std::time::Duration::from_secs(60)));
    }

    let found = &answer["data"]["repository"]["issue"];
    if !Issue::read(found).is_ok_and(|now| now.body == issue.body) {
        return Ok(None);
    }
    let edits = &found["userContentEdits"];
    let act = |edit: &Value| {
        Some(Act {
            by: Person::read(&edit["editor"]),
            at: time(&edit["editedAt"])?,
        })
    };
    let listed = edits["nodes"]
        .as_array()
        .filter(|listed| edits["totalCount"] == listed.len());
    Ok(listed.and_then(|listed| listed.iter().map(act).collect()))
}

pub async fn may_push(repo: &RepoApi, person: &Person) -> Result<bool> {
    let path = repo.path(&format!(
        "/collaborators/{}/permission",
        segment(&person.login)
    ));
    let found =
        unless_absent(repo.api.get::<Value>(&path).await).map_err(cannot_tell("who may push"))?;

    Ok(found.is_some_and(|it| it["permission"] == "admin" || it["permission"] == "write"))
}

pub async fn is_in_team(
    repo: &RepoApi,
    login: &str,
    organisation: &str,
    name: &str,
) -> Result<bool> {
    let team = format!("/orgs/{}/teams/{}", segment(organisation), segment(name));
    let ask = async {
        let membership = format!("{team}/memberships/{}", segment(login));
        match unless_absent(repo.api.get::<Value>(&membership).await)? {
            Some(found) => Ok(found["state"] == "active"),
            // A team that the token cannot see has no members either.
            None => repo.api.get::<Value>(&team).await.map(|_| false),
        }
    };

    ask.await
        .map_err(cannot_tell(&format!("who is in `{organisation}/{name}`")))
}

pub async fn comments_on_lines(
    repo: &RepoApi,
    pull: &str,
    submitted: &[Value],
) -> Result<Vec<Comment>> {
    if submitted.is_empty() {
        return Ok(Vec::new());
    }
    let listed = repo.list(&format!("/pulls/{pull}/comments"), &[]).await?;
    let is_submitted = |comment: &&Value| {
        submitted
            .iter()
            .any(|it| it["id"] == comment["pull_request_review_id"])
    };

    let read = |comment: &Value| {
        let number = |name: &str| comment[name].as_u64();
        let line = CodeLine {
            path: comment["path"].as_str().unwrap_or_default().into(),
            line: number("line").or(number("original_line")).unwrap_or(0) as u32,
            is_removed: comment["side"] == "LEFT",
            thread: number("in_reply_to_id").or(number("id")).unwrap_or(0),
        };
        Comment::read(comment, CommentKind::OnALine(line))
    };
    Ok(listed.iter().filter(is_submitted).map(read).collect())
}
