//! Each rule, with worked numbers.

use laneway_model::money::Usd;
use laneway_model::time::Wall;
use laneway_proto::{Insight, InsightRequest, Insights, Runs};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::rules::Question;
use laneway_core::runs::{Keyed, Run};

const DAY: i64 = 86_400_000_000;
const NOW: i64 = 100 * DAY;
const ALL: [Insight; 5] = [
    Insight::Regressions,
    Insight::Trend,
    Insight::Flaky,
    Insight::Bottlenecks,
    Insight::Divergence,
];

/// Makes a run. A run with no duration is a failed one.
fn run(lane: &str, branch: &str, days_ago: i64, duration: Option<u64>) -> Run {
    let (ended, passed) = (Wall(NOW - days_ago * DAY), duration.is_some());
    Run {
        owner: "ann".into(),
        batch: "ci".into(),
        number: 1,
        lane: lane.into(),
        branch: branch.into(),
        ended,
        passed,
        needed_a_retry: false,
        has_a_flaky_check: false,
        duration,
        cost: Usd(8),
        used: Usd(8),
        is_a_hit: false,
        keyed: None,
        authors: Vec::new(),
        is_withdrawn: false,
    }
}

fn keyed(run: Run, key: &'static str, output: &'static str, worker: &str) -> Run {
    Run {
        keyed: Some(
            Keyed {
                key: key.into(),
                fingerprint: output.into(),
                worker: worker.into(),
            }
            .into(),
        ),
        ..run
    }
}

fn passes(lane: &str, days_ago: i64, durations: &[u64]) -> Vec<Run> {
    durations
        .iter()
        .map(|duration| run(lane, "main", days_ago, Some(*duration)))
        .collect()
}

fn fails(lane: &str, days_ago: i64, branches: &str) -> Vec<Run> {
    branches
        .chars()
        .map(|branch| run(lane, &branch.to_string(), days_ago, None))
        .collect()
}

fn ask(insight: Insight, request: InsightRequest, runs: &[Vec<Run>]) -> Insights {
    Question::new(
        &InsightRequest {
            insight: insight.into(),
            ..request
        },
        Wall(NOW),
    )
    .answer(&runs.concat())
}

fn lanes(insights: &Insights) -> Vec<&str> {
    insights.tasks.iter().map(|task| &*task.lane).collect()
}

#[test]
fn a_regression_fails_last_on_two_branches_and_one_that_has_passed_comes_first() {
    let runs = [
        fails("never", 1, "abcdefghijklmn"),
        [passes("wide", 30, &[1]), fails("wide", 5, "abc")].concat(),
        [passes("early", 6, &[1]), fails("early", 4, "ab")].concat(),
        [passes("late", 6, &[1]), fails("late", 2, "ab")].concat(),
        [
            fails("mended", 3, "ab"),
            vec![run("mended", "b", 2, Some(1))],
        ]
        .concat(),
        fails("old", 8, "ab"),
    ];
    let found = ask(Insight::Regressions, InsightRequest::default(), &runs);
    assert_eq!(lanes(&found), ["wide", "late", "early", "never"]);
    let never = &found.tasks[3];
    assert_eq!(
        (
            never.failing,
            never.branches.len(),
            never.ever_passed,
            never.first_failure
        ),
        (14, 12, false, NOW - DAY)
    );
    let wider = InsightRequest {
        days: 9,
        min_branches: 1,
        ..InsightRequest::default()
    };
    assert_eq!(
        lanes(&ask(Insight::Regressions, wider, &runs)),
        ["wide", "late", "early", "mended", "never", "old"]
    );
}

#[test]
fn a_trend_compares_two_weeks_and_its_movers_have_three_successes_in_each() {
    let runs = [
        [
            passes("slower", 8, &[10, 20, 30]),
            passes("slower", 1, &[40, 50, 60]),
        ]
        .concat(),
        [
            passes("faster", 13, &[100, 100, 100]),
            passes("faster", 6, &[10, 10, 10]),
        ]
        .concat(),
        [
            passes("rare", 8, &[1, 1]),
            passes("rare", 1, &[900, 900, 900, 920]),
        ]
        .concat(),
        [fails("broken", 2, "a"), passes("ancient", 15, &[5])].concat(),
    ];
    let found = ask(Insight::Trend, InsightRequest::default(), &runs);
    // Sorted, the ten are 10 10 10 40 50 60 900 900 900 920, so p50 is the sixth and p95 the tenth.
    let week = Runs {
        runs: 11,
        failures: 1,
        cost: 88,
        durations: 10,
        total_us: 3800,
        mean_us: 380,
        p50_us: 60,
        p95_us: 920,
        p99_us: 920,
        passed_on_retry: 0,
        cache_hits: 0,
    };
    assert_eq!(
        (
            found.runs,
            found.before.map(|before| (before.runs, before.p50_us))
        ),
        (Some(week), Some((8, 30)))
    );
    assert_eq!(lanes(&found), ["faster", "slower"]);
    assert_eq!(
        [found.tasks[1].before, found.tasks[1].runs].map(|runs| runs.unwrap().mean_us),
        [20, 50]
    );
    assert_eq!(
        lanes(&ask(
            Insight::Trend,
            InsightRequest {
                min_runs: 2,
                limit: 1,
                ..InsightRequest::default()
            },
            &runs
        )),
        ["rare"]
    );
}

