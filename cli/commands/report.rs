//! `laneway report` prints the whole report on a batch.

use anyhow::{Result, bail};

use laneway_model::time::{Wall, micros};
use laneway_spec::batch_file::Deadline;

use crate::client::{Access, Client};
use crate::global::Global;
use crate::show::report::{Format, print_whole};

#[derive(clap::Args)]
pub struct Args {
    /// As in nightly@3, or nightly for its latest run
    batch: String,
    /// How to lay it out
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// Only the lanes that have ended since then or still wait, and what was spent since: 12h, 22:00
    /// or 2026-12-25T22:00:00Z
    #[arg(long, value_name = "WHEN", value_parser = parse_since)]
    since: Option<Wall>,
}

pub async fn report(args: Args, global: &Global) -> Result<()> {
    if global.json && args.format != Format::Table {
        bail!("--json is a format of its own; give it or --format, and not both");
    }
    print_whole(
        &mut Client::new(global, Access::Read)?,
        (&args.batch, args.since),
        args.format,
        global.json,
    )
    .await
}

/// A time of day means the last time that this machine's clock showed it.
pub fn parse_since(text: &str) -> Result<Wall, String> {
    let now = laneway_runtime::clock::wall();
    let ago = |length| Wall(now.0.saturating_sub_unsigned(micros(length)).max(0));
    let is_a_time_of_day = text.contains(':') && !text.contains('-');

    match Deadline::parse(text) {
        Ok(Deadline::In(length)) => Ok(ago(length)),
        Ok(Deadline::At(next)) if is_a_time_of_day => {
            let next = next
                .timestamp()
                .to_zoned_datetime(jiff::tz::TimeZone::system());
            next.yesterday()
                .map(|last| Wall(last.timestamp().as_microsecond()))
                .map_err(|error| error.to_string())
        }
        Ok(Deadline::At(at)) => Ok(at),
        Err(cause) => Err(cause),
    }
}
