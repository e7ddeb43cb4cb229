//! `laneway demo`: real processes of this binary, in a temporary folder.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use laneway_proto::{LaneState, LaneView, LanesRequest, SubmitHeader};
use laneway_shared::client::{Address, Coordinators, Trust};
use laneway_shared::ids::random_uid;
use laneway_shared::token::{Role, Secret, secret_variables};
use laneway_shared::units::show_duration;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::{coordinators, submit, workers};
use crate::batch_file::{self, Overrides};
use crate::client::{Access, Client};
use crate::global::{Global, Target};
use crate::out::{self, note, say};
use crate::show;
use crate::signals::Signals;

/// Each lane notes its process id ten times a second, until it is told to finish.
const BATCH: &str = "
name: demo
lanes:
  task:
    matrix: { n: [1, 2, 3, 4] }
    dir: .
    timeout: 1m
    run: until [ -e finish ]; do echo $$ >> $LANEWAY_LANE.pids; sleep 0.1; done
";
const LANES: [&str; 4] = ["task-1", "task-2", "task-3", "task-4"];

#[derive(clap::Subcommand)]
pub enum Demo {
    /// Start a small fleet, kill its leader in mid-run, and see the same processes adopted
    Failover,
}

pub async fn demo(Demo::Failover: Demo, global: &Global) -> Result<()> {
    let mut signals = Signals::catch()?;
    let folder =
        tempfile::Builder::new().prefix("laneway-demo-").tempdir().context("cannot make a temporary folder")?;
    let mut stage =
        Stage { folder: folder.path(), tokens: [random_uid(), random_uid()], children: Vec::new(), json: global.json };
    let outcome = tokio::select! {
        outcome = tokio::time::timeout(Duration::from_secs(60), stage.failover()) => outcome.context("the demo's fleet got stuck").flatten(),
        _ = signals.next() => Err(anyhow::anyhow!("interrupted")),
    };
    stage.clear().await;
    outcome
}

struct Stage<'a> {
    folder: &'a Path,
    /// The admin's and the workers'.
    tokens: [String; 2],
    children: Vec<Child>,
    json: bool,
}

