//! A batch's webhook is due whenever the batch has come to rest in a way that it has not been told of.

use laneway_model::ids::BatchId;
use laneway_model::states::Word;
use laneway_model::time::Now;
use laneway_proto::{BatchState, BatchView, SecretRef, Webhook};

use super::batch::Batch;
use super::history::Shelf;
use super::{Action, Duty, Effects, State, view};

#[derive(Debug)]
pub struct Notice {
    /// The same when a successor sends it again.
    pub id: String,
    pub batch: BatchView,
    pub hook: Webhook,
    /// Where the URL is, if the settings name a secret that the owner may have.
    pub secret: Option<SecretRef>,
}

/// The id of the notice that the batch owes.
pub fn owed(batch: &Batch) -> Option<String> {
    batch
        .settings()
        .notify
        .as_ref()
        .filter(|_| batch.shelf == Shelf::Stored && batch.state() != BatchState::Running)?;
    let (uid, at) = (&batch.header.uid, batch.last_ending.0.max(batch.header.changed_at));
    Some(format!("{uid}-{}-{at}", batch.state().word())).filter(|id| *id != batch.header.notified)
}

/// One at a time for each batch, so that they arrive in order.
pub fn send_due(state: &mut State, now: Now, out: &mut Effects) {
    for batch in state.batches.values().filter(|_| state.writable && state.config.duty != Duty::Errand) {
        if let Some(id) = owed(batch).filter(|_| !state.notifying.contains(&batch.id())) {
            let hook = batch.settings().notify.clone().unwrap_or_default();
            let secret = state.fleet.secret(batch.owner(), "", &hook.secret).cloned();
            let notice = Notice { id, batch: view::batch(state, batch, now), hook, secret };
            out.act(Action::Notify(notice.into()));
            state.notifying.insert(batch.id());
        }
    }
}

/// It was delivered, or given up on.
pub fn sent(state: &mut State, now: Now, batch: BatchId, id: String, out: &mut Effects) {
    state.notifying.remove(&batch);
    if let Some(batch) = state.batches.get_mut(&batch).filter(|batch| batch.shelf == Shelf::Stored) {
        batch.header.notified = id;
        batch.put_header(now, out);
    }
}
