//! Steering batches that run: pause, resume, set, `submit --update`, the deadline and the
//! maintenance share.

use serde_json::json;

use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;
use crate::support::{alike, holding};

#[test]
fn a_batch_an_owner_or_the_fleet_is_paused_and_running_lanes_finish() {
    for (whom, way_out) in [
        ("b", "laneway resume b@1"),
        ("--owner o", "laneway resume --owner o"),
        ("--all", "laneway resume --all"),
    ] {
        let mut fleet = Fleet::new(Store::Embedded, 1, "");
        fleet.add_worker("w", "--slots 1");
        fleet.submit("b", &format!("owner: o\n{}", holding(2)));
        fleet.until_started(1);
        fleet.run(&format!("pause {whom}")).exits(0);
        fleet.start_coordinator(0, "");
        fleet.open_gate();
        fleet.submit("later", &format!("owner: o\n{}", holding(1)));
        fleet
            .run("wait later")
            .exits(if whom == "b" { 0 } else { 3 });
        assert_eq!(
            fleet.run("wait b --json").exits(3).json()["counts"],
            json!({ "succeeded": 1, "parked": 1 })
        );
        fleet.until_reason_says("b l1", "paused", &[way_out]);
        fleet.run(&format!("resume {whom}")).exits(0);
        fleet.run("wait b").exits(0);
    }
}

#[test]
fn set_changes_a_limit_while_the_batch_runs_and_a_wrong_change_changes_nothing() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.add_worker("w", "--slots 9");
    fleet.submit("b", &format!("parallel: 1\n{}", holding(5)));
    fleet.until_reason_says("b l4", "parallel", &["laneway set b@1 parallel=2"]);
    let wrong = [
        ("set b parallel=3 budget.usd=-1", "is negative"),
        ("set b paralel=3", "did you mean `parallel`?"),
        ("set b parallel=0", "whole number"),
        ("set b parallel", "SETTING=VALUE"),
        ("set b deadline=soon", "not a time"),
        ("set nothing parallel=3", "there is no batch"),
        ("pause", "required"),
        ("pause b --all", "cannot be used with"),
        ("resume --owner nobody", "there is no owner"),
    ];
    wrong
        .iter()
        .for_each(|(words, cause)| _ = fleet.run(words).exits(2).says(cause));
    assert_eq!(fleet.json("status b")["parallel"], 1);
    assert_eq!(
        fleet.json("set b parallel=3 budget.usd=60")["budget_usd"],
        60
    );
    fleet.until_started(3);
    fleet.until_reason_says("b l4", "parallel", &["`parallel: 3`"]);
}

#[test]
fn an_update_adds_lanes_and_changes_those_that_are_neither_running_nor_satisfied() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.add_worker("w", "--slots 2");
    let file = |word: &str, rest: &str| {
        let say = format!("echo {word}");
        format!(
            "lanes:\n  done: {{ run: {say} }}\n  runs: {{ needs: done, run: '. $HOLD; {say}' }}\n  waits: {{ needs: runs, run: {say} }}\n  {rest}"
        )
    };
    fleet.write(
        "b.yaml",
        file("old", "left_out: { needs: runs, run: echo old }"),
    );
    assert_eq!(
        fleet.json("submit b.yaml --update"),
        json!({ "batch": "b@1", "existing": false })
    );
    fleet.until_started(1);
    fleet.write(
        "b.yaml",
        file("new", "joins: { needs: waits, run: echo new }"),
    );
    fleet
        .run("submit b.yaml --update")
        .exits(0)
        .says("updated b@1")
        .says("`runs` has changed in the file, but stays running");
    fleet.open_gate();
    fleet.run("wait b").exits(0);
    let logs = ["done", "runs", "waits", "left_out", "joins"]
        .map(|lane| fleet.run(&format!("logs b@1 {lane}")).stdout);
    assert_eq!(logs.concat(), "old\nold\nnew\nold\nnew\n");

    fleet.write("b.yaml", "lanes: { bad: { run: 'true', account: nobody } }");
    fleet
        .run("submit b.yaml --update")
        .exits(2)
        .says("`nobody`");
    fleet.write("b.yaml", "lanes: { tomorrow: { run: 'true' } }");
    assert_eq!(
        fleet
            .run("submit b.yaml --update --wait --json")
            .exits(0)
            .json()["counts"],
        json!({ "succeeded": 6 })
    );
    assert_eq!(fleet.record().starts().len(), 1);
}

