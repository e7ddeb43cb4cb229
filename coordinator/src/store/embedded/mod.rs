//! The store in one folder, on `redb`. A file lock is its election.

mod database;
mod journal;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write as _};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use laneway_proto::{Candidate, Record};
use laneway_runtime::state_dir::{is_locked, make_private, replace_file, try_lock};
use laneway_runtime::system::random_uid;
use tonic::async_trait;

use self::database::Database;
use super::snapshot::Snapshot;
use super::{Store, StoreError, Term, Txn};
use laneway_core::Write;
use laneway_core::keys::Key;

const DATABASE: &str = "laneway.redb";
const LOCK: &str = "leader.lock";
/// A copy of the `fleet` record, since a standby cannot open the database.
const FLEET: &str = "fleet.copy";
const POLL: Duration = Duration::from_millis(20);

pub struct Embedded {
    folder: PathBuf,
    /// A locked file that holds this coordinator's address, and then that of its dashboard, so that
    /// others can list it.
    ticket: (PathBuf, File),
    term: Mutex<Option<Held>>,
    has_led: AtomicBool,
}

impl Embedded {
    pub fn open(folder: &Path, me: &Candidate) -> anyhow::Result<Self> {
        make_private(folder)?;
        let path = folder.join(format!("{}.candidate", random_uid()));
        let write_ticket = || {
            // The file gets its name only once it is locked, or another coordinator would remove it
            // as stale.
            let draft = path.with_extension("new");
            let mut file = try_lock(&draft)?.ok_or(ErrorKind::WouldBlock)?;
            // On a full disk the address is missing from listings, which is no cause to stay down.
            _ = file.write_all(
                format!("{}\n{}", me.address, me.dashboard)
                    .trim_end()
                    .as_bytes(),
            );
            fs::rename(draft, &path).map(|()| file)
        };
        let file = write_ticket().map_err(|error| io_failure(folder, &error))?;
        Ok(Self {
            folder: folder.into(),
            ticket: (path, file),
            term: Mutex::default(),
            has_led: false.into(),
        })
    }

    /// Reads the store and releases its lock. Returns `None` while a coordinator holds the store.
    pub async fn snapshot(folder: &Path) -> Result<Option<Snapshot>, StoreError> {
        if !folder.join(DATABASE).exists() {
            return Ok(Some(Snapshot([].into())));
        }
        let Some(term) = Held::try_take(folder)? else {
            return Ok(None);
        };
        let records = term.load().await;
        term.release().await;
        Ok(Some(Snapshot(records?.into())))
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.ticket.0);
    }
}

