//! A stand-in for GitHub, which cannot be reached from a test. It follows the REST documentation
//! for `acme/shop`, and keeps that repository in real git, which it also serves over HTTP.
//!
//! Every request and reply is held against GitHub's own description, and one that does not fit
//! fails the test.

mod description;
mod issues;
mod pulls;

use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use super::http::{self, Reply, Request};

pub const TOKEN: &str = "ghp_made_up_token";
pub const READ_ONLY: &str = "ghp_made_up_reader";
/// A fine-grained token, which may do all but read check runs.
pub const FINE_GRAINED: &str = "github_pat_made_up";
/// A person's.
pub const REVIEWER: &str = "ghp_made_up_reviewer";
/// A person's who may only read, and open issues and comment on them.
pub const OUTSIDER: &str = "ghp_made_up_outsider";
/// An app's, which may push and may not open pull requests.
pub const APP: &str = "ghs_made_up_app";
/// `x-access-token:` with [`TOKEN`] and with [`FINE_GRAINED`], as git sends them.
const BASIC: [&str; 2] = [
    "Basic eC1hY2Nlc3MtdG9rZW46Z2hwX21hZGVfdXBfdG9rZW4=",
    "Basic eC1hY2Nlc3MtdG9rZW46Z2l0aHViX3BhdF9tYWRlX3Vw",
];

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
    /// Those of every commit that `main` lacks, oldest first.
    pub check_runs: Vec<Value>,
    pub workflow_runs: Vec<Value>,
    /// The rules of `main`, as a ruleset gives them.
    pub rules: Vec<Value>,
    /// By pull request: what has happened in the merge queue.
    pub events: Vec<(u64, &'static str)>,
    /// The requests that were answered in full, and so count toward the rate limit.
    pub counted: usize,
    statuses: Vec<(String, Value)>,
    /// These five have the number of the issue or the pull request.
    reviews: Vec<(u64, Value)>,
    on_lines: Vec<(u64, Value)>,
    comments: Vec<(u64, Value)>,
    issue_events: Vec<(u64, Value)>,
    edits: Vec<(u64, Value)>,
    labels: Vec<Value>,
    ids: u64,
    /// The pairs of a head and a base for which GitHub has worked out whether they merge.
    worked_out: HashSet<(String, String)>,
    faults: Vec<String>,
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
                let reply = shared.lock().unwrap().serve(request);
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
        let mut issue = issues::new_issue(&self.url, number, title, body);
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

impl Drop for GitHub {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let faults = std::mem::take(&mut self.state().faults);
            assert!(faults.is_empty(), "this is not GitHub's API: {faults:#?}");
        }
    }
}

impl State {
    fn serve(&mut self, request: &Request) -> Reply {
        self.requests.push(request.line());

        if let Some(path) = request.path.strip_prefix("/acme/shop.git") {
            return self.serve_git(request, path);
        } else if request.path == "/api/graphql" {
            self.counted += 1;
            return self.on_graphql(request);
        } else if request.path == "/log" {
            return Reply {
                body: b"the job's log".into(),
                ..Reply::json(200, Value::Null)
            };
        }

        let reply = self.answer(request);
        self.faults.extend(description::faults(request, &reply));

        let tag = format!("\"{}\"", blake3::hash(&reply.body));
        if request.method == "GET" && request.header("if-none-match") == tag {
            return Reply {
                status: 304,
                headers: String::new(),
                body: Vec::new(),
            };
        }

        self.counted += 1;
        reply.with("etag", tag)
    }

    fn answer(&mut self, request: &Request) -> Reply {
        let token = request
            .header("authorization")
            .trim_start_matches("Bearer ");
        let may_write = [TOKEN, FINE_GRAINED, REVIEWER].contains(&token);

        if !may_write && ![READ_ONLY, APP, OUTSIDER].contains(&token) {
            return refusal(401, "Bad credentials");
        }

        if request.path == "/api/v3/user" && token != APP {
            return Reply::json(200, issues::user_of(request));
        }
        let Some(path) = request.path.strip_prefix("/api/v3/repos/acme/shop") else {
            return refusal(404, "Not Found");
        };

        let may_discuss =
            token == OUTSIDER && path.starts_with("/issues") && !path.contains("/labels");
        if (request.method != "GET" && !may_write && !may_discuss)
            || (token == FINE_GRAINED && path.ends_with("/check-runs"))
        {
            return refusal(403, "Resource not accessible by integration");
        }

        let parts: Vec<&str> = path.split('/').skip(1).collect();
        let number = parts
            .get(1)
            .and_then(|number| number.parse::<u64>().ok())
            .unwrap_or(0);
        let pull = self.pulls.iter().position(|pull| pull["number"] == number);

        let found = match (&*request.method, &parts[..], pull) {
            ("GET", [], _) => Some(json!({
                "full_name": "acme/shop", "clone_url": format!("{}/acme/shop.git", self.url), "default_branch": "main",
                "permissions": { "push": may_write, "pull": token != APP }, "allow_merge_commit": !self.squashes, "allow_squash_merge": true,
            })),
            ("GET", ["rules", "branches", branch @ ..], _) => {
                return self.page(
                    request,
                    if branch == ["main"] {
                        self.rules.clone()
                    } else {
                        Vec::new()
                    },
                );
            }
            ("GET", ["branches", branch @ ..], _) => {
                let tip = self.tip(&branch.join("/").into());
                tip.map(|tip| json!({ "commit": { "sha": tip }, "protected": false, "protection": { "enabled": false } }))
            }
            (_, ["pulls"], _) => return self.on_pulls(request),
            (_, ["issues", _, "comments"], Some(_)) => return self.on_comments(request, number),
            (_, ["pulls", _, rest @ ..], Some(_))
                if matches!(rest, ["reviews" | "comments", ..]) =>
            {
                return self.on_reviews(request, number, rest);
            }
            (_, ["issues", _], Some(at)) if request.method == "GET" => {
                let as_an_issue = ["number", "state", "title", "body", "html_url", "updated_at"]
                    .map(|field| (field, self.pulls[at][field].clone()));
                return Reply::json(200, Value::from_iter(as_an_issue));
            }
            (_, [_, _, rest @ ..], Some(at)) => return self.on_a_pull(request, at, rest),
            (_, ["issues" | "milestones" | "labels" | "collaborators", ..], _) => {
                return self.on_issues(request, &parts, number);
            }
            _ => return self.on_checks(request, &parts),
        };

        found.map_or(refusal(404, "Not Found"), |it| Reply::json(200, it))
    }

