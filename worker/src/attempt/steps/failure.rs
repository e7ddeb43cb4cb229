//! The failure of a step, which keeps the work from counting.

use laneway_model::lease::Why;
use laneway_model::repo::OUTAGE_CODE;
use laneway_model::time::micros;
use laneway_proto::{Ending, LaneResult, Report};

use crate::attempt::agent::{Feedback, Remedy};
use crate::attempt::ended_for;
use crate::attempt::outcome::report;
use crate::repo::WorkspaceError;

pub struct StepFailure {
    /// How the attempt ends, if it ends here.
    pub report: Box<Report>,
    /// The output that shows the failure.
    pub output: String,
    pub remedy: Option<Remedy>,
    /// True if the log tells of the failure already.
    pub is_logged: bool,
    /// True if a check failed before it came to `verify`.
    pub is_of_setup: bool,
}

impl StepFailure {
    /// Makes the failure of a step that has put its own words in the log.
    pub fn of_step(report: Report) -> Self {
        Self {
            is_logged: true,
            ..report.into()
        }
    }

    pub fn with(self, remedy: Remedy) -> Self {
        Self {
            remedy: Some(remedy),
            ..self
        }
    }

    pub fn feedback(self) -> Feedback {
        Feedback {
            cause: self.report.detail,
            output: self.output,
            remedy: self.remedy.unwrap_or(Remedy::Mend),
        }
    }
}

impl From<Report> for StepFailure {
    fn from(report: Report) -> Self {
        Self {
            report: report.into(),
            output: String::new(),
            remedy: None,
            is_logged: false,
            is_of_setup: false,
        }
    }
}

impl From<Why> for StepFailure {
    fn from(why: Why) -> Self {
        ended_for(why).into()
    }
}

impl From<anyhow::Error> for StepFailure {
    fn from(error: anyhow::Error) -> Self {
        WorkspaceError::Internal(error).into()
    }
}

impl From<WorkspaceError> for StepFailure {
    fn from(error: WorkspaceError) -> Self {
        Self::from(match error {
            WorkspaceError::Failed(words) => report(Ending::Failed, words),
            WorkspaceError::NeedsHuman(words) => report(Ending::NeedsHuman, words),
            WorkspaceError::Later(words, wait) => {
                let said = LaneResult {
                    code: OUTAGE_CODE.into(),
                    retry_in_us: wait.map(micros),
                    ..LaneResult::default()
                };
                Report {
                    said: Some(said.into()),
                    ..report(Ending::Deferred, words)
                }
            }
            WorkspaceError::Unmerged(parent) => {
                let detail = format!("it builds on `{parent}`, whose pull request is not merged");
                let said = LaneResult {
                    code: "parent_unmerged".into(),
                    ..LaneResult::default()
                };
                Report {
                    unmerged_parent: parent,
                    said: Some(said.into()),
                    ..report(Ending::Deferred, detail)
                }
            }
            WorkspaceError::TimedOut(words) => report(Ending::TimedOut, words),
            WorkspaceError::Superseded => {
                report(Ending::Lost, "a later attempt has pushed to its branch")
            }
            WorkspaceError::Internal(error) => report(Ending::Error, format!("{error:#}")),
        })
    }
}
