//! One lane, with its defaults, matrix values and shell resolved.
//!
//! Every field belongs to one part, and the part decides how the field is treated:
//!
//! | Part | In the cache key | In the shape | An edit counts as a change |
//! | --- | --- | --- | --- |
//! | [`Work`] | yes | only the agent and its model | yes |
//! | [`Needs`] | no | yes | no |
//! | [`Policy`] | no | only whether the priority is urgent | no |
//! | [`Landing`] | no | only whether it has a repository, and reviews or a proof | as [`Lane::differs_from`] says |
//!
//! The conversions in `wire.rs` and the rules in `defaults.rs`, `privilege.rs` and `inherit.rs`
//! name every field, so a new field does not compile until it has a place in each.

mod check;
mod defaults;
mod inherit;
mod privilege;
mod role;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::BTreeMap;
use std::time::Duration;

pub use check::check_spec;
pub use defaults::{Source, stated_cost_estimate};
use laneway_proto::{AgentChoice, Isolate, Land, McpServer, OnLost, Place, Verifier};
pub use privilege::ChildRequest;
pub use role::Role;

use crate::ids::LaneIndex;
use crate::isolation::Isolation;
use crate::money::Usd;
use crate::time::Wall;
use crate::units::{WHOLE, parse_percent_as_share};

/// A program and its arguments.
pub type Argv = Vec<String>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lane {
    pub id: String,
    pub title: String,
    /// The name that stands for this lane and the others of its matrix.
    pub matrix: Option<String>,
    /// The lanes that its file says it `needs`.
    pub dependencies: Vec<LaneIndex>,
    pub work: Work,
    pub needs: Needs,
    pub policy: Policy,
    pub landing: Landing,
    pub provenance: Provenance,
}

/// All that can bear on what the lane produces.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Work {
    pub task: Task,
    pub env: BTreeMap<String, String>,
    /// The worker's variables that the lane reads.
    pub pass_env: Vec<String>,
    pub secrets: Vec<String>,
    pub database: Option<String>,
    pub evidence: Vec<Evidence>,
    pub done_if: Option<Argv>,
    pub setup: Option<Argv>,
    pub verify: Option<Argv>,
    /// The checks of the lanes that added this one, where they differ from its own.
    pub inherited_checks: Vec<Verifier>,
    pub after: Option<Argv>,
    /// Globs, relative to the workspace.
    pub outputs: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Task {
    Command(Argv),
    Agent(Box<AgentTask>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentTask {
    /// The agent's name, as in `claude`.
    pub name: String,
    pub prompt: String,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub system_prompt: Option<String>,
    /// A JSON Schema.
    pub output_schema: Option<String>,
    /// `None` stands for read, edit and shell.
    pub tools: Option<Vec<String>>,
    pub mcp: BTreeMap<String, McpServer>,
    pub args: Vec<String>,
}

/// What a lane must have used for its success to count.
#[derive(Clone, Debug, PartialEq)]
pub enum Evidence {
    Sql,
    /// The MCP server with this name.
    Mcp(String),
}

/// What the lane asks of the fleet. Lanes with equal needs fit, or do not fit, alike.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Needs {
    /// In thousandths of a CPU.
    pub cpus: Option<Amount>,
    /// In bytes.
    pub memory: Option<Amount>,
    /// Worker labels, each `key=value` or a bare key.
    pub labels: Vec<String>,
    pub place: Place,
    pub isolate: Isolate,
    /// The only hosts that the lane may reach. `None` stands for all.
    pub network: Option<Vec<String>>,
    /// Accounts and groups, any of which will do.
    pub accounts: Vec<String>,
    pub pools: Vec<String>,
    pub locks: Vec<String>,
    /// Names the start of the lane's prompt, which the vendor caches.
    pub prefix: Option<String>,
    pub cost_estimate: Option<Usd>,
    pub cost_max: Option<Usd>,
    pub is_maintenance: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Amount {
    Exactly(u64),
    /// In millionths of what the worker has.
    Share(u32),
}

/// When and how the lane is run, which has no bearing on what it produces.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub priority: Priority,
    pub estimate: Option<Duration>,
    pub timeout: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    /// How long an agent's model may take to answer at first. A command has no such limit.
    pub first_response_timeout: Option<Duration>,
    pub retries: u32,
    /// The agents that take over in turn, each when the one before has failed.
    pub escalate: Vec<AgentChoice>,
    pub on_lost: OnLost,
    pub cache: bool,
    /// Globs, relative to the workspace. The cache key has the files that they match.
    pub inputs: Vec<String>,
    /// Paths that the lane may read though it is isolated. Each is absolute, or starts with `~`.
    pub expose: Vec<String>,
    /// The shell for the scripts of the lanes that this lane adds. `None` stands for `sh`.
    pub shell: Option<Argv>,
}

/// From 0, which goes first, to 4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Priority(pub u8);

/// Where the lane works, and where its work goes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Landing {
    pub workspace: Workspace,
    pub land: Land,
    /// `None` stands for the batch's base.
    pub base: Option<String>,
    /// True if the lane starts from the base alone, without the unmerged work of its dependencies.
    pub is_unstacked: bool,
    /// Folders that survive from one clean checkout to the next.
    pub keep: Vec<String>,
    /// The number of the issue that the lane closes.
    pub issue: Option<u64>,
    pub reviewers: Vec<AgentChoice>,
    /// True if the change's new tests are also run without it.
    pub proves: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Workspace {
    /// The batch's folder if it has one, and otherwise a scratch folder.
    #[default]
    Usual,
    /// An absolute path.
    Dir(String),
    /// A worktree of the batch's repository.
    Worktree,
}

/// What the leader knows of the lane beyond its file. No client may set any of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Provenance {
    /// True if a later version of the file left the lane out. It keeps its position, so that other
    /// lanes keep theirs.
    pub is_dropped: bool,
    /// `None` for a lane that was submitted with its batch.
    pub joined: Option<Joined>,
    /// How many results lie between this lane and a lane of the file.
    pub depth: u32,
    /// The lane that was split into this one and others.
    pub part_of: Option<LaneIndex>,
    /// For a lane that a source has made: the id of its issue.
    pub issue: Option<String>,
    /// For a lane that such a lane has added, at any depth: that lane.
    pub root: Option<LaneIndex>,
    /// The lanes that this lane was blocked on, or was split into.
    pub found_dependencies: Vec<LaneIndex>,
    /// True if an agent added this lane, or added a lane above it.
    pub is_added_by_agent: bool,
    /// The medians of the lane's earlier runs, which stand in for the estimates that it lacks.
    pub usual_time: Option<Duration>,
    pub usual_cost: Option<Usd>,
}

