//! Takes in a batch that comes in pieces, and checks it.

use std::sync::Arc;

use laneway_proto::{SubmitHeader, SubmitPiece};
use laneway_shared::ids::check_id;
use laneway_shared::limits;
use tonic::{Request, Status, Streaming};

use super::auth::Caller;
use crate::core::Plan;

pub fn check_key(key: &str) -> Result<(), Status> {
    let fits = key.len() <= limits::KEY_BYTES;
    fits.then_some(()).ok_or_else(|| Status::invalid_argument("the key is longer than the limit of 256 bytes"))
}

fn check_header(header: &SubmitHeader, is_local: bool) -> Result<(), Status> {
    let settings = header.settings.clone().unwrap_or_default();
    check_id(&settings.name).map_err(|cause| Status::invalid_argument(format!("the batch's name {cause}")))?;
    if !settings.owner.is_empty() {
        check_id(&settings.owner).map_err(|cause| Status::invalid_argument(format!("the owner's name {cause}")))?;
    }
    if header.origin.len().max(settings.dir.len()) > 16 * 1024 {
        return Err(Status::invalid_argument("the batch's origin or folder is longer than the limit of 16 KiB"));
    }
    if settings.branch.len() > limits::BRANCH_BYTES {
        return Err(Status::invalid_argument("the batch's branch is longer than the limit of 1 KiB"));
    }
    if !header.origin.is_empty() && !is_local {
        return Err(Status::invalid_argument("only `laneway run` gives a batch an origin"));
    }
    check_key(&header.key)
}

pub async fn receive(request: Request<Streaming<SubmitPiece>>) -> Result<(SubmitHeader, Arc<Plan>), Status> {
    let is_local = request.extensions().get::<Caller>() == Some(&Caller::Local);
    let mut pieces = request.into_inner();
    let (mut header, mut encoded, mut lanes) = (None, Vec::new(), 0);
    while let Some(piece) = pieces.message().await? {
        header = header.or(piece.header);
        lanes += piece.lanes.len();
        piece.lanes.iter().try_for_each(|lane| Plan::append(&mut encoded, lane)).map_err(Status::invalid_argument)?;
    }
    let header = header.ok_or_else(|| Status::invalid_argument("the first piece has no header"))?;
    check_header(&header, is_local)?;
    if header.lanes as usize != lanes {
        return Err(Status::invalid_argument(format!("the header promises {} lanes, and {lanes} came", header.lanes)));
    }
    let plan = tokio::task::spawn_blocking(|| Plan::from_client(encoded)).await;
    let plan = plan.map_err(|error| Status::unavailable(error.to_string()))?.map_err(Status::invalid_argument)?;
    Ok((header, Arc::new(plan)))
}
