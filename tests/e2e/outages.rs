//! With no leader at all, lanes freeze, and go on afterwards.

use std::time::Duration;

use etcd_client::{AlarmAction, AlarmOptions, AlarmType, CompactionOptions};
use rustix::process::Signal;

use crate::support::etcd::Etcd;
use crate::support::fleet::{Fleet, Store};
use crate::support::process::is_alive;
use crate::support::site::Site;
use crate::support::{free_address, holding, until};

const LEASE: Duration = Duration::from_secs(2);

/// The outage lasts several lease times, and longer than the lanes' timeout, to which frozen time
/// does not count.
fn survive(members: usize, begin: impl Fn(&mut Fleet), end: impl Fn(&mut Fleet)) {
    let mut fleet = Fleet::new(Store::Etcd(members), 2, "--lease-ttl 2s --leader-ttl 2s");
    ["w1", "w2"]
        .iter()
        .for_each(|name| fleet.add_worker(name, "--slots 2"));
    fleet.write("b.yaml", holding(6));
    let mut submit = fleet.start("submit b.yaml --wait --timeout 8s");
    fleet.until_started(4);
    begin(&mut fleet);
    fleet.until_frozen();
    let frozen = fleet.read("record");
    fleet.open_gate();
    std::thread::sleep(LEASE * 4);
    assert_eq!(fleet.read("record"), frozen);
    assert!(
        fleet
            .record()
            .starts()
            .iter()
            .all(|start| is_alive(start.pid))
    );
    end(&mut fleet);
    submit.finish().exits(0);
    fleet.record().assert_each_ran_once(6);
}

#[test]
fn with_every_coordinator_down_no_lane_is_lost_or_started_again() {
    survive(
        1,
        |fleet| fleet.coordinators.iter_mut().for_each(|it| it.kill()),
        |fleet| fleet.start_coordinator(1, ""),
    );
}

#[test]
fn with_etcd_down_no_lane_is_lost_or_started_again() {
    let restart = |fleet: &mut Fleet| (0..3).for_each(|member| fleet.etcd().restart(member));
    survive(
        3,
        |fleet| fleet.etcd().members.iter_mut().for_each(|it| it.kill()),
        restart,
    );
}

#[test]
fn f4_etcd_stalls_and_all_its_leases_end_at_once_and_no_lane_is_killed_or_run_again() {
    let resume = |fleet: &mut Fleet| {
        fleet
            .etcd()
            .members
            .iter()
            .for_each(|member| member.signal(Signal::CONT));
        // A stall need not end the leases by itself, since a new etcd leader extends them.
        fleet.etcd().call(async |etcd| {
            while etcd.get("up", None).await.is_err() {}
            for lease in etcd.leases().await?.leases() {
                _ = etcd.lease_revoke(lease.id()).await;
            }
            Ok(())
        });
    };
    survive(
        3,
        |fleet| {
            fleet
                .etcd()
                .members
                .iter()
                .for_each(|member| member.signal(Signal::STOP))
        },
        resume,
    );
}

fn small_etcd(flags: &str) -> Fleet {
    let etcd = Etcd::start_with(vec![free_address()], "--quota-backend-bytes 8388608");
    let mut fleet = Fleet::on(
        Site::with("more.yaml", &holding(1)),
        Some(etcd),
        1,
        &format!("--lease-ttl 3s --etcd-quota 8MB {flags}"),
    );
    fleet.add_worker("w", "--slots 2");
    fleet.submit("b", &holding(3));
    fleet.until_started(2);
    fleet.etcd().call(async |etcd| {
        while etcd.put("other", vec![0; 200_000], None).await.is_ok() {}
        Ok(())
    });
    fleet
}

#[test]
fn f5_on_a_full_etcd_running_lanes_finish_submit_is_refused_and_all_recovers() {
    let mut fleet = small_etcd("");
    assert_eq!(
        fleet
            .run("submit more.yaml --json")
            .exits(4)
            .says("quota")
            .json()["error"]["code"],
        "store_full"
    );
    fleet.coordinators[0].until_it_says("over 80% of its quota");
    assert!(fleet.until_reason("b l2", "queued").contains("full"));
    let beats = fleet.record().0.len();
    until("the lanes have run on for more than a lease", || {
        fleet.record().0.len() > beats + 100
    });
    fleet.open_gate();
    until("they have finished", || {
        fleet.read("record").matches("end ").count() == 2
    });
    fleet.etcd().call(async |etcd| {
        let revision = etcd.status().await?.header().unwrap().revision();
        etcd.compact(revision, Some(CompactionOptions::new().with_physical()))
            .await?;
        etcd.defragment().await?;
        let mut options = AlarmOptions::new();
        options.with_member(
            etcd.alarm(AlarmAction::Get, AlarmType::Nospace, None)
                .await?
                .alarms()[0]
                .member_id(),
        );
        etcd.alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(options))
            .await
    });
    fleet.run("wait b").exits(0);
    assert_eq!(fleet.json("submit more.yaml --wait")["batch"], "more@1");
    fleet.record().assert_each_ran_once(4);
}

#[test]
fn a_leader_that_owns_its_etcd_makes_room_itself() {
    let fleet = small_etcd("--etcd-owned");
    fleet.open_gate();
    fleet.run("wait b").exits(0);
    fleet.coordinators[0].until_it_says("compacted and defragmented");
    fleet.record().assert_each_ran_once(3);
}
