//! Makes one lane from its fields and its matrix values.

use std::collections::BTreeMap;
use std::path::Path;

use laneway_model::limits::{ARGUMENT_BYTES, ID_BYTES, LANE_BYTES, NAMES, TITLE_BYTES};
use laneway_model::repo::check_branch;
use laneway_model::time::micros;
use laneway_proto::{Land, LaneSpec};
use prost::Message;

use super::fields::LaneFields;
use super::template::{Values, fill};
use super::{agent, script};
use crate::Checks;
use crate::yaml::{Fault, Text, Words};

pub struct Maker<'a> {
    /// The key that it stands under.
    pub entry: &'a Text,
    pub fields: &'a LaneFields,
    /// Gives what the fields leave out.
    pub base: &'a LaneSpec,
    /// What a relative `dir` starts from.
    pub folder: &'a Path,
    pub checks: &'a Checks,
}

impl Maker<'_> {
    /// With no `needs`.
    pub fn make(&self, id: String, values: &Values<'_>) -> Result<LaneSpec, Fault> {
        let Self { fields, base, .. } = self;
        let filled = |text: &Option<Text>| text.as_ref().map(|text| fill(text, values)).transpose();
        let list = |texts: &Option<Vec<Text>>, base: &Vec<String>| {
            texts.as_ref().map_or(Ok(base.clone()), |texts| names(texts, values))
        };
        let mut env: BTreeMap<_, _> = base.env.clone();
        for (name, value) in fields.env.iter().flatten() {
            env.insert(name.text.to_string(), fill(value, values)?);
        }
        let shell = fields.shell.as_ref().map_or(Ok(base.shell.clone()), |shell| script::shell(shell, values))?;
        let mut command = |words: &Option<Words>, base: &[String]| {
            words.as_ref().map_or(Ok(base.into()), |words| script::argv(words, &shell, values, &mut env))
        };
        let agent = self.agent(values)?;
        let usual =
            |own: u64, agents| if own == 0 && agent.is_some() && base.agent.is_none() { micros(agents) } else { own };
        let mut evidence = list(&fields.evidence, &base.evidence)?;
        evidence.retain(|it| fields.evidence.is_some() || agent.is_some() || !it.starts_with("mcp:"));
        let worktree = base.worktree && fields.dir.is_none();
        // A lane that another has added lands as that one does.
        let usual_land = if base.id.is_empty() && agent.is_some() { Land::Branch } else { base.land() };
        let branch = |name: &str| check_branch(name).map(|()| name.to_owned());
        let lane = LaneSpec {
            worktree,
            place: fields.place.map_or(base.place, Into::into),
            land: fields.land.unwrap_or(if worktree { usual_land } else { Land::None }).into(),
            base: parsed("base", &fields.base, values, branch)?.unwrap_or_else(|| base.base.clone()),
            unstacked: fields.stack.map_or(base.unstacked, |stack| !stack),
            issue: parsed("issue", &fields.issue, values, issue_number)?.unwrap_or(0),
            argv: if agent.is_some() { Vec::new() } else { command(&fields.run, &base.argv)? },
            done_if: command(&fields.done_if, &[])?,
            setup: command(&fields.setup, &base.setup)?,
            verify: command(&fields.verify, &base.verify)?,
            keep: list(&fields.keep, &base.keep)?,
            after: command(&fields.after, &base.after)?,
            id,
            env,
            shell,
            title: filled(&fields.title)?.unwrap_or_default(),
            matrix: if values.is_empty() { String::new() } else { self.entry.text.to_string() },
            dir: filled(&fields.dir)?.map_or(base.dir.clone(), |dir| resolve(self.folder, dir.as_ref())),
            priority: fields.priority.or(base.priority),
            estimate_us: fields.estimate.map_or(base.estimate_us, |estimate| micros(estimate).max(1)),
            cpus: fields.cpus.or(base.cpus),
            memory: fields.memory.or(base.memory),
            runs_on: list(&fields.runs_on, &base.runs_on)?,
            timeout_us: fields.timeout.map_or(usual(base.timeout_us, agent::TIMEOUT), micros),
            idle_timeout_us: fields.idle_timeout.map_or(usual(base.idle_timeout_us, agent::IDLE_TIMEOUT), micros),
            retries: fields.retries.unwrap_or(base.retries),
            on_lost: fields.on_lost.map_or(base.on_lost, Into::into),
            maintenance: fields.maintenance.unwrap_or(base.maintenance),
            secrets: list(&fields.secrets, &base.secrets)?,
            pools: list(&fields.pools, &base.pools)?,
            locks: list(&fields.locks, &base.locks)?,
            accounts: list(&fields.account, &base.accounts)?,
            // For an agent, no estimate at all stands for the usual one.
            cost_estimate: fields.cost.estimate.map_or(base.cost_estimate, |usd| usd.0.max(agent.is_some().into())),
            cost_max: fields.cost.max.map(|usd| usd.0).or(base.cost_max),
            prefix: filled(&fields.prefix)?.unwrap_or_else(|| base.prefix.clone()),
            evidence,
            database: filled(&fields.database)?.unwrap_or_else(|| base.database.clone()),
            isolate: fields.isolate.map_or(base.isolate, Into::into),
            expose: list(&fields.expose, &base.expose)?.into_iter().map(|path| self.exposed(path)).collect(),
            agent: agent.map(Box::new),
            files: fields.files.make(self.entry, values, self.checks)?,
            ..LaneSpec::default()
        };
        self.check(&lane).map(|()| lane)
    }

    /// `~` is left for the worker, whose home may be another.
    fn exposed(&self, path: String) -> String {
        if path.is_empty() || Path::new(&path).starts_with("~") { path } else { resolve(self.folder, path.as_ref()) }
    }

    fn check(&self, lane: &LaneSpec) -> Result<(), Fault> {
        let fault = |words: &str| self.entry.span.fault(format!("lane `{}` {words}", lane.id));
        agent::check(lane, self.checks).map_err(|words| fault(&words))?;
        if lane.agent.is_none() && lane.argv.first().is_none_or(String::is_empty) {
            return Err(self
                .entry
                .span
                .fault(format!("lane `{}` has nothing to run", self.entry))
                .hint("give it a `run`, or an `agent` and a `prompt`"));
        }
        let words = [&lane.argv, &lane.done_if, &lane.setup, &lane.verify, &lane.after].into_iter().flatten();
        let arguments = words.map(String::len).chain(lane.env.iter().map(|(name, value)| name.len() + 1 + value.len()));
        let lists = [&lane.accounts, &lane.pools, &lane.locks, &lane.secrets];
        let mut names = lists.into_iter().flatten();
        let faults = [
            (
                arguments.max() > Some(ARGUMENT_BYTES),
                "has a script, argument or variable above the system's limit of 128 KiB; put it in a file",
            ),
            (lane.expose.len() > NAMES, "is above the limit of 64 paths under `expose`"),
            (
                lane.expose.iter().any(|path| path.is_empty() || path.len() > 1024),
                "has a path under `expose` that is empty, or above 1 KiB",
            ),
            (lane.title.len() > TITLE_BYTES, "has a title above the limit of 4 KiB"),
            (lane.encoded_len() > LANE_BYTES, "is above the limit of 8 MiB for one lane"),
            (lists.iter().any(|list| list.len() > NAMES), "is above the limit of 64 accounts, pools, locks or secrets"),
            (
                names.any(|name| !(1..=ID_BYTES).contains(&name.len())),
                "has a name that is empty, or above the limit of 200 bytes",
            ),
            (
                lane.land() != Land::None && lane.files.as_ref().is_some_and(|files| files.cache),
                "has `cache` and lands its work, which a hit could not do; give it `land: none` or `cache: false`",
            ),
            (lane.prefix.len() > ID_BYTES, "has a `prefix` above the limit of 200 bytes; it is a key, not the text"),
        ];
        faults.iter().find(|(found, _)| *found).map_or(Ok(()), |(_, words)| Err(fault(words)))
    }
}

fn parsed<T>(
    name: &str,
    text: &Option<Text>,
    values: &Values<'_>,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Option<T>, Fault> {
    let parse =
        |text: &Text| parse(&fill(text, values)?).map_err(|cause| text.span.fault(format!("`{name}: {text}` {cause}")));
    text.as_ref().map(parse).transpose()
}

fn issue_number(text: &str) -> Result<u64, String> {
    let number = text.trim().trim_start_matches('#').parse().ok().filter(|number| *number > 0);
    number.ok_or_else(|| "is not the number of an issue".into())
}

/// Sorted, so that lanes which ask for the same have one shape.
fn names(texts: &[Text], values: &Values<'_>) -> Result<Vec<String>, Fault> {
    let mut names: Vec<String> = texts.iter().map(|text| fill(text, values)).collect::<Result<_, _>>()?;
    names.sort();
    names.dedup();
    Ok(names)
}

pub fn resolve(folder: &Path, dir: &Path) -> String {
    let at_home = dir.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let path = at_home.unwrap_or_else(|| folder.join(dir));
    path.components().collect::<std::path::PathBuf>().to_string_lossy().into_owned()
}
