//! Which lane goes first, and where it fits.

use laneway_proto::{Ending, LaneSpec};

use super::fleet::{Fleet, lane, minutes, sized};

#[test]
fn priority_comes_before_the_longest_path_and_that_before_file_order() {
    let mut fleet = Fleet::new();
    let estimated = |id, seconds: u64| LaneSpec {
        estimate_us: seconds * 1_000_000,
        ..lane(id)
    };
    let tail = LaneSpec {
        needs: vec![3],
        ..estimated("tail", 50)
    };
    fleet.submit(
        "b",
        [
            lane("first"),
            lane("second"),
            estimated("long", 30),
            estimated("head", 1),
            tail,
            LaneSpec {
                priority: Some(1),
                ..lane("urgent")
            },
        ],
    );
    assert_eq!(
        fleet.worker("w", 9, 1000).grants(),
        ["urgent", "head", "long", "first", "second"]
    );
}

#[test]
fn a_ready_lane_gains_a_step_every_30_minutes_up_to_priority_1() {
    let with = |id, priority| LaneSpec {
        priority: Some(priority),
        ..lane(id)
    };
    for (waited, expected) in [
        (29, ["p0", "p1", "p3", "old"]),
        (31, ["p0", "p1", "old", "p3"]),
        (200, ["p0", "old", "p1", "p3"]),
    ] {
        let mut fleet = Fleet::new();
        fleet.submit("a", [with("old", 4)]);
        fleet.pass(minutes(waited));
        fleet.fail_over();
        fleet.submit("b", [with("p3", 3), with("p1", 1), with("p0", 0)]);
        assert_eq!(
            fleet.worker("w", 9, 1000).grants(),
            expected,
            "after {waited} minutes"
        );
    }
}

#[test]
fn a_lane_ages_under_one_leader_too() {
    let mut fleet = Fleet::new();
    fleet.submit(
        "a",
        [LaneSpec {
            priority: Some(3),
            ..lane("old")
        }],
    );
    fleet.pass(minutes(31));
    fleet.submit("b", [lane("new")]);
    assert_eq!(fleet.worker("w", 2, 1000).grants(), ["old", "new"]);
}

#[test]
fn seven_lanes_of_300mb_run_three_at_once_on_1000mb() {
    let mut fleet = Fleet::new().worker("w", 8, 1000);
    fleet.submit("b", (0..7).map(|n| sized(&n.to_string(), 300)));
    for n in 0..7 {
        assert_eq!(fleet.running().len(), 3.min(7 - n));
        fleet.finish(&n.to_string(), Ending::Succeeded);
    }
    assert_eq!(fleet.states("b"), ["succeeded"; 7]);
}

#[test]
fn capacity_is_shared_by_all_batches_and_a_lane_that_does_not_fit_blocks_none() {
    let mut fleet = Fleet::new().worker("w", 8, 2000);
    fleet.submit("other", [sized("other", 1050)]);
    fleet.submit(
        "b",
        [sized("held", 840), sized("large", 200), sized("small", 100)],
    );
    assert_eq!(fleet.states("b"), ["running", "memory", "running"]);
}

#[test]
fn after_five_minutes_a_worker_is_kept_clear_for_a_large_lane() {
    let mut fleet = Fleet::new().worker("w", 8, 1000);
    fleet.submit("small", (0..20).map(|n| sized(&n.to_string(), 400)));
    fleet.submit("large", [sized("large", 900)]);
    fleet.grants();
    fleet.pass(minutes(4));
    fleet.finish("0", Ending::Succeeded);
    assert_eq!(fleet.grants(), ["2"]);

    fleet.pass(minutes(2));
    fleet.finish("1", Ending::Succeeded);
    fleet.pass(minutes(10));
    assert_eq!(fleet.running(), ["2"]);
    assert_eq!(fleet.states("small")[3], "queued");
    fleet.finish("2", Ending::Succeeded);
    assert_eq!(fleet.grants(), ["large"]);
    fleet.finish("large", Ending::Succeeded);
    assert_eq!(fleet.grants(), ["3", "4"]);
}

#[test]
fn a_lane_larger_than_every_worker_runs_alone() {
    let mut fleet = Fleet::new().worker("w", 8, 1000);
    fleet.submit("a", [lane("before")]);
    fleet.submit("b", [sized("huge", 5000)]);
    assert_eq!(fleet.states("b"), ["memory"]);
    fleet.finish("before", Ending::Succeeded);
    fleet.submit("c", [lane("after")]);
    fleet.fail_over();
    assert_eq!(fleet.running(), ["huge"]);
    assert!(fleet.lanes("b")[0].attempts[0].oversized);
}

#[test]
fn a_lane_waits_for_the_one_worker_that_is_large_enough() {
    let mut fleet = Fleet::new()
        .worker("small", 1, 100)
        .worker("large", 1, 1000);
    fleet.submit("b", [sized("one", 500), sized("two", 500)]);
    assert_eq!(fleet.states("b"), ["running", "slots"]);
}

#[test]
fn a_change_of_reason_is_logged_once() {
    let mut fleet = Fleet::new();
    fleet.submit("b", (0..5).map(|n| lane(&n.to_string())));
    fleet.pass(minutes(1));
    let mut fleet = fleet.worker("w", 1, 1000);
    fleet.finish("0", Ending::Succeeded);
    fleet.pass(minutes(1));
    let reasons: Vec<&str> = fleet
        .notes
        .iter()
        .filter_map(|note| note.strip_prefix("waits ")?.split(':').next())
        .collect();
    assert_eq!(reasons, ["(no_worker)", "(slots)"]);
}
