//! The store on etcd 3.4 or later.

mod election;
mod link;
mod upkeep;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use election::{Standings, Ticket};
use etcd_client::{
    Certificate, CompareOp, ConnectOptions, DeleteOptions, GetOptions, Identity, TlsOptions, TxnOp,
};
use laneway_proto::{Candidate, Record};
use laneway_runtime::token::Secret;
use link::Link;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tonic::async_trait;

use super::{Compare, Store, StoreError, Term, Txn, fencing};
use laneway_core::Write;
use laneway_core::keys::Key;

/// After this long without an answer, a call's fate counts as unknown and the next member is tried.
const PATIENCE: Duration = Duration::from_secs(2);
/// The key ranges to load, and how many records of each to read in one page. A chunk of specs is
/// half a megabyte.
const PAGES: [(&str, &str, i64); 3] = [
    ("", "specs/", 10_000),
    ("specs/", "specs0", 32),
    ("specs0", "\u{7f}", 10_000),
];

pub struct Settings {
    pub endpoints: Vec<String>,
    pub prefix: String,
    pub leader_ttl: Duration,
    /// The certificate authority to trust, as PEM.
    pub authority: Option<Vec<u8>>,
    /// A client certificate and its key, as PEM.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    pub user: Option<(String, Secret)>,
    pub quota: u64,
    /// True if nothing else uses this etcd, so that the leader may compact it.
    pub owned: bool,
}

pub struct Etcd {
    link: Arc<Link>,
    prefix: Arc<str>,
    settings: Settings,
    me: Candidate,
    ticket: Mutex<Option<Arc<Ticket>>>,
    upkeep: Mutex<JoinSet<()>>,
}

impl Etcd {
    pub fn new(settings: Settings, me: Candidate) -> Self {
        let mut options = ConnectOptions::new()
            .with_connect_timeout(PATIENCE)
            .with_require_leader(true);
        if let Some((name, password)) = &settings.user {
            options = options
                .with_user(name, password.expose())
                .with_auto_token_refresh(true);
        }
        let secure = settings.authority.is_some() || settings.identity.is_some();
        let scheme = if secure { "https" } else { "http" };
        let url = |endpoint: &String| {
            if endpoint.contains("://") {
                endpoint.clone()
            } else {
                format!("{scheme}://{endpoint}")
            }
        };
        let endpoints: Vec<String> = settings.endpoints.iter().map(url).collect();
        if secure
            || endpoints
                .iter()
                .any(|endpoint| endpoint.starts_with("https://"))
        {
            let mut tls = match &settings.authority {
                Some(pem) => TlsOptions::new().ca_certificate(Certificate::from_pem(pem)),
                None => TlsOptions::new().with_native_roots(),
            };
            if let Some((certificate, key)) = &settings.identity {
                tls = tls.identity(Identity::from_pem(certificate, key));
            }
            options = options.with_tls(tls);
        }
        Self {
            link: Arc::new(Link::new(endpoints, options)),
            prefix: format!("{}/", settings.prefix.trim_end_matches('/')).into(),
            settings,
            me,
            ticket: Mutex::default(),
            upkeep: Mutex::default(),
        }
    }

    fn ticket(&self) -> Option<Arc<Ticket>> {
        self.ticket.lock().expect("no holder panics").clone()
    }

    async fn enter(&self) -> Result<Arc<Ticket>, StoreError> {
        // A build that could not lead must not stand in line before one that can.
        if let Some(format) = get(&self.link, &format!("{}{}", self.prefix, Key::Format)).await? {
            fencing::check_format("the store", format.value())?;
        }
        let entered =
            election::enter(&self.link, &self.prefix, self.settings.leader_ttl, &self.me).await;
        // A full etcd elects nobody, so its owner must be able to make room before it leads.
        if matches!(entered, Err(StoreError::Full(_))) {
            self.start_upkeep();
        }
        let ticket = Arc::new(entered?);
        self.upkeep.lock().expect("no holder panics").abort_all();
        *self.ticket.lock().expect("no holder panics") = Some(ticket.clone());
        Ok(ticket)
    }

