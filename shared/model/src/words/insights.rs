//! Lays insights out as tables, for the terminal and the dashboard.

use std::time::Duration;

use laneway_proto::{AgentInsight, Insight, Insights, Runs, TaskInsight};

use super::Table;
use crate::money::Usd;
use crate::text::{count, hex};
use crate::time::Wall;
use crate::units::show_duration;

/// The headings of the columns of which the dashboard makes more than text.
pub const LANE: &str = "LANE";
pub const FIRST_FAILED: &str = "FIRST FAILED";

pub fn time(micros: u64) -> String {
    show_duration(Duration::from_micros(micros))
}

/// Shows zero as an empty cell, so that the column is left out if no row has a cost.
fn money(amount: u64) -> String {
    if amount == 0 {
        String::new()
    } else {
        Usd(amount).to_string()
    }
}

fn regression(task: &TaskInsight) -> [String; 5] {
    let mut branches: Vec<String> = task
        .branches
        .iter()
        .map(|name| {
            if name.is_empty() {
                "(none)".into()
            } else {
                name.clone()
            }
        })
        .collect();
    let unnamed = (task.failing as usize).saturating_sub(branches.len());
    if unnamed > 0 {
        branches.push(format!("and {unnamed} more"));
    }

    let since = Wall(task.first_failure).to_the_second().to_string();
    let passed = if task.ever_passed { "yes" } else { "never" };
    [
        task.batch.clone(),
        task.lane.clone(),
        since,
        passed.into(),
        branches.join(", "),
    ]
}

fn mover(task: &TaskInsight) -> [String; 5] {
    let [before, now] = [task.before, task.runs].map(|runs| runs.unwrap_or_default().mean_us);
    let change = format!(
        "{}{}",
        if now > before { '+' } else { '-' },
        time(now.abs_diff(before))
    );
    [
        task.batch.clone(),
        task.lane.clone(),
        time(before),
        time(now),
        change,
    ]
}

fn flaky(task: &TaskInsight) -> [String; 5] {
    let runs = task.runs.unwrap_or_default();
    let sign = match &*task.sign {
        "passed_on_retry" => format!(
            "passed on a retry in {}",
            count(runs.passed_on_retry, "run")
        ),
        "same_tree" => "the merge queue failed and passed one tree with its change".into(),
        "same_key" => "passed and failed under one cache key".into(),
        "uneven_duration" => format!(
            "p99 is {}, and p50 {}",
            time(runs.p99_us),
            time(runs.p50_us)
        ),
        other => other.into(),
    };
    [
        task.batch.clone(),
        task.lane.clone(),
        runs.runs.to_string(),
        runs.failures.to_string(),
        sign,
    ]
}

fn bottleneck(task: &TaskInsight) -> [String; 7] {
    let runs = task.runs.unwrap_or_default();
    let saving = [time(task.weekly_saving_us), money(task.weekly_saving)]
        .join(", ")
        .trim_end_matches(", ")
        .into();
    [
        task.batch.clone(),
        task.lane.clone(),
        runs.runs.to_string(),
        time(runs.mean_us),
        time(runs.total_us),
        money(runs.cost),
        saving,
    ]
}

fn outputs(task: &TaskInsight) -> impl Iterator<Item = [String; 5]> {
    let short = |hash: &[u8]| hex(&hash[..hash.len().min(6)]);
    task.fingerprints.iter().map(move |it| {
        [
            it.batch.clone(),
            task.lane.clone(),
            short(&task.key),
            short(&it.hash),
            it.worker.clone(),
        ]
    })
}

