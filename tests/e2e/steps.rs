//! `done_if`, `setup`, `verify` and `after`.

use serde_json::json;

use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;
use crate::support::{alike, column};

#[test]
fn the_steps_run_in_order_and_each_has_its_own_say() {
    let site = Site::with(
        "b.yaml",
        r#"
defaults:
  done_if: echo done_if; false
  setup: echo setup
  run: echo work
  verify: [echo, verify]
  after: echo after $LANEWAY_OUTCOME
lanes:
  whole:
  done: { done_if: 'true' }
  crash: { done_if: 'kill -9 $$' }
  unready: { setup: exit 4 }
  broken: { run: exit 5, retries: 1 }
  wrong: { verify: exit 6 }
  untidy: { after: exit 7 }
  slow: { run: sleep 100, timeout: 2s }
"#,
    );
    let report = site.run("run b.yaml --slots 8 --json").exits(1).json();
    let states = [
        "succeeded",
        "not_needed",
        "succeeded",
        "failed",
        "failed",
        "failed",
        "succeeded",
        "failed",
    ];
    assert_eq!(column(&report["lanes"], "state"), states);
    assert_eq!(
        column(&report["lanes"], "detail")[3..7],
        [
            "`setup`: exit code 4",
            "exit code 5",
            "`verify`: exit code 6",
            "`after`: exit code 7"
        ]
    );
    let logs = ["whole", "done", "unready", "broken", "slow"].map(|lane| {
        site.run(&format!("logs b {lane}"))
            .stdout
            .replace('\n', ",")
    });
    assert_eq!(
        logs,
        [
            "done_if,setup,work,verify,after succeeded,",
            "",
            "done_if,[laneway: `setup`: exit code 4],after failed,",
            "setup,after failed,",
            "done_if,setup,after timed_out,"
        ]
    );
    assert_eq!(
        report["lanes"][0]["attempts"][0]["phases"]
            .as_object()
            .unwrap()
            .keys()
            .filter(|phase| !phase.ends_with("_wait"))
            .count(),
        5
    );
}

#[test]
fn a_lanes_cost_is_the_sum_over_its_steps_and_attempts() {
    let site = Site::with(
        "pay",
        r#"$LANEWAY_BIN lane spend 0.1; echo '{"cost_usd": 0.01}' > $LANEWAY_RESULT"#,
    );
    site.write(
        "b.yaml",
        alike(
            1,
            "retries: 1, setup: . ./pay, run: . ./pay, verify: '. ./pay; test $LANEWAY_ATTEMPT = 2', after: . ./pay",
        ),
    );
    let lane = &site.run("run b.yaml --json").exits(0).json()["lanes"][0];
    assert_eq!(
        json!([
            lane["cost_usd"],
            lane["unmetered_usd"],
            lane["attempts"][0]["cost_usd"]
        ]),
        json!([0.88, 0.08, 0.44])
    );
}

#[test]
fn after_runs_before_the_slot_is_freed_also_for_a_cancelled_lane() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.add_worker("w", "--slots 1");
    fleet.submit("b", &alike(2, "run: 'echo $LANEWAY_LANE >> $SITE/order; . $HOLD', after: 'sleep 0.3; echo $LANEWAY_OUTCOME >> $SITE/order'"));
    fleet.until_started(1);
    fleet.write("gate-l1", "");
    fleet.run("cancel b l0").exits(0);
    fleet.run("wait b").exits(1);
    assert_eq!(fleet.read("order"), "l0\nstopped\nl1\nsucceeded\n");
}
