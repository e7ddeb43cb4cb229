//! This machine's cache: a bundle for each key, in a folder that all its workers share.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use blake3::Hash;
use laneway_model::credentials::Role;
use laneway_model::eviction;
use laneway_runtime::state_dir::make_private;
use laneway_runtime::system::random_uid;
use laneway_runtime::token::token_from_env;
use tempfile::NamedTempFile;

const DRAFT: &str = "draft-";
/// A draft that is older was left by a worker that died.
const ABANDONED: Duration = Duration::from_secs(86_400);
/// A file takes at least this much of a disk.
const BLOCK: u64 = 4096;

pub struct LocalCache {
    folder: PathBuf,
    limit: u64,
    /// What may be added before the folder has to be measured again.
    room: AtomicU64,
}

impl LocalCache {
    pub fn in_state_dir(state_dir: &Path, limit: u64) -> Self {
        Self::new(state_dir.join("cache"), limit)
    }

    pub fn new(folder: PathBuf, limit: u64) -> Self {
        Self {
            folder,
            limit,
            room: AtomicU64::new(0),
        }
    }

    /// Opens an entry, and marks it as used.
    pub fn get(&self, key: &Hash) -> Option<File> {
        File::open(self.folder.join(key.to_hex().as_str()))
            .ok()
            .inspect(|file| _ = file.set_modified(SystemTime::now()))
    }

    pub fn has(&self, key: &Hash) -> bool {
        self.folder.join(key.to_hex().as_str()).exists()
    }

    pub fn draft(&self) -> anyhow::Result<NamedTempFile> {
        make_private(&self.folder)?;
        Ok(tempfile::Builder::new()
            .prefix(DRAFT)
            .tempfile_in(&self.folder)?)
    }

    /// Hashes a secret's value for a cache key, which any viewer can read. Without the key of this
    /// hash nobody can test a guess. That key is the workers' token, so that a fleet shares its
    /// entries, or else a random key of this machine's own.
    pub fn disguise(&self, secret: &str) -> anyhow::Result<String> {
        let key = match token_from_env(Role::Worker)? {
            Some(token) => token.expose().into(),
            None => self.own_key()?,
        };
        let key = blake3::derive_key("laneway secret in a cache key", &key);
        Ok(blake3::keyed_hash(&key, secret.as_bytes()).to_string())
    }

    fn own_key(&self) -> anyhow::Result<Vec<u8>> {
        let path = self.folder.with_extension("key");
        if !path.exists() {
            let draft = self.draft()?;
            fs::write(&draft, random_uid() + &random_uid())?;
            // Another worker may have been quicker.
            _ = draft.persist_noclobber(&path);
        }
        fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    /// True if this was asked about the same fact before. The note of that is evicted like any
    /// entry.
    pub fn has_seen(&self, fact: &Hash) -> anyhow::Result<bool> {
        let is_known = self.get(fact).is_some();
        self.keep(fact, self.draft()?)?;
        Ok(is_known)
    }

    /// Makes a draft the entry for `key`. Nothing is synced, since an entry that a power cut has
    /// torn does not fit its hashes.
    pub fn keep(&self, key: &Hash, draft: NamedTempFile) -> io::Result<()> {
        let size = draft.as_file().metadata()?.len().next_multiple_of(BLOCK);
        if size > self.limit {
            return Err(io::Error::other("its outputs are larger than --cache-size"));
        }
        draft.persist(self.folder.join(key.to_hex().as_str()))?;
        if self
            .room
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |room| {
                room.checked_sub(size)
            })
            .is_err()
        {
            self.evict()?;
        }
        Ok(())
    }

    /// Removes every entry, and returns how many bytes that frees.
    pub fn clear(&self) -> io::Result<u64> {
        let mut bytes = 0;
        for entry in fs::read_dir(&self.folder).into_iter().flatten() {
            let entry = entry?;
            if !entry
                .file_name()
                .as_encoded_bytes()
                .starts_with(DRAFT.as_bytes())
            {
                bytes += entry.metadata()?.len();
                fs::remove_file(entry.path())?;
            }
        }
        Ok(bytes)
    }

    fn evict(&self) -> io::Result<()> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(&self.folder)?.flatten() {
            let Ok((size, used)) = entry
                .metadata()
                .and_then(|found| Ok((found.len(), found.modified()?)))
            else {
                continue;
            };
            if !entry
                .file_name()
                .as_encoded_bytes()
                .starts_with(DRAFT.as_bytes())
            {
                entries.push((used, size.next_multiple_of(BLOCK), entry.path()));
            } else if used.elapsed().is_ok_and(|age| age > ABANDONED) {
                _ = fs::remove_file(entry.path());
            }
        }

        let (victims, room) = eviction::choose(entries, self.limit);
        victims
            .into_iter()
            .for_each(|path| _ = fs::remove_file(path));
        self.room.store(room, Ordering::Relaxed);
        Ok(())
    }
}
