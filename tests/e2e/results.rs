//! What a lane can say in its result file, and what follows.

use serde_json::json;

use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;
use crate::support::{alike, column, until};

/// A lane says what the file `LANE.ATTEMPT` holds, if there is one.
const SAYS: &str = "run: 'echo $LANEWAY_LANE $WORD >> $SITE/order; ! test -e $SITE/$LANEWAY_LANE.$LANEWAY_ATTEMPT || cp $SITE/$LANEWAY_LANE.$LANEWAY_ATTEMPT $LANEWAY_RESULT'";

fn site(lanes: &str) -> Site {
    Site::with(
        "b.yaml",
        &format!("defaults: {{ {SAYS} }}\nlanes: {{ {lanes} }}"),
    )
}

#[test]
fn a_split_lane_is_replaced_by_lanes_that_inherit_its_settings_and_a_later_run_keeps_them() {
    let site = site("big: { env: { WORD: inherited }, retries: 0 }, last: { needs: big }");
    site.write("big.1", r#"{"outcome": "split", "lanes": {"part": {"matrix": {"n": [1, 2]}}, "join": {"needs": "part", "env": {"WORD": "own"}}}}"#);
    site.write("join.1", r#"{"outcome": "failed"}"#);
    site.write("last.1", r#"{"outcome": "succeeded", "pr": 12, "lanes": {"follow": {"run": ["touch", "followed"]}}}"#);
    site.run("run b.yaml --slots 1")
        .exits(1)
        .says("needs `join`, which failed");
    let report = site.run("run b.yaml --resume --json").exits(0).json();
    assert_eq!(
        json!([report["ok"], report["counts"], report["lanes"][1]["pr"]]),
        json!([true, { "succeeded": 5, "split": 1 }, 12])
    );
    assert_eq!(
        site.read("order"),
        "big inherited\npart-1 inherited\npart-2 inherited\njoin own\njoin own\nlast\n"
    );
    assert!(site.path("followed").exists());
}

#[test]
fn a_blocked_lane_runs_again_after_what_it_names() {
    let site = site("x: { priority: 0 }, other: { matrix: { n: [1] } }");
    site.write(
        "x.1",
        r#"{"outcome": "blocked", "needs": ["other"], "lanes": {"new": {"priority": 4}}}"#,
    );
    site.run("run b.yaml --slots 1").exits(0);
    assert_eq!(
        (site.read("order"), site.endings("b x")),
        (
            "x\nother-1\nnew\nx\n".into(),
            vec!["blocked".into(), "succeeded".into()]
        )
    );
}

#[test]
fn a_wrong_change_to_the_graph_fails_the_lane_and_names_the_cause() {
    let site =
        site("unknown: {}, cycle: {}, after: { needs: cycle }, many: {}, often: {}, fine: {}");
    site.write("unknown.1", r#"{"outcome": "blocked", "needs": "fien"}"#);
    site.write("cycle.1", r#"{"outcome": "blocked", "needs": ["after"]}"#);
    site.write(
        "many.1",
        r#"{"outcome": "split", "lanes": {"n": {"matrix": {"n": [1, 2, 3, 4, 5, 6, 7, 8, 9]}}}}"#,
    );
    (1..=3).for_each(|attempt| {
        site.write(
            &format!("often.{attempt}"),
            r#"{"outcome": "blocked", "needs": ["fine"]}"#,
        )
    });
    let ran = site
        .run("run b.yaml --retries 3")
        .exits(1)
        .says("did you mean `fine`?")
        .says("cycle → after → cycle");
    ran.says("9 lanes, and the limit is 8")
        .says("blocked again, and the limit is 2 times");
    assert_eq!(
        site.states("b"),
        [
            "failed",
            "failed",
            "skipped",
            "failed",
            "failed",
            "succeeded"
        ]
    );
}

#[test]
fn a_deferred_lane_waits_and_fails_after_three() {
    let site = site("patient: {}, hopeless: {}, busy: {}");
    let deferred = r#"{"outcome": "deferred", "code": "whim", "retry_in": 0.1}"#;
    [
        "patient.1",
        "patient.2",
        "hopeless.1",
        "hopeless.2",
        "hopeless.3",
    ]
    .iter()
    .for_each(|name| site.write(name, deferred));
    (1..=4).for_each(|attempt| {
        site.write(
            &format!("busy.{attempt}"),
            deferred.replace("whim", "host_busy"),
        )
    });
    site.run("run b.yaml")
        .exits(1)
        .says("deferred too often (whim)");
    assert_eq!(site.states("b"), ["succeeded", "failed", "succeeded"]);
}

#[test]
fn a_wrong_result_file_is_an_error_that_names_the_cause_and_books_nothing() {
    let large = format!(r#"{{"detail": "{}"}}"#, "x".repeat(1 << 20));
    let cases = [
        ("all done", "is not a JSON object"),
        (r#"{"outcome": "#, "is not JSON"),
        (&large, "above the limit of 1 MiB"),
        (
            r#"{"cost_usd": -0.5}"#,
            "`cost_usd: -0.5`, which is negative",
        ),
        (r#"{"cost_usd": 1e8}"#, "is absurd"),
        (r#"{"cost_usd": "NaN"}"#, "is not an amount"),
        (r#"{"cost": 1}"#, "unknown field `cost`"),
        (
            r#"{"outcome": "deferred", "retry_in": "-5m"}"#,
            "is negative",
        ),
        (r#"{"outcome": "deferred", "retry_in": 1e30}"#, "`retry_in"),
        (
            r#"{"outcome": "deferred", "retry_at": "9999-01-01T00:00:00Z"}"#,
            "is absurd",
        ),
        (
            r#"{"outcome": "deferred", "retry_at": 1800000000000}"#,
            "is absurd",
        ),
        (
            r#"{"outcome": "deferred", "retry_at": "noon"}"#,
            "is not a time",
        ),
        (
            r#"{"windows": {"w": {"used": -1, "resets_at": 1}}}"#,
            "`w.used`",
        ),
        (r#"{"outcome": "split"}"#, "has no `lanes`"),
        (
            r#"{"outcome": "split", "lanes": {"a": {"rnu": "x"}}}"#,
            "did you mean `run`?",
        ),
        (
            r#"{"outcome": "failed", "needs": ["l0"]}"#,
            "only `blocked` takes",
        ),
    ];
    let site = Site::with(
        "b.yaml",
        &format!(
            "breaker: off\n{}",
            alike(cases.len(), "run: cp $LANEWAY_LANE $LANEWAY_RESULT")
        ),
    );
    cases
        .iter()
        .enumerate()
        .for_each(|(lane, (text, _))| site.write(&format!("l{lane}"), text));
    let report = site.run("run b.yaml --json").exits(1).json();
    for (lane, (_, cause)) in report["lanes"].as_array().unwrap().iter().zip(cases) {
        assert!(
            lane["detail"].as_str().unwrap().contains(cause),
            "{cause}: {lane}"
        );
        assert_eq!(column(&lane["attempts"], "ending"), ["error", "error"]);
    }
    assert_eq!(report["cost_usd"], 0);
}

#[test]
fn a_result_file_with_a_mark_or_in_utf16_reads_like_a_clean_one() {
    let (site, text) = (
        site("marked: {}, wide: {}"),
        "\u{feff}{\r\n\"cost_usd\": 0.25\r\n}\r\n",
    );
    site.write("marked.1", text);
    site.write(
        "wide.1",
        text.encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    assert_eq!(
        site.run("run b.yaml --json").exits(0).json()["unmetered_usd"],
        0.5
    );
}

#[test]
fn three_errors_trip_the_breaker_and_resume_resets_it() {
    let site = Site::with(
        "b.yaml",
        &alike(
            5,
            r#"run: 'test -e mended || echo {\"outcome\":\"error\"} > $LANEWAY_RESULT'"#,
        ),
    );
    assert_eq!(
        site.run("run b.yaml --slots 1 --json").exits(3).json()["counts"],
        json!({ "failed": 1, "parked": 4 })
    );
    site.until_reason_says(
        "b l4",
        "breaker",
        &["3 errors within 30m", "laneway resume b@1"],
    );
    site.write("mended", "");
    site.run("resume b").exits(0).says("goes on");
    assert_eq!(
        site.run("run b.yaml --json").exits(1).json()["counts"],
        json!({ "succeeded": 4, "failed": 1 })
    );
}

#[test]
fn a_worker_on_which_lanes_keep_erring_is_taken_out_and_trips_no_breaker() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.apply("settings: { sick_rest: 1h, sick_within: 1h }");
    fleet.add_worker("sick", "--slots 1 --label sick");
    fleet.add_worker("well", "--slots 1");
    fleet.submit("b", &alike(8, r#"run: 'if [ $LANEWAY_WORKER = sick ]; then echo {\"outcome\":\"error\"} > $LANEWAY_RESULT; else . $HOLD; fi'"#));
    until("it is out of use", || fleet.worker_state("sick") == "sick");
    fleet.submit("picky", &alike(1, "runs_on: sick, run: 'true'"));
    fleet.until_reason_says(
        "picky l0",
        "no_worker",
        &["errors on `sick`", "laneway undrain sick"],
    );
    fleet.open_gate();
    fleet.run("wait b").exits(0);
    fleet
        .shell("$LANEWAY undrain sick && $LANEWAY wait picky")
        .exits(0);
}

#[test]
fn a_wrong_result_is_still_charged_what_it_says_or_else_its_reservation() {
    let site = site("told: { cost: { estimate: 1 } }, untold: { cost: { estimate: 2 } }");
    site.write("told.1", r#"{"cost_usd": 0.5, "tokens": 9}"#);
    site.write("untold.1", r#"{"code": "usage_limit"}"#);
    let report = site
        .run("run b.yaml --json")
        .exits(0)
        .says("has a `code`, and no `outcome`")
        .json();
    assert_eq!(
        json!([report["unmetered_usd"], report["presumed_usd"]]),
        json!([0.5, 2])
    );
}

#[test]
fn only_the_work_adds_follow_ups_and_a_refusal_in_after_changes_no_outcome() {
    let site = site(
        "early: { setup: cp lanes $LANEWAY_RESULT }, late: { run: 'false', cost: { max: 1 }, after: $LANEWAY_BIN lane spend 2 }",
    );
    site.write("lanes", r#"{"lanes": {"more": {}}}"#);
    site.run("run b.yaml")
        .exits(1)
        .says("only the work may add");
    assert_eq!(site.states("b"), ["failed", "failed"]);
}
