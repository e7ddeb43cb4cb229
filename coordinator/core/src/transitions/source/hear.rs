//! Acts on what trusted people have said. A word is noted as heard in the same transaction that
//! passes it on, so it is acted on once.

use std::collections::BTreeSet;

use laneway_model::ids::LaneIndex;
use laneway_model::states::{is_final, is_satisfied};
use laneway_model::time::Now;
use laneway_proto::{DueAnswer, LaneState};

use crate::effects::Effects;
use crate::rules::steering;
use crate::rules::{checkout, posts, replies};
use crate::source::{Order, Word};
use crate::state::{Batch, LaneKey, Phase, State};
use crate::transitions::{approve, cancel, retry};

/// The most turns that comments cause before someone says `/laneway retry`. It ends a quarrel with a
/// bot that passes for a person.
const TURNS: u32 = 20;
/// The most lanes that one word is for, since their records go in one transaction.
const AUDIENCE: usize = 50;

/// Returns false if some words have to wait, since a lane has no room for them.
pub fn on_the_issue(
    state: &mut State,
    now: Now,
    (id, root): LaneKey,
    words: &[Word],
    out: &mut Effects,
) -> bool {
    hear(state, now, (id, root), words, out, |batch, word| {
        let family = batch.plan().family(root).take(AUDIENCE);
        if word.order == Some(Order::Cancel) || word.text.is_empty() {
            return family.collect();
        }
        let asking = family.filter(|&lane| batch.lane(lane).awaits_an_answer());
        BTreeSet::from_iter(asking.chain(listeners(batch, root)))
            .into_iter()
            .collect()
    })
}

pub fn on_the_pull(
    state: &mut State,
    now: Now,
    key: LaneKey,
    words: &[Word],
    out: &mut Effects,
) -> bool {
    let known = state
        .batch(key.0)
        .lane(key.1)
        .thread()
        .map_or(0, |it| it.heard.len());
    let is_heard = hear(state, now, key, words, out, |_, _| vec![key.1]);

    let batch = state.batch_mut(key.0);
    let status = batch.lane(key.1);
    let fresh = status
        .thread()
        .map_or(&[][..], |thread| &thread.heard[known..]);
    let asks =
        |word: &&Word| fresh.contains(&word.version) && !word.is_quiet && !word.text.is_empty();
    let mut lines = Vec::from_iter(words.iter().filter(asks).map(|word| word.line.clone()));

    if let Some(attempt) = status
        .reply()
        .map(|reply| reply.attempt)
        .filter(|_| !lines.is_empty())
    {
        batch.edit_thread(key.1, now, out, |thread| {
            // One answer is for all that is still unanswered.
            let earlier = thread.answer.take();
            lines.extend(earlier.map(|due| due.line));
            let line = lines[0]
                .clone()
                .filter(|_| lines.iter().all(|it| *it == lines[0]));
            thread.answer = Some(DueAnswer { attempt, line });
        });
    }
    is_heard
}

/// The lanes that do the issue's work now: its own, or else the parts into which that was split.
pub fn listeners(batch: &Batch, root: LaneIndex) -> Vec<LaneIndex> {
    let is_split = |lane| matches!(batch.lane(lane).phase(), Phase::Split(_));
    if !is_split(root) {
        return vec![root];
    }

    let parts = batch
        .plan()
        .family(root)
        .filter(|&lane| !is_split(lane) && !batch.lane(lane).is_change_over());
    parts.take(AUDIENCE).collect()
}

