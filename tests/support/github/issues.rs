//! The stand-in's issues, with their events and comments, and the reviews of its pull requests.

use serde_json::{Value, json};

use super::{APP, OUTSIDER, REVIEWER, State, has_state, refusal};
use crate::support::http::{Reply, Request};

pub fn now() -> Value {
    jiff::Timestamp::now().strftime("%FT%TZ").to_string().into()
}

pub fn user_of(request: &Request) -> Value {
    match request
        .header("authorization")
        .trim_start_matches("Bearer ")
    {
        APP => json!({ "login": "helper[bot]", "type": "Bot" }),
        REVIEWER => json!({ "login": "reviewer", "type": "User" }),
        OUTSIDER => json!({ "login": "outsider", "type": "User" }),
        _ => json!({ "login": "bot", "type": "User" }),
    }
}

pub fn new_issue(url: &str, number: u64, title: &str, body: &str) -> Value {
    json!({
        "number": number, "title": title, "body": body, "state": "open", "labels": [], "milestone": null,
        "user": { "login": "reviewer", "type": "User" }, "updated_at": now(),
        "html_url": format!("{url}/acme/shop/issues/{number}"),
        "repository_url": format!("{url}/api/v3/repos/acme/shop"),
    })
}

fn all_on(list: &[(u64, Value)], number: u64) -> Vec<Value> {
    list.iter()
        .filter(|(on, _)| *on == number)
        .map(|(_, it)| it.clone())
        .collect()
}

impl State {
    pub(super) fn touch(&mut self, number: u64) {
        let all = self.issues.iter_mut().chain(&mut self.pulls);
        all.filter(|it| it["number"] == number)
            .for_each(|it| it["updated_at"] = now());
    }

    fn next_id(&mut self) -> u64 {
        self.ids += 1;
        self.ids
    }

    pub(super) fn note_event(
        &mut self,
        number: u64,
        actor: Value,
        event: &str,
        label: Option<&str>,
    ) {
        let mut event = json!({ "event": event, "actor": actor, "created_at": now() });
        label
            .into_iter()
            .for_each(|name| event["label"] = json!({ "name": name }));
        self.issue_events.push((number, event));
        self.touch(number);
    }

    pub(super) fn on_issues(&mut self, request: &Request, parts: &[&str], number: u64) -> Reply {
        let wanted = request.json();
        let at = self.issues.iter().position(|it| it["number"] == number);
        match (&*request.method, parts, at) {
            ("GET", ["issues"], _) => self.page(request, self.list_issues(request)),
            ("POST", ["issues"], _) => {
                let [title, body] = ["title", "body"].map(|field| wanted[field].as_str().unwrap());
                let mut issue = new_issue(&self.url, self.issues.len() as u64 + 1, title, body);
                issue["user"] = user_of(request);
                self.issues.push(issue.clone());
                Reply::json(201, issue)
            }
            (_, ["issues", "comments", id], _) => self.on_a_comment(request, id.parse().unwrap()),
            (_, ["issues", _, rest @ ..], Some(at)) => self.on_an_issue(request, at, rest),
            ("GET", ["milestones"], _) => {
                let milestones = self.issues.iter().map(|issue| issue["milestone"].clone());
                self.page(request, milestones.filter(Value::is_object).collect())
            }
            ("GET", ["labels"], _) => {
                let used = self
                    .issues
                    .iter()
                    .flat_map(|it| it["labels"].as_array().unwrap());
                self.page(request, self.labels.iter().chain(used).cloned().collect())
            }
            ("POST", ["labels"], _) => {
                self.labels
                    .push(json!({ "id": self.labels.len() + 1, "name": wanted["name"] }));
                Reply::json(201, self.labels.last().unwrap().clone())
            }
            ("GET", ["collaborators", login, "permission"], _) => {
                let may_push = ["bot", "reviewer"].contains(login);
                Reply::json(
                    200,
                    json!({ "permission": if may_push { "write" } else { "read" } }),
                )
            }
            _ => refusal(404, "Not Found"),
        }
    }

    fn on_an_issue(&mut self, request: &Request, at: usize, rest: &[&str]) -> Reply {
        let (wanted, user) = (request.json(), user_of(request));
        let issue = &mut self.issues[at];
        let number = issue["number"].as_u64().unwrap();
        match (&*request.method, rest) {
            ("GET", []) => Reply::json(200, self.issue(number).unwrap()),
            ("PATCH", []) => {
                wanted
                    .as_object()
                    .unwrap()
                    .iter()
                    .for_each(|(name, it)| issue[name] = it.clone());
                if let Some(login) = wanted["assignees"].get(0) {
                    issue["assignees"] = json!([{ "login": login }]);
                }
                if wanted["body"].is_string() {
                    self.edits
                        .push((number, json!({ "editedAt": now(), "editor": user })));
                }
                if let Some(state) = wanted["state"].as_str() {
                    self.note_event(
                        number,
                        user,
                        if state == "open" {
                            "reopened"
                        } else {
                            "closed"
                        },
                        None,
                    );
                }
                self.touch(number);
                Reply::json(200, self.issue(number).unwrap())
            }
            ("POST", ["labels"]) => {
                let name = wanted["labels"][0].as_str().unwrap();
                issue["labels"]
                    .as_array_mut()
                    .unwrap()
                    .push(json!({ "name": name }));
                self.note_event(number, user, "labeled", Some(name));
                Reply::json(200, self.issues[at]["labels"].clone())
            }
            ("DELETE", ["labels", name]) => {
                issue["labels"]
                    .as_array_mut()
                    .unwrap()
                    .retain(|it| it["name"] != *name);
                self.note_event(number, user, "unlabeled", Some(name));
                Reply::json(200, self.issues[at]["labels"].clone())
            }
            ("GET", ["events"]) => self.page(request, all_on(&self.issue_events, number)),
            ("GET", ["dependencies", "blocked_by"]) => {
                let links = self.links.iter().filter(|link| link.0 == number);
                self.page(
                    request,
                    links.filter_map(|link| self.issue(link.1)).collect(),
                )
            }
            (_, ["comments"]) => self.on_comments(request, number),
            _ => refusal(404, "Not Found"),
        }
    }

