//! What a lane gets from those that it needs: their outputs, and their part in its cache key.

use laneway_model::ids::is_uid;
use laneway_model::limits::{HASH_BYTES, ID_BYTES};
use laneway_model::states::Word;
use laneway_proto::{
    AgentSpec, Attempt, CacheCheck, CachePolicy, CacheTier, Delivery, Files, LaneSpec, LaneState, Lineage, Report,
    Reuse, Source,
};
use prost::Message;

use super::batch::Batch;
use super::lane::Phase;
use super::workers::Worker;

/// `None` in a batch that names no files. `spec` is whole, with its `dir` filled in.
pub fn of(batch: &Batch, lane: u32, spec: &LaneSpec, worker: &Worker) -> Option<Lineage> {
    if !batch.plan.has_files {
        return None;
    }
    let (needs, policy) = (needed(batch, lane), policy(batch, lane, spec, worker));
    let is_staged = policy.check() == CacheCheck::Inputs;
    let delivery = |&need: &u32| {
        let attempt =
            success(batch, need).filter(|attempt| attempt.reuse.as_ref().is_some_and(|reuse| reuse.shared))?;
        let dir = batch.dir_of(&batch.plan.spec(need));
        let is_there = !dir.is_empty() && !spec.dir.is_empty() && *attempt.worker == *worker.name && !is_staged;
        (!is_there).then(|| Delivery {
            id: batch.plan.lane(need).id.to_string(),
            lane: need,
            fence: attempt.fence,
            dir,
        })
    };
    // The lanes of a `run` that have a `dir` find each other's files where they were made.
    let checks_inputs = batch.settings().cache.as_ref().is_some_and(|policy| policy.check() == CacheCheck::Inputs);
    let share = !batch.is_local() || batch.settings().repo.is_some() || checks_inputs;
    Some(Lineage {
        work: if batch.plan.has_cache { work(batch, spec, &needs) } else { Vec::new() }.into(),
        deliveries: needs.iter().filter_map(delivery).collect(),
        policy: Some(policy),
        share,
        sources: sources_of(batch, if batch.plan.lane(lane).is_cached { &needs } else { &[] }),
    })
}

/// The lanes that it needs, with the parts in place of one that was split.
fn needed(batch: &Batch, lane: u32) -> Vec<u32> {
    let (mut found, mut open) = (std::collections::BTreeSet::new(), batch.plan.needs.of(lane).to_vec());
    while let Some(need) = open.pop() {
        if found.insert(need) && matches!(batch.lane(need).phase, Phase::Split(_)) {
            open.extend(batch.plan.spec(need).growth.into_iter().flat_map(|growth| growth.needs));
        }
    }
    found.into_iter().collect()
}

/// In the order of their ids, as in the key.
fn sources_of(batch: &Batch, needs: &[u32]) -> Vec<Source> {
    let mut specs: Vec<_> =
        needs.iter().filter(|&&need| success(batch, need).is_some()).map(|&need| batch.plan.spec(need)).collect();
    specs.sort_unstable_by(|a, b| a.id.cmp(&b.id));
    let source = |spec: LaneSpec| {
        Some(Source { dir: batch.dir_of(&spec), outputs: spec.files?.outputs }).filter(|it| !it.outputs.is_empty())
    };
    specs.into_iter().filter_map(source).collect()
}

fn success(batch: &Batch, lane: u32) -> Option<&Attempt> {
    batch.lane(lane).attempts().last().filter(|_| batch.state_of(lane) == Some(LaneState::Succeeded))
}

fn policy(batch: &Batch, lane: u32, spec: &LaneSpec, worker: &Worker) -> CachePolicy {
    let both = Some(CacheTier { read: true, write: true });
    let usual = CachePolicy { local: both, fleet: both, ..CachePolicy::default() };
    let asked = batch.settings().cache.as_deref().unwrap_or(&usual);
    let is_exempt = asked.allowed.iter().any(|name| *name == spec.id || *name == spec.matrix);
    let check = if spec.files.as_ref().is_some_and(|files| files.cache) && !is_exempt { asked.check } else { 0 };
    // A check has to see the lane run, and so does a person who has answered it.
    let reads = check == 0 && batch.lane(lane).reply().is_none();
    let tier = |tier: Option<CacheTier>, writes: bool| {
        tier.map(|CacheTier { read, write }| CacheTier { read: read && reads, write: write && writes })
    };
    CachePolicy {
        local: tier(asked.local, true),
        fleet: tier(asked.fleet, !worker.is_a_sandbox),
        check,
        allowed: Vec::new(),
    }
}

/// Only what can bear on the outputs. The id does, since the lane can read it.
fn work(batch: &Batch, spec: &LaneSpec, needs: &[u32]) -> Vec<u8> {
    let spec = spec.clone();
    let work = LaneSpec {
        id: spec.id,
        argv: spec.argv,
        agent: spec.agent.map(|agent| AgentSpec { first_response_timeout_us: 0, ..*agent }.into()),
        env: spec.env,
        secrets: spec.secrets,
        done_if: spec.done_if,
        setup: spec.setup,
        verify: spec.verify,
        inherited: spec.inherited,
        after: spec.after,
        evidence: spec.evidence,
        database: spec.database,
        files: spec.files.map(|files| Files { inputs: Vec::new(), cache: false, ..*files }.into()),
        ..LaneSpec::default()
    };
    let mut hasher = blake3::Hasher::new();
    let mut add = |part: &[u8]| _ = hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
    // An owner with a token neither feeds nor uses another's entries.
    add(if batch.header.by_token { batch.owner().as_bytes() } else { b"" });
    add(&work.encode_to_vec());
    let mut marks: Vec<_> = needs.iter().map(|&need| (&batch.plan.lane(need).id, mark(batch, need))).collect();
    marks.sort_unstable();
    for (id, mark) in marks {
        add(id.as_bytes());
        add(&mark);
    }
    hasher.finalize().as_bytes().into()
}

/// A lane that is not cached runs every time, so what it gave counts too.
fn mark(batch: &Batch, need: u32) -> Vec<u8> {
    let Some(attempt) = success(batch, need) else { return batch.state_of(need).map_or("", Word::word).into() };
    match attempt.reuse.as_deref().filter(|reuse| !reuse.key.is_empty()) {
        Some(reuse) if batch.plan.lane(need).is_cached => reuse.key.to_vec(),
        Some(reuse) => [&reuse.key[..], &reuse.fingerprint].concat(),
        // Nothing is known of it, so nothing may be taken for the same.
        None => format!("{} {}", batch.header.uid, attempt.fence).into(),
    }
}

/// What the lane's record keeps of a worker's word.
pub fn kept(report: &Report) -> Option<Box<Reuse>> {
    report.reuse.clone().filter(|reuse| {
        reuse.key.len().max(reuse.fingerprint.len()) <= HASH_BYTES
            && reuse
                .origin
                .as_ref()
                .is_none_or(|origin| is_uid(&origin.batch_uid) && origin.batch.len() <= 2 * ID_BYTES)
    })
}
