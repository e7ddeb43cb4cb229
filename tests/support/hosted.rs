//! Stand-ins for the APIs of E2B and Daytona. A sandbox is the processes that were started in it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use laneway_model::time::Wall;
use laneway_runtime::clock;
use serde_json::{Value, json};

use super::http::{self, Reply, Request};
use super::process::Process;
use super::site::Site;

pub const KEY: &str = "provider-secret";

pub struct Sandbox {
    /// The body of its creation.
    pub asked: Value,
    pub labels: Value,
    born: Wall,
    expires: Wall,
    processes: Vec<Process>,
}

#[derive(Default)]
pub struct Account {
    pub sandboxes: BTreeMap<String, Sandbox>,
    /// The most sandboxes at once, and the longest life of one.
    pub quota: Option<usize>,
    pub longest: Option<Duration>,
    /// Daytona's search is not set up.
    pub cannot_search: bool,
    made: u32,
    site: PathBuf,
}

pub struct Hosted {
    pub url: String,
    account: Arc<Mutex<Account>>,
}

impl Hosted {
    /// `kind` is `e2b` or `daytona`.
    pub fn start(kind: &str, site: &Site) -> Self {
        let account = Arc::new(Mutex::new(Account {
            site: site.root().into(),
            ..Account::default()
        }));
        let (served, timed) = (account.clone(), Arc::downgrade(&account));
        let answer = if kind == "e2b" {
            Account::as_e2b
        } else {
            Account::as_daytona
        };
        std::thread::spawn(move || {
            while let Some(account) = timed.upgrade() {
                account
                    .lock()
                    .unwrap()
                    .sandboxes
                    .retain(|_, sandbox| sandbox.expires > clock::wall());
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        Self {
            url: http::serve(move |request| answer(&mut served.lock().unwrap(), request)),
            account,
        }
    }

    pub fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock().unwrap()
    }
}

fn frame(flag: u8, body: Value) -> Vec<u8> {
    let body = body.to_string();
    [
        &[flag][..],
        &(body.len() as u32).to_be_bytes(),
        body.as_bytes(),
    ]
    .concat()
}

fn has_labels(sandbox: &Sandbox, wanted: &Value) -> bool {
    wanted
        .as_object()
        .into_iter()
        .flatten()
        .all(|(name, value)| sandbox.labels[name] == *value)
}

impl Account {
    pub fn make(&mut self, asked: Value, labels: Value, seconds: &Value) -> Option<String> {
        self.made += 1;
        let (id, born) = (format!("id{:04}", self.made), clock::wall());
        self.quota
            .is_none_or(|quota| self.sandboxes.len() < quota)
            .then_some(())?;
        self.sandboxes.insert(
            id.clone(),
            Sandbox {
                asked,
                labels,
                born,
                expires: born,
                processes: Vec::new(),
            },
        );
        self.extend(&id, seconds);
        Some(id)
    }

    fn extend(&mut self, id: &str, seconds: &Value) {
        let sandbox = self.sandboxes.get_mut(id).unwrap();
        let asked = clock::wall() + Duration::from_secs(seconds.as_u64().unwrap_or(300));
        sandbox.expires = self
            .longest
            .map_or(asked, |longest| asked.min(sandbox.born + longest));
    }

    /// Its `/tmp` is in the site.
    fn run(&mut self, id: &str, argv: Vec<&Value>, env: &Value) -> u32 {
        let mut command = Command::new(argv[0].as_str().unwrap());
        command
            .args(argv[1..].iter().map(|word| word.as_str().unwrap()))
            .env_clear();
        command.envs(
            env.as_object()
                .into_iter()
                .flatten()
                .map(|(name, value)| (name, value.as_str().unwrap())),
        );
        command
            .env("PATH", "/usr/bin:/bin")
            .env("SITE", &self.site)
            .env("HOME", &self.site)
            .env("LANEWAY_STATE_DIR", self.site.join(id));
        let processes = &mut self.sandboxes.get_mut(id).unwrap().processes;
        processes.push(Process::start(&mut command));
        processes.last().unwrap().pid()
    }

    /// Two at a time, so that every client has to page. Gives where the next page starts.
    fn page(&self, labels: &Value, from: Option<String>) -> (Vec<&String>, Option<&String>) {
        let mut found = self
            .sandboxes
            .range(from.unwrap_or_default()..)
            .filter(|(_, it)| has_labels(it, labels))
            .map(|(id, _)| id);
        (found.by_ref().take(2).collect(), found.next())
    }

    fn as_e2b(&mut self, request: &Request) -> Reply {
        let refuse = |code: u16, message: &str| {
            Reply::json(code, json!({ "code": code, "message": message }))
        };
        let view = |account: &Self, id: &str| {
            let sandbox = &account.sandboxes[id];
            json!({
                "sandboxID": id, "templateID": sandbox.asked["templateID"], "clientID": "c", "envdVersion": "0.6.7",
                "envdAccessToken": format!("token-{id}"), "state": "running", "metadata": sandbox.labels,
                "startedAt": sandbox.born.to_string(), "endAt": sandbox.expires.to_string(),
                "cpuCount": 2, "memoryMB": 512, "diskSizeMB": 1024, "pausedRetentionSeconds": 0, "expiresAt": sandbox.expires.to_string(),
            })
        };
        let (body, inside) = (request.json(), request.header("e2b-sandbox-id"));
        match (
            &*request.method,
            &Vec::from_iter(request.path.split('/').skip(1))[..],
        ) {
            ("POST", ["process.Process", "Start"]) => {
                let is_let_in = request.header("x-access-token") == format!("token-{inside}")
                    && request.header("e2b-sandbox-port") == "49983";
                if !is_let_in
                    || !self.sandboxes.contains_key(inside)
                    || request.header("content-type") != "application/connect+json"
                {
                    return refuse(401, "not let in");
                }
                assert_eq!(
                    request.header("connect-timeout-ms"),
                    "",
                    "it would end the process"
                );
                let process =
                    &serde_json::from_slice::<Value>(&request.body[5..]).unwrap()["process"];
                let argv = [&process["cmd"]]
                    .into_iter()
                    .chain(process["args"].as_array().unwrap())
                    .collect();
                let started = json!({ "event": { "start": { "pid": self.run(inside, argv, &process["envs"]) } } });
                let body = [frame(0, started), frame(2, json!({}))].concat();
                Reply {
                    status: 200,
                    headers: "content-type: application/connect+json\r\n".into(),
                    body,
                }
            }
            _ if request.header("x-api-key") != KEY => refuse(
                401,
                &format!("Invalid API key {}", request.header("x-api-key")),
            ),
            ("POST", ["v2", "sandboxes"]) if !body["templateID"].is_string() => {
                refuse(400, "templateID is required")
            }
            ("POST", ["v2", "sandboxes"]) => {
                match self.make(body.clone(), body["metadata"].clone(), &body["timeout"]) {
                    Some(id) => Reply::json(201, view(self, &id)),
                    None => refuse(
                        429,
                        "you have reached the maximum number of concurrent sandboxes",
                    ),
                }
            }
            ("GET", ["v2", "sandboxes"]) => {
                let filter = request.parameter("metadata").unwrap_or_default();
                let labels = url::form_urlencoded::parse(filter.as_bytes())
                    .map(|(name, value)| (name, Value::from(value)))
                    .collect();
                let (ids, next) = self.page(&labels, request.parameter("nextToken"));
                let reply = Reply::json(200, ids.into_iter().map(|id| view(self, id)).collect());
                next.into_iter()
                    .fold(reply, |reply, next| reply.with("x-next-token", next))
            }
            (_, ["sandboxes", id, ..]) if !self.sandboxes.contains_key(*id) => {
                refuse(404, "sandbox not found")
            }
            ("GET", ["sandboxes", id]) => Reply::json(200, view(self, id)),
            ("POST", ["sandboxes", id, "timeout"]) => {
                self.extend(id, &body["timeout"]);
                Reply::json(204, Value::Null)
            }
            ("DELETE", ["sandboxes", id]) => {
                self.sandboxes.remove(*id);
                Reply::json(204, Value::Null)
            }
            _ => refuse(400, "no such route"),
        }
    }

    fn as_daytona(&mut self, request: &Request) -> Reply {
        let refuse = |status: u16, code: &str| {
            Reply::json(
                status,
                json!({ "code": code, "message": "refused", "source": "api" }),
            )
        };
        let policy = |sandbox: &Sandbox| json!({ "timeout_at": sandbox.expires.to_string(), "on_timeout": "delete", "wake_on_request": false });
        let view = |account: &Self, id: &str, status: &str| {
            let sandbox = &account.sandboxes[id];
            json!({
                "id": id, "name": sandbox.asked["name"].as_str().unwrap_or(id), "class": "linux", "status": status, "labels": sandbox.labels,
                "cpu": 1, "cores_max": 1, "memory_mib": 1024, "disk_mib": 1024, "region_id": "r", "port_map": [], "wait_cap_seconds": 3,
                "toolbox_proxy_url": format!("http://{}/toolbox", request.header("host")), "lifecycle_policy": policy(sandbox),
            })
        };
        let (body, bearer) = (
            request.json(),
            request
                .header("authorization")
                .trim_start_matches("Bearer "),
        );
        match (
            &*request.method,
            &Vec::from_iter(request.path.split('/').skip(1))[..],
        ) {
            ("POST", ["toolbox", id, "processes"])
                if self.sandboxes.contains_key(*id)
                    && [KEY, &format!("token-{id}")].contains(&bearer) =>
            {
                let pid = self.run(
                    id,
                    body["argv"].as_array().unwrap().iter().collect(),
                    &body["env"],
                );
                let process = json!({
                    "id": pid.to_string(), "pid": pid, "state": "running", "kind": body["kind"], "cwd": "/", "createdAt": clock::wall().to_string(),
                    "stdin": body["stdin"], "keepLogs": body["keepLogs"], "truncatedHead": false,
                });
                Reply::json(201, process)
            }
            _ if bearer != KEY => refuse(401, "UNAUTHORIZED"),
            ("POST", ["sandboxes"]) => {
                match self.make(
                    body.clone(),
                    body["labels"].clone(),
                    &body["lifecycle_policy"]["timeout_seconds"],
                ) {
                    Some(id) => {
                        let mut made = view(self, &id, "booting");
                        made["access_token"] = format!("token-{id}").into();
                        Reply::json(201, made)
                    }
                    None => refuse(429, "LIMIT_EXCEEDED"),
                }
            }
            ("GET", ["sandboxes", "search"]) if self.cannot_search => {
                refuse(501, "SEARCH_NOT_CONFIGURED")
            }
            ("GET", ["sandboxes", "search"] | ["sandboxes"]) => {
                let labels = request
                    .parameter("labels")
                    .map_or(Value::Null, |labels| serde_json::from_str(&labels).unwrap());
                let (ids, next) = self.page(&labels, request.parameter("cursor"));
                // The search lags.
                let is_found = |id: &&String| {
                    !request.path.ends_with("search")
                        || clock::wall() - self.sandboxes[*id].born > Duration::from_millis(500)
                };
                let found: Vec<_> = ids
                    .into_iter()
                    .filter(is_found)
                    .map(|id| view(self, id, "running"))
                    .collect();
                Reply::json(
                    200,
                    json!({ "total": found.len(), "total_relation": "eq", "sandboxes": found, "next_cursor": next }),
                )
            }
            ("GET", ["sandboxes", "batch-wait"]) => {
                let ids = request.parameter("ids").unwrap_or_default();
                let there = ids.split(',').filter(|id| self.sandboxes.contains_key(*id));
                Reply::json(
                    200,
                    json!({ "sandboxes": Value::from_iter(there.map(|id| view(self, id, "running"))) }),
                )
            }
            (_, ["sandboxes", id, ..]) if !self.sandboxes.contains_key(*id) => {
                refuse(404, "NOT_FOUND")
            }
            ("GET", ["sandboxes", id]) => Reply::json(200, view(self, id, "running")),
            ("PATCH", ["sandboxes", id, "lifecycle-policy"]) => {
                self.extend(id, &body["timeout_seconds"]);
                Reply::json(
                    200,
                    json!({ "id": id, "lifecycle_policy": policy(&self.sandboxes[*id]) }),
                )
            }
            ("DELETE", ["sandboxes", id]) => {
                let last = view(self, id, "deleting");
                self.sandboxes.remove(*id);
                Reply::json(200, last)
            }
            _ => refuse(400, "BAD_REQUEST"),
        }
    }
}
