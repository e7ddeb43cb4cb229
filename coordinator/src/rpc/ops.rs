//! The service that clients call. Requests are checked here, and decided in the core.

use std::sync::Arc;
use std::time::Duration;

use laneway_proto as wire;
use laneway_proto::ops_server::Ops;
use laneway_shared::ids::{check_id, random_uid};
use laneway_shared::limits;
use laneway_shared::token::Role as TokenRole;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::auth::{Caller, require};
use crate::core::{self, Answer, Plan};
use crate::desk::{Desk, Role, blob_failure};
use crate::logs::LogId;

pub struct Service(pub Arc<Desk>);

type Reply<T> = Result<Response<T>, Status>;

/// Asks the core, which answers each kind of request with one kind of answer.
macro_rules! ask {
    ($service:expr, $request:expr, $answer:path) => {
        match $service.0.ask($request).await? {
            $answer(answer, ..) => Ok(Response::new(answer)),
            other => unreachable!("the core answered with {other:?}"),
        }
    };
}

fn check_key(key: &str) -> Result<(), Status> {
    let fits = key.len() <= limits::KEY_BYTES;
    fits.then_some(()).ok_or_else(|| Status::invalid_argument("the key is longer than the limit of 256 bytes"))
}

fn check_header(header: &wire::SubmitHeader, caller: Caller) -> Result<(), Status> {
    let settings = header.settings.clone().unwrap_or_default();
    check_id(&settings.name).map_err(|cause| Status::invalid_argument(format!("the batch's name {cause}")))?;
    if header.origin.len().max(settings.dir.len()) > 16 * 1024 {
        return Err(Status::invalid_argument("the batch's origin or folder is longer than the limit of 16 KiB"));
    }
    if !header.origin.is_empty() && caller != Caller::Local {
        return Err(Status::invalid_argument("only `laneway run` gives a batch an origin"));
    }
    check_key(&header.key)
}

#[tonic::async_trait]
impl Ops for Service {
    type BackupStream = ReceiverStream<Result<wire::BackupPiece, Status>>;

    async fn locate(&self, request: Request<wire::LocateRequest>) -> Reply<wire::LocateReply> {
        let known = request.into_inner().known;
        let mut role = self.0.role.subscribe();
        let has_news = self.0.addresses().iter().any(|address| !known.contains(address));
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
        Ok(Response::new(wire::LocateReply { leading, coordinators: self.0.addresses(), trouble }))
    }

    async fn submit(&self, request: Request<Streaming<wire::SubmitPiece>>) -> Reply<wire::Submitted> {
        let caller = require(&request, TokenRole::Admin)?;
        let mut pieces = request.into_inner();
        let (mut header, mut encoded, mut lanes) = (None, Vec::new(), 0);
        while let Some(piece) = pieces.message().await? {
            header = header.or(piece.header);
            lanes += piece.lanes.len();
            piece
                .lanes
                .iter()
                .try_for_each(|lane| Plan::append(&mut encoded, lane))
                .map_err(Status::invalid_argument)?;
        }
        let header = header.ok_or_else(|| Status::invalid_argument("the first piece has no header"))?;
        check_header(&header, caller)?;
        if header.lanes as usize != lanes {
            return Err(Status::invalid_argument(format!(
                "the header promises {} lanes, and {lanes} came",
                header.lanes
            )));
        }
        let plan = tokio::task::spawn_blocking(|| Plan::from_client(encoded)).await;
        let plan = plan.map_err(|error| Status::unavailable(error.to_string()))?.map_err(Status::invalid_argument)?;
        ask!(self, core::Request::Submit { header, plan: Arc::new(plan), uid: random_uid() }, Answer::Submitted)
    }

    async fn change(&self, request: Request<wire::ChangeRequest>) -> Reply<wire::Changed> {
        require(&request, TokenRole::Admin)?;
        check_key(&request.get_ref().key)?;
        ask!(self, core::Request::Change(request.into_inner()), Answer::Changed)
    }

    async fn list_batches(&self, request: Request<wire::ListRequest>) -> Reply<wire::Batches> {
        require(&request, TokenRole::Viewer)?;
        ask!(self, core::Request::Batches { page: request.get_ref().page }, Answer::Batches)
    }

