//! A batch's settings, as `set` and a changed file alter them.

use std::time::Duration;

use laneway_model::if_set;
use laneway_model::settings::{MAINTENANCE, Settings};
use laneway_model::time::Wall;
use laneway_proto::{BatchRecord, BatchSettings};

use crate::action::Refusal;
use crate::state::{Batch, settings_of};

/// The settings with each of `fields` taken from `new`. The fields have their names in the batch
/// file.
pub fn with_fields(
    old: &BatchSettings,
    fields: &[String],
    new: &BatchSettings,
    now: Wall,
) -> Result<BatchSettings, Refusal> {
    let mut settings = old.clone();
    let breaker = new.breaker.unwrap_or_default();
    let maintenance = new.maintenance.unwrap_or(MAINTENANCE);
    let remote = new.remote.clone().unwrap_or_default();

    for field in fields {
        match field.as_str() {
            "parallel" => settings.parallel = new.parallel,
            "budget.usd" => settings.budget = new.budget,
            "budget.day_usd" => settings.day_budget = new.day_budget,
            "hours" => settings.hours = new.hours,
            "budget.sandbox_usd" => settings.sandbox_budget = new.sandbox_budget,
            "budget.sandbox_minutes" => settings.sandbox_budget_us = new.sandbox_budget_us,
            "remote" => settings.remote.clone_from(&new.remote),
            "remote.provider" => settings
                .remote
                .get_or_insert_default()
                .provider
                .clone_from(&remote.provider),
            "remote.max" => settings.remote.get_or_insert_default().max = remote.max,
            "deadline" => {
                settings.deadline = new.deadline;
                settings.deadline_in_us = new.deadline_in_us;
            }
            "breaker" => settings.breaker = new.breaker,
            "breaker.errors" => {
                let own = settings.breaker.get_or_insert_default();
                own.errors = breaker.errors;
                own.off = false;
            }
            "breaker.within" => {
                settings.breaker.get_or_insert_default().within_us = breaker.within_us
            }
            "maintenance" => settings.maintenance = new.maintenance,
            "maintenance.share" => {
                settings.maintenance.get_or_insert(MAINTENANCE).share = maintenance.share
            }
            "maintenance.when_idle" => {
                settings.maintenance.get_or_insert(MAINTENANCE).when_idle = maintenance.when_idle
            }
            _ => {
                return Err(Refusal::Conflict(format!(
                    "`{field}` is not a setting that can be changed"
                )));
            }
        }
    }
    Ok(start_deadline(settings, now))
}

/// A deadline that is a length of time starts now.
pub fn start_deadline(mut settings: BatchSettings, now: Wall) -> BatchSettings {
    if let Some(length) = settings.deadline_in_us.take() {
        settings.deadline = (now + Duration::from_micros(length)).0;
    }
    settings
}

/// The settings after the batch's file has been given again.
///
/// A setting that `set` can change follows the file only where the file has changed. Every field is
/// named here, so that a new one does not compile until it has a rule.
pub fn after_refiling(header: &BatchRecord, new: &BatchSettings, now: Wall) -> BatchSettings {
    fn if_changed<T: PartialEq>(current: T, filed: T, new: T) -> T {
        if new == filed { current } else { new }
    }
    let current = settings_of(header).clone();
    let filed = header.filed.clone().unwrap_or_default();
    let new = new.clone();

    // Each `run` that is typed starts a deadline's length of time afresh.
    let is_typed_again = new.deadline_in_us.is_some() && !header.origin.is_empty();
    let has_a_new_deadline = (new.deadline, new.deadline_in_us)
        != (filed.deadline, filed.deadline_in_us)
        || is_typed_again;

    // With no `repo` in the file, the lanes that it no longer has may still need the old one.
    let repo = new.repo.map_or(current.repo.clone(), |mut repo| {
        if let Some(old) = current
            .repo
            .filter(|old| old.url == repo.url && old.r#ref == repo.r#ref)
        {
            repo.pinned = old.pinned;
        }
        Some(repo)
    });

    // An update may come from a fresh import, which knows nothing of the batch's caps.
    let cap = |current: Option<u64>, filed, new: Option<u64>| {
        let is_unnamed = new.is_none() && header.origin.is_empty();
        if is_unnamed {
            current
        } else {
            if_changed(current, filed, new)
        }
    };

    let settings = BatchSettings {
        day_budget: cap(current.day_budget, filed.day_budget, new.day_budget),
        hours: if_changed(current.hours, filed.hours, new.hours),
        source: new.source,
        schedule: new.schedule,
        name: current.name,
        owner: current.owner,
        parallel: if_changed(current.parallel, filed.parallel, new.parallel),
        budget: cap(current.budget, filed.budget, new.budget),
        sandbox_budget: cap(
            current.sandbox_budget,
            filed.sandbox_budget,
            new.sandbox_budget,
        ),
        sandbox_budget_us: cap(
            current.sandbox_budget_us,
            filed.sandbox_budget_us,
            new.sandbox_budget_us,
        ),
        remote: if_changed(current.remote, filed.remote, new.remote),
        breaker: if_changed(current.breaker, filed.breaker, new.breaker),
        maintenance: if_changed(current.maintenance, filed.maintenance, new.maintenance),
        deadline: if has_a_new_deadline {
            new.deadline
        } else {
            current.deadline
        },
        deadline_in_us: if has_a_new_deadline {
            new.deadline_in_us
        } else {
            None
        },
        repo,
        after_failure: new.after_failure,
        dir: new.dir,
        branch: new.branch,
        cache: new.cache,
        guard: new.guard,
        merge: new.merge,
        pull_request: new.pull_request,
        drift: new.drift,
        notify: new.notify,
    };
    start_deadline(settings, now)
}

/// How many errors trip the batch's breaker, and within what time.
pub fn breaker_limit(batch: &Batch, settings: &Settings) -> (u32, Duration) {
    let own = batch.settings().breaker.unwrap_or_default();
    let errors = if_set(own.errors).unwrap_or(settings.breaker_errors);
    let within = if_set(own.within_us).map_or(settings.breaker_within, Duration::from_micros);
    (errors, within)
}
