//! The database with its journal: against a model, through crashes, and damaged.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::database::{COMMITS_BEFORE_A_JOURNAL, Database};
use crate::store::{Compare, Txn};
use laneway_core::Write;

fn put(database: &mut Database, key: &str, value: &'static str) {
    assert!(
        database
            .commit(&Txn {
                compares: Vec::new(),
                writes: vec![Write::Put(key.into(), value.into())]
            })
            .unwrap()
    );
}

fn with_a_journal() -> (tempfile::TempDir, PathBuf, Database) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("s.redb");
    let mut database = Database::open(&path).unwrap();
    (0..COMMITS_BEFORE_A_JOURNAL).for_each(|_| put(&mut database, "format", "1"));
    assert!(path.with_extension("journal").exists());
    (folder, path, database)
}

#[test]
fn a_torn_last_entry_is_dropped_and_any_other_fault_in_the_journal_is_damage() {
    let (_folder, path, mut database) = with_a_journal();
    ["first", "second"]
        .into_iter()
        .for_each(|value| put(&mut database, "key", value));
    drop(database);
    let journal = path.with_extension("journal");
    let whole = fs::read(&journal).unwrap();
    let open_with = |content: &[u8]| {
        fs::write(&journal, content)
            .map(|()| Database::open(&path))
            .unwrap()
    };
    let without = |word: &[u8]| {
        let at = whole
            .windows(word.len())
            .position(|window| window == word)
            .unwrap();
        [&whole[..at], &[0], &whole[at + 1..]].concat()
    };
    assert_eq!(
        open_with(&without(b"second"))
            .unwrap()
            .read("key")
            .unwrap()
            .unwrap(),
        "first"
    );
    for damaged in [without(b"first"), whole[..100].into()] {
        assert!(
            open_with(&damaged).is_err_and(|error| error.to_string().contains("has lost some"))
        );
    }
    let (_other_folder, other, _) = with_a_journal();
    for wrong in [
        vec![0; whole.len()],
        fs::read(other.with_extension("journal")).unwrap(),
    ] {
        assert!(
            open_with(&wrong)
                .is_err_and(|error| error.to_string().contains("is blank or from another store"))
        );
    }
    fs::remove_file(&journal).unwrap();
    assert!(Database::open(&path).is_err_and(|error| error.to_string().contains("is missing")));
}

#[test]
fn a_store_of_format_1_that_was_not_closed_says_2_and_opens_with_its_journal() {
    let (_folder, path, mut database) = with_a_journal();
    put(&mut database, "key", "in the journal");
    drop(database);
    let file = redb::Database::open(&path).unwrap();
    let writing = file.begin_write().unwrap();
    writing
        .open_table(redb::TableDefinition::<&str, &[u8]>::new("records"))
        .unwrap()
        .insert("format", &b"2"[..])
        .unwrap();
    writing.commit().unwrap();
    drop(file);

    for _ in ["after the crash", "after a close"] {
        let database = Database::open(&path).unwrap();
        assert_eq!(
            ["format", "key"].map(|key| database.read(key).unwrap().unwrap()),
            ["1", "in the journal"]
        );
        database.close().unwrap();
    }
}

#[test]
fn the_journal_of_a_later_format_is_left_alone() {
    let (_folder, path, mut database) = with_a_journal();
    let writes = vec![
        Write::Put("format".into(), "7".into()),
        Write::DeletePrefix("none".into()),
    ];
    assert!(
        database
            .commit(&Txn {
                compares: Vec::new(),
                writes
            })
            .unwrap()
    );
    drop(database);
    fs::write(path.with_extension("journal"), "in some other encoding").unwrap();
    let database = Database::open(&path).unwrap();
    assert_eq!(database.read("format").unwrap().unwrap(), "7");
    database.close().unwrap();
    assert_eq!(
        fs::read(path.with_extension("journal")).unwrap(),
        b"in some other encoding"
    );
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 24, ..Config::default() })]

    #[test]
    fn every_commit_outlasts_a_full_journal_a_crash_and_a_close(steps in prop::collection::vec((0..24u8, "[ab][xy]", 0..150_000usize), 0..50)) {
        let (_folder, path, mut database) = with_a_journal();
        let mut model = BTreeMap::from([("format".to_owned(), Bytes::from("1"))]);
        for (kind, key, size) in steps {
            let (value, compares) = (Bytes::from(vec![kind; size]), vec![Compare::Value(key.clone(), model.get(&key).cloned())]);
            let mut commit = |write| database.commit(&Txn { compares: compares.clone(), writes: vec![write] }).unwrap();
            match kind {
                0 => database = database.close().and_then(|()| Database::open(&path)).unwrap(),
                1..4 => database = (drop(database), Database::open(&path).unwrap()).1,
                4 => {
                    prop_assert!(commit(Write::DeletePrefix(key[..1].into())));
                    model.retain(|other, _| !other.starts_with(&key[..1]));
                }
                5..9 => {
                    prop_assert!(commit(Write::Delete(key.clone())));
                    model.remove(&key);
                }
                _ => {
                    prop_assert!(commit(Write::Put(key.clone(), value.clone())));
                    prop_assert!(model.insert(key.clone(), value.clone()) == Some(value) || !commit(Write::Delete(key)));
                }
            }
            prop_assert!(database.load().unwrap().into_iter().map(|record| (record.key, record.value)).eq(model.clone()));
        }
    }
}
