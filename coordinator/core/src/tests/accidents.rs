//! Clocks that jump, twins, sleep, and coordinators with old fleet files.

use std::sync::Arc;
use std::time::Duration;

use laneway_model::time::Wall;
use laneway_proto::{Ending, FleetSpec, HoldRequest, LaneSpec, OnLost, Report};

use super::fleet::{Fleet, api, cents, lane, many, minutes, on};
use crate::GivenFleet;

const DAY: i64 = 86_400;

fn daily(dollars: u64) -> FleetSpec {
    FleetSpec {
        day_usd: Some(cents(100 * dollars)),
        ..FleetSpec::default()
    }
}

fn costing(id: &str) -> LaneSpec {
    LaneSpec {
        cost_estimate: cents(100),
        ..lane(id)
    }
}

fn spend_a_dollar(fleet: &mut Fleet, id: &str) {
    fleet.report(
        id,
        Report {
            ending: Ending::Succeeded.into(),
            spent: cents(100),
            ..Report::default()
        },
    );
}

#[test]
fn a_delay_or_hold_from_a_clock_that_was_ahead_does_not_outlast_its_length() {
    for fails_over in [false, true] {
        let mut fleet = Fleet::new().worker("w", 2, 1000).accounts([api("a")]);
        fleet.set_clock(2 * DAY);
        let for_us = Some(minutes(5).as_micros() as u64);
        fleet
            .ask(HoldRequest {
                account: "a".into(),
                for_us,
                ..Default::default()
            })
            .unwrap();
        fleet.submit(
            "b",
            [
                LaneSpec {
                    retries: 1,
                    ..lane("again")
                },
                on("a", "held"),
            ],
        );
        fleet.finish("again", Ending::Failed);
        fleet.pass(Duration::from_millis(500));
        assert_eq!(fleet.states("b"), ["retry_delay", "account_hold"]);

        fleet.set_clock(-2 * DAY);
        if fails_over {
            fleet.fail_over();
        }
        fleet.pass(minutes(4));
        assert_eq!(fleet.states("b"), ["running", "account_hold"]);
        fleet.pass(minutes(2));
        assert_eq!(fleet.states("b"), ["running"; 2]);
    }
}

#[test]
fn no_jump_of_the_clock_renews_the_days_budget_and_the_next_day_still_comes() {
    for jump in [2 * DAY, -2 * DAY] {
        let mut fleet = Fleet::new().worker("w", 1, 1000);
        fleet.jump(minutes(10 * 1440));
        let mut fleet = fleet.with(daily(1));
        fleet.submit("b", [costing("a"), costing("b")]);
        spend_a_dollar(&mut fleet, "a");

        for step in [jump, -jump] {
            fleet.set_clock(step);
            fleet.pass(minutes(1));
            assert_eq!(fleet.states("b"), ["succeeded", "budget"], "{step}");
        }
        fleet.jump(minutes(1440));
        assert_eq!(fleet.states("b"), ["succeeded", "running"]);
    }
}

#[test]
fn what_a_leader_spent_under_a_clock_that_was_ahead_counts_for_its_successor_for_one_day() {
    let mut fleet = Fleet::new().worker("w", 1, 1000).with(daily(1));
    fleet.set_clock(400 * DAY);
    fleet.fail_over();
    fleet.submit("b", [costing("a"), costing("b")]);
    spend_a_dollar(&mut fleet, "a");

    fleet.set_clock(-400 * DAY);
    fleet.fail_over();
    assert_eq!(fleet.states("b"), ["succeeded", "budget"]);
    fleet.jump(minutes(1440));
    assert_eq!(fleet.states("b"), ["succeeded", "running"]);
}

#[test]
fn a_jump_ahead_removes_no_history() {
    let mut fleet = Fleet::new().worker("w", 1, 1000);
    fleet.submit("b", [lane("a")]);
    fleet.finish("a", Ending::Succeeded);
    fleet.set_clock(400 * DAY);
    fleet.pass(minutes(1));
    assert!(!fleet.notes.contains(&"purge".into()));
}

