//! `laneway apply` replaces the fleet file that is in force.

use std::path::PathBuf;

use anyhow::{Result, bail};
use laneway_model::text::count;
use laneway_proto::{Applied, ApplyRequest, BatchState, BatchView, Difference, FleetSpec};
use laneway_runtime::system::random_uid;
use serde_json::{Value, json};

use crate::client::{Access, Client};
use crate::fleet_file;
use crate::global::Global;
use crate::out::{self, plain, say};

#[derive(clap::Args)]
pub struct Args {
    /// The fleet file, or - for standard input. It replaces the one in force
    file: PathBuf,
    /// Only say what would change
    #[arg(long)]
    dry_run: bool,
}

pub async fn apply(Args { file, dry_run }: Args, global: &Global) -> Result<()> {
    let fleet = fleet_file::read(&file)?;
    let Applied { changes, warnings } = if dry_run {
        send(&mut Client::new(global, Access::Read)?, fleet.spec(), true).await?
    } else {
        Client::write(global, async |client| {
            send(client, fleet.spec(), false).await
        })
        .await?
    };

    if global.json {
        let changes: Value = changes
            .iter()
            .map(|it| json!({ "change": it.change, "kind": it.kind, "name": it.name }))
            .collect();
        out::json(&json!({ "applied": !dry_run, "changes": changes, "warnings": warnings }));
        return Ok(());
    }

    for it in &changes {
        say!("{:<8} {} {}", it.change, it.kind, plain(&it.name));
    }

    if changes.is_empty() {
        say!("the fleet already has this file");
    } else if dry_run {
        say!(
            "would make {}; nothing was changed",
            count(changes.len(), "change")
        );
    } else {
        say!("made {}", count(changes.len(), "change"));
    }
    Ok(())
}

/// Applies the file of `run --fleet`, unless that would change a limit under another file's run.
pub async fn for_run(client: &mut Client, fleet: &FleetSpec, origin: &str) -> Result<()> {
    let request = ApplyRequest {
        fleet: Some(fleet.clone()),
        dry_run: true,
        key: String::new(),
    };
    let changes = client
        .call(async |mut ops| ops.apply(request.clone()).await)
        .await?
        .changes;
    let words = |it: &Difference| format!("{} {} {}", it.change, it.kind, plain(&it.name));
    let replaced = changes
        .iter()
        .filter(|it| it.change != "added")
        .map(words)
        .collect::<Vec<_>>()
        .join(", ");

    if !replaced.is_empty() {
        let is_another =
            |batch: &BatchView| batch.state() == BatchState::Running && batch.origin != origin;
        if let Some(other) = client.batches().await?.into_iter().find(is_another) {
            bail!(
                "{} is running under another fleet file, which this one would replace ({replaced}); \
                 if that is meant, `laneway apply` it first, or else give this run a --state-dir of its own",
                other.batch
            );
        }
        out::note!("this fleet file replaces the state folder's: {replaced}");
    }

    send(client, fleet, false).await.map(drop)
}

/// Sends the fleet to the leader, and prints the leader's warnings.
async fn send(client: &mut Client, fleet: &FleetSpec, dry_run: bool) -> Result<Applied> {
    let request = ApplyRequest {
        fleet: Some(fleet.clone()),
        dry_run,
        key: random_uid(),
    };
    let applied = client
        .call(async |mut ops| ops.apply(request.clone()).await)
        .await?;
    out::warn(&applied.warnings);
    Ok(applied)
}
