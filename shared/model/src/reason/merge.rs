//! Why a change that is pushed has not been merged yet.

use std::fmt;

use super::{Code, Name, Reason};
use crate::text::count;
use crate::time::Wall;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MergeWait {
    InQueue {
        base: Name,
        /// From 1, among the changes that can share a candidate with this one.
        place: u32,
        of: u32,
        awaits: Awaited,
    },
    /// The change is in conflict with a change ahead of it, which may yet be ejected.
    Aside {
        base: Name,
    },
    /// `note` names the checks, or says why the forge cannot be asked.
    Checks {
        pr: u64,
        note: Name,
    },
    Review {
        pr: u64,
        note: Name,
    },
    HandedOver {
        pr: u64,
    },
    RedBase {
        batch: Name,
        base: Name,
        commit: Name,
    },
    /// A check of the forge fails on the pull request, and on the base too.
    RedCheck {
        pr: u64,
        base: Name,
        check: Name,
    },
    Stuck {
        batch: Name,
        cause: Name,
    },
}

/// What a change in the merge queue waits on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Awaited {
    /// The check with this fence verifies it, together with others.
    Check {
        fence: u64,
        changes: u32,
    },
    Landing,
    ThoseAhead,
    /// Changes that cannot share a candidate with it have the turn.
    AnotherGroup,
    /// The forge merges only branches that are up to date.
    OneAtATime,
    /// Pushes from outside have come before this many landings in a row.
    QuietBase {
        outruns: u32,
    },
    /// The queue's next job cannot start, for this reason.
    Room(Box<Reason>),
    Retry {
        cause: Name,
        until: Wall,
    },
}

impl MergeWait {
    pub fn code(&self) -> Code {
        match self {
            Self::InQueue {
                awaits: Awaited::QuietBase { .. },
                ..
            } => Code::BusyBase,
            Self::InQueue { .. }
            | Self::Aside { .. }
            | Self::HandedOver { .. }
            | Self::Stuck { .. } => Code::MergeQueue,
            Self::Checks { .. } => Code::Checks,
            Self::Review { .. } => Code::Review,
            Self::RedBase { .. } | Self::RedCheck { .. } => Code::RedBase,
        }
    }
}

impl From<MergeWait> for Reason {
    fn from(wait: MergeWait) -> Self {
        Self::Merge(wait.into())
    }
}

impl fmt::Display for MergeWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InQueue {
                base,
                place,
                of,
                awaits,
            } => write!(
                f,
                "is number {place} of {of} in the merge queue of `{base}`, and {awaits}"
            ),
            Self::Aside { base } => write!(
                f,
                "is in conflict with a change ahead of it in the merge queue of `{base}`, and waits to see whether that lands"
            ),
            Self::Checks { pr, note } if note.is_empty() => {
                write!(f, "pull request {pr} waits for checks to begin")
            }
            Self::Checks { pr, note } | Self::Review { pr, note } => {
                write!(f, "pull request {pr} {note}")
            }
            Self::HandedOver { pr } => {
                write!(f, "pull request {pr} is in the forge's own merge queue")
            }
            Self::RedBase {
                batch,
                base,
                commit,
            } => write!(
                f,
                "`{base}` itself fails its `verify`, at {commit:.12}; the change goes on once `{base}` has moved, \
                 or after `laneway resume {batch}`"
            ),
            Self::RedCheck { pr, base, check } => write!(
                f,
                "the check {check} fails on pull request {pr}, and on `{base}` itself; mend `{base}`"
            ),
            Self::Stuck { batch, cause } => write!(
                f,
                "the merge queue cannot go on: {cause}; mend that, then `laneway resume {batch}`"
            ),
        }
    }
}

impl fmt::Display for Awaited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Check { fence, changes: 0 } => {
                write!(f, "waits for check {fence}, of the base alone")
            }
            Self::Check { fence, changes } => write!(
                f,
                "waits for check {fence}, of {}",
                count(*changes, "change")
            ),
            Self::Landing => write!(f, "is landing"),
            Self::ThoseAhead => write!(f, "waits for the checks of the changes ahead"),
            Self::AnotherGroup => write!(
                f,
                "waits for changes with another `run`, owner, isolation, secrets or `runs_on` to have their turn"
            ),
            Self::OneAtATime => write!(
                f,
                "waits for its turn, since the branch takes only pull requests that are up to date, and so one at a time"
            ),
            Self::QuietBase { outruns } => write!(
                f,
                "waits for the base to be quiet: others have pushed to it during each of the last {outruns} checks"
            ),
            Self::Room(reason) => write!(f, "the queue's next job cannot start: {reason}"),
            Self::Retry { cause, until } => write!(
                f,
                "the queue's last job blames no change, and is tried again at {}: {cause}",
                until.to_the_second()
            ),
        }
    }
}
