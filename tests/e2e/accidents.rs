//! One accident stays one accident: full disks, stubborn folders, a blob store that is away, and
//! odd ways to call `run`.

use std::path::PathBuf;

use rustix::process::Signal;

use crate::support::fleet::{Fleet, Store};
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::{alike, column, holding, until};

fn fill(disk: &std::path::Path) {
    assert!(std::fs::write(disk.join("filler"), vec![1; 17 << 20]).is_err());
}

/// Also gives the way to its disk.
fn add_small_worker(fleet: &mut Fleet, flags: &str) -> PathBuf {
    let (worker, disk) = fleet.start_on_a_small_disk(
        "disk",
        &format!("worker --name small --state-dir disk {flags}"),
    );
    worker.until_it_says("connected to");
    fleet.workers.push(worker);
    disk
}

#[test]
fn a_worker_with_a_full_disk_takes_no_lane_blames_none_and_comes_back_by_itself() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    let disk = add_small_worker(&mut fleet, "--slots 2 --min-free-memory 0");
    fleet.submit(
        "a",
        &alike(
            1,
            "run: '. $HOLD; seq 100000; head -c 100000 /dev/zero > file'",
        ),
    );
    fleet.until_started(1);
    fill(&disk);
    fleet.open_gate();
    fleet.until_reason_says("a l0", "no_worker", &["`small` takes no lanes", "is full"]);
    assert_eq!(fleet.worker_state("small"), "sick");
    fleet
        .run("logs a l0")
        .says("\n100000\n")
        .says("No space left");

    fleet.add_worker("good", "--slots 1");
    fleet.submit("b", &alike(20, "run: echo data > file"));
    ["a", "b"]
        .iter()
        .for_each(|batch| _ = fleet.run(&format!("wait {batch}")).exits(0));
    assert_eq!(fleet.endings("a l0"), ["error", "succeeded"]);

    std::fs::remove_file(disk.join("filler")).unwrap();
    until("it is back", || fleet.worker_state("small") == "ready");
}

#[test]
fn before_admit_runs_on_a_disk_that_is_too_full_for_any_lane() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    let disk = add_small_worker(&mut fleet, "--before-admit 'rm disk/filler'");
    fill(&disk);
    until("it has made room", || !disk.join("filler").exists());
    fleet.submit("b", &alike(1, "run: echo data > file"));
    fleet.run("wait b").exits(0);
}

#[test]
fn no_folder_that_a_lane_leaves_stops_its_worker_or_costs_what_is_mounted_in_it() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.write("mine/precious", "kept");
    add_small_worker(&mut fleet, "--slots 1 --min-free-memory 0");
    let deep = "perl -e 'for (1 .. 3000) { mkdir q(d); chdir q(d) } chmod 0, q(.)'";
    fleet.write("deep.sh", deep);
    fleet.submit(
        "b",
        "lanes:
  deep: { run: sh $SITE/deep.sh }
  mounts: { needs: deep, run: 'test ! -e d; mkdir m; mount --bind $SITE/mine m' }
  later: { needs: mounts, run: 'test -z \"$(ls)\"' }",
    );

    fleet.run("wait b").exits(0);

    assert_eq!(fleet.read("mine/precious"), "kept");
    fleet.workers[0].until_it_says("cannot remove all that a lane has left");
}

#[test]
fn the_kernel_would_take_a_lane_before_its_worker_or_watchdog() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.add_worker("w", "");
    fleet.submit(
        "b",
        &alike(
            1,
            "run: 'cat /proc/self/oom_score_adj > $SITE/score; . $HOLD'",
        ),
    );
    fleet.until_started(1);

    let score =
        |process: &str| std::fs::read_to_string(format!("/proc/{process}/oom_score_adj")).unwrap();
    let [worker, watchdog, lane] =
        [" worker ", " watchdog", "$HOLD"].map(|words| fleet.process(words).to_string());
    until("the watchdog has its own score again", || {
        score(&watchdog) == score("self")
    });
    assert_eq!(
        [fleet.read("score"), score(&lane), score(&worker)],
        ["1000\n", "1000\n", &score("self")]
    );
}

#[test]
fn a_result_waits_for_the_blob_store_with_its_outputs_log_and_checkpoint_and_says_so() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "--blobs blobs");
    fleet.add_worker("w", "--slots 2");
    fleet.submit(
        "b",
        "lanes:
  ship: { on_lost: fail, outputs: receipt, run: '. $HOLD; echo shipped; echo ok > receipt' }
  file: { needs: ship, run: grep ok receipt }
  again: { retries: 1, run: 'test -e $LANEWAY_CHECKPOINT/a || { . $HOLD; touch $LANEWAY_CHECKPOINT/a; false; }' }",
    );
    fleet.until_started(2);
    fleet.shell("mv blobs away").exits(0);
    fleet.open_gate();

    let waits = |lane| {
        fleet.json(&format!("why b {lane}"))["doing"]
            .to_string()
            .contains("the blob store failed")
    };
    until("both say that they wait", || {
        waits("ship") && waits("again")
    });
    fleet.shell("mv away blobs").exits(0);

    fleet.run("wait b").exits(0);
    assert_eq!(
        [fleet.endings("b ship"), fleet.endings("b again")],
        [vec!["succeeded"], vec!["failed", "succeeded"]]
    );
    fleet.run("logs b ship").says("shipped");
}

#[test]
fn a_run_within_a_lane_does_not_wait_for_the_slot_of_that_lane() {
    let site = Site::with(
        "b.yaml",
        &alike(1, "run: $LANEWAY run inner.yaml --slots 1"),
    );
    site.write(
        "inner.yaml",
        alike(2, "run: touch $LANEWAY_LANE, verify: 'true'"),
    );
    site.run("run b.yaml --slots 1").exits(0);
    assert!(site.path("l0").exists() && site.path("l1").exists());
}

#[test]
fn a_file_that_is_renamed_does_not_run_beside_itself() {
    let site = Site::with("it's b.yaml", &holding(1));
    let mut first = Process::start(site.command("run --slots 2").arg("it's b.yaml"));
    site.until_started(1);
    first.signal(Signal::KILL);
    first.finish();
    site.shell("mv it*b.yaml c.yaml").exits(0);

    site.run("run c.yaml --slots 2")
        .exits(2)
        .says("`l0` is running in")
        .says("it's b.yaml is gone");
    let mut second = site.start("run c.yaml --slots 2 --new");
    site.until_started(2);
    site.open_gate();

    second.finish().exits(0).says("cancelled");
    let states = column(&site.json("status")["batches"], "state");
    assert_eq!(states, ["finished"; 2]);
}

#[test]
fn a_small_file_that_unpacks_to_millions_of_values_is_refused_within_a_gigabyte() {
    let site = Site::new();
    let cases = [
        (
            "check",
            "lanes: {a: {run: [",
            "a,",
            "a]}}",
            "2 million items",
        ),
        ("import github", "[", "0,", "0]", "item 1 is not an issue"),
        (
            "import github",
            r#"{"number": 1, "labels": ["#,
            "0,",
            "0]}",
            "8 MiB for one issue",
        ),
        (
            "import wfformat",
            r#"{"workflow": {"specification": {"tasks": [{"parents": ["#,
            r#""a","#,
            "",
            "6 million",
        ),
    ];
    for (command, before, item, after, words) in cases {
        site.write(
            "large",
            [before, &item.repeat(60_000_000 / item.len()), after].concat(),
        );
        site.shell(&format!(
            "gzip -1 < large | (ulimit -v 1000000; $LANEWAY {command} -)"
        ))
        .exits(2)
        .says(words);
    }
}
