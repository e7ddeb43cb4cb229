//! `laneway coordinators` lists the leader and the standbys.

use anyhow::Result;
use laneway_proto::LocateRequest;
use serde_json::{Value, json};
use tonic::Status;

use crate::client::{Access, Client};
use crate::global::Global;
use crate::out::{self, note};
use crate::show;

/// The addresses of the coordinators, with the leader's first.
pub async fn list(client: &mut Client) -> Result<Vec<String>> {
    let ask = async |mut ops: laneway_runtime::client::Ops| match ops
        .locate(LocateRequest::default())
        .await?
    {
        reply if reply.get_ref().leading => Ok(reply),
        _ => Err(Status::unavailable("it no longer leads")),
    };
    Ok(client.call(ask).await?.coordinators)
}

pub async fn coordinators(global: &Global) -> Result<()> {
    let addresses = list(&mut Client::new(global, Access::Read)?).await?;
    let all = || {
        addresses
            .iter()
            .enumerate()
            .map(|(at, address)| (address, at == 0))
    };
    if global.json {
        out::json(
            &all()
                .map(|(address, leader)| json!({ "address": address, "leader": leader }))
                .collect::<Value>(),
        );
    } else if addresses.is_empty() {
        note!("no `laneway run` or coordinator is live here");
    } else {
        show::table(
            ["ADDRESS", "ROLE"],
            all().map(|(address, leader)| {
                [
                    address.clone(),
                    if leader { "leader" } else { "standby" }.into(),
                ]
            }),
        );
    }
    Ok(())
}
