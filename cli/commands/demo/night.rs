//! `laneway demo` plays a night in a minute. The agents are a shell script, and all else is real.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Context, Result};
use laneway_model::states::Counts;
use laneway_model::units::parse_duration;
use laneway_proto::LaneState;

use super::{DemoFleet, WORKERS, leader};
use crate::out::note;
use crate::show::follow::Follower;
use crate::show::progress::Progress;
use crate::show::report;

/// The longest chain of `night.yaml`, with its waits, is about this many beats of the made-up
/// agent.
const BEATS: u32 = 46;
/// The leader is killed once this many lanes have succeeded.
const KILL_AFTER: u32 = 7;

#[derive(clap::Args)]
pub struct Night {
    /// Where the dashboard is served
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    http: String,
    /// About how long the night takes
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    length: Duration,
    /// Keep the dashboard up afterwards, as it does on a terminal
    #[arg(long)]
    stay: bool,
}

impl Night {
    pub fn stays(&self, json: bool) -> bool {
        self.stay || (!json && std::io::stdin().is_terminal() && std::io::stdout().is_terminal())
    }
}

impl DemoFleet<'_> {
    pub async fn night(&mut self, night: &Night) -> Result<()> {
        std::fs::write(self.folder.join("agent.sh"), include_str!("agent.sh"))?;
        let fleet = self.folder.join("fleet.yaml");
        std::fs::write(&fleet, include_str!("fleet.yaml"))?;
        let fleet = fleet
            .to_str()
            .context("the temporary folder's name is not text")?;
        let first = self.start_coordinator(&["--fleet", fleet]).await?.0;
        let client = &mut self.start_workers(&[], std::slice::from_ref(&first))?;
        leader(client).await?;

        // The standby serves the dashboard, so that its link outlasts the leader.
        let (second, dashboard) = self.start_coordinator(&["--http", &night.http]).await?;
        let client = &mut self.start_workers(&WORKERS, &[first, second])?;
        let link = format!("{dashboard}/#token={}", self.tokens[0]);
        note!(
            "A night in a minute. The agents, their accounts and the dollars are made up; no model is called."
        );
        note!("Two coordinators and three workers run for real. Watch them here:\n");
        note!("  {link}\n");

        let beat = format!("{:.3}", (night.length / BEATS).as_secs_f64());
        let batch = self
            .submit(client, &include_str!("night.yaml").replace("$BEAT", &beat))
            .await?;
        let mut follower = Follower::new(&batch, true);
        let mut progress = Progress::new(false);
        let mut is_dead = false;

        loop {
            let update = follower.next(client).await?;
            progress.print_events(&update);
            if update.over {
                break;
            }
            if !is_dead
                && Counts::from_wire(&update.batch.counts)[LaneState::Succeeded] >= KILL_AFTER
            {
                self.children[0].kill().await?;
                is_dead = true;
                progress.print_above(|| {
                    note!("kill -9: the leader is dead. The standby adopts its lanes.")
                });
            }
            progress.draw([&update]);
        }

        drop(progress);
        note!("\nIt is morning.\n");
        report::print(
            client,
            &batch,
            report::Style {
                json: self.json,
                output: false,
                advice: false,
            },
        )
        .await?;
        if night.stays(self.json) {
            note!("\n  {link}\n");
        }
        Ok(())
    }
}
