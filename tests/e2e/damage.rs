//! A store that cannot be used gives a clear message, and nothing is destroyed.

use laneway_coordinator::store::embedded::Embedded;
use laneway_coordinator::store::{Store as _, Txn};
use laneway_core::Write;

use crate::support::etcd::Etcd;
use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;
use crate::support::{block_on, free_address, holding, until};

const DATABASE: &str = "state/store/laneway.redb";

fn used_site() -> Site {
    let site = Site::with("b.yaml", "lanes: { precious: { run: 'true' } }");
    site.run("run b.yaml").exits(0);
    site
}

fn overwrite(site: &Site, key: &str, value: &'static [u8]) {
    let store = Embedded::open(&site.path("state/store"), &Default::default()).unwrap();
    block_on(async {
        let txn = Txn {
            compares: Vec::new(),
            writes: vec![Write::Put(key.into(), value.into())],
        };
        store.campaign().await.unwrap().commit(txn).await.unwrap();
        store.withdraw().await;
    });
}

#[track_caller]
fn assert_all_refuse(site: &Site, cause: &str) {
    for words in [
        "run b.yaml",
        "status",
        "cancel b",
        "coordinator --listen 127.0.0.1:0",
    ] {
        assert!(
            !site
                .run(words)
                .exits(2)
                .says(cause)
                .stderr
                .contains("panicked")
        );
    }
}

#[test]
fn a_store_of_a_newer_format_is_refused_and_kept() {
    let site = used_site();
    overwrite(&site, "format", b"6");
    assert_all_refuse(
        &site,
        "has format 6, and this Laneway reads formats up to 5",
    );
    overwrite(&site, "format", b"5");
    assert_eq!(site.states("b"), ["succeeded"]);

    let etcd = Etcd::start(1);
    let revision = etcd
        .call(async |etcd| etcd.put("/laneway/format", "6", None).await)
        .header()
        .unwrap()
        .revision();
    site.run(&format!(
        "coordinator --listen 127.0.0.1:0 --etcd {}",
        etcd.urls()
    ))
    .exits(2)
    .says("has format 6");
    assert_eq!(
        etcd.call(async |etcd| etcd.status().await)
            .header()
            .unwrap()
            .revision(),
        revision
    );
}

#[test]
fn a_damaged_file_is_named_and_left_as_it_is() {
    let site = used_site();
    let good = std::fs::read(site.path(DATABASE)).unwrap();
    let mut rotten = good.clone();
    (0..good.len() - 8)
        .filter(|&at| good[at..].starts_with(b"precious"))
        .for_each(|at| rotten[at] ^= 1);
    for damaged in [
        rotten,
        good[..good.len() / 2].to_vec(),
        vec![0x55; good.len()],
        Vec::new(),
    ] {
        site.write(DATABASE, &damaged);
        assert_all_refuse(&site, "laneway.redb is damaged");
        assert!(std::fs::read(site.path(DATABASE)).unwrap() == damaged);
    }
    site.write(DATABASE, good);
    overwrite(&site, "batches/1", b"\xff\xff");
    assert_all_refuse(&site, "the record `batches/1` is damaged");
}

#[test]
fn on_a_full_disk_new_work_is_refused_and_running_lanes_go_on() {
    let mut fleet = Fleet::planned(Site::new(), None, 1, "");
    let words = format!(
        "coordinator --state-dir disk --lease-ttl 3s --listen {}",
        fleet.addresses[0]
    );
    let (_coordinator, disk) = fleet.start_on_a_small_disk("disk", &words);
    let filler = disk.join("filler");
    fleet.add_worker("w", "--slots 2");
    fleet.submit("b", &holding(3));
    fleet.until_started(2);
    assert!(std::fs::write(&filler, vec![1; 17 << 20]).is_err());
    fleet.write(
        "large.yaml",
        format!(
            "lanes: {{ a: {{ run: [echo, {}], matrix: {{ n: [1, 2, 3, 4] }} }} }}",
            "x".repeat(100_000)
        ),
    );
    fleet
        .run("submit large.yaml")
        .exits(4)
        .says("is full")
        .says("free some space");
    fleet.until_beating(2);
    std::fs::remove_file(filler).unwrap();
    fleet.open_gate();
    fleet.run("wait b").exits(0);
    fleet.record().assert_each_ran_once(3);
    until("there is room again", || {
        fleet.run("submit large.yaml").stdout == "large@1\n"
    });
}

#[test]
fn an_unreachable_etcd_is_named_and_waited_for() {
    let address = free_address();
    let mut fleet = Fleet::planned(Site::new(), None, 1, &format!("--etcd {address}"));
    fleet.start_coordinator(0, "");
    let cause = format!("cannot reach etcd at http://{address}");
    fleet.coordinators[0].until_it_says(&cause);
    fleet.run("status --patience 0").exits(4).says(&cause);
    let _etcd = Etcd::start_with(vec![address], "");
    fleet.run("status").exits(0);
    assert_eq!(
        fleet.coordinators[0]
            .stderr()
            .matches("Connection refused")
            .count(),
        1,
        "it is told once"
    );
}

#[test]
fn two_prefixes_are_two_fleets() {
    let mut fleet = Fleet::new(Store::Etcd(1), 1, "--leader-ttl 2s");
    fleet.submit("b", &holding(1));
    fleet.start_coordinator(0, "--prefix /laneway2");
    fleet.run("status b").exits(2).says("there is no batch");
}

#[test]
fn a_killed_store_needs_its_journal_and_with_it_has_every_result() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "--fold-after 1d");
    fleet.add_worker("w", "--slots 1");
    fleet.submit("b", &crate::support::alike(40, "run: [/bin/true]"));
    fleet.run("wait b").exits(0);
    fleet.coordinators[0].kill();
    fleet.shell("mv state/store/laneway.journal aside").exits(0);
    fleet
        .run("status b --coordinator local")
        .exits(2)
        .says("laneway.journal, which has its latest commits, is missing");
    fleet.shell("mv aside state/store/laneway.journal").exits(0);
    fleet
        .run("status b --coordinator local")
        .exits(0)
        .says("40 succeeded");
    assert!(!fleet.path("state/store/laneway.journal").exists());
}
