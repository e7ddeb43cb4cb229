//! Deletes a finished batch at a person's word.

use laneway_model::time::Now;
use laneway_proto::DeleteRequest;

use crate::action::{Action, Asker, Note, Refusal};
use crate::effects::Effects;
use crate::state::{State, add_receipt, find_receipt, full_name};

/// Returns the batch's folder in the blob store, unless the request has been carried out before.
pub fn delete(
    state: &mut State,
    now: Now,
    asker: &Asker,
    request: &DeleteRequest,
    out: &mut Effects,
) -> Result<Option<String>, Refusal> {
    if find_receipt(&state.controls().receipts, &request.key).is_some() {
        return Ok(None);
    }
    let id = state.directory().find(asker, &request.batch)?;
    let header = state.header(id);
    let (name, uid) = (full_name(header), header.uid.clone());

    if !request.batch.contains('@') {
        return Err(Refusal::Conflict(format!(
            "a batch is deleted for good, so name its run too; the latest is `{name}`"
        )));
    }
    if let Some(damage) = state.archived().get(&id).and_then(|it| it.damage()) {
        return Err(Refusal::Conflict(damage.into()));
    }
    if state
        .batches()
        .get(&id)
        .is_some_and(|it| it.finished_at().is_none())
    {
        return Err(Refusal::Conflict(format!(
            "{name} has not finished; `laneway cancel {name}` ends it"
        )));
    }
    if header.scheduled_after != 0 {
        return Err(Refusal::Conflict(format!(
            "{name} carries its schedule on; `laneway cancel {name}` ends that"
        )));
    }
    state.must_be_writable()?;

    state.delete_batch(id, now.boot, out);
    state.edit_controls(now, out, |controls| {
        add_receipt(&mut controls.receipts, &request.key, 0)
    });
    out.note(Note::new(format!("{name} is deleted")));
    out.act(Action::Purge {
        batch: id,
        uid: uid.clone(),
    });
    Ok(Some(uid))
}
