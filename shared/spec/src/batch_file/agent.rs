//! Reads the fields of an agent lane, and builds its task from them.

use std::collections::BTreeMap;

use std::time::Duration;

use laneway_model::if_set;
use laneway_model::lane::AgentTask;
use schemars::JsonSchema;

use super::fields::parse_timeout;
use super::lane::{LaneBuilder, resolve};
use super::mcp::Server;
use super::template::fill;
use crate::input;
use crate::yaml::{Fault, Field, Node, Text, Value, Words};

#[derive(Clone, Default, JsonSchema)]
pub struct AgentFields {
    /// In place of `run`: `claude`, `codex`, `opencode`, `copilot`, `gemini`, `qwen`, `goose`, or an agent of the fleet file.
    pub(super) agent: Option<Text>,
    /// The agent's task.
    prompt: Option<Text>,
    /// A file that holds it, relative to the batch file.
    prompt_file: Option<Text>,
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
    /// The key of the first of these fields that the lane has, other than `agent`. The error for a
    /// lane that runs no agent points at it.
    #[schemars(skip)]
    first: Option<Text>,
}

impl AgentFields {
    /// Reads the field, or returns false if it is not a field of an agent.
    pub fn read(&mut self, field: Field<'_>) -> Result<bool, Fault> {
        match &**field.key {
            "agent" => self.agent = field.text()?,
            "prompt" => self.prompt = field.text()?,
            "prompt_file" => self.prompt_file = field.text()?,
            "model" => self.model = field.text()?,
            "effort" => self.effort = field.text()?,
            "system_prompt" => self.system_prompt = field.text()?,
            "output_schema" => {
                self.output_schema = (!field.node.is_null()).then(|| field.node.clone())
            }
            "tools" => self.tools = (!field.node.is_null()).then(|| field.list()).transpose()?,
            "mcp" => {
                self.mcp = field
                    .fields()?
                    .map(Server::read)
                    .collect::<Result<_, _>>()?
            }
            "agent_args" => self.agent_args = field.words()?,
            "first_response_timeout" => self.first_response_timeout = field.parse(parse_timeout)?,
            _ => return Ok(false),
        }

        if self.prompt.is_some() && self.prompt_file.is_some() {
            return Err(field
                .key
                .span
                .fault("there is both a `prompt` and a `prompt_file`")
                .hint("keep one"));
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
            system_prompt: self
                .system_prompt
                .or_else(|| defaults.system_prompt.clone()),
            output_schema: self
                .output_schema
                .or_else(|| defaults.output_schema.clone()),
            tools: self.tools.or_else(|| defaults.tools.clone()),
            mcp: defaults.mcp.iter().cloned().chain(self.mcp).collect(),
            agent_args: self.agent_args.or_else(|| defaults.agent_args.clone()),
            first_response_timeout: self
                .first_response_timeout
                .or(defaults.first_response_timeout),
            first: self.first,
        }
    }

    pub fn names_a_file(&self) -> bool {
        self.prompt_file.is_some()
            || self
                .output_schema
                .as_ref()
                .is_some_and(|node| schema_file(node).is_some())
    }
}

fn schema_file(node: &Node) -> Option<Text> {
    let Value::Text(text) = &node.value else {
        return None;
    };
    (!text.trim_start().starts_with('{')).then(|| Text {
        span: node.span,
        text: text.clone(),
    })
}

impl<'a> LaneBuilder<'a> {
    /// The name of the lane's agent, or `None` if the lane runs a command.
    pub fn agent_name(&self) -> Result<Option<String>, Fault> {
        let fields = &self.fields.agent;
        let name = match &fields.agent {
            _ if self.fields.run.is_some() => None,
            Some(text) => {
                let word = fill(text, self.values)?;
                let checked = laneway_model::agents::check_name(&word);
                checked.map_err(|cause| text.span.fault(format!("`agent: {word}` {cause}")))?;
                Some(word)
            }
            None => self.source.default_agent().map(String::from),
        };

        if let (None, Some(key)) = (&name, &fields.first) {
            let fault = key.span.fault(format!(
                "lane `{}` has `{key}`, and runs no agent",
                self.entry
            ));
            return Err(fault.hint("give it `agent: claude` or `agent: codex`, and no `run`"));
        }
        Ok(name)
    }

    pub fn agent(&self, default: AgentTask) -> Result<AgentTask, Fault> {
        let fields = &self.fields.agent;
        let mut mcp = default.mcp;
        for (name, server) in &fields.mcp {
            mcp.insert(name.text.to_string(), server.build(self.values)?);
        }

        Ok(AgentTask {
            name: default.name,
            prompt: self.prompt(default.prompt)?,
            model: self.text(&fields.model, default.model, if_set)?,
            effort: self.text(&fields.effort, default.effort, if_set)?,
            system_prompt: self.text(&fields.system_prompt, default.system_prompt, if_set)?,
            output_schema: match &fields.output_schema {
                Some(node) => Some(self.output_schema(node)?),
                None => default.output_schema,
            },
            tools: match &fields.tools {
                Some(tools) => Some(self.fill_all(tools)?),
                None => default.tools,
            },
            mcp,
            args: match &fields.agent_args {
                Some(words) => self.agent_args(words)?,
                None => default.args,
            },
        })
    }

    /// A command ignores the value that the batch's `defaults` hold for its agents.
    pub fn first_response_timeout(
        &self,
        default: Option<Duration>,
        is_an_agent: bool,
    ) -> Option<Duration> {
        match self.fields.agent.first_response_timeout {
            Some(timeout) if is_an_agent => if_set(timeout),
            Some(_) | None => default,
        }
    }

    fn prompt(&self, default: String) -> Result<String, Fault> {
        let fields = &self.fields.agent;
        let Some(file) = &fields.prompt_file else {
            return self.text(&fields.prompt, default, |prompt| prompt);
        };

        // Without a matrix, a `${{` in the file is only text.
        let text = self.read_file(file)?;
        if self.values.is_empty() {
            Ok(text.text.to_string())
        } else {
            fill(&text, self.values)
        }
    }

    fn agent_args(&self, words: &Words) -> Result<Vec<String>, Fault> {
        match words {
            Words::List(words) => self.fill_all(words),
            Words::One(line) if line.contains(['\'', '"']) => {
                let fault = line
                    .span
                    .fault("`agent_args` is split at spaces, whatever quotes it has");
                Err(fault.hint("write a list"))
            }
            Words::One(line) => Ok(fill(line, self.values)?
                .split_whitespace()
                .map(String::from)
                .collect()),
        }
    }

    fn output_schema(&self, node: &Node) -> Result<String, Fault> {
        let schema = if let Some(file) = schema_file(node) {
            self.read_file(&file)?.text.to_string()
        } else if let Value::Text(json) = &node.value {
            json.to_string()
        } else {
            node.json("`output_schema`")?.to_string()
        };

        (self.checks.output_schema)(&schema)
            .map_err(|cause| node.span.fault(format!("the `output_schema` {cause}")))?;
        Ok(schema)
    }

    fn read_file(&self, name: &Text) -> Result<Text, Fault> {
        let path = resolve(self.folder, fill(name, self.values)?.as_ref());
        let text = input::read_text(path.as_ref())
            .map_err(|error| name.span.fault(format!("{error:#}")))?;
        Ok(Text {
            span: name.span,
            text: text.replace("\r\n", "\n").into(),
        })
    }
}