    fn start_upkeep(&self) {
        let mut upkeep = self.upkeep.lock().expect("no holder panics");
        while upkeep.try_join_next().is_some() {}
        if upkeep.is_empty() {
            upkeep.spawn(upkeep::run(
                self.link.clone(),
                self.settings.quota,
                self.settings.owned,
            ));
        }
    }
}

async fn get(link: &Link, key: &str) -> Result<Option<etcd_client::KeyValue>, StoreError> {
    Ok(link
        .call_any(
            PATIENCE,
            |mut etcd| async move { etcd.get(key, None).await },
        )
        .await?
        .take_kvs()
        .pop())
}

#[async_trait]
impl Store for Etcd {
    async fn campaign(&self) -> Result<Arc<dyn Term>, StoreError> {
        loop {
            // After an error the place in line is kept, since the election key may still exist.
            let ticket = match self
                .ticket()
                .filter(|ticket| !ticket.standings.borrow().has_lost(ticket.created))
            {
                Some(ticket) => ticket,
                None => self.enter().await?,
            };
            let (mut standings, created) = (ticket.standings.clone(), ticket.created);
            let decided = |now: &Standings| {
                now.trouble.is_some() || now.is_led_by(created) || now.has_lost(created)
            };
            let now = standings
                .wait_for(decided)
                .await
                .map_err(|_| StoreError::Deposed)?
                .clone();
            if let Some(trouble) = now.trouble {
                return Err(trouble);
            }
            if now.is_led_by(created) {
                *self.upkeep.lock().expect("no holder panics") = JoinSet::new();
                self.start_upkeep();
                let (link, prefix, key) =
                    (self.link.clone(), self.prefix.clone(), ticket.key.clone());
                return Ok(Arc::new(LeaderHandle {
                    link,
                    prefix,
                    key,
                    created,
                    standings,
                }));
            }
        }
    }

    async fn withdraw(&self) {
        *self.upkeep.lock().expect("no holder panics") = JoinSet::new();
        let ticket = self.ticket.lock().expect("no holder panics").take();
        if let Some(lease) = ticket.map(|ticket| ticket.lease) {
            // If this fails, the lease runs out by itself.
            let revoke = |mut etcd: etcd_client::Client| async move {
                etcd.lease_revoke(lease)
                    .await
                    .map(drop)
                    .or_else(|error| match &error {
                        etcd_client::Error::GRpcStatus(status)
                            if status.code() == tonic::Code::NotFound =>
                        {
                            Ok(())
                        }
                        _ => Err(error),
                    })
            };
            _ = self.link.call_any(PATIENCE / 2, revoke).await;
        }
    }

    fn candidates(&self) -> Vec<Candidate> {
        let standings = self
            .ticket()
            .map(|ticket| ticket.standings.borrow().clone())
            .unwrap_or_default();
        standings
            .candidates
            .into_iter()
            .map(|(_, candidate)| candidate)
            .collect()
    }

    async fn peek_fleet(&self) -> Option<Bytes> {
        self.ticket()?;
        let found = get(&self.link, &format!("{}{}", self.prefix, Key::Fleet))
            .await
            .ok()??;
        Some(Bytes::copy_from_slice(found.value()))
    }

    async fn peek_peers(&self) -> Result<Option<Bytes>, StoreError> {
        let found = get(&self.link, &format!("{}{}", self.prefix, Key::Peers)).await?;
        Ok(found.map(|found| Bytes::copy_from_slice(found.value())))
    }
}

struct LeaderHandle {
    link: Arc<Link>,
    prefix: Arc<str>,
    key: String,
    created: i64,
    standings: watch::Receiver<Standings>,
}

impl LeaderHandle {
    fn full(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }
}

/// Splits a long list of writes into nested transactions, which are still atomic together. etcd
/// takes 128 operations in a list, less the length of the enclosing list. The last write, the
/// commit counter, stays at the top level, since etcd's quota sees no nested writes.
fn nested(mut writes: Vec<TxnOp>) -> Vec<TxnOp> {
    if writes.len() <= 128 {
        return writes;
    }
    let (counter, mut rest) = (writes.pop(), writes.into_iter().peekable());
    let part = || {
        rest.peek()?;
        Some(TxnOp::txn(
            etcd_client::Txn::new().and_then(Vec::from_iter(rest.by_ref().take(64))),
        ))
    };
    std::iter::from_fn(part).chain(counter).collect()
}

