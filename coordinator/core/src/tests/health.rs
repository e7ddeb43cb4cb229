//! The breaker, the deadline, sick workers and deferrals.

use std::time::Duration;

use laneway_proto::{BatchSettings, BatchState, Breaker, Ending, Verb};

use super::fleet::{Fleet, deferred, lane, many, minutes, named};

fn lane_on(fleet: &Fleet, worker: usize) -> Option<String> {
    fleet
        .running
        .iter()
        .find(|(on, _)| *on == worker)
        .map(|(_, grant)| grant.spec.as_ref().unwrap().id.clone())
}

fn err_on(fleet: &mut Fleet, worker: usize) {
    fleet.finish(
        &lane_on(fleet, worker).expect("it has a lane"),
        Ending::Error,
    );
}

#[test]
fn three_errors_in_thirty_minutes_trip_the_breaker_until_someone_resumes() {
    let mut fleet = Fleet::new().worker("w", 2, 1000);
    fleet.submit("b", many(9, lane("")));
    for pause in [31, 1, 28] {
        err_on(&mut fleet, 0);
        fleet.jump(minutes(pause));
        fleet.fail_over();
    }
    assert_eq!(fleet.running().len(), 2);
    err_on(&mut fleet, 0);
    fleet.fail_over();
    assert_eq!(
        (fleet.running().len(), &*fleet.states("b")[8]),
        (1, "breaker")
    );
    fleet.finish(&fleet.running()[0], Ending::Succeeded);
    assert_eq!(fleet.batch("b").state(), BatchState::Parked);
    fleet.change(Verb::Resume, "b", "").unwrap();
    (0..2).for_each(|_| err_on(&mut fleet, 0));
    assert_eq!(fleet.running().len(), 2);
}

#[test]
fn a_breaker_that_is_off_never_trips() {
    let mut fleet = Fleet::new().worker("w", 1, 1000);
    fleet.submit_with(
        BatchSettings {
            breaker: Some(Breaker {
                off: true,
                ..Breaker::default()
            }),
            ..named("b")
        },
        many(3, lane("")),
    );
    (0..6).for_each(|_| err_on(&mut fleet, 0));
    assert_eq!(fleet.states("b"), ["failed"; 3]);
}

#[test]
fn a_sick_worker_is_taken_out_and_tried_again_with_one_lane_and_trips_no_breaker() {
    let mut fleet = Fleet::new().worker("sick", 2, 1000).worker("well", 1, 1000);
    fleet.submit("b", many(20, lane("")));
    (0..4).for_each(|_| err_on(&mut fleet, 0));
    assert_eq!(
        (lane_on(&fleet, 0), &*fleet.states("b")[19]),
        (None, "slots")
    );
    fleet.pass(Duration::from_secs(62));
    assert_eq!(fleet.running().len(), 2);
    err_on(&mut fleet, 0);
    fleet.pass(minutes(1));
    assert_eq!(lane_on(&fleet, 0), None);
    fleet.pass(Duration::from_secs(62));
    fleet.finish(&lane_on(&fleet, 0).unwrap(), Ending::Succeeded);
    assert_eq!(fleet.running().len(), 3);
    fleet.finish(&lane_on(&fleet, 1).unwrap(), Ending::Error);
    assert!(
        fleet
            .states("b")
            .iter()
            .all(|state| state != "breaker" && state != "failed")
    );
}

#[test]
fn nothing_starts_after_the_deadline_and_the_rest_is_parked() {
    let mut fleet = Fleet::new().worker("w", 1, 1000);
    let within_an_hour = BatchSettings {
        deadline_in_us: Some(minutes(60).as_micros() as u64),
        ..named("b")
    };
    fleet.submit_with(within_an_hour.clone(), many(3, lane("")));
    fleet.jump(minutes(59));
    fleet.fail_over();
    fleet.finish("0", Ending::Succeeded);
    fleet.jump(minutes(1));
    fleet.finish("1", Ending::Succeeded);
    assert_eq!(fleet.states("b"), ["succeeded", "succeeded", "deadline"]);
    fleet.set("deadline", within_an_hour);
    assert_eq!(fleet.running(), ["2"]);
}

#[test]
fn a_busy_host_is_left_at_once_for_another_and_tried_again_in_a_minute_uncounted() {
    let mut fleet = Fleet::new().worker("a", 1, 1000).worker("b", 1, 1000);
    fleet.submit("b", [lane("x")]);
    for _ in 0..5 {
        fleet.report("x", deferred("host_busy", None));
        assert_eq!(lane_on(&fleet, 1).as_deref(), Some("x"));
        fleet.report("x", deferred("host_busy", None));
        fleet.pass(Duration::from_secs(59));
        assert_eq!(fleet.states("b"), ["retry_delay"]);
        fleet.pass(Duration::from_secs(1));
    }
    assert_eq!(fleet.states("b"), ["running"]);
}

#[test]
fn any_other_deferral_waits_two_minutes_doubling_at_most_thirty_and_fails_after_three() {
    for (asked, delays) in [
        (None, [2, 4]),
        (Some(minutes(7)), [7, 7]),
        (Some(minutes(600)), [30, 30]),
    ] {
        let mut fleet = Fleet::new().worker("w", 1, 1000);
        fleet.submit("b", [lane("x")]);
        for delay in delays {
            fleet.report("x", deferred("flaky_network", asked));
            assert_eq!(
                fleet.lanes("b")[0].reason.as_ref().unwrap().until,
                (fleet.now() + minutes(delay)).0
            );
            fleet.jump(minutes(delay));
        }
        fleet.report("x", deferred("flaky_network", asked));
        assert_eq!(
            fleet.lanes("b")[0].detail,
            "deferred too often (flaky_network)"
        );
    }
}
