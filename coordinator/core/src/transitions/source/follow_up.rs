//! Looks at each lane of an open batch that has changed: whether people have spoken since its last
//! turn, whether what it is stacked on has moved, and whether it has something to post.
//!
//! All of that follows from the records, so a new leader finds what the last one had yet to do.

use std::collections::BTreeSet;

use laneway_model::ids::{BatchId, LaneIndex};
use laneway_model::time::Now;
use laneway_proto::{ChangeState, EjectionKind, LaneRecord, LaneState};

use super::{hear, link, pull};
use crate::effects::Effects;
use crate::rules::{posts, replies, steering};
use crate::state::{Batch, LaneKey, Phase, Standing, State};
use crate::transitions::merge_queue::change;
use crate::transitions::retry;

/// It comes before the pass, so nothing is merged or built on that is about to run again.
pub fn follow_up(state: &mut State, now: Now, out: &mut Effects) {
    if !state.is_writable() {
        return;
    }
    let with_a_source = state
        .batches()
        .values()
        .filter(|it| it.source().is_some() && it.is_in_the_store());

    for id in Vec::from_iter(with_a_source.map(Batch::id)) {
        while !state.batch(id).intake().news.is_empty() {
            state.relist_changes();
            take_news(state, now, id, out);
        }

        let batch = state.batch_mut(id);
        let has_work = batch.has_work();
        let intake = batch.intake_mut();
        if has_work || intake.has_work {
            intake.last_work = now.boot;
        }
        // Whoever waits for the batch to be idle should not wait for the next poll too.
        if std::mem::replace(&mut intake.has_work, has_work) && !has_work {
            intake.hasten(now.boot);
        }
    }
}

fn take_news(state: &mut State, now: Now, id: BatchId, out: &mut Effects) {
    let batch = state.batch_mut(id);
    let mut lanes = std::mem::take(&mut batch.intake_mut().news);
    lanes.extend(Vec::from_iter(
        lanes.iter().filter_map(|&lane| batch.plan().root_of(lane)),
    ));
    let dependents =
        BTreeSet::from_iter(lanes.iter().flat_map(|&lane| batch.plan().dependents(lane)));
    lanes.extend(dependents);

    for lane in lanes {
        pull::end_if_merged(state, now, (id, lane), out);
        if state.batch(id).is_open() && !state.batch(id).lane(lane).is_gone() {
            pass_on_to_parts(state.batch_mut(id), now, lane, out);
            wake(state, now, (id, lane), out);
            restack(state, now, (id, lane), out);
            out.end_transition();
        }

        let batch = state.batch_mut(id);
        let status = batch.lane(lane);
        let is_unlinked = status.phase() == Phase::Awaiting
            && status.thread().is_some_and(|it| it.awaits == link::UNREAD);
        if !batch.is_followed(lane) {
            batch.intake_mut().at_rest.remove(&lane);
        } else if !batch.intake().at_rest.contains(&lane) {
            batch.hurry_the_watch(now);
        }

        let owes = !posts::owed(batch, lane).is_empty();
        let intake = batch.intake_mut();
        if owes {
            intake.owing.entry(lane).or_default();
        } else {
            intake.owing.remove(&lane);
        }
        if is_unlinked {
            intake.hasten(now.boot);
        }
    }
}

/// What was said to a lane while it split is for its parts.
fn pass_on_to_parts(batch: &mut Batch, now: Now, lane: LaneIndex, out: &mut Effects) {
    let status = batch.lane(lane);
    let is_split = matches!(status.phase(), Phase::Split(_));
    let Some((root, reply)) = batch
        .plan()
        .root_of(lane)
        .zip(replies::untried(status).filter(|_| is_split).cloned())
    else {
        return;
    };

    let is_below = |&part: &LaneIndex| {
        lane == root || batch.plan().spec(part).provenance.part_of == Some(lane)
    };
    for part in Vec::from_iter(hear::listeners(batch, root).into_iter().filter(is_below)) {
        let mut record = batch.draft(part);
        if replies::has_room(&record, &reply.text) {
            replies::add(&mut record, batch.lane(part), &reply.text, reply.is_quiet);
            batch.save_lane(part, record, now, out);
        }
    }
    batch.save_lane(
        lane,
        LaneRecord {
            reply: None,
            ..batch.draft(lane)
        },
        now,
        out,
    );
}

