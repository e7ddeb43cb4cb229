//! `laneway report`.

use anyhow::Result;

use crate::client::{Access, Client};
use crate::global::Global;
use crate::show::report::{Style, print};

#[derive(clap::Args)]
pub struct Args {
    /// As in nightly@3, or nightly for its latest run
    batch: String,
    /// How to lay it out
    #[arg(long, default_value = "table", value_parser = ["table"])]
    format: String,
}

pub async fn report(args: Args, global: &Global) -> Result<()> {
    let mut client = Client::new(global, Access::Read)?;
    print(&mut client, &args.batch, Style { json: global.json, whole: true, output: true }).await.map(drop)
}
