//! Takes in a batch that comes in pieces, and checks it.

use std::sync::Arc;

use laneway_model::ids::check_id;
use laneway_model::lane::check_spec;
use laneway_model::limits;
use laneway_proto::{CacheCheck, SubmitHeader, SubmitPiece};
use tonic::{Request, Status, Streaming};

use super::auth::Caller;
use crate::context::SharedContext;
use crate::insights::Usual;
use laneway_core::{Asker, Plan};

pub fn check_key(key: &str) -> Result<(), Status> {
    let fits = key.len() <= limits::KEY_BYTES;
    fits.then_some(())
        .ok_or_else(|| Status::invalid_argument("the key is longer than the limit of 256 bytes"))
}

fn check_header(header: &SubmitHeader, is_local: bool) -> Result<(), Status> {
    let settings = header.settings.clone().unwrap_or_default();
    check_id(&settings.name)
        .map_err(|cause| Status::invalid_argument(format!("the batch's name {cause}")))?;
    if !settings.owner.is_empty() {
        check_id(&settings.owner)
            .map_err(|cause| Status::invalid_argument(format!("the owner's name {cause}")))?;
    }
    if header.origin.len().max(settings.dir.len()) > 16 * 1024 {
        return Err(Status::invalid_argument(
            "the batch's origin or folder is longer than the limit of 16 KiB",
        ));
    }
    if settings.branch.len() > limits::BRANCH_BYTES {
        return Err(Status::invalid_argument(
            "the batch's branch is longer than the limit of 1 KiB",
        ));
    }
    if let Some(policy) = &settings.cache {
        CacheCheck::try_from(policy.check)
            .map_err(|_| Status::invalid_argument("this release does not know that check"))?;
        if policy.allowed.iter().map(String::len).sum::<usize>() > 64 * 1024 {
            return Err(Status::invalid_argument(
                "the lanes that are exempt from the check are above the limit of 64 KiB",
            ));
        }
    }
    if let Some(template) = settings
        .source
        .as_ref()
        .and_then(|source| source.template.as_ref())
    {
        check_spec(template).map_err(Status::invalid_argument)?;
    }
    if let Some(source) = &settings.source {
        if prost::Message::encoded_len(&**source) > 2 * limits::TEMPLATE_BYTES {
            return Err(Status::invalid_argument(
                "the batch's `source` is above the limit of 256 KiB",
            ));
        } else if source.poll_us < 100_000 {
            return Err(Status::invalid_argument(
                "the batch's `source.poll` is below the limit of 100ms",
            ));
        }
    }
    if !settings.schedule.is_empty() {
        let wrong = |cause| Status::invalid_argument(format!("the batch's `schedule` {cause}"));
        laneway_model::calendar::check_schedule(&settings.schedule).map_err(wrong)?;
    }
    if !header.origin.is_empty() && !is_local {
        return Err(Status::invalid_argument(
            "only `laneway run` gives a batch an origin",
        ));
    }
    check_key(&header.key)
}

pub async fn receive(
    context: &SharedContext,
    asker: &Asker,
    request: Request<Streaming<SubmitPiece>>,
) -> Result<(SubmitHeader, Arc<Plan>), Status> {
    let is_local = request.extensions().get::<Caller>() == Some(&Caller::Local);
    let mut pieces = request.into_inner();
    let mut next = pieces.message().await?;
    let header = next.as_mut().and_then(|first| first.header.take());
    let header = header.ok_or_else(|| Status::invalid_argument("the first piece has no header"))?;
    check_header(&header, is_local)?;
    let usual = Usual::of(context, asker, &header.settings.clone().unwrap_or_default()).await?;
    let (mut encoded, mut lanes) = (Vec::new(), 0);
    while let Some(piece) = next {
        lanes += piece.lanes.len();
        for mut lane in piece.lanes {
            check_spec(&lane).map_err(Status::invalid_argument)?;
            usual.tell(&mut lane);
            Plan::append(&mut encoded, &lane).map_err(Status::invalid_argument)?;
        }
        next = pieces.message().await?;
    }
    if header.lanes as usize != lanes {
        return Err(Status::invalid_argument(format!(
            "the header promises {} lanes, and {lanes} came",
            header.lanes
        )));
    }
    let plan = tokio::task::spawn_blocking(|| Plan::from_client(encoded)).await;
    let plan = plan
        .map_err(|error| Status::unavailable(error.to_string()))?
        .map_err(Status::invalid_argument)?;
    Ok((header, Arc::new(plan)))
}
