//! A client for a forge's REST API, with its paging, its rate limits and conditional requests.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use laneway_model::text::clip;
use laneway_model::time::Wall;
use laneway_runtime::token::Secret;
use laneway_runtime::{clock, http};
use reqwest::header::{
    ACCEPT, AUTHORIZATION, CONTENT_TYPE, ETAG, HeaderMap, HeaderValue, IF_NONE_MATCH, USER_AGENT,
};
pub use reqwest::{Method, StatusCode, redirect};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::{Check, etags};

/// The size of a page that is asked for.
const PAGE: usize = 100;
/// The most of a log's end that is read into memory.
const LOG_BYTES: usize = 1 << 20;

/// How often a read is tried while the server fails or cannot be reached. The pause between tries
/// doubles from a quarter of a second.
const TRIES: u32 = 5;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it answered {}: {message}", status.as_u16())]
    Refused { status: StatusCode, message: String },
    #[error("its rate limit is used up for {}", laneway_model::units::show_duration(*.0))]
    RateLimited(Duration),
    /// The server failed or could not be reached. A change may have been made all the same.
    #[error("{0}")]
    Unavailable(String),
    /// What was asked cannot be done until a person changes a setting.
    #[error("{0}")]
    Unusable(String),
}

impl Error {
    /// A refusal that came in the body of a reply.
    pub(crate) fn refusal(message: String) -> Self {
        Self::Refused {
            status: StatusCode::METHOD_NOT_ALLOWED,
            message,
        }
    }

    /// True if the forge's message has one of these phrases, which are in lower case. Forges tell
    /// many refusals apart only by their words.
    pub(crate) fn says(&self, phrases: &[&str]) -> bool {
        let words = self.to_string().to_lowercase();
        phrases.iter().any(|phrase| words.contains(phrase))
    }

    pub fn status(&self) -> Option<u16> {
        if let Self::Refused { status, .. } = self {
            Some(status.as_u16())
        } else {
            None
        }
    }
}

/// Gives `None` for something that is not there, or that the token may not see.
pub fn unless_hidden<T>(answer: Result<T, Error>) -> Result<Option<T>, Error> {
    match answer {
        Err(error) if matches!(error.status(), Some(403 | 404 | 410)) => Ok(None),
        answer => answer.map(Some),
    }
}

/// Gives `None` for something that is not there.
pub fn unless_absent<T>(answer: Result<T, Error>) -> Result<Option<T>, Error> {
    match answer {
        Err(error) if matches!(error.status(), Some(404 | 410)) => Ok(None),
        answer => answer.map(Some),
    }
}

/// A name as one part of a path.
pub(crate) fn segment(name: &str) -> String {
    let encoded: String = url::form_urlencoded::byte_serialize(name.as_bytes()).collect();
    encoded.replace('+', "%20")
}

/// A branch's name as parts of a path.
pub(crate) fn segments(name: &str) -> String {
    Vec::from_iter(name.split('/').map(segment)).join("/")
}

fn typed<T: DeserializeOwned>(path: &str, reply: Value) -> Result<T, Error> {
    serde_json::from_value(reply).map_err(|error| {
        Error::Unavailable(format!("its answer to {path} makes no sense: {error}"))
    })
}

pub struct Api {
    client: reqwest::Client,
    api_url: Url,
    /// The headers that every request carries, the token among them.
    headers: HeaderMap,
    /// The longest rate limit that is waited out. `on_wait` is called before each such wait.
    max_wait: Duration,
    on_wait: fn(Duration),
}

pub(crate) struct Reply {
    status: StatusCode,
    headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Api {
    pub fn new(
        api_url: &str,
        token: Option<&Secret>,
        max_wait: Duration,
        on_wait: fn(Duration),
    ) -> Result<Self> {
        let headers = common_headers(token)?;
        let api_url = Url::parse(api_url).with_context(|| format!("`{api_url}` is not a URL"))?;

        // A repository that was renamed answers with a redirect. After a 301, `reqwest` would turn a write into a read.
        let redirects = |attempt: redirect::Attempt<'_>| match attempt.status() {
            StatusCode::MOVED_PERMANENTLY => attempt.stop(),
            _ => redirect::Policy::default().redirect(attempt),
        };
        let client = http::client(|usual| {
            usual
                .redirect(redirect::Policy::custom(redirects))
                .timeout(Duration::from_secs(60))
        })?;
        Ok(Self {
            client,
            api_url,
            headers,
            max_wait,
            on_wait,
        })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        typed(path, self.call(Method::GET, path, None).await?.0)
    }

