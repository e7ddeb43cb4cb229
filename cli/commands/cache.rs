//! `laneway cache clear` voids every entry of the cache.

use anyhow::{Context, Result};
use laneway_model::units::show_size;
use laneway_proto::ClearCacheRequest;
use laneway_worker::LocalCache;
use serde_json::json;

use crate::client::Client;
use crate::global::Global;
use crate::out::{self, say};

#[derive(clap::Subcommand)]
pub enum CacheCommand {
    /// Make every cached lane run again, on every worker, and empty the fleet's cache and this machine's
    Clear,
}

pub async fn clear(global: &Global) -> Result<()> {
    let clear = async |client: &mut Client| {
        client
            .call(async |mut ops| ops.clear_cache(ClearCacheRequest {}).await)
            .await
    };
    let fleet_bytes = Client::write(global, clear).await?.bytes;
    let local = LocalCache::in_state_dir(global.state_dir()?.path(), 0);
    let local_bytes = local.clear().context("cannot empty this machine's cache")?;

    if global.json {
        out::json(&json!({ "fleet_bytes": fleet_bytes, "local_bytes": local_bytes }));
    } else {
        say!(
            "cleared the cache: {} of the fleet's, and {} on this machine",
            show_size(fleet_bytes),
            show_size(local_bytes)
        );
    }
    Ok(())
}
