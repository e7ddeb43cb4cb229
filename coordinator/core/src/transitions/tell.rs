//! Gives a lane a person's message, by the way that fits what the lane is doing.

use laneway_model::ids::{Fence, LaneIndex};
use laneway_proto::{Message, Messages, to_worker};

use crate::action::Refusal;
use crate::effects::Effects;
use crate::rules::replies;
use crate::rules::steering::{self, Route};
use crate::state::State;
use crate::transitions::batch_change::BatchChange;
use crate::transitions::retry;

pub fn tell(
    state: &mut State,
    change: BatchChange<'_>,
    lane: LaneIndex,
    text: &str,
    out: &mut Effects,
) -> Result<u32, Refusal> {
    if text.trim().is_empty() {
        return Err(Refusal::Conflict("the message is empty".into()));
    }
    let running = match steering::route(state, state.batch(change.batch), lane)? {
        Route::Retry => return retry::lane(state, change, lane, text, out),
        Route::AtOnce(fence) => Some(fence),
        Route::NextAttempt => None,
    };
    retry::check_message(state.batch(change.batch), lane, text)?;

    let mut record = change.begin(state, out)?.draft(lane);
    if running.is_some() {
        let id = state.take_number(out);
        record.messages.push(Message {
            id,
            text: text.into(),
        });
    } else {
        replies::add(
            &mut record,
            state.batch(change.batch).lane(lane),
            text,
            false,
        );
    }
    state
        .batch_mut(change.batch)
        .save_lane(lane, record, change.now, out);

    let lanes = change.finish(state, 1, out);
    running
        .into_iter()
        .for_each(|fence| send(state, fence, out));
    Ok(lanes)
}

/// A worker that is away is told after its next Hello, or in the grant.
pub fn send(state: &State, fence: Fence, out: &mut Effects) {
    let lease = state.lease(fence);
    let messages = state.batch(lease.batch).lane(lease.lane).messages();
    let is_the_author = lease.job.is_none() && !lease.role.is_a_reviewer();

    if let Some(session) = state.workers().session_of(lease)
        && is_the_author
        && !messages.is_empty()
    {
        let messages = Messages {
            fence: fence.0,
            messages: messages.to_vec(),
        };
        out.send(session, to_worker::Message::Messages(messages));
    }
}
