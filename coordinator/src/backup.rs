//! Copies a fleet's records and blobs out while it runs, and back into an empty store of either
//! kind.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::TryStreamExt;
use laneway_model::limits::PAGE_BYTES;
use laneway_proto::backup_piece::Piece;
use laneway_proto::{
    BackupPiece, BackupTotals, BatchRecord, HistoryRecord, LanesRequest, LeaseRecord,
    NumbersRecord, Record,
};
use laneway_runtime::client::is_transient;
use laneway_runtime::clock;
use prost::Message;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tonic::{Code, Status};

use crate::blobs::{Blobs, archive_path, batch_folder};
use crate::context::{SharedContext, blob_failure, not_leading};
use crate::leader::take_group;
use crate::store::fencing::{FORMAT, Fencing, check_format};
use crate::store::{Store, StoreError, Term};
use laneway_core::keys::Key;
use laneway_core::{ArchiveName, archives_beneath};
use laneway_core::{Config, Step, Write};

/// How many fences a restored fleet skips. The original fleet went on after the backup, so this
/// must be more than it can have given out since.
const FENCES_SKIPPED: u64 = 1_000_000_000;

/// Streams a backup to `out`. The records are a snapshot of one moment. The blobs are read
/// afterwards, so they include everything that the records name.
pub(crate) async fn send(
    context: &SharedContext,
    out: &mpsc::Sender<Result<BackupPiece, Status>>,
) -> Result<(), Status> {
    let send = async |piece| {
        out.send(Ok(BackupPiece { piece: Some(piece) }))
            .await
            .map_err(|_| not_leading())
    };
    let mut records = context
        .leader()
        .await?
        .term
        .load()
        .await
        .map_err(|error| Status::unavailable(error.to_string()))?;
    records.retain(|record| Key::is_state(&record.key));
    records.insert(
        0,
        Record {
            key: Key::Format.to_string(),
            value: FORMAT.to_string().into(),
        },
    );
    context.logs.flush().await.map_err(blob_failure)?;
    let batches: Vec<_> = records.iter().filter_map(header_in).collect();
    let mut totals = BackupTotals {
        records: records.len() as u64,
        blobs: 0,
    };
    for record in records {
        send(Piece::Record(record)).await?;
    }
    for header in batches {
        let (folder, mut sent, mut whole) = (batch_folder(&header.uid), BTreeSet::new(), false);
        // A blob that is gone by the time it is read was replaced by a newer one, which the next
        // listing has.
        while !std::mem::replace(&mut whole, true) {
            for path in context.blobs.list(&folder).await.map_err(blob_failure)? {
                if !sent.insert(path.clone()) {
                    continue;
                }
                let Some(mut blob) = context.blobs.stream(&path).await.map_err(blob_failure)?
                else {
                    whole = false;
                    continue;
                };
                send(Piece::Blob(path)).await?;
                totals.blobs += 1;
                while let Some(data) = blob.try_next().await.map_err(blob_failure)? {
                    for part in data.chunks(PAGE_BYTES) {
                        send(Piece::Data(data.slice_ref(part))).await?;
                    }
                }
            }
        }
        if header
            .layers
            .iter()
            .any(|version| !sent.contains(&archive_path(&header.uid, *version)))
        {
            must_have_left(context, &header).await?;
        }
    }
    send(Piece::End(totals)).await
}

/// Checks that a batch with a missing layer is gone. A layer may be missing only if the batch's
/// retention time has just ended.
async fn must_have_left(context: &SharedContext, header: &BatchRecord) -> Result<(), Status> {
    let batch = laneway_core::full_name(header);
    let request = LanesRequest {
        batch: batch.clone(),
        limit: 1,
        ..Default::default()
    };
    match context.ask(laneway_core::Asker::default(), request).await {
        Err(status) if !matches!(status.code(), Code::DataLoss | Code::FailedPrecondition) => {
            Some(status).filter(is_transient).map_or(Ok(()), Err)
        }
        _ => Err(blob_failure(format!(
            "it lacks the records of {batch}, so the backup would not be whole"
        ))),
    }
}

/// A batch's header, which names every layer that the batch has.
fn header_in(record: &Record) -> Option<BatchRecord> {
    match Key::parse(&record.key)? {
        Key::Batch(_) => BatchRecord::decode(&record.value[..]).ok(),
        Key::History(_) => {
            let archived = HistoryRecord::decode(&record.value[..]).ok()?;
            let mut header = archived.batch?;
            header.layers.push(archived.version);
            Some(header)
        }
        _ => None,
    }
}

/// A backup that was read to its end and found whole.
pub struct Checked {
    records: Vec<Record>,
    pub batches: usize,
    pub blobs: u64,
}

/// Picks out of a backup's blobs the layers that lie beneath its records.
#[derive(Default)]
struct Layers {
    /// The version of each wanted layer, by its path. This is known at the first blob, since the
    /// records come first.
    wanted: Option<BTreeMap<String, u64>>,
    current: Option<u64>,
    read: BTreeMap<u64, Vec<u8>>,
}

impl Layers {
    fn begin_blob(&mut self, records: &[Record], path: &str) {
        let paths = |ArchiveName { uid, layers }| {
            layers
                .into_iter()
                .map(move |version| (archive_path(&uid, version), version))
        };
        let wanted = self
            .wanted
            .get_or_insert_with(|| archives_beneath(records).flat_map(paths).collect());
        self.current = wanted.get(path).copied();
    }

    fn add_data(&mut self, data: &[u8]) {
        if let Some(version) = self.current {
            self.read
                .entry(version)
                .or_default()
                .extend_from_slice(data);
        }
    }

