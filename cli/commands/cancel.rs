//! `laneway cancel` cancels a batch or one of its lanes.

use std::time::{Duration, Instant};

use anyhow::Result;
use laneway_model::text::count;
use laneway_proto::{LaneState, LanesRequest, Verb};
use serde_json::json;

use crate::client::Client;
use crate::global::Global;
use crate::out::{self, note, say};

#[derive(clap::Args)]
pub struct Args {
    /// As in nightly@3, or nightly for its latest run
    batch: String,
    /// One lane; what needs it is skipped [default: every lane that has not ended]
    lane: Option<String>,
}

pub async fn cancel(args: Args, global: &Global) -> Result<()> {
    Client::write(global, async |client| {
        cancel_with(client, &args, global.json).await
    })
    .await
}

async fn cancel_with(client: &mut Client, args: &Args, json: bool) -> Result<()> {
    let before = client.summary(&args.batch).await?;
    let changed = client
        .change(Verb::Cancel, &args.batch, args.lane.as_deref())
        .await?;
    let batch = &changed.batch;
    // With no other coordinator, this command must keep leading until the worker has dialled in and
    // stopped the lanes.
    let deadline = Instant::now() + Duration::from_secs(15);
    let lane = args.lane.clone().unwrap_or_default();
    let running = LanesRequest {
        batch: batch.clone(),
        lane,
        states: vec![LaneState::Running.into()],
        limit: 1,
        ..LanesRequest::default()
    };
    while client.is_offline() && !client.lanes(running.clone()).await?.1.is_empty() {
        if Instant::now() > deadline {
            note!(
                "warning: some lanes' workers are out of reach; they stop when they next reach a coordinator"
            );
            break;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }

    if json {
        out::json(&json!({ "batch": batch, "cancelled": changed.lanes }));
        return Ok(());
    }
    let next_run_at = client.summary(batch).await?.next_run_at;
    let lanes = count(changed.lanes, "lane");
    match (changed.lanes, &args.lane) {
        (_, None) if before.source.is_some() => say!(
            "cancelled {lanes} of {batch}, which takes no further issue; its pull requests stay open"
        ),
        (_, None) if before.next_run_at > 0 && next_run_at == 0 => {
            say!("ended the schedule of {batch}")
        }
        (_, None) if next_run_at > 0 => say!(
            "cancelled {lanes} of {batch}; its schedule goes on, unless you cancel it once more"
        ),
        (0, Some(lane)) => say!("lane `{lane}` of {batch} has already ended"),
        (0, None) => say!("{batch} has already finished"),
        (_, _) => say!("cancelled {lanes} of {batch}"),
    }
    Ok(())
}
