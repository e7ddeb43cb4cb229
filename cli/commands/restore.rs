//! `laneway restore` loads a backup into an empty store.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use laneway_model::text::count;
use laneway_proto::Candidate;
use serde_json::json;

use super::backup;
use super::store_flags::StoreFlags;
use crate::global::Global;
use crate::out::{self, note, say};

#[derive(clap::Args)]
pub struct Args {
    /// A file that `laneway backup` wrote, from either kind of store
    file: PathBuf,
    #[command(flatten)]
    store: StoreFlags,
}

pub async fn restore(args: Args, global: &Global) -> Result<()> {
    ensure!(
        !global.names_a_coordinator() || !args.store.etcd.is_empty(),
        "restore writes to a store, not through a coordinator: give --etcd, or leave out --coordinator for the embedded store"
    );
    let checked = laneway_coordinator::backup::check(backup::read(&args.file)?);
    let checked = checked.with_context(|| format!("cannot restore {}", args.file.display()))?;
    let batches = checked.batches;
    let blob_count = checked.blobs;
    let state = global.state_dir()?;
    let me = Candidate {
        address: format!("restore (process {})", std::process::id()),
        ..Default::default()
    };
    let store = args.store.store(&state, &me)?;
    laneway_coordinator::backup::restore(
        &*store,
        || args.store.blobs(&state),
        checked,
        backup::read(&args.file)?,
    )
    .await?;

    if global.json {
        out::json(&json!({ "batches": batches, "blobs": blob_count }));
    } else {
        say!(
            "restored {} and {}",
            count(batches, "batch"),
            count(blob_count, "blob")
        );
    }

    if !args.store.etcd.is_empty() {
        note!(
            "to see them, start `laneway coordinator` with the same --etcd, --prefix and --blobs"
        );
    }
    Ok(())
}