/// When a lane joined a batch that was already there.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Joined {
    pub at: Wall,
    /// The batch's epoch at that time.
    pub epoch: u32,
}

impl Lane {
    pub fn agent(&self) -> Option<&AgentTask> {
        match &self.work.task {
            Task::Command(_) => None,
            Task::Agent(agent) => Some(agent),
        }
    }

    /// True for an agent's lane, and for a lane that an agent has added. Both are guarded and
    /// isolated alike.
    pub fn is_by_agent(&self) -> bool {
        self.agent().is_some() || self.provenance.is_added_by_agent
    }

    pub fn isolation(&self) -> Isolation {
        match self.needs.isolate {
            _ if self.needs.network.is_some() => Isolation::Network,
            Isolate::Unset if self.is_by_agent() => Isolation::Any,
            Isolate::Unset | Isolate::None => Isolation::None,
            Isolate::Auto => Isolation::Any,
            Isolate::Bwrap => Isolation::Bwrap,
        }
    }

    pub fn is_isolated(&self) -> bool {
        self.isolation() != Isolation::None
    }

    pub fn has_a_worktree(&self) -> bool {
        self.landing.workspace == Workspace::Worktree
    }

    /// True if the lane has any of `inputs`, `outputs`, `cache` and `pass_env`.
    pub fn names_files(&self) -> bool {
        let lists = [&self.policy.inputs, &self.work.outputs, &self.work.pass_env];
        self.policy.cache || lists.iter().any(|list| !list.is_empty())
    }

    /// All that the lane waits for: the lanes that its file names, and those that its results have
    /// named.
    pub fn all_dependencies(&self) -> Vec<LaneIndex> {
        let mut all = [&self.dependencies[..], &self.provenance.found_dependencies].concat();
        all.sort_unstable();
        all.dedup();
        all
    }

    /// The lane's own `setup` and `verify`. Either may be empty.
    pub fn own_check(&self) -> Verifier {
        Verifier {
            setup: self.work.setup.clone().unwrap_or_default(),
            verify: self.work.verify.clone().unwrap_or_default(),
            env: self.work.env.clone(),
            names_a_shell: self.policy.shell.is_some(),
        }
    }

    /// The checks that the lane's work must pass: those that it has inherited, and then its own.
    pub fn checks(&self) -> Vec<Verifier> {
        let own = self.work.verify.is_some().then(|| self.own_check());
        self.work
            .inherited_checks
            .iter()
            .cloned()
            .chain(own)
            .collect()
    }

    /// True if a result of `other` would not do for this lane, as after an edit to a lane that has
    /// already succeeded.
    pub fn differs_from(&self, other: &Self) -> bool {
        // An import works out `base`, `stack` and `issue` afresh each time, and `keep` only saves
        // time. A review or a proof comes too late for work that has landed.
        let Landing {
            workspace,
            land,
            base: _,
            is_unstacked: _,
            keep: _,
            issue: _,
            reviewers: _,
            proves: _,
        } = &self.landing;

        self.work != other.work
            || *workspace != other.landing.workspace
            || *land != other.landing.land
    }
}

impl Default for Task {
    fn default() -> Self {
        Self::Command(Argv::new())
    }
}

impl Priority {
    pub const FIRST: Self = Self(0);
    /// The last priority that goes ahead of maintenance, and the first that ageing can lead to.
    pub const URGENT: Self = Self(1);
    pub const LAST: Self = Self(4);
}

impl Default for Priority {
    fn default() -> Self {
        Self(2)
    }
}

impl Amount {
    /// Reads a percentage, or whatever `parse_exact` reads.
    pub fn parse(text: &str, parse_exact: fn(&str) -> Result<u64, String>) -> Result<Self, String> {
        match text.trim().strip_suffix('%') {
            Some(percent) => parse_percent_as_share(percent).map(Self::Share),
            None => parse_exact(text).map(Self::Exactly),
        }
    }

    /// What the amount comes to on a worker that has `whole`.
    pub fn of(self, whole: u64) -> u64 {
        match self {
            Self::Exactly(amount) => amount,
            Self::Share(share) => {
                (u128::from(whole) * u128::from(share.min(WHOLE)) / u128::from(WHOLE)) as u64
            }
        }
    }
}

impl Evidence {
    /// Reads `sql` or `mcp:NAME`.
    pub fn parse(text: &str) -> Option<Self> {
        match text.strip_prefix("mcp:") {
            Some(server) => Some(Self::Mcp(server.into())),
            None => (text == "sql").then_some(Self::Sql),
        }
    }
}

impl std::fmt::Display for Evidence {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Sql => write!(f, "sql"),
            Self::Mcp(server) => write!(f, "mcp:{server}"),
        }
    }
}
