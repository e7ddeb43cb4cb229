//! Has the shell make the posts that are owed, and notes those that are made.

use std::time::Duration;

use laneway_model::ids::BatchId;
use laneway_model::issue::version_of;
use laneway_model::time::{Boot, Now, micros};
use laneway_proto::{LaneState, PostKind};

use crate::effects::Effects;
use crate::rules::posts;
use crate::source::{OwedPost, SourceError, SourceTask};
use crate::state::{Batch, State};

const AT_ONCE: usize = 20;
/// Of the statuses that only say that a lane waits, this many are posted at once, and then one in
/// this time. The rest of a large backlog hears nothing until its lanes start.
const GREETINGS: u32 = 20;
const GREETING_EVERY: Duration = Duration::from_secs(30);
/// How long a post rests after an outage, in which it may yet take effect; and after a refusal.
const AFTER_AN_OUTAGE: Duration = Duration::from_secs(5);
const AFTER_A_REFUSAL: Duration = Duration::from_secs(300);

pub fn begin(state: &mut State, now: Now, id: BatchId, out: &mut Effects) {
    let batch = state.batch(id);
    let intake = batch.intake();
    // A new leader first reads how things stand, which also gives its predecessor's last post time to arrive.
    let has_read = intake.whole_poll.is_some() || !batch.is_open();
    let is_retiring = intake
        .call
        .as_ref()
        .is_some_and(|call| call.retiring.is_some());
    if intake.owing.is_empty()
        || intake.posting.is_some()
        || intake.next_post_at > now.boot
        || !has_read
        || is_retiring
    {
        return;
    }

    // What has failed goes last, so that it holds up nothing else.
    let mut due = Vec::from_iter(intake.owing.iter().filter(|(_, at)| **at <= now.boot));
    due.sort_by_key(|(_, at)| **at);
    let due = due.into_iter().map(|(lane, _)| *lane);
    let (greetings, urgent): (Vec<_>, Vec<_>) =
        due.partition(|&lane| posts::is_a_greeting(batch, lane));
    let used = (intake.greeted_until - now.boot)
        .as_micros()
        .div_ceil(micros(GREETING_EVERY).into());
    let allowed = (GREETINGS as usize)
        .saturating_sub(used as usize)
        .min(greetings.len());
    let (greetings, beyond) = greetings.split_at(allowed);
    let dropped = Vec::from_iter(
        beyond
            .iter()
            .copied()
            .filter(|&lane| !posts::asks_for_a_person(batch, lane)),
    );
    let greetings = &greetings[..allowed.min(AT_ONCE.saturating_sub(urgent.len()))];

    let lanes = urgent.iter().take(AT_ONCE).chain(greetings);
    let owed = Vec::from_iter(lanes.flat_map(|&lane| {
        let status = batch.lane(lane);
        posts::owed(batch, lane)
            .into_iter()
            .map(move |post| OwedPost {
                lane,
                post,
                lane_id: batch.lane_id(lane).to_string(),
                state: batch.state_of(lane).unwrap_or(LaneState::Cancelled),
                change: status.change().map(|change| change.state()),
                pull_url: status
                    .landed()
                    .and_then(|landed| laneway_model::if_set(landed.pr_url.clone())),
            })
    }));
    let intake = state.batch_mut(id).intake_mut();
    for lane in dropped {
        intake.owing.remove(&lane);
    }
    if owed.is_empty() {
        return intake.next_post_at = now.boot + Duration::from_millis(100);
    }

    let greeted_until =
        intake.greeted_until.max(now.boot) + GREETING_EVERY * greetings.len() as u32;
    let request = super::send(state, id, SourceTask::Post(owed), out);
    let intake = state.batch_mut(id).intake_mut();
    intake.posting = Some((request, now.boot));
    intake.greeted_until = greeted_until;
}

pub fn finish(
    state: &mut State,
    now: Now,
    id: BatchId,
    outcomes: Vec<(OwedPost, Result<(), SourceError>)>,
    out: &mut Effects,
) {
    let batch = state.batch_mut(id);
    let earlier = batch.intake_mut().post_trouble.take();

    for (owed, outcome) in outcomes {
        match outcome {
            Ok(()) => note_posted(batch, now, &owed, out),
            // Nobody will unlock an issue that is closed.
            Err(trouble)
                if trouble.needs_a_person
                    && batch.lane(owed.lane).is_gone()
                    && owed.post.kind() != PostKind::Close =>
            {
                note_posted(batch, now, &owed, out)
            }
            Err(trouble) => {
                if earlier
                    .as_ref()
                    .is_none_or(|earlier| earlier.cause != trouble.cause)
                {
                    out.note(batch.lane_note(owed.lane, &trouble.cause).warning());
                }
                let intake = batch.intake_mut();
                if trouble.needs_a_person {
                    intake.owing.insert(owed.lane, now.boot + AFTER_A_REFUSAL);
                } else {
                    intake.next_post_at = now.boot + AFTER_AN_OUTAGE.max(trouble.wait);
                    intake
                        .owing
                        .entry(owed.lane)
                        .and_modify(|at| *at = now.boot);
                }
                intake.post_trouble = Some(trouble);
            }
        }
        out.end_transition();
    }

    // A `report` may close the issue, and only a poll that sees it closed can tell when it is reopened.
    let has_reported = batch
        .source()
        .is_some_and(|source| !source.report.is_empty());
    let intake = batch.intake_mut();
    if has_reported {
        intake.last_work = now.boot;
        intake.hasten(now.boot);
    }
    let is_refused = |at: &Boot| *at - now.boot > AFTER_AN_OUTAGE;
    if intake.post_trouble.is_none() && intake.owing.values().any(is_refused) {
        intake.post_trouble = earlier.filter(|trouble| trouble.needs_a_person);
    }
}

fn note_posted(
    batch: &mut Batch,
    now: Now,
    OwedPost { lane, post, .. }: &OwedPost,
    out: &mut Effects,
) {
    // Only a poll tells whether a pull request ended as closed or as merged.
    if post.kind() == PostKind::Close {
        let intake = batch.intake_mut();
        intake.owing.insert(*lane, now.boot + AFTER_AN_OUTAGE);
        intake.news.insert(*lane);
        return intake.hasten(now.boot);
    }

    batch.edit_thread(*lane, now, out, |thread| match post.kind() {
        PostKind::Status => thread.issue.get_or_insert_default().posted = version_of(&post.text),
        PostKind::Question | PostKind::NotNeeded | PostKind::Answer | PostKind::Close => {
            thread.outbox.retain(|it| it != post)
        }
    });
}
