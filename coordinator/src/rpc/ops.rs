//! The service that clients call. Requests are checked here, and decided in the core.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use laneway_core::requests;
use laneway_model::credentials::Role as TokenRole;
use laneway_model::ids::Fence;
use laneway_proto as wire;
use laneway_proto::ops_server::Ops;
use laneway_runtime::clock;
use laneway_runtime::system::random_uid;
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::auth::{asker, require};
use super::inbox::InboxReader;
use super::submission::{self, check_key};
use super::{Tokens, lane_files, lanes};
use crate::context::{Role, SharedContext, blob_failure};
use laneway_core::{Asker, Fleet, Script};

pub struct Service {
    context: Arc<SharedContext>,
    /// The coordinator's tokens. This is `None` without a TCP listener, since no token matters
    /// then.
    tokens: Option<Tokens>,
    /// Allows one rehearsal at a time, since each holds a copy of the whole store.
    rehearsals: Arc<Semaphore>,
    /// Limits the queries for insights that run at once, since each holds a copy of the history.
    insights: Semaphore,
    /// Limits the drawings that are made at once, since each holds a copy of a batch.
    drawings: Semaphore,
    inbox: InboxReader,
}

type Reply<T> = Result<Response<T>, Status>;

impl Service {
    pub fn new(context: Arc<SharedContext>, tokens: Option<Tokens>) -> Self {
        Self {
            context,
            tokens,
            rehearsals: Arc::new(Semaphore::new(1)),
            insights: Semaphore::new(1),
            drawings: Semaphore::new(1),
            inbox: InboxReader::default(),
        }
    }

    async fn ask<R: requests::Request>(&self, asker: Asker, request: R) -> Reply<R::Answer> {
        self.context.ask(asker, request).await.map(Response::new)
    }
}

#[tonic::async_trait]
impl Ops for Service {
    type ReadWorkStream = BoxStream<'static, Result<wire::WorkPiece, Status>>;
    type BackupStream = ReceiverStream<Result<wire::BackupPiece, Status>>;

    async fn locate(&self, request: Request<wire::LocateRequest>) -> Reply<wire::LocateReply> {
        let known = request.into_inner().known;
        let mut role = self.context.role.subscribe();
        let has_news = self
            .context
            .addresses()
            .iter()
            .any(|address| !known.contains(address));
        // Holding the call lets a caller reach a new leader the moment that it is ready.
        if !known.is_empty() && (!has_news || matches!(*role.borrow(), Role::Loading)) {
            _ = tokio::time::timeout(
                Duration::from_millis(500),
                role.wait_for(|role| matches!(role, Role::Leading(_))),
            )
            .await;
        }
        let (leading, trouble) = match &*role.borrow() {
            Role::Leading(_) => (true, String::new()),
            Role::Loading => (false, "it is loading the store".into()),
            Role::Standby(trouble) => (false, trouble.clone()),
        };
        Ok(Response::new(wire::LocateReply {
            leading,
            coordinators: self.context.addresses(),
            trouble,
        }))
    }

    async fn submit(
        &self,
        request: Request<Streaming<wire::SubmitPiece>>,
    ) -> Reply<wire::Submitted> {
        let asker = asker(&request, TokenRole::Admin)?;
        let (header, plan) = submission::receive(&self.context, &asker, request).await?;
        self.ask(
            asker,
            requests::Submit {
                header,
                plan,
                uid: random_uid(),
            },
        )
        .await
    }

    async fn change(&self, request: Request<wire::ChangeRequest>) -> Reply<wire::Changed> {
        let asker = asker(&request, TokenRole::Admin)?;
        check_key(&request.get_ref().key)?;
        self.ask(asker, request.into_inner()).await
    }

    async fn list_batches(&self, request: Request<wire::ListRequest>) -> Reply<wire::Batches> {
        let asker = asker(&request, TokenRole::Viewer)?;
        self.ask(asker, request.into_inner()).await
    }

    async fn list_lanes(&self, request: Request<wire::LanesRequest>) -> Reply<wire::Lanes> {
        let asker = asker(&request, TokenRole::Viewer)?;
        let page = lanes::list(&self.context, asker, request.into_inner()).await?;
        Ok(Response::new(page.lanes))
    }

    async fn hasten(&self, request: Request<wire::HastenRequest>) -> Reply<wire::Hastened> {
        self.ask(asker(&request, TokenRole::Admin)?, request.into_inner())
            .await
    }

