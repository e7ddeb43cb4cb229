//! What a batch's pictures are drawn from. The core gives it a page at a time, and the drawing is done elsewhere.

use std::collections::BTreeSet;
use std::sync::Arc;

use laneway_model::time::Now;
use laneway_proto::{Ending, LaneState, Spell};

use super::lane::Phase;
use super::{Asker, Plan, Refusal, State};

const PAGE: u32 = 8192;

/// One attempt.
#[derive(Debug)]
pub struct Stroke {
    pub lane: u32,
    pub worker: Arc<str>,
    pub from: i64,
    pub to: i64,
    pub ending: Ending,
    pub cached: bool,
}

pub struct Sketch {
    pub batch: Arc<str>,
    pub plan: Arc<Plan>,
    pub from: i64,
    pub to: i64,
    pub spells: Vec<Spell>,
    /// By position. `None` for a lane that is not part of the batch as it now stands.
    pub states: Vec<Option<LaneState>>,
    pub strokes: Vec<Stroke>,
}

impl std::fmt::Debug for Sketch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a sketch of {}", self.batch)
    }
}

pub fn page(state: &State, now: Now, asker: &Asker, name: &str, first: u32) -> Result<Sketch, Refusal> {
    let batch = state.find(asker, name)?;
    let lanes = first..batch.plan.all().end.min(first + PAGE);
    let (mut strokes, mut workers) = (Vec::new(), BTreeSet::<Arc<str>>::new());
    for lane in lanes.clone() {
        let lease = batch.lane(lane).lease.filter(|lease| lease.phase != Phase::Starting);
        let running = lease.map(|lease| state.leases[lease.fence].attempt(batch));
        for attempt in batch.lane(lane).attempts().iter().chain(&running) {
            let worker = workers.get(&*attempt.worker).cloned().unwrap_or_else(|| attempt.worker.as_str().into());
            workers.insert(worker.clone());
            let (ending, cached) = (attempt.ending(), attempt.origin().is_some());
            let to = if ending == Ending::None { now.wall.0 } else { attempt.ended_at };
            strokes.push(Stroke {
                lane,
                worker,
                from: attempt.started_at,
                to: to.max(attempt.started_at),
                ending,
                cached,
            });
        }
    }
    Ok(Sketch {
        batch: batch.name.clone(),
        plan: batch.plan.clone(),
        from: batch.header.submitted_at,
        to: batch.finished_at().unwrap_or(now.wall).0,
        spells: batch.header.spells.clone(),
        states: lanes.map(|lane| batch.state_of(lane)).collect(),
        strokes,
    })
}
