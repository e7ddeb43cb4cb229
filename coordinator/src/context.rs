//! What the gRPC services share with the task that owns the core: who leads, and how to send
//! requests to the core.

use std::sync::Arc;

use laneway_core::requests::{PendingRequest, Request};
use laneway_proto::{Candidate, FleetSpec, ToWorker};
use prost::Message;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tonic::Status;

use crate::blobs::{Blobs, archive_path};
use crate::cache::Cache;
use crate::logs::Logs;
use crate::owners::Owners;
use crate::providers::Providers;
use crate::store::{Store, Term};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use laneway_core::keys::Key;
use laneway_core::{ArchiveName, archives_beneath};
use laneway_core::{Asker, Input, Refusal, SessionId, StoredBatch};
use laneway_proto::Record;

const LAYERS_AT_ONCE: usize = 16;

pub enum Event {
    Open(SessionId, mpsc::Sender<Result<ToWorker, Status>>),
    Input(Input),
}

#[derive(Clone)]
pub enum Role {
    /// The text says what keeps this coordinator from leading. It is empty if the only cause is
    /// that another coordinator leads.
    Standby(String),
    Loading,
    Leading(LeaderHandle),
}

#[derive(Clone)]
pub struct LeaderHandle {
    pub events: mpsc::Sender<Event>,
    pub term: Arc<dyn Term>,
    /// Why the store takes no writes.
    pub full: Option<String>,
}

pub struct SharedContext {
    pub role: watch::Sender<Role>,
    pub store: Arc<dyn Store>,
    pub blobs: Blobs,
    pub logs: Logs,
    pub cache: Cache,
    pub me: Candidate,
    pub handover: Notify,
    pub owners: Arc<Owners>,
    pub providers: Providers,
    /// The metrics, which are kept only if this coordinator serves them.
    pub metrics: Option<crate::metrics::Metrics>,
}

pub fn not_leading() -> Status {
    Status::unavailable("this coordinator does not lead")
}

pub fn blob_failure(error: impl std::fmt::Display) -> Status {
    Status::data_loss(format!("the blob store failed: {error}"))
}

impl LeaderHandle {
    pub async fn send(&self, event: Event) -> Result<(), Status> {
        self.events.send(event).await.map_err(|_| not_leading())
    }
}

impl SharedContext {
    /// Returns the handle of the leader task. If the store is being loaded, this waits, which is
    /// quicker for the caller than being refused.
    pub async fn leader(&self) -> Result<LeaderHandle, Status> {
        match self
            .role
            .subscribe()
            .wait_for(|role| !matches!(role, Role::Loading))
            .await
            .as_deref()
        {
            Ok(Role::Leading(leader)) => Ok(leader.clone()),
            Ok(Role::Standby(_) | Role::Loading) | Err(_) => Err(not_leading()),
        }
    }

    /// Passes a request to the core, and waits for its answer. An archived batch is fetched on the
    /// way.
    pub async fn ask<R: Request>(&self, asker: Asker, request: R) -> Result<R::Answer, Status> {
        let leader = self.leader().await?;
        loop {
            let (reply, answer) = oneshot::channel();
            let pending = PendingRequest::new(asker.clone(), request.clone(), |answer| {
                _ = reply.send(answer)
            });
            leader.send(Event::Input(Input::Request(pending))).await?;
            return match answer.await.map_err(|_| not_leading())? {
                Ok(answer) => Ok(answer),
                Err(Refusal::NotFound(message)) => Err(Status::not_found(message)),
                Err(Refusal::Conflict(message)) => Err(Status::failed_precondition(message)),
                Err(Refusal::Forbidden(message)) => Err(Status::permission_denied(message)),
                Err(Refusal::StoreFull) => Err(Status::resource_exhausted(format!(
                    "refused, because the store is full: {}. Running lanes go on",
                    leader.full.unwrap_or_default()
                ))),
                Err(Refusal::Archived(name)) => {
                    let batch = self.read_archive(&name, Box::new).await?;
                    leader
                        .send(Event::Input(Input::ArchiveRead { name, batch }))
                        .await?;
                    continue;
                }
            };
        }
    }

    /// Reads an archived batch. It is decoded, and `take` is called, off the caller's thread.
    pub async fn read_archive<T: Send + 'static>(
        &self,
        name: &ArchiveName,
        take: impl FnOnce(StoredBatch) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let mut layers = Vec::new();
        for (version, layer) in self.read_layers(name).await.map_err(blob_failure)? {
            layers.push(layer.ok_or_else(|| {
                blob_failure(format!(
                    "it has no {}; every coordinator of a fleet needs the same --blobs",
                    archive_path(&name.uid, version)
                ))
            })?);
        }
        tokio::task::spawn_blocking(|| StoredBatch::from_archive(layers).map(take))
            .await
            .map_err(blob_failure)?
            .map_err(blob_failure)
    }

    /// Adds the archived layers that these records build on, which the core needs for a load. The
    /// core sets a batch aside if one of its layers is missing.
    pub async fn add_layers(&self, records: &mut Vec<Record>) -> anyhow::Result<()> {
        for name in Vec::from_iter(archives_beneath(records)) {
            for (version, layer) in self.read_layers(&name).await? {
                let key = Key::Layer(version).to_string();
                records.extend(layer.map(|value| Record { key, value }));
            }
        }
        Ok(())
    }

    async fn read_layers(&self, name: &ArchiveName) -> anyhow::Result<Vec<(u64, Option<Bytes>)>> {
        let read = |version| async move {
            anyhow::Ok((
                version,
                self.blobs.get(&archive_path(&name.uid, version)).await?,
            ))
        };
        stream::iter(name.layers.clone())
            .map(read)
            .buffered(LAYERS_AT_ONCE)
            .try_collect()
            .await
    }

    /// Keeps the owners' tokens current. A leader hears of each new fleet file from its core, but a
    /// standby has to poll the store.
    pub async fn keep_reading_owners(&self) {
        let stands_by = || matches!(*self.role.borrow(), Role::Standby(_));
        loop {
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
            let stored = if stands_by() {
                self.store.peek_fleet().await
            } else {
                None
            };
            self.owners.read(
                stored
                    .filter(|_| stands_by())
                    .and_then(|bytes| FleetSpec::decode(bytes).ok())
                    .map(Arc::new),
            );
        }
    }

    /// Returns the coordinators' addresses without repeats. A coordinator that was restarted may
    /// have two election keys for a moment.
    pub fn addresses(&self) -> Vec<String> {
        let mut addresses = Vec::new();
        for Candidate { address, .. } in self.store.candidates() {
            if !addresses.contains(&address) {
                addresses.push(address);
            }
        }
        addresses
    }
}
