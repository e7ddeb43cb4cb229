//! Taking in a batch, or a newer file for one that is there.

use std::sync::Arc;

use laneway_model::ids::BatchId;
use laneway_model::text::count;
use laneway_model::time::Now;
use laneway_proto::{BatchRecord, BatchSettings, BatchState, Rerun, SubmitHeader, Submitted};

use super::batch::Batch;
use super::directory::full_name;
use super::state::Numbers;
use super::{
    Asker, Effects, Plan, Refusal, State, agents, breaker, change, controls, history, landing, sandboxes, set, update,
};
use crate::store::Write;
use crate::store::keys::{self, Key};

/// Well within what etcd takes in one request.
pub const CHUNK_BYTES: usize = 512 * 1024;

pub fn submit(
    state: &mut State,
    now: Now,
    asker: &Asker,
    (mut request, plan, uid): (SubmitHeader, Arc<Plan>, String),
    out: &mut Effects,
) -> Result<Submitted, Refusal> {
    let mut settings = request.settings.take().unwrap_or_default();
    let mut warnings = Vec::from_iter(fix_owner(&mut settings, asker));
    let latest = match request.rerun() {
        Rerun::Update => state.directory.latest_of(&settings.owner, &settings.name),
        Rerun::IfUnfinished | Rerun::Resume | Rerun::New => state.directory.latest_from(&request.origin),
    };
    let has_had_it = |id: &BatchId| change::receipt(&state.header(*id).receipts, &request.key).is_some();
    if let Some(id) = state.directory.by_key(&settings.owner, &request.key).or(latest.filter(has_had_it)) {
        return Ok(submitted(state.header(id), true, warnings));
    }
    state.must_be_writable()?;
    let earlier = to_continue(state, &request, latest)?;
    let owner = earlier.map_or(&*settings.owner, |id| state.batches[&id].owner());
    state.fleet.check_use(owner, &plan).map_err(Refusal::Conflict)?;
    landing::check(&settings, &plan).and(state.fleet.check_settings(owner, &settings)).map_err(Refusal::Conflict)?;
    sandboxes::check(&state.fleet, &settings, &plan, !request.origin.is_empty()).map_err(Refusal::Conflict)?;
    let own_worker = (!request.origin.is_empty()).then_some(&request.offers[..]);
    let payers = agents::payers(state, &BatchSettings { owner: owner.into(), ..settings.clone() }, &plan, own_worker);
    let payers = payers.map_err(Refusal::Conflict)?;
    let top = controls::policy(state, owner).top_priority;
    if let Some(lane) = plan.all().map(|lane| plan.lane(lane)).find(|lane| lane.priority < top) {
        let (id, priority) = (&lane.id, lane.priority);
        warnings.push(format!("`{id}` has priority {priority}, and the `top_priority` of `{owner}` makes that {top}"));
    }
    state.worth_a_pass = true;
    let Some(id) = earlier else {
        let header = add(state, now, (request, settings), plan, (uid, asker.is_owner), out);
        return Ok(Submitted { payers, ..submitted(header, false, warnings) });
    };
    let batch = &state.batches[&id];
    if let Some(lane) = update::edited_since(batch, &plan).filter(|_| request.rerun() == Rerun::IfUnfinished) {
        return Err(Refusal::Conflict(format!(
            "`{lane}` has changed in the file since it was satisfied in {}; add --resume to keep what it did and run the rest, or --new to do it all again",
            batch.name
        )));
    }
    for (what, old, new) in
        [("name", &batch.settings().name, &settings.name), ("owner", &batch.settings().owner, &settings.owner)]
    {
        let changed = old != new && !old.is_empty();
        warnings
            .extend(changed.then(|| format!("{} keeps its {what}; `{new}` applies from the next run on", batch.name)));
    }
    warnings.extend(update::ignored_changes(batch, &plan));
    let updated = update::updated(batch, &plan, now.wall).map_err(Refusal::Conflict)?;
    go_on(state, now, id, (request, settings), updated, out);
    Ok(Submitted { payers, ..submitted(state.header(id), true, warnings) })
}

/// Gives a warning if the file says otherwise.
fn fix_owner(settings: &mut BatchSettings, asker: &Asker) -> Option<String> {
    if !settings.owner.is_empty() && asker.may_see(&settings.owner) {
        return None;
    }
    let named = Some(std::mem::replace(&mut settings.owner, asker.name.to_string())).filter(|named| !named.is_empty());
    named.map(|named| format!("the file names the owner `{named}`, but the token makes it `{}`", asker.name))
}

