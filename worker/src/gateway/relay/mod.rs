//! The metering relay: it lets a call to a model through only if its worst case fits the attempt's
//! reservation, adds the account's key, and books what the call really cost. Replies pass as they
//! come.

mod fields;
mod meter;
mod metered_call;
mod model_call;
mod premium;
pub mod protocol;
mod rejection;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_LENGTH, HeaderMap, HeaderValue, RETRY_AFTER};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode};
use laneway_model::ids::Fence;
use laneway_model::lease::Purpose;
use laneway_model::money::Usd;
use laneway_model::prices;
use laneway_model::text::{causes, clip};
use laneway_proto::{Price, Tokens};
use laneway_runtime::token::Secret;
use metered_call::{Bounds, MeteredCall};
use model_call::{History, ModelCall};
use premium::Premium;
use protocol::{Protocol, Terms};
use rejection::Rejection;
use tokio::sync::watch;

use super::{Response, failure, read_body};
use crate::agents::{BUDGET_MARKER, Class};
use crate::permits::{Permits, Queue};
use crate::spend_requests::{SetAside, SpendRequests};

const REQUEST_BYTES: usize = 64 << 20;
/// When money is short a call's output is halved, down to this.
const LEAST_OUTPUT: u64 = 4000;
/// Before more input than this is reserved on a guess, the vendor is asked to count it.
const GUESSED_INPUT: u64 = 150_000;
/// A lane that would sleep for longer gives its slot up.
const SLEEP: Duration = Duration::from_secs(15);
const TO_GIVE_UP: Duration = Duration::from_secs(5);
/// A longer wait for money stops the attempt's timeouts.
const BRIEF: Duration = Duration::from_millis(200);
/// These headers concern one connection, or the key. Without `accept-encoding` the reply stays
/// readable.
const NOT_PASSED: [&str; 13] = [
    "accept-encoding",
    "authorization",
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "te",
    "transfer-encoding",
    "upgrade",
    "x-api-key",
    "x-goog-api-key",
];

pub struct RelayConfig {
    pub fence: Fence,
    pub protocol: &'static dyn Protocol,
    /// The relay asks for it, where the agent has no way to.
    pub effort: Option<String>,
    pub url: String,
    pub key: Secret,
    /// A subscription's calls are counted, and never bounded or refused.
    pub subscription: bool,
    pub capped: bool,
    pub prices: BTreeMap<String, Price>,
    /// The attempt's span.
    pub span: tracing::Span,
}

#[derive(Clone, Debug)]
pub enum Refusal {
    Money(Usd),
    Unpriced(String),
}

#[derive(Clone, Default)]
pub struct RelayTotals {
    /// The number of calls, with those that were refused.
    pub calls: u32,
    pub tokens: Tokens,
    pub cost: Usd,
    /// The part of `cost` that is a worst case.
    pub presumed: Usd,
    /// The number of replies whose output has begun.
    pub responses: u32,
    /// The limit on the last call's output, if the call reached it.
    pub reached_output: Option<u64>,
    pub has_unpriced: bool,
    /// The highest premium that a reply has had.
    pub premium: Option<Premium>,
    /// After a first refusal every call is refused, since a refused sub-agent does not end its
    /// agent.
    pub refusal: Option<Refusal>,
    /// What the last call would have needed, if it was cut short or gave up for want of money.
    pub lacked: Option<Usd>,
    pub retry_after: Option<Duration>,
    /// The reply to the last call, unless it was a success.
    pub rejection: Option<Rejection>,
    /// How many calls in a row have been rejected, and when the last one was, unless another has begun since.
    rejections: u32,
    rejected_at: Option<Instant>,
}

impl RelayTotals {
    /// True if the agent's further calls would be in vain, or if it sleeps for long.
    pub fn is_halted(&self) -> bool {
        let is_lasting = |rejection: &Rejection| match rejection.class() {
            Some(Class::OutOfCredits | Class::BadCredential) => true,
            Some(_) => {
                self.rejections >= 3
                    || self.retry_after > Some(SLEEP)
                    || self.rejected_at.is_some_and(|at| at.elapsed() > SLEEP)
            }
            None => false,
        };
        self.refusal.is_some() || self.rejection.as_ref().is_some_and(is_lasting)
    }

