//! What follows each ending.

use std::time::Duration;

use laneway_proto::{BatchSettings, Ending, LaneSpec, OnLost, Report, Verb};

use super::fleet::{Fleet, lane, minutes, named};
use crate::Mode;

#[test]
fn a_failure_is_retried_after_a_second_doubling_to_a_minute() {
    let mut fleet = Fleet::new().worker("w", 1, 1000);
    fleet.submit(
        "b",
        [LaneSpec {
            retries: 8,
            ..lane("flaky")
        }],
    );
    for seconds in [1, 2, 4, 8, 16, 32, 60, 60] {
        fleet.finish("flaky", Ending::Failed);
        fleet.pass(Duration::from_millis(seconds * 1000 - 500));
        fleet.fail_over();
        assert_eq!(fleet.states("b"), ["retry_delay"]);
        fleet.pass(Duration::from_millis(500));
    }
    fleet.finish("flaky", Ending::TimedOut);
    assert_eq!(fleet.states("b"), ["failed"]);
}

#[test]
fn an_error_gets_one_relaunch_on_another_worker() {
    let mut fleet = Fleet::new().worker("a", 1, 1000).worker("b", 1, 1000);
    fleet.submit("b", [lane("x")]);
    fleet.finish("x", Ending::Error);
    fleet.finish("x", Ending::Error);
    let workers: Vec<String> = fleet
        .lanes("b")
        .remove(0)
        .attempts
        .into_iter()
        .map(|attempt| attempt.worker)
        .collect();
    assert_eq!(workers, ["a", "b"]);
    assert_eq!(fleet.states("b"), ["failed"]);
}

#[test]
fn a_lost_lane_resumes_three_times_and_uses_no_retries() {
    let mut fleet = Fleet::new().worker("w", 1, 1000);
    fleet.submit(
        "b",
        [LaneSpec {
            retries: 1,
            ..lane("x")
        }],
    );
    (0..3).for_each(|_| fleet.finish("x", Ending::Lost));
    fleet.finish("x", Ending::Failed);
    fleet.pass(Duration::from_secs(1));
    fleet.finish("x", Ending::Lost);
    assert_eq!(fleet.states("b"), ["failed"]);
}

#[test]
fn an_attempt_broken_by_the_machines_sleep_is_not_counted() {
    let mut fleet = Fleet::new().worker("w", 1, 1000);
    fleet.submit("b", [lane("x")]);
    (0..10).for_each(|_| {
        fleet.report(
            "x",
            Report {
                ending: Ending::Failed.into(),
                slept: true,
                ..Report::default()
            },
        )
    });
    assert_eq!(fleet.states("b"), ["running"]);
}

#[test]
fn a_lane_is_given_away_only_after_the_lease_and_a_margin_counted_from_the_last_load() {
    let mut fleet = Fleet::new().worker("a", 1, 1000);
    fleet.submit("b", [lane("x")]);
    let mut fleet = fleet.worker("b", 1, 1000);
    fleet.pass(minutes(5));
    fleet.fail_over();
    fleet.silence(0);
    fleet.pass(Duration::from_secs(37));
    assert_eq!(fleet.running(), ["x"]);
    fleet.pass(Duration::from_secs(1));
    assert_eq!(fleet.running(), ["x", "x"]);
}

#[test]
fn a_frozen_lane_that_nobody_took_is_adopted_when_its_worker_returns() {
    let mut fleet = Fleet::new().worker("w", 1, 1000);
    fleet.submit("b", [lane("x")]);
    fleet.silence(0);
    fleet.pass(minutes(2));
    assert_eq!(fleet.states("b"), ["no_worker"]);
    fleet.hello(0);
    fleet.finish("x", Ending::Succeeded);
    assert_eq!(
        (fleet.grants().len(), fleet.lanes("b")[0].attempts.len()),
        (1, 1)
    );
}

#[test]
fn a_late_result_counts_unless_the_lane_was_cancelled() {
    let mut fleet = Fleet::new().worker("w", 2, 1000);
    fleet.submit(
        "b",
        [
            LaneSpec {
                on_lost: OnLost::Fail.into(),
                ..lane("late")
            },
            lane("cancelled"),
        ],
    );
    fleet.silence(0);
    fleet.pass(minutes(2));
    fleet.change(Verb::Cancel, "b", "cancelled").unwrap();
    assert_eq!(fleet.states("b"), ["failed", "cancelled"]);
    fleet.hello(0);
    fleet.finish("late", Ending::Succeeded);
    fleet.finish("cancelled", Ending::Succeeded);
    assert_eq!(fleet.states("b"), ["succeeded", "cancelled"]);
}

#[test]
fn a_cancelled_attempt_keeps_its_slot_until_it_is_dead() {
    let mut fleet = Fleet::new().worker("w", 1, 1000);
    fleet.submit("b", [lane("x"), lane("y")]);
    fleet.change(Verb::Cancel, "b", "x").unwrap();
    fleet.change(Verb::Retry, "b", "x").unwrap();
    assert_eq!(fleet.grants(), ["x"]);
    fleet.finish("x", Ending::Stopped);
    assert_eq!(fleet.grants(), ["x"]);
}

#[test]
fn a_clone_of_a_workers_machine_is_never_granted_the_same_fence() {
    let mut fleet = Fleet::new().worker("w", 1, 1000);
    fleet.submit("b", [lane("x")]);
    fleet.silence(0);
    fleet.pass(Duration::from_secs(25));
    fleet.clone_worker(0);
    assert_eq!(fleet.grants(), ["x"]);
}

#[test]
fn a_batch_that_may_get_a_late_result_is_not_folded_meanwhile() {
    let mut fleet = Fleet::new().worker("w", 1, 1000);
    fleet.config.archive_after = Duration::ZERO;
    fleet.fail_over();
    fleet.submit(
        "b",
        [LaneSpec {
            on_lost: OnLost::Fail.into(),
            ..lane("late")
        }],
    );
    fleet.silence(0);
    fleet.pass(minutes(60));
    assert!(!fleet.notes.contains(&"archive".into()));
    fleet.hello(0);
    fleet.finish("late", Ending::Succeeded);
    fleet.pass(minutes(1));
    assert!(fleet.notes.contains(&"archive".into()));
}

#[test]
fn a_run_leaves_the_retention_of_a_fleets_batches_to_its_coordinator() {
    let mut fleet = Fleet::new();
    fleet.submit("b", [lane("x")]);
    fleet.change(Verb::Cancel, "b", "").unwrap();
    fleet.config.retention = Duration::ZERO;
    for (mode, purged) in [(Mode::OneMachine, false), (Mode::Fleet, true)] {
        fleet.config.mode = mode;
        fleet.fail_over();
        fleet.pass(minutes(1));
        assert_eq!(fleet.notes.contains(&"purge".into()), purged);
    }
}

#[test]
fn no_view_of_a_batch_has_its_notify_url() {
    let mut fleet = Fleet::new();
    let notify = Some(laneway_proto::Webhook {
        url: "https://chat.example/hooks/1".into(),
        ..Default::default()
    });
    fleet.submit_with(
        BatchSettings {
            notify,
            ..named("b")
        },
        [lane("a")],
    );
    let shown = fleet.batch("b").settings.unwrap();
    assert_eq!((&*shown.name, shown.notify), ("b", None));
}
