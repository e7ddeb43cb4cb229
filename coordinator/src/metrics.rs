//! The metrics, for Prometheus. Those of the fleet come from the leader alone, so sums over
//! coordinators are right.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use laneway_model::money::Usd;
use laneway_model::units::Percent;
use laneway_proto::BudgetView;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Histogram, MeterProvider};
use opentelemetry_sdk::metrics::SdkMeterProvider;

use laneway_core::census::Census;

type Samples = Vec<(f64, Vec<KeyValue>)>;
type Reading = (&'static str, &'static str, fn(&Census) -> Samples);

const COMMIT_BUCKETS: [f64; 13] = [
    0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
];

const GAUGES: [Reading; 18] = [
    (
        "inbox_items",
        "What needs a person, across all batches.",
        |it| one(it.inbox),
    ),
    ("lanes_waiting", "Lanes that wait, by reason.", |it| {
        by("reason", &it.waiting)
    }),
    (
        "lanes_parked",
        "Lanes that need a person's word, by reason.",
        |it| by("reason", &it.parked),
    ),
    ("batches", "Unfinished batches, by state.", |it| {
        by("state", &it.batches)
    }),
    ("workers", "Workers, by state.", |it| {
        by("state", &it.workers)
    }),
    ("leases", "Attempts that hold a lease.", |it| one(it.leases)),
    (
        "merge_queue_changes",
        "Changes in the merge queues.",
        |it| one(it.queued_changes),
    ),
    (
        "merge_queue_jobs",
        "Checks and landings that the merge queues run.",
        |it| one(it.queue_jobs),
    ),
    ("slots", "Slots of the connected workers.", |it| {
        one(it.slots)
    }),
    ("store_full", "1 while the store takes no writes.", |it| {
        one(it.store_is_full.into())
    }),
    ("holds", "Accounts that are held or out.", |it| {
        one(it.fleet.holds.len() as u64)
    }),
    (
        "account_held",
        "1 while the account is held until a time.",
        |it| accounts(it, |account| (account.state == "held").into()),
    ),
    ("account_out", "1 while the account needs a person.", |it| {
        accounts(it, |account| (account.state == "out").into())
    }),
    ("account_lanes", "Lanes that run on the account.", |it| {
        accounts(it, |account| account.running)
    }),
    (
        "account_window_used_ratio",
        "How much of a subscription's window is used.",
        windows,
    ),
    ("spent_dollars", "Real spend today.", |it| {
        money(it, |budget| Some(Usd::of(budget.spent.unwrap_or_default())))
    }),
    ("reserved_dollars", "Open reservations.", |it| {
        money(it, |budget| Some(Usd(budget.reserved)))
    }),
    ("cap_dollars", "The day's cap, where there is one.", |it| {
        money(it, |budget| budget.cap.map(Usd))
    }),
];

const COUNTERS: [Reading; 3] = [
    ("attempts", "Attempts that have ended, by ending.", |it| {
        let zeros = ["succeeded", "failed", "error", "lost"].map(|ending| (ending, 0));
        by(
            "ending",
            &zeros.into_iter().chain(it.totals.endings.clone()).collect(),
        )
    }),
    (
        "merge_queue_checks",
        "Checks of the merge queues that have ended, by ending.",
        |it| {
            let zeros = ["succeeded", "failed", "stopped"].map(|ending| (ending, 0));
            by(
                "ending",
                &zeros.into_iter().chain(it.totals.checks.clone()).collect(),
            )
        },
    ),
    ("cache_hits", "Attempts that were cache hits.", |it| {
        one(it.totals.cache_hits)
    }),
];

fn one(count: u64) -> Samples {
    vec![(count as f64, Vec::new())]
}

fn by(label: &'static str, tally: &std::collections::BTreeMap<&'static str, u64>) -> Samples {
    tally
        .iter()
        .map(|(word, count)| (*count as f64, vec![KeyValue::new(label, *word)]))
        .collect()
}

fn accounts(census: &Census, read: fn(&laneway_proto::AccountView) -> u32) -> Samples {
    census
        .fleet
        .accounts
        .iter()
        .map(|account| {
            (
                read(account).into(),
                vec![KeyValue::new("account", account.name.clone())],
            )
        })
        .collect()
}

