//! `laneway leases` lists the running attempts.

use anyhow::Result;
use laneway_model::time::Wall;
use laneway_model::units::show_duration;
use laneway_proto::LeaseView;
use laneway_runtime::clock;

use crate::client::{Access, Client};
use crate::global::Global;
use crate::out::{self, note};
use crate::show::{self, json};

pub async fn list(client: &mut Client) -> Result<Vec<LeaseView>> {
    client
        .pages(async |mut ops, page| {
            Ok(ops
                .list_leases(page)
                .await?
                .map(|reply| (reply.leases, reply.next)))
        })
        .await
}

pub async fn leases(global: &Global) -> Result<()> {
    let leases = list(&mut Client::new(global, Access::Read)?).await?;
    let now = clock::wall();
    let row = |lease: &LeaseView| {
        [
            lease.fence.to_string(),
            lease.batch.clone(),
            lease.lane.clone(),
            lease.attempt.to_string(),
            lease.worker.clone(),
            lease.account.clone(),
            lease.state.clone(),
            show_duration(now - Wall(lease.started_at)),
            if lease.expires_at == 0 {
                String::new()
            } else {
                show_duration(Wall(lease.expires_at) - now)
            },
        ]
    };

    if global.json {
        out::json(&json::Each(&leases, &json::lease));
    } else if leases.is_empty() {
        note!("no lane is running");
    } else {
        show::table(
            [
                "FENCE",
                "BATCH",
                "LANE",
                "ATTEMPT",
                "WORKER",
                "ACCOUNT",
                "STATE",
                "AGE",
                "RUNS OUT IN",
            ],
            leases.iter().map(row),
        );
    }
    Ok(())
}
