//! Accounts, through shell lanes that say what a vendor would.

use serde_json::json;

use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;
use crate::support::{alike, column, until};

/// Says what the file `say-ACCOUNT` holds, if there is one, once its gate is open.
const LANE: &str = "run: '. $HOLD; ! test -e $SITE/say-$LANEWAY_ACCOUNT || cp $SITE/say-$LANEWAY_ACCOUNT $LANEWAY_RESULT'";

fn fleet_with(file: &str, slots: u32) -> Fleet {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.apply(file);
    fleet.add_worker("w", &format!("--slots {slots}"));
    fleet
}

#[test]
fn a3_fifty_lanes_that_meet_one_usage_limit_make_one_hold_and_use_no_retries() {
    let fleet = fleet_with("accounts: { a: { kind: api } }", 50);
    fleet.write(
        "say-a",
        r#"{"outcome": "deferred", "code": "usage_limit", "retry_at": "2099-01-01T00:00:00Z"}"#,
    );
    fleet.submit("b", &alike(80, &format!("account: a, {LANE}")));
    fleet.until_started(50);
    fleet.open_gate();
    until("all have come back", || {
        fleet.json("status b")["counts"] == json!({ "waiting": 80 })
    });
    assert_eq!(
        fleet.json("holds"),
        json!([{ "account": "a", "until": "2099-01-01T00:00:00.000Z", "source": "usage_limit" }])
    );
    fleet.until_reason_says(
        "b l0",
        "account_hold",
        &["`a`", "2099-01-01T00:00:00Z", "laneway holds clear a"],
    );
    assert_eq!(
        (
            &fleet.json("status b")["state"],
            fleet.record().starts().len()
        ),
        (&json!("running"), 50)
    );
    assert_eq!(
        fleet.coordinators[0]
            .stderr()
            .matches("the account a is held")
            .count(),
        1
    );

    fleet
        .shell("rm say-a; $LANEWAY holds clear a")
        .exits(0)
        .says("cleared the hold on a");
    fleet.run("wait b").exits(0);
    assert_eq!(fleet.endings("b l0"), ["deferred", "succeeded"]);
    assert_eq!(fleet.json("why b l0")["attempts"][0]["code"], "usage_limit");
}

#[test]
fn a_lane_goes_on_at_once_on_another_account_with_its_checkpoint() {
    let site = Site::with(
        "fleet.yaml",
        "accounts: { a: { kind: api, group: g }, b: { kind: api, group: g }, c: { kind: api, group: g } }",
    );
    site.write(
        "b.yaml",
        r#"
lanes:
  x:
    account: g
    run: |
      echo $LANEWAY_ACCOUNT >> $LANEWAY_CHECKPOINT/seen
      case $LANEWAY_ACCOUNT in
        a) echo '{"outcome": "deferred", "code": "usage_limit"}' > $LANEWAY_RESULT ;;
        b) echo '{"outcome": "deferred", "code": "out_of_credit"}' > $LANEWAY_RESULT ;;
        c) cat $LANEWAY_CHECKPOINT/seen ;;
      esac
"#,
    );
    let report = site
        .run("run b.yaml --fleet fleet.yaml --json")
        .exits(0)
        .json();
    assert_eq!(
        column(&report["lanes"][0]["attempts"], "account"),
        ["a", "b", "c"]
    );
    assert_eq!(site.run("logs b x").stdout, "a\nb\nc\n");
    assert_eq!(
        column(&site.json("accounts"), "state"),
        ["held", "out", "ready"]
    );
    site.run("accounts")
        .says("out_of_credit, until it is cleared");
}

#[test]
fn two_api_accounts_run_256_of_300_lanes_at_once() {
    let fleet = fleet_with("accounts: { a: { kind: api }, b: { kind: api } }", 300);
    fleet.submit("b", &alike(300, "account: [a, b], run: [sleep, 1d]"));
    fleet.until_reason_says(
        "b l299",
        "account_concurrency",
        &["none of its 2 accounts", "128 lanes", "laneway apply"],
    );
    assert_eq!(column(&fleet.json("accounts"), "running"), ["128", "128"]);
}

#[test]
fn a_subscription_takes_what_its_window_has_room_for() {
    let fleet = fleet_with(
        "accounts: { s: { kind: subscription, max_used: 85, lane_share: 2 } }",
        9,
    );
    fleet.write(
        "say-s",
        r#"{"windows": {"five_hour": {"used": 80, "resets_at": "2099-01-01T00:00:00Z"}}, "cost_usd": 1.5}"#,
    );
    fleet.submit(
        "first",
        &alike(1, &format!("account: s, env: {{ BEATS: 0 }}, {LANE}")),
    );
    let first = fleet.run("wait first --json").exits(0).json();
    assert_eq!(
        json!([first["cost_usd"], first["notional_usd"]]),
        json!([0, 1.5])
    );
    fleet.submit("b", &alike(5, &format!("account: s, {LANE}")));
    fleet.until_reason_says(
        "b l2",
        "account_room",
        &[
            "`s`",
            "80% of `five_hour`",
            "2 lanes at 2%",
            "85%",
            "2099",
            "laneway apply",
        ],
    );
    assert_eq!(
        fleet.states("b"),
        ["running", "running", "waiting", "waiting", "waiting"]
    );
    fleet
        .run("status")
        .says("five_hour 80%")
        .says("3 lanes wait (account_room)")
        .says("$1.50 notional");
    fleet.run("holds clear s --windows").exits(0);
    fleet.until_started(6);
}

