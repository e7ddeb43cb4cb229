//! Removes what is past the retention time.

use std::time::Duration;

use laneway_model::ids::BatchId;
use laneway_model::time::{Boot, Now, Wall, micros};
use laneway_proto::BatchRecord;

use super::archive::{ASK_AGAIN, AT_ONCE};
use crate::action::Action;
use crate::config::Mode;
use crate::effects::Effects;
use crate::state::{ArchiveState, ArchivedBatch, Batch, State, day_of};

/// The ledger keeps at least this much, for workers that are late.
const KEPT_DAYS: Duration = Duration::from_secs(3 * 86_400);

/// Days go with the batches that they paid for, one in each round.
pub fn oldest_day(state: &mut State, now: Now, out: &mut Effects) {
    let Some(&oldest) = state.ledger().days().keys().next() else {
        return;
    };
    let kept = state.config().retention.max(KEPT_DAYS);
    let since = Wall(
        state
            .clock()
            .at_the_least(now)
            .0
            .saturating_sub_unsigned(micros(kept))
            .max(0),
    );
    if oldest < day_of(state.fleet().zone(), since) {
        state.remove_day(oldest, out);
        out.end_transition();
    }
}

pub fn expired_batches(state: &mut State, now: Now, out: &mut Effects) {
    // A `run` knows nothing of the retention time that a coordinator in the same folder was given.
    let is_ours =
        |header: &BatchRecord| state.config().mode == Mode::Fleet || !header.origin.is_empty();
    let today = state.clock().at_the_least(now);
    let has_expired = |header: &BatchRecord, finished_at: Wall| {
        today - finished_at >= state.config().retention
            && is_ours(header)
            && header.scheduled_after == 0
    };
    let is_time_to_ask =
        |asked: Option<Boot>| asked.is_none_or(|since| now.boot - since >= ASK_AGAIN);

    let archived = state.archived().values().filter(|old| {
        (old.is_gone() || has_expired(old.header(), old.finished_at()))
            && is_time_to_ask(old.purging_since())
            && old.archive().is_some()
    });
    let stored = state
        .batches()
        .values()
        .filter(|batch| match batch.archive_state() {
            // A batch that lies on layers is archived first. A successor could not load it once its
            // layers were gone.
            ArchiveState::Stored | ArchiveState::Archiving { .. }
                if !batch.header().layers.is_empty() =>
            {
                false
            }
            ArchiveState::Stored | ArchiveState::Archiving { .. } => batch
                .finished_at()
                .is_some_and(|at| has_expired(batch.header(), at)),
            ArchiveState::Purging { since } => is_time_to_ask(Some(since)),
            ArchiveState::Archived => false,
        });
    let headers = archived
        .map(ArchivedBatch::header)
        .take(AT_ONCE)
        .chain(stored.map(Batch::header).take(AT_ONCE));

    for (batch, uid) in
        Vec::from_iter(headers.map(|header| (BatchId(header.id), header.uid.clone())))
    {
        state.begin_purging(batch, now.boot);
        out.act(Action::Purge { batch, uid });
    }
}

/// The blob store has removed all of the batch.
pub fn purged(state: &mut State, id: BatchId, out: &mut Effects) {
    state.finish_purging(id, out);
}
