//! Adds up how long a batch's lanes have waited, for each reason.
//!
//! The sums are sampled, because a reason is worked out when it is asked for, and following each
//! change would cost what waits.

use std::time::Duration;

use laneway_model::reason::Reason;
use laneway_model::time::{Now, Wall, micros};
use laneway_proto::Spell;

use crate::config::Mode;
use crate::effects::Effects;
use crate::rules::explain::{self, WaitingGroup};
use crate::state::{Batch, State, Timer};

/// A failover forgets no more than this.
const SAVE_EVERY: Duration = Duration::from_secs(60);
/// When a spell begins or ends it is saved this soon, so that a failover leaves the timeline whole.
const SAVE_SOON: Duration = Duration::from_secs(5);
/// The most spells of a batch. Beyond that, the two spells of one reason that lie closest become
/// one.
const SPELLS: usize = 200;

/// The sample is taken `late` after it was due.
pub fn sample(state: &mut State, now: Now, late: Duration) {
    if !state.is_writable() || state.config().mode == Mode::Offline {
        return;
    }
    // Time in which the leader itself stood still counts for no reason.
    let step = Timer::SAMPLE_EVERY + late.min(Timer::SAMPLE_EVERY);
    let running = state.batches().values().filter(|batch| batch.is_running());
    for (id, groups) in
        Vec::from_iter(running.map(|batch| (batch.id(), explain::waiting(state, batch, now))))
    {
        add_sample(state.batch_mut(id), groups, step, now);
    }
}

fn add_sample(batch: &mut Batch, groups: Vec<WaitingGroup>, step: Duration, now: Now) {
    let spells_before = batch.header().spells.len();
    let step = micros(step.min(now.wall - Wall(batch.header().submitted_at)));
    for WaitingGroup { reason, lanes, .. } in groups
        .into_iter()
        .filter(|group| group.reason != Reason::Dependencies)
    {
        let code = reason.code().word();
        batch.edit_waits(|sums, spells| {
            add_spell(
                spells,
                Spell {
                    code: code.into(),
                    from: now.wall.0 - step as i64,
                    to: now.wall.0,
                    lanes,
                },
            );
            let sum = sums.entry(code.into()).or_default();
            *sum = sum.saturating_add(step.saturating_mul(lanes.into()));
        });
        batch
            .reporting_mut()
            .save_waits_at
            .get_or_insert(now.boot + SAVE_EVERY);
    }

    let spells = &batch.header().spells;
    let has_just_ended = |spell: &Spell| {
        spell.to < now.wall.0 && now.wall - Wall(spell.to) < 2 * Timer::SAMPLE_EVERY
    };
    if (spells.len() > spells_before || spells.iter().any(has_just_ended))
        && let Some(due) = &mut batch.reporting_mut().save_waits_at
    {
        *due = (now.boot + SAVE_SOON).min(*due);
    }
}

fn add_spell(spells: &mut Vec<Spell>, new: Spell) {
    let join = |old: &mut Spell, new: &Spell| {
        old.to = old.to.max(new.to);
        old.lanes = old.lanes.max(new.lanes);
    };
    match spells.iter_mut().rfind(|old| old.code == new.code) {
        Some(old) if Wall(new.from) - Wall(old.to) < Timer::SAMPLE_EVERY / 2 => join(old, &new),
        Some(_) | None => spells.push(new),
    }

    if spells.len() > SPELLS {
        let gap_before = |at: usize| {
            let before = spells[..at]
                .iter()
                .rposition(|old| old.code == spells[at].code)?;
            Some((spells[at].from - spells[before].to, before, at))
        };
        if let Some((_, before, at)) = (0..spells.len()).filter_map(gap_before).min() {
            let later = spells.remove(at);
            join(&mut spells[before], &later);
        }
    }
}

/// A batch that has stopped running is saved at once, since its `run` may be about to exit.
pub fn save(state: &mut State, now: Now, out: &mut Effects) {
    for batch in state.batches_mut() {
        if batch
            .reporting()
            .save_waits_at
            .is_some_and(|due| now.boot >= due || !batch.is_running())
        {
            batch.reporting_mut().save_waits_at = None;
            batch.edit_header(now, out, |_| {});
            out.end_transition();
        }
    }
}
