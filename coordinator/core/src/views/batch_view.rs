//! What clients see of a batch.

use laneway_model::ids::LaneIndex;
use laneway_model::inbox;
use laneway_model::money::Usd;
use laneway_model::reason::Reason;
use laneway_model::states::{Counts, is_failure};
use laneway_model::time::Now;
use laneway_proto::{BatchRecord, BatchSettings, BatchState, BatchView, Cost, Waiting};

use crate::rules::budget;
use crate::rules::explain::{self, WaitingGroup};
use crate::state::{ArchivedBatch, Batch, Scope, State, full_name};

pub fn of(state: &State, batch: &Batch, now: Now) -> BatchView {
    let to_wire = |group: WaitingGroup| Waiting {
        reason: Some(group.reason.to_wire()),
        lanes: group.lanes,
        parked: group.is_parked,
    };
    let sandboxes = state.sandboxes().running_in(batch.id());
    let in_sandboxes = sandboxes.fold(Cost::default(), |sum, sandbox| {
        sum + sandbox.cost_until(now.wall)
    });
    let view = BatchView {
        state: batch.state().into(),
        counts: batch.counts().to_wire(),
        finished_at: batch.finished_at().unwrap_or_default().0,
        left_us: time_left(state, batch, now),
        waiting: explain::waiting(state, batch, now)
            .into_iter()
            .map(to_wire)
            .collect(),
        cost: (budget::batch_cost(state, batch) + in_sandboxes).if_any(),
        reserved: (state.leases().held_in(Scope::Batch(batch.id())).open
            - Usd(in_sandboxes.sandbox))
        .0,
        cached: batch.cache_hits(),
        source: super::source_view::of(batch).map(Box::new),
        next_run_at: crate::rules::timing::next_run(state, batch)
            .unwrap_or_default()
            .0,
        ..of_header(batch.header(), now)
    };
    with_inbox(view, batch.counts().those(is_failure) - batch.dismissed())
}

/// Adds the count of its items, of which this many are lanes.
fn with_inbox(view: BatchView, lanes: u32) -> BatchView {
    BatchView {
        inbox: lanes + inbox::of_batch(&view).len() as u32,
        ..view
    }
}

pub fn of_archived(archived: &ArchivedBatch, now: Now) -> BatchView {
    if let Some(damage) = archived.damage() {
        let reason = Some(Reason::SetAside(damage.into()).to_wire());
        let view = BatchView {
            state: BatchState::Parked.into(),
            counts: Counts::default().to_wire(),
            waiting: vec![Waiting {
                reason,
                lanes: 0,
                parked: true,
            }],
            ..of_header(archived.header(), now)
        };
        return with_inbox(view, 0);
    }
    let record = archived.record();
    let view = BatchView {
        state: BatchState::Finished.into(),
        counts: Counts::from_wire(&record.counts).to_wire(),
        finished_at: record.finished_at,
        cost: record.cost,
        cached: record.cached,
        ..of_header(archived.header(), now)
    };
    with_inbox(view, super::inbox::archived_lanes(archived))
}

pub(super) fn of_header(header: &BatchRecord, now: Now) -> BatchView {
    BatchView {
        batch: full_name(header),
        id: header.id,
        is_paused: header.paused,
        origin: header.origin.clone(),
        submitted_at: header.submitted_at,
        now: now.wall.0,
        // Whoever has the `notify` URL can post to it, and a source's scripts may hold keys.
        settings: header.settings.clone().map(|settings| BatchSettings {
            notify: None,
            source: settings.source.map(|source| {
                Box::new(laneway_proto::SourceSpec {
                    command: Vec::new(),
                    report: Vec::new(),
                    template: None,
                    ..*source
                })
            }),
            ..settings
        }),
        waited_us: header.waited_us.clone(),
        flags: header.flags.clone(),
        sandbox_cap: header.sandbox_cap.clone(),
        retired: header.retired.clone(),
        trace_id: header.uid.clone(),
        ..BatchView::default()
    }
}

/// The longer of the longest chain and the work spread over the lanes now running, scaled by how
/// the estimates have held so far.
fn time_left(state: &State, batch: &Batch, now: Now) -> Option<u64> {
    // How long a command has taken says nothing of an agent.
    let is_a_guess = |&lane: &LaneIndex| {
        let shape = batch.plan().shape_of(lane);
        shape.agent.is_some()
            && !batch.plan().has_estimates()
            && batch.plan().shapes().any(|it| it.agent.is_none())
    };
    if batch.leased().iter().any(is_a_guess) {
        return None;
    }

    let sums = batch.by_phase();
    let scale = match sums.time_expected {
        0 => batch.plan().has_estimates().then_some(1.0)?,
        expected => sums.time_taken as f64 / expected as f64,
    };

    let mut work = sums.time_left as f64 * scale;
    let mut chain = 0f64;
    for &lane in batch.leased() {
        let planned = batch.plan().lane(lane);
        let so_far = now.wall - state.lease(batch.lane(lane).fence()?).started_at;
        let done = (so_far.as_micros() as f64).min(planned.duration as f64 * scale);
        work -= done;
        chain = chain.max(planned.path as f64 * scale - done);
    }
    (!batch.leased().is_empty()).then(|| chain.max(work / batch.leased().len() as f64) as u64)
}
