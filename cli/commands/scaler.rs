//! `laneway scaler` scales a Kubernetes Deployment of workers to the lanes that could run.

use std::time::Duration;

use anyhow::Result;
use laneway_coordinator::scaler::{Deployment, Policy, Scaling};
use laneway_model::units::parse_duration;
use laneway_proto::DemandRequest;
use laneway_runtime::clock;

use super::workers;
use crate::client::{Access, Client};
use crate::failure;
use crate::global::Global;
use crate::signals::Signals;

const EVERY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// The Deployment of workers, each of which is named after its pod
    deployment: String,
    /// Its namespace [default: this pod's, or the kubeconfig's]
    #[arg(long, default_value = "", hide_default_value = true)]
    namespace: String,
    /// The slots of one worker
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    slots: u32,
    /// A label that those workers have; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE")]
    labels: Vec<String>,
    /// The fewest workers
    #[arg(long, value_name = "N", default_value = "0")]
    min: u32,
    /// The most workers
    #[arg(long, value_name = "N", default_value = "10")]
    max: u32,
    /// How long workers must have been too many before idle ones go
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = parse_duration)]
    down_after: Duration,
    /// Leave the number of workers to KEDA, and only mark the idle ones to go first
    #[arg(long)]
    only_mark: bool,
}

pub async fn scaler(args: Args, global: &Global) -> Result<()> {
    anyhow::ensure!(args.min <= args.max, "--min is above --max");
    let mut client = Client::new(global, Access::Live)?;
    let mut signals = Signals::catch()?;
    let deployment = Deployment::open(&args.namespace, &args.deployment).await?;
    let mut scaling = Scaling::new(Policy {
        slots: args.slots,
        min: args.min,
        max: args.max,
        down_after: args.down_after,
    });
    let request = DemandRequest {
        labels: args.labels,
    };
    let mut last_error = String::new();

    loop {
        let step = async {
            let demand = client
                .call(async |mut ops| ops.measure_demand(request.clone()).await)
                .await?;
            let (replicas, busy) = deployment
                .mark_idle(&workers::list(&mut client).await?)
                .await?;
            let wanted = scaling.decide(clock::boot(), demand, replicas, busy);
            if wanted != replicas && !args.only_mark {
                tracing::info!(
                    "scaling from {replicas} to {wanted}: {} running, {} more could start",
                    demand.running,
                    demand.startable
                );
                deployment.scale(wanted).await?;
            }
            anyhow::Ok(())
        };
        let (outcome, ()) = tokio::select! {
            both = async { tokio::join!(step, tokio::time::sleep(EVERY)) } => both,
            _ = signals.next() => return Ok(()),
        };

        let error = outcome
            .err()
            .map(|error| failure::message(&error))
            .unwrap_or_default();
        if std::mem::replace(&mut last_error, error) != last_error && !last_error.is_empty() {
            tracing::warn!("{last_error}; trying again");
        }
    }
}