    async fn follow(&self, request: Request<wire::FollowRequest>) -> Reply<wire::Progress> {
        self.ask(asker(&request, TokenRole::Viewer)?, request.into_inner())
            .await
    }

    async fn survey(&self, request: Request<wire::ListRequest>) -> Reply<wire::FleetView> {
        self.ask(asker(&request, TokenRole::Viewer)?, requests::Survey)
            .await
    }

    async fn apply(&self, request: Request<wire::ApplyRequest>) -> Reply<wire::Applied> {
        require(&request, TokenRole::Admin)?;
        let wire::ApplyRequest {
            fleet,
            dry_run,
            key,
        } = request.into_inner();
        check_key(&key)?;
        let fleet = fleet.ok_or_else(|| Status::invalid_argument("the request has no fleet"))?;
        crate::check_fleet(&fleet).map_err(|flaw| Status::invalid_argument(flaw.message))?;
        let fleet = Arc::new(Fleet::new(fleet));
        let unreadable = self
            .tokens
            .as_ref()
            .map(|tokens| tokens.check_owners(fleet.spec()));
        let unreadable = unreadable
            .transpose()
            .map_err(Status::invalid_argument)?
            .unwrap_or_default();
        let applied: Reply<wire::Applied> = self
            .ask(
                Asker::default(),
                requests::Apply {
                    fleet,
                    dry_run,
                    key,
                },
            )
            .await;
        Ok(applied?.map(|applied| wire::Applied {
            warnings: [applied.warnings, unreadable].concat(),
            ..applied
        }))
    }

    async fn hold(&self, request: Request<wire::HoldRequest>) -> Reply<wire::Holds> {
        require(&request, TokenRole::Admin)?;
        check_key(&request.get_ref().key)?;
        self.ask(Asker::default(), request.into_inner()).await
    }

    async fn pause(&self, request: Request<wire::PauseRequest>) -> Reply<wire::Changed> {
        let asker = asker(&request, TokenRole::Admin)?;
        check_key(&request.get_ref().key)?;
        self.ask(asker, request.into_inner()).await
    }

    async fn rehearse(
        &self,
        request: Request<Streaming<wire::SubmitPiece>>,
    ) -> Reply<wire::Rehearsal> {
        let asker = asker(&request, TokenRole::Viewer)?;
        let (header, plan) = submission::receive(&self.context, &asker, request).await?;
        let turn = self.rehearsals.clone().acquire_owned().await;
        let stage = header.stage.unwrap_or_default();
        let live = Some(
            self.context
                .ask(Asker::default(), requests::ListUsableWorkers)
                .await?,
        )
        .filter(|live| stage.prefer_live && !live.is_empty());
        let mut records = self
            .context
            .leader()
            .await?
            .term
            .load()
            .await
            .map_err(|error| Status::unavailable(error.to_string()))?;
        self.context
            .add_layers(&mut records)
            .await
            .map_err(blob_failure)?;
        let (workers, settings) = (
            live.unwrap_or(stage.workers),
            header.settings.unwrap_or_default(),
        );
        let script = Script {
            records,
            fleet: None,
            workers,
            asker,
            settings,
            plan,
            now: clock::now(),
        };
        let rehearsal =
            tokio::task::spawn_blocking(move || (laneway_core::rehearse(&script), drop(turn)).0)
                .await;
        let rehearsal =
            rehearsal.map_err(|error| Status::failed_precondition(error.to_string()))?;
        rehearsal
            .map(Response::new)
            .map_err(Status::failed_precondition)
    }

