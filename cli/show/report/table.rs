//! The report for a terminal: whole, or in brief at the end of a run.

use console::style;
use laneway_model::reason::Code;
use laneway_model::states::{Counts, LANE_STATES, is_failure, is_satisfied};
use laneway_model::text::count;
use laneway_proto::{BatchState, BatchView, LaneState, Waiting};

use super::content::{Report, Table};
use super::headline;
use crate::batch_file::CacheFlags;
use crate::out::{plain, say};
use crate::show::{self, log};

pub fn whole(report: &Report) {
    let action_items = report.action_items();
    if !action_items.is_empty() {
        say!("{}", style("Needs a person").bold());
    }

    for item in action_items {
        let colon = if item.why.is_empty() { "" } else { ": " };
        say!(
            "  {}{colon}{}",
            style(plain(&item.subject)).red().bold(),
            plain(&item.why)
        );
        if let Some(output) = item.output {
            say!(
                "{}    all of it: {}",
                log::marked("    | ", output.last),
                output.whole
            );
        }

        for words in &item.work {
            say!("    {}", plain(words));
        }

        if let Some(command) = &item.command {
            say!("    to go on:  {}", plain(command));
        }
        say!("");
    }

    for table in report.tables() {
        say!("{}", style(table.title).bold());
        print(&table);
    }

    print_summary(report);
    print_next_command(&report.batch);
}

pub fn brief(report: &Report) {
    for table in [
        report.lane_table(),
        report.landed_table(),
        report.saved_table(true),
    ] {
        print(&table);
    }

    for (lane, output) in report
        .lanes
        .iter()
        .filter_map(|lane| Some((lane, report.output(lane)?)))
    {
        say!(
            "{} printed last (all of it: {}):",
            style(&lane.id).red().bold(),
            output.whole
        );
        say!("{}", log::marked("  | ", output.last));
    }

    for lane in report.lanes.iter().filter(|lane| show::is_held(lane)) {
        let command = report.command(lane).unwrap_or_default();
        say!(
            "{} is held; after a look at its branch: {}\n",
            style(&lane.id).red().bold(),
            plain(&command)
        );
    }
    print_summary(report);
}

fn print(table: &Table) {
    if !table.rows.is_empty() {
        show::grid(
            table.header.iter().map(|name| name.to_uppercase()),
            &table.rows,
        );
        say!("");
    }
}

fn print_summary(
    Report {
        batch,
        lanes,
        outputs,
        since,
    }: &Report,
) {
    let name = &batch.batch;
    let counts = Counts::from_wire(&batch.counts);
    let unshown = (counts.those(is_failure) as usize).saturating_sub(outputs.len());
    if unshown > 0 && !outputs.is_empty() {
        say!(
            "The output of {} is not shown; `laneway logs {name} LANE` prints any.\n",
            count(unshown, "more lane")
        );
    }

    for warning in lanes.iter().filter_map(show::oversized_warning).take(10) {
        say!("{warning}");
    }

    say!("{}", headline(batch));
    if let Some(since) = since {
        say!(
            "  these are its lanes and its cost since {}",
            since.to_the_second()
        );
    }
    let changes = super::content::changes(lanes).map(|(word, many)| format!("{many} {word}"));
    if since.is_some()
        || (batch.source.is_some() && lanes.len() == counts.total() as usize && !lanes.is_empty())
    {
        say!("  changes: {}", changes.join(", "));
    }
    if batch.is_paused
        && !batch
            .waiting
            .iter()
            .any(|it| show::waits_for_any(it, &[Code::Paused]))
        && batch.state() != BatchState::Finished
    {
        say!("  it is paused, so nothing new starts; `laneway resume {name}` lifts that");
    }
    laneway_model::words::retired_line(batch)
        .into_iter()
        .for_each(|line| say!("  {line}"));
    for flag in batch.flags.iter().filter(|flag| !flag.waived) {
        say!("  drift in {}: {}", plain(&flag.package), plain(&flag.why));
    }

    for line in show::waiting_lines(batch) {
        say!("  {line}");
    }

    let more = (counts.total() as usize).saturating_sub(lanes.len());
    if more > 0 {
        say!(
            "  {} not listed; `laneway report {name}` lists all",
            count(more, "lane")
        );
    }
}

pub fn print_next_command(batch: &BatchView) {
    let name = &batch.batch;
    let counts = Counts::from_wire(&batch.counts);

    // The command repeats the cache check's flags, or the next run would pass the very lanes that
    // the check has failed.
    let policy = batch
        .settings
        .as_ref()
        .and_then(|settings| settings.cache.as_deref());
    let run = format!(
        "laneway run {}{}",
        batch.origin,
        policy.map(CacheFlags::for_check).unwrap_or_default()
    );
    let is_paused = |waiting: &Waiting| show::waits_for_any(waiting, &[Code::Paused]);
    if batch.state() == BatchState::Parked
        && !batch.origin.is_empty()
        && !batch.waiting.iter().any(is_paused)
    {
        say!("  then `{}` goes on", plain(&run));
    }

    let unsatisfied = LANE_STATES
        .into_iter()
        .any(|state| !is_satisfied(state) && counts[state] > 0);
    if batch.state() == BatchState::Finished && unsatisfied {
        match batch.origin.as_str() {
            "" if counts[LaneState::Failed] > 0 => {
                say!("  `laneway retry {name} --failed` runs what has failed")
            }
            "" => say!("  `laneway retry {name} --unsatisfied` runs what is not satisfied"),
            _ if counts[LaneState::NeedsHuman] > 0 => {
                say!("  `laneway inbox` shows what needs a person, and the command that clears it");
                say!(
                    "  `{} --resume` runs what is not satisfied, unless it awaits an answer",
                    plain(&run)
                );
            }
            _ => say!("  `{} --resume` runs what is not satisfied", plain(&run)),
        }
    }
}
