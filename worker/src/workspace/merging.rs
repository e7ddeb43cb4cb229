//! Brings a lane's branch into its base, once: by the forge if there is one, else by a push that is never forced.

use std::time::Duration;

use super::forge::{Forge, Pull};
use super::{Trouble, Workspace, listed};

/// How the base stands to the work.
pub enum Base {
    /// It has the work already.
    Merged,
    Unmoved,
    /// It had moved, and is now merged into the work.
    TakenIn,
    InConflict,
}

/// What the forge says of merging now.
pub enum Verdict {
    Ready,
    /// For these checks, which are running.
    Checking(String),
    /// For the forge to make up its mind.
    Waiting,
    /// The pull request has changed, so the base needs another look.
    Stale,
}

impl Workspace<'_> {
    /// Whether an attempt of this lane has been merged. The base's history tells, unless the forge squashed it.
    pub(super) async fn find_merge(&mut self) -> Result<bool, Trouble> {
        if let Some(forge) = self.forge.as_ref().filter(|_| self.land() >= laneway_proto::Land::Pr) {
            self.pull = forge.find(&self.checkout.branch, &self.sign()).await?;
        }
        let by_pull = self.pull.as_ref().and_then(|pull| pull.merged_as.clone());
        let since = [&self.base_tip, "--not", &self.tree.floor];
        let range = if self.tree.floor.is_empty() { &since[..1] } else { &since[..] };
        let commit = if by_pull.is_some() { by_pull } else { self.own_commit(range).await?.map(|(commit, _)| commit) };
        Ok(commit.map(|commit| self.note_landed(commit, true)).is_some())
    }

    pub async fn catch_up(&mut self) -> Result<Base, Trouble> {
        self.fetch().await?;
        self.base_tip = self.base_tip().await?;
        if self.find_merge().await? {
            return Ok(Base::Merged);
        }
        if self.tree.git().contains("HEAD", &self.base_tip).await? {
            return Ok(Base::Unmoved);
        }
        self.tree.progress.start.clone_from(&self.base_tip);
        for place in ["heads", "remotes/origin"] {
            // For `verify` to compare with. The lane may have made a branch of its own that is in the way.
            let (git, name) = (self.tree.git(), format!("refs/{place}/{}", self.base));
            if git.ask(&["symbolic-ref", "--quiet", "HEAD"]).await?.as_ref() != Some(&name) {
                _ = git.run(&["update-ref", &name, &self.base_tip]).await;
            }
        }
        if !self.tree.merge(&self.base_tip).await? {
            return Ok(Base::InConflict);
        }
        self.commit(self.mark.task != 0).await?;
        Ok(Base::TakenIn)
    }

    fn by_forge(&self) -> Option<(&Forge, &Pull)> {
        self.forge.as_ref().zip(self.pull.as_ref())
    }

    pub fn has_a_pull(&self) -> bool {
        self.by_forge().is_some()
    }

    /// An admin's token could merge past a protection, so this looks first. `waited` is the time since the last push,
    /// and `idle` since a check was last seen running.
    pub async fn ask_the_forge(&self, waited: Duration, idle: Duration) -> Result<Verdict, Trouble> {
        let Some((forge, pull)) = self.by_forge() else { return Ok(Verdict::Ready) };
        let (head, number) = (self.tree.head().await?, pull.number);
        let (checks, pull) = (forge.checks(&head).await?, forge.get(number).await?);
        let grace = Duration::from_micros(self.checkout.checks_grace_us);
        let is_early = idle < grace;
        let refuse = |why: String| Err(Trouble::NeedsHuman(format!("pull request {number} is not merged: {why}")));
        let is_behind = !pull.head.is_empty() && pull.head != head;
        match &*pull.standing {
            _ if pull.merged_as.is_some() => Ok(Verdict::Stale),
            _ if !pull.is_open => refuse("it was closed".into()),
            _ if !checks.failed.is_empty() => refuse(format!("the check {} failed", listed(&checks.failed))),
            _ if !checks.pending.is_empty() && waited < Duration::from_micros(self.checkout.checks_wait_us) => {
                Ok(Verdict::Checking(listed(&checks.pending)))
            }
            _ if !checks.pending.is_empty() => {
                refuse(format!("the check {} has not finished", listed(&checks.pending)))
            }
            "blocked" | "unstable" if is_early => Ok(Verdict::Waiting),
            "unknown" if idle < 6 * grace => Ok(Verdict::Waiting),
            "unknown" => {
                Err(Trouble::Later(format!("the forge cannot tell whether pull request {number} may be merged"), None))
            }
            "blocked" => {
                refuse(format!("`{}` is protected, and asks for a review or a check that it lacks", self.base))
            }
            "unstable" => refuse("a check has not passed".into()),
            "draft" => refuse("it is a draft".into()),
            _ if is_early && is_behind => Ok(Verdict::Waiting),
            _ if is_early && checks.count == 0 && forge.checks(&self.base_tip).await?.count > 0 => Ok(Verdict::Waiting),
            _ => Ok(Verdict::Ready),
        }
    }

    /// The forge would merge into a base that the work was not verified on.
    pub async fn base_has_moved(&self) -> Result<bool, Trouble> {
        self.fetch().await?;
        Ok(self.base_tip().await? != self.base_tip)
    }

    /// False if the base or the branch has changed meanwhile.
    pub async fn merge(&mut self) -> Result<bool, Trouble> {
        let head = self.tree.head().await?;
        let commit = match self.by_forge() {
            Some((forge, pull)) => forge.merge(pull, &head).await?,
            None => self.merge_by_push(&head).await?,
        };
        Ok(commit.map(|commit| self.note_landed(commit, true)).is_some())
    }

    /// One commit for each lane on the base's first-parent line.
    async fn merge_by_push(&self, head: &str) -> Result<Option<String>, Trouble> {
        let message = self.mark.put_on(&format!("Merge {}\n\n{}", self.checkout.branch, self.title()));
        let commit = self.tree.git().commit(&self.tree.tree_of(head).await?, &[&self.base_tip, head], &message).await?;
        match self.send(&["origin", &format!("{commit}:refs/heads/{}", self.base)]).await {
            Ok(_) => Ok(Some(commit)),
            Err(_) if self.base_has_moved().await? => Ok(None),
            Err(error) => Err(self.refused(&self.base, &error)),
        }
    }
}
