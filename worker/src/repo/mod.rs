//! Git, with no attempt, agent or workspace: the cached clone and its remote, checkouts, the
//! guards, applying a change to a base, and verifying a commit.
//!
//! There are two sides. The cached clone is the worker's own: guards, merges, signing and pushes
//! happen there. A [`LocalRepo`] belongs to the code that runs in it, so git runs there only within
//! that code's isolation, and nothing but objects comes back.

pub(crate) mod apply;
pub(crate) mod check;
mod clones;
pub(crate) mod commits;
mod git;
pub(crate) mod guards;
mod index;
pub(crate) mod lfs;
pub(crate) mod links;
mod local;
mod mark;
pub(crate) mod message;
mod patterns;
mod remote;
pub(crate) mod staging;
#[cfg(test)]
mod tests;
pub(crate) mod trees;
pub(crate) mod user_config;

use std::time::Duration;

pub use clones::SAVED;
pub(crate) use clones::{Clones, lock, object_format};
pub use git::STEERING;
pub(crate) use git::{Confinement, Git, records};
pub(crate) use local::{Layout, LocalRepo};
pub(crate) use mark::Mark;
pub use patterns::check_pattern;
pub(crate) use remote::{Remote, is_passing};

/// Why something cannot be done in a repository or on its forge.
#[derive(Debug)]
pub(crate) enum WorkspaceError {
    /// Something that the batch names is wrong.
    Failed(String),
    NeedsHuman(String),
    /// The remote or the forge is out of reach, perhaps for a known time.
    Later(String, Option<Duration>),
    /// The remote did not answer within the lane's `timeout`.
    TimedOut(String),
    /// The pull request of the lane with this id has to be merged first.
    Unmerged(String),
    /// A later attempt of the lane has pushed.
    Superseded,
    Internal(anyhow::Error),
}

impl From<anyhow::Error> for WorkspaceError {
    fn from(error: anyhow::Error) -> Self {
        Self::Internal(error)
    }
}

/// Lists names as `a`, as `a, b`, or as the first five and a count.
pub(crate) fn listed(names: &[String]) -> String {
    first_few(names, 5)
}

pub(crate) fn first_few(names: &[String], most: usize) -> String {
    let more = names
        .len()
        .checked_sub(most)
        .filter(|more| *more > 0)
        .map(|more| format!(" and {more} more"));
    names[..names.len().min(most)].join(", ") + &more.unwrap_or_default()
}
