//! The store's keys, under the fleet's prefix. `proto/laneway/v1/records.proto` has their values.

use std::fmt;

use laneway_model::ids::{BatchId, Fence, LaneIndex};
use laneway_model::time::Day;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key<'a> {
    /// The format version, in decimal.
    Format,
    /// The commit counter, in decimal.
    Commits,
    /// Present while a restore is under way.
    Restoring,
    /// The blob store and the tokens that every coordinator must have.
    Peers,
    Numbers,
    Batch(BatchId),
    /// A piece of a plan, by its revision and its number.
    Spec(BatchId, u64, u32),
    Lane(BatchId, LaneIndex),
    Lease(Fence),
    Sandbox(Fence),
    /// A merge queue.
    Queue(u64),
    Drain(&'a str),
    History(BatchId),
    /// A layer of an archive, by its version. No store has this key: the shell adds it to the
    /// records that it loads.
    Layer(u64),
    Fleet,
    Controls,
    Hold(&'a str),
    Account(&'a str),
    Ledger(Day, DailyScope<'a>),
}

/// What the ledger counts by the day. One batch's whole cost is the sum of its lanes' records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DailyScope<'a> {
    /// An owner's batches of one name, as `OWNER:NAME`.
    Series(&'a str),
    Owner(&'a str),
    Account(&'a str),
    Fleet,
}

impl fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Format => write!(f, "format"),
            Self::Commits => write!(f, "commits"),
            Self::Restoring => write!(f, "restoring"),
            Self::Peers => write!(f, "company"),
            Self::Numbers => write!(f, "numbers"),
            Self::Batch(id) => write!(f, "batches/{}", id.0),
            Self::Spec(id, revision, chunk) => write!(f, "specs/{}/{revision}/{chunk}", id.0),
            Self::Lane(id, lane) => write!(f, "lanes/{}/{}", id.0, lane.0),
            Self::Lease(fence) => write!(f, "leases/{fence}"),
            Self::Sandbox(fence) => write!(f, "sandboxes/{fence}"),
            Self::Queue(id) => write!(f, "queues/{id}"),
            Self::Drain(worker) => write!(f, "drains/{worker}"),
            Self::History(id) => write!(f, "history/{}", id.0),
            Self::Layer(version) => write!(f, "layers/{version}"),
            Self::Fleet => write!(f, "fleet"),
            Self::Controls => write!(f, "controls"),
            Self::Hold(account) => write!(f, "holds/{account}"),
            Self::Account(account) => write!(f, "accounts/{account}"),
            Self::Ledger(Day(day), DailyScope::Fleet) => write!(f, "ledger/{day}/fleet"),
            Self::Ledger(Day(day), DailyScope::Series(series)) => {
                write!(f, "ledger/{day}/batch/{series}")
            }
            Self::Ledger(Day(day), DailyScope::Owner(owner)) => {
                write!(f, "ledger/{day}/owner/{owner}")
            }
            Self::Ledger(Day(day), DailyScope::Account(account)) => {
                write!(f, "ledger/{day}/account/{account}")
            }
        }
    }
}

impl<'a> Key<'a> {
    /// `None` for the election's keys, and for anything else that shares the prefix.
    pub fn parse(key: &'a str) -> Option<Self> {
        let mut parts = key.split('/');
        let id = |text: &str| text.parse().ok().map(BatchId);
        let parts: [_; 5] = std::array::from_fn(|_| parts.next());
        Some(match parts {
            [Some("format"), None, ..] => Self::Format,
            [Some("commits"), None, ..] => Self::Commits,
            [Some("restoring"), None, ..] => Self::Restoring,
            [Some("company"), None, ..] => Self::Peers,
            [Some("numbers"), None, ..] => Self::Numbers,
            [Some("batches"), Some(batch), None, ..] => Self::Batch(id(batch)?),
            [
                Some("specs"),
                Some(batch),
                Some(revision),
                Some(chunk),
                None,
            ] => Self::Spec(id(batch)?, revision.parse().ok()?, chunk.parse().ok()?),
            [Some("lanes"), Some(batch), Some(lane), None, ..] => {
                Self::Lane(id(batch)?, LaneIndex(lane.parse().ok()?))
            }
            [Some("leases"), Some(fence), None, ..] => Self::Lease(Fence(fence.parse().ok()?)),
            [Some("sandboxes"), Some(fence), None, ..] => Self::Sandbox(Fence(fence.parse().ok()?)),
            [Some("queues"), Some(queue), None, ..] => Self::Queue(queue.parse().ok()?),
            [Some("drains"), Some(worker), None, ..] => Self::Drain(worker),
            [Some("history"), Some(batch), None, ..] => Self::History(id(batch)?),
            [Some("layers"), Some(version), None, ..] => Self::Layer(version.parse().ok()?),
            [Some("fleet"), None, ..] => Self::Fleet,
            [Some("controls"), None, ..] => Self::Controls,
            [Some("holds"), Some(account), None, ..] => Self::Hold(account),
            [Some("accounts"), Some(account), None, ..] => Self::Account(account),
            [Some("ledger"), Some(day), Some(kind), name, None] => Self::Ledger(
                Day(day.parse().ok()?),
                match (kind, name) {
                    ("fleet", None) => DailyScope::Fleet,
                    ("batch", Some(series)) => DailyScope::Series(series),
                    ("owner", Some(owner)) => DailyScope::Owner(owner),
                    ("account", Some(account)) => DailyScope::Account(account),
                    _ => return None,
                },
            ),
            _ => return None,
        })
    }

    /// True if the key holds the fleet's state, and not the store's own bookkeeping.
    pub fn is_state(key: &str) -> bool {
        Key::parse(key).is_some_and(|key| {
            !matches!(
                key,
                Key::Format | Key::Commits | Key::Restoring | Key::Peers | Key::Layer(_)
            )
        })
    }
}

pub fn specs_prefix(id: BatchId) -> String {
    format!("specs/{}/", id.0)
}

pub fn revision_prefix(id: BatchId, revision: u64) -> String {
    format!("specs/{}/{revision}/", id.0)
}

pub fn lanes_prefix(id: BatchId) -> String {
    format!("lanes/{}/", id.0)
}

pub fn ledger_prefix(Day(day): Day) -> String {
    format!("ledger/{day}/")
}
