//! One running attempt, and the room, money and claims that it holds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use laneway_model::ids::{BatchId, Fence, LaneIndex};
use laneway_model::lane::Role;
use laneway_model::money::Usd;
use laneway_model::placed;
use laneway_model::time::{Boot, Day, Wall};
use laneway_proto::{Activity, Cost, JobRecord, OnLost, Placed};

use crate::state::{Phase, Scope, Spender, Tenancy};

#[derive(Clone)]
pub struct Lease {
    pub fence: Fence,
    pub batch: BatchId,
    pub lane: LaneIndex,
    pub worker: Arc<str>,
    /// `None` until the worker of the attempt's sandbox has joined.
    pub holder: Option<Holder>,
    /// The worker of a `run` keeps this file locked, and the lease lasts for as long as it does.
    pub run_lock: Option<String>,
    pub ttl: Duration,
    pub started_at: Wall,
    pub room: Room,
    /// The batch's epoch at the grant.
    pub epoch: u32,
    pub stop: Option<Stop>,
    pub on_lost: OnLost,
    pub placed: Placed,
    pub owner: String,
    pub series: String,
    pub account: Option<String>,
    pub payer: Payer,
    pub claims: Claims,
    pub prefix: Option<String>,
    pub role: Role,
    /// Names the reviewer that was granted the lease, whatever has become of the lane's list since.
    pub reviewer_key: u32,
    /// What the attempt was waiting to spend when it had to give its reservation up.
    pub wanted: Usd,
    /// Set for an attempt that was written off and had in fact finished, whose cost belongs to the
    /// day of the write-off.
    pub booking_day: Option<Day>,
    /// Set if the lease is for a job of a merge queue. `lane` then only lends it a batch and a
    /// name, and does not run.
    pub job: Option<Box<JobRecord>>,
    pub ask: Option<SpendRequest>,
    pub activity: Option<Box<Activity>>,
}

/// The worker process that was granted a lease.
#[derive(Clone, Default)]
pub struct Holder {
    /// Names the worker's state folder.
    pub home: String,
    pub incarnation: u64,
    /// `None` in a lease from a backup, whose attempt may have ended since.
    pub process: Option<u64>,
}

/// What an attempt takes of its worker, beyond a slot.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Room {
    pub cpus: u64,
    pub memory: u64,
    /// True if the lane is larger than every worker, and so runs alone.
    pub is_oversized: bool,
    /// An agent mostly waits, so a worker may have more slots for agents than for commands.
    pub is_for_an_agent: bool,
}

/// Why the leader has asked an attempt to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Cancelled,
    Paused,
    Drained,
    /// An older attempt needs its reservation.
    Budget,
    /// Its sandbox can reserve no more minutes.
    Minutes,
    /// The provider would not extend its sandbox.
    Expiry,
}

/// An attempt's money. The amounts are running totals, and what is spent is already in the ledger.
#[derive(Clone, Copy)]
pub enum Payer {
    Metered {
        reserved: Usd,
        spent: Usd,
    },
    /// Use of a subscription costs no dollars, so it needs no reservation.
    Subscription {
        spent: Usd,
    },
}

/// The locks and pool items that an attempt holds.
#[derive(Clone, Default)]
pub struct Claims {
    pub held: Vec<String>,
    /// The variables that its pool items give it.
    pub variables: BTreeMap<String, String>,
}

/// A running attempt's request for a larger reservation.
#[derive(Clone, Copy)]
pub struct SpendRequest {
    pub number: u64,
    pub wants: Usd,
    pub since: Boot,
}

impl Payer {
    pub fn new(is_a_subscription: bool, reserved: Usd, spent: Usd) -> Self {
        if is_a_subscription {
            Self::Subscription { spent }
        } else {
            Self::Metered { reserved, spent }
        }
    }

    pub fn is_a_subscription(self) -> bool {
        matches!(self, Self::Subscription { .. })
    }

    pub fn spent(self) -> Usd {
        let (Self::Metered { spent, .. } | Self::Subscription { spent }) = self;
        spent
    }

    pub fn reserved(self) -> Usd {
        match self {
            Self::Metered { reserved, .. } => reserved,
            Self::Subscription { .. } => Usd::ZERO,
        }
    }

    pub fn with_spent(self, spent: Usd) -> Self {
        Self::new(self.is_a_subscription(), self.reserved(), spent)
    }

    pub fn with_reserved(self, reserved: Usd) -> Self {
        Self::new(self.is_a_subscription(), reserved, self.spent())
    }

    /// What is spent, as the ledger has it.
    pub fn cost(self) -> Cost {
        match self {
            Self::Metered { spent, .. } => Cost {
                metered: spent.0,
                ..Cost::default()
            },
            Self::Subscription { spent } => Cost {
                notional: spent.0,
                ..Cost::default()
            },
        }
    }
}

impl Lease {
    /// True if its worker belongs to a `laneway run`.
    pub fn is_local(&self) -> bool {
        self.run_lock.is_some()
    }

    pub fn is_remote(&self) -> bool {
        placed::is_remote(self.placed)
    }

    /// True if the worker with this state folder holds the lease.
    pub fn is_held_from(&self, home: &str) -> bool {
        self.holder
            .as_ref()
            .is_some_and(|holder| holder.home == home)
    }

    pub fn spender(&self) -> Spender<'_> {
        Spender {
            owner: &self.owner,
            series: &self.series,
            account: self.account.as_deref(),
        }
    }

    pub fn scopes(&self) -> impl Iterator<Item = Scope<'_>> {
        self.spender().scopes(self.batch)
    }

    /// The part of the reservation that is not yet spent.
    pub fn open(&self) -> Usd {
        self.payer.reserved() - self.payer.spent()
    }

    /// What the attempt waits for, beyond its reservation.
    pub fn asked(&self) -> Usd {
        self.ask
            .map_or(Usd::ZERO, |ask| ask.wants - self.payer.reserved())
    }

    /// True until the worker of its sandbox has joined.
    pub fn is_starting(&self) -> bool {
        self.is_remote() && self.holder.is_none()
    }

    /// It is `None` for a job.
    pub fn tenancy(&self) -> Option<Tenancy> {
        let phase = if self.is_starting() {
            Phase::Starting
        } else {
            Phase::Running
        };
        self.job.is_none().then_some(Tenancy {
            fence: self.fence,
            phase,
        })
    }
}
