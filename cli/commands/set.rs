//! `laneway set` changes a batch's limits while it runs.

use anyhow::{Context, Result, anyhow};
use laneway_model::money::Usd;
use laneway_model::settings::MAINTENANCE;
use laneway_model::text::{count, did_you_mean};
use laneway_model::time::micros;
use laneway_model::units::parse_minutes;
use laneway_proto::{BatchSettings, Breaker, ChangeRequest, Verb};
use laneway_runtime::system::random_uid;
use laneway_spec::batch_file::{Deadline, parse_nonzero_duration, parse_share, parse_switch};

use crate::client::Client;
use crate::global::Global;
use crate::out::{self, plain, say};
use crate::show;

const FIELDS: [&str; 15] = [
    "cost.max",
    "parallel",
    "budget.usd",
    "budget.day_usd",
    "hours",
    "budget.sandbox_usd",
    "budget.sandbox_minutes",
    "remote.max",
    "deadline",
    "remote.provider",
    "breaker",
    "breaker.errors",
    "breaker.within",
    "maintenance.share",
    "maintenance.when_idle",
];

#[derive(clap::Args)]
pub struct Args {
    /// As in nightly@3, or nightly for its latest run
    batch: String,
    /// parallel=8, budget.usd=60, budget.day_usd=20, hours=22:00-07:00,
    /// budget.sandbox_usd=5, budget.sandbox_minutes=600, remote.max=20
    /// or deadline=2h, each also with `none`; remote.provider=NAME, breaker=off or on,
    /// breaker.errors=5, breaker.within=1h, maintenance.share=0.5, maintenance.when_idle=true;
    /// cost.max=8 for the lanes that their own cap has parked
    #[arg(required = true, value_name = "SETTING=VALUE")]
    settings: Vec<String>,
}

pub async fn set(args: Args, global: &Global) -> Result<()> {
    let mut settings = BatchSettings::default();
    let mut fields = Vec::new();
    let mut cost_max = None;
    for pair in &args.settings {
        let (field, value) = pair
            .split_once('=')
            .with_context(|| format!("`{pair}` is not SETTING=VALUE, as in parallel=8"))?;
        let wrong = |cause| anyhow!("`{pair}` {cause}");
        if field == "cost.max" {
            cost_max = Some(Usd::parse(value).map_err(wrong)?.0);
        } else {
            assign(&mut settings, field, value).map_err(wrong)?;
            fields.push(field.to_owned());
        }
    }

    let batch = args.batch;
    let verb = Verb::Set.into();
    let lane = String::new();
    let request = ChangeRequest {
        batch,
        lane,
        verb,
        key: random_uid(),
        fields,
        settings: Some(settings),
        message: String::new(),
        cost_max,
    };

    let (freed, batch) = Client::write(global, async |client| {
        let changed = client
            .call(async |mut ops| ops.change(request.clone()).await)
            .await?;
        Ok((changed.lanes, client.summary(&changed.batch).await?))
    })
    .await?;

    let freed = if freed > 0 {
        format!("; {} no longer parked", count(freed, "lane"))
    } else {
        String::new()
    };
    if global.json {
        out::json(&show::json::batch(&batch));
    } else {
        say!(
            "{} now has {}{freed}",
            batch.batch,
            plain(&args.settings.join(" "))
        );
    }

    show::print_blockers(&batch);
    Ok(())
}

fn assign(settings: &mut BatchSettings, field: &str, value: &str) -> Result<(), String> {
    let whole = |most: u32| {
        let number = value
            .parse()
            .ok()
            .filter(|number| (1..=most).contains(number));
        number.ok_or_else(|| format!("is not a whole number from 1 to {most}"))
    };

    match field {
        "parallel"
        | "budget.usd"
        | "budget.day_usd"
        | "hours"
        | "budget.sandbox_usd"
        | "budget.sandbox_minutes"
        | "remote.max"
        | "deadline"
            if value == "none" => {}
        "budget.sandbox_usd" => settings.sandbox_budget = Some(Usd::parse(value)?.0),
        "budget.sandbox_minutes" => settings.sandbox_budget_us = Some(parse_minutes(value)?),
        "remote.provider" => settings.remote.get_or_insert_default().provider = value.into(),
        "remote.max" => settings.remote.get_or_insert_default().max = whole(1_000_000)?,
        "parallel" => settings.parallel = whole(1_000_000)?,
        "budget.day_usd" => settings.day_budget = Some(Usd::parse(value)?.0),
        "hours" => settings.hours = Some(laneway_model::calendar::parse_hours(value)?),
        "budget.usd" => settings.budget = Some(Usd::parse(value)?.0),
        "deadline" => Deadline::parse(value)?.apply_to(settings),
        "breaker" => {
            settings.breaker = Some(Breaker {
                off: !parse_switch(value)?,
                ..settings.breaker.unwrap_or_default()
            })
        }
        "breaker.errors" => settings.breaker.get_or_insert_default().errors = whole(1000)?,
        "breaker.within" => {
            settings.breaker.get_or_insert_default().within_us =
                micros(parse_nonzero_duration(value)?)
        }
        "maintenance.share" => {
            settings.maintenance.get_or_insert(MAINTENANCE).share = parse_share(value)?
        }
        "maintenance.when_idle" => {
            settings.maintenance.get_or_insert(MAINTENANCE).when_idle = parse_switch(value)?
        }
        _ => {
            return Err(format!(
                "is not one of {}{}",
                FIELDS.join(", "),
                did_you_mean(field, FIELDS)
            ));
        }
    }
    Ok(())
}
