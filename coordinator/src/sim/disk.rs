//! A store like etcd, with its election and its limits, whose answers may be late or lost.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use bytes::Bytes;
use laneway_proto::Record;
use tonic::async_trait;

use super::coordinator;
use super::world::{Event, MS, SECOND, World};
use crate::blobs::archive_path;
use crate::store::{Compare, StoreError, Term, Txn};
use laneway_core::Write;
use laneway_core::keys::Key;
use laneway_core::{ArchiveName, archives_beneath};

const LEADER_TTL: u64 = SECOND;
const PATIENCE: u64 = 700 * MS;

#[derive(Default)]
pub struct Disk {
    pub records: BTreeMap<String, Bytes>,
    pub blobs: BTreeMap<String, Bytes>,
    /// Oldest first: each ticket, and when it was last kept alive.
    pub election: Vec<(u64, u64)>,
    tickets: u64,
    pub stalled: bool,
    pub full: bool,
}

#[derive(Debug)]
pub enum Ask {
    Read(String),
    Load,
    Commit(Txn),
    Confirm,
    Discard(String),
}

pub type Answer = Result<Vec<Record>, StoreError>;

#[derive(Debug)]
pub struct Call {
    ask: Ask,
    ticket: u64,
    /// The coordinator and its generation, unless it has given up waiting.
    caller: Option<(usize, u64)>,
}

/// The product's code calls this and waits. The world takes the question, and later puts the
/// answer.
#[derive(Default)]
pub struct Line {
    pub ticket: u64,
    pub asked: Mutex<Option<Ask>>,
    pub answer: Mutex<Option<Answer>>,
}

impl Line {
    pub fn new(ticket: u64) -> Arc<Self> {
        Arc::new(Self {
            ticket,
            ..Self::default()
        })
    }