    fn on_pulls(&mut self, request: &Request) -> Reply {
        if request.method == "POST" {
            return self.open(&request.json());
        }

        let wanted = |pull: &Value| {
            request
                .parameter("head")
                .is_none_or(|head| pull["head"]["label"] == head)
                && request
                    .parameter("base")
                    .is_none_or(|base| pull["base"]["ref"] == base)
                && has_state(request, pull)
        };
        let pulls = (0..self.pulls.len())
            .rev()
            .filter(|&at| wanted(&self.pulls[at]));
        self.page(request, pulls.map(|at| self.pull(at)).collect())
    }

    fn on_a_pull(&mut self, request: &Request, at: usize, rest: &[&str]) -> Reply {
        let wanted = request.json();
        let pull = &mut self.pulls[at];
        let number = pull["number"].as_u64().unwrap();
        let each = |list: &str, field: &str| -> Value {
            wanted[list]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| json!({ field: it }))
                .collect()
        };

        match (&*request.method, rest) {
            ("GET", []) => Reply::json(200, self.pull_with_its_standing(at)),
            ("PATCH", []) => {
                for (name, value) in wanted.as_object().unwrap() {
                    let field = if name == "base" {
                        &mut pull["base"]["ref"]
                    } else {
                        &mut pull[name]
                    };
                    *field = value.clone();
                }
                self.touch(number);

                Reply::json(200, self.pull(at))
            }
            ("POST", ["labels"]) => {
                pull["labels"] = each("labels", "name");
                Reply::json(200, pull["labels"].clone())
            }
            ("POST", ["requested_reviewers"]) => {
                pull["requested_reviewers"] = each("reviewers", "login");
                Reply::json(201, self.pull(at))
            }
            ("PUT", ["merge"]) => self.ask_to_merge(at, &wanted),
            ("PUT", ["merge-async"]) => {
                self.events.push((number, "added_to_merge_queue"));
                Reply::json(
                    202,
                    json!({ "status": "pending", "details": { "message": "Accepted", "uuid": "1" } }),
                )
            }
            ("GET", ["merge-async", _]) => Reply::json(
                200,
                json!({ "status": "enqueued", "details": { "message": "Enqueued" } }),
            ),
            ("GET", ["timeline"]) => {
                let events = self.events.iter().filter(|(of, _)| *of == number);
                self.page(
                    request,
                    events.map(|(_, event)| json!({ "event": event })).collect(),
                )
            }
            _ => refusal(404, "Not Found"),
        }
    }

    fn on_checks(&mut self, request: &Request, parts: &[&str]) -> Reply {
        let listed = |key: &str, all: Vec<Value>| {
            Reply::json(200, json!({ "total_count": all.len(), key: all }))
        };

        match (&*request.method, parts) {
            ("GET", ["commits", commit, "check-runs"]) => {
                listed("check_runs", self.check_runs_of(commit))
            }
            ("GET", ["commits", commit, "status"]) => listed("statuses", self.statuses_of(commit)),
            ("POST", ["statuses", commit]) => {
                self.statuses.push(((*commit).into(), request.json()));
                Reply::json(201, request.json())
            }
            ("GET", ["actions", "runs"]) => listed("workflow_runs", self.workflow_runs.clone()),
            ("GET", ["actions", "runs", _, "jobs"]) => listed("jobs", Vec::new()),
            ("GET", ["actions", "jobs", _, "logs"]) => {
                Reply::json(302, Value::Null).with("location", format!("{}/log", self.url))
            }
            _ => refusal(404, "Not Found"),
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

    /// Anyone may fetch, and only Laneway's tokens may push.
    fn serve_git(&self, request: &Request, path: &str) -> Reply {
        match request.header("authorization") {
            _ if !format!("{path}{}", request.query).contains("git-receive-pack") => {}
            "" => return refusal(401, "").with("www-authenticate", "Basic realm=\"GitHub\""),
            given if BASIC.contains(&given) => {}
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
