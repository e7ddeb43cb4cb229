//! The adapter for Claude Code: its command line, and how to read its stream.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use laneway_model::lane::AgentTask;
use laneway_model::money::Usd;
use laneway_model::text::{clip, count};
use laneway_model::time::Wall;
use laneway_proto::{McpServer, Tokens};
use serde_json::{Map, Value, json};

use super::reading::{content, epoch, items, number, text};
use super::wording::{self, Limit};
use super::{
    Agent, AgentEvent, AgentPhase, BUDGET_MARKER, Class, Endpoint, Invocation, Login, Reader,
    Reading, Turn, required_servers,
};

pub static CLAUDE: Agent = Agent {
    name: "claude",
    package: "@anthropic-ai/claude-code",
    known_version: "2.1.358",
    how_to_log_in: "claude auth login",
    key_variables: &["ANTHROPIC_API_KEY"],
    login_variable: Some("CLAUDE_CODE_OAUTH_TOKEN"),
    prefixes: &["ANTHROPIC_", "CLAUDE"],
    protocol: laneway_proto::Protocol::Anthropic,
    subscription_url: None,
    login_hosts: &["api.anthropic.com:443", "platform.claude.com:443"],
    url_variable: "ANTHROPIC_BASE_URL",
    home: ("CLAUDE_CONFIG_DIR", ".claude"),
    login_file: ".credentials.json",
    transcripts: "projects",
    settings: &[
        "settings.json",
        "CLAUDE.md",
        "agents",
        "commands",
        "hooks",
        "output-styles",
        "plugins",
        "rules",
        "skills",
    ],
    settings_file: "settings.json",
    takes_a_limit: true,
    has_a_sandbox: false,
    recipe: None,
    read_login,
    check: |_, spec| check(&spec.clone().into()),
    command,
    reader: || Box::<Stream>::default(),
};

const BUDGET_FLAG: &str = "--max-budget-usd";
const TOOLS: [(&str, &[&str]); 4] = [
    ("read", &["Read", "Glob", "Grep"]),
    ("edit", &["Edit", "Write", "NotebookEdit"]),
    ("shell", &["Bash", "Monitor"]),
    ("web", &["WebFetch", "WebSearch"]),
];

fn read_login(stored: &Value, now: Wall) -> Option<Login> {
    let expires_ms = stored.get("claudeAiOauth")?["expiresAt"].as_i64();
    Some(Login::Subscription {
        needs_refresh: expires_ms.is_some_and(|at| at < (now + Duration::from_secs(600)).0 / 1000),
    })
}

fn check(task: &AgentTask) -> Result<(), String> {
    let is_unknown = |name: &&String| {
        !name.starts_with(char::is_uppercase)
            && !name.starts_with("mcp__")
            && !TOOLS.iter().any(|(word, _)| word == name)
    };
    let unknown = task.tools.iter().flatten().find(is_unknown);
    unknown.map_or(Ok(()), |name| {
        Err(format!(
            "has the tool `{name}`; write read, edit, shell, web, or a rule such as `Bash(git *)`"
        ))
    })
}

fn allowed_tools(turn: &Turn<'_>) -> Vec<String> {
    let usual = ["read", "edit", "shell"].map(String::from);
    let own_names = |name: &String| match TOOLS
        .iter()
        .find(|(word, _)| word.eq_ignore_ascii_case(name))
    {
        Some((_, tools)) => tools.iter().map(|tool| (*tool).into()).collect(),
        None => vec![name.clone()],
    };
    let reached = required_servers(turn.lane);
    let servers = turn
        .servers
        .keys()
        .map(String::as_str)
        .chain(reached)
        .map(|name| format!("mcp__{name}"));
    turn.task
        .tools
        .as_deref()
        .unwrap_or(&usual)
        .iter()
        .flat_map(own_names)
        .chain(servers)
        .collect()
}

