//! Looks at a batch's pull requests and bases, for a leader that has no way to.

use std::time::Duration;

use anyhow::{Context as _, Result};
use laneway_forge::readiness;
use laneway_proto::{WatchReport, WatchRequest};

use crate::attempt::{Context, forge_token};
use crate::repo::Remote;

/// The leader asks again well after this.
const TIMEOUT: Duration = Duration::from_secs(100);

pub async fn look(context: &Context, request: &WatchRequest) -> WatchReport {
    let found = tokio::time::timeout(TIMEOUT, try_to_look(context, request)).await;
    let found = found.context("the forge or the remote is too slow");

    found.flatten().unwrap_or_else(|error| WatchReport {
        id: request.id,
        batch: request.batch,
        trouble: format!("{error:#}"),
        ..WatchReport::default()
    })
}

async fn try_to_look(context: &Context, request: &WatchRequest) -> Result<WatchReport> {
    let repo = request.repo.as_ref().context("the request is not whole")?;
    let token = forge_token(context, request.token.as_ref(), &request.withheld)?;

    if let Some(spec) = repo
        .forge
        .as_ref()
        .filter(|_| token.is_some() || !request.pulls.is_empty())
    {
        let token = token
            .with_context(|| format!("the worker `{}` has no {}", context.name, spec.token))?;
        let forge = laneway_forge::connect(spec, &token, Duration::ZERO)?;
        return Ok(readiness::look(&*forge, request).await);
    }

    Ok(WatchReport {
        id: request.id,
        batch: request.batch,
        tips: Remote::ask_for_tips(&context.clones.of(&repo.url), &request.bases).await?,
        ..WatchReport::default()
    })
}
