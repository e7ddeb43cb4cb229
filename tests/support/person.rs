//! A forge as a person sees it, whether it is real Gitea or the stand-in for GitHub.

use std::fmt::Display;

use serde_json::{Value, json};

use super::gitea::Gitea;
use super::github::{GitHub, OUTSIDER, REVIEWER, TOKEN};
use super::site::Site;
use super::{column, http, until};

/// The person may push.
#[derive(Clone)]
pub struct Person {
    /// The repository in the API.
    pub api: String,
    pub token: String,
    pub git_url: String,
    pub repo: String,
    pub import: String,
    /// The forge's word for an approving review.
    pub approval: &'static str,
    /// The method and the body of a request to merge.
    merge: (&'static str, Value),
    /// The forge's name for the line of a review's comment.
    line: &'static str,
    outsider: String,
}

impl Person {
    #[track_caller]
    pub fn call(&self, line: &str, body: Value) -> Value {
        let (method, path) = line.split_once(' ').unwrap();
        http::call(method, &format!("{}/{path}", self.api), &self.token, body)
    }

    /// The lane's pull request, once it has one whose head is not `other_than`.
    pub fn pull_of(&self, lane: &str, other_than: &Value) -> Value {
        let mut found = Value::Null;

        until(&format!("`{lane}` has a pull request"), || {
            let pulls = self.call("GET pulls?state=all", Value::Null);
            let mut pulls = pulls.as_array().unwrap().iter();
            let sign = format!("/{lane} -->");
            let is_it = |pull: &&Value| pull["body"].as_str().unwrap().contains(&sign);

            found = pulls.find(is_it).cloned().unwrap_or_default();
            found.is_object() && found["head"]["sha"] != *other_than
        });

        found
    }

    pub fn pull(&self, lane: &str) -> Value {
        self.pull_of(lane, &json!("none"))
    }

    pub fn check(&self, pull: &Value, state: &str, description: &str) {
        let line = format!("POST statuses/{}", pull["head"]["sha"].as_str().unwrap());
        self.call(
            &line,
            json!({ "context": "test", "state": state, "description": description }),
        );
    }

    pub fn review(&self, pull: &Value, event: &str) {
        let line = format!("POST pulls/{}/reviews", pull["number"]);
        self.call(&line, json!({ "event": event, "body": "Seen." }));
    }

    /// A forge refuses while it has yet to find out whether the pull request can be merged.
    pub fn merge(&self, number: &Value) {
        let (method, body) = self.merge.clone();
        let url = format!("{}/pulls/{number}/merge", self.api);

        until("the person has merged it", || {
            http::try_to_call(method, &url, &self.token, body.clone()).is_ok()
        });
    }

    /// Someone who may read, open issues and comment.
    pub fn outsider(&self) -> Self {
        Self {
            token: self.outsider.clone(),
            ..self.clone()
        }
    }

    pub fn make_label(&self, name: &str) {
        self.call("POST labels", json!({ "name": name, "color": "ffffff" }));
    }

    pub fn open_issue(&self, body: &str) -> u64 {
        let issue = self.call("POST issues", json!({ "title": "Mend it", "body": body }));
        issue["number"].as_u64().unwrap()
    }

    pub fn label(&self, issue: u64, name: &str) {
        self.call(
            &format!("POST issues/{issue}/labels"),
            json!({ "labels": [name] }),
        );
    }

    /// Opens an issue with the label `laneway`.
    pub fn ask_for(&self, body: &str) -> u64 {
        let issue = self.open_issue(body);
        self.label(issue, "laneway");
        issue
    }

    pub fn edit(&self, issue: u64, fields: Value) {
        self.call(&format!("PATCH issues/{issue}"), fields);
    }

    pub fn comment(&self, on: impl Display, body: &str) {
        self.call(
            &format!("POST issues/{on}/comments"),
            json!({ "body": body }),
        );
    }

    /// Comments on a file's first line. With a `body`, it asks for changes.
    pub fn object(&self, pull: &Value, body: &str, (path, on_the_line): (&str, &str)) {
        let comments = [json!({ "path": path, self.line: 1, "body": on_the_line })];
        let review = json!({ "event": if body.is_empty() { "COMMENT" } else { "REQUEST_CHANGES" }, "body": body, "comments": comments });
        self.call(&format!("POST pulls/{}/reviews", pull["number"]), review);
    }

    /// The texts of Laneway's comments of this kind.
    pub fn posts(&self, on: impl Display, kind: &str) -> Vec<String> {
        let mut all = column(
            &self.call(&format!("GET issues/{on}/comments"), Value::Null),
            "body",
        );
        all.retain(|body| body.starts_with(&format!("<!-- laneway {kind} ")));
        all
    }

    /// Waits until one of those has these words.
    #[track_caller]
    pub fn until_posted(&self, on: impl Display, kind: &str, words: &str) {
        until(&format!("#{on} has a {kind} with `{words}`"), || {
            self.posts(&on, kind)
                .iter()
                .any(|post| post.contains(words))
        });
    }

    /// The texts of all comments on the lines of a pull request.
    pub fn on_lines(&self, pull: &Value) -> Vec<String> {
        let get =
            |rest: &str| self.call(&format!("GET pulls/{}/{rest}", pull["number"]), Value::Null);
        if self.line == "line" {
            return column(&get("comments"), "body");
        }
        let reviews = column(&get("reviews"), "id").into_iter();
        reviews
            .flat_map(|id| column(&get(&format!("reviews/{id}/comments")), "body"))
            .collect()
    }

    /// Every page of a list.
    pub fn all(&self, path: &str) -> Vec<Value> {
        let page = |page| {
            self.call(&format!("GET {path}&page={page}"), Value::Null)
                .as_array()
                .unwrap()
                .clone()
        };
        (1..)
            .map(page)
            .take_while(|page| !page.is_empty())
            .flatten()
            .collect()
    }

    pub fn files(&self, site: &Site) -> String {
        let clone = format!(
            "rm -rf fresh && git clone -q {} fresh && echo $(ls fresh)",
            self.git_url
        );
        site.shell(&clone).exits(0).stdout.trim().into()
    }
}

pub fn on_github(site: &mut Site) -> (GitHub, Person) {
    let github = GitHub::start(&site.path("remote.git"));
    site.set("GH_TOKEN", TOKEN);

    let person = Person {
        api: format!("{}/api/v3/repos/acme/shop", github.url),
        token: REVIEWER.into(),
        git_url: site.path("remote.git").display().to_string(),
        repo: github.repo(),
        import: format!("github --repo acme/shop --api-url {}/api/v3", github.url),
        approval: "APPROVE",
        line: "line",
        outsider: OUTSIDER.into(),
        merge: ("PUT", json!({ "merge_method": "squash" })),
    };
    (github, person)
}

pub fn on_gitea(site: &mut Site) -> (Gitea, Person) {
    let gitea = Gitea::start(site);

    let person = Person {
        api: format!("{}/api/v1/repos/admin/shop", gitea.url),
        token: gitea.token("REVIEWER").into(),
        git_url: gitea.git_url(),
        repo: gitea.repo(),
        import: format!("gitea --repo admin/shop --api-url {}", gitea.url),
        approval: "APPROVED",
        line: "new_position",
        outsider: gitea.token("OUTSIDER").into(),
        merge: ("POST", json!({ "Do": "squash" })),
    };
    (gitea, person)
}
