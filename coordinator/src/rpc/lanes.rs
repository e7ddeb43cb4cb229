//! Lists a batch's lanes: those that the core has, and those that have left an open batch.

use laneway_core::Asker;
use laneway_core::requests::LanesPage;
use laneway_proto::LanesRequest;
use tonic::{Code, Status};

use crate::context::{SharedContext, blob_failure};
use crate::sources::retired;

/// A page from this number on is a retirement, by its time.
const RETIRED: u64 = 1 << 32;

pub async fn list(
    context: &SharedContext,
    asker: Asker,
    request: LanesRequest,
) -> Result<LanesPage, Status> {
    let blobs = &context.blobs;
    // This one is answered with the batch and no lane.
    let bare = || LanesRequest {
        batch: request.batch.clone(),
        page: u64::MAX,
        ..LanesRequest::default()
    };
    let asked = if request.page >= RETIRED {
        bare()
    } else {
        request.clone()
    };

    let mut page = match context.ask(asker.clone(), asked).await {
        Err(status) if status.code() == Code::NotFound && !request.lane.is_empty() => {
            let mut page = context.ask(asker, bare()).await?;
            let found = retired::find(blobs, &page.batch_uid, &request.lane)
                .await
                .map_err(blob_failure)?;
            page.lanes.lanes.push(found.ok_or(status)?);
            return Ok(page);
        }
        page => page?,
    };

    let settings = page
        .lanes
        .batch
        .as_ref()
        .and_then(|batch| batch.settings.as_ref());
    let has_a_past = settings.is_some_and(|settings| settings.source.is_some());
    if !has_a_past || request.since == 0 || !request.lane.is_empty() || page.lanes.next != 0 {
        return Ok(page);
    }

    let all = retired::list(blobs, &page.batch_uid)
        .await
        .map_err(blob_failure)?;
    let from = request
        .since
        .max(request.page.saturating_sub(RETIRED) as i64);
    let mut rest = all.into_iter().filter(|(at, _)| at.0 >= from).peekable();
    let is_this_page =
        |(at, _): &(laneway_model::time::Wall, String)| RETIRED + at.0 as u64 == request.page;

    while let Some((_, path)) = rest.next_if(is_this_page) {
        let lanes = retired::views(blobs, &path)
            .await
            .map_err(blob_failure)?
            .into_iter();
        let is_asked_for = |state| request.states.is_empty() || request.states.contains(&state);
        page.lanes.lanes.extend(
            lanes.filter(|lane| lane.ended_at >= request.since && is_asked_for(lane.state)),
        );
    }
    page.lanes.next = rest.next().map_or(0, |(at, _)| RETIRED + at.0 as u64);
    Ok(page)
}
