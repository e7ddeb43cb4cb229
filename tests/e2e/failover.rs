//! Several coordinators on one etcd.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::Signal;
use serde_json::json;

use crate::logs::{COUNTER, until_more};
use crate::support::etcd::Etcd;
use crate::support::fleet::{BOTH_STORES, Fleet, Store};
use crate::support::proxy::Proxy;
use crate::support::site::Site;
use crate::support::{block_on, column, free_address, holding, until};

#[test]
fn workers_and_clients_that_know_one_address_ride_out_the_death_of_that_leader() {
    let mut fleet = Fleet::new(Store::Etcd(3), 3, "");
    let (leader, standby) = (fleet.url(0), fleet.url(2));
    assert_eq!(
        fleet.json(&format!("coordinators --coordinator {standby}"))[0],
        json!({ "address": leader, "leader": true })
    );
    fleet.add_worker("w1", &format!("--slots 3 --coordinator {leader}"));
    fleet.add_worker("w2", &format!("--slots 2 --coordinator {standby}"));
    fleet.submit("log", COUNTER);
    fleet.write("b.yaml", holding(6));
    let client =
        |fleet: &Fleet, words: &str| fleet.start(&format!("{words} --coordinator {leader}"));
    let mut submit = client(&fleet, "submit b.yaml --wait");
    fleet.until_started(4);
    let mut clients = ["wait b", "watch b", "logs log count -f"].map(|words| client(&fleet, words));
    clients[..2]
        .iter()
        .for_each(|client| client.until_it_says("started"));
    for dead in [0, 1] {
        until_more(&clients[2]);
        fleet.coordinators[dead].kill();
        until("another leads", || fleet.leader() == dead + 1);
    }
    fleet.open_gate();
    submit.finish().exits(0);
    let [_, watched, log] = clients
        .each_mut()
        .map(|client| client.finish().exits(0).stdout);
    assert_eq!(watched.matches("succeeded  l").count(), 6, "{watched}");
    assert!(log == fleet.read("printed") && log == fleet.run("logs log count").stdout);
    fleet.record().assert_each_ran_once(6);
    assert_eq!(
        column(&fleet.json("status")["batches"], "batch"),
        ["log@1", "b@1"]
    );
}

#[test]
fn f2_leaders_that_die_as_lanes_finish_repeat_none_and_submits_make_one_batch_each() {
    let mut fleet = Fleet::new(Store::Etcd(1), 2, "--leader-ttl 2s");
    fleet.add_worker("w", "--slots 4");
    fleet.write("b.yaml", holding(100));
    fleet.open_gate();
    let mut submits = Vec::new();
    for round in 0..3 {
        let leader = fleet.leader();
        submits.push(fleet.start("submit b.yaml --wait"));
        fleet.until_started(round * 200 + 20);
        submits.push(fleet.start("submit b.yaml --wait"));
        fleet.start_coordinator(leader, "");
        submits
            .iter_mut()
            .for_each(|submit| _ = submit.finish().exits(0));
    }
    fleet.record().assert_each_ran_once(600);
    assert_eq!(fleet.json("status b")["batch"], "b@6");
}

#[test]
fn a_submit_whose_commit_landed_unheard_makes_no_second_batch() {
    let etcd = Etcd::start(1);
    let relay = Proxy::to(etcd.addresses[0]);
    let fleet = Fleet::on(
        Site::with("b.yaml", &holding(1)),
        None,
        1,
        &format!("--etcd {} --leader-ttl 30s", relay.url()),
    );
    // The transaction waits in etcd's socket, and the answer to it is lost.
    etcd.members[0].signal(Signal::STOP);
    let mut submit = fleet.start("submit b.yaml");
    fleet.coordinators[0].until_it_says("loading the store again");
    etcd.members[0].signal(Signal::CONT);
    assert_eq!(submit.finish().exits(0).stdout, "b@1\n");
    assert_eq!(column(&fleet.json("status")["batches"], "batch"), ["b@1"]);
}

#[test]
fn handover_and_sigterm_pass_the_lead_on_without_waiting_for_its_lease() {
    for store in BOTH_STORES {
        // With a lease this long, only resigning can end a term within the test's deadline.
        let mut fleet = Fleet::new(store, 2, "--leader-ttl 1h");
        fleet.add_worker("w", "--slots 2");
        fleet.submit("b", &holding(3));
        fleet.until_started(2);
        assert_eq!(
            fleet.json("handover"),
            json!({ "from": fleet.url(0), "leader": fleet.url(1) })
        );
        fleet.until_coordinators(2);
        fleet.coordinators[1].signal(Signal::TERM);
        fleet.coordinators[1].finish().exits(0);
        assert_eq!(
            fleet.json("coordinators"),
            json!([{ "address": fleet.url(0), "leader": true }])
        );
        fleet.run("handover").exits(2).says("no standby");
        fleet.open_gate();
        fleet.run("wait b").exits(0);
        fleet.record().assert_each_ran_once(3);
    }
}