    /// The end of the check's log. If that cannot be had, it is what the check says of itself.
    pub(crate) async fn log_of(&self, check: &Check) -> String {
        let read = async {
            let url = endpoint(&self.api_url, check.log_path.as_ref()?);
            let request = self.client.get(url).headers(self.headers.clone());
            let mut response = request.send().await.ok()?.error_for_status().ok()?;

            let mut log = Vec::new();
            while let Some(chunk) = response.chunk().await.ok()? {
                log.extend(chunk);
                log.drain(..log.len().saturating_sub(LOG_BYTES));
            }

            Some(String::from_utf8_lossy(&log).into_owned())
        };

        read.await.unwrap_or_else(|| check.summary.clone())
    }

    /// Sends a change. It is not sent again after an outage, since the server may have made the
    /// change already.
    pub async fn change<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Value,
    ) -> Result<T, Error> {
        typed(path, self.call(method, path, Some(body)).await?.0)
    }

    pub async fn delete(&self, path: &str) -> Result<(), Error> {
        self.call(Method::DELETE, path, None).await.map(drop)
    }

    /// Fetches the items of every page. For a list that comes inside an object, `key` names its
    /// field.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
        key: Option<&str>,
    ) -> Result<Vec<T>, Error> {
        let is_gitea = self
            .api_url
            .path()
            .trim_end_matches('/')
            .ends_with("/api/v1");
        let size = if is_gitea { "limit" } else { "per_page" };
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(query)
            .append_pair(size, &PAGE.to_string())
            .finish();
        let first = format!("{path}?{query}");
        let mut next = Some(first.clone());
        let mut pages: Vec<Vec<Value>> = Vec::new();

        while let Some(path) = next {
            let (mut reply, headers) = self.call(Method::GET, &path, None).await?;
            let list = key.and_then(|key| reply.get_mut(key)).map(Value::take);

            let page = match list.unwrap_or(reply) {
                Value::Array(page) => page,
                // Gitea writes an empty list so.
                Value::Null if is_gitea => Vec::new(),
                _ => {
                    return Err(Error::Unavailable(format!(
                        "its answer to {path} is no list"
                    )));
                }
            };

            // A list that has no pages gives the same answer for each.
            if !page.is_empty() && pages.last() == Some(&page) {
                break;
            }

            // Some of Gitea's lists have no link to their next page, and count only the page
            // itself. A full page that is "not modified" has the links of the time when it was kept.
            let may_go_on = if is_gitea {
                !page.is_empty()
            } else {
                page.len() == PAGE
            };
            let following = format!("{first}&page={}", pages.len() + 2);
            next = next_page(&headers)
                .filter(|next| *next != path)
                .or(may_go_on.then_some(following));
            pages.push(page);
        }

        let items = pages.concat();
        typed(path, items.into())
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<(Value, HeaderMap), Error> {
        let mut tried = 0;
        loop {
            tried += 1;
            let reply = self.send(method.clone(), path, body.as_ref()).await;
            let pause = match reply.map_err(transport_error).and_then(|it| read(&it)) {
                Err(Error::RateLimited(wait)) if wait <= self.max_wait && tried < 2 * TRIES => {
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
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> reqwest::Result<Arc<Reply>> {
        let url = endpoint(&self.api_url, path);
        let reply = self.send_to(method.clone(), url.clone(), body).await?;

        let location = reply
            .headers
            .get(reqwest::header::LOCATION)
            .and_then(|it| url.join(it.to_str().ok()?).ok());
        match location.filter(|new| {
            reply.status == StatusCode::MOVED_PERMANENTLY && new.origin() == url.origin()
        }) {
            Some(new) => self.send_to(method, new, body).await,
            None => Ok(reply),
        }
    }

    async fn send_to(
        &self,
        method: Method,
        url: Url,
        body: Option<&Value>,
    ) -> reqwest::Result<Arc<Reply>> {
        let key = (self.headers.get(AUTHORIZATION).cloned(), url.clone());

        let is_a_read = method == Method::GET;
        let known = etags::find(&key).filter(|_| is_a_read);

        let mut request = self
            .client
            .request(method, url)
            .headers(self.headers.clone());

        if let Some(tag) = known.as_ref().and_then(|known| known.headers.get(ETAG)) {
            request = request.header(IF_NONE_MATCH, tag);
        }

        if let Some(body) = body {
            request = request
                .header(CONTENT_TYPE, "application/json")
                .body(body.to_string());
        }

        let response = request.send().await?;
        let reply = Reply {
            status: response.status(),
            headers: response.headers().clone(),
            body: response.bytes().await?.into(),
        };

        let is_unchanged = reply.status == StatusCode::NOT_MODIFIED;
        let reply = known
            .filter(|_| is_unchanged)
            .unwrap_or_else(|| reply.into());

        if is_a_read && reply.status.is_success() && reply.headers.contains_key(ETAG) {
            etags::keep(key, reply.clone());
        }
        Ok(reply)
    }
}

fn common_headers(token: Option<&Secret>) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    headers.insert(
        ACCEPT,
        HeaderValue::from_static("application/vnd.github+json"),
    );
    headers.insert(
        "x-github-api-version",
        HeaderValue::from_static("2022-11-28"),
    );
    // GitHub refuses a request that names no client.
    headers.insert(USER_AGENT, HeaderValue::from_static("laneway"));

    if let Some(token) = token {
        let token = token.expose().trim();
        ensure!(
            token.bytes().all(|byte| byte.is_ascii_graphic()),
            "the token is not one word"
        );
        let mut value = HeaderValue::from_str(&format!("Bearer {token}"))?;
        value.set_sensitive(true);
        headers.insert(AUTHORIZATION, value);
    }
    Ok(headers)
}

/// The URL of `path`, which may end in a query. The host is always the API's own.
fn endpoint(api_url: &Url, path: &str) -> Url {
    let (path, query) = path
        .split_once('?')
        .map_or((path, None), |(path, query)| (path, Some(query)));

    // The link to a further page already starts with an Enterprise server's `/api/v3`.
    let prefix = api_url.path().trim_end_matches('/');
    let mut url = api_url.clone();
    url.set_path(&format!(
        "{prefix}{}",
        path.strip_prefix(prefix).unwrap_or(path)
    ));
    url.set_query(query);
    url
}

/// Names only the innermost cause, since the layers above it add nothing but the URL.
fn transport_error(error: reqwest::Error) -> Error {
    let mut cause: &dyn std::error::Error = &error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    Error::Unavailable(format!("it cannot be reached: {cause}"))
}

fn read(reply: &Reply) -> Result<(Value, HeaderMap), Error> {
    let Reply {
        status,
        headers,
        body,
    } = reply;
    let status = *status;
    let body = serde_json::from_slice::<Value>(if body.is_empty() { b"null" } else { body });
    if status.is_success() {
        return body
            .map(|body| (body, headers.clone()))
            .map_err(|_| Error::Unavailable("its answer is not JSON".into()));
    }

    let body = body.unwrap_or_default();
    let causes = body["errors"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|error| error.get("message").unwrap_or(error));
    let words: Vec<&str> = [&body["message"]]
        .into_iter()
        .chain(causes)
        .filter_map(Value::as_str)
        .collect();
    let message = if words.is_empty() {
        status.canonical_reason().unwrap_or("").into()
    } else {
        words.join(": ")
    };
    let number = |name| {
        headers
            .get(name)?
            .to_str()
            .ok()?
            .trim()
            .parse::<u32>()
            .ok()
            .map(u64::from)
    };
    let reset = || {
        Some(
            Wall(number("x-ratelimit-reset")? as i64 * 1_000_000) - clock::wall()
                + Duration::from_secs(1),
        )
    };
    let wait = (number("retry-after").map(Duration::from_secs))
        .or_else(|| {
            if number("x-ratelimit-remaining") == Some(0) {
                reset()
            } else {
                None
            }
        })
        // GitHub asks for a minute when a secondary limit names no time.
        .or_else(|| {
            (status == 429 || message.contains("rate limit")).then_some(Duration::from_secs(60))
        });
    Err(match wait {
        Some(wait) if status == 403 || status == 429 => Error::RateLimited(wait),
        _ if status.is_server_error() => Error::Unavailable(format!("it answered {status}")),
        _ => Error::Refused {
            status,
            message: clip(&message, 500).into_owned(),
        },
    })
}

/// Only the link's path is followed, so that the token goes to no other host.
fn next_page(headers: &HeaderMap) -> Option<String> {
    let mut links = headers
        .get("link")?
        .to_str()
        .ok()?
        .split('<')
        .filter_map(|link| link.split_once('>'));
    let url = Url::parse(
        links
            .find(|(_, relation)| relation.contains(r#"rel="next""#))?
            .0,
    )
    .ok()?;
    Some(url[url::Position::BeforePath..url::Position::AfterQuery].into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_enterprise_servers_prefix_comes_once_and_no_path_changes_the_host() {
        let url = |api_url: &str, path| endpoint(&Url::parse(api_url).unwrap(), path).to_string();

        assert_eq!(
            url("https://git.test/api/v3/", "/repos/a/b?page=2"),
            "https://git.test/api/v3/repos/a/b?page=2"
        );
        assert_eq!(
            url("https://git.test/api/v3", "/api/v3/repos/a/b"),
            "https://git.test/api/v3/repos/a/b"
        );
        assert_eq!(
            url("https://git.test", "@other.test/a"),
            "https://git.test/@other.test/a"
        );
    }
}
