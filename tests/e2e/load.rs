//! `laneway load`.

use serde_json::json;

use crate::support::fleet::{Fleet, Store};
use crate::support::{alike, column, until};

#[test]
fn simulated_workers_finish_lanes_that_ask_for_them_and_are_given_no_real_ones() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.run("load --workers 0").exits(2).says("--workers");
    fleet
        .shell("LANEWAY_WORKER_TOKEN=wrong $LANEWAY load")
        .exits(4)
        .says("refused the token");
    let mut load = fleet.start("load --workers 1 --json");
    fleet.write(
        "b.yaml",
        alike(300, "run: touch $SITE/ran, runs_on: simulated"),
    );
    fleet
        .run("submit b.yaml --wait")
        .exits(0)
        .says("300 succeeded");
    assert!(!fleet.path("ran").exists());
    fleet.submit("real", &alike(1, "run: touch $SITE/ran"));
    fleet.until_reason("real l0", "no_worker");
    fleet.add_worker("w", "");
    fleet.run("wait real").exits(0);
    assert!(fleet.path("ran").exists());
    load.ctrl_c();
    assert_eq!(
        load.finish().exits(0).json(),
        json!({ "simulated_workers": 1, "finished": 300, "leases_lost": 0, "handed_back": 0 })
    );
    until("the leader sees that they are gone", || {
        fleet.worker_state("simulated-1") != "ready"
    });
    fleet.run("submit b.yaml").exits(0);
    fleet.until_reason_says("b l0", "no_worker", &["`laneway load`"]);
}

#[test]
fn a_fleet_beyond_the_usual_limit_on_files_keeps_every_lease_through_a_failover() {
    let mut fleet = Fleet::planned(crate::support::site::Site::new(), None, 2, "");
    let limited = |fleet: &Fleet, words: &str| {
        crate::support::process::Process::start(
            fleet
                .program("sh")
                .args(["-c", &format!("ulimit -Sn 64; exec $LANEWAY {words}")]),
        )
    };
    fleet.coordinators = fleet
        .addresses
        .iter()
        .map(|address| limited(&fleet, &format!("coordinator --listen {address}")))
        .collect();
    fleet.until_coordinators(2);
    let mut load = limited(&fleet, "load --workers 100 --slots 3 --lane-time 1d --json");
    fleet.submit("b", &alike(301, "run: 'true', runs_on: simulated"));
    let leases = |fleet: &Fleet| column(&fleet.json("leases"), "fence");
    until("every slot is taken", || leases(&fleet).len() == 300);
    let (before, leader) = (leases(&fleet), fleet.leader());
    fleet.coordinators[leader].kill();
    until("all are back", || {
        column(&fleet.json("workers"), "state") == ["ready"; 100]
    });
    assert_eq!(leases(&fleet), before);
    load.ctrl_c();
    assert_eq!(load.finish().exits(0).json()["leases_lost"], 0);
}

#[test]
fn one_commit_holds_more_than_etcd_takes_in_one_list_and_a_successor_finds_all_of_it() {
    let mut fleet = Fleet::new(Store::Etcd(1), 2, "");
    let _load = fleet.start("load --workers 1 --slots 2500 --lane-time 1d");
    until("it is in", || {
        column(&fleet.json("workers"), "state") == ["ready"]
    });
    fleet.submit("b", &alike(2500, "run: 'true', runs_on: simulated"));
    let leases = |fleet: &Fleet| column(&fleet.json("leases"), "fence");
    until("every slot is taken", || leases(&fleet).len() == 2500);
    let everything = Some(etcd_client::GetOptions::new().with_prefix());
    let stored = fleet
        .etcd()
        .call(async |etcd| etcd.get("/laneway/leases/", everything).await);
    let mut revisions: Vec<_> = stored
        .kvs()
        .iter()
        .map(|lease| lease.create_revision())
        .collect();
    revisions.sort();
    let largest = revisions
        .chunk_by(|a, b| a == b)
        .map(<[_]>::len)
        .max()
        .unwrap();
    assert!(
        revisions.len() == 2500 && largest > 1000,
        "{largest} of {} in one commit",
        revisions.len()
    );
    let (before, leader) = (leases(&fleet), fleet.leader());
    fleet.coordinators[leader].kill();
    until("it is back", || {
        column(&fleet.json("workers"), "state") == ["ready"]
    });
    assert_eq!(leases(&fleet), before);
}
