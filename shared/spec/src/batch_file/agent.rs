//! The fields of an agent lane, and the agent that they make.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use laneway_model::limits::PROMPT_BYTES;
use laneway_model::time::micros;
use laneway_proto::{AgentSpec, LaneSpec, McpServer, Names};
use schemars::JsonSchema;

use super::fields::parse_timeout;
use super::lane::{Maker, resolve};
use super::mcp::Server;
use super::template::{Values, fill};
use crate::yaml::{Fault, Field, Node, Text, Value, Words};
use crate::{Checks, input};

pub const TIMEOUT: Duration = Duration::from_secs(2 * 3600);
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const FIRST_RESPONSE_TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// Each of these may become one argument.
const SETTING_BYTES: usize = 100 * 1024;

#[derive(Clone, Default, JsonSchema)]
pub struct AgentFields {
    /// `claude` or `codex`, in place of `run`.
    pub agent: Option<Text>,
    /// The agent's task.
    prompt: Option<Text>,
    /// A file that holds it, relative to the batch file.
    pub prompt_file: Option<Text>,
    /// Best given as a full id.
    model: Option<Text>,
    /// How hard the model thinks, in the agent's own words: `low`, `medium`, `high`.
    effort: Option<Text>,
    /// Added to the agent's own.
    system_prompt: Option<Text>,
    /// A JSON Schema, or a file that holds one. An answer that fits it becomes the lane's `output`.
    #[schemars(with = "Option<serde_json::Value>")]
    output_schema: Option<Node>,
    /// Of `read`, `edit`, `shell` and `web`; for Claude Code also its own rules. Default: the first three.
    #[schemars(with = "Option<Words>")]
    tools: Option<Vec<Text>>,
    /// MCP servers, by name.
    #[schemars(with = "Option<BTreeMap<String, super::mcp::Entry>>")]
    mcp: Vec<(Text, Server)>,
    /// More arguments for the agent's program.
    agent_args: Option<Words>,
    /// Ends an attempt whose model has not answered within this time. Default `5m`.
    #[schemars(with = "Option<Text>")]
    first_response_timeout: Option<Duration>,
    /// The first of these fields that the lane has, other than `agent`.
    #[schemars(skip)]
    pub first: Option<Text>,
}

impl AgentFields {
    /// False if it is none of these.
    pub fn read(&mut self, field: Field<'_>) -> Result<bool, Fault> {
        match &**field.key {
            "agent" => self.agent = field.text()?,
            "prompt" => self.prompt = field.text()?,
            "prompt_file" => self.prompt_file = field.text()?,
            "model" => self.model = field.text()?,
            "effort" => self.effort = field.text()?,
            "system_prompt" => self.system_prompt = field.text()?,
            "output_schema" => self.output_schema = Some(field.node.clone()).filter(|node| !node.is_null()),
            "tools" => self.tools = (!field.node.is_null()).then(|| field.list()).transpose()?,
            "mcp" => self.mcp = field.fields()?.map(Server::read).collect::<Result<_, _>>()?,
            "agent_args" => self.agent_args = field.words()?,
            "first_response_timeout" => self.first_response_timeout = field.parse(parse_timeout)?,
            _ => return Ok(false),
        }
        if self.prompt.is_some() && self.prompt_file.is_some() {
            return Err(field.key.span.fault("there is both a `prompt` and a `prompt_file`").hint("keep one"));
        }
        if &**field.key != "agent" && !field.node.is_null() {
            self.first.get_or_insert_with(|| field.key.clone());
        }
        Ok(true)
    }

    pub fn or(self, defaults: &Self) -> Self {
        let has_a_task = self.prompt.is_some() || self.prompt_file.is_some();
        let (prompt, prompt_file) = if has_a_task {
            (self.prompt, self.prompt_file)
        } else {
            (defaults.prompt.clone(), defaults.prompt_file.clone())
        };
        Self {
            agent: self.agent.or_else(|| defaults.agent.clone()),
            prompt,
            prompt_file,
            model: self.model.or_else(|| defaults.model.clone()),
            effort: self.effort.or_else(|| defaults.effort.clone()),
            system_prompt: self.system_prompt.or_else(|| defaults.system_prompt.clone()),
            output_schema: self.output_schema.or_else(|| defaults.output_schema.clone()),
            tools: self.tools.or_else(|| defaults.tools.clone()),
            mcp: defaults.mcp.iter().cloned().chain(self.mcp).collect(),
            agent_args: self.agent_args.or_else(|| defaults.agent_args.clone()),
            first_response_timeout: self.first_response_timeout.or(defaults.first_response_timeout),
            first: self.first,
        }
    }

    pub fn names_a_file(&self) -> bool {
        self.prompt_file.is_some() || self.output_schema.as_ref().is_some_and(|node| schema_file(node).is_some())
    }
}

fn schema_file(node: &Node) -> Option<Text> {
    let Value::Text(text) = &node.value else { return None };
    (!text.trim_start().starts_with('{')).then(|| Text { span: node.span, text: text.clone() })
}

fn read_file(name: &Text, folder: &Path, values: &Values<'_>) -> Result<Text, Fault> {
    let text = input::read_text(resolve(folder, fill(name, values)?.as_ref()).as_ref());
    Ok(Text {
        span: name.span,
        text: text.map_err(|error| name.span.fault(format!("{error:#}")))?.replace("\r\n", "\n").into(),
    })
}

