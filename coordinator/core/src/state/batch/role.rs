//! Who has a lane's next attempt: its agent, a later one of `escalate`, or a reviewer.

use laneway_model::ids::LaneIndex;
use laneway_model::lane::Role;
use laneway_proto::ChangeRecord;

use super::Batch;

impl Batch {
    pub fn next_role(&self, lane: LaneIndex) -> Role {
        let status = self.lane(lane);
        let step = status.record().map_or(0, |record| record.step);

        // What a person has said may change the work, so no review is paid for before it is heard.
        let has_a_message = status
            .reply()
            .is_some_and(|it| !it.is_heard && !it.is_quiet);
        let change = status
            .change()
            .filter(|_| status.is_in_review() && !has_a_message);

        match change.and_then(|change| self.reviewer_due(lane, change)) {
            Some(index) => Role::Reviewer(index),
            None => Role::Author {
                step: step.min(self.plan.last_step(lane)) as usize,
            },
        }
    }

    /// The first of the lane's reviewers that has yet to read this change.
    pub fn reviewer_due(&self, lane: LaneIndex, change: &ChangeRecord) -> Option<usize> {
        let reviews = change.review.as_ref().map_or(&[][..], |it| &it.reviews);
        let is_due = |key| reviews.iter().all(|review| review.reviewer != key);
        self.plan.reviewers(lane).position(is_due)
    }
}
