//! `--active` and `--heavy` permits, and `--before-admit`.

use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;
use crate::support::{alike, until};

/// Fails if another lane is inside it.
const ALONE: &str = "mkdir $SITE/inside; sleep ${1-0.2}; rmdir $SITE/inside";

#[test]
fn with_one_active_permit_waits_overlap_and_local_work_does_not() {
    let site = Site::with("alone", ALONE);
    // The inner yield ends at once, and must not take the permit back.
    site.write("wait", "$LANEWAY_BIN lane yield -- true; . $HOLD");
    site.write(
        "b.yaml",
        alike(
            3,
            "run: 'sh -e alone; $LANEWAY_BIN lane yield -- sh wait; sh -e alone'",
        ),
    );
    let mut run = site.start("run b.yaml --slots 3 --active 1 --json");
    site.until_started(3);
    site.open_gate();
    let report = run.finish().exits(0).json();
    let waited =
        |lane: &&serde_json::Value| lane["attempts"][0]["phases"]["active_wait"].is_number();
    assert!(
        report["lanes"]
            .as_array()
            .unwrap()
            .iter()
            .filter(waited)
            .count()
            >= 2,
        "{report}"
    );
}

#[test]
fn heavy_permits_are_shared_by_the_workers_of_a_machine_and_verify_takes_one() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.write("alone", ALONE);
    ["w1", "w2"]
        .iter()
        .for_each(|name| fleet.add_worker(name, "--slots 2 --heavy 1"));
    let heavy = "$LANEWAY_BIN lane heavy -- sh -e $SITE/alone";
    fleet.submit(
        "b",
        &alike(
            4,
            &format!(
                "run: '$LANEWAY_BIN lane heavy -- {heavy}', verify: '{heavy}; sh -e $SITE/alone'"
            ),
        ),
    );
    fleet.run("wait b").exits(0).says("w1").says("w2");
}

#[test]
fn when_the_sharing_fails_the_bound_holds_for_each_worker() {
    let mut site = Site::with("alone", ALONE);
    // No socket can have a name this long.
    site.set("LANEWAY_HEAVY_GROUP", &"x".repeat(200));
    site.write(
        "b.yaml",
        alike(3, "run: $LANEWAY_BIN lane heavy -- sh -e alone"),
    );
    site.run("run b.yaml --slots 3 --heavy 1").exits(0);
}

#[test]
fn time_in_a_queue_counts_toward_no_timeout_and_a_killed_holder_frees_its_permit() {
    let site = Site::with(
        "b.yaml",
        "
lanes:
  holder: { run: $LANEWAY_BIN lane heavy -- sh $HOLD }
  started: { run: 'until [ -e record ]; do sleep 0.05; done' }
  queued: { needs: started, timeout: 2s, idle_timeout: 2s, run: 'touch queued; $LANEWAY_BIN lane heavy -- sh -c \"exit 7\"' }
",
    );
    let mut run = site.start("run b.yaml --slots 3 --heavy 1");
    until("it is queued", || site.path("queued").exists());
    let beats = site.record().0.len();
    until("the timeout is long past", || {
        site.record().0.len() > beats + 30
    });
    site.run("cancel b holder").exits(0);
    run.finish().exits(1);
    site.run("why b queued")
        .says("exit code 7")
        .says("heavy_wait");
}

#[test]
fn before_admit_runs_only_near_a_full_disk_and_its_failure_stops_nothing() {
    let site = Site::with("b.yaml", &alike(2, "run: echo lane >> order"));
    let run = |free| {
        site.shell(&format!(
            "$LANEWAY run b.yaml --slots 1 --min-free-disk {free} --before-admit 'echo room >> order; false'"
        ))
    };
    run("0").exits(0);
    run("100%").exits(0);
    assert_eq!(site.read("order"), "lane\nlane\nroom\nlane\nroom\nlane\n");
    site.run("run b.yaml --active 0").exits(2);
}