fn agent(it: &AgentInsight, min_runs: u32) -> [String; 8] {
    let share = |part: u64, whole: u64| match whole {
        0 => "-".into(),
        whole => format!("{:.0}%", 100.0 * part as f64 / whole as f64),
    };
    let is_too_few = it.runs < min_runs.into();
    [
        it.agent.clone(),
        crate::if_set(it.model.clone()).unwrap_or("(its default)".into()),
        it.runs.to_string(),
        it.merged.to_string(),
        it.used
            .checked_div(it.merged)
            .map_or("-".into(), |each| Usd(each).to_string()),
        share(it.first_try, it.runs),
        share(it.turned_down, it.delivered),
        if is_too_few {
            format!("too few runs to tell: under {min_runs}")
        } else {
            String::new()
        },
    ]
}

/// The table of a trend's two periods: the window, and the period before it.
pub fn periods(found: &Insights) -> Table<'static> {
    let period = |(name, runs): (String, Option<Runs>)| {
        let Runs {
            runs,
            failures,
            cache_hits,
            cost,
            mean_us,
            p50_us,
            p95_us,
            ..
        } = runs.unwrap_or_default();
        let [runs, failures, cache_hits] =
            [runs, failures, cache_hits].map(|number| number.to_string());
        [
            name,
            runs,
            failures,
            cache_hits,
            Usd(cost).to_string(),
            time(mean_us),
            time(p50_us),
            time(p95_us),
        ]
    };
    let days = count(found.days, "day");
    let periods = [
        (format!("the last {days}"), found.runs),
        (format!("the {days} before"), found.before),
    ];
    Table::new(
        [
            "PERIOD",
            "RUNS",
            "FAILURES",
            "CACHE HITS",
            "COST",
            "MEAN",
            "P50",
            "P95",
        ],
        periods.map(period),
    )
}

/// Where the runs are of several owners, each batch is named as `OWNER/NAME`.
pub fn tasks(insight: Insight, found: &Insights) -> Table<'static> {
    let mut tasks = found.tasks.clone();
    for task in tasks.iter_mut().filter(|_| found.has_several_owners) {
        task.batch = format!("{}/{}", task.owner, task.batch);
    }

    let tasks = tasks.iter();
    match insight {
        Insight::Regressions => Table::new(
            ["BATCH", LANE, FIRST_FAILED, "HAS PASSED", "FAILS ON"],
            tasks.map(regression),
        ),
        Insight::Trend => Table::new(
            ["BATCH", LANE, "MEAN BEFORE", "MEAN NOW", "CHANGE"],
            tasks.map(mover),
        ),
        Insight::Flaky => Table::new(
            ["BATCH", LANE, "RUNS", "FAILURES", "SIGN"],
            tasks.map(flaky),
        ),
        Insight::Bottlenecks => Table::new(
            [
                "BATCH",
                LANE,
                "RUNS",
                "MEAN",
                "TOTAL",
                "COST",
                "A 25% CUT SAVES, A WEEK",
            ],
            tasks.map(bottleneck),
        ),
        Insight::Agents => Table::new(
            [
                "AGENT",
                "MODEL",
                "RUNS",
                "MERGED",
                "COST A MERGE",
                "FIRST TRY",
                "TURNED DOWN",
                "NOTE",
            ],
            found.agents.iter().map(|it| agent(it, found.min_runs)),
        ),
        Insight::Divergence => Table::new(
            ["BATCH", LANE, "KEY", "OUTPUT", "WORKER"],
            tasks.flat_map(outputs),
        ),
    }
}

/// The sentence that stands in place of an empty table of tasks.
pub fn none(insight: Insight, found: &Insights) -> String {
    let none = match insight {
        Insight::Regressions => "No task fails on enough branches",
        Insight::Trend => "No task has both a change and enough successes in each period",
        Insight::Flaky => "No task is flaky",
        Insight::Agents => "No agent has worked on a change",
        Insight::Bottlenecks => "No task has succeeded",
        Insight::Divergence => "No key has given two outputs under `--check-cache`",
    };
    format!(
        "{none}: {} in the last {}.",
        count(found.runs.unwrap_or_default().runs, "run"),
        count(found.days, "day")
    )
}
