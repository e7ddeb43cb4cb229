//! What a lane finds when it starts.

use std::collections::BTreeMap;

use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;
use crate::support::{LANEWAY, column};

#[test]
fn a_lane_gets_its_workers_environment_and_its_own_names_but_no_token() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.site.set("OF_THE_WORKER", "yes");
    fleet.site.set("LANEWAY_ETCD_PASSWORD", "etcd-secret");
    fleet.add_worker("w1", "");
    fleet.submit(
        "b",
        "
defaults: { env: { SHARED: default, OWN: default } }
lanes:
  look:
    env: { OWN: mine, LANEWAY_LANE: forged }
    run: env > $SITE/env; cat; test -d $LANEWAY_CHECKPOINT; test -z \"$(ls -A)\"; touch litter
",
    );
    fleet.run("wait b").exits(0);
    let text = fleet.read("env");
    let env: BTreeMap<&str, &str> = text
        .lines()
        .filter_map(|line| line.split_once('='))
        .collect();
    let fence = fleet.json("why b look")["attempts"][0]["fence"].to_string();
    let expected = [
        ("BATCH", "b@1"),
        ("LANE", "look"),
        ("ATTEMPT", "1"),
        ("FENCE", &fence),
        ("WORKER", "w1"),
        ("ACCOUNT", ""),
        ("BIN", LANEWAY),
    ];
    for (name, value) in expected {
        assert_eq!(env[&*format!("LANEWAY_{name}")], value);
    }
    assert_eq!(
        [env["OF_THE_WORKER"], env["SHARED"], env["OWN"]],
        ["yes", "default", "mine"]
    );
    assert_eq!(
        env["TRACEPARENT"]
            .split('-')
            .map(str::len)
            .collect::<Vec<_>>(),
        [2, 32, 16, 2]
    );
    assert!(
        !text.contains("secret") && !text.contains("TOKEN"),
        "{text}"
    );
    assert!(
        env["PWD"].contains("/state/") && !std::path::Path::new(env["PWD"]).join("litter").exists(),
        "a scratch folder, emptied"
    );
}

#[test]
fn a_string_runs_in_a_shell_and_a_list_as_it_is() {
    let site = Site::with(
        "sub/b.yaml",
        r#"
lanes:
  stops: { run: "false; touch went-on" }
  list: { run: [touch, "$HOME; x"] }
  bash: { shell: bash, run: "[[ -n $BASH ]] && touch bash" }
  strict: { shell: "bash -o pipefail {0}", run: "false | true; touch went-on" }
  own: { shell: [awk], run: 'BEGIN { print "" > "awk" }' }
  elsewhere: { dir: ~/sub/.., env: { PATH: /nowhere }, run: ": > parent" }
  nowhere: { dir: missing, run: "true" }
  unknown: { run: [no-such-program] }
  signals: { run: "yes | head -1; kill -TERM $$" }
"#,
    );
    let lanes = &site.run("run sub/b.yaml --json").exits(1).json()["lanes"];
    let missing = format!(
        "its worker has no folder {}",
        site.path("sub/missing").display()
    );
    let details = [
        "exit code 1",
        "null",
        "null",
        "exit code 1",
        "null",
        "null",
        &missing,
        "command not found: no-such-program",
        "killed by signal 15 (SIGTERM)",
    ];
    assert_eq!(column(lanes, "detail"), details);
    assert_eq!(
        column(&lanes[7]["attempts"], "exit_code"),
        ["127"],
        "a plain failure, with no relaunch"
    );
    assert_eq!(lanes[8]["last_output"], "y\n", "SIGPIPE is not ignored");
    assert_eq!(site.files("sub"), ["$HOME; x", "awk", "b.yaml", "bash"]);
    assert!(site.path("parent").exists());
}

#[test]
fn a_result_file_wins_over_the_exit_code_and_a_wrong_one_is_an_error() {
    let site = Site::with(
        "b.yaml",
        r#"
defaults: { run: 'printf %s "$SAY" > $LANEWAY_RESULT; exit ${CODE-0}' }
lanes:
  spared: { env: { SAY: '{"outcome": "not_needed"}', CODE: 3 } }
  after: { needs: spared, env: { SAY: '{"detail": "fine"}' } }
  stuck: { env: { SAY: '{"outcome": "needs_human", "detail": "which \u001b[2Jone?"}' } }
  garbled: { env: { SAY: '{"outcome": "done"}' } }
"#,
    );
    site.run("run b.yaml")
        .exits(1)
        .says(r"which \u{1b}[2Jone?")
        .says("is not one of succeeded");
    assert_eq!(
        site.states("b"),
        ["not_needed", "succeeded", "needs_human", "failed"]
    );
    assert_eq!(site.endings("b garbled"), ["error", "error"]);
}
