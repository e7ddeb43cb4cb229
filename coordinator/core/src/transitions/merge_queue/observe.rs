//! Takes what a look at the forge or the remote has found.

use std::time::Duration;

use laneway_model::ids::{BatchId, LaneIndex};
use laneway_model::limits::DETAIL_BYTES;
use laneway_model::text::clip;
use laneway_model::time::{Now, Wall};
use laneway_model::units::show_duration;
use laneway_model::{if_set, repo};
use laneway_proto::{
    ChangeState, EjectionKind, Landed, MergeStage, Merging, PullStatus, Readiness, WatchReport,
};

use crate::action::SessionId;
use crate::effects::Effects;
use crate::rules::steering;
use crate::state::{LaneKey, Phase, State};
use crate::transitions::merge_queue::change::{self, Merged};
use crate::transitions::merge_queue::look;
use crate::transitions::{landing, source};

/// The time between looks is a quarter of the time since the last news, within these limits.
const SOONEST: Duration = Duration::from_millis(250);
const LATEST: Duration = Duration::from_secs(30);

/// Each pull request costs a few requests, and GitHub allows 900 a minute.
const FOR_EACH_PULL: Duration = Duration::from_millis(300);

/// After this long without a look, as in a pause, what was seen before says nothing of how long
/// checks have stood.
const GAP: Duration = Duration::from_secs(300);

/// `looker` is `None` for the leader's own look.
pub fn observe(
    state: &mut State,
    now: Now,
    looker: Option<SessionId>,
    report: &WatchReport,
    out: &mut Effects,
) {
    let id = BatchId(report.batch);
    let Some(batch) = state.batches().get(&id) else {
        return;
    };

    if (batch.watch().asked, batch.watch().looker) != (Some(report.id), looker) {
        return;
    }

    let watch = state.batch_mut(id).watch_mut();

    if now.boot - std::mem::replace(&mut watch.last_look, now.boot) > GAP {
        watch.marks.clear();
        watch.failing_since = None;
    }

    let since = watch.failing_since.unwrap_or(now.boot);
    watch.failing_since = (!report.trouble.is_empty()).then_some(since);
    let batch = state.batch(id);

    if state.is_writable() && batch.is_in_the_store() {
        let url = batch
            .settings()
            .repo
            .as_ref()
            .map(|it| repo::identity(&it.url));

        for (base, tip) in &report.tips {
            landing::base_is_at(
                state,
                now,
                (&url.clone().unwrap_or_default(), base),
                tip,
                out,
            );
        }

        take_pulls(state, now, id, report, out);

        if !report.trouble.is_empty() && now.boot - since > state.settings().checks_wait {
            park_the_unseen(state, now, id, report, out);
        }
    }

    let poll = state
        .batch(id)
        .source()
        .map(|source| Duration::from_micros(source.poll_us));
    let watch = state.batch_mut(id).watch_mut();
    watch.asked = None;
    watch.trouble = if_set(clip(&report.trouble, DETAIL_BYTES).into_owned());
    watch.failures += u32::from(watch.trouble.is_some());

    let usual = ((now.boot - watch.last_news) / 4)
        .min(poll.unwrap_or(LATEST))
        .clamp(SOONEST, LATEST);
    let for_the_pulls = FOR_EACH_PULL * report.pulls.len() as u32;
    let asked_for = Duration::from_micros(report.retry_in_us);
    watch.next_at = now.boot + usual.max(for_the_pulls).max(asked_for);
}

