//! Workers that are cut off, killed or drained.

use crate::support::fleet::{Fleet, Store};
use crate::support::process::is_alive;
use crate::support::proxy::Proxy;
use crate::support::{holding, until};

/// One lane, running on the worker `far`, which is behind the relay.
fn far_away(batch: &str, worker_flags: &str) -> (Fleet, Proxy) {
    let (mut fleet, relay) = Fleet::behind_a_relay(Store::Etcd(1), "--lease-ttl 2s");
    fleet.add_worker(
        "far",
        &format!("--coordinator {} {worker_flags}", relay.url()),
    );
    fleet.submit("b", batch);
    fleet.until_started(1);
    (fleet, relay)
}

fn on_lost(policy: &str) -> String {
    holding(1).replace("{ run", &format!("{{ on_lost: {policy}, run"))
}

#[test]
fn f1_a_lane_given_away_never_overlaps_with_its_first_attempt_which_is_killed_on_return() {
    for cgroups in ["on", "off", "sessions"] {
        let (mut fleet, relay) = Fleet::behind_a_relay(Store::Etcd(1), "--lease-ttl 2s");
        fleet.site.set("LANEWAY_CGROUPS", cgroups);
        fleet.add_worker("far", &format!("--coordinator {}", relay.url()));
        // It would note even a SIGTERM, were it ever thawed for one.
        fleet.submit(
            "b",
            "lanes: { l0: { run: 'trap \"note term\" TERM HUP; . $HOLD' } }",
        );
        fleet.until_started(1);
        fleet.add_worker("near", "");
        relay.cut();
        fleet.until_started(2);
        let first = fleet.record().starts()[0].pid;
        assert!(is_alive(first), "it is frozen, not killed");
        relay.mend();
        until("the first attempt is killed", || !is_alive(first));
        fleet.open_gate();
        fleet.run("wait b").exits(0);
        fleet.record().assert_no_overlap();
        assert_eq!(fleet.endings("b l0"), ["lost", "succeeded"]);
    }
}

#[test]
fn f6_both_sides_notice_a_stream_on_which_nothing_flows_and_the_worker_dials_again() {
    let (fleet, relay) = far_away(&holding(1), "");
    relay.cut();
    // Neither side sees a connection close, so each has only the silence to go by.
    fleet.workers[0].until_it_says("the leader has gone silent");
    fleet.coordinators[0].until_it_says("nothing came on its stream");
    relay.swallow_open();
    until("it is back", || fleet.worker_state("far") == "ready");
    fleet.open_gate();
    fleet.run("wait b").exits(0);
    fleet.record().assert_each_ran_once(1);
}

#[test]
fn a_lane_that_is_frozen_past_orphan_after_is_killed() {
    let (fleet, relay) = far_away(&holding(1), "--orphan-after 1s");
    relay.cut();
    until("it is killed", || !is_alive(fleet.record().starts()[0].pid));
    fleet.open_gate();
    relay.mend();
    fleet.run("wait b").exits(0);
    assert!(
        fleet.json("why b l0")["attempts"][0]["detail"]
            .as_str()
            .unwrap()
            .contains("--orphan-after")
    );
}

#[test]
fn on_lost_fail_fails_the_lane() {
    let (mut fleet, _relay) = far_away(&on_lost("fail"), "");
    fleet.add_worker("near", "");
    fleet.workers[0].kill();
    fleet.run("wait b").exits(1).says("out of touch");
    assert_eq!(fleet.endings("b l0"), ["lost"]);
}

#[test]
fn on_lost_wait_keeps_the_lane_running_until_its_worker_returns() {
    let (mut fleet, relay) = far_away(&on_lost("wait"), "");
    fleet.add_worker("near", "");
    relay.cut();
    assert!(
        fleet
            .until_reason("b l0", "worker_lost")
            .contains("laneway retry b@1 l0")
    );
    assert_eq!(fleet.json("leases")[0]["state"], "overdue");
    fleet.until_beating(1);
    relay.mend();
    until("it counts as running again", || {
        fleet.states("b") == ["running"]
    });
    fleet.open_gate();
    fleet.run("wait b").exits(0);
    fleet.record().assert_each_ran_once(1);
}

