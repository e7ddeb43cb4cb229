//! The pass that starts lanes, in order; and the slower review that keeps large lanes from starving.

use std::collections::BTreeSet;
use std::time::Duration;

use laneway_model::ids::BatchId;
use laneway_model::reason::Reason;
use laneway_model::time::{Boot, Now, Wall};

use super::queue::Rank;
use super::turns::Turns;
use super::{
    Duty, Effects, State, accounts, drain, follow, grant, notify, park, place, sandboxes, spend, trace, waits,
};

const REVIEW_EVERY: Duration = Duration::from_secs(2);

/// Starts what can start, and answers those who waited for that.
pub fn schedule(state: &mut State, now: Now, out: &mut Effects) {
    state.turn_the_day(now);
    if state.worth_a_pass {
        spend::serve(state, now, out);
    }
    sandboxes::tend(state, now, out);
    park::update(state, now);
    if std::mem::take(&mut state.worth_a_pass) {
        if state.config.duty != Duty::Errand {
            pass(state, now, out);
            park::update(state, now);
        }
        drain::dismiss_idle(state, out);
    }
    waits::save(state, now, out);
    notify::send_due(state, now, out);
    trace::close_roots(state, now, out);
    follow::answer_due(state, now, out);
    out.end_transition();
}

/// Looks at the first lane of each line, so it costs what it starts and not what waits.
fn pass(state: &mut State, now: Now, out: &mut Effects) {
    state.alarm = Wall::NEVER;
    let mut turns = Turns::new(state);
    while let Some(turn) = turns.next(state) {
        let (id, rank) = (turn.batch, turn.rank);
        // Finding the same reason again would take a look at every worker.
        if !has_free_slot(state) && state.batch_mut(id).queue.line(rank.line).logged == "slots" {
            return;
        }
        let batch = &state.batches[&id];
        match place::admit(state, batch, rank.line, now) {
            Ok(placement) => {
                grant::grant(state, now, id, rank, placement, out);
                turns.go_on(state, &turn);
            }
            Err(reason) => {
                let group_must_wait = accounts::all_barred(state, batch, rank.lane, now.wall);
                heed(state, id, rank, &reason, out);
                match reason {
                    _ if !has_free_slot(state) => return,
                    Reason::Parallel { .. } => {}
                    Reason::MaintenanceShare { .. } => turns.skip_group(state, &turn),
                    _ if group_must_wait => turns.skip_group(state, &turn),
                    _ => turns.go_on(state, &turn),
                }
            }
        }
    }
}

fn has_free_slot(state: &State) -> bool {
    !state.fleet.spec.providers.is_empty() || state.workers.with_a_free_slot().next().is_some()
}

/// Sets the alarm for when the reason ends, and logs it if it is new.
fn heed(state: &mut State, id: BatchId, rank: Rank, reason: &Reason, out: &mut Effects) {
    state.alarm = state.alarm.min(reason.until().unwrap_or(Wall::NEVER));
    let batch = state.batch_mut(id);
    if std::mem::replace(&mut batch.queue.line(rank.line).logged, reason.code().word()) != reason.code().word() {
        out.note(batch.note(Some(rank.lane), format!("waits ({}): {reason}", reason.code().word())));
    }
}

/// Looks at every line, also those that a pass never reaches because others take each slot first.
pub(super) fn review(state: &mut State, now: Now, out: &mut Effects) {
    state.worth_a_pass |= state.alarm <= now.wall;
    if now.boot < state.next_review {
        return;
    }
    state.next_review = now.boot + REVIEW_EVERY;
    state.worth_a_pass = true;
    let mut heads = Vec::new();
    for batch in state.batches.values() {
        for group in batch.queue.groups() {
            let first = batch.queue.head_after(group, None);
            let all = std::iter::successors(first, |&rank| batch.queue.head_after(group, Some(rank)));
            let barred = first.is_some_and(|rank| accounts::all_barred(state, batch, rank.lane, now.wall));
            heads.extend(all.take(if barred { 1 } else { usize::MAX }).map(|rank| (batch.id(), rank)));
        }
    }
    let starved =
        heads.into_iter().filter_map(|(id, rank)| Some((starved_since(state, now, id, rank, out)?, id, rank.line)));
    // The longest wait comes first, or a later one could take over a worker that is half cleared.
    let starved: BTreeSet<_> = starved.collect();
    let before = std::mem::take(&mut state.kept_clear);
    for (_, id, line) in starved {
        let workers = place::candidates(state, &state.batches[&id], line, now).unwrap_or_default();
        let free = workers.into_iter().filter(|worker| !state.kept_clear.contains_key(&worker.host()));
        // The worker that is being cleared already comes first, or none would ever get empty.
        let best =
            free.min_by_key(|worker| (before.get(&worker.host()) != Some(&(id, line)), place::load(state, worker)));
        if let Some(host) = best.map(|worker| worker.host()) {
            state.kept_clear.insert(host, (id, line));
        }
    }
}

fn starved_since(state: &mut State, now: Now, id: BatchId, rank: Rank, out: &mut Effects) -> Option<Boot> {
    let reason = place::admit(state, &state.batches[&id], rank.line, now).err();
    if let Some(reason) = &reason {
        heed(state, id, rank, reason, out);
    }
    let starved_after = state.fleet.settings.starved_after;
    let line = state.batch_mut(id).queue.line(rank.line);
    match reason {
        Some(Reason::Cpus { .. } | Reason::Memory { .. } | Reason::Oversized { .. }) => {
            line.cramped_since.get_or_insert(now.boot);
        }
        // It still lacks only room, or has just got it: the clock runs on.
        Some(Reason::Slots { .. } | Reason::KeptClear { .. } | Reason::ShortOfMemory { .. }) | None => {}
        Some(_) => line.cramped_since = None,
    }
    line.cramped_since.filter(|since| now.boot - *since >= starved_after)
}

/// For the simulator: a lane that could start, and that no clock has held up since before the last review.
#[cfg(test)]
pub fn overlooked(state: &State, now: Now) -> Option<String> {
    // Reviews come with ticks, and a process that was paused has had none.
    let lag = REVIEW_EVERY + (now.boot - state.last_tick).max(Duration::from_millis(500));
    let then = Now {
        boot: Boot(now.boot.0.saturating_sub(lag.as_micros() as u64)),
        wall: Wall(now.wall.0 - lag.as_micros() as i64),
    };
    let mut heads = state.batches.values().flat_map(|batch| batch.queue.heads().map(move |rank| (batch, rank)));
    let (batch, rank) =
        heads.find(|(batch, rank)| [now, then].iter().all(|at| place::admit(state, batch, rank.line, *at).is_ok()))?;
    Some(format!("{} {}", batch.name, batch.plan.lane(rank.lane).id))
}
