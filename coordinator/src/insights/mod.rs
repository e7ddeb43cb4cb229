//! Insights: gathers runs from the core and the blob store, and applies the [`rules`] off the
//! core's task.

mod agents;
mod rules;
#[cfg(test)]
mod tests;
mod usual;

use futures_util::{StreamExt, TryStreamExt, stream};
use laneway_core::runs::{ArchivedRuns, of_archived};
use laneway_model::ids::{BatchId, LaneIndex};
use laneway_proto::{Insight, InsightRequest, Insights};
use laneway_runtime::clock;
use rules::Question;
use tonic::Status;
pub use usual::Usual;

use crate::context::{SharedContext, blob_failure};
use crate::sources::retired;
use laneway_core::Asker;
use laneway_core::runs::{Run, RunsRequest};

const ARCHIVES_AT_ONCE: usize = 4;

pub async fn answer(
    context: &SharedContext,
    asker: Asker,
    request: InsightRequest,
) -> Result<Insights, Status> {
    let insight = Insight::try_from(request.insight)
        .map_err(|_| Status::invalid_argument("this release does not know that insight"))?;
    let question = Question::new(&request, clock::wall());
    let (owner, name) = match request.batch.split_once('/') {
        Some((owner, name)) => (Some(owner.into()), name),
        None => (None, &*request.batch),
    };
    let mut runs = gather(
        context,
        asker,
        RunsRequest {
            since: question.reaches_back_to(),
            name: name.into(),
            owner,
            from: (BatchId(0), LaneIndex(0)),
        },
    )
    .await?;
    let reckon = move || {
        runs.retain(|run| request.lane.is_empty() || *run.lane == request.lane);
        runs.retain(|run| !run.is_withdrawn || insight == Insight::Agents);
        question.answer(&runs)
    };
    tokio::task::spawn_blocking(reckon)
        .await
        .map_err(|error| Status::internal(error.to_string()))
}

async fn gather(
    context: &SharedContext,
    asker: Asker,
    mut wanted: RunsRequest,
) -> Result<Vec<Run>, Status> {
    let (mut runs, mut archives) = (Vec::new(), Vec::new());
    loop {
        let page = context.ask(asker.clone(), wanted.clone()).await?;
        runs.extend(page.runs);
        archives.extend(page.archived);
        for uid in page.retiring {
            runs.extend(
                retired::runs(&context.blobs, &uid, wanted.since)
                    .await
                    .map_err(blob_failure)?,
            );
        }
        let Some(next) = page.next else { break };
        wanted.from = next;
    }
    let read = |ArchivedRuns { archive, from }| async move {
        context
            .read_archive(&archive, move |batch| of_archived(&batch, from))
            .await
    };
    let mut archives = stream::iter(archives)
        .map(read)
        .buffer_unordered(ARCHIVES_AT_ONCE);
    while let Some(more) = archives.try_next().await? {
        runs.extend(more);
    }
    Ok(runs)
}
