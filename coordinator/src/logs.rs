//! Attempts' logs in the blob store, a segment to a blob.
//!
//! The segment that is still growing waits in memory (at most 1 MiB an attempt) and is stored every
//! two seconds. Its worker keeps it too, and sends it again to a new leader. A blob's name holds
//! its length, so a late or repeated upload can never replace a longer one.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use laneway_model::limits::{LOG_KEPT, LOG_SEGMENT, cut_log_segments};
use laneway_proto::{LogPiece, LogReceipt};
use object_store::Result;

use crate::blobs::{Blobs, batch_folder, leaf};

const STORE_EVERY: Duration = Duration::from_secs(2);
const FORGET_AFTER: Duration = Duration::from_secs(600);

/// The folder of one attempt's log.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LogId(String);

impl LogId {
    pub fn new(uid: &str, fence: u64) -> Self {
        Self(format!("{}/logs/{fence}", batch_folder(uid)))
    }

    fn path(&self, segment: u64, length: usize) -> String {
        format!("{}/{segment}-{length}", self.0)
    }
}

fn parse(path: &str) -> Option<(u64, usize)> {
    let (segment, length) = leaf(path).split_once('-')?;
    Some((segment.parse().ok()?, length.parse().ok()?))
}

struct Growing {
    segment: u64,
    data: Vec<u8>,
    stored: usize,
    touched: Instant,
}

impl Growing {
    fn new(segment: u64) -> Self {
        Self {
            segment,
            data: Vec::new(),
            stored: 0,
            touched: Instant::now(),
        }
    }
}

type Shared = Arc<tokio::sync::Mutex<Growing>>;

pub struct Logs {
    blobs: Blobs,
    growing: Mutex<HashMap<LogId, Shared>>,
}

impl Logs {
    pub fn new(blobs: Blobs) -> Self {
        Self {
            blobs,
            growing: Mutex::default(),
        }
    }

    fn table(&self) -> std::sync::MutexGuard<'_, HashMap<LogId, Shared>> {
        self.growing.lock().expect("no holder panics")
    }

    /// Adds a piece to an attempt's log. The caller has checked that the piece lies within a
    /// segment.
    pub async fn put(&self, id: LogId, piece: LogPiece) -> Result<LogReceipt> {
        let fresh = || Arc::new(Growing::new(piece.segment).into());
        let shared = self.table().entry(id.clone()).or_insert_with(fresh).clone();
        let mut growing = shared.lock().await;
        if growing.segment != piece.segment {
            *growing = Growing::new(piece.segment);
        }
        growing.touched = Instant::now();
        let Some(known) = growing.data.len().checked_sub(piece.offset as usize) else {
            return Ok(LogReceipt {
                have: growing.data.len() as u32,
                sealed: false,
            });
        };
        growing
            .data
            .extend_from_slice(piece.data.get(known..).unwrap_or_default());
        if piece.seal {
            self.store(&id, &mut growing).await?;
            self.table().remove(&id);
            self.cut(&id, piece.segment).await?;
        }
        Ok(LogReceipt {
            have: growing.data.len() as u32,
            sealed: piece.seal,
        })
    }

    async fn store(&self, id: &LogId, growing: &mut Growing) -> Result<()> {
        let length = growing.data.len();
        if length > growing.stored {
            self.blobs
                .put(
                    &id.path(growing.segment, length),
                    Bytes::copy_from_slice(&growing.data),
                )
                .await?;
            let shorter = std::mem::replace(&mut growing.stored, length);
            if shorter > 0 {
                self.blobs
                    .delete(vec![id.path(growing.segment, shorter)])
                    .await?;
            }
        }
        Ok(())
    }

    async fn cut(&self, id: &LogId, newest: u64) -> Result<()> {
        let cut = cut_log_segments(newest);
        if cut.is_empty() {
            return Ok(());
        }
        let mut paths = self.blobs.list(&id.0).await?;
        paths.retain(|path| parse(path).is_some_and(|(segment, _)| cut.contains(&segment)));
        self.blobs.delete(paths).await
    }

    /// Stores all that waits in memory.
    pub async fn flush(&self) -> Result<()> {
        let all: Vec<_> = self
            .table()
            .iter()
            .map(|(id, shared)| (id.clone(), shared.clone()))
            .collect();
        for (id, shared) in all {
            let mut growing = shared.lock().await;
            self.store(&id, &mut growing).await?;
            if growing.touched.elapsed() > FORGET_AFTER {
                self.table().remove(&id);
            }
        }
        Ok(())
    }

    pub async fn keep_flushing(&self) {
        loop {
            tokio::time::sleep(STORE_EVERY).await;
            if let Err(error) = self.flush().await {
                tracing::warn!("cannot store logs: {error}");
            }
        }
    }

    /// The next bytes at or after `offset`, or from `tail` bytes before the end, and where they
    /// start.
    pub async fn read(
        &self,
        id: &LogId,
        offset: u64,
        tail: u64,
        running: bool,
    ) -> Result<(u64, Bytes)> {
        loop {
            let shared = self.table().get(id).cloned();
            let growing = match &shared {
                Some(shared) => Some(shared.lock().await),
                None => None,
            };
            let growing =
                growing.map(|growing| (growing.segment, Bytes::copy_from_slice(&growing.data)));
            // A follower that has caught up is served from memory.
            let caught_up = running
                && tail == 0
                && growing
                    .as_ref()
                    .is_some_and(|(segment, _)| *segment == offset / LOG_SEGMENT);
            let stored = if caught_up {
                Vec::new()
            } else {
                self.blobs.list(&id.0).await?
            };
            let mut lengths = BTreeMap::new();
            let in_memory = growing
                .as_ref()
                .map(|(segment, data)| (*segment, data.len()));
            for (segment, length) in stored
                .iter()
                .filter_map(|path| parse(path))
                .chain(in_memory)
            {
                lengths
                    .entry(segment)
                    .and_modify(|longest: &mut usize| *longest = length.max(*longest))
                    .or_insert(length);
            }
            let Some((start, segment, length)) = locate(&lengths, offset, tail) else {
                return Ok((offset, Bytes::new()));
            };
            let data = match growing {
                Some((_, data)) if in_memory == Some((segment, length)) => Some(data),
                _ => self.blobs.get(&id.path(segment, length)).await?,
            };
            // If the blob is gone, a longer one has just replaced it, so the loop reads again.
            if let Some(data) = data {
                return Ok((
                    start,
                    data.slice(data.len().min((start % LOG_SEGMENT) as usize)..),
                ));
            }
        }
    }
}

/// Where a read starts, and the segment that holds that byte, with its length.
fn locate(lengths: &BTreeMap<u64, usize>, offset: u64, tail: u64) -> Option<(u64, u64, usize)> {
    let end_of = |(segment, length): (&u64, &usize)| segment * LOG_SEGMENT + *length as u64;
    let end = end_of(lengths.last_key_value()?);
    let start = if tail > 0 {
        end.saturating_sub(tail)
    } else {
        offset
    };
    let start = if start >= LOG_KEPT {
        start.max(end.saturating_sub(LOG_KEPT))
    } else {
        start
    };
    let (&segment, &length) = lengths
        .range(start / LOG_SEGMENT..)
        .find(|entry| end_of(*entry) > start)?;
    Some((start.max(segment * LOG_SEGMENT), segment, length))
}