/// Parks the changes that wait for a forge which will not tell of them, as when its token has
/// expired.
fn park_the_unseen(
    state: &mut State,
    now: Now,
    id: BatchId,
    report: &WatchReport,
    out: &mut Effects,
) {
    let batch = state.batch(id);
    let is_unseen = |lane: &LaneIndex| {
        let mut seen = report.pulls.iter().filter_map(|it| it.asked.as_ref());
        !seen.any(|asked| Some(asked.number) == batch.pull_of(*lane))
    };
    let waits_for_the_forge = |lane: &LaneIndex| {
        let stage = batch.merging_of(*lane).map(Merging::stage);
        matches!(stage, Some(MergeStage::Checks | MergeStage::HandedOver))
    };

    for lane in Vec::from_iter(
        batch
            .merging()
            .filter(waits_for_the_forge)
            .filter(is_unseen),
    ) {
        change::move_to(state, now, (id, lane), MergeStage::Stuck, out, |merging| {
            merging.note.clone_from(&report.trouble)
        });
    }

    state.batch_mut(id).watch_mut().failing_since = None;
}

fn take_pulls(state: &mut State, now: Now, id: BatchId, report: &WatchReport, out: &mut Effects) {
    state.relist_changes();

    let batch = state.batch(id);
    let sums = batch.by_phase();
    let lanes = batch
        .merging()
        .chain(sums.held.iter().chain(&sums.capped).copied())
        .chain(
            batch
                .by_facts()
                .open_pulls
                .iter()
                .copied()
                .filter(|&lane| batch.is_followed(lane)),
        );

    // An answer counts only if the lane would still ask that very question.
    let answered: Vec<(LaneIndex, &PullStatus)> = lanes
        .filter_map(|lane| {
            let asked = Some(look::pull(batch, lane)?);
            Some((
                lane,
                report.pulls.iter().find(|status| status.asked == asked)?,
            ))
        })
        .collect();

    for (lane, status) in answered {
        if !steering::is_landing(state, (id, lane)) {
            take_pull(state, now, (id, lane), status, out);
        }
    }
}

fn take_pull(state: &mut State, now: Now, key: LaneKey, status: &PullStatus, out: &mut Effects) {
    let (id, lane) = key;
    let batch = state.batch(id);
    let number = status.asked.as_ref().map_or(0, |asked| asked.number);

    if status.asked.as_ref().is_some_and(|asked| asked.is_followed) {
        let is_quiet = is_quiet(state, now, id, 0, status);
        return source::take_checks(state, now, key, (status, is_quiet), out);
    }
    let is_over = matches!(
        status.readiness(),
        Readiness::Merged | Readiness::MergedElsewhere | Readiness::Closed
    );

    match (status.readiness(), batch.lane(lane).phase()) {
        // The lane's next attempt sees what has become of the lane that it builds on.
        (_, Phase::Capped) if is_over => {
            let mut record = batch.draft(lane);
            record.stalled = None;
            state.batch_mut(id).save_lane(lane, record, now, out);
            out.end_transition();
        }
        (Readiness::Merged, _) => {
            let landed = Landed {
                merged: true,
                commit: clip(&status.merged_as, 64).into_owned(),
                commit_url: clip(&status.commit_url, 512).into_owned(),
                ..batch.lane(lane).landed().cloned().unwrap_or_default()
            };
            let merged = Merged {
                landed,
                verified: None,
                note: status.note.clone(),
                is_base_in_doubt: false,
                check: None,
            };
            change::merged(state, now, key, merged, out);
        }
        (Readiness::Closed, _) if batch.is_open() => source::pull_is_closed(state, now, key, out),
        (Readiness::Closed, _) => {
            let cause = format!(
                "someone has closed its pull request, {number}, or deleted its branch; reopen that, and retry the lane"
            );
            change::give_up(state, now, key, (ChangeState::Closed, &cause), out);
        }
        (Readiness::MergedElsewhere, _) => {
            let cause = format!(
                "pull request {number} {}; a retry opens a new one",
                status.note
            );
            change::give_up(state, now, key, (ChangeState::Closed, &cause), out);
        }
        (_, _) => {
            let is_asked_in_full = status.asked.as_ref().is_some_and(|it| !it.head.is_empty());

            if let Some(merging) = batch.merging_of(lane).filter(|_| is_asked_in_full).cloned() {
                return take_open_pull(state, now, key, (&merging, status), out);
            }
        }
    }

    if is_over {
        state.batch_mut(id).watch_mut().marks.remove(&number);
    }
}

