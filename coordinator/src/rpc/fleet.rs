//! The service that workers call.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use laneway_model::credentials::Role;
use laneway_model::ids::{check_id, is_uid};
use laneway_model::limits::{CHECKPOINT_BYTES, DIFF_BYTES, HASH_BYTES, LOG_SEGMENT};
use laneway_proto::fleet_server::Fleet;
use laneway_proto::{
    AttemptRef, BundleName, CheckpointPiece, CheckpointReceipt, DiffUpload, FromWorker,
    GrantedSecret, LogPiece, LogReceipt, StartCheck, StartCheckRequest, ToWorker, from_worker,
    to_worker,
};
use laneway_runtime::token::Secret;
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::auth::{Caller, require};
use super::pieces::{self, Pieces};
use crate::blobs::{batch_folder, diff_paths, leaf, saved_path};
use crate::cache;
use crate::context::{Event, SharedContext, blob_failure};
use crate::logs::LogId;
use laneway_core::{Asker, Input, SessionId};

/// The most messages that may be queued for one worker. When the queue is full, the stream is
/// closed.
const STREAM_QUEUE: usize = 1 << 16;

pub struct Service {
    context: Arc<SharedContext>,
    sessions: AtomicU64,
}

impl Service {
    pub fn new(context: Arc<SharedContext>) -> Self {
        Self {
            context,
            sessions: AtomicU64::new(0),
        }
    }

    /// The lane's checkpoints from before this attempt, oldest first.
    async fn earlier_checkpoints(&self, attempt: &AttemptRef) -> Result<Vec<String>, Status> {
        let paths = self
            .context
            .blobs
            .list(&checkpoint_folder(attempt))
            .await
            .map_err(blob_failure)?;
        let mut found: Vec<(u64, String)> = paths
            .into_iter()
            .filter_map(|path| Some((leaf(&path).parse().ok()?, path)))
            .collect();
        found.sort();
        Ok(found
            .into_iter()
            .filter(|(fence, _)| *fence < attempt.fence)
            .map(|(_, path)| path)
            .collect())
    }
}

fn checked(attempt: Option<AttemptRef>, caller: &Caller) -> Result<AttemptRef, Status> {
    if matches!(caller, Caller::Sandbox(own) if attempt.as_ref() != Some(own)) {
        return Err(Status::permission_denied(
            "the token of a sandbox is good only for its own attempt",
        ));
    }
    attempt
        .filter(|attempt| is_uid(&attempt.batch_uid))
        .ok_or_else(|| Status::invalid_argument("it names no attempt"))
}

/// Returns the folder of a lane's checkpoints. Each attempt has its own blob there, so a stale
/// attempt cannot overwrite its successor's.
fn checkpoint_folder(attempt: &AttemptRef) -> String {
    format!(
        "{}/checkpoints/{}",
        batch_folder(&attempt.batch_uid),
        attempt.lane
    )
}

/// Checks a worker's message, and limits a sandbox to its own attempt.
fn check_message(message: &mut from_worker::Message, caller: &Caller) -> Result<(), Status> {
    let own = if let Caller::Sandbox(own) = caller {
        Some(own)
    } else {
        None
    };
    match (&mut *message, own) {
        (from_worker::Message::Hello(hello), _) => {
            hello.sandbox = own.map_or(0, |own| own.fence);
            hello
                .held
                .retain(|held| own.is_none() || held.attempt.as_ref() == own);
        }
        (from_worker::Message::Heartbeat(heartbeat), Some(own)) => {
            heartbeat.fences.retain(|fence| *fence == own.fence)
        }
        (from_worker::Message::Report(report), Some(own)) => report.attempt = Some(own.clone()),
        _ => {}
    }
    let from_worker::Message::Hello(hello) = message else {
        return Ok(());
    };
    check_id(&hello.name)
        .map_err(|cause| Status::invalid_argument(format!("the worker's name {cause}")))?;
    if hello.process == 0 {
        return Err(Status::invalid_argument("the Hello has no `process`"));
    }
    match (hello.batch != 0, !hello.lock.is_empty()) {
        (false, false) => Ok(()),
        (true, true) if *caller == Caller::Local => Ok(()),
        _ => Err(Status::permission_denied(
            "only the worker of a `laneway run` may serve one batch alone",
        )),
    }
}

