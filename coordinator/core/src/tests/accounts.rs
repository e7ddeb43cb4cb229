//! Accounts: concurrency, room, holds, back-off and warm-up.

use std::time::Duration;

use laneway_model::time::Wall;
use laneway_proto::{
    AccountSpec, Ending, HoldRequest, LaneResult, LaneSpec, Reading, Report, Tally,
};

use super::fleet::{Fleet, api, deferred, lane, many, minutes, on, saying, subscription};

fn reading(used: u32, resets_at: Wall) -> Report {
    let windows = [(
        "five_hour".into(),
        Reading {
            used: used * 1000,
            resets_at: resets_at.0,
        },
    )]
    .into();
    saying(
        Ending::Succeeded,
        LaneResult {
            windows,
            ..LaneResult::default()
        },
    )
}

fn take_reading(fleet: &mut Fleet, account: &str, used: u32, resets_in: u64) {
    fleet.submit("probe", [on(account, "probe")]);
    fleet.report("probe", reading(used, fleet.now() + minutes(resets_in)));
}

fn hold(fleet: &mut Fleet, account: &str, length: Option<u64>) {
    let for_us = length.map(|length| minutes(length).as_micros() as u64);
    fleet
        .ask(HoldRequest {
            account: account.into(),
            for_us,
            ..Default::default()
        })
        .unwrap();
}

#[test]
fn two_api_accounts_run_256_of_300_lanes_at_once() {
    let mut fleet = Fleet::new()
        .worker("w", 1000, 1000)
        .accounts([api("a"), api("b")]);
    fleet.submit("b", many(300, on("all", "")));
    assert_eq!(fleet.running().len(), 256);
    assert_eq!(
        [fleet.grant_of("127"), fleet.grant_of("128")].map(|grant| &*grant.account),
        ["a", "b"]
    );
    assert_eq!(fleet.states("b")[299], "account_concurrency");
}

#[test]
fn with_80_used_a_share_of_2_and_a_most_of_85_two_fit() {
    let mut fleet = Fleet::new()
        .worker("w", 99, 1000)
        .accounts([subscription("s", Some(2))]);
    take_reading(&mut fleet, "s", 80, 60);
    fleet.submit("b", many(50, on("s", "")));
    fleet.fail_over();
    assert_eq!(fleet.running(), ["0", "1"]);
    fleet.finish("0", Ending::Succeeded);
    assert_eq!(
        fleet.running(),
        ["1", "2"],
        "room is looked at again at each completion"
    );
    assert_eq!(
        fleet.lanes("b")[3].reason.as_ref().unwrap().until,
        (fleet.now() + minutes(60)).0
    );
    fleet.jump(minutes(60));
    assert_eq!(fleet.running().len(), 42, "the reading has lapsed");
}

#[test]
fn with_no_reading_eight_fit_and_every_window_must_have_room() {
    let mut fleet = Fleet::new()
        .worker("w", 99, 1000)
        .accounts([subscription("s", None)]);
    fleet.submit("b", many(20, on("s", "")));
    assert_eq!(fleet.running().len(), 8);
    let mut report = reading(1, fleet.now() + minutes(60));
    let week = Reading {
        used: 84_000,
        resets_at: (fleet.now() + minutes(6000)).0,
    };
    report
        .said
        .as_mut()
        .unwrap()
        .windows
        .insert("seven_day".into(), week);
    fleet.report("0", report);
    assert!(
        fleet.lanes("b")[8]
            .reason
            .as_ref()
            .unwrap()
            .message
            .contains("84% of `seven_day`")
    );
}

#[test]
fn an_older_reading_never_replaces_a_newer() {
    let mut fleet = Fleet::new()
        .worker("w", 9, 1000)
        .accounts([subscription("s", Some(1))]);
    fleet.submit("b", many(3, on("s", "")));
    fleet.pass(minutes(1));
    let reset = fleet.now() + minutes(300);
    fleet.report("0", reading(60, reset));
    fleet.report("1", reading(40, reset));
    fleet.report("2", reading(99, fleet.now() + minutes(5)));
    assert_eq!(fleet.survey().accounts[0].windows[0].used, 60_000);
    take_reading(&mut fleet, "s", 10, 300);
    assert_eq!(
        fleet.survey().accounts[0].windows[0].used,
        10_000,
        "an attempt that began later knows better"
    );
}

#[test]
fn the_lane_share_is_learned_from_readings_and_survives_a_failover() {
    let mut fleet = Fleet::new()
        .worker("w", 1, 1000)
        .accounts([subscription("s", None)]);
    let reset = fleet.now() + minutes(300);
    fleet.submit("b", many(50, on("s", "")));
    for lane in 0..40 {
        fleet.report(&lane.to_string(), reading(2 * (lane + 1), reset));
        fleet.fail_over();
    }
    assert!((2000..2500).contains(&fleet.survey().accounts[0].lane_share));
}

#[test]
fn a_warm_prefix_goes_first_then_the_room_that_expires_soonest_then_api_accounts_in_file_order() {
    let small = |account| AccountSpec {
        concurrency: Some(1),
        ..account
    };
    let accounts = [
        api("z"),
        api("a"),
        subscription("late", Some(1)),
        subscription("soon", Some(1)),
    ];
    let mut fleet = Fleet::new()
        .worker("w", 9, 1000)
        .accounts(accounts.map(small));
    take_reading(&mut fleet, "late", 0, 200);
    take_reading(&mut fleet, "soon", 0, 100);
    fleet.submit("b", many(4, on("all", "")));
    assert_eq!(
        ["0", "1", "2", "3"].map(|lane| &*fleet.grant_of(lane).account),
        ["soon", "late", "z", "a"]
    );
    (0..4).for_each(|lane| fleet.finish(&lane.to_string(), Ending::Succeeded));

    fleet.submit(
        "c",
        [LaneSpec {
            prefix: "p".into(),
            ..on("a", "first")
        }],
    );
    fleet.finish("first", Ending::Succeeded);
    fleet.submit(
        "d",
        [LaneSpec {
            prefix: "p".into(),
            ..on("all", "second")
        }],
    );
    assert_eq!(fleet.grant_of("second").account, "a");
}

