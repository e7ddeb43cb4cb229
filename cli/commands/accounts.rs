//! `laneway accounts` lists the accounts, with their usage windows and holds.

use anyhow::Result;

use crate::client::{Access, Client};
use crate::global::Global;
use crate::out::{self, note};
use crate::show::{fleet, json};

pub async fn accounts(global: &Global) -> Result<()> {
    let view = Client::new(global, Access::Read)?.survey().await?;
    if global.json {
        out::json(&json::accounts(&view));
    } else if view.accounts.is_empty() {
        note!("there are no accounts; `laneway apply` a fleet file that has some");
    } else {
        fleet::accounts(&view);
    }
    Ok(())
}
