//! Counts for the metrics. None is by batch, lane or worker, so their number has a bound.

use std::collections::BTreeMap;

use laneway_model::reason::Code;
use laneway_model::states::Word;
use laneway_model::time::Now;
use laneway_proto::{BatchState, FleetView};

use super::{Asker, State, query, survey, view};

type Tally = BTreeMap<&'static str, u64>;

/// Since this leader loaded the store.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub endings: Tally,
    pub cache_hits: u64,
}

#[derive(Debug)]
pub struct Census {
    pub fleet: FleetView,
    pub totals: Totals,
    /// Lanes by reason.
    pub waiting: Tally,
    pub parked: Tally,
    /// These two by state.
    pub batches: Tally,
    pub workers: Tally,
    pub leases: u64,
    pub slots: u64,
    pub store_is_full: bool,
}

pub fn take(state: &State, now: Now) -> Census {
    let zeros = |words: &[&'static str]| words.iter().map(|word| (*word, 0)).collect();
    let mut census = Census {
        fleet: survey::survey(state, now, &Asker::default()),
        totals: state.totals.clone(),
        waiting: Code::ALL.iter().map(|code| (code.word(), 0)).collect(),
        parked: Code::ALL.iter().map(|code| (code.word(), 0)).collect(),
        batches: zeros(&["running", "parked"]),
        workers: zeros(&["ready", "unreachable"]),
        leases: state.leases.count() as u64,
        slots: 0,
        store_is_full: !state.writable,
    };
    for batch in state.batches.values().filter(|batch| batch.state() != BatchState::Finished) {
        *census.batches.entry(batch.state().word()).or_default() += 1;
        for (reason, lanes, parked) in view::waiting(state, batch, now) {
            let tally = if parked { &mut census.parked } else { &mut census.waiting };
            *tally.entry(reason.code().word()).or_default() += u64::from(lanes);
        }
    }
    for name in query::worker_names(state) {
        *census.workers.entry(query::worker_state(state, &name)).or_default() += 1;
    }
    let connected = state.workers.by_name.values().filter(|worker| worker.session.is_some());
    census.slots = connected.map(|worker| u64::from(worker.capacity.slots)).sum();
    census
}
