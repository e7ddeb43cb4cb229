//! How batches, lanes and workers are shown: to people, and as JSON.

pub mod fleet;
pub mod follow;
pub mod insights;
pub mod json;
pub mod log;
pub mod plan;
pub mod progress;
pub mod report;

use std::time::Duration;

use comfy_table::{Table, presets};
use laneway_proto::{Attempt, BatchView, Cost, Ending, Landed, LaneView};
use laneway_shared::money::Usd;
use laneway_shared::own_account;
use laneway_shared::states::{Counts, LANE_STATES, Word};
use laneway_shared::text::{clip, count};
use laneway_shared::time::Wall;
use laneway_shared::units::show_duration;

use crate::out::{note, plain, say};

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let (header, rows) = without_empty_columns(header, rows.into_iter().collect());
    if !rows.is_empty() {
        grid(header.into_iter().map(Into::into), &rows);
    }
}

fn without_empty_columns<const N: usize>(header: [&str; N], rows: Vec<[String; N]>) -> (Vec<&str>, Vec<Vec<String>>) {
    fn keep<T>(cells: impl IntoIterator<Item = T>, used: &[bool]) -> Vec<T> {
        cells.into_iter().zip(used).filter_map(|(cell, used)| used.then_some(cell)).collect()
    }
    let used: [bool; N] = std::array::from_fn(|column| rows.iter().any(|row| !row[column].is_empty()));
    (keep(header, &used), rows.into_iter().map(|row| keep(row, &used)).collect())
}

fn grid(header: impl Iterator<Item = String>, rows: &[Vec<String>]) {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.iter().map(|row| row.iter().map(|cell| plain(&clip(cell, 300)).into_owned())));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    say!("{}", table.trim_fmt());
}

/// `3 succeeded, 1 failed`.
pub fn counts(batch: &BatchView) -> String {
    let counts = Counts::from_wire(&batch.counts);
    let present = LANE_STATES.into_iter().filter(|&state| counts[state] > 0);
    present.map(|state| format!("{} {}", counts[state], state.word())).collect::<Vec<_>>().join(", ")
}

/// How long it has been going, or took.
pub fn batch_time(batch: &BatchView) -> Duration {
    Wall(if batch.finished_at > 0 { batch.finished_at } else { batch.now }) - Wall(batch.submitted_at)
}

pub fn attempt_time(attempt: &Attempt, now: i64) -> Duration {
    Wall(if attempt.ending() == Ending::None { now } else { attempt.ended_at }) - Wall(attempt.started_at)
}

/// The sum over all its attempts.
pub fn lane_time(lane: &LaneView, now: i64) -> Duration {
    lane.attempts.iter().map(|attempt| attempt_time(attempt, now)).sum()
}

/// The latest pull request that it has named.
pub fn pr(lane: &LaneView) -> Option<u64> {
    lane.attempts.iter().map(|attempt| attempt.pr).rfind(|pr| *pr > 0)
}

/// The latest that it has put on the remote.
pub fn landed(lane: &LaneView) -> Option<&Landed> {
    lane.attempts.iter().rev().find_map(|attempt| attempt.landed.as_deref())
}

/// Empty if there is none. A worker's word is never taken for a link of another kind.
pub fn link(landed: &Landed) -> &str {
    let is_safe = |url: &&String| {
        laneway_shared::http::check_url(url).is_ok()
            && url.bytes().all(|b| b.is_ascii_alphanumeric() || b":/.-_%~".contains(&b))
    };
    [&landed.pr_url, &landed.commit_url].into_iter().find(is_safe).map_or("", |url| url)
}

/// The attempt whose saved work is the latest, unless a later one has done better.
pub fn last_to_save(lane: &LaneView) -> Option<&Attempt> {
    let is_final =
        |attempt: &&Attempt| attempt.saved.is_some() || matches!(attempt.ending(), Ending::Succeeded | Ending::None);
    lane.attempts.iter().rev().find(is_final).filter(|attempt| attempt.saved.is_some())
}

