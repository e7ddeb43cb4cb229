//! Batches, lanes and money in words, the same in a terminal and on a page.

pub mod diff;
pub mod insights;
pub mod queue;
mod standing;

use std::time::Duration;

use laneway_proto::{
    Attempt, BatchView, ChangeState, Cost, Ending, HoldView, Landed, LaneState, LaneView,
};

pub use standing::{retired_line, standing_lines};

use crate::money::Usd;
use crate::states::{Counts, LANE_STATES, Word};
use crate::time::Wall;
use crate::units::show_duration;

pub struct Table<'a> {
    pub header: Vec<&'a str>,
    pub rows: Vec<Vec<String>>,
}

impl<'a> Table<'a> {
    /// Makes a table, and leaves out each column that is empty in every row.
    pub fn new<const N: usize>(
        header: [&'a str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Self {
        fn keep<T>(cells: impl IntoIterator<Item = T>, used: &[bool]) -> Vec<T> {
            cells
                .into_iter()
                .zip(used)
                .filter_map(|(cell, used)| used.then_some(cell))
                .collect()
        }
        let rows = Vec::from_iter(rows);
        let used: [bool; N] =
            std::array::from_fn(|column| rows.iter().any(|row| !row[column].is_empty()));
        Self {
            header: keep(header, &used),
            rows: rows.into_iter().map(|row| keep(row, &used)).collect(),
        }
    }
}

/// The batch's lanes by state, as in `3 succeeded, 1 failed`.
pub fn counts(batch: &BatchView) -> String {
    let counts = Counts::from_wire(&batch.counts);
    if counts.total() == 0 && batch.source.is_some() {
        return "no lanes".into();
    }

    let present = LANE_STATES.into_iter().filter(|&state| counts[state] > 0);
    let hits = |state| {
        if state == LaneState::Succeeded && batch.cached > 0 {
            format!(" ({} cached)", batch.cached)
        } else {
            String::new()
        }
    };
    present
        .map(|state| format!("{} {}{}", counts[state], state.word(), hits(state)))
        .collect::<Vec<_>>()
        .join(", ")
}

/// How long the batch has been going, or how long it took.
pub fn batch_time(batch: &BatchView) -> Duration {
    Wall(if batch.finished_at > 0 {
        batch.finished_at
    } else {
        batch.now
    }) - Wall(batch.submitted_at)
}

pub fn attempt_time(attempt: &Attempt, now: i64) -> Duration {
    Wall(if attempt.ending() == Ending::None {
        now
    } else {
        attempt.ended_at
    }) - Wall(attempt.started_at)
}

/// The time of all the lane's attempts together.
pub fn lane_time(lane: &LaneView, now: i64) -> Duration {
    lane.attempts
        .iter()
        .map(|attempt| attempt_time(attempt, now))
        .sum()
}

/// The latest pull request that an attempt of the lane has named.
pub fn pr(lane: &LaneView) -> Option<u64> {
    lane.attempts
        .iter()
        .map(|attempt| attempt.pr)
        .rfind(|pr| *pr > 0)
}

/// The latest work that the lane has put on the remote.
pub fn landed(lane: &LaneView) -> Option<&Landed> {
    lane.attempts
        .iter()
        .rev()
        .find_map(|attempt| attempt.landed.as_deref())
}

/// True if the lane's change waits for `approve`.
pub fn is_held(lane: &LaneView) -> bool {
    lane.state() == LaneState::NeedsHuman
        && lane
            .change
            .as_ref()
            .is_some_and(|it| it.state() == ChangeState::Held)
}

/// What the guards have found in the lane's change, each with what came of it.
pub fn guard_findings(lane: &LaneView) -> impl Iterator<Item = (&str, &'static str)> {
    lane.change.iter().flat_map(move |change| {
        change.findings.iter().map(move |finding| {
            let outcome = match (change.held_for.contains(finding), lane.state()) {
                (true, _) if change.approved => "approved",
                (true, _) if is_held(lane) => "held",
                (true, LaneState::Succeeded) => "merged by a person",
                (false, LaneState::Succeeded) => "mended",
                (_, state) => state.word(),
            };
            (&**finding, outcome)
        })
    })
}

/// The link to the pull request or the commit, or an empty text. The URL comes from a worker, so
/// only a plain http or https URL is taken.
pub fn link(landed: &Landed) -> &str {
    let is_safe = |url: &&String| {
        crate::urls::check_url(url).is_ok()
            && url
                .bytes()
                .all(|b| b.is_ascii_alphanumeric() || b":/.-_%~".contains(&b))
    };
    [&landed.pr_url, &landed.commit_url]
        .into_iter()
        .find(is_safe)
        .map_or("", |url| url)
}

/// The attempt with the latest saved work, unless a later attempt is running or has succeeded.
pub fn last_to_save(lane: &LaneView) -> Option<&Attempt> {
    let is_final = |attempt: &&Attempt| {
        attempt.saved.is_some() || matches!(attempt.ending(), Ending::Succeeded | Ending::None)
    };
    lane.attempts
        .iter()
        .rev()
        .find(is_final)
        .filter(|attempt| attempt.saved.is_some())
}

/// Says where the work is that the lane did not land.
pub fn saved(lane: &LaneView) -> Option<String> {
    let attempt = last_to_save(lane)?;
    Some(crate::repo::show_saved(
        attempt.saved.as_ref()?,
        &attempt.worker,
    ))
}

/// It is `None` while no lane runs, and for a batch that has no end.
pub fn time_left(batch: &BatchView) -> Option<String> {
    let Some(left) = batch.left_us else {
        let is_at_work = Counts::from_wire(&batch.counts)[LaneState::Running] > 0;
        return (is_at_work && batch.source.is_none()).then(|| "time left unknown".into());
    };
    let left = Duration::from_secs(left.div_ceil(1_000_000).max(1));
    Some(format!("about {} left", show_duration(left)))
}

/// Why the lane waits, what it is doing, or how it ended.
pub fn lane_note(lane: &LaneView) -> &str {
    lane.reason.as_ref().map_or(
        if lane.detail.is_empty() {
            &lane.doing
        } else {
            &lane.detail
        },
        |reason| &reason.message,
    )
}

/// A cost as in `$1.20`, with a word on any part that was not metered. It is `None` for no cost at
/// all.
pub fn cost(cost: Option<Cost>) -> Option<String> {
    let cost = cost?;
    let parts = [(cost.unmetered, "unmetered"), (cost.presumed, "presumed")]
        .into_iter()
        .filter(|(part, _)| *part > 0);
    let mark = |(part, word)| {
        if Usd(part) == Usd::of(cost) {
            format!(" {word}")
        } else {
            format!(" ({} {word})", Usd(part))
        }
    };
    let real = (Usd::of(cost) > Usd::ZERO)
        .then(|| format!("{}{}", Usd::of(cost), parts.map(mark).collect::<String>()));
    let notional = (cost.notional > 0).then(|| format!("{} notional", Usd(cost.notional)));
    crate::if_set(
        real.into_iter()
            .chain(notional)
            .collect::<Vec<_>>()
            .join(" and "),
    )
}

/// The use of sandboxes, as in `12.5 min, $0.05`. It is `None` if there was no sandbox.
pub fn sandbox_use(cost: Option<Cost>) -> Option<String> {
    let cost = cost.filter(|cost| cost.sandbox_us > 0)?;
    let price = if cost.sandbox > 0 {
        format!(", {}", Usd(cost.sandbox))
    } else {
        String::new()
    };
    Some(format!(
        "{:.2} min{price}",
        crate::units::minutes(cost.sandbox_us)
    ))
}

/// The batch's cost, against its budget if it has a budget.
pub fn batch_cost(batch: &BatchView) -> Option<String> {
    match (
        cost(batch.cost),
        batch.settings.as_ref().and_then(|settings| settings.budget),
    ) {
        (cost, Some(cap)) => Some(format!(
            "{} of {}",
            cost.unwrap_or(Usd::ZERO.to_string()),
            Usd(cap)
        )),
        (cost, None) => cost,
    }
}

pub fn hold_end(hold: &HoldView, now: i64) -> String {
    match Wall(hold.until) {
        Wall(0) => "it is cleared".into(),
        until => format!(
            "{} (in {})",
            until.to_the_second(),
            show_duration(until - Wall(now))
        ),
    }
}

pub fn unfit(why: laneway_proto::Unfit) -> &'static str {
    match why {
        laneway_proto::Unfit::No => "it is fit",
        laneway_proto::Unfit::DiskFull => "the disk of its state folder is full",
        laneway_proto::Unfit::Folders => "it cannot make folders in its state folder",
    }
}
