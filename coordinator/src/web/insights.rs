//! The insights, with plots.

use axum::extract::Query;
use axum::response::Response;
use laneway_model::money::Usd;
use laneway_model::plain::plain;
use laneway_model::text::count;
use laneway_model::time::Wall;
use laneway_model::words::Table;
use laneway_model::words::insights::{self, time};
use laneway_proto::{Insight, InsightRequest, Insights, Runs, TaskInsight};
use maud::{Markup, html};
use serde::Deserialize;

use super::parts::{date, gauge, moment, percent, prose, route, table, to_lane};
use super::visit::{Failure, Visitor};

const ALL: [(&str, Insight, &str); 6] = [
    (
        "trend",
        Insight::Trend,
        "The tasks whose duration has changed most",
    ),
    (
        "regressions",
        Insight::Regressions,
        "Tasks whose latest run failed on several branches",
    ),
    (
        "agents",
        Insight::Agents,
        "What each agent and model has delivered",
    ),
    ("flaky", Insight::Flaky, "Tasks that cannot be relied on"),
    (
        "bottlenecks",
        Insight::Bottlenecks,
        "The tasks with the most time in all",
    ),
    (
        "divergence",
        Insight::Divergence,
        "Tasks that gave several outputs under one cache key",
    ),
];

#[derive(Deserialize, Default)]
#[serde(default)]
pub struct Asked {
    show: String,
    batch: String,
    days: String,
}

pub async fn page(
    visitor: Visitor,
    Query(Asked { show, batch, days }): Query<Asked>,
) -> Result<Response, Failure> {
    let (show, insight, heading) = ALL
        .into_iter()
        .find(|(name, ..)| *name == show)
        .unwrap_or(ALL[0]);
    let request = InsightRequest {
        insight: insight.into(),
        days: days.parse().unwrap_or(0),
        batch: batch.split('@').next().unwrap_or("").trim().into(),
        ..InsightRequest::default()
    };
    let found = visitor
        .call(async |mut ops| ops.get_insights(request).await)
        .await?;
    visitor.page(html! {
        div.split data-every="30" {
            h1 { "Insights" }
            form.buttons data-go=(route("insights", &[("show", show)])) {
                input name="batch" value=(batch) aria-label="A batch's name, or OWNER/NAME" placeholder="All batches" autocapitalize="off";
                input.short name="days" value=(days) type="number" min="1" aria-label="Days" placeholder=(count(found.days, "day"));
                button { "Show" }
            }
        }
        nav.tabs aria-label="Insights" {
            @for (name, ..) in ALL {
                a href=(route("#/insights", &[("show", name), ("batch", &batch), ("days", &days)])) aria-current=[(name == show).then_some("true")] { (name) }
            }
        }
        @if insight == Insight::Trend { (trend(&found)) }
        section.card #tasks {
            h2 { (heading) }
            @if found.tasks.is_empty() && found.agents.is_empty() { p.faint { (prose(&insights::none(insight, &found))) } }
            @else { (plot(insight, &found.tasks)) (grid(heading, &insights::tasks(insight, &found), &found.tasks)) }
        }
    })
}

/// `tasks` are what the rows are about. A task has a row, or one for each of its outputs.
fn grid(label: &str, Table { header, rows }: &Table<'_>, tasks: &[TaskInsight]) -> Markup {
    let mut tasks = tasks
        .iter()
        .flat_map(|task| std::iter::repeat_n(task, task.fingerprints.len().max(1)));
    let cell = |name: &str, text: &str, task: Option<&TaskInsight>| {
        html! {
            td.long[text.len() > 30] {
                @match (name, task) {
                    (insights::LANE, Some(task)) => a href=(to_lane(&task.latest, &task.lane)) { (text) },
                    (insights::FIRST_FAILED, Some(task)) => (moment(task.first_failure)),
                    _ => (plain(text)),
                }
            }
        }
    };
    let rows = html! {
        @for row in rows {
            @let task = tasks.next();
            tr { @for (text, name) in row.iter().zip(header) { (cell(name, text, task)) } }
        }
    };

    let header: Vec<_> = header
        .iter()
        .map(|name| name[..1].to_owned() + &name[1..].to_lowercase())
        .collect();
    table(
        label,
        &Vec::from_iter(header.iter().map(String::as_str)),
        rows,
    )
}

