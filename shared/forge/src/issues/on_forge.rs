//! A forge's issues and comments, as far as GitHub and Gitea have them alike.

use std::collections::BTreeSet;

use async_trait::async_trait;
use laneway_model::text::did_you_mean;
use laneway_proto::{CodeLine, ForgeKind, Post};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{
    About, Act, Comment, CommentKind, Discussions, Group, History, Issue, IssueSource, Link,
    Person, Selection, gitea, github, is_same_name, posting,
};
use crate::api::{Method, segment, unless_absent, unless_hidden};
use crate::repo_api::RepoApi;
use crate::{Api, Error, Pull, Result};

/// It remembers who may push, so it is for one poll or one import.
pub struct Tracker {
    repo: RepoApi,
    is_gitea: bool,
    own_login: OnceCell<Option<String>>,
    gitea_writers: OnceCell<BTreeSet<String>>,
}

fn read_issue(issue: &Value) -> Result<Issue> {
    Issue::read(issue)
        .map_err(|error| Error::Unavailable(format!("one of its issues makes no sense: {error}")))
}

/// Turns a refusal to say who someone is into advice.
pub fn cannot_tell(what: &str) -> impl FnOnce(Error) -> Error {
    move |error| match error {
        Error::Refused { .. } => Error::Unusable(format!(
            "the token cannot tell {what} ({error}); give `trust` a list of logins"
        )),
        Error::RateLimited(_) | Error::Unavailable(_) | Error::Unusable(_) => error,
    }
}

impl Tracker {
    pub fn new(kind: ForgeKind, api: Api, name: &str) -> Self {
        Self {
            repo: RepoApi {
                api,
                name: name.into(),
            },
            is_gitea: kind == ForgeKind::Gitea,
            own_login: OnceCell::new(),
            gitea_writers: OnceCell::new(),
        }
    }

    /// The number by which the API knows a milestone.
    async fn milestone(&self, wanted: &str) -> Result<String> {
        let all = self.repo.list("/milestones", &[("state", "all")]).await?;
        let titles = || {
            all.iter()
                .map(|it| it["title"].as_str().unwrap_or_default())
        };
        let number = |milestone: &Value| {
            milestone
                .get("number")
                .unwrap_or(&milestone["id"])
                .to_string()
        };

        let by_title = titles().position(|title| is_same_name(title, wanted));
        let found = by_title.map(|at| number(&all[at]));
        found
            .or_else(|| all.iter().map(number).find(|it| it == wanted))
            .ok_or_else(|| {
                let hint = did_you_mean(wanted, titles());
                Error::Unusable(format!("it has no milestone `{wanted}`{hint}"))
            })
    }

    /// A label that is misspelt or renamed must not look like a backlog that has been emptied.
    async fn check_labels(&self, wanted: &[String]) -> Result<()> {
        let mut all = self.repo.list("/labels", &[]).await?;
        if self.is_gitea {
            let path = format!("/orgs/{}/labels", self.repo.owner());
            let shared: Option<Vec<Value>> =
                unless_hidden(self.repo.api.list(&path, &[], None).await)?;
            all.extend(shared.into_iter().flatten());
        }

        let names = || all.iter().filter_map(|label| label["name"].as_str());
        match wanted
            .iter()
            .find(|it| !names().any(|name| is_same_name(name, it)))
        {
            Some(label) => Err(Error::Unusable(format!(
                "it has no label `{label}`{}",
                did_you_mean(label, names())
            ))),
            None => Ok(()),
        }
    }

    async fn links_at(&self, issue: &Issue, rest: &str, is_a_part: bool) -> Result<Vec<Link>> {
        let path = format!("/issues/{}/{rest}", issue.id);
        let listed = unless_absent(self.repo.list(&path, &[]).await)?.unwrap_or_default();
        Ok(listed
            .iter()
            .filter_map(|it| Link::read(it, is_a_part))
            .collect())
    }

    async fn change(&self, method: Method, rest: &str, body: Value) -> Result<()> {
        let path = self.repo.path(rest);
        self.repo
            .api
            .change::<Value>(method, &path, body)
            .await
            .map(drop)
    }
}

