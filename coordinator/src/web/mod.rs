//! The dashboard, `/metrics` and the health checks.
//!
//! Pages are made here, from the same calls that any client makes, with the visitor's own token.
//! The browser sends that in a header and never as a cookie, so no other site can make it do
//! anything.

mod act;
mod batch;
mod change;
mod fleet;
mod hook;
mod inbox;
mod insights;
mod lane;
mod lane_list;
mod listen;
mod log;
mod parts;
pub mod pictures;
mod queues;
mod visit;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::extract::State;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use laneway_core::requests::TakeCensus;
use laneway_runtime::client::Trust;
use tonic::Status;
use visit::{Failure, Visitor, Web};

use crate::context::{Role, SharedContext};
use crate::rpc::{Caller, Gate, LocalDoor, Tokens};
use laneway_core::Asker;

/// Images may come from anywhere, because fetching one is how a page finds another coordinator that
/// is up.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src *; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const STYLE: &str = concat!(
    include_str!("assets/app.css"),
    include_str!("assets/pictures.css")
);
const ASSETS: [(&str, &str, &str); 7] = [
    (
        "/session.js",
        "text/javascript; charset=utf-8",
        include_str!("assets/session.js"),
    ),
    (
        "/arrows.js",
        "text/javascript; charset=utf-8",
        include_str!("assets/arrows.js"),
    ),
    (
        "/",
        "text/html; charset=utf-8",
        include_str!("assets/index.html"),
    ),
    ("/app.css", "text/css; charset=utf-8", STYLE),
    (
        "/app.js",
        "text/javascript; charset=utf-8",
        include_str!("assets/app.js"),
    ),
    (
        "/morph.js",
        "text/javascript; charset=utf-8",
        include_str!("assets/morph.js"),
    ),
    (
        "/icon.svg",
        "image/svg+xml",
        include_str!("assets/icon.svg"),
    ),
];

pub struct Dashboard {
    pub socket: tokio::net::TcpListener,
    /// A certificate chain and its key, as PEM.
    pub tls: Option<(Vec<u8>, Vec<u8>)>,
    pub tokens: Tokens,
    /// A standby reaches its leader with these trust settings. On an embedded store, it uses
    /// `leaders_socket`.
    pub trust: Trust,
    pub leaders_socket: Option<PathBuf>,
    /// Turns lines of an agent's stream into an account of what it did.
    pub narrate: fn(agent: &str, lines: &[u8]) -> Option<String>,
}

pub(crate) fn serve(
    dashboard: Dashboard,
    context: Arc<SharedContext>,
    (door, gate): (LocalDoor, Gate),
) -> Result<impl Future<Output = ()> + use<>> {
    let Dashboard {
        socket,
        tls,
        trust,
        leaders_socket,
        narrate,
        tokens,
    } = dashboard;
    let web = Arc::new(Web {
        context: context.clone(),
        door,
        gate,
        trust,
        leaders_socket,
        narrate,
        admin_token: tokens.admin(),
        leader: Default::default(),
    });
    let assets = ASSETS
        .into_iter()
        .fold(Router::new(), |router, (path, kind, text)| {
            router.route(path, get(([(CONTENT_TYPE, kind)], text)))
        });
    let router = assets
        .route("/view/inbox", get(inbox::page))
        .route("/view/diff", get(change::diff))
        .route("/view/fleet", get(fleet::page))
        .route("/view/batch", get(batch::page))
        .route("/view/pictures", get(batch::pictures))
        .route("/view/lane", get(lane::page))
        .route("/view/log", get(log::piece))
        .route("/view/insights", get(insights::page))
        .route("/act", post(act::act))
        .route("/webhook", post(hook::take))
        .route("/metrics", get(metrics))
        .with_state(web)
        .merge(health(context))
        .layer(axum::middleware::map_response(guarded));
    listen::serve(socket, tls, router)
}

async fn guarded(mut response: Response) -> Response {
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Serves the health checks. A standby counts as ready, since it passes callers on to the leader.
pub(crate) fn health(context: Arc<SharedContext>) -> Router {
    let ready = async |State(context): State<Arc<SharedContext>>| match &*context.role.borrow() {
        Role::Leading(_) => (StatusCode::OK, "leading\n"),
        Role::Standby(trouble) if trouble.is_empty() && !context.store.candidates().is_empty() => {
            (StatusCode::OK, "standing by\n")
        }
        Role::Standby(_) => (
            StatusCode::SERVICE_UNAVAILABLE,
            "out of touch with the store\n",
        ),
        Role::Loading => (StatusCode::SERVICE_UNAVAILABLE, "loading the store\n"),
    };
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .with_state(context)
}

async fn metrics(Visitor { web, caller, .. }: Visitor) -> Result<Response, Failure> {
    if let Caller::Owner(_) = caller {
        return Err(Status::permission_denied(
            "the metrics are of the whole fleet, and need the viewer token",
        )
        .into());
    }
    let census = web
        .context
        .ask(Asker::default(), TakeCensus)
        .await
        .ok()
        .map(Box::new);
    let text = web
        .context
        .metrics
        .as_ref()
        .map(|metrics| metrics.text(census))
        .unwrap_or_default();
    Ok((
        [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        text,
    )
        .into_response())
}
