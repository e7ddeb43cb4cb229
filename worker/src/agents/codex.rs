//! The adapter for Codex: its command line, and how to read its stream and its transcript.

use std::collections::BTreeSet;
use std::time::Duration;

use laneway_model::lane::{AgentTask, Lane};
use laneway_model::time::Wall;
use laneway_proto::McpServer;
use laneway_runtime::token::Secret;
use serde_json::{Value, json};

use super::reading::{content, items, text};
use super::wording::{self, Limit};
use super::{
    Agent, AgentEvent, AgentPhase, BUDGET_MARKER, Class, Endpoint, Invocation, Login, Reader,
    Reading, Turn, has_tool, required_servers,
};
use crate::gateway::protocol::{Protocol, Responses};

pub static CODEX: Agent = Agent {
    name: "codex",
    package: "@openai/codex",
    known_version: "0.177.3",
    how_to_log_in: "codex login",
    key_variables: &["CODEX_API_KEY", "OPENAI_API_KEY"],
    login_variable: None,
    prefixes: &["CODEX_", "OPENAI_"],
    protocol: laneway_proto::Protocol::Responses,
    subscription_url: Some("https://chatgpt.com/backend-api/codex"),
    login_hosts: &["chatgpt.com:443", "auth.openai.com:443"],
    url_variable: "OPENAI_BASE_URL",
    home: ("CODEX_HOME", ".codex"),
    login_file: "auth.json",
    transcripts: "sessions",
    settings: &[
        "config.toml",
        "AGENTS.md",
        "AGENTS.override.md",
        "prompts",
        "rules",
        "skills",
    ],
    settings_file: "config.toml",
    takes_a_limit: false,
    has_a_sandbox: true,
    recipe: None,
    read_login,
    check: |lane, spec| check(&lane.clone().into(), &spec.clone().into()),
    command,
    reader: || Box::<Stream>::default(),
};

fn read_login(stored: &Value, now: Wall) -> Option<Login> {
    let is_old = |at: Wall| now - at > Duration::from_secs(7 * 86_400);
    match stored["OPENAI_API_KEY"].as_str() {
        Some(key) if stored["tokens"].is_null() || stored["auth_mode"] == "apikey" => {
            Some(Login::Key(Secret::new(key)))
        }
        _ if stored["tokens"].is_null() => None,
        _ => Some(Login::Subscription {
            needs_refresh: Wall::parse(text(&stored["last_refresh"])).is_some_and(is_old),
        }),
    }
}

fn check(lane: &Lane, task: &AgentTask) -> Result<(), String> {
    let is_unknown = |name: &&String| {
        !["read", "edit", "write", "shell", "bash", "web"].contains(&&*name.to_lowercase())
    };
    if let Some(name) = task.tools.iter().flatten().find(is_unknown) {
        return Err(format!(
            "has the tool `{name}`, and Codex knows only read, edit, shell and web"
        ));
    }
    let hidden = required_servers(lane).find(|name| !task.mcp.contains_key(*name));
    hidden.map_or(Ok(()), |name| {
        Err(format!(
            "has the evidence `mcp:{name}`, which for Codex must be a server under `mcp`"
        ))
    })
}

/// Writes a value as the TOML that `-c` takes.
fn toml(value: &Value) -> String {
    let pair =
        |(key, value): (&String, _)| format!("{}={}", toml(&key.as_str().into()), toml(value));
    match value {
        Value::Object(fields) => format!(
            "{{{}}}",
            fields
                .iter()
                .filter(|(_, value)| !value.is_null())
                .map(pair)
                .collect::<Vec<_>>()
                .join(",")
        ),
        Value::Array(values) => format!(
            "[{}]",
            values.iter().map(toml).collect::<Vec<_>>().join(",")
        ),
        other => other.to_string().replace('\u{7f}', "\\u007f"),
    }
}

