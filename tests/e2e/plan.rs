//! `laneway plan`.

use serde_json::{Value, json};

use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;
use crate::support::{alike, column};

fn minutes(seconds: &Value) -> u64 {
    (seconds.as_f64().unwrap() / 60.0).round() as u64
}

#[test]
fn it_tells_the_end_the_cost_the_critical_path_the_time_lost_and_what_would_help_and_runs_nothing()
{
    let site = Site::with(
        "b.yaml",
        "
defaults: { run: touch ran, estimate: 1h, cost: { estimate: 2 } }
lanes:
  first: { estimate: 30m }
  middle: { needs: first, matrix: { n: [1, 2, 3] } }
  last: { needs: middle }
",
    );
    let plan = site.json("plan b.yaml --slots 2");
    assert_eq!(
        [
            &plan["seconds"],
            &plan["critical_path_seconds"],
            &plan["lost_seconds"]["slots"]
        ]
        .map(minutes),
        [210, 150, 60]
    );
    assert_eq!(
        json!([plan["ok"], plan["cost_usd"], plan["critical_path"]]),
        json!([true, 10, ["first", "middle-1", "last"]])
    );
    assert_eq!(
        (
            &plan["best_change"]["kind"],
            minutes(&plan["best_change"]["seconds"])
        ),
        (&json!("slot"), 150)
    );
    site.run("plan b.yaml --slots 2")
        .says("b would finish after 3h30m")
        .says("Would help most: one more slot");
    site.run("plan b.yaml --slots 1 --workers 3")
        .says("No one change");
    assert!(!site.path("ran").exists() && !site.path("state").exists());
    site.run("plan missing.yaml").exits(2);
}

#[test]
fn against_a_fleet_file_it_waits_for_windows_and_stops_at_caps() {
    let site = Site::with(
        "fleet.yaml",
        "accounts: { s: { kind: subscription, lane_share: 20 } }\npools: { p: [one] }",
    );
    let plan = |batch: String| {
        site.write("b.yaml", batch);
        site.json("plan b.yaml --fleet fleet.yaml --slots 99")
    };
    let windows = plan(alike(8, "run: x, account: s, estimate: 1h"));
    assert_eq!(
        (
            minutes(&windows["seconds"]),
            &windows["best_change"]["kind"]
        ),
        (420, &json!("account"))
    );
    assert_eq!(minutes(&windows["lost_seconds"]["account_room"]), 4 * 360);
    assert_eq!(
        plan(alike(2, "run: x, pools: p"))["best_change"]["kind"],
        "pool"
    );
    let capped = plan(format!(
        "budget: {{ usd: 1 }}\n{}",
        alike(10, "run: x, cost: { estimate: 0.3 }")
    ));
    assert_eq!(
        json!([
            capped["state"],
            capped["cost_usd"],
            capped["counts"]["parked"]
        ]),
        json!(["parked", 0.9, 7])
    );
    assert_eq!(
        capped["best_change"]["change"],
        "a `budget.usd` of $3.00 in place of $1.00"
    );
    site.write("b.yaml", alike(1, "run: x, runs_on: gpu"));
    site.run("plan b.yaml")
        .exits(0)
        .says("would be stuck")
        .says("no connected worker has gpu");
}

#[test]
fn against_the_live_fleet_it_counts_the_workers_the_holds_and_the_other_batches() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.apply("accounts: { a: { kind: api } }");
    fleet.add_worker("w", "--slots 1");
    fleet.submit(
        "other",
        &alike(2, "run: . $HOLD, estimate: 5h, priority: 0"),
    );
    fleet.write("b.yaml", alike(2, "run: x, account: a, estimate: 1h"));
    let hours = |fleet: &Fleet| (minutes(&fleet.json("plan b.yaml")["seconds"]) + 30) / 60;
    assert_eq!(hours(&fleet), 12);
    fleet.run("holds set a --for 20h").exits(0);
    assert_eq!(hours(&fleet), 22);
    assert_eq!(
        column(&fleet.json("status")["batches"], "batch"),
        ["other@1"]
    );
}
