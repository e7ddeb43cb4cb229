//! Deals with the batches that earlier `run`s left unfinished.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use laneway_proto::{BatchState, BatchView, LeaseView, Verb};
use laneway_runtime::state_dir::StateDir;
use laneway_spec::batch_file::BatchFile;

use super::worker::is_attended;
use crate::client::Client;
use crate::commands::leases;
use crate::out::{note, plain};

/// How long to wait for a cancelled batch. Each lane has five seconds to end after SIGTERM.
const STOPPING: Duration = Duration::from_secs(15);

async fn unattended(client: &mut Client, state: &StateDir) -> Result<Vec<BatchView>> {
    let mut batches = client.batches().await?;
    batches.retain(|batch| {
        !batch.origin.is_empty()
            && batch.state() != BatchState::Finished
            && !is_attended(&state.run_worker(batch.id))
    });
    Ok(batches)
}

/// Cancels this file's unfinished batches. No `run` could reach them again, and their lanes would
/// run beside those of the new batch.
pub async fn cancel_unfinished(client: &mut Client, state: &StateDir, origin: &str) -> Result<()> {
    for BatchView { batch, .. } in unattended(client, state)
        .await?
        .iter()
        .filter(|batch| batch.origin == origin)
    {
        client.change(Verb::Cancel, batch, None).await?;
        note!("cancelled {batch}, which was unfinished");
        let asked = Instant::now();
        while client.summary(batch).await?.state() != BatchState::Finished
            && asked.elapsed() < STOPPING
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
    Ok(())
}

/// Refuses a file that seems to be a running batch's file under a new name. A run is known by its
/// file's path, so its lanes would start a second time.
pub async fn refuse_renamed(
    client: &mut Client,
    state: &StateDir,
    file: &BatchFile,
    cancels: bool,
) -> Result<()> {
    let Some(path) = &file.path else {
        return Ok(());
    };
    if is_empty(&state.runs()) {
        return Ok(());
    }

    for batch in client
        .batches()
        .await?
        .into_iter()
        .filter(|batch| batch.state() != BatchState::Finished)
    {
        let Some(old) = file_of(&batch.origin).filter(|old| !old.exists()) else {
            continue;
        };
        let has_the_name = batch
            .settings
            .as_ref()
            .is_some_and(|settings| settings.name == file.settings.name);
        if !has_the_name && old.parent() != path.parent() {
            continue;
        }

        let leases = leases::list(client).await?;
        let is_ours = |lease: &&LeaseView| {
            lease.batch == batch.batch && file.lanes.iter().any(|it| it.id == lease.lane)
        };
        let Some(LeaseView { lane, .. }) = leases.iter().find(is_ours) else {
            continue;
        };

        if cancels && !is_attended(&state.run_worker(batch.id)) {
            cancel_unfinished(client, state, &batch.origin).await?;
        } else if !cancels {
            bail!(
                "`{lane}` is running in {}, whose file {} is gone; if this is that file, give it its old name again to go \
                 on, or add --new to start afresh",
                batch.batch,
                plain(&old.to_string_lossy())
            );
        }
    }
    Ok(())
}

fn is_empty(folder: &Path) -> bool {
    std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .next()
        .is_none()
}

/// The file in a batch's origin, which is that file as a shell's word and then any `--only`.
fn file_of(origin: &str) -> Option<PathBuf> {
    let path = match origin.strip_prefix('\'') {
        Some(quoted) => quoted.rsplit_once('\'')?.0.replace(r"'\''", "'"),
        None => origin.split(' ').next()?.into(),
    };
    path.starts_with('/').then(|| path.into())
}

/// Names the batches whose own `run` is gone. They went on while this `run` led, and now nothing
/// will start the rest of their lanes.
pub async fn warn_of_unattended(client: &mut Client, state: &StateDir) -> Result<()> {
    let mut workers = std::fs::read_dir(state.runs())
        .into_iter()
        .flatten()
        .flatten();
    if workers.any(|folder| !is_attended(&folder.path())) {
        for batch in unattended(client, state)
            .await?
            .iter()
            .filter(|batch| batch.state() == BatchState::Running)
        {
            let name = &batch.batch;
            let file = plain(&batch.origin);
            note!(
                "note: the `run` of {name} is gone; `laneway run {file}` goes on, `laneway cancel {name}` ends it"
            );
        }
    }
    Ok(())
}
