//! `laneway wait` waits for a batch to end, and then reports on it.

use anyhow::Result;

use crate::client::{Access, Client};
use crate::failure::Exit;
use crate::global::Global;
use crate::show::follow::Follower;
use crate::show::progress::Progress;
use crate::show::report;

#[derive(clap::Args)]
pub struct Args {
    /// As in nightly@3, or nightly for its latest run
    batch: String,
}

pub async fn wait(args: Args, global: &Global) -> Result<Exit> {
    let mut client = Client::new(global, Access::Read)?;
    let batch = client.summary(&args.batch).await?.batch;
    follow(&mut client, &mut Follower::new(&batch, false)).await?;
    report(&mut client, &batch, global.json).await
}

/// Shows progress on stderr until the batch is finished or parked.
pub async fn follow(client: &mut Client, follower: &mut Follower) -> Result<()> {
    let mut progress = Progress::new(false);
    loop {
        let update = follower.next(client).await?;
        progress.print_events(&update);
        if update.over {
            return Ok(());
        }
        progress.draw([&update]);
        follower.pause_if_offline(client, &progress).await?;
    }
}

pub async fn report(client: &mut Client, batch: &str, json: bool) -> Result<Exit> {
    Ok(report::exit_for(
        &report::print(
            client,
            batch,
            report::Style {
                json,
                output: true,
                advice: true,
            },
        )
        .await?,
    ))
}
