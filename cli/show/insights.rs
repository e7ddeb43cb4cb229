//! Prints insights as tables and as JSON.

use laneway_model::money::Usd;
use laneway_model::text::hex;
use laneway_model::time::Wall;
use laneway_model::words::insights;
use laneway_proto::{AgentInsight, Fingerprint, Insight, Insights, Runs, TaskInsight};
use serde_json::{Value, json};

use super::json::{dollars, seconds};
use crate::out::say;

fn runs_json(runs: Option<Runs>) -> Value {
    let runs = runs.unwrap_or_default();
    json!({
        "runs": runs.runs,
        "failures": runs.failures,
        "passed_on_retry": runs.passed_on_retry,
        "cache_hits": runs.cache_hits,
        "cost_usd": dollars(Usd(runs.cost)),
        "total_seconds": seconds(runs.total_us),
        "mean_seconds": seconds(runs.mean_us),
        "p50_seconds": seconds(runs.p50_us),
        "p95_seconds": seconds(runs.p95_us),
        "p99_seconds": seconds(runs.p99_us),
    })
}

fn agent_json(it: &AgentInsight, min_runs: u32) -> Value {
    json!({
        "agent": it.agent,
        "model": laneway_model::if_set(&*it.model),
        "runs": it.runs,
        "delivered": it.delivered,
        "merged": it.merged,
        "first_try": it.first_try,
        "turned_down": it.turned_down,
        "cost_usd": dollars(Usd(it.used)),
        "usd_per_merge": it.used.checked_div(it.merged).map(Usd).map(dollars),
        "too_few_runs": it.runs < min_runs.into(),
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
            Insight::Divergence => {
                let output = |it: &Fingerprint| json!({ "output_hash": hex(&it.hash), "worker": it.worker, "batch": it.batch, "ended_at": Wall(it.at).to_string() });
                json!({ "cache_key": hex(&task.key), "outputs": task.fingerprints.iter().map(output).collect::<Value>() })
            }
            Insight::Agents => Value::Null,
            Insight::Flaky => json!({ "sign": task.sign }),
            Insight::Bottlenecks => {
                json!({ "weekly_saving_seconds": seconds(task.weekly_saving_us), "weekly_saving_usd": dollars(Usd(task.weekly_saving)) })
            }
        };
        let mut object = json!({ "owner": task.owner, "batch": task.batch, "lane": task.lane, "window": runs_json(task.runs) });
        for (name, value) in own.as_object().into_iter().flatten() {
            object[name] = value.clone();
        }
        object
    };

    if insight == Insight::Agents {
        let agents = found.agents.iter().map(|it| agent_json(it, found.min_runs));
        return json!({ "days": found.days, "agents": agents.collect::<Value>() });
    }

    let mut whole = json!({ "days": found.days, "window": runs_json(found.runs) });
    if insight == Insight::Trend {
        whole["before"] = runs_json(found.before);
    }

    whole["tasks"] = found.tasks.iter().map(task).collect();
    whole
}

pub fn print(insight: Insight, found: &Insights) {
    if insight == Insight::Trend {
        super::print(&insights::periods(found));
        say!("");
    }
    super::print(&insights::tasks(insight, found));
    if found.tasks.is_empty() && found.agents.is_empty() {
        say!("{}", insights::none(insight, found));
    }
}