fn own_budget(args: &[String]) -> Option<f64> {
    let words: Vec<&str> = args.iter().flat_map(|arg| arg.splitn(2, '=')).collect();
    words.windows(2).rfind(|pair| pair[0] == BUDGET_FLAG)?[1]
        .parse()
        .ok()
}

fn server(server: &McpServer) -> Value {
    let headers: Map<_, _> = server
        .headers
        .iter()
        .map(|(name, variable)| (name.clone(), format!("${{{variable}}}").into()))
        .collect();
    match server.argv.split_first() {
        Some((program, args)) => json!({ "command": program, "args": args, "env": server.env }),
        None => json!({ "type": "http", "url": server.url, "headers": headers }),
    }
}

fn command(turn: &Turn<'_>) -> std::io::Result<Invocation> {
    let file = |name: &str, content: &str| -> std::io::Result<String> {
        std::fs::write(turn.files.join(name), content)?;
        Ok(turn.files.join(name).to_string_lossy().into_owned())
    };

    let task = turn.task;
    let allowed = allowed_tools(turn);
    let servers: Map<_, _> = turn
        .servers
        .iter()
        .map(|(name, it)| (name.clone(), server(it)))
        .collect();

    // A tool that is offered and then denied would end the lane as an error.
    let is_allowed = |tool: &str| {
        allowed
            .iter()
            .any(|rule| rule.split('(').next() == Some(tool))
            && !(turn.is_capped && tool == "WebSearch")
    };

    let withheld: Vec<&str> = TOOLS
        .iter()
        .flat_map(|(_, tools)| tools.iter().copied())
        .filter(|tool| !is_allowed(tool))
        .collect();
    let options = [
        ("--output-format", "stream-json".into()),
        // A repository's own settings could run hooks, and send calls round the relay.
        ("--setting-sources", "user".into()),
        ("--permission-mode", "dontAsk".into()),
        ("--allowedTools", allowed.join(",")),
        ("--disallowedTools", withheld.join(",")),
        ("--model", task.model.clone().unwrap_or_default()),
        ("--effort", task.effort.clone().unwrap_or_default()),
        (
            "--json-schema",
            task.output_schema.clone().unwrap_or_default(),
        ),
        (
            "--append-system-prompt-file",
            task.system_prompt
                .as_ref()
                .map(|text| file("system", text))
                .transpose()?
                .unwrap_or_default(),
        ),
        (
            "--mcp-config",
            if servers.is_empty() {
                String::new()
            } else {
                file("mcp.json", &json!({ "mcpServers": servers }).to_string())?
            },
        ),
        ("--resume", turn.session.unwrap_or("").into()),
    ];

    // Without the project's settings, Claude Code reads CLAUDE.md only in the folders that are
    // added.
    let folders = turn
        .writable
        .iter()
        .map(PathBuf::as_path)
        .chain([turn.workspace])
        .map(|folder| ("--add-dir", folder.to_string_lossy().into_owned()));

    let options = options
        .into_iter()
        .chain(folders)
        .filter(|(_, value)| !value.is_empty());
    let mut args: Vec<String> = ["-p".into()]
        .into_iter()
        .chain(options.flat_map(|(flag, value)| [flag.into(), value]))
        .collect();
    if turn.session.is_some() {
        args.push("--allow-account-switch".into());
    }

    // Lanes run in different folders, which must not be a part of the prefix that they share.
    if turn.lane.needs.prefix.is_some() {
        args.push("--exclude-dynamic-system-prompt-sections".into());
    }

    args.extend(
        ["--verbose".into()]
            .into_iter()
            .chain(task.args.iter().cloned()),
    );
    // The last budget flag on the command line counts.
    if let Some(limit) = turn
        .limit
        .filter(|limit| own_budget(&task.args).is_none_or(|own| limit.dollars() < own))
    {
        args.extend([BUDGET_FLAG.into(), limit.dollars().to_string()]);
    }

    let mut env = match turn.endpoint {
        Endpoint::Relay {
            url,
            token,
            subscription,
        } => {
            let variable = if *subscription {
                "CLAUDE_CODE_OAUTH_TOKEN"
            } else {
                "ANTHROPIC_API_KEY"
            };
            vec![
                ("ANTHROPIC_BASE_URL", url.clone()),
                (variable, token.clone()),
            ]
        }
        Endpoint::Direct { url } => {
            Vec::from_iter(url.clone().map(|url| ("ANTHROPIC_BASE_URL", url)))
        }
    };

    // Claude Code would use `/tmp` whatever `TMPDIR` says.
    env.extend(
        turn.writable
            .first()
            .map(|tmp| ("CLAUDE_CODE_TMPDIR", tmp.to_string_lossy().into_owned())),
    );
    // A call may wait in the relay for money, and the worker keeps its own deadlines.
    let defaults = [
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        ("CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD", "1"),
        ("CLAUDE_CODE_MAX_RETRIES", "2"),
        ("API_TIMEOUT_MS", "3600000"),
    ];
    Ok(Invocation {
        args,
        env: env
            .into_iter()
            .map(|(name, value)| (name.into(), value))
            .collect(),
        default_env: defaults.map(|(name, value)| (name, value.into())).into(),
    })
}

