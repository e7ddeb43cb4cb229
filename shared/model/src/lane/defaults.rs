//! The value that each field of a lane has when its author leaves the field out.
//!
//! A lane of a batch file starts blank, and a lane that a result adds starts from its parent. Each
//! part is taken apart without `..`, so that a new field does not compile until it is either
//! copied or left blank here. The limits that an author cannot override are in `inherit.rs`.

use std::time::Duration;

use laneway_proto::Land;

use super::{AgentTask, Evidence, Landing, Lane, Needs, Policy, Provenance, Task, Work, Workspace};
use crate::if_set;
use crate::money::Usd;

const AGENT_TIMEOUT: Duration = Duration::from_secs(2 * 3600);
const AGENT_IDLE_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const FIRST_RESPONSE_TIMEOUT: Duration = Duration::from_secs(5 * 60);

/// Where a lane is written.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    BatchFile {
        has_a_repo: bool,
    },
    /// The result of this lane adds it.
    Parent(&'a Lane),
}

impl<'a> Source<'a> {
    /// The agent of a lane that gives neither `agent` nor `run`.
    pub fn default_agent(self) -> Option<&'a str> {
        match self {
            Self::BatchFile { .. } => None,
            Self::Parent(parent) => parent.agent().map(|agent| &*agent.name),
        }
    }

    /// The lane that its author gets by choosing only its agent, if any, and its `dir`, if any.
    ///
    /// Those two come first because other defaults depend on them.
    pub fn defaults(self, agent: Option<&str>, dir: Option<String>) -> Lane {
        match self {
            Self::BatchFile { has_a_repo } => file_lane(has_a_repo, agent, dir),
            Self::Parent(parent) => child_lane(parent, agent, dir),
        }
    }
}

/// The estimate of a lane that states `amount`.
///
/// An agent with no estimate gets the usual estimate, so an agent's zero becomes the least amount.
pub fn stated_cost_estimate(amount: Usd, is_an_agent: bool) -> Option<Usd> {
    if is_an_agent {
        Some(amount.max(Usd(1)))
    } else {
        if_set(amount)
    }
}

fn file_lane(has_a_repo: bool, agent: Option<&str>, dir: Option<String>) -> Lane {
    let mut lane = Lane::default();
    lane.landing.workspace = match dir {
        Some(dir) => Workspace::Dir(dir),
        None if has_a_repo => Workspace::Worktree,
        None => Workspace::Usual,
    };

    if let Some(name) = agent {
        lane.work.task = blank_agent(name);
        add_agent_timeouts(&mut lane.policy);
    }
    lane.landing.land = default_land(&lane);
    lane
}

/// An agent's work in a worktree is pushed to a branch. A command lands nothing unless asked.
fn default_land(lane: &Lane) -> Land {
    if lane.agent().is_some() && lane.has_a_worktree() {
        Land::Branch
    } else {
        Land::None
    }
}

fn blank_agent(name: &str) -> Task {
    Task::Agent(Box::new(AgentTask {
        name: name.into(),
        ..AgentTask::default()
    }))
}

/// An agent can hang or loop while nobody watches, so it has limits where a command has none.
fn add_agent_timeouts(policy: &mut Policy) {
    policy.timeout.get_or_insert(AGENT_TIMEOUT);
    policy.idle_timeout.get_or_insert(AGENT_IDLE_TIMEOUT);
    policy.first_response_timeout = Some(FIRST_RESPONSE_TIMEOUT);
}

fn child_lane(parent: &Lane, agent: Option<&str>, dir: Option<String>) -> Lane {
    let Lane {
        work,
        needs,
        policy,
        landing,
        id: _,
        title: _,
        matrix: _,
        dependencies: _,
        provenance: _,
    } = parent;

    let mut child = Lane {
        id: String::new(),
        title: String::new(),
        matrix: None,
        dependencies: Vec::new(),
        work: child_work(work, agent),
        needs: child_needs(needs),
        policy: child_policy(policy),
        landing: child_landing(landing, dir),
        provenance: Provenance::default(),
    };

    // An agent that was given no time limit hands that choice down, even to another agent.
    match (agent, parent.agent()) {
        (None, _) => child.policy.first_response_timeout = None,
        (Some(_), None) => add_agent_timeouts(&mut child.policy),
        (Some(name), Some(parents)) if name == parents.name => {}
        (Some(_), Some(_)) => child.policy.first_response_timeout = Some(FIRST_RESPONSE_TIMEOUT),
    }
    child
}