impl Maker<'_> {
    /// `None` for a command. What the fields leave out comes from the lane that added this one, if it ran the same agent.
    pub fn agent(&self, values: &Values<'_>) -> Result<Option<AgentSpec>, Fault> {
        let (fields, parent) = (&self.fields.agent, self.base.agent.as_deref());

        let name = match (&fields.agent, parent) {
            (Some(name), _) if self.fields.run.is_none() => {
                let word = fill(name, values)?;
                self.checks.choose_agent(&word).map_err(|cause| name.span.fault(format!("`agent: {word}` {cause}")))?
            }
            (None, Some(parent)) if self.fields.run.is_none() => &parent.name,
            _ => {
                let stray =
                    |key: &Text| key.span.fault(format!("lane `{}` has `{key}`, and runs no agent", self.entry));
                return fields.first.as_ref().map_or(Ok(None), |key| {
                    Err(stray(key).hint("give it `agent: claude` or `agent: codex`, and no `run`"))
                });
            }
        };
        let usual = AgentSpec {
            name: name.into(),
            first_response_timeout_us: micros(FIRST_RESPONSE_TIMEOUT),
            ..AgentSpec::default()
        };
        let mut spec = parent.filter(|parent| parent.name == name).cloned().unwrap_or(usual);
        let texts = [
            (&fields.prompt, &mut spec.prompt),
            (&fields.model, &mut spec.model),
            (&fields.effort, &mut spec.effort),
            (&fields.system_prompt, &mut spec.system_prompt),
        ];
        for (text, field) in texts.into_iter().filter_map(|(text, field)| Some((text.as_ref()?, field))) {
            *field = fill(text, values)?;
        }
        if let Some(file) = &fields.prompt_file {
            let text = read_file(file, self.folder, values)?;
            spec.prompt = if values.is_empty() { text.text.to_string() } else { fill(&text, values)? };
        }
        if let Some(node) = &fields.output_schema {
            spec.output_schema = self.schema(node, values)?;
        }
        let all = |texts: &[Text]| texts.iter().map(|text| fill(text, values)).collect::<Result<Vec<_>, _>>();
        spec.tools = fields.tools.as_deref().map(all).transpose()?.map(|names| Names { names }).or(spec.tools);
        spec.args = match &fields.agent_args {
            Some(Words::List(words)) => all(words)?,
            Some(Words::One(line)) if line.contains(['\'', '"']) => {
                return Err(line
                    .span
                    .fault("`agent_args` is split at spaces, whatever quotes it has")
                    .hint("write a list"));
            }
            Some(Words::One(line)) => fill(line, values)?.split_whitespace().map(String::from).collect(),
            None => spec.args,
        };
        let servers = fields.mcp.iter().map(|(name, server)| Ok((name.text.to_string(), server.make(values)?)));
        spec.mcp.extend(servers.collect::<Result<BTreeMap<String, McpServer>, Fault>>()?);
        spec.first_response_timeout_us = fields.first_response_timeout.map_or(spec.first_response_timeout_us, micros);
        Ok(Some(spec))
    }

    fn schema(&self, node: &Node, values: &Values<'_>) -> Result<String, Fault> {
        let schema = match (schema_file(node), &node.value) {
            (Some(file), _) => read_file(&file, self.folder, values)?.text.to_string(),
            (None, Value::Text(json)) => json.to_string(),
            (None, _) => node.json("`output_schema`")?.to_string(),
        };
        (self.checks.output_schema)(&schema)
            .map(|()| schema)
            .map_err(|cause| node.span.fault(format!("the `output_schema` {cause}")))
    }
}

/// What is wrong with a lane's agent and evidence, in words that follow its name.
pub fn check(lane: &LaneSpec, checks: &Checks) -> Result<(), String> {
    for evidence in &lane.evidence {
        match evidence.strip_prefix("mcp:") {
            None if evidence != "sql" => {
                return Err(format!("has the evidence `{evidence}`; write `sql` or `mcp:NAME`"));
            }
            None if lane.database.is_empty() => return Err("has the evidence `sql`, and no `database`".into()),
            Some(_) if lane.agent.is_none() => return Err(format!("has the evidence `{evidence}`, and runs no agent")),
            Some(_) | None => {}
        }
    }
    let Some(spec) = &lane.agent else { return Ok(()) };
    let longest =
        spec.args.iter().chain([&spec.system_prompt, &spec.output_schema, &spec.effort]).map(String::len).max();
    let faults = [
        (spec.prompt.trim().is_empty(), "has an agent, and no `prompt` or `prompt_file`"),
        (spec.prompt.len() > PROMPT_BYTES, "has a prompt above the limit of 4 MiB"),
        (
            longest > Some(SETTING_BYTES),
            "has a `system_prompt`, `output_schema` or argument above the limit of 100 KiB",
        ),
        (
            spec.model.len() > 200 || [&spec.model, &spec.effort].iter().any(|word| word.starts_with('-')),
            "has a `model` or `effort` that is no name",
        ),
        (
            !lane.database.is_empty() && spec.mcp.contains_key("database"),
            "has an MCP server named `database`, which is its broker's name",
        ),
    ];
    faults.iter().find(|(found, _)| *found).map_or(Ok(()), |(_, words)| Err(*words))?;
    (checks.agent)(lane)
}
