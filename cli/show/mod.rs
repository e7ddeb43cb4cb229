//! How batches, lanes and workers are shown: to people, and as JSON.

pub mod fleet;
pub mod follow;
pub mod insights;
pub mod json;
pub mod log;
pub mod plan;
pub mod progress;
pub mod report;

use comfy_table::{Table, presets};
use laneway_model::lane::Role;
use laneway_model::own_account;
use laneway_model::reason::Code;
use laneway_model::review::show_agent;
use laneway_model::text::{clip, count};
pub use laneway_model::words::{
    attempt_time, batch_cost, batch_time, cost, counts, hold_end, is_held, landed, lane_note,
    lane_time, last_to_save, link, pr, sandbox_use, saved, time_left,
};
use laneway_proto::Waiting;
use laneway_proto::{Attempt, BatchView, LaneView};

use crate::out::{note, plain, say};

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    print(&laneway_model::words::Table::new(header, rows));
}

fn print(table: &laneway_model::words::Table<'_>) {
    if !table.rows.is_empty() {
        grid(table.header.iter().map(|name| (*name).into()), &table.rows);
    }
}

fn grid(header: impl Iterator<Item = String>, rows: &[Vec<String>]) {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(
        rows.iter()
            .map(|row| row.iter().map(|cell| plain(&clip(cell, 300)).into_owned())),
    );
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    say!("{}", table.trim_fmt());
}

/// Whether a group of lanes waits for one of these reasons.
pub fn waits_for_any(group: &Waiting, codes: &[Code]) -> bool {
    group
        .reason
        .as_ref()
        .and_then(Code::of)
        .is_some_and(|code| codes.contains(&code))
}

/// A line for each reason for which lanes of the batch wait.
pub fn waiting_lines(batch: &BatchView) -> impl Iterator<Item = String> {
    let standing = laneway_model::words::standing_lines(batch).into_iter();
    let waiting = batch
        .waiting
        .iter()
        .filter(|group| !is_told_by_the_source(group));
    standing
        .map(|line| plain(&line).into_owned())
        .chain(waiting.filter_map(waiting_line))
}

/// The source's own line has this reason, if there is more to it than a moment's reading.
fn is_told_by_the_source(group: &Waiting) -> bool {
    waits_for_any(group, &[Code::Source])
}

fn waiting_line(group: &Waiting) -> Option<String> {
    let reason = group.reason.as_ref()?;
    let verb = match (group.parked, group.lanes) {
        (true, 1) => "is parked",
        (true, _) => "are parked",
        (false, 1) => "waits",
        (false, _) => "wait",
    };
    let tells_of_one_change = waits_for_any(
        group,
        &[Code::MergeQueue, Code::BusyBase, Code::Checks, Code::Review],
    );
    let which = if tells_of_one_change && group.lanes > 1 {
        "; one of them"
    } else {
        ""
    };

    Some(format!(
        "{} {verb} ({}){which}: {}",
        count(group.lanes, "lane"),
        reason.code,
        plain(&reason.message)
    ))
}

/// After a command has changed a batch, says what still needs a person.
pub fn print_blockers(batch: &BatchView) {
    let stuck = batch
        .waiting
        .iter()
        .filter(|group| group.parked || waits_for_any(group, &[Code::NoWorker]));
    for line in stuck.filter_map(waiting_line) {
        note!("{line}");
    }
}

pub fn with_account(attempt: &Attempt) -> String {
    match own_account::short(&attempt.account) {
        "" => String::new(),
        name => format!(" with {name}"),
    }
}

/// Names the agent of an attempt that is not by the lane's own.
pub fn role_note(attempt: &Attempt) -> String {
    let model = attempt.run.as_ref().map_or("", |run| &run.model);
    let agent = show_agent(&attempt.agent, model);
    match Role::of(attempt) {
        Role::Author { step: 0 } => String::new(),
        Role::Author { .. } => format!(", escalated to {}", plain(&agent)),
        Role::Reviewer(_) => format!(", a review by {}", plain(&agent)),
    }
}

/// The attempt's code and detail, to follow the word for its ending.
pub fn attempt_note(attempt: &Attempt) -> String {
    [&attempt.code, &attempt.detail]
        .into_iter()
        .filter(|words| !words.is_empty())
        .map(|words| format!(": {}", plain(words)))
        .collect()
}

pub fn oversized_warning(lane: &LaneView) -> Option<String> {
    let attempt = lane.attempts.last().filter(|attempt| attempt.oversized)?;
    Some(format!(
        "warning: `{}` asks for more than any worker has, so it has `{}` to itself",
        lane.id, attempt.worker
    ))
}
