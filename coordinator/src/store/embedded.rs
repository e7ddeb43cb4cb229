//! The store in one file, on `redb`. A file lock is its election.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write as _};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use laneway_proto::{Candidate, Record};
use laneway_shared::ids::random_uid;
use laneway_shared::state_dir::{is_locked, make_private, replace_file, sync_parent, try_lock};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use tonic::async_trait;

use super::keys::Key;
use super::snapshot::Snapshot;
use super::{Compare, Store, StoreError, Term, Txn, Write};

const RECORDS: TableDefinition<&str, &[u8]> = TableDefinition::new("records");
const DATABASE: &str = "laneway.redb";
const LOCK: &str = "leader.lock";
/// A copy of the `fleet` record, since a standby cannot open the database.
const FLEET: &str = "fleet.copy";
const POLL: Duration = Duration::from_millis(20);

pub struct Embedded {
    folder: PathBuf,
    /// A locked file that holds this coordinator's address, and then that of its dashboard, so that others can list it.
    ticket: (PathBuf, File),
    term: Mutex<Option<Held>>,
    has_led: AtomicBool,
}

impl Embedded {
    pub fn open(folder: &Path, me: &Candidate) -> anyhow::Result<Self> {
        make_private(folder)?;
        let path = folder.join(format!("{}.candidate", random_uid()));
        let write_ticket = || {
            // It gets its name only once it is locked, or another coordinator would sweep it away.
            let draft = path.with_extension("new");
            let mut file = try_lock(&draft)?.ok_or(ErrorKind::WouldBlock)?;
            // On a full disk the address is missing from listings, which is no cause to stay down.
            _ = file.write_all(format!("{}\n{}", me.address, me.dashboard).trim_end().as_bytes());
            fs::rename(draft, &path).map(|()| file)
        };
        let file = write_ticket().map_err(|error| io_failure(folder, &error))?;
        Ok(Self { folder: folder.into(), ticket: (path, file), term: Mutex::default(), has_led: false.into() })
    }

    /// Reads the store and lets it go. `None` while a coordinator has it.
    pub async fn snapshot(folder: &Path) -> Result<Option<Snapshot>, StoreError> {
        if !folder.join(DATABASE).exists() {
            return Ok(Some(Snapshot([].into())));
        }
        let Some(term) = Held::try_take(folder)? else { return Ok(None) };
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
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let (mut live, dead): (Vec<_>, Vec<_>) = entries
            .filter(|path| path.extension().is_some_and(|it| it == "candidate"))
            .partition(|path| is_locked(path));
        dead.iter().for_each(|path| _ = fs::remove_file(path));
        live.sort_by_key(|path| (*path != self.ticket.0, path.clone()));
        let addresses = live.iter().filter_map(|path| fs::read_to_string(path).ok());
        let candidate = |ticket: String| {
            let (address, dashboard) = ticket.split_once('\n').unwrap_or((&ticket, ""));
            Candidate { address: address.into(), dashboard: dashboard.into(), ..Candidate::default() }
        };
        addresses.map(candidate).collect()
    }

    async fn peek_fleet(&self) -> Option<Bytes> {
        tokio::fs::read(self.folder.join(FLEET)).await.ok().map(Bytes::from)
    }
}

#[derive(Clone)]
struct Held {
    path: Arc<Path>,
    /// `None` once the term is over.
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
        let open = |lock| Arc::new(Mutex::new(Some(Open { database: None, _lock: lock })));
        Ok(lock.map(|lock| Self { path: folder.join(DATABASE).into(), open: open(lock) }))
    }

    async fn release(&self) {
        let open = self.open.clone();
        _ = tokio::task::spawn_blocking(move || drop(open.lock().map(|mut open| open.take()))).await;
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> Result<T, redb::Error> + Send + 'static,
    ) -> Result<T, StoreError> {
        let Self { path, open } = self.clone();
        let blocking = move || {
            let mut open = open.lock().expect("panics are caught below");
            let open = open.as_mut().ok_or(StoreError::Deposed)?;
            let attempt = || {
                let database = open.database.take().map_or_else(|| open_database(&path), Ok)?;
                let done = work(&database)?;
                open.database = Some(database);
                Ok(done)
            };
            let unreadable = || Err(redb::Error::Corrupted("its structure cannot be read".into()));
            catch_unwind(AssertUnwindSafe(attempt))
                .unwrap_or_else(|_| unreadable())
                .map_err(|error| failure(&path, error))
        };
        tokio::task::spawn_blocking(blocking).await.unwrap_or(Err(StoreError::Deposed))
    }
}

