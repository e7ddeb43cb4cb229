//! Pools and locks.

use laneway_proto::{Ending, FleetSpec, LaneSpec, PoolItem, PoolSpec, Verb};

use super::fleet::{Fleet, lane, many, minutes};

fn pools(pools: &[(&str, &[&str])]) -> FleetSpec {
    let item = |url: &&str| PoolItem {
        url: (*url).into(),
        ..PoolItem::default()
    };
    let pool = |(name, urls): &(&str, &[&str])| {
        (
            (*name).into(),
            PoolSpec {
                items: urls.iter().map(item).collect(),
            },
        )
    };
    FleetSpec {
        pools: pools.iter().map(pool).collect(),
        ..FleetSpec::default()
    }
}

fn needing(pool: &str, id: &str) -> LaneSpec {
    LaneSpec {
        pools: vec![pool.into()],
        ..lane(id)
    }
}

fn locking(id: &str) -> LaneSpec {
    LaneSpec {
        locks: vec!["db".into()],
        ..lane(id)
    }
}

#[test]
fn of_six_lanes_that_need_a_pool_of_two_and_three_that_do_not_two_and_three_run() {
    let mut fleet = Fleet::new()
        .worker("w", 9, 1000)
        .with(pools(&[("p", &["http://a", "http://b"])]));
    fleet.submit(
        "b",
        many(6, needing("p", "")).chain(["x", "y", "z"].map(lane)),
    );
    fleet.fail_over();
    assert_eq!(fleet.running(), ["0", "1", "x", "y", "z"]);
    fleet.finish("1", Ending::Succeeded);
    assert_eq!(fleet.grant_of("2").variables["LANEWAY_POOL_P"], "http://b");
}

#[test]
fn two_batches_race_for_the_last_item_and_one_gets_it_under_whatever_name() {
    let mut fleet = Fleet::new().with(pools(&[
        ("p", &["HTTP://Host:80/"]),
        ("q", &["http://host"]),
    ]));
    fleet.submit("a", [needing("p", "one")]);
    fleet.submit("b", [needing("q", "other")]);
    let mut fleet = fleet.worker("w1", 9, 1000).worker("w2", 9, 1000);
    assert_eq!(
        (fleet.running(), fleet.states("b")),
        (vec!["one".into()], vec!["pool".into()])
    );
}

#[test]
fn a_loopback_item_exists_once_on_each_host() {
    let fleet = Fleet::new()
        .worker("w1", 9, 1000)
        .worker("w2", 9, 1000)
        .worker("w3", 9, 1000);
    let mut fleet = fleet
        .on_host(0, "shared")
        .on_host(1, "shared")
        .with(pools(&[("p", &["http://localhost:1"])]));
    fleet.submit("b", many(3, needing("p", "")));
    assert_eq!(
        fleet
            .running
            .iter()
            .map(|(worker, _)| *worker)
            .collect::<Vec<_>>(),
        [0, 2]
    );
}

#[test]
fn a_cancelled_attempt_keeps_its_lock_until_it_is_dead() {
    let mut fleet = Fleet::new().worker("w", 9, 1000);
    fleet.submit("b", many(2, locking("")));
    fleet.change(Verb::Cancel, "b", "0").unwrap();
    fleet.fail_over();
    assert_eq!(fleet.states("b")[1], "lock");
    fleet.finish("0", Ending::Stopped);
    assert_eq!(fleet.running(), ["1"]);
}

#[test]
fn a_frozen_attempt_whose_lock_was_freed_never_thaws() {
    let mut fleet = Fleet::new().worker("w", 1, 1000);
    fleet.submit("b", [locking("x")]);
    fleet.silence(0);
    fleet.pass(minutes(2));
    fleet.hello(0);
    assert_eq!(fleet.grants(), ["x", "x"]);
}