/// Adds the values of secrets to an outgoing message, so that the core and the store never hold
/// them.
fn with_secrets(mut outgoing: ToWorker) -> ToWorker {
    let secrets: Vec<&mut GrantedSecret> = match &mut outgoing.message {
        Some(to_worker::Message::Grant(grant)) => {
            let key = grant.briefing.as_mut().and_then(|it| it.key.as_mut());
            let url = grant.database.as_mut().and_then(|it| it.url.as_mut());
            let token = grant.checkout.as_mut().and_then(|it| it.token.as_mut());
            grant
                .secrets
                .iter_mut()
                .chain(key)
                .chain(url)
                .chain(token)
                .collect()
        }
        Some(to_worker::Message::Watch(request)) => request.token.iter_mut().collect(),
        _ => Vec::new(),
    };

    for secret in secrets {
        let value = secret
            .from
            .as_ref()
            .and_then(|from| Secret::resolve(from).ok());
        secret.value = value
            .map(|value| value.expose().to_owned())
            .unwrap_or_default();
    }

    outgoing
}

/// Returns a bundle's path, if the caller may use it. A sandbox runs untrusted code, so it may read
/// its batch's outputs and the cache, but write only its own outputs.
fn bundle_path(
    BundleName { attempt, cache_key }: BundleName,
    caller: &Caller,
    writes: bool,
) -> Result<String, Status> {
    let is_a_neighbour = |own: &AttemptRef| {
        attempt
            .as_ref()
            .is_some_and(|it| it.batch_uid == own.batch_uid)
    };
    let may_read = !writes && matches!(caller, Caller::Sandbox(own) if is_a_neighbour(own));
    let attempt = checked(
        attempt,
        if may_read {
            &Caller::Token(Role::Worker)
        } else {
            caller
        },
    )?;
    match cache_key.len() {
        0 => Ok(format!(
            "{}/outputs/{}",
            batch_folder(&attempt.batch_uid),
            attempt.fence
        )),
        _ if writes && matches!(caller, Caller::Sandbox(_)) => Err(Status::permission_denied(
            "a sandbox may not write to the fleet's cache",
        )),
        HASH_BYTES => Ok(cache::path(&cache_key)),
        _ => Err(Status::invalid_argument("that is not a cache key")),
    }
}

#[tonic::async_trait]
impl Fleet for Service {
    type WorkStream = BoxStream<'static, Result<ToWorker, Status>>;
    type GetCheckpointStream = Pieces;
    type GetBundleStream = Pieces;

    async fn work(
        &self,
        request: Request<Streaming<FromWorker>>,
    ) -> Result<Response<Self::WorkStream>, Status> {
        let caller = require(&request, Role::Worker)?;
        let leader = self.context.leader().await?;
        let session = SessionId(self.sessions.fetch_add(1, Ordering::Relaxed));
        let (stream, outgoing) = mpsc::channel(STREAM_QUEUE);
        // The sender is weak, so that the stream ends as soon as the leader drops it.
        let refusals = stream.downgrade();
        leader.send(Event::Open(session, stream)).await?;
        let mut incoming = request.into_inner();
        tokio::spawn(async move {
            while let Ok(Some(FromWorker { message })) = incoming.message().await {
                // A later release's worker may say things that this one does not know.
                let Some(mut message) = message else { continue };
                if let Err(status) = check_message(&mut message, &caller) {
                    _ = refusals
                        .upgrade()
                        .map(|stream| stream.try_send(Err(status)).is_ok());
                    break;
                }
                if refusals.strong_count() == 0
                    || leader
                        .send(Event::Input(Input::FromWorker(session, message)))
                        .await
                        .is_err()
                {
                    break;
                }
            }
            _ = leader.send(Event::Input(Input::StreamEnded(session))).await;
        });
        Ok(Response::new(
            ReceiverStream::new(outgoing).map_ok(with_secrets).boxed(),
        ))
    }

    async fn check_start(
        &self,
        request: Request<StartCheckRequest>,
    ) -> Result<Response<StartCheck>, Status> {
        checked(
            request.get_ref().attempt.clone(),
            &require(&request, Role::Worker)?,
        )?;
        self.context
            .ask(Asker::default(), request.into_inner())
            .await
            .map(Response::new)
    }