fn windows(census: &Census) -> Samples {
    let all = census
        .fleet
        .accounts
        .iter()
        .flat_map(|account| account.windows.iter().map(move |window| (account, window)));
    all.map(|(account, window)| {
        let labels = vec![
            KeyValue::new("account", account.name.clone()),
            KeyValue::new("window", window.name.clone()),
        ];
        (Percent(window.used).number() / 100.0, labels)
    })
    .collect()
}

/// Samples one amount from each budget. Batches are left out, since each would be a new series.
fn money(census: &Census, read: fn(&BudgetView) -> Option<Usd>) -> Samples {
    let labels = |budget: &BudgetView| {
        vec![
            KeyValue::new("scope", budget.scope.clone()),
            KeyValue::new("name", budget.name.clone()),
        ]
    };
    let budgets = census
        .fleet
        .budgets
        .iter()
        .filter(|budget| budget.scope != "batch");
    budgets
        .filter_map(|budget| Some((read(budget)?.dollars(), labels(budget))))
        .collect()
}

pub struct Metrics {
    commits: Histogram<f64>,
    failed_commits: Counter<u64>,
    pub failovers: Counter<u64>,
    /// The census that the current scrape reports.
    census: Arc<Mutex<Option<Box<Census>>>>,
    registry: Mutex<prometheus::Registry>,
    _provider: SdkMeterProvider,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let (registry, census) = (
            prometheus::Registry::new(),
            Arc::<Mutex<Option<Box<Census>>>>::default(),
        );
        let exporter = opentelemetry_prometheus::exporter()
            .with_registry(registry.clone())
            .with_namespace("laneway");
        let provider = SdkMeterProvider::builder()
            .with_reader(
                exporter
                    .without_target_info()
                    .scope_info_enabled(false)
                    .build()?,
            )
            .build();
        let meter = provider.meter("laneway");
        let observe = |read: fn(&Census) -> Samples| {
            let census = census.clone();
            move |to: &dyn opentelemetry::metrics::AsyncInstrument<f64>| {
                let samples = census
                    .lock()
                    .expect("no holder panics")
                    .as_deref()
                    .map(read)
                    .unwrap_or_default();
                samples
                    .iter()
                    .for_each(|(value, labels)| to.observe(*value, labels));
            }
        };
        for (name, help, read) in GAUGES {
            meter
                .f64_observable_gauge(name)
                .with_description(help)
                .with_callback(observe(read))
                .build();
        }
        for (name, help, read) in COUNTERS {
            meter
                .f64_observable_counter(name)
                .with_description(help)
                .with_callback(observe(read))
                .build();
        }
        let leads = census.clone();
        meter
            .u64_observable_gauge("leader")
            .with_description("1 while this coordinator leads.")
            .with_callback(move |to| {
                to.observe(
                    leads.lock().expect("no holder panics").is_some().into(),
                    &[],
                )
            })
            .build();
        let counter = |name: &'static str, help: &'static str| {
            let counter = meter.u64_counter(name).with_description(help).build();
            counter.add(0, &[]);
            counter
        };
        let commits = meter
            .f64_histogram("commit_duration")
            .with_unit("s")
            .with_description("How long the store took over a commit.");
        Ok(Self {
            commits: commits.with_boundaries(COMMIT_BUCKETS.into()).build(),
            failed_commits: counter(
                "commit_failures",
                "Commits that failed, or whose fate was unknown.",
            ),
            failovers: counter(
                "failovers",
                "Times that this coordinator has taken over a store that had a leader before.",
            ),
            census,
            registry: registry.into(),
            _provider: provider,
        })
    }

    pub fn commit_ended(&self, took: Duration, landed: bool) {
        if landed {
            self.commits.record(took.as_secs_f64(), &[])
        } else {
            self.failed_commits.add(1, &[])
        }
    }

    /// Renders the metrics in Prometheus's text format. A standby passes no census.
    pub fn text(&self, census: Option<Box<Census>>) -> String {
        let registry = self.registry.lock().expect("no holder panics");
        *self.census.lock().expect("no holder panics") = census;
        prometheus::TextEncoder::new()
            .encode_to_string(&registry.gather())
            .unwrap_or_default()
    }
}
