//! Where a batch's time went.

use laneway_proto::{Ending, LaneSpec};

use super::fleet::{Fleet, deferred, lane, many, minutes, on, subscription};

/// In whole minutes.
fn waited(fleet: &mut Fleet, batch: &str) -> Vec<(String, u64)> {
    fleet
        .batch(batch)
        .waited_us
        .into_iter()
        .map(|(code, time)| (code, (time + 30_000_000) / 60_000_000))
        .collect()
}

#[test]
fn waits_are_summed_over_the_lanes_and_a_dependency_is_not_one() {
    let mut fleet = Fleet::new().worker("w", 1, 1000);
    fleet.submit(
        "b",
        many(3, lane("")).chain([LaneSpec {
            needs: vec![0, 1, 2],
            ..lane("last")
        }]),
    );
    for _ in 0..4 {
        fleet.pass(minutes(2));
        fleet.finish(&fleet.running()[0], Ending::Succeeded);
    }
    assert_eq!(waited(&mut fleet, "b"), [("slots".into(), 6)]);
}

#[test]
fn a_failover_forgets_a_minute_at_most_and_nothing_of_a_finished_batch() {
    let mut fleet = Fleet::new()
        .worker("w", 1, 1000)
        .accounts([subscription("a", None)]);
    fleet.submit("b", [on("a", "x")]);
    fleet.report("x", deferred("usage_limit", Some(minutes(10))));
    fleet.pass(minutes(5));
    fleet.fail_over();
    assert_eq!(waited(&mut fleet, "b"), [("account_hold".into(), 4)]);

    fleet.pass(minutes(7));
    fleet.finish("x", Ending::Succeeded);
    let before = fleet.batch("b").waited_us;
    fleet.fail_over();
    assert_eq!(fleet.batch("b").waited_us, before);
}

#[test]
fn the_end_of_a_batch_saves_its_waits() {
    let mut fleet = Fleet::new().worker("w", 1, 1000);
    fleet.submit("b", many(2, lane("")));
    fleet.pass(minutes(1) * 3 / 4);
    (0..2).for_each(|_| fleet.finish(&fleet.running()[0], Ending::Succeeded));
    fleet.fail_over();
    assert_eq!(waited(&mut fleet, "b"), [("slots".into(), 1)]);
}
