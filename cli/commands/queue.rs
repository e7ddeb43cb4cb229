//! `laneway queue` shows the merge queues: their changes, and the candidates under test.

use anyhow::Result;
use laneway_model::plain::plain;
use laneway_model::time::Wall;
use laneway_model::units::show_duration;
use laneway_model::words::queue::{candidate, headline, left_out};
use laneway_proto::{CandidateView, QueueView, QueuedChange, QueuesRequest};

use crate::client::{Access, Client};
use crate::global::Global;
use crate::out::{self, note, say};
use crate::show::{self, json};

#[derive(clap::Args)]
pub struct Args {
    /// Only the queues in which this batch has a change
    batch: Option<String>,
}

pub async fn queue(args: Args, global: &Global) -> Result<()> {
    let request = QueuesRequest {
        batch: args.batch.unwrap_or_default(),
    };
    let mut client = Client::new(global, Access::Read)?;
    let reply = client.call(async |mut ops| ops.list_queues(request.clone()).await);
    let reply = reply.await?;

    if global.json {
        out::json(&json::Each(&reply.queues, &json::queue));
    } else if reply.queues.is_empty() {
        note!("no change waits to be merged");
    } else {
        for (at, queue) in reply.queues.iter().enumerate() {
            if at > 0 {
                say!("");
            }

            print(queue, Wall(reply.now));
        }
    }

    Ok(())
}

fn print(queue: &QueueView, now: Wall) {
    say!("{}", plain(&headline(queue)));

    if !queue.candidates.is_empty() {
        let row = |it: &CandidateView| {
            [
                it.fence.to_string(),
                candidate(it),
                it.worker.clone(),
                show_duration(now - Wall(it.started_at)),
                if it.doing.is_empty() || it.state != "running" {
                    it.state.clone()
                } else {
                    it.doing.clone()
                },
            ]
        };

        say!("");
        let header = ["JOB", "CANDIDATE", "WORKER", "AGE", "NOW"];
        show::table(header, queue.candidates.iter().map(row));
    }

    let row = |change: &QueuedChange| {
        let reason = change.reason.as_ref();

        [
            laneway_model::if_set(change.place).map_or("-".into(), |it| it.to_string()),
            change.batch.clone(),
            change.lane.clone(),
            show_duration(now - Wall(change.since)),
            reason.map(|it| it.message.clone()).unwrap_or_default(),
        ]
    };

    say!("");
    let header = ["PLACE", "BATCH", "LANE", "WAITED", "WHY"];
    show::table(header, queue.changes.iter().map(row));

    if let Some(rest) = left_out(queue) {
        say!("{rest}");
    }
}