#[derive(Default)]
struct Stream {
    /// The ids of the calls of tools that have not returned.
    open: BTreeSet<String>,
    last_message: String,
    /// The tools that the agent called, and had not been given.
    withheld: BTreeSet<String>,
    failed_servers: Vec<String>,
    /// The last error that the program wrote in the model's place.
    error: Value,
    result: Option<Value>,
}

impl Stream {
    fn system(&mut self, event: &Value, reading: &mut Reading) -> Option<AgentEvent> {
        match text(&event["subtype"]) {
            "init" => {
                let with = |status| {
                    items(&event["mcp_servers"])
                        .iter()
                        .filter(move |it| it["status"] == status)
                        .map(|it| text(&it["name"]).to_owned())
                };
                reading.servers = Some(with("connected").collect());
                self.failed_servers = with("failed").collect();
                reading.phase = self.phase();
                self.result = None;
                reading.is_billed |= event["apiKeySource"]
                    .as_str()
                    .is_some_and(|source| source != "none");
                let failed: String = self
                    .failed_servers
                    .iter()
                    .map(|name| format!("; the MCP server {name} failed"))
                    .collect();
                Some(AgentEvent::Note(format!(
                    "{}, session {}{failed}",
                    text(&event["model"]),
                    text(&event["session_id"])
                )))
            }
            "api_retry" => Some(AgentEvent::Note(format!(
                "the API answered {} ({}); asking again",
                event["error_status"],
                text(&event["error"])
            ))),
            "background_tasks_changed" => {
                reading.has_background = !items(&event["tasks"]).is_empty();
                None
            }
            _ => None,
        }
    }

    fn phase(&self) -> AgentPhase {
        if self.open.is_empty() {
            AgentPhase::Asking
        } else {
            AgentPhase::UsingTools
        }
    }

    fn assistant(&mut self, event: &Value, reading: &mut Reading) -> Vec<AgentEvent> {
        let message = &event["message"];
        let usage = &message["usage"];
        if event["is_api_error_message"] == true {
            self.error = if event["parent_tool_use_id"].is_null() {
                event.clone()
            } else {
                self.error.take()
            };
            return vec![AgentEvent::Note(content(&message["content"]))];
        }

        // Each block of a message has a line of its own, with the usage as it stood at the start.
        if std::mem::replace(&mut self.last_message, text(&message["id"]).into())
            != text(&message["id"])
        {
            let counts = [
                "input_tokens",
                "output_tokens",
                "cache_read_input_tokens",
                "cache_creation_input_tokens",
            ];
            reading.add_usage(text(&message["model"]), tokens(usage, counts));
        }

        let agent_events = items(&message["content"])
            .iter()
            .filter_map(|block| self.block(block))
            .collect();
        reading.responded = true;
        reading.phase = self.phase();
        agent_events
    }

