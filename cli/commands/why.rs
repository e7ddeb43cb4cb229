//! `laneway why` says why lanes wait, or what became of one lane.

use std::time::Duration;

use anyhow::{Context, Result};
use laneway_model::states::{Counts, Word};
use laneway_model::text::count;
use laneway_model::units::show_duration;
use laneway_model::{if_set, placed};
use laneway_proto::{BatchView, Ending, LaneState, LaneView, LanesRequest, Tokens};

use crate::client::{Access, Client};
use crate::global::Global;
use crate::out::{self, plain, say};
use crate::show::report::{BRIEF, headline};
use crate::show::{self, json};

const STEPS: [&str; 7] = [
    "done_if",
    "workspace",
    "setup",
    "work",
    "verify",
    "land",
    "after",
];
const HELD_UP: [LaneState; 2] = [LaneState::Waiting, LaneState::Parked];

#[derive(clap::Args)]
pub struct Args {
    /// As in nightly@3, or nightly for its latest run
    batch: String,
    /// One lane, in any state [default: all that wait or are parked]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    lane: Option<String>,
}

pub async fn why(args: Args, global: &Global) -> Result<()> {
    let mut client = Client::new(global, Access::Read)?;
    let request = LanesRequest {
        batch: args.batch,
        ..Default::default()
    };
    if let Some(lane) = args.lane {
        let (batch, lanes) = client.lanes(LanesRequest { lane, ..request }).await?;
        let lane = lanes.first().context("the coordinator sent no lane")?;
        if global.json {
            out::json(&json::lane(lane))
        } else {
            explain(&batch, lane)
        }
        return Ok(());
    }

    let limit = if global.json { 0 } else { BRIEF };
    let (batch, lanes) = client
        .lanes(LanesRequest {
            states: HELD_UP.map(Into::into).into(),
            limit,
            ..request
        })
        .await?;
    if global.json {
        out::json(&json::Each(&lanes, &json::lane));
        return Ok(());
    }

    say!("{}", headline(&batch));
    let held_up = Counts::from_wire(&batch.counts).those(|state| HELD_UP.contains(&state)) as usize;
    if held_up > lanes.len() {
        for line in show::waiting_lines(&batch) {
            say!("  {line}");
        }
    }

    let running = LanesRequest {
        batch: batch.batch.clone(),
        states: vec![LaneState::Running.into()],
        limit: 1000,
        ..Default::default()
    };

    let mut queued = client.lanes(running).await?.1;
    queued.retain(|lane| lane.is_queued);
    for lane in queued.iter().take(BRIEF as usize) {
        say!(
            "  {} has started, and {}",
            lane.id,
            plain(show::lane_note(lane))
        );
    }

    say!(
        "{}",
        if lanes.is_empty() && queued.is_empty() {
            "no lane waits"
        } else {
            ""
        }
    );
    let row = |lane: &LaneView| {
        let reason = lane.reason.clone().unwrap_or_default();
        [lane.id.clone(), reason.code, reason.message]
    };
    show::table(["LANE", "REASON", "WHY"], lanes.iter().map(row));
    if held_up > lanes.len() {
        say!(
            "and {}; `laneway why {} LANE` tells of any one",
            count(held_up - lanes.len(), "more lane"),
            batch.batch
        );
    }
    Ok(())
}

fn explain(batch: &BatchView, lane: &LaneView) {
    let code = lane
        .reason
        .as_ref()
        .map(|reason| format!(" ({})", reason.code))
        .unwrap_or_default();
    let note = if_set(show::lane_note(lane)).map(|note| format!(": {}", plain(note)));
    say!(
        "{} {} {}{code}{}",
        batch.batch,
        lane.id,
        lane.state().word(),
        note.unwrap_or_default()
    );
    for attempt in &lane.attempts {
        let time = show_duration(show::attempt_time(attempt, batch.now));
        let how = if attempt.ending() == Ending::None {
            "running for".into()
        } else {
            format!("{} after", attempt.ending().word())
        };

        let account = show::with_account(attempt) + &show::role_note(attempt);
        let cost = show::cost(attempt.cost)
            .map(|cost| format!(", for {cost}"))
            .unwrap_or_default();
        let detail = show::attempt_note(attempt);
        say!(
            "  attempt {} on {}{account}, {how} {time}{cost}{detail}",
            attempt.number,
            attempt.worker
        );
        if attempt.placed() != laneway_proto::Placed::LocalAsAsked {
            let used = show::sandbox_use(attempt.cost)
                .map(|used| format!(" ({used})"))
                .unwrap_or_default();
            say!(
                "    {}{used}, since {}",
                placed::place(attempt.placed()),
                placed::reason(attempt.placed())
            );
        }

        let mut phases: Vec<_> = attempt.phases.iter().collect();
        phases.sort_by_key(|(phase, _)| {
            STEPS
                .iter()
                .position(|step| step == phase)
                .unwrap_or(STEPS.len())
        });
        let phase = |(phase, time): &(&String, &u64)| {
            format!(
                "{} {}",
                plain(phase),
                show_duration(Duration::from_micros(**time))
            )
        };
        if !phases.is_empty() {
            say!(
                "    {}",
                phases.iter().map(phase).collect::<Vec<_>>().join(", ")
            );
        }
        if let Some(Tokens {
            input,
            output,
            cache_read,
            cache_write,
        }) = attempt.tokens.as_deref()
        {
            say!(
                "    tokens: {input} in, {output} out, {cache_read} read from the cache, {cache_write} written to it"
            );
        }
    }

    if let Some(landed) = show::landed(lane) {
        say!(
            "  {} {}",
            plain(&laneway_model::repo::show_landed(landed)),
            plain(show::link(landed))
        );
    }
    if let Some(saved) = show::saved(lane) {
        say!("  its unlanded work is {}", plain(&saved));
    }
    for message in &lane.pending_messages {
        say!("  it was told, and has yet to act on: {}", plain(message));
    }
    if !lane.output.is_empty() {
        say!("  output: {}", plain(&lane.output));
    }
}
