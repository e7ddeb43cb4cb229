//! Prepares an agent's command line and environment.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use laneway_model::lane::{AgentTask, Lane};
use laneway_model::money::Usd;
use laneway_proto::{AcpAgent, McpServer};

use super::login::LinkedLogin;
use crate::agents::{self, Agent, Endpoint, Invocation, Turn, has_tool};
use crate::attempt::environment::{Environment, Variables};
use crate::attempt::places::Places;
use crate::attempt::services::{Services, base_url, protocol_of};
use crate::attempt::{Context, LaneGrant};
use crate::gateway::{DATABASE_TOKEN, DATABASE_URL};
use crate::isolation::{Access, Sandbox, support};
use crate::machine::find_program;

/// The broker's name among an agent's MCP servers.
pub const BROKER: &str = "database";

pub struct Launcher<'a> {
    pub agent: &'static Agent,
    pub lane: &'a Lane,
    pub task: &'a AgentTask,
    pub places: &'a Places,
    /// The agent's own folder. A login is used where it is, and never copied.
    pub home: PathBuf,
    pub login: Option<LinkedLogin>,
    /// The sandbox of the agent's own program. The lane's other commands do not see the login.
    pub sandbox: Option<Sandbox>,
    uses_own_sandbox: bool,
    files: PathBuf,
    program: PathBuf,
    endpoint: Endpoint,
    recipe: Option<AcpAgent>,
    is_capped: bool,
    servers: BTreeMap<String, McpServer>,
    /// The names of the lane's variables. `variables` has the changes for the agent alone.
    lane_variables: Vec<String>,
    variables: Variables,
}

