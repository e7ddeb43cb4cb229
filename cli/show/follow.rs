//! Follows a batch, and tells of each attempt once even when a new leader starts from the beginning.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use laneway_proto::{Attempt, BatchState, BatchView, Cursor, Ending, FollowRequest, LaneView};
use laneway_runtime::client::NoLeader;

use super::progress::Progress;
use crate::client::Client;
use crate::out::note;

pub struct Follower {
    batch: String,
    cursor: Option<Cursor>,
    /// The term and the time at which following began in mid-batch. What was over by then is not news.
    joined: Option<(u64, i64)>,
    /// For each lane, the last attempt told of, and whether it had ended.
    told: HashMap<String, (u32, bool)>,
    offline_since: Option<Instant>,
    /// Do not wait for news.
    pub at_once: bool,
}

/// An attempt that has started or ended.
pub struct Event {
    pub lane: Arc<LaneView>,
    pub attempt: Attempt,
}

pub struct Update {
    pub batch: BatchView,
    pub events: Vec<Event>,
    pub running: Vec<LaneView>,
    /// The batch is finished or parked, and there is no more to tell.
    pub over: bool,
}

impl Follower {
    pub fn new(batch: &str, from_the_start: bool) -> Self {
        let cursor = from_the_start.then(Cursor::default);
        Self { batch: batch.into(), cursor, joined: None, told: HashMap::new(), offline_since: None, at_once: false }
    }

    /// Safe to cancel.
    pub async fn next(&mut self, client: &mut Client) -> Result<Update> {
        let request = FollowRequest { batch: self.batch.clone(), cursor: self.cursor, at_once: self.at_once };
        let progress = client.call(async |mut ops| ops.follow(request.clone()).await).await?;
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
            let told = self.told.entry(lane.id.clone()).or_default();
            for (at, attempt) in lane.attempts.iter().enumerate() {
                let stage = (attempt.number, attempt.ending() != Ending::None);
                let is_latest = at + 1 == lane.attempts.len();
                let stale = |(term, at)| stage.1 && attempt.ended_at < at && (term != cursor.term || !is_latest);
                // An attempt that was given up may turn out to be running after all.
                let is_back = is_latest && *told == (stage.0, true) && !stage.1;
                if (stage > *told || is_back) && !(*told == (0, false) && self.joined.is_some_and(stale)) {
                    *told = stage;
                    events.push(Event { lane: lane.clone(), attempt: attempt.clone() });
                }
            }
        }
        let over = batch.state() != BatchState::Running && !progress.more;
        Ok(Update { batch, events, running: progress.running, over })
    }

    /// A copy of the store never changes, so following one means taking a new copy now and then.
    pub async fn pause_if_offline(&mut self, client: &mut Client, progress: &Progress) -> Result<()> {
        if !client.is_offline() {
            self.offline_since = None;
            return Ok(());
        }
        let stuck = format!("no `laneway run` or coordinator is live here, so {} cannot go on", self.batch);
        let since = *self.offline_since.get_or_insert_with(|| {
            progress.aside(|| note!("{stuck}; waiting for one"));
            Instant::now()
        });
        if client.patience.is_some_and(|patience| since.elapsed() >= patience) {
            return Err(NoLeader::Unreachable(stuck).into());
        }
        client.disconnect();
        tokio::time::sleep(Duration::from_millis(500)).await;
        Ok(())
    }
}
