//! The reason of each lane that waits or is parked. A ready lane's reason is what admission says.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use laneway_model::ids::{Fence, LaneIndex};
use laneway_model::if_set;
use laneway_model::money::Usd;
use laneway_model::reason::{NoSandbox, Reason};
use laneway_model::states::{Word, is_failure};
use laneway_model::time::Now;
use laneway_proto::{Ending, LaneState};

use crate::rules::{admit, batch_settings, budget, merge_wait};
use crate::state::{Batch, Parking, Phase, Standing, State};

/// The lanes of a batch whose reasons have one code.
pub struct WaitingGroup {
    /// The reason of the first of them.
    pub reason: Reason,
    pub lanes: u32,
    pub is_parked: bool,
}

/// It is `None` just for a lane that neither waits nor is parked.
pub fn reason(state: &State, batch: &Batch, lane: LaneIndex, now: Now) -> Option<Reason> {
    let status = batch.lane(lane);
    let name = || batch.name().clone();
    Some(match status.phase() {
        Phase::Ready { line, .. } => admit::admit(state, batch.ready(lane, line), now)
            .err()
            .unwrap_or(Reason::Queued),
        Phase::Blocked => blocked(batch, lane)?,
        Phase::Delayed(until) => match status
            .attempts()
            .last()
            .filter(|last| last.ending() == Ending::Deferred)
        {
            Some(last) => Reason::Deferred {
                attempt: last.number,
                code: last.code.as_str().into(),
                until,
            },
            None => Reason::RetryDelay {
                attempt: status.next_number() - 1,
                until,
            },
        },
        Phase::Parked => whole_batch_parked(state, batch)?,
        Phase::Capped if batch.is_stalled(lane) => {
            match if_set(batch.facts(lane)?.unmerged_parent.as_str()) {
                Some(parent) => Reason::ParentUnmerged {
                    batch: name(),
                    parent: parent.into(),
                    is_held: false,
                },
                None => Reason::AgentBudget { batch: name() },
            }
        }
        Phase::Capped => budget::lane_shortfall(
            batch,
            lane,
            status.spent(),
            Usd(batch.facts(lane).map_or(0, |facts| facts.wants)),
        ),
        Phase::Merging(_) => merge_wait::of(state, batch, lane, now)?.into(),
        Phase::Starting => sandbox_is_starting(state, status.fence()?)?,
        Phase::Drifted => {
            let flag = batch.flag_of(lane)?;
            Reason::Drift {
                batch: name(),
                package: flag.package.as_str().into(),
                why: flag.why.as_str().into(),
            }
        }
        Phase::BehindRedBase => {
            let tip = batch.red_base_of(lane)?;
            Reason::RedBase {
                batch: name(),
                base: tip.branch.as_str().into(),
                commit: tip.commit.as_str().into(),
            }
        }
        Phase::Awaiting => Reason::Issue(status.thread()?.awaits.as_str().into()),
        Phase::Overdue => Reason::WorkerLost {
            worker: state.lease(status.fence()?).worker.clone(),
            batch: name(),
            lane: batch.lane_id(lane).clone(),
        },
        Phase::Absent
        | Phase::Running
        | Phase::Held
        | Phase::Ended(_)
        | Phase::Split(_)
        | Phase::Skipped
        | Phase::Withdrawn => return None,
    })
}

fn blocked(batch: &Batch, lane: LaneIndex) -> Option<Reason> {
    let dependency = first_dependency(batch, lane, &[Standing::Open])?;
    let on = batch.lane_id(dependency).clone();
    if batch.lane(dependency).phase() == Phase::Held {
        return Some(Reason::ParentUnmerged {
            batch: batch.name().clone(),
            parent: on,
            is_held: true,
        });
    }
    let others = batch.lane(lane).dependencies_with(Standing::Open) - 1;
    Some(Reason::Dependency {
        on,
        state: batch.state_of(dependency)?.word(),
        others,
    })
}

fn whole_batch_parked(state: &State, batch: &Batch) -> Option<Reason> {
    let name = batch.name().clone();
    Some(match batch.parking()? {
        Parking::AllPaused => Reason::AllPaused,
        Parking::OwnerPaused => Reason::OwnerPaused {
            owner: batch.owner().into(),
        },
        Parking::OwnerGone => Reason::OwnerGone {
            owner: batch.owner().into(),
            batch: name,
        },
        Parking::Paused => Reason::Paused {
            batch: name,
            file: batch.header().origin.as_str().into(),
        },
        Parking::Deadline => Reason::Deadline {
            batch: name,
            at: batch.deadline()?,
        },
        Parking::Breaker => {
            let (errors, within) = batch_settings::breaker_limit(batch, state.settings());
            Reason::Breaker {
                batch: name,
                errors,
                within,
            }
        }
    })
}

fn sandbox_is_starting(state: &State, fence: Fence) -> Option<Reason> {
    let sandbox = state.sandboxes().get(fence)?;
    let provider = sandbox.record.provider.as_str();
    let trouble = state
        .sandboxes()
        .provider(provider)
        .and_then(|status| status.trouble.as_ref());
    let note = if_set(sandbox.note.as_str())
        .or(trouble.map(|trouble| &*trouble.cause))
        .unwrap_or_default();
    Some(
        NoSandbox::Starting {
            provider: provider.into(),
            note: note.into(),
        }
        .into(),
    )
}

