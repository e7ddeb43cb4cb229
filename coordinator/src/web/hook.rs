//! Takes a forge's webhook. All that it can do is to bring a poll forward, so nothing in its body is
//! believed but the name of the repository.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use laneway_model::credentials::WEBHOOK_SECRET;
use laneway_model::text::{count, hex};
use laneway_proto::HastenRequest;
use laneway_runtime::token::Secret;
use ring::hmac;
use serde_json::Value;
use tonic::Status;

use super::visit::{Failure, Visitor, Web};

/// GitHub and Gitea send the first, and Jira the second.
const SIGNATURES: [&str; 2] = ["x-hub-signature-256", "x-hub-signature"];

pub async fn take(
    State(web): State<Arc<Web>>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<(StatusCode, String), Failure> {
    let secret =
        Secret::from_env(WEBHOOK_SECRET).map_err(|error| Status::internal(format!("{error:#}")))?;
    let secret = secret
        .ok_or_else(|| Status::not_found(format!("This coordinator has no {WEBHOOK_SECRET}.")))?;

    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.expose().as_bytes());
    let signature = Secret::new(&format!("sha256={}", hex(hmac::sign(&key, &body).as_ref())));
    let mut offered = SIGNATURES.into_iter().filter_map(|name| headers.get(name));
    if !offered.any(|offered| signature.matches(offered.as_bytes())) {
        return Err(Status::permission_denied("The signature is wrong.").into());
    }

    // A forge can also send the JSON as the field of a form.
    let as_a_form = || {
        url::form_urlencoded::parse(&body).find_map(|(_, json)| serde_json::from_str(&json).ok())
    };
    let event: Value = serde_json::from_slice(&body)
        .ok()
        .or_else(as_a_form)
        .unwrap_or_default();
    let request = HastenRequest {
        repo: event["repository"]["full_name"]
            .as_str()
            .unwrap_or_default()
            .into(),
    };

    let hastened = Visitor::the_coordinator(web)?
        .call(async |mut ops| ops.hasten(request).await)
        .await?;
    Ok((
        StatusCode::ACCEPTED,
        format!("{} will poll now.\n", count(hastened.batches, "batch")),
    ))
}
