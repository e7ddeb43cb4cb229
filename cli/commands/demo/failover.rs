//! `laneway demo failover` shows that the same processes run before and after a leader is killed.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use laneway_model::units::show_duration;
use laneway_proto::{LaneState, LaneView, LanesRequest};
use serde_json::{Value, json};

use super::{DemoFleet, leader};
use crate::client::Client;
use crate::commands::workers;
use crate::out::{self, say};
use crate::show;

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

impl DemoFleet<'_> {
    pub async fn failover(&mut self) -> Result<()> {
        let addresses = [
            self.start_coordinator(&[]).await?.0,
            self.start_coordinator(&[]).await?.0,
        ];
        let client = &mut self.start_workers(&["w1", "w2"], &addresses)?;
        let first = leader(client).await?;
        self.narrate(&format!(
            "1. Started two coordinators and two workers. {first} leads."
        ));

        self.submit(client, BATCH).await?;
        let before = self.next_process_ids().await;
        self.narrate(&format!(
            "2. Four lanes are running, as processes {}.",
            before.join(", ")
        ));

        let victim = &mut self.children[usize::from(first == addresses[1])];
        let pid = victim.id().unwrap_or(0);
        let killed_at = Instant::now();
        victim.kill().await?;
        self.narrate(&format!("3. kill -9 {pid}: the leader is dead."));
        while workers::list(client)
            .await?
            .iter()
            .filter(|worker| worker.state == "ready")
            .count()
            < 2
        {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let took = killed_at.elapsed();
        let second = leader(client).await?;
        self.narrate(&format!(
            "4. After {}, {second} leads and has adopted the lanes of both workers.",
            show_duration(took)
        ));

        let after = self.next_process_ids().await;
        std::fs::write(self.folder.join("finish"), "")?;
        let lanes = finished(client).await?;
        self.narrate("5. The lanes have finished.\n");
        self.print_outcome(
            &lanes,
            &before,
            &after,
            json!({ "killed": first, "leader": second, "failover_ms": took.as_millis() as u64 }),
        )
    }

    fn print_outcome(
        &self,
        lanes: &[LaneView],
        before: &[String],
        after: &[String],
        mut facts: Value,
    ) -> Result<()> {
        let all = || lanes.iter().zip(before.iter().zip(after));
        let adopted = all()
            .filter(|(lane, (a, b))| {
                a == b && lane.state() == LaneState::Succeeded && lane.attempts.len() == 1
            })
            .count();
        let word = |lane: &LaneView| laneway_model::states::Word::word(lane.state());

        if self.json {
            let number = |pid: &str| pid.parse::<u32>().ok();
            let lane = |(lane, (before, after)): (&LaneView, (&String, &String))| {
                json!({
                    "id": lane.id,
                    "pid_before": number(before),
                    "pid_after": number(after),
                    "attempts": lane.attempts.len(),
                    "state": word(lane),
                })
            };
            facts["adopted"] = adopted.into();
            facts["lanes"] = all().map(lane).collect();
            out::json(&facts);
        } else {
            let rows = all().map(|(lane, (a, b))| {
                [
                    lane.id.clone(),
                    a.clone(),
                    b.clone(),
                    lane.attempts.len().to_string(),
                    word(lane).into(),
                ]
            });
            show::table(
                [
                    "LANE",
                    "PROCESS BEFORE",
                    "PROCESS AFTER",
                    "ATTEMPTS",
                    "STATE",
                ],
                rows,
            );
            say!(
                "\n{adopted} of {} lanes went on in the same process. The demo used the embedded store;",
                lanes.len()
            );
            say!("across machines, etcd takes its place and a failover takes about 3 s.");
        }

        ensure!(adopted == LANES.len(), "only {adopted} lanes were adopted");
        Ok(())
    }

    /// Waits for each lane to write its process id again, so the ids are of processes that run now.
    async fn next_process_ids(&self) -> Vec<String> {
        let mut ids = Vec::new();
        for lane in LANES {
            let read = || {
                std::fs::read_to_string(self.folder.join(format!("{lane}.pids")))
                    .unwrap_or_default()
            };
            let known = read().len();
            while read().len() == known {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            ids.extend(read().lines().last().map(String::from));
        }
        ids
    }
}

async fn finished(client: &mut Client) -> Result<Vec<LaneView>> {
    loop {
        let (batch, lanes) = client
            .lanes(LanesRequest {
                batch: "demo".into(),
                ..Default::default()
            })
            .await?;
        if batch.finished_at > 0 {
            return Ok(lanes);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
