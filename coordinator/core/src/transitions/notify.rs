//! Calls a batch's webhook whenever the batch has come to rest, or a lane has come to need a person.

use laneway_model::ids::{BatchId, LaneIndex};
use laneway_model::states::Word;
use laneway_model::time::Now;
use laneway_proto::{LaneRecord, LaneState};

use crate::action::{Action, Notice};
use crate::config::Mode;
use crate::effects::Effects;
use crate::state::{ArchiveState, Batch, State};
use crate::views::batch_view;

/// The most lanes in one notice, whose records are written in one transaction.
const LANES: usize = 100;

/// The id of the notice that the batch owes, if it owes one.
pub fn owed(batch: &Batch) -> Option<String> {
    if batch.settings().notify.is_none() || batch.archive_state() != ArchiveState::Stored {
        return None;
    }
    if batch.is_running() {
        let lane = asking(batch).next()?;
        return Some(format!(
            "{}-needs_human-{}-{}",
            batch.header().uid,
            lane.0,
            batch.lane(lane).last_event().0
        ));
    }
    let header = batch.header();
    let id = format!(
        "{}-{}-{}",
        header.uid,
        batch.state().word(),
        batch.last_ending().0.max(header.changed_at)
    );
    (id != header.notified).then_some(id)
}

/// The lanes that need a person, of which the webhook has not been told.
fn asking(batch: &Batch) -> impl Iterator<Item = LaneIndex> {
    let unnotified = batch.by_facts().unnotified.iter().copied();
    unnotified.filter(|&lane| batch.state_of(lane) == Some(LaneState::NeedsHuman))
}

/// A batch sends one notice at a time, so that they arrive in order.
pub fn send_due(state: &mut State, now: Now, out: &mut Effects) {
    if !state.is_writable() || state.config().mode == Mode::Offline {
        return;
    }
    let idle = state
        .batches()
        .values()
        .filter(|batch| !batch.reporting().is_notifying);
    for (batch, id) in Vec::from_iter(idle.filter_map(|batch| Some((batch.id(), owed(batch)?)))) {
        let of = state.batch(batch);
        let lanes = Vec::from_iter(
            asking(of)
                .take(LANES)
                .map(|lane| (lane, of.lane(lane).ended_at())),
        );
        let needs_human = lanes
            .iter()
            .map(|(lane, _)| of.lane_id(*lane).to_string())
            .collect();
        let reporting = state.batch_mut(batch).reporting_mut();
        reporting.is_notifying = true;
        reporting.notified_lanes = lanes;

        let batch = state.batch(batch);
        let hook = batch.settings().notify.clone().unwrap_or_default();
        let secret = state
            .fleet()
            .secret(batch.owner(), None, &hook.secret)
            .cloned();
        out.act(Action::Notify(
            Notice {
                id,
                needs_human,
                batch: batch_view::of(state, batch, now),
                hook,
                secret,
            }
            .into(),
        ));
    }
}

/// The notice was delivered, or given up on.
pub fn sent(state: &mut State, now: Now, batch: BatchId, id: String, out: &mut Effects) {
    if !state.batches().contains_key(&batch) {
        return;
    }
    let batch = state.batch_mut(batch);
    batch.reporting_mut().is_notifying = false;
    let lanes = std::mem::take(&mut batch.reporting_mut().notified_lanes);
    if batch.archive_state() != ArchiveState::Stored {
        return;
    }

    for (lane, since) in lanes {
        if batch.state_of(lane) == Some(LaneState::NeedsHuman)
            && batch.lane(lane).ended_at() == since
        {
            batch.save_lane(
                lane,
                LaneRecord {
                    is_notified: true,
                    ..batch.draft(lane)
                },
                now,
                out,
            );
        }
    }
    batch.edit_header(now, out, |header| header.notified = id);
}