#[async_trait]
impl IssueSource for Tracker {
    async fn list(&self, selection: &Selection) -> Result<Vec<Issue>> {
        let milestone = match &selection.milestone {
            Some(wanted) => Some(self.milestone(wanted).await?),
            None => None,
        };
        // A comma parts the labels of a query, so a label with one is left to the filter below.
        let labels = selection.labels.iter().filter(|label| !label.contains(','));
        let labels = Vec::from_iter(labels.map(String::as_str)).join(",");

        let mut query = vec![(
            "state",
            if selection.includes_closed {
                "all"
            } else {
                "open"
            },
        )];
        let milestone_key = if self.is_gitea {
            "milestones"
        } else {
            "milestone"
        };
        query.extend(milestone.as_deref().map(|number| (milestone_key, number)));
        query.extend((!labels.is_empty()).then_some(("labels", &*labels)));
        if self.is_gitea {
            query.push(("type", "issues"));
        } else {
            // The oldest come first, so that an issue opened meanwhile moves no other to another page.
            query.extend([("sort", "created"), ("direction", "asc")]);
        }

        let listed = self.repo.list("/issues", &query).await?;
        let mut issues: Vec<Issue> = listed.iter().map(read_issue).collect::<Result<_>>()?;
        // Gitea lists every issue if it does not know a label or a milestone.
        issues.retain(|issue| selection.matches(issue));
        if issues.is_empty() && !selection.labels.is_empty() {
            self.check_labels(&selection.labels).await?;
        }
        Ok(issues)
    }

    async fn get(&self, id: &str) -> Result<Option<Issue>> {
        if id.parse::<u64>().is_err() {
            return Ok(None);
        }
        let path = self.repo.path(&format!("/issues/{id}"));
        let found: Option<Value> = unless_absent(self.repo.api.get(&path).await)?;

        // An issue that was moved to another repository answers with its new number.
        Ok(found
            .as_ref()
            .map(read_issue)
            .transpose()?
            .filter(|issue| issue.id == id))
    }

    async fn links(&self, issue: &Issue) -> Result<Vec<Link>> {
        if self.is_gitea {
            return self.links_at(issue, "dependencies", false).await;
        }

        let mut links = Vec::new();
        if issue.blockers.is_none_or(|(all, _)| all > 0) {
            links = self
                .links_at(issue, "dependencies/blocked_by", false)
                .await?;
        }
        if issue.sub_issues.is_some_and(|(_, open)| open > 0) {
            links.extend(self.links_at(issue, "sub_issues", true).await?);
        }
        Ok(links)
    }

    async fn comments(&self, issue: &Issue) -> Result<Vec<Comment>> {
        if issue.comment_count == Some(0) {
            return Ok(Vec::new());
        }
        Ok(unless_absent(self.comments_on(&issue.id).await)?.unwrap_or_default())
    }

    async fn history(&self, issue: &Issue, selection: &Selection) -> Result<History> {
        let rest = if self.is_gitea { "timeline" } else { "events" };
        let path = format!("/issues/{}/{rest}", issue.id);
        let events = unless_absent(self.repo.list(&path, &[]).await)?.unwrap_or_default();

        let read = if self.is_gitea {
            gitea::event
        } else {
            github::event
        };
        let mut history = History::default();
        for (event, act) in events.iter().filter_map(read) {
            let is_by_milestone = selection.milestone.is_some();
            match event {
                Event::Labelled(name) if selection.has_label(name) => history.chosen = Some(act),
                Event::Milestoned if is_by_milestone && selection.labels.is_empty() => {
                    history.chosen = Some(act)
                }
                Event::Unlabelled(name) if selection.has_label(name) => {
                    history.left_at = Some(act.at)
                }
                Event::Demilestoned if is_by_milestone => history.left_at = Some(act.at),
                Event::Closed => history.left_at = Some(act.at),
                Event::Reopened => history.reopened = Some(act),
                Event::Renamed => history.renamed = Some(act),
                Event::Labelled(_)
                | Event::Unlabelled(_)
                | Event::Milestoned
                | Event::Demilestoned => {}
            }
        }
        Ok(history)
    }

    async fn edits(&self, issue: &Issue) -> Result<Option<Vec<Act>>> {
        if self.is_gitea {
            return Ok(None);
        }
        github::edits(&self.repo, issue).await
    }

