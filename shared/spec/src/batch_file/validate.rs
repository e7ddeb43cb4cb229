//! Refuses a lane whose fields do not fit together, or that is above a limit.

use laneway_model::lane::{AgentTask, Evidence, Lane, Role, Task};
use laneway_model::limits::{
    ARGUMENT_BYTES, ID_BYTES, LANE_BYTES, NAMES, PROMPT_BYTES, TITLE_BYTES,
};
use laneway_proto::{Isolate, Land};

use super::lane::LaneBuilder;
use crate::yaml::Fault;

/// The limit on an agent's setting, which may become one argument of its program.
const SETTING_BYTES: usize = 100 * 1024;

impl LaneBuilder<'_> {
    pub fn validate(&self, lane: &Lane) -> Result<(), Fault> {
        self.check_cache_has_inputs(lane)?;
        check_evidence(lane).map_err(|words| self.fault(&words))?;

        match &lane.work.task {
            Task::Agent(agent) => {
                check_agent(lane, agent).map_err(|words| self.fault(words))?;
                (self.checks.agent)(lane).map_err(|words| self.fault(&words))?;
            }
            Task::Command(argv) if argv.first().is_none_or(String::is_empty) => {
                let fault = self
                    .entry
                    .span
                    .fault(format!("lane `{}` has nothing to run", self.entry));
                return Err(fault.hint("give it a `run`, or an `agent` and a `prompt`"));
            }
            Task::Command(_) => {}
        }

        check_delivery(lane).map_err(|words| self.fault(words))?;
        for role in lane.roles().skip(1) {
            self.check_role(lane, role)?;
        }
        check_limits(lane).map_err(|words| self.fault(words))
    }

    fn check_role(&self, lane: &Lane, role: Role) -> Result<(), Fault> {
        let lane = lane.clone().in_role(role);
        let agent = lane.agent().expect("only an agent escalates");
        let field = if role.is_a_reviewer() {
            "review"
        } else {
            "escalate"
        };
        let fault =
            |words: &str| self.fault(&format!("{words}, for `{}` under `{field}`", agent.name));

        check_agent(&lane, agent)
            .and(check_limits(&lane))
            .map_err(fault)?;
        (self.checks.agent)(&lane).map_err(|words| fault(&words))
    }

    fn check_cache_has_inputs(&self, lane: &Lane) -> Result<(), Fault> {
        if lane.policy.cache && self.fields.files.inputs.is_none() {
            let fault = self.entry.span.fault(format!(
                "lane `{}` has `cache`, and no `inputs`",
                self.entry
            ));
            return Err(fault.hint("name the files that it reads, or write `inputs: []`"));
        }
        Ok(())
    }
}

fn check_evidence(lane: &Lane) -> Result<(), String> {
    for evidence in &lane.work.evidence {
        match evidence {
            Evidence::Sql if lane.work.database.is_none() => {
                return Err("has the evidence `sql`, and no `database`".into());
            }
            Evidence::Mcp(_) if lane.agent().is_none() => {
                return Err(format!("has the evidence `{evidence}`, and runs no agent"));
            }
            Evidence::Sql | Evidence::Mcp(_) => {}
        }
    }
    Ok(())
}

fn check_delivery(lane: &Lane) -> Result<(), &'static str> {
    let landing = &lane.landing;
    let network = lane.needs.network.as_ref();

    first_fault([
        (
            landing.land == Land::None && (landing.proves || !landing.reviewers.is_empty()),
            "has `review` or `prove`, and lands no change; both need a `repo`, and a `land` other than `none`",
        ),
        (
            landing.proves && lane.work.verify.is_none(),
            "has `prove`, and no `verify` that would run its tests",
        ),
        (
            lane.agent().is_none() && !lane.policy.escalate.is_empty(),
            "has `escalate`, and runs no agent",
        ),
        (
            network.is_some() && lane.needs.isolate == Isolate::None,
            "has `network`, which holds only under isolation, and `isolate: none`",
        ),
        (
            network.is_some_and(|hosts| hosts.len() > NAMES),
            "is above the limit of 64 hosts under `network`",
        ),
    ])
}

