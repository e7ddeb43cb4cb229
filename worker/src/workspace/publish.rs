//! Pushes a lane's branch so that no stale attempt can overwrite its successor, and opens its pull request.

use laneway_proto::{Land, Saved};

use super::forge::NewPull;
use super::git::said;
use super::{Trouble, Workspace, is_passing};

impl Workspace<'_> {
    /// Each push names the tip that it replaces, so it fails if another came between. Then the marks tell who gives way.
    pub async fn push(&mut self) -> Result<(), Trouble> {
        let (head, branch) = (self.tree.head().await?, &self.checkout.branch);
        let mut tries_left = 4;
        while self.tree.progress.pushed.as_ref() != Some(&head) {
            let seen = self.tree.progress.pushed.clone().unwrap_or_default();
            self.may_replace(&seen, &head).await?;
            let (lease, what) =
                (format!("--force-with-lease=refs/heads/{branch}:{seen}"), format!("{head}:refs/heads/{branch}"));
            let Err(error) = self.send(&[&lease, "origin", &what]).await else { break };
            self.fetch().await?;
            let tip = self.clone.tip(branch).await?;
            let has_moved = std::mem::replace(&mut self.tree.progress.pushed, tip) != self.tree.progress.pushed;
            if tries_left == 0 || !(has_moved || is_passing(&error) || said(&error, &["lock"])) {
                return Err(self.refused(branch, &error));
            }
            tries_left -= 1;
        }
        self.tree.progress.pushed = Some(head.clone());
        self.note_landed(head, false);
        Ok(self.tree.remember()?)
    }

    pub(super) async fn send(&self, args: &[&str]) -> anyhow::Result<String> {
        self.remote.run(&[&["push", "--porcelain", "--no-follow-tags", "--no-signed"], args].concat()).await
    }

    pub(super) fn refused(&self, branch: &str, error: &anyhow::Error) -> Trouble {
        match is_passing(error) {
            true => Trouble::Later(format!("cannot push to {}: {error:#}", self.repo.url), None),
            false => Trouble::NeedsHuman(format!(
                "the remote refused the push to `{branch}`, which may be protected: {error:#}"
            )),
        }
    }

    async fn may_replace(&self, tip: &str, head: &str) -> Result<(), Trouble> {
        if tip.is_empty() {
            return Ok(());
        }
        let (git, own) = (self.clone.git(), self.own_commit(&[tip, "--not", head]).await?);
        match own {
            Some((_, mark)) if mark.fence > self.mark.fence => Err(Trouble::Superseded),
            Some((commit, _)) if commit == tip => Ok(()),
            _ if git.contains(head, tip).await? || git.contains(&self.base_tip, tip).await? => Ok(()),
            _ => Err(Trouble::NeedsHuman(format!(
                "someone else has pushed to {}, and that is never overwritten",
                self.checkout.branch
            ))),
        }
    }

    /// For a lane that lands by pull request. Does nothing for any other.
    pub async fn open_pull(&mut self) -> Result<(), Trouble> {
        let Some(forge) = self.forge.as_ref().filter(|_| self.land() >= Land::Pr) else { return Ok(()) };
        let new = NewPull {
            title: &self.title(),
            body: &self.description(),
            branch: &self.checkout.branch,
            base: &self.target,
        };
        let pull = forge.open(new, &self.sign()).await?;
        let merged_as = self.pull.insert(pull).merged_as.clone();
        self.note_landed(merged_as.clone().unwrap_or(self.tree.head().await?), merged_as.is_some());
        Ok(())
    }

    /// Copies a saved branch to the remote. Its name is the attempt's own, so it needs no fence.
    pub async fn push_saved(&self, Saved { branch, .. }: &Saved) -> anyhow::Result<()> {
        self.send(&["origin", &format!("refs/heads/{branch}:refs/heads/{branch}")]).await.map(drop)
    }
}
