//! Notes in an open batch's lane what follows from the attempt that has just ended.

use laneway_proto::{LaneRecord, PostKind};

use super::link;
use crate::rules::verdict::Verdict;
use crate::rules::{growth, posts};
use crate::state::{Batch, Outcome};

/// A tracker that takes no posts must not make a record grow without end.
const KEPT_POSTS: usize = 20;

/// `record` is what the lane is to have. `is_refused` is true if the attempt asked for lanes that
/// cannot be added.
pub fn note_attempt(batch: &Batch, verdict: &Verdict, is_refused: bool, record: &mut LaneRecord) {
    if !batch.is_open() {
        return;
    }
    let lane = verdict.lease.lane;
    let posts = posts::after_attempt(batch, lane, record, &verdict.attempt);
    let has_heard_all = record.reply.as_ref().is_none_or(|reply| reply.is_heard);

    let thread = record.thread.get_or_insert_default();
    thread.is_edited &= !has_heard_all;
    thread
        .answer
        .take_if(|_| posts.iter().any(|post| post.kind() == PostKind::Answer));
    thread.outbox.extend(posts);
    thread
        .outbox
        .drain(..thread.outbox.len().saturating_sub(KEPT_POSTS));

    if let Some(landed) = verdict
        .result
        .landed
        .as_ref()
        .filter(|it| it.commit != thread.pull_head)
    {
        thread.pull_head.clone_from(&landed.commit);
        thread.moved = verdict.attempt.fence;
    }

    if let (Outcome::Blocked { on, .. }, false) = (&verdict.result.outcome, is_refused) {
        for issue in on
            .iter()
            .filter_map(|name| growth::named_issue(batch, lane, name))
        {
            for list in [&mut thread.needs, &mut thread.blocked_on] {
                list.retain(|known| known != issue);
                list.push(issue.into());
            }
            thread.awaits = link::UNREAD.into();
        }
    }
}
