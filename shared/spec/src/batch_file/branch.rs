//! The branch of the checkout that a batch is sent from. It is read from git's files, so that no `run` waits for git.

use std::fs::read_to_string;
use std::path::Path;

/// `None` outside a checkout, and on a detached head.
pub fn of(folder: &Path) -> Option<String> {
    let git = folder.ancestors().map(|folder| folder.join(".git")).find(|git| git.exists())?;
    // In a worktree or a submodule, it is a file that points at the folder.
    let pointer = read_to_string(&git)
        .ok()
        .and_then(|text| Some(git.with_file_name("").join(text.strip_prefix("gitdir:")?.trim())));
    let head = read_to_string(pointer.unwrap_or(git).join("HEAD")).ok()?;
    // A repository in the reftable format keeps only a placeholder there.
    head.trim()
        .strip_prefix("ref: refs/heads/")
        .filter(|name| *name != ".invalid" && name.len() <= laneway_model::limits::BRANCH_BYTES)
        .map(Into::into)
}
