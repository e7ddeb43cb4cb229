//! `review`, with a script in the place of each agent.

use serde_json::Value;

use crate::support::column;
use crate::support::remote::ended;
use crate::support::site::Site;

/// The reviewer blocks a diff that adds `BAD`, unless its prompt says otherwise. The author writes `BAD`,
/// and mends that when it is told, unless it is stubborn.
const AGENTS: &str = r#"
answer() { replay ok | sed '$d'; replay ok | tail -1 | sed "s|^{|{\"structured_output\": $1,|"; exit; }
case "$PROMPT" in "You review a change"*)
    echo "$LANEWAY_LANE $(echo *) ${SECRET-}" >> $SITE/reviews
    echo "$PROMPT" > $SITE/review-$LANEWAY_ATTEMPT
    case "$PROMPT" in
    *CRASHES) exit 3 ;;
    *MUMBLES) replay ok; exit ;;
    *ESCAPES) echo '{"outcome": "not_needed"}' > $LANEWAY_RESULT; replay ok; exit ;;
    *+BAD*) answer '{"verdict": "block", "summary": "No.", "findings": [{"severity": "blocking", "kind": "bug", "file": "work.txt", "line": 1, "text": "It is bad, @ann <!-- x"}]}' ;;
    *) answer '{"verdict": "approve", "summary": "Fine.", "findings": [{"severity": "suggestion", "kind": "style", "file": "", "line": 0, "text": "Add a comment."}]}' ;;
    esac ;;
esac
echo $LANEWAY_LANE >> $SITE/turns
case "$LANEWAY_LANE $PROMPT" in
stubborn*) echo BAD > work.txt ;;
"denies "*"The review"*) echo '{"outcome": "not_needed", "detail": "The finding is wrong."}' > $LANEWAY_RESULT ;;
*"blocking, bug, work.txt:1: It is bad"*) echo good > work.txt ;;
*WRITE-BAD*) echo BAD > work.txt ;;
*ADD-LANE*) echo good > work.txt; echo '{"lanes": {"child": {"prompt": "More."}}}' > $LANEWAY_RESULT ;;
*) echo good > $LANEWAY_LANE.txt ;;
esac"#;
const DEFAULTS: &str = "agent: claude, isolate: none, verify: 'echo >> $SITE/checks'";

fn site() -> Site {
    let mut site = Site::with_remote();
    site.agent_in_a_repo(AGENTS);
    site
}

fn roles(lane: &Value) -> String {
    column(&lane["attempts"], "role").join(" ")
}

#[test]
fn a_blocking_finding_is_repaired_and_only_the_reviewed_change_is_merged() {
    let site = site();
    let lanes = site.land(&format!(
        "defaults: {{ {DEFAULTS}, land: merge, review: [claude, {{ prompt: Mind the style. }}] }}\nlanes: {{ a: {{ prompt: WRITE-BAD }} }}"
    ));

    ended(&lanes["a"], "succeeded", "");
    assert_eq!(site.git("show main:work.txt"), "good");
    assert!(!site.git("log -p main").contains("+BAD"));
    assert_eq!(
        roles(&lanes["a"]),
        "author reviewer reviewer author reviewer reviewer author"
    );
    assert_eq!(
        (site.read("turns"), site.read("checks")),
        ("a\na\n".into(), "\n\n".into())
    );

    // Both reviewers of one version begin with the same words, the whole diff among them.
    let [first, second] = [2, 3].map(|attempt| site.read(&format!("review-{attempt}")));
    let shared = first.strip_suffix("Review the change.\n").unwrap();
    assert_eq!(second.strip_suffix("Mind the style.\n"), Some(shared));
    assert!(shared.contains("WRITE-BAD") && shared.contains("+BAD"));

    let change = &lanes["a"]["change"];
    assert_eq!(
        column(&change["reviews"], "verdict"),
        ["approved", "approved"]
    );
    assert_eq!(change["earlier_findings"][0]["line"], 1);
    site.run("report b")
        .says("Add a comment.")
        .says("blocked an earlier version")
        .says("work.txt:1");
}

