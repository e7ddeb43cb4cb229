//! Batches that earlier `run`s left unfinished.

use std::time::{Duration, Instant};

use anyhow::Result;
use laneway_proto::{BatchState, BatchView, Verb};
use laneway_shared::state_dir::StateDir;

use super::worker::is_attended;
use crate::client::Client;
use crate::out::{note, plain};

/// A lane has five seconds to end after SIGTERM.
const STOPPING: Duration = Duration::from_secs(15);

async fn unattended(client: &mut Client, state: &StateDir) -> Result<Vec<BatchView>> {
    let mut batches = client.batches().await?;
    batches.retain(|batch| {
        !batch.origin.is_empty() && batch.state() != BatchState::Finished && !is_attended(&state.run_worker(batch.id))
    });
    Ok(batches)
}

/// No `run` could reach such a batch again, and its lanes would run beside those of the new one.
pub async fn cancel_unfinished(client: &mut Client, state: &StateDir, origin: &str) -> Result<()> {
    for BatchView { batch, .. } in unattended(client, state).await?.iter().filter(|batch| batch.origin == origin) {
        client.change(Verb::Cancel, batch, None).await?;
        note!("cancelled {batch}, which was unfinished");
        let asked = Instant::now();
        while client.summary(batch).await?.state() != BatchState::Finished && asked.elapsed() < STOPPING {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
    Ok(())
}

/// Their lanes went on while this `run` led, and now nothing will start the rest.
pub async fn tell_of_unattended(client: &mut Client, state: &StateDir) -> Result<()> {
    let mut workers = std::fs::read_dir(state.runs()).into_iter().flatten().flatten();
    if workers.any(|folder| !is_attended(&folder.path())) {
        for batch in unattended(client, state).await?.iter().filter(|batch| batch.state() == BatchState::Running) {
            let (name, file) = (&batch.batch, plain(&batch.origin));
            note!("note: the `run` of {name} is gone; `laneway run {file}` goes on, `laneway cancel {name}` ends it");
        }
    }
    Ok(())
}
