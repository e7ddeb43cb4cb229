//! An HTTP proxy that lets one lane reach only the hosts that it lists. It goes through the worker's own
//! proxy, if that has one.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Method, Request, StatusCode, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use laneway_model::limits::REFUSED_HOSTS;
use laneway_model::network::HostRule;
use laneway_model::text::clip;
use tokio::net::UnixStream;
use tokio::task::JoinSet;
use tower_service::Service;

type Response = hyper::Response<Either<Incoming, Full<Bytes>>>;
/// What goes on for a connection after its request is answered.
type Transfers = Mutex<JoinSet<()>>;

pub struct Proxy {
    rules: Vec<HostRule>,
    upstream: Matcher,
    connector: HttpConnector,
    refused: Mutex<Vec<String>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

fn say(status: StatusCode, text: String) -> Response {
    let mut response = Response::new(Either::Right(text.into()));
    *response.status_mut() = status;
    response
}

impl Proxy {
    pub fn new(rules: Vec<HostRule>) -> Self {
        let mut connector = HttpConnector::new();
        connector.enforce_http(false);
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(Duration::from_secs(30)));

        Self {
            rules,
            upstream: Matcher::from_env(),
            connector,
            refused: Mutex::default(),
        }
    }

    pub fn refused(&self) -> Vec<String> {
        locked(&self.refused).clone()
    }

    pub async fn serve(self: Arc<Self>, stream: UnixStream) {
        let transfers = Transfers::default();
        let service = hyper::service::service_fn(|request| self.answer(request, &transfers));
        let connection = hyper::server::conn::http1::Builder::new()
            .serve_connection(TokioIo::new(stream), service);
        _ = connection.with_upgrades().await;

        let transfers = std::mem::take(&mut *locked(&transfers));
        transfers.join_all().await;
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        transfers: &Transfers,
    ) -> Result<Response, Infallible> {
        let is_a_tunnel = request.method() == Method::CONNECT;
        let uri = request.uri();
        let Some(host) = uri
            .host()
            .filter(|_| is_a_tunnel || uri.scheme_str() == Some("http"))
        else {
            return Ok(say(
                StatusCode::BAD_REQUEST,
                "laneway: this proxy takes CONNECT, or an http URL\n".into(),
            ));
        };
        let port = uri.port_u16().unwrap_or(if is_a_tunnel { 443 } else { 80 });
        let place = format!("{host}:{port}");

        if !self.rules.iter().any(|rule| rule.allows(host, port)) {
            self.note_refusal(&clip(&place, 260));
            return Ok(say(
                StatusCode::FORBIDDEN,
                format!("laneway: {place} is not in this lane's `network`\n"),
            ));
        }

        while locked(transfers).try_join_next().is_some() {}
        let answer = if is_a_tunnel {
            self.tunnel(request, &place, transfers).await
        } else {
            self.pass_on(request, &place, transfers).await
        };
        Ok(answer.unwrap_or_else(|error| {
            say(
                StatusCode::BAD_GATEWAY,
                format!("laneway: cannot reach {place}: {error:#}\n"),
            )
        }))
    }

    fn note_refusal(&self, place: &str) {
        let mut refused = locked(&self.refused);
        if refused.len() < REFUSED_HOSTS && refused.iter().all(|known| known != place) {
            refused.push(place.into());
        }
    }

    async fn tunnel(
        &self,
        request: Request<Incoming>,
        place: &str,
        transfers: &Transfers,
    ) -> Result<Response> {
        let target: Uri = format!("https://{place}").parse()?;
        let mut connector = self.connector.clone();
        let outer = match self.upstream.intercept(&target) {
            Some(upstream) => {
                let tunnel = Tunnel::new(upstream.uri().clone(), connector);
                let mut tunnel = upstream
                    .basic_auth()
                    .cloned()
                    .into_iter()
                    .fold(tunnel, Tunnel::with_auth);
                tunnel.call(target).await?
            }
            None => connector.call(target).await?,
        };

        locked(transfers).spawn(async move {
            if let Ok(inner) = hyper::upgrade::on(request).await {
                _ = tokio::io::copy_bidirectional(
                    &mut TokioIo::new(inner),
                    &mut outer.into_inner(),
                )
                .await;
            }
        });
        Ok(say(StatusCode::OK, String::new()))
    }

    /// Each request has a connection of its own, so that the next cannot name another host on it.
    async fn pass_on(
        &self,
        mut request: Request<Incoming>,
        place: &str,
        transfers: &Transfers,
    ) -> Result<Response> {
        let place = place.strip_suffix(":80").unwrap_or(place);
        let target: Uri = format!("http://{place}").parse()?;
        request
            .headers_mut()
            .insert(HOST, HeaderValue::from_str(place)?);
        request
            .headers_mut()
            .insert(CONNECTION, HeaderValue::from_static("close"));
        request.headers_mut().remove(PROXY_AUTHORIZATION);

        let path = request
            .uri()
            .path_and_query()
            .map_or("/", |path| path.as_str());
        let (next, uri) = match self.upstream.intercept(&target) {
            Some(upstream) => {
                let uri = format!("http://{place}{path}");
                let login = upstream
                    .basic_auth()
                    .map(|login| (PROXY_AUTHORIZATION, login.clone()));
                request.headers_mut().extend(login);
                (upstream.uri().clone(), uri)
            }
            None => (target, path.to_owned()),
        };
        *request.uri_mut() = uri.parse()?;

        let outer = self.connector.clone().call(next).await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(outer).await?;
        locked(transfers).spawn(async move { _ = connection.await });
        let response = sender
            .send_request(request)
            .await
            .context("it gave no answer")?;
        Ok(response.map(Either::Left))
    }
}