/// The parent's `done_if` and files describe its own piece of work, so the child starts without.
fn child_work(parent: &Work, agent: Option<&str>) -> Work {
    let Work {
        task,
        env,
        secrets,
        database,
        evidence,
        setup,
        verify,
        after,
        pass_env: _,
        done_if: _,
        inherited_checks: _,
        outputs: _,
    } = parent;

    Work {
        task: child_task(task, agent),
        env: env.clone(),
        pass_env: Vec::new(),
        secrets: secrets.clone(),
        database: database.clone(),
        evidence: child_evidence(evidence, agent.is_some()),
        done_if: None,
        setup: setup.clone(),
        verify: verify.clone(),
        inherited_checks: Vec::new(),
        after: after.clone(),
        outputs: Vec::new(),
    }
}

/// One agent's model, tools and arguments mean nothing to another agent.
fn child_task(parent: &Task, agent: Option<&str>) -> Task {
    match (parent, agent) {
        (Task::Command(_), None) => parent.clone(),
        (Task::Agent(parents), Some(name)) if parents.name == name => parent.clone(),
        (Task::Command(_) | Task::Agent(_), Some(name)) => blank_agent(name),
        (Task::Agent(_), None) => Task::default(),
    }
}

/// A command cannot call an MCP server, so it is not asked to show that it has.
fn child_evidence(parent: &[Evidence], is_an_agent: bool) -> Vec<Evidence> {
    let applies = |evidence: &&Evidence| match evidence {
        Evidence::Sql => true,
        Evidence::Mcp(_) => is_an_agent,
    };
    parent.iter().filter(applies).cloned().collect()
}

fn child_needs(parent: &Needs) -> Needs {
    // Every field is copied. They are listed so that a new field gets a decision too.
    let Needs {
        cpus: _,
        memory: _,
        labels: _,
        place: _,
        isolate: _,
        network: _,
        accounts: _,
        pools: _,
        locks: _,
        prefix: _,
        cost_estimate: _,
        cost_max: _,
        is_maintenance: _,
    } = parent;

    parent.clone()
}

fn child_policy(parent: &Policy) -> Policy {
    let Policy {
        priority,
        estimate,
        timeout,
        idle_timeout,
        first_response_timeout,
        retries,
        escalate,
        on_lost,
        expose,
        shell,
        cache: _,
        inputs: _,
    } = parent;

    Policy {
        priority: *priority,
        estimate: *estimate,
        timeout: *timeout,
        idle_timeout: *idle_timeout,
        first_response_timeout: *first_response_timeout,
        retries: *retries,
        escalate: escalate.clone(),
        on_lost: *on_lost,
        cache: false,
        inputs: Vec::new(),
        expose: expose.clone(),
        shell: shell.clone(),
    }
}

