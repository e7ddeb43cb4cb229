//! `prove`: a change's new tests are run on its start commit.

use crate::support::person::on_github;
use crate::support::remote::ended;
use crate::support::site::Site;

const VERIFY: &str = "verify: 'for test in tests/*; do sh $test; done', prove: true";

fn site() -> Site {
    let site = Site::with_remote();
    site.push("main", "mkdir tests; echo true > tests/old");
    site
}

#[test]
fn the_pull_request_says_how_the_new_tests_fare_without_the_change() {
    let mut site = site();
    site.push("red", "echo 'test -e fixed' > tests/old");
    let (_github, person) = on_github(&mut site);
    let cases = [
        (
            "failed_on_start",
            "run: touch code; echo test -e code > tests/new",
            "fail on its start commit",
        ),
        (
            "passed_on_start",
            "run: touch code; echo true >> tests/old",
            "pass without the change too",
        ),
        ("no_tests", "run: touch code", "no test file"),
        (
            "only_tests",
            "run: echo true > tests/new",
            "only test files",
        ),
        (
            "red_start",
            "run: touch fixed; echo true > tests/new, base: red",
            "proves nothing",
        ),
        (
            "not_run",
            "run: touch code tests/new, setup: test -e code -o ! -e tests/new",
            "could not be run",
        ),
    ];
    let lanes = String::from_iter(cases.map(|(id, fields, _)| format!("  {id}: {{ {fields} }}\n")));
    site.write(
        "b.yaml",
        format!(
            "{}\ndefaults: {{ {VERIFY}, land: pr }}\nlanes:\n{lanes}",
            person.repo
        ),
    );
    let lanes = site.lanes_after("run b.yaml");

    for (id, _, words) in cases {
        ended(&lanes[id], "succeeded", "");
        assert_eq!(lanes[id]["change"]["proof"]["result"], id);
        assert!(
            person.pull(id)["body"].as_str().unwrap().contains(words),
            "{id}"
        );
        site.run("report b").says(words);
    }
}

#[test]
fn an_agent_whose_tests_prove_nothing_is_told_so_once() {
    let mut site = site();
    site.agent_in_a_repo(
        r#"touch code; echo true > tests/new
case "$LANEWAY_LANE $PROMPT" in mends*"passes with tests/new alone"*) echo test -e code > tests/new ;; esac"#,
    );
    let lanes = site.land(&format!(
        "defaults: {{ agent: claude, prompt: x, isolate: none, {VERIFY} }}\nlanes: {{ mends: {{}}, insists: {{}} }}"
    ));
    assert_eq!(
        lanes["mends"]["change"]["proof"]["result"],
        "failed_on_start"
    );
    assert_eq!(
        lanes["insists"]["change"]["proof"]["result"],
        "passed_on_start"
    );

    site.run("retry b insists --message More.").exits(0);
    ended(&site.lanes_after("run b.yaml")["insists"], "succeeded", "");
    let prompts = site.read("prompts-insists");
    assert_eq!(
        (
            prompts.matches("# Your tests").count(),
            prompts.contains("More.")
        ),
        (1, true)
    );
}