#[test]
fn on_lost_wait_runs_the_lane_again_only_when_a_person_says_so() {
    let (mut fleet, _relay) = far_away(&on_lost("wait"), "");
    fleet.add_worker("near", "");
    fleet.workers[0].kill();
    fleet.until_reason("b l0", "worker_lost");
    fleet.run("retry b l0").exits(0);
    fleet.until_started(2);
    fleet.workers[1].kill();
    fleet.add_worker("near", "");
    fleet.run("wait b").exits(1);
    assert_eq!(
        (fleet.states("b"), fleet.record().starts().len()),
        (vec!["needs_human".into()], 2)
    );
}

/// Saves its progress, and tells what it finds.
pub const SAVER: &str = r#"
lanes:
  l0:
    run: |
      cd $LANEWAY_CHECKPOINT
      if [ -e link ]; then echo "$LANEWAY_WORKER found $(./link)"; else
        mkdir -p deep/er; printf '#!/bin/sh\necho step 7' > deep/er/step; chmod +x deep/er/step
        head -c 3000000 /dev/urandom > large; ln -s deep/er/step link
      fi
      . $HOLD
"#;

/// Waits until the folder has been uploaded as `SAVER` leaves it.
pub fn until_saved(fleet: &Fleet) {
    until("the checkpoint is saved", || {
        fleet
            .shell("for f in state/blobs/batches/*/checkpoints/0/*; do tar tf $f; done")
            .stdout
            .contains("link")
    });
}

#[test]
fn a_checkpoint_is_restored_on_another_worker_after_the_first_is_killed() {
    let (mut fleet, _relay) = far_away(SAVER, "--state-dir far");
    until_saved(&fleet);
    fleet.workers[0].kill();
    fleet.open_gate();
    fleet.add_worker("near", "");
    fleet.run("wait b").exits(0);
    assert_eq!(fleet.run("logs b l0").stdout, "near found step 7\n");
}

#[test]
fn a_drained_worker_gets_nothing_new_across_a_failover_until_it_is_undrained() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.add_worker("w", "--slots 1");
    fleet.submit("b", &holding(2));
    fleet.until_started(1);
    fleet.run("drain x").exits(2).says("there is no worker `x`");
    assert_eq!(fleet.json("drain w")["state"], "draining");
    fleet.start_coordinator(0, "");
    fleet.open_gate();
    until("it is drained", || fleet.worker_state("w") == "drained");
    assert!(
        fleet
            .until_reason("b l1", "no_worker")
            .contains("laneway undrain w")
    );
    fleet.run("undrain w").exits(0).says("w is ready");
    fleet.run("wait b").exits(0);
}

#[test]
fn a_drain_with_a_timeout_moves_the_lane_with_its_checkpoint() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.add_worker("old", "");
    fleet.submit("b", SAVER);
    fleet.until_started(1);
    fleet.add_worker("new", "");
    fleet.run("drain old --timeout 0").exits(0);
    fleet.until_started(2);
    fleet.open_gate();
    fleet.run("wait b").exits(0);
    fleet.record().assert_no_overlap();
    assert_eq!(
        (fleet.endings("b l0"), fleet.run("logs b l0").stdout),
        (
            vec!["lost".into(), "succeeded".into()],
            "new found step 7\n".into()
        )
    );
}

#[test]
fn a_checkpoint_survives_a_worker_that_dies_while_it_unpacks() {
    let batch = "lanes: { l0: { run: 'cd $LANEWAY_CHECKPOINT; [ -e 1 ] || seq 20000 | xargs touch; ls | wc -l; . $HOLD' } }";
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.add_worker("old", "");
    fleet.submit("b", batch);
    fleet.until_started(1);
    fleet.add_worker("new", "");
    fleet.run("drain old --timeout 0").exits(0);
    let berth = fleet.path("state/workers/w-new/berths/0");
    until("it unpacks", || {
        ["checkpoint/1", "work/checkpoint/1"]
            .iter()
            .any(|first| berth.join(first).exists())
    });
    fleet.workers[1].kill();
    fleet.open_gate();
    fleet.add_worker("new", "");
    fleet.run("wait b").exits(0);
    assert_eq!(fleet.run("logs b l0").stdout, "20000\n");
}

#[test]
fn a_copy_of_a_workers_folder_is_another_worker_and_touches_none_of_its_lanes() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.add_worker("w", "");
    fleet.submit("b", &holding(1));
    fleet.until_started(1);
    fleet
        .shell("mkdir copy && cp -r state/workers copy")
        .exits(0);
    let copy = fleet.spawn_worker("w", "--state-dir copy");
    copy.until_it_says("another worker named `w` runs lanes");
    fleet.until_beating(1);
    fleet.open_gate();
    fleet.run("wait b").exits(0);
    fleet.record().assert_each_ran_once(1);
}