    fn into_records(self) -> impl Iterator<Item = Record> {
        self.read.into_iter().map(|(version, layer)| Record {
            key: Key::Layer(version).to_string(),
            value: layer.into(),
        })
    }
}

pub fn check(pieces: impl Iterator<Item = Result<Piece>>) -> Result<Checked> {
    let (mut records, mut blobs, mut totals) = (Vec::new(), 0, None);
    let mut layers = Layers::default();
    for piece in pieces {
        match piece? {
            Piece::Record(record) if Key::parse(&record.key) == Some(Key::Format) => {
                check_format("the backup", &record.value)?;
                records.push(record);
            }
            Piece::Record(record) => records.push(record),
            Piece::Blob(path) => {
                blobs += 1;
                layers.begin_blob(&records, &path);
            }
            Piece::Data(data) => layers.add_data(&data),
            Piece::End(said) => totals = Some(said),
        }
    }
    ensure!(
        totals
            == Some(BackupTotals {
                records: records.len() as u64,
                blobs
            }),
        "it is cut short"
    );
    records.retain(|record| Key::is_state(&record.key));
    let all = records
        .iter()
        .cloned()
        .chain(layers.into_records())
        .collect();
    laneway_core::load(Config::default(), 0, false, all, clock::now())?;
    Ok(Checked {
        batches: records.iter().filter_map(header_in).count(),
        records,
        blobs,
    })
}

/// Restores a checked backup into an empty store. `pieces` is the same backup, read again for its
/// blobs. `blobs` is called only if the store is empty.
pub async fn restore(
    store: &dyn Store,
    blobs: impl FnOnce() -> Result<Blobs>,
    backup: Checked,
    pieces: impl Iterator<Item = Result<Piece>>,
) -> Result<()> {
    // The timeout is long enough for the key of a coordinator that was just killed to expire.
    let outcome = match tokio::time::timeout(Duration::from_secs(6), store.campaign()).await {
        Ok(Ok(term)) => fill(&*term, blobs, backup.records, pieces).await,
        Ok(Err(error)) => Err(error.into()),
        Err(_) => Err(anyhow!(
            "a coordinator is using this store; stop it, or restore into another"
        )),
    };
    store.withdraw().await;
    outcome
}

async fn fill(
    term: &dyn Term,
    blobs: impl FnOnce() -> Result<Blobs>,
    records: Vec<Record>,
    pieces: impl Iterator<Item = Result<Piece>>,
) -> Result<()> {
    let mut fencing = Fencing::read(term).await?;
    let marker = Key::Restoring.to_string();
    let mut present = term.load().await?;
    let cut_short = present.iter().any(|record| record.key == marker);
    present.retain(|record| Key::is_state(&record.key));
    if !cut_short && !present.is_empty() {
        bail!(
            "this store is not empty, and nothing was changed; restore into a new state folder or --prefix"
        );
    }
    fencing.advance(term).await?;
    write_blobs(&blobs()?, pieces)
        .await
        .context("cannot write to the blob store")?;
    let numbers = Key::Numbers.to_string();
    let stored = records
        .iter()
        .find(|record| record.key == numbers)
        .map(|record| NumbersRecord::decode(&record.value[..]));
    let ceiling = stored.transpose()?.unwrap_or_default().ceiling + FENCES_SKIPPED;
    // No coordinator opens the store while the marker is in it.
    let writes = [Write::Put(marker.clone(), "".into())]
        .into_iter()
        .chain(present.into_iter().map(|record| Write::Delete(record.key)))
        .chain(records.into_iter().map(restored))
        .chain([
            Write::Put(numbers, NumbersRecord { ceiling }.encode_to_vec().into()),
            Write::Delete(marker),
        ]);
    commit_all(term, &mut fencing, writes)
        .await
        .context("the restore was cut short; run it again")
}

/// Turns a record into a write, and clears the process of a lease. A worker that no longer lists a
/// restored lease has run it, so the lease must not be granted again under the same fence.
fn restored(Record { key, value }: Record) -> Write {
    let lease = matches!(Key::parse(&key), Some(Key::Lease(_)))
        .then(|| LeaseRecord::decode(&value[..]).ok())
        .flatten();
    Write::Put(
        key,
        lease.map_or(value, |lease| {
            LeaseRecord {
                process: 0,
                ..lease
            }
            .encode_to_vec()
            .into()
        }),
    )
}

async fn commit_all(
    term: &dyn Term,
    fencing: &mut Fencing,
    writes: impl Iterator<Item = Write>,
) -> Result<(), StoreError> {
    let mut steps: VecDeque<Step> = writes
        .map(|write| Step {
            writes: vec![write],
            actions: Vec::new(),
        })
        .collect();
    while !steps.is_empty() {
        term.commit(fencing.fence(take_group(&mut steps).writes))
            .await?;
    }
    Ok(())
}

async fn write_blobs(blobs: &Blobs, pieces: impl Iterator<Item = Result<Piece>>) -> Result<()> {
    let mut open: Option<object_store::buffered::BufWriter> = None;
    for piece in pieces {
        let next = match piece? {
            Piece::Data(data) => {
                open.as_mut()
                    .context("the backup has bytes of no blob")?
                    .put(data)
                    .await?;
                continue;
            }
            Piece::Blob(path) => Some(blobs.writer(&path).await?),
            Piece::Record(_) | Piece::End(_) => None,
        };
        if let Some(mut done) = std::mem::replace(&mut open, next) {
            done.shutdown().await?;
        }
    }
    Ok(())
}
