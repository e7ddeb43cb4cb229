//! Caps, reservations and `lane spend`.

use rustix::process::Signal;
use serde_json::json;

use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;
use crate::support::{alike, column, micro_dollars, until};

#[test]
fn under_a_dollar_three_lanes_of_thirty_cents_run_and_seven_are_parked_until_the_cap_is_raised() {
    let lanes = alike(
        10,
        "cost: { estimate: 0.30 }, run: $LANEWAY_BIN lane spend 0.30",
    );
    let site = Site::with("b.yaml", &format!("budget: {{ usd: 1 }}\n{lanes}"));
    let report = site.run("run b.yaml --slots 8 --json").exits(3).json();
    assert_eq!(
        json!([
            report["state"],
            report["counts"],
            report["cost_usd"],
            report["reserved_usd"]
        ]),
        json!(["parked", { "succeeded": 3, "parked": 7 }, 0.9, 0])
    );
    site.until_reason_says(
        "b l9",
        "budget",
        &[
            "needs $0.30",
            "b@1",
            "$0.10 of $1.00",
            "laneway set b@1 budget.usd=3.00",
        ],
    );
    site.run("run b.yaml")
        .exits(3)
        .says("7 lanes are parked (budget)");
    site.run("retry b l9").exits(2).says("is parked");
    site.run("set b budget.usd=3")
        .exits(0)
        .says("7 lanes no longer parked");
    site.run("run b.yaml").exits(0).says("$3.00 of $3.00");
    assert_eq!(site.processes(), []);
}

#[test]
fn a_lane_that_is_refused_is_parked_and_goes_on_from_its_checkpoint() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.add_worker("w", "");
    let work = "for n in 1 2 3 4 5; do [ -e $LANEWAY_CHECKPOINT/$n ] || $LANEWAY_BIN lane spend 0.25; touch $LANEWAY_CHECKPOINT/$n; done";
    let file = |max| {
        format!(
            "budget: {{ usd: 0.6 }}\nlanes: {{ x: {{ cost: {{ max: {max} }}, run: '{work}' }}, next: {{ needs: x, run: 'true' }} }}"
        )
    };
    fleet.submit("b", &file("1"));
    assert_eq!(fleet.run("wait b --json").exits(3).json()["cost_usd"], 0.5);
    fleet
        .run("logs b x")
        .says("$0.25 must not be spent")
        .says("$0.10 of $0.60 left");
    assert_eq!(
        fleet.json("why b next")["reason"]["message"],
        "needs `x`, which is parked"
    );
    fleet.run("set b budget.usd=none").exits(0);
    fleet.run("wait b").exits(3);
    fleet.until_reason_says(
        "b x",
        "budget",
        &[
            "`cost.max`",
            "$0.00 of $1.00",
            "laneway set b@1 cost.max=2.00",
        ],
    );
    fleet.write("b.yaml", file("2"));
    assert_eq!(
        fleet
            .run("submit b.yaml --update --wait --json")
            .exits(0)
            .json()["cost_usd"],
        1.25
    );
    assert_eq!(
        column(&fleet.json("why b x")["attempts"], "code"),
        ["budget", "budget", "null"]
    );
}

