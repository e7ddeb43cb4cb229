//! Calls a batch's webhook whenever the batch has come to rest in a way that the webhook has not
//! been told of.

use laneway_model::ids::BatchId;
use laneway_model::states::Word;
use laneway_model::time::Now;

use crate::action::{Action, Notice};
use crate::config::Mode;
use crate::effects::Effects;
use crate::state::{ArchiveState, Batch, State};
use crate::views::batch_view;

/// The id of the notice that the batch owes, if it owes one.
pub fn owed(batch: &Batch) -> Option<String> {
    if batch.settings().notify.is_none()
        || batch.archive_state() != ArchiveState::Stored
        || batch.is_running()
    {
        return None;
    }
    let header = batch.header();
    let id = format!(
        "{}-{}-{}",
        header.uid,
        batch.state().word(),
        batch.last_ending().0.max(header.changed_at)
    );
    (id != header.notified).then_some(id)
}

/// A batch sends one notice at a time, so that they arrive in order.
pub fn send_due(state: &mut State, now: Now, out: &mut Effects) {
    if !state.is_writable() || state.config().mode == Mode::Offline {
        return;
    }
    let idle = state
        .batches()
        .values()
        .filter(|batch| !batch.reporting().is_notifying);
    for (batch, id) in Vec::from_iter(idle.filter_map(|batch| Some((batch.id(), owed(batch)?)))) {
        state.batch_mut(batch).reporting_mut().is_notifying = true;

        let batch = state.batch(batch);
        let hook = batch.settings().notify.clone().unwrap_or_default();
        let secret = state
            .fleet()
            .secret(batch.owner(), None, &hook.secret)
            .cloned();
        out.act(Action::Notify(
            Notice {
                id,
                batch: batch_view::of(state, batch, now),
                hook,
                secret,
            }
            .into(),
        ));
    }
}

/// The notice was delivered, or given up on.
pub fn sent(state: &mut State, now: Now, batch: BatchId, id: String, out: &mut Effects) {
    if !state.batches().contains_key(&batch) {
        return;
    }
    let batch = state.batch_mut(batch);
    batch.reporting_mut().is_notifying = false;
    if batch.archive_state() == ArchiveState::Stored {
        batch.edit_header(now, out, |header| header.notified = id);
    }
}
