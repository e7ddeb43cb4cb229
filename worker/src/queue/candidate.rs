//! Builds a candidate: the base's present tip with a job's changes applied to it, in order.

use std::collections::BTreeMap;

use laneway_forge::Rules;
use laneway_proto::{ChangeFate, Fate, Landed, MergeMethod};
use laneway_runtime::token::Secret;
use prost::Message;

use crate::attempt::{Job, JobLane, LaneGrant};
use crate::repo::apply::MergeCommit;
use crate::repo::commits::Committer;
use crate::repo::guards::Secrets;
use crate::repo::{Clones, Remote, WorkspaceError, listed};
use crate::workspace::queued::{self, Target, Tip};
use crate::workspace::{Applied, RepoForge, parts_of};

/// The most applied changes that a clone remembers. When there are more, all are forgotten.
const KEPT_MERGES: usize = 4096;

pub struct Candidate<'a> {
    pub base: Tip,
    pub tip: Tip,
    /// The tree without the last change.
    pub tree_before: String,
    pub merges: Vec<(&'a JobLane, MergeCommit)>,
    /// The changes that the base has already, each with the commit that brought it.
    pub merged: Vec<(&'a JobLane, String)>,
    pub left_out: Vec<ChangeFate>,
    /// The tips of the lanes' branches.
    pub branches: BTreeMap<String, String>,
}

enum Step {
    Merge(MergeCommit),
    Merged(String),
    LeftOut(Fate, String),
}

/// Fetches, and reads the base's rules.
pub async fn open_target(
    clones: &Clones,
    (grant, job): (&LaneGrant, &Job),
    token: Option<&Secret>,
    secrets: Secrets,
) -> Result<Target, WorkspaceError> {
    let (attempt, _, repo) = parts_of(grant)?;

    let timeout = grant.lane.policy.timeout;
    let remote = Remote::open(clones.of(&repo.url), &attempt.batch_uid, token, timeout).await?;
    let forge = RepoForge::connect(repo, token)?;

    let mut rules = match &forge {
        Some(forge) => forge.rules(&job.base).await?,
        None => Rules {
            methods: vec![MergeMethod::Squash, MergeMethod::Merge, MergeMethod::Rebase],
            ..Rules::default()
        },
    };
    rules.is_strict |= job.is_strict;

    Ok(Target {
        committer: Committer::new(remote.clone.git()).await?,
        remote,
        forge,
        base: job.base.clone(),
        rules,
        secrets,
    })
}

/// The base's tip as of the last fetch, with what it has of these changes' batches.
pub async fn base_tip(target: &Target, changes: &[&JobLane]) -> Result<Tip, WorkspaceError> {
    let clone = &target.remote.clone;
    let lacks = || {
        WorkspaceError::Failed(format!(
            "its base `{}` is not a branch of {}",
            target.base, clone.url
        ))
    };
    let commit = clone.tip(&target.base).await?.ok_or_else(lacks)?;

    let mut merged = BTreeMap::new();
    for lane in changes {
        if !merged.contains_key(lane.batch_uid()) {
            let lanes = clone.merged_lanes(lane.batch_uid(), &target.base, &commit);
            merged.insert(lane.batch_uid().to_owned(), lanes.await?);
        }
    }

    Ok(Tip {
        tree: clone.git().tree_of(&commit).await?,
        commit,
        merged,
    })
}

impl<'a> Candidate<'a> {
    pub async fn build(target: &Target, changes: &'a [JobLane]) -> Result<Self, WorkspaceError> {
        let base = base_tip(target, &Vec::from_iter(changes)).await?;
        let mut this = Self {
            tip: base.clone(),
            tree_before: base.tree.clone(),
            base,
            merges: Vec::new(),
            merged: Vec::new(),
            left_out: Vec::new(),
            branches: target.remote.clone.lane_branches().await?,
        };

        for lane in changes {
            match Box::pin(this.step(target, lane)).await? {
                Step::Merged(commit) => this.merged.push((lane, commit)),
                Step::LeftOut(fate, detail) => this.left_out.push(lane.fate(fate, detail)),
                Step::Merge(merge) => {
                    let tip = &mut this.tip;
                    let lanes = merge
                        .lanes
                        .iter()
                        .map(|id| (id.clone(), merge.commit.clone()));
                    tip.merged
                        .entry(lane.batch_uid().into())
                        .or_default()
                        .extend(lanes);
                    tip.commit.clone_from(&merge.commit);

                    this.tree_before = std::mem::replace(&mut tip.tree, merge.tree.clone());
                    this.merges.push((lane, merge));
                }
            }
        }

        Ok(this)
    }

    async fn step(&self, target: &Target, lane: &JobLane) -> Result<Step, WorkspaceError> {
        if let Some(commit) = self.base.merged_as(lane.batch_uid(), &lane.grant.lane.id) {
            return Ok(Step::Merged(commit.clone()));
        }

        let step = match self.lack_of_its_branch(target, lane) {
            Some(step) => step,
            None => self.apply(target, lane).await?,
        };

        // A person may have merged it a moment ago, and left no mark.
        if let (Step::LeftOut(..), Some(forge)) = (&step, &target.forge)
            && let pull = forge.pull(lane.landed().pr).await?
            && let Some(commit) = pull.merged_as.filter(|_| pull.base == target.base)
        {
            return Ok(Step::Merged(commit));
        }

        Ok(step)
    }

    /// What someone has pushed to the branch since is no part of the change. A forge would merge it
    /// all the same.
    fn lack_of_its_branch(&self, target: &Target, lane: &JobLane) -> Option<Step> {
        let Landed { branch, .. } = lane.landed();

        match self.branches.get(&branch) {
            None => {
                let detail =
                    format!("someone has deleted its branch, {branch}; a retry runs it afresh");
                Some(Step::LeftOut(Fate::Refused, detail))
            }
            Some(tip) if *tip != lane.head() && target.forge.is_some() => Some(Step::LeftOut(
                Fate::Stale,
                format!("someone has pushed to {branch}"),
            )),
            Some(_) => None,
        }
    }

    /// A change is given a fate of its own only by how it stands to the base itself. The changes
    /// ahead of it may yet be ejected.
    async fn apply(&self, target: &Target, lane: &JobLane) -> Result<Step, WorkspaceError> {
        let is_moved = self.branches.get(&lane.landed().branch) != Some(&lane.head());
        if is_moved
            && target
                .remote
                .clone
                .git()
                .find(&lane.head())
                .await?
                .is_none()
        {
            return Ok(Step::LeftOut(
                Fate::Stale,
                "someone has rewritten its branch".into(),
            ));
        }

        let step = step_on(target, lane, &self.tip).await?;
        if matches!(step, Step::Merge(_)) || self.merges.is_empty() {
            return Ok(step);
        }

        Ok(match step_on(target, lane, &self.base).await? {
            Step::Merge(_) => Step::LeftOut(Fate::Behind, String::new()),
            step => step,
        })
    }
}

async fn step_on(target: &Target, lane: &JobLane, tip: &Tip) -> Result<Step, WorkspaceError> {
    let base = &target.base;

    Ok(match apply_once(target, lane, tip).await {
        Ok(Applied::Merge(merge)) => Step::Merge(merge),
        Ok(Applied::Conflict(files)) => {
            let detail = format!("it is in conflict with `{base}`, in {}", listed(&files));
            Step::LeftOut(Fate::Conflict, detail)
        }
        Ok(Applied::AddsNothing) => {
            let detail = format!(
                "once merged with `{base}` it makes no change, so there is nothing to land"
            );
            Step::LeftOut(Fate::Refused, detail)
        }
        Ok(Applied::Stale(cause)) => Step::LeftOut(Fate::Stale, cause),
        Err(WorkspaceError::NeedsHuman(cause)) => Step::LeftOut(Fate::Refused, cause),
        Err(error) => return Err(error),
    })
}

/// The candidates of one queue begin alike, and a landing builds again what a check has built. So a
/// worker applies each change to each commit only once.
async fn apply_once(target: &Target, lane: &JobLane, tip: &Tip) -> Result<Applied, WorkspaceError> {
    let Some(key) = key_of(target, lane, tip) else {
        return queued::apply(target, &lane.grant, tip).await;
    };

    let mut known = target.remote.clone.merges.lock().await;
    if let Some(merge) = known.get(&key) {
        return Ok(Applied::Merge(merge.clone()));
    }

    let applied = queued::apply(target, &lane.grant, tip).await?;

    if let Applied::Merge(merge) = &applied {
        if known.len() >= KEPT_MERGES {
            known.clear();
        }

        known.insert(key, merge.clone());
    }

    Ok(applied)
}

/// All that goes into the commit. It is `None` if that includes other branches, which may move.
fn key_of(target: &Target, lane: &JobLane, tip: &Tip) -> Option<u128> {
    let checkout = lane.grant.checkout.as_ref()?;
    let mut needs = checkout.needs.iter();

    if !needs.all(|need| need.landed.as_ref().is_some_and(|landed| landed.merged)) {
        return None;
    }

    let parts = (
        (&tip.commit, lane.head(), lane.batch_uid()),
        (&lane.grant.lane.id, &lane.grant.lane.title),
        checkout.closing.as_ref().map(Message::encode_to_vec),
        checkout.merge.map(|merge| merge.method),
        (&target.rules.methods, target.rules.is_strict),
        target.forge.is_some(),
    );
    Some(xxhash_rust::xxh3::xxh3_128(format!("{parts:?}").as_bytes()))
}
