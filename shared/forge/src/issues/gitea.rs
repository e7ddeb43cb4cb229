//! What only Gitea has of issues: its timeline, its reviews' comments, and its way to tell who may push.

use std::collections::BTreeSet;

use laneway_proto::CodeLine;
use serde_json::Value;

use super::issue::time;
use super::on_forge::{Event, cannot_tell};
use super::{Act, Comment, CommentKind, Person, is_same_name};
use crate::api::segment;
use crate::repo_api::RepoApi;
use crate::{Error, Result};

pub fn event(event: &Value) -> Option<(Event<'_>, Act)> {
    let label = event["label"]["name"].as_str();
    let kind = match event["type"].as_str()? {
        "label" if event["body"] == "1" => Event::Labelled(label?),
        "label" => Event::Unlabelled(label?),
        "milestone" if event["milestone"].is_null() => Event::Demilestoned,
        "milestone" => Event::Milestoned,
        "close" => Event::Closed,
        "reopen" => Event::Reopened,
        "change_title" => Event::Renamed,
        _ => return None,
    };

    Some((
        kind,
        Act {
            by: Person::read(&event["user"]),
            at: time(&event["created_at"])?,
        },
    ))
}

fn logins(users: &[Value]) -> BTreeSet<String> {
    users
        .iter()
        .map(|user| Person::read(user).login.to_lowercase())
        .collect()
}

async fn members(repo: &RepoApi, team: &Value) -> Result<BTreeSet<String>> {
    let path = format!("/teams/{}/members", team["id"]);
    Ok(logins(&repo.api.list(&path, &[], None).await?))
}

/// Those who can be assigned an issue may push, unless they are there as members of a team that
/// may only read.
pub async fn writers(repo: &RepoApi) -> Result<BTreeSet<String>> {
    let ask = async {
        let mut writers = logins(&repo.list("/assignees", &[]).await?);
        let teams = match repo.list("/teams", &[]).await {
            // A user's repository has no teams.
            Err(error) if error.status() == Some(405) => Vec::new(),
            teams => teams?,
        };

        let may_push = |team: &&Value| {
            let levels = [&team["units_map"]["repo.code"], &team["permission"]];
            let is_high = |level: &Value| *level == "admin" || *level == "owner";
            levels.into_iter().any(is_high) || *levels[0] == "write"
        };
        let (writing, reading): (Vec<_>, Vec<_>) = teams.iter().partition(may_push);
        for team in &reading {
            writers = &writers - &members(repo, team).await?;
        }
        // Without such a team, nobody has been taken away who may push through another.
        for team in writing.into_iter().filter(|_| !reading.is_empty()) {
            writers.extend(members(repo, team).await?);
        }
        Ok(writers)
    };

    ask.await.map_err(cannot_tell("who may push"))
}

pub async fn is_in_team(
    repo: &RepoApi,
    login: &str,
    organisation: &str,
    name: &str,
) -> Result<bool> {
    let ask = async {
        let path = format!("/orgs/{}/teams", segment(organisation));
        let teams: Vec<Value> = repo.api.list(&path, &[], None).await?;
        let is_it = |team: &&Value| is_same_name(team["name"].as_str().unwrap_or_default(), name);
        let lacks = || {
            Error::Unusable(format!(
                "`trust` names the team `{organisation}/{name}`, which it does not have"
            ))
        };

        Ok(members(repo, teams.iter().find(is_it).ok_or_else(lacks)?)
            .await?
            .contains(login))
    };

    ask.await
        .map_err(cannot_tell(&format!("who is in `{organisation}/{name}`")))
}

pub async fn comments_on_lines(
    repo: &RepoApi,
    pull: &str,
    submitted: &[Value],
) -> Result<Vec<Comment>> {
    let read = |comment: &Value| {
        let [new, old] =
            ["position", "original_position"].map(|name| comment[name].as_u64().unwrap_or(0));
        let line = CodeLine {
            path: comment["path"].as_str().unwrap_or_default().into(),
            line: if new == 0 { old } else { new } as u32,
            is_removed: new == 0 && old > 0,
            thread: 0,
        };
        Comment::read(comment, CommentKind::OnALine(line))
    };

    let mut comments = Vec::new();
    for review in submitted
        .iter()
        .filter(|review| review["comments_count"] != 0)
    {
        let path = format!("/pulls/{pull}/reviews/{}/comments", review["id"]);
        comments.extend(repo.list(&path, &[]).await?.iter().map(read));
    }
    Ok(comments)
}