/// The first dependency with one of these standings. In place of a lane that was split, it is the
/// part that gives the lane that standing.
fn first_dependency(batch: &Batch, mut lane: LaneIndex, wanted: &[Standing]) -> Option<LaneIndex> {
    loop {
        lane = batch
            .plan()
            .dependencies(lane)
            .find(|&dependency| wanted.contains(&batch.standing_of(dependency)))?;
        if !matches!(batch.lane(lane).phase(), Phase::Split(_)) {
            return Some(lane);
        }
    }
}

/// For a lane that was skipped, the lane that began it.
pub fn skipped_for(batch: &Batch, lane: LaneIndex) -> Option<LaneIndex> {
    let cause = |&lane: &LaneIndex| {
        if batch.lane(lane).phase() != Phase::Skipped {
            return None;
        }
        first_dependency(batch, lane, &[Standing::Broken, Standing::Withdrawn]).or(batch
            .by_phase()
            .failed
            .first()
            .copied())
    };
    std::iter::successors(cause(&lane), cause).last()
}

/// Why a lane was skipped, in words that follow its id.
pub fn skip_cause(batch: &Batch, lane: LaneIndex) -> String {
    let Some(dependency) = first_dependency(batch, lane, &[Standing::Broken, Standing::Withdrawn])
    else {
        let failed = batch
            .by_phase()
            .failed
            .first()
            .map_or("a lane", |&failed| batch.lane_id(failed));
        return format!("`{failed}` failed, and the batch has `continue: never`");
    };
    let what = match batch.lane(dependency).phase().state() {
        Some(LaneState::NeedsHuman) => "needs a person".into(),
        Some(state) if is_failure(state) => state.word().into(),
        state => format!("was {}", state.unwrap_or(LaneState::Cancelled).word()),
    };
    format!("needs `{}`, which {what}", batch.lane_id(dependency))
}

/// All of a batch's lanes that wait or are parked, the largest group first. One lane is asked for
/// all that wait alike.
pub fn waiting(state: &State, batch: &Batch, now: Now) -> Vec<WaitingGroup> {
    let sums = batch.by_phase();
    let behind_held = behind_held_changes(batch);

    let mut samples = Vec::from_iter(
        batch
            .queue()
            .heads()
            .map(|rank| (rank.lane, batch.queue().line(rank.line).lane_count())),
    );
    samples.extend(
        sums.delayed
            .first()
            .map(|&(_, lane)| (lane, sums.delayed.len() as u32)),
    );
    for lanes in [
        &sums.capped,
        &sums.drifted,
        &sums.behind_red_base,
        &sums.awaiting,
    ]
    .into_iter()
    .chain(sums.merging.values())
    {
        samples.extend(lanes.first().map(|&lane| (lane, lanes.len() as u32)));
    }
    samples.extend(
        batch
            .leased()
            .iter()
            .filter(|&&lane| batch.lane(lane).phase() != Phase::Running)
            .map(|&lane| (lane, 1)),
    );
    samples.extend(
        behind_held
            .first()
            .map(|&lane| (lane, behind_held.len() as u32)),
    );

    let sampled = samples.into_iter().filter_map(|(lane, lanes)| {
        Some(WaitingGroup {
            reason: reason(state, batch, lane, now)?,
            lanes,
            is_parked: batch.state_of(lane) == Some(LaneState::Parked),
        })
    });
    let merging = sums.merging.iter().filter(|(phase, _)| phase.is_parked());
    let parked_changes: usize = merging.map(|(_, lanes)| lanes.len()).sum();
    let parked = whole_batch_parked(state, batch).map(|reason| WaitingGroup {
        reason,
        lanes: batch.counts()[LaneState::Parked] - parked_changes as u32,
        is_parked: true,
    });
    let blocked = WaitingGroup {
        reason: Reason::Dependencies,
        lanes: sums.blocked - behind_held.len() as u32,
        is_parked: false,
    };

    let mut by_code = BTreeMap::new();
    for group in sampled
        .chain(parked)
        .chain([blocked])
        .filter(|group| group.lanes > 0)
    {
        let lanes = group.lanes;
        by_code
            .entry((group.reason.code(), group.is_parked))
            .and_modify(|first: &mut WaitingGroup| first.lanes += lanes)
            .or_insert(group);
    }
    let mut groups: Vec<_> = by_code.into_values().collect();
    groups.sort_by_key(|group| Reverse(group.lanes));
    groups
}

/// The lanes whose reason is a held change that they depend on.
fn behind_held_changes(batch: &Batch) -> BTreeSet<LaneIndex> {
    let held = &batch.by_phase().held;
    let is_behind = |&lane: &LaneIndex| {
        batch.lane(lane).phase() == Phase::Blocked
            && first_dependency(batch, lane, &[Standing::Open])
                .is_some_and(|first| held.contains(&first))
    };
    held.iter()
        .flat_map(|&lane| batch.plan().dependents(lane))
        .filter(is_behind)
        .collect()
}
