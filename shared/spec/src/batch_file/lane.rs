//! Builds one lane from its fields and its matrix values, over the model's defaults.
//!
//! Every part is built without `..`, so that a new field does not compile until it is read here.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use laneway_model::if_set;
use laneway_model::lane::{
    Argv, Evidence, Landing, Lane, Needs, Policy, Priority, Source, Task, Work,
    stated_cost_estimate,
};
use laneway_model::network::HostRule;
use laneway_model::repo::check_branch;

use super::fields::LaneFields;
use super::script;
use super::template::{Values, fill};
use crate::Checks;
use crate::yaml::{Fault, Text, Words};

pub struct LaneBuilder<'a> {
    pub id: &'a str,
    /// The key that the lane stands under in the file. For a matrix it differs from the id.
    pub entry: &'a Text,
    pub fields: &'a LaneFields,
    pub values: &'a Values<'a>,
    pub source: Source<'a>,
    /// The folder that relative paths start from.
    pub folder: &'a Path,
    pub checks: &'a Checks,
}

impl LaneBuilder<'_> {
    /// The lane has no dependencies yet, since only the caller knows the other lanes.
    pub fn build(&self) -> Result<Lane, Fault> {
        let agent = self.agent_name()?;
        let dir = self.text(&self.fields.dir, None, |dir| {
            Some(resolve(self.folder, dir.as_ref()))
        })?;
        let Lane {
            id: _,
            title,
            matrix: _,
            dependencies,
            work,
            needs,
            policy,
            landing,
            provenance,
        } = self.source.defaults(agent.as_deref(), dir);

        let policy = self.policy(policy, agent.is_some())?;
        let mut lane = Lane {
            id: self.id.into(),
            title: self.text(&self.fields.title, title, |title| title)?,
            matrix: (!self.values.is_empty()).then(|| self.entry.text.to_string()),
            dependencies,
            work: self.work(work, policy.shell.as_deref().unwrap_or_default())?,
            needs: self.needs(needs, agent.is_some())?,
            policy,
            landing: self.landing(landing)?,
            provenance,
        };

        if let Some(reviewers) = self.choices(&self.fields.review, &lane)? {
            lane.landing.reviewers = reviewers;
        }
        if let Some(steps) = self.choices(&self.fields.escalate, &lane)? {
            lane.policy.escalate = steps;
        }

        self.validate(&lane)?;
        Ok(lane)
    }

    /// A fault of the lane as a whole. `words` follow the lane's name.
    pub fn fault(&self, words: &str) -> Fault {
        self.entry.span.fault(format!("lane `{}` {words}", self.id))
    }

    fn work(&self, default: Work, shell: &[String]) -> Result<Work, Fault> {
        let fields = self.fields;
        let mut env = self.env(default.env)?;

        // A script that uses a matrix value may add a variable that holds the value.
        let mut command = |words: &Option<Words>, default: Option<Argv>| match words {
            Some(words) => script::argv(words, shell, self.values, &mut env).map(if_set),
            None => Ok(default),
        };
        Ok(Work {
            task: match default.task {
                Task::Agent(agent) => Task::Agent(Box::new(self.agent(*agent)?)),
                Task::Command(argv) => {
                    Task::Command(command(&fields.run, Some(argv))?.unwrap_or_default())
                }
            },
            done_if: command(&fields.done_if, default.done_if)?,
            setup: command(&fields.setup, default.setup)?,
            verify: command(&fields.verify, default.verify)?,
            after: command(&fields.after, default.after)?,
            inherited_checks: default.inherited_checks,
            env,
            secrets: self.names(&fields.secrets, default.secrets)?,
            database: self.text(&fields.database, default.database, if_set)?,
            evidence: self.evidence(default.evidence)?,
            outputs: self.outputs(default.outputs)?,
            pass_env: self.pass_env(default.pass_env)?,
        })
    }

    fn needs(&self, default: Needs, is_an_agent: bool) -> Result<Needs, Fault> {
        let fields = self.fields;
        Ok(Needs {
            cpus: fields.cpus.or(default.cpus),
            memory: fields.memory.or(default.memory),
            labels: self.names(&fields.runs_on, default.labels)?,
            place: fields.place.unwrap_or(default.place),
            isolate: fields.isolate.unwrap_or(default.isolate),
            network: self.network()?.or(default.network),
            accounts: self.names(&fields.account, default.accounts)?,
            pools: self.names(&fields.pools, default.pools)?,
            locks: self.names(&fields.locks, default.locks)?,
            prefix: self.text(&fields.prefix, default.prefix, if_set)?,
            cost_estimate: match fields.cost.estimate {
                Some(amount) => stated_cost_estimate(amount, is_an_agent),
                None => default.cost_estimate,
            },
            cost_max: fields.cost.max.or(default.cost_max),
            is_maintenance: fields.maintenance.unwrap_or(default.is_maintenance),
        })
    }

    fn policy(&self, default: Policy, is_an_agent: bool) -> Result<Policy, Fault> {
        // On the wire, an estimate of zero would be no estimate.
        const LEAST_ESTIMATE: Duration = Duration::from_micros(1);
        let fields = self.fields;

        Ok(Policy {
            shell: match &fields.shell {
                Some(words) => if_set(script::shell(words, self.values)?),
                None => default.shell,
            },
            priority: fields
                .priority
                .map_or(default.priority, |priority| Priority(priority as u8)),
            estimate: fields
                .estimate
                .map(|estimate| estimate.max(LEAST_ESTIMATE))
                .or(default.estimate),
            timeout: fields.timeout.map_or(default.timeout, if_set),
            idle_timeout: fields.idle_timeout.map_or(default.idle_timeout, if_set),
            first_response_timeout: self
                .first_response_timeout(default.first_response_timeout, is_an_agent),
            retries: fields.retries.unwrap_or(default.retries),
            escalate: if is_an_agent {
                default.escalate
            } else {
                Vec::new()
            },
            on_lost: fields.on_lost.unwrap_or(default.on_lost),
            cache: fields.files.cache.unwrap_or(default.cache),
            inputs: self.inputs(default.inputs)?,
            expose: self
                .names(&fields.expose, default.expose)?
                .into_iter()
                .map(|path| self.exposed(path))
                .collect(),
        })
    }

    fn landing(&self, default: Landing) -> Result<Landing, Fault> {
        let fields = self.fields;
        let parse_branch = |name: &str| check_branch(name).map(|()| name.to_owned());
        let land = fields.land.unwrap_or(default.land);
        let lands = land != laneway_proto::Land::None;

        Ok(Landing {
            workspace: default.workspace,
            land,
            reviewers: if lands { default.reviewers } else { Vec::new() },
            proves: fields.prove.unwrap_or(default.proves && lands),
            base: self
                .parsed("base", &fields.base, parse_branch)?
                .or(default.base),
            is_unstacked: fields.stack.map_or(default.is_unstacked, |stack| !stack),
            keep: self.names(&fields.keep, default.keep)?,
            issue: self
                .parsed("issue", &fields.issue, parse_issue_number)?
                .or(default.issue),
        })
    }

    fn env(&self, mut env: BTreeMap<String, String>) -> Result<BTreeMap<String, String>, Fault> {
        for (name, value) in self.fields.env.iter().flatten() {
            env.insert(name.text.to_string(), fill(value, self.values)?);
        }
        Ok(env)
    }

    fn evidence(&self, default: Vec<Evidence>) -> Result<Vec<Evidence>, Fault> {
        if self.fields.evidence.is_none() {
            return Ok(default);
        }

        let parse = |text: &String| {
            Evidence::parse(text).ok_or_else(|| {
                self.fault(&format!(
                    "has the evidence `{text}`; write `sql` or `mcp:NAME`"
                ))
            })
        };
        self.names(&self.fields.evidence, Vec::new())?
            .iter()
            .map(parse)
            .collect()
    }

    fn network(&self) -> Result<Option<Vec<String>>, Fault> {
        let entries = &self.fields.network;
        for entry in entries.iter().flatten() {
            let host = fill(entry, self.values)?;
            HostRule::parse(&host)
                .map_err(|cause| entry.span.fault(format!("`{host}` in `network` {cause}")))?;
        }
        entries
            .as_ref()
            .map(|_| self.names(entries, Vec::new()))
            .transpose()
    }

    /// Makes an exposed path absolute. A `~` is left for the worker, whose home may be another.
    fn exposed(&self, path: String) -> String {
        if path.is_empty() || Path::new(&path).starts_with("~") {
            path
        } else {
            resolve(self.folder, path.as_ref())
        }
    }

    /// Fills the matrix values into a text field and converts it, or else takes the default.
    pub fn text<T>(
        &self,
        field: &Option<Text>,
        default: T,
        convert: impl FnOnce(String) -> T,
    ) -> Result<T, Fault> {
        match field {
            Some(text) => fill(text, self.values).map(convert),
            None => Ok(default),
        }
    }

    pub fn fill_all(&self, texts: &[Text]) -> Result<Vec<String>, Fault> {
        texts.iter().map(|text| fill(text, self.values)).collect()
    }

    /// Reads a list as a sorted set, so that lanes which ask for the same things have one shape.
    pub fn names(
        &self,
        field: &Option<Vec<Text>>,
        default: Vec<String>,
    ) -> Result<Vec<String>, Fault> {
        let Some(texts) = field else {
            return Ok(default);
        };

        let mut names = self.fill_all(texts)?;
        names.sort();
        names.dedup();
        Ok(names)
    }

    fn parsed<T>(
        &self,
        key: &str,
        field: &Option<Text>,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Fault> {
        let Some(text) = field else { return Ok(None) };

        let value = parse(&fill(text, self.values)?);
        value
            .map(Some)
            .map_err(|cause| text.span.fault(format!("`{key}: {text}` {cause}")))
    }
}

fn parse_issue_number(text: &str) -> Result<u64, String> {
    let number = text
        .trim()
        .trim_start_matches('#')
        .parse()
        .ok()
        .filter(|number| *number > 0);
    number.ok_or_else(|| "is not the number of an issue".into())
}

/// Makes `path` absolute, from `folder` or, if it starts with `~`, from this user's home.
pub fn resolve(folder: &Path, path: &Path) -> String {
    let at_home = path
        .strip_prefix("~")
        .ok()
        .and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let whole = at_home.unwrap_or_else(|| folder.join(path));
    whole
        .components()
        .collect::<PathBuf>()
        .to_string_lossy()
        .into_owned()
}