#[test]
fn a_day_cap_makes_a_batch_wait_for_tomorrow_and_budget_shows_every_scope() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    // A zone in which it is about noon, so that the day does not end during the test.
    let hour = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 / 3600 % 24;
    let file = |cap| {
        format!(
            "budget: {{ day_usd: 9, timezone: Etc/GMT{:+} }}\nowners: {{ o: {{ budget: {{ day_usd: 5 }} }} }}\n\
             accounts: {{ a: {{ kind: api, budget: {{ day_usd: {cap} }} }} }}",
            hour - 12
        )
    };
    fleet.apply(&file(1));
    fleet.add_worker("w", "--slots 1");
    let lane = r#"account: a, cost: { estimate: 0.5 }, run: '$LANEWAY_BIN lane spend 0.4; echo {\"cost_usd\":0.3} > $LANEWAY_RESULT'"#;
    fleet.submit("b", &format!("owner: o\n{}", alike(2, lane)));
    until("one has run", || {
        fleet.states("b") == ["succeeded", "waiting"]
    });
    fleet.until_reason_says(
        "b l1",
        "budget",
        &[
            "the account `a`",
            "$0.30 of $1.00",
            "the next day starts at",
            "day_usd",
        ],
    );
    let budget = fleet.json("budget");
    assert_eq!(
        fleet.json("why b l1")["reason"]["until"],
        budget[0]["resets_at"]
    );
    assert_eq!(
        column(&budget, "scope"),
        ["day", "owner", "account", "batch"]
    );
    assert_eq!(
        [
            column(&budget, "spent_usd"),
            column(&budget, "unmetered_usd")
        ],
        [["0.7"; 4], ["0.3"; 4]]
    );
    assert_eq!(column(&budget, "left_usd"), ["8.3", "4.3", "0.3", "null"]);
    fleet.run("budget").says("UNMETERED").says("$8.30");
    fleet.apply(&file(2));
    fleet.run("wait b").exits(0).says("$1.40 ($0.60 unmetered)");
}

/// Each lane asks for small sums until it is refused, and notes each that it is told it may spend.
fn race(kill_a_worker: bool) {
    const CAP: u64 = 3_000_000;
    let mut fleet = Fleet::new(Store::Etcd(1), 2, "--lease-ttl 6s");
    ["w0", "w1", "w2"]
        .iter()
        .for_each(|name| fleet.add_worker(name, "--slots 8"));
    fleet.write(
        "spend",
        "for n in 1 2 3 4 5 6; do $LANEWAY_BIN lane spend 0.003001; echo 3001 >> $SITE/told; done",
    );
    fleet.submit(
        "b",
        &format!(
            "budget: {{ usd: 3 }}\n{}",
            alike(200, "cost: { estimate: 0.007 }, run: . $SITE/spend")
        ),
    );
    let told = |fleet: &Fleet| {
        fleet
            .read("told")
            .lines()
            .map(|line| line.parse::<u64>().unwrap())
            .sum::<u64>()
    };
    until("a quarter is spent", || told(&fleet) > CAP / 4);
    let leader = fleet.leader();
    fleet.coordinators[leader].kill();
    if kill_a_worker {
        until("half is spent", || told(&fleet) > CAP / 2);
        fleet.workers[0].kill();
    }
    let report = fleet.run("wait b --json").exits(3).json();
    let (told, booked) = (told(&fleet), micro_dollars(&report["cost_usd"]));
    assert!(
        told <= booked && booked <= CAP,
        "told {told}, booked {booked}"
    );
    assert_eq!(micro_dollars(&fleet.json("budget")[0]["spent_usd"]), booked);
    if !kill_a_worker {
        assert!(
            told == booked && told >= CAP / 100 * 95,
            "told {told}, booked {booked}"
        );
    }
}

#[test]
fn two_hundred_lanes_race_for_one_cap_while_the_leader_is_killed() {
    race(false);
}

#[test]
fn two_hundred_lanes_race_for_one_cap_while_the_leader_and_a_worker_are_killed() {
    race(true);
}

#[test]
fn a7_a_lane_that_is_killed_before_it_reports_its_cost_is_charged_each_time_and_the_cap_holds() {
    let lane = "{ retries: 50, cost: { estimate: 0.3 }, run: 'echo >> runs; kill -9 $$' }";
    let site = Site::with(
        "b.yaml",
        &format!("budget: {{ usd: 1 }}\nlanes: {{ x: {lane} }}"),
    );
    site.write("fleet.yaml", "settings: { retry_delay: 0 }");
    let report = site
        .run("run b.yaml --fleet fleet.yaml --json")
        .exits(3)
        .json();
    assert_eq!(
        json!([
            report["cost_usd"],
            report["presumed_usd"],
            site.read("runs").len()
        ]),
        json!([0.9, 0.9, 3])
    );
}

