//! The fields of a batch file. Their types and comments are also its JSON Schema.

use std::borrow::Cow;
use std::time::Duration;

use laneway_proto::{Amount, Continue, OnLost};
use laneway_shared::ids::check_id;
use laneway_shared::units::{parse_amount, parse_cpus, parse_duration, parse_size};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema, schema_for};

use super::fault::Fault;
use super::tree::{Node, Text, Value};

/// A batch of lanes for Laneway.
#[derive(Default, JsonSchema)]
#[schemars(deny_unknown_fields, title = "Laneway batch file")]
pub struct BatchFields {
    /// Letters, digits and `_ . -`. Default: the file's stem.
    pub name: Option<Text>,
    /// The most lanes of this batch that run at once. Default: no limit but the fleet's.
    #[schemars(range(min = 1))]
    pub parallel: Option<u32>,
    /// After a failure: skip its dependents (`deps-ok`), skip all that has not started (`never`), or skip nothing (`always`).
    #[schemars(rename = "continue", with = "Option<String>", extend("enum" = CONTINUE.map(|(word, _)| word)))]
    pub after_failure: Option<Continue>,
    /// Fields for every lane. A lane's own field wins, and `env` is merged name by name.
    pub defaults: Option<LaneFields>,
    /// The lanes, by id: letters, digits and `_ . -`.
    #[schemars(with = "std::collections::BTreeMap<String, Option<LaneFields>>")]
    pub lanes: Vec<(Text, Node)>,
}

#[derive(Clone, Default, JsonSchema)]
#[schemars(deny_unknown_fields, rename = "Lane")]
pub struct LaneFields {
    /// A script, which `sh -ec` or `shell` runs; or a program and its arguments, which run as they are.
    pub run: Option<Words>,
    /// What runs a script: `bash`, `python3`, or a list that the script is added to.
    pub shell: Option<Words>,
    /// Shown beside the id.
    pub title: Option<Text>,
    /// The lanes that must be satisfied first. A matrix's name stands for all its lanes.
    #[schemars(with = "Option<Words>")]
    pub needs: Option<Vec<Text>>,
    /// One lane for each combination of these values. `${{ name }}` stands for a value.
    #[schemars(with = "Option<std::collections::BTreeMap<String, Words>>")]
    pub matrix: Option<Vec<(Text, Vec<Text>)>>,
    /// Variables, over the worker's own environment.
    #[schemars(with = "Option<std::collections::BTreeMap<String, Option<Text>>>")]
    pub env: Option<Vec<(Text, Text)>>,
    /// Where it runs, relative to the batch file. Default: that file's folder under `run`, a scratch folder under `submit`.
    pub dir: Option<Text>,
    /// 0 (first) to 4. Default 2.
    #[schemars(range(max = 4))]
    pub priority: Option<u32>,
    /// How long it is expected to take, such as `90s`. The longest chain starts first.
    #[schemars(with = "Option<Text>")]
    pub estimate: Option<Duration>,
    /// Reserved on its worker: `2`, `0.5` or `25%`.
    #[schemars(with = "Option<Text>")]
    pub cpus: Option<Amount>,
    /// Reserved on its worker: `512MB` or `25%`. Sizes are powers of 1024.
    #[schemars(with = "Option<Text>")]
    pub memory: Option<Amount>,
    /// Labels that its worker must have: `key=value`, or a key with any value.
    #[schemars(with = "Option<Labels>")]
    pub runs_on: Option<Vec<Text>>,
    /// Ends an attempt that runs for longer, such as `1h30m`. Default `none`.
    #[schemars(with = "Option<Text>")]
    pub timeout: Option<Duration>,
    /// Ends an attempt that prints nothing for this long. Default `none`.
    #[schemars(with = "Option<Text>")]
    pub idle_timeout: Option<Duration>,
    /// How often it runs again after it fails or times out. Default 0.
    pub retries: Option<u32>,
    /// When its worker is lost: run it again (`retry`), keep its lease until the worker returns (`wait`), or `fail`.
    #[schemars(with = "Option<String>", extend("enum" = ON_LOST.map(|(word, _)| word)))]
    pub on_lost: Option<OnLost>,
}

#[derive(Clone, JsonSchema)]
#[schemars(untagged)]
pub enum Words {
    One(Text),
    List(Vec<Text>),
}

struct Labels;

