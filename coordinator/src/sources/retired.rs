//! The lanes that have left an open batch, in the blob store.
//!
//! `retired/TIME-VERSION` is one retirement, as the archive of a batch. `lanes/ID` names the
//! retirement that has a lane. It outlasts that, so that no lane's id is ever used twice.

use std::collections::BTreeSet;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use laneway_core::StoredBatch;
use laneway_core::runs::{Run, of_archived};
use laneway_core::source::{Findings, Poll, Retirement, lane_id};
use laneway_forge::Error;
use laneway_model::ids::LaneIndex;
use laneway_model::time::Wall;
use laneway_proto::LaneView;
use laneway_runtime::clock;

use crate::blobs::{Blobs, batch_folder, diff_paths, leaf, saved_path};

const AT_ONCE: usize = 16;
/// The most old retirements that are removed with each new one.
const PURGED_AT_ONCE: usize = 4;

fn folder(uid: &str) -> String {
    format!("{}/retired", batch_folder(uid))
}

fn pointer(uid: &str, lane: &str) -> String {
    format!("{}/lanes/{lane}", batch_folder(uid))
}

/// The paths of the batch's retirements with their times, oldest first.
pub async fn list(blobs: &Blobs, uid: &str) -> anyhow::Result<Vec<(Wall, String)>> {
    let paths = blobs.list(&folder(uid)).await?.into_iter();
    let timed =
        paths.filter_map(|path| Some((Wall(leaf(&path).split_once('-')?.0.parse().ok()?), path)));
    Ok(BTreeSet::from_iter(timed).into_iter().collect())
}

async fn read(blobs: &Blobs, path: &str) -> anyhow::Result<Option<StoredBatch>> {
    let archive = blobs.get(path).await?;
    Ok(archive
        .map(|archive| StoredBatch::from_archive(vec![archive]))
        .transpose()?)
}

pub async fn views(blobs: &Blobs, path: &str) -> anyhow::Result<Vec<LaneView>> {
    let stored = read(blobs, path).await?;
    Ok(stored.map_or_else(Vec::new, |stored| {
        laneway_core::retired::lanes(stored, clock::now())
    }))
}

/// What insights know of the lanes that were retired since a time.
pub async fn runs(blobs: &Blobs, uid: &str, since: Wall) -> anyhow::Result<Vec<Run>> {
    let mut runs = Vec::new();
    for (_, path) in list(blobs, uid)
        .await?
        .iter()
        .filter(|(at, _)| *at >= since)
    {
        runs.extend(
            read(blobs, path)
                .await?
                .iter()
                .flat_map(|stored| of_archived(stored, LaneIndex(0))),
        );
    }
    Ok(runs)
}

pub async fn find(blobs: &Blobs, uid: &str, lane: &str) -> anyhow::Result<Option<LaneView>> {
    let Some(name) = blobs.get(&pointer(uid, lane)).await? else {
        return Ok(None);
    };
    let path = format!("{}/{}", folder(uid), String::from_utf8_lossy(&name));
    Ok(views(blobs, &path)
        .await?
        .into_iter()
        .find(|view| view.id == lane))
}

pub async fn store(blobs: &Blobs, uid: &str, retirement: Retirement) -> anyhow::Result<()> {
    let name = format!("{}-{}", retirement.at.0, retirement.version);
    blobs
        .put(&format!("{}/{name}", folder(uid)), retirement.archive)
        .await?;

    let name = &Bytes::from(name);
    let note = |(id, position): (String, LaneIndex)| async move {
        blobs.put(&pointer(uid, &id), name.clone()).await?;
        // A successor may have given the position away by now, and that lane's checkpoints have later fences.
        let mut checkpoints = blobs
            .list(&format!("{}/checkpoints/{}", batch_folder(uid), position.0))
            .await?;
        checkpoints.retain(|path| {
            leaf(path)
                .parse()
                .is_ok_and(|fence: u64| fence < retirement.version)
        });
        blobs.delete(checkpoints).await
    };
    stream::iter(retirement.lanes)
        .map(note)
        .buffer_unordered(AT_ONCE)
        .try_collect::<()>()
        .await?;

    let old = list(blobs, uid)
        .await?
        .into_iter()
        .take_while(|(at, _)| *at < retirement.kept_since);
    for (_, path) in old.take(PURGED_AT_ONCE) {
        purge(blobs, uid, path).await?;
    }
    Ok(())
}

/// Removes a retirement that is past the retention time, with its lanes' logs and saved work.
async fn purge(blobs: &Blobs, uid: &str, path: String) -> anyhow::Result<()> {
    let mut paths = Vec::new();
    for lane in views(blobs, &path).await? {
        let own_checks = lane.checks.iter().filter(|check| check.batch_uid == uid);
        for attempt in lane
            .attempts
            .iter()
            .chain(own_checks.flat_map(|check| &check.attempt))
        {
            let fence = attempt.fence;
            paths.extend(
                blobs
                    .list(&format!("{}/logs/{fence}", batch_folder(uid)))
                    .await?,
            );
            paths.extend(diff_paths(uid, fence));
            paths.extend([
                saved_path(uid, fence),
                format!("{}/outputs/{fence}", batch_folder(uid)),
            ]);
        }
    }

    blobs.delete(paths).await?;
    Ok(blobs.delete(vec![path]).await?)
}

/// Finds out for each issue that may get a lane how many of its lanes have been retired.
pub async fn count_takes(
    blobs: &Blobs,
    uid: &str,
    asked: &Poll,
    found: &mut Findings,
) -> Result<(), Error> {
    let fails = |error| Error::Unavailable(format!("the blob store failed: {error}"));
    let is_new = |id: &String| !asked.about(id).has_a_lane;

    for seen in found.issues.iter_mut().filter(|seen| is_new(&seen.id)) {
        while blobs
            .get(&pointer(uid, &lane_id(&seen.id, seen.retired_takes + 1)))
            .await
            .map_err(fails)?
            .is_some()
        {
            seen.retired_takes += 1;
        }
    }
    Ok(())
}
