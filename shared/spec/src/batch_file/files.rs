//! Reads a lane's `inputs`, `outputs`, `cache` and `pass_env`.

use std::collections::BTreeSet;

use laneway_model::limits::GLOBS;
use schemars::JsonSchema;

use super::batch::parse_switch;
use super::lane::LaneBuilder;
use super::template::fill;
use crate::checks::CheckText;
use crate::yaml::{Fault, Field, Text, Words};

#[derive(Clone, Default, JsonSchema)]
pub struct FileFields {
    /// The files that it reads: globs relative to its workspace. One that starts with `!` takes away.
    #[schemars(with = "Option<Words>")]
    pub(super) inputs: Option<Vec<Text>>,
    /// The files that it makes, likewise. They reach the lanes that need it, on any worker.
    #[schemars(with = "Option<Words>")]
    outputs: Option<Vec<Text>>,
    /// With `true`, an earlier success with the same work, inputs and dependencies is used again. It needs `inputs`.
    pub(super) cache: Option<bool>,
    /// The worker's variables that a cached lane inherits besides PATH, HOME, TMPDIR, TZ and the locale. Their values are in its key.
    /// An isolated lane names here the credentials that it inherits, and any lane the forge's token of a standing worker.
    #[schemars(with = "Option<Words>")]
    pass_env: Option<Vec<Text>>,
}

impl FileFields {
    /// Reads the field, or returns false if it is none of these four.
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
}

impl LaneBuilder<'_> {
    pub fn inputs(&self, default: Vec<String>) -> Result<Vec<String>, Fault> {
        self.checked_set(
            "inputs",
            &self.fields.files.inputs,
            default,
            self.checks.input_glob,
        )
    }

    pub fn outputs(&self, default: Vec<String>) -> Result<Vec<String>, Fault> {
        self.checked_set(
            "outputs",
            &self.fields.files.outputs,
            default,
            self.checks.output_glob,
        )
    }

    pub fn pass_env(&self, default: Vec<String>) -> Result<Vec<String>, Fault> {
        self.checked_set(
            "pass_env",
            &self.fields.files.pass_env,
            default,
            check_variable,
        )
    }

    /// Reads a list as a sorted set, so that its order has no bearing on the cache key.
    fn checked_set(
        &self,
        key: &str,
        field: &Option<Vec<Text>>,
        default: Vec<String>,
        check: CheckText,
    ) -> Result<Vec<String>, Fault> {
        let Some(texts) = field else {
            return Ok(default);
        };
        if let Some(extra) = texts.get(GLOBS) {
            return Err(extra
                .span
                .fault(format!("`{key}` is above the limit of 10,000 entries")));
        }

        let mut items = BTreeSet::new();
        for text in texts {
            let item = fill(text, self.values)?;
            check(&item)
                .map_err(|cause| text.span.fault(format!("in `{key}`, `{item}` {cause}")))?;
            items.insert(item);
        }
        Ok(items.into_iter().collect())
    }
}

fn check_variable(name: &str) -> Result<(), String> {
    if name.is_empty() || name.contains(['=', '\0', '*']) {
        return Err("is not the name of a variable".into());
    }
    Ok(())
}