/// True once the head and the checks have stood as they are for `checks_grace`. Until then, further
/// checks may yet appear.
fn is_quiet(
    state: &mut State,
    now: Now,
    id: BatchId,
    known_mark: u64,
    status: &PullStatus,
) -> bool {
    let grace = state.settings().checks_grace;
    let number = status.asked.as_ref().map_or(0, |asked| asked.number);
    let watch = state.batch_mut(id).watch_mut();
    let (mark, since) = watch.marks.entry(number).or_insert((0, now.boot));

    if std::mem::replace(mark, status.checks_mark) != status.checks_mark {
        *since = now.boot;
        watch.last_news = now.boot;
    }

    known_mark == status.checks_mark || now.boot - *since >= grace
}

fn take_open_pull(
    state: &mut State,
    now: Now,
    key: LaneKey,
    (merging, status): (&Merging, &PullStatus),
    out: &mut Effects,
) {
    let is_quiet = is_quiet(state, now, key.0, merging.checks_mark, status);
    let number = status.asked.as_ref().map_or(0, |asked| asked.number);
    let is_queued = matches!(merging.stage(), MergeStage::Queued | MergeStage::Aside);
    let is_handed_over = merging.stage() == MergeStage::HandedOver;

    let (stage, note) = match status.readiness() {
        Readiness::Pending if is_handed_over => (MergeStage::HandedOver, ""),
        // A forge makes up its mind anew after each merge, and that costs no change its place.
        Readiness::Pending if is_queued && merging.checks_mark == status.checks_mark => return,
        Readiness::Pending => (MergeStage::Checks, &*status.note),
        _ if !is_quiet && is_handed_over => return,
        _ if !is_quiet => (MergeStage::Checks, ""),
        Readiness::Ready if is_queued => return,
        Readiness::Ready => (MergeStage::Queued, ""),
        Readiness::Review => (MergeStage::Review, &*status.note),
        Readiness::RedOnTheBase => (MergeStage::RedBase, &*status.note),
        Readiness::Red => {
            let cause = format!("pull request {number} is not merged: {}", status.note);
            let why = (EjectionKind::RedCheck, &*cause, &*status.log);
            return change::eject(state, now, key, why, out);
        }
        Readiness::Stale | Readiness::Conflict => {
            let cause = format!("pull request {number} {}", status.note);
            return change::eject(state, now, key, (EjectionKind::Stale, &cause, ""), out);
        }
        Readiness::Retargeted => {
            let cause = format!(
                "pull request {number} {}; a retry points it back at `{}`",
                status.note, merging.base
            );
            return change::give_up(state, now, key, (ChangeState::Open, &cause), out);
        }
        Readiness::Merged | Readiness::MergedElsewhere | Readiness::Closed => return,
    };

    let limit = state.settings().checks_wait;
    let (_, seen_since) = state.batch(key.0).watch().marks[&number];
    let is_overdue = status.readiness() == Readiness::Pending
        && merging.stage() == stage
        && now.wall - Wall(merging.since) > limit
        && now.boot - seen_since > limit;

    // A forge's queue may take as long as it needs, so long as it shows that it has the change.
    if is_overdue && !(is_handed_over && status.note.is_empty()) {
        let cause = format!(
            "pull request {number} is not merged: after {} it still {}",
            show_duration(limit),
            status.note
        );
        return change::give_up(state, now, key, (ChangeState::Open, &cause), out);
    }

    if (merging.stage(), &*merging.note) != (stage, &*clip(note, DETAIL_BYTES)) {
        change::move_to(state, now, key, stage, out, |merging| {
            merging.note = note.into();

            if is_quiet {
                merging.checks_mark = status.checks_mark;
            }
        });
    }
}
