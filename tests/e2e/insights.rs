//! `insights`, over batches that have really run. The coordinator's own tests have the rules'
//! worked numbers.

use serde_json::json;

use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;
use crate::support::{alike, column, until};

const CI: &str = r#"
lanes:
  lint: { run: 'test -z "$BROKEN"' }
  after: { needs: lint, run: 'true' }
  shaky: { retries: 1, run: 'test $LANEWAY_ATTEMPT = 2' }
  slow: { run: 'sleep 1; $LANEWAY_BIN lane spend 2' }
"#;

#[test]
fn an_empty_history_gives_zeros_and_wrong_words_are_refused() {
    let site = Site::new();
    for insight in ["regressions", "trend", "flaky", "bottlenecks"] {
        let found = site.json(&format!("insights {insight}"));
        assert!(
            found["window"]
                .as_object()
                .unwrap()
                .values()
                .all(|figure| figure.as_f64() == Some(0.0))
                && found["tasks"] == json!([]),
            "{found}"
        );
        site.run(&format!("insights {insight}"))
            .exits(0)
            .says("0 runs in the last");
    }
    site.run("insights flakey").exits(2).says("flaky");
    site.run("insights trend --days 0").exits(2).says("--days");
    site.run("insights trend ci@3").exits(2).says("ci@3");
}

#[test]
fn runs_count_under_their_checkout_s_branch_or_the_one_given_and_skipped_lanes_do_not() {
    let site = Site::with("repo/ci.yaml", CI);
    let git = "git -C repo -c user.name=P -c user.email=p@example.com";
    site.shell(&format!(
        "{git} init -q -b main && {git} add . && {git} commit -qm x && {git} worktree add -q -b feature ../other"
    ))
    .exits(0);
    site.run("run repo/ci.yaml").exits(0);
    site.shell("BROKEN=1 $LANEWAY run other/ci.yaml").exits(1);
    assert_eq!(site.json("insights regressions")["tasks"], json!([]));
    site.shell("BROKEN=1 $LANEWAY run repo/ci.yaml --branch release")
        .exits(1);
    let found = site.json("insights regressions")["tasks"].take();
    assert_eq!(
        (
            column(&found, "lane"),
            &found[0]["branches"],
            &found[0]["ever_passed"]
        ),
        (
            vec!["lint".into()],
            &json!(["feature", "release"]),
            &json!(true)
        )
    );
    site.run("insights regressions").says("feature, release");
    assert_eq!(
        site.json("insights regressions --min-branches 3")["tasks"],
        json!([])
    );

    let week = site.json("insights trend")["window"].take();
    assert_eq!(
        [
            &week["runs"],
            &week["failures"],
            &week["passed_on_retry"],
            &week["cost_usd"]
        ],
        [10, 2, 3, 6]
    );
    assert_eq!(site.json("insights trend ci after")["window"]["runs"], 1);
    assert_eq!(site.json("insights trend other")["window"]["runs"], 0);
    assert_eq!(
        column(&site.json("insights flaky --limit 1")["tasks"], "lane"),
        ["shaky"]
    );
    site.run("insights flaky")
        .says("passed on a retry in 3 runs");
    assert_eq!(
        site.json("insights bottlenecks ci slow")["tasks"][0]["weekly_saving_usd"],
        0.75
    );
    site.run("insights bottlenecks --days 7").says("$1.50");
}

#[test]
fn a_lane_s_base_is_its_branch() {
    let site = Site::with_remote();
    site.push("next", "true");
    let repo = site.path("remote.git");
    for (top, lane) in [("base: main", ""), ("base: main", "base: next,")] {
        site.write(
            "b.yaml",
            format!(
                "repo: {{ url: {}, {top} }}\n{}",
                repo.display(),
                alike(1, &format!("{lane} run: 'false'"))
            ),
        );
        site.run("run b.yaml --branch ignored").exits(1);
    }
    assert_eq!(
        site.json("insights regressions")["tasks"][0]["branches"],
        json!(["main", "next"])
    );
}

#[test]
fn folded_and_running_batches_count_once_and_an_owner_sees_only_its_own() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "--fold-after 0s");
    fleet.add_worker("w", "");
    fleet.write("token", "payments-secret");
    fleet.apply("owners: { payments: { token: { file: token } } }");
    fleet.submit("folded", &alike(3, "run: 'true'"));
    fleet.coordinators[0].until_it_says("folded into history");
    // The two that can run lie on different pages.
    let lanes = alike(5000, "runs_on: nowhere, run: 'true'")
        .replace("  l0:", "  l0: { runs_on: [] }")
        .replace("  l4999:", "  l4999: { runs_on: [] }");
    fleet.submit("running", &lanes);
    until("both count", || {
        fleet.json("insights trend")["window"]["runs"] == 5
    });
    let as_the_owner = |words: &str| {
        fleet
            .shell(&format!(
                "LANEWAY_TOKEN=payments-secret $LANEWAY {words} --json"
            ))
            .exits(0)
            .json()
    };
    as_the_owner("submit folded.yaml --name own --wait");
    assert_eq!(
        column(&as_the_owner("insights bottlenecks")["tasks"], "batch"),
        ["own"; 3]
    );
    assert_eq!(fleet.json("insights trend")["window"]["runs"], 8);
}

#[test]
fn history_gives_the_estimates_for_order_reservations_and_plan() {
    let lanes = "lanes: { brief: { run: echo brief >> order }, long: { run: echo long >> order; $LANEWAY_BIN lane spend 0.4; sleep 2 } }";
    let site = crate::support::site::Site::with("b.yaml", lanes);
    let planned = || site.json("plan b.yaml --slots 1");
    assert_eq!(planned()["cost_usd"], 0);
    (0..2).for_each(|_| drop(site.run("run b.yaml --slots 1").exits(0)));
    assert_eq!(site.read("order"), "brief\nlong\nlong\nbrief\n");
    assert_eq!(
        (&planned()["cost_usd"], &planned()["critical_path"]),
        (&0.4.into(), &serde_json::json!(["long"]))
    );
    site.write("b.yaml", "lanes: { long: { run: . $HOLD } }");
    let _run = site.start("run b.yaml");
    site.until_started(1);
    assert_eq!(site.json("status b")["reserved_usd"], 0.4);
}
