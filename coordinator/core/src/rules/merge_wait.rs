//! Why a lane whose change is pushed has not been merged.

use laneway_model::ids::LaneIndex;
use laneway_model::reason::{Awaited, MergeWait};
use laneway_model::time::{Now, Wall};
use laneway_proto::{JobKind, JobRecord, MergeStage};

use crate::rules::candidates::BUSY_AFTER;
use crate::rules::queue_line;
use crate::state::{Batch, Entry, GroupId, MergeQueue, Spot, State};

pub fn of(state: &State, batch: &Batch, lane: LaneIndex, now: Now) -> Option<MergeWait> {
    let merging = batch.merging_of(lane)?;
    let base = merging.base.as_str().into();
    let pr = batch.pull_of(lane).unwrap_or(0);
    let note = merging.note.as_str().into();

    Some(match merging.stage() {
        MergeStage::Queued => {
            let listing = state.merge_queues().listing((batch.id(), lane));
            let in_line = listing.and_then(|listing| match listing.spot {
                Spot::InLine(group, entry) => {
                    Some((state.merge_queue(listing.queue), group, entry))
                }
                Spot::Aside(..) | Spot::Outside => None,
            });

            // A change that has only just joined is listed with the next pass.
            let (place, of, awaits) = match in_line {
                Some((queue, group, entry)) => (
                    queue.place(group, entry.ticket)? + 1,
                    queue.lines()[&group].len(),
                    awaited(state, queue, group, entry, now),
                ),
                None => (1, 1, Awaited::ThoseAhead),
            };

            MergeWait::InQueue {
                base,
                place: place as u32,
                of: of as u32,
                awaits,
            }
        }
        MergeStage::Aside => MergeWait::Aside { base },
        MergeStage::Checks => MergeWait::Checks {
            pr,
            note: match &batch.watch().trouble {
                Some(trouble) => format!("cannot be looked at: {trouble}").into(),
                None => note,
            },
        },
        MergeStage::Review => MergeWait::Review { pr, note },
        MergeStage::HandedOver => MergeWait::HandedOver { pr },
        MergeStage::RedBase if merging.red_commit.is_empty() => MergeWait::RedCheck {
            pr,
            base,
            check: note,
        },
        MergeStage::RedBase => MergeWait::RedBase {
            batch: batch.name().clone(),
            base,
            commit: merging.red_commit.as_str().into(),
        },
        MergeStage::Stuck => MergeWait::Stuck {
            batch: batch.name().clone(),
            cause: note,
        },
    })
}

fn awaited(state: &State, queue: &MergeQueue, group: GroupId, entry: Entry, now: Now) -> Awaited {
    let record = queue.record();

    if record.turn != group || !queue_line::is_in_turn(record, &entry) {
        return Awaited::AnotherGroup;
    }

    if record.outruns >= BUSY_AFTER {
        return Awaited::QuietBase {
            outruns: record.outruns,
        };
    }

    let has_it = |job: &JobRecord| {
        let found = job
            .changes
            .binary_search_by_key(&entry.ticket, |it| it.ticket);
        found.is_ok()
    };
    let jobs = queue.jobs().iter().map(|&fence| state.lease(fence));
    let nearest = jobs
        .filter(|lease| lease.stop.is_none())
        .filter_map(|lease| Some((lease.fence, lease.job.as_deref().filter(|it| has_it(it))?)))
        .min_by_key(|(_, job)| (job.kind() != JobKind::Land, job.changes.len()));
    let trouble = record.trouble.as_ref();

    match (nearest, &queue.schedule.blocked) {
        (Some((_, job)), _) if job.kind() == JobKind::Land => Awaited::Landing,
        (Some((fence, job)), _) => Awaited::Check {
            fence: fence.0,
            changes: queue.size_of(job),
        },
        (None, Some(blocked)) => Awaited::Room(blocked.reason.clone().into()),
        (None, None) => match trouble.filter(|trouble| Wall(trouble.until) > now.wall) {
            Some(trouble) => Awaited::Retry {
                cause: trouble.cause.as_str().into(),
                until: Wall(trouble.until),
            },
            None if record.is_strict => Awaited::OneAtATime,
            None => Awaited::ThoseAhead,
        },
    }
}