#[async_trait]
impl Term for LeaderHandle {
    async fn read(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        Ok(get(&self.link, &self.full(key))
            .await?
            .map(|found| found.into_key_value().1.into()))
    }

    async fn load(&self) -> Result<Vec<Record>, StoreError> {
        let (mut records, mut revision) = (Vec::new(), 0);
        for (from, to, limit) in PAGES {
            let mut from = self.full(from).into_bytes();
            loop {
                let options = GetOptions::new()
                    .with_range(self.full(to))
                    .with_limit(limit)
                    .with_revision(revision);
                let page = |etcd: etcd_client::Client| {
                    let (from, options) = (from.clone(), options.clone());
                    async move {
                        etcd.kv_client()
                            .max_decoding_message_size(usize::MAX)
                            .get(from, Some(options))
                            .await
                    }
                };
                let mut page = self.link.call_any(PATIENCE * 3, page).await?;
                if revision == 0 {
                    revision = page.header().map_or(0, |header| header.revision());
                }
                let found = page.take_kvs();
                from = found
                    .last()
                    .map(|last| [last.key(), b"\0"].concat())
                    .unwrap_or_default();
                records.extend(found.into_iter().map(|found| {
                    let (key, value) = found.into_key_value();
                    Record {
                        key: String::from_utf8_lossy(&key[self.prefix.len()..]).into_owned(),
                        value: value.into(),
                    }
                }));
                if !page.more() {
                    break;
                }
            }
        }
        records.retain(|record| !record.key.starts_with("leader/"));
        Ok(records)
    }

    async fn commit(&self, txn: Txn) -> Result<(), StoreError> {
        // Removing a large batch is one slow operation.
        let sweeps = txn
            .writes
            .iter()
            .any(|write| matches!(write, Write::DeletePrefix(_)));
        let compares = txn.compares.into_iter().map(|compare| match compare {
            Compare::StillLeader => {
                etcd_client::Compare::create_revision(&*self.key, CompareOp::Equal, self.created)
            }
            Compare::Value(key, Some(value)) => {
                etcd_client::Compare::value(self.full(&key), CompareOp::Equal, value)
            }
            Compare::Value(key, None) => {
                etcd_client::Compare::version(self.full(&key), CompareOp::Equal, 0)
            }
        });
        let writes = txn.writes.into_iter().map(|write| match write {
            Write::Put(key, value) => TxnOp::put(self.full(&key), value, None),
            Write::Delete(key) => TxnOp::delete(self.full(&key), None),
            Write::DeletePrefix(prefix) => {
                TxnOp::delete(self.full(&prefix), Some(DeleteOptions::new().with_prefix()))
            }
        });
        let txn = etcd_client::Txn::new()
            .when(compares.collect::<Vec<_>>())
            .and_then(nested(writes.collect()));
        let patience = if sweeps { PATIENCE * 5 } else { PATIENCE };
        let reply = self
            .link
            .call(patience, |mut etcd| async move { etcd.txn(txn).await })
            .await?;
        reply.succeeded().then_some(()).ok_or(StoreError::Rejected)
    }

    /// Confirms with a plain read, which is linearizable and works on a full etcd.
    async fn confirm(&self) -> Result<(), StoreError> {
        let found = get(&self.link, &self.key).await?;
        found
            .filter(|found| found.create_revision() == self.created)
            .map(drop)
            .ok_or(StoreError::Deposed)
    }

    async fn discard(&self, prefix: &str) -> Result<(), StoreError> {
        let prefix = &self.full(prefix);
        let delete = |mut etcd: etcd_client::Client| async move {
            etcd.delete(prefix.as_str(), Some(DeleteOptions::new().with_prefix()))
                .await
        };
        self.link.call_any(PATIENCE, delete).await.map(drop)
    }

    async fn ended(&self) {
        _ = self
            .standings
            .clone()
            .wait_for(|now| now.has_lost(self.created))
            .await;
    }
}
