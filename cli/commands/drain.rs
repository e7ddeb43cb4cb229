//! `laneway drain` and `laneway undrain` stop and resume the granting of lanes to a worker.

use std::time::Duration;

use anyhow::Result;
use laneway_model::text::count;
use laneway_model::time::micros;
use laneway_model::units::parse_duration;
use laneway_proto::DrainRequest;

use crate::client::{Access, Client};
use crate::global::Global;
use crate::out::{self, say};
use crate::show::json;

#[derive(clap::Args)]
pub struct Args {
    /// The worker's name
    worker: String,
    /// Stop the lanes that still run after this long; each then follows its `on_lost` [default: let
    /// them finish]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

#[derive(clap::Args)]
pub struct Undo {
    /// The worker's name
    worker: String,
}

pub async fn drain(args: Args, global: &Global) -> Result<()> {
    send(
        DrainRequest {
            worker: args.worker,
            undo: false,
            timeout_us: args.timeout.map(micros),
        },
        global,
    )
    .await
}

pub async fn undrain(args: Undo, global: &Global) -> Result<()> {
    send(
        DrainRequest {
            worker: args.worker,
            undo: true,
            timeout_us: None,
        },
        global,
    )
    .await
}

async fn send(request: DrainRequest, global: &Global) -> Result<()> {
    let worker = Client::new(global, Access::Live)?
        .call(async |mut ops| ops.drain(request.clone()).await)
        .await?;
    if global.json {
        out::json(&json::worker(&worker));
    } else {
        say!(
            "{} is {}, and runs {}",
            worker.name,
            if worker.state == "sandbox" {
                "a sandbox"
            } else {
                &worker.state
            },
            count(worker.used.unwrap_or_default().slots, "lane")
        );
    }
    Ok(())
}
