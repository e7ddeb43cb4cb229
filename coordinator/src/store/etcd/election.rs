//! The election: each coordinator keeps a key alive under `leader/`, and the oldest key leads.

use std::sync::Arc;
use std::time::Duration;

use etcd_client::{Compare, CompareOp, Error, GetOptions, PutOptions, Txn, TxnOp, WatchOptions};
use laneway_proto::Candidate;
use prost::Message;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::PATIENCE;
use super::link::Link;
use crate::store::StoreError;

/// The election as last seen.
#[derive(Clone, Default)]
pub struct Standings {
    /// The candidates, oldest first, each with the revision that made its key.
    pub candidates: Vec<(i64, Candidate)>,
    pub revision: i64,
    pub trouble: Option<StoreError>,
}

/// One coordinator's place in the election. Dropping it stops the renewals.
pub struct Ticket {
    pub key: String,
    pub created: i64,
    pub lease: i64,
    pub standings: watch::Receiver<Standings>,
    _tasks: JoinSet<()>,
}

impl Standings {
    pub fn has_lost(&self, created: i64) -> bool {
        self.revision >= created && self.candidates.iter().all(|(other, _)| *other != created)
    }

    pub fn is_led_by(&self, created: i64) -> bool {
        self.candidates
            .first()
            .is_some_and(|(first, _)| *first == created)
    }
}

pub async fn enter(
    link: &Arc<Link>,
    prefix: &str,
    ttl: Duration,
    me: &Candidate,
) -> Result<Ticket, StoreError> {
    let grant = |mut etcd: etcd_client::Client| async move {
        etcd.lease_grant(ttl.as_secs() as i64, None).await
    };
    let lease = link.call_any(PATIENCE, grant).await?.id();
    let prefix = format!("{prefix}leader/");
    let key = format!("{prefix}{lease:x}");
    let put = TxnOp::put(
        &*key,
        me.encode_to_vec(),
        Some(PutOptions::new().with_lease(lease)),
    );
    let txn = Txn::new()
        .when([Compare::create_revision(&*key, CompareOp::Equal, 0)])
        .and_then([put]);
    let reply = link
        .call(PATIENCE, |mut etcd| async move { etcd.txn(txn).await })
        .await?;
    let created = reply.header().map_or(0, |header| header.revision());
    let (publish, standings) = watch::channel(Standings::default());
    let mut tasks = JoinSet::new();
    tasks.spawn(keep_alive(link.clone(), lease, ttl));
    tasks.spawn(observe(link.clone(), prefix, publish));
    Ok(Ticket {
        key,
        created,
        lease,
        standings,
        _tasks: tasks,
    })
}

async fn keep_alive(link: Arc<Link>, lease: i64, ttl: Duration) {
    let renew = |mut etcd: etcd_client::Client| async move {
        match etcd.lease_keep_alive(lease).await {
            Err(Error::LeaseKeepAliveError(_)) => Ok(false),
            other => other.map(|_| true),
        }
    };
    loop {
        // When a lease expires, etcd deletes its key, which is how every candidate learns of it.
        let renewed = link.call(ttl / 4, renew).await == Ok(true);
        tokio::time::sleep(if renewed { ttl / 3 } else { ttl / 30 }).await;
    }
}

async fn observe(link: Arc<Link>, prefix: String, publish: watch::Sender<Standings>) {
    let prefix = prefix.as_str();
    let list = |mut etcd: etcd_client::Client| async move {
        etcd.get(prefix, Some(GetOptions::new().with_prefix()))
            .await
    };
    loop {
        let reply = match link.call_any(PATIENCE, list).await {
            Ok(reply) => reply,
            Err(error) => {
                publish.send_modify(|standings| standings.trouble = Some(error));
                tokio::time::sleep(Duration::from_millis(200)).await;
                continue;
            }
        };
        let entry = |kv: &etcd_client::KeyValue| {
            (
                kv.create_revision(),
                Candidate::decode(kv.value()).unwrap_or_default(),
            )
        };
        let mut candidates: Vec<_> = reply.kvs().iter().map(entry).collect();
        candidates.sort_by_key(|(created, _)| *created);
        let revision = reply.header().map_or(0, |header| header.revision());
        publish.send_replace(Standings {
            candidates,
            revision,
            trouble: None,
        });
        // A watch on a member that hangs says nothing, so it is trusted only for a while.
        let watch = |mut etcd: etcd_client::Client| async move {
            let options = WatchOptions::new()
                .with_prefix()
                .with_start_revision(revision + 1);
            let mut changes = etcd.watch(prefix, Some(options)).await?;
            let change = async {
                while changes
                    .message()
                    .await?
                    .is_some_and(|news| news.events().is_empty() && !news.canceled())
                {
                }
                Ok(())
            };
            tokio::time::timeout(Duration::from_secs(2), change)
                .await
                .unwrap_or(Ok(()))
        };
        if link.call(PATIENCE * 2, watch).await.is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}