impl JsonSchema for Labels {
    fn schema_name() -> Cow<'static, str> {
        "Labels".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let text = generator.subschema_for::<Text>();
        json_schema!({ "anyOf": [generator.subschema_for::<Words>(), { "type": "object", "additionalProperties": text }] })
    }
}

impl JsonSchema for Text {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Text".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "number", "boolean"] })
    }
}

pub const CONTINUE: [(&str, Continue); 3] =
    [("deps-ok", Continue::DepsOk), ("never", Continue::Never), ("always", Continue::Always)];
const ON_LOST: [(&str, OnLost); 3] = [("retry", OnLost::Retry), ("wait", OnLost::Wait), ("fail", OnLost::Fail)];

impl BatchFields {
    pub fn read(root: &Node) -> Result<Self, Fault> {
        if root.is_null() {
            return Err(root.span.fault("the file is empty").hint("`laneway init` writes a batch to start from"));
        }
        let (mut batch, mut lanes_at) = (Self::default(), root.span);
        for (key, node) in root.entries("the batch", "field")? {
            let field = Field { key, node };
            match &**key {
                "name" => batch.name = field.parse(check_id)?.and(field.text()?),
                "parallel" => batch.parallel = field.whole_number(1, u32::MAX)?,
                "continue" => batch.after_failure = field.parse(|word| choose(word, &CONTINUE))?,
                "defaults" => batch.defaults = Some(LaneFields::read(node, "`defaults`")?),
                "lanes" => (batch.lanes, lanes_at) = (node.entries("`lanes`", "id")?.to_vec(), key.span),
                _ => return Err(unknown::<Self>(key, "the batch")),
            }
        }
        if batch.lanes.is_empty() {
            return Err(lanes_at
                .fault("the batch has no lanes")
                .hint("give `lanes`, such as `hello: { run: echo hello }`"));
        }
        Ok(batch)
    }
}

impl LaneFields {
    pub fn read(node: &Node, what: &str) -> Result<Self, Fault> {
        let mut lane = Self::default();
        let hint = |fault: Fault| {
            if matches!(node.value, Value::Text(_)) { fault.hint("write `{ run: COMMAND }`") } else { fault }
        };
        for (key, node) in node.entries(what, "field").map_err(hint)? {
            let field = Field { key, node };
            match &**key {
                "run" => lane.run = field.words()?,
                "shell" => lane.shell = field.words()?,
                "title" => lane.title = field.text()?,
                "needs" => lane.needs = Some(node.texts("`needs`")?),
                "matrix" => lane.matrix = Some(matrix(node)?),
                "env" => lane.env = Some(env(node)?),
                "dir" => lane.dir = field.text()?,
                "priority" => lane.priority = field.whole_number(0, 4)?,
                "estimate" => lane.estimate = field.parse(parse_duration)?,
                "cpus" => lane.cpus = field.parse(|text| parse_amount(text, parse_cpus))?,
                "memory" => lane.memory = field.parse(|text| parse_amount(text, parse_size))?,
                "runs_on" => lane.runs_on = Some(labels(node)?),
                "timeout" => lane.timeout = field.parse(parse_timeout)?,
                "idle_timeout" => lane.idle_timeout = field.parse(parse_timeout)?,
                "retries" => lane.retries = field.whole_number(0, 1_000_000)?,
                "on_lost" => lane.on_lost = field.parse(|word| choose(word, &ON_LOST))?,
                _ => return Err(unknown::<Self>(key, what)),
            }
        }
        if let (Some(Words::List(_)), Some(_)) = (&lane.run, &lane.shell) {
            let fault = node.span.fault(format!("{what} has a `shell`, but its `run` is a list, which needs none"));
            return Err(fault.hint("remove `shell`, or make `run` a string"));
        }
        Ok(lane)
    }

    pub fn or(self, defaults: &Self) -> Self {
        let env = defaults.env.iter().chain(&self.env).flatten().cloned().collect();
        Self {
            run: self.run.or_else(|| defaults.run.clone()),
            shell: self.shell.or_else(|| defaults.shell.clone()),
            title: self.title.or_else(|| defaults.title.clone()),
            needs: self.needs.or_else(|| defaults.needs.clone()),
            matrix: self.matrix.or_else(|| defaults.matrix.clone()),
            env: Some(env),
            dir: self.dir.or_else(|| defaults.dir.clone()),
            priority: self.priority.or(defaults.priority),
            estimate: self.estimate.or(defaults.estimate),
            cpus: self.cpus.or(defaults.cpus),
            memory: self.memory.or(defaults.memory),
            runs_on: self.runs_on.or_else(|| defaults.runs_on.clone()),
            timeout: self.timeout.or(defaults.timeout),
            idle_timeout: self.idle_timeout.or(defaults.idle_timeout),
            retries: self.retries.or(defaults.retries),
            on_lost: self.on_lost.or(defaults.on_lost),
        }
    }
}