fn hear(
    state: &mut State,
    now: Now,
    (id, keeper): LaneKey,
    words: &[Word],
    out: &mut Effects,
    audience: impl Fn(&Batch, &Word) -> Vec<LaneIndex>,
) -> bool {
    let mut has_room = true;
    for word in words {
        let batch = state.batch(id);
        let has_heard = |key| {
            batch
                .lane(keeper)
                .thread()
                .is_some_and(|thread| thread.heard.contains(key))
        };
        if has_heard(&word.version) {
            continue;
        }
        let word = &if has_heard(&word.key) {
            word.as_edited()
        } else {
            word.clone()
        };
        let lanes = audience(batch, word);
        let is_full = |&lane: &LaneIndex| !replies::has_room(&batch.draft(lane), &word.text);
        if let Some(full) = lanes.iter().copied().find(is_full) {
            has_room = false;
            if word.is_by_a_bot {
                continue;
            }
            // A turn takes what waits, and so makes room.
            let mut record = batch.draft(full);
            replies::insist(&mut record);
            if batch.facts(full) != Some(&record) {
                state.batch_mut(id).save_lane(full, record, now, out);
            }
            break;
        }

        // A person approves the heads that the status has shown them.
        let root = batch.plan().root_of(keeper).unwrap_or(keeper);
        let order = word
            .order
            .filter(|order| *order != Order::Approve || posts::status(batch, root).is_none());
        // An answer to one part's question causes no turn of the others.
        let asking = Vec::from_iter(
            lanes
                .iter()
                .copied()
                .filter(|&lane| batch.lane(lane).awaits_an_answer()),
        );

        for lane in lanes {
            if !word.text.is_empty() {
                let is_quiet = word.is_quiet || !(asking.is_empty() || asking.contains(&lane));
                tell(
                    state,
                    now,
                    (id, lane),
                    &Word {
                        is_quiet,
                        ..word.clone()
                    },
                    out,
                );
            }
            if let Some(order) = order {
                obey(state, now, (id, lane), order, out);
            }
        }
        state
            .batch_mut(id)
            .edit_thread(keeper, now, out, |thread| thread.heard.extend(word.keys()));
    }

    has_room
}

fn tell(state: &mut State, now: Now, (id, lane): LaneKey, word: &Word, out: &mut Effects) {
    let batch = state.batch(id);
    let status = batch.lane(lane);
    let mut record = batch.draft(lane);
    let turns = status.thread().map_or(0, |thread| thread.turns);
    let has_a_turn_coming = replies::untried(status).is_some_and(|reply| !reply.is_quiet);

    let is_too_often =
        turns >= TURNS || (word.is_by_a_bot && record.ejections >= checkout::rounds(state, batch));
    let is_quiet =
        word.is_quiet || is_too_often || matches!(word.order, Some(Order::Approve | Order::Cancel));
    if !word.is_by_a_bot {
        record.ejections = 0;
    }
    if !is_quiet && !has_a_turn_coming {
        record.ejections += u32::from(word.is_by_a_bot);
        record.thread.get_or_insert_default().turns += 1;
    }

    replies::add(&mut record, status, &word.text, is_quiet);
    state.batch_mut(id).save_lane(lane, record, now, out);
}

/// Does what the command of the same name does. An order that does not apply does nothing.
pub fn obey(state: &mut State, now: Now, key: LaneKey, order: Order, out: &mut Effects) {
    let (id, lane) = key;
    let batch = state.batch(id);
    let status = batch.lane(lane);
    let has_ended_unsatisfied =
        |it: LaneState| is_final(it) && !is_satisfied(it) && it != LaneState::Skipped;
    let is_being_cancelled = batch
        .facts(lane)
        .is_some_and(|it| it.outcome() == LaneState::Cancelled);

    let record = match order {
        _ if status.is_gone() => return,
        Order::Cancel if cancel::may_cancel(batch, lane) => {
            return cancel::end_lane(state, now, key, "a person has said so", out);
        }
        Order::Approve if status.phase() == Phase::Held => approve::approved(batch, lane, now),
        Order::Retry
            if batch.state_of(lane).is_some_and(has_ended_unsatisfied)
                || is_being_cancelled
                || steering::takes_feedback(state, key) =>
        {
            let mut record = retry::revived(batch, lane, now);
            record.thread.get_or_insert_default().turns = 0;
            replies::insist(&mut record);
            record
        }
        Order::Cancel | Order::Approve | Order::Retry => return,
    };

    out.note(batch.lane_note(lane, "goes on at a person's word"));
    state.batch_mut(id).save_lane(lane, record, now, out);
}
