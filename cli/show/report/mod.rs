//! Fetches the report on a batch, and prints it in the chosen format.

mod content;
mod csv;
mod html;
mod junit;
mod markdown;
mod table;

use std::collections::HashMap;

use anyhow::Result;
use console::style;
use laneway_model::states::{Counts, is_failure};
use laneway_model::time::Wall;
use laneway_model::units::show_duration;
use laneway_proto::{
    BatchState, BatchView, DrawRequest, LaneState, LaneView, LanesRequest, Timeline,
};
use serde::Serialize;
use serde_json::Value;

use self::content::Report;
use super::{json, log};
use crate::client::Client;
use crate::failure::{self, Exit};
use crate::out::{self, plain};

/// A brief report lists this many lanes at most.
pub const BRIEF: u32 = 50;
/// For how many failed lanes the last output is shown.
const BRIEF_OUTPUTS: usize = 10;
const WHOLE_OUTPUTS: usize = 1000;

#[derive(Clone, Copy)]
pub struct Style {
    pub json: bool,
    /// True to show what failed lanes printed last.
    pub output: bool,
    /// True to say which command goes on with the batch.
    pub advice: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Markdown,
    Csv,
    Html,
    Junit,
}

pub fn exit_for(batch: &BatchView) -> Exit {
    let counts = Counts::from_wire(&batch.counts);

    match batch.state() {
        // People cancel an open batch's lanes all the time, by closing their issues.
        BatchState::Running
            if batch.source.as_ref().is_some_and(|it| it.trouble.is_none())
                && counts.those(is_failure) == 0 =>
        {
            Exit::Done
        }
        BatchState::Parked => Exit::Parked,
        BatchState::Finished if counts.all_satisfied() => Exit::Done,
        BatchState::Finished | BatchState::Running => Exit::Unsatisfied,
    }
}

/// Prints the brief report, or the whole report if it is JSON.
pub async fn print(client: &mut Client, batch: &str, style: Style) -> Result<BatchView> {
    let report = gather(client, (batch, None), style.json, style.output).await?;
    if style.json {
        print_json(&report)
    } else {
        table::brief(&report);
        if style.advice {
            table::print_next_command(&report.batch);
        }
    }
    Ok(report.batch)
}

pub async fn print_whole(
    client: &mut Client,
    (batch, since): (&str, Option<Wall>),
    format: Format,
    json: bool,
) -> Result<()> {
    let report = gather(client, (batch, since), true, format != Format::Csv).await?;
    match format {
        Format::Table if json => print_json(&report),
        Format::Table => table::whole(&report),
        Format::Markdown => out::write(markdown::render(&report).as_bytes()),
        Format::Csv => out::write(&csv::render(&report)?),
        Format::Html => out::write(
            html::render(&report, timeline(client, &report.batch.batch).await?).as_bytes(),
        ),
        Format::Junit => out::write(&junit::render(&report)?),
    }
    Ok(())
}

async fn timeline(client: &mut Client, batch: &str) -> Result<Option<Timeline>> {
    let drawing = client
        .call(async |mut ops| {
            ops.draw(DrawRequest {
                batch: batch.into(),
                ..DrawRequest::default()
            })
            .await
        })
        .await?;
    Ok(drawing.timeline)
}

async fn gather(
    client: &mut Client,
    (batch, since): (&str, Option<Wall>),
    whole: bool,
    with_output: bool,
) -> Result<Report> {
    let (mut batch, mut lanes) = fetch(client, (batch, since), whole).await?;
    if let Some(since) = since {
        narrow(&mut batch, &mut lanes, since);
    }
    let mut outputs = HashMap::new();
    let failed = lanes
        .iter()
        .filter(|lane| with_output && is_failure(lane.state()));
    for lane in failed.take(if whole { WHOLE_OUTPUTS } else { BRIEF_OUTPUTS }) {
        match log::last_output(client, &batch.batch, lane).await {
            Ok(output) => _ = outputs.insert(lane.id.clone(), output),
            // The report matters more than the logs.
            Err(error) => {
                out::note!(
                    "warning: cannot read the failed lanes' output: {}",
                    plain(&failure::message(&error))
                );
                break;
            }
        }
    }

    Ok(Report {
        batch,
        lanes,
        outputs,
        since,
    })
}