    async fn read_log(&self, request: Request<wire::LogRequest>) -> Reply<wire::LogText> {
        let asker = asker(&request, TokenRole::Viewer)?;
        lane_files::log(&self.context, asker, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn read_work(&self, request: Request<wire::WorkRequest>) -> Reply<Self::ReadWorkStream> {
        let asker = asker(&request, TokenRole::Admin)?;
        lane_files::work(&self.context, asker, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn read_diff(&self, request: Request<wire::DiffRequest>) -> Reply<wire::Diff> {
        let asker = asker(&request, TokenRole::Viewer)?;
        lane_files::diff(&self.context, asker, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn list_inbox(&self, request: Request<wire::InboxRequest>) -> Reply<wire::Inbox> {
        let asker = asker(&request, TokenRole::Viewer)?;
        self.inbox
            .list(&self.context, asker, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn delete(&self, request: Request<wire::DeleteRequest>) -> Reply<wire::Deleted> {
        let asker = asker(&request, TokenRole::Admin)?;
        check_key(&request.get_ref().key)?;
        // The leader sees to the blobs too, and tries again if it must. The caller waits until they are gone.
        if let Some(uid) = self.context.ask(asker, request.into_inner()).await? {
            self.context
                .blobs
                .delete_batch(&uid)
                .await
                .map_err(blob_failure)?;
        }
        Ok(Response::new(wire::Deleted {}))
    }

    async fn clear_cache(
        &self,
        request: Request<wire::ClearCacheRequest>,
    ) -> Reply<wire::CacheCleared> {
        require(&request, TokenRole::Admin)?;
        self.context
            .ask(Asker::default(), request.into_inner())
            .await?;
        self.context
            .cache
            .clear()
            .await
            .map(Response::new)
            .map_err(blob_failure)
    }

    async fn list_workers(&self, request: Request<wire::ListRequest>) -> Reply<wire::Workers> {
        self.ask(asker(&request, TokenRole::Viewer)?, requests::ListWorkers)
            .await
    }

    async fn list_queues(&self, request: Request<wire::QueuesRequest>) -> Reply<wire::Queues> {
        let asker = asker(&request, TokenRole::Viewer)?;
        self.ask(asker, request.into_inner()).await
    }

    async fn list_sandboxes(&self, request: Request<wire::ListRequest>) -> Reply<wire::Sandboxes> {
        let asker = asker(&request, TokenRole::Viewer)?;
        self.ask(
            asker,
            requests::ListSandboxes {
                from: Fence(request.get_ref().page),
            },
        )
        .await
    }

    async fn get_insights(&self, request: Request<wire::InsightRequest>) -> Reply<wire::Insights> {
        let asker = asker(&request, TokenRole::Viewer)?;
        let _turn = self.insights.acquire().await;
        crate::insights::answer(&self.context, asker, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn draw(&self, request: Request<wire::DrawRequest>) -> Reply<wire::Drawing> {
        let asker = asker(&request, TokenRole::Viewer)?;
        let _turn = self.drawings.acquire().await;
        crate::drawing::draw(&self.context, asker, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn measure_demand(&self, request: Request<wire::DemandRequest>) -> Reply<wire::Demand> {
        require(&request, TokenRole::Viewer)?;
        self.ask(Asker::default(), request.into_inner()).await
    }

    async fn list_leases(&self, request: Request<wire::ListRequest>) -> Reply<wire::Leases> {
        self.ask(
            asker(&request, TokenRole::Viewer)?,
            requests::ListLeases {
                from: Fence(request.get_ref().page),
            },
        )
        .await
    }

    async fn drain(&self, request: Request<wire::DrainRequest>) -> Reply<wire::WorkerView> {
        require(&request, TokenRole::Admin)?;
        self.ask(Asker::default(), request.into_inner()).await
    }

    async fn handover(
        &self,
        request: Request<wire::HandoverRequest>,
    ) -> Reply<wire::HandoverReply> {
        require(&request, TokenRole::Admin)?;
        self.context.leader().await?;
        let me = &self.context.me.address;
        if request.get_ref().from == *me {
            // The coordinator inside a `run` has no address, and could not serve a fleet.
            if !self
                .context
                .addresses()
                .iter()
                .any(|other| other != me && other.starts_with("http"))
            {
                return Err(Status::failed_precondition(
                    "there is no standby to hand over to; start another coordinator first",
                ));
            }
            let mut role = self.context.role.subscribe();
            self.context.handover.notify_waiters();
            _ = tokio::time::timeout(Duration::from_secs(1), role.changed()).await;
        }
        Ok(Response::new(wire::HandoverReply {}))
    }

    async fn backup(&self, request: Request<wire::BackupRequest>) -> Reply<Self::BackupStream> {
        require(&request, TokenRole::Admin)?;
        let (pieces, stream) = mpsc::channel(16);
        let context = self.context.clone();
        tokio::spawn(async move {
            if let Err(status) = crate::backup::send(&context, &pieces).await {
                _ = pieces.send(Err(status)).await;
            }
        });
        Ok(Response::new(stream.into()))
    }
}
