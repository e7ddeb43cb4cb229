//! Why a lane waits. The scheduler returns these values, and every explanation prints them.

mod account;
mod budget;
mod code;
mod merge;
mod remote;
mod wording;

use std::sync::Arc;
use std::time::Duration;

pub use account::{AccountBar, Bar};
pub use budget::{Cap, Shortfall};
pub use code::Code;
pub use merge::{Awaited, MergeWait};
pub use remote::{Minutes, NoSandbox};

use laneway_proto::WayOut;

use crate::money::Usd;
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
    NoNetworkLimit,
    NoIsolation,
    NoGit,
    /// The lane's prompt names a package that has grown past a limit.
    Drift {
        batch: Name,
        package: Name,
        why: Name,
    },
    /// Other lanes have failed this lane's `verify`, on a base that fails it too.
    RedBase {
        batch: Name,
        base: Name,
        commit: Name,
    },
    /// The lane builds on work that a person has yet to merge, or to approve.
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
    /// The lane is larger than every worker, so it runs alone, and no worker is empty.
    Oversized {
        memory: bool,
        worker: Name,
        running: u32,
    },
    /// The worker runs an oversized lane, or is kept clear for a large lane.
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
    Merge(Box<MergeWait>),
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
    /// The owner whose token submitted the batch no longer has a token.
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
    /// The batch's layers in the blob store cannot be read, for this cause.
    SetAside(String),
    Hours {
        hours: Name,
        until: Wall,
    },
    /// The batch is a schedule's first run.
    Schedule {
        until: Option<Wall>,
    },
    ReviewBacklog {
        open: u32,
        most: u32,
    },
    /// The lane's issue needs one that has no lane. These are the words for that.
    Issue(Name),
    /// The batch's issues have yet to be read. With a cause, they cannot be.
    Source {
        cause: Name,
        until: Option<Wall>,
    },
    StoreFull,
    Queued,
}

impl Reason {
    pub fn code(&self) -> Code {
        match self {
            Self::Dependency { .. } | Self::Dependencies => Code::Dependency,
            Self::Parallel { .. } => Code::Parallel,
            Self::NoWorker | Self::NoRun { .. } | Self::NoLabels { .. } | Self::Draining { .. } => {
                Code::NoWorker
            }
            Self::Sick { .. }
            | Self::Unfit { .. }
            | Self::NoBwrap
            | Self::NoNetworkLimit
            | Self::NoIsolation
            | Self::NoGit => Code::NoWorker,
            Self::Drift { .. } => Code::Drift,
            Self::RedBase { .. } => Code::RedBase,
            Self::ParentUnmerged { .. } => Code::ParentUnmerged,
            Self::NoAgent { .. } | Self::NoCredential { .. } => Code::NoAgent,
            Self::Slots { .. } => Code::Slots,
            Self::Cpus { .. } | Self::Oversized { memory: false, .. } => Code::Cpus,
            Self::Memory { .. }
            | Self::ShortOfMemory { .. }
            | Self::Oversized { memory: true, .. } => Code::Memory,
            Self::Pool { .. } => Code::Pool,
            Self::Lock { .. } => Code::Lock,
            Self::Account(account) => account.bar.code(),
            Self::NoAccount { .. } => Code::AccountOut,
            Self::Budget(_) | Self::AgentBudget { .. } => Code::Budget,
            Self::Sandbox(lack) => lack.code(),
            Self::Merge(wait) => wait.code(),
            Self::WarmUp { .. } => Code::WarmUp,
            Self::MaintenanceShare { .. } => Code::MaintenanceShare,
            Self::RetryDelay { .. } | Self::Deferred { .. } | Self::HostBusy { .. } => {
                Code::RetryDelay
            }
            Self::Paused { .. }
            | Self::OwnerPaused { .. }
            | Self::OwnerGone { .. }
            | Self::AllPaused => Code::Paused,
            Self::Breaker { .. } => Code::Breaker,
            Self::Deadline { .. } => Code::Deadline,
            Self::WorkerLost { .. } => Code::WorkerLost,
            Self::SetAside(_) => Code::SetAside,
            Self::Hours { .. } => Code::Hours,
            Self::Schedule { .. } => Code::Schedule,
            Self::ReviewBacklog { .. } => Code::ReviewBacklog,
            Self::Issue(_) => Code::Dependency,
            Self::Source { .. } => Code::Source,
            Self::KeptClear { .. } | Self::StoreFull | Self::Queued => Code::Queued,
        }
    }

