//! Moves an open batch's finished lanes to the blob store.

use std::collections::BTreeSet;
use std::time::Duration;

use laneway_model::ids::{BatchId, LaneIndex};
use laneway_model::states::is_satisfied;
use laneway_model::text::count;
use laneway_model::time::{Now, Wall, micros};

use crate::effects::Effects;
use crate::rules::retirement;
use crate::source::{Retirement, SourceTask};
use crate::state::{Batch, PendingCall, State};

/// How often a batch is looked at, and how long it rests after the blob store has failed.
const LOOK_EVERY: Duration = Duration::from_secs(1);
const AFTER_A_FAILURE: Duration = Duration::from_secs(60);

/// Returns true if a retirement is now under way.
pub fn begin(state: &mut State, now: Now, id: BatchId, out: &mut Effects) -> bool {
    let batch = state.batch(id);
    if batch.intake().next_retirement_at > now.boot || batch.intake().posting.is_some() {
        return false;
    }
    let Some(lanes) = retirement::due(state, batch, now.wall) else {
        state.batch_mut(id).intake_mut().next_retirement_at = now.boot + LOOK_EVERY;
        return false;
    };
    if lanes.is_empty() {
        finish(state, now, id, lanes, out);
        return false;
    }

    let version = state.take_number(out);
    let batch = state.batch(id);
    let retention = micros(state.config().retention);
    let retirement = Retirement {
        at: now.wall,
        version,
        archive: batch.archive_of(&lanes),
        lanes: lanes
            .iter()
            .map(|&lane| (batch.lane_id(lane).to_string(), lane))
            .collect(),
        kept_since: Wall(
            state
                .clock()
                .at_the_least(now)
                .0
                .saturating_sub_unsigned(retention),
        ),
    };

    let request = super::send(state, id, SourceTask::Retire(retirement), out);
    state.batch_mut(id).intake_mut().call = Some(PendingCall {
        id: request,
        began: now,
        retiring: Some(lanes),
    });
    true
}

pub fn put_off(batch: &mut Batch, now: Now) {
    batch.intake_mut().next_retirement_at = now.boot + AFTER_A_FAILURE;
}

/// The blob store has these lanes. Those leave that nothing has come to need meanwhile.
pub fn finish(state: &mut State, now: Now, id: BatchId, stored: Vec<LaneIndex>, out: &mut Effects) {
    state.relist_changes();
    let batch = state.batch(id);
    let over = retirement::finished_issues(state, batch, now.wall)
        .into_iter()
        .map(|(_, root)| root);
    let whole = over.filter(|&root| batch.plan().family(root).all(|lane| stored.contains(&lane)));
    let lanes = BTreeSet::from_iter(whole.flat_map(|root| batch.plan().family(root)));

    // A need that a lane has met is never asked about again.
    let satisfied = lanes
        .iter()
        .filter(|&&lane| batch.state_of(lane).is_some_and(is_satisfied));
    let needs = satisfied.filter_map(|&lane| Some((lane, batch.plan().issue_of(lane)?)));
    let met = needs.flat_map(|(lane, issue)| {
        batch
            .plan()
            .dependents(lane)
            .map(move |it| (it, issue.to_owned()))
    });
    for (dependent, issue) in Vec::from_iter(met.filter(|(it, _)| !lanes.contains(it))) {
        state
            .batch_mut(id)
            .edit_thread(dependent, now, out, |thread| {
                for list in [&mut thread.needs, &mut thread.parts, &mut thread.blocked_on] {
                    list.retain(|need| *need != issue);
                }
            });
        out.end_transition();
    }

    out.end_transition();
    let revision = state.take_number(out);
    let batch = state.batch_mut(id);
    batch.retire(&lanes, revision, now, out);
    if !lanes.is_empty() {
        out.note(batch.note(format!(
            "folded {} into history",
            count(lanes.len(), "finished lane")
        )));
    }
}
