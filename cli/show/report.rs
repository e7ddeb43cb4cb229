//! The report on a batch: a table, or JSON.

use std::collections::HashMap;

use anyhow::Result;
use console::style;
use laneway_proto::{BatchState, BatchView, LaneState, LaneView, LanesRequest};
use laneway_shared::own_account;
use laneway_shared::states::{Counts, LANE_STATES, Word, is_failure, is_satisfied};
use laneway_shared::text::count;
use laneway_shared::units::show_duration;
use serde::Serialize;
use serde_json::Value;

use super::{json, log};
use crate::client::Client;
use crate::failure::{self, Exit};
use crate::out::{self, plain, say};

/// A brief report lists this many lanes at most.
pub const BRIEF: u32 = 50;

#[derive(Clone, Copy)]
pub struct Style {
    pub json: bool,
    /// List every lane, however many.
    pub whole: bool,
    /// Show what failed lanes printed last.
    pub output: bool,
}

pub fn exit_for(batch: &BatchView) -> Exit {
    match batch.state() {
        BatchState::Parked => Exit::Parked,
        BatchState::Finished if Counts::from_wire(&batch.counts).all_satisfied() => Exit::Done,
        BatchState::Finished | BatchState::Running => Exit::Unsatisfied,
    }
}

pub async fn print(client: &mut Client, batch: &str, style: Style) -> Result<BatchView> {
    let (batch, lanes) = fetch(client, batch, style.json || style.whole).await?;
    let mut outputs = HashMap::new();
    let failed = lanes.iter().filter(|lane| style.output && is_failure(lane.state()));
    for lane in failed.take(if style.json || style.whole { 1000 } else { 10 }) {
        match log::last_output(client, &batch.batch, lane).await {
            Ok(output) => _ = outputs.insert(&*lane.id, output),
            // The report matters more than the logs.
            Err(error) => {
                out::note!("warning: cannot read the failed lanes' output: {}", plain(&failure::message(&error)));
                break;
            }
        }
    }
    if style.json {
        print_json(&batch, &lanes, &outputs)
    } else {
        print_table(&batch, &lanes, &outputs)
    }
    Ok(batch)
}

/// Of a large batch, a brief report has the lanes that most need a look.
async fn fetch(client: &mut Client, batch: &str, whole: bool) -> Result<(BatchView, Vec<LaneView>)> {
    let limit = if whole { 0 } else { BRIEF };
    let (mut batch, mut lanes) =
        client.lanes(LanesRequest { batch: batch.into(), limit, ..Default::default() }).await?;
    let counts = Counts::from_wire(&batch.counts);
    if whole || counts.total() <= BRIEF {
        // Lanes may have moved on between two pages.
        let mut seen = Counts::default();
        lanes.iter().for_each(|lane| seen[lane.state()] += 1);
        batch.counts = seen.to_wire();
        return Ok((batch, lanes));
    }
    lanes.clear();
    for state in
        [LaneState::Failed, LaneState::NeedsHuman, LaneState::Running].into_iter().filter(|&state| counts[state] > 0)
    {
        let request =
            LanesRequest { batch: batch.batch.clone(), states: vec![state.into()], limit, ..Default::default() };
        lanes.extend(client.lanes(request).await?.1);
    }
    lanes.truncate(BRIEF as usize);
    Ok((batch, lanes))
}

fn print_json(batch: &BatchView, lanes: &[LaneView], outputs: &HashMap<&str, String>) {
    #[derive(Serialize)]
    struct Report<'a> {
        #[serde(flatten)]
        batch: Value,
        lanes: json::Each<'a, LaneView>,
    }
    let lane = |lane: &LaneView| {
        let mut value = json::lane(lane);
        if let Some(output) = outputs.get(&*lane.id) {
            value["last_output"] = output.as_str().into();
        }
        value
    };
    out::json(&Report { batch: json::batch(batch), lanes: json::Each(lanes, &lane) });
}

