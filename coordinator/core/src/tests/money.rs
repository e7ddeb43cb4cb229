//! Reservations, caps and the ledger.

use laneway_proto::{
    AccountSpec, BatchSettings, BatchState, Cost, Ending, FleetSpec, LaneResult, LaneSpec,
    OwnerSpec, Report, Tally, Verb,
};

use super::fleet::{Fleet, api, cents, lane, many, minutes, named, on, saying, subscription};

fn capped(cap: u64) -> BatchSettings {
    BatchSettings {
        budget: Some(cents(cap)),
        ..named("b")
    }
}

fn costing(estimate: u64, id: &str) -> LaneSpec {
    LaneSpec {
        cost_estimate: cents(estimate),
        ..lane(id)
    }
}

fn spent(ending: Ending, amount: u64) -> Report {
    Report {
        ending: ending.into(),
        spent: cents(amount),
        ..Report::default()
    }
}

fn asking(spent: u64, wants: u64) -> Tally {
    Tally {
        spent: cents(spent),
        wants: cents(wants),
        ..Tally::default()
    }
}

fn day_cap(cap: u64) -> FleetSpec {
    FleetSpec {
        day_usd: Some(cents(cap)),
        ..FleetSpec::default()
    }
}

#[test]
fn under_a_dollar_three_lanes_of_thirty_cents_run_and_seven_are_parked_until_the_cap_is_raised() {
    let mut fleet = Fleet::new().worker("w", 99, 1000);
    fleet.submit_with(capped(100), many(10, costing(30, "")));
    fleet.fail_over();
    assert_eq!(
        (fleet.running().len(), fleet.batch("b").reserved),
        (3, cents(90))
    );
    assert!(
        !fleet.batch("b").waiting[0].parked,
        "they wait while others hold reservations"
    );
    (0..3).for_each(|lane| fleet.report(&lane.to_string(), spent(Ending::Succeeded, 30)));
    let batch = fleet.batch("b");
    assert_eq!(
        (batch.state(), batch.cost.unwrap().metered),
        (BatchState::Parked, cents(90))
    );
    assert_eq!((batch.waiting[0].lanes, batch.waiting[0].parked), (7, true));
    fleet.set("budget.usd", capped(150));
    assert_eq!(fleet.running(), ["3", "4"]);
}

#[test]
fn every_scope_above_a_lane_must_have_the_money() {
    let cap = Some(cents(100));
    let fleets = [
        (day_cap(100), "the fleet"),
        (
            FleetSpec {
                accounts: vec![AccountSpec {
                    day_usd: cap,
                    ..api("a")
                }],
                ..FleetSpec::default()
            },
            "account `a`",
        ),
        (
            FleetSpec {
                owners: [(
                    "o".into(),
                    OwnerSpec {
                        day_usd: cap,
                        ..OwnerSpec::default()
                    },
                )]
                .into(),
                ..FleetSpec::default()
            },
            "owner `o`",
        ),
    ];
    for (mut spec, words) in fleets {
        spec.accounts
            .extend(spec.accounts.is_empty().then(|| api("a")));
        let mut fleet = Fleet::new().worker("w", 99, 1000).with(spec);
        for name in ["x", "y"] {
            fleet.submit_with(
                BatchSettings {
                    owner: "o".into(),
                    ..named(name)
                },
                [LaneSpec {
                    cost_estimate: cents(60),
                    ..on("a", name)
                }],
            );
        }
        fleet.report("x", spent(Ending::Succeeded, 50));
        fleet.fail_over();
        let reason = fleet.lanes("y").remove(0).reason.unwrap();
        assert!(reason.message.contains(words), "{reason:?}");
        assert_eq!(
            (fleet.batch("y").state(), reason.until),
            (BatchState::Running, 86_400_000_000)
        );
        fleet.jump(minutes(24 * 60));
        assert_eq!(fleet.running(), ["y"]);
    }
}

#[test]
fn an_open_reservation_carries_into_the_next_day_of_the_budgets_zone() {
    let mut fleet = Fleet::new().worker("w", 9, 1000).with(FleetSpec {
        timezone: "Asia/Tokyo".into(),
        ..day_cap(100)
    });
    fleet.submit(
        "b",
        [
            costing(90, "long"),
            costing(50, "big"),
            costing(40, "small"),
        ],
    );
    fleet.tally("long", asking(30, 0));
    fleet.jump(minutes(14 * 60 + 59));
    assert_eq!(fleet.running(), ["long"]);
    fleet.jump(minutes(1));
    assert_eq!(fleet.running(), ["long", "small"]);
}

