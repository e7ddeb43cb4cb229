//! Owners: what their tokens open, their shares, and secrets.

use serde_json::json;

use crate::support::fleet::{BOTH_STORES, Fleet, Store};
use crate::support::process::Ran;
use crate::support::site::Site;
use crate::support::{alike, column, holding, until};

const FLEET: &str = "
accounts: { ours: { kind: api, group: all, key: { env: OUR_KEY } }, theirs: { kind: api, group: all } }
secrets: { DEPLOY: { env: DEPLOY_KEY }, PEM: { file: key.pem } }
owners:
  ann: { token: { env: ANN_TOKEN }, accounts: ours, secrets: [DEPLOY, PEM, LANEWAY_ACCOUNT_KEY], weight: 2 }
  bob: { token: { file: bob.token }, accounts: theirs, top_priority: 2 }
";
const PEM: &str =
    "-----BEGIN KEY-----\nc2VjcmV0LWxpbmUtb25l\nc2VjcmV0LWxpbmUtdHdv\n-----END KEY-----";
const VALUES: [&str; 6] = [
    "ann-token",
    "bob-token",
    "sk-our-key",
    "deploy-value",
    "c2VjcmV0LWxpbmUtb25l",
    "c2VjcmV0LWxpbmUtdHdv",
];

fn fleet(store: Store, coordinators: usize) -> Fleet {
    let mut site = Site::with("bob.token", "bob-token\r\n");
    site.write("key.pem", format!("{PEM}\n"));
    [
        ("ANN_TOKEN", "ann-token"),
        ("OUR_KEY", "sk-our-key"),
        ("DEPLOY_KEY", "deploy-value"),
    ]
    .iter()
    .for_each(|(name, value)| site.set(name, value));
    let etcd = matches!(store, Store::Etcd(_)).then(|| crate::support::etcd::Etcd::start(1));
    let fleet = Fleet::on(site, etcd, coordinators, "");
    fleet.apply(FLEET);
    fleet
}

#[track_caller]
fn by(fleet: &Fleet, owner: &str, words: &str) -> Ran {
    fleet.shell(&format!("LANEWAY_TOKEN={owner}-token $LANEWAY {words}"))
}

#[test]
fn an_owner_cannot_use_read_or_cancel_what_is_not_theirs() {
    let mut fleet = fleet(Store::Embedded, 1);
    fleet.add_worker("w", "--slots 4");
    fleet.write(
        "private.yaml",
        alike(1, "account: all, locks: db, run: . $HOLD"),
    );
    by(&fleet, "ann", "submit private.yaml --key k").exits(0);
    fleet.until_started(1);
    let reads = [
        "status private@1",
        "status ann/private",
        "report private",
        "why private",
        "logs private l0",
        "wait private",
        "watch private",
    ];
    for words in reads.into_iter().chain([
        "cancel private",
        "retry private --failed",
        "pause private",
        "resume private",
        "set private parallel=1",
        "status privat",
    ]) {
        assert!(
            !by(&fleet, "bob", words)
                .exits(2)
                .says("there is no batch")
                .stderr
                .contains("did you mean")
        );
    }
    for words in [
        "apply fleet.yaml",
        "holds set theirs --for 1h",
        "holds clear",
        "drain w",
        "handover",
        "backup b",
        "pause --all",
        "pause --owner ann",
    ] {
        by(&fleet, "bob", words).exits(4);
    }
    fleet
        .shell("LANEWAY_WORKER_TOKEN=bob-token $LANEWAY worker")
        .exits(4);
    for field in [
        "account: ours",
        "secrets: DEPLOY",
        "account: all, secrets: LANEWAY_ACCOUNT_KEY",
    ] {
        fleet.write(
            "b.yaml",
            format!("owner: ann\n{}", alike(1, &format!("{field}, run: 'true'"))),
        );
        by(&fleet, "bob", "submit b.yaml")
            .exits(2)
            .says("does not have for the owner `bob`");
    }

    fleet.write(
        "private.yaml",
        format!(
            "owner: ann\n{}",
            alike(1, "account: all, locks: db, priority: 0, run: 'true'")
        ),
    );
    by(&fleet, "bob", "submit private.yaml --key k --update")
        .exits(0)
        .says("the token makes it `bob`")
        .says("`top_priority`")
        .says("private@2");
    by(&fleet, "bob", "why private l0").says("another owner's lane holds the lock");
    let seen = ["status", "leases", "budget", "accounts"]
        .map(|words| {
            by(&fleet, "bob", &format!("{words} --json"))
                .exits(0)
                .stdout
        })
        .concat();
    assert!(
        ["ann", "private@1", "ours"]
            .iter()
            .all(|words| !seen.contains(words)),
        "{seen}"
    );
    fleet
        .run("status private")
        .exits(2)
        .says("`ann/private` or `bob/private`");

    fleet.run("pause --owner bob").exits(0);
    by(&fleet, "bob", "resume --owner bob")
        .exits(4)
        .says("the admin paused");
    fleet.run("resume --owner bob").exits(0);
    by(&fleet, "ann", "cancel private").exits(0);
    assert_eq!(
        by(&fleet, "bob", "wait private --json").exits(0).json()["lanes"][0]["attempts"][0]["account"],
        "theirs"
    );
    fleet.apply("{}");
    by(&fleet, "bob", "status").exits(4);
}

