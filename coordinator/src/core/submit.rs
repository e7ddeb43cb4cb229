//! Taking in a batch, or going on with one that `laneway run` began.

use std::sync::Arc;

use laneway_proto::{BatchRecord, BatchState, LaneSpec, LaneState, Rerun, SubmitHeader, Submitted};
use laneway_shared::ids::BatchId;
use laneway_shared::states::{Word, is_satisfied};
use laneway_shared::text::count;
use laneway_shared::time::Now;

use super::batch::Batch;
use super::state::{Numbers, full_name, name_of};
use super::{Effects, Plan, Refusal, State, change, history};
use crate::store::Write;
use crate::store::keys::{self, Key};

/// Well within what etcd takes in one request.
pub const CHUNK_BYTES: usize = 512 * 1024;

pub fn submit(
    state: &mut State,
    now: Now,
    request: SubmitHeader,
    plan: Arc<Plan>,
    uid: String,
    out: &mut Effects,
) -> Result<Submitted, Refusal> {
    let resumed =
        |id: &BatchId| state.batches.get(id).is_some_and(|batch| change::receipt(batch, &request.key).is_some());
    if let Some(id) =
        state.directory.by_key(&request.key).or(state.directory.latest_from(&request.origin).filter(resumed))
    {
        return Ok(submitted(state.header(id), true));
    }
    state.must_be_writable()?;
    state.worth_a_pass = true;
    if let Some(id) = to_continue(state, &request)? {
        let warnings = ignored_changes(&state.batches[&id], &request, &plan);
        resume(state, now, id, request, &plan, out);
        return Ok(Submitted { warnings, ..submitted(state.header(id), true) });
    }
    let mut header = BatchRecord {
        id: state.numbers.take(out),
        uid,
        settings: request.settings,
        key: request.key,
        origin: request.origin,
        submitted_at: now.wall.0,
        ..BatchRecord::default()
    };
    header.run = state.directory.next_run(name_of(&header));
    write_specs(&mut header, &plan, &mut state.numbers, out);
    state.directory.add(&header);
    let mut batch = Batch::new(header, plan, [], now);
    batch.save_header(now, out);
    out.note(batch.note(None, format!("submitted, with {}", count(batch.counts.total(), "lane"))));
    let answer = submitted(&batch.header, false);
    state.batches.insert(batch.id(), batch);
    Ok(answer)
}

fn submitted(header: &BatchRecord, existing: bool) -> Submitted {
    Submitted { batch: full_name(header), id: header.id, existing, warnings: Vec::new() }
}

fn to_continue(state: &State, request: &SubmitHeader) -> Result<Option<BatchId>, Refusal> {
    let latest = state.directory.latest_from(&request.origin);
    match request.rerun() {
        Rerun::New => Ok(None),
        Rerun::IfUnfinished => {
            Ok(latest.filter(|id| state.batches.get(id).is_some_and(|batch| batch.state() != BatchState::Finished)))
        }
        Rerun::Resume => {
            let hint = if request.origin.contains(" --only ") { "; a run with --only is a run of its own" } else { "" };
            let never = || Refusal::NotFound(format!("there is no run of {} to resume{hint}", request.origin));
            Ok(Some(state.at_hand(latest.ok_or_else(never)?)?.id()))
        }
    }
}

/// What `newer` asks for too late.
fn ignored_changes(batch: &Batch, request: &SubmitHeader, newer: &Plan) -> Vec<String> {
    let name = request.settings.as_ref().map(|settings| &*settings.name).filter(|name| *name != name_of(&batch.header));
    let renamed = name.map(|name| format!("{} keeps its name; `{name}` applies from the next run on", batch.name));
    let work = |spec: LaneSpec| (spec.argv, spec.env, spec.dir);
    let too_late = |lane: u32| {
        let state =
            batch.lane(lane).phase.state().filter(|&state| is_satisfied(state) || state == LaneState::Running)?;
        let id = &batch.plan.lane(lane).id;
        match newer.position(id) {
            Some(new) if work(newer.spec(new)) == work(batch.plan.spec(lane)) => None,
            Some(_) => Some(format!("`{id}` has changed in the file, but stays {} in its old form", state.word())),
            None if state == LaneState::Running => Some(format!("`{id}` is no longer in the file, but still runs")),
            None => None,
        }
    };
    let lanes = if newer.encoded() == batch.plan.encoded() { 0..0 } else { batch.plan.all() };
    renamed.into_iter().chain(lanes.filter_map(too_late)).take(20).collect()
}

/// Takes the file as it now stands, and keeps what is satisfied.
fn resume(state: &mut State, now: Now, id: BatchId, request: SubmitHeader, newer: &Plan, out: &mut Effects) {
    history::unfold(state, id, out);
    let batch = state.batches.get_mut(&id).expect("the caller found it");
    if request.rerun() == Rerun::Resume {
        batch.header.retried_epoch = batch.epoch() + 1;
    }
    if let (Some(settings), Some(newer)) = (&mut batch.header.settings, request.settings) {
        *settings = laneway_proto::BatchSettings { name: std::mem::take(&mut settings.name), ..newer };
    }
    batch.header.paused = false;
    let old_revision = batch.header.revision;
    let changed = |plan: &Plan| plan.encoded() != batch.plan.encoded();
    let updated = changed(newer).then(|| batch.plan.updated_to(newer)).filter(changed);
    if let Some(plan) = &updated {
        write_specs(&mut batch.header, plan, &mut state.numbers, out);
        out.write(Write::DeletePrefix(keys::revision_prefix(id, old_revision)));
    }
    batch.replan(updated.map_or_else(|| batch.plan.clone(), Arc::new), now);
    change::keep_receipt(batch, &request.key, 0);
    batch.save_header(now, out);
    state.kept_clear.retain(|_, (kept_for, _)| *kept_for != id);
}

/// Writes the lanes under a new revision, in transitions of their own. They count once the header names them.
pub fn write_specs(header: &mut BatchRecord, plan: &Plan, numbers: &mut Numbers, out: &mut Effects) {
    header.revision = numbers.take(out);
    header.chunks = 0;
    for chunk in plan.encoded().chunks(CHUNK_BYTES) {
        let key = Key::Spec(BatchId(header.id), header.revision, header.chunks);
        out.write(Write::Put(key.to_string(), plan.encoded().slice_ref(chunk)));
        out.end_transition();
        header.chunks += 1;
    }
}
