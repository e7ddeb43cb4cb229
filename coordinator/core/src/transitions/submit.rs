//! Takes in a new batch, or a newer file for a batch that is there.

use std::sync::Arc;

use laneway_model::ids::BatchId;
use laneway_model::if_set;
use laneway_model::text::count;
use laneway_model::time::Now;
use laneway_proto::{BatchRecord, BatchSettings, Rerun, SubmitHeader, Submitted};

use crate::action::{Asker, Refusal};
use crate::codec::stored_batch::StoredBatch;
use crate::effects::Effects;
use crate::rules::{access, batch_settings, payers};
use crate::state::{Plan, State, find_receipt, full_name};
use crate::transitions::update;

#[derive(Clone)]
pub struct Submit {
    pub header: SubmitHeader,
    pub plan: Arc<Plan>,
    /// The random id that a new batch gets.
    pub uid: String,
}

pub fn submit(
    state: &mut State,
    now: Now,
    asker: &Asker,
    mut request: Submit,
    out: &mut Effects,
) -> Result<Submitted, Refusal> {
    let mut settings = request.header.settings.take().unwrap_or_default();
    let mut warnings = Vec::from_iter(fix_owner(&mut settings, asker));
    let Submit { header, plan, .. } = &request;

    let latest = match header.rerun() {
        Rerun::Update => state.directory().latest_of(&settings.owner, &settings.name),
        Rerun::IfUnfinished | Rerun::Resume | Rerun::New => {
            state.directory().latest_from(&header.origin)
        }
    };
    let has_had_it =
        |id: &BatchId| find_receipt(&state.header(*id).receipts, &header.key).is_some();
    if let Some(id) = state
        .directory()
        .by_key(&settings.owner, &header.key)
        .or(latest.filter(has_had_it))
    {
        return Ok(Submitted {
            existing: true,
            is_a_repeat: true,
            warnings,
            ..named(state, id)
        });
    }

    state.must_be_writable()?;
    let earlier = to_continue(state, header, latest)?;
    let owner = earlier
        .map_or(&*settings.owner, |id| state.batch(id).owner())
        .to_owned();
    let is_a_run = !header.origin.is_empty();
    access::check_batch(state.fleet(), &owner, &settings, plan, is_a_run)
        .map_err(Refusal::Conflict)?;
    warnings.extend(lowered_priority(state, &owner, plan));
    let as_owned = BatchSettings {
        owner,
        ..settings.clone()
    };
    let payers = payers::describe(
        state,
        &as_owned,
        plan,
        is_a_run.then_some(&header.offers[..]),
    )
    .map_err(Refusal::Conflict)?;

    let id = match earlier {
        Some(id) => {
            warnings.extend(update::update(
                state, now, id, header, &settings, plan, out,
            )?);
            id
        }
        None => add(state, now, request, settings, asker, out),
    };
    Ok(Submitted {
        existing: earlier.is_some(),
        warnings,
        payers,
        ..named(state, id)
    })
}

/// An owner's token decides whose the batch is. Returns a warning if the file says otherwise.
fn fix_owner(settings: &mut BatchSettings, asker: &Asker) -> Option<String> {
    if !settings.owner.is_empty() && asker.may_see(&settings.owner) {
        return None;
    }
    let named = if_set(std::mem::replace(
        &mut settings.owner,
        asker.name.to_string(),
    ))?;
    Some(format!(
        "the file names the owner `{named}`, but the token makes it `{}`",
        asker.name
    ))
}

fn named(state: &State, id: BatchId) -> Submitted {
    Submitted {
        batch: full_name(state.header(id)),
        id: id.0,
        ..Submitted::default()
    }
}

fn lowered_priority(state: &State, owner: &str, plan: &Plan) -> Option<String> {
    let top = state.fleet_policy(owner).top_priority;
    let lane = plan
        .all()
        .map(|lane| plan.lane(lane))
        .find(|lane| lane.priority < top)?;
    Some(format!(
        "`{}` has priority {}, and the `top_priority` of `{owner}` makes that {}",
        lane.id, lane.priority.0, top.0
    ))
}

/// The batch that this file goes on with. It is `None` if the file starts a new batch.
fn to_continue(
    state: &State,
    header: &SubmitHeader,
    latest: Option<BatchId>,
) -> Result<Option<BatchId>, Refusal> {
    match (header.rerun(), latest) {
        (Rerun::New, _) | (Rerun::IfUnfinished | Rerun::Update, None) => Ok(None),
        (Rerun::IfUnfinished, Some(id)) => {
            if state
                .batches()
                .get(&id)
                .is_some_and(|batch| batch.finished_at().is_none())
            {
                return Ok(Some(id));
            }
            if state.header(id).has_landed {
                return Err(Refusal::Conflict(format!(
                    "{} has landed work from this file; add --resume to keep that and run the rest, or --new to do it all again",
                    full_name(state.header(id))
                )));
            }
            Ok(None)
        }
        (Rerun::Resume, None) => {
            let hint = if header.origin.contains(" --only ") {
                "; a run with --only is a run of its own"
            } else {
                ""
            };
            Err(Refusal::NotFound(format!(
                "there is no run of {} to resume{hint}",
                header.origin
            )))
        }
        (Rerun::Resume, Some(id)) => state.in_memory(id).map(|_| Some(id)),
        (Rerun::Update, Some(id)) => {
            let batch = state.in_memory(id)?;
            if batch.is_local() {
                let (name, file) = (batch.name(), &batch.header().origin);
                return Err(Refusal::Conflict(format!(
                    "{name} belongs to a `run`; change its file, and `laneway run {file}`"
                )));
            }
            Ok(Some(id))
        }
    }
}

fn add(
    state: &mut State,
    now: Now,
    request: Submit,
    settings: BatchSettings,
    asker: &Asker,
    out: &mut Effects,
) -> BatchId {
    let id = BatchId(state.take_number(out));
    let header = BatchRecord {
        id: id.0,
        uid: request.uid,
        run: state.directory().next_run(&settings.name),
        settings: Some(batch_settings::start_deadline(settings.clone(), now.wall)),
        filed: Some(settings),
        key: request.header.key,
        origin: request.header.origin,
        submitted_at: now.wall.0,
        by_token: asker.is_owner,
        ..BatchRecord::default()
    };
    let revision = state.take_number(out);
    state.add_batch(
        StoredBatch::submit(header, request.plan, revision, out),
        Vec::new(),
        now,
    );

    // The header is written last, and is what makes the batch exist.
    let batch = state.batch_mut(id);
    batch.change_header(now, out, |header| header.changed_at = now.wall.0);
    out.note(batch.note(format!(
        "submitted, with {}",
        count(batch.counts().total(), "lane")
    )));
    id
}