#[test]
fn a_flaky_task_has_passed_on_a_retry_or_is_uneven_and_then_goes_by_its_failures() {
    let retried = |lane| {
        vec![Run {
            needed_a_retry: true,
            ..run(lane, "main", 1, Some(5))
        }]
    };
    let runs = [
        retried("once"),
        [retried("often"), fails("often", 2, "a")].concat(),
        [
            passes("uneven", 1, &[10, 10, 21]),
            fails("uneven", 1, "abcdef"),
        ]
        .concat(),
        passes("just-twice", 1, &[10, 10, 20]),
        passes("few", 1, &[1, 99]),
        fails("broken", 1, "abc"),
    ];
    let found = ask(Insight::Flaky, InsightRequest::default(), &runs);
    assert_eq!(lanes(&found), ["often", "once", "uneven"]);
    assert_eq!(
        [&found.tasks[1].sign, &found.tasks[2].sign],
        ["passed_on_retry", "uneven_duration"]
    );
}

#[test]
fn a_bottleneck_has_the_most_time_in_two_weeks_and_a_quarter_of_half_is_its_weekly_saving() {
    let mut runs = vec![
        passes("many", 13, &[200; 8]),
        passes("long", 1, &[1000]),
        passes("old", 15, &[9000]),
        fails("broken", 1, "a"),
    ];
    runs.extend((0..20).map(|lane| passes(&format!("small{lane}"), 1, &[1])));
    let found = ask(Insight::Bottlenecks, InsightRequest::default(), &runs);
    assert_eq!(
        (found.tasks.len(), &lanes(&found)[..2]),
        (15, &["many", "long"][..])
    );
    assert_eq!(
        (
            found.tasks[0].weekly_saving_us,
            found.tasks[0].weekly_saving
        ),
        (1600 / 2 / 4, 64 / 2 / 4)
    );
}

#[test]
fn a_hit_passes_and_has_no_duration_and_a_trend_has_a_part_for_each_day() {
    let hit = Run {
        is_a_hit: true,
        duration: None,
        ..run("a", "main", 0, Some(1))
    };
    let found = ask(
        Insight::Trend,
        InsightRequest::default(),
        &[vec![hit], passes("a", 2, &[30]), fails("a", 14, "ab")],
    );
    assert_eq!(
        found
            .runs
            .map(|runs| (runs.runs, runs.failures, runs.cache_hits, runs.mean_us)),
        Some((2, 0, 1, 30))
    );
    assert_eq!(
        Vec::from_iter(found.series.iter().map(|day| day.runs)),
        [2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1]
    );
}

#[test]
fn passing_and_failing_under_one_key_ranks_between_a_retry_and_an_uneven_duration() {
    let under = |lane, key, duration| keyed(run(lane, "main", 1, duration), key, "", "w");
    let runs = [
        vec![under("same", "k", Some(5)), under("same", "k", None)],
        vec![under("changed", "k", Some(5)), under("changed", "l", None)],
        vec![Run {
            needed_a_retry: true,
            ..run("retried", "main", 1, Some(5))
        }],
        [
            passes("uneven", 1, &[10, 10, 21]),
            fails("uneven", 1, "abcdef"),
        ]
        .concat(),
    ];
    let found = ask(Insight::Flaky, InsightRequest::default(), &runs);
    assert_eq!(
        (lanes(&found), &*found.tasks[1].sign),
        (vec!["retried", "same", "uneven"], "same_key")
    );
}

#[test]
fn a_task_diverges_when_one_key_has_given_two_outputs() {
    let gave = |lane, days_ago, key, output, worker| {
        keyed(run(lane, "main", days_ago, Some(1)), key, output, worker)
    };
    let runs = [
        vec![
            gave("two", 3, "k", "x", "w1"),
            gave("two", 2, "k", "y", "w2"),
            gave("two", 1, "k", "x", "w3"),
        ],
        vec![
            gave("steady", 2, "k", "x", "w1"),
            gave("steady", 1, "k", "x", "w2"),
            gave("steady", 1, "k", "", "w2"),
        ],
        vec![
            gave("changed", 2, "k", "x", "w1"),
            gave("changed", 1, "l", "y", "w1"),
        ],
        vec![
            gave("old", 8, "k", "x", "w1"),
            gave("old", 1, "k", "y", "w2"),
        ],
    ];
    let found = ask(Insight::Divergence, InsightRequest::default(), &runs);
    assert_eq!(lanes(&found), ["two"]);
    assert_eq!(
        Vec::from_iter(found.tasks[0].fingerprints.iter().map(|it| &*it.worker)),
        ["w3", "w2"]
    );
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_number_overflows_and_the_order_of_runs_is_of_no_account(
        drawn in prop::collection::vec(("[a-c]", "[x-z]", 0..20i64, any::<Option<u64>>()), 0..40),
        days in prop_oneof![0..10u32, any::<u32>()],
    ) {
        let runs: Vec<Run> = drawn.iter().map(|(lane, branch, days_ago, duration)| run(lane, branch, *days_ago, *duration)).collect();
        for insight in ALL {
            let answer = |runs| ask(insight, InsightRequest { days, ..InsightRequest::default() }, &[runs]);
            prop_assert_eq!(answer(runs.clone()), answer(runs.iter().rev().cloned().collect()));
        }
    }
}

#[test]
fn two_owners_batches_of_one_name_are_two_tasks() {
    let of_bob = Run {
        owner: "bob".into(),
        ..run("a", "other", 1, None)
    };
    let asked = InsightRequest::default();
    let answer = |runs: &[Run]| Question::new(&asked, Wall(NOW)).answer(runs).tasks.len();
    assert_eq!(
        answer(&[run("a", "main", 1, None), run("a", "other", 1, None)]),
        1
    );
    assert_eq!(answer(&[run("a", "main", 1, None), of_bob]), 0);
}