/// Codex goes on without a word when a server is dead, unless it is `required`.
fn server(server: &McpServer, variables: &[String]) -> Value {
    let mut entry = match server.argv.split_first() {
        Some((program, args)) => {
            json!({ "command": program, "args": args, "env": server.env, "env_vars": variables })
        }
        None => json!({ "url": server.url, "env_http_headers": server.headers }),
    };
    entry["required"] = true.into();
    entry["default_tools_approval_mode"] = "approve".into();
    entry
}

/// Describes the provider. It has the same name on every account, since a conversation cannot
/// change its provider.
fn provider(endpoint: &Endpoint) -> Value {
    let mut provider = match endpoint {
        Endpoint::Relay { url, .. } => {
            json!({ "base_url": format!("{url}/v1"), "env_key": "CODEX_API_KEY" })
        }
        Endpoint::Direct { url } => {
            json!({ "base_url": url.as_deref().map(|url| Responses.base(url)), "requires_openai_auth": true })
        }
    };
    provider["name"] = "relay".into();
    provider["request_max_retries"] = 1.into();
    provider["stream_max_retries"] = 1.into();
    provider
}

fn command(turn: &Turn<'_>) -> std::io::Result<Invocation> {
    let task = turn.task;
    let web = has_tool(turn.task, &["web"]);
    // The sandbox of Codex would not let it commit, unless `.git` is named as writable.
    let git = Some(turn.workspace.join(".git")).filter(|git| git.is_dir());
    let settings = [
        ("approval_policy", "never".into()),
        ("analytics.enabled", false.into()),
        ("features.plugins", false.into()),
        (
            "features.shell_tool",
            has_tool(task, &["read", "shell", "bash"]).into(),
        ),
        ("shell_environment_policy.exclude", json!(["CODEX_API_KEY"])),
        ("sandbox_workspace_write.network_access", web.into()),
        // Unlike `--add-dir`, this replaces the folders that a resumed conversation had.
        (
            "sandbox_workspace_write.writable_roots",
            turn.writable
                .iter()
                .chain(&git)
                .map(|it| it.to_string_lossy())
                .collect(),
        ),
        (
            "web_search",
            if web && !turn.is_capped {
                "live"
            } else {
                "disabled"
            }
            .into(),
        ),
        ("model_provider", "relay".into()),
        ("model_providers.relay", provider(turn.endpoint)),
        ("model_reasoning_effort", task.effort.as_deref().into()),
        (
            "developer_instructions",
            task.system_prompt.as_deref().into(),
        ),
    ];

    let settings = settings
        .into_iter()
        .filter(|(_, value): &(_, Value)| !value.is_null())
        .map(|(key, value)| (key.to_owned(), value));
    let servers = turn
        .servers
        .iter()
        .map(|(name, it)| (format!("mcp_servers.{name}"), server(it, turn.variables)));
    let mut options: Vec<_> = settings
        .chain(servers)
        .map(|(key, value)| ("-c", format!("{key}={}", toml(&value))))
        .collect();

    // Where Codex cannot make its sandbox, each command would fail, and the run would still end as
    // a success.
    let sandbox = match (turn.uses_own_sandbox, has_tool(task, &["edit", "write"])) {
        (false, _) => "danger-full-access",
        (true, false) => "read-only",
        (true, true) => "workspace-write",
    };

    options.extend([
        ("-s", sandbox.into()),
        ("-C", turn.workspace.to_string_lossy().into_owned()),
    ]);
    // The program's own default may have no known price.
    let usual_model = matches!(
        turn.endpoint,
        Endpoint::Relay {
            subscription: false,
            ..
        }
    )
    .then_some(Responses.defaults().1);
    options.extend(
        task.model
            .as_deref()
            .or(usual_model)
            .map(|model| ("-m", model.into())),
    );
    if let Some(schema) = &task.output_schema {
        std::fs::write(turn.files.join("schema.json"), schema)?;
        options.push((
            "--output-schema",
            turn.files
                .join("schema.json")
                .to_string_lossy()
                .into_owned(),
        ));
    }

    // Without the last of these flags, a dead endpoint makes Codex dial for ever.
    let mut args: Vec<String> = [
        "exec",
        "--json",
        "--skip-git-repo-check",
        "--disable",
        "unbounded_connection_retries",
    ]
    .map(String::from)
    .into();
    args.extend(
        options
            .into_iter()
            .flat_map(|(flag, value)| [flag.into(), value])
            .chain(task.args.iter().cloned()),
    );
    args.extend(
        turn.session
            .into_iter()
            .flat_map(|session| ["resume", session])
            .chain(["-"])
            .map(String::from),
    );
    let env = if let Endpoint::Relay { token, .. } = turn.endpoint {
        vec![("CODEX_API_KEY".into(), token.clone())]
    } else {
        Vec::new()
    };
    Ok(Invocation {
        args,
        env,
        ..Invocation::default()
    })
}

