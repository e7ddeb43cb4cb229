//! `laneway status`.

use anyhow::Result;
use laneway_proto::{BatchState, BatchView};
use laneway_shared::states::Word;
use laneway_shared::text::count;
use laneway_shared::time::Wall;
use laneway_shared::units::show_duration;
use serde_json::{Value, json};

use super::{coordinators, workers};
use crate::client::{Access, Client};
use crate::global::Global;
use crate::out::{self, note, say};
use crate::show::{self, report};

/// Finished batches in the table. JSON has them all.
const FINISHED_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// As in nightly@3, or nightly for its latest run
    batch: Option<String>,
}

pub async fn status(args: Args, global: &Global) -> Result<()> {
    let mut client = Client::new(global, Access::Read)?;
    if let Some(batch) = args.batch {
        let style = report::Style { json: global.json, whole: false, output: false };
        if report::print(&mut client, &batch, style).await?.state() == BatchState::Running && client.is_offline() {
            note!(
                "no `laneway run` or coordinator is live here, so this is how the batch stood when the last one ended"
            );
        }
        return Ok(());
    }
    let (batches, workers) = (client.batches().await?, workers::list(&mut client).await?);
    let leader = coordinators::list(&mut client).await?.into_iter().next();
    if global.json {
        let workers: Value = workers.iter().map(show::json::worker).collect();
        out::json(
            &json!({ "leader": leader, "workers": workers, "batches": batches.iter().map(show::json::batch).collect::<Value>() }),
        );
        return Ok(());
    }
    let sum = |slots: fn(&laneway_proto::WorkerView) -> Option<laneway_proto::Capacity>| {
        workers.iter().filter_map(slots).map(|it| it.slots).sum::<u32>()
    };
    match leader {
        Some(leader) => say!(
            "leader {leader}; {}, {} of {} busy",
            count(workers.len(), "worker"),
            sum(|it| it.used),
            count(sum(|it| it.capacity), "slot")
        ),
        None => say!("no `laneway run` or coordinator is live here"),
    }
    let (finished, open): (Vec<_>, Vec<_>) = batches.iter().partition(|batch| batch.state() == BatchState::Finished);
    let hidden = finished.len().saturating_sub(FINISHED_SHOWN);
    say!("{}", if batches.is_empty() { "there are no batches" } else { "" });
    show::table(
        ["BATCH", "STATE", "SUBMITTED", "TIME", "LANES"],
        finished[hidden..].iter().chain(&open).map(|batch| row(batch)),
    );
    if hidden > 0 {
        say!("and {} before these; --json lists all", count(hidden, "finished batch"));
    }
    for batch in open {
        show::waiting(batch).for_each(|(_, line)| say!("{}: {line}", batch.batch));
    }
    Ok(())
}

fn row(batch: &BatchView) -> [String; 5] {
    let ago = format!("{} ago", show_duration(Wall(batch.now) - Wall(batch.submitted_at)));
    [batch.batch.clone(), batch.state().word().into(), ago, show_duration(show::batch_time(batch)), show::counts(batch)]
}
