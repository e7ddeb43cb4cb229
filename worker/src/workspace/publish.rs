//! Pushes a lane's branch so that no stale attempt can overwrite its successor.

use super::Workspace;
use crate::repo::apply::Change;
use crate::repo::{Remote, WorkspaceError, is_passing, lfs};

/// How often a push is tried, while it meets other pushes or a passing fault.
const TRIES: u32 = 5;

impl Workspace<'_> {
    /// Pushes the sealed change. Each push names the tip that it replaces, so it fails if another
    /// push came between. The marks then tell who gives way.
    pub async fn push(&mut self) -> Result<(), WorkspaceError> {
        let Change { start, head } = self.sealed().clone();
        if !self.is_pushed() {
            lfs::upload(&self.remote, &head, &start).await?;
        }

        for tries_left in (0..TRIES).rev() {
            let Some(tip) = self.tip_to_replace(&head).await? else {
                break;
            };
            let Err(error) = self.remote.push(self.branch(), &tip, &head).await? else {
                break;
            };
            self.remote.fetch().await?;
            let now = self
                .remote
                .clone
                .tip(self.branch())
                .await?
                .unwrap_or_default();
            let may_work = now != tip || is_passing(&error) || Remote::was_raced(&error);
            if now != head && (tries_left == 0 || !may_work) {
                return Err(self.remote.refused(self.branch(), error));
            }
        }

        self.tree.progress.pushed = Some(head.clone());
        self.tree.progress.pushed_tree = Some(self.tree.look().await?.tree);
        self.note_landed(head, false);
        Ok(self.tree.remember()?)
    }

    /// Returns the tip that a push replaces: an empty text for a new branch, and `None` if the
    /// branch is at `head` already. If the name has become someone else's, the lane takes a new
    /// name.
    async fn tip_to_replace(&mut self, head: &str) -> Result<Option<String>, WorkspaceError> {
        let tip = self.remote.clone.tip(self.branch()).await?;
        let Some(tip) = tip else {
            return self.leave_taken_name().await.map(|_| Some(String::new()));
        };
        if tip == head {
            return Ok(None);
        }

        let pushed = self.tree.progress.pushed.clone();
        match self.own_commit(&[&tip, "--not", &self.base_tip]).await? {
            Some((_, mark)) if mark.fence > self.mark.fence => Err(WorkspaceError::Superseded),
            Some((commit, _)) if commit == tip => Ok(Some(tip)),
            _ if Some(&tip) == pushed.as_ref() || self.has_pushed_itself(&tip).await => {
                Ok(Some(tip))
            }
            None if pushed.is_none() => self.leave_taken_name().await.map(|_| Some(String::new())),
            Some(_) | None => Err(WorkspaceError::NeedsHuman(format!(
                "someone else has pushed to {}, and that is never overwritten; a retry takes it in",
                self.branch()
            ))),
        }
    }

    /// True if it was the work that pushed this commit, as it could from a plain clone.
    async fn has_pushed_itself(&self, tip: &str) -> bool {
        let git = self.tree.repo.git();
        let name = format!("refs/remotes/origin/{}", self.branch());
        let pushes = git
            .run(&["log", "--walk-reflogs", "--format=%H %gs", &name, "--"])
            .await
            .unwrap_or_default();
        let commits = git
            .run(&["log", "--walk-reflogs", "--format=%H %gs", "HEAD", "--"])
            .await
            .unwrap_or_default();
        pushes.contains(&format!("{tip} update by push"))
            || commits.contains(&format!("{tip} commit"))
    }
}
