//! One suite for both stores, on the trait itself.

use std::sync::Arc;
use std::time::Duration;

use laneway_coordinator::store::embedded::Embedded;
use laneway_coordinator::store::etcd::{Etcd, Settings};
use laneway_coordinator::store::fencing::Fencing;
use laneway_coordinator::store::{Store, StoreError, Term};
use laneway_core::Write;
use laneway_proto::Candidate;

use crate::support::{block_on, etcd};

/// Runs the test with two coordinators' handles on each kind of store.
fn on_both(test: impl AsyncFn(&dyn Store, &dyn Store)) {
    let folder = tempfile::tempdir().unwrap();
    let [a, b] = ["a", "b"].map(|name| {
        Embedded::open(
            folder.path(),
            &laneway_proto::Candidate {
                address: name.into(),
                ..Default::default()
            },
        )
        .unwrap()
    });
    block_on(test(&a, &b));
    let server = etcd::Etcd::start(1);
    let [a, b] = ["a", "b"].map(|name| {
        let (endpoints, leader_ttl) = (vec![server.urls()], Duration::from_secs(60));
        let settings = Settings {
            endpoints,
            prefix: "/p".into(),
            leader_ttl,
            authority: None,
            identity: None,
            user: None,
            quota: 1 << 31,
            owned: false,
        };
        Etcd::new(
            settings,
            Candidate {
                address: name.into(),
                ..Default::default()
            },
        )
    });
    block_on(test(&a, &b));
}

async fn lead(store: &dyn Store) -> (Arc<dyn Term>, Fencing) {
    let term = store.campaign().await.unwrap();
    let mut fencing = Fencing::read(&*term).await.unwrap();
    fencing.advance(&*term).await.unwrap();
    (term, fencing)
}

fn put(key: &str, value: &str) -> Write {
    Write::Put(key.into(), value.to_owned().into())
}

async fn keys(term: &dyn Term) -> Vec<String> {
    term.load()
        .await
        .unwrap()
        .into_iter()
        .map(|record| record.key)
        .collect()
}

#[test]
fn what_one_leader_commits_the_next_loads() {
    on_both(async |a, b| {
        let (term, mut fencing) = lead(a).await;
        let writes = [
            "lanes/1/0",
            "lanes/1/1",
            "lanes/10/0",
            "leases/7",
            "specs/1/2/0",
        ]
        .map(|key| put(key, "value"));
        term.commit(fencing.fence(writes.into())).await.unwrap();
        term.commit(fencing.fence(vec![
            Write::DeletePrefix("lanes/1/".into()),
            Write::Delete("leases/7".into()),
        ]))
        .await
        .unwrap();
        term.discard("specs/1/").await.unwrap();
        a.withdraw().await;
        let (term, _) = lead(b).await;
        assert_eq!(keys(&*term).await, ["commits", "format", "lanes/10/0"]);
        assert_eq!(term.read("lanes/10/0").await, Ok(Some("value".into())));
        assert_eq!(term.read("format").await, Ok(Some("5".into())));
    });
}

#[test]
fn one_leads_at_a_time_and_a_deposed_leader_can_neither_commit_nor_confirm() {
    on_both(async |a, b| {
        let (old, mut fencing) = lead(a).await;
        assert!(
            tokio::time::timeout(Duration::from_millis(500), b.campaign())
                .await
                .is_err()
        );
        assert_eq!(old.confirm().await, Ok(()));
        assert_eq!(a.candidates()[0].address, "a");
        a.withdraw().await;
        // The successor has not touched the counter, so it is the other compare that holds here.
        let new = b.campaign().await.unwrap();
        assert!(
            old.commit(fencing.fence(vec![put("stale", "")]))
                .await
                .is_err()
        );
        assert_eq!(old.confirm().await, Err(StoreError::Deposed));
        assert_eq!(new.read("stale").await, Ok(None));
    });
}

#[test]
fn a_transaction_from_before_the_counter_advanced_cannot_land() {
    on_both(async |a, _| {
        let (term, mut fencing) = lead(a).await;
        let timed_out = fencing.fence(vec![put("late", "")]);
        Fencing::read(&*term)
            .await
            .unwrap()
            .advance(&*term)
            .await
            .unwrap();
        assert_eq!(term.commit(timed_out).await, Err(StoreError::Rejected));
        assert_eq!(term.read("late").await, Ok(None));
    });
}

#[test]
fn a_load_gets_every_page() {
    on_both(async |a, _| {
        let (term, mut fencing) = lead(a).await;
        for group in 0..110 {
            let small = (0..100).map(|lane| put(&format!("lanes/{group}/{lane}"), ""));
            term.commit(
                fencing.fence(
                    small
                        .chain([put(&format!("specs/{group}/1/0"), &"x".repeat(200_000))])
                        .collect(),
                ),
            )
            .await
            .unwrap();
        }
        assert_eq!(keys(&*term).await.len(), 2 + 110 * 101);
    });
}

#[test]
fn a_newer_format_is_refused() {
    on_both(async |a, _| {
        let (term, mut fencing) = lead(a).await;
        term.commit(fencing.fence(vec![put("format", "6")]))
            .await
            .unwrap();
        assert!(
            matches!(Fencing::read(&*term).await, Err(StoreError::Fatal(cause)) if cause.contains("format 6"))
        );
    });
}