    async fn is_in(&self, person: &Person, group: Group<'_>) -> Result<bool> {
        let login = person.login.to_lowercase();
        match group {
            _ if login.is_empty() => Ok(false),
            Group::Writers if self.is_gitea => {
                let writers = self
                    .gitea_writers
                    .get_or_try_init(|| gitea::writers(&self.repo));
                Ok(writers.await?.contains(&login))
            }
            Group::Writers => github::may_push(&self.repo, person).await,
            Group::Team { organisation, name } if self.is_gitea => {
                gitea::is_in_team(&self.repo, &login, organisation, name).await
            }
            Group::Team { organisation, name } => {
                github::is_in_team(&self.repo, &login, organisation, name).await
            }
        }
    }

    async fn own_login(&self) -> Result<Option<String>> {
        let ask = || async {
            let user: Option<Value> = unless_hidden(self.repo.api.get("/user").await)?;
            Ok(user.map(|user| Person::read(&user).login))
        };
        self.own_login.get_or_try_init(ask).await.cloned()
    }

    async fn tell(&self, post: &Post, _about: &About) -> Result<()> {
        match posting::publish(self, post).await {
            // Gitea answers 500 for the comments of an issue that was deleted.
            Err(Error::Unavailable(_)) if self.get(&post.on).await?.is_none() => Ok(()),
            told => told,
        }
    }
}

/// What has happened to an issue.
pub enum Event<'a> {
    Labelled(&'a str),
    Unlabelled(&'a str),
    Milestoned,
    Demilestoned,
    Closed,
    Reopened,
    Renamed,
}

#[async_trait]
impl Discussions for Tracker {
    async fn open_pulls(&self) -> Result<Vec<Pull>> {
        self.repo.pulls(&[("state", "open")]).await
    }

    async fn pull(&self, number: u64) -> Result<Pull> {
        self.repo.pull(number).await
    }

    async fn close_pull(&self, number: u64) -> Result<()> {
        self.change(
            Method::PATCH,
            &format!("/pulls/{number}"),
            json!({ "state": "closed" }),
        )
        .await
    }

    async fn comments_on(&self, id: &str) -> Result<Vec<Comment>> {
        let listed = self
            .repo
            .list(&format!("/issues/{id}/comments"), &[])
            .await?;
        Ok(listed
            .iter()
            .map(|it| Comment::read(it, CommentKind::Plain))
            .collect())
    }

    async fn reviews_on(&self, id: &str) -> Result<Vec<Comment>> {
        let mut reviews = self.repo.list(&format!("/pulls/{id}/reviews"), &[]).await?;
        // The token's own user sees what they have yet to submit.
        reviews.retain(|review| review["state"] != "PENDING");

        let on_lines = if self.is_gitea {
            gitea::comments_on_lines(&self.repo, id, &reviews).await?
        } else {
            github::comments_on_lines(&self.repo, id, &reviews).await?
        };
        let whole = |review: &Value| {
            let kind = match review["state"].as_str() {
                Some("APPROVED") => CommentKind::Approval,
                Some("CHANGES_REQUESTED" | "REQUEST_CHANGES") => CommentKind::RequestForChanges,
                Some(_) | None => CommentKind::Review,
            };
            Comment::read(review, kind)
        };
        Ok(reviews.iter().map(whole).chain(on_lines).collect())
    }

    async fn add_comment(&self, id: &str, body: &str) -> Result<()> {
        self.change(
            Method::POST,
            &format!("/issues/{id}/comments"),
            json!({ "body": body }),
        )
        .await
    }

    async fn add_to_thread(&self, id: &str, line: &CodeLine, body: &str) -> Result<()> {
        if !self.is_gitea {
            let path = format!("/pulls/{id}/comments/{}/replies", line.thread);
            return self
                .change(Method::POST, &path, json!({ "body": body }))
                .await;
        }

        // Gitea has no reply, but a review's comment on the same line joins the thread.
        let side = if line.is_removed {
            "old_position"
        } else {
            "new_position"
        };
        let review = json!({ "event": "COMMENT", "comments": [{ "path": line.path, side: line.line, "body": body }] });
        self.change(Method::POST, &format!("/pulls/{id}/reviews"), review)
            .await
    }

    async fn edit_comment(&self, comment: &str, body: &str) -> Result<()> {
        let path = format!("/issues/comments/{}", segment(comment));
        self.change(Method::PATCH, &path, json!({ "body": body }))
            .await
    }

    async fn delete_comment(&self, comment: &str) -> Result<()> {
        let path = self
            .repo
            .path(&format!("/issues/comments/{}", segment(comment)));
        unless_absent(self.repo.api.delete(&path).await).map(drop)
    }
}
