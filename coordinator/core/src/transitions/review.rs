//! Keeps large lanes from starving. The review looks at every line, also those that a pass never
//! reaches because others take each slot first.

use std::collections::{BTreeMap, BTreeSet};

use laneway_model::ids::BatchId;
use laneway_model::reason::Reason;
use laneway_model::time::{Boot, Now};

use crate::effects::Effects;
use crate::rules::{account_choice, admit, placement};
use crate::state::{Rank, State, Worker};
use crate::transitions::pass;

pub fn review(state: &mut State, now: Now, out: &mut Effects) {
    // The longest wait comes first, or a later one could take over a worker that is half cleared.
    let mut starved = BTreeSet::new();
    for (id, rank) in heads(state, now) {
        if let Some(since) = starved_since(state, now, id, rank, out) {
            starved.insert((since, id, rank.line, rank.lane));
        }
    }

    let mut kept_clear = BTreeMap::new();
    for (_, id, line, lane) in starved {
        let workers = placement::candidates(state, state.batch(id).ready(lane, line), now)
            .unwrap_or_default();
        let free = workers
            .into_iter()
            .filter(|worker| !kept_clear.contains_key(&worker.host()));
        // The worker that is already being cleared comes first, or no worker would ever get empty.
        let is_being_cleared =
            |worker: &Worker| state.scheduling().kept_clear_for(&worker.host()) == Some((id, line));
        if let Some(worker) =
            free.min_by_key(|worker| (!is_being_cleared(worker), state.load_of(worker)))
        {
            kept_clear.insert(worker.host(), (id, line));
        }
    }
    state.keep_clear(kept_clear);
}

/// The first lane of each line. Of a group whose accounts are all barred, one line is enough.
fn heads(state: &State, now: Now) -> Vec<(BatchId, Rank)> {
    let mut heads = Vec::new();
    for batch in state.batches().values() {
        for group in batch.queue().groups() {
            let first = batch.queue().head_after(group, None);
            let all =
                std::iter::successors(first, |&rank| batch.queue().head_after(group, Some(rank)));
            let is_barred = first.is_some_and(|rank| {
                account_choice::are_all_barred(state, batch.ready(rank.lane, rank.line), now.wall)
            });
            heads.extend(
                all.take(if is_barred { 1 } else { usize::MAX })
                    .map(|rank| (batch.id(), rank)),
            );
        }
    }
    heads
}

/// Since when the lane has lacked only CPUs or memory, if that has gone on for too long.
fn starved_since(
    state: &mut State,
    now: Now,
    id: BatchId,
    rank: Rank,
    out: &mut Effects,
) -> Option<Boot> {
    let batch = state.batch(id);
    let so_far = batch.queue().line(rank.line).cramped_since();
    let since = match admit::admit(state, batch.ready(rank.lane, rank.line), now) {
        Ok(_) => so_far,
        Err(reason) => {
            pass::note_reason(state, id, rank, &reason, out);
            if matches!(
                reason,
                Reason::Cpus { .. } | Reason::Memory { .. } | Reason::Oversized { .. }
            ) {
                so_far.or(Some(now.boot))
            } else if matches!(
                reason,
                Reason::Slots { .. } | Reason::KeptClear { .. } | Reason::ShortOfMemory { .. }
            ) {
                // The lane still lacks only room, so its clock runs on.
                so_far
            } else {
                None
            }
        }
    };

    state.batch_mut(id).set_cramped_since(rank.line, since);
    since.filter(|since| now.boot - *since >= state.settings().starved_after)
}
