//! GitHub's REST API, with its paging and rate limits. Replies stay JSON, since each caller needs only a few fields.

use std::time::Duration;

use anyhow::{Result, ensure};
use laneway_runtime::clock;
use reqwest::header::HeaderMap;
pub use reqwest::{Method, StatusCode};
use serde_json::Value;

use laneway_model::text::clip;
use laneway_model::time::Wall;
use laneway_runtime::token::Secret;

/// The default secret, and the variable that stands in for it.
pub const TOKEN_VARIABLES: [&str; 2] = ["GH_TOKEN", "GITHUB_TOKEN"];
/// Of one read, while the server fails or cannot be reached. The pause doubles from a quarter of a second.
const TRIES: u32 = 5;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it answered {}: {message}", status.as_u16())]
    Refused { status: StatusCode, message: String },
    #[error("its rate limit is used up for {}", laneway_model::units::show_duration(*.0))]
    RateLimited(Duration),
    /// A change may have been made all the same.
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    pub fn status(&self) -> Option<u16> {
        if let Self::Refused { status, .. } = self { Some(status.as_u16()) } else { None }
    }
}

pub struct GitHub {
    transport: transport::Transport,
    /// The longest rate limit that is waited out, and what hears of each.
    patience: Duration,
    on_wait: fn(Duration),
}

impl GitHub {
    pub fn new(api_url: &str, token: Option<&Secret>, patience: Duration, on_wait: fn(Duration)) -> Result<Self> {
        let token = token.map(|token| token.expose().trim());
        ensure!(token.is_none_or(|token| token.bytes().all(|b| b.is_ascii_graphic())), "the token is not one word");
        Ok(Self { transport: transport::Transport::new(api_url, token)?, patience, on_wait })
    }

    pub async fn get(&self, path: &str) -> Result<Value, Error> {
        Ok(self.call(Method::GET, path, None).await?.0)
    }

    /// It is not sent again after an outage, which may have struck when the change was already made.
    pub async fn change(&self, method: Method, path: &str, body: Value) -> Result<Value, Error> {
        Ok(self.call(method, path, Some(body)).await?.0)
    }

    /// The items of every page. Some lists come under a `key`.
    pub async fn list(&self, path: &str, query: &[(&str, &str)], key: Option<&str>) -> Result<Vec<Value>, Error> {
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(query)
            .append_pair("per_page", "100")
            .finish();
        let (mut next, mut items) = (Some(format!("{path}?{query}")), Vec::new());
        while let Some(path) = next {
            let (mut page, headers) = self.call(Method::GET, &path, None).await?;
            match key.and_then(|key| page.get_mut(key)).map(Value::take).unwrap_or(page) {
                Value::Array(page) => items.extend(page),
                _ => return Err(Error::Unavailable(format!("its answer to {path} is no list"))),
            }
            next = next_page(&headers).filter(|next| *next != path);
        }
        Ok(items)
    }

    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<(Value, HeaderMap), Error> {
        for tried in 1.. {
            let reply = self.transport.send(method.clone(), path, body.as_ref()).await;
            let pause =
                match reply.map_err(|error| Error::Unavailable(laneway_model::text::causes(&*error))).and_then(read) {
                    Err(Error::RateLimited(wait)) if wait <= self.patience && tried < 2 * TRIES => {
                        (self.on_wait)(wait);
                        wait
                    }
                    Err(Error::Unavailable(_)) if method == Method::GET && tried < TRIES => {
                        Duration::from_millis(125 << tried)
                    }
                    answer => return answer,
                };
            tokio::time::sleep(pause).await;
        }
        unreachable!("the tries are bounded")
    }
}

fn read((status, headers, text): (StatusCode, HeaderMap, String)) -> Result<(Value, HeaderMap), Error> {
    let body = serde_json::from_str::<Value>(&text);
    if status.is_success() {
        return body.map(|body| (body, headers)).map_err(|_| Error::Unavailable("its answer is not JSON".into()));
    }
    let body = body.unwrap_or_default();
    let causes = body["errors"].as_array().into_iter().flatten().map(|error| error.get("message").unwrap_or(error));
    let words: Vec<&str> = [&body["message"]].into_iter().chain(causes).filter_map(Value::as_str).collect();
    let message = if words.is_empty() { status.canonical_reason().unwrap_or("").into() } else { words.join(": ") };
    let number = |name| headers.get(name)?.to_str().ok()?.trim().parse::<u32>().ok().map(u64::from);
    let reset = || Some(Wall(number("x-ratelimit-reset")? as i64 * 1_000_000) - clock::wall() + Duration::from_secs(1));
    let wait = (number("retry-after").map(Duration::from_secs))
        .or_else(|| reset().filter(|_| number("x-ratelimit-remaining") == Some(0)))
        // GitHub asks for a minute when a secondary limit names no time.
        .or_else(|| (status == 429 || message.contains("rate limit")).then_some(Duration::from_secs(60)));
    Err(match wait {
        Some(wait) if status == 403 || status == 429 => Error::RateLimited(wait),
        _ if status.is_server_error() => Error::Unavailable(format!("it answered {status}")),
        _ => Error::Refused { status, message: clip(&message, 500).into_owned() },
    })
}

/// Only the link's path is followed, so that the token goes to no other host.
fn next_page(headers: &HeaderMap) -> Option<String> {
    let mut links = headers.get("link")?.to_str().ok()?.split('<').filter_map(|link| link.split_once('>'));
    let url = url::Url::parse(links.find(|(_, relation)| relation.contains(r#"rel="next""#))?.0).ok()?;
    Some(url[url::Position::BeforePath..url::Position::AfterQuery].into())
}

#[cfg(feature = "github")]
mod transport {
    use super::{Duration, HeaderMap, Method, Result, StatusCode, Value};

    pub struct Transport(octocrab::Octocrab);

    impl Transport {
        pub fn new(api_url: &str, token: Option<&str>) -> Result<Self> {
            // A repository that was renamed answers with a redirect.
            let client = laneway_runtime::http::client(|usual| {
                usual.redirect(Default::default()).timeout(Duration::from_secs(60))
            })?;
            let builder = octocrab::OctocrabBuilder::new().base_uri(api_url)?;
            let builder = token.into_iter().fold(builder, |builder, token| builder.personal_token(token));
            Ok(Self(builder.build_with_reqwest(client)?))
        }

        pub async fn send(
            &self,
            method: Method,
            path: &str,
            body: Option<&Value>,
        ) -> Result<(StatusCode, HeaderMap, String)> {
            // Its own messages carry a backtrace.
            let cause = |error: octocrab::Error| {
                let last = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
                anyhow::anyhow!("it cannot be reached: {}", last.map(ToString::to_string).unwrap_or_default())
            };
            let request = tonic::codegen::http::Request::builder().method(method).uri(path);
            let request = self.0.build_request(request.header("accept", "application/vnd.github+json"), body);
            let response = self.0.execute(request.map_err(cause)?).await.map_err(cause)?;
            let (status, headers) = (response.status(), response.headers().clone());
            Ok((status, headers, self.0.body_to_string(response).await.map_err(cause)?))
        }
    }
}

#[cfg(not(feature = "github"))]
mod transport {
    use super::{HeaderMap, Method, Result, StatusCode, Value};

    pub enum Transport {}

    impl Transport {
        pub fn new(_: &str, _: Option<&str>) -> Result<Self> {
            anyhow::bail!("this binary was built without the feature `github`")
        }

        pub async fn send(&self, _: Method, _: &str, _: Option<&Value>) -> Result<(StatusCode, HeaderMap, String)> {
            match *self {}
        }
    }
}
