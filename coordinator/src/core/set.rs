//! A batch's settings, as `set` and a changed file alter them.

use std::time::Duration;

use laneway_model::time::Wall;
use laneway_proto::{BatchRecord, BatchSettings};

use super::Refusal;

use laneway_model::settings::MAINTENANCE;

/// False if there is no such field.
fn copy(field: &str, from: &BatchSettings, to: &mut BatchSettings) -> bool {
    let (breaker, maintenance) = (from.breaker.unwrap_or_default(), from.maintenance.unwrap_or(MAINTENANCE));
    match field {
        "parallel" => to.parallel = from.parallel,
        "budget.usd" => to.budget = from.budget,
        "budget.sandbox_usd" => to.sandbox_budget = from.sandbox_budget,
        "budget.sandbox_minutes" => to.sandbox_budget_us = from.sandbox_budget_us,
        "remote" => to.remote.clone_from(&from.remote),
        "remote.provider" => {
            to.remote.get_or_insert_default().provider =
                from.remote.as_ref().map(|remote| remote.provider.clone()).unwrap_or_default()
        }
        "remote.max" => to.remote.get_or_insert_default().max = from.remote.as_ref().map_or(0, |remote| remote.max),
        "deadline" => (to.deadline, to.deadline_in_us) = (from.deadline, from.deadline_in_us),
        "breaker" => to.breaker = from.breaker,
        "breaker.errors" => {
            to.breaker =
                Some(laneway_proto::Breaker { errors: breaker.errors, off: false, ..to.breaker.unwrap_or_default() })
        }
        "breaker.within" => to.breaker.get_or_insert_default().within_us = breaker.within_us,
        "maintenance" => to.maintenance = from.maintenance,
        "maintenance.share" => to.maintenance.get_or_insert(MAINTENANCE).share = maintenance.share,
        "maintenance.when_idle" => to.maintenance.get_or_insert(MAINTENANCE).when_idle = maintenance.when_idle,
        _ => return false,
    }
    true
}

/// A deadline that is a length of time starts now.
pub fn start_clock(mut settings: BatchSettings, now: Wall) -> BatchSettings {
    if let Some(length) = settings.deadline_in_us.take() {
        settings.deadline = (now + Duration::from_micros(length)).0;
    }
    settings
}

pub fn with_fields(
    old: &BatchSettings,
    fields: &[String],
    new: &BatchSettings,
    now: Wall,
) -> Result<BatchSettings, Refusal> {
    let mut settings = old.clone();
    match fields.iter().find(|field| !copy(field, new, &mut settings)) {
        Some(field) => Err(Refusal::Conflict(format!("`{field}` is not a setting that can be changed"))),
        None => Ok(start_clock(settings, now)),
    }
}

/// Takes what has changed in the file. The rest stays, since `set` may have changed it.
/// Each `run` that is typed starts a deadline's length of time afresh.
pub fn refile(header: &mut BatchRecord, new: BatchSettings, now: Wall) {
    let mut settings = header.settings.take().unwrap_or_default();
    let filed = header.filed.take().unwrap_or_else(|| settings.clone());
    for field in [
        "parallel",
        "budget.usd",
        "budget.sandbox_usd",
        "budget.sandbox_minutes",
        "remote",
        "deadline",
        "breaker",
        "maintenance",
    ] {
        let mut probe = filed.clone();
        copy(field, &new, &mut probe);
        if probe != filed || (field == "deadline" && new.deadline_in_us.is_some() && !header.origin.is_empty()) {
            copy(field, &new, &mut settings);
        }
    }
    (settings.after_failure, settings.dir) = (new.after_failure, new.dir.clone());
    settings.branch.clone_from(&new.branch);
    settings.cache.clone_from(&new.cache);
    settings.guard.clone_from(&new.guard);
    settings.merge = new.merge;
    (settings.drift, settings.notify) = (new.drift, new.notify.clone());
    // Lanes that the file no longer has may need the old one.
    if let Some(mut repo) = new.repo.clone() {
        let same = settings.repo.take().filter(|old| (&old.url, &old.r#ref) == (&repo.url, &repo.r#ref));
        repo.pinned = same.map_or(repo.pinned, |old| old.pinned);
        settings.repo = Some(repo);
    }
    (header.settings, header.filed) = (Some(start_clock(settings, now)), Some(new));
}
