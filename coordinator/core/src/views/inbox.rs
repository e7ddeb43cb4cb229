//! The inbox: what needs a person across batches, oldest first.

use std::collections::BinaryHeap;

use laneway_model::ids::BatchId;
use laneway_model::states::{Counts, is_failure};
use laneway_model::time::{Now, Wall};
use laneway_model::{if_set, inbox, limits};
use laneway_proto::{InboxItem, InboxRequest};

use crate::action::{Asker, Refusal};
use crate::codec::stored_batch::{ArchiveName, StoredBatch};
use crate::state::{ArchivedBatch, Batch, State, settings_of};
use crate::views::{batch_view, lane_view};

pub struct InboxPage {
    /// The oldest items that are in memory, in no order.
    pub items: Vec<InboxItem>,
    /// The archives that have the oldest of the other items.
    pub archives: Vec<ArchiveName>,
    pub total: u64,
    pub limit: usize,
}

/// The least of these values, in order.
fn least<T: Ord>(values: impl Iterator<Item = T>, limit: usize) -> Vec<T> {
    let mut kept = BinaryHeap::new();
    for value in values {
        kept.push(value);
        if kept.len() > limit {
            kept.pop();
        }
    }
    kept.into_sorted_vec()
}

/// How many lanes of an archived batch are in the inbox.
pub(super) fn archived_lanes(archived: &ArchivedBatch) -> u32 {
    let record = archived.record();
    Counts::from_wire(&record.counts)
        .those(is_failure)
        .saturating_sub(record.dismissed)
}

pub(crate) fn list(
    state: &State,
    now: Now,
    asker: &Asker,
    request: &InboxRequest,
) -> Result<InboxPage, Refusal> {
    let named = if_set(request.batch.as_str())
        .map(|name| state.directory().find(asker, name))
        .transpose()?;
    let is_wanted =
        |id: &BatchId, owner: &str| asker.may_see(owner) && named.is_none_or(|it| it == *id);
    let limit = request.limit.min(limits::INBOX_ITEMS) as usize;
    let mut items = Vec::new();
    let mut total = 0;

    let mut lanes = Vec::new();
    for (id, batch) in state.batches() {
        let is_clear = batch.finished_at().is_some()
            && batch.header().flags.is_empty()
            && batch.inbox().next().is_none();
        if is_clear || batch.is_being_purged() || !is_wanted(id, batch.owner()) {
            continue;
        }
        let view = batch_view::of(state, batch, now);
        total += u64::from(view.inbox);
        items.extend(dated(inbox::of_batch(&view), held_up_since(batch)));
        lanes.extend(
            least(batch.inbox(), limit)
                .into_iter()
                .map(|(since, lane)| (since, *id, lane)),
        );
    }
    let oldest = least(lanes.into_iter(), limit).into_iter();
    items.extend(oldest.filter_map(|(_, id, lane)| {
        let batch = state.batch(id);
        inbox::of_lane(
            &batch_view::of_header(batch.header(), now),
            &lane_view::of(state, batch, lane, now),
        )
    }));

    let mut archives = Vec::new();
    for (id, archived) in state.archived() {
        let header = archived.header();
        if archived.is_gone()
            || state.batches().contains_key(id)
            || !is_wanted(id, &settings_of(header).owner)
        {
            continue;
        }
        let lanes = archived_lanes(archived);
        total += u64::from(lanes);
        if lanes > 0 {
            // A record from before the inbox lacks the time, which cannot be earlier than this.
            archives.push((
                if_set(archived.record().inbox_since).unwrap_or(header.submitted_at),
                *id,
            ));
        }
        if !header.flags.is_empty() || archived.damage().is_some() {
            let own = inbox::of_batch(&batch_view::of_archived(archived, now));
            total += own.len() as u64;
            items.extend(dated(
                own,
                archived.finished_at().max(Wall(header.submitted_at)),
            ));
        }
    }

    let archives = least(archives.into_iter(), limit).into_iter();
    let archives = archives
        .filter_map(|(_, id)| state.archived()[&id].archive())
        .collect();
    Ok(InboxPage {
        items,
        archives,
        total,
        limit,
    })
}

/// How many items the whole fleet has.
pub(crate) fn total(state: &State, now: Now) -> u64 {
    let page = list(state, now, &Asker::default(), &InboxRequest::default());
    page.expect("it names no batch").total
}

fn dated(items: Vec<InboxItem>, since: Wall) -> impl Iterator<Item = InboxItem> {
    items.into_iter().map(move |item| InboxItem {
        since: since.0,
        ..item
    })
}

/// A batch does not record when its lanes were parked. The last thing that happened to it stands in.
fn held_up_since(batch: &Batch) -> Wall {
    let header = batch.header();
    batch
        .last_ending()
        .max(Wall(header.changed_at.max(header.submitted_at)))
}

/// The oldest of the lanes' items in an archive.
pub fn of_archive(stored: StoredBatch, limit: usize, now: Now) -> Vec<InboxItem> {
    let id = BatchId(stored.header.id);
    let state = State::with_only(stored, now);
    let batch = state.batch(id);

    let view = batch_view::of_header(batch.header(), now);
    let lanes = least(batch.inbox(), limit).into_iter();
    lanes
        .filter_map(|(_, lane)| inbox::of_lane(&view, &lane_view::of(&state, batch, lane, now)))
        .collect()
}
