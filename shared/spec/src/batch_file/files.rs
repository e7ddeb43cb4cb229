//! A lane's `inputs`, `outputs`, `cache` and `pass_env`.

use anyhow::Result;
use laneway_model::limits::GLOBS;
use laneway_proto::Files;
use schemars::JsonSchema;

use super::batch::parse_switch;
use super::template::{Values, fill};
use crate::Checks;
use crate::yaml::{Fault, Field, Text, Words};

#[derive(Clone, Default, JsonSchema)]
pub struct FileFields {
    /// The files that it reads: globs relative to its workspace. One that starts with `!` takes away.
    #[schemars(with = "Option<Words>")]
    inputs: Option<Vec<Text>>,
    /// The files that it makes, likewise. They reach the lanes that need it, on any worker.
    #[schemars(with = "Option<Words>")]
    outputs: Option<Vec<Text>>,
    /// With `true`, an earlier success with the same work, inputs and dependencies is used again. It needs `inputs`.
    cache: Option<bool>,
    /// The worker's variables that a cached lane inherits besides PATH, HOME, TMPDIR, TZ and the locale. Their values are in its key.
    /// An isolated lane names here the credentials that it inherits, and any lane the forge's token of a standing worker.
    #[schemars(with = "Option<Words>")]
    pass_env: Option<Vec<Text>>,
}

impl FileFields {
    /// False if it is none of these.
    pub fn read(&mut self, field: Field<'_>) -> Result<bool, Fault> {
        let list = || (!field.node.is_null()).then(|| field.list()).transpose();
        match &**field.key {
            "inputs" => self.inputs = list()?,
            "outputs" => self.outputs = list()?,
            "cache" => self.cache = field.parse(parse_switch)?,
            "pass_env" => self.pass_env = list()?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn or(self, defaults: &Self) -> Self {
        Self {
            inputs: self.inputs.or_else(|| defaults.inputs.clone()),
            outputs: self.outputs.or_else(|| defaults.outputs.clone()),
            cache: self.cache.or(defaults.cache),
            pass_env: self.pass_env.or_else(|| defaults.pass_env.clone()),
        }
    }

    pub fn make(&self, entry: &Text, values: &Values<'_>, checks: &Checks) -> Result<Option<Box<Files>>, Fault> {
        let list = |name: &str, texts: &Option<Vec<Text>>, check: &dyn Fn(&str) -> Result<(), String>| {
            if let Some(extra) = texts.iter().flatten().nth(GLOBS) {
                return Err(extra.span.fault(format!("`{name}` is above the limit of 10,000 entries")));
            }
            let checked = |text: &Text| {
                let filled = fill(text, values)?;
                check(&filled).map_err(|cause| text.span.fault(format!("in `{name}`, `{filled}` {cause}")))?;
                Ok(filled)
            };
            let all: std::collections::BTreeSet<_> =
                texts.iter().flatten().map(checked).collect::<Result<_, Fault>>()?;
            Ok(Vec::from_iter(all))
        };
        let variable = |name: &str| match name.is_empty() || name.contains(['=', '\0', '*']) {
            true => Err("is not the name of a variable".into()),
            false => Ok(()),
        };
        let files = Files {
            inputs: list("inputs", &self.inputs, &checks.input_glob)?,
            outputs: list("outputs", &self.outputs, &checks.output_glob)?,
            pass_env: list("pass_env", &self.pass_env, &variable)?,
            cache: self.cache.unwrap_or(false),
        };
        if files.cache && self.inputs.is_none() {
            let fault = entry.span.fault(format!("lane `{entry}` has `cache`, and no `inputs`"));
            return Err(fault.hint("name the files that it reads, or write `inputs: []`"));
        }
        Ok((files != Files::default()).then(|| files.into()))
    }
}