fn open_database(path: &Path) -> Result<Database, redb::Error> {
    let mut builder = Database::builder();
    builder.set_cache_size(16 << 20);
    if !path.try_exists()? {
        // It gets its name only once it is whole, so an empty file under that name is known to be damage.
        let draft = path.with_added_extension("new");
        _ = fs::remove_file(&draft);
        let database = builder.create(&draft)?;
        let txn = database.begin_write()?;
        txn.open_table(RECORDS)?;
        txn.commit()?;
        fs::rename(&draft, path)?;
        sync_parent(path)?;
        return Ok(database);
    }
    // Opening to write marks the file as in use, so look first without writing. One that was not closed cleanly
    // cannot be read that way, and is checked as it is repaired.
    match builder.set_check_integrity_on_open(true).open_read_only(path) {
        Ok(_) => builder.set_check_integrity_on_open(false),
        Err(redb::DatabaseError::RepairAborted) => &mut builder,
        Err(error) => return Err(error.into()),
    };
    Ok(builder.open(path)?)
}

fn failure(path: &Path, error: redb::Error) -> StoreError {
    match error {
        redb::Error::Io(error) if !matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof) => {
            io_failure(path, &error)
        }
        redb::Error::DatabaseAlreadyOpen => StoreError::Unknown(format!("another program has {} open", path.display())),
        error => StoreError::Fatal(format!(
            "the store {} is damaged ({error}). It was left as it is: move it aside, then `laneway restore` a backup or start afresh",
            path.display()
        )),
    }
}

fn io_failure(path: &Path, error: &io::Error) -> StoreError {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            StoreError::Full(format!("the disk of {} is full ({error}); free some space there", path.display()))
        }
        _ => StoreError::Fatal(format!("cannot use the store {}: {error}", path.display())),
    }
}

/// Applies the transaction. False if a compare failed.
fn apply(database: &Database, txn: &Txn) -> Result<bool, redb::Error> {
    let writing = database.begin_write()?;
    let mut table = writing.open_table(RECORDS)?;
    for compare in &txn.compares {
        match compare {
            // The caller holds the lock.
            Compare::StillLeader => {}
            Compare::Value(key, value)
                if table.get(key.as_str())?.as_ref().map(|it| it.value()) == value.as_deref() => {}
            Compare::Value(..) => return Ok(false),
        }
    }
    for write in &txn.writes {
        match write {
            Write::Put(key, value) => drop(table.insert(key.as_str(), &value[..])?),
            Write::Delete(key) => drop(table.remove(key.as_str())?),
            Write::DeletePrefix(prefix) => {
                table.retain_in(prefix.as_str()..format!("{prefix}{}", char::MAX).as_str(), |_, _| false)?;
            }
        }
    }
    drop(table);
    writing.commit()?;
    Ok(true)
}

#[async_trait]
impl Term for Held {
    async fn read(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        let key = key.to_owned();
        self.with(move |database| {
            let table = database.begin_read()?.open_table(RECORDS)?;
            Ok(table.get(key.as_str())?.map(|value| Bytes::copy_from_slice(value.value())))
        })
        .await
    }

    async fn load(&self) -> Result<Vec<Record>, StoreError> {
        self.with(|database| {
            let table = database.begin_read()?.open_table(RECORDS)?;
            let mut records = Vec::new();
            for entry in table.iter()? {
                let (key, value) = entry?;
                records.push(Record { key: key.value().to_owned(), value: Bytes::copy_from_slice(value.value()) });
            }
            Ok(records)
        })
        .await
    }

    async fn commit(&self, txn: Txn) -> Result<(), StoreError> {
        let path = self.path.clone();
        let commit = move |database: &Database| {
            let landed = apply(database, &txn)?;
            for write in txn.writes.iter().filter(|_| landed) {
                if let Write::Put(key, fleet) = write
                    && Key::parse(key) == Some(Key::Fleet)
                {
                    _ = replace_file(&path.with_file_name(FLEET), fleet);
                }
            }
            Ok(landed)
        };
        self.with(commit).await?.then_some(()).ok_or(StoreError::Rejected)
    }

    async fn confirm(&self) -> Result<(), StoreError> {
        // Whoever is using the file at this moment holds the lock too.
        if self.open.try_lock().is_ok_and(|open| open.is_none()) { Err(StoreError::Deposed) } else { Ok(()) }
    }

    async fn discard(&self, prefix: &str) -> Result<(), StoreError> {
        self.commit(Txn { compares: Vec::new(), writes: vec![Write::DeletePrefix(prefix.into())] }).await
    }

    /// Nobody can take the lock away.
    async fn ended(&self) {
        std::future::pending().await
    }
}
