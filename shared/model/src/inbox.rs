//! What needs a person, and what that person can do about it.
//!
//! The inbox, the report, the dashboard, the metrics and the webhook all go by this.

use laneway_proto::{BatchView, InboxItem, ItemKind, LaneState, LaneView, Waiting, WayOut};

use crate::money::Usd;
use crate::reason::Code;
use crate::repo::show_size;
use crate::states::{Word, is_failure};
use crate::text::count;
use crate::words;

/// These reasons do not park a lane, and yet no amount of waiting is sure to end them.
const UNENDING: [Code; 4] = [
    Code::NoWorker,
    Code::NoAgent,
    Code::AccountOut,
    Code::WorkerLost,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Answer,
    Approve,
    Retry,
    /// `setting` has its name in `laneway set`.
    Raise {
        setting: &'static str,
        to: Usd,
    },
    Resume,
    Cancel,
    Dismiss,
}

fn item(batch: &BatchView, kind: ItemKind, cause: &str) -> InboxItem {
    InboxItem {
        kind: kind.into(),
        batch: batch.batch.clone(),
        origin: batch.origin.clone(),
        cause: cause.into(),
        ..InboxItem::default()
    }
}

/// The lane's item, if it has failed or needs a person, and has not been dismissed.
pub fn of_lane(batch: &BatchView, lane: &LaneView) -> Option<InboxItem> {
    if !is_failure(lane.state()) || lane.is_dismissed {
        return None;
    }
    let last = lane.attempts.last().cloned().unwrap_or_default();
    let kind = if lane.state() == LaneState::Failed {
        ItemKind::Failed
    } else if words::is_held(lane) {
        ItemKind::Held
    } else if last.asks {
        ItemKind::Question
    } else {
        ItemKind::Obstacle
    };

    // A lane whose branch is pushed and whole is held up by the remote, and a plain retry lands it.
    let only_lands = last.landed.is_some() && last.saved.is_none();
    let is_for_its_agent = kind == ItemKind::Obstacle && !last.agent.is_empty() && !only_lands;
    Some(InboxItem {
        since: lane.ended_at,
        lane: lane.id.clone(),
        title: lane.title.clone(),
        takes_an_answer: kind == ItemKind::Question || is_for_its_agent,
        size: lane.change.as_deref().map(show_size).unwrap_or_default(),
        link: words::landed(lane).map_or("", words::link).into(),
        ..item(batch, kind, &lane.detail)
    })
}

/// The items that are about no one lane. They have no time yet.
pub fn of_batch(batch: &BatchView) -> Vec<InboxItem> {
    let of_group = |group: &Waiting| {
        let reason = group.reason.as_ref()?;
        let is_unending = Code::of(reason).is_some_and(|code| UNENDING.contains(&code));
        let kind = if group.parked {
            ItemKind::Parked
        } else {
            ItemKind::Waiting
        };
        (group.parked || is_unending).then(|| InboxItem {
            reason: Some(reason.clone()),
            lanes: group.lanes,
            ..item(batch, kind, &reason.message)
        })
    };

    let troubles = batch.source.iter().flat_map(|source| &source.trouble);
    let drifted = batch.flags.iter().filter(|flag| !flag.waived);
    troubles
        .map(|trouble| item(batch, ItemKind::Source, &trouble.message))
        .chain(batch.waiting.iter().filter_map(of_group))
        .chain(drifted.map(|flag| InboxItem {
            package: flag.package.clone(),
            ..item(batch, ItemKind::Drift, &flag.why)
        }))
        .collect()
}

/// What the item is, as in `api (Add paging) asks`.
pub fn subject(item: &InboxItem) -> String {
    let lane = match &*item.title {
        "" => item.lane.clone(),
        title => format!("{} ({title})", item.lane),
    };
    match item.kind() {
        ItemKind::Failed => format!("{lane} failed"),
        ItemKind::Question => format!("{lane} asks"),
        ItemKind::Held => format!("{lane} needs approval"),
        ItemKind::Obstacle => format!("{lane} cannot go on"),
        ItemKind::Parked | ItemKind::Waiting => format!(
            "{} {} ({})",
            count(item.lanes, "lane"),
            item.kind().word(),
            item.reason.as_ref().map_or("", |reason| &reason.code)
        ),
        ItemKind::Source => "the source".into(),
        ItemKind::Drift => format!("drift in {}", item.package),
    }
}

/// What would end a wait for this reason.
pub fn way_out(reason: &laneway_proto::Reason) -> Option<Action> {
    let raise = |setting| {
        Some(Action::Raise {
            setting,
            to: Usd(reason.enough),
        })
    };
    match reason.way_out() {
        WayOut::None => None,
        WayOut::Resume => Some(Action::Resume),
        WayOut::Budget => raise("budget.usd"),
        WayOut::DayBudget => raise("budget.day_usd"),
        WayOut::CostMax => raise("cost.max"),
    }
}

/// What clears the item, the likeliest first. With none, its cause says what to do.
pub fn actions(item: &InboxItem) -> Vec<Action> {
    match item.kind() {
        ItemKind::Question => vec![Action::Answer, Action::Dismiss],
        ItemKind::Held => vec![Action::Approve, Action::Cancel],
        ItemKind::Obstacle if item.takes_an_answer => {
            vec![Action::Answer, Action::Retry, Action::Dismiss]
        }
        ItemKind::Failed | ItemKind::Obstacle => vec![Action::Retry, Action::Dismiss],
        ItemKind::Parked | ItemKind::Waiting => item.reason.iter().filter_map(way_out).collect(),
        ItemKind::Drift => vec![Action::Dismiss],
        ItemKind::Source => Vec::new(),
    }
}

/// A batch and perhaps a lane, as a command line names them.
pub fn address(batch: &str, lane: &str) -> String {
    let looks_like_a_flag = batch.starts_with('-') || lane.starts_with('-');
    let dashes = if looks_like_a_flag { "-- " } else { "" };
    format!("{dashes}{batch} {lane}").trim_end().into()
}

impl Action {
    pub fn word(self) -> &'static str {
        match self {
            Self::Answer => "answer",
            Self::Approve => "approve",
            Self::Retry => "retry",
            Self::Raise { .. } => "raise",
            Self::Resume => "resume",
            Self::Cancel => "cancel",
            Self::Dismiss => "dismiss",
        }
    }

    /// The command line that does it. Only `laneway run` starts the lanes of its own batches.
    pub fn command(self, item: &InboxItem) -> String {
        let address = address(&item.batch, &item.lane);
        let command = match self {
            Self::Answer => format!("laneway tell {address} 'YOUR ANSWER'"),
            Self::Raise { setting, to } => {
                format!("laneway set {address} {setting}={}", to.number())
            }
            Self::Approve | Self::Retry | Self::Resume | Self::Cancel | Self::Dismiss => {
                format!("laneway {} {address}", self.word())
            }
        };

        if item.origin.is_empty() || matches!(self, Self::Cancel | Self::Dismiss) {
            command
        } else {
            format!("{command} && laneway run {}", item.origin)
        }
    }
}
