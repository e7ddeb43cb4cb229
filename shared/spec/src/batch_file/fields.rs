//! Reads the fields of a lane. Their types and comments are also its JSON Schema.

use std::borrow::Cow;
use std::time::Duration;

use laneway_model::lane::Amount;
use laneway_model::money::Usd;
use laneway_model::units::{parse_cpus, parse_duration, parse_size};
use laneway_proto::{Isolate, Land, OnLost, Place};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::agent::AgentFields;
use super::batch::parse_switch;
use super::files::FileFields;
use super::remote::PLACES;
use super::repo::LAND;
use super::review;
use crate::yaml::{Fault, Field, Node, Text, Value, Words, choose, unknown};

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
    /// Where it runs, relative to the batch file. Default: a worktree with `repo`; else that file's folder under `run`,
    /// and a scratch folder under `submit`.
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
    /// Ends an attempt that runs for longer, such as `1h30m`. Default: `2h` for an agent, else `none`.
    #[schemars(with = "Option<Text>")]
    pub timeout: Option<Duration>,
    /// Ends an attempt that prints nothing for this long. Default: `15m` for an agent, else `none`.
    #[schemars(with = "Option<Text>")]
    pub idle_timeout: Option<Duration>,
    /// How often it runs again after it fails or times out. Default 0.
    pub retries: Option<u32>,
    /// When its worker is lost: run it again (`retry`), keep its lease until the worker returns (`wait`), or `fail`.
    #[schemars(with = "Option<String>", extend("enum" = ON_LOST.map(|(word, _)| word)))]
    pub on_lost: Option<OnLost>,
    /// `feature` (default) or `maintenance`, for the batch's maintenance share.
    #[schemars(rename = "class", with = "Option<String>", extend("enum" = CLASSES.map(|(word, _)| word)))]
    pub maintenance: Option<bool>,
    /// Secrets of the fleet file, each of which it gets as a variable.
    #[schemars(with = "Option<Words>")]
    pub secrets: Option<Vec<Text>>,
    /// It gets one item of each of these pools to itself.
    #[schemars(with = "Option<Words>")]
    pub pools: Option<Vec<Text>>,
    /// Names that one lane in the whole fleet holds at a time.
    #[schemars(with = "Option<Words>")]
    pub locks: Option<Vec<Text>>,
    /// An account, a group, or a list of them. It is placed on one that has room.
    #[schemars(with = "Option<Words>")]
    pub account: Option<Vec<Text>>,
    /// In dollars.
    #[schemars(with = "Option<CostFields>")]
    pub cost: CostFields,
    /// Lanes with one prefix on one account wait for the first of them to warm it.
    pub prefix: Option<Text>,
    /// Runs once, first. Exit 0 makes the lane `not_needed`.
    pub done_if: Option<Words>,
    /// Runs before the work. If it fails, the attempt does.
    pub setup: Option<Words>,
    /// Runs after work that succeeded; for a lane that lands, in a clean checkout. If it fails, the attempt does.
    pub verify: Option<Words>,
    /// Folders that survive from one clean checkout to the next on a worker, such as `target`.
    #[schemars(with = "Option<Words>")]
    pub keep: Option<Vec<Text>>,
    /// Runs last, whatever the outcome, and never changes it.
    pub after: Option<Words>,
    #[schemars(flatten)]
    pub agent: AgentFields,
    #[schemars(flatten)]
    pub files: FileFields,
    /// What it must have reached for a success to count: `sql`, `mcp:NAME`.
    #[schemars(with = "Option<Words>")]
    pub evidence: Option<Vec<Text>>,
    /// A database of the fleet file, which it reaches through a broker.
    pub database: Option<Text>,
    /// Whether it is kept from the user's home and credentials: by whatever the worker has (`auto`), by `bwrap`, or not
    /// (`none`). Default: `auto` for an agent, else `none`.
    #[schemars(with = "Option<String>", extend("enum" = ISOLATE.map(|(word, _)| word)))]
    pub isolate: Option<Isolate>,
    /// Files and folders that it may read though it is isolated. `~` is the home on its worker.
    #[schemars(with = "Option<Words>")]
    pub expose: Option<Vec<Text>>,
    /// The only hosts that it may reach, besides its relay: `example.com`, `*.example.com` or `example.com:443`. Default: all.
    #[schemars(with = "Option<Words>")]
    pub network: Option<Vec<Text>>,
    /// One reviewer or a list. Each reads the change after `verify`, and its blocking findings go back to the agent.
    #[schemars(with = "Option<review::Choices>")]
    pub review: Option<review::Entries>,
    /// With `true`, the change's new tests are also run on its start commit, where they should fail.
    pub prove: Option<bool>,
    /// Further agents or models, in order. Each takes the work over when the one before has used its turns.
    #[schemars(with = "Option<review::Choices>")]
    pub escalate: Option<review::Entries>,
    /// The number of the issue that its pull request closes.
    #[schemars(with = "Option<Text>")]
    pub issue: Option<Text>,
    /// How far its work goes. Default: `branch` for an agent with `repo`, else `none`.
    #[schemars(with = "Option<String>", extend("enum" = LAND.map(|(word, _)| word)))]
    pub land: Option<Land>,
    /// The branch that it starts from and lands on. Default: that of `repo`.
    pub base: Option<Text>,
    /// With `false`, it starts without its dependencies' unmerged work.
    pub stack: Option<bool>,
    /// On a standing worker (`local`, the default), in a sandbox of its own (`remote`), or there when none has room (`auto`).
    #[schemars(with = "Option<String>", extend("enum" = PLACES.map(|(word, _)| word)))]
    pub place: Option<Place>,
}

