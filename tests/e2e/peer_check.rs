//! Coordinators that are set up differently from their leader, and the ways to change a set-up on
//! purpose.

use crate::support::etcd::Etcd;
use crate::support::fleet::Fleet;
use crate::support::site::Site;
use crate::support::{holding, until};

/// One coordinator leads, a lane runs, and a second coordinator has yet to start.
fn fleet() -> Fleet {
    let mut fleet = Fleet::planned(Site::new(), Some(Etcd::start(1)), 2, "--leader-ttl 2s");
    fleet.start_coordinator(0, "");
    fleet.until_coordinators(1);
    fleet.add_worker("w", "");
    fleet.submit(
        "b",
        &holding(1).replace("defaults: {", "defaults: { on_lost: fail,"),
    );
    fleet.until_started(1);
    fleet
}

fn finishes_its_lane(fleet: &Fleet) {
    fleet.open_gate();
    fleet.run("wait b").exits(0);
    fleet.record().assert_each_ran_once(1);
}

#[test]
fn one_with_another_blob_store_does_not_stand_even_alone_unless_it_is_told_to_take_over() {
    let mut fleet = fleet();
    fleet.start_coordinator(1, "--state-dir other");
    fleet.coordinators[1]
        .until_it_says("does not stand for election, since it has another blob store");
    fleet.until_coordinators(1);

    fleet.coordinators[0].kill();
    fleet.start_coordinator(1, "--state-dir other");
    fleet.coordinators[1].until_it_says("does not stand for election");
    fleet
        .run("status --patience 1s")
        .exits(4)
        .says("give it the same --blobs");

    fleet.start_coordinator(1, "--state-dir other --take-over");
    finishes_its_lane(&fleet);
    fleet.start_coordinator(0, "");
    fleet.coordinators[0].until_it_says("another blob store");
}

#[test]
fn one_with_other_tokens_does_not_stand_and_a_rotation_costs_no_lane() {
    let mut fleet = fleet();
    fleet.site.set("LANEWAY_WORKER_TOKEN", "new-secret");
    fleet.start_coordinator(1, "");
    fleet.coordinators[1].until_it_says("LANEWAY_WORKER_TOKEN_PREVIOUS");
    assert!(!fleet.coordinators[1].stderr().contains("-secret"));

    fleet
        .site
        .set("LANEWAY_WORKER_TOKEN_PREVIOUS", "worker-secret");
    fleet.start_coordinator(1, "");
    fleet.coordinators[1].until_it_says("this one stands by");
    fleet.run("handover").exits(0);
    fleet.coordinators[0].until_it_says("lacks the worker token");
    finishes_its_lane(&fleet);

    fleet.add_worker("new", "");
    fleet
        .site
        .env
        .retain(|(name, _)| !name.ends_with("_PREVIOUS"));
    fleet.start_coordinator(1, "");
    until("the new worker is let in", || {
        fleet.worker_state("new") == "ready"
    });
    assert_ne!(fleet.worker_state("w"), "ready");
}

#[test]
fn a_fleet_file_given_at_the_start_counts_when_it_has_changed_and_undoes_no_apply() {
    let mut fleet = Fleet::planned(
        Site::with("given.yaml", "budget: { day_usd: 100 }"),
        None,
        1,
        "--fleet given.yaml",
    );
    let restart = |fleet: &mut Fleet, cap: &str| {
        fleet.start_coordinator(0, "");
        fleet.run("budget").exits(0).says(cap);
    };
    restart(&mut fleet, "$100.00");
    fleet.apply("budget: { day_usd: 50 }");
    restart(&mut fleet, "$50.00");
    fleet.write("given.yaml", "budget: { day_usd: 1 }");
    restart(&mut fleet, "$1.00");
}
