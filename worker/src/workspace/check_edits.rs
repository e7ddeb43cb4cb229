//! The edits that a check makes to a sealed change's files, and which of them join it.

use anyhow::Result;

use super::Workspace;
use crate::repo::trees::{self, Delta};

/// The names of lock files end in these ways.
const LOCK_FILES: [&str; 7] = [
    ".lock",
    ".lockb",
    ".lock.json",
    "-lock.json",
    "-lock.yaml",
    "npm-shrinkwrap.json",
    "go.sum",
];

impl Workspace<'_> {
    /// Returns the edits that `setup` made in a check and not before the work, as to a lock file
    /// whose manifest has changed. Any other file that `setup` writes each time may hold a time or
    /// a path, and is left out. So is an edit that would undo the work's own.
    pub async fn caused_by_the_change(&self, edits: &[Delta]) -> Result<Vec<Delta>> {
        let is_new = |edit: &&Delta| {
            let is_a_lock_file = LOCK_FILES
                .iter()
                .any(|end| edit.path.ends_with(end.as_bytes()));
            self.tree
                .left_out_of(&edit.path)
                .is_none_or(|before| is_a_lock_file && before.new != edit.new)
        };
        let mut edits: Vec<Delta> = edits.iter().filter(is_new).cloned().collect();
        if !edits.is_empty() {
            let own = trees::diff(&self.git(), &self.sealed().start, &self.sealed().head).await?;
            edits.retain(|edit| own.iter().all(|own| own.path != edit.path));
        }
        Ok(edits)
    }

    /// Makes the edits of `verify` part of the work, which then has to be sealed again.
    pub async fn add_edits(&mut self, edits: Vec<Delta>) -> Result<()> {
        let edits: Vec<_> = edits
            .into_iter()
            .map(|edit| (edit.path, edit.new))
            .collect();
        let tree = trees::edit(
            &self.git(),
            &self.git().tree_of(&self.sealed().head).await?,
            &edits,
        )
        .await?;
        self.tree.set_files(&tree).await
    }
}