#[derive(Clone, Copy, Default, JsonSchema)]
#[schemars(deny_unknown_fields, rename = "Cost")]
pub struct CostFields {
    /// Reserved before it starts.
    #[schemars(with = "Option<Text>")]
    pub estimate: Option<Usd>,
    /// The cap on all its attempts together.
    #[schemars(with = "Option<Text>")]
    pub max: Option<Usd>,
}

impl CostFields {
    fn read(cost: Field<'_>) -> Result<Self, Fault> {
        let mut this = Self::default();
        for field in cost
            .fields()
            .map_err(|fault| fault.hint("write `{ estimate: 2, max: 6 }`"))?
        {
            match &**field.key {
                "estimate" => this.estimate = field.dollars()?,
                "max" => this.max = field.dollars()?,
                _ => return Err(unknown::<Self>(field.key, "`cost`")),
            }
        }
        Ok(this)
    }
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

const CLASSES: [(&str, bool); 2] = [("feature", false), ("maintenance", true)];
const ISOLATE: [(&str, Isolate); 3] = [
    ("none", Isolate::None),
    ("bwrap", Isolate::Bwrap),
    ("auto", Isolate::Auto),
];
const ON_LOST: [(&str, OnLost); 3] = [
    ("retry", OnLost::Retry),
    ("wait", OnLost::Wait),
    ("fail", OnLost::Fail),
];

impl LaneFields {
    pub fn read(node: &Node, what: &str) -> Result<Self, Fault> {
        let mut lane = Self::default();
        let hint = |fault: Fault| {
            if matches!(node.value, Value::Text(_)) {
                fault.hint("write `{ run: COMMAND }`")
            } else {
                fault
            }
        };

        for (key, node) in node.entries(what, "field").map_err(hint)? {
            let field = Field { key, node };
            match &**key {
                "run" => lane.run = field.words()?,
                "shell" => lane.shell = field.words()?,
                "title" => lane.title = field.text()?,
                "needs" => lane.needs = Some(field.list()?),
                "matrix" => lane.matrix = Some(matrix(node)?),
                "env" => lane.env = Some(env(node)?),
                "dir" => lane.dir = field.text()?,
                "priority" => lane.priority = field.whole_number(0, 4)?,
                "estimate" => lane.estimate = field.parse(parse_duration)?,
                "cpus" => lane.cpus = field.parse(|text| Amount::parse(text, parse_cpus))?,
                "memory" => lane.memory = field.parse(|text| Amount::parse(text, parse_size))?,
                "runs_on" => lane.runs_on = Some(labels(node)?),
                "timeout" => lane.timeout = field.parse(parse_timeout)?,
                "idle_timeout" => lane.idle_timeout = field.parse(parse_timeout)?,
                "retries" => lane.retries = field.whole_number(0, 1_000_000)?,
                "on_lost" => lane.on_lost = field.parse(|word| choose(word, &ON_LOST))?,
                "class" => lane.maintenance = field.parse(|word| choose(word, &CLASSES))?,
                "secrets" => lane.secrets = Some(field.list()?),
                "pools" => lane.pools = Some(field.list()?),
                "locks" => lane.locks = Some(field.list()?),
                "account" => lane.account = Some(field.list()?),
                "cost" => lane.cost = CostFields::read(field)?,
                "prefix" => lane.prefix = field.text()?,
                "done_if" => lane.done_if = field.words()?,
                "setup" => lane.setup = field.words()?,
                "verify" => lane.verify = field.words()?,
                "keep" => lane.keep = Some(super::landing::read_keep(field)?),
                "after" => lane.after = field.words()?,
                "evidence" => lane.evidence = Some(field.list()?),
                "database" => lane.database = field.text()?,
                "isolate" => lane.isolate = field.parse(|word| choose(word, &ISOLATE))?,
                "expose" => lane.expose = Some(field.list()?),
                "network" => lane.network = Some(field.list()?),
                "review" => lane.review = Some(review::read(field)?),
                "prove" => lane.prove = field.parse(parse_switch)?,
                "escalate" => lane.escalate = Some(review::read(field)?),
                "place" => lane.place = field.parse(|word| choose(word, &PLACES))?,
                "issue" => lane.issue = field.text()?,
                "land" => lane.land = field.parse(|word| choose(word, &LAND))?,
                "base" => lane.base = field.text()?,
                "stack" => lane.stack = field.parse(parse_switch)?,
                _ if lane.agent.read(field)? || lane.files.read(field)? => {}
                _ => return Err(unknown::<Self>(key, what)),
            }
        }

        if let (Some(_), Some(agent)) = (&lane.run, &lane.agent.agent) {
            return Err(agent
                .span
                .fault(format!("{what} has both `run` and `agent`"))
                .hint("keep one"));
        }

        let steps = [&lane.done_if, &lane.setup, &lane.verify, &lane.after];
        let has_a_script = steps.iter().any(|step| matches!(step, Some(Words::One(_))));
        if matches!(lane.run, Some(Words::List(_))) && lane.shell.is_some() && !has_a_script {
            let fault = node.span.fault(format!(
                "{what} has a `shell`, but its `run` is a list, which needs none"
            ));
            return Err(fault.hint("remove `shell`, or make `run` a string"));
        }
        Ok(lane)
    }

