//! Moves the base to a candidate: by a push that names the tip which it replaces, or by having the
//! forge merge its pull requests one after the other.

use std::time::Duration;

use laneway_forge::readiness::Inspector;
use laneway_forge::{Error, Merge};
use laneway_proto::{ChangeFate, Fate, MergeMethod, Readiness, WatchedPull};

use super::candidate::{Candidate, base_tip};
use crate::attempt::JobLane;
use crate::repo::apply::MergeCommit;
use crate::repo::{Remote, WorkspaceError, trees};
use crate::workspace::RepoForge;
use crate::workspace::queued::Target;

/// How often, and how far apart, a forge that is still busy with the merge before is asked again.
const NOT_YET_TRIES: u32 = 100;
const NOT_YET_PAUSE: Duration = Duration::from_millis(200);

/// Why a candidate did not land whole.
pub enum Hitch {
    /// The base has moved.
    Raced,
    MethodRefused(MergeMethod),
    /// The forge has turned down one change.
    Change(ChangeFate),
    /// The same, since the change's branch lacks the base's tip.
    Behind(ChangeFate),
    /// The remote has refused the push, and does not say for which change.
    Refused(String),
}

/// The changes that have merged, each with the commit that it became.
pub type Merged<'a> = Vec<(&'a JobLane, String)>;

fn watched(target: &Target, lane: &JobLane) -> WatchedPull {
    WatchedPull {
        is_followed: false,
        number: lane.landed().pr,
        head: lane.head(),
        base: target.base.clone(),
        is_handed_over: false,
    }
}

/// The changes whose pull requests are no longer ready, as after a request for changes.
pub async fn unready(
    target: &Target,
    changes: &[JobLane],
) -> Result<Vec<ChangeFate>, WorkspaceError> {
    let Some(forge) = &target.forge else {
        return Ok(Vec::new());
    };

    let mut inspector = Inspector::before_merging(&*forge.client);
    let mut fates = Vec::new();

    for lane in changes {
        let status = inspector.status(&watched(target, lane)).await;
        let status = status.map_err(forge.failed_to("show a pull request"))?;

        if !matches!(status.readiness(), Readiness::Ready | Readiness::Merged) {
            fates.push(lane.fate(Fate::NotReady, status.note));
        }
    }

    Ok(fates)
}

/// Puts each change in the forge's own merge queue.
pub async fn hand_over(
    forge: &RepoForge,
    changes: &[&JobLane],
    fates: &mut Vec<ChangeFate>,
) -> Result<(), WorkspaceError> {
    for lane in changes {
        let number = lane.landed().pr;
        let enqueued = forge.client.enqueue(number, &lane.head()).await;
        let doing = format!("put pull request {number} in its merge queue");

        fates.push(match enqueued.map_err(forge.failed_to(&doing)) {
            Ok(()) => lane.fate(Fate::HandedOver, String::new()),
            Err(WorkspaceError::NeedsHuman(cause)) => lane.fate(Fate::Refused, cause),
            Err(error) => return Err(error),
        });
    }

    Ok(())
}

/// Adds each change to `merged` as it merges, so that the caller knows of it whatever follows.
pub async fn land<'a>(
    target: &Target,
    candidate: &Candidate<'a>,
    merged: &mut Merged<'a>,
) -> Result<Option<Hitch>, WorkspaceError> {
    let Some(forge) = &target.forge else {
        let hitch = push(target, candidate).await?;
        let merges = candidate.merges.iter().filter(|_| hitch.is_none());
        merged.extend(merges.map(|(lane, merge)| (*lane, merge.commit.clone())));
        return Ok(hitch);
    };

    let mut inspector = Inspector::before_merging(&*forge.client);

    for (at, (lane, merge)) in candidate.merges.iter().enumerate() {
        // A long landing takes minutes, in which a reviewer or a check may object. What the merges
        // themselves bring about, such as a forge that thinks again, is left to `merge_pull`.
        if at > 0 {
            let status = inspector.status(&watched(target, lane)).await;
            let status = status.map_err(forge.failed_to("show a pull request"))?;

            if !matches!(
                status.readiness(),
                Readiness::Ready | Readiness::Pending | Readiness::Stale | Readiness::Merged
            ) {
                return Ok(Some(Hitch::Change(lane.fate(Fate::NotReady, status.note))));
            }
        }

        match merge_pull(forge, lane, merge).await? {
            Ok(commit) => merged.push((lane, commit)),
            Err(hitch) => return Ok(Some(hitch)),
        }
    }

    Ok(None)
}

