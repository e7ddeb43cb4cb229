//! Insights, as tables and as JSON.

use std::time::Duration;

use laneway_proto::{Insight, Insights, Runs, TaskInsight};
use laneway_shared::money::Usd;
use laneway_shared::text::count;
use laneway_shared::time::Wall;
use laneway_shared::units::show_duration;
use serde_json::{Value, json};

use super::json::{dollars, seconds};
use super::table;
use crate::out::say;

fn runs_json(runs: Option<Runs>) -> Value {
    let runs = runs.unwrap_or_default();
    json!({
        "runs": runs.runs,
        "failures": runs.failures,
        "passed_on_retry": runs.passed_on_retry,
        "cost_usd": dollars(Usd(runs.cost)),
        "total_seconds": seconds(runs.total_us),
        "mean_seconds": seconds(runs.mean_us),
        "p50_seconds": seconds(runs.p50_us),
        "p95_seconds": seconds(runs.p95_us),
        "p99_seconds": seconds(runs.p99_us),
    })
}

pub fn json(insight: Insight, found: &Insights) -> Value {
    let task = |task: &TaskInsight| {
        let own = match insight {
            Insight::Regressions => json!({
                "failing_branches": task.failing,
                "branches": task.branches,
                "ever_passed": task.ever_passed,
                "first_failure": Wall(task.first_failure).to_string(),
            }),
            Insight::Trend => json!({ "before": runs_json(task.before) }),
            Insight::Flaky => json!({ "sign": task.sign }),
            Insight::Bottlenecks => {
                json!({ "weekly_saving_seconds": seconds(task.weekly_saving_us), "weekly_saving_usd": dollars(Usd(task.weekly_saving)) })
            }
        };
        let mut object = json!({ "batch": task.batch, "lane": task.lane, "window": runs_json(task.runs) });
        own.as_object().into_iter().flatten().for_each(|(name, value)| object[name] = value.clone());
        object
    };
    let mut whole = json!({ "days": found.days, "window": runs_json(found.runs) });
    if insight == Insight::Trend {
        whole["before"] = runs_json(found.before);
    }
    whole["tasks"] = found.tasks.iter().map(task).collect();
    whole
}

fn time(micros: u64) -> String {
    show_duration(Duration::from_micros(micros))
}

/// Empty for none, so that the column goes if no row has any.
fn money(amount: u64) -> String {
    if amount == 0 { String::new() } else { Usd(amount).to_string() }
}

fn regression(task: &TaskInsight) -> [String; 5] {
    let mut branches: Vec<String> =
        task.branches.iter().map(|name| if name.is_empty() { "(none)".into() } else { name.clone() }).collect();
    let unnamed = (task.failing as usize).saturating_sub(branches.len());
    branches.extend((unnamed > 0).then(|| format!("and {unnamed} more")));
    let (since, passed) =
        (Wall(task.first_failure).to_the_second().to_string(), if task.ever_passed { "yes" } else { "never" });
    [task.batch.clone(), task.lane.clone(), since, passed.into(), branches.join(", ")]
}

fn mover(task: &TaskInsight) -> [String; 5] {
    let [before, now] = [task.before, task.runs].map(|runs| runs.unwrap_or_default().mean_us);
    let change = format!("{}{}", if now > before { '+' } else { '-' }, time(now.abs_diff(before)));
    [task.batch.clone(), task.lane.clone(), time(before), time(now), change]
}

fn flaky(task: &TaskInsight) -> [String; 5] {
    let runs = task.runs.unwrap_or_default();
    let sign = match &*task.sign {
        "passed_on_retry" => format!("passed on a retry in {}", count(runs.passed_on_retry, "run")),
        "uneven_duration" => format!("p99 is {}, and p50 {}", time(runs.p99_us), time(runs.p50_us)),
        other => other.into(),
    };
    [task.batch.clone(), task.lane.clone(), runs.runs.to_string(), runs.failures.to_string(), sign]
}

fn bottleneck(task: &TaskInsight) -> [String; 7] {
    let runs = task.runs.unwrap_or_default();
    let saving = [time(task.weekly_saving_us), money(task.weekly_saving)].join(", ").trim_end_matches(", ").into();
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

pub fn print(insight: Insight, found: &Insights) {
    let (days, tasks) = (count(found.days, "day"), found.tasks.iter());
    let none = match insight {
        Insight::Regressions => {
            table(["BATCH", "LANE", "FIRST FAILED", "HAS PASSED", "FAILS ON"], tasks.map(regression));
            "No task fails on enough branches"
        }
        Insight::Trend => {
            let period = |(name, runs): (String, Option<Runs>)| {
                let runs = runs.unwrap_or_default();
                [
                    name,
                    runs.runs.to_string(),
                    runs.failures.to_string(),
                    Usd(runs.cost).to_string(),
                    time(runs.mean_us),
                    time(runs.p50_us),
                    time(runs.p95_us),
                ]
            };
            let periods = [(format!("the last {days}"), found.runs), (format!("the {days} before"), found.before)];
            table(["PERIOD", "RUNS", "FAILURES", "COST", "MEAN", "P50", "P95"], periods.map(period));
            say!("");
            table(["BATCH", "LANE", "MEAN BEFORE", "MEAN NOW", "CHANGE"], tasks.map(mover));
            "No task has changed, of those with enough successes in both periods"
        }
        Insight::Flaky => {
            table(["BATCH", "LANE", "RUNS", "FAILURES", "SIGN"], tasks.map(flaky));
            "No task is flaky"
        }
        Insight::Bottlenecks => {
            table(["BATCH", "LANE", "RUNS", "MEAN", "TOTAL", "COST", "A 25% CUT SAVES, A WEEK"], tasks.map(bottleneck));
            "No task has succeeded"
        }
    };
    if found.tasks.is_empty() {
        say!("{none}: {} in the last {days}.", count(found.runs.unwrap_or_default().runs, "run"));
    }
}
