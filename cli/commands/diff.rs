//! `laneway diff` prints what a lane has changed.

use std::io::IsTerminal;

use anyhow::Result;
use console::Style;
use laneway_model::words::diff::{self, LineKind};
use laneway_proto::DiffRequest;
use serde_json::json;
use tonic::Status;

use crate::client::{Access, Client};
use crate::global::Global;
use crate::out::{self, note, plain_output, say};

#[derive(clap::Args)]
pub struct Args {
    /// As in nightly@3, or nightly for its latest run
    batch: String,
    /// A lane that works in a repository. While it runs, the diff is a few seconds old
    lane: String,
}

pub async fn diff(Args { batch, lane }: Args, global: &Global) -> Result<()> {
    let request = DiffRequest {
        batch,
        lane: lane.clone(),
    };
    let found = Client::new(global, Access::Read)?
        .call(async |mut ops| ops.read_diff(request.clone()).await)
        .await?;
    let Some(patch) = &found.patch else {
        let lacks = format!(
            "`{lane}` in {} has no diff: it has changed nothing yet, or works in no repository",
            found.batch
        );
        return Err(Status::not_found(lacks).into());
    };
    let text = String::from_utf8_lossy(&patch.text);

    if global.json {
        out::json(&json!({
            "batch": found.batch,
            "lane": lane,
            "attempt": found.attempt,
            "running": found.is_live,
            "cut": patch.is_cut,
            "diff": text,
        }));
        return Ok(());
    }

    if std::io::stdout().is_terminal() {
        for (kind, line) in diff::lines(&plain_output(&text)) {
            say!("{}", style_of(kind).apply_to(line));
        }
    } else {
        out::write(&patch.text);
    }
    if let Some(remark) = diff::remark(&found) {
        note!("{remark}");
    }
    Ok(())
}

fn style_of(kind: LineKind) -> Style {
    match kind {
        LineKind::File => Style::new().bold(),
        LineKind::Hunk => Style::new().cyan(),
        LineKind::Added => Style::new().green(),
        LineKind::Removed => Style::new().red(),
        LineKind::Context => Style::new(),
    }
}
