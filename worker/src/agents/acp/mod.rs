//! The adapter for every agent that speaks the Agent Client Protocol.
//!
//! The lane's process is this binary as a client of that protocol. It starts the agent, and prints what the
//! agent does as a stream of events. So the agent's faults stay within its lane.

mod client;
mod events;
mod recipes;
mod transcript;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use laneway_model::agents::{ANY_ACP_AGENT, PLACEHOLDERS};
use laneway_model::lane::{AgentTask, Lane};
use laneway_proto::{AcpAgent, Protocol};
use serde::{Deserialize, Serialize};

use super::{Agent, Endpoint, Invocation, Turn, has_tool, required_servers};
use crate::gateway::protocol;

pub use client::{CLIENT, run_client};
pub use recipes::{COPILOT, GEMINI, GOOSE, OPENCODE, QWEN};

/// The kinds of tool that the protocol knows, by the word for them in `tools`.
const KINDS: [(&str, &[&str]); 4] = [
    ("read", &["read", "search"]),
    ("edit", &["edit", "delete", "move"]),
    ("shell", &["execute"]),
    ("web", &["fetch"]),
];

/// An agent of the fleet file, which says how it is started.
pub static ANY: Agent = TEMPLATE;

const TEMPLATE: Agent = Agent {
    name: ANY_ACP_AGENT,
    package: "",
    known_version: "",
    how_to_log_in: "",
    key_variables: &["OPENAI_API_KEY"],
    login_variable: None,
    prefixes: &["ANTHROPIC_", "OPENAI_", "GEMINI_"],
    protocol: Protocol::Chat,
    subscription_url: None,
    login_hosts: &[],
    url_variable: "OPENAI_BASE_URL",
    home: ("LANEWAY_AGENT_HOME", ".laneway-agent"),
    login_file: "",
    transcripts: "laneway",
    settings: &[],
    settings_file: "",
    takes_a_limit: false,
    has_a_sandbox: false,
    recipe: Some(|_| AcpAgent::default()),
    read_login: |_, _| None,
    check: |lane, spec| check(&lane.clone().into(), &spec.clone().into()),
    command,
    reader: || Box::<events::Stream>::default(),
};

/// What the worker tells the client, in a file. The prompt is the client's standard input.
#[derive(Serialize, Deserialize)]
struct Order {
    argv: Vec<String>,
    workspace: PathBuf,
    /// The conversation's id, and its transcript.
    session: String,
    transcript: PathBuf,
    /// It goes before the first prompt of the conversation.
    preamble: String,
    denied_kinds: Vec<String>,
    servers: BTreeMap<String, Server>,
}

#[derive(Serialize, Deserialize)]
struct Server {
    argv: Vec<String>,
    env: BTreeMap<String, String>,
    url: String,
    /// The values are the names of variables.
    headers: BTreeMap<String, String>,
}

fn check(lane: &Lane, task: &AgentTask) -> Result<(), String> {
    let is_unknown = |name: &&String| {
        !KINDS
            .iter()
            .any(|(word, _)| name.eq_ignore_ascii_case(word))
    };
    if let Some(name) = task.tools.iter().flatten().find(is_unknown) {
        return Err(format!(
            "has the tool `{name}`, and `{}` knows only read, edit, shell and web",
            task.name
        ));
    }

    required_servers(lane).next().map_or(Ok(()), |server| {
        Err(format!(
            "has the evidence `mcp:{server}`, and `{}` does not tell which servers it has reached",
            task.name
        ))
    })
}

fn preamble(task: &AgentTask) -> String {
    let schema = task.output_schema.as_ref().map(|schema| {
        format!("Your last message must be nothing but JSON that fits this schema:\n\n{schema}")
    });
    String::from_iter(
        task.system_prompt
            .clone()
            .into_iter()
            .chain(schema)
            .map(|part| part + "\n\n"),
    )
}

fn command(turn: &Turn<'_>) -> io::Result<Invocation> {
    let (Endpoint::Relay { url, token, .. }, Some(recipe)) = (turn.endpoint, turn.recipe) else {
        return Err(io::Error::other(
            "its account has no key, and this agent runs only through the relay",
        ));
    };
    let task = turn.task;
    let model = task
        .model
        .as_deref()
        .unwrap_or(protocol::of(recipe.protocol()).defaults().1);
    let home = turn.home.to_string_lossy();
    let values = Vec::from_iter(PLACEHOLDERS.into_iter().zip([&**url, token, model, &home]));
    let fill = |text: &String| {
        values.iter().fold(text.clone(), |text, (name, value)| {
            text.replace(&format!("${{{{ {name} }}}}"), value)
                .replace(&format!("${{{{{name}}}}}"), value)
        })
    };

    // The agent may write its home, so what is there could lead anywhere once it has run.
    for (path, text) in recipe.files.iter().filter(|_| turn.is_first) {
        let path = turn.home.join(path);
        std::fs::create_dir_all(path.parent().unwrap_or(turn.home))?;
        std::fs::write(path, fill(text))?;
    }

    let session = turn
        .session
        .map_or_else(laneway_runtime::system::random_uid, String::from);
    let denied = KINDS.iter().filter(|(word, _)| !has_tool(task, &[word]));
    let mut order = Order {
        argv: recipe
            .argv
            .iter()
            .map(fill)
            .chain(task.args.iter().cloned())
            .collect(),
        workspace: turn.workspace.into(),
        transcript: Path::new(turn.home)
            .join(TEMPLATE.transcripts)
            .join(format!("{session}.jsonl")),
        session,
        preamble: preamble(task),
        denied_kinds: denied
            .flat_map(|(_, kinds)| kinds.iter().map(|kind| (*kind).into()))
            .collect(),
        servers: turn
            .servers
            .iter()
            .map(|(name, it)| {
                (
                    name.clone(),
                    Server {
                        argv: it.argv.clone(),
                        env: it.env.clone(),
                        url: it.url.clone(),
                        headers: it.headers.clone(),
                    },
                )
            })
            .collect(),
    };

    let is_a_program =
        |_: &String, server: &mut Server| task.name == COPILOT.name && !server.argv.is_empty();
    let apart = BTreeMap::from_iter(order.servers.extract_if(.., is_a_program));
    if !apart.is_empty() {
        let file = turn.files.join("mcp.json");
        std::fs::write(&file, recipes::copilots_servers(&apart))?;
        order.argv.extend([
            "--additional-mcp-config".into(),
            format!("@{}", file.display()),
        ]);
    }

    let file = turn.files.join("order.json");
    std::fs::write(&file, serde_json::to_vec(&order)?)?;

    Ok(Invocation {
        args: vec![CLIENT.into(), file.to_string_lossy().into()],
        env: recipe
            .env
            .iter()
            .map(|(name, value)| (name.clone(), fill(value)))
            .collect(),
        default_env: vec![
            ("DO_NOT_TRACK", "1".into()),
            ("METADATA_SERVER_DETECTION", "none".into()),
        ],
    })
}
