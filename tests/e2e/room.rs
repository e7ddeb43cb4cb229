//! Order and room, and the reasons that they give.

use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;
use crate::support::{holding, until};

#[test]
fn lanes_start_by_priority_then_longest_path_then_file_order() {
    let site = Site::with(
        "b.yaml",
        "
defaults: { run: . $HOLD }
lanes:
  first:
  second:
  head: { estimate: 1s }
  tail: { estimate: 1h, needs: head }
  late: { priority: 4, estimate: 9h }
  urgent: { priority: 0 }
",
    );
    site.open_gate();
    site.run("run b.yaml --slots 1").exits(0);
    assert_eq!(
        site.record().started_lanes(),
        ["urgent", "head", "tail", "first", "second", "late"]
    );
}

#[test]
fn each_limit_holds_and_names_itself() {
    let cases = [
        ("", "--slots 3", "slots", "3 busy on 1 worker"),
        ("", "--slots 8 --parallel 3", "parallel", "`parallel: 3`"),
        (
            "memory: 300MB,",
            "--slots 8 --memory 1000MB",
            "memory",
            "needs 300MB, and `local-1` has 100MB of 1000MB free",
        ),
        (
            "memory: 30%,",
            "--slots 8 --memory 1000MB",
            "memory",
            "needs 300MB",
        ),
        (
            "cpus: 0.5,",
            "--slots 8 --cpus 1.6",
            "cpus",
            "needs 0.5 CPUs, and `local-1` has 0.1 of 1.6 free",
        ),
    ];
    for (field, flags, code, words) in cases {
        let site = Site::with(
            "b.yaml",
            &holding(7).replace("{ run", &format!("{{ {field} run")),
        );
        let mut run = site.start(&format!("run b.yaml --min-free-memory 0 {flags}"));
        site.until_started(3);
        assert!(
            site.until_reason("b l6", code).contains(words),
            "{}",
            site.until_reason("b l6", code)
        );
        run.until_it_says(&format!("4 lanes wait ({code})"));
        site.open_gate();
        run.finish().exits(0);
        site.record().assert_each_ran_once(7);
        assert_eq!(site.record().most_at_once(), 3);
    }
}

#[test]
fn a_machine_that_is_short_of_memory_runs_one_lane_at_a_time() {
    let site = Site::with("b.yaml", &holding(3));
    let mut run = site.start("run b.yaml --slots 8 --min-free-memory 100%");
    site.until_started(1);
    assert!(
        site.until_reason("b l2", "memory")
            .contains("--min-free-memory")
    );
    site.open_gate();
    run.finish().exits(0);
    assert_eq!(site.record().most_at_once(), 1);
}

#[test]
fn a_lane_larger_than_every_worker_runs_alone_with_a_warning() {
    let site = Site::with(
        "b.yaml",
        "defaults: { run: . $HOLD, env: { BEATS: 2 } }\nlanes: { huge: { memory: 2GB }, small: {} }",
    );
    site.run("run b.yaml --slots 8 --memory 1GB")
        .exits(0)
        .says("warning: `huge` asks for more than any worker has");
    assert_eq!(site.record().most_at_once(), 1);
}

#[test]
fn a_lane_waits_for_a_worker_with_its_labels_and_blocks_no_other() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.open_gate();
    fleet.submit("b", "defaults: { run: . $HOLD }\nlanes: { gpu: { runs_on: [gpu, os=linux] }, map: { runs_on: { os: linux } }, any: {} }");
    assert!(
        fleet
            .until_reason("b any", "no_worker")
            .contains("laneway worker")
    );
    fleet.add_worker("plain", "--label os=linux");
    until("the others have run", || {
        fleet.states("b") == ["waiting", "succeeded", "succeeded"]
    });
    assert!(
        fleet
            .until_reason("b gpu", "no_worker")
            .contains("--label gpu --label os=linux")
    );
    fleet.add_worker("fancy", "--label os=linux --label gpu=a100");
    fleet.run("wait b").exits(0);
    assert_eq!(fleet.record().starts()[2].worker, "fancy");
    fleet.run("run b.yaml").exits(2).says("--label gpu");
    fleet
        .run("run b.yaml --label gpu --label os=linux --state-dir elsewhere")
        .exits(0);
}
