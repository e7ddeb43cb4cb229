//! Follows a batch, and reports each attempt once, even when a new leader starts from the
//! beginning.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use laneway_model::reason::Code;
use laneway_proto::{Attempt, BatchState, BatchView, Cursor, Ending, FollowRequest, LaneView};
use laneway_runtime::client::NoLeader;

use super::progress::Progress;
use crate::client::Client;
use crate::out::note;

const AWAITS_A_MERGE: [Code; 5] = [
    Code::MergeQueue,
    Code::BusyBase,
    Code::Checks,
    Code::Review,
    Code::RedBase,
];

/// For how many lanes of an open batch it remembers what was reported.
const REMEMBERED: usize = 4096;

pub struct Follower {
    batch: String,
    cursor: Option<Cursor>,
    /// The term and the time at which following began in mid-batch. Attempts that had ended by then
    /// are not reported.
    joined: Option<(u64, i64)>,
    /// For each lane, the number of the last attempt that was reported, and how far it had come.
    reported: HashMap<String, (u32, Milestone)>,
    offline_since: Option<Instant>,
    /// True if the leader should answer at once, and not wait for a change.
    pub at_once: bool,
}

pub struct Event {
    pub lane: Arc<LaneView>,
    pub attempt: Attempt,
    pub milestone: Milestone,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Milestone {
    #[default]
    Started,
    /// The attempt has ended, and its change waits to be merged.
    Pushed,
    Ended,
    /// The change that was reported as pushed is merged, or has gone back.
    LeftTheQueue,
}

impl Milestone {
    fn of(lane: &LaneView, attempt: &Attempt, is_latest: bool) -> Self {
        let code = lane.reason.as_ref().and_then(Code::of);
        let awaits_a_merge = is_latest && code.is_some_and(|code| AWAITS_A_MERGE.contains(&code));

        if attempt.ending() == Ending::None {
            Self::Started
        } else if attempt.ending() == Ending::Succeeded && awaits_a_merge {
            Self::Pushed
        } else {
            Self::Ended
        }
    }
}

pub struct Update {
    pub batch: BatchView,
    pub events: Vec<Event>,
    pub running: Vec<LaneView>,
    /// True once the batch is finished or parked, and every event has been reported.
    pub over: bool,
    /// True if every event so far has been reported.
    pub is_complete: bool,
}

impl Follower {
    pub fn new(batch: &str, from_the_start: bool) -> Self {
        let cursor = from_the_start.then(Cursor::default);
        Self {
            batch: batch.into(),
            cursor,
            joined: None,
            reported: HashMap::new(),
            offline_since: None,
            at_once: false,
        }
    }

    /// Waits for the next update. Cancelling the future loses no event.
    pub async fn next(&mut self, client: &mut Client) -> Result<Update> {
        let request = FollowRequest {
            batch: self.batch.clone(),
            cursor: self.cursor,
            at_once: self.at_once,
        };
        let progress = client
            .call(async |mut ops| ops.follow(request.clone()).await)
            .await?;
        let batch = progress.batch.unwrap_or_default();
        let cursor = progress.cursor.unwrap_or_default();
        self.batch.clone_from(&batch.batch);
        let mut changed = progress.changed;
        if self.cursor.replace(cursor).is_none() {
            self.joined = Some((cursor.term, batch.now));
            changed.clone_from(&progress.running);
        }

        let mut events = Vec::new();
        for lane in changed.into_iter().map(Arc::new) {
            let reported = self.reported.entry(lane.id.clone()).or_default();
            for (at, attempt) in lane.attempts.iter().enumerate() {
                let is_latest = at + 1 == lane.attempts.len();
                let mut milestone = Milestone::of(&lane, attempt, is_latest);
                let has_ended = milestone != Milestone::Started;

                if milestone == Milestone::Ended && *reported == (attempt.number, Milestone::Pushed)
                {
                    milestone = Milestone::LeftTheQueue;
                }

                let stale = |(term, at)| {
                    has_ended && attempt.ended_at < at && (term != cursor.term || !is_latest)
                };
                // An attempt that was given up may turn out to be running after all.
                let is_back =
                    is_latest && !has_ended && *reported == (attempt.number, Milestone::Ended);

                if ((attempt.number, milestone) > *reported || is_back)
                    && !(reported.0 == 0 && self.joined.is_some_and(stale))
                {
                    *reported = (attempt.number, milestone);
                    events.push(Event {
                        lane: lane.clone(),
                        attempt: attempt.clone(),
                        milestone,
                    });
                }
            }
        }

        // An open batch may be followed for years.
        if batch.source.is_some() && self.reported.len() > REMEMBERED && !progress.more {
            self.reported
                .retain(|_, (_, milestone)| *milestone < Milestone::Ended);
            self.joined = Some((cursor.term, batch.now));
        }

        let over = batch.state() != BatchState::Running && !progress.more;
        Ok(Update {
            batch,
            events,
            running: progress.running,
            over,
            is_complete: !progress.more,
        })
    }

    /// A copy of the store never changes, so following one means taking a new copy now and then.
    pub async fn pause_if_offline(
        &mut self,
        client: &mut Client,
        progress: &Progress,
    ) -> Result<()> {
        if !client.is_offline() {
            self.offline_since = None;
            return Ok(());
        }

        let stuck = format!(
            "no `laneway run` or coordinator is live here, so {} cannot go on",
            self.batch
        );
        let since = *self.offline_since.get_or_insert_with(|| {
            progress.print_above(|| note!("{stuck}; waiting for one"));
            Instant::now()
        });
        if client
            .patience
            .is_some_and(|patience| since.elapsed() >= patience)
        {
            return Err(NoLeader::Unreachable(stuck).into());
        }

        client.disconnect();
        tokio::time::sleep(Duration::from_millis(500)).await;
        Ok(())
    }
}