#[test]
fn a_rate_limit_requeues_the_lane_and_halves_the_account() {
    let fleet = fleet_with("accounts: { a: { kind: api, concurrency: 4 } }", 9);
    fleet.write(
        "say-a",
        r#"{"outcome": "deferred", "code": "rate_limit", "retry_in": "60s"}"#,
    );
    fleet.submit("b", &alike(9, &format!("account: a, {LANE}")));
    fleet.until_started(4);
    (0..4).for_each(|lane| fleet.write(&format!("gate-l{lane}"), ""));
    fleet.until_started(6);
    fleet.until_reason_says(
        "b l0",
        "retry_delay",
        &["attempt 1 was deferred (rate_limit)"],
    );
    fleet.until_reason_says(
        "b l8",
        "account_concurrency",
        &["from 4 to 2", "laneway holds clear a"],
    );
    assert_eq!(fleet.json("holds"), json!([]));
}

#[test]
fn a_bad_credential_takes_the_account_out_until_it_is_cleared() {
    let fleet = fleet_with("accounts: { a: { kind: api } }", 1);
    fleet.write(
        "say-a",
        r#"{"outcome": "deferred", "code": "bad_credential"}"#,
    );
    fleet.open_gate();
    fleet.submit("b", &alike(2, &format!("account: a, {LANE}")));
    fleet.until_reason_says(
        "b l0",
        "account_out",
        &["`a`", "bad_credential", "laneway holds clear a"],
    );
    assert_eq!(
        fleet.json("holds list"),
        json!([{ "account": "a", "until": null, "source": "bad_credential" }])
    );
    fleet.shell("rm say-a; $LANEWAY holds clear").exits(0);
    fleet.run("wait b").exits(0);
}

#[test]
fn a_hold_by_hand_is_only_ever_extended_and_ends_by_itself() {
    let fleet = fleet_with("accounts: { team: { kind: api } }", 1);
    let long = fleet.json("holds set team --for 2h");
    assert_eq!(fleet.json("holds set team --for 1m"), long);
    fleet
        .run("holds set team --for 1m")
        .says("only `laneway holds clear` shortens one");
    fleet
        .run("holds set taem --for 1m")
        .exits(2)
        .says("did you mean `team`?");
    fleet.run("holds set team --for 0").exits(2);
    fleet.run("holds clear nobody").exits(2);
    fleet.submit("b", &alike(1, "account: team, run: 'true'"));
    fleet.until_reason_says("b l0", "account_hold", &["by hand"]);
    fleet
        .shell("$LANEWAY pause b && $LANEWAY holds clear team && $LANEWAY holds set team --for 1s && $LANEWAY resume b")
        .exits(0);
    fleet.run("wait b").exits(0);
}

#[test]
fn lanes_with_one_prefix_wait_for_the_first_to_say_that_it_is_warm() {
    let fleet = fleet_with("accounts: { a: { kind: api } }", 9);
    let lane =
        "'until [ -e $SITE/answered ]; do sleep 0.05; done; $LANEWAY_BIN lane warm; . $HOLD'";
    fleet.submit(
        "b",
        &alike(3, &format!("account: a, prefix: docs, run: {lane}")),
    );
    fleet.until_reason_says("b l2", "warm_up", &["`docs`", "laneway lane warm"]);
    assert_eq!(fleet.states("b"), ["running", "waiting", "waiting"]);
    fleet.write("answered", "");
    fleet.until_started(3);
}

#[test]
fn holds_windows_reservations_the_breaker_and_the_maintenance_counts_survive_a_failover() {
    let mut fleet = Fleet::new(Store::Etcd(1), 2, "");
    fleet
        .apply("accounts: { a: { kind: api }, s: { kind: subscription } }\nbudget: { day_usd: 9 }");
    fleet.add_worker("w", "--slots 4");
    fleet.write(
        "say-a",
        r#"{"outcome": "deferred", "code": "usage_limit", "retry_in": "3h"}"#,
    );
    fleet.write(
        "say-s",
        r#"{"windows": {"five_hour": {"used": 41, "resets_at": 4070908800}}}"#,
    );
    fleet.submit(
        "said",
        &format!("defaults: {{ env: {{ BEATS: 0 }}, {LANE} }}\nlanes: {{ a: {{ account: a }}, s: {{ account: s }} }}"),
    );
    fleet.submit(
        "broken",
        &format!(
            "parallel: 1\n{}",
            alike(5, "run: 'echo broken > $LANEWAY_RESULT'")
        ),
    );
    fleet.run("wait broken").exits(3);
    let mix =
        "F: { matrix: { n: [1, 2, 3, 4] } }, M: { matrix: { n: [1, 2] }, class: maintenance }";
    let spender = "cost: { estimate: 2 }, run: '$LANEWAY_BIN lane spend 0.5; . $HOLD'";
    fleet.submit(
        "mix",
        &format!("parallel: 1\nmaintenance: {{ share: 0.25 }}\ndefaults: {{ {spender} }}\nlanes: {{ {mix} }}"),
    );
    fleet.write("gate-F-1", "");
    until("the second has spent", || {
        fleet.json("status mix")["cost_usd"] == 1
            && fleet.states("said") == ["waiting", "succeeded"]
    });
    let look = |fleet: &Fleet| {
        json!([
            fleet.json("accounts"),
            fleet.json("holds"),
            fleet.json("budget"),
            fleet.json("why broken")
        ])
    };
    let before = look(&fleet);
    assert_eq!(
        json!([
            before[0][1]["windows"]["five_hour"]["used"],
            before[2][0]["reserved_usd"]
        ]),
        json!([41, 1.5])
    );
    let leader = fleet.leader();
    fleet.coordinators[leader].kill();
    assert_eq!(look(&fleet), before);
    fleet.open_gate();
    fleet.run("wait mix").exits(0);
    assert_eq!(
        fleet.record().started_lanes()[2..],
        ["F-1", "F-2", "F-3", "M-1", "F-4", "M-2"]
    );
}