    fn block(&mut self, block: &Value) -> Option<AgentEvent> {
        match text(&block["type"]) {
            "text" => Some(AgentEvent::Said(text(&block["text"]).into())),
            "tool_use" => {
                let tool = text(&block["name"]);
                let input = &block["input"];
                // A sub-agent waits on the model too, and its own tools have their lines.
                if !["Agent", "Task"].contains(&tool) && self.open.len() < 1000 {
                    self.open.insert(text(&block["id"]).into());
                }
                Some(AgentEvent::Called {
                    tool: tool.into(),
                    with: gist(input),
                })
            }
            "tool_result" => {
                self.open.remove(text(&block["tool_use_id"]));
                let got = content(&block["content"]);
                let failed = block["is_error"] == true;
                if failed
                    && let Some(rest) =
                        got.strip_prefix("<tool_use_error>Error: No such tool available: ")
                {
                    let tool = rest
                        .split(|c: char| !c.is_ascii_alphabetic())
                        .next()
                        .unwrap_or_default();
                    if TOOLS.iter().any(|(_, tools)| tools.contains(&tool)) {
                        self.withheld.insert(tool.into());
                    }
                }
                Some(AgentEvent::Got { text: got, failed })
            }
            _ => None,
        }
    }

    /// Sums the usage since the last result, since `total_cost_usd` would count earlier attempts
    /// again.
    fn result(&mut self, event: &Value, reading: &mut Reading) -> AgentEvent {
        let by_model = event["model_usage_since_last_result"].as_object();
        let mut total = reading.tokens.unwrap_or_default();
        let mut cost = Usd::ZERO;
        for usage in by_model.into_iter().flat_map(Map::values) {
            total = total
                + tokens(
                    usage,
                    [
                        "inputTokens",
                        "outputTokens",
                        "cacheReadInputTokens",
                        "cacheCreationInputTokens",
                    ],
                );
            cost = cost + Usd::parse_charge(&usage["costUSD"].to_string()).unwrap_or_default();
        }

        if by_model.is_some() {
            reading.tokens = Some(total);
            reading.cost = Some(reading.cost.unwrap_or_default() + cost);
        }

        reading.answer = text(&event["result"]).into();
        reading.output = event.get("structured_output").cloned();
        reading.phase = AgentPhase::Done;
        self.open.clear();
        self.result = Some(event.clone());
        let how = event["terminal_reason"]
            .as_str()
            .unwrap_or(text(&event["subtype"]));
        AgentEvent::Note(format!(
            "ended: {how}, after {}",
            count(number(&event["num_turns"]), "turn")
        ))
    }

    fn lack(&self, result: &Value) -> Option<String> {
        let call = |it: &Value| {
            format!(
                "{} `{}`",
                text(&it["tool_name"]),
                clip(&gist(&it["tool_input"]), 100)
            )
        };
        let denied: Vec<String> = items(&result["permission_denials"])
            .iter()
            .map(call)
            .chain(self.withheld.clone())
            .take(5)
            .collect();
        let denied = (!denied.is_empty()).then(|| format!("it was denied {}", denied.join(", ")));
        self.failed_servers
            .first()
            .map(|name| format!("the MCP server `{name}` never connected"))
            .or(denied)
    }