#[test]
fn f3_a_leader_that_wakes_after_its_lease_commits_and_grants_nothing_and_stands_by() {
    let mut fleet = Fleet::new(Store::Etcd(3), 2, "");
    fleet.add_worker("w", "--slots 2");
    fleet.submit("b", &holding(4));
    fleet.until_started(2);
    fleet.coordinators[0].signal(Signal::STOP);
    // These results wait in the sleeper's socket, and would make it grant the other two lanes.
    ["gate-l0", "gate-l1"]
        .iter()
        .for_each(|gate| fleet.write(gate, ""));
    fleet.until_started(4);
    let before = fleet.coordinators[0].stderr().len();
    fleet.coordinators[0].signal(Signal::CONT);
    fleet.coordinators[0].until_it_says("standing by");
    fleet.until_coordinators(2);
    assert_eq!(fleet.leader(), 1);
    fleet.open_gate();
    fleet.run("wait b").exits(0);
    fleet.record().assert_each_ran_once(4);
    assert!(
        !fleet.coordinators[0].stderr()[before..].contains("fence="),
        "it acted: {}",
        fleet.coordinators[0].stderr()
    );
}

#[test]
fn a_member_of_etcd_that_dies_or_hangs_is_left_for_another() {
    let mut fleet = Fleet::new(Store::Etcd(3), 1, "");
    fleet.add_worker("w", "--slots 3");
    fleet.submit("a", &holding(1));
    fleet.etcd().members[0].kill();
    fleet.submit("b", &holding(1));
    fleet.etcd().restart(0);
    fleet.etcd().members[0].until_it_says("ready to serve");
    fleet.etcd().members[1].signal(Signal::STOP);
    fleet.submit("c", &holding(1));
    fleet.open_gate();
    ["a", "b", "c"]
        .iter()
        .for_each(|batch| _ = fleet.run(&format!("wait {batch}")).exits(0));
    fleet.record().assert_each_ran_once(3);
}

#[test]
fn etcd_is_reached_with_tls_a_client_certificate_and_a_password() {
    let (mut site, address) = (Site::new(), free_address());
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let (key, mut leaf) = (
        KeyPair::generate().unwrap(),
        CertificateParams::new([address.ip().to_string()]).unwrap(),
    );
    leaf.distinguished_name.push(DnType::CommonName, "nobody");
    site.write("ca.pem", authority.pem());
    site.write("cert.pem", leaf.signed_by(&key, &authority).unwrap().pem());
    site.write("key.pem", key.serialize_pem());
    let [ca, cert, key] =
        ["ca.pem", "cert.pem", "key.pem"].map(|name| site.path(name).display().to_string());
    let etcd = Etcd::start_with(
        vec![address],
        &format!(
            "--cert-file {cert} --key-file {key} --trusted-ca-file {ca} --client-cert-auth --bcrypt-cost 4"
        ),
    );
    block_on(async {
        use etcd_client::{Certificate, Client, ConnectOptions, Identity, Permission, TlsOptions};
        let identity = Identity::from_pem(site.read("cert.pem"), site.read("key.pem"));
        let tls = TlsOptions::new()
            .ca_certificate(Certificate::from_pem(site.read("ca.pem")))
            .identity(identity);
        let mut admin = Client::connect([etcd.urls()], Some(ConnectOptions::new().with_tls(tls)))
            .await
            .unwrap();
        for name in ["root", "fleet"] {
            admin.user_add(name, "open sesame", None).await.unwrap();
            admin.role_add(name).await.unwrap();
            admin.user_grant_role(name, name).await.unwrap();
        }
        admin
            .role_grant_permission("fleet", Permission::read_write("/laneway/").with_prefix())
            .await
            .unwrap();
        admin.auth_enable().await.unwrap();
    });
    let lone = format!(
        "coordinator --listen 127.0.0.1:0 --etcd {} --etcd-ca ca.pem",
        etcd.urls()
    );
    let flags = "--etcd-cert cert.pem --etcd-key key.pem --etcd-user fleet";
    site.start(&lone).until_it_says("cannot reach etcd");
    site.run(&format!("{lone} {flags}"))
        .exits(2)
        .says("needs LANEWAY_ETCD_PASSWORD");
    site.shell(&format!(
        "LANEWAY_ETCD_PASSWORD=wrong $LANEWAY {lone} {flags}"
    ))
    .exits(2)
    .says("refuses this coordinator");
    site.write("password", "open sesame\n");
    site.set("LANEWAY_ETCD_PASSWORD_FILE", "password");
    let mut fleet = Fleet::on(site, Some(etcd), 2, &format!("--etcd-ca ca.pem {flags}"));
    fleet.add_worker("w", "");
    fleet.submit("b", &holding(1));
    fleet.run("handover").exits(0);
    // A restart makes etcd forget the tokens that it gave out.
    fleet.etcd().restart(0);
    fleet.open_gate();
    fleet.run("wait b").exits(0);
}
