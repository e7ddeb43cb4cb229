//! Sends a file to the leader's blob store in pieces, or receives it from there.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use laneway_model::limits::PAGE_BYTES;
use laneway_proto::CheckpointPiece;
use tokio::io::AsyncWriteExt;
use tokio_stream::Stream;
use tonic::{Status, Streaming};

/// Reads a file as pieces, of which `first` names the blob. A read that fails ends the stream
/// before its last piece, and the leader then keeps nothing.
pub fn pieces(
    file: Arc<File>,
    size: u64,
    mut first: CheckpointPiece,
) -> impl Stream<Item = CheckpointPiece> + use<> {
    tokio_stream::iter((0..size).step_by(PAGE_BYTES).map_while(move |offset| {
        let mut data = vec![0; PAGE_BYTES.min((size - offset) as usize)];
        file.read_exact_at(&mut data, offset).ok()?;
        let last = offset + data.len() as u64 == size;
        Some(CheckpointPiece {
            last,
            data: data.into(),
            ..std::mem::take(&mut first)
        })
    }))
}

pub async fn receive(
    mut pieces: Streaming<CheckpointPiece>,
    into: io::Result<File>,
) -> Result<File, Status> {
    let local = |error: io::Error| Status::resource_exhausted(error.to_string());
    let mut file = tokio::fs::File::from(into.map_err(local)?);
    while let Some(piece) = pieces.message().await? {
        file.write_all(&piece.data).await.map_err(local)?;
    }
    file.flush().await.map_err(local)?;
    Ok(file.into_std().await)
}