    fn failure(&self, result: &Value, words: &str, now: Wall) -> Class {
        let api_error = result["api_error"]
            .as_str()
            .unwrap_or(text(&self.error["api_error"]));
        let in_words = wording::limit(words, now);
        match (text(&self.error["error"]), api_error, in_words) {
            _ if result["subtype"] == "error_max_budget_usd" || words.contains(BUDGET_MARKER) => {
                Class::BudgetStop
            }
            (_, "usage_limit_reached", _) => {
                let info = &self.error["api_error_params"]["rate_limit_info"];
                let window = match text(&info["rateLimitType"]) {
                    "five_hour" => "five_hour",
                    "seven_day" => "seven_day",
                    other if other.starts_with("seven_day_") => "model",
                    _ => in_words.map_or("unknown", |limit| limit.window),
                };
                Class::UsageLimit(Limit {
                    window,
                    resets_at: epoch(&info["resetsAt"]).or_else(|| wording::reset(words, now)),
                })
            }
            (_, _, Some(limit)) => Class::UsageLimit(limit),
            ("billing_error", ..) => Class::OutOfCredits,
            _ if words.starts_with("API Error: 402") => Class::OutOfCredits,
            ("authentication_failed", ..) | (_, "org_disabled_credential", _) => {
                Class::BadCredential
            }
            ("rate_limit", ..) => Class::Transient { rate_limited: true },
            ("server_error", ..) | (_, "connection_failed" | "unexpected_response", _) => {
                Class::Transient {
                    rate_limited: false,
                }
            }
            _ => Class::TaskFailure,
        }
    }
}

fn gist(input: &Value) -> String {
    let field = [
        "command",
        "file_path",
        "pattern",
        "url",
        "description",
        "sql",
    ]
    .iter()
    .find_map(|field| input[field].as_str());
    field.map_or_else(|| input.to_string(), String::from)
}

fn tokens(usage: &Value, fields: [&str; 4]) -> Tokens {
    let [input, output, cache_read, cache_write] = fields.map(|field| number(&usage[field]));
    Tokens {
        input,
        output,
        cache_read,
        cache_write,
    }
}

impl Reader for Stream {
    fn event(&mut self, event: &Value, reading: &mut Reading) -> Vec<AgentEvent> {
        if reading.session.is_none() || event["subtype"] == "init" {
            reading.set_session(&event["session_id"]);
        }
        match text(&event["type"]) {
            "system" => Vec::from_iter(self.system(event, reading)),
            "assistant" => self.assistant(event, reading),
            "user" => {
                let results = items(&event["message"]["content"])
                    .iter()
                    .filter(|block| block["type"] == "tool_result");
                let agent_events = results.filter_map(|block| self.block(block)).collect();
                reading.phase = self.phase();
                agent_events
            }
            // The event's `status` does not tell of a limit, since paid overage and a plain 429 are
            // `rejected` too.
            "rate_limit_event" => {
                reading.is_billed |= event["rate_limit_info"]["isUsingOverage"] == true;
                for name in ["five_hour", "seven_day"] {
                    let window = &event["rate_limit_info"]["unifiedWindows"][name];
                    reading.set_window(
                        name,
                        window["utilization"].as_f64().map(|used| used * 100.0),
                        &window["resetsAt"],
                    );
                }
                Vec::new()
            }
            "result" => vec![self.result(event, reading)],
            _ => Vec::new(),
        }
    }

    fn conclude(&self, reading: &Reading, exit: i32, stderr: &str, now: Wall) -> (Class, String) {
        let result = match &self.result {
            _ if !reading.responded && stderr.contains("No conversation found") => {
                return (Class::ResumeFailed, stderr.into());
            }
            None if [137, 143].contains(&exit) => return (Class::Killed, String::new()),
            None => return (Class::LaunchError, stderr.into()),
            Some(result) => result,
        };

        if ["aborted_streaming", "aborted_tools"].contains(&text(&result["terminal_reason"])) {
            return (Class::Killed, String::new());
        }
        if result["is_error"] == false {
            return self
                .lack(result)
                .map_or((Class::Success, String::new()), |lack| {
                    (Class::FalseSuccess, lack)
                });
        }

        let words = text(&result["result"]);
        let others = items(&result["errors"])
            .iter()
            .chain([&result["terminal_reason"], &result["subtype"]])
            .map(text);
        (
            self.failure(result, words, now),
            [words]
                .into_iter()
                .chain(others)
                .find(|words| !words.is_empty())
                .unwrap_or("")
                .into(),
        )
    }
}
