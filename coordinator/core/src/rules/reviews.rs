//! Keeps a change's reviews in its lane's record, and says what they mean for its author.
//!
//! An author's attempt ends with its change `in_review`. Each reviewer then has an attempt of the same
//! lane, and the author has the next, in which it repairs the change, lands it or holds it.

use laneway_model::ids::LaneIndex;
use laneway_model::limits::FINDINGS;
use laneway_model::review::blocking;
use laneway_model::states::Word;
use laneway_proto::{
    Attempt, ChangeRecord, LaneRecord, Review, ReviewRecord, ReviewStanding, ReviewVerdict,
};

use crate::rules::escalation;
use crate::state::{Batch, State};

/// Keeps only the reviews by those who are the lane's reviewers now.
fn keep_current(batch: &Batch, lane: LaneIndex, record: &mut ReviewRecord) {
    let keys = Vec::from_iter(batch.plan().reviewers(lane));
    record
        .reviews
        .retain(|review| keys.contains(&review.reviewer));
}

/// The lane's change, as its next attempt is told of it.
pub fn change_of(batch: &Batch, lane: LaneIndex) -> Option<ChangeRecord> {
    let mut change = batch.draft(lane).change?;
    if let Some(record) = &mut change.review {
        keep_current(batch, lane, record);
    }
    Some(*change)
}

pub fn standing(
    state: &State,
    batch: &Batch,
    lane: LaneIndex,
    record: &LaneRecord,
) -> ReviewStanding {
    let is_read = |change: &&ChangeRecord| batch.reviewer_due(lane, change).is_none();
    let Some(change) = record.change.as_deref().filter(is_read) else {
        return ReviewStanding::Due;
    };
    let keys = Vec::from_iter(batch.plan().reviewers(lane));
    let reviews = change.review.iter().flat_map(|it| &it.reviews);
    let reviews = reviews.filter(|review| keys.contains(&review.reviewer));
    let any = |verdict| reviews.clone().any(|review| review.verdict() == verdict);

    let has_an_agent = batch.plan().shape_of(lane).agent.is_some();
    let has_a_turn = has_an_agent && record.review_turns < state.settings().review_turns;
    if change.approved {
        ReviewStanding::Passed
    } else if any(ReviewVerdict::Blocked) && has_a_turn {
        ReviewStanding::SentBack
    } else if any(ReviewVerdict::Blocked) || any(ReviewVerdict::None) {
        ReviewStanding::Held
    } else {
        ReviewStanding::Passed
    }
}

/// Takes an author's word on its change. The reviews stay for as long as the edits are the same.
pub fn take_change(record: &mut LaneRecord, mut change: Box<ChangeRecord>) {
    let mut kept = record.change.take().and_then(|kept| kept.review);

    if let Some(ReviewRecord {
        fingerprint,
        wishes,
        ..
    }) = change.review.take().map(|it| *it)
    {
        let kept = kept.get_or_insert_default();
        kept.wishes = wishes;
        if kept.fingerprint != fingerprint {
            let found = Vec::from_iter(blocking(kept).cloned());
            kept.earlier.retain(|earlier| !found.contains(earlier));
            kept.earlier.extend(found);
            kept.earlier
                .drain(..kept.earlier.len().saturating_sub(FINDINGS));
            kept.reviews.clear();
            kept.fingerprint = fingerprint;
        }
    }

    change.review = kept;
    record.change = Some(change);
}

/// Takes the last attempt of the reviewer with this key. With no `review`, it has given no verdict.
pub fn take_review(
    batch: &Batch,
    (lane, key): (LaneIndex, u32),
    record: &mut LaneRecord,
    attempt: &Attempt,
    review: Option<&Review>,
) {
    let Some(kept) = record.change.as_mut().and_then(|it| it.review.as_mut()) else {
        return;
    };
    let failure = || Review {
        summary: laneway_model::if_set(attempt.detail.clone())
            .unwrap_or(attempt.ending().word().into()),
        ..Review::default()
    };

    keep_current(batch, lane, kept);
    kept.reviews.retain(|review| review.reviewer != key);
    kept.reviews.push(Review {
        reviewer: key,
        agent: attempt.agent.clone(),
        model: attempt.run.iter().map(|run| &*run.model).collect(),
        attempt: attempt.number,
        ..review.cloned().unwrap_or_else(failure)
    });
}

/// Hands findings that an agent has had its turns for to the next agent, if there is one.
pub fn escalate_if_spent(state: &State, batch: &Batch, lane: LaneIndex, record: &mut LaneRecord) {
    let review = record.change.as_ref().and_then(|it| it.review.as_deref());
    let is_blocked = review.is_some_and(|review| blocking(review).next().is_some());
    let is_spent =
        record.review_turns > 0 && standing(state, batch, lane, record) == ReviewStanding::Held;

    if is_blocked && is_spent && escalation::has_a_next_step(batch, lane, record) {
        escalation::advance(record);
    }
}
