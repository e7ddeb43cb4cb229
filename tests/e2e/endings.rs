//! Failures: retries, timeouts, and what becomes of the other lanes.

use crate::support::column;
use crate::support::site::Site;

#[test]
fn a_lane_is_retried_with_its_checkpoint_and_its_last_output_is_in_the_report() {
    let site = Site::with(
        "b.yaml",
        "
lanes:
  second: { retries: 3, run: 'test -e $LANEWAY_CHECKPOINT/tried || { touch $LANEWAY_CHECKPOINT/tried; exit 1; }' }
  never: { run: 'seq 100; echo attempt $LANEWAY_ATTEMPT broke >&2; exit 7' }
  own: { retries: 0, run: 'false' }
",
    );
    let ran = site
        .run("run b.yaml --retries 1")
        .exits(1)
        .says("exit code 7");
    assert!(
        ran.stdout.contains("  | 100\n  | attempt 2 broke\n") && !ran.stdout.contains("| 50\n"),
        "{}",
        ran.stdout
    );
    assert_eq!(site.endings("b second"), ["failed", "succeeded"]);
    assert_eq!(site.endings("b never"), ["failed", "failed"]);
    assert_eq!(site.endings("b own"), ["failed"]);
    site.run("logs b never --attempt 1")
        .exits(0)
        .says("attempt 1 broke");
    site.run("logs b never --attempt 3")
        .exits(2)
        .says("it has had 2 attempts");
    site.run("report b").exits(0).says("  | attempt 2 broke");
}

#[test]
fn continue_decides_what_follows_a_failure() {
    let site = Site::with(
        "b.yaml",
        "
continue: never
defaults: { run: 'true' }
lanes:
  bad: { run: 'false', priority: 0 }
  child: { needs: bad }
  grandchild: { needs: child }
  other:
",
    );
    let states = |flags: &str| {
        column(
            &site
                .run(&format!("run b.yaml --json --slots 1 {flags}"))
                .exits(1)
                .json()["lanes"],
            "state",
        )
    };
    assert_eq!(states(""), ["failed", "skipped", "skipped", "skipped"]);
    site.run("why b other")
        .says("`bad` failed, and the batch has `continue: never`");
    assert_eq!(
        states("--continue deps-ok"),
        ["failed", "skipped", "skipped", "succeeded"]
    );
    assert_eq!(
        site.json("why b child")["detail"],
        "needs `bad`, which failed"
    );
    assert_eq!(
        states("--continue always"),
        ["failed", "succeeded", "succeeded", "succeeded"]
    );
    site.run("run b.yaml --continue maybe")
        .exits(2)
        .says("deps-ok, never, always");
}

#[test]
fn timeouts_end_a_lane_gently_and_then_by_force() {
    let site = Site::with(
        "b.yaml",
        "
lanes:
  slow: { run: 'sh -c \"trap ''sleep 0.3; touch cleaned; exit'' TERM; while :; do sleep 0.1; done\"; true' }
  deaf: { timeout: 1, run: 'trap \"\" TERM; sleep 1000' }
  quiet: { timeout: none, idle_timeout: 1s, run: 'echo hi; sleep 1000' }
  chatty: { timeout: 1m, idle_timeout: 3s, run: 'for i in $(seq 20); do echo $i; sleep 0.2; done' }
",
    );
    let lanes = &site
        .run("run b.yaml --json --slots 4 --timeout 2s")
        .exits(1)
        .json()["lanes"];
    assert_eq!(
        column(lanes, "detail"),
        [
            "timed out after 2s",
            "timed out after 1s",
            "printed nothing for 1s",
            "null"
        ]
    );
    assert_eq!(site.endings("b slow"), ["timed_out"]);
    assert!(
        site.path("cleaned").exists(),
        "a child may clean up after its shell is gone"
    );
    assert_eq!(site.processes(), []);
}
