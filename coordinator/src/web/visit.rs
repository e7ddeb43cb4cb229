//! Who is visiting, and the way to the leader on their behalf.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::response::{Html, IntoResponse, Response};
use laneway_model::credentials::Role;
use laneway_runtime::client::{Address, Connection, Coordinators, Ops, Trust, is_transient};
use laneway_runtime::token::Secret;
use maud::Markup;
use tonic::{Code, Status};

use crate::context::{self, SharedContext};
use crate::rpc::{Caller, Gate, LocalDoor};

pub struct Web {
    pub context: Arc<SharedContext>,
    /// Connects to this coordinator's own services, with the token checked by `gate`.
    pub door: LocalDoor,
    pub gate: Gate,
    pub admin_token: Option<Secret>,
    pub trust: Trust,
    pub leaders_socket: Option<PathBuf>,
    pub narrate: fn(&str, &[u8]) -> Option<String>,
    pub leader: std::sync::Mutex<Option<Connection>>,
}

pub struct Visitor {
    pub web: Arc<Web>,
    pub caller: Caller,
    token: Secret,
}

pub struct Failure(Status);

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let message = format!("{}\n", self.0.message());
        let code = match self.0.code() {
            Code::Unauthenticated => {
                return (
                    StatusCode::UNAUTHORIZED,
                    [(WWW_AUTHENTICATE, "Bearer")],
                    message,
                )
                    .into_response();
            }
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::FailedPrecondition | Code::ResourceExhausted => StatusCode::CONFLICT,
            _ if is_transient(&self.0) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (code, message).into_response()
    }
}

impl FromRequestParts<Arc<Web>> for Visitor {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, web: &Arc<Web>) -> Result<Self, Failure> {
        let offered = parts
            .headers
            .get(AUTHORIZATION)
            .and_then(|header| header.to_str().ok()?.strip_prefix("Bearer "));
        let offered = offered.ok_or_else(|| {
            Status::unauthenticated("This needs a token, sent as `Authorization: Bearer TOKEN`.")
        })?;
        match web.gate.whose(offered.as_bytes()) {
            Some(caller @ (Caller::Token(Role::Admin | Role::Viewer) | Caller::Owner(_))) => {
                Ok(Self {
                    web: web.clone(),
                    caller,
                    token: Secret::new(offered),
                })
            }
            Some(_) => Err(Status::unauthenticated(
                "That is a worker's token. Use the admin's, the viewer's or an owner's.",
            )
            .into()),
            None => {
                Err(Status::unauthenticated("The coordinator does not know that token.").into())
            }
        }
    }
}

impl Visitor {
    /// For a call that the coordinator makes on its own behalf.
    pub fn the_coordinator(web: Arc<Web>) -> Result<Self, Status> {
        let token = web
            .admin_token
            .clone()
            .ok_or_else(|| Status::unavailable("This coordinator has no admin token."))?;
        Ok(Self {
            token,
            caller: Caller::Token(Role::Admin),
            web,
        })
    }

    pub fn may_change(&self) -> bool {
        matches!(self.caller, Caller::Token(Role::Admin) | Caller::Owner(_))
    }

    pub async fn call<T, F>(&self, call: impl FnOnce(Ops) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<tonic::Response<T>, Status>>,
    {
        let leader = || self.web.leader.lock().expect("no holder panics");
        let known = leader().clone();
        // The Unix socket asks for no token, so it would not limit an owner to what they own.
        let is_usable = |it: &Connection| !matches!((&self.caller, &it.address), (Caller::Owner(_), Address::Unix(path)) if path != &PathBuf::new());
        let connection = match known.filter(is_usable) {
            Some(known) => known,
            None => self.find_leader().await?,
        };
        let answer = call(connection.with_token(&self.token).ops()).await;
        *leader() = (!answer.as_ref().is_err_and(is_transient)).then_some(connection);
        answer.map(tonic::Response::into_inner)
    }

    async fn find_leader(&self) -> Result<Connection, Status> {
        let Web {
            context,
            door,
            trust,
            leaders_socket,
            ..
        } = &*self.web;
        let stands_by = matches!(*context.role.borrow(), context::Role::Standby(_));
        if !stands_by {
            return Connection::over(door.pipe())
                .await
                .map_err(|error| Status::unavailable(error.to_string()));
        }
        let socket = leaders_socket
            .clone()
            .filter(|_| !matches!(self.caller, Caller::Owner(_)))
            .map(Address::Unix);
        let addresses = context
            .addresses()
            .into_iter()
            .filter_map(|url| Address::parse(&url, trust).ok())
            .chain(socket)
            .collect();
        let found = Coordinators::new(addresses, trust.clone(), Some(&self.token))
            .find_leader(Duration::from_secs(2))
            .await;
        found.map_err(|cause| Status::unavailable(cause.to_string()))
    }

    /// Sends a page, along with the visitor's identity and the other dashboards that the page can
    /// use if this coordinator dies.
    pub fn page(&self, markup: Markup) -> Result<Response, Failure> {
        let others = self
            .web
            .context
            .store
            .candidates()
            .into_iter()
            .map(|candidate| candidate.dashboard);
        let others: Vec<_> = others
            .filter(|url| !url.is_empty() && *url != self.web.context.me.dashboard)
            .collect();
        let who = match &self.caller {
            Caller::Owner(name) => name,
            Caller::Token(role) => role.word(),
            Caller::Local | Caller::Sandbox(_) => "",
        };
        Ok((
            [
                ("laneway-dashboards", &*others.join(" ")),
                ("laneway-role", who),
            ],
            Html(markup.into_string()),
        )
            .into_response())
    }
}
