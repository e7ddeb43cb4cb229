//! A batch takes its file as that now stands, and keeps what is satisfied: `submit --update`, and
//! `run` typed again.

use laneway_model::ids::BatchId;
use laneway_model::time::Now;
use laneway_proto::{BatchSettings, Rerun, SubmitHeader};

use crate::action::Refusal;
use crate::effects::Effects;
use crate::rules::{batch_settings, file_update};
use crate::state::{Batch, Plan, State, add_receipt};
use crate::transitions::{breaker, retry};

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
    if request.rerun() == Rerun::IfUnfinished
        && let Some(lane) = file_update::first_edited_since_satisfied(batch, newer)
    {
        return Err(Refusal::Conflict(format!(
            "`{}` has changed in the file since it was satisfied in {}; add --resume to keep what it did and run the rest, or --new to do it all again",
            batch.lane_id(lane),
            batch.name()
        )));
    }
    let warnings = [
        kept_names(batch, settings),
        file_update::ignored_changes(batch, newer),
    ]
    .concat();
    let amendment =
        file_update::amendment_for(batch, newer, now.wall).map_err(Refusal::Conflict)?;

    // Whoever types `run` again wants the batch to go on. An update may come from a nightly job,
    // which is no such word.
    let is_typed = batch.is_local();
    let resets_the_breaker = is_typed || batch.finished_at().is_some();
    let is_changed = is_typed || amendment.is_some();
    let settings_now = batch_settings::after_refiling(batch.header(), settings, now.wall);

    let outdated = file_update::edited_while_merging(batch, newer);

    state.reopen(id, out);
    state.start_checks_mut().forget_results();
    // Such a change is no longer what its lane asks for, so the lane runs again.
    for lane in outdated {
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
    Ok(warnings)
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
