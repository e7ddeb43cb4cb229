//! Answers the clients that follow a batch. Each request is held until there is news.

use std::time::Duration;

use laneway_model::time::Now;
use laneway_proto::{FollowRequest, Progress};

use crate::action::{Asker, Refusal, Responder};
use crate::effects::Effects;
use crate::state::{Batch, Follower, State};
use crate::views::lists;

/// News is gathered for this long, so that a busy batch costs each follower ten replies a second.
const GATHER: Duration = Duration::from_millis(100);
const LONGEST_HOLD: Duration = Duration::from_secs(1);
/// More news than this is sent at once.
const PILE: usize = 1000;

pub fn follow(
    state: &mut State,
    now: Now,
    asker: &Asker,
    request: &FollowRequest,
    responder: Responder<Progress>,
    out: &mut Effects,
) {
    let batch = match state.find(asker, &request.batch) {
        Ok(batch) => batch,
        Err(refusal) => return out.act(responder.reply(Err(refusal))),
    };
    let position = match request.cursor {
        None => batch.news_end(),
        Some(cursor) if cursor.term == state.term() => {
            (cursor.position as usize).min(batch.news_end())
        }
        // The cursor is from another leader, whose news was in another order.
        Some(_) => 0,
    };

    let follower = Follower {
        responder,
        batch: batch.id(),
        position,
        since: now.boot,
    };
    if request.at_once || request.cursor.is_none() || is_due(batch, &follower, now) {
        out.act(
            follower
                .responder
                .reply(Ok(lists::progress(state, batch, position, now))),
        );
    } else {
        state.add_follower(follower);
    }
}

pub fn answer_due(state: &mut State, now: Now, out: &mut Effects) {
    for follower in state.take_followers() {
        let answer = match (
            state.batches().get(&follower.batch),
            state.archived().get(&follower.batch),
        ) {
            (Some(batch), _) if is_due(batch, &follower, now) => {
                Ok(lists::progress(state, batch, follower.position, now))
            }
            (Some(_), _) => {
                state.add_follower(follower);
                continue;
            }
            (None, Some(archived)) => Err(archived.refusal()),
            (None, None) => Err(Refusal::NotFound(
                "the batch has finished and passed its retention time".into(),
            )),
        };
        out.act(follower.responder.reply(answer));
    }
}

fn is_due(batch: &Batch, follower: &Follower, now: Now) -> bool {
    let news = batch.news_end().saturating_sub(follower.position);
    let hold = if news > 0 { GATHER } else { LONGEST_HOLD };
    !batch.is_running() || news > PILE || now.boot - follower.since >= hold
}