/// The child lands as its parent does, if it has a worktree to land. It closes no issue.
fn child_landing(parent: &Landing, dir: Option<String>) -> Landing {
    let Landing {
        workspace,
        land,
        base,
        is_unstacked,
        keep,
        reviewers,
        proves,
        issue: _,
    } = parent;
    let workspace = dir.map_or_else(|| workspace.clone(), Workspace::Dir);

    Landing {
        land: if workspace == Workspace::Worktree {
            *land
        } else {
            Land::None
        },
        workspace,
        base: base.clone(),
        is_unstacked: *is_unstacked,
        keep: keep.clone(),
        issue: None,
        reviewers: reviewers.clone(),
        proves: *proves,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IN_A_REPO: Source<'_> = Source::BatchFile { has_a_repo: true };
    const MINUTE: Duration = Duration::from_secs(60);

    fn timeouts(lane: &Lane) -> [Option<u64>; 3] {
        let policy = &lane.policy;
        [
            policy.timeout,
            policy.idle_timeout,
            policy.first_response_timeout,
        ]
        .map(|limit| Some(limit?.as_secs() / 60))
    }

    #[test]
    fn only_an_agent_has_time_limits_by_default() {
        assert_eq!(
            timeouts(&IN_A_REPO.defaults(Some("claude"), None)),
            [Some(120), Some(15), Some(5)]
        );
        assert_eq!(timeouts(&IN_A_REPO.defaults(None, None)), [None; 3]);
    }

    #[test]
    fn only_an_agent_in_a_worktree_lands_by_default() {
        let land = |source: Source<'_>, agent, dir: Option<&str>| {
            source.defaults(agent, dir.map(Into::into)).landing.land
        };

        assert_eq!(land(IN_A_REPO, Some("claude"), None), Land::Branch);
        assert_eq!(land(IN_A_REPO, None, None), Land::None);
        assert_eq!(land(IN_A_REPO, Some("claude"), Some("/srv")), Land::None);
        assert_eq!(
            land(
                Source::BatchFile { has_a_repo: false },
                Some("claude"),
                None
            ),
            Land::None
        );
    }

    #[test]
    fn a_child_lands_as_its_parent_does_unless_it_leaves_the_worktree() {
        let mut parent = IN_A_REPO.defaults(None, None);
        assert_eq!(
            Source::Parent(&parent)
                .defaults(Some("claude"), None)
                .landing
                .land,
            Land::None
        );

        parent.landing.land = Land::Merge;
        assert_eq!(
            Source::Parent(&parent).defaults(None, None).landing.land,
            Land::Merge
        );
        assert_eq!(
            Source::Parent(&parent)
                .defaults(None, Some("/srv".into()))
                .landing
                .land,
            Land::None
        );
    }

    #[test]
    fn an_agent_that_a_command_adds_gets_the_limits_that_the_command_lacks() {
        let mut parent = IN_A_REPO.defaults(None, None);
        parent.policy.timeout = Some(MINUTE);

        assert_eq!(
            timeouts(&Source::Parent(&parent).defaults(Some("claude"), None)),
            [Some(1), Some(15), Some(5)]
        );
    }

    #[test]
    fn an_agents_settings_pass_only_to_the_same_agent() {
        let mut parent = IN_A_REPO.defaults(Some("claude"), None);
        let agent = AgentTask {
            name: "claude".into(),
            model: Some("opus".into()),
            ..AgentTask::default()
        };
        parent.work.task = Task::Agent(agent.into());
        parent.work.evidence = vec![Evidence::Mcp("docs".into()), Evidence::Sql];
        parent.policy.timeout = None;
        parent.policy.first_response_timeout = Some(MINUTE);
        let child = |agent| Source::Parent(&parent).defaults(agent, None);

        assert_eq!(Source::Parent(&parent).default_agent(), Some("claude"));
        assert_eq!(child(Some("claude")), parent);
        assert_eq!(child(Some("codex")).work.task, blank_agent("codex"));
        assert_eq!(timeouts(&child(Some("codex"))), [None, Some(15), Some(5)]);
        assert_eq!(child(None).work.task, Task::Command(Vec::new()));
        assert_eq!(child(None).work.evidence, [Evidence::Sql]);
    }

    #[test]
    fn what_describes_the_parents_own_work_is_not_handed_down() {
        let mut shared = IN_A_REPO.defaults(None, None);
        shared.work.verify = Some(vec!["make".into()]);
        shared.needs.locks = vec!["deploy".into()];

        let mut parent = shared.clone();
        parent.title = "The parent".into();
        parent.work.done_if = Some(vec!["true".into()]);
        parent.work.outputs = vec!["dist".into()];
        parent.work.pass_env = vec!["NPM_TOKEN".into()];
        parent.policy.cache = true;
        parent.policy.inputs = vec!["src".into()];
        parent.landing.issue = Some(7);
        parent.provenance.depth = 1;

        assert_eq!(Source::Parent(&parent).defaults(None, None), shared);
    }

    #[test]
    fn an_agents_estimate_of_zero_is_still_an_estimate() {
        assert_eq!(stated_cost_estimate(Usd::ZERO, true), Some(Usd(1)));
        assert_eq!(stated_cost_estimate(Usd::ZERO, false), None);
    }
}
