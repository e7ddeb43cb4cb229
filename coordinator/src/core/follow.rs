//! Clients that follow a batch: each request is held until there is news.

use std::collections::BTreeSet;
use std::time::Duration;

use laneway_model::ids::BatchId;
use laneway_model::time::{Boot, Now};
use laneway_proto::{BatchState, Cursor, FollowRequest, Progress};

use super::batch::Batch;
use super::lane::Phase;
use super::{Action, Answer, Asker, Effects, Refusal, RequestId, State, query, view};

/// News is gathered for this long, so that a busy batch costs its followers ten replies a second.
const GATHER: Duration = Duration::from_millis(100);
const LONGEST_HOLD: Duration = Duration::from_secs(1);
const RUNNING_SHOWN: usize = 20;
/// More news than this is sent at once.
const PILE: usize = 1000;

pub struct Follower {
    request: RequestId,
    batch: BatchId,
    position: usize,
    since: Boot,
}

pub fn follow(
    state: &mut State,
    now: Now,
    id: RequestId,
    asker: &Asker,
    request: &FollowRequest,
) -> Result<Option<Answer>, Refusal> {
    let batch = state.find(asker, &request.batch)?;
    let position = match request.cursor {
        None => batch.news.len(),
        Some(cursor) if cursor.term == state.term => (cursor.position as usize).min(batch.news.len()),
        Some(_) => 0,
    };
    let follower = Follower { request: id, batch: batch.id(), position, since: now.boot };
    if request.at_once || request.cursor.is_none() || is_due(batch, &follower, now) {
        return Ok(Some(progress(state, batch, position, now)));
    }
    state.followers.push(follower);
    Ok(None)
}

pub fn answer_due(state: &mut State, now: Now, out: &mut Effects) {
    for follower in std::mem::take(&mut state.followers) {
        let Some(batch) = state.batches.get(&follower.batch) else {
            let gone = Refusal::NotFound("the batch has finished and passed its retention time".into());
            let refusal =
                if state.history.contains_key(&follower.batch) { state.at_hand(follower.batch).err() } else { None };
            out.act(Action::Reply(follower.request, Err(refusal.unwrap_or(gone))));
            continue;
        };
        if is_due(batch, &follower, now) {
            out.act(Action::Reply(follower.request, Ok(progress(state, batch, follower.position, now))));
        } else {
            state.followers.push(follower);
        }
    }
}

fn is_due(batch: &Batch, follower: &Follower, now: Now) -> bool {
    let news = batch.news.len() - follower.position;
    let hold = if news > 0 { GATHER } else { LONGEST_HOLD };
    batch.state() != BatchState::Running || news > PILE || now.boot - follower.since >= hold
}

fn progress(state: &State, batch: &Batch, position: usize, now: Now) -> Answer {
    let news = batch.news[position..].iter().zip(position as u64..);
    // A view is of the lane as it is now, so one says all that a second would.
    let mut seen = BTreeSet::new();
    let news = news.filter(|(lane, _)| batch.lane(**lane).phase != Phase::Absent && seen.insert(**lane));
    let (changed, next) = query::page(news.map(|(&lane, at)| (at, view::lane(state, batch, lane, now))), usize::MAX);
    let running = batch.leased.iter().filter(|&&lane| batch.lane(lane).phase == Phase::Running).take(RUNNING_SHOWN);
    Answer::Progress(Box::new(Progress {
        batch: Some(view::batch(state, batch, now)),
        changed,
        running: running.map(|&lane| view::lane(state, batch, lane, now)).collect(),
        cursor: Some(Cursor { term: state.term, position: next.unwrap_or(batch.news.len() as u64) }),
        more: next.is_some(),
    }))
}
