//! Large batches, and F7: whatever passes gRPC's 4 MB is streamed or paged.

use serde_json::json;

use crate::support::fleet::{BOTH_STORES, Fleet, Store};
use crate::support::{column, until};

const LANES: usize = 100_000;

fn large(store: Store, needs: impl Fn(usize) -> String, edges: usize) -> Fleet {
    let mut fleet = Fleet::new(store, 1, "");
    let lanes: String = (0..LANES)
        .map(|lane| format!("  l{lane}: {}\n", needs(lane)))
        .collect();
    fleet.write(
        "b.yaml",
        format!("defaults: {{ run: . $HOLD }}\nlanes:\n{lanes}"),
    );
    assert_eq!(
        fleet.json("check b.yaml"),
        json!({ "name": "b", "lanes": LANES, "edges": edges })
    );
    fleet.run("submit b.yaml").exits(0);
    fleet.add_worker("w", "--slots 1");
    fleet.until_started(1);
    fleet
        .run("status b")
        .exits(0)
        .says("1 running, 99999 waiting");
    fleet
}

#[test]
fn a_batch_of_100_000_lanes_is_checked_submitted_queried_and_cancelled() {
    let mut fleet = large(Store::Etcd(1), |_| String::new(), 0);
    assert!(fleet.until_reason("b l99999", "slots").contains("1 busy"));
    assert_eq!(fleet.json("cancel b")["cancelled"], LANES);
    fleet.start_coordinator(0, "");
    let report = fleet.run("wait b --json").exits(1).json();
    assert_eq!(
        (&report["counts"], report["lanes"].as_array().unwrap().len()),
        (&json!({ "cancelled": LANES }), LANES)
    );
}

#[test]
fn a_chain_100_000_deep_is_checked_submitted_queried_and_cancelled() {
    let fleet = large(
        Store::Embedded,
        |lane| {
            if lane == 0 {
                String::new()
            } else {
                format!("{{ needs: l{} }}", lane - 1)
            }
        },
        LANES - 1,
    );
    assert_eq!(
        fleet.until_reason("b l99999", "dependency"),
        "needs `l99998`, which is waiting"
    );
    fleet.run("cancel b l0").exits(0);
    fleet
        .run("wait b")
        .exits(1)
        .says("99999 skipped, 1 cancelled");
    assert_eq!(fleet.json("retry b l0")["retried"], LANES);
    fleet.until_started(2);
    fleet.run("cancel b").exits(0);
    fleet.run("wait b").exits(1).says("100000 cancelled");
}

#[test]
fn f7_a_batch_a_lane_a_report_and_a_result_above_4_mb_get_through() {
    for store in BOTH_STORES {
        let mut fleet = Fleet::new(store, 1, "");
        let (title, value) = ("t".repeat(4000), "v".repeat(100_000));
        let env: String = (0..50).map(|n| format!("V{n}: *v, ")).collect();
        fleet.submit(
            "b",
            &format!(
                "
lanes:
  wordy: {{ env: {{ V: &v {value} }}, run: 'seq 1000000; printf ''{{\"detail\": \"%s\"}}'' $V > $LANEWAY_RESULT' }}
  endless: {{ run: 'seq 1000000 > $LANEWAY_RESULT' }}
  heavy: {{ env: {{ {env} }}, run: 'true' }}
  many: {{ title: {title}, runs_on: nobody, run: 'true', matrix: {{ n: {:?} }} }}
",
                (0..1500).collect::<Vec<_>>()
            ),
        );
        fleet.start_coordinator(0, "");
        fleet.add_worker("w", "");
        until("three lanes have ended", || {
            !fleet.states("b")[..3]
                .iter()
                .any(|state| state == "waiting" || state == "running")
        });
        let report = fleet.json("report b");
        assert_eq!(column(&report["lanes"], "title")[3..], vec![title; 1500]);
        let details = column(&report["lanes"], "detail");
        assert!(
            details[0].starts_with("vvvv") && details[1].contains("limit of 1 MiB"),
            "{:?}",
            &details[..2]
        );
        // It reached its worker, whose kernel may or may not take 5 MB of environment.
        assert!(
            details[2] == "null" || details[2].contains("argument list too long"),
            "{}",
            details[2]
        );
        assert_eq!(fleet.run("logs b wordy").stdout.len(), 6_888_896);
    }
}