/// Runs a lane again that has come to rest without having heard the latest words.
fn wake(state: &mut State, now: Now, key: LaneKey, out: &mut Effects) {
    let (id, lane) = key;
    let batch = state.batch(id);
    let status = batch.lane(lane);
    let Some(reply) = replies::untried(status).filter(|_| !status.is_change_over()) else {
        return;
    };

    let is_edited = status.thread().is_some_and(|thread| thread.is_edited);
    let is_due = match status.phase() {
        Phase::Ended(LaneState::Succeeded | LaneState::NotNeeded) | Phase::Held => {
            !reply.is_quiet || is_edited
        }
        Phase::Merging(_) => (!reply.is_quiet || is_edited) && !steering::is_landing(state, key),
        Phase::Ended(LaneState::NeedsHuman | LaneState::Failed) => !reply.is_quiet,
        _ => false,
    };
    if is_due {
        let record = LaneRecord {
            ejections: batch.draft(lane).ejections,
            ..retry::revived(batch, lane, now)
        };
        out.note(batch.lane_note(lane, "runs again, for what people have said"));
        state.batch_mut(id).save_lane(lane, record, now, out);
    }
}

/// Has a pull request applied again if what it is stacked on has moved since.
fn restack(state: &mut State, now: Now, key: LaneKey, out: &mut Effects) {
    let (id, lane) = key;
    let batch = state.batch(id);
    let status = batch.lane(lane);
    if !batch.is_followed(lane) || batch.plan().spec(lane).landing.is_unstacked {
        return;
    }

    let mut below = Vec::from_iter(batch.plan().dependencies(lane));
    // A lane that was split, or merged into another lane's branch, stands for what it needs.
    let mut at = 0;
    while let Some(&it) = below.get(at) {
        let other = batch.lane(it);
        let went_into_a_branch =
            other.is_change_over() && other.landed().is_some_and(|landed| !landed.merged);
        if went_into_a_branch || matches!(other.phase(), Phase::Split(_)) {
            let further = Vec::from_iter(
                batch
                    .plan()
                    .dependencies(it)
                    .filter(|it| !below.contains(it)),
            );
            below.extend(further);
        }
        at += 1;
    }

    let thread = status.thread().cloned().unwrap_or_default();
    let is_closed = |&&it: &&LaneIndex| {
        batch
            .lane(it)
            .change()
            .is_some_and(|change| change.state() == ChangeState::Closed)
    };
    let obstacle = match below.iter().find(is_closed) {
        _ if thread.awaits == link::UNREAD => return,
        // The next poll tells whether that issue counts as done.
        Some(closed) if batch.lane(*closed).is_gone() => return,
        Some(closed) => format!(
            "is stacked on `{}`, whose pull request was closed",
            batch.lane_id(*closed)
        ),
        None => thread.awaits,
    };
    if !obstacle.is_empty() {
        return change::give_up(
            state,
            now,
            key,
            (ChangeState::Open, &format!("it {obstacle}")),
            out,
        );
    }

    let moved = below
        .iter()
        .filter_map(|&it| batch.lane(it).thread())
        .map(|it| it.moved);
    let made = status.attempts().last().map_or(0, |last| last.fence);
    let are_all_met = below
        .iter()
        .all(|&it| batch.standing_of(it) == Standing::Met);
    if are_all_met && moved.fold(thread.unstacked, u64::max) > made {
        let cause = "what its pull request is stacked on has been merged or changed";
        change::eject(state, now, key, (EjectionKind::Stale, cause, ""), out);
    }
}