#[async_trait]
impl Store for Embedded {
    async fn campaign(&self) -> Result<Arc<dyn Term>, StoreError> {
        if self.has_led.load(Ordering::Relaxed) {
            // A leader that has stepped down lets the standbys go first.
            tokio::time::sleep(POLL * 15).await;
        }
        loop {
            if let Some(term) = Held::try_take(&self.folder)? {
                self.has_led.store(true, Ordering::Relaxed);
                *self.term.lock().expect("no holder panics") = Some(term.clone());
                return Ok(Arc::new(term));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn withdraw(&self) {
        let term = self.term.lock().expect("no holder panics").take();
        if let Some(term) = term {
            term.release().await;
        }
    }

    fn candidates(&self) -> Vec<Candidate> {
        let entries = fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let (mut live, dead): (Vec<_>, Vec<_>) = entries
            .filter(|path| path.extension().is_some_and(|it| it == "candidate"))
            .partition(|path| is_locked(path));
        dead.iter().for_each(|path| _ = fs::remove_file(path));
        live.sort_by_key(|path| (*path != self.ticket.0, path.clone()));
        let addresses = live.iter().filter_map(|path| fs::read_to_string(path).ok());
        let candidate = |ticket: String| {
            let (address, dashboard) = ticket.split_once('\n').unwrap_or((&ticket, ""));
            Candidate {
                address: address.into(),
                dashboard: dashboard.into(),
            }
        };
        addresses.map(candidate).collect()
    }

    async fn peek_fleet(&self) -> Option<Bytes> {
        tokio::fs::read(self.folder.join(FLEET))
            .await
            .ok()
            .map(Bytes::from)
    }
}

#[derive(Clone)]
struct Held {
    path: Arc<Path>,
    /// The lock and the database. This is `None` once the term is over.
    open: Arc<Mutex<Option<Open>>>,
}

struct Open {
    /// Opened on first use, and again after an error, which leaves a handle unusable.
    database: Option<Database>,
    _lock: File,
}

impl Held {
    fn try_take(folder: &Path) -> Result<Option<Self>, StoreError> {
        let lock = try_lock(&folder.join(LOCK)).map_err(|error| io_failure(folder, &error))?;
        let open = |lock| {
            Arc::new(Mutex::new(Some(Open {
                database: None,
                _lock: lock,
            })))
        };
        Ok(lock.map(|lock| Self {
            path: folder.join(DATABASE).into(),
            open: open(lock),
        }))
    }

    async fn release(&self) {
        let open = self.open.clone();
        let close = move || {
            let open = open.lock().ok().and_then(|mut open| open.take());
            // If closing fails, the next process to open the store finds the journal.
            open.into_iter()
                .for_each(|mut open| _ = open.database.take().map(Database::close));
        };
        _ = tokio::task::spawn_blocking(close).await;
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> Result<T, redb::Error> + Send + 'static,
    ) -> Result<T, StoreError> {
        let Self { path, open } = self.clone();
        let blocking = move || {
            let mut open = open.lock().expect("panics are caught below");
            let open = open.as_mut().ok_or(StoreError::Deposed)?;
            let attempt = || {
                let mut database = open
                    .database
                    .take()
                    .map_or_else(|| Database::open(&path), Ok)?;
                let done = work(&mut database)?;
                open.database = Some(database);
                Ok(done)
            };
            let unreadable = || {
                Err(redb::Error::Corrupted(
                    "its structure cannot be read".into(),
                ))
            };
            catch_unwind(AssertUnwindSafe(attempt))
                .unwrap_or_else(|_| unreadable())
                .map_err(|error| failure(&path, error))
        };
        tokio::task::spawn_blocking(blocking)
            .await
            .unwrap_or(Err(StoreError::Deposed))
    }
}

fn failure(path: &Path, error: redb::Error) -> StoreError {
    match error {
        redb::Error::Io(error)
            if !matches!(
                error.kind(),
                ErrorKind::InvalidData | ErrorKind::UnexpectedEof
            ) =>
        {
            io_failure(path, &error)
        }
        redb::Error::DatabaseAlreadyOpen => {
            StoreError::Unknown(format!("another program has {} open", path.display()))
        }
        error => StoreError::Fatal(format!(
            "the store {} is damaged ({error}). Its records were left as they are: move the whole folder {} aside, then `laneway restore` a backup or start afresh",
            path.display(),
            path.parent().unwrap_or(path).display()
        )),
    }
}

fn io_failure(path: &Path, error: &io::Error) -> StoreError {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            StoreError::Full(format!(
                "the disk of {} is full ({error}); free some space there",
                path.display()
            ))
        }
        _ => StoreError::Fatal(format!("cannot use the store {}: {error}", path.display())),
    }
}

#[async_trait]
impl Term for Held {
    async fn read(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        let key = key.to_owned();
        self.with(move |database| database.read(&key)).await
    }

    async fn load(&self) -> Result<Vec<Record>, StoreError> {
        self.with(|database| database.load()).await
    }

    async fn commit(&self, txn: Txn) -> Result<(), StoreError> {
        let path = self.path.clone();
        let commit = move |database: &mut Database| {
            let landed = database.commit(&txn)?;
            for write in txn.writes.iter().filter(|_| landed) {
                if let Write::Put(key, fleet) = write
                    && Key::parse(key) == Some(Key::Fleet)
                {
                    _ = replace_file(&path.with_file_name(FLEET), fleet);
                }
            }
            Ok(landed)
        };
        self.with(commit)
            .await?
            .then_some(())
            .ok_or(StoreError::Rejected)
    }

    async fn confirm(&self) -> Result<(), StoreError> {
        // Whoever is using the file at this moment holds the lock too.
        if self.open.try_lock().is_ok_and(|open| open.is_none()) {
            Err(StoreError::Deposed)
        } else {
            Ok(())
        }
    }

    async fn discard(&self, prefix: &str) -> Result<(), StoreError> {
        self.commit(Txn {
            compares: Vec::new(),
            writes: vec![Write::DeletePrefix(prefix.into())],
        })
        .await
    }

    /// Never returns, since no other process can take the lock away.
    async fn ended(&self) {
        std::future::pending().await
    }
}
