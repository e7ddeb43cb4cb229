//! Asks what is new at the source, and takes the answer in.

use std::time::Duration;

use laneway_model::ids::BatchId;
use laneway_model::reason::Reason;
use laneway_model::time::Now;
use laneway_proto::{HastenRequest, Hastened};

use super::{link, pull, take};
use crate::action::Asker;
use crate::effects::Effects;
use crate::rules::intake;
use crate::source::{Findings, Known, Poll, SourceError, SourceTask, Sweep};
use crate::state::{Batch, Entry, PendingCall, PollTimes, State, Subject};

/// After trouble, the next poll comes no later than this, and no sooner than the source asks.
const AFTER_TROUBLE: Duration = Duration::from_secs(30);
/// A sweep reads one more issue and pull request for each such time between polls, up to a limit.
const SWEEPS_EVERY: Duration = Duration::from_secs(2);
const SWEPT_AT_MOST: usize = 16;

fn interval(batch: &Batch) -> Duration {
    Duration::from_micros(batch.source().map_or(0, |source| source.poll_us))
}

pub fn begin(state: &mut State, now: Now, id: BatchId, out: &mut Effects) {
    let batch = state.batch(id);
    if batch.intake().next_poll_at > now.boot {
        return;
    }

    let next = now.boot + interval(batch);
    let poll = request(batch);
    let swept = poll.sweep.start + poll.sweep.count;
    let request = super::send(state, id, SourceTask::Poll(poll), out);
    let intake = state.batch_mut(id).intake_mut();
    intake.swept = swept;
    intake.call = Some(PendingCall {
        id: request,
        began: now,
        retiring: None,
    });
    intake.last_poll_began = now.boot;
    intake.next_poll_at = next;
}

fn request(batch: &Batch) -> Poll {
    let intake = batch.intake();
    let count = interval(batch).div_duration_f32(SWEEPS_EVERY) as usize;
    let mut poll = Poll {
        sweep: Sweep {
            start: intake.swept,
            count: count.clamp(1, SWEPT_AT_MOST),
        },
        ..Poll::default()
    };
    let mut know = |id: &str, mark, has_a_lane| {
        let is_unsettled = intake.unsettled.contains_key(&Subject::Issue(id.into()));
        poll.known.insert(
            id.into(),
            Known {
                mark,
                has_a_lane,
                is_unsettled,
            },
        );
    };
    for (id, (mark, _)) in &intake.left_out {
        know(id, *mark, false);
    }

    let mut pulled_in = Vec::new();
    for root in batch
        .plan()
        .roots()
        .filter(|&root| !batch.lane(root).is_gone())
    {
        let id = batch.plan().issue_of(root).unwrap_or_default();
        let issue = batch
            .lane(root)
            .thread()
            .and_then(|it| it.issue)
            .unwrap_or_default();
        know(id, issue.mark, true);
        pulled_in.extend(issue.is_pulled_in.then(|| id.to_owned()));
    }
    poll.pulled_in.extend(pulled_in);

    for thread in link::linked_lanes(batch).filter_map(|lane| batch.lane(lane).thread()) {
        let has_no_lane = |id: &&String| batch.current_take(id).is_none();
        poll.awaited
            .extend(thread.needs.iter().filter(has_no_lane).cloned());
        // An issue whose label a person has taken off is not pulled in again.
        poll.pulled_in.extend(
            thread
                .blocked_on
                .iter()
                .filter(|id| batch.latest_take(id).is_none())
                .cloned(),
        );
    }
    for &lane in &batch.by_facts().open_pulls {
        let mark = batch
            .lane(lane)
            .thread()
            .map_or(0, |thread| thread.pull_mark);
        poll.pulls
            .extend(batch.pull_of(lane).map(|number| (number, mark)));
    }
    poll
}

pub fn finish(
    state: &mut State,
    now: Now,
    id: BatchId,
    began: Now,
    found: Result<Findings, SourceError>,
    out: &mut Effects,
) {
    let batch = state.batch_mut(id);
    batch.ask_for_a_pass();
    let found = match found {
        Ok(found) => found,
        Err(trouble) => return fail(batch, now, trouble, out),
    };
    if batch.intake_mut().trouble.take().is_some() {
        out.note(batch.note("its source answers again"));
    }

    // A merge closes its issue, so it must be known before that issue's lane would be cancelled.
    pull::take_all(state, now, id, began, &found, out);
    take::issues(state, now, id, began.boot, &found, out);
    link::relink(state, now, id, &found.blockers, out);

    let intake = state.batch_mut(id).intake_mut();
    let read: Vec<_> = found
        .issues
        .iter()
        .map(|it| Subject::Issue(it.id.clone()))
        .collect();
    let read = [
        read,
        found
            .pulls
            .iter()
            .map(|it| Subject::Pull(it.number))
            .collect(),
    ]
    .concat();
    if found.has_more {
        intake.next_poll_at = now.boot;
        intake.last_work = now.boot;
    } else if !found.is_partial {
        intake.unsettled.retain(|subject, _| read.contains(subject));
    }
    if !found.has_unread_lanes {
        intake.whole_poll = Some(PollTimes {
            began: began.boot,
            ended: now,
        });
    }
}

fn fail(batch: &mut Batch, now: Now, trouble: SourceError, out: &mut Effects) {
    if batch.intake().trouble.is_none() {
        out.note(batch.note(&trouble.cause).warning());
    }
    let pause = interval(batch).min(AFTER_TROUBLE).max(trouble.wait);

    let intake = batch.intake_mut();
    intake.next_poll_at = now.boot + pause;
    intake.trouble = Some((trouble, now.wall + pause));
}

/// A webhook has said that something has happened in a repository.
pub fn hasten(state: &mut State, now: Now, asker: &Asker, request: &HastenRequest) -> Hastened {
    let mut batches = 0;
    for batch in state
        .batches_mut()
        .filter(|it| it.is_open() && asker.may_see(it.owner()))
    {
        let forge = batch
            .settings()
            .repo
            .as_ref()
            .and_then(|repo| repo.forge.as_ref());
        let is_meant = match &*request.repo {
            "" => batch
                .source()
                .is_some_and(|source| !source.command.is_empty()),
            repo => forge.is_some_and(|forge| forge.repo.eq_ignore_ascii_case(repo)),
        };
        if is_meant {
            batch.intake_mut().hasten(now.boot);
            batch.hurry_the_watch(now);
            batches += 1;
        }
    }
    Hastened { batches }
}

/// Holds a landing back until the issues of its changes have been read once more.
pub fn read_before_landing(state: &mut State, now: Now, changes: &[Entry]) -> Result<(), Reason> {
    let mut reason = None;
    for entry in changes {
        let batch = state.batch_mut(entry.lane.0);
        if intake::may_land(batch, now.boot) {
            continue;
        }
        reason = Some(intake::trouble(batch).unwrap_or_else(intake::unread));

        let intake = batch.intake_mut();
        let has_been_answered = |since| intake.whole_poll.is_some_and(|poll| poll.began >= since);
        if intake.landing_waits_since.is_none_or(has_been_answered) {
            intake.landing_waits_since = Some(now.boot);
            intake.hasten(now.boot);
        }
    }
    reason.map_or(Ok(()), Err)
}

/// The next landing needs a poll of its own.
pub fn landing_begins(state: &mut State, changes: &[Entry]) {
    for entry in changes {
        state
            .batch_mut(entry.lane.0)
            .intake_mut()
            .landing_waits_since = None;
    }
}
