//! The kinds of step in which an attempt runs a command or its agent.

use laneway_model::states::WORK_PHASE;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    DoneIf,
    Setup,
    Work,
    Verify,
    PreCommit,
    PrePush,
    After,
}

impl Step {
    /// Returns the name that logs, reports and traces give the step.
    pub fn name(self) -> &'static str {
        match self {
            Self::DoneIf => "done_if",
            Self::Setup => "setup",
            Self::Work => WORK_PHASE,
            Self::Verify => "verify",
            Self::PreCommit => "pre-commit",
            Self::PrePush => "pre-push",
            Self::After => "after",
        }
    }
}
