//! A change in a merge queue's job. It has a workspace with no worktree, since all that a merge
//! needs is in the clone.

use std::collections::BTreeMap;

use anyhow::Context;
use laneway_forge::Rules;
use laneway_proto::Flag;

use super::{Applied, RepoForge, Workspace};
use crate::attempt::LaneGrant;
use crate::repo::apply::Change;
use crate::repo::commits::{Commit, Committer};
use crate::repo::guards::Secrets;
use crate::repo::{Mark, Remote, WorkspaceError};

/// What all the changes of one job share.
pub struct Target {
    pub remote: Remote,
    pub committer: Committer,
    pub forge: Option<RepoForge>,
    pub base: String,
    pub rules: Rules,
    pub secrets: Secrets,
}

/// A commit that the base has, or would have after the changes ahead.
#[derive(Clone)]
pub struct Tip {
    pub commit: String,
    pub tree: String,
    /// By batch uid: the lanes whose work it has, each with the commit that brought it.
    pub merged: BTreeMap<String, BTreeMap<String, String>>,
}

impl Tip {
    pub fn merged_as(&self, batch_uid: &str, lane: &str) -> Option<&String> {
        self.merged.get(batch_uid)?.get(lane)
    }
}

impl<'a> Workspace<'a> {
    fn for_a_job(target: &Target, grant: &'a LaneGrant) -> Result<Self, WorkspaceError> {
        let mut this = Self::without_a_worktree(
            grant,
            (target.remote.clone(), target.committer.clone()),
            target.base.clone(),
            target.secrets.clone(),
        )?;

        let landed = this.checkout.landed.as_ref();
        this.tree.branch = landed.context("the change has no branch")?.branch.clone();
        this.forge.clone_from(&target.forge);
        Ok(this)
    }
}

/// The difference that the lane has pushed.
pub fn change_of(grant: &LaneGrant) -> anyhow::Result<Change> {
    let record = grant.checkout.as_ref().and_then(|it| it.change.as_ref());
    let record = record.context("the job's lane has no change")?;

    Ok(Change {
        start: record.start.clone(),
        head: record.head.clone(),
    })
}

pub async fn apply(
    target: &Target,
    grant: &LaneGrant,
    tip: &Tip,
) -> Result<Applied, WorkspaceError> {
    let mut workspace = Workspace::for_a_job(target, grant)?;
    let change = change_of(grant)?;
    let head = Commit::read(&workspace.git(), &change.head).await?;

    // The lane's `setup` may have given git its identity. A signature has to be this worker's.
    let marks = Mark::all(&head.message);
    if let Some(mark) = marks.iter().find(|mark| mark.lane == workspace.mark.lane) {
        workspace.task = mark.task;

        if !workspace.committer.signs && head.committer.email != workspace.committer.committer.email
        {
            workspace.committer.author = head.committer.undated();
            workspace.committer.committer = head.committer.undated();
        }
    }

    workspace.sealed = Some(change);
    workspace.pinned = workspace.pin().await?;
    workspace.base_tip.clone_from(&tip.commit);
    workspace.merged_lanes = tip
        .merged
        .get(workspace.batch_uid)
        .cloned()
        .unwrap_or_default();
    workspace.stack = workspace.read_stack().await?;

    let by_forge = target.forge.is_some();
    workspace
        .apply_to_base(&tip.tree, &target.rules, by_forge)
        .await
}

/// Measures how far the base has drifted, by the limits of this lane's batch.
pub async fn drift(target: &Target, grant: &LaneGrant) -> Result<Vec<Flag>, WorkspaceError> {
    Workspace::for_a_job(target, grant)?.drift().await
}