#[test]
fn an_owner_finds_the_leader_from_a_standby_and_rides_out_a_failover() {
    for store in BOTH_STORES {
        let mut fleet = fleet(store, 2);
        fleet.add_worker("w", "");
        fleet.write("b.yaml", holding(1));
        let standby = format!("--coordinator {}", fleet.url(1));
        until("the standby knows the token", || {
            by(&fleet, "ann", &format!("status {standby}")).code == Some(0)
        });
        fleet.site.set("LANEWAY_TOKEN", "ann-token");
        let mut submit = fleet.start(&format!("submit b.yaml --wait {standby}"));
        fleet.until_started(1);
        fleet.coordinators[0].kill();
        fleet.open_gate();
        submit.finish().exits(0);
    }
}

#[test]
fn owners_share_the_slots_by_their_weights() {
    let mut fleet = fleet(Store::Embedded, 1);
    for owner in ["bob", "ann"] {
        fleet.submit(owner, &format!("owner: {owner}\n{}", holding(20)));
    }
    fleet.add_worker("w", "--slots 6");
    fleet.until_started(6);
    assert_eq!(
        json!([
            fleet.json("status ann")["counts"]["running"],
            fleet.json("status bob")["counts"]["running"]
        ]),
        json!([4, 2])
    );
    assert_eq!(
        column(&fleet.json("status")["batches"], "owner"),
        ["bob", "ann"]
    );
}