#[test]
fn a7_a_lost_attempt_is_charged_its_reservation_until_its_worker_is_back_with_the_truth() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "--lease-ttl 2s");
    let lane = "cost: { estimate: 0.4 }, run: '$LANEWAY_BIN lane spend 0.1; . $HOLD'";
    fleet.submit("b", &format!("budget: {{ usd: 1 }}\n{}", alike(1, lane)));
    for worker in 0..2 {
        fleet.add_worker(&format!("w{worker}"), "");
        fleet.until_started(worker + 1);
        fleet.workers[worker].kill();
    }
    assert_eq!(fleet.run("wait b --json").exits(3).json()["cost_usd"], 0.8);
    fleet.open_gate();
    ["w0", "w1"]
        .iter()
        .for_each(|name| fleet.add_worker(name, ""));
    until("the books are right", || {
        fleet.json("status b")["cost_usd"] == 0.3 && fleet.states("b") == ["succeeded"]
    });
    assert_eq!(fleet.json("budget")[0]["presumed_usd"], 0);
}

#[test]
fn when_both_holders_wait_for_more_the_younger_is_checkpointed_and_the_older_goes_on() {
    let work = "touch $LANEWAY_LANE; until [ -e l0 ] && [ -e l1 ]; do sleep 0.05; done; \
                echo $LANEWAY_ATTEMPT >> $LANEWAY_CHECKPOINT/tries; $LANEWAY_BIN lane spend 0.7; cat $LANEWAY_CHECKPOINT/tries";
    let site = Site::with(
        "b.yaml",
        &format!(
            "budget: {{ usd: 1 }}\n{}",
            alike(2, &format!("cost: {{ estimate: 0.5 }}, run: '{work}'"))
        ),
    );
    site.run("run b.yaml --slots 2")
        .exits(3)
        .says("gave its reservation up");
    assert_eq!(site.states("b"), ["succeeded", "parked"]);
    site.shell("$LANEWAY set b budget.usd=2 && $LANEWAY run b.yaml")
        .exits(0)
        .says("$1.40 of $2.00");
    assert_eq!(site.run("logs b l1").stdout, "1\n2\n");
}

#[test]
fn with_no_leader_a_lane_spends_what_is_reserved_and_is_refused_the_rest() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "--lease-ttl 2s");
    fleet.add_worker("w", "");
    let work = ". $HOLD; for usd in 0.5 0.01; do $LANEWAY_BIN lane spend $usd --json >> $SITE/answers || true; done";
    fleet.submit(
        "b",
        &alike(
            1,
            &format!("on_lost: wait, cost: {{ estimate: 0.5 }}, run: '{work}'"),
        ),
    );
    fleet.until_started(1);
    fleet.coordinators[0].signal(Signal::KILL);
    fleet.open_gate();
    until("it is refused", || {
        fleet.read("answers").contains("cannot be checked")
    });
    assert!(
        fleet
            .read("answers")
            .starts_with(r#"{"allowed":true,"usd":0.5,"#)
    );
    fleet.start_coordinator(0, "");
    assert_eq!(fleet.run("wait b --json").exits(0).json()["cost_usd"], 0.5);
}

#[test]
fn lane_commands_refuse_a_wrong_amount_and_work_only_inside_a_lane() {
    let site = Site::with(
        "b.yaml",
        "lanes: { x: { run: 'for usd in -1 ten nan 1e9; do $LANEWAY_BIN lane spend $usd || echo exit $?; done' } }",
    );
    assert_eq!(site.run("run b.yaml --json").exits(0).json()["cost_usd"], 0);
    assert_eq!(
        site.run("logs b x")
            .says("is negative")
            .says("is absurd")
            .stdout
            .matches("exit 2\n")
            .count(),
        4
    );
    for words in ["spend 1", "warm", "heavy -- true", "yield -- true"] {
        site.run(&format!("lane {words}"))
            .exits(2)
            .says("only inside a lane");
    }
    site.shell("LANEWAY_SOCKET=gone LANEWAY_FENCE=1 $LANEWAY lane spend 1")
        .exits(3)
        .says("cannot be reached");
}

