//! `laneway report` prints the whole report on a batch.

use anyhow::{Result, bail};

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
}

pub async fn report(args: Args, global: &Global) -> Result<()> {
    if global.json && args.format != Format::Table {
        bail!("--json is a format of its own; give it or --format, and not both");
    }
    print_whole(
        &mut Client::new(global, Access::Read)?,
        &args.batch,
        args.format,
        global.json,
    )
    .await
}