#[derive(Default)]
struct Stream {
    has_printed: bool,
    /// The items that have started and not completed.
    open: BTreeSet<String>,
    ending: Option<Result<(), String>>,
}

impl Stream {
    fn item(&mut self, item: &Value, is_complete: bool, reading: &mut Reading) -> Vec<AgentEvent> {
        let id = text(&item["id"]);
        let kind = text(&item["type"]);
        let failed = item["status"] == "failed";
        reading.responded |= kind != "error";
        let (tool, with, got) = match kind {
            "agent_message" if is_complete => {
                reading.answer = text(&item["text"]).into();
                return vec![AgentEvent::Said(reading.answer.clone())];
            }
            "error" => return vec![AgentEvent::Note(text(&item["message"]).into())],
            "command_execution" => (
                "shell".into(),
                text(&item["command"]).into(),
                text(&item["aggregated_output"]).into(),
            ),
            "file_change" => (
                "edit".into(),
                items(&item["changes"])
                    .iter()
                    .map(|it| text(&it["path"]))
                    .collect::<Vec<_>>()
                    .join(" "),
                String::new(),
            ),
            "mcp_tool_call" => {
                let got = content(&item["result"]["content"]) + text(&item["error"]["message"]);
                (
                    format!("{}.{}", text(&item["server"]), text(&item["tool"])),
                    item["arguments"].to_string(),
                    got,
                )
            }
            "web_search" if is_complete => {
                ("web".into(), text(&item["query"]).into(), String::new())
            }
            _ => return Vec::new(),
        };

        let is_new = if is_complete {
            !self.open.remove(id)
        } else {
            self.open.len() < 1000 && self.open.insert(id.into())
        };
        reading.phase = if self.open.is_empty() {
            AgentPhase::Asking
        } else {
            AgentPhase::UsingTools
        };
        let got = if failed && got.is_empty() {
            "failed".into()
        } else {
            got
        };
        is_new
            .then_some(AgentEvent::Called { tool, with })
            .into_iter()
            .chain(is_complete.then_some(AgentEvent::Got { text: got, failed }))
            .collect()
    }
}

/// Finds the window that is full. If both are, the later reset counts.
fn limit(reading: &Reading, words: &str, now: Wall) -> Limit {
    let full = ["five_hour", "seven_day"].into_iter().filter_map(|name| {
        Some((
            name,
            reading.windows.get(name).filter(|it| it.used >= 100_000)?,
        ))
    });
    match full.max_by_key(|(_, window)| window.resets_at) {
        Some((window, full)) => Limit {
            window,
            resets_at: Some(Wall(full.resets_at)),
        },
        None => Limit {
            window: "unknown",
            resets_at: wording::reset(words, now),
        },
    }
}

impl Reader for Stream {
    fn event(&mut self, event: &Value, reading: &mut Reading) -> Vec<AgentEvent> {
        self.has_printed = true;
        let note = match text(&event["type"]) {
            "thread.started" => {
                reading.set_session(&event["thread_id"]);
                format!("session {}", text(&event["thread_id"]))
            }
            "turn.started" => {
                reading.phase = AgentPhase::Asking;
                return Vec::new();
            }
            kind @ ("item.started" | "item.completed") => {
                return self.item(&event["item"], kind == "item.completed", reading);
            }
            "error" => text(&event["message"]).into(),
            "turn.completed" => {
                self.ending = Some(Ok(()));
                reading.phase = AgentPhase::Done;
                "ended: completed".into()
            }
            "turn.failed" => {
                self.ending = Some(Err(text(&event["error"]["message"]).into()));
                reading.phase = AgentPhase::Done;
                "ended: failed".into()
            }
            _ => return Vec::new(),
        };
        vec![AgentEvent::Note(note)]
    }

