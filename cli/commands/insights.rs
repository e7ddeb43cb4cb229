//! `laneway insights` finds regressions, trends, flaky lanes and bottlenecks in history.

use anyhow::{Result, ensure};
use laneway_model::ids::check_id;
use laneway_proto::{Insight, InsightRequest};

use crate::client::{Access, Client};
use crate::global::Global;
use crate::out;
use crate::show::insights;

#[derive(Clone, Copy, clap::ValueEnum)]
enum InsightKind {
    /// Tasks whose latest run failed on several branches
    Regressions,
    /// These days against those before, and the tasks whose duration has changed most
    Trend,
    /// Tasks that passed on a retry, that passed and failed on one tree or under one cache key, or
    /// whose duration is uneven
    Flaky,
    /// The tasks with the most time in all, and what a cut would save
    Bottlenecks,
    /// Tasks that gave several outputs under one cache key, as --check-cache records them
    Divergence,
    /// For each agent and model: its merged changes, the cost of each, and how often its work passed
    Agents,
}

#[derive(clap::Args)]
pub struct Args {
    insight: InsightKind,
    /// Only the runs of the batches with this name, as in nightly or payments/nightly
    #[arg(value_parser = |name: &str| name.splitn(2, '/').try_for_each(check_id).map(|()| name.to_owned()))]
    batch: Option<String>,
    /// Only this lane of them
    lane: Option<String>,
    /// The length of the window [default: 7; for bottlenecks 14, and for agents 30]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    days: Option<u32>,
    /// For regressions: the fewest branches that a task fails on [default: 2]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    min_branches: Option<u32>,
    /// For trend and flaky: the fewest successes whose durations are compared [default: 3]. For agents: the
    /// fewest runs that tell anything [default: 20]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    min_runs: Option<u32>,
    /// The most tasks [default: 50; for trend 8, and for bottlenecks 15]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    limit: Option<u32>,
}

pub async fn insights(args: Args, global: &Global) -> Result<()> {
    ensure!(args.lane.as_deref() != Some(""), "the lane's id is empty");
    let insight = match args.insight {
        InsightKind::Regressions => Insight::Regressions,
        InsightKind::Trend => Insight::Trend,
        InsightKind::Divergence => Insight::Divergence,
        InsightKind::Agents => Insight::Agents,
        InsightKind::Flaky => Insight::Flaky,
        InsightKind::Bottlenecks => Insight::Bottlenecks,
    };

    let [days, min_branches, min_runs, limit] =
        [args.days, args.min_branches, args.min_runs, args.limit].map(Option::unwrap_or_default);
    let [batch, lane] = [args.batch, args.lane].map(Option::unwrap_or_default);
    let request = InsightRequest {
        insight: insight.into(),
        days,
        min_branches,
        min_runs,
        limit,
        batch,
        lane,
    };
    let found = Client::new(global, Access::Read)?
        .call(async |mut ops| ops.get_insights(request.clone()).await)
        .await?;

    if global.json {
        out::json(&insights::json(insight, &found));
    } else {
        insights::print(insight, &found);
    }
    Ok(())
}