    async fn list_lanes(&self, request: Request<wire::LanesRequest>) -> Reply<wire::Lanes> {
        require(&request, TokenRole::Viewer)?;
        ask!(self, core::Request::Lanes(request.into_inner()), Answer::Lanes)
    }

    async fn follow(&self, request: Request<wire::FollowRequest>) -> Reply<wire::Progress> {
        require(&request, TokenRole::Viewer)?;
        ask!(self, core::Request::Follow(request.into_inner()), Answer::Progress)
    }

    async fn read_log(&self, request: Request<wire::LogRequest>) -> Reply<wire::LogText> {
        require(&request, TokenRole::Viewer)?;
        let wire::LogRequest { batch, lane, attempt: number, offset, tail } = request.into_inner();
        if lane.is_empty() {
            return Err(Status::invalid_argument("name a lane"));
        }
        let answer = self.0.ask(core::Request::Lanes(wire::LanesRequest { batch, lane, ..Default::default() })).await?;
        let Answer::Lanes(mut page, uid) = answer else { unreachable!("the core answered with {answer:?}") };
        let mut lane = page.lanes.pop().unwrap_or_default();
        let latest_attempt = lane.attempts.last().map_or(0, |attempt| attempt.number);
        lane.attempts.retain(|attempt| number == 0 || attempt.number == number);
        let attempt = lane.attempts.pop();
        let has_more = |attempt: &&wire::Attempt| attempt.log_bytes.is_none_or(|bytes| bytes > offset);
        let (offset, data) = match attempt.as_ref().filter(has_more) {
            Some(attempt) => {
                let running = attempt.ending() == wire::Ending::None;
                self.0.logs.read(&LogId::new(&uid, attempt.fence), offset, tail, running).await.map_err(blob_failure)?
            }
            None => (offset, Default::default()),
        };
        let batch = page.batch.unwrap_or_default().batch;
        Ok(Response::new(wire::LogText { offset, data, attempt, state: lane.state, latest_attempt, batch }))
    }

    async fn list_workers(&self, request: Request<wire::ListRequest>) -> Reply<wire::Workers> {
        require(&request, TokenRole::Viewer)?;
        ask!(self, core::Request::Workers, Answer::Workers)
    }

    async fn list_leases(&self, request: Request<wire::ListRequest>) -> Reply<wire::Leases> {
        require(&request, TokenRole::Viewer)?;
        ask!(self, core::Request::Leases { page: request.get_ref().page }, Answer::Leases)
    }

    async fn drain(&self, request: Request<wire::DrainRequest>) -> Reply<wire::WorkerView> {
        require(&request, TokenRole::Admin)?;
        ask!(self, core::Request::Drain(request.into_inner()), Answer::Worker)
    }

    async fn handover(&self, request: Request<wire::HandoverRequest>) -> Reply<wire::HandoverReply> {
        require(&request, TokenRole::Admin)?;
        self.0.seat().await?;
        let me = &self.0.me.address;
        if request.get_ref().from == *me {
            // The coordinator inside a `run` has no address, and could not serve a fleet.
            if !self.0.addresses().iter().any(|other| other != me && other.starts_with("http")) {
                return Err(Status::failed_precondition(
                    "there is no standby to hand over to; start another coordinator first",
                ));
            }
            let mut role = self.0.role.subscribe();
            self.0.handover.notify_waiters();
            _ = tokio::time::timeout(Duration::from_secs(1), role.changed()).await;
        }
        Ok(Response::new(wire::HandoverReply {}))
    }

    async fn backup(&self, request: Request<wire::BackupRequest>) -> Reply<Self::BackupStream> {
        require(&request, TokenRole::Admin)?;
        let (pieces, stream) = mpsc::channel(16);
        let desk = self.0.clone();
        tokio::spawn(async move {
            if let Err(status) = crate::backup::send(&desk, &pieces).await {
                _ = pieces.send(Err(status)).await;
            }
        });
        Ok(Response::new(stream.into()))
    }
}
