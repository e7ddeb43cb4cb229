//! Uploads what must reach the leader before an attempt's result does: its log, its checkpoint, its
//! diff and its unlanded work.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use laneway_proto::{AttemptRef, ChangeState, CheckpointPiece, Ending, Report, Saved, Stored};
use laneway_runtime::client::Fleet;

use super::Context;
use super::diffs::Diffs;
use super::outcome::add_detail;
use crate::attempt_dir::{AttemptDir, is_empty};
use crate::checkpoint::{Checkpoint, WORKSPACE};
use crate::kept::Packed;
use crate::log::{Log, Sent};
use crate::{transfer, workspace};

pub struct PendingUploads {
    pub(super) attempt_dir: AttemptDir,
    pub(super) checkpoint: Checkpoint,
    pub(super) log: Sent,
    pub(super) diffs: Diffs,
}

impl PendingUploads {
    /// Gathers what is left of an attempt that an earlier process of this worker ran, or that never
    /// started.
    pub fn salvage(context: &Context, attempt: AttemptRef, dir_number: u32) -> Self {
        let attempt_dir = AttemptDir::new(&context.home, dir_number);
        let log = Log::salvage(&context.home, attempt.clone(), context.bulk.clone());
        Self {
            diffs: Diffs::new(attempt.clone(), context.bulk.clone()),
            checkpoint: Checkpoint::new(attempt_dir.clone(), attempt, context.bulk.clone()),
            attempt_dir,
            log,
        }
    }

    /// Uploads everything and clears the attempt's folders. Returns the report, which now says
    /// where the work is.
    pub async fn ship(mut self, mut report: Report, context: &Context) -> Report {
        if let Some(rescued) = Box::pin(workspace::rescue(&self.attempt_dir)).await {
            report.saved = Some(rescued.into());
        }
        let is_in_the_checkpoint = report
            .saved
            .as_ref()
            .is_some_and(|saved| saved.stored() == Stored::Checkpoint);
        if may_run_again(&report) || is_in_the_checkpoint {
            self.save_checkpoint(&mut report, context).await;
        }

        // The blob store of a `run` is on the same disk, so a copy there would protect nothing.
        if report.saved.is_some() && !context.is_local {
            Box::pin(self.store_branches(&mut report, context)).await;
        }

        self.diffs.ship().await;
        _ = self.log.await;
        match self.attempt_dir.clear().await {
            Ok(()) => context.cleared.add(self.attempt_dir),
            Err(error) => {
                context.disk.blame_for_folders();
                tracing::warn!("cannot clear the attempt's folders: {error}");
            }
        }
        report
    }

    /// Uploads the checkpoint. An agent's workspace that does not go up whole stays on this worker.
    async fn save_checkpoint(&mut self, report: &mut Report, context: &Context) {
        let cause = match self.checkpoint.save().await {
            Ok(None) => return,
            Ok(Some(cause)) => {
                format!("its checkpoint lacks a part of the workspace, since {cause}")
            }
            Err(error) => format!("its checkpoint is not saved, since {error:#}"),
        };

        tracing::warn!("{cause}");
        add_detail(report, &cause);

        let workspace = self.attempt_dir.checkpoint().join(WORKSPACE);
        if report.tokens.is_some() || report.ending() == Ending::Lost {
            report
                .saved
                .take_if(|saved| saved.stored() == Stored::Checkpoint);
            if workspace.is_dir() && !is_empty(&workspace) {
                match context.kept.keep_folder(&workspace, &name_of(report)) {
                    Ok(place) => {
                        report.saved = Some(
                            Saved {
                                place: place.to_string_lossy().into(),
                                ..Saved::default()
                            }
                            .into(),
                        );
                    }
                    Err(error) => {
                        add_detail(report, &format!("its workspace cannot be kept: {error}"))
                    }
                }
            }
        }
    }

    async fn store_branches(&self, report: &mut Report, context: &Context) {
        let name = name_of(report);
        let attempt = report.attempt.clone();
        let Some(saved) = report.saved.as_mut() else {
            return;
        };
        let clone = if saved.place.is_empty() {
            &saved.rest_place
        } else {
            &saved.place
        };
        if saved.branch.is_empty() || clone.is_empty() {
            return;
        }

        let store = async {
            let packed = Packed::new(clone.as_ref(), &saved.branch, &self.attempt_dir).await?;
            upload(&packed, attempt, context).await?;
            anyhow::Ok(packed)
        };

        match store.await {
            Ok(packed) => {
                saved.set_stored(Stored::Bundle);
                let tidied = async { context.kept.note_copy(packed, &name, &context.cache) };
                if let Err(error) = tidied
                    .await
                    .and(context.kept.drop_evicted(&context.cache).await)
                {
                    tracing::warn!("cannot tidy the saved work: {error:#}");
                }
            }
            Err(error) => add_detail(
                report,
                &format!("its saved work is only on its worker, since {error:#}"),
            ),
        }
    }
}

async fn upload(packed: &Packed, attempt: Option<AttemptRef>, context: &Context) -> Result<()> {
    let file = Arc::new(packed.tar.try_clone()?);
    let size = packed.tar.metadata()?.len();
    let put = |mut leader: Fleet| {
        let first = CheckpointPiece {
            attempt: attempt.clone(),
            saved: true,
            ..CheckpointPiece::default()
        };
        let pieces = transfer::pieces(file.clone(), size, first);
        async move { leader.put_bundle(pieces).await }
    };
    context
        .bulk
        .clone()
        .call(put)
        .await
        .map(drop)
        .map_err(|status| anyhow!("{}", status.message()))
}

fn name_of(report: &Report) -> String {
    report
        .attempt
        .as_ref()
        .map(|attempt| format!("{}-{}", attempt.batch_uid, attempt.fence))
        .unwrap_or_default()
}

/// A change that is not merged may come back to its agent, and so may its word that none is needed.
fn may_run_again(report: &Report) -> bool {
    let state = report.change.as_ref().map(|change| change.state());

    match report.ending() {
        Ending::Succeeded => state.is_some_and(|state| state != ChangeState::Merged),
        Ending::NotNeeded => report.tokens.is_some(),
        ending => ending != Ending::Split,
    }
}
