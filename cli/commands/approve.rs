//! `laneway approve` lets a held change go on.

use anyhow::Result;
use laneway_proto::Verb;
use serde_json::json;

use crate::client::Client;
use crate::global::Global;
use crate::out::{self, plain, say};
use crate::show;

#[derive(clap::Args)]
pub struct Args {
    /// As in nightly@3, or nightly for its latest run
    batch: String,
    /// The lane whose change is held
    lane: String,
}

pub async fn approve(args: Args, global: &Global) -> Result<()> {
    Client::write(global, async |client| {
        approve_with(client, &args, global.json).await
    })
    .await
}

async fn approve_with(client: &mut Client, Args { batch, lane }: &Args, json: bool) -> Result<()> {
    let batch = client.change(Verb::Approve, batch, Some(lane)).await?.batch;
    if json {
        out::json(&json!({ "batch": batch, "approved": lane }));
    } else {
        say!(
            "the change of `{}` in {batch} is approved, and goes on",
            plain(lane)
        );
    }

    show::print_blockers(&client.summary(&batch).await?);
    Ok(())
}
