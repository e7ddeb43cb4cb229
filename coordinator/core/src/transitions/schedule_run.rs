//! Starts the runs of batches that have a `schedule`.
//!
//! The latest run carries its schedule on. The transaction that makes the next run also takes the
//! schedule from the one before, so each time fires once.

use std::sync::Arc;
use std::time::Duration;

use laneway_model::ids::BatchId;
use laneway_model::time::{Now, Wall};
use laneway_proto::{BatchRecord, BatchSettings};

use crate::config::Mode;
use crate::effects::Effects;
use crate::rules::{batch_settings, timing};
use crate::state::{Batch, Plan, State};
use crate::transitions::submit;

/// A schedule that has got further ahead than this was moved on by a wrong clock.
const AHEAD: Duration = Duration::from_secs(86_400);

fn runs_of<'a>(state: &'a State, settings: &'a BatchSettings) -> impl Iterator<Item = &'a Batch> {
    let all = state.batches().values();
    all.filter(|batch| batch.owner() == settings.owner && batch.settings().name == settings.name)
}

/// The run that carries on the schedule of this owner's batch of this name.
pub fn carrier(state: &State, settings: &BatchSettings) -> Option<BatchId> {
    runs_of(state, settings)
        .find(|batch| batch.header().scheduled_after != 0)
        .map(Batch::id)
}

/// The same, if giving this file again would change nothing.
pub fn same_schedule(state: &State, settings: &BatchSettings, plan: &Plan) -> Option<BatchId> {
    let batch = state.batch(carrier(state, settings)?);
    let as_filed = |plan: &Plan, at| {
        let mut lane = plan.spec(at);
        lane.provenance = Default::default();
        lane
    };
    let filed = Plan::decode(batch.plan().submitted(), []).ok()?;

    let is_the_same = batch.header().filed.as_ref() == Some(settings)
        && filed.lane_count() == plan.lane_count()
        && plan
            .all()
            .all(|at| as_filed(plan, at) == as_filed(&filed, at));
    is_the_same.then(|| batch.id())
}

/// A first run that has yet to start is cancelled with its schedule.
pub fn end(batch: &mut Batch, now: Now, out: &mut Effects) {
    let epoch = batch.epoch() + 1;
    batch.change_header(now, out, |header| {
        header.scheduled_after = 0;
        if std::mem::take(&mut header.awaits_its_time) {
            header.cancelled_epoch = epoch;
            header.changed_at = now.wall.0;
        }
    });
}

pub fn start_due(state: &mut State, now: Now, out: &mut Effects) {
    if state.config().mode != Mode::Fleet {
        return;
    }
    let carriers = state
        .batches()
        .values()
        .filter(|it| it.header().scheduled_after != 0);

    for id in Vec::from_iter(carriers.map(Batch::id)) {
        let batch = state.batch(id);
        let is_unfinished =
            |run: &&Batch| run.finished_at().is_none() && !run.header().awaits_its_time;

        if Wall(batch.header().scheduled_after) - now.wall > AHEAD {
            move_on(state.batch_mut(id), now, out);
        } else if timing::next_run(state, batch).is_none_or(|at| at > now.wall) {
            continue;
        } else if let Some(run) = { runs_of(state, batch.settings()).find(is_unfinished) } {
            out.note(
                batch
                    .note(format!(
                        "its schedule skips this time, since {} is unfinished",
                        run.name()
                    ))
                    .warning(),
            );
            move_on(state.batch_mut(id), now, out);
        } else {
            start(state, now, id, out);
        }
        out.end_transition();
    }
}

/// Times that were missed while no coordinator led come to one.
fn move_on(batch: &mut Batch, now: Now, out: &mut Effects) {
    batch.edit_header(now, out, |header| header.scheduled_after = now.wall.0);
}

fn start(state: &mut State, now: Now, id: BatchId, out: &mut Effects) {
    let batch = state.batch(id);
    let old = batch.header();

    if old.awaits_its_time {
        let settings = batch_settings::start_deadline(batch.settings().clone(), now.wall);
        return state.batch_mut(id).change_header(now, out, |header| {
            header.awaits_its_time = false;
            header.scheduled_after = now.wall.0;
            header.submitted_at = now.wall.0;
            header.settings = Some(settings);
        });
    }

    // What `set` has changed, such as a lower cap, holds for the later runs too.
    let filed = old.filed.clone().unwrap_or_default();
    let settings = BatchSettings {
        deadline: 0,
        deadline_in_us: filed.deadline_in_us,
        ..batch.settings().clone()
    };
    let header = BatchRecord {
        uid: blake3::hash(format!("{} {}", old.uid, now.wall.0).as_bytes()).to_hex()[..32].into(),
        settings: Some(batch_settings::start_deadline(settings, now.wall)),
        filed: Some(filed),
        by_token: old.by_token,
        scheduled_after: now.wall.0,
        ..BatchRecord::default()
    };
    let plan = Plan::decode(batch.plan().submitted(), []).expect("it was read before");

    submit::store(state, now, header, Arc::new(plan), out);
    end(state.batch_mut(id), now, out);
}
