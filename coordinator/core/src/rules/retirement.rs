//! Which finished lanes leave an open batch, so that it stays the same size for years.

use std::collections::BTreeSet;
use std::time::Duration;

use laneway_model::ids::LaneIndex;
use laneway_model::time::Wall;

use crate::state::{Batch, Phase, Standing, State, lane_of};

/// The latest finished issues stay, up to this many and for this long.
const KEPT: usize = 200;
const KEPT_FOR: Duration = Duration::from_secs(36 * 3600);
/// About how many lanes leave at once. Each retirement stores the plan anew.
const AT_ONCE: usize = 50;
/// The most, since their records go in one transaction.
const MOST: usize = 120;
/// With more amendments than this, the plan is stored anew even if no lane leaves.
const AMENDMENTS: usize = 1000;
/// For this long, a worker that is out of touch may yet bring an attempt's cost and its checkpoint.
const LATE_RESULTS: Duration = Duration::from_secs(12 * 3600);

/// The lanes that are to leave now. It is `None` if the batch is to stay as it is.
pub fn due(state: &State, batch: &Batch, now: Wall) -> Option<Vec<LaneIndex>> {
    let mut over = finished_issues(state, batch, now);
    over.sort_unstable();

    // Those of a few hours leave together.
    let is_stale = over
        .first()
        .is_some_and(|(at, _)| now - *at > KEPT_FOR + KEPT_FOR / 3);
    let stale = over
        .iter()
        .take_while(|(at, _)| is_stale && now - *at > KEPT_FOR)
        .count();
    let surplus = if over.len() >= KEPT + AT_ONCE {
        over.len() - KEPT
    } else {
        0
    };

    let mut lanes = Vec::new();
    for &(_, root) in &over[..stale.max(surplus)] {
        let family = batch.plan().family(root);
        if lanes.len() + family.clone().count() <= MOST {
            lanes.extend(family);
        }
    }
    (!lanes.is_empty() || batch.plan().amendments() > AMENDMENTS).then_some(lanes)
}

/// The issues' lanes that could leave with all that they have added, each with its last event.
pub fn finished_issues(state: &State, batch: &Batch, now: Wall) -> Vec<(Wall, LaneIndex)> {
    let named = named_elsewhere(state, batch);
    let is_over = |root: LaneIndex, lane: LaneIndex| {
        let status = batch.lane(lane);
        let may_be_corrected = status
            .attempts()
            .iter()
            .any(|it| it.unreported && now - Wall(it.ended_at) < LATE_RESULTS);

        !status.phase().is_open()
            && status.phase() != Phase::Held
            && !status.has_an_open_pull()
            && !may_be_corrected
            && !named.contains(&lane)
            && !batch.intake().owing.contains_key(&lane)
            && !batch
                .plan()
                .dependents(lane)
                .any(|it| batch.plan().root_of(it) != Some(root) && depends_on(batch, it, lane))
    };

    let gone = batch
        .plan()
        .roots()
        .filter(|&root| batch.lane(root).is_gone());
    let over = gone.filter(|&root| batch.plan().family(root).all(|lane| is_over(root, lane)));
    let last_event = |root| {
        batch
            .lane(root)
            .last_event()
            .max(batch.plan().joined(root).at)
    };
    over.map(|root| (last_event(root), root)).collect()
}

/// True if the dependent would fare otherwise without this lane.
fn depends_on(batch: &Batch, dependent: LaneIndex, lane: LaneIndex) -> bool {
    let status = batch.lane(dependent);
    let is_in_the_base = batch.standing_of(lane) == Standing::Met
        && batch.lane(lane).landed().is_none_or(|landed| landed.merged)
        && !matches!(batch.lane(lane).phase(), Phase::Split(_))
        && batch.plan().spec(lane).work.outputs.is_empty();

    status.has_an_open_pull() || !(is_in_the_base || status.is_gone() || status.is_change_over())
}

/// The lanes that a merge queue or a sandbox still names.
fn named_elsewhere(state: &State, batch: &Batch) -> BTreeSet<LaneIndex> {
    let queues = state.merge_queues().all().values();
    let of_queues = queues.flat_map(|queue| {
        let jobs = queue
            .jobs()
            .iter()
            .filter_map(|&fence| state.lease(fence).job.as_deref());
        let of_jobs = jobs.flat_map(|job| job.changes.iter().chain(&job.accuser));
        let accusers = queue
            .record()
            .trials
            .iter()
            .flat_map(|trial| &trial.accuser);
        of_jobs
            .chain(accusers)
            .chain(&queue.record().renewing)
            .map(lane_of)
    });
    let of_sandboxes = state
        .sandboxes()
        .all()
        .map(|sandbox| (sandbox.batch(), sandbox.lane()));

    let all = of_queues.chain(of_sandboxes);
    all.filter_map(|(id, lane)| (id == batch.id()).then_some(lane))
        .collect()
}
