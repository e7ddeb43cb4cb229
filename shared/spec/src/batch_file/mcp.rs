//! Reads one server of a lane's `mcp`.

use std::collections::BTreeMap;

use laneway_proto::McpServer;
use schemars::JsonSchema;

use super::template::{Values, fill};
use crate::yaml::{Fault, Field, Text, Value, Words, choose, unknown};

/// A URL, a script, a program and its arguments, or the fields of a server.
#[derive(JsonSchema)]
#[schemars(untagged, rename = "McpEntry")]
#[expect(dead_code, reason = "it only describes the schema")]
pub enum Entry {
    Short(Words),
    Long(Server),
}

#[derive(Clone, Default, JsonSchema)]
#[schemars(deny_unknown_fields, rename = "McpServer")]
pub struct Server {
    /// `stdio` or `http`. It follows from the rest.
    r#type: Option<Text>,
    /// A script, or with `args` a program; or a program and its arguments.
    command: Option<Words>,
    #[schemars(with = "Option<Words>")]
    args: Option<Vec<Text>>,
    #[schemars(with = "Option<BTreeMap<String, Text>>")]
    env: Vec<(Text, Text)>,
    url: Option<Text>,
    /// `${NAME}` stands for a variable of the lane, such as a secret.
    #[schemars(with = "Option<BTreeMap<String, Text>>")]
    headers: Vec<(Text, Text)>,
}

fn pairs(field: Field<'_>) -> Result<Vec<(Text, Text)>, Fault> {
    field
        .fields()?
        .map(|pair| {
            Ok((
                pair.key.clone(),
                pair.node.text(&format!("`{}`", pair.key))?,
            ))
        })
        .collect()
}

impl Server {
    pub fn read(entry: Field<'_>) -> Result<(Text, Self), Fault> {
        let mut server = Self::default();
        let name = entry.key;
        let fault = |words: &str| name.span.fault(format!("the MCP server `{name}` {words}"));
        if name.is_empty()
            || !name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        {
            return Err(fault("needs a name of letters, digits, `_` and `-`"));
        }

        match &entry.node.value {
            Value::Text(text) if text.starts_with("http://") || text.starts_with("https://") => {
                server.url = entry.text()?
            }
            Value::Map(_) => entry
                .fields()?
                .try_for_each(|field| server.read_field(field, name))?,
            Value::Text(_) | Value::List(_) | Value::Null => server.command = entry.words()?,
        }

        let is_empty = matches!(&server.command, Some(Words::List(words)) if words.is_empty());
        match (&server.command, &server.url) {
            (Some(_), None) if server.headers.is_empty() && !is_empty => Ok((name.clone(), server)),
            (None, Some(_)) if server.env.is_empty() && server.args.is_none() => {
                Ok((name.clone(), server))
            }
            _ => Err(fault(
                "takes a `command`, with any `args` and `env`; or else a `url`, with any `headers`",
            )),
        }
    }

    fn read_field(&mut self, field: Field<'_>, name: &Text) -> Result<(), Fault> {
        match &**field.key {
            "type" => {
                self.r#type = field.checked(|word| choose(word, &[("stdio", ()), ("http", ())]))?
            }
            "command" => self.command = field.words()?,
            "args" => self.args = Some(field.list()?),
            "env" => self.env = pairs(field)?,
            "url" => self.url = field.text()?,
            "headers" => self.headers = pairs(field)?,
            _ => {
                return Err(unknown::<Self>(
                    field.key,
                    &format!("the MCP server `{name}`"),
                ));
            }
        }
        Ok(())
    }

    pub fn build(&self, values: &Values<'_>) -> Result<McpServer, Fault> {
        let filled = |pairs: &[(Text, Text)]| {
            pairs
                .iter()
                .map(|(name, value)| Ok((name.text.to_string(), fill(value, values)?)))
                .collect::<Result<_, Fault>>()
        };

        let mut env = filled(&self.env)?;
        let mut argv = match &self.command {
            Some(Words::One(program)) if self.args.is_some() => vec![fill(program, values)?],
            Some(words) => super::script::argv(words, &[], values, &mut env)?,
            None => Vec::new(),
        };

        for word in self.args.iter().flatten() {
            argv.push(fill(word, values)?);
        }

        let url = self
            .url
            .as_ref()
            .map(|url| fill(url, values))
            .transpose()?
            .unwrap_or_default();
        Ok(McpServer {
            argv,
            env,
            url,
            headers: filled(&self.headers)?,
        })
    }
}
