//! `laneway plan` rehearses a batch in virtual time.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use laneway_core::{Asker, Script, rehearse};
use laneway_proto::{FleetSpec, Stage, SubmitHeader, WorkerView};
use laneway_runtime::clock;
use laneway_runtime::system::user_name;

use super::submit;
use super::worker::ResourceFlags;
use crate::batch_file::{self, OverrideFlags};
use crate::client::{Access, Client};
use crate::global::Global;
use crate::{fleet_file, out, show};

#[derive(clap::Args)]
pub struct Args {
    /// The batch file, or - for standard input
    file: PathBuf,
    /// Rehearse against this fleet file alone [default: the live fleet, with its other batches and
    /// today's spending]
    #[arg(long, value_name = "FILE")]
    fleet: Option<PathBuf>,
    /// Rehearse on this many workers, each with the room given below [default: the fleet's own,
    /// else one]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    workers: Option<u32>,
    #[command(flatten)]
    resources: ResourceFlags,
    #[command(flatten)]
    overrides: OverrideFlags,
}

pub async fn plan(args: Args, global: &Global) -> Result<()> {
    let file = batch_file::read(&args.file, &args.overrides)?;
    anyhow::ensure!(
        !file.lanes.is_empty(),
        "the batch has only a `source`, whose issues are not known ahead; `laneway import` them, and plan that file"
    );
    let worker = |number| {
        let name = format!("worker-{number}");
        let capacity = Some(args.resources.capacity());
        let labels = args.resources.labels.clone();
        WorkerView {
            host: name.clone(),
            name,
            capacity,
            labels,
            offers: laneway_worker::agents::offers(),
            ..WorkerView::default()
        }
    };

    let workers = (1..=args.workers.unwrap_or(1)).map(worker).collect();
    let name = file.settings.name.clone();
    let rehearsal = match &args.fleet {
        Some(path) => {
            let fleet = Some(FleetSpec::clone(fleet_file::read(path)?.spec()));
            let plan = Arc::new(batch_file::plan(&file)?);
            let asker = Asker {
                name: user_name().into(),
                is_owner: false,
            };
            let now = clock::now();
            let script = Script {
                records: Vec::new(),
                fleet,
                workers,
                asker,
                settings: file.settings,
                plan,
                now,
            };
            rehearse(&script).map_err(anyhow::Error::msg)?
        }
        None => {
            let stage = Some(Stage {
                workers,
                prefer_live: args.workers.is_none() && !args.resources.is_given(),
            });
            let header = SubmitHeader {
                settings: Some(file.settings),
                stage,
                ..SubmitHeader::default()
            };
            let stream = submit::submit_stream(header, file.lanes);
            Client::new(global, Access::Read)?
                .call(async |mut ops| ops.rehearse(stream()).await)
                .await?
        }
    };

    if global.json {
        out::json(&show::plan::json(&name, &rehearsal));
    } else {
        show::plan::print(&name, &rehearsal);
    }
    Ok(())
}