#[test]
fn a_finding_that_stays_holds_the_change_until_a_person_approves_and_is_paid_for_once() {
    let site = site();
    let lanes = site.land(&format!(
        "defaults: {{ {DEFAULTS}, land: merge, review: claude }}\nlanes: {{ stubborn: {{ prompt: x }}, next: {{ prompt: x, needs: stubborn, review: [] }} }}"
    ));

    ended(
        &lanes["stubborn"],
        "needs_human",
        "held for approval: the reviewer claude blocks it: bug, work.txt:1",
    );
    assert_eq!(
        (
            site.read("turns").lines().count(),
            site.read("reviews").lines().count()
        ),
        (3, 1)
    );
    assert_eq!(site.files_of("main"), "");

    site.run("approve b stubborn").exits(0);
    let lanes = site.lanes_after("run b.yaml");
    assert_eq!(site.files_of("main"), "next.txt work.txt");
    assert_eq!(site.read("reviews").lines().count(), 1);
    assert_eq!(
        lanes["stubborn"]["change"]["reviews"][0]["verdict"],
        "blocked"
    );
}

#[test]
fn a_reviewer_that_crashes_mumbles_or_reports_another_ending_approves_nothing() {
    let site = site();
    let lane = |how: &str| format!("{how}: {{ prompt: x, review: {{ prompt: {how} }} }}");
    let hows = ["CRASHES", "MUMBLES", "ESCAPES"];
    let lanes = site.land(&format!(
        "defaults: {{ {DEFAULTS}, land: merge }}\nlanes: {{ {} }}",
        hows.map(lane).join(", ")
    ));

    for how in hows {
        ended(&lanes[how], "needs_human", "gave no verdict");
        assert_eq!(lanes[how]["change"]["state"], "held");
    }
    assert_eq!(site.files_of("main"), "");
}

#[test]
fn a_command_and_a_lane_that_a_result_adds_are_reviewed_too_and_no_reviewer_gets_a_secret() {
    let mut site = site();
    site.set("THE_SECRET", "made-up-secret-value");
    site.write("fleet.yaml", "secrets: { SECRET: { env: THE_SECRET } }");
    site.write(
        "b.yaml",
        "repo: remote.git\ndefaults: { isolate: none, secrets: SECRET, review: claude }
lanes:
  parent: { agent: claude, prompt: ADD-LANE }
  script: { run: echo BAD > made.txt, land: branch }
  plain: { run: 'true' }",
    );
    let lanes = site.lanes_after("run b.yaml --fleet fleet.yaml");

    ended(&lanes["script"], "needs_human", "blocks it");
    for id in ["parent", "child", "script"] {
        assert_eq!(roles(&lanes[id]), "author reviewer author", "{id}");
    }
    assert_eq!(
        (roles(&lanes["plain"]), site.read("turns")),
        ("author".into(), "parent\nchild\n".into())
    );
    let reviews = site.read("reviews");
    assert!(
        reviews.contains("child child.txt shared.txt work.txt") && !reviews.contains("made-up"),
        "{reviews}"
    );
}

#[test]
fn the_pull_request_is_opened_after_the_review_and_has_the_findings_as_text() {
    let mut site = site();
    let (_github, person) = crate::support::person::on_github(&mut site);
    let lanes = "lanes: { a: { prompt: WRITE-BAD }, stubborn: { prompt: x } }";
    site.write(
        "b.yaml",
        format!(
            "{}\ndefaults: {{ {DEFAULTS}, land: pr, review: claude }}\n{lanes}",
            person.repo
        ),
    );
    let lanes = site.lanes_after("run b.yaml");

    let [repaired, held] =
        ["a", "stubborn"].map(|lane| person.pull(lane)["body"].as_str().unwrap().to_owned());
    assert!(
        repaired.contains("`claude` approves") && repaired.contains("blocked earlier versions"),
        "{repaired}"
    );
    assert!(
        held.contains("**blocking** bug, work.txt:1: It is bad, @\u{200b}ann &lt;!-- x"),
        "{held}"
    );
    ended(&lanes["stubborn"], "needs_human", "held for approval");
    ended(&lanes["a"], "succeeded", "");
    for (attempt, has_a_pull) in [(1, false), (5, true)] {
        let log = site.run(&format!("logs b a --attempt {attempt}")).stdout;
        assert_eq!(log.contains("pull request"), has_a_pull, "{log}");
    }
}

