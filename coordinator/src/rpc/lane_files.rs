//! Reads what a lane's attempts have left in the blob store: logs, diffs and saved work.

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use laneway_core::Asker;
use laneway_model::lane::Role;
use laneway_proto as wire;
use prost::Message;
use tonic::Status;

use super::{lanes, pieces};
use crate::blobs::{batch_folder, diff_paths, leaf, saved_path};
use crate::context::{SharedContext, blob_failure};
use crate::logs::LogId;

/// How many attempts are looked at for one that has left a diff.
const DIFFS_TRIED: usize = 20;

/// Returns the batch's full name, the lane, and the batch's folder in the blob store.
async fn find(
    context: &SharedContext,
    asker: Asker,
    batch: String,
    lane: String,
) -> Result<(String, wire::LaneView, String), Status> {
    if lane.is_empty() {
        return Err(Status::invalid_argument("name a lane"));
    }
    let request = wire::LanesRequest {
        batch,
        lane,
        ..Default::default()
    };
    let mut page = lanes::list(context, asker, request).await?;

    let lane = page.lanes.lanes.pop().unwrap_or_default();
    Ok((
        page.lanes.batch.unwrap_or_default().batch,
        lane,
        page.batch_uid,
    ))
}

pub async fn log(
    context: &SharedContext,
    asker: Asker,
    request: wire::LogRequest,
) -> Result<wire::LogText, Status> {
    let wire::LogRequest {
        batch,
        lane,
        attempt: number,
        offset,
        tail,
        check,
    } = request;
    let (batch, mut lane, uid) = find(context, asker, batch, lane).await?;
    let latest_attempt = lane.attempts.last().map_or(0, |attempt| attempt.number);
    lane.attempts
        .retain(|attempt| number == 0 || attempt.number == number);

    let (attempt, uid) = match check {
        None => (lane.attempts.pop(), uid),
        Some(fence) => {
            let found = pick_check(lane.checks, fence);
            found.map_or((None, uid), |(attempt, uid)| (Some(attempt), uid))
        }
    };

    let has_more = |attempt: &&wire::Attempt| {
        attempt.log_bytes.is_none_or(|bytes| bytes > offset) || attempt.origin().is_some()
    };
    let (offset, data) = match attempt.as_ref().filter(has_more) {
        Some(attempt) => {
            let running = attempt.ending() == wire::Ending::None;
            // A cache hit has the log of the attempt that did the work, for as long as that is
            // kept.
            let (uid, fence) = attempt
                .origin()
                .map_or((&uid, attempt.fence), |it| (&it.batch_uid, it.fence));
            context
                .logs
                .read(&LogId::new(uid, fence), offset, tail, running)
                .await
                .map_err(blob_failure)?
        }
        None => (offset, Default::default()),
    };
    Ok(wire::LogText {
        offset,
        data,
        attempt,
        state: lane.state,
        latest_attempt,
        batch,
    })
}

/// The check with this fence, and the batch that has its log. For 0 it is the latest check that
/// says something of the change: one that was stopped does not, and neither does a pass of the base
/// alone.
fn pick_check(checks: Vec<wire::CheckRecord>, fence: u64) -> Option<(wire::Attempt, String)> {
    let all = checks.into_iter().filter_map(|check| {
        let attempt = check.attempt?;
        let is_mute = attempt.ending() == wire::Ending::Stopped
            || (check.changes == 0 && attempt.ending() == wire::Ending::Succeeded);
        Some((!is_mute, attempt, check.batch_uid))
    });

    all.filter(|(_, attempt, _)| fence == 0 || attempt.fence == fence)
        .max_by_key(|(says_something, ..)| *says_something)
        .map(|(_, attempt, uid)| (attempt, uid))
}

/// The diff of the latest attempt that has one.
pub async fn diff(
    context: &SharedContext,
    asker: Asker,
    request: wire::DiffRequest,
) -> Result<wire::Diff, Status> {
    let (batch, lane, uid) = find(context, asker, request.batch, request.lane).await?;
    let attempts = lane.attempts.iter().rev();

    for attempt in attempts
        .filter(|it| !Role::of(it).is_a_reviewer())
        .take(DIFFS_TRIED)
    {
        for path in diff_paths(&uid, attempt.fence) {
            if let Some(stored) = context.blobs.get(&path).await.map_err(blob_failure)? {
                return Ok(wire::Diff {
                    batch,
                    patch: Some(wire::Patch::decode(stored).map_err(blob_failure)?),
                    attempt: attempt.number,
                    is_live: attempt.ending() == wire::Ending::None,
                });
            }
        }
    }
    Ok(wire::Diff {
        batch,
        ..Default::default()
    })
}

pub async fn work(
    context: &SharedContext,
    asker: Asker,
    request: wire::WorkRequest,
) -> Result<BoxStream<'static, Result<wire::WorkPiece, Status>>, Status> {
    let wire::WorkRequest { batch, lane, fence } = request;
    let (_, lane, uid) = find(context, asker, batch, lane).await?;
    let attempt = lane.attempts.iter().find(|attempt| attempt.fence == fence);
    let path = match attempt
        .and_then(|attempt| attempt.saved.as_ref())
        .map(|saved| saved.stored())
    {
        Some(wire::Stored::Bundle) => Some(saved_path(&uid, fence)),
        Some(wire::Stored::Checkpoint) => {
            // An attempt that changed nothing has no checkpoint, so its predecessor's is used.
            let folder = format!("{}/checkpoints", batch_folder(&uid));
            let fences: Vec<String> = lane
                .attempts
                .iter()
                .map(|it| it.fence.to_string())
                .collect();
            let paths = context.blobs.list(&folder).await.map_err(blob_failure)?;
            paths
                .into_iter()
                .max_by_key(|path| fences.iter().position(|fence| fence == leaf(path)))
                .filter(|path| fences.iter().any(|fence| fence == leaf(path)))
        }
        Some(wire::Stored::No) | None => None,
    };
    let lacks = || Status::not_found("the blob store has no work of that attempt");
    let pieces = pieces::read(&context.blobs, &path.ok_or_else(lacks)?)
        .await?
        .ok_or_else(lacks)?;
    Ok(pieces
        .map_ok(|piece| wire::WorkPiece { data: piece.data })
        .boxed())
}
