//! Takes in a new batch, or a newer file for a batch that is there.

use std::collections::BTreeSet;
use std::sync::Arc;

use laneway_model::ids::BatchId;
use laneway_model::text::count;
use laneway_model::time::Now;
use laneway_model::{if_set, repo};
use laneway_proto::{
    BatchRecord, BatchSettings, LaneState, Rerun, SourceSpec, SubmitHeader, Submitted,
};

use crate::action::{Asker, Refusal};
use crate::codec::stored_batch::StoredBatch;
use crate::effects::Effects;
use crate::rules::{access, batch_settings, payers};
use crate::state::{Batch, Plan, State, find_receipt, full_name, settings_of};
use crate::transitions::{schedule_run, update};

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
        Rerun::Update | Rerun::UnlessLanded => {
            state.directory().latest_of(&settings.owner, &settings.name)
        }
        Rerun::IfUnfinished | Rerun::Resume => {
            unfinished_from(state, &header.origin).or(state.directory().latest_from(&header.origin))
        }
        Rerun::New => state.directory().latest_from(&header.origin),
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
    if let Some(id) = schedule_run::same_schedule(state, &settings, plan) {
        return Ok(Submitted {
            existing: header.rerun() == Rerun::Update,
            warnings,
            ..named(state, id)
        });
    }
    let earlier = to_continue(state, (header, &settings, plan), latest)?;
    check_source(state, asker, (header, &settings), earlier)?;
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
    let template = access::template_of(&settings).map_err(Refusal::Conflict)?;
    let payers = payers::describe(
        state,
        &as_owned,
        template.as_ref().unwrap_or(plan),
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

/// The file's unfinished run, which is an earlier one if a person has retried or answered a lane of
/// that. Of several, the latest in which nothing is parked comes first.
fn unfinished_from(state: &State, origin: &str) -> Option<BatchId> {
    let batches = state.batches().values();
    batches
        .filter(|batch| !origin.is_empty() && batch.header().origin == origin)
        .filter(|batch| batch.finished_at().is_none())
        .max_by_key(|batch| (batch.counts()[LaneState::Parked] == 0, batch.id()))
        .map(Batch::id)
}

/// The batch that this file goes on with. It is `None` if the file starts a new batch.
fn to_continue(
    state: &State,
    (header, settings, plan): (&SubmitHeader, &BatchSettings, &Plan),
    latest: Option<BatchId>,
) -> Result<Option<BatchId>, Refusal> {
    let has_ended = |id: &BatchId| {
        state
            .batches()
            .get(id)
            .is_none_or(|batch| batch.finished_at().is_some())
    };
    let is_standing =
        |settings: &BatchSettings| settings.source.is_some() || !settings.schedule.is_empty();
    // An open batch that was cancelled stays so, and each run of a schedule is its file as that was given.
    let is_past = |id: &BatchId| {
        let old = state.header(*id);
        !settings.schedule.is_empty()
            || old.scheduled_after != 0
            || old.is_closed
            || (is_standing(settings) && has_ended(id))
    };

    match (header.rerun(), latest.filter(|id| !is_past(id))) {
        (Rerun::New, _) | (Rerun::IfUnfinished | Rerun::Update | Rerun::UnlessLanded, None) => {
            Ok(None)
        }
        (Rerun::UnlessLanded, Some(id)) => {
            check_nothing_has_landed(state, id, settings, plan).map(|()| None)
        }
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

/// Refuses issues that an earlier run has landed, which would be done and merged a second time.
fn check_nothing_has_landed(
    state: &State,
    id: BatchId,
    settings: &BatchSettings,
    plan: &Plan,
) -> Result<(), Refusal> {
    let identity =
        |settings: &BatchSettings| settings.repo.as_ref().map(|it| repo::identity(&it.url));
    let header = state.header(id);
    if !header.has_landed
        || plan.with_an_issue().next().is_none()
        || identity(settings_of(header)) != identity(settings)
    {
        return Ok(());
    }

    let batch = state.in_memory(id)?;
    let issue = |plan: &Plan, lane| plan.spec(lane).landing.issue;
    let landed = batch
        .plan()
        .with_an_issue()
        .filter(|&lane| batch.lane(lane).landed().is_some());
    let landed = BTreeSet::from_iter(landed.filter_map(|lane| issue(batch.plan(), lane)));
    match plan
        .with_an_issue()
        .filter_map(|lane| issue(plan, lane))
        .find(|it| landed.contains(it))
    {
        Some(number) => Err(Refusal::Conflict(format!(
            "{} has landed work for issue {number}; add --update to keep that and run the rest, or --new to do it all again",
            batch.name()
        ))),
        None => Ok(()),
    }
}

/// Refuses a source that its sender may not have, or whose issues another batch takes already.
fn check_source(
    state: &State,
    asker: &Asker,
    (header, settings): (&SubmitHeader, &BatchSettings),
    earlier: Option<BatchId>,
) -> Result<(), Refusal> {
    let Some(source) = &settings.source else {
        return Ok(());
    };
    if asker.is_owner && !source.command.is_empty() {
        return Err(Refusal::Forbidden(
            "a `source.command` runs on the coordinator, so it needs the admin token".into(),
        ));
    }

    let repo_of =
        |settings: &BatchSettings| settings.repo.as_ref().map(|it| repo::identity(&it.url));
    let covers = |wide: &SourceSpec, narrow: &SourceSpec| {
        let is_within = |wide: &str, narrow: &str| {
            wide.is_empty() || wide.to_lowercase() == narrow.to_lowercase()
        };
        is_within(&wide.label, &narrow.label)
            && is_within(&wide.milestone, &narrow.milestone)
            && (&wide.command, &wide.dir) == (&narrow.command, &narrow.dir)
    };
    let overlaps = |other: &&Batch| {
        repo_of(other.settings()) == repo_of(settings)
            && other
                .source()
                .is_some_and(|it| covers(it, source) || covers(source, it))
    };

    let mut others = state
        .batches()
        .values()
        .filter(|it| it.is_open() && Some(it.id()) != earlier);
    match others.find(overlaps) {
        Some(other) if !asker.may_see(other.owner()) => Err(Refusal::Conflict(
            "another owner's batch takes the same issues".into(),
        )),
        Some(other) => {
            let name = other.name();
            let way = match &*other.header().origin {
                "" if header.origin.is_empty() => {
                    "`laneway submit --update` with its name changes it, and ".into()
                }
                "" => String::new(),
                file => format!("`laneway run {file}` goes on with it, and "),
            };
            Err(Refusal::Conflict(format!(
                "{name} takes the same issues; {way}`laneway cancel {name}` ends it"
            )))
        }
        None => Ok(()),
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
    let is_scheduled = !settings.schedule.is_empty();
    let takes_over = is_scheduled || request.header.rerun() == Rerun::Update;
    let carrier = schedule_run::carrier(state, &settings).filter(|_| takes_over);

    let header = BatchRecord {
        uid: request.uid,
        // A scheduled run's deadline starts when the run does.
        settings: Some(if is_scheduled {
            settings.clone()
        } else {
            batch_settings::start_deadline(settings.clone(), now.wall)
        }),
        filed: Some(settings),
        key: request.header.key,
        origin: request.header.origin,
        by_token: asker.is_owner,
        awaits_its_time: is_scheduled,
        scheduled_after: if is_scheduled { now.wall.0 } else { 0 },
        ..BatchRecord::default()
    };
    let id = store(state, now, header, request.plan, out);
    if let Some(carrier) = carrier {
        schedule_run::end(state.batch_mut(carrier), now, out);
    }
    id
}

/// Gives a new batch its id and its run, and stores it. What the caller writes next lands with its
/// header.
pub fn store(
    state: &mut State,
    now: Now,
    mut header: BatchRecord,
    plan: Arc<Plan>,
    out: &mut Effects,
) -> BatchId {
    let id = BatchId(state.take_number(out));
    header.id = id.0;
    header.run = state.directory().next_run(&settings_of(&header).name);
    header.submitted_at = now.wall.0;

    let revision = state.take_number(out);
    state.add_batch(
        StoredBatch::submit(header, plan, revision, out),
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