    pub fn or(self, defaults: &Self) -> Self {
        let env = defaults
            .env
            .iter()
            .chain(&self.env)
            .flatten()
            .cloned()
            .collect();
        // A command cannot call an MCP server, so it does not take that evidence from the defaults.
        let inherited = |all: &Vec<Text>| {
            all.iter()
                .filter(|it| self.run.is_none() || !it.starts_with("mcp:"))
                .cloned()
                .collect()
        };
        // A lane that is meant to land nothing has no change to review or prove.
        let land = self.land.or(defaults.land);
        let may_land =
            self.land != Some(Land::None) && (self.run.is_none() || land > Some(Land::None));
        Self {
            review: self
                .review
                .or_else(|| defaults.review.clone().filter(|_| may_land)),
            prove: self.prove.or(defaults.prove.filter(|_| may_land)),
            escalate: self
                .escalate
                .or_else(|| defaults.escalate.clone().filter(|_| self.run.is_none())),
            network: self.network.or_else(|| defaults.network.clone()),
            evidence: self
                .evidence
                .or_else(|| defaults.evidence.as_ref().map(inherited)),
            database: self.database.or_else(|| defaults.database.clone()),
            isolate: self.isolate.or(defaults.isolate),
            expose: self.expose.or_else(|| defaults.expose.clone()),
            issue: self.issue.or_else(|| defaults.issue.clone()),
            place: self.place.or(defaults.place),
            land,
            base: self.base.or_else(|| defaults.base.clone()),
            stack: self.stack.or(defaults.stack),
            run: if self.agent.agent.is_some() {
                self.run
            } else {
                self.run.or_else(|| defaults.run.clone())
            },
            agent: self.agent.or(&defaults.agent),
            files: self.files.or(&defaults.files),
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
            maintenance: self.maintenance.or(defaults.maintenance),
            cost: CostFields {
                estimate: self.cost.estimate.or(defaults.cost.estimate),
                max: self.cost.max.or(defaults.cost.max),
            },
            secrets: self.secrets.or_else(|| defaults.secrets.clone()),
            pools: self.pools.or_else(|| defaults.pools.clone()),
            locks: self.locks.or_else(|| defaults.locks.clone()),
            account: self.account.or_else(|| defaults.account.clone()),
            prefix: self.prefix.or_else(|| defaults.prefix.clone()),
            done_if: self.done_if.or_else(|| defaults.done_if.clone()),
            setup: self.setup.or_else(|| defaults.setup.clone()),
            verify: self.verify.or_else(|| defaults.verify.clone()),
            keep: self.keep.or_else(|| defaults.keep.clone()),
            after: self.after.or_else(|| defaults.after.clone()),
        }
    }
}

/// Reads a time limit. The word `none` becomes a duration of zero.
pub fn parse_timeout(text: &str) -> Result<Duration, String> {
    if text == "none" {
        return Ok(Duration::ZERO);
    }

    let limit = parse_duration(text)?;
    if limit.as_micros() == 0 {
        return Err("is no time at all; write `none` for no limit".into());
    }
    Ok(limit)
}

fn matrix(node: &Node) -> Result<Vec<(Text, Vec<Text>)>, Fault> {
    let axis =
        |(name, values): &(Text, Node)| match values.texts(&format!("the matrix's `{name}`"))? {
            values if values.is_empty() => Err(name
                .span
                .fault(format!("the matrix's `{name}` has no values"))),
            values => Ok((name.clone(), values)),
        };
    node.entries("`matrix`", "name")?.iter().map(axis).collect()
}

fn env(node: &Node) -> Result<Vec<(Text, Text)>, Fault> {
    let variable = |(name, value): &(Text, Node)| {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(name
                .span
                .fault(format!("`{name}` cannot be the name of a variable")));
        }
        let empty = Text {
            span: name.span,
            text: "".into(),
        };
        Ok((
            name.clone(),
            if value.is_null() {
                empty
            } else {
                value.text(&format!("the variable `{name}`"))?
            },
        ))
    };
    node.entries("`env`", "variable")?
        .iter()
        .map(variable)
        .collect()
}

fn labels(node: &Node) -> Result<Vec<Text>, Fault> {
    let Value::Map(_) = node.value else {
        return node.texts("`runs_on`");
    };
    let label = |(key, value): &(Text, Node)| {
        Ok(Text {
            span: key.span,
            text: format!(
                "{}={}",
                key.text,
                value.text(&format!("the label `{key}`"))?.text
            )
            .into(),
        })
    };
    node.entries("`runs_on`", "label")?
        .iter()
        .map(label)
        .collect()
}
