//! `laneway inbox` lists what needs a person, and `laneway dismiss` takes it off that list.

use anyhow::Result;
use console::style;
use laneway_model::inbox;
use laneway_model::limits::INBOX_ITEMS;
use laneway_model::reason::Code;
use laneway_model::text::count;
use laneway_model::time::Wall;
use laneway_model::units::show_duration;
use laneway_proto::{InboxItem, InboxRequest, ItemKind, Verb, Waiting};
use serde_json::{Value, json};

use crate::client::{Access, Client};
use crate::global::Global;
use crate::out::{self, note, plain, plain_output, say};
use crate::show;

#[derive(clap::Args)]
pub struct Args {
    /// Only this batch, as in nightly@3, or nightly for its latest run
    batch: Option<String>,
    /// The most items, from the oldest on
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=i64::from(INBOX_ITEMS)))]
    limit: u32,
}

#[derive(clap::Args)]
pub struct Dismissal {
    /// As in nightly@3, or nightly for its latest run
    #[arg(required_unless_present = "all")]
    batch: Option<String>,
    /// One lane [default: all that have failed or asked]
    lane: Option<String>,
    /// Those of every batch
    #[arg(long, conflicts_with = "batch")]
    all: bool,
}

pub async fn inbox(Args { batch, limit }: Args, global: &Global) -> Result<()> {
    let request = InboxRequest {
        limit,
        batch: batch.unwrap_or_default(),
    };
    let found = Client::new(global, Access::Read)?
        .call(async |mut ops| ops.list_inbox(request.clone()).await)
        .await?;

    if global.json {
        let items: Value = found.items.iter().map(show::json::inbox_item).collect();
        out::json(&json!({ "total": found.total, "items": items }));
        return Ok(());
    }

    for item in &found.items {
        print(item, Wall(found.now));
    }
    match (found.total, found.items.len() as u64) {
        (0, _) => say!("nothing needs a person"),
        (total, shown) if shown < total => say!(
            "these are the oldest {shown} of {}; --limit shows more",
            count(total, "item")
        ),
        (total, _) => say!("{} for a person", count(total, "item")),
    }
    Ok(())
}

fn print(item: &InboxItem, now: Wall) {
    let subject = format!("{}: {}", item.batch, plain(&inbox::subject(item)));
    let age = std::time::Duration::from_secs((now - Wall(item.since)).as_secs().max(1));
    say!("{}, {} ago", style(subject).bold(), show_duration(age));
    for line in plain_output(&item.cause).lines() {
        say!("  {line}");
    }

    let address = inbox::address(&item.batch, &item.lane);
    let step = |word: &str, command: &str| say!("    {word:<8} {}", plain(command));
    if item.kind() == ItemKind::Failed {
        step("log", &format!("laneway logs {address}"));
    }
    if !item.size.is_empty() {
        step("diff", &format!("laneway diff {address}  # {}", item.size));
    }
    if !item.link.is_empty() {
        step("link", &item.link);
    }
    for action in inbox::actions(item) {
        step(action.word(), &action.command(item));
    }
    say!("");
}

pub async fn dismiss(args: Dismissal, global: &Global) -> Result<()> {
    let (dismissed, left) = Client::write(global, async |client| {
        let batches = match &args.batch {
            Some(batch) => vec![batch.clone()],
            None => {
                let all = client.batches().await?.into_iter();
                let is_set_aside = |group: &Waiting| show::waits_for_any(group, &[Code::SetAside]);
                all.filter(|it| it.inbox > 0 && !it.waiting.iter().any(is_set_aside))
                    .map(|it| it.batch)
                    .collect()
            }
        };

        let mut dismissed = 0;
        for batch in &batches {
            dismissed += client
                .change(Verb::Dismiss, batch, args.lane.as_deref())
                .await?
                .lanes;
        }
        let rest = InboxRequest {
            limit: 0,
            batch: args.batch.clone().unwrap_or_default(),
        };
        let left = client
            .call(async |mut ops| ops.list_inbox(rest.clone()).await)
            .await?
            .total;
        Ok((dismissed, left))
    })
    .await?;

    if global.json {
        out::json(&json!({ "dismissed": dismissed, "left": left }));
        return Ok(());
    }
    say!("dismissed {}", count(dismissed, "item"));
    if left > 0 && args.lane.is_none() {
        note!(
            "`laneway inbox` still has {}, since what is held, parked or waiting cannot be dismissed",
            count(left, "item")
        );
    }
    Ok(())
}
