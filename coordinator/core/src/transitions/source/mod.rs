//! An open batch's dealings with its source. A poll's answer is an input, and each write to the
//! forge follows from records that are committed first.

mod attempt;
mod follow_up;
mod hear;
mod link;
mod poll;
mod post;
mod pull;
mod retire;
mod take;

use std::time::Duration;

use laneway_model::ids::BatchId;
use laneway_model::time::Now;

use crate::action::Action;
use crate::config::Mode;
use crate::effects::Effects;
use crate::rules::checkout;
use crate::source::{Access, SourceAnswer, SourceReply, SourceRequest, SourceTask};
use crate::state::{Batch, State};

pub use attempt::note_attempt;
pub use follow_up::follow_up;
pub use poll::{hasten, landing_begins, read_before_landing};
pub use pull::{pull_is_closed, take_checks};

/// The shell gives up on a request well before this, so only a lost answer takes so long.
const PATIENCE: Duration = Duration::from_secs(900);

/// True if this leader may act for the batch's source. That of a `run` acts with its shell's token,
/// and so only while that `run` is there.
pub fn is_served(state: &State, batch: &Batch) -> bool {
    let has_its_run = || {
        state
            .workers()
            .connected()
            .any(|it| it.serves(batch) && !it.is_dismissed)
    };

    batch.source().is_some()
        && batch.is_in_the_store()
        && state.is_writable()
        && match state.config().mode {
            Mode::Offline => false,
            Mode::OneMachine => batch.is_local() && has_its_run(),
            Mode::Fleet => !batch.is_local() || has_its_run(),
        }
}

pub fn send_due(state: &mut State, now: Now, out: &mut Effects) {
    let served = state
        .batches()
        .values()
        .filter(|batch| is_served(state, batch));

    for id in Vec::from_iter(served.map(Batch::id)) {
        let intake = state.batch_mut(id).intake_mut();
        intake
            .call
            .take_if(|call| now.boot - call.began.boot > PATIENCE);
        intake
            .posting
            .take_if(|(_, since)| now.boot - *since > PATIENCE);

        if intake.call.is_none() && state.batch(id).is_open() && !retire::begin(state, now, id, out)
        {
            poll::begin(state, now, id, out);
        }
        post::begin(state, now, id, out);
    }
}

/// Returns the request's id.
fn send(state: &mut State, id: BatchId, task: SourceTask, out: &mut Effects) -> u64 {
    let batch = state.batch(id);
    let access = Access {
        uid: batch.header().uid.clone(),
        batch_name: batch.name().to_string(),
        name: batch.settings().name.clone(),
        source: batch.source().cloned().unwrap_or_default(),
        forge: batch
            .settings()
            .repo
            .as_ref()
            .and_then(|repo| repo.forge.clone()),
        token: checkout::forge_token(state, batch).and_then(|token| token.from),
    };

    let intake = state.batch_mut(id).intake_mut();
    intake.requests += 1;
    out.act(Action::Source(
        SourceRequest {
            batch: id,
            id: intake.requests,
            access,
            task,
        }
        .into(),
    ));
    intake.requests
}

pub fn answered(state: &mut State, now: Now, reply: SourceReply, out: &mut Effects) {
    let SourceReply {
        batch: id,
        id: asked,
        answer,
    } = reply;
    if !state.batches().get(&id).is_some_and(Batch::is_in_the_store) {
        return;
    }
    let intake = state.batch_mut(id).intake_mut();

    if let SourceAnswer::Posted(outcomes) = answer {
        if intake
            .posting
            .take_if(|(request, _)| *request == asked)
            .is_some()
        {
            post::finish(state, now, id, outcomes, out);
        }
        return;
    }
    let Some(call) = intake.call.take_if(|call| call.id == asked) else {
        return;
    };
    match (answer, call.retiring) {
        _ if !state.batch(id).is_open() => {}
        (SourceAnswer::Polled(found), _) => poll::finish(state, now, id, call.began, found, out),
        (SourceAnswer::Retired(true), Some(lanes)) => retire::finish(state, now, id, lanes, out),
        (SourceAnswer::Retired(_) | SourceAnswer::Posted(_), _) => {
            retire::put_off(state.batch_mut(id), now)
        }
    }
}
