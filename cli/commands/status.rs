//! `laneway status` shows the fleet at a glance, or one batch.

use anyhow::Result;
use laneway_model::states::Counts;
use laneway_model::text::count;
use laneway_proto::{
    BatchState, BatchView, Capacity, FleetView, LaneState, LanesRequest, WorkerView,
};
use serde_json::{Value, json};

use super::{batches, coordinators, workers};
use crate::client::{Access, Client};
use crate::global::Global;
use crate::out::{self, note, say};
use crate::show::{self, fleet, report};

/// The most rows that each table shows. The JSON has them all.
const FINISHED_SHOWN: usize = 10;
const WORKERS_SHOWN: usize = 10;
const AGENTS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// As in nightly@3, or nightly for its latest run
    batch: Option<String>,
}

pub async fn status(args: Args, global: &Global) -> Result<()> {
    let mut client = Client::new(global, Access::Read)?;
    if let Some(batch) = args.batch {
        let style = report::Style {
            json: global.json,
            output: false,
            advice: true,
        };
        if report::print(&mut client, &batch, style).await?.state() == BatchState::Running
            && client.is_offline()
        {
            note!(
                "no `laneway run` or coordinator is live here, so this is how the batch stood when the last one ended"
            );
        }
        return Ok(());
    }

    let batches = client.batches().await?;
    let workers = workers::list(&mut client).await?;
    let view = client.survey().await?;
    let leader = coordinators::list(&mut client).await?.into_iter().next();

    if global.json {
        let pools = view
            .pools
            .iter()
            .map(|pool| json!({ "name": pool.name, "items": pool.items, "in_use": pool.in_use }));
        out::json(&json!({
            "leader": leader,
            "workers": workers.iter().map(show::json::worker).collect::<Value>(),
            "accounts": show::json::accounts(&view),
            "holds": view.holds.iter().map(show::json::hold).collect::<Value>(),
            "budget": view.budgets.iter().map(show::json::budget).collect::<Value>(),
            "pools": pools.collect::<Value>(),
            "paused": { "all": view.all_paused, "owners": view.paused_owners },
            "batches": batches.iter().map(show::json::batch).collect::<Value>(),
        }));
        return Ok(());
    }

    print_workers(leader, workers);
    print_fleet(view);
    print_batches(&batches);
    print_agents(&mut client, &batches).await
}

async fn print_agents(client: &mut Client, batches: &[BatchView]) -> Result<()> {
    let mut rows = Vec::new();
    for batch in batches
        .iter()
        .filter(|batch| Counts::from_wire(&batch.counts)[LaneState::Running] > 0)
        .take(AGENTS_SHOWN)
    {
        let request = LanesRequest {
            batch: batch.batch.clone(),
            states: vec![LaneState::Running.into()],
            limit: 200,
            ..Default::default()
        };

        for lane in client.lanes(request).await?.1 {
            let Some(attempt) = lane.attempts.last().filter(|last| !last.agent.is_empty()) else {
                continue;
            };
            let cost = show::cost(lane.cost).unwrap_or_default();
            rows.push([
                attempt.agent.clone(),
                batch.batch.clone(),
                lane.id.clone(),
                cost,
                show::lane_note(&lane).into(),
            ]);
        }
    }

    let more = rows.len().saturating_sub(AGENTS_SHOWN);
    if !rows.is_empty() {
        say!("");
        show::table(
            ["AGENT", "BATCH", "LANE", "COST", "NOW"],
            rows.into_iter().take(AGENTS_SHOWN),
        );
    }
    if more > 0 {
        say!("and more; `laneway report BATCH` lists all");
    }
    Ok(())
}

fn print_workers(leader: Option<String>, mut workers: Vec<WorkerView>) {
    let Some(leader) = leader else {
        return say!("no `laneway run` or coordinator is live here");
    };
    let sum = |of: fn(&WorkerView) -> Option<Capacity>| {
        workers
            .iter()
            .filter_map(of)
            .map(|it| it.slots)
            .sum::<u32>()
    };
    let busy = sum(|worker| worker.used);
    let slots = count(sum(|worker| worker.capacity), "slot");
    say!(
        "leader {leader}; {}, {busy} of {slots} busy",
        count(workers.len(), "worker")
    );

    // The workers that are not ready come first.
    workers.sort_by_key(|worker| worker.state == "ready");
    if !workers.is_empty() {
        say!("");
        workers::table(&workers[..workers.len().min(WORKERS_SHOWN)]);
    }
    if workers.len() > WORKERS_SHOWN {
        say!(
            "and {}; `laneway workers` lists all",
            count(workers.len() - WORKERS_SHOWN, "more worker")
        );
    }
}

fn print_fleet(mut view: FleetView) {
    if !view.accounts.is_empty() {
        say!("");
        fleet::accounts(&view);
    }

    view.budgets.retain(|budget| budget.scope != "batch");
    if view
        .budgets
        .iter()
        .any(|budget| budget.cap.is_some() || budget.spent.is_some() || budget.reserved > 0)
    {
        say!("");
        fleet::budgets(&view);
    }

    let pools = view.pools.iter().map(|pool| {
        format!(
            "pool {}: {} of {} in use",
            pool.name, pool.in_use, pool.items
        )
    });
    let paused = view
        .paused_owners
        .iter()
        .map(|owner| format!("the owner {owner} is paused"));
    let lines: Vec<String> = pools
        .chain(paused)
        .chain(view.all_paused.then(|| "the fleet is paused".into()))
        .collect();
    if !lines.is_empty() {
        say!("\n{}", lines.join("\n"));
    }
}

fn print_batches(batches: &[BatchView]) {
    let (finished, open): (Vec<_>, Vec<_>) = batches
        .iter()
        .partition(|batch| batch.state() == BatchState::Finished);
    let hidden = finished.len().saturating_sub(FINISHED_SHOWN);
    say!(
        "{}",
        if batches.is_empty() {
            "\nthere are no batches"
        } else {
            ""
        }
    );
    batches::table(finished[hidden..].iter().chain(&open).copied());
    if hidden > 0 {
        say!(
            "and {} before these; `laneway batches` lists all",
            count(hidden, "finished batch")
        );
    }

    for batch in finished
        .into_iter()
        .filter(|it| it.next_run_at > 0)
        .chain(open)
    {
        for line in show::waiting_lines(batch) {
            say!("{}: {line}", batch.batch);
        }
    }

    let items: u64 = batches.iter().map(|batch| u64::from(batch.inbox)).sum();
    if items > 0 {
        say!("`laneway inbox` has {} for a person", count(items, "item"));
    }
}
