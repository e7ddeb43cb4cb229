//! Finds the branch of the checkout that a batch is sent from.
//!
//! It reads git's files, so that no `run` waits for git to start.

use std::fs::read_to_string;
use std::path::Path;

/// The branch that is checked out at `folder`. There is none outside a checkout, or on a detached
/// head.
pub fn of(folder: &Path) -> Option<String> {
    let git = folder
        .ancestors()
        .map(|folder| folder.join(".git"))
        .find(|git| git.exists())?;
    // In a worktree or a submodule, `.git` is a file that points at the real folder.
    let pointer = read_to_string(&git).ok().and_then(|text| {
        Some(
            git.with_file_name("")
                .join(text.strip_prefix("gitdir:")?.trim()),
        )
    });
    let head = read_to_string(pointer.unwrap_or(git).join("HEAD")).ok()?;

    // A repository in the reftable format keeps only the placeholder `.invalid` in `HEAD`.
    head.trim()
        .strip_prefix("ref: refs/heads/")
        .filter(|name| *name != ".invalid" && name.len() <= laneway_model::limits::BRANCH_BYTES)
        .map(Into::into)
}
