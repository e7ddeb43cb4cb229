//! Pools and locks.

use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;
use crate::support::{alike, until};

const POOLS: &str = "
pools:
  staging:
    - { id: s1, url: 'http://localhost:5173', db: one }
    - { id: s2, url: 'http://localhost:5273', db: two }
    - { id: again, url: 'HTTP://127.0.0.1:5173/' }
";

#[test]
fn of_six_lanes_that_need_a_pool_of_two_and_three_that_do_not_two_and_three_run() {
    let site = Site::with("fleet.yaml", POOLS);
    let pooled = "run: 'mkdir $LANEWAY_POOL_STAGING_DB; echo $LANEWAY_POOL_STAGING $LANEWAY_POOL_STAGING_ID; . $HOLD; rmdir $LANEWAY_POOL_STAGING_DB'";
    let lanes = format!(
        "p: {{ matrix: {{ n: [1, 2, 3, 4, 5, 6] }}, pools: staging, {pooled} }}, free: {{ matrix: {{ n: [1, 2, 3] }}, run: . $HOLD }}"
    );
    site.write("b.yaml", format!("lanes: {{ {lanes} }}"));
    let mut run = site.start("run b.yaml --fleet fleet.yaml --slots 9");
    site.until_started(5);
    site.until_reason_says("b p-6", "pool", &["`staging`", "2 items", "laneway apply"]);
    site.run("status").says("pool staging: 2 of 2 in use");
    site.open_gate();
    run.finish().exits(0).says("lists one item twice");
    assert_eq!(
        (site.record().most_at_once(), site.run("logs b p-2").stdout),
        (5, "http://localhost:5273 s2\n".into())
    );
}

#[test]
fn two_batches_on_two_workers_race_for_the_last_item_and_for_a_lock() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.apply("pools: { p: ['http://localhost:1'] }");
    let batch = "defaults: { run: . $HOLD }\nlanes: { item: { pools: p }, locked: { locks: [db, 'repo:main'] } }";
    ["one", "two"]
        .iter()
        .for_each(|name| fleet.submit(name, batch));
    ["w1", "w2"]
        .iter()
        .for_each(|name| fleet.add_worker(name, "--slots 4"));
    fleet.until_started(2);
    fleet.until_reason("two item", "pool");
    fleet.until_reason_says(
        "two locked",
        "lock",
        &["`locked` of one@1", "`db`", "laneway cancel one@1 locked"],
    );
    fleet.open_gate();
    fleet.run("wait two").exits(0);
    assert_eq!(fleet.record().most_at_once(), 2);
}

#[test]
fn removing_an_account_and_a_pool_item_in_use_lets_running_lanes_finish() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    let full = "accounts: { a: { kind: api, concurrency: 1 } }\npools: { p: [only] }";
    fleet.apply(full);
    fleet.add_worker("w", "--slots 4");
    fleet.submit(
        "b",
        &alike(
            2,
            "account: a, pools: p, run: '. $HOLD; $LANEWAY_BIN lane spend 0.1'",
        ),
    );
    fleet.until_started(1);
    fleet
        .shell("echo 'pools: { p: [] }' | $LANEWAY apply -")
        .exits(0)
        .says("removed  account a")
        .says("1 lane now running may finish");
    assert_eq!(fleet.json("accounts")[0]["state"], "removed");
    fleet.open_gate();
    until("the first has finished", || {
        fleet.states("b") == ["succeeded", "waiting"]
    });
    fleet.until_reason_says(
        "b l1",
        "account_out",
        &["no longer has `a`", "laneway apply"],
    );
    fleet.apply(full);
    fleet.run("wait b").exits(0);
    fleet.record().assert_each_ran_once(2);
}
