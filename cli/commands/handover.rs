//! `laneway handover` makes the leader step down for a standby.

use anyhow::Result;
use laneway_proto::HandoverRequest;
use serde_json::json;

use super::coordinators;
use crate::client::{Access, Client};
use crate::global::Global;
use crate::out::{self, say};

pub async fn handover(global: &Global) -> Result<()> {
    let mut client = Client::new(global, Access::Live)?;
    let from = coordinators::list(&mut client)
        .await?
        .into_iter()
        .next()
        .unwrap_or_default();
    client
        .call(async |mut ops| ops.handover(HandoverRequest { from: from.clone() }).await)
        .await?;
    client.disconnect();
    let to = coordinators::list(&mut client)
        .await?
        .into_iter()
        .next()
        .unwrap_or_default();

    if global.json {
        out::json(&json!({ "from": from, "leader": to }));
    } else if from == to {
        say!("{from} stepped down, and leads again because no standby took over");
    } else {
        say!("{to} leads, in place of {from}");
    }
    Ok(())
}
