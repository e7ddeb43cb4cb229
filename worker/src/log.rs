//! An attempt's output: written to disk as it comes, a file to a segment, and sent on from there.
//!
//! A segment's file stays until the leader has stored it, so a stream that drops leaves no hole and
//! no repeat.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use laneway_model::limits::{LOG_SEGMENT, cut_log_segments};
use laneway_proto::{AttemptRef, LogPiece};
use tokio::io::AsyncWriteExt;
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::Instant;
use tracing::Instrument;

use crate::bulk::Bulk;

/// Output is gathered for this long before it is sent.
const GATHER: Duration = Duration::from_millis(100);
/// While its lane runs, a log sends one whole segment in this time at most. A flood then leaves the
/// disk and the leader to other lanes, and most of what the limit cuts out of it is never sent.
const PACE: Duration = Duration::from_millis(50);
/// Bounds the pieces on their way, since each takes memory several times its size. Further pieces
/// wait on disk.
static UPLOADS: Semaphore = Semaphore::const_new(8);

/// The most segments that wait in memory, once the disk has refused a write.
const SPARE_SEGMENTS: usize = 8;

type Spare = Arc<Mutex<BTreeMap<u64, Vec<u8>>>>;

#[derive(Clone, Copy, Default)]
struct Written {
    bytes: u64,
    ended: bool,
}

/// Resolves once the log is stored, or has been refused.
pub type Sent = oneshot::Receiver<()>;

pub struct Log {
    sender: Option<(Sender, oneshot::Sender<()>)>,
    sent: Sent,
    folder: PathBuf,
    file: Option<tokio::fs::File>,
    written: watch::Sender<Written>,
    spare: Spare,
    /// The error because of which the output goes to `spare`.
    disk_error: Option<io::Error>,
    /// The error because of which the rest of the output was dropped.
    pub fault: Option<io::Error>,
}

fn folder(home: &Path, attempt: &AttemptRef) -> PathBuf {
    home.join(format!("logs/{}-{}", attempt.batch_uid, attempt.fence))
}

impl Log {
    /// Makes a log, which touches neither disk nor network until there is output.
    pub fn new(home: &Path, attempt: AttemptRef, bulk: Bulk) -> Self {
        let folder = folder(home, &attempt);
        let (written, progress) = watch::channel(Written::default());
        let (done, sent) = oneshot::channel();
        let spare = Spare::default();
        let sender = Sender {
            folder: folder.clone(),
            spare: spare.clone(),
            attempt,
            bulk,
            progress,
            segment: 0,
            have: 0,
        };
        Self {
            sender: Some((sender, done)),
            sent,
            folder,
            file: None,
            written,
            spare,
            disk_error: None,
            fault: None,
        }
    }

    /// Sends what an earlier process of this worker left.
    pub fn salvage(home: &Path, attempt: AttemptRef, bulk: Bulk) -> Sent {
        let mut log = Self::new(home, attempt, bulk);
        let files = std::fs::read_dir(&log.folder)
            .into_iter()
            .flatten()
            .flatten();
        let sized = files.filter_map(|file| {
            Some((
                file.file_name().to_str()?.parse().ok()?,
                file.metadata().ok()?.len(),
            ))
        });
        let segments: BTreeMap<u64, u64> = sized.collect();
        if let (Some((&first, _)), Some((last, length))) =
            (segments.first_key_value(), segments.last_key_value())
        {
            log.written
                .send_modify(|written| written.bytes = last * LOG_SEGMENT + length);
            log.start_sending(first);
        }
        log.end()
    }

    pub fn bytes(&self) -> u64 {
        self.written.borrow().bytes
    }

    /// Appends to the log. A lane is not held up, or failed, for a log that cannot be written.
    pub async fn write(&mut self, data: &[u8]) {
        if self.fault.is_none() {
            self.fault = self.append(data).await.err();
        }
    }

    pub fn end(self) -> Sent {
        self.written.send_modify(|written| written.ended = true);
        self.sent
    }

    async fn append(&mut self, mut data: &[u8]) -> io::Result<()> {
        while !data.is_empty() {
            let segment = self.bytes() / LOG_SEGMENT;
            let used = self.bytes() % LOG_SEGMENT;
            let (part, rest) = data.split_at(data.len().min((LOG_SEGMENT - used) as usize));
            if self.disk_error.is_none() {
                self.disk_error = self.write_to_disk(segment, used, part).await.err();
            }
            if self.disk_error.is_some() {
                self.keep_in_memory(segment, used, part)?;
            }
            self.written
                .send_modify(|written| written.bytes += part.len() as u64);
            data = rest;
        }
        Ok(())
    }