    /// The usage on the standard output of Codex counts earlier attempts again, and is missing
    /// after a failure.
    fn wants_transcript(&self) -> bool {
        true
    }

    fn record(&mut self, record: &Value, reading: &mut Reading) {
        let payload = &record["payload"];
        match (text(&record["type"]), text(&payload["type"])) {
            (_, "task_started") => {
                reading.usage.clear();
                reading.windows.clear();
                reading.is_billed = false;
            }
            ("token_usage_record", _) => {
                reading.add_usage(text(&payload["model"]), Responses.tokens(&payload["usage"]))
            }
            (_, "token_count") => {
                for window in ["primary", "secondary"].map(|which| &payload["rate_limits"][which]) {
                    let name = match window["window_minutes"].as_u64().unwrap_or(0) {
                        300 => "five_hour".into(),
                        10_080 => "seven_day".into(),
                        minutes => format!("{minutes}_minute"),
                    };
                    let has_credits = payload["rate_limits"]["credits"]["has_credits"] == true;
                    reading.is_billed |=
                        has_credits && window["used_percent"].as_f64() >= Some(100.0);
                    reading.set_window(
                        &name,
                        window["used_percent"].as_f64(),
                        &window["resets_at"],
                    );
                }
            }
            _ => {}
        }
        reading.tokens = Some(reading.tokens_so_far());
    }

    fn conclude(&self, reading: &Reading, _: i32, stderr: &str, now: Wall) -> (Class, String) {
        let words = match &self.ending {
            None if self.has_printed => return (Class::Killed, String::new()),
            None if stderr.contains("thread/resume failed") => {
                return (Class::ResumeFailed, stderr.into());
            }
            None => {
                let dead = stderr
                    .split_once("required MCP servers failed to initialize: ")
                    .and_then(|(_, rest)| rest.split_once(": "));
                let dead = dead.map(|(name, cause)| {
                    format!(
                        "the MCP server `{name}` never connected: {}",
                        cause.split([':', '\n']).next().unwrap_or("")
                    )
                });
                return (Class::LaunchError, dead.unwrap_or_else(|| stderr.into()));
            }
            Some(Ok(())) => return (Class::Success, String::new()),
            Some(Err(words)) => words,
        };

        let has = |wordings: &[&str]| {
            wordings
                .iter()
                .any(|wording| words.to_lowercase().contains(wording))
        };
        let class = if has(&[BUDGET_MARKER]) {
            Class::BudgetStop
        } else if has(&[
            "quota exceeded",
            "has reached its spend limit",
            "hit your spend cap",
            "is out of credits",
        ]) {
            Class::OutOfCredits
        } else if has(&["hit your usage limit"]) {
            Class::UsageLimit(limit(reading, words, now))
        } else if has(&[
            "unexpected status 401",
            "unexpected status 403",
            "token could not be refreshed",
            "to use codex with your chatgpt plan",
        ]) {
            Class::BadCredential
        } else if has(&["unexpected status 5"]) {
            Class::Transient {
                rate_limited: false,
            }
        } else if has(&["invalid_encrypted_content"]) {
            Class::ResumeFailed
        } else if has(&["last status: 429", "rate limit exceeded"]) {
            Class::Transient { rate_limited: true }
        } else if has(&[
            "exceeded retry limit",
            "at capacity",
            "high demand",
            "stream disconnected",
            "connection failed",
        ]) {
            Class::Transient {
                rate_limited: false,
            }
        } else {
            Class::TaskFailure
        };

        // For some failures the message is the API's whole reply.
        let reply: Value = serde_json::from_str(words).unwrap_or_default();
        (
            class,
            reply["error"]["message"].as_str().unwrap_or(words).into(),
        )
    }
}
