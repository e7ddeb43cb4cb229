//! `laneway mcp` offers commands as tools, to a person's own agent.
//!
//! Each call runs this program again with the same flags and environment, so a tool can do exactly what
//! the person's token can.

use std::process::Stdio;

use anyhow::{Result, ensure};
use clap::{Arg, ArgAction};
use laneway_model::credentials::Role;
use laneway_runtime::mcp;
use laneway_runtime::token::token_from_env;
use serde_json::{Map, Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::global::Global;
use crate::out::say;

/// The commands that change nothing, and those that do. A tool has its command's name, with `_` for a space.
const READS: [&str; 7] = ["inbox", "batches", "status", "why", "logs", "diff", "queue"];
const CHANGES: [&str; 11] = [
    "tell",
    "approve",
    "retry",
    "dismiss",
    "cancel",
    "pause",
    "resume",
    "set",
    "checkout",
    "delete",
    "cache clear",
];
/// A call must end by itself.
const LEFT_OUT: [&str; 2] = ["help", "follow"];
/// Of a longer answer, the middle is left out.
const ANSWER_BYTES: usize = 60_000;

#[derive(clap::Args)]
pub struct Args {
    /// Offer only the tools that change nothing
    #[arg(long)]
    read_only: bool,
}

struct Tool {
    words: &'static str,
    command: clap::Command,
}

impl Tool {
    fn new(root: &clap::Command, words: &'static str) -> Self {
        let command = words
            .split(' ')
            .try_fold(root, |command, word| command.find_subcommand(word));
        Self {
            words,
            command: command.expect("it is a command").clone(),
        }
    }

    fn name(&self) -> String {
        self.words.replace(' ', "_")
    }

    fn parameters(&self) -> impl Iterator<Item = &Arg> {
        self.command
            .get_arguments()
            .filter(|arg| !LEFT_OUT.contains(&arg.get_id().as_str()))
    }

    fn describe(&self) -> Value {
        let property = |arg: &Arg| {
            let help = arg.get_help().map(ToString::to_string).unwrap_or_default();
            let mut schema = match arg.get_action() {
                ArgAction::SetTrue => json!({ "type": "boolean" }),
                ArgAction::Append => json!({ "type": "array", "items": { "type": "string" } }),
                _ => json!({ "type": "string" }),
            };
            schema["description"] = help.into();
            (arg.get_id().to_string(), schema)
        };
        let required = self.parameters().filter(|arg| arg.is_required_set());

        json!({
            "name": self.name(),
            "description": self.command.get_about().map(ToString::to_string),
            "inputSchema": {
                "type": "object",
                "properties": self.parameters().map(property).collect::<Map<_, _>>(),
                "required": required.map(|arg| arg.get_id().as_str()).collect::<Value>(),
            },
            "annotations": { "readOnlyHint": READS.contains(&self.words) },
        })
    }

    /// Values never pass for flags: each follows its own flag's `=`, or a `--`.
    fn command_line(&self, arguments: &Value) -> Result<Vec<String>, String> {
        let is_known = |name: &&String| self.parameters().any(|arg| arg.get_id() == name.as_str());
        if let Some(name) = arguments
            .as_object()
            .into_iter()
            .flat_map(Map::keys)
            .find(|name| !is_known(name))
        {
            return Err(format!("`{}` has no parameter `{name}`", self.name()));
        }

        let mut flags = Vec::from_iter(self.words.split(' ').map(String::from));
        let mut positionals = vec!["--".to_owned()];
        let mut missing = None;
        for arg in self.parameters() {
            let given = &arguments[arg.get_id().as_str()];
            let values = given
                .as_array()
                .map_or(std::slice::from_ref(given), Vec::as_slice);
            for value in values {
                let text = value
                    .as_str()
                    .map_or_else(|| value.to_string(), String::from);
                match (arg.get_long(), value, missing) {
                    (None, Value::Null, _) => missing = missing.or(Some(arg.get_id())),
                    (None, _, Some(earlier)) => {
                        return Err(format!("`{}` needs `{earlier}`", arg.get_id()));
                    }
                    (None, _, None) => positionals.push(text),
                    (Some(_), Value::Null | Value::Bool(false), _) => {}
                    (Some(flag), Value::Bool(true), _) => flags.push(format!("--{flag}")),
                    (Some(flag), _, _) => flags.push(format!("--{flag}={text}")),
                }
            }
        }
        Ok([flags, positionals].concat())
    }

    async fn call(&self, arguments: Value, global: &Global) -> Result<String, String> {
        let cannot = |error| format!("cannot run laneway: {error}");
        let output = tokio::process::Command::new(std::env::current_exe().map_err(cannot)?)
            .args(global.flags())
            .args(self.command_line(&arguments)?)
            .env("NO_COLOR", "1")
            .stdin(Stdio::null())
            .output()
            .await
            .map_err(cannot)?;

        let text = shortened(&String::from_utf8_lossy(
            &[output.stdout, output.stderr].concat(),
        ));
        if output.status.success() {
            Ok(text)
        } else {
            Err(text)
        }
    }
}

fn shortened(text: &str) -> String {
    let left_out = text.len().saturating_sub(ANSWER_BYTES);
    if left_out == 0 {
        return text.into();
    }
    let [start, end] = [0, left_out].map(|more| text.floor_char_boundary(ANSWER_BYTES / 2 + more));
    format!(
        "{}\n[{} bytes are left out here]\n{}",
        &text[..start],
        end - start,
        &text[end..]
    )
}

pub async fn mcp(Args { read_only }: Args, global: &Global) -> Result<()> {
    for role in [Role::Admin, Role::Viewer] {
        ensure!(
            global.names_a_coordinator() || token_from_env(role)?.is_none(),
            "{} is set, but the state folder's own socket asks for no token and allows everything; name the coordinator with --coordinator, or unset the token",
            role.variable()
        );
    }

    let root = crate::help::command();
    let offered = READS
        .into_iter()
        .chain(CHANGES.into_iter().filter(|_| !read_only));
    let tools = Vec::from_iter(offered.map(|words| Tool::new(&root, words)));
    let call = async |name: String, arguments| {
        let tool = tools.iter().find(|tool| tool.name() == name);
        tool.expect("only a listed tool is called")
            .call(arguments, global)
            .await
    };

    let mut lines = BufReader::new(tokio::io::stdin()).split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        let answer = match serde_json::from_slice(&line) {
            Ok(message) => {
                mcp::answer(&message, tools.iter().map(Tool::describe).collect(), &call).await
            }
            Err(_) if line.trim_ascii().is_empty() => None,
            Err(cause) => Some(mcp::parse_error(&cause)),
        };
        answer.into_iter().for_each(|answer| say!("{answer}"));
    }
    Ok(())
}
