//! `laneway sandboxes` lists the sandboxes of remote lanes.

use anyhow::Result;
use laneway_model::money::Usd;
use laneway_model::time::Wall;
use laneway_model::units::show_duration;
use laneway_proto::SandboxView;
use laneway_runtime::clock;

use crate::client::{Access, Client};
use crate::global::Global;
use crate::out::{self, note};
use crate::show::{self, json};

pub async fn sandboxes(global: &Global) -> Result<()> {
    let mut client = Client::new(global, Access::Read)?;
    let all = client
        .pages(async |mut ops, page| {
            Ok(ops
                .list_sandboxes(page)
                .await?
                .map(|reply| (reply.sandboxes, reply.next)))
        })
        .await?;
    let now = clock::wall();
    let row = |sandbox: &SandboxView| {
        [
            sandbox.name.clone(),
            sandbox.provider.clone(),
            sandbox.batch.clone(),
            sandbox.lane.clone(),
            sandbox.state.clone(),
            show_duration(now - Wall(sandbox.created_at)),
            show_duration(Wall(sandbox.expires_at) - now),
            sandbox
                .cost
                .filter(|cost| cost.sandbox > 0)
                .map(|cost| Usd(cost.sandbox).to_string())
                .unwrap_or_default(),
            sandbox.note.clone(),
        ]
    };

    if global.json {
        out::json(&json::Each(&all, &json::sandbox));
    } else if all.is_empty() {
        note!("there is no sandbox");
    } else {
        show::table(
            [
                "NAME",
                "PROVIDER",
                "BATCH",
                "LANE",
                "STATE",
                "AGE",
                "EXPIRES IN",
                "COST",
                "NOTE",
            ],
            all.iter().map(row),
        );
    }
    Ok(())
}
