//! A stand-in for GitHub, which cannot be reached from a test. It follows the REST documentation
//! for `acme/shop`, and keeps that repository in real git, which it also serves over HTTP.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use super::http::{self, Reply, Request};

pub const TOKEN: &str = "ghp_made_up_token";
pub const READ_ONLY: &str = "ghp_made_up_reader";
/// An app's, which may push and may not open pull requests.
pub const APP: &str = "ghs_made_up_app";
/// `x-access-token:` and [`TOKEN`], as git sends them.
const BASIC: &str = "Basic eC1hY2Nlc3MtdG9rZW46Z2hwX21hZGVfdXBfdG9rZW4=";

/// Is told of each request, and then again with the reply once the request has had its effect. It
/// may answer instead.
type Meddler = dyn Fn(&Request, Option<&Reply>) -> Option<Reply> + Send + Sync;

#[derive(Default)]
pub struct State {
    pub issues: Vec<Value>,
    /// Pairs of an issue and one that blocks it.
    pub links: Vec<(u64, u64)>,
    pub pulls: Vec<Value>,
    /// The numbers of the pull requests that were merged, in order.
    pub merges: Vec<u64>,
    pub requests: Vec<String>,
    /// Those of every commit.
    pub check_runs: Vec<Value>,
    /// The token is an admin's, so this shows only in `mergeable_state`.
    pub needs_a_review: bool,
    /// The repository's settings allow only that, and delete a merged branch.
    pub squashes: bool,
    /// The base's rules forbid merge commits, which the repository's settings do not show.
    pub is_linear: bool,
    meddler: Option<Arc<Meddler>>,
    url: String,
    remote: PathBuf,
}

pub struct GitHub {
    pub url: String,
    state: Arc<Mutex<State>>,
}

pub fn refusal(status: u16, message: &str) -> Reply {
    Reply::json(status, json!({ "message": message }))
}

