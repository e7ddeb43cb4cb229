//! Counts for the metrics. None is by batch, lane or worker, so their number has a bound.

use std::collections::BTreeMap;

use laneway_model::reason::Code;
use laneway_model::states::Word;
use laneway_model::time::Now;
use laneway_proto::{BatchState, FleetView};

use crate::action::Asker;
use crate::rules::explain;
use crate::state::{State, Totals};
use crate::views::worker_view::{self, WorkerCondition};
use crate::views::{inbox, queues, survey};

pub type CountsByWord = BTreeMap<&'static str, u64>;

#[derive(Debug)]
pub struct Census {
    pub fleet: FleetView,
    pub totals: Totals,
    /// Lanes, by the code of their reason.
    pub waiting: CountsByWord,
    pub parked: CountsByWord,
    /// These two are by state.
    pub batches: CountsByWord,
    pub workers: CountsByWord,
    /// The changes in merge queues, and the jobs that those queues run.
    pub queued_changes: u64,
    pub queue_jobs: u64,
    pub inbox: u64,
    pub leases: u64,
    pub slots: u64,
    pub store_is_full: bool,
}

pub(crate) fn take(state: &State, now: Now) -> Census {
    let by_code: CountsByWord = Code::ALL.iter().map(|code| (code.word(), 0)).collect();
    let queues = || state.merge_queues().all().values();
    let mut census = Census {
        fleet: survey::survey(state, now, &Asker::default()),
        totals: state.totals().clone(),
        waiting: by_code.clone(),
        parked: by_code,
        batches: [BatchState::Running, BatchState::Parked]
            .map(|state| (state.word(), 0))
            .into(),
        workers: [WorkerCondition::Ready, WorkerCondition::Unreachable]
            .map(|condition| (condition.word(), 0))
            .into(),
        queued_changes: queues().map(|it| u64::from(queues::queued(it))).sum(),
        queue_jobs: queues().map(|it| it.jobs().len() as u64).sum(),
        inbox: inbox::total(state, now),
        leases: state.leases().count() as u64,
        slots: state
            .workers()
            .connected()
            .map(|worker| u64::from(worker.capacity.slots))
            .sum(),
        store_is_full: !state.is_writable(),
    };

    for batch in state
        .batches()
        .values()
        .filter(|batch| batch.state() != BatchState::Finished)
    {
        *census.batches.entry(batch.state().word()).or_default() += 1;
        for group in explain::waiting(state, batch, now) {
            let counts = if group.is_parked {
                &mut census.parked
            } else {
                &mut census.waiting
            };
            *counts.entry(group.reason.code().word()).or_default() += u64::from(group.lanes);
        }
    }
    for name in worker_view::names(state) {
        *census
            .workers
            .entry(worker_view::condition(state, &name).word())
            .or_default() += 1;
    }
    census
}
