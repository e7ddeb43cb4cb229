//! Keeps the edges between an open batch's lanes in step with what their issues need.

use std::collections::BTreeMap;

use laneway_model::ids::{BatchId, LaneIndex};
use laneway_model::issue::show_id;
use laneway_model::states::is_satisfied;
use laneway_model::time::Now;
use laneway_proto::Thread;

use super::take;
use crate::effects::Effects;
use crate::source::{Blocker, SeenIssue};
use crate::state::{Batch, State};

/// A lane waits with these words from when it gains a need until it has the edge for that.
pub const UNREAD: &str = "needs issues that have yet to be read";

/// How a lane is to be linked.
struct Links {
    lane: LaneIndex,
    /// It is `None` if the lane has the right ones.
    dependencies: Option<Vec<LaneIndex>>,
    has_lost_one: bool,
    met: Vec<String>,
    awaits: String,
}

/// Gives a lane that has not started what its issue needs.
pub fn set_needs(thread: &mut Thread, seen: &SeenIssue) {
    if thread.needs != seen.needs {
        thread.needs.clone_from(&seen.needs);
        thread.awaits = UNREAD.into();
    }
    thread.parts.clone_from(&seen.parts);
}

/// The lanes of issues that may yet run.
pub fn linked_lanes(batch: &Batch) -> impl Iterator<Item = LaneIndex> {
    let all = batch
        .plan()
        .roots()
        .flat_map(|root| batch.plan().family(root));
    all.filter(|&lane| {
        let status = batch.lane(lane);
        !status.is_gone()
            && (status.has_an_open_pull() || !batch.state_of(lane).is_some_and(is_satisfied))
    })
}

pub fn relink(
    state: &mut State,
    now: Now,
    id: BatchId,
    blockers: &BTreeMap<String, Blocker>,
    out: &mut Effects,
) {
    let batch = state.batch(id);
    let mut all =
        Vec::from_iter(linked_lanes(batch).filter_map(|lane| links(batch, lane, blockers)));

    // Noted first, so that no edge is lost without it.
    for Links { lane, .. } in all.iter().filter(|links| links.has_lost_one) {
        let number = state.take_number(out);
        state.batch_mut(id).edit_thread(*lane, now, out, |thread| {
            thread.unstacked = number;
            thread.awaits = UNREAD.into();
        });
        out.end_transition();
    }
    if !amend(state, now, id, &all, out) {
        for links in &mut all {
            if !amend(state, now, id, std::slice::from_ref(links), out) {
                links.awaits = "is on a cycle of issues that need each other".into();
            }
        }
    }

    for Links {
        lane, met, awaits, ..
    } in all
    {
        state.batch_mut(id).edit_thread(lane, now, out, |thread| {
            for list in [&mut thread.needs, &mut thread.parts, &mut thread.blocked_on] {
                list.retain(|need| !met.contains(need));
            }
            thread.awaits = awaits;
        });
        out.end_transition();
    }
}

/// Returns false if the edges would close a cycle.
fn amend(state: &mut State, now: Now, id: BatchId, all: &[Links], out: &mut Effects) -> bool {
    let relinked = |links: &Links| {
        let dependencies = links.dependencies.clone()?;
        let lane = state.batch(id).plan().spec(links.lane);
        Some((
            links.lane,
            laneway_model::lane::Lane {
                dependencies,
                ..lane
            },
        ))
    };

    let lanes = BTreeMap::from_iter(all.iter().filter_map(relinked));
    lanes.is_empty() || take::amend(state, now, id, lanes, out).is_ok()
}

fn links(batch: &Batch, lane: LaneIndex, blockers: &BTreeMap<String, Blocker>) -> Option<Links> {
    let thread = batch
        .lane(lane)
        .thread()
        .filter(|it| !it.needs.is_empty() || !it.awaits.is_empty())?;
    let plan = batch.plan();
    let old = plan.spec(lane).dependencies;

    // A lane that another has added keeps the edges that it was given then.
    let is_given = |it: &LaneIndex| {
        plan.issue_of(lane).is_none()
            && plan
                .issue_of(*it)
                .is_none_or(|id| !thread.needs.iter().any(|need| need == id))
    };
    let mut new = Vec::from_iter(old.iter().copied().filter(is_given));
    let mut met = Vec::new();
    let mut awaited = Vec::new();

    for need in &thread.needs {
        let counts = |&root: &LaneIndex| {
            !batch.lane(root).is_gone() || batch.state_of(root).is_some_and(is_satisfied)
        };
        let is_a_part = thread.parts.contains(need);
        match (batch.latest_take(need).filter(counts), blockers.get(need)) {
            (Some(root), _) => new.push(root),
            (None, Some(Blocker::Met)) => met.push(need.clone()),
            (None, Some(Blocker::Dropped(_))) if is_a_part => met.push(need.clone()),
            (None, Some(Blocker::Dropped(words) | Blocker::Open(words))) => {
                let left_out = batch
                    .intake()
                    .left_out
                    .get(need)
                    .map(|(_, cause)| format!("is left out: {cause}"));
                awaited.push(format!(
                    "needs {}, which {}",
                    show_id(need),
                    left_out.as_deref().unwrap_or(words)
                ));
            }
            (None, None) => awaited.push(UNREAD.into()),
        }
    }

    new.sort_unstable();
    new.dedup();
    Some(Links {
        lane,
        has_lost_one: batch.lane(lane).has_started() && old.iter().any(|it| !new.contains(it)),
        dependencies: (new != old).then_some(new),
        met,
        awaits: awaited.into_iter().next().unwrap_or_default(),
    })
}
