//! What a lane gets from its dependencies: their outputs, and their part in its cache key.

use std::collections::BTreeSet;

use bytes::Bytes;
use laneway_model::ids::LaneIndex;
use laneway_model::lane::{Lane, Role};
use laneway_model::states::{WORK_PHASE, Word};
use laneway_proto::{
    Attempt, CacheCheck, CachePolicy, CacheTier, Delivery, Ending, LaneState, Lineage, Source,
};

use crate::state::{Batch, Phase, State, Worker};

/// It is `None` in a batch that names no files.
pub fn of(
    state: &State,
    batch: &Batch,
    at: LaneIndex,
    lane: &Lane,
    worker: &Worker,
) -> Option<Lineage> {
    if !batch.plan().has_files() {
        return None;
    }
    let dependencies = with_parts(batch, at);
    let policy = cache_policy(batch, at, lane, worker);
    let runs_in_a_shared_folder =
        batch.dir_of(lane).is_some() && policy.check() != CacheCheck::Inputs;

    let delivery = |&dependency: &LaneIndex| {
        let attempt = success(batch, dependency)
            .filter(|attempt| attempt.reuse.as_ref().is_some_and(|reuse| reuse.shared))?;
        let spec = batch.plan().spec(dependency);
        let dir = batch.dir_of(&spec);
        let is_there_already =
            runs_in_a_shared_folder && dir.is_some() && *attempt.worker == *worker.name;
        (!is_there_already).then(|| Delivery {
            id: spec.id.clone(),
            lane: dependency.0,
            fence: attempt.fence,
            dir: dir.unwrap_or_default().into(),
        })
    };

    // The lanes of a `run` that have a `dir` find each other's files where they were made.
    let checks_inputs = batch
        .settings()
        .cache
        .as_ref()
        .is_some_and(|policy| policy.check() == CacheCheck::Inputs);
    Some(Lineage {
        work: if batch.plan().has_cache() {
            work_hash(state, batch, lane, &dependencies)
        } else {
            Bytes::new()
        },
        deliveries: dependencies.iter().filter_map(delivery).collect(),
        policy: Some(policy),
        share: !batch.is_local() || batch.settings().repo.is_some() || checks_inputs,
        sources: if lane.policy.cache {
            sources(batch, &dependencies)
        } else {
            Vec::new()
        },
    })
}

/// The lane's dependencies, with the parts of any that was split.
fn with_parts(batch: &Batch, lane: LaneIndex) -> Vec<LaneIndex> {
    let mut found = BTreeSet::new();
    let mut open = Vec::from_iter(batch.plan().dependencies(lane));
    while let Some(next) = open.pop() {
        if found.insert(next) && matches!(batch.lane(next).phase(), Phase::Split(_)) {
            open.extend(batch.plan().spec(next).provenance.found_dependencies);
        }
    }
    found.into_iter().collect()
}

/// Where the dependencies' outputs are, in the order of their ids, as in the key.
fn sources(batch: &Batch, dependencies: &[LaneIndex]) -> Vec<Source> {
    let succeeded = dependencies
        .iter()
        .filter(|&&lane| success(batch, lane).is_some());
    let mut lanes: Vec<Lane> = succeeded
        .map(|&lane| batch.plan().spec(lane))
        .filter(|lane| !lane.work.outputs.is_empty())
        .collect();
    lanes.sort_unstable_by(|a, b| a.id.cmp(&b.id));
    lanes
        .into_iter()
        .map(|lane| Source {
            dir: batch.dir_of(&lane).unwrap_or_default().into(),
            outputs: lane.work.outputs,
        })
        .collect()
}

/// The attempt that did the work, if the lane has succeeded. Those after it have only reviewed or landed
/// that work.
fn success(batch: &Batch, lane: LaneIndex) -> Option<&Attempt> {
    if batch.state_of(lane) != Some(LaneState::Succeeded) {
        return None;
    }
    let has_worked = |attempt: &&Attempt| {
        let has_run = attempt.phases.is_empty() || attempt.phases.contains_key(WORK_PHASE);
        attempt.ending() == Ending::Succeeded
            && !Role::of(attempt).is_a_reviewer()
            && (has_run || attempt.origin().is_some())
    };

    let attempts = batch.lane(lane).attempts();
    attempts.iter().rfind(has_worked).or(attempts.last())
}

fn cache_policy(batch: &Batch, at: LaneIndex, lane: &Lane, worker: &Worker) -> CachePolicy {
    let both = Some(CacheTier {
        read: true,
        write: true,
    });
    let usual = CachePolicy {
        local: both,
        fleet: both,
        ..CachePolicy::default()
    };
    let asked = batch.settings().cache.as_deref().unwrap_or(&usual);
    let is_exempt = asked
        .allowed
        .iter()
        .any(|name| *name == lane.id || Some(name) == lane.matrix.as_ref());
    let check = if lane.policy.cache && !is_exempt {
        asked.check()
    } else {
        CacheCheck::None
    };

    // A check has to see the lane run, and so does a person who has answered it.
    let may_read = check == CacheCheck::None && batch.lane(at).reply().is_none();
    let narrow = |tier: CacheTier, may_write: bool| CacheTier {
        read: tier.read && may_read,
        write: tier.write && may_write,
    };
    CachePolicy {
        local: asked.local.map(|tier| narrow(tier, true)),
        fleet: asked.fleet.map(|tier| narrow(tier, !worker.is_a_sandbox())),
        check: check.into(),
        allowed: Vec::new(),
    }
}

/// The part of the cache key that needs no files: the lane's work, and what became of its
/// dependencies.
fn work_hash(state: &State, batch: &Batch, lane: &Lane, dependencies: &[LaneIndex]) -> Bytes {
    let mut hasher = blake3::Hasher::new();
    let mut add = |part: &[u8]| {
        _ = hasher
            .update(&(part.len() as u64).to_le_bytes())
            .update(part)
    };

    // An owner with a token neither feeds nor uses another's entries.
    add(if batch.header().by_token {
        batch.owner().as_bytes()
    } else {
        b""
    });
    add(&lane.key_bytes());
    if let Some(generation) = laneway_model::if_set(state.controls().cache_generation) {
        add(&generation.to_le_bytes());
    }

    let mut marks: Vec<_> = dependencies
        .iter()
        .map(|&lane| (batch.lane_id(lane), mark(batch, lane)))
        .collect();
    marks.sort_unstable();
    for (id, mark) in marks {
        add(id.as_bytes());
        add(&mark);
    }
    Bytes::copy_from_slice(hasher.finalize().as_bytes())
}

/// What stands for a dependency in the key. A lane that is not cached runs every time, so what it
/// produced counts too.
fn mark(batch: &Batch, lane: LaneIndex) -> Vec<u8> {
    let Some(attempt) = success(batch, lane) else {
        return batch.state_of(lane).map_or("", Word::word).into();
    };
    match attempt
        .reuse
        .as_deref()
        .filter(|reuse| !reuse.key.is_empty())
    {
        Some(reuse) if batch.plan().lane(lane).is_cached => reuse.key.to_vec(),
        Some(reuse) => [&reuse.key[..], &reuse.fingerprint].concat(),
        // Nothing is known of what it produced, so nothing may be taken for the same.
        None => format!("{} {}", batch.header().uid, attempt.fence).into(),
    }
}
