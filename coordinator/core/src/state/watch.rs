//! When a batch's pull requests and bases are next looked at. None of it is stored.

use std::collections::BTreeMap;

use laneway_model::ids::LaneIndex;
use laneway_model::time::Boot;

use crate::action::SessionId;

#[derive(Default)]
pub struct Watch {
    /// While a look is under way, this is when it is given up.
    pub next_at: Boot,
    /// The id of the look that is under way.
    pub asked: Option<u64>,
    /// The worker that was asked. `None` stands for the leader.
    pub looker: Option<SessionId>,
    /// When something was last seen to change. Looks grow rarer from then on.
    pub last_news: Boot,
    /// How many looks have failed. Each failure passes the job on to the next who could do it.
    pub failures: u32,
    /// When the last look was answered.
    pub last_look: Boot,
    /// Since when every look has failed.
    pub failing_since: Option<Boot>,
    /// Why the last look failed, or why there is nobody to look.
    pub trouble: Option<String>,
    /// True if the leader can look by itself, so that no worker is needed for it.
    pub is_by_the_leader: bool,
    /// The lane from which the next look goes on, in a batch with more pull requests than one look
    /// takes.
    pub cursor: LaneIndex,
    /// By pull request: its latest `checks_mark`, and when that was first seen.
    pub marks: BTreeMap<u64, (u64, Boot)>,
}