    async fn write_to_disk(&mut self, segment: u64, used: u64, part: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) if used > 0 => file,
            _ => self.open_segment(segment).await?,
        };
        file.write_all(part).await?;
        file.flush().await
    }

    fn keep_in_memory(&mut self, segment: u64, used: u64, part: &[u8]) -> io::Result<()> {
        self.start_sending(0);
        let mut spare = self.spare.lock().expect("no holder panics");
        if !spare.contains_key(&segment) {
            if spare.len() >= SPARE_SEGMENTS
                && let Some(error) = self.disk_error.take()
            {
                return Err(error);
            }
            let mut start = vec![0; used as usize];
            if used > 0 {
                std::fs::File::open(self.folder.join(segment.to_string()))?
                    .read_exact_at(&mut start, 0)?;
            }
            spare.insert(segment, start);
        }

        spare.entry(segment).or_default().extend(part);
        Ok(())
    }

    async fn open_segment(&mut self, segment: u64) -> io::Result<&mut tokio::fs::File> {
        let folder = self.folder.clone();
        let open = move || {
            std::fs::create_dir_all(&folder)?;
            if let Some(cut) = cut_log_segments(segment).next_back() {
                _ = std::fs::remove_file(folder.join(cut.to_string()));
            }
            std::fs::File::create(folder.join(segment.to_string()))
        };
        let file = tokio::task::spawn_blocking(open).await??;
        self.start_sending(0);
        Ok(self.file.insert(file.into()))
    }

    fn start_sending(&mut self, segment: u64) {
        if let Some((sender, done)) = self.sender.take() {
            tokio::spawn(Sender { segment, ..sender }.run(done).in_current_span());
        }
    }
}

struct Sender {
    folder: PathBuf,
    spare: Spare,
    attempt: AttemptRef,
    bulk: Bulk,
    progress: watch::Receiver<Written>,
    segment: u64,
    /// How much of the segment the leader has.
    have: u64,
}

impl Sender {
    async fn run(mut self, done: oneshot::Sender<()>) {
        let mut done = Some(done);
        loop {
            let written = *self.progress.borrow_and_update();
            let began = Instant::now();
            let cut = cut_log_segments(written.bytes.saturating_sub(1) / LOG_SEGMENT);
            if cut.contains(&self.segment) {
                self.segment = cut.end;
                self.have = 0;
            }
            let length = written
                .bytes
                .saturating_sub(self.segment * LOG_SEGMENT)
                .min(LOG_SEGMENT);
            let seal = length == LOG_SEGMENT || written.ended;
            if length == 0 && written.ended {
                break;
            } else if length <= self.have && !seal {
                self.wait_for_more().await;
            } else if let Err(cause) = self.send(length, seal).await {
                if done.take().is_some() {
                    tracing::warn!(
                        "cannot store the log, which stays in {} until that works: {cause}",
                        self.folder.display()
                    );
                }
                tokio::time::sleep(Duration::from_secs(5)).await;
            } else if seal {
                _ = tokio::time::timeout_at(
                    began + PACE,
                    self.progress.wait_for(|written| written.ended),
                )
                .await;
            }
        }
        _ = tokio::fs::remove_dir_all(&self.folder).await;
    }

    async fn wait_for_more(&mut self) {
        tokio::select! {
            changed = self.progress.changed() => if changed.is_err() {
                std::future::pending::<()>().await;
            },
            // A new leader may lack what the old leader had in memory.
            () = self.bulk.changed() => self.have = 0,
        }
        let full = (self.segment + 1) * LOG_SEGMENT;
        _ = tokio::time::timeout(
            GATHER,
            self.progress
                .wait_for(|written| written.ended || written.bytes >= full),
        )
        .await;
    }

    async fn send(&mut self, length: u64, seal: bool) -> Result<(), String> {
        let _turn = UPLOADS.acquire().await;
        let path = self.folder.join(self.segment.to_string());
        let from = self.have.min(length);
        let file = path.clone();
        let spare = self.spare.clone();
        let segment = self.segment;
        let read = move || {
            if let Some(held) = spare.lock().expect("no holder panics").get(&segment) {
                return Ok(Bytes::copy_from_slice(
                    &held[from as usize..length as usize],
                ));
            }
            let mut data = vec![0; (length - from) as usize];
            std::fs::File::open(file)?
                .read_exact_at(&mut data, from)
                .map(|()| Bytes::from(data))
        };

        let sealed = match tokio::task::spawn_blocking(read)
            .await
            .map_err(|error| error.to_string())?
        {
            Ok(data) => {
                let piece = LogPiece {
                    attempt: Some(self.attempt.clone()),
                    segment: self.segment,
                    offset: from as u32,
                    data,
                    seal,
                };
                let put = |mut leader: laneway_runtime::client::Fleet| {
                    let piece = piece.clone();
                    async move { leader.put_log(piece).await }
                };
                let receipt = self
                    .bulk
                    .call(put)
                    .await
                    .map_err(|status| status.message().to_owned())?
                    .into_inner();
                self.have = receipt.have.into();
                receipt.sealed
            }
            // The limit on logs has just cut this segment out, or a power cut took it.
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof
                ) =>
            {
                true
            }
            Err(error) => return Err(error.to_string()),
        };

        if sealed {
            _ = tokio::fs::remove_file(path).await;
            self.spare
                .lock()
                .expect("no holder panics")
                .retain(|held, _| *held > segment);
            self.segment += 1;
            self.have = 0;
        }
        Ok(())
    }
}
