//! The fleet's cache: a blob for each key. Only workers look inside.

use laneway_model::eviction;
use laneway_model::text::hex;
use laneway_proto::CacheCleared;
use tokio::sync::Mutex;

use crate::blobs::Blobs;

const FOLDER: &str = "cache";

pub struct Cache {
    blobs: Blobs,
    pub limit: u64,
    /// How many bytes may be added before the blob store has to be listed again.
    room: Mutex<u64>,
}

pub fn path(key: &[u8]) -> String {
    format!("{FOLDER}/{}", hex(key))
}

impl Cache {
    pub fn new(blobs: Blobs, limit: u64) -> Self {
        Self {
            blobs,
            limit,
            room: Mutex::new(0),
        }
    }

    pub async fn clear(&self) -> object_store::Result<CacheCleared> {
        let entries = self.blobs.survey(FOLDER).await?;
        let cleared = CacheCleared {
            bytes: entries.iter().map(|entry| entry.size).sum(),
        };
        let paths = entries.into_iter().map(|entry| entry.location.into());
        self.blobs.delete(paths.collect()).await?;
        Ok(cleared)
    }

    /// Counts a new entry, and evicts entries if the cache is over its limit. A blob store does not
    /// record reads, so the entries that were written first are evicted first.
    pub async fn added(&self, size: u64) -> object_store::Result<()> {
        let mut room = self.room.lock().await;
        if let Some(left) = room.checked_sub(size) {
            *room = left;
            return Ok(());
        }
        let entries = self
            .blobs
            .survey(FOLDER)
            .await?
            .into_iter()
            .map(|it| (it.last_modified, it.size, it.location.into()));
        let (victims, left) = eviction::choose(entries.collect(), self.limit);
        *room = left;
        self.blobs.delete(victims).await
    }
}
