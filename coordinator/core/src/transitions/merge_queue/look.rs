//! Has someone look at the pull requests and the bases that a batch waits for: the leader if it has
//! the forge's token, and otherwise one of the batch's workers.

use std::collections::BTreeSet;
use std::time::Duration;

use laneway_model::ids::{BatchId, LaneIndex};
use laneway_model::if_set;
use laneway_model::time::Now;
use laneway_proto::{MergeStage, WatchRequest, WatchedPull, to_worker};

use crate::action::{Action, SessionId};
use crate::config::Mode;
use crate::effects::Effects;
use crate::rules::checkout;
use crate::state::{Batch, MergePhase, State, parks_lanes};

/// The most pull requests in one look.
const PULLS: usize = 50;

/// A look that has had no answer in this time is made again.
const PATIENCE: Duration = Duration::from_secs(120);

/// How soon a batch with nothing to look at, or nobody to look, is considered again.
const IDLE: Duration = Duration::from_secs(1);

pub fn send_due(state: &mut State, now: Now, out: &mut Effects) {
    if state.config().mode == Mode::Offline || !state.is_writable() {
        return;
    }

    let batches = state.batches().values();
    let due = batches.filter(|batch| batch.watch().next_at <= now.boot && may_wait(batch));

    for id in Vec::from_iter(due.map(Batch::id)) {
        send(state, now, id, out);
    }
}

fn may_wait(batch: &Batch) -> bool {
    let sums = batch.by_phase();
    let has_lanes = !(sums.merging.is_empty()
        && sums.held.is_empty()
        && sums.capped.is_empty()
        && sums.behind_red_base.is_empty());

    let follows =
        batch.is_open() && !batch.by_facts().open_pulls.is_empty() && batch.parking().is_none();
    (has_lanes || follows) && batch.settings().repo.is_some()
}

fn send(state: &mut State, now: Now, id: BatchId, out: &mut Effects) {
    let batch = state.batch(id);
    let (pulls, cursor) = pulls(batch);
    let bases = red_bases(batch);

    let request = WatchRequest {
        id: now.boot.0,
        batch: id.0,
        repo: batch.settings().repo.as_deref().cloned(),
        token: checkout::forge_token(state, batch),
        withheld: state.fleet().withheld_variables().to_vec(),
        bases,
        pulls,
    };

    let is_wanted = !request.pulls.is_empty() || !request.bases.is_empty();
    let is_local = batch.is_local();
    let lookers = lookers(state, batch, &request);

    // A look that was never answered has failed too.
    let failures = batch.watch().failures + u32::from(batch.watch().asked.is_some());
    let looker = lookers.get(failures as usize % lookers.len().max(1));

    let watch = state.batch_mut(id).watch_mut();
    watch.failures = failures;
    watch.cursor = cursor;
    watch.asked = None;
    watch.next_at = now.boot + IDLE;
    watch.is_by_the_leader = looker == Some(&None);

    match looker.filter(|_| is_wanted) {
        Some(looker) => {
            watch.asked = Some(request.id);
            watch.looker = *looker;
            watch.next_at = now.boot + PATIENCE;

            match looker {
                Some(session) => out.send(*session, to_worker::Message::Watch(request.into())),
                None => out.act(Action::Watch(request.into())),
            }
        }
        None if is_wanted && is_local => {
            watch.trouble = Some("the worker of its `run` is not connected yet".into());
        }
        None if is_wanted => {
            let name = request.token.map(|token| token.name).unwrap_or_default();
            watch.trouble = Some(format!(
                "no worker of the batch is connected, and the fleet has no secret `{name}` with which the leader could ask"
            ));
        }
        None => {}
    }
}

/// Those who could look. `None` stands for the leader.
fn lookers(state: &State, batch: &Batch, request: &WatchRequest) -> Vec<Option<SessionId>> {
    let has_the_token = request.token.as_ref().is_some_and(|it| it.from.is_some());
    // The leader reads an open batch's issues, so it has that batch's token in any case.
    let has_a_forge = request.token.is_some();
    let leader = ((has_the_token && !batch.is_local())
        || (has_a_forge && crate::transitions::source::is_served(state, batch)))
    .then_some(None);

    let workers = state.workers().connected().filter(|worker| {
        worker.serves(batch) && !worker.is_dismissed && worker.offers.iter().any(|it| it.queues)
    });

    leader
        .into_iter()
        .chain(workers.map(|worker| worker.session))
        .collect()
}

