//! The pass that starts lanes, in order; and the slower review that keeps large lanes from starving.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::time::Duration;

use laneway_shared::ids::BatchId;
use laneway_shared::reason::Reason;
use laneway_shared::time::{Boot, Now};

use super::queue::Rank;
use super::{Duty, Effects, State, drain, follow, grant, place};

const REVIEW_EVERY: Duration = Duration::from_secs(2);
/// A lane that has lacked only room for this long gets a worker kept clear for it.
const STARVED_AFTER: Duration = Duration::from_secs(5 * 60);

/// Starts what can start, and answers those who waited for that.
pub fn schedule(state: &mut State, now: Now, out: &mut Effects) {
    if std::mem::take(&mut state.worth_a_pass) {
        if state.config.duty != Duty::Errand {
            pass(state, now, out);
        }
        drain::dismiss_idle(state, out);
    }
    follow::answer_due(state, now, out);
    out.end_transition();
}

/// Looks at the first lane of each shape, so it costs what it starts and not what waits.
fn pass(state: &mut State, now: Now, out: &mut Effects) {
    let turn = |batch: BatchId, rank: Rank| Reverse((rank.priority, rank.path, batch, rank));
    let firsts = state.batches.values().filter_map(|batch| Some(turn(batch.id(), batch.queue.heads().next()?)));
    let mut turns: BinaryHeap<_> = firsts.collect();
    while let Some(Reverse((_, _, id, rank))) = turns.pop() {
        match place::admit(state, &state.batches[&id], rank.lane, now) {
            Ok(placement) => grant::grant(state, now, id, rank.lane, &placement, out),
            Err(reason) => {
                log_once(state, id, rank.lane, &reason, out);
                if !has_free_slot(state) {
                    return;
                }
                if matches!(reason, Reason::Parallel { .. }) {
                    continue;
                }
            }
        }
        turns.extend(state.batches[&id].queue.head_after(rank).map(|next| turn(id, next)));
    }
}

fn has_free_slot(state: &State) -> bool {
    state.workers.by_name.values().any(|worker| worker.session.is_some() && place::load(state, worker) < 1000)
}

fn log_once(state: &mut State, id: BatchId, lane: u32, reason: &Reason, out: &mut Effects) {
    let batch = state.batch_mut(id);
    let line = batch.queue.line(batch.plan.lane(lane).shape);
    if std::mem::replace(&mut line.logged, reason.code()) != reason.code() {
        out.note(batch.note(Some(lane), format!("waits ({}): {reason}", reason.code())));
    }
}

/// Looks at every shape, also those that a pass never reaches because others take each slot first.
pub(super) fn review(state: &mut State, now: Now, out: &mut Effects) {
    if now.boot < state.next_review {
        return;
    }
    state.next_review = now.boot + REVIEW_EVERY;
    state.worth_a_pass = true;
    let heads = state.batches.values().flat_map(|batch| batch.queue.heads().map(|rank| (batch.id(), rank.lane)));
    let heads: Vec<_> = heads.collect();
    let starved = heads.into_iter().filter_map(|head| Some((starved_since(state, now, head, out)?, head)));
    // The longest wait comes first, or a later one could take over a worker that is half cleared.
    let starved: BTreeSet<_> = starved.collect();
    let shape = |state: &State, (id, lane): (BatchId, u32)| (id, state.batches[&id].plan.lane(lane).shape);
    let before = std::mem::take(&mut state.kept_clear);
    for (_, (id, lane)) in starved {
        let kept_for = shape(state, (id, lane));
        let workers = place::candidates(state, &state.batches[&id], lane, now).unwrap_or_default();
        let free = workers.into_iter().filter(|worker| !state.kept_clear.contains_key(&worker.host()));
        // The worker that is being cleared already comes first, or none would ever get empty.
        let best =
            free.min_by_key(|worker| (before.get(&worker.host()) != Some(&kept_for), place::load(state, worker)));
        if let Some(host) = best.map(|worker| worker.host()) {
            state.kept_clear.insert(host, kept_for);
        }
    }
}

fn starved_since(state: &mut State, now: Now, (id, lane): (BatchId, u32), out: &mut Effects) -> Option<Boot> {
    let reason = place::admit(state, &state.batches[&id], lane, now).err();
    if let Some(reason) = &reason {
        log_once(state, id, lane, reason, out);
    }
    let batch = state.batch_mut(id);
    let line = batch.queue.line(batch.plan.lane(lane).shape);
    match reason {
        Some(Reason::Cpus { .. } | Reason::Memory { .. } | Reason::Oversized { .. }) => {
            line.cramped_since.get_or_insert(now.boot);
        }
        // It still lacks only room, or has just got it: the clock runs on.
        Some(Reason::Slots { .. } | Reason::KeptClear { .. } | Reason::ShortOfMemory { .. }) | None => {}
        Some(_) => line.cramped_since = None,
    }
    line.cramped_since.filter(|since| now.boot - *since >= STARVED_AFTER)
}