#[test]
fn a_reservation_is_never_more_than_the_lanes_most_or_the_tightest_cap() {
    let mut fleet = Fleet::new().worker("w", 9, 1000).with(day_cap(500));
    fleet.submit(
        "a",
        [LaneSpec {
            cost_max: Some(cents(20)),
            ..costing(900, "small")
        }],
    );
    fleet.submit_with(capped(100), [costing(900, "large")]);
    assert_eq!(
        ["small", "large"].map(|lane| fleet.grant_of(lane).reserved),
        [cents(20), cents(100)]
    );
    fleet.tally("small", asking(20, 21));
    assert!(fleet.allowances[0].refusal.contains("`cost.max`"));
    fleet.report(
        "small",
        Report {
            refused: cents(1),
            ..spent(Ending::Failed, 20)
        },
    );
    assert_eq!(
        (fleet.states("a"), fleet.batch("a").state()),
        (vec!["budget".into()], BatchState::Parked)
    );
}

#[test]
fn a_running_lanes_request_beats_a_new_lanes_start() {
    let mut fleet = Fleet::new().worker("w", 9, 1000);
    fleet.submit_with(
        capped(100),
        [costing(40, "asks"), costing(40, "holds")]
            .into_iter()
            .chain(many(1, costing(30, ""))),
    );
    fleet.tally("asks", asking(40, 80));
    assert_eq!(fleet.allowances, []);
    fleet.tally("holds", asking(10, 0));
    fleet.report("holds", spent(Ending::Succeeded, 10));
    assert_eq!(
        (fleet.allowances[0].reserved, fleet.running()),
        (cents(80), vec!["asks".into()])
    );
}

#[test]
fn when_every_holder_waits_for_more_the_youngest_gives_its_reservation_up() {
    let mut fleet = Fleet::new().worker("w", 9, 1000);
    fleet.submit_with(capped(100), [costing(50, "old"), costing(50, "young")]);
    fleet.tally("old", asking(10, 70));
    assert_eq!(fleet.stops.len(), 0);
    fleet.tally("young", asking(10, 70));
    assert_eq!(
        (&fleet.stops, &fleet.allowances),
        (&vec![fleet.fence_of("young")], &Vec::new())
    );
    fleet.report("young", spent(Ending::Stopped, 10));
    assert_eq!(
        (fleet.allowances[0].reserved, &*fleet.states("b")[1]),
        (cents(70), "budget")
    );
    fleet.report("old", spent(Ending::Succeeded, 20));
    assert_eq!(fleet.grant_of("young").reserved, cents(60));
}

#[test]
fn a_lane_that_has_waited_half_an_hour_for_money_gives_its_slot_up() {
    let mut fleet = Fleet::new().worker("w", 9, 1000);
    fleet.submit_with(capped(100), [costing(90, "holds"), lane("asks")]);
    fleet.tally("asks", asking(0, 20));
    fleet.jump(minutes(29));
    assert_eq!(fleet.stops.len(), 0);
    fleet.jump(minutes(1));
    assert_eq!(fleet.stops, [fleet.fence_of("asks")]);
}

#[test]
fn lowering_a_cap_stops_new_spending_and_takes_nothing_back() {
    let mut fleet = Fleet::new().worker("w", 1, 1000);
    fleet.submit_with(capped(100), many(2, costing(50, "")));
    fleet.set("budget.usd", capped(10));
    fleet.tally("0", asking(50, 51));
    assert_eq!(
        (
            fleet.stops.len(),
            fleet.allowances[0].reserved,
            fleet.allowances[0].refusal.is_empty()
        ),
        (0, cents(50), false)
    );
    fleet.report("0", spent(Ending::Succeeded, 50));
    assert_eq!(fleet.batch("b").state(), BatchState::Parked);
}

