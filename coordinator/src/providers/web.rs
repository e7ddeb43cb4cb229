//! What the providers with an HTTP API have in common.

use std::time::Duration;

use laneway_model::text::{causes, clip};
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use serde_json::Value;

use laneway_core::provider::ProviderError;

pub fn client() -> Result<Client, ProviderError> {
    laneway_runtime::http::client(|usual| usual).map_err(ProviderError::certain)
}

pub fn with_json(request: RequestBuilder, body: &Value) -> RequestBuilder {
    request
        .header("content-type", "application/json")
        .body(body.to_string())
}

pub fn query(pairs: &[(&str, &str)]) -> String {
    url::form_urlencoded::Serializer::new(String::new())
        .extend_pairs(pairs.iter().filter(|(_, value)| !value.is_empty()))
        .finish()
}

pub async fn send(request: RequestBuilder) -> Result<Response, ProviderError> {
    request.send().await.map_err(|error| ProviderError {
        is_certain: error.is_connect() || error.is_builder(),
        ..ProviderError::certain(format!(
            "it cannot be reached: {}",
            causes(&error.without_url())
        ))
    })
}

/// Returns the JSON body of a successful response, and turns any other response into an error.
pub async fn read(response: Response) -> Result<Value, ProviderError> {
    let status = response.status();
    let asked = response
        .headers()
        .get("retry-after")
        .and_then(|wait| wait.to_str().ok()?.parse().ok());
    let bytes = response.bytes().await.map_err(|error| {
        ProviderError::doubtful(format!("its answer broke off: {}", causes(&error)))
    })?;
    let body = if bytes.is_empty() {
        Ok(Value::Null)
    } else {
        serde_json::from_slice::<Value>(&bytes)
    };
    if status.is_success() {
        return body.map_err(|_| ProviderError::doubtful("its answer is not JSON"));
    }
    let body = body.unwrap_or_default();
    let words: Vec<&str> = ["error_code", "code", "message"]
        .iter()
        .filter_map(|field| body[field].as_str())
        .collect();
    let said = if words.is_empty() {
        status.canonical_reason().unwrap_or("").into()
    } else {
        words.join(": ")
    };
    Err(ProviderError {
        cause: format!("it answered {}: {}", status.as_u16(), clip(&said, 400)),
        // A conflict may mean that this same request has already taken effect.
        is_certain: status.is_client_error()
            && status != StatusCode::CONFLICT
            && status != StatusCode::REQUEST_TIMEOUT,
        retry_in: asked
            .or(body["retry_after_seconds"].as_u64())
            .map(Duration::from_secs),
    })
}

pub async fn call(request: RequestBuilder) -> Result<Value, ProviderError> {
    read(send(request).await?).await
}

/// Sends a request, and returns `None` if the answer is 404.
pub async fn find(request: RequestBuilder) -> Result<Option<Value>, ProviderError> {
    match send(request).await? {
        response if response.status() == StatusCode::NOT_FOUND => Ok(None),
        response => read(response).await.map(Some),
    }
}

pub fn text<'a>(object: &'a Value, field: &str) -> Result<&'a str, ProviderError> {
    object[field]
        .as_str()
        .ok_or_else(|| ProviderError::doubtful(format!("its answer has no `{field}`")))
}