fn submitted(header: &BatchRecord, existing: bool, warnings: Vec<String>) -> Submitted {
    Submitted { batch: full_name(header), id: header.id, existing, warnings, payers: Vec::new() }
}

fn to_continue(state: &State, request: &SubmitHeader, latest: Option<BatchId>) -> Result<Option<BatchId>, Refusal> {
    match request.rerun() {
        Rerun::New => Ok(None),
        Rerun::IfUnfinished => {
            let unfinished =
                latest.filter(|id| state.batches.get(id).is_some_and(|batch| batch.state() != BatchState::Finished));
            match latest.map(|id| state.header(id)).filter(|last| last.has_landed && unfinished.is_none()) {
                Some(last) => Err(Refusal::Conflict(format!(
                    "{} has landed work from this file; add --resume to keep that and run the rest, or --new to do it all again",
                    full_name(last)
                ))),
                None => Ok(unfinished),
            }
        }
        Rerun::Resume => {
            let hint = if request.origin.contains(" --only ") { "; a run with --only is a run of its own" } else { "" };
            let never = || Refusal::NotFound(format!("there is no run of {} to resume{hint}", request.origin));
            Ok(Some(state.at_hand(latest.ok_or_else(never)?)?.id()))
        }
        Rerun::Update => match latest.map(|id| state.at_hand(id)).transpose()? {
            Some(batch) if batch.is_local() => {
                let (name, file) = (&batch.name, &batch.header.origin);
                Err(Refusal::Conflict(format!("{name} belongs to a `run`; change its file, and `laneway run {file}`")))
            }
            batch => Ok(batch.map(Batch::id)),
        },
    }
}

fn add<'a>(
    state: &'a mut State,
    now: Now,
    (request, settings): (SubmitHeader, BatchSettings),
    plan: Arc<Plan>,
    (uid, by_token): (String, bool),
    out: &mut Effects,
) -> &'a BatchRecord {
    let policy = controls::policy(state, &settings.owner);
    let mut header = BatchRecord {
        id: state.numbers.take(out),
        uid,
        run: state.directory.next_run(&settings.name),
        settings: Some(set::start_clock(settings.clone(), now.wall)),
        filed: Some(settings),
        key: request.key,
        origin: request.origin,
        submitted_at: now.wall.0,
        by_token,
        ..BatchRecord::default()
    };
    write_specs(&mut header, &plan, &mut state.numbers, out);
    state.directory.add(&header);
    let mut batch = Batch::new(header, plan, policy, [], now);
    batch.save_header(now, out);
    out.note(batch.note(None, format!("submitted, with {}", count(batch.counts().total(), "lane"))));
    &state.batches.entry(batch.id()).or_insert(batch).header
}

/// Takes the file as it now stands, and keeps what is satisfied.
fn go_on(
    state: &mut State,
    now: Now,
    id: BatchId,
    (request, settings): (SubmitHeader, BatchSettings),
    plan: Option<Plan>,
    out: &mut Effects,
) {
    history::unfold(state, id, out);
    state.start_checks.forget_results();
    let batch = state.batch_mut(id);
    // Its next lanes find out whether those bases have moved.
    batch.header.red_bases.clear();
    if request.rerun() == Rerun::Resume {
        change::resume_all(batch, now, out);
    }
    // Whoever types `run` again wants it to go on. An update may come from a nightly job, which is no such word.
    if batch.is_local() {
        batch.header.paused = false;
    }
    if batch.is_local() || batch.state() == BatchState::Finished {
        breaker::reset(batch);
    }
    batch.header.nudges += 1;
    set::refile(&mut batch.header, settings, now.wall);
    change::keep_receipt(&mut batch.header.receipts, &request.key, 0);
    if plan.is_some() || batch.is_local() {
        batch.header.changed_at = now.wall.0;
    }
    replace_plan(state, now, id, plan, out);
}

/// Derives the batch afresh, from a new plan if there is one, and stores its header. The caller has written nothing yet.
pub fn replace_plan(state: &mut State, now: Now, id: BatchId, plan: Option<Plan>, out: &mut Effects) {
    let batch = state.batches.get_mut(&id).expect("the caller found it");
    if let Some(plan) = &plan {
        let old_revision = batch.header.revision;
        write_specs(&mut batch.header, plan, &mut state.numbers, out);
        out.write(Write::DeletePrefix(keys::revision_prefix(id, old_revision)));
    }
    batch.replan(plan.map_or_else(|| batch.plan.clone(), Arc::new), now);
    batch.put_header(now, out);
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
