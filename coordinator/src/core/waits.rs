//! Adds up how long a batch's lanes have waited, for each reason.
//!
//! It samples, because a reason is worked out when it is asked for, and following each change would cost what waits.

use std::time::Duration;

use laneway_model::reason::Reason;
use laneway_model::time::{Now, Wall, micros};
use laneway_proto::{BatchState, Spell};

use super::{Duty, Effects, State, view};

const SAMPLE_EVERY: Duration = Duration::from_secs(1);
/// A failover forgets no more than this.
const SAVE_EVERY: Duration = Duration::from_secs(60);
/// When a spell begins or ends, so that a failover leaves the timeline whole.
const SAVE_SOON: Duration = Duration::from_secs(5);
/// Of a batch. Beyond it, the two of one reason that lie closest become one.
const SPELLS: usize = 200;

pub fn sample(state: &mut State, now: Now) {
    if now.boot - state.last_sample < SAMPLE_EVERY || !state.writable || state.config.duty == Duty::Errand {
        return;
    }
    // Time in which the leader itself stood still is no reason's.
    let step = (now.boot - std::mem::replace(&mut state.last_sample, now.boot)).min(2 * SAMPLE_EVERY);
    let running = state.batches.values().filter(|batch| batch.state() == BatchState::Running);
    let samples: Vec<_> = running.map(|batch| (batch.id(), view::waiting(state, batch, now))).collect();
    for (id, waiting) in samples {
        let spells = state.batches[&id].header.spells.len();
        for (reason, lanes, _) in waiting.into_iter().filter(|(reason, ..)| *reason != Reason::Dependencies) {
            let header = &mut state.batch_mut(id).header;
            let step = micros(step.min(now.wall - Wall(header.submitted_at)));
            note(
                &mut header.spells,
                Spell { code: reason.code().word().into(), from: now.wall.0 - step as i64, to: now.wall.0, lanes },
            );
            let sum = header.waited_us.entry(reason.code().word().into()).or_default();
            *sum = sum.saturating_add(step.saturating_mul(lanes.into()));
            state.unsaved_waits.entry(id).or_insert(now.boot + SAVE_EVERY);
        }
        let all = &state.batches[&id].header.spells;
        if all.len() > spells
            || all.iter().any(|spell| spell.to < now.wall.0 && now.wall - Wall(spell.to) < 2 * SAMPLE_EVERY)
        {
            state.unsaved_waits.entry(id).and_modify(|due| *due = (now.boot + SAVE_SOON).min(*due));
        }
    }
}

fn note(spells: &mut Vec<Spell>, new: Spell) {
    let join = |old: &mut Spell, new: &Spell| (old.to, old.lanes) = (old.to.max(new.to), old.lanes.max(new.lanes));
    match spells
        .iter_mut()
        .rfind(|old| old.code == new.code)
        .filter(|old| Wall(new.from) - Wall(old.to) < SAMPLE_EVERY / 2)
    {
        Some(old) => join(old, &new),
        None => spells.push(new),
    }
    if spells.len() > SPELLS {
        let with_the_one_before = |at: usize| {
            let before = spells[..at].iter().rposition(|old| old.code == spells[at].code)?;
            Some((spells[at].from - spells[before].to, before, at))
        };
        if let Some((_, before, at)) = (0..spells.len()).filter_map(with_the_one_before).min() {
            let later = spells.remove(at);
            join(&mut spells[before], &later);
        }
    }
}

/// A batch that has stopped running is saved at once, since its `run` may be about to exit.
pub fn save(state: &mut State, now: Now, out: &mut Effects) {
    state.unsaved_waits.retain(|id, due| {
        let Some(batch) = state.batches.get_mut(id) else { return false };
        let is_due = batch.state() != BatchState::Running || now.boot >= *due;
        if is_due {
            batch.put_header(now, out);
            out.end_transition();
        }
        !is_due
    });
}