#[test]
fn f9_a_secret_reaches_only_the_lane_that_asks_and_is_in_no_store_log_or_output() {
    let mut fleet = fleet(Store::Etcd(1), 1);
    // This worker lacks one variable, which then comes from the coordinator.
    fleet.site.set("DEPLOY_KEY", "");
    fleet.add_worker("w", "--slots 2");
    fleet.submit(
        "b",
        r#"
owner: ann
lanes:
  plain: { account: ours, run: 'test -z "$DEPLOY$PEM$OUR_KEY$ANN_TOKEN$LANEWAY_ACCOUNT_KEY"; tr "\0" "\n" < /proc/$PPID/environ' }
  asks:
    account: ours
    secrets: [DEPLOY, PEM, LANEWAY_ACCOUNT_KEY]
    run: |
      echo "$DEPLOY $LANEWAY_ACCOUNT_KEY" | rev > $SITE/backwards
      echo "$PEM"
      echo "$PEM" | sed 's/^/  /; s/$/\r/' >&2
      printf %.6s $DEPLOY; sleep 0.3; echo ${DEPLOY#??????} $LANEWAY_ACCOUNT_KEY
      echo "{\"outcome\": \"split\", \"detail\": \"$DEPLOY\", \"lanes\": {\"next\": {\"run\": \"true\"}}}" > $LANEWAY_RESULT
"#,
    );
    let mut seen = fleet.run("wait b --json").exits(0).stdout;
    assert_eq!(fleet.read("backwards"), "yek-ruo-ks eulav-yolped\n");
    assert_eq!(
        fleet.run("logs b asks").stdout,
        format!("***\n{}*** ***\n", "  ***\r\n".repeat(4))
    );
    for words in [
        "status",
        "accounts --json",
        "report b",
        "logs b plain",
        "apply fleet.yaml --json",
        "backup backup",
    ] {
        seen += &fleet.run(words).exits(0).stdout;
    }
    let stored = fleet.etcd().call(async |etcd| {
        etcd.get("/", Some(etcd_client::GetOptions::new().with_prefix()))
            .await
    });
    seen.extend(
        stored
            .kvs()
            .iter()
            .map(|found| String::from_utf8_lossy(found.value())),
    );
    seen += &fleet
        .shell("gzip -dc backup; find state -type f -exec cat {} +")
        .stdout;
    seen += &[fleet.coordinators[0].stderr(), fleet.workers[0].stderr()].concat();
    assert!(seen.contains("ANN_TOKEN=***") && seen.contains("DEPLOY_KEY"));
    VALUES
        .iter()
        .for_each(|value| assert!(!seen.contains(value), "{value} has leaked"));
}

#[test]
fn a_secret_that_nobody_has_is_an_error_that_names_it() {
    let site = Site::with("fleet.yaml", "secrets: { S: { env: NOT_SET } }");
    site.write("b.yaml", alike(1, "secrets: S, run: touch ran"));
    site.run("run b.yaml --fleet fleet.yaml")
        .exits(1)
        .says("the secret `S`: the variable NOT_SET is not set");
    assert!(!site.path("ran").exists());
}

#[test]
fn an_owner_who_is_removed_gains_nothing_and_cannot_lift_the_admins_pause() {
    let mut fleet = fleet(Store::Embedded, 1);
    fleet.write("b.yaml", alike(1, "account: all, run: 'true'"));
    by(&fleet, "bob", "submit b.yaml").exits(0);
    fleet.run("pause b").exits(0);
    by(&fleet, "bob", "resume b")
        .exits(4)
        .says("the admin paused");
    fleet.run("resume b").exits(0);
    fleet.write("less.yaml", &FLEET[..FLEET.find("  bob:").unwrap()]);
    fleet.run("apply less.yaml").exits(0).says("b@1 is parked");
    fleet.add_worker("w", "");
    fleet.until_reason_says("b l0", "paused", &["`bob`", "laneway apply"]);
    fleet.apply(FLEET);
    assert_eq!(
        fleet.json("wait b")["lanes"][0]["attempts"][0]["account"],
        "theirs"
    );
}

#[test]
fn an_added_lane_with_a_secret_in_it_is_refused_and_never_run_in_its_masked_form() {
    let mut fleet = fleet(Store::Embedded, 1);
    fleet.add_worker("w", "");
    fleet.write(
        "result",
        r#"{"outcome": "split", "lanes": {"part": {"run": "touch $SITE/deploy-value"}}}"#,
    );
    fleet.submit("b", &alike(1, "run: cp $SITE/result $LANEWAY_RESULT"));
    fleet
        .run("wait b")
        .exits(1)
        .says("a secret's value in `lanes`");
    fleet.write(
        "key.yaml",
        alike(1, "secrets: LANEWAY_ACCOUNT_KEY, run: 'true'"),
    );
    fleet
        .run("submit key.yaml")
        .exits(2)
        .says("names no `account`");
}
