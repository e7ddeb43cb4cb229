//! The blob store, and what becomes of finished batches.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::lost_workers::SAVER;
use crate::support::etcd::Etcd;
use crate::support::fleet::{Fleet, Store};
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::{column, free_address, until};

const BATCH: &str = "lanes: { good: { run: echo kept }, bad: { run: test -e $SITE/mended } }";

#[test]
fn a_finished_batch_folds_out_of_etcd_and_can_still_be_read_and_retried() {
    let mut fleet = Fleet::new(Store::Etcd(1), 2, "--fold-after 0");
    fleet.add_worker("w", "");
    fleet.write("b.yaml", BATCH);
    let report = fleet
        .run("submit b.yaml --wait --key k --json")
        .exits(1)
        .json();
    until("it is folded", || {
        fleet.etcd().kinds()
            == [
                "commits", "company", "format", "history", "leader", "numbers",
            ]
    });
    fleet.run("handover").exits(0);
    assert_eq!(
        fleet.json("status")["batches"][0]["counts"],
        report["counts"]
    );
    assert_eq!(fleet.json("report b"), report);
    assert_eq!(fleet.run("logs b good").stdout, "kept\n");
    assert_eq!(fleet.json("submit b.yaml --key k")["batch"], "b@1");
    fleet.write("mended", "");
    fleet.run("retry b bad").exits(0);
    fleet.run("wait b").exits(0);
    assert_eq!(
        [fleet.endings("b good").len(), fleet.endings("b bad").len()],
        [1, 2]
    );
}

#[test]
fn after_the_retention_time_nothing_of_a_finished_batch_is_left() {
    for fold_after in ["0", "1h"] {
        let mut fleet = Fleet::new(
            Store::Etcd(1),
            1,
            &format!("--fold-after {fold_after} --retention 3s"),
        );
        fleet.add_worker("w", "");
        fleet.submit("b", BATCH);
        until("it has logs", || {
            !fleet.files("state/blobs/batches").is_empty()
        });
        until("it is gone", || {
            fleet.etcd().kinds() == ["commits", "company", "format", "leader", "numbers"]
        });
        assert_eq!(fleet.files("state/blobs/batches"), [""; 0]);
        fleet.run("report b").exits(2).says("there is no batch");
    }
}

/// Gives the reply's status line.
fn http(address: SocketAddr, request: &str) -> Option<String> {
    let (mut stream, mut reply) = (TcpStream::connect(address).ok()?, String::new());
    write!(
        stream,
        "{request} HTTP/1.0\r\nHost: {address}\r\nContent-Length: 0\r\n\r\n"
    )
    .ok()?;
    BufReader::new(stream)
        .read_line(&mut reply)
        .ok()
        .map(|_| reply)
}

/// A real S3 server, SeaweedFS, with a bucket named `fleet`.
///
/// Its parts find each other by sockets with fixed names in `/tmp`, so only one may run at a time.
fn start_s3(site: &mut Site) -> ((Process, MutexGuard<'static, ()>), SocketAddr) {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let ip = free_address().ip();
    let (s3, filer) = (SocketAddr::new(ip, 8333), SocketAddr::new(ip, 8888));
    site.write("s3.json", r#"{"identities": [{"name": "t", "credentials": [{"accessKey": "id", "secretKey": "key"}], "actions": ["Admin", "Read", "Write", "List"]}]}"#);
    let flags = format!(
        "server -dir=. -ip={ip} -ip.bind={ip} -s3 -s3.config=../s3.json -master.telemetry=false -master.volumeSizeLimitMB=64 -volume.max=20"
    );
    site.write("weed/keep", "");
    let server = Process::start(
        site.program("weed")
            .current_dir(site.path("weed"))
            .args(flags.split(' ')),
    );
    until("the bucket is made", || {
        http(filer, "POST /buckets/fleet/").is_some_and(|reply| reply.contains(" 201 "))
    });
    until("S3 answers", || http(s3, "GET /").is_some());
    [
        ("AWS_ENDPOINT_URL", &*format!("http://{s3}")),
        ("AWS_ACCESS_KEY_ID", "id"),
        ("AWS_SECRET_ACCESS_KEY", "key"),
    ]
    .into_iter()
    .for_each(|(name, value)| site.set(name, value));
    ((server, turn), filer)
}

#[test]
fn on_s3_logs_checkpoints_and_history_outlive_the_coordinator_that_wrote_them() {
    let mut site = Site::new();
    let (_s3, filer) = start_s3(&mut site);
    site.shell("AWS_SECRET_ACCESS_KEY=wrong $LANEWAY coordinator --listen 127.0.0.1:0 --blobs s3://fleet/a")
        .exits(2)
        .says("cannot write to the blob store");
    site.run("coordinator --listen 127.0.0.1:0 --blobs ftp://fleet")
        .exits(2)
        .says("is not a blob store");
    let mut fleet = Fleet::planned(
        site,
        Some(Etcd::start(1)),
        2,
        "--fold-after 0 --leader-ttl 2s --blobs s3://fleet/night",
    );
    for coordinator in 0..2 {
        fleet.start_coordinator(coordinator, &format!("--state-dir c{coordinator}"));
        fleet.until_coordinators(coordinator + 1);
    }
    fleet.add_worker("old", "");
    fleet.submit("done", "lanes: { a: { run: seq 500000 } }");
    fleet.submit("b", &SAVER.replace("3000000", "25000000"));
    until("one batch is folded", || {
        fleet.etcd().kinds().contains(&"history".into())
    });
    fleet.until_started(1);
    fleet.run("drain old --timeout 0").exits(0);
    fleet.until_reason("b l0", "no_worker");
    fleet.coordinators[0].kill();
    fleet.open_gate();
    fleet.add_worker("new", "");
    fleet.run("wait b").exits(0);
    assert_eq!(fleet.run("logs b l0").stdout, "new found step 7\n");
    assert!(fleet.run("logs done a").stdout == fleet.shell("seq 500000").stdout);
    assert_eq!(
        column(&fleet.json("report done")["lanes"], "state"),
        ["succeeded"]
    );
    let listing = http(filer, "GET /buckets/fleet/night/batches/").unwrap();
    assert!(listing.contains(" 200 "), "{listing}");
    assert!(!fleet.path("c0/blobs").exists());
}

#[test]
fn a_download_from_s3_that_keeps_moving_may_take_over_half_a_minute() {
    let mut site = Site::new();
    let (_s3, filer) = start_s3(&mut site);
    let relay = crate::support::proxy::Proxy::to(SocketAddr::new(filer.ip(), 8333));
    site.env
        .retain(|(name, _)| !name.starts_with("AWS_ENDPOINT"));
    site.set("AWS_ENDPOINT_URL", &relay.url());
    relay.slow_answers_to(60_000);
    let mut fleet = Fleet::on(site, None, 1, "--blobs s3://fleet/slow");
    fleet.add_worker("w", "");
    let script = "cd $LANEWAY_CHECKPOINT; test -s data || ! head -c 2100000 /dev/urandom > data";

    fleet.submit(
        "b",
        &format!("lanes: {{ a: {{ retries: 1, run: '{script}' }} }}"),
    );

    fleet.run("wait b").exits(0);
    assert_eq!(fleet.endings("b a"), ["failed", "succeeded"]);
}
