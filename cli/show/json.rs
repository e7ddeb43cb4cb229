//! The JSON that commands print. Scripts are written against it, so it only ever grows.

use laneway_proto::{Attempt, BatchState, BatchView, Ending, LaneView, LeaseView, Reason, WorkerView};
use laneway_shared::states::{Counts, LANE_STATES, Word};
use laneway_shared::time::Wall;
use serde_json::{Map, Value, json};

fn time(micros: i64) -> Option<String> {
    (micros != 0).then(|| Wall(micros).to_string())
}

fn text(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn reason(reason: &Reason) -> Value {
    json!({ "code": reason.code, "message": reason.message, "until": time(reason.until) })
}

fn attempt(attempt: &Attempt) -> Value {
    json!({
        "number": attempt.number,
        "worker": attempt.worker,
        "account": null,
        "ending": Some(attempt.ending()).filter(|ending| *ending != Ending::None).map(Word::word),
        "exit_code": attempt.exit_code,
        "started_at": time(attempt.started_at),
        "ended_at": time(attempt.ended_at),
        "cost_usd": 0,
        "fence": attempt.fence,
        "detail": text(&attempt.detail),
        "log_bytes": attempt.log_bytes,
        "oversized": attempt.oversized,
    })
}

pub fn lane(lane: &LaneView) -> Value {
    json!({
        "id": lane.id,
        "title": text(&lane.title),
        "state": lane.state().word(),
        "reason": lane.reason.as_ref().map(reason),
        "detail": text(&lane.detail),
        "cost_usd": 0,
        "cached": false,
        "branch": null,
        "pr": null,
        "pr_url": null,
        "attempts": lane.attempts.iter().map(attempt).collect::<Value>(),
    })
}

/// Without its lanes.
pub fn batch(batch: &BatchView) -> Value {
    let counts = Counts::from_wire(&batch.counts);
    let present = LANE_STATES.into_iter().filter(|&state| counts[state] > 0);
    let waiting =
        |group: &laneway_proto::Waiting| json!({ "lanes": group.lanes, "reason": group.reason.as_ref().map(reason) });
    json!({
        "batch": batch.batch,
        "state": batch.state().word(),
        "ok": batch.state() == BatchState::Finished && counts.all_satisfied(),
        "counts": present.map(|state| (state.word().into(), counts[state].into())).collect::<Map<_, _>>(),
        "cost_usd": 0,
        "reserved_usd": 0,
        "submitted_at": time(batch.submitted_at),
        "finished_at": time(batch.finished_at),
        "seconds_left": batch.left_us.map(|left| left.div_ceil(1_000_000)),
        "waiting": batch.waiting.iter().map(waiting).collect::<Value>(),
    })
}

pub fn worker(worker: &WorkerView) -> Value {
    let (capacity, used) = (worker.capacity.unwrap_or_default(), worker.used.unwrap_or_default());
    json!({
        "name": worker.name,
        "state": worker.state,
        "slots": capacity.slots,
        "running": used.slots,
        "cpus": capacity.cpus as f64 / 1000.0,
        "cpus_reserved": used.cpus as f64 / 1000.0,
        "memory": capacity.memory,
        "memory_reserved": used.memory,
        "labels": worker.labels,
    })
}

pub fn lease(lease: &LeaseView) -> Value {
    json!({
        "fence": lease.fence,
        "batch": lease.batch,
        "lane": lease.lane,
        "attempt": lease.attempt,
        "worker": lease.worker,
        "state": lease.state,
        "started_at": time(lease.started_at),
        "expires_at": time(lease.expires_at),
    })
}

/// A list whose items are made one at a time as it is written, since a batch may have a million lanes.
pub struct Each<'a, T>(pub &'a [T], pub &'a dyn Fn(&T) -> Value);

impl<T> serde::Serialize for Each<'_, T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(self.1))
    }
}
