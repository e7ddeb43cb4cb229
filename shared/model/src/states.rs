//! The words for states and endings, and what each state means.

use laneway_proto::{
    BatchState, ChangeState, Ending, ItemKind, LaneState, MergeMethod, ProofResult, ReviewVerdict,
};

/// Among the phases of an attempt, that of its command or its agent.
pub const WORK_PHASE: &str = "work";

pub const LANE_STATES: [LaneState; 10] = [
    LaneState::Succeeded,
    LaneState::NotNeeded,
    LaneState::Split,
    LaneState::Failed,
    LaneState::NeedsHuman,
    LaneState::Skipped,
    LaneState::Cancelled,
    LaneState::Running,
    LaneState::Waiting,
    LaneState::Parked,
];

/// The word that output, JSON and the docs use.
pub trait Word {
    fn word(self) -> &'static str;
}

impl Word for LaneState {
    fn word(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Parked => "parked",
            Self::Succeeded => "succeeded",
            Self::NotNeeded => "not_needed",
            Self::Failed => "failed",
            Self::NeedsHuman => "needs_human",
            Self::Skipped => "skipped",
            Self::Cancelled => "cancelled",
            Self::Split => "split",
        }
    }
}

impl Word for BatchState {
    fn word(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Parked => "parked",
            Self::Finished => "finished",
        }
    }
}

impl Word for ChangeState {
    fn word(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Held => "held",
            Self::Queued => "queued",
            Self::InReview => "in_review",
            Self::Merged => "merged",
            Self::Closed => "closed",
        }
    }
}

impl Word for laneway_proto::PostKind {
    fn word(self) -> &'static str {
        match self {
            Self::Status => "status",
            Self::Question => "question",
            Self::NotNeeded => "not_needed",
            Self::Answer => "answer",
            Self::Close => "close",
        }
    }
}

impl Word for ItemKind {
    fn word(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Question => "question",
            Self::Held => "held",
            Self::Obstacle => "obstacle",
            Self::Parked => "parked",
            Self::Waiting => "waiting",
            Self::Source => "source",
            Self::Drift => "drift",
        }
    }
}

impl Word for ReviewVerdict {
    fn word(self) -> &'static str {
        match self {
            Self::None => "no_verdict",
            Self::Approved => "approved",
            Self::Blocked => "blocked",
        }
    }
}

impl Word for ProofResult {
    fn word(self) -> &'static str {
        match self {
            Self::NoTests => "no_tests",
            Self::OnlyTests => "only_tests",
            Self::FailedThere => "failed_on_start",
            Self::PassedThere => "passed_on_start",
            Self::RedStart => "red_start",
            Self::NotRun => "not_run",
        }
    }
}

impl Word for MergeMethod {
    fn word(self) -> &'static str {
        match self {
            Self::Squash => "squash",
            Self::Merge => "merge",
            Self::Rebase => "rebase",
        }
    }
}

impl Word for Ending {
    fn word(self) -> &'static str {
        match self {
            Self::None => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Error => "error",
            Self::TimedOut => "timed_out",
            Self::Lost => "lost",
            Self::Stopped => "stopped",
            Self::NotNeeded => "not_needed",
            Self::NeedsHuman => "needs_human",
            Self::Deferred => "deferred",
            Self::Blocked => "blocked",
            Self::Split => "split",
        }
    }
}

/// True if the lane has done its part, and never runs again. Dependents of a split lane go on to
/// wait for its parts.
pub fn is_satisfied(state: LaneState) -> bool {
    matches!(
        state,
        LaneState::Succeeded | LaneState::NotNeeded | LaneState::Split
    )
}

/// True if the lane ran, and its work did not get done.
pub fn is_failure(state: LaneState) -> bool {
    matches!(state, LaneState::Failed | LaneState::NeedsHuman)
}

/// True if nothing more happens to the lane unless a person asks.
pub fn is_final(state: LaneState) -> bool {
    !matches!(
        state,
        LaneState::Waiting | LaneState::Running | LaneState::Parked
    )
}

/// How many lanes are in each state. The wire form is a list indexed by `LaneState`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts([u32; LANE_STATES.len()]);

impl Counts {
    pub fn from_wire(list: &[u32]) -> Self {
        Self(std::array::from_fn(|state| {
            list.get(state).copied().unwrap_or(0)
        }))
    }

    pub fn to_wire(self) -> Vec<u32> {
        self.0.to_vec()
    }

    pub fn total(&self) -> u32 {
        self.0.iter().sum()
    }

    pub fn those(&self, wanted: impl Fn(LaneState) -> bool) -> u32 {
        LANE_STATES
            .into_iter()
            .filter(|&state| wanted(state))
            .map(|state| self[state])
            .sum()
    }

    pub fn all_satisfied(&self) -> bool {
        self.those(is_satisfied) == self.total()
    }
}

impl std::ops::Index<LaneState> for Counts {
    type Output = u32;
    fn index(&self, state: LaneState) -> &u32 {
        &self.0[state as usize]
    }
}

impl std::ops::IndexMut<LaneState> for Counts {
    fn index_mut(&mut self, state: LaneState) -> &mut u32 {
        &mut self.0[state as usize]
    }
}
