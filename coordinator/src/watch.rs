//! The leader's own look at a batch's pull requests and bases, with a secret of the fleet.

use std::time::Duration;

use anyhow::{Context, Result};
use laneway_forge::readiness;
use laneway_proto::{WatchReport, WatchRequest};
use laneway_runtime::token::Secret;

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
    let from = request.token.as_ref().and_then(|token| token.from.as_ref());
    let (spec, from) = spec.zip(from).context("it has no token")?;

    let forge = laneway_forge::connect(spec, &Secret::resolve(from)?, Duration::ZERO)?;
    Ok(readiness::look(&*forge, request).await)
}