#[test]
fn a_usage_limit_moves_the_lane_to_another_account_and_only_a_person_shortens_the_hold() {
    let mut fleet = Fleet::new()
        .worker("w", 2, 1000)
        .accounts([api("a"), api("b")]);
    fleet.submit("b", many(2, on("all", "")));
    fleet.report("0", deferred("usage_limit", Some(minutes(180))));
    assert_eq!(fleet.grant_of("0").account, "b");
    fleet.report("1", deferred("usage_limit", Some(minutes(10))));
    hold(&mut fleet, "a", Some(20));
    fleet.fail_over();
    assert_eq!(
        fleet.survey().holds[0].until,
        (fleet.now() + minutes(180)).0
    );
    hold(&mut fleet, "a", None);
    assert_eq!(fleet.survey().holds, []);
}

#[test]
fn a_usage_limit_counts_only_if_it_names_no_reset_and_no_work_was_done() {
    let endings = [
        (deferred("usage_limit", None), "failed"),
        (deferred("usage_limit", Some(minutes(15))), "running"),
        (
            Report {
                progressed: true,
                ..deferred("usage_limit", None)
            },
            "running",
        ),
    ];
    for (report, state) in endings {
        let mut fleet = Fleet::new().worker("w", 1, 1000).accounts([api("a")]);
        fleet.submit("b", [on("a", "x")]);
        for _ in 0..3 {
            fleet.report("x", report.clone());
            fleet.jump(minutes(15) - Duration::from_secs(1));
            assert_eq!(fleet.running().len(), 0);
            fleet.pass(Duration::from_secs(1));
        }
        assert_eq!(fleet.states("b"), [state]);
    }
}

#[test]
fn an_account_with_no_credit_is_out_until_it_is_cleared() {
    let mut fleet = Fleet::new().worker("w", 1, 1000).accounts([api("a")]);
    fleet.submit("b", [on("a", "x")]);
    for code in ["out_of_credit", "bad_credential"].repeat(3) {
        fleet.report("x", deferred(code, None));
        fleet.jump(minutes(100_000));
        fleet.fail_over();
        assert_eq!(fleet.states("b"), ["account_out"]);
        hold(&mut fleet, "", None);
    }
    assert_eq!(fleet.states("b"), ["running"]);
}

#[test]
fn a_rate_limit_halves_the_concurrency_once_for_a_burst_and_each_success_gives_one_back() {
    let mut fleet = Fleet::new().worker("w", 99, 1000).accounts([AccountSpec {
        concurrency: Some(8),
        ..api("a")
    }]);
    fleet.submit("b", many(40, on("a", "")));
    let burst = |fleet: &mut Fleet| {
        fleet
            .running()
            .iter()
            .for_each(|lane| fleet.report(lane, deferred("rate_limit", Some(minutes(1)))));
        fleet.fail_over();
        fleet.running().len()
    };
    assert_eq!([(); 5].map(|()| burst(&mut fleet)), [4, 2, 1, 1, 1]);
    assert_eq!(
        (fleet.survey().holds.len(), &*fleet.states("b")[0]),
        (0, "retry_delay")
    );
    for expected in [2, 3, 4] {
        fleet.finish(&fleet.running()[0], Ending::Succeeded);
        assert_eq!(fleet.running().len(), expected);
    }
    fleet.report(
        &fleet.running()[0],
        deferred("rate_limit", Some(Duration::from_secs(61))),
    );
    assert_eq!(fleet.survey().holds[0].source, "usage_limit");
}

#[test]
fn lanes_with_one_prefix_follow_the_first_response_or_its_end_or_two_minutes() {
    let releases: [fn(&mut Fleet); 3] = [
        |fleet| {
            fleet.tally(
                "0",
                Tally {
                    warm: true,
                    ..Tally::default()
                },
            )
        },
        |fleet| fleet.finish("0", Ending::Succeeded),
        |fleet| fleet.pass(Duration::from_secs(1)),
    ];
    for release in releases {
        let mut fleet = Fleet::new().worker("w", 9, 1000).accounts([api("a")]);
        fleet.submit(
            "b",
            many(
                3,
                LaneSpec {
                    prefix: "p".into(),
                    ..on("a", "")
                },
            )
            .chain([on("a", "plain")]),
        );
        fleet.pass(Duration::from_secs(119));
        fleet.fail_over();
        assert_eq!(
            fleet.states("b"),
            ["running", "warm_up", "warm_up", "running"]
        );
        release(&mut fleet);
        assert_eq!(fleet.states("b")[1..], ["running"; 3]);
    }
}

#[test]
fn a_prefix_stays_warm_for_five_minutes_after_its_last_use() {
    for (idle, started) in [(4, 2), (5, 1)] {
        let mut fleet = Fleet::new().worker("w", 9, 1000);
        let prefixed = LaneSpec {
            prefix: "p".into(),
            ..lane("first")
        };
        fleet.submit("a", [prefixed.clone()]);
        fleet.pass(minutes(10));
        fleet.finish("first", Ending::Succeeded);
        fleet.pass(minutes(idle));
        fleet.submit("b", many(2, prefixed));
        assert_eq!(fleet.running().len(), started);
    }
}