    /// The time at which the wait ends by itself, if there is such a time.
    pub fn until(&self) -> Option<Wall> {
        match self {
            Self::RetryDelay { until, .. }
            | Self::Deferred { until, .. }
            | Self::WarmUp { until, .. } => Some(*until),
            Self::HostBusy { until, .. } | Self::Hours { until, .. } => Some(*until),
            Self::Sick { until, .. } | Self::Schedule { until } | Self::Source { until, .. } => {
                *until
            }
            Self::Account(account) => account.bar.until(),
            Self::Budget(short) => short.until,
            Self::Sandbox(lack) => lack.until(),
            Self::Dependency { .. }
            | Self::Dependencies
            | Self::Parallel { .. }
            | Self::NoWorker
            | Self::NoRun { .. }
            | Self::NoLabels { .. }
            | Self::NoAgent { .. }
            | Self::NoCredential { .. }
            | Self::Unfit { .. }
            | Self::NoBwrap
            | Self::NoNetworkLimit
            | Self::NoIsolation
            | Self::NoGit
            | Self::Drift { .. }
            | Self::RedBase { .. }
            | Self::ParentUnmerged { .. }
            | Self::AgentBudget { .. }
            | Self::Draining { .. }
            | Self::Slots { .. }
            | Self::Cpus { .. }
            | Self::Memory { .. }
            | Self::ShortOfMemory { .. }
            | Self::Oversized { .. }
            | Self::KeptClear { .. }
            | Self::Pool { .. }
            | Self::Lock { .. }
            | Self::NoAccount { .. }
            | Self::MaintenanceShare { .. }
            | Self::Paused { .. }
            | Self::OwnerPaused { .. }
            | Self::OwnerGone { .. }
            | Self::AllPaused
            | Self::Breaker { .. }
            | Self::Deadline { .. }
            | Self::WorkerLost { .. }
            | Self::Merge(_)
            | Self::SetAside(_)
            | Self::ReviewBacklog { .. }
            | Self::Issue(_)
            | Self::StoreFull
            | Self::Queued => None,
        }
    }

    /// Whether one more worker, like those that there are, would end the wait.
    pub fn is_lack_of_room(&self) -> bool {
        matches!(self.code(), Code::Slots | Code::Cpus | Code::Memory)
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
        let (way_out, enough) = self.way_out();
        laneway_proto::Reason {
            code: self.code().word().into(),
            message: self.to_string(),
            until,
            way_out: way_out.into(),
            enough: enough.0,
        }
    }

    /// The change to its batch that would end the wait, with the amount to offer for a cap.
    fn way_out(&self) -> (WayOut, Usd) {
        if let Self::Budget(short) = self {
            return short.way_out();
        }
        let is_lifted_by_resume = match self {
            Self::Merge(wait) => {
                matches!(**wait, MergeWait::RedBase { .. } | MergeWait::Stuck { .. })
            }
            other => matches!(
                other,
                Self::Paused { .. }
                    | Self::Breaker { .. }
                    | Self::Deadline { .. }
                    | Self::Drift { .. }
                    | Self::RedBase { .. }
                    | Self::AgentBudget { .. }
                    | Self::ParentUnmerged { is_held: false, .. }
                    | Self::MaintenanceShare { parked: true, .. }
            ),
        };
        let way_out = if is_lifted_by_resume {
            WayOut::Resume
        } else {
            WayOut::None
        };
        (way_out, Usd::ZERO)
    }
}

impl From<NoSandbox> for Reason {
    fn from(lack: NoSandbox) -> Self {
        Self::Sandbox(lack.into())
    }
}
