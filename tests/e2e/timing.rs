//! `hours`, `schedule` and a batch's `day_usd`, through the binary. The core's tests have the calendar.

use serde_json::json;

use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;
use crate::support::{alike, column, until};

#[test]
fn nothing_starts_outside_the_hours_which_are_in_the_budgets_time_zone() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.apply("budget: { timezone: Etc/GMT-12 }");
    fleet.add_worker("w", "");
    let hour = jiff::Timestamp::now().in_tz("UTC").unwrap().hour();
    let around = |hour: i8| format!("{:02}:00-{:02}:00", (hour + 22) % 24, (hour + 3) % 24);

    fleet.submit(
        "b",
        &format!("hours: '{}'\n{}", around(hour), alike(1, "run: 'true'")),
    );
    fleet.until_reason_says("b l0", "hours", &[&around(hour)]);
    fleet
        .run(&format!("set b hours={}", around(hour + 12)))
        .exits(0);
    fleet.run("wait b").exits(0);
}

#[test]
fn a_schedule_starts_one_run_at_its_time_though_the_leader_dies_and_ends_when_it_is_cancelled() {
    let mut fleet = Fleet::new(Store::Etcd(1), 2, "");
    fleet.add_worker("w", "");
    fleet.submit(
        "b",
        &format!(
            "schedule: '* * * * *'\n{}",
            alike(1, "run: echo ran >> $SITE/runs")
        ),
    );
    fleet.run("submit b.yaml --update").exits(0).says("b@1");

    let leader = fleet.leader();
    fleet.coordinators[leader].kill();
    fleet.run("wait b@1").exits(0);
    assert!(fleet.json("status b")["next_run_at"].is_string());
    fleet.run("cancel b").exits(0).says("schedule");
    until("it has no next run", || {
        fleet.json("status b")["next_run_at"].is_null()
    });
    assert_eq!(fleet.read("runs"), "ran\n");
}

#[test]
fn a_batchs_cap_for_the_day_covers_all_its_runs() {
    let spends = alike(
        1,
        "run: $LANEWAY_BIN lane spend 0.6, cost: { estimate: 0.6 }",
    );
    let site = Site::with("b.yaml", &format!("budget: {{ day_usd: 1 }}\n{spends}"));
    site.run("run b.yaml").exits(0);

    let _second = site.start("run b.yaml");
    until("it has begun", || site.run("status b@2").code == Some(0));
    site.until_reason_says("b@2 l0", "budget", &["budget.day_usd"]);
    site.run("set b budget.day_usd=2").exits(0);
    until("it has run", || site.states("b@2") == ["succeeded"]);
    assert!(column(&site.json("budget"), "spent_usd").contains(&json!(1.2).to_string()));
}

#[test]
fn wrong_times_are_refused_with_their_cause() {
    let cases = [
        ("hours: 22-7", "22:00-07:00"),
        ("hours: '25:00-07:00'", "22:00-07:00"),
        ("schedule: nightly", "cron"),
        ("schedule: 0 3 31 2 *", "never"),
        (
            "schedule: 0 3 * * *\ndeadline: 2040-01-01T00:00:00Z",
            "a length of time",
        ),
    ];
    for (fields, cause) in cases {
        let site = Site::with("b.yaml", &format!("{fields}\n{}", alike(1, "run: 'true'")));
        site.run("check b.yaml").exits(2).says(cause);
    }
}