fn print_table(batch: &BatchView, lanes: &[LaneView], outputs: &HashMap<&str, String>) {
    let (name, counts) = (&batch.batch, Counts::from_wire(&batch.counts));
    let row = |lane: &LaneView| {
        let last = lane.attempts.last();
        [
            lane.id.clone(),
            lane.title.clone(),
            lane.state().word().into(),
            last.map(|_| show_duration(super::lane_time(lane, batch.now))).unwrap_or_default(),
            last.filter(|last| last.number > 1).map(|last| last.number.to_string()).unwrap_or_default(),
            last.map(|last| last.worker.clone()).unwrap_or_default(),
            last.map(|last| own_account::short(&last.account).into()).unwrap_or_default(),
            super::cost(lane.cost).unwrap_or_default(),
            super::lane_note(lane).into(),
        ]
    };
    super::table(
        ["LANE", "TITLE", "STATE", "TIME", "ATTEMPTS", "WORKER", "ACCOUNT", "COST", "NOTE"],
        lanes.iter().map(row),
    );
    if !lanes.is_empty() {
        say!("");
    }
    for (lane, output) in
        lanes.iter().filter_map(|lane| Some((lane, outputs.get(&*lane.id).filter(|text| !text.is_empty())?)))
    {
        let dashes = if [name, &lane.id].iter().any(|word| word.starts_with('-')) { "-- " } else { "" };
        say!("{} printed last (all of it: laneway logs {dashes}{name} {}):", style(&lane.id).red().bold(), lane.id);
        say!("{}", log::marked("  | ", output));
    }
    let unshown = (counts.those(is_failure) as usize).saturating_sub(outputs.len());
    if unshown > 0 && !outputs.is_empty() {
        say!("The output of {} is not shown; `laneway logs {name} LANE` prints any.\n", count(unshown, "more lane"));
    }
    lanes.iter().filter_map(super::oversized_warning).take(10).for_each(|warning| say!("{warning}"));
    say!("{}", headline(batch));
    super::waiting(batch).for_each(|(_, line)| say!("  {line}"));
    if let Some(more) = (counts.total() as usize).checked_sub(lanes.len()).filter(|more| *more > 0) {
        say!("  {} not listed; `laneway report {name}` lists all", count(more, "lane"));
    }
    let is_paused =
        |waiting: &laneway_proto::Waiting| waiting.reason.as_ref().is_some_and(|reason| reason.code == "paused");
    if batch.state() == BatchState::Parked && !batch.origin.is_empty() && !batch.waiting.iter().any(is_paused) {
        say!("  then `laneway run {}` goes on", plain(&batch.origin));
    }
    let unsatisfied = LANE_STATES.into_iter().any(|state| !is_satisfied(state) && counts[state] > 0);
    if batch.state() == BatchState::Finished && unsatisfied {
        match batch.origin.as_str() {
            "" => say!("  `laneway retry {name} --failed` runs what is not satisfied"),
            origin => say!("  `laneway run {} --resume` runs what is not satisfied", plain(origin)),
        }
    }
}

pub fn headline(batch: &BatchView) -> String {
    let time = show_duration(super::batch_time(batch));
    let state = match (batch.state(), exit_for(batch)) {
        (BatchState::Finished, Exit::Done) => style(format!("finished in {time}")).green(),
        (BatchState::Finished, _) => style(format!("finished in {time}")).red(),
        (BatchState::Parked, _) => style("is parked".into()).yellow(),
        (BatchState::Running, _) => style(format!("has been running for {time}")),
    };
    let left = super::time_left(batch).map(|left| format!("; {left}")).unwrap_or_default();
    let cost = super::batch_cost(batch).map(|cost| format!("; {cost}")).unwrap_or_default();
    format!("{} {state}: {}{cost}{left}", style(&batch.batch).bold(), super::counts(batch))
}
