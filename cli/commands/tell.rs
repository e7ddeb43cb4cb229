//! `laneway tell` gives a lane a message.

use anyhow::{Context, Result};
use laneway_model::lane::Role;
use laneway_proto::{LaneState, Verb};
use serde_json::json;

use crate::client::Client;
use crate::global::Global;
use crate::out::{self, plain, say};
use crate::show;

#[derive(clap::Args)]
pub struct Args {
    /// As in nightly@3, or nightly for its latest run
    batch: String,
    /// A running agent is interrupted for it. A lane that has asked, has failed or has unmerged work runs
    /// again. Any other gets it when it starts
    lane: String,
    /// The message, or - to read it from standard input. A command finds it in LANEWAY_MESSAGE
    #[arg(allow_hyphen_values = true)]
    text: String,
}

pub async fn tell(Args { batch, lane, text }: Args, global: &Global) -> Result<()> {
    let text = match &*text {
        "-" => std::io::read_to_string(std::io::stdin()).context("cannot read the message")?,
        _ => text,
    };
    let (before, batch) = Client::write(global, async |client| {
        let (view, before) = client.lane(&batch, &lane).await?;
        client
            .change_with(Verb::Tell, &view.batch, Some(&lane), Some(&text))
            .await?;
        Ok((before, client.summary(&view.batch).await?))
    })
    .await?;

    let is_in_review = before
        .attempts
        .last()
        .is_some_and(|last| Role::of(last).is_a_reviewer());
    let is_running = before.state() == LaneState::Running && !is_in_review;
    if global.json {
        out::json(&json!({ "batch": batch.batch, "lane": lane, "running": is_running }));
    } else if is_running {
        say!(
            "the agent of `{}` in {} gets it now, and keeps its work",
            plain(&lane),
            batch.batch
        );
    } else {
        say!(
            "`{}` in {} gets it in its next attempt",
            plain(&lane),
            batch.batch
        );
    }

    show::print_blockers(&batch);
    Ok(())
}