#[test]
fn fields_that_could_not_work_are_refused() {
    let site = Site::with_remote();
    let agent = "agent: claude, prompt: x";
    for (lane, cause) in [
        (
            format!("{agent}, land: none, review: codex"),
            "lands no change",
        ),
        (format!("{agent}, review: true"), "names no agent"),
        (
            format!("{agent}, review: {{ modle: x }}"),
            "did you mean `model`",
        ),
        (format!("{agent}, review: [a, b, c, d, e, f]"), "limit of 5"),
        (
            format!("{agent}, escalate: {{ prompt: y }}"),
            "has no `prompt`",
        ),
        (
            format!("{agent}, tools: ['Bash(git *)'], escalate: codex"),
            "for `codex` under `escalate`",
        ),
        (format!("{agent}, prove: true"), "no `verify`"),
        (
            format!("{agent}, network: [https://example.test]"),
            "is not a host",
        ),
        (
            format!("{agent}, network: [], isolate: none"),
            "only under isolation",
        ),
        ("run: x, land: branch, review: {}".into(), "must name one"),
        ("run: x, escalate: claude".into(), "runs no agent"),
    ] {
        site.write(
            "b.yaml",
            format!("repo: remote.git\nlanes: {{ l: {{ {lane} }} }}"),
        );
        site.run("check b.yaml").exits(2).says(cause);
    }

    site.write(
        "b.yaml",
        format!("defaults: {{ review: codex }}\nlanes: {{ l: {{ {agent} }} }}"),
    );
    site.run("check b.yaml").exits(2).says("lands no change");
}

#[test]
fn an_author_that_answers_a_finding_with_not_needed_leaves_its_change_held() {
    let lanes = site().land(&format!("defaults: {{ {DEFAULTS}, land: merge, review: claude }}\nlanes: {{ denies: {{ prompt: WRITE-BAD }} }}"));
    ended(&lanes["denies"], "needs_human", "blocks it");
}

#[test]
fn a_reviewed_lanes_outputs_reach_its_dependents_and_its_reviewer_knows_what_people_have_said() {
    let mut site = Site::with_remote();
    let script = r#"mkdir -p $CLAUDE_CONFIG_DIR/projects/p; echo {} >> $CLAUDE_CONFIG_DIR/projects/p/d1f51172-2c68-442e-ab28-5630ae5ab18f.jsonl
case "$PROMPT" in "You review"*) ;; *"In blue"*) echo built > out.log ;; *) echo '{"outcome": "needs_human"}' > $LANEWAY_RESULT ;; esac"#;
    site.agent_in_a_repo(&format!("{script}{AGENTS}"));
    site.land(&format!("lanes: {{ a: {{ {DEFAULTS}, prompt: x, land: merge, review: claude, outputs: out.log }}, b: {{ run: grep built out.log, needs: a }} }}"));
    site.shell("$LANEWAY tell b a 'In blue.'").exits(0);

    ended(&site.lanes_after("run b.yaml")["b"], "succeeded", "");
    assert!(
        site.read("review-3")
            .contains("which changes the task\n\nIn blue.")
    );
}

#[test]
fn what_was_pushed_to_a_dependencys_branch_after_its_review_holds_the_change_that_would_merge_it() {
    let site = site();
    let high = "high: { prompt: x, needs: low, land: merge, setup: test -e $SITE/gate }";
    site.land(&format!("defaults: {{ {DEFAULTS}, review: claude }}\nlanes: {{ low: {{ prompt: x, land: branch }}, {high} }}"));
    site.push("laneway/b-1/low", "echo unread > extra");
    site.open_gate();

    ended(
        &site.lanes_after("run b.yaml --resume")["high"],
        "needs_human",
        "no reviewer has read what was pushed to laneway/b-1/low",
    );
    assert_eq!(site.files_of("main"), "");
}

#[test]
fn an_approved_change_that_has_added_lanes_lands_with_no_further_turn() {
    let site = site();
    let lanes = site.land(&format!("defaults: {{ {DEFAULTS}, land: merge }}\nlanes: {{ a: {{ prompt: ADD-LANE, review: {{ prompt: CRASHES }} }} }}"));
    ended(&lanes["a"], "needs_human", "gave no verdict");

    site.run("approve b a").exits(0);
    ended(&site.lanes_after("run b.yaml")["a"], "succeeded", "");
    assert_eq!(
        site.read("turns")
            .lines()
            .filter(|lane| *lane == "a")
            .count(),
        1
    );
}
