//! The names of the branches that hold one attempt's unlanded work.
//!
//! The main branch is `laneway/saved/BATCH/LANE-ATTEMPT-UID`. Each stash, side branch and submodule
//! adds an ending and a number to that name. On the remote, the part before `/saved/` may differ.

pub use crate::repo::SAVED;

pub const SIDE: &str = "-side-";
pub const SUBMODULE: &str = "-submodule-";
/// The last line in the message of a commit that stands for a stash.
pub const STASH_TRAILER: &str = "Laneway-Stash: true";

/// Returns the part of a saved branch's name that all branches of its attempt share.
pub fn attempt_part(branch: &str) -> Option<&str> {
    let (_, name) = branch.split_once("/saved/")?;
    Some(split_number(name).map_or(name, |(attempt, _)| attempt))
}

/// Splits the name of a branch for side work or a submodule into the main name and the number.
pub fn split_number(branch: &str) -> Option<(&str, u32)> {
    [SIDE, SUBMODULE].into_iter().find_map(|ending| {
        let (main, number) = branch.rsplit_once(ending)?;
        Some((main, number.parse().ok()?))
    })
}
