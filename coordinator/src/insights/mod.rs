//! Insights: gathers runs from the core and the blob store, and applies the [`rules`] off the core's task.

mod rules;
#[cfg(test)]
mod tests;
mod usual;

use futures_util::{StreamExt, TryStreamExt, stream};
use laneway_model::ids::BatchId;
use laneway_proto::{Insight, InsightRequest, Insights};
use laneway_runtime::clock;
use rules::Question;
use tonic::Status;
pub use usual::Usual;

use crate::blobs::archive_path;
use crate::core::runs::{Run, Wanted};
use crate::core::{Answer, Asker, Request};
use crate::desk::Desk;

const ARCHIVES_AT_ONCE: usize = 4;

pub async fn answer(desk: &Desk, asker: Asker, request: InsightRequest) -> Result<Insights, Status> {
    Insight::try_from(request.insight)
        .map_err(|_| Status::invalid_argument("this release does not know that insight"))?;
    let question = Question::new(&request, clock::wall());
    let mut runs = gather(
        desk,
        asker,
        Wanted { since: question.reaches_back_to(), name: request.batch, owner: None, from: (BatchId(0), 0) },
    )
    .await?;
    let reckon = move || {
        runs.retain(|run| request.lane.is_empty() || *run.lane == request.lane);
        question.answer(&runs)
    };
    tokio::task::spawn_blocking(reckon).await.map_err(|error| Status::internal(error.to_string()))
}

async fn gather(desk: &Desk, asker: Asker, mut wanted: Wanted) -> Result<Vec<Run>, Status> {
    let (mut runs, mut archives) = (Vec::new(), Vec::new());
    loop {
        let answer = desk.ask(asker.clone(), Request::Runs(wanted.clone())).await?;
        let Answer::Runs(page) = answer else { unreachable!("the core answered with {answer:?}") };
        runs.extend(page.runs);
        archives.extend(page.archives);
        let Some(next) = page.next else { break };
        wanted.from = next;
    }
    let read = |(uid, version, from): (String, u64, u32)| async move {
        desk.read_archive(&archive_path(&uid, version), move |archive| archive.runs(from)).await
    };
    let mut archives = stream::iter(archives).map(read).buffer_unordered(ARCHIVES_AT_ONCE);
    while let Some(more) = archives.try_next().await? {
        runs.extend(more);
    }
    Ok(runs)
}