#[test]
fn a_lost_attempt_is_charged_its_whole_reservation_until_its_worker_reports_the_truth() {
    let mut fleet = Fleet::new().worker("lost", 1, 1000).with(day_cap(1000));
    fleet.submit_with(capped(200), [costing(80, "x")]);
    fleet.tally("x", asking(10, 0));
    let mut fleet = fleet.worker("other", 1, 1000);
    fleet.silence(0);
    fleet.pass(minutes(1));
    let charged = |fleet: &mut Fleet| {
        [fleet.batch("b").cost, fleet.survey().budgets[0].spent].map(Option::unwrap)
    };
    assert_eq!(
        charged(&mut fleet),
        [Cost {
            metered: cents(10),
            presumed: cents(70),
            ..Cost::default()
        }; 2]
    );
    fleet.fail_over();
    fleet.report("x", spent(Ending::Succeeded, 25));
    assert_eq!(
        charged(&mut fleet),
        [Cost {
            metered: cents(25),
            ..Cost::default()
        }; 2]
    );
    assert_eq!(
        fleet.states("b"),
        ["running"],
        "only the cost of the late result counts"
    );
}

#[test]
fn a_frozen_attempt_gets_its_reservation_back() {
    let mut fleet = Fleet::new().worker("w", 1, 1000);
    fleet.submit(
        "b",
        [LaneSpec {
            cost_max: Some(cents(80)),
            ..costing(80, "x")
        }],
    );
    fleet.silence(0);
    fleet.pass(minutes(2));
    assert_eq!(fleet.states("b"), ["budget"]);
    fleet.hello(0);
    assert_eq!(
        (
            fleet.batch("b").cost,
            fleet.batch("b").reserved,
            fleet.grants().len()
        ),
        (None, cents(80), 1)
    );
}

#[test]
fn a_cancelled_attempt_keeps_its_reservation_until_it_is_dead() {
    let mut fleet = Fleet::new().worker("w", 9, 1000);
    fleet.submit_with(capped(100), many(2, costing(60, "")));
    fleet.change(Verb::Cancel, "b", "0").unwrap();
    assert_eq!(fleet.running(), ["0"]);
    fleet.report("0", spent(Ending::Stopped, 5));
    assert_eq!(
        (fleet.running(), fleet.batch("b").cost.unwrap().metered),
        (vec!["1".into()], cents(5))
    );
}

#[test]
fn cost_that_is_told_afterwards_is_booked_past_the_cap_and_stops_all_but_work_that_is_free() {
    let mut fleet = Fleet::new().worker("w", 1, 1000).with(day_cap(100));
    fleet.submit("b", many(2, lane("")));
    fleet.report(
        "0",
        saying(
            Ending::Succeeded,
            LaneResult {
                cost: Some(cents(250)),
                ..LaneResult::default()
            },
        ),
    );
    assert_eq!(
        fleet.survey().budgets[0].spent.unwrap().unmetered,
        cents(250)
    );
    fleet.submit("free", [lane("free")]);
    assert_eq!(
        (fleet.running(), &*fleet.states("b")[1]),
        (vec!["free".into()], "budget")
    );
}

#[test]
fn use_of_a_subscription_is_notional_and_under_no_cap() {
    let mut fleet = Fleet::new()
        .worker("w", 9, 1000)
        .accounts([subscription("s", None)]);
    fleet.submit_with(
        capped(0),
        [LaneSpec {
            cost_estimate: cents(50),
            ..on("s", "x")
        }],
    );
    fleet.report(
        "x",
        Report {
            spent: cents(30),
            ..saying(
                Ending::Succeeded,
                LaneResult {
                    cost: Some(cents(5)),
                    ..LaneResult::default()
                },
            )
        },
    );
    assert_eq!(
        fleet.batch("b").cost,
        Some(Cost {
            notional: cents(35),
            ..Cost::default()
        })
    );
}

#[test]
fn a_lanes_cost_is_the_sum_over_its_attempts_and_outlasts_a_retry() {
    let mut fleet = Fleet::new().worker("w", 1, 1000);
    fleet.submit("b", [lane("x")]);
    for lane in ["", "x", ""] {
        fleet.report("x", spent(Ending::Failed, 10));
        fleet.change(Verb::Retry, "b", lane).unwrap();
        fleet.fail_over();
    }
    assert_eq!(fleet.lanes("b")[0].cost.unwrap().metered, cents(30));
}
