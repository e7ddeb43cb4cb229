//! Takes a person's request to change a batch or one of its lanes, and hands it to the transition
//! for its verb.

use laneway_model::if_set;
use laneway_model::money::Usd;
use laneway_model::time::Now;
use laneway_proto::{ChangeRequest, Changed, Verb};

use crate::action::{Asker, Refusal};
use crate::effects::Effects;
use crate::rules::batch_settings;
use crate::state::{State, find_receipt};
use crate::transitions::batch_change::BatchChange;
use crate::transitions::{approve, cancel, dismiss, pause, resume, retry, set, tell};

pub fn change(
    state: &mut State,
    now: Now,
    asker: &Asker,
    request: &ChangeRequest,
    out: &mut Effects,
) -> Result<Changed, Refusal> {
    let batch = state.find(asker, &request.batch)?;
    let name = batch.name().to_string();
    if let Some(lanes) = find_receipt(&batch.header().receipts, &request.key) {
        return Ok(Changed { batch: name, lanes });
    }

    let lane = if_set(request.lane.as_str())
        .map(|id| batch.find(id))
        .transpose()?;
    let verb = request.verb();
    if !request.message.is_empty() && (!matches!(verb, Verb::Retry | Verb::Tell) || lane.is_none())
    {
        return Err(Refusal::Conflict(
            "a message goes with the retry of one lane".into(),
        ));
    }
    let new = request.settings.clone().unwrap_or_default();
    let settings = batch_settings::with_fields(batch.settings(), &request.fields, &new, now.wall)?;

    let change = BatchChange {
        batch: batch.id(),
        lane,
        verb,
        key: &request.key,
        now,
    };
    let lanes = match (verb, lane) {
        (Verb::Cancel, None) => cancel::batch(state, change, out),
        (Verb::Cancel, Some(lane)) => cancel::lane(state, change, lane, out),
        (Verb::Retry, None) => retry::unsatisfied(state, change, out),
        (Verb::Retry, Some(lane)) => retry::lane(state, change, lane, &request.message, out),
        (Verb::RetryFailed | Verb::RetryOnlyFailed, None) => retry::failed(state, change, out),
        (Verb::Approve, Some(lane)) => approve::approve(state, change, lane, out),
        (Verb::Pause, None) => pause::batch(state, change, asker, out),
        (Verb::Interrupt, None) => pause::interrupt(state, change, out),
        (Verb::Resume, None) => resume::resume(state, change, asker, settings, out),
        (Verb::Set, None) => set::set(state, change, settings, request.cost_max.map(Usd), out),
        (Verb::Tell, Some(lane)) => tell::tell(state, change, lane, &request.message, out),
        (Verb::Dismiss, None) => dismiss::batch(state, change, out),
        (Verb::Dismiss, Some(lane)) => dismiss::lane(state, change, lane, out),
        (Verb::Tell, None) => Err(Refusal::Conflict("a message is for one lane".into())),
        (Verb::Approve, None) => Err(Refusal::Conflict("an approval is for one lane".into())),
        (
            Verb::Pause
            | Verb::Interrupt
            | Verb::Resume
            | Verb::Set
            | Verb::RetryFailed
            | Verb::RetryOnlyFailed,
            Some(_),
        )
        | (Verb::None, _) => Err(Refusal::Conflict(
            "a change needs a verb, and only cancel, retry, approve, tell and dismiss take a lane"
                .into(),
        )),
    }?;
    Ok(Changed { batch: name, lanes })
}
