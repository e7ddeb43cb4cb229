//! Calls a batch's webhook.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use laneway_model::money::Usd;
use laneway_model::states::{Counts, LANE_STATES, Word};
use laneway_proto::BatchState;
use laneway_runtime::http;
use laneway_runtime::token::Secret;
use serde_json::{Map, Value, json};

use laneway_core::Notice;

/// Calls the webhook, and retries at growing intervals for as long as `patience` lasts.
pub async fn call(notice: &Notice, patience: Duration) {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(250));
    while let Err(error) = post(notice).await {
        if began.elapsed() + pause > patience {
            let cause = laneway_model::text::causes(error.as_ref());
            return tracing::error!(
                batch = notice.batch.batch,
                "gave up on the `notify` webhook: {cause}"
            );
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(60));
    }
}

async fn post(notice: &Notice) -> Result<()> {
    let hook = notice.hook.clone();
    let url = match &notice.secret {
        Some(from) => Secret::resolve(from)?,
        None if hook.secret.is_empty() => Secret::new(&hook.url),
        None => {
            return Err(anyhow!(
                "the fleet no longer has the secret `{}`",
                hook.secret
            ));
        }
    };
    let request =
        http::client(|usual| usual.timeout(Duration::from_secs(10)))?.post(url.expose().trim());
    let request = request
        .header("content-type", "application/json")
        .header("idempotency-key", &notice.id);
    // The URL may be a secret.
    let sent = request
        .body(body(notice).to_string())
        .send()
        .await
        .map_err(|error| error.without_url());
    let status = sent.context("it cannot be reached")?.status();
    ensure!(status.is_success(), "it answered {status}");
    Ok(())
}

/// Builds the request's body. Chat services show its `text`, which holds nothing that a lane or an
/// issue wrote.
fn body(
    Notice {
        id,
        batch,
        needs_human,
        ..
    }: &Notice,
) -> Value {
    let (counts, cost) = (
        Counts::from_wire(&batch.counts),
        batch.cost.unwrap_or_default(),
    );
    let present = || LANE_STATES.into_iter().filter(|&state| counts[state] > 0);
    let words: Vec<String> = present()
        .map(|state| format!("{} {}", counts[state], state.word()))
        .collect();
    let parked = batch
        .waiting
        .iter()
        .filter(|group| group.parked)
        .filter_map(|group| group.reason.as_ref());
    let verb = match batch.state() {
        BatchState::Running => "needs a person",
        BatchState::Parked => "is parked",
        BatchState::Finished => "finished",
    };
    json!({
        "id": id,
        "text": format!("{} {verb}: {}; {}", batch.batch, words.join(", "), Usd::of(cost)),
        "batch": batch.batch,
        "state": batch.state().word(),
        "ok": batch.state() == BatchState::Finished && counts.all_satisfied(),
        "counts": present().map(|state| (state.word().into(), counts[state].into())).collect::<Map<_, _>>(),
        "cost_usd": Usd::of(cost).dollars(),
        "notional_usd": Usd(cost.notional).dollars(),
        "needs_human": needs_human,
        "inbox": batch.inbox,
        "parked_for": parked.map(|reason| json!({ "code": reason.code, "message": reason.message })).collect::<Value>(),
    })
}
