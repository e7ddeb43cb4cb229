//! `laneway load` simulates workers, to try a coordinator with more machines than are at hand.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use laneway_model::credentials::Role;
use laneway_model::ids::check_id;
use laneway_model::labels::SIMULATED;
use laneway_model::text::count;
use laneway_model::units::parse_duration;
use laneway_worker::simulated::{self, Tally};
use serde_json::json;
use tokio::task::{JoinSet, LocalSet};

use crate::global::Global;
use crate::out::{self, note, say};
use crate::signals::Signals;

#[derive(clap::Args)]
pub struct Args {
    /// How many workers to simulate
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    workers: u32,
    /// The slots of each
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    slots: u32,
    /// How long each lane is held before it is said to have succeeded
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration)]
    lane_time: Duration,
    /// The start of the workers' names
    #[arg(long, value_name = "NAME", default_value = SIMULATED, value_parser = |name: &str| check_id(name).map(|()| name.to_owned()))]
    name: String,
}

pub async fn load(args: Args, global: &Global) -> Result<()> {
    let coordinators = global.target(&[Role::Worker, Role::Admin])?.coordinators;
    let mut signals = Signals::catch()?;
    crate::listen::allow_many_sockets();
    note!(
        "simulating {}: they run nothing, and take only lanes with `runs_on: {SIMULATED}`; Ctrl-C ends them",
        count(args.workers, "worker")
    );

    let tally = Rc::<Tally>::default();
    let local = LocalSet::new();
    let mut workers = JoinSet::new();
    for number in 1..=args.workers {
        let name = format!("{}-{number}", args.name);
        let coordinators = coordinators.clone();
        let tally = tally.clone();
        workers.spawn_local_on(
            async move {
                // The workers start a millisecond apart, since one thread cannot dial for all at
                // once in good time.
                tokio::time::sleep(Duration::from_millis(number.into())).await;
                simulated::work(name, coordinators, args.slots, args.lane_time, &tally).await
            },
            &local,
        );
    }

    let all = async {
        while let Some(ended) = workers.join_next().await {
            ended??;
        }
        anyhow::Ok(())
    };

    tokio::select! {
        ended = local.run_until(all) => ended?,
        _ = signals.next() => {}
    }

    let [finished, lost, handed_back] =
        [&tally.finished, &tally.lost, &tally.handed_back].map(|cell| cell.get());
    if global.json {
        out::json(
            &json!({ "simulated_workers": args.workers, "finished": finished, "leases_lost": lost, "handed_back": handed_back }),
        );
    } else {
        say!(
            "{} finished {}, lost {} and handed back {handed_back}",
            count(args.workers, "simulated worker"),
            count(finished, "lane"),
            count(lost, "lease")
        );
    }
    Ok(())
}
