//! The worker's HTTP server on loopback. It lets lanes use what they must not hold: a vendor's key,
//! and a database's URL. Each token opens one service, for one attempt.

mod broker;
mod relay;

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};
pub use broker::{Broker, DATABASE_TOKEN, DATABASE_URL, ask};
use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use laneway_runtime::system::random_uid;
pub use relay::{Refusal, Relay, RelayConfig, RelayTotals, protocol};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::OnceCell;

type Response = hyper::Response<UnsyncBoxBody<Bytes, reqwest::Error>>;

#[derive(Clone)]
pub enum Service {
    Relay(Arc<Relay>),
    Broker(Arc<Broker>),
}

/// The gateway listens only once a lane needs it.
#[derive(Default)]
pub struct Gateway {
    address: OnceCell<SocketAddr>,
    client: OnceCell<reqwest::Client>,
    services: Mutex<HashMap<String, Service>>,
}

/// An attempt's way to one service. The token is good until this is dropped.
pub struct GatewayAccess {
    gateway: Arc<Gateway>,
    pub url: String,
    pub port: u16,
    pub token: String,
}

impl Drop for GatewayAccess {
    fn drop(&mut self) {
        self.gateway.services().remove(&self.token);
    }
}

impl Gateway {
    fn services(&self) -> MutexGuard<'_, HashMap<String, Service>> {
        self.services.lock().expect("no holder panics")
    }

    pub async fn open(self: &Arc<Self>, service: Service) -> Result<GatewayAccess> {
        let address = self
            .address
            .get_or_try_init(|| self.clone().listen())
            .await
            .context("cannot listen on loopback")?;
        let token = format!("laneway-{}", random_uid());
        self.services().insert(token.clone(), service);
        Ok(GatewayAccess {
            gateway: self.clone(),
            url: format!("http://{address}"),
            port: address.port(),
            token,
        })
    }

    /// Returns the client for calls to vendors. It follows no redirect, which would take the key
    /// along.
    pub async fn client(&self) -> Result<reqwest::Client> {
        self.client
            .get_or_try_init(async || laneway_runtime::http::client(|usual| usual))
            .await
            .cloned()
    }

    async fn listen(self: Arc<Self>) -> std::io::Result<SocketAddr> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        tokio::spawn(async move {
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    // The process is most likely out of file descriptors, so pause.
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                };
                _ = stream.set_nodelay(true);
                let gateway = self.clone();
                let service =
                    hyper::service::service_fn(move |request| gateway.clone().answer(request));
                tokio::spawn(
                    http1::Builder::new()
                        .max_buf_size(1 << 16)
                        .serve_connection(TokioIo::new(stream), service),
                );
            }
        });
        Ok(address)
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response, Infallible> {
        let offered = [AUTHORIZATION.as_str(), "x-api-key", "x-goog-api-key"]
            .map(|name| request.headers().get(name)?.to_str().ok());
        let service = offered.into_iter().flatten().find_map(|token| {
            self.services()
                .get(token.trim_start_matches("Bearer "))
                .cloned()
        });
        Ok(match service {
            Some(Service::Relay(relay)) => relay.answer(request).await,
            Some(Service::Broker(broker)) => broker.answer(request).await,
            None => failure(
                StatusCode::UNAUTHORIZED,
                "authentication_error",
                "this token is unknown, or its attempt has ended",
            ),
        })
    }
}

fn reply(status: StatusCode, body: Option<Value>) -> Response {
    let body = Full::from(body.map(|body| body.to_string()).unwrap_or_default());
    let mut response = Response::new(body.map_err(|never| match never {}).boxed_unsync());
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    *response.status_mut() = status;
    response
}

/// Makes an error reply in a form that the clients of all vendors read.
fn failure(status: StatusCode, kind: &str, message: &str) -> Response {
    reply(
        status,
        Some(json!({ "type": "error", "error": { "type": kind, "message": message } })),
    )
}

async fn read_body(body: Incoming, limit: usize) -> Result<Bytes, String> {
    let mut bytes = Vec::with_capacity((body.size_hint().lower() as usize).min(limit));
    let mut body = Limited::new(body, limit);
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| {
            format!(
                "the request was cut short, or is above the limit of {} MiB",
                limit >> 20
            )
        })?;
        bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
    }
    Ok(bytes.into())
}
