//! How an attempt ended, as its worker reports it or as the leader presumes.

use std::collections::BTreeMap;
use std::time::Duration;

use laneway_model::lane::Lane;
use laneway_model::money::Usd;
use laneway_model::time::Wall;
use laneway_proto::{
    BaseTip, ChangeRecord, ChangeState, Ending, Flag, JobReport, Landed, Reading, Report, Reuse,
    Review, Saved, Tokens,
};

pub enum Outcome {
    Succeeded {
        follow_ups: Vec<NewLane>,
    },
    NotNeeded,
    NeedsHuman,
    Split {
        parts: Vec<NewLane>,
    },
    /// The lane runs again after the lanes that it names, and after those that it adds.
    Blocked {
        on: Vec<String>,
        added: Vec<NewLane>,
    },
    Deferred(Deferral),
    Failed,
    TimedOut,
    /// The machinery failed, and not the work.
    Error,
    Lost,
    Stopped,
}

/// A lane that a result adds.
pub struct NewLane {
    /// The lane, or what is wrong with it.
    pub lane: Result<Lane, String>,
    /// The ids of lanes, or the names of matrices.
    pub dependencies: Vec<String>,
}

/// An attempt's request to be run again later.
pub struct Deferral {
    pub cause: DeferralCause,
    /// The attempt's own word for the cause, which is shown to people.
    pub code: String,
    pub retry_at: Option<Wall>,
    pub retry_in: Option<Duration>,
}

pub enum DeferralCause {
    UsageLimit,
    RateLimit,
    HostBusy,
    /// The account is out of credit, or its credential is refused.
    AccountOut,
    /// The attempt was refused this much, and then gave up.
    Budget(Usd),
    /// An agent stopped at a budget of its own.
    OwnBudget,
    /// The pull request of the lane with this id must be merged first.
    ParentUnmerged(String),
    /// A remote or a forge is out of reach.
    Outage,
    Other,
}

/// What an attempt says of its cost.
#[derive(Clone, Copy, Default)]
pub struct Spending {
    /// All that it was allowed to spend.
    pub spent: Usd,
    /// The part of `spent` that is the worst case of calls which were cut off.
    pub cut_off: Usd,
    /// What its result says that it spent besides, without asking.
    pub told: Option<Usd>,
    /// The last amount that it was refused.
    pub refused: Option<Usd>,
    /// True if it was killed before it could say what it cost.
    pub is_unknown: bool,
    /// For an agent on a subscription: whether a key or paid overage covered its calls.
    pub is_billed: Option<bool>,
}

pub struct AttemptResult {
    pub outcome: Outcome,
    pub exit_code: Option<i32>,
    pub detail: String,
    pub log_bytes: Option<u64>,
    /// The time from the grant's arrival to the end.
    pub took: Option<Duration>,
    /// True if the machine slept while the attempt ran.
    pub has_slept: bool,
    /// True if any of the attempt's steps ran.
    pub has_started: bool,
    /// True if the attempt changed its checkpoint, or had a first response from its model.
    pub has_progressed: bool,
    pub asks_a_question: bool,
    pub spending: Spending,
    /// Microseconds, by step and by queue.
    pub phases: BTreeMap<String, u64>,
    /// Its account's usage windows, by name.
    pub readings: BTreeMap<String, Reading>,
    pub tokens: Option<Tokens>,
    /// An agent's answer, as JSON.
    pub output: String,
    pub pull_request: Option<u64>,
    pub landed: Option<Box<Landed>>,
    pub saved: Option<Box<Saved>>,
    pub change: Option<Box<ChangeRecord>>,
    pub base_tip: Option<Box<BaseTip>>,
    pub flags: Vec<Flag>,
    pub reuse: Option<Box<Reuse>>,
    pub job: Option<Box<JobReport>>,
    pub review: Option<Box<Review>>,
    /// How many turns its agent had for work that was found wanting.
    pub repairs: u32,
    /// The end of what its failed check printed.
    pub failed_output: String,
    pub refused_hosts: Vec<String>,
    /// The id of the last message that its agent has had.
    pub heard: u64,
}

impl Outcome {
    /// The outcome's kind, as it is stored and shown.
    pub fn ending(&self) -> Ending {
        match self {
            Self::Succeeded { .. } => Ending::Succeeded,
            Self::NotNeeded => Ending::NotNeeded,
            Self::NeedsHuman => Ending::NeedsHuman,
            Self::Split { .. } => Ending::Split,
            Self::Blocked { .. } => Ending::Blocked,
            Self::Deferred(_) => Ending::Deferred,
            Self::Failed => Ending::Failed,
            Self::TimedOut => Ending::TimedOut,
            Self::Error => Ending::Error,
            Self::Lost => Ending::Lost,
            Self::Stopped => Ending::Stopped,
        }
    }
}

impl AttemptResult {
    /// A result that the leader makes up, for an attempt that has no worker to report it.
    pub fn presumed(outcome: Outcome, detail: String, spending: Spending) -> Self {
        Self {
            outcome,
            detail,
            spending,
            ..Self::from(Report::default())
        }
    }

    /// The branch and pull request of a change that the attempt hands on to be merged.
    pub fn queued(&self) -> Option<&Landed> {
        let is_queued = matches!(self.outcome, Outcome::Succeeded { .. })
            && self.change.as_ref()?.state() == ChangeState::Queued;
        self.landed
            .as_deref()
            .filter(|landed| is_queued && !landed.merged)
    }

    /// True if the attempt hands its change to the lane's reviewers.
    pub fn asks_for_review(&self) -> bool {
        let state = self.change.as_ref().map(|change| change.state());
        matches!(self.outcome, Outcome::Succeeded { .. }) && state == Some(ChangeState::InReview)
    }

    /// True if the attempt has succeeded, and its lane has yet to.
    pub fn is_handed_on(&self) -> bool {
        self.queued().is_some() || self.asks_for_review()
    }

    /// A reviewer can only give a verdict or fail to. It adds no lane, asks nobody, and lands nothing.
    pub fn keep_to_a_review(&mut self) {
        match &mut self.outcome {
            Outcome::Succeeded { follow_ups } if self.review.is_some() => follow_ups.clear(),
            Outcome::Succeeded { .. }
            | Outcome::NotNeeded
            | Outcome::NeedsHuman
            | Outcome::Split { .. }
            | Outcome::Blocked { .. } => self.outcome = Outcome::Failed,
            Outcome::Deferred(_)
            | Outcome::Failed
            | Outcome::TimedOut
            | Outcome::Error
            | Outcome::Lost
            | Outcome::Stopped => {}
        }
        self.asks_a_question = false;
        self.pull_request = None;
        self.landed = None;
        self.saved = None;
        self.change = None;
    }

    pub fn has_merged(&self) -> bool {
        self.landed.as_ref().is_some_and(|landed| landed.merged)
    }
}