    async fn call(&self, ask: Ask) -> Answer {
        *self.asked.lock().unwrap() = Some(ask);
        std::future::poll_fn(|_| {
            self.answer
                .lock()
                .unwrap()
                .take()
                .map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

#[async_trait]
impl Term for Line {
    async fn read(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        Ok(self
            .call(Ask::Read(key.into()))
            .await?
            .pop()
            .map(|record| record.value))
    }
    async fn load(&self) -> Answer {
        self.call(Ask::Load).await
    }
    async fn commit(&self, txn: Txn) -> Result<(), StoreError> {
        self.call(Ask::Commit(txn)).await.map(drop)
    }
    async fn confirm(&self) -> Result<(), StoreError> {
        self.call(Ask::Confirm).await.map(drop)
    }
    async fn discard(&self, prefix: &str) -> Result<(), StoreError> {
        self.call(Ask::Discard(prefix.into())).await.map(drop)
    }
    /// The worst case: a deposed leader finds out only when a call fails.
    async fn ended(&self) {
        std::future::pending().await
    }
}

impl Disk {
    pub fn layers(&self, name: &ArchiveName) -> impl Iterator<Item = Record> {
        name.layers.iter().map(|version| Record {
            key: Key::Layer(*version).to_string(),
            value: self.blobs[&archive_path(&name.uid, *version)].clone(),
        })
    }

    /// As the shell does, this adds what the core needs from the blob store for a load.
    pub fn with_layers(&self, mut records: Vec<Record>) -> Vec<Record> {
        for name in Vec::from_iter(archives_beneath(&records)) {
            records.extend(self.layers(&name));
        }
        records
    }

    pub fn all(&self) -> Vec<Record> {
        self.records
            .iter()
            .map(|(key, value)| Record {
                key: key.clone(),
                value: value.clone(),
            })
            .collect()
    }

    fn leads(&self, ticket: u64) -> bool {
        self.election
            .first()
            .is_some_and(|(first, _)| *first == ticket)
    }

    fn apply(&mut self, ticket: u64, txn: &Txn) -> Result<(), StoreError> {
        let keys = txn
            .writes
            .iter()
            .map(|(Write::Put(key, _) | Write::Delete(key) | Write::DeletePrefix(key))| key);
        assert!(
            txn.writes.len() <= crate::store::TXN_WRITES
                && keys.collect::<BTreeSet<_>>().len() == txn.writes.len(),
            "etcd would refuse {txn:?}"
        );
        if self.full {
            return Err(StoreError::Full("the store is full".into()));
        }
        let holds = |compare: &Compare| match compare {
            Compare::StillLeader => self.leads(ticket),
            Compare::Value(key, value) => self.records.get(key) == value.as_ref(),
        };
        if !txn.compares.iter().all(holds) {
            return Err(StoreError::Rejected);
        }
        for write in &txn.writes {
            match write {
                Write::Put(key, value) => _ = self.records.insert(key.clone(), value.clone()),
                Write::Delete(key) => _ = self.records.remove(key),
                Write::DeletePrefix(prefix) => {
                    self.records.retain(|key, _| !key.starts_with(prefix))
                }
            }
        }
        Ok(())
    }
}

impl World {
    pub fn call_disk(&mut self, node: usize, ticket: u64, ask: Ask) {
        let caller = (node, self.coordinators[node].generation);
        if !(self.coordinators[node].cut
            || self.disk.stalled
            || self.chance(self.weather.unknown_fate))
        {
            let delay = self.rng.u64(100..4 * MS);
            return self.after(
                delay,
                Event::Disk(Call {
                    ask,
                    ticket,
                    caller: Some(caller),
                }),
            );
        }
        // The caller hears nothing. The call was lost, or lands at once, or lands long after the
        // caller has moved on.
        if let Some(delay) =
            [None, Some(MS), Some(self.rng.u64(PATIENCE..6 * SECOND))][self.rng.usize(..3)]
        {
            self.after(
                delay,
                Event::Disk(Call {
                    ask,
                    ticket,
                    caller: None,
                }),
            );
        }
        let silence =
            coordinator::Event::DiskAnswered(Err(StoreError::Unknown("no answer".into())));
        self.after(PATIENCE, Event::Coordinator(caller.0, caller.1, silence));
    }

    pub fn at_disk(
        &mut self,
        Call {
            ask,
            ticket,
            caller,
        }: Call,
    ) {
        let answer = match ask {
            Ask::Read(key) => Ok(self
                .disk
                .records
                .get(&key)
                .cloned()
                .map(|value| Record { key, value })
                .into_iter()
                .collect()),
            Ask::Load => Ok(self.disk.all()),
            Ask::Confirm => self
                .disk
                .leads(ticket)
                .then(Vec::new)
                .ok_or(StoreError::Deposed),
            Ask::Discard(prefix) => {
                self.disk.records.retain(|key, _| !key.starts_with(&prefix));
                Ok(Vec::new())
            }
            Ask::Commit(txn) => {
                let landed = self.disk.apply(ticket, &txn);
                match (&landed, caller) {
                    (Ok(()), None) => _ = self.checker.saw("a commit of unknown fate landed"),
                    (Err(StoreError::Rejected), _) => {
                        _ = self.checker.saw("a stale commit was fenced off")
                    }
                    _ => {}
                }
                if landed.is_ok() {
                    self.checker
                        .committed(&txn, &self.disk, &self.workers, self.time);
                }
                landed.map(|()| Vec::new())
            }
        };
        if let Some((node, generation)) = caller {
            let delay = self.rng.u64(100..4 * MS);
            self.after(
                delay,
                Event::Coordinator(node, generation, coordinator::Event::DiskAnswered(answer)),
            );
        }
    }

    /// Keeps tickets alive, lets the others run out, and tells the first in line that it leads.
    pub fn hold_election(&mut self) {
        self.after(250 * MS, Event::Election);
        if self.disk.stalled {
            return;
        }
        self.disk
            .election
            .retain(|(_, kept)| self.time - kept < LEADER_TTL);
        for node in 0..self.coordinators.len() {
            let coordinator = &mut self.coordinators[node];
            if !coordinator.is_in_touch() {
                continue;
            }
            match self
                .disk
                .election
                .iter_mut()
                .find(|(ticket, _)| *ticket == coordinator.ticket)
            {
                Some((_, kept)) => *kept = self.time,
                None if coordinator.is_standby() && !self.disk.full => {
                    self.disk.tickets += 1;
                    coordinator.ticket = self.disk.tickets;
                    self.disk.election.push((coordinator.ticket, self.time));
                }
                None => {}
            }
            if coordinator.is_standby() && self.disk.leads(coordinator.ticket) {
                self.take_the_lead(node);
            }
        }
    }
}

#[test]
fn a_leader_that_is_deposed_while_it_loads_uses_nothing_that_it_read() {
    let (line, mut tenure, mut loaded) = (Line::new(1), crate::leader::Tenure::default(), false);
    let mut open = std::pin::pin!(tenure.open(&*line));
    let opened = loop {
        if let Poll::Ready(opened) = open
            .as_mut()
            .poll(&mut std::task::Context::from_waker(std::task::Waker::noop()))
        {
            break opened;
        }
        let ask = line.asked.lock().unwrap().take().unwrap();
        loaded |= matches!(ask, Ask::Load);
        let deposed = loaded && matches!(ask, Ask::Confirm);
        *line.answer.lock().unwrap() = Some(if deposed {
            Err(StoreError::Deposed)
        } else {
            Ok(Vec::new())
        });
    };
    assert_eq!(opened.err(), Some(StoreError::Deposed));
}
