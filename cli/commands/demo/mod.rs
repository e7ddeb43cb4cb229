//! `laneway demo` starts a small fleet of real processes in a temporary folder.

mod failover;
mod night;

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use laneway_model::credentials::{Role, secret_variables};
use laneway_proto::SubmitHeader;
use laneway_runtime::client::{Address, Coordinators, Trust};
use laneway_runtime::system::random_uid;
use laneway_runtime::token::Secret;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::{coordinators, submit};
use crate::batch_file::{self, OverrideFlags};
use crate::client::{Access, Client};
use crate::global::{Global, Target};
use crate::out::{note, say};
use crate::signals::Signals;

const WORKERS: [&str; 3] = ["w1", "w2", "w3"];

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    scenario: Option<Scenario>,
    #[command(flatten)]
    night: night::Night,
}

#[derive(clap::Subcommand)]
enum Scenario {
    /// Start a small fleet, kill its leader in mid-run, and see the same processes adopted
    Failover,
}

pub async fn demo(Args { scenario, night }: Args, global: &Global) -> Result<()> {
    let mut signals = Signals::catch()?;
    let folder = tempfile::Builder::new()
        .prefix("laneway-demo-")
        .tempdir()
        .context("cannot make a temporary folder")?;
    let mut demo_fleet = DemoFleet {
        folder: folder.path(),
        tokens: [random_uid(), random_uid()],
        env: Vec::new(),
        children: Vec::new(),
        json: global.json,
    };

    let stays = scenario.is_none() && night.stays(global.json);
    let play = async {
        match scenario {
            Some(Scenario::Failover) => {
                tokio::time::timeout(Duration::from_secs(60), demo_fleet.failover())
                    .await
                    .context("the demo's fleet got stuck")?
            }
            None => demo_fleet.night(&night).await,
        }
    };

    let outcome = tokio::select! {
        outcome = play => outcome,
        _ = signals.next() => Err(anyhow::anyhow!("interrupted")),
    };
    if stays && outcome.is_ok() {
        note!("The dashboard stays up until you press Ctrl-C.");
        signals.next().await;
    }

    demo_fleet.stop().await;
    outcome
}

struct DemoFleet<'a> {
    folder: &'a Path,
    /// The admin's token, and then the workers' token.
    tokens: [String; 2],
    /// Variables for every process of the fleet.
    env: Vec<(&'static str, OsString)>,
    /// The processes of the fleet. The two coordinators come first.
    children: Vec<Child>,
    json: bool,
}

impl DemoFleet<'_> {
    fn narrate(&self, line: &str) {
        if self.json {
            note!("{line}")
        } else {
            say!("{line}")
        }
    }

    /// A program that knows of no fleet, secret or repository of the user's.
    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let theirs = std::env::vars_os().map(|(name, _)| name).filter(|name| {
            let name = name.as_encoded_bytes();
            name.starts_with(b"LANEWAY_") || name.starts_with(b"GIT_")
        });

        for name in theirs.chain(secret_variables().map(Into::into)) {
            command.env_remove(name);
        }

        command.envs(self.env.iter().cloned());
        command
    }

    fn start(&mut self, args: &[&str]) -> Result<&mut Child> {
        let mut command = self.command(std::env::current_exe()?);
        command.envs(
            [Role::Admin, Role::Worker]
                .map(Role::variable)
                .into_iter()
                .zip(&self.tokens),
        );
        command
            .args(args)
            .arg("--state-dir")
            .arg(self.folder.join("state"));
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        Ok(self
            .children
            .push_mut(command.spawn().context("cannot start a process")?))
    }

    /// Starts a coordinator, and returns its address and the address of its dashboard.
    async fn start_coordinator(&mut self, flags: &[&str]) -> Result<(String, String)> {
        let child =
            self.start(&[&["coordinator", "--listen", "127.0.0.1:0", "--json"], flags].concat())?;
        let line = BufReader::new(child.stdout.take().context("it has an output")?)
            .lines()
            .next_line()
            .await?;
        let started: Value = serde_json::from_str(&line.context("a coordinator did not start")?)?;
        let Some(address) = started["address"].as_str() else {
            bail!(
                "a coordinator did not start: {}",
                started["error"]["message"]
            )
        };
        Ok((
            address.into(),
            started["dashboard"].as_str().unwrap_or("").into(),
        ))
    }

    fn start_workers(&mut self, names: &[&str], addresses: &[String]) -> Result<Client> {
        for name in names {
            self.start(&[
                "worker",
                "--name",
                name,
                "--slots",
                "2",
                "--min-free-memory",
                "0",
                "--coordinator",
                &addresses.join(","),
            ])?;
        }

        let parsed = addresses
            .iter()
            .filter_map(|address| Address::parse(address, &Trust::default()).ok())
            .collect();
        let coordinators = Coordinators::new(
            parsed,
            Trust::default(),
            Some(&Secret::new(&self.tokens[0])),
        );
        Ok(Client::to(
            Target {
                coordinators,
                embedded: None,
            },
            Access::Live,
            None,
        ))
    }

    async fn submit(&self, client: &mut Client, batch: &str) -> Result<String> {
        std::fs::write(self.folder.join("demo.yaml"), batch)?;
        let file = batch_file::read(&self.folder.join("demo.yaml"), &OverrideFlags::default())?;
        let header = SubmitHeader {
            settings: Some(file.settings),
            key: random_uid(),
            ..Default::default()
        };
        Ok(submit::send(client, header, file.lanes).await?.batch)
    }

    /// Kills the fleet, and waits for each worker's lock, which its watchdog holds until the lanes
    /// are dead.
    async fn stop(&mut self) {
        for child in &mut self.children {
            _ = child.kill().await;
        }

        let state = laneway_runtime::state_dir::StateDir::find(Some(&self.folder.join("state")));
        for lock in state.iter().flat_map(|state| {
            WORKERS.map(|name| laneway_worker::Home::lock_file(&state.worker(name)))
        }) {
            _ = std::fs::File::open(lock).map(|lock| lock.lock());
        }
    }
}

async fn leader(client: &mut Client) -> Result<String> {
    coordinators::list(client)
        .await?
        .into_iter()
        .next()
        .context("no coordinator leads")
}