impl GitHub {
    pub fn start(remote: &Path) -> Self {
        let state = Arc::new(Mutex::new(State {
            remote: remote.into(),
            ..State::default()
        }));
        let shared = state.clone();
        let url = http::serve(move |request| {
            let meddler = shared.lock().unwrap().meddler.clone();
            let meddle = |reply: Option<&Reply>| {
                meddler.as_ref().and_then(|meddler| meddler(request, reply))
            };
            meddle(None).unwrap_or_else(|| {
                let reply = shared.lock().unwrap().answer(request);
                meddle(Some(&reply)).unwrap_or(reply)
            })
        });
        state.lock().unwrap().url.clone_from(&url);
        Self { url, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn meddle(
        &self,
        meddler: impl Fn(&Request, Option<&Reply>) -> Option<Reply> + Send + Sync + 'static,
    ) {
        self.state().meddler = Some(Arc::new(meddler));
    }

    /// The `repo` of a batch.
    pub fn repo(&self) -> String {
        format!(
            "repo: {{ url: '{0}/acme/shop.git', forge: {{ repo: acme/shop, api_url: '{0}/api/v3' }} }}",
            self.url
        )
    }

    pub fn add_issue(&self, number: u64, title: &str, body: &str, more: Value) {
        let mut issue = json!({
            "number": number, "title": title, "body": body, "state": "open", "labels": [], "milestone": null,
            "html_url": format!("{}/acme/shop/issues/{number}", self.url),
            "repository_url": format!("{}/api/v3/repos/acme/shop", self.url),
        });
        more.as_object()
            .into_iter()
            .flatten()
            .for_each(|(name, value)| issue[name] = value.clone());
        self.state().issues.push(issue);
    }

    pub fn count(&self, start: &str, end: &str) -> usize {
        self.state()
            .requests
            .iter()
            .filter(|line| line.starts_with(start) && line.ends_with(end))
            .count()
    }
}

impl State {
    fn answer(&mut self, request: &Request) -> Reply {
        self.requests.push(request.line());
        if let Some(path) = request.path.strip_prefix("/acme/shop.git") {
            return self.serve_git(request, path);
        }
        let token = request
            .header("authorization")
            .trim_start_matches("Bearer ");
        if ![TOKEN, READ_ONLY, APP].contains(&token) {
            return refusal(401, "Bad credentials");
        }
        let Some(path) = request.path.strip_prefix("/api/v3/repos/acme/shop") else {
            return refusal(404, "Not Found");
        };
        if request.method != "GET" && token != TOKEN {
            return refusal(403, "Resource not accessible by integration");
        }
        let parts: Vec<&str> = path.split('/').skip(1).collect();
        let number = parts
            .get(1)
            .and_then(|number| number.parse::<u64>().ok())
            .unwrap_or(0);
        let found = |item: Option<Value>| {
            item.map_or(refusal(404, "Not Found"), |item| Reply::json(200, item))
        };
        let pull = self.pulls.iter().position(|pull| pull["number"] == number);
        match (&*request.method, &parts[..], pull) {
            ("GET", [], _) => found(Some(json!({
                "full_name": "acme/shop", "clone_url": format!("{}/acme/shop.git", self.url), "default_branch": "main",
                "permissions": { "push": token == TOKEN, "pull": token != APP }, "allow_merge_commit": !self.squashes, "allow_squash_merge": true,
            }))),
            ("GET", ["issues"], _) => self.page(request, self.list_issues(request)),
            ("GET", ["issues", _], _) => found(self.issue(number)),
            ("GET", ["issues", _, "dependencies", "blocked_by"], _) => self.page(
                request,
                self.links
                    .iter()
                    .filter(|link| link.0 == number)
                    .filter_map(|link| self.issue(link.1))
                    .collect(),
            ),
            ("GET", ["milestones"], _) => self.page(
                request,
                self.issues
                    .iter()
                    .map(|issue| issue["milestone"].clone())
                    .filter(Value::is_object)
                    .collect(),
            ),
            ("GET", ["pulls"], _) => {
                let wanted = |pull: &Value| {
                    request
                        .parameter("head")
                        .is_none_or(|head| pull["head"]["label"] == head)
                        && has_state(request, pull)
                };
                self.page(
                    request,
                    (0..self.pulls.len())
                        .rev()
                        .map(|at| self.pull(at))
                        .filter(wanted)
                        .collect(),
                )
            }
            ("POST", ["pulls"], _) => self.open(&request.json()),
            ("GET", ["pulls", _], Some(at)) => found(Some(self.pull(at))),
            ("PATCH", ["pulls", _], Some(at)) => {
                let (pull, wanted) = (&mut self.pulls[at], request.json());
                pull["body"] = wanted.get("body").unwrap_or(&pull["body"]).clone();
                pull["base"]["ref"] = wanted["base"].clone();
                found(Some(self.pull(at)))
            }
            ("PUT", ["pulls", _, "merge"], Some(at)) => self.merge(at, &request.json()),
            ("GET", ["commits", _, "check-runs"], _) => found(Some(
                json!({ "total_count": self.check_runs.len(), "check_runs": self.check_runs }),
            )),
            ("GET", ["commits", _, "status"], _) => {
                found(Some(json!({ "state": "pending", "statuses": [] })))
            }
            _ => found(None),
        }
    }

    fn page(&self, request: &Request, all: Vec<Value>) -> Reply {
        let number = |name, usual| {
            request
                .parameter(name)
                .map_or(usual, |number| number.parse::<usize>().unwrap())
        };
        let (size, page) = (number("per_page", 30).min(100), number("page", 1));
        let reply = Reply::json(
            200,
            all.iter()
                .skip(size * (page - 1))
                .take(size)
                .cloned()
                .collect(),
        );
        let query = request
            .query
            .split('&')
            .filter(|pair| !pair.starts_with("page="))
            .collect::<Vec<_>>()
            .join("&");
        let link = |page, relation| {
            format!(
                "<{}{}?{query}&page={page}>; rel=\"{relation}\"",
                self.url, request.path
            )
        };
        if all.len() > size * page {
            reply.with(
                "link",
                format!("{}, {}", link(1, "first"), link(page + 1, "next")),
            )
        } else {
            reply
        }
    }

    fn issue(&self, number: u64) -> Option<Value> {
        let mut issue = self
            .issues
            .iter()
            .find(|issue| issue["number"] == number)?
            .clone();
        issue["issue_dependencies_summary"] = json!({ "total_blocked_by": self.links.iter().filter(|link| link.0 == number).count() });
        Some(issue)
    }

    fn list_issues(&self, request: &Request) -> Vec<Value> {
        let has = |issue: &Value, label: &str| {
            issue["labels"]
                .as_array()
                .unwrap()
                .iter()
                .any(|it| it["name"] == label)
        };
        let wanted = |issue: &Value| {
            has_state(request, issue)
                && request
                    .parameter("labels")
                    .is_none_or(|labels| labels.split(',').all(|label| has(issue, label)))
                && request.parameter("milestone").is_none_or(|number| {
                    issue["milestone"]["number"] == number.parse::<u64>().unwrap()
                })
        };
        self.issues
            .iter()
            .filter_map(|issue| self.issue(issue["number"].as_u64()?))
            .filter(wanted)
            .collect()
    }

    fn git(&self, args: &[&str]) -> Option<String> {
        let mut git = Command::new("git");
        let output = git
            .args([
                "-c",
                "user.name=GitHub",
                "-c",
                "user.email=noreply@example.com",
            ])
            .args(args)
            .current_dir(&self.remote)
            .output()
            .unwrap();
        output
            .status
            .success()
            .then(|| String::from_utf8_lossy(&output.stdout).trim_end().into())
    }

    fn tip(&self, branch: &Value) -> Option<String> {
        self.git(&[
            "rev-parse",
            "--verify",
            &format!("refs/heads/{}", branch.as_str()?),
        ])
    }

    fn pull(&self, at: usize) -> Value {
        let mut pull = self.pulls[at].clone();
        if pull["state"] == "open" {
            pull["head"]["sha"] = self.tip(&pull["head"]["ref"]).into();
            pull["mergeable_state"] = if self.needs_a_review {
                "blocked"
            } else {
                "clean"
            }
            .into();
        }
        pull
    }

    pub fn open(&mut self, wanted: &Value) -> Reply {
        let invalid = |why: &str| {
            Reply::json(
                422,
                json!({ "message": "Validation Failed", "errors": [{ "message": why }] }),
            )
        };
        let (head, base) = (&wanted["head"], &wanted["base"]);
        if self.tip(head).zip(self.tip(base)).is_none() {
            return invalid("head or base is invalid");
        }
        if self.pulls.iter().any(|pull| {
            pull["state"] == "open" && pull["head"]["ref"] == *head && pull["base"]["ref"] == *base
        }) {
            return invalid("A pull request already exists");
        }
        let number = 1001 + self.pulls.len();
        self.pulls.push(json!({
            "number": number, "state": "open", "title": wanted["title"], "body": wanted["body"], "merged_at": null,
            "html_url": format!("{}/acme/shop/pull/{number}", self.url), "base": { "ref": base },
            "head": { "ref": head, "label": format!("acme:{}", head.as_str().unwrap()) },
        }));
        Reply::json(201, self.pull(self.pulls.len() - 1))
    }

    pub fn merge(&mut self, at: usize, wanted: &Value) -> Reply {
        let mut pull = self.pull(at);
        let (head, base) = (
            pull["head"]["sha"].as_str().unwrap().to_owned(),
            self.tip(&pull["base"]["ref"]).unwrap(),
        );
        let tree = self
            .git(&["merge-tree", "--write-tree", &base, &head])
            .filter(|_| pull["state"] == "open");
        let Some(tree) = tree else {
            return refusal(405, "Pull Request is not mergeable");
        };
        if wanted["sha"].as_str().is_some_and(|sha| sha != head) {
            return refusal(
                409,
                "Head branch was modified. Review and try the merge again.",
            );
        }
        if (self.squashes || self.is_linear) && wanted["merge_method"] != "squash" {
            return refusal(405, "Merge commits are not allowed on this repository.");
        }
        let text = |field: &str, or: &Value| {
            wanted[field]
                .as_str()
                .or(or.as_str())
                .unwrap_or_default()
                .to_owned()
        };
        let message = format!(
            "{}\n\n{}",
            text("commit_title", &pull["title"]),
            text("commit_message", &Value::Null)
        );
        let parents = ["-p", &base, "-p", &head];
        let parents = &parents[..if wanted["merge_method"] == "merge" {
            4
        } else {
            2
        }];
        let commit = self
            .git(&[&["commit-tree", &tree, "-m", &message], parents].concat())
            .unwrap();
        self.git(&[
            "update-ref",
            &format!("refs/heads/{}", pull["base"]["ref"].as_str().unwrap()),
            &commit,
            &base,
        ])
        .unwrap();
        if self.squashes {
            self.git(&["branch", "-D", pull["head"]["ref"].as_str().unwrap()])
                .unwrap();
        }
        let is_closed = |issue: &&mut Value| {
            pull["body"]
                .as_str()
                .unwrap()
                .contains(&format!("Closes #{}\n", issue["number"]))
        };
        self.issues
            .iter_mut()
            .filter(is_closed)
            .for_each(|issue| issue["state"] = "closed".into());
        (pull["state"], pull["merged_at"], pull["merge_commit_sha"]) = (
            "closed".into(),
            "2026-12-25T03:00:00Z".into(),
            (*commit).into(),
        );
        self.merges.push(pull["number"].as_u64().unwrap());
        self.pulls[at] = pull;
        Reply::json(200, json!({ "sha": commit, "merged": true }))
    }

    /// Anyone may fetch, and only [`TOKEN`] may push.
    fn serve_git(&self, request: &Request, path: &str) -> Reply {
        match request.header("authorization") {
            _ if !format!("{path}{}", request.query).contains("git-receive-pack") => {}
            "" => return refusal(401, "").with("www-authenticate", "Basic realm=\"GitHub\""),
            BASIC => {}
            _ => return refusal(403, ""),
        }
        let mut git = Command::new("git");
        git.arg("http-backend")
            .env("GIT_PROJECT_ROOT", &self.remote)
            .env("GIT_HTTP_EXPORT_ALL", "1")
            .env("REMOTE_USER", "x");
        git.env("PATH_INFO", path)
            .env("REQUEST_METHOD", &request.method)
            .env("QUERY_STRING", &request.query);
        git.env("CONTENT_TYPE", request.header("content-type"))
            .env("HTTP_CONTENT_ENCODING", request.header("content-encoding"));
        let mut child = git
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        _ = child.stdin.take().unwrap().write_all(&request.body);
        let mut head = child.wait_with_output().unwrap().stdout;
        let body = head.split_off(head.windows(4).position(|end| end == b"\r\n\r\n").unwrap() + 2)
            [2..]
            .to_vec();
        Reply {
            status: 200,
            headers: String::from_utf8(head).unwrap(),
            body,
        }
    }
}

fn has_state(request: &Request, item: &Value) -> bool {
    let wanted = request.parameter("state").unwrap_or("open".into());
    wanted == "all" || item["state"] == wanted
}