/// A field with no value counts as absent.
struct Field<'a> {
    key: &'a Text,
    node: &'a Node,
}

impl Field<'_> {
    fn text(&self) -> Result<Option<Text>, Fault> {
        (!self.node.is_null()).then(|| self.node.text(&format!("`{}`", self.key))).transpose()
    }

    fn words(&self) -> Result<Option<Words>, Fault> {
        match self.node.value {
            Value::List(_) => Ok(Some(Words::List(self.node.texts(&format!("`{}`", self.key))?))),
            Value::Null | Value::Text(_) | Value::Map(_) => Ok(self.text()?.map(Words::One)),
        }
    }

    fn parse<T>(&self, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, Fault> {
        let parse =
            |text: Text| parse(&text).map_err(|cause| text.span.fault(format!("`{}: {text}` {cause}", self.key)));
        self.text()?.map(parse).transpose()
    }

    fn whole_number(&self, least: u32, most: u32) -> Result<Option<u32>, Fault> {
        self.parse(|text| {
            // Some programs write every JSON number as a fraction.
            let number = text.trim().strip_suffix(".0").unwrap_or(text.trim()).parse().ok();
            number.filter(|number| (least..=most).contains(number)).ok_or_else(|| match most {
                u32::MAX => format!("is not a whole number of {least} or more"),
                _ => format!("is not a whole number from {least} to {most}"),
            })
        })
    }
}

/// Zero stands for `none`.
pub fn parse_timeout(text: &str) -> Result<Duration, String> {
    match text {
        "none" => Ok(Duration::ZERO),
        _ => Some(parse_duration(text)?)
            .filter(|limit| limit.as_micros() > 0)
            .ok_or_else(|| "is no time at all; write `none` for no limit".into()),
    }
}

pub fn choose<T: Copy>(word: &str, choices: &[(&str, T)]) -> Result<T, String> {
    choices.iter().find(|(known, _)| *known == word).map(|(_, choice)| *choice).ok_or_else(|| {
        let words = choices.iter().map(|(word, _)| *word);
        let hint = laneway_shared::text::did_you_mean(word, words.clone());
        format!("is not one of {}{hint}", words.collect::<Vec<_>>().join(", "))
    })
}

fn unknown<Fields: JsonSchema>(key: &Text, what: &str) -> Fault {
    let schema = schema_for!(Fields);
    let known = || schema.as_value()["properties"].as_object().into_iter().flatten().map(|(name, _)| name.as_str());
    let all = format!("the fields are {}", known().collect::<Vec<_>>().join(", "));
    key.span.fault(format!("unknown field `{key}` in {what}")).hint(all).suggest(key, known())
}

fn matrix(node: &Node) -> Result<Vec<(Text, Vec<Text>)>, Fault> {
    let axis = |(name, values): &(Text, Node)| match values.texts(&format!("the matrix's `{name}`"))? {
        values if values.is_empty() => Err(name.span.fault(format!("the matrix's `{name}` has no values"))),
        values => Ok((name.clone(), values)),
    };
    node.entries("`matrix`", "name")?.iter().map(axis).collect()
}

fn env(node: &Node) -> Result<Vec<(Text, Text)>, Fault> {
    let variable = |(name, value): &(Text, Node)| {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(name.span.fault(format!("`{name}` cannot be the name of a variable")));
        }
        let empty = Text { span: name.span, text: "".into() };
        Ok((name.clone(), if value.is_null() { empty } else { value.text(&format!("the variable `{name}`"))? }))
    };
    node.entries("`env`", "variable")?.iter().map(variable).collect()
}

fn labels(node: &Node) -> Result<Vec<Text>, Fault> {
    let Value::Map(_) = node.value else { return node.texts("`runs_on`") };
    let label = |(key, value): &(Text, Node)| {
        Ok(Text {
            span: key.span,
            text: format!("{}={}", key.text, value.text(&format!("the label `{key}`"))?.text).into(),
        })
    };
    node.entries("`runs_on`", "label")?.iter().map(label).collect()
}