    /// True if the agent has been told to wait for long, and has not ended on that by itself.
    pub fn is_asleep(&self) -> bool {
        self.retry_after > Some(SLEEP)
            && self.rejected_at.is_some_and(|at| at.elapsed() > TO_GIVE_UP)
    }

    fn note(&mut self, rejection: Option<Rejection>) {
        self.rejections = rejection.as_ref().map_or(0, |_| self.rejections + 1);
        self.rejected_at = rejection.as_ref().map(|_| Instant::now());
        self.rejection = rejection;
    }
}

pub struct Relay {
    config: RelayConfig,
    client: reqwest::Client,
    spend_requests: SpendRequests,
    permits: Arc<Permits>,
    totals: Mutex<RelayTotals>,
    history: Mutex<History>,
    in_flight: watch::Sender<u32>,
}

impl Relay {
    pub fn new(
        config: RelayConfig,
        client: reqwest::Client,
        spend_requests: SpendRequests,
        permits: Arc<Permits>,
    ) -> Arc<Self> {
        let in_flight = watch::Sender::new(0);
        Arc::new(Self {
            config,
            client,
            spend_requests,
            permits,
            totals: Mutex::default(),
            history: Mutex::default(),
            in_flight,
        })
    }

    pub fn totals(&self) -> MutexGuard<'_, RelayTotals> {
        self.totals.lock().expect("no holder panics")
    }

    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().expect("no holder panics")
    }

    /// Returns once no call is in flight.
    pub async fn until_idle(&self) {
        _ = self
            .in_flight
            .subscribe()
            .wait_for(|calls| *calls == 0)
            .await;
    }

    pub(super) async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response {
        let (head, body) = request.into_parts();
        if head.method != Method::POST {
            return failure(
                StatusCode::NOT_FOUND,
                "not_found_error",
                "Laneway's relay passes on only calls to a model",
            );
        }

        let Some(is_billed) = self.config.protocol.is_billed(path_of(&head)) else {
            return failure(
                StatusCode::NOT_FOUND,
                "not_found_error",
                "Laneway's relay passes on only calls to a model",
            );
        };

        let admitted = match read_body(body, REQUEST_BYTES).await {
            Ok(body) if is_billed => self.admit(&head, body).await,
            Ok(body) => Ok((vec![body], None)),
            Err(cause) => Err(invalid(&cause)),
        };

        match admitted {
            Ok((body, metered_call)) => self.forward(&head, body, metered_call).await,
            Err(refusal) => {
                self.totals().note(Some(Rejection::new(refusal.status())));
                self.noting_its_words(*refusal)
            }
        }
    }

    async fn admit(
        self: &Arc<Self>,
        head: &Parts,
        body: Bytes,
    ) -> Result<(Vec<Bytes>, Option<MeteredCall>), Box<Response>> {
        let config = &self.config;
        let call = ModelCall::parse(config.protocol, path_of(head), &body)
            .map_err(|cause| invalid(&cause))?;
        self.totals().calls += 1;
        self.totals().rejected_at = None;
        let price = prices::find(&config.prices, &call.model);
        if let Some(tool) = config.protocol.server_tool(&call)
            && config.capped
        {
            return Err(invalid(&format!(
                "the tool `{}` runs at the vendor, so a cap cannot bound it",
                clip(&tool, 60)
            )));
        }

        if let Some(field) = call.unbounded_field()
            && config.capped
        {
            return Err(invalid(&format!(
                "`{field}` has the vendor do work that a cap cannot bound"
            )));
        }

        let (Some(price), false) = (price, config.subscription) else {
            if config.capped {
                return Err(self.refuse(Refusal::Unpriced(clip(&call.model, 200).into())));
            }
            let aside = self.spend_requests.set_aside(config.fence, Usd::ZERO);
            let metered_call = MeteredCall::new(self, &call.model, price, aside, None, Vec::new());
            return Ok((vec![body.clone()], Some(metered_call)));
        };

        let most = u64::from(if price.max_output == 0 {
            prices::MAX_OUTPUT
        } else {
            price.max_output
        });
        let full = config
            .protocol
            .asked_output(&call)
            .map_or(most, |asked| asked.min(most));
        let (known, guessed) = call.most_input(&self.history());
        let counted = if guessed > GUESSED_INPUT && config.capped {
            self.count(head, &call).await
        } else {
            None
        };
        let input = counted
            .unwrap_or(u64::MAX)
            .min(known.saturating_add(guessed));
        let hourly = memchr::memmem::find(&body, b"\"1h\"").is_some();
        let premium = self
            .totals()
            .premium
            .unwrap_or_else(|| config.protocol.premium(&config.url, None));
        let worst = |output| premium.on(prices::worst(&price, input, output, hourly));

        let (aside, output) = self.reserve(full, worst).await?;
        let bounds = Bounds {
            output,
            worst: worst(output),
            unshortened: (output < full).then(|| worst(full)),
        };
        Ok((
            call.body(
                Terms {
                    url: &config.url,
                    output,
                    effort: config.effort.as_deref(),
                },
                config.capped,
            ),
            Some(MeteredCall::new(
                self,
                &call.model,
                Some(price),
                aside,
                Some(bounds),
                call.hashes(),
            )),
        ))
    }

    /// Has the vendor count a call's input. The count is free, and may be a little off, so a margin
    /// is added.
    async fn count(&self, head: &Parts, call: &ModelCall<'_>) -> Option<u64> {
        let request = self.request(head, self.config.protocol.counter()?, call.to_count())?;
        let reply = request
            .timeout(Duration::from_secs(30))
            .send()
            .await
            .ok()?
            .error_for_status()
            .ok()?;
        let counted = serde_json::from_slice::<serde_json::Value>(&reply.bytes().await.ok()?)
            .ok()?["input_tokens"]
            .as_u64()?;
        Some(
            counted
                .saturating_add(counted / 10)
                .saturating_add(2 * model_call::FRAMING),
        )
    }

    /// Builds the request to the vendor. Returns `None` if the key cannot be a header.
    fn request(
        &self,
        head: &Parts,
        path: &str,
        body: Vec<Bytes>,
    ) -> Option<reqwest::RequestBuilder> {
        let RelayConfig {
            protocol,
            url,
            key,
            subscription,
            ..
        } = &self.config;
        let (name, value) = protocol.credential(key.expose().trim(), *subscription);
        let mut value = HeaderValue::try_from(value).ok()?;
        value.set_sensitive(true);
        let query = head
            .uri
            .query()
            .map(|query| format!("?{query}"))
            .unwrap_or_default();
        let url = [&protocol.base(url), path, &query].concat();
        let length = body.iter().map(Bytes::len).sum::<usize>();
        let frames = body
            .into_iter()
            .map(|piece| Ok::<_, Infallible>(Frame::data(piece)));

        let body = reqwest::Body::wrap(StreamBody::new(futures_util::stream::iter(frames)));
        Some(
            self.client
                .post(url)
                .headers(passed(&head.headers))
                .header(name, value)
                .header(CONTENT_LENGTH, length)
                .body(body),
        )
    }

    /// Sets money aside for a call, and returns the most output that there is money for.
    async fn reserve(
        &self,
        mut output: u64,
        worst: impl Fn(u64) -> Usd,
    ) -> Result<(SetAside, u64), Box<Response>> {
        loop {
            let earlier = self.totals().refusal.clone();
            if let Some(refusal) = earlier {
                return Err(self.refuse(refusal));
            }
            self.totals().lacked = None;
            let had_others = *self.in_flight.borrow() > 0;
            let mut ask = std::pin::pin!(self.spend_requests.spend(
                self.config.fence,
                worst(output),
                Purpose::Call
            ));
            let answer = match tokio::time::timeout(BRIEF, &mut ask).await {
                Ok(answer) => answer,
                Err(_) => {
                    self.totals().lacked = Some(worst(output));
                    self.permits.queue(Queue::Budget, ask).await
                }
            };
            match answer {
                Ok(Some(aside)) => return Ok((aside, output)),
                // The calls in flight will most likely cost less than is set aside for them.
                _ if had_others || *self.in_flight.borrow() > 0 => self.until_idle().await,
                _ if output / 2 >= LEAST_OUTPUT => output /= 2,
                Ok(None) | Err(_) => return Err(self.refuse(Refusal::Money(worst(output)))),
            }
        }
    }

    fn refuse(&self, refusal: Refusal) -> Box<Response> {
        let words = match self.totals().refusal.get_or_insert(refusal) {
            Refusal::Money(_) => BUDGET_MARKER.into(),
            Refusal::Unpriced(model) => format!("{BUDGET_MARKER}: {}", prices::unknown(model)),
        };
        let mut response = failure(self.config.protocol.refusal(), "lane_budget", &words);
        response
            .headers_mut()
            .insert("x-should-retry", HeaderValue::from_static("false"));
        response.into()
    }

    async fn forward(
        self: &Arc<Self>,
        head: &Parts,
        body: Vec<Bytes>,
        mut metered_call: Option<MeteredCall>,
    ) -> Response {
        let Some(request) = self.request(head, path_of(head), body) else {
            return failure(
                StatusCode::UNAUTHORIZED,
                "authentication_error",
                "the account's key is not one line of text",
            );
        };

        if let Some(metered_call) = &mut metered_call {
            metered_call.may_cost = true;
        }
        let reply = match request.send().await {
            Ok(reply) => reply,
            Err(error) => {
                if let Some(metered_call) = &mut metered_call {
                    metered_call.may_cost = !error.is_connect() && !error.is_builder();
                }
                let cause = format!("Laneway's relay cannot reach the API: {}", causes(&error));
                self.totals().note(Some(Rejection::saying(&cause)));
                // Agents take this status for a passing fault.
                return failure(StatusCode::INTERNAL_SERVER_ERROR, "api_error", &cause);
            }
        };

        let status = reply.status();
        let headers = passed(reply.headers());
        if let Some(metered_call) = &metered_call {
            metered_call.answered(status);
        }

        let wait = headers
            .get(RETRY_AFTER)
            .and_then(|seconds| seconds.to_str().ok()?.parse::<u32>().ok());
        self.totals().retry_after = wait.map(|seconds| Duration::from_secs(seconds.into()));
        // A proxy on the way may give up on a call that the vendor goes on with.
        if let Some(metered_call) = &mut metered_call {
            metered_call.may_cost = status.is_success() || status == StatusCode::GATEWAY_TIMEOUT;
        }

        let is_a_call = metered_call.is_some();
        if !status.is_success() {
            // Dropping the call books it now, since an error has no usage to wait for.
            metered_call = None;
        }

        let body = metered_call::metered(reply, metered_call);
        if is_a_call {
            self.totals()
                .note((!status.is_success()).then(|| Rejection::new(status)));
        }

        let mut response = Response::new(body);
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        if is_a_call && !status.is_success() {
            self.noting_its_words(response)
        } else {
            response
        }
    }

    fn noting_its_words(self: &Arc<Self>, rejected: Response) -> Response {
        let relay = self.clone();
        let read = move |frame: Frame<Bytes>| {
            if let Some(data) = frame.data_ref()
                && let Some(rejection) = &mut relay.totals().rejection
            {
                rejection.read(data);
            }
            frame
        };
        rejected.map(|body| body.map_frame(read).boxed_unsync())
    }
}

/// The path below the version.
fn path_of(head: &Parts) -> &str {
    let path = head.uri.path();
    path.strip_prefix("/v1beta")
        .or(path.strip_prefix("/v1"))
        .unwrap_or("")
}

fn passed(headers: &HeaderMap) -> HeaderMap {
    let kept = headers
        .iter()
        .filter(|(name, _)| !NOT_PASSED.contains(&name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

fn invalid(cause: &str) -> Box<Response> {
    failure(StatusCode::BAD_REQUEST, "invalid_request_error", cause).into()
}
