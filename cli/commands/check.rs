//! `laneway check` reads a batch file or a fleet file, and runs nothing.

use std::path::PathBuf;

use anyhow::Result;
use laneway_model::text::count;
use serde_json::json;

use crate::batch_file::overlap::refuse_overlap;
use crate::batch_file::{self, OverrideFlags};
use crate::global::Global;
use crate::out::{self, say};

#[derive(clap::Args)]
pub struct Args {
    /// The batch file, or - for standard input
    #[arg(required_unless_present = "fleet")]
    file: Option<PathBuf>,
    /// Check this fleet file, and that it has the accounts, pools and secrets that the lanes name
    #[arg(long, value_name = "FILE")]
    fleet: Option<PathBuf>,
}

pub fn check(args: Args, global: &Global) -> Result<()> {
    let fleet = args
        .fleet
        .as_deref()
        .map(crate::fleet_file::read)
        .transpose()?;
    let Some(file) = &args.file else {
        let warnings = fleet.map(|fleet| fleet.warnings()).unwrap_or_default();
        out::warn(&warnings);
        if global.json {
            out::json(&json!({ "warnings": warnings }))
        } else {
            say!("the fleet file is valid")
        }
        return Ok(());
    };

    let file = batch_file::read(file, &OverrideFlags::default())?;
    if let Some(fleet) = &fleet {
        batch_file::check_against(&file, fleet, false)?;
    }

    refuse_overlap(&file.lanes, false)?;
    out::warn(&file.warnings());
    if let Err(overlap) = refuse_overlap(&file.lanes, true) {
        out::warn(&[format!("`run` will refuse it: {overlap}")]);
    }
    if let Some(lane) = file
        .lanes
        .iter()
        .find(|lane| lane.landing.base.is_some() && file.settings.repo.is_none())
    {
        out::warn(&[format!(
            "lane `{}` has a `base`, so the batch needs a `repo` before it can run",
            lane.id
        )]);
    }

    let name = &file.settings.name;
    let lanes = file.lanes.len();
    let edges: usize = file.lanes.iter().map(|lane| lane.dependencies.len()).sum();
    if global.json {
        out::json(&json!({ "name": name, "lanes": lanes, "edges": edges }));
    } else if file.settings.source.is_some() {
        say!("{name} is valid: a source, and {}", count(lanes, "lane"));
    } else {
        say!(
            "{name} is valid: {}, {}",
            count(lanes, "lane"),
            count(edges, "edge")
        );
    }
    Ok(())
}
