//! Why a lane waits. The scheduler returns these values, and every explanation prints them.

mod account;
mod budget;
mod remote;
mod wording;

use std::sync::Arc;
use std::time::Duration;

pub use account::{AccountBar, Bar};
pub use budget::{Cap, Shortfall};
pub use remote::{Minutes, NoSandbox};

use crate::time::Wall;

type Name = Arc<str>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    Dependency {
        on: Name,
        state: &'static str,
        others: u32,
    },
    /// Stands for all the lanes of a batch that wait on others.
    Dependencies,
    Parallel {
        batch: Name,
        limit: u32,
    },
    NoWorker,
    /// The batch belongs to a `run` whose worker is not there.
    NoRun {
        file: Name,
    },
    NoLabels {
        labels: Arc<[String]>,
    },
    NoAgent {
        agent: Name,
    },
    /// Workers have the agent, and not the login or key that the account stands for.
    NoCredential {
        agent: Name,
        account: Name,
        login: bool,
    },
    Unfit {
        worker: Name,
        why: laneway_proto::Unfit,
    },
    NoBwrap,
    NoIsolation,
    NoGit,
    /// Its prompt names a package that has grown past a limit.
    Drift {
        batch: Name,
        package: Name,
        why: Name,
    },
    /// Other lanes have failed its `verify` on a base that fails it too.
    RedBase {
        batch: Name,
        base: Name,
        commit: Name,
    },
    /// It builds on work that a person has yet to merge, or to approve.
    ParentUnmerged {
        batch: Name,
        parent: Name,
        is_held: bool,
    },
    /// The agent stopped at a budget of its own.
    AgentBudget {
        batch: Name,
    },
    Draining {
        worker: Name,
    },
    Slots {
        busy: u32,
        workers: u32,
    },
    Cpus {
        wants: u64,
        free: u64,
        of: u64,
        worker: Name,
    },
    Memory {
        wants: u64,
        free: u64,
        of: u64,
        worker: Name,
    },
    ShortOfMemory {
        worker: Name,
    },
    /// Larger than every worker, and none is empty.
    Oversized {
        memory: bool,
        worker: Name,
        running: u32,
    },
    /// The worker runs an oversized lane, or is kept clear for a large one.
    KeptClear {
        worker: Name,
    },
    RetryDelay {
        attempt: u32,
        until: Wall,
    },
    /// `code` is the lane's own word for what put it off.
    Deferred {
        attempt: u32,
        code: Name,
        until: Wall,
    },
    HostBusy {
        worker: Name,
        until: Wall,
    },
    Sick {
        worker: Name,
        until: Option<Wall>,
    },
    Pool {
        pool: Name,
        items: u32,
    },
    /// The holder is not named if it is another owner's.
    Lock {
        lock: Name,
        holder: Option<(Name, Name)>,
    },
    Account(Box<AccountBar>),
    /// The fleet file has no such account, or not for this owner.
    NoAccount {
        names: Arc<[String]>,
    },
    Budget(Box<Shortfall>),
    Sandbox(Box<NoSandbox>),
    WarmUp {
        prefix: Name,
        until: Wall,
    },
    MaintenanceShare {
        batch: Name,
        /// In millionths.
        share: u32,
        starts: u32,
        maintenance_starts: u32,
        parked: bool,
    },
    /// `file` is empty unless the batch belongs to a `run`.
    Paused {
        batch: Name,
        file: Name,
    },
    OwnerPaused {
        owner: Name,
    },
    /// The owner whose token submitted the batch has lost it.
    OwnerGone {
        owner: Name,
        batch: Name,
    },
    AllPaused,
    Breaker {
        batch: Name,
        errors: u32,
        within: Duration,
    },
    Deadline {
        batch: Name,
        at: Wall,
    },
    WorkerLost {
        worker: Name,
        batch: Name,
        lane: Name,
    },
    StoreFull,
    Queued,
}

pub const CODES: [&str; 27] = [
    "dependency",
    "parallel",
    "no_worker",
    "no_agent",
    "slots",
    "cpus",
    "memory",
    "pool",
    "lock",
    "account_hold",
    "account_room",
    "account_concurrency",
    "account_out",
    "budget",
    "warm_up",
    "retry_delay",
    "remote_max",
    "provider",
    "paused",
    "breaker",
    "deadline",
    "maintenance_share",
    "drift",
    "red_base",
    "parent_unmerged",
    "worker_lost",
    "queued",
];

impl Reason {
    pub fn code(&self) -> &'static str {
        match self {
            Self::Dependency { .. } | Self::Dependencies => "dependency",
            Self::Parallel { .. } => "parallel",
            Self::NoWorker | Self::NoRun { .. } | Self::NoLabels { .. } | Self::Draining { .. } => "no_worker",
            Self::Sick { .. } | Self::Unfit { .. } | Self::NoBwrap | Self::NoIsolation | Self::NoGit => "no_worker",
            Self::Drift { .. } => "drift",
            Self::RedBase { .. } => "red_base",
            Self::ParentUnmerged { .. } => "parent_unmerged",
            Self::NoAgent { .. } | Self::NoCredential { .. } => "no_agent",
            Self::Slots { .. } => "slots",
            Self::Cpus { .. } | Self::Oversized { memory: false, .. } => "cpus",
            Self::Memory { .. } | Self::ShortOfMemory { .. } | Self::Oversized { memory: true, .. } => "memory",
            Self::Pool { .. } => "pool",
            Self::Lock { .. } => "lock",
            Self::Account(account) => account.bar.code(),
            Self::NoAccount { .. } => "account_out",
            Self::Budget(_) | Self::AgentBudget { .. } => "budget",
            Self::Sandbox(lack) => lack.code(),
            Self::WarmUp { .. } => "warm_up",
            Self::MaintenanceShare { .. } => "maintenance_share",
            Self::RetryDelay { .. } | Self::Deferred { .. } | Self::HostBusy { .. } => "retry_delay",
            Self::Paused { .. } | Self::OwnerPaused { .. } | Self::OwnerGone { .. } | Self::AllPaused => "paused",
            Self::Breaker { .. } => "breaker",
            Self::Deadline { .. } => "deadline",
            Self::WorkerLost { .. } => "worker_lost",
            Self::KeptClear { .. } | Self::StoreFull | Self::Queued => "queued",
        }
    }

    /// When the clock alone ends it.
    pub fn until(&self) -> Option<Wall> {
        match self {
            Self::RetryDelay { until, .. } | Self::Deferred { until, .. } | Self::WarmUp { until, .. } => Some(*until),
            Self::HostBusy { until, .. } => Some(*until),
            Self::Sick { until, .. } => *until,
            Self::Account(account) => account.bar.until(),
            Self::Budget(short) => short.until,
            Self::Sandbox(lack) => lack.until(),
            _ => None,
        }
    }

    /// Whether one more worker, like those that there are, would end it.
    pub fn is_lack_of_room(&self) -> bool {
        matches!(self.code(), "slots" | "cpus" | "memory")
            || matches!(
                self,
                Self::NoWorker
                    | Self::NoLabels { .. }
                    | Self::Draining { .. }
                    | Self::KeptClear { .. }
                    | Self::Sick { .. }
            )
    }

    pub fn to_wire(&self) -> laneway_proto::Reason {
        let until = self.until().map_or(0, |until| until.0);
        laneway_proto::Reason { code: self.code().into(), message: self.to_string(), until }
    }
}

impl From<NoSandbox> for Reason {
    fn from(lack: NoSandbox) -> Self {
        Self::Sandbox(lack.into())
    }
}
