//! What a leader is in the middle of with an open batch's source. None of it is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use laneway_model::ids::LaneIndex;
use laneway_model::time::{Boot, Now, Wall};

use crate::source::{Mark, SourceError};

/// A forge tells the time of a change to the second.
const SETTLES_AFTER: Duration = Duration::from_millis(1100);
/// The least time between the starts of two polls that something has hastened.
const SOONEST: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Intake {
    /// The id of the latest request.
    pub requests: u64,
    /// A poll and a retirement never overlap, so no issue is ever between the store and the blob
    /// store while it is read.
    pub call: Option<PendingCall>,
    pub next_poll_at: Boot,
    pub last_poll_began: Boot,
    /// Where the next poll's sweep starts.
    pub swept: usize,
    /// The last poll that read the issues of all lanes.
    pub whole_poll: Option<PollTimes>,
    /// Why the last poll failed, and when the next is made.
    pub trouble: Option<(SourceError, Wall)>,
    /// By id: the wanted issues that have no lane, each with its mark and the cause.
    pub left_out: BTreeMap<String, (u64, String)>,
    /// The marks that may yet hide a change, and when each was first seen.
    pub unsettled: BTreeMap<Subject, (u64, Boot)>,
    /// The lanes that have changed since they were last followed up.
    pub news: BTreeSet<LaneIndex>,
    /// The lanes that have something to post, each with the time before which it is not tried.
    pub owing: BTreeMap<LaneIndex, Boot>,
    /// By lane: the pull request that an attempt has opened without living to report it.
    pub strays: BTreeMap<LaneIndex, u64>,
    /// The id of the posts that are under way, and when they were sent.
    pub posting: Option<(u64, Boot)>,
    pub next_post_at: Boot,
    pub post_trouble: Option<SourceError>,
    /// Each status of a lane that only waits moves this on.
    pub greeted_until: Boot,
    pub next_retirement_at: Boot,
    /// When a lane last could go on by itself, and whether one can now.
    pub last_work: Boot,
    pub has_work: bool,
    /// Since when a landing has been waiting for a poll.
    pub landing_waits_since: Option<Boot>,
    /// The followed lanes on whose pull requests no check is still to end.
    pub at_rest: BTreeSet<LaneIndex>,
}

pub struct PendingCall {
    pub id: u64,
    pub began: Now,
    /// The lanes that are being retired. It is `None` for a poll.
    pub retiring: Option<Vec<LaneIndex>>,
}

#[derive(Clone, Copy)]
pub struct PollTimes {
    pub began: Boot,
    pub ended: Now,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Issue(String),
    Pull(u64),
}

impl Intake {
    /// Brings the next poll forward, unless the source has asked for a rest.
    pub fn hasten(&mut self, now: Boot) {
        if self
            .trouble
            .as_ref()
            .is_none_or(|(it, _)| it.wait.is_zero())
        {
            self.next_poll_at = self
                .next_poll_at
                .min(now.max(self.last_poll_began + SOONEST));
        }
    }

    /// The mark to keep for what a poll has read. It is 0, which has it read again, until a poll has
    /// begun after the second in which the mark was first seen.
    pub fn settle(&mut self, subject: Subject, mark: Mark, poll_began: Boot, now: Boot) -> u64 {
        let seen = self
            .unsettled
            .remove(&subject)
            .filter(|(value, _)| *value == mark.value);
        let since = seen.map_or(now, |(_, since)| since);

        if mark.is_old || poll_began - since >= SETTLES_AFTER {
            return mark.value;
        }
        self.unsettled.insert(subject, (mark.value, since));
        0
    }
}
