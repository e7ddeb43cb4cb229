//! A blob as a stream of pieces, in and out.

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use laneway_model::limits::PAGE_BYTES;
use laneway_model::units::show_size;
use laneway_proto::CheckpointPiece;
use tonic::{Status, Streaming};

use crate::blobs::Blobs;
use crate::context::blob_failure;

pub type Pieces = BoxStream<'static, Result<CheckpointPiece, Status>>;

/// Stores a stream of pieces as a blob, and returns its size. The blob appears whole or not at all.
pub async fn store(
    blobs: &Blobs,
    path: &str,
    limit: u64,
    (mut piece, mut rest): (CheckpointPiece, Streaming<CheckpointPiece>),
) -> Result<u64, Status> {
    let (mut writer, mut size) = (blobs.writer(path).await.map_err(blob_failure)?, 0);
    let copy = async {
        loop {
            size += piece.data.len() as u64;
            if size > limit {
                return Err(Status::invalid_argument(format!(
                    "it is above the limit of {}",
                    show_size(limit)
                )));
            }
            writer.put(piece.data).await.map_err(blob_failure)?;
            if piece.last {
                return Ok(());
            }
            piece = rest
                .message()
                .await?
                .ok_or_else(|| Status::cancelled("the upload was cut short"))?;
        }
    };
    if let Err(status) = copy.await {
        _ = writer.abort().await;
        return Err(status);
    }
    blobs
        .finish(&mut writer)
        .await
        .map(|()| size)
        .map_err(blob_failure)
}

pub async fn read(blobs: &Blobs, path: &str) -> Result<Option<Pieces>, Status> {
    let Some(blob) = blobs.stream(path).await.map_err(blob_failure)? else {
        return Ok(None);
    };
    let pieces = blob.map_err(blob_failure).map_ok(|data| {
        let piece = |part| {
            Ok(CheckpointPiece {
                data: data.slice_ref(part),
                ..Default::default()
            })
        };
        futures_util::stream::iter(data.chunks(PAGE_BYTES).map(piece).collect::<Vec<_>>())
    });
    Ok(Some(pieces.try_flatten().boxed()))
}