/// Adds to `merged` those of the candidate's changes that the base turns out to have.
pub async fn find_merged<'a>(
    target: &Target,
    candidate: &Candidate<'a>,
    merged: &mut Merged<'a>,
) -> Result<(), WorkspaceError> {
    target.remote.fetch().await?;
    let lanes: Vec<_> = candidate.merges.iter().map(|(lane, _)| *lane).collect();
    let tip = base_tip(target, &lanes).await?;

    for (lane, _) in &candidate.merges {
        let is_known = merged.iter().any(|(known, _)| known.change == lane.change);
        let commit = tip.merged_as(lane.batch_uid(), &lane.grant.lane.id);
        merged.extend(
            commit
                .filter(|_| !is_known)
                .map(|commit| (*lane, commit.clone())),
        );
    }

    Ok(())
}

async fn push(target: &Target, candidate: &Candidate<'_>) -> Result<Option<Hitch>, WorkspaceError> {
    let Target { remote, base, .. } = target;
    let pushed = remote.push(base, &candidate.base.commit, &candidate.tip.commit);
    let Err(error) = pushed.await? else {
        return Ok(None);
    };

    // The remote may also have taken the push, so that only its answer is missing.
    remote.fetch().await?;
    if remote.clone.tip(base).await?.as_ref() != Some(&candidate.base.commit) {
        return Ok(Some(Hitch::Raced));
    }

    let mut methods = candidate.merges.iter().map(|(_, merge)| merge.method);
    if methods.any(|it| it == MergeMethod::Merge) && Remote::forbids_merges(&error) {
        return Ok(Some(Hitch::MethodRefused(MergeMethod::Merge)));
    }

    match (remote.refused(base, error), &candidate.merges[..]) {
        (WorkspaceError::NeedsHuman(cause), [(lane, _)]) => {
            Ok(Some(Hitch::Change(lane.fate(Fate::Refused, cause))))
        }
        (WorkspaceError::NeedsHuman(cause), _) => Ok(Some(Hitch::Refused(cause))),
        (error, _) => Err(error),
    }
}

async fn merge_pull(
    forge: &RepoForge,
    lane: &JobLane,
    merge: &MergeCommit,
) -> Result<Result<String, Hitch>, WorkspaceError> {
    let number = lane.landed().pr;
    let head = lane.head();
    let failed = || forge.failed_to(&format!("merge pull request {number}"));

    for _ in 0..NOT_YET_TRIES {
        let merged = forge
            .client
            .merge(number, &head, merge.method, &merge.message);

        let hitch = match merged.await.map_err(failed()) {
            Ok(Merge::Done(commit)) => return Ok(Ok(commit)),
            Ok(Merge::NotYet) => {
                tokio::time::sleep(NOT_YET_PAUSE).await;
                continue;
            }
            Ok(Merge::MethodRefused) => Hitch::MethodRefused(merge.method),
            Ok(Merge::HeadMoved) => {
                Hitch::Change(lane.fate(Fate::Stale, "someone has pushed to its branch".into()))
            }
            Ok(Merge::Behind) => {
                let cause = "its base takes only branches that are up to date";
                Hitch::Behind(lane.fate(Fate::Stale, cause.into()))
            }
            Err(WorkspaceError::NeedsHuman(cause)) => {
                Hitch::Change(lane.fate(Fate::Refused, cause))
            }
            Err(error) => return Err(error),
        };

        return Ok(Err(hitch));
    }

    Err(failed()(Error::Unavailable(
        "it keeps saying to try again later".into(),
    )))
}

/// True if what others have pushed since `checked_on` shares no file with the candidate's changes.
pub async fn is_apart(
    target: &Target,
    checked_on: &str,
    candidate: &Candidate<'_>,
) -> anyhow::Result<bool> {
    let git = target.remote.clone.git();
    let base = &candidate.base.commit;

    if git.find(checked_on).await?.is_none() || !git.contains(base, checked_on).await? {
        return Ok(false);
    }

    let theirs = trees::diff(&git, checked_on, base).await?;
    let ours = trees::diff(&git, base, &candidate.tip.commit).await?;
    let paths: std::collections::BTreeSet<_> = theirs.iter().map(|delta| &delta.path).collect();
    Ok(!ours.iter().any(|delta| paths.contains(&delta.path)))
}