/// Where the work is that it did not land.
pub fn saved(lane: &LaneView) -> Option<String> {
    let attempt = last_to_save(lane)?;
    Some(laneway_shared::repo::show_saved(attempt.saved.as_ref()?, &attempt.worker))
}

pub fn time_left(batch: &BatchView) -> Option<String> {
    batch
        .left_us
        .map(|left| format!("about {} left", show_duration(Duration::from_secs(left.div_ceil(1_000_000).max(1)))))
}

/// Why it waits, what it is doing, or how it ended.
pub fn lane_note(lane: &LaneView) -> &str {
    lane.reason
        .as_ref()
        .map_or(if lane.detail.is_empty() { &lane.doing } else { &lane.detail }, |reason| &reason.message)
}

/// A line for each reason for which lanes wait, with its code.
pub fn waiting(batch: &BatchView) -> impl Iterator<Item = (&str, String)> {
    batch.waiting.iter().filter_map(|waiting| {
        let reason = waiting.reason.as_ref()?;
        let verbs = if waiting.parked { ["are parked", "is parked"] } else { ["wait", "waits"] };
        let verb = verbs[usize::from(waiting.lanes == 1)];
        Some((
            &*reason.code,
            format!("{} {verb} ({}): {}", count(waiting.lanes, "lane"), reason.code, plain(&reason.message)),
        ))
    })
}

/// After a change: what still needs a person.
pub fn tell_what_holds_up(batch: &BatchView) {
    let lines = batch.waiting.iter().zip(waiting(batch));
    lines.filter(|(group, (code, _))| group.parked || *code == "no_worker").for_each(|(_, (_, line))| note!("{line}"));
}

/// `$1.20`, with a word on any part that was not metered. `None` for no cost at all.
pub fn cost(cost: Option<Cost>) -> Option<String> {
    let cost = cost?;
    let parts = [(cost.unmetered, "unmetered"), (cost.presumed, "presumed")].into_iter().filter(|(part, _)| *part > 0);
    let mark =
        |(part, word)| if Usd(part) == Usd::of(cost) { format!(" {word}") } else { format!(" ({} {word})", Usd(part)) };
    let real = (Usd::of(cost) > Usd::ZERO).then(|| format!("{}{}", Usd::of(cost), parts.map(mark).collect::<String>()));
    let notional = (cost.notional > 0).then(|| format!("{} notional", Usd(cost.notional)));
    Some(real.into_iter().chain(notional).collect::<Vec<_>>().join(" and ")).filter(|words| !words.is_empty())
}

/// `12.5 min, $0.05`. `None` if it had no sandbox.
pub fn sandbox_use(cost: Option<Cost>) -> Option<String> {
    let cost = cost.filter(|cost| cost.sandbox_us > 0)?;
    let price = if cost.sandbox > 0 { format!(", {}", Usd(cost.sandbox)) } else { String::new() };
    Some(format!("{:.2} min{price}", laneway_shared::units::minutes(cost.sandbox_us)))
}

/// Its cost, against its budget.
pub fn batch_cost(batch: &BatchView) -> Option<String> {
    match (cost(batch.cost), batch.settings.as_ref().and_then(|settings| settings.budget)) {
        (cost, Some(cap)) => Some(format!("{} of {}", cost.unwrap_or(Usd::ZERO.to_string()), Usd(cap))),
        (cost, None) => cost,
    }
}

pub fn with_account(attempt: &Attempt) -> String {
    Some(own_account::short(&attempt.account))
        .filter(|name| !name.is_empty())
        .map(|name| format!(" with {name}"))
        .unwrap_or_default()
}

/// How it ended, beyond the word for that.
pub fn attempt_note(attempt: &Attempt) -> String {
    [&attempt.code, &attempt.detail]
        .into_iter()
        .filter(|words| !words.is_empty())
        .map(|words| format!(": {}", plain(words)))
        .collect()
}

pub fn oversized_warning(lane: &LaneView) -> Option<String> {
    let attempt = lane.attempts.last().filter(|attempt| attempt.oversized)?;
    Some(format!("warning: `{}` asks for more than any worker has, so it has `{}` to itself", lane.id, attempt.worker))
}
