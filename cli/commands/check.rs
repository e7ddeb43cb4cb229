//! `laneway check`.

use std::path::PathBuf;

use anyhow::Result;
use laneway_shared::text::count;
use serde_json::json;

use crate::batch_file::{self, Overrides};
use crate::global::Global;
use crate::out::{self, say};

#[derive(clap::Args)]
pub struct Args {
    /// The batch file, or - for standard input
    file: PathBuf,
    /// Also check this fleet file, and that it has the accounts, pools and secrets that the lanes name
    #[arg(long, value_name = "FILE")]
    fleet: Option<PathBuf>,
}

pub fn check(args: Args, global: &Global) -> Result<()> {
    let file = batch_file::read(&args.file, &Overrides::default())?;
    if let Some(fleet) = &args.fleet {
        file.check_against(&crate::fleet_file::read(fleet)?)?;
    }
    let (name, lanes) = (&file.settings.name, file.lanes.len());
    let edges: usize = file.lanes.iter().map(|lane| lane.needs.len()).sum();
    match global.json {
        true => out::json(&json!({ "name": name, "lanes": lanes, "edges": edges })),
        false => say!("{name} is valid: {}, {}", count(lanes, "lane"), count(edges, "edge")),
    }
    Ok(())
}
