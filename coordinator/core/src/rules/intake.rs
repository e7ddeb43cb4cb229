//! When an open batch's source lets a lane start or a change land, and when the batch is idle.

use std::time::Duration;

use laneway_model::reason::Reason;
use laneway_model::time::Boot;
use laneway_proto::Land;

use crate::rules::posts;
use crate::state::{Batch, MergePhase, ReadyLane};

/// A landing starts only within this time of a poll.
const FRESH_FOR: Duration = Duration::from_secs(5);

pub fn trouble(batch: &Batch) -> Option<Reason> {
    let (trouble, until) = batch.intake().trouble.as_ref()?;
    Some(Reason::Source {
        cause: trouble.cause.as_str().into(),
        until: (!trouble.needs_a_person).then_some(*until),
    })
}

pub fn unread() -> Reason {
    Reason::Source {
        cause: "".into(),
        until: None,
    }
}

/// Nothing starts while its issue may have been closed unseen.
pub fn allows(ready: ReadyLane<'_>) -> Result<(), Reason> {
    let batch = ready.batch;
    if !batch.is_open() {
        return Ok(());
    }

    trouble(batch).map_or(Ok(()), Err)?;
    batch.intake().whole_poll.ok_or_else(unread)?;
    backlog(ready, true).map_or(Ok(()), Err)
}

/// The reason of a new issue that only a person's review can make room for.
pub fn full_backlog(ready: ReadyLane<'_>) -> Option<Reason> {
    backlog(ready, false)
}

/// With `land: pr`, a lane that runs will open a pull request, so it may be counted as one. With
/// `land: merge`, only those count that have come to wait for a person.
fn backlog(ready: ReadyLane<'_>, counts_running_lanes: bool) -> Option<Reason> {
    let batch = ready.batch;
    let source = batch.source().filter(|_| ready.wants.is_a_new_issue)?;
    let open_pulls = &batch.by_facts().open_pulls;

    let open = match source.template.as_ref()?.land() {
        Land::None | Land::Branch => return None,
        Land::Pr if counts_running_lanes => open_pulls.union(batch.leased()).count(),
        Land::Pr => open_pulls.len(),
        Land::Merge => batch.merging_in(MergePhase::Review).count() + batch.by_phase().held.len(),
    } as u32;
    (open >= source.max_open).then_some(Reason::ReviewBacklog {
        open,
        most: source.max_open,
    })
}

/// True if the batch's issues have been read since its landing began to wait for that, and only
/// just now.
pub fn may_land(batch: &Batch, now: Boot) -> bool {
    let intake = batch.intake();
    let times = intake.whole_poll.zip(intake.landing_waits_since);

    !batch.is_open()
        || times
            .is_some_and(|(poll, since)| poll.began >= since && now - poll.ended.boot < FRESH_FOR)
}

/// True if nothing can go on without a person.
pub fn is_idle(batch: &Batch) -> bool {
    let intake = batch.intake();
    if let Some((trouble, _)) = &intake.trouble {
        return trouble.needs_a_person && batch.leased().is_empty() && batch.jobs() == 0;
    }

    let is_refused = intake
        .post_trouble
        .as_ref()
        .is_some_and(|it| it.needs_a_person);
    let has_posted = is_refused
        || intake
            .owing
            .keys()
            .all(|&lane| posts::is_a_greeting(batch, lane));
    let is_unwatched = batch.watch().trouble.is_some() || batch.parking().is_some();
    let mut followed = batch
        .by_facts()
        .open_pulls
        .iter()
        .filter(|&&lane| batch.is_followed(lane));

    !batch.has_work()
        && intake.news.is_empty()
        && intake
            .whole_poll
            .is_some_and(|poll| poll.began >= intake.last_work)
        && intake.posting.is_none()
        && has_posted
        && (is_unwatched || followed.all(|lane| intake.at_rest.contains(lane)))
}
