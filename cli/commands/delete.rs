//! `laneway delete` removes a finished batch.

use anyhow::Result;
use laneway_proto::DeleteRequest;
use laneway_runtime::system::random_uid;
use serde_json::json;

use crate::client::Client;
use crate::global::Global;
use crate::out::{self, plain, say};

#[derive(clap::Args)]
pub struct Args {
    /// With its run, as in nightly@3. Its branches, its pull requests and what it has cost today stay
    batch: String,
}

pub async fn delete(Args { batch }: Args, global: &Global) -> Result<()> {
    let request = DeleteRequest {
        batch: batch.clone(),
        key: random_uid(),
    };
    Client::write(global, async |client| {
        client
            .call(async |mut ops| ops.delete(request.clone()).await)
            .await
    })
    .await?;

    if global.json {
        out::json(&json!({ "deleted": batch }));
    } else {
        say!(
            "deleted {}, with its logs, diffs and checkpoints",
            plain(&batch)
        );
    }
    Ok(())
}
