//! `laneway demo` plays a night in a minute. The agents are shell scripts, and all else is real.

use std::fs::Permissions;
use std::io::IsTerminal;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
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
const BEATS: u32 = 54;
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
    /// Makes the repository, and puts the made-up agents first on the fleet's `PATH`. The fleet's
    /// home is the demo's folder, so no login and no git setting of the user's takes part.
    async fn set_the_stage(&mut self, beat: &str) -> Result<()> {
        let programs = self.folder.join("bin");
        std::fs::create_dir(&programs)?;

        for (name, script) in [
            ("made-up-agent", include_str!("agent.sh")),
            ("claude", include_str!("claude.sh")),
        ] {
            std::fs::write(programs.join(name), script)?;
            std::fs::set_permissions(programs.join(name), Permissions::from_mode(0o755))?;
        }

        let path = std::env::var_os("PATH").unwrap_or_default();
        let path = [programs].into_iter().chain(std::env::split_paths(&path));
        self.env = vec![
            ("PATH", std::env::join_paths(path)?),
            ("DEMO", self.folder.into()),
            ("HOME", self.folder.into()),
            ("CLAUDE_CONFIG_DIR", self.folder.into()),
            ("GIT_CONFIG_GLOBAL", self.folder.join("gitconfig").into()),
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
            ("CLAUDE_CODE_OAUTH_TOKEN", "made-up-token".into()),
            ("SECONDS_A_BEAT", beat.into()),
        ];

        let made = self
            .command("sh")
            .args(["-c", include_str!("shop.sh")])
            .current_dir(self.folder)
            .output()
            .await?;
        ensure!(
            made.status.success(),
            "the demo needs git, and cannot make its repository: {}",
            String::from_utf8_lossy(&made.stderr).trim()
        );
        Ok(())
    }

    pub async fn night(&mut self, night: &Night) -> Result<()> {
        let beat = format!("{:.3}", (night.length / BEATS).as_secs_f64());
        self.set_the_stage(&beat).await?;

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

        let batch = self.submit(client, include_str!("night.yaml")).await?;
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
