//! The leader's own look at a batch's pull requests and bases.

use std::time::Duration;

use anyhow::{Context, Result};
use laneway_forge::readiness;
use laneway_proto::{WatchReport, WatchRequest};

pub async fn look(request: &WatchRequest) -> WatchReport {
    try_to_look(request)
        .await
        .unwrap_or_else(|error| WatchReport {
            id: request.id,
            batch: request.batch,
            trouble: format!("the leader cannot ask the forge: {error:#}"),
            ..WatchReport::default()
        })
}

async fn try_to_look(request: &WatchRequest) -> Result<WatchReport> {
    let spec = request.repo.as_ref().and_then(|repo| repo.forge.as_ref());
    let (spec, token) = spec
        .zip(request.token.as_ref())
        .context("it has no token")?;
    let token = crate::sources::forge_token(&token.name, token.from.as_ref())?;
    let forge = laneway_forge::connect(spec, &token, Duration::ZERO)?;

    Ok(readiness::look(&*forge, request).await)
}
