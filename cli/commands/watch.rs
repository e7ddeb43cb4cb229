//! `laneway watch` shows the live progress of one batch, or of all that run.

use std::collections::BTreeMap;

use anyhow::Result;
use laneway_proto::BatchState;

use crate::client::{Access, Client};
use crate::global::Global;
use crate::out::{self, note, say};
use crate::show::follow::{Follower, Update};
use crate::show::progress::Progress;
use crate::show::{json, report};

#[derive(clap::Args)]
pub struct Args {
    /// As in nightly@3, or nightly for its latest run [default: all that run, until none does]
    batch: Option<String>,
}

type Watched = BTreeMap<String, (Follower, Option<Update>)>;

pub async fn watch(args: Args, global: &Global) -> Result<()> {
    let mut client = Client::new(global, Access::Read)?;
    let mut progress = Progress::new(true);
    progress.name_batches = args.batch.is_none();
    let mut watched: Watched = args
        .batch
        .iter()
        .map(|name| (name.clone(), (Follower::new(name, false), None)))
        .collect();

    for round in 0.. {
        if args.batch.is_none() {
            let running = client
                .batches()
                .await?
                .into_iter()
                .filter(|batch| batch.state() == BatchState::Running);
            for name in running.map(|batch| batch.batch) {
                watched
                    .entry(name)
                    .or_insert_with_key(|name| (Follower::new(name, round > 0), None));
            }
        }

        if watched.is_empty() && round == 0 {
            note!("no batch is running");
        }
        if watched.is_empty() || out::is_closed() {
            break;
        }

        // Each request may be held for a second, so only the first waits for news.
        for (at, (follower, last)) in watched.values_mut().enumerate() {
            follower.at_once = at > 0;
            let update = follower.next(&mut client).await?;
            if global.json {
                print_json(&update, last.as_ref())
            } else {
                print(&update, &mut progress)
            }
            if !update.over {
                follower.pause_if_offline(&mut client, &progress).await?;
            }
            *last = Some(update);
        }

        watched.retain(|_, (_, last)| last.as_ref().is_none_or(|last| !last.over));
        if !global.json {
            progress.draw(watched.values().filter_map(|(_, last)| last.as_ref()));
        }
    }
    Ok(())
}

fn print(update: &Update, progress: &mut Progress) {
    progress.print_events(update);
    if update.over {
        progress.print_above(|| say!("{}", report::headline(&update.batch)));
    }
}

/// Prints one line for each change: the batch, with the lanes that have started or ended since the
/// last line.
fn print_json(update: &Update, last: Option<&Update>) {
    let unchanged = |last: &Update| {
        (&last.batch.counts, &last.batch.waiting) == (&update.batch.counts, &update.batch.waiting)
    };
    if update.over || !update.events.is_empty() || !last.is_some_and(unchanged) {
        let mut lanes: Vec<_> = update.events.iter().map(|event| &*event.lane).collect();
        lanes.dedup_by_key(|lane| &lane.id);
        let mut line = json::batch(&update.batch);
        line["changed"] = lanes.into_iter().map(json::lane).collect();
        say!("{line}");
    }
}