    async fn put_log(&self, request: Request<LogPiece>) -> Result<Response<LogReceipt>, Status> {
        let caller = require(&request, Role::Worker)?;
        self.context.leader().await?;
        let mut piece = request.into_inner();
        let attempt = checked(piece.attempt.take(), &caller)?;
        if u64::from(piece.offset) + piece.data.len() as u64 > LOG_SEGMENT
            || piece.segment > u64::MAX / LOG_SEGMENT / 2
        {
            return Err(Status::invalid_argument(
                "the piece does not lie within a segment",
            ));
        }
        let receipt = self
            .context
            .logs
            .put(LogId::new(&attempt.batch_uid, attempt.fence), piece)
            .await;
        receipt.map(Response::new).map_err(blob_failure)
    }

    async fn put_diff(
        &self,
        request: Request<DiffUpload>,
    ) -> Result<Response<CheckpointReceipt>, Status> {
        let caller = require(&request, Role::Worker)?;
        self.context.leader().await?;
        let DiffUpload {
            attempt,
            patch,
            is_live,
        } = request.into_inner();
        let attempt = checked(attempt, &caller)?;
        let patch = patch.unwrap_or_default();
        if patch.text.len() > DIFF_BYTES {
            return Err(Status::invalid_argument("the diff is above the limit"));
        }

        let [last, live] = diff_paths(&attempt.batch_uid, attempt.fence);
        let path = if is_live { live } else { last };
        self.context
            .blobs
            .put(&path, patch.encode_to_vec().into())
            .await
            .map_err(blob_failure)?;
        Ok(Response::new(CheckpointReceipt {}))
    }

    async fn put_checkpoint(
        &self,
        request: Request<Streaming<CheckpointPiece>>,
    ) -> Result<Response<CheckpointReceipt>, Status> {
        let caller = require(&request, Role::Worker)?;
        self.context.leader().await?;
        let mut pieces = request.into_inner();
        let mut first = pieces.message().await?.unwrap_or_default();
        let attempt = checked(first.attempt.take(), &caller)?;
        let path = format!("{}/{}", checkpoint_folder(&attempt), attempt.fence);
        pieces::store(
            &self.context.blobs,
            &path,
            CHECKPOINT_BYTES,
            (first, pieces),
        )
        .await?;
        self.context
            .blobs
            .delete(self.earlier_checkpoints(&attempt).await?)
            .await
            .map_err(blob_failure)?;
        Ok(Response::new(CheckpointReceipt {}))
    }

    async fn get_checkpoint(
        &self,
        request: Request<AttemptRef>,
    ) -> Result<Response<Self::GetCheckpointStream>, Status> {
        let caller = require(&request, Role::Worker)?;
        self.context.leader().await?;
        let attempt = checked(Some(request.into_inner()), &caller)?;
        let Some(path) = self.earlier_checkpoints(&attempt).await?.pop() else {
            return Ok(Response::new(futures_util::stream::empty().boxed()));
        };
        let replaced = || Status::unavailable("the checkpoint has just been replaced");
        pieces::read(&self.context.blobs, &path)
            .await?
            .map(Response::new)
            .ok_or_else(replaced)
    }

    async fn put_bundle(
        &self,
        request: Request<Streaming<CheckpointPiece>>,
    ) -> Result<Response<CheckpointReceipt>, Status> {
        let caller = require(&request, Role::Worker)?;
        self.context.leader().await?;
        let mut pieces = request.into_inner();
        let mut first = pieces.message().await?.unwrap_or_default();
        let name = BundleName {
            attempt: first.attempt.take(),
            cache_key: first.cache_key.clone(),
        };
        let path = match first.saved {
            true => checked(name.attempt, &caller).map(|it| saved_path(&it.batch_uid, it.fence))?,
            false => bundle_path(name, &caller, true)?,
        };
        let cache = Some(&self.context.cache).filter(|_| !first.cache_key.is_empty());
        let limit = cache.map_or(CHECKPOINT_BYTES, |cache| cache.limit.min(CHECKPOINT_BYTES));
        let size = pieces::store(&self.context.blobs, &path, limit, (first, pieces)).await?;
        if let Some(cache) = cache {
            cache.added(size).await.map_err(blob_failure)?;
        }
        Ok(Response::new(CheckpointReceipt {}))
    }

    async fn get_bundle(
        &self,
        request: Request<BundleName>,
    ) -> Result<Response<Self::GetBundleStream>, Status> {
        let caller = require(&request, Role::Worker)?;
        self.context.leader().await?;
        let found = pieces::read(
            &self.context.blobs,
            &bundle_path(request.into_inner(), &caller, false)?,
        )
        .await?;
        Ok(Response::new(
            found.unwrap_or_else(|| futures_util::stream::empty().boxed()),
        ))
    }
}
