//! `laneway backup` saves the store and the blobs to one file.
//!
//! The file is a gzip stream of a mark and then pieces, each after its length.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use laneway_model::limits::MESSAGE_BYTES;
use laneway_model::text::count;
use laneway_model::units::show_size;
use laneway_proto::backup_piece::Piece;
use laneway_proto::{BackupPiece, BackupRequest, BackupTotals};
use laneway_runtime::client::Ops;
use laneway_runtime::state_dir::sync_parent;
use prost::Message;
use serde_json::json;
use tonic::{Response, Status};

use crate::client::{Access, Client};
use crate::global::Global;
use crate::out::{self, plain, say};

const MARK: &[u8; 16] = b"laneway backup\n\0";

#[derive(clap::Args)]
pub struct Args {
    /// The file to write. One that exists is replaced only once the new one is whole
    file: PathBuf,
}

pub async fn backup(args: Args, global: &Global) -> Result<()> {
    let name = args.file.to_string_lossy();
    let cannot_write = || format!("cannot write {name}");
    ensure!(
        std::fs::metadata(&args.file).map_or(true, |found| found.is_file()),
        "{name} is not a plain file"
    );
    let folder = args
        .file
        .parent()
        .filter(|folder| *folder != Path::new(""))
        .unwrap_or(Path::new("."));
    let draft = tempfile::NamedTempFile::new_in(folder).with_context(cannot_write)?;
    let mut client = Client::new(global, Access::Read)?;
    let totals = client
        .call(async |ops| receive(ops, draft.as_file()).await)
        .await?
        .with_context(cannot_write)?;
    let bytes = draft
        .persist(&args.file)
        .with_context(cannot_write)?
        .metadata()?
        .len();
    sync_parent(&args.file).with_context(cannot_write)?;

    if global.json {
        out::json(
            &json!({ "file": name, "bytes": bytes, "records": totals.records, "blobs": totals.blobs }),
        );
    } else {
        say!(
            "wrote {} ({}): {} and {}",
            plain(&name),
            show_size(bytes),
            count(totals.records, "record"),
            count(totals.blobs, "blob")
        );
    }
    Ok(())
}

/// Writes the backup from the start of the file, since a failover begins it anew. The inner error
/// is a failure to write.
async fn receive(
    mut ops: Ops,
    mut file: &File,
) -> Result<Response<std::io::Result<BackupTotals>>, Status> {
    let mut pieces = ops.backup(BackupRequest {}).await?.into_inner();
    let mut written = file.set_len(0).and(file.rewind());
    let mut gzip = GzEncoder::new(BufWriter::new(file), Compression::fast());
    written = written.and_then(|()| gzip.write_all(MARK));

    loop {
        if let Err(error) = written {
            return Ok(Response::new(Err(error)));
        }

        let piece = pieces
            .message()
            .await?
            .ok_or_else(|| Status::unavailable("the backup was cut short"))?;
        written = gzip
            .write_all(&(piece.encoded_len() as u32).to_le_bytes())
            .and_then(|()| gzip.write_all(&piece.encode_to_vec()));

        if let Some(Piece::End(totals)) = piece.piece {
            return Ok(Response::new(
                written
                    .and_then(|()| gzip.finish()?.flush())
                    .and_then(|()| file.sync_all())
                    .map(|()| totals),
            ));
        }
    }
}

/// Reads the pieces of a backup file. Damage shows as an error, at the latest in place of the last
/// piece.
pub fn read(path: &Path) -> Result<impl Iterator<Item = Result<Piece>> + use<>> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut gzip = BufReader::new(GzDecoder::new(file));
    let mut mark = [0; MARK.len()];
    ensure!(
        gzip.read_exact(&mut mark).is_ok() && mark == *MARK,
        "{} is not a Laneway backup",
        path.display()
    );
    let mut next = move || -> Result<Option<Piece>> {
        if std::io::BufRead::fill_buf(&mut gzip)?.is_empty() {
            return Ok(None);
        }
        let mut length = [0; 4];
        gzip.read_exact(&mut length)?;
        ensure!(
            u32::from_le_bytes(length) as usize <= MESSAGE_BYTES,
            "a piece is too long"
        );
        let mut bytes = vec![0; u32::from_le_bytes(length) as usize];
        gzip.read_exact(&mut bytes)?;
        BackupPiece::decode(&bytes[..])?
            .piece
            .context("a piece is of a kind that this Laneway does not know")
            .map(Some)
    };
    Ok(std::iter::from_fn(move || {
        next().context("it is damaged or cut short").transpose()
    }))
}
