//! `laneway logs` prints what a lane has printed.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use laneway_model::states::{Word, is_final};
use laneway_model::text::count;
use laneway_proto::{Ending, LogText};
use serde_json::json;
use tonic::Status;

use crate::client::{Access, Client};
use crate::global::Global;
use crate::out::{self, Decoder, note, say};
use crate::show::log::LogReader;

#[derive(clap::Args)]
pub struct Args {
    /// As in nightly@3, or nightly for its latest run
    batch: String,
    /// The lane's id
    lane: String,
    /// Go on printing until the lane ends, through any retries
    #[arg(short, long)]
    follow: bool,
    /// Which attempt [default: the latest]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    attempt: Option<u32>,
    /// A check of the merge queue that has had the lane's change, by its number [default: the
    /// latest]
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "0", conflicts_with = "attempt")]
    check: Option<u64>,
    /// For an agent: its stream as it is, and not an account of what it said and did
    #[arg(long)]
    raw: bool,
}

enum OutputFormat {
    /// The bytes as they are, for a pipe or a file.
    Raw,
    Terminal,
    JsonLines,
    Json(String),
}

pub async fn logs(args: Args, global: &Global) -> Result<()> {
    let mut client = Client::new(global, Access::Read)?;
    let mut reader = LogReader::new(&args.batch, &args.lane, args.attempt.unwrap_or(0));
    reader.raw = args.raw;
    reader.request.check = args.check;
    let mut format = if global.json && args.follow {
        OutputFormat::JsonLines
    } else if global.json {
        OutputFormat::Json(String::new())
    } else if std::io::stdout().is_terminal() {
        OutputFormat::Terminal
    } else {
        OutputFormat::Raw
    };

    let mut decoder = Decoder::default();
    while !out::is_closed() {
        let piece = reader.next(&mut client).await?;

        // Another check may be the latest by the next piece.
        if let Some((check, found)) = reader.request.check.as_mut().zip(piece.attempt.as_ref()) {
            *check = found.fence;
        }

        if !piece.data.is_empty() {
            match format {
                OutputFormat::Raw => out::write(&piece.data),
                OutputFormat::Terminal | OutputFormat::JsonLines | OutputFormat::Json(_) => {
                    emit(&mut format, &args.lane, &piece, &decoder.push(&piece.data))
                }
            }
            continue;
        }

        let ended = piece
            .attempt
            .as_ref()
            .is_some_and(|attempt| attempt.ending() != Ending::None);
        let next = reader.request.attempt + 1;
        if args.follow
            && args.attempt.is_none()
            && args.check.is_none()
            && (ended || piece.attempt.is_none())
            && reader.request.attempt > 0
            && piece.latest_attempt >= next
        {
            note!("[laneway: attempt {next}]");
            reader = LogReader::new(&piece.batch, &args.lane, next);
            reader.raw = args.raw;
        } else if args.follow
            && !is_final(piece.state())
            && !(ended && (args.attempt.is_some() || args.check.is_some()))
        {
            let offline = client.is_offline();
            if offline {
                client.disconnect();
            }
            tokio::time::sleep(Duration::from_millis(if offline { 500 } else { 100 })).await;
        } else {
            emit(&mut format, &args.lane, &piece, &decoder.finish());
            return finish(&args, &piece, reader.request.offset, format);
        }
    }
    Ok(())
}

fn object(lane: &str, piece: &LogText, text: &str) -> serde_json::Value {
    json!({ "batch": piece.batch, "lane": lane, "attempt": piece.attempt.as_ref().map(|attempt| attempt.number), "text": text })
}

fn emit(format: &mut OutputFormat, lane: &str, piece: &LogText, text: &str) {
    if text.is_empty() {
        return;
    }
    match format {
        OutputFormat::Raw | OutputFormat::Terminal => {
            out::write(out::plain_output(text).as_bytes())
        }
        OutputFormat::JsonLines => say!("{}", object(lane, piece, text)),
        OutputFormat::Json(all) => all.push_str(text),
    }
}

fn finish(args: &Args, last: &LogText, read: u64, format: OutputFormat) -> Result<()> {
    match (&last.attempt, args.attempt) {
        (None, _) if args.check.is_some() => {
            let which = args
                .check
                .filter(|fence| *fence > 0)
                .map(|fence| format!(" {fence}"));
            let lacks = format!(
                "lane `{}` has had no check{} in the merge queue",
                args.lane,
                which.unwrap_or_default()
            );
            return Err(Status::not_found(lacks).into());
        }
        (None, Some(number)) => {
            let has = count(last.latest_attempt, "attempt");
            return Err(Status::not_found(format!(
                "lane `{}` has no attempt {number}; it has had {has}",
                args.lane
            ))
            .into());
        }
        (None, None) => note!(
            "lane `{}` has not run; it is {}",
            args.lane,
            last.state().word()
        ),
        (Some(attempt), _) if attempt.log_bytes.is_some_and(|printed| printed > read) => {
            note!(
                "warning: the blob store lacks the end of this log; it may still be on `{}`, or the coordinators differ in --blobs",
                attempt.worker
            );
        }
        (Some(_), _) => {}
    }

    if let OutputFormat::Json(text) = format {
        out::json(&object(&args.lane, last, &text));
    }
    Ok(())
}
