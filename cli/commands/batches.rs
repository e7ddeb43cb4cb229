//! `laneway batches` lists batches.

use anyhow::Result;
use laneway_model::if_set;
use laneway_model::states::{Counts, Word, is_failure};
use laneway_model::text::count;
use laneway_model::time::Wall;
use laneway_model::units::show_duration;
use laneway_proto::{BatchState, BatchView};

use super::report::parse_since;
use crate::client::{Access, Client};
use crate::global::Global;
use crate::out::{self, say};
use crate::show::{self, json};

#[derive(Clone, Copy, clap::ValueEnum)]
enum StateFilter {
    Running,
    Parked,
    Finished,
    /// Finished, with every lane satisfied
    Ok,
    /// With a lane that has failed or needs a person
    Failed,
}

#[derive(clap::Args)]
pub struct Args {
    /// Only the runs with this name, as in nightly or payments/nightly
    name: Option<String>,
    /// Only this owner's
    #[arg(long)]
    owner: Option<String>,
    /// Only those in this state; may be repeated
    #[arg(long, value_delimiter = ',')]
    state: Vec<StateFilter>,
    /// Only those that had not finished by then: 12h, 22:00 or 2026-12-25T22:00:00Z
    #[arg(long, value_name = "WHEN", value_parser = parse_since)]
    since: Option<Wall>,
    /// Only this many of the latest [default: all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
}

impl StateFilter {
    fn fits(self, batch: &BatchView) -> bool {
        let counts = Counts::from_wire(&batch.counts);
        match self {
            Self::Running => batch.state() == BatchState::Running,
            Self::Parked => batch.state() == BatchState::Parked,
            Self::Finished => batch.state() == BatchState::Finished,
            Self::Ok => batch.state() == BatchState::Finished && counts.all_satisfied(),
            Self::Failed => counts.those(is_failure) > 0,
        }
    }
}

impl Args {
    fn wants(&self, batch: &BatchView) -> bool {
        let Some(settings) = &batch.settings else {
            return false;
        };
        let is_named = |name: &String| {
            [
                &settings.name,
                &batch.batch,
                &format!("{}/{}", settings.owner, settings.name),
            ]
            .contains(&name)
        };
        let ended = if_set(Wall(batch.finished_at)).unwrap_or(Wall::NEVER);

        self.name.as_ref().is_none_or(is_named)
            && self
                .owner
                .as_ref()
                .is_none_or(|owner| *owner == settings.owner)
            && (self.state.is_empty() || self.state.iter().any(|state| state.fits(batch)))
            && self.since.is_none_or(|since| ended >= since)
    }
}

pub async fn batches(args: Args, global: &Global) -> Result<()> {
    let mut batches = Client::new(global, Access::Read)?.batches().await?;
    let known = batches.len();
    batches.retain(|batch| args.wants(batch));
    let earlier = args
        .limit
        .map_or(0, |limit| batches.len().saturating_sub(limit as usize));

    if global.json {
        out::json(&json::Each(&batches[earlier..], &json::batch));
    } else if known == 0 {
        say!("there are no batches");
    } else if batches.is_empty() {
        say!("none of {} is like that", count(known, "batch"));
    } else {
        table(batches[earlier..].iter());
    }
    Ok(())
}

pub fn table<'a>(batches: impl Iterator<Item = &'a BatchView>) {
    let header = [
        "BATCH",
        "OWNER",
        "STATE",
        "SUBMITTED",
        "TIME",
        "COST",
        "INBOX",
        "LANES",
    ];
    show::table(header, batches.map(row));
}

fn row(batch: &BatchView) -> [String; 8] {
    [
        batch.batch.clone(),
        batch
            .settings
            .as_ref()
            .map(|settings| settings.owner.clone())
            .unwrap_or_default(),
        batch.state().word().into(),
        format!(
            "{} ago",
            show_duration(Wall(batch.now) - Wall(batch.submitted_at))
        ),
        show_duration(show::batch_time(batch)),
        show::batch_cost(batch).unwrap_or_default(),
        if_set(batch.inbox)
            .map(|items| items.to_string())
            .unwrap_or_default(),
        show::counts(batch),
    ]
}
