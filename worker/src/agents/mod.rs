//! The coding agents. Each agent has one adapter, which says how to start it and how to read what
//! it prints. `acp` is the adapter of all but two. To add an agent, write its recipe there, and list it in [`ALL`] and in the model's `agents.rs`.

mod acp;
mod claude;
mod codex;
mod lines;
mod narrator;
mod reading;
#[cfg(test)]
mod tests;
mod wording;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use acp::{CLIENT as ACP_CLIENT, run_client as run_acp_client};
use laneway_model::credentials::is_named_like_a_credential;
use laneway_model::lane::{AgentTask, Evidence, Lane};
use laneway_model::money::Usd;
use laneway_model::time::Wall;
use laneway_proto::{AcpAgent, AgentSpec, LaneSpec, McpServer, Offer, Protocol};
use laneway_runtime::clock;
use laneway_runtime::token::Secret;
pub(crate) use lines::{Lines, parse};
pub use narrator::Narrator;
pub(crate) use reading::{AgentEvent, AgentPhase, Class, Reader, Reading};
use serde_json::Value;

use crate::machine::find_program;

pub static ALL: [&Agent; 7] = [
    &claude::CLAUDE,
    &codex::CODEX,
    &acp::OPENCODE,
    &acp::COPILOT,
    &acp::GEMINI,
    &acp::QWEN,
    &acp::GOOSE,
];
/// The relay puts this word in the error by which it stops an agent.
pub(crate) const BUDGET_MARKER: &str = "lane_budget_exhausted";

pub struct Agent {
    /// The agent's name, which is also the name of its program.
    pub name: &'static str,
    pub package: &'static str,
    /// The release whose output the adapter was written from.
    pub known_version: &'static str,
    pub how_to_log_in: &'static str,
    /// The variables that may hold an API key. `login_variable` may hold a subscription's token.
    pub key_variables: &'static [&'static str],
    pub(crate) login_variable: Option<&'static str>,
    /// Variables with these prefixes steer the agent, so it inherits none of them.
    pub(crate) prefixes: &'static [&'static str],
    /// Its usual protocol. With that one, `url_variable` can name another endpoint than the vendor's.
    pub(crate) protocol: Protocol,
    pub(crate) subscription_url: Option<&'static str>,
    /// The hosts that it needs when it runs on its own login, and so has no relay.
    pub(crate) login_hosts: &'static [&'static str],
    pub(crate) url_variable: &'static str,
    /// The variable that names the agent's own folder, and that folder's usual place below `HOME`.
    pub(crate) home: (&'static str, &'static str),
    /// The login file in the agent's own folder.
    pub(crate) login_file: &'static str,
    pub(crate) transcripts: &'static str,
    /// The user's settings in that folder, which an isolated agent may read.
    pub(crate) settings: &'static [&'static str],
    /// The one among the settings that may hold credentials, as for an MCP server.
    pub(crate) settings_file: &'static str,
    /// True if the agent can be told the most that it may spend.
    pub(crate) takes_a_limit: bool,
    /// True if the agent runs its commands in a sandbox of its own, which is also all that keeps it
    /// from editing.
    pub(crate) has_a_sandbox: bool,
    /// For an agent that speaks the Agent Client Protocol: how it is started.
    pub(crate) recipe: Option<fn(Protocol) -> AcpAgent>,
    pub(crate) read_login: fn(&Value, Wall) -> Option<Login>,
    /// Refuses what this agent cannot do.
    pub check: fn(&LaneSpec, &AgentSpec) -> Result<(), String>,
    pub(crate) command: fn(&Turn<'_>) -> std::io::Result<Invocation>,
    pub(crate) reader: fn() -> Box<dyn Reader>,
}

/// What an agent's login file holds.
pub(crate) enum Login {
    Subscription { needs_refresh: bool },
    Key(Secret),
}

/// One run of an agent's program. The prompt is its standard input.
pub(crate) struct Turn<'a> {
    pub lane: &'a Lane,
    pub task: &'a AgentTask,
    /// The conversation to go on with.
    pub session: Option<&'a str>,
    pub endpoint: &'a Endpoint,
    pub recipe: Option<&'a AcpAgent>,
    /// The agent's own folder. In an attempt's first turn, no agent has run there yet.
    pub home: &'a Path,
    pub is_first: bool,
    /// True if a cap lies above the lane, so that the agent may use no tool that runs at the
    /// vendor.
    pub is_capped: bool,
    /// The value of each header is the name of the variable that holds it.
    pub servers: &'a BTreeMap<String, McpServer>,
    /// The names of the lane's own variables, which its MCP servers get too.
    pub variables: &'a [String],
    pub workspace: &'a Path,
    /// Further folders that the agent may write. The first is for temporary files.
    pub writable: &'a [PathBuf],
    /// The folder for the files that the command line names.
    pub files: &'a Path,
    /// False if the lane is isolated, or if the machine cannot make the sandbox that the agent
    /// brings.
    pub uses_own_sandbox: bool,
    /// The most that the agent may spend, if it can keep to a limit of its own.
    pub limit: Option<Usd>,
}