#[test]
fn two_runs_on_one_machine_share_a_hold_a_cap_and_the_last_pool_item() {
    let site = Site::with(
        "fleet.yaml",
        "accounts: { a: { kind: api } }\nbudget: { day_usd: 1 }\npools: { p: [only] }",
    );
    let lanes = "defaults: { run: . $HOLD }\nlanes: { money: { cost: { estimate: 0.6 } }, item: { pools: p }, limited: { account: a, RUN } }";
    let limit = r#"run: 'test -e gate || echo {\"outcome\":\"deferred\",\"code\":\"usage_limit\"} > $LANEWAY_RESULT'"#;
    site.write("one.yaml", lanes.replace("RUN", limit));
    site.write("two.yaml", lanes.replace("RUN", "title: never started"));
    let mut one = site.start("run one.yaml --fleet fleet.yaml --slots 8");
    one.until_it_says("account_hold");
    let mut two = site.start("run two.yaml --fleet fleet.yaml --slots 8");
    ["budget", "pool", "account_hold"]
        .iter()
        .for_each(|code| two.until_it_says(&format!("1 lane waits ({code})")));
    site.open_gate();
    site.run("holds clear").exits(0);
    [&mut one, &mut two]
        .into_iter()
        .for_each(|run| _ = run.finish().exits(0));
    site.record().assert_each_ran_once(5);
}

#[test]
fn a_drained_attempt_that_told_no_cost_is_charged_its_reservation() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.add_worker("w", "");
    fleet.submit("b", &alike(1, "cost: { estimate: 0.8 }, run: . $HOLD"));
    fleet.until_started(1);
    fleet.run("drain w --timeout 0").exits(0);
    fleet.until_reason("b l0", "no_worker");
    assert_eq!(fleet.json("status b")["presumed_usd"], 0.8);
}

#[test]
fn a_lane_that_waits_for_money_frees_its_heavy_permit_for_the_lane_that_has_reserved_it() {
    let site = Site::with(
        "b.yaml",
        "budget: { usd: 1 }
lanes:
  asks: { run: 'true', verify: 'touch verifying; $LANEWAY_BIN lane spend 0.6' }
  holds: { cost: { estimate: 0.6 }, priority: 0, run: 'until test -e verifying; do sleep 0.05; done', verify: 'true' }",
    );
    assert_eq!(site.json("run b.yaml --slots 2 --heavy 1")["cost_usd"], 0.6);
}

#[test]
fn a_lane_with_no_money_for_one_account_says_when_its_other_is_free_and_a_run_keeps_its_fleet_file()
{
    let site = Site::with(
        "b.yaml",
        &format!(
            "budget: {{ usd: 0 }}\n{}",
            alike(1, "account: all, cost: { estimate: 1 }, run: 'true'")
        ),
    );
    site.apply(
        "accounts: { plan: { kind: subscription, group: all }, key: { kind: api, group: all } }",
    );
    site.run("holds set plan --for 3h").exits(0);
    let run = site.start("run b.yaml");
    run.until_it_says("`plan` is held until");
    site.write("other.yaml", alike(1, "run: 'true'"));
    site.write("empty.yaml", "{}");
    site.run("check --fleet empty.yaml").exits(0).says("valid");
    site.run("run other.yaml --fleet empty.yaml")
        .exits(2)
        .says("removed account plan")
        .says("b@1 is running");
    site.run("holds clear all")
        .exits(0)
        .says("cleared the hold on plan");
    assert_eq!(
        { run }
            .finish()
            .exits(0)
            .stdout
            .matches("succeeded")
            .count(),
        2
    );
}