#[test]
fn lanes_that_join_a_cancelled_batch_run() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "--fold-after 0");
    fleet.submit("b", &alike(1, "run: 'true'"));
    fleet.run("cancel b").exits(0);
    fleet.coordinators[0].until_it_says("folded into history");
    fleet.add_worker("w", "");
    fleet.write("b.yaml", alike(2, "run: 'true'"));
    fleet.run("submit b.yaml --update --wait").exits(1);
    assert_eq!(fleet.states("b@1"), ["cancelled", "succeeded"]);
}

#[test]
fn nothing_starts_after_the_deadline() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.add_worker("w", "--slots 1");
    fleet.submit("b", &format!("deadline: 1h\n{}", holding(3)));
    fleet.until_started(1);
    fleet.run("set b deadline=0.5s").exits(0);
    fleet.until_reason_says(
        "b l1",
        "deadline",
        &[
            "passed at 20",
            "laneway set b@1 deadline=",
            "laneway resume b@1",
        ],
    );
    fleet.open_gate();
    assert_eq!(
        fleet.run("wait b --json").exits(3).json()["counts"],
        json!({ "succeeded": 1, "parked": 2 })
    );
    fleet.run("resume b").exits(0);
    fleet.run("wait b").exits(0);

    fleet.submit(
        "past",
        &format!("deadline: 2020-01-01T09:00:00+09:00\n{}", holding(1)),
    );
    assert_eq!(
        fleet.run("wait past --json").exits(3).json()["deadline"],
        "2020-01-01T00:00:00.000Z"
    );
    let local = fleet
        .shell("TZ=Asia/Kolkata $LANEWAY set past deadline=7:00 --json")
        .exits(0)
        .json();
    assert!(
        local["deadline"]
            .as_str()
            .unwrap()
            .ends_with("T01:30:00.000Z"),
        "{local}"
    );
}

#[test]
fn a_share_of_a_quarter_gives_every_fourth_start_to_maintenance_and_parks_the_rest() {
    let lanes = "M: { matrix: { n: [1, 2, 3] }, class: maintenance }, F: { matrix: { n: [1, 2, 3, 4, 5, 6] } }";
    let site = Site::with(
        "b.yaml",
        &format!(
            "maintenance: {{ share: 0.25, when_idle: false }}\ndefaults: {{ run: . $HOLD }}\nlanes: {{ {lanes} }}"
        ),
    );
    site.open_gate();
    site.run("run b.yaml --slots 1").exits(3);
    assert_eq!(
        site.record()
            .started_lanes()
            .iter()
            .map(|id| &id[..1])
            .collect::<String>(),
        "FFFMFFFM"
    );
    site.until_reason_says(
        "b M-3",
        "maintenance_share",
        &["2 of 8 starts", "0.25", "laneway resume b@1"],
    );
    site.shell("$LANEWAY resume b && $LANEWAY run b.yaml")
        .exits(0);
}

#[test]
fn a_lane_that_has_waited_goes_before_a_newer_one_of_higher_priority() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.apply("settings: { ageing: 1ms }");
    fleet.open_gate();
    fleet.submit("old", "lanes: { old: { priority: 4, run: . $HOLD } }");
    fleet.submit(
        "new",
        "defaults: { run: . $HOLD }\nlanes: { urgent: { priority: 0 }, new: { priority: 1 } }",
    );
    fleet.apply("settings: { ageing: 2ms }");
    fleet.add_worker("w", "--slots 1");
    fleet.run("wait new").exits(0);
    assert_eq!(fleet.record().started_lanes(), ["urgent", "old", "new"]);
}

#[test]
fn an_update_with_the_same_deadline_does_not_start_it_afresh() {
    let fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.submit("b", "deadline: 1h\nlanes: { a: { run: 'true' } }");
    let before = fleet.json("status b")["deadline"].take();
    fleet.run("submit b.yaml --update").exits(0);
    assert_eq!(fleet.json("status b")["deadline"], before);
}

#[test]
fn errors_on_the_only_worker_that_can_run_a_batch_trip_its_breaker_and_leave_the_worker_in_use() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.add_worker("gpu", "--label gpu --slots 3");
    fleet.add_worker("other", "");
    fleet.submit(
        "b",
        &crate::support::alike(9, "runs_on: gpu, run: echo wrong > $LANEWAY_RESULT"),
    );
    fleet.run("wait b").exits(3).says("the breaker tripped");
    assert_eq!(fleet.worker_state("gpu"), "ready");
}
