//! `laneway holds` lists, sets and clears the holds on accounts.

use std::time::Duration;

use anyhow::Result;
use laneway_model::time::{Wall, micros};
use laneway_proto::{HoldRequest, HoldView, Holds};
use laneway_runtime::system::random_uid;
use laneway_spec::batch_file::parse_nonzero_duration;

use crate::client::{Access, Client};
use crate::global::Global;
use crate::out::{self, note, say};
use crate::show::{self, hold_end, json};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the accounts that are held or out of use (the default)
    List,
    /// Start no lane on an account for a time. A longer hold stays as it is
    Set {
        /// The name of an account or a group
        account: String,
        /// How long, such as 2h
        #[arg(long = "for", value_name = "DURATION", value_parser = parse_nonzero_duration)]
        length: Duration,
    },
    /// Put an account back in use, with its whole concurrency
    Clear {
        /// The name of an account or a group [default: every account]
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        account: Option<String>,
        /// Also forget its usage windows, and the lane share learned from them
        #[arg(long)]
        windows: bool,
    },
}

pub async fn holds(args: Args, global: &Global) -> Result<()> {
    let action = args.action.unwrap_or(Action::List);
    let send = async |account: &str, for_us, windows| {
        let request = HoldRequest {
            account: account.into(),
            for_us,
            windows,
            key: random_uid(),
        };
        Client::write(global, async |client| {
            client
                .call(async |mut ops| ops.hold(request.clone()).await)
                .await
        })
        .await
    };
    let Holds { holds, now } = match &action {
        Action::List => Client::new(global, Access::Read)?
            .survey()
            .await
            .map(|view| Holds {
                holds: view.holds,
                now: view.now,
            })?,
        Action::Set { account, length } => send(account, Some(micros(*length)), false).await?,
        Action::Clear { account, windows } => {
            send(account.as_deref().unwrap_or(""), None, *windows).await?
        }
    };

    let row = |hold: &HoldView| {
        [
            hold.account.clone(),
            hold_end(hold, now),
            hold.source.clone(),
        ]
    };
    if global.json {
        out::json(&json::Each(&holds, &json::hold));
        return Ok(());
    }

    match action {
        Action::List if holds.is_empty() => note!("no account is held"),
        Action::List => show::table(["ACCOUNT", "UNTIL", "SOURCE"], holds.iter().map(row)),
        Action::Clear { .. } if holds.is_empty() => say!("there was no hold to clear"),
        Action::Clear { .. } => {
            for hold in &holds {
                say!("cleared the hold on {} ({})", hold.account, hold.source);
            }
        }
        Action::Set { length, .. } => {
            for hold in &holds {
                say!("{} is held until {}", hold.account, hold_end(hold, now));
            }
            if holds
                .iter()
                .any(|hold| Wall(hold.until) > Wall(now) + length)
            {
                note!("that hold was longer already; only `laneway holds clear` shortens one");
            }
        }
    }
    Ok(())
}