/// Plots a bar for each of the first tasks, or two bars to show how a task has changed.
fn plot(insight: Insight, tasks: &[TaskInsight]) -> Markup {
    let bars = |task: &TaskInsight| {
        let [runs, before] = [task.runs, task.before].map(Option::unwrap_or_default);
        let (unwell, branches, outputs) = (
            runs.failures + runs.passed_on_retry,
            task.failing.into(),
            task.fingerprints.len() as u64,
        );
        match insight {
            Insight::Trend => vec![
                (
                    "is-waiting",
                    before.mean_us,
                    time(before.mean_us) + " before",
                ),
                ("is-running", runs.mean_us, time(runs.mean_us) + " now"),
            ],
            Insight::Agents => Vec::new(),
            Insight::Bottlenecks => vec![("is-running", runs.total_us, time(runs.total_us))],
            Insight::Flaky => vec![(
                "is-failed",
                unwell * 1000 / runs.runs.max(1),
                format!("{unwell} of {} failed or needed a retry", runs.runs),
            )],
            Insight::Regressions => vec![("is-failed", branches, count(branches, "branch"))],
            Insight::Divergence => vec![("is-failed", outputs, count(outputs, "output"))],
        }
    };
    let rows: Vec<_> = tasks
        .iter()
        .take(15)
        .map(|task| (task, bars(task)))
        .collect();
    let most = rows
        .iter()
        .flat_map(|(_, bars)| bars)
        .map(|(_, value, _)| *value)
        .max()
        .unwrap_or(0);
    html! {
        div.bars {
            @for (task, bars) in &rows {
                @for (at, (class, value, words)) in bars.iter().enumerate() {
                    span { @if at == 0 { span.faint { (task.batch) " / " } a href=(to_lane(&task.latest, &task.lane)) { (task.lane) } } }
                    (gauge([(class, *value as f64 / most as f64)], None, words))
                    span.faint { (words) }
                }
            }
        }
    }
}

type Series = (&'static str, &'static str, fn(&Runs) -> u64);

fn trend(found: &Insights) -> Markup {
    let runs: [Series; 3] = [
        ("passed", "is-succeeded", |it| it.runs),
        ("cache hits", "is-cached", |it| it.failures + it.cache_hits),
        ("failed", "is-failed", |it| it.failures),
    ];
    html! {
        div.cards #plots {
            (columns("Runs", found, &runs, |runs| runs.to_string()))
            (columns("Duration", found, &[("p95", "is-reserved", |it| it.p95_us), ("p50", "is-running", |it| it.p50_us)], time))
            (columns("Cost", found, &[("spent", "is-running", |it| it.cost)], |cost| format!("${:.2}", Usd(cost).dollars())))
        }
        section.card #periods { (grid("Periods", &insights::periods(found), &[])) }
    }
}

/// Draws a column chart. Each series is drawn in front of the previous one, which must be no
/// smaller.
fn columns(title: &str, found: &Insights, series: &[Series], show: fn(u64) -> String) -> Markup {
    let (most, parts) = (
        found.series.iter().map(series[0].2).max().unwrap_or(0),
        found.series.len() as f64,
    );
    let start = |part: usize| {
        found
            .series_from
            .saturating_add((found.part_us as i64).saturating_mul(part as i64))
            .max(0)
    };
    html! {
        section.card {
            div.split { h2 { (title) } span.faint { "0 to " (show(most)) } }
            svg.plot role="img" aria-label={ (title) " over " (count(2 * u64::from(found.days), "day")) } {
                rect.earlier width="50%" height="100%" {}
                @for (at, part) in found.series.iter().enumerate() {
                    g {
                        title data-at=(Wall(start(at))) { (show(series[0].2(part))) }
                        @for (_, class, read) in series {
                            @let height = read(part) as f64 / most.max(1) as f64;
                            rect class=(class) x=(percent((at as f64 + 0.15) / parts)) width=(percent(0.7 / parts)) y=(percent(1.0 - height)) height=(percent(height)) {}
                        }
                    }
                }
            }
            div.split.faint.dates { (date(start(0))) (date(start(found.series.len() / 2))) (date(start(found.series.len()))) }
            ul.legend { @for (name, class, _) in series { li class=(class) { (name) } } }
        }
    }
}
