//! The codes under which reasons are counted, and by which users' programs tell them apart.

/// Declares the enum, the list of its values and their words together, so that none can lack a
/// code.
macro_rules! codes {
    ($($code:ident => $word:literal,)*) => {
        /// Codes sort as their words do.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Code {
            $($code,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$code,)*];

            /// The word that output, JSON and the docs use.
            pub fn word(self) -> &'static str {
                match self {
                    $(Self::$code => $word,)*
                }
            }
        }
    };
}

codes! {
    AccountConcurrency => "account_concurrency",
    AccountHold => "account_hold",
    AccountOut => "account_out",
    AccountRoom => "account_room",
    Breaker => "breaker",
    Budget => "budget",
    BusyBase => "busy_base",
    Checks => "checks",
    Cpus => "cpus",
    Deadline => "deadline",
    Dependency => "dependency",
    Drift => "drift",
    Hours => "hours",
    Lock => "lock",
    MaintenanceShare => "maintenance_share",
    Memory => "memory",
    MergeQueue => "merge_queue",
    NoAgent => "no_agent",
    NoWorker => "no_worker",
    Parallel => "parallel",
    ParentUnmerged => "parent_unmerged",
    Paused => "paused",
    Pool => "pool",
    Provider => "provider",
    Queued => "queued",
    RedBase => "red_base",
    RemoteMax => "remote_max",
    RetryDelay => "retry_delay",
    Review => "review",
    ReviewBacklog => "review_backlog",
    Schedule => "schedule",
    SetAside => "set_aside",
    Slots => "slots",
    Source => "source",
    WarmUp => "warm_up",
    WorkerLost => "worker_lost",
}

impl Code {
    /// The code of a reason from the wire. It is `None` for a code of a later release.
    pub fn of(reason: &laneway_proto::Reason) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|code| code.word() == reason.code)
    }
}

impl std::fmt::Display for Code {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.word())
    }
}
