//! `laneway workers` lists the workers.

use anyhow::Result;
use laneway_model::units::{show_cpus, show_size};
use laneway_proto::{ListRequest, WorkerView};

use crate::client::{Access, Client};
use crate::global::Global;
use crate::out::{self, note};
use crate::show::{self, json};

pub async fn list(client: &mut Client) -> Result<Vec<WorkerView>> {
    Ok(client
        .call(async |mut ops| ops.list_workers(ListRequest::default()).await)
        .await?
        .workers)
}

pub async fn workers(global: &Global) -> Result<()> {
    let workers = list(&mut Client::new(global, Access::Read)?).await?;
    if global.json {
        out::json(&json::Each(&workers, &json::worker));
    } else if workers.is_empty() {
        note!("there are no workers; `laneway worker` starts one");
    } else {
        table(&workers);
    }
    Ok(())
}

pub fn table(workers: &[WorkerView]) {
    let row = |worker: &WorkerView| {
        let used = worker.used.unwrap_or_default();
        let of =
            |used: String, all: Option<String>| format!("{used}/{}", all.as_deref().unwrap_or("?"));
        [
            worker.name.clone(),
            worker.state.clone(),
            of(
                used.slots.to_string(),
                worker.capacity.map(|all| all.slots.to_string()),
            ),
            of(
                show_cpus(used.cpus),
                worker.capacity.map(|all| show_cpus(all.cpus)),
            ),
            of(
                show_size(used.memory),
                worker.capacity.map(|all| show_size(all.memory)),
            ),
            show::fleet::agents(worker).join(" "),
            worker.labels.join(" "),
        ]
    };
    show::table(
        [
            "WORKER", "STATE", "SLOTS", "CPUS", "MEMORY", "AGENTS", "LABELS",
        ],
        workers.iter().map(row),
    );
}