impl Stage<'_> {
    async fn failover(&mut self) -> Result<()> {
        let addresses = [self.start_coordinator().await?, self.start_coordinator().await?];
        for name in ["w1", "w2"] {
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
        let parsed = addresses.iter().filter_map(|address| Address::parse(address, &Trust::default()).ok()).collect();
        let coordinators = Coordinators::new(parsed, Trust::default(), Some(&Secret::new(&self.tokens[0])));
        let client = &mut Client::to(Target { coordinators, embedded: None }, Access::Live, None);
        let first = leader(client).await?;
        self.tell(&format!("1. Started two coordinators and two workers. {first} leads."));

        std::fs::write(self.folder.join("demo.yaml"), BATCH)?;
        let file = batch_file::read(&self.folder.join("demo.yaml"), &Overrides::default())?;
        let header = SubmitHeader { settings: Some(file.settings), key: random_uid(), ..Default::default() };
        submit::send(client, header, file.lanes).await?;
        let before = self.next_process_ids().await;
        self.tell(&format!("2. Four lanes are running, as processes {}.", before.join(", ")));

        let victim = &mut self.children[usize::from(first == addresses[1])];
        let (pid, killed_at) = (victim.id().unwrap_or(0), Instant::now());
        victim.kill().await?;
        self.tell(&format!("3. kill -9 {pid}: the leader is dead."));
        while workers::list(client).await?.iter().filter(|worker| worker.state == "ready").count() < 2 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let (took, second) = (killed_at.elapsed(), leader(client).await?);
        self.tell(&format!(
            "4. After {}, {second} leads and has adopted the lanes of both workers.",
            show_duration(took)
        ));

        let after = self.next_process_ids().await;
        std::fs::write(self.folder.join("finish"), "")?;
        let lanes = finished(client).await?;
        self.tell("5. The lanes have finished.\n");
        self.conclude(
            &lanes,
            &before,
            &after,
            json!({ "killed": first, "leader": second, "failover_ms": took.as_millis() as u64 }),
        )
    }

    fn conclude(&self, lanes: &[LaneView], before: &[String], after: &[String], mut facts: Value) -> Result<()> {
        let all = || lanes.iter().zip(before.iter().zip(after));
        let adopted = all()
            .filter(|(lane, (a, b))| a == b && lane.state() == LaneState::Succeeded && lane.attempts.len() == 1)
            .count();
        let word = |lane: &LaneView| laneway_shared::states::Word::word(lane.state());
        if self.json {
            let number = |pid: &str| pid.parse::<u32>().ok();
            let lane = |(lane, (a, b)): (&LaneView, (&String, &String))| json!({ "id": lane.id, "pid_before": number(a), "pid_after": number(b), "attempts": lane.attempts.len(), "state": word(lane) });
            (facts["adopted"], facts["lanes"]) = (adopted.into(), all().map(lane).collect());
            out::json(&facts);
        } else {
            let rows = all().map(|(lane, (a, b))| {
                [lane.id.clone(), a.clone(), b.clone(), lane.attempts.len().to_string(), word(lane).into()]
            });
            show::table(["LANE", "PROCESS BEFORE", "PROCESS AFTER", "ATTEMPTS", "STATE"], rows);
            say!("\n{adopted} of {} lanes went on in the same process. The demo used the embedded store;", lanes.len());
            say!("across machines, etcd takes its place and a failover takes about 3 s.");
        }
        ensure!(adopted == LANES.len(), "only {adopted} lanes were adopted");
        Ok(())
    }

    fn tell(&self, line: &str) {
        if self.json { note!("{line}") } else { say!("{line}") }
    }

    fn start(&mut self, args: &[&str]) -> Result<&mut Child> {
        let mut command = Command::new(std::env::current_exe()?);
        let ours =
            std::env::vars_os().map(|(name, _)| name).filter(|name| name.as_encoded_bytes().starts_with(b"LANEWAY_"));
        ours.chain(secret_variables().map(Into::into)).for_each(|name| _ = command.env_remove(name));
        command.envs([Role::Admin, Role::Worker].map(Role::variable).into_iter().zip(&self.tokens));
        command.args(args).arg("--state-dir").arg(self.folder.join("state"));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        Ok(self.children.push_mut(command.spawn().context("cannot start a process")?))
    }

    async fn start_coordinator(&mut self) -> Result<String> {
        let child = self.start(&["coordinator", "--listen", "127.0.0.1:0", "--json"])?;
        let line = BufReader::new(child.stdout.take().context("it has an output")?).lines().next_line().await?;
        let said: Value = serde_json::from_str(&line.context("a coordinator did not start")?)?;
        let Some(address) = said["address"].as_str() else {
            bail!("a coordinator did not start: {}", said["error"]["message"])
        };
        Ok(address.into())
    }

    /// What each lane writes next, so it is what runs now.
    async fn next_process_ids(&self) -> Vec<String> {
        let mut ids = Vec::new();
        for lane in LANES {
            let read = || std::fs::read_to_string(self.folder.join(format!("{lane}.pids"))).unwrap_or_default();
            let known = read().len();
            while read().len() == known {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            ids.extend(read().lines().last().map(String::from));
        }
        ids
    }

    /// A worker's watchdog kills the lanes, and holds the worker's lock until it has.
    async fn clear(&mut self) {
        for child in &mut self.children {
            _ = child.kill().await;
        }
        let state = laneway_shared::state_dir::StateDir::find(Some(&self.folder.join("state")));
        for lock in
            state.iter().flat_map(|state| ["w1", "w2"].map(|name| laneway_worker::Home::lock_file(&state.worker(name))))
        {
            _ = std::fs::File::open(lock).map(|lock| lock.lock());
        }
    }
}

async fn leader(client: &mut Client) -> Result<String> {
    coordinators::list(client).await?.into_iter().next().context("no coordinator leads")
}

async fn finished(client: &mut Client) -> Result<Vec<LaneView>> {
    loop {
        let (batch, lanes) = client.lanes(LanesRequest { batch: "demo".into(), ..Default::default() }).await?;
        if batch.finished_at > 0 {
            return Ok(lanes);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
