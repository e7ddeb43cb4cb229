//! The records: `redb`, and in a busy store a [`Journal`] in front of it.
//!
//! A commit of `redb` writes half a dozen scattered pages, and one to the journal a few hundred
//! bytes. What the journal has is kept in memory too, and goes into `redb` in one commit when the
//! journal is full or the store is closed.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use laneway_proto::Record;
use laneway_runtime::state_dir::sync_parent;
use laneway_runtime::system::random_number;
use redb::{Error, ReadableDatabase, ReadableTable, TableDefinition, TableError};

use super::journal::{Change, Journal};
use crate::store::fencing::FORMAT;
use crate::store::{Compare, Txn};
use laneway_core::Write;
use laneway_core::keys::Key;

const RECORDS: TableDefinition<&str, &[u8]> = TableDefinition::new("records");
/// While a journal is in use, this table holds its epoch and mark, and the true `format` record.
/// That record overrides the one in [`RECORDS`], which reads 2 in a store of format 1 that was not
/// closed.
const JOURNAL: TableDefinition<(u64, u64), Option<&[u8]>> = TableDefinition::new("journal");
/// A store that is closed sooner than this is quicker without a journal.
pub const COMMITS_BEFORE_A_JOURNAL: u32 = 16;

pub struct Database {
    redb: redb::Database,
    journal_path: PathBuf,
    journal: Option<Journal>,
    /// The journal's changes, which override [`RECORDS`]. `None` stands for a deleted record.
    recent: BTreeMap<String, Option<Bytes>>,
    commits: u32,
}

impl Database {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let (redb, journal_path) = (open_redb(path)?, path.with_extension("journal"));
        let mut this = Self {
            redb,
            journal_path,
            journal: None,
            recent: BTreeMap::new(),
            commits: 0,
        };
        let noted = match this.redb.begin_read()?.open_table(JOURNAL) {
            Err(TableError::TableDoesNotExist(_)) => None,
            table => table?
                .first()?
                .map(|(epoch, format)| (epoch.value(), format.value().map(Bytes::copy_from_slice))),
        };
        let Some(((epoch, mark), format)) = noted else {
            return Ok(this);
        };
        let version = format
            .as_deref()
            .and_then(|text| str::from_utf8(text).ok()?.parse().ok());
        this.recent.insert(Key::Format.to_string(), format);
        // A later release's store is about to be refused, so this release must not read or apply
        // its journal.
        if version <= Some(FORMAT) {
            let (journal, changes) = Journal::open(&this.journal_path, epoch, mark)?;
            this.recent
                .extend(changes.into_iter().map(|change| (change.key, change.value)));
            this.journal = Some(journal);
        }
        Ok(this)
    }

    /// Moves the journal's changes into `redb` and removes the journal, which leaves a single file.
    pub fn close(mut self) -> Result<(), Error> {
        if self.journal.take().is_some() {
            self.write_through(&[])?;
            _ = fs::remove_file(&self.journal_path);
        }
        Ok(())
    }

    pub fn read(&self, key: &str) -> Result<Option<Bytes>, Error> {
        match self.recent.get(key) {
            Some(value) => Ok(value.clone()),
            None => Ok(self
                .redb
                .begin_read()?
                .open_table(RECORDS)?
                .get(key)?
                .map(|value| Bytes::copy_from_slice(value.value()))),
        }
    }

    pub fn load(&self) -> Result<Vec<Record>, Error> {
        let mut records = Vec::new();
        for entry in self.redb.begin_read()?.open_table(RECORDS)?.iter()? {
            let (key, value) = entry?;
            if !self.recent.contains_key(key.value()) {
                records.push(Record {
                    key: key.value().to_owned(),
                    value: Bytes::copy_from_slice(value.value()),
                });
            }
        }
        records.extend(self.recent.iter().filter_map(|(key, value)| {
            Some(Record {
                key: key.clone(),
                value: value.clone()?,
            })
        }));
        records.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(records)
    }

    /// Returns false if a compare failed. After an error the database must be opened again.
    pub fn commit(&mut self, txn: &Txn) -> Result<bool, Error> {
        for compare in &txn.compares {
            match compare {
                // The caller holds the lock.
                Compare::StillLeader => {}
                Compare::Value(key, value) if self.read(key)? == *value => {}
                Compare::Value(..) => return Ok(false),
            }
        }
        let change = |write: &Write| match write {
            Write::Put(key, value) => Some(Change {
                key: key.clone(),
                value: Some(value.clone()),
            }),
            Write::Delete(key) => Some(Change {
                key: key.clone(),
                value: None,
            }),
            Write::DeletePrefix(_) => None,
        };
        if let Some((journal, changes)) = self
            .journal
            .as_mut()
            .zip(txn.writes.iter().map(change).collect::<Option<Vec<_>>>())
            && journal.append(&changes)?
        {
            self.recent
                .extend(changes.into_iter().map(|change| (change.key, change.value)));
            return Ok(true);
        }
        self.commits += 1;
        if self.journal.is_none() && self.commits == COMMITS_BEFORE_A_JOURNAL {
            self.journal = Journal::create(&self.journal_path)
                .inspect_err(|_| _ = fs::remove_file(&self.journal_path))
                .ok();
        }
        self.write_through(&txn.writes).map(|()| true)
    }

    /// Writes the journal's changes and `writes` in one commit of `redb`, which also makes the
    /// journal's entries void.
    fn write_through(&mut self, writes: &[Write]) -> Result<(), Error> {
        let writing = self.redb.begin_write()?;
        let mut table = writing.open_table(RECORDS)?;
        for (key, value) in std::mem::take(&mut self.recent) {
            match value {
                Some(value) => drop(table.insert(key.as_str(), &value[..])?),
                None => drop(table.remove(key.as_str())?),
            }
        }
        for write in writes {
            match write {
                Write::Put(key, value) => drop(table.insert(key.as_str(), &value[..])?),
                Write::Delete(key) => drop(table.remove(key.as_str())?),
                Write::DeletePrefix(prefix) => table.retain_in(
                    prefix.as_str()..format!("{prefix}{}", char::MAX).as_str(),
                    |_, _| false,
                )?,
            }
        }
        writing.delete_table(JOURNAL)?;
        if let Some(journal) = &mut self.journal {
            let epoch = random_number();
            let format = table.get(Key::Format.to_string().as_str())?;
            writing.open_table(JOURNAL)?.insert(
                (epoch, journal.mark),
                format.as_ref().map(|format| format.value()),
            )?;
            journal.begin(epoch);
        }
        drop(table);
        Ok(writing.commit()?)
    }
}

fn open_redb(path: &Path) -> Result<redb::Database, Error> {
    let mut builder = redb::Database::builder();
    builder.set_cache_size(16 << 20);
    if !path.try_exists()? {
        // The file is renamed into place only once it is whole, so an empty file under the final
        // name is known to be damage.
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
    // Opening to write marks the file as in use, so look first without writing. One that was not
    // closed cleanly cannot be read that way, and is checked as it is repaired.
    match builder
        .set_check_integrity_on_open(true)
        .open_read_only(path)
    {
        Ok(_) => builder.set_check_integrity_on_open(false),
        Err(redb::DatabaseError::RepairAborted) => &mut builder,
        Err(error) => return Err(error.into()),
    };
    Ok(builder.open(path)?)
}