#[test]
fn a_twin_gets_the_name_only_once_the_leases_of_the_first_have_run_out() {
    let mut fleet = Fleet::new().worker("w", 2, 1000);
    fleet.submit(
        "b",
        [LaneSpec {
            on_lost: OnLost::Fail.into(),
            ..lane("a")
        }],
    );

    let twin = fleet.fail_over_to_a_twin_of(0);
    fleet.hello(0);
    fleet.pass(minutes(2));
    assert_eq!(fleet.states("b"), ["running"]);

    fleet.silence(0);
    fleet.pass(minutes(2));
    fleet.hello(twin);
    fleet.submit("c", [lane("next")]);
    assert_eq!(fleet.running.last().unwrap().0, twin);
}

#[test]
fn a_lane_that_fails_across_a_sleep_runs_again_only_if_it_is_safe_to_repeat() {
    let mut fleet = Fleet::new().worker("w", 3, 1000);
    let with = |id, on_lost: OnLost| LaneSpec {
        on_lost: on_lost.into(),
        retries: 3,
        ..lane(id)
    };
    fleet.submit(
        "b",
        [
            with("retry", OnLost::Retry),
            with("fail", OnLost::Fail),
            with("wait", OnLost::Wait),
        ],
    );
    for id in ["retry", "fail", "wait"] {
        fleet.report(
            id,
            Report {
                ending: Ending::Failed.into(),
                slept: true,
                ..Report::default()
            },
        );
    }
    assert_eq!(fleet.states("b"), ["running", "failed", "needs_human"]);
}

#[test]
fn the_counts_by_reason_are_exact_however_many_kinds_of_lane_wait() {
    let mut fleet = Fleet::new().worker("w", 1, 1000);
    let own_kind = |(number, lane): (u64, LaneSpec)| {
        let runs_on = if number >= 700 {
            vec!["gpu".into()]
        } else {
            Vec::new()
        };
        LaneSpec {
            cost_estimate: number + 1,
            runs_on,
            ..lane
        }
    };
    fleet.submit("b", (0..).zip(many(1000, lane(""))).map(own_kind));

    let waiting = fleet
        .batch("b")
        .waiting
        .into_iter()
        .map(|it| (it.reason.unwrap().code, it.lanes));
    assert_eq!(
        Vec::from_iter(waiting),
        [("slots".into(), 699), ("no_worker".into(), 300)]
    );
}

#[test]
fn a_coordinator_that_was_left_behind_with_an_older_fleet_file_undoes_nothing() {
    let mut fleet = Fleet::new();
    let given = |fleet: &mut Fleet, dollars, modified_at| {
        fleet.pass(minutes(1));
        GivenFleet {
            fleet: Arc::new(crate::Fleet::new(daily(dollars))),
            read_at: fleet.now(),
            modified_at,
        }
    };
    let leads = |fleet: &mut Fleet, given: &GivenFleet| {
        fleet.pass(minutes(1));
        fleet.config.given_fleet = Some(given.clone());
        fleet.fail_over();
        fleet.spec().day_usd.unwrap() / cents(100)
    };
    let first = given(&mut fleet, 10, Wall(0));
    assert_eq!(leads(&mut fleet, &first), 10);
    let (second, standby) = (
        given(&mut fleet, 20, Wall(0)),
        given(&mut fleet, 25, Wall(0)),
    );
    assert_eq!(
        [&second, &first].map(|given| leads(&mut fleet, given)),
        [20, 20]
    );

    let mut fleet = fleet.with(daily(30));
    let restarted = [10, 20].map(|dollars| given(&mut fleet, dollars, Wall(0)));
    assert_eq!(
        [&standby, &restarted[0], &restarted[1]].map(|given| leads(&mut fleet, given)),
        [30; 3]
    );

    let now = fleet.now();
    let taken_back = given(&mut fleet, 10, now);
    assert_eq!(leads(&mut fleet, &taken_back), 10);
}
