//! Taking in a batch, or going on with one that `laneway run` began.

use std::sync::Arc;

use laneway_proto::{BatchRecord, BatchState, Rerun, SubmitHeader, Submitted};
use laneway_shared::ids::BatchId;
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
        resume(state, now, id, request, &plan, out);
        return Ok(submitted(state.header(id), true));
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
    Submitted { batch: full_name(header), id: header.id, existing }
}

fn to_continue(state: &State, request: &SubmitHeader) -> Result<Option<BatchId>, Refusal> {
    let latest = state.directory.latest_from(&request.origin);
    match request.rerun() {
        Rerun::New => Ok(None),
        Rerun::IfUnfinished => {
            Ok(latest.filter(|id| state.batches.get(id).is_some_and(|batch| batch.state() != BatchState::Finished)))
        }
        Rerun::Resume => {
            let never = || Refusal::NotFound(format!("there is no run of {} to resume", request.origin));
            Ok(Some(state.at_hand(latest.ok_or_else(never)?)?.id()))
        }
    }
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