    pub(super) fn on_comments(&mut self, request: &Request, number: u64) -> Reply {
        if request.method == "GET" {
            return self.page(request, all_on(&self.comments, number));
        }
        let comment = json!({ "id": self.next_id(), "user": user_of(request), "body": request.json()["body"] });
        self.comments.push((number, comment.clone()));
        self.touch(number);
        Reply::json(201, comment)
    }

    fn on_a_comment(&mut self, request: &Request, id: u64) -> Reply {
        let Some(at) = self.comments.iter().position(|(_, it)| it["id"] == id) else {
            return refusal(404, "Not Found");
        };
        self.touch(self.comments[at].0);
        if request.method == "DELETE" {
            self.comments.remove(at);
            return Reply::json(204, Value::Null);
        }
        self.comments[at].1["body"] = request.json()["body"].take();
        Reply::json(200, self.comments[at].1.clone())
    }

    /// A reply in a thread is a review of its own.
    pub(super) fn on_reviews(&mut self, request: &Request, number: u64, rest: &[&str]) -> Reply {
        let wanted = request.json();
        let (state, comments) = match (&*request.method, rest) {
            ("GET", ["reviews"]) => return self.page(request, all_on(&self.reviews, number)),
            ("GET", ["comments"]) => return self.page(request, all_on(&self.on_lines, number)),
            ("POST", ["reviews"]) => {
                let state = match wanted["event"].as_str() {
                    Some("APPROVE") => "APPROVED",
                    Some("REQUEST_CHANGES") => "CHANGES_REQUESTED",
                    _ => "COMMENTED",
                };
                (
                    state,
                    wanted["comments"].as_array().cloned().unwrap_or_default(),
                )
            }
            ("POST", ["comments", id, "replies"]) => {
                let id: u64 = id.parse().unwrap();
                let (_, first) = self.on_lines.iter().find(|(_, it)| it["id"] == id).unwrap();
                let reply = json!({ "path": first["path"], "line": first["line"], "in_reply_to_id": id, "body": wanted["body"] });
                ("COMMENTED", vec![reply])
            }
            _ => return refusal(404, "Not Found"),
        };

        let body = wanted["body"]
            .as_str()
            .filter(|_| rest == ["reviews"])
            .unwrap_or_default();
        let review =
            json!({ "id": self.next_id(), "state": state, "user": user_of(request), "body": body });
        for mut comment in comments {
            comment["id"] = self.next_id().into();
            comment["user"] = user_of(request);
            comment["pull_request_review_id"] = review["id"].clone();
            self.on_lines.push((number, comment));
        }
        self.reviews.push((number, review.clone()));
        self.touch(number);
        match rest {
            ["reviews"] => Reply::json(200, review),
            _ => Reply::json(201, self.on_lines.last().unwrap().1.clone()),
        }
    }

    /// The one query that Laneway has, which is for an issue's edits.
    pub(super) fn on_graphql(&self, request: &Request) -> Reply {
        let number = request.json()["variables"]["number"].as_u64().unwrap();
        let edits = all_on(&self.edits, number);
        let mut issue =
            json!({ "userContentEdits": { "totalCount": edits.len(), "nodes": edits } });
        issue["number"] = number.into();
        issue["body"] = self.issue(number).unwrap()["body"].take();
        Reply::json(200, json!({ "data": { "repository": { "issue": issue } } }))
    }

    fn with_its_counts(&self, issue: &Value) -> Value {
        let mut issue = issue.clone();
        let number = issue["number"].as_u64().unwrap();
        let blockers = self.links.iter().filter(|link| link.0 == number).count();
        issue["issue_dependencies_summary"] = json!({ "total_blocked_by": blockers });
        issue["comments"] = self
            .comments
            .iter()
            .filter(|(on, _)| *on == number)
            .count()
            .into();
        issue
    }

    fn issue(&self, number: u64) -> Option<Value> {
        Some(self.with_its_counts(self.issues.iter().find(|issue| issue["number"] == number)?))
    }

    fn list_issues(&self, request: &Request) -> Vec<Value> {
        let has = |issue: &Value, label: &str| {
            issue["labels"]
                .as_array()
                .unwrap()
                .iter()
                .any(|it| it["name"] == label)
        };
        let [labels, milestone] = ["labels", "milestone"].map(|name| request.parameter(name));
        let wanted = |issue: &&Value| {
            has_state(request, issue)
                && labels
                    .as_ref()
                    .is_none_or(|labels| labels.split(',').all(|label| has(issue, label)))
                && milestone.as_ref().is_none_or(|number| {
                    issue["milestone"]["number"] == number.parse::<u64>().unwrap()
                })
        };
        self.issues
            .iter()
            .filter(wanted)
            .map(|issue| self.with_its_counts(issue))
            .collect()
    }
}
