//! `laneway pause` and `laneway resume` stop and resume the starting of lanes.

use anyhow::Result;
use laneway_model::text::count;
use laneway_proto::{BatchState, PauseRequest, Verb};
use laneway_runtime::system::random_uid;
use serde_json::json;

use crate::client::Client;
use crate::global::Global;
use crate::out::{self, note, plain, say};
use crate::show;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Args {
    /// As in nightly@3, or nightly for its latest run
    batch: Option<String>,
    /// Every batch of this owner, also those that come later
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    owner: Option<String>,
    /// The whole fleet, also batches that come later
    #[arg(long)]
    all: bool,
}

pub async fn pause(args: Args, resume: bool, global: &Global) -> Result<()> {
    Client::write(global, async |client| match &args.batch {
        Some(batch) => one_batch(client, batch, resume, global.json).await,
        None => many(client, args.owner.as_deref(), resume, global.json).await,
    })
    .await
}

async fn one_batch(client: &mut Client, batch: &str, resume: bool, json: bool) -> Result<()> {
    let changed = client
        .change(if resume { Verb::Resume } else { Verb::Pause }, batch, None)
        .await?;
    let batch = client.summary(&changed.batch).await?;
    let name = &changed.batch;
    if json {
        out::json(&show::json::batch(&batch));
    } else {
        match batch.state() {
            BatchState::Finished => say!("{name} has already finished"),
            BatchState::Parked if resume => say!("{name} is still parked"),
            BatchState::Running if resume => say!("{name} goes on: {}", show::counts(&batch)),
            BatchState::Parked | BatchState::Running => {
                say!("{name} is paused: {}", show::counts(&batch))
            }
        }
    }

    if resume {
        show::print_blockers(&batch);
    }
    Ok(())
}

async fn many(client: &mut Client, owner: Option<&str>, resume: bool, json: bool) -> Result<()> {
    let request = PauseRequest {
        owner: owner.unwrap_or("").into(),
        resume,
        key: random_uid(),
    };
    let lanes = client
        .call(async |mut ops| ops.pause(request.clone()).await)
        .await?
        .lanes;
    let whom = owner.map_or("the fleet".into(), |owner| {
        format!("the owner {}", plain(owner))
    });
    if json {
        out::json(&json!({ "owner": owner, "paused": !resume, "lanes": lanes }));
    } else if resume {
        say!(
            "{whom} is resumed: {} no longer parked",
            count(lanes, "lane")
        );
    } else {
        say!(
            "{whom} is paused: {} parked, and those that run may finish",
            count(lanes, "lane")
        );
    }
    if !resume {
        return Ok(());
    }

    for batch in client.batches().await? {
        let is_theirs = owner.is_none_or(|owner| {
            batch
                .settings
                .as_ref()
                .is_some_and(|settings| settings.owner == owner)
        });
        if is_theirs && batch.state() == BatchState::Parked {
            note!(
                "{0} is still parked; `laneway why {0}` says why",
                batch.batch
            );
        }
    }
    Ok(())
}