/// Leaves the money and the time that went before `since` out of the report.
fn narrow(batch: &mut BatchView, lanes: &mut Vec<LaneView>, since: Wall) {
    // A lane may be in the history twice, or have moved there between two pages.
    let mut seen = std::collections::HashSet::new();
    lanes.retain(|lane| seen.insert(lane.id.clone()));

    let mut counts = Counts::default();
    for lane in lanes.iter_mut() {
        let earlier = lane
            .attempts
            .iter_mut()
            .filter(|it| (1..since.0).contains(&it.ended_at));
        for attempt in earlier {
            lane.cost =
                (lane.cost.unwrap_or_default() - attempt.cost.take().unwrap_or_default()).if_any();
        }
        counts[lane.state()] += 1;
    }

    batch.counts = counts.to_wire();
    batch.cost = lanes
        .iter()
        .filter_map(|lane| lane.cost)
        .reduce(std::ops::Add::add);
    batch.waited_us.clear();
    batch.retired = None;
}

/// Fetches the batch and its lanes. A brief report on a large batch gets only the lanes that most
/// need a look.
async fn fetch(
    client: &mut Client,
    (batch, since): (&str, Option<Wall>),
    whole: bool,
) -> Result<(BatchView, Vec<LaneView>)> {
    let limit = if whole { 0 } else { BRIEF };
    let (mut batch, mut lanes) = client
        .lanes(LanesRequest {
            batch: batch.into(),
            limit,
            since: since.map_or(0, |since| since.0.max(1)),
            ..Default::default()
        })
        .await?;
    let counts = Counts::from_wire(&batch.counts);

    if whole || counts.total() <= BRIEF {
        // The counts are taken from the lanes, which may have moved on between two pages.
        let mut seen = Counts::default();
        for lane in &lanes {
            seen[lane.state()] += 1;
        }
        batch.counts = seen.to_wire();
        return Ok((batch, lanes));
    }

    lanes.clear();
    for state in [LaneState::Failed, LaneState::NeedsHuman, LaneState::Running]
        .into_iter()
        .filter(|&state| counts[state] > 0)
    {
        let request = LanesRequest {
            batch: batch.batch.clone(),
            states: vec![state.into()],
            limit,
            ..Default::default()
        };
        lanes.extend(client.lanes(request).await?.1);
    }

    lanes.truncate(BRIEF as usize);
    Ok((batch, lanes))
}

fn print_json(
    Report {
        batch,
        lanes,
        outputs,
        since,
    }: &Report,
) {
    #[derive(Serialize)]
    struct Object<'a> {
        #[serde(flatten)]
        batch: Value,
        since: Option<String>,
        changes: Value,
        waited_seconds: Value,
        lanes: json::Each<'a, LaneView>,
    }

    let lane = |lane: &LaneView| {
        let mut value = json::lane(lane);
        if let Some(output) = outputs.get(&lane.id) {
            value["last_output"] = output.as_str().into();
        }
        value
    };

    let waited_seconds = batch
        .waited_us
        .iter()
        .map(|(code, time)| (code, json::seconds(*time)))
        .collect();
    out::json(&Object {
        batch: json::batch(batch),
        since: since.map(|since| since.to_string()),
        changes: content::changes(lanes).into_iter().collect(),
        waited_seconds,
        lanes: json::Each(lanes, &lane),
    });
}

/// The headline for a file, which has no colours even when it is printed to a terminal.
fn plain_headline(batch: &BatchView) -> String {
    console::strip_ansi_codes(&headline(batch)).into_owned()
}

pub fn headline(batch: &BatchView) -> String {
    let time = show_duration(super::batch_time(batch));
    let state = match batch.state() {
        BatchState::Finished if exit_for(batch) == Exit::Done => {
            style(format!("finished in {time}")).green()
        }
        BatchState::Finished => style(format!("finished in {time}")).red(),
        BatchState::Parked => style("is parked".into()).yellow(),
        BatchState::Running if batch.source.is_some() => style("is open".into()),
        BatchState::Running => style(format!("has been running for {time}")),
    };

    let left = super::time_left(batch)
        .map(|left| format!("; {left}"))
        .unwrap_or_default();
    let cost = super::batch_cost(batch)
        .map(|cost| format!("; {cost}"))
        .unwrap_or_default();
    let cap = if batch.sandbox_cap.is_empty() {
        String::new()
    } else {
        format!("; {}", plain(&batch.sandbox_cap))
    };
    format!(
        "{} {state}: {}{cost}{left}{cap}",
        style(&batch.batch).bold(),
        super::counts(batch)
    )
}
