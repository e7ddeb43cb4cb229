//! A batch takes its file as that now stands, and keeps what is satisfied: `submit --update`, and
//! `run` typed again.

use laneway_model::ids::BatchId;
use laneway_model::repo;
use laneway_model::time::Now;
use laneway_proto::{BatchSettings, LaneRecord, Rerun, SubmitHeader};

use crate::action::Refusal;
use crate::effects::Effects;
use crate::rules::{batch_settings, file_update};
use crate::state::{Batch, Plan, State, add_receipt};
use crate::transitions::{breaker, cancel, retry};

/// Returns warnings of what the file asks for in vain.
pub fn update(
    state: &mut State,
    now: Now,
    id: BatchId,
    request: &SubmitHeader,
    settings: &BatchSettings,
    newer: &Plan,
    out: &mut Effects,
) -> Result<Vec<String>, Refusal> {
    let batch = state.batch(id);
    check_same_kind(batch, settings).map_err(Refusal::Conflict)?;
    if request.rerun() == Rerun::IfUnfinished
        && let Some(lane) = file_update::first_edited_since_satisfied(batch, newer)
    {
        return Err(Refusal::Conflict(format!(
            "`{}` has changed in the file since it was satisfied in {}; add --resume to keep what it did and run the rest, or --new to do it all again",
            batch.lane_id(lane),
            batch.name()
        )));
    }
    let left = file_update::left_the_import(batch, newer);
    let back = file_update::back_in_the_import(batch, newer);
    let cancelled = left.iter().take(20).map(|&lane| {
        format!(
            "`{}` is no longer in the file, and is cancelled",
            batch.lane_id(lane)
        )
    });
    let warnings = [
        cancelled.collect(),
        kept_names(batch, settings),
        file_update::ignored_changes(batch, newer),
    ]
    .concat();
    let amendment = file_update::amendment_for(batch, (settings, newer), now.wall)
        .map_err(Refusal::Conflict)?;

    // Whoever types `run` again wants the batch to go on. An update may come from a nightly job,
    // which is no such word.
    let is_typed = batch.is_local();
    let resets_the_breaker = is_typed || batch.finished_at().is_some();
    let is_changed = is_typed || amendment.is_some() || !left.is_empty() || !back.is_empty();
    let settings_now = batch_settings::after_refiling(batch.header(), settings, now.wall);

    let outdated = file_update::edited_while_merging(batch, newer);

    state.reopen(id, out);
    state.start_checks_mut().forget_results();
    for lane in left {
        let batch = state.batch_mut(id);
        let record = LaneRecord {
            is_left_out: true,
            ..cancel::cancelled(batch, lane, "its issue has left the import", now)
        };
        batch.save_lane(lane, record, now, out);
        out.end_transition();
    }
    // An outdated change is no longer what its lane asks for, so the lane runs again.
    for lane in outdated.into_iter().chain(back) {
        let batch = state.batch_mut(id);
        batch.save_lane(lane, batch.lane(lane).fresh_record(batch.epoch()), now, out);
        out.end_transition();
    }

    let retried_epoch = (request.rerun() == Rerun::Resume)
        .then(|| retry::spare_questions(state.batch_mut(id), now, out));
    if let Some(amendment) = amendment {
        let revision = state.take_number(out);
        state
            .batch_mut(id)
            .amend(amendment, revision, None, now, out);
    }

    state.batch_mut(id).change_header(now, out, |header| {
        header.settings = Some(settings_now);
        header.filed = Some(settings.clone());
        header.resume_generation += 1;
        header.retried_epoch = retried_epoch.unwrap_or(header.retried_epoch);
        header.paused &= !is_typed;
        // The batch's next lanes find out whether those bases have moved.
        header.red_bases.clear();
        if resets_the_breaker {
            breaker::reset(header);
        }
        if is_changed {
            header.changed_at = now.wall.0;
        }
        add_receipt(&mut header.receipts, &request.key, 0);
    });
    state.batch_mut(id).intake_mut().hasten(now.boot);
    Ok(warnings)
}

/// Lanes are known by their ids, and the same number is another issue in another repository.
fn check_same_kind(batch: &Batch, new: &BatchSettings) -> Result<(), String> {
    let name = batch.name();
    let way_out = if batch.is_local() {
        "add --new to start afresh".into()
    } else {
        format!("give it another `name`, or `laneway cancel {name}` and submit it without --update")
    };
    let repos = batch.settings().repo.as_ref().zip(new.repo.as_ref());
    let other_repo =
        repos.filter(|(old, new)| repo::identity(&old.url) != repo::identity(&new.url));

    match other_repo {
        Some((old, new)) if !batch.is_local() || batch.source().is_some() => Err(format!(
            "{name} works in {}, and the file has the `repo` {}; {way_out}",
            old.url, new.url
        )),
        _ if batch.is_open() && new.source.is_none() => Err(format!(
            "{name} has a `source`, and the file has none; {way_out}"
        )),
        _ if batch.source().is_none() && new.source.is_some() => Err(format!(
            "the file has a `source`, and {name} has none; {way_out}"
        )),
        _ => Ok(()),
    }
}

fn kept_names(batch: &Batch, new: &BatchSettings) -> Vec<String> {
    let old = batch.settings();
    let names = [
        ("name", &old.name, &new.name),
        ("owner", &old.owner, &new.owner),
    ];
    let changed = names
        .into_iter()
        .filter(|(_, old, new)| old != new && !old.is_empty());
    changed
        .map(|(what, _, new)| {
            format!(
                "{} keeps its {what}; `{new}` applies from the next run on",
                batch.name()
            )
        })
        .collect()
}
