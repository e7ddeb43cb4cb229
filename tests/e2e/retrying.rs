//! Going on with a batch overrules nothing that a person has said, asked for or changed.

use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;

const ASKS: &str =
    r#"echo '{"outcome": "needs_human", "detail": "Which colour?"}' > $LANEWAY_RESULT"#;

#[test]
fn retry_failed_leaves_alone_what_has_asked_or_was_cancelled_and_unsatisfied_does_not() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.write("asks", ASKS);
    let lanes = "asks: { run: test -e $SITE/mended || sh $SITE/asks }, bad: {}, after: { needs: bad }, unwanted: {}";
    fleet.submit(
        "b",
        &format!("defaults: {{ run: test -e $SITE/mended }}\nlanes: {{ {lanes} }}"),
    );
    fleet.run("cancel b unwanted").exits(0);
    fleet.add_worker("w", "");
    fleet.run("wait b").exits(1);

    fleet.write("mended", "");
    assert_eq!(fleet.json("retry b --failed")["retried"], 2);
    fleet
        .run("wait b")
        .exits(1)
        .says("laneway retry b@1 --unsatisfied");
    assert_eq!(
        fleet.states("b"),
        ["needs_human", "succeeded", "succeeded", "cancelled"]
    );
    fleet
        .run("retry b --failed")
        .exits(0)
        .says("has no failed lane");
    assert_eq!(fleet.json("retry b --unsatisfied")["retried"], 2);
    fleet.run("wait b").exits(0);

    fleet.submit("c", "lanes: { a: { run: 'true', runs_on: nowhere } }");
    fleet.run("cancel c").exits(0);
    assert_eq!(fleet.json("retry c --failed")["retried"], 0);
    fleet.run("retry c --failed --unsatisfied").exits(2);
}

#[test]
fn a_question_outlasts_resume_and_its_answers_outlast_every_retry() {
    let mut site = Site::with(
        "b.yaml",
        "lanes: { asks: { agent: claude, isolate: none, prompt: Paint it. }, bad: { run: 'false' } }",
    );
    site.fake_agent(
        "claude",
        &format!("cat > $SITE/prompt; grep -q Blue $SITE/prompt || {ASKS}; replay ok"),
    );
    site.set("CLAUDE_CODE_OAUTH_TOKEN", "made-up-token");
    site.run("run b.yaml").exits(1);
    site.run("run b.yaml --resume")
        .exits(1)
        .says("Which colour?");
    assert_eq!(
        (site.endings("b asks").len(), site.endings("b bad").len()),
        (1, 2)
    );

    for words in ["asks --message Blue.", "--failed", "--unsatisfied"] {
        site.run(&format!("retry b {words}")).exits(0);
    }
    site.run("cancel b asks").exits(0);
    site.run("retry b asks --message Matte.").exits(0);
    site.run("run b.yaml --resume").exits(1);
    assert_eq!(site.endings("b asks"), ["needs_human", "succeeded"]);
    assert!(
        site.read("prompt").contains("Blue.\n\nMatte."),
        "{}",
        site.read("prompt")
    );
}

#[test]
fn run_asks_what_to_do_once_a_satisfied_lane_is_edited_in_any_step() {
    let batch = "lanes: { build: { run: 'true' }, deploy: { needs: build, run: echo >> deployed; test -e ok } }";
    let site = Site::with("b.yaml", batch);
    site.run("run b.yaml").exits(1);
    site.run("retry b --failed").exits(0);
    site.write("ok", "");
    for edit in [
        "run: ':'",
        "run: 'true', setup: 'true'",
        "run: 'true', verify: 'true'",
        "run: 'true', env: { A: b }",
    ] {
        site.write("b.yaml", batch.replace("run: 'true'", edit));
        site.run("run b.yaml")
            .exits(2)
            .says("`build` has changed")
            .says("--resume")
            .says("--new");
    }
    assert_eq!(site.read("deployed"), "\n");
    site.write(
        "b.yaml",
        batch.replace("run: 'true'", "run: 'true', timeout: 1h"),
    );
    site.run("run b.yaml").exits(0).says("continuing b@1");
}

#[test]
fn run_refuses_a_coordinator_that_is_typed_and_not_one_from_the_environment() {
    let mut site = Site::with("b.yaml", "lanes: { a: { run: touch ran } }");
    for words in [
        "run b.yaml --coordinator http://127.0.0.1:1",
        "--coordinator http://127.0.0.1:1 run b.yaml",
    ] {
        site.run(words).exits(2).says("laneway submit --wait");
    }
    assert!(!site.path("ran").exists());
    site.run("run b.yaml --coordinator local").exits(0);
    site.set("LANEWAY_COORDINATOR", "http://127.0.0.1:1");
    site.run("run b.yaml")
        .exits(0)
        .says("note: `run` uses this machine alone");
}
