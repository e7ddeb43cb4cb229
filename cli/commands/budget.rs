//! `laneway budget` shows what is spent and reserved under each cap.

use anyhow::Result;

use crate::client::{Access, Client};
use crate::global::Global;
use crate::out;
use crate::show::{fleet, json};

pub async fn budget(global: &Global) -> Result<()> {
    let view = Client::new(global, Access::Read)?.survey().await?;
    if global.json {
        out::json(&json::Each(&view.budgets, &json::budget));
    } else {
        fleet::budgets(&view);
    }
    Ok(())
}