fn check_agent(lane: &Lane, agent: &AgentTask) -> Result<(), &'static str> {
    let settings = [&agent.system_prompt, &agent.output_schema, &agent.effort]
        .into_iter()
        .flatten();
    let longest_setting = settings.chain(&agent.args).map(String::len).max();
    let is_like_a_flag = [&agent.model, &agent.effort]
        .into_iter()
        .flatten()
        .any(|word| word.starts_with('-'));

    first_fault([
        (
            agent.prompt.trim().is_empty(),
            "has an agent, and no `prompt` or `prompt_file`",
        ),
        (
            agent.prompt.len() > PROMPT_BYTES,
            "has a prompt above the limit of 4 MiB",
        ),
        (
            longest_setting > Some(SETTING_BYTES),
            "has a `system_prompt`, `output_schema` or argument above the limit of 100 KiB",
        ),
        (
            agent
                .model
                .as_ref()
                .is_some_and(|model| model.len() > ID_BYTES)
                || is_like_a_flag,
            "has a `model` or `effort` that is no name",
        ),
        (
            lane.work.database.is_some() && agent.mcp.contains_key("database"),
            "has an MCP server named `database`, which is its broker's name",
        ),
    ])
}

fn check_limits(lane: &Lane) -> Result<(), &'static str> {
    let Lane {
        work,
        needs,
        policy,
        ..
    } = lane;
    let lists = [&needs.accounts, &needs.pools, &needs.locks, &work.secrets];

    first_fault([
        (
            longest_argument(lane) > Some(ARGUMENT_BYTES),
            "has a script, argument or variable above the system's limit of 128 KiB; put it in a file",
        ),
        (
            policy.expose.len() > NAMES,
            "is above the limit of 64 paths under `expose`",
        ),
        (
            policy
                .expose
                .iter()
                .any(|path| path.is_empty() || path.len() > 1024),
            "has a path under `expose` that is empty, or above 1 KiB",
        ),
        (
            lane.title.len() > TITLE_BYTES,
            "has a title above the limit of 4 KiB",
        ),
        (
            lane.encoded_len() > LANE_BYTES,
            "is above the limit of 8 MiB for one lane",
        ),
        (
            lists.iter().any(|list| list.len() > NAMES),
            "is above the limit of 64 accounts, pools, locks or secrets",
        ),
        (
            lists
                .into_iter()
                .flatten()
                .any(|name| !(1..=ID_BYTES).contains(&name.len())),
            "has a name that is empty, or above the limit of 200 bytes",
        ),
        (
            lane.landing.land != Land::None && policy.cache,
            "has `cache` and lands its work, which a hit could not do; give it `land: none` or `cache: false`",
        ),
        (
            needs
                .prefix
                .as_ref()
                .is_some_and(|prefix| prefix.len() > ID_BYTES),
            "has a `prefix` above the limit of 200 bytes; it is a key, not the text",
        ),
    ])
}

/// The length of the longest argument or `NAME=value` that any step of the lane starts with.
fn longest_argument(lane: &Lane) -> Option<usize> {
    let work = &lane.work;
    let run = match &work.task {
        Task::Command(argv) => Some(argv),
        Task::Agent(_) => None,
    };
    let steps = [&work.done_if, &work.setup, &work.verify, &work.after]
        .into_iter()
        .flatten();

    let arguments = steps.chain(run).flatten().map(String::len);
    let variables = work
        .env
        .iter()
        .map(|(name, value)| name.len() + 1 + value.len());
    arguments.chain(variables).max()
}

fn first_fault<const N: usize>(faults: [(bool, &'static str); N]) -> Result<(), &'static str> {
    match faults.into_iter().find(|(is_found, _)| *is_found) {
        Some((_, words)) => Err(words),
        None => Ok(()),
    }
}
