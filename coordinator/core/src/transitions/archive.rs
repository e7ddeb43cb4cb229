//! Moves finished batches to the blob store, and reads them back when they are asked for.

use std::time::Duration;

use laneway_model::ids::{BatchId, LaneIndex};
use laneway_model::time::Now;

use crate::action::Action;
use crate::codec::stored_batch::{ArchiveName, StoredBatch};
use crate::effects::Effects;
use crate::state::{ArchiveState, Batch, State};
use crate::transitions::notify;

/// A request to the blob store that has not been confirmed in this time is made again.
pub const ASK_AGAIN: Duration = Duration::from_secs(60);
/// The most requests of one kind to the blob store in one round.
pub const AT_ONCE: usize = 64;
/// A worker that is out of touch keeps its attempts this long by default, and may yet bring a lost
/// lane's result.
const LATE_RESULTS: Duration = Duration::from_secs(12 * 3600);

pub fn finished_batches(state: &mut State, now: Now, out: &mut Effects) {
    let due = state
        .batches()
        .values()
        .filter(|batch| is_due(state, batch, now))
        .take(AT_ONCE);
    for id in Vec::from_iter(due.map(Batch::id)) {
        // Each archive has a version of its own, so that a deposed leader's late upload replaces
        // nothing.
        let version = state.take_number(out);
        let batch = state.batch_mut(id);
        let archive = batch.begin_archiving(version, now.boot);
        out.act(Action::Archive {
            batch: id,
            uid: batch.header().uid.clone(),
            version,
            archive,
        });
        out.end_transition();
    }
}

fn is_due(state: &State, batch: &Batch, now: Now) -> bool {
    match batch.archive_state() {
        ArchiveState::Stored => {
            let is_old = |age| {
                age >= state.config().archive_after
                    && (age >= LATE_RESULTS.min(state.config().retention)
                        || !awaits_a_result(batch))
            };
            notify::owed(batch).is_none()
                && batch.header().scheduled_after == 0
                && batch.finished_at().is_some_and(|at| is_old(now.wall - at))
        }
        ArchiveState::Archiving { since, .. } => now.boot - since >= ASK_AGAIN,
        ArchiveState::Archived | ArchiveState::Purging { .. } => false,
    }
}

/// True if a late result could still turn a failure into a success, or give money back.
fn awaits_a_result(batch: &Batch) -> bool {
    let failed_unreported = |&lane: &LaneIndex| {
        batch
            .lane(lane)
            .attempts()
            .last()
            .is_some_and(|last| last.unreported)
    };
    let may_be_refunded = |lane| {
        batch
            .lane(lane)
            .attempts()
            .iter()
            .any(|attempt| attempt.unreported)
    };
    batch.by_phase().failed.iter().any(failed_unreported)
        || (batch.cost().presumed > 0 && batch.plan().all().any(may_be_refunded))
}

/// The blob store has this version. It counts unless the batch has changed since.
pub fn archived(state: &mut State, id: BatchId, version: u64, out: &mut Effects) {
    let Some(batch) = state.batches().get(&id) else {
        return;
    };
    if matches!(batch.archive_state(), ArchiveState::Archiving { version: asked, .. } if asked == version)
    {
        out.note(batch.note("folded into history"));
        state.finish_archiving(id, version, out);
    }
}

/// The shell has read this archive. It counts unless the batch has been reopened or purged since.
pub fn load_archived(state: &mut State, now: Now, name: ArchiveName, mut batch: StoredBatch) {
    let archived = state.archived().get(&BatchId(batch.header.id));
    if archived
        .is_some_and(|archived| archived.archive().as_ref() == Some(&name) && !archived.is_gone())
    {
        batch.header.layers = name.layers;
        state.add_archived_copy(batch, now);
    }
}