pub(crate) enum Endpoint {
    Relay {
        url: String,
        token: String,
        subscription: bool,
    },
    /// The agent calls the vendor with its own login, which it keeps and refreshes itself.
    Direct { url: Option<String> },
}

#[derive(Default)]
pub(crate) struct Invocation {
    /// The arguments after the program's name.
    pub args: Vec<String>,
    /// These overrule the lane's own variables, which in turn overrule `default_env`.
    pub env: Vec<(String, String)>,
    pub default_env: Vec<(&'static str, String)>,
}

pub fn find(name: &str) -> Option<&'static Agent> {
    ALL.into_iter().find(|agent| agent.name == name)
}

/// A name that is not built in is taken for an agent of the fleet file.
pub fn find_any(name: &str) -> &'static Agent {
    find(name).unwrap_or(&acp::ANY)
}

/// Returns the variables that may hold an agent's key or token. No lane inherits them.
pub(crate) fn key_variables() -> impl Iterator<Item = &'static str> {
    ALL.into_iter().flat_map(|agent| {
        agent
            .key_variables
            .iter()
            .copied()
            .chain(agent.login_variable)
    })
}

pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())
}

/// Lists the agents, and git, as far as this process has them on its `PATH`.
pub fn offers() -> Vec<Offer> {
    let agents = ALL
        .into_iter()
        .filter(|agent| find_program(agent.name).is_some())
        .map(|agent| Offer {
            program: agent.name.into(),
            login: agent.own_token().is_some()
                || matches!(agent.login(), Some(Login::Subscription { .. })),
            key: agent.own_key().is_some(),
            ..Offer::default()
        });
    let git = find_program("git").map(|_| Offer {
        program: "git".into(),
        queues: true,
        reviews: true,
        ..Offer::default()
    });
    let any = Offer {
        program: acp::ANY.name.into(),
        ..Offer::default()
    };
    agents.chain(git).chain([any]).collect()
}

/// True if `tools` has one of these words, in any letter case. With no list, an agent has every
/// tool but `web`.
pub(crate) fn has_tool(task: &AgentTask, words: &[&str]) -> bool {
    let is_one = |name: &String| words.iter().any(|word| name.eq_ignore_ascii_case(word));
    task.tools
        .as_ref()
        .map_or(!words.contains(&"web"), |tools| tools.iter().any(is_one))
}

/// Returns the MCP servers that the lane's `evidence` names.
pub(crate) fn required_servers(lane: &Lane) -> impl Iterator<Item = &str> {
    lane.work
        .evidence
        .iter()
        .filter_map(|evidence| match evidence {
            Evidence::Mcp(server) => Some(server.as_str()),
            Evidence::Sql => None,
        })
}

impl Agent {
    pub fn speaks_acp(&self) -> bool {
        self.recipe.is_some()
    }

    /// Returns the user's own folder for this agent, which has the login.
    pub(crate) fn own_home(&self) -> Option<PathBuf> {
        let named = variable(self.home.0).and_then(|folder| std::path::absolute(folder).ok());
        named.or_else(|| Some(std::env::home_dir()?.join(self.home.1)))
    }

    pub(crate) fn login(&self) -> Option<Login> {
        let stored = std::fs::read(self.own_home()?.join(self.login_file)).ok()?;
        // A file that is being rewritten is still a login, and its lanes must not fall to a key
        // that costs money.
        let Ok(stored) = serde_json::from_slice(&stored) else {
            return Some(Login::Subscription {
                needs_refresh: true,
            });
        };
        (self.read_login)(&stored, clock::wall())
    }

    /// Returns the tokens in the agent's login file.
    pub(crate) fn login_tokens(&self) -> Vec<String> {
        fn collect(value: &Value, found: &mut Vec<String>) {
            for (name, value) in value.as_object().into_iter().flatten() {
                let is_one = |text: &&str| is_named_like_a_credential(name) && text.len() >= 8;
                found.extend(value.as_str().filter(is_one).map(String::from));
                collect(value, found);
            }
        }
        let stored = self
            .own_home()
            .and_then(|home| std::fs::read(home.join(self.login_file)).ok());
        let mut found = Vec::new();
        collect(
            &stored
                .and_then(|stored| serde_json::from_slice(&stored).ok())
                .unwrap_or_default(),
            &mut found,
        );
        found
    }

    /// Returns what looks like a credential in the user's settings, which an isolated agent reads.
    pub(crate) fn credentials_in_settings(&self) -> Vec<String> {
        let stored = self
            .own_home()
            .and_then(|home| std::fs::read(home.join(self.settings_file)).ok());
        let text = stored.and_then(|bytes| laneway_runtime::encoding::decode(bytes).ok());
        crate::credentials::in_settings(&text.unwrap_or_default())
    }

    pub(crate) fn own_token(&self) -> Option<Secret> {
        self.login_variable
            .and_then(variable)
            .map(|token| Secret::new(&token))
    }

    pub(crate) fn own_key(&self) -> Option<Secret> {
        let stored = || {
            if let Some(Login::Key(key)) = self.login() {
                Some(key)
            } else {
                None
            }
        };
        self.key_variables
            .iter()
            .copied()
            .find_map(variable)
            .map(|key| Secret::new(&key))
            .or_else(stored)
    }
}
