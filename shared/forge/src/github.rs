//! A client for GitHub's REST API, with its paging and rate limits.
//!
//! Replies stay JSON, since each caller needs only a few fields.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use laneway_model::text::clip;
use laneway_model::time::Wall;
use laneway_runtime::token::Secret;
use laneway_runtime::{clock, http};
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, USER_AGENT};
pub use reqwest::{Method, StatusCode};
use serde_json::Value;
use url::Url;

/// The variables that may hold the token. The first is also the default secret's name.
pub const TOKEN_VARIABLES: [&str; 2] = ["GH_TOKEN", "GITHUB_TOKEN"];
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
}

impl Error {
    pub fn status(&self) -> Option<u16> {
        if let Self::Refused { status, .. } = self {
            Some(status.as_u16())
        } else {
            None
        }
    }
}

pub struct GitHub {
    client: reqwest::Client,
    api_url: Url,
    /// The headers that every request carries, the token among them.
    headers: HeaderMap,
    /// The longest rate limit that is waited out. `on_wait` is called before each such wait.
    max_wait: Duration,
    on_wait: fn(Duration),
}

struct Reply {
    status: StatusCode,
    headers: HeaderMap,
    body: Vec<u8>,
}

impl GitHub {
    pub fn new(
        api_url: &str,
        token: Option<&Secret>,
        max_wait: Duration,
        on_wait: fn(Duration),
    ) -> Result<Self> {
        let headers = common_headers(token)?;
        let api_url = Url::parse(api_url).with_context(|| format!("`{api_url}` is not a URL"))?;

        // A repository that was renamed answers with a redirect.
        let client = http::client(|usual| {
            usual
                .redirect(Default::default())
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

    pub async fn get(&self, path: &str) -> Result<Value, Error> {
        Ok(self.call(Method::GET, path, None).await?.0)
    }

    /// Sends a change. It is not sent again after an outage, since the server may have made the
    /// change already.
    pub async fn change(&self, method: Method, path: &str, body: Value) -> Result<Value, Error> {
        Ok(self.call(method, path, Some(body)).await?.0)
    }

    /// Fetches the items of every page. For a list that comes inside an object, `key` names its
    /// field.
    pub async fn list(
        &self,
        path: &str,
        query: &[(&str, &str)],
        key: Option<&str>,
    ) -> Result<Vec<Value>, Error> {
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(query)
            .append_pair("per_page", "100")
            .finish();
        let mut next = Some(format!("{path}?{query}"));
        let mut items = Vec::new();

        while let Some(path) = next {
            let (mut page, headers) = self.call(Method::GET, &path, None).await?;
            match key
                .and_then(|key| page.get_mut(key))
                .map(Value::take)
                .unwrap_or(page)
            {
                Value::Array(page) => items.extend(page),
                _ => {
                    return Err(Error::Unavailable(format!(
                        "its answer to {path} is no list"
                    )));
                }
            }
            next = next_page(&headers).filter(|next| *next != path);
        }
        Ok(items)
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
            let pause = match reply.map_err(transport_error).and_then(read) {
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
    ) -> reqwest::Result<Reply> {
        let mut request = self
            .client
            .request(method, endpoint(&self.api_url, path))
            .headers(self.headers.clone());
        if let Some(body) = body {
            request = request
                .header(CONTENT_TYPE, "application/json")
                .body(body.to_string());
        }

        let response = request.send().await?;
        Ok(Reply {
            status: response.status(),
            headers: response.headers().clone(),
            body: response.bytes().await?.into(),
        })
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

fn read(
    Reply {
        status,
        headers,
        body,
    }: Reply,
) -> Result<(Value, HeaderMap), Error> {
    let body = serde_json::from_slice::<Value>(&body);
    if status.is_success() {
        return body
            .map(|body| (body, headers))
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