/// A worker's looks end with its stream.
pub fn forget_session(state: &mut State, session: SessionId) {
    for batch in state.batches_mut() {
        let watch = batch.watch_mut();

        if watch.asked.is_some() && watch.looker == Some(session) {
            watch.next_at = Default::default();
        }
    }
}

/// The pull requests for the next look, and the lane from which the look after it goes on.
fn pulls(batch: &Batch) -> (Vec<WatchedPull>, LaneIndex) {
    if batch
        .settings()
        .repo
        .as_ref()
        .is_none_or(|it| it.forge.is_none())
    {
        return (Vec::new(), LaneIndex(0));
    }

    let sums = batch.by_phase();
    let sets = sums.merging.values().chain([&sums.held, &sums.capped]);
    let from = batch.watch().cursor;
    let followed = batch
        .by_facts()
        .open_pulls
        .range(from..)
        .copied()
        .filter(|&lane| batch.is_followed(lane));
    let followed = batch.is_open().then_some(followed).into_iter().flatten();
    let lanes: BTreeSet<LaneIndex> = sets
        .flat_map(|lanes| lanes.range(from..).take(PULLS + 1))
        .copied()
        .chain(followed.take(PULLS + 1))
        .collect();

    let next = lanes.iter().nth(PULLS).copied().unwrap_or_default();
    let lanes = lanes.into_iter().take(PULLS);
    (lanes.filter_map(|lane| pull(batch, lane)).collect(), next)
}

/// The pull request that the lane waits for: its own, or that of the lane which it builds on.
pub fn pull(batch: &Batch, lane: LaneIndex) -> Option<WatchedPull> {
    if batch.is_followed(lane) {
        let landed = batch.lane(lane).landed()?;
        let head = batch
            .lane(lane)
            .thread()
            .and_then(|thread| if_set(thread.pull_head.clone()));
        return Some(WatchedPull {
            number: landed.pr,
            head: head.unwrap_or(landed.commit.clone()),
            base: landed.base.clone(),
            is_followed: true,
            is_handed_over: false,
        });
    }

    let Some(merging) = batch.merging_of(lane) else {
        let parent = if_set(batch.facts(lane)?.unmerged_parent.as_str());
        let of = parent.map_or(Some(lane), |parent| batch.plan().position(parent))?;
        let is_awaited = parent.is_some() || batch.by_phase().held.contains(&lane);

        // A stacked pull request is pointed at the base once its parent is merged.
        let base = &batch.lane(of).landed()?.base;
        let base = Some(base).filter(|base| !laneway_model::repo::is_a_lanes_branch(base));

        return Some(WatchedPull {
            number: batch.pull_of(of).filter(|_| is_awaited)?,
            base: base.cloned().unwrap_or_default(),
            ..WatchedPull::default()
        });
    };

    let waits_for_laneway = merging.stage() == MergeStage::Stuck || !merging.red_commit.is_empty();
    let change = batch.lane(lane).change().filter(|_| !waits_for_laneway);

    Some(WatchedPull {
        number: batch.pull_of(lane)?,
        head: change.map(|it| it.head.clone()).unwrap_or_default(),
        base: merging.base.clone(),
        is_handed_over: merging.stage() == MergeStage::HandedOver,
        is_followed: false,
    })
}

fn red_bases(batch: &Batch) -> Vec<String> {
    let parking = batch.header().red_bases.iter().filter(|it| parks_lanes(it));
    let of_lanes = parking.filter_map(|red| Some(&red.tip.as_ref()?.branch));
    let of_changes = batch
        .merging_in(MergePhase::RedBase)
        .filter_map(|lane| batch.merging_of(lane))
        .map(|merging| &merging.base);

    let bases: BTreeSet<&String> = of_lanes.chain(of_changes).collect();
    bases.into_iter().cloned().collect()
}