impl<'a> Launcher<'a> {
    pub fn new(
        context: &Context,
        agent: &'static Agent,
        grant: &'a LaneGrant,
        (places, services): (&'a Places, &Services),
        environment: &Environment,
    ) -> Result<Self> {
        let parts = || {
            Some((
                grant.lane.agent()?,
                grant.briefing.as_ref()?,
                places.agent.as_ref()?,
            ))
        };
        let lane = &grant.lane;
        let (task, briefing, own) = parts().context("the grant is not whole")?;
        let lane_variables: Vec<String> = environment
            .variables
            .iter()
            .filter(|(_, value)| value.is_some())
            .map(|(name, _)| name.clone())
            .collect();
        let mut variables = removals(agent, &lane_variables);
        let mut set =
            |name: &str, value: &[u8]| _ = variables.insert(name.into(), Some(value.into()));
        let mut home = own.home.clone();

        let mut login = None;
        let endpoint = match &services.relay {
            Some((_, access)) => Endpoint::Relay {
                url: access.url.clone(),
                token: access.token.clone(),
                subscription: briefing.subscription,
            },
            None => {
                let users = agent.own_home().context("its worker has no HOME")?;
                match environment.sandbox {
                    Some(_) => {
                        login = Some(
                            LinkedLogin::new(agent, users, &home)
                                .context("cannot link the login")?,
                        )
                    }
                    None => home = users,
                }
                Endpoint::Direct {
                    url: base_url(agent, briefing),
                }
            }
        };

        // Naming the usual folder would make an agent look for some of its files elsewhere.
        if home == own.home
            || agents::variable(agent.home.0).is_some()
            || lane.work.env.contains_key("HOME")
        {
            set(agent.home.0, home.as_os_str().as_bytes());
        }

        let uses_own_sandbox =
            environment.sandbox.is_none() && can_use_own_sandbox(context, agent, task)?;
        let sandbox = environment.isolation.as_ref().map(|isolation| {
            let mut sandbox = isolation.sandbox(&places.workspace, &places.home());
            if (agent.has_a_sandbox || agent.speaks_acp()) && !has_tool(task, &["edit", "write"]) {
                sandbox.rules.retain(|(access, path)| {
                    *access != Access::Write || !path.starts_with(&places.workspace)
                });
                sandbox.add(Access::ReadOnly, [&places.workspace]);
            }
            if let Some(login) = &login {
                login.show(&mut sandbox);
            }
            sandbox
                .with(Access::Write, &own.home)
                .with(Access::Read, &own.files)
        });

        // The times in the agent's messages are read as UTC.
        set("TZ", b"UTC");
        let unproxied = ["NO_PROXY", "no_proxy"]
            .into_iter()
            .find_map(|name| environment.get(name));
        let unproxied = unproxied
            .into_iter()
            .chain(["127.0.0.1".into()])
            .collect::<Vec<_>>()
            .join(",");
        ["NO_PROXY", "no_proxy"]
            .into_iter()
            .for_each(|name| set(name, unproxied.as_bytes()));
        let mut servers = task.mcp.clone();
        if let Some(url) = environment.get(DATABASE_URL)
            && services.broker.is_some()
        {
            let headers = [(
                "Authorization".into(),
                format!("Bearer ${{{DATABASE_TOKEN}}}"),
            )]
            .into();
            servers.insert(
                BROKER.into(),
                McpServer {
                    url,
                    headers,
                    ..McpServer::default()
                },
            );
        }

        // A header may hold a secret, which must be in no file and on no command line.
        for (number, header) in (1..).zip(
            servers
                .values_mut()
                .flat_map(|server| server.headers.values_mut()),
        ) {
            let name = format!("LANEWAY_MCP_HEADER_{number}");
            set(&name, expand(header, environment).as_bytes());
            *header = name;
        }

        let protocol = protocol_of(agent, briefing);
        let recipe = agent.recipe.map(|recipe| {
            briefing.acp.clone().unwrap_or_else(|| AcpAgent {
                protocol: protocol.into(),
                ..recipe(protocol)
            })
        });
        let program = match recipe {
            Some(_) => context.binary.clone(),
            None => find_program(agent.name)
                .with_context(|| format!("its worker no longer has `{}`", agent.name))?,
        };
        Ok(Self {
            agent,
            lane,
            task,
            places,
            home,
            login,
            sandbox,
            uses_own_sandbox,
            files: own.files.clone(),
            program,
            endpoint,
            recipe,
            is_capped: briefing.capped,
            servers,
            lane_variables,
            variables,
        })
    }

    pub fn is_direct(&self) -> bool {
        matches!(self.endpoint, Endpoint::Direct { .. })
    }

    pub fn server_names(&self) -> impl Iterator<Item = &str> {
        self.servers.keys().map(String::as_str)
    }

    pub fn command(
        &self,
        session: Option<&str>,
        limit: Option<Usd>,
        is_first: bool,
    ) -> std::io::Result<(Vec<String>, Variables)> {
        let writable: Vec<PathBuf> = self
            .places
            .tmp
            .iter()
            .chain([&self.places.checkpoint])
            .cloned()
            .collect();
        let Invocation {
            args,
            env,
            default_env,
        } = (self.agent.command)(&Turn {
            lane: self.lane,
            task: self.task,
            session,
            endpoint: &self.endpoint,
            recipe: self.recipe.as_ref(),
            home: &self.home,
            is_first,
            is_capped: self.is_capped,
            servers: &self.servers,
            variables: &self.lane_variables,
            workspace: &self.places.workspace,
            writable: &writable,
            files: &self.files,
            uses_own_sandbox: self.uses_own_sandbox,
            limit,
        })?;

        let defaults = default_env
            .into_iter()
            .filter(|(name, _)| !self.lane_variables.iter().any(|own| own == name));
        let mut variables = self.variables.clone();
        variables.extend(
            defaults
                .map(|(name, value)| (name.into(), value))
                .chain(env)
                .map(|(name, value)| (name, Some(value.into()))),
        );
        Ok((
            [self.program.to_string_lossy().into_owned()]
                .into_iter()
                .chain(args)
                .collect(),
            variables,
        ))
    }
}

fn can_use_own_sandbox(context: &Context, agent: &Agent, task: &AgentTask) -> Result<bool> {
    if !agent.has_a_sandbox || support().has_namespaces() {
        return Ok(true);
    }
    ensure!(
        context.is_a_sandbox || has_tool(task, &["edit", "write"]),
        "its `tools` lack `edit`, and its worker has no user namespaces, with which `{}` would see to that; \
         remove `isolate: none`",
        agent.name
    );
    Ok(false)
}

/// Lists the variables to remove: those of the worker that would steer the agent, and those of the
/// lane that would change who pays or how.
fn removals(agent: &Agent, lane_variables: &[String]) -> Variables {
    let steers = |name: &String| agent.prefixes.iter().any(|prefix| name.starts_with(prefix));
    let inherited = std::env::vars_os()
        .filter_map(|(name, _)| name.into_string().ok())
        .filter(|name| !lane_variables.contains(name));
    let pays = |name: &&String| {
        ["_KEY", "_TOKEN", "_URL"]
            .iter()
            .any(|end| name.ends_with(end))
            || name.contains("_USE_")
            || *name == agent.home.0
    };
    inherited
        .chain(lane_variables.iter().filter(pays).cloned())
        .filter(steers)
        .map(|name| (name, None))
        .collect()
}

/// Fills in each `${NAME}`.
fn expand(text: &str, environment: &Environment) -> String {
    let mut filled = String::new();
    let mut rest = text;
    while let Some((before, (name, after))) = rest
        .split_once("${")
        .and_then(|(before, more)| Some((before, more.split_once('}')?)))
    {
        filled.extend([before, &environment.get(name).unwrap_or_default()]);
        rest = after;
    }
    filled + rest
}
