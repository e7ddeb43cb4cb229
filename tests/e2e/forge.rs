//! Pull requests, on the stand-in for GitHub.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::support::fleet::Fleet;
use crate::support::github::{APP, FINE_GRAINED, GitHub, READ_ONLY, TOKEN, refusal};
use crate::support::http::Reply;
use crate::support::site::Site;
use crate::support::{alike, column, until};

const WORK: &str =
    "run: 'echo $LANEWAY_LANE >> $SITE/worked; env > $SITE/env; touch $LANEWAY_LANE.txt'";

fn site(batch: &str) -> (Site, GitHub) {
    let mut site = Site::with_remote();
    let github = GitHub::start(&site.path("remote.git"));
    site.write("b.yaml", format!("{}\n{batch}", github.repo()));
    site.write(
        "fleet.yaml",
        "settings: { checks_grace: 0s, defer_delay: 0s }",
    );
    site.set("GH_TOKEN", TOKEN);
    (site, github)
}

fn one(land: &str) -> (Site, GitHub) {
    site(&alike(1, &format!("{WORK}, land: {land}")))
}

#[test]
fn a_pull_request_closes_its_issue_and_targets_the_sole_branch_that_it_builds_on() {
    let lanes = "
  a: { issue: 7, title: Add refunds }
  b: { needs: a }
  c: { needs: [a, b] }
  d: { needs: c, stack: false }
  e: { needs: [c, d] }";
    let (site, github) = site(&format!("defaults: {{ {WORK}, land: pr }}\nlanes:{lanes}"));
    let report = site.run("run b.yaml --json").exits(0).json();
    let pulls = Value::from(github.state().pulls.clone());
    let bases: Value = column(&pulls, "base")
        .iter()
        .map(|base| base.parse::<Value>().unwrap())
        .collect();
    assert_eq!(
        column(&bases, "ref"),
        ["main", "laneway/b-1/a", "laneway/b-1/b", "main", "main"]
    );
    assert!(
        pulls[0]["title"] == "Add refunds"
            && pulls[0]["body"]
                .as_str()
                .unwrap()
                .starts_with("Closes #7\n")
    );
    assert_eq!(
        [
            column(&report["lanes"], "pr"),
            column(&report["lanes"], "pr_url")
        ],
        [column(&pulls, "number"), column(&pulls, "html_url")]
    );
    assert!(
        site.files_of("main").is_empty()
            && site.read("env").contains("LANEWAY_BRANCH=laneway/b-1/e")
    );
    site.shell(&format!("! grep -r {TOKEN} env state")).exits(0);
    let url = pulls[0]["html_url"].as_str().unwrap();
    for (format, link) in [
        ("table", url.into()),
        ("csv", url.into()),
        ("markdown", format!("<{url}>")),
        ("html", format!("<a href=\"{url}\">")),
    ] {
        site.run(&format!("report b --format {format}")).says(&link);
    }
}

#[test]
fn a_dependency_that_a_person_has_squashed_meanwhile_is_part_of_the_base() {
    let (site, github) = site(&format!(
        "defaults: {{ {WORK}, land: pr }}\nlanes: {{ a: {{}}, b: {{ needs: a, setup: test -e $SITE/go }} }}"
    ));
    site.run("run b.yaml").exits(1);
    github.state().squashes = true;
    assert_eq!(
        github
            .state()
            .merge(0, &json!({ "merge_method": "squash" }))
            .status,
        200
    );
    site.write("go", "");
    site.run("run b.yaml --resume").exits(0);
    assert_eq!(
        (
            &github.state().pulls[1]["base"]["ref"],
            site.git("rev-list --count main..laneway/b-1/b")
        ),
        (&json!("main"), "1".into())
    );
}

#[test]
fn a_token_that_cannot_land_the_work_is_named_before_it_is_done() {
    let (mut site, github) = one("pr");
    let cases = [
        ("", "set GH_TOKEN"),
        ("wrong", "Bad credentials"),
        (READ_ONLY, "no permission to push"),
        (APP, "may not open pull requests"),
    ];
    for (token, cause) in cases {
        site.set("GH_TOKEN", token);
        site.run("run b.yaml").exits(1).says(cause);
    }
    site.write(
        "c.yaml",
        site.read("b.yaml").replace("land: pr", "land: branch"),
    );
    site.run("run c.yaml")
        .exits(1)
        .says("cannot push to")
        .says("403");
    assert!(!site.path("worked").exists() && github.state().pulls.is_empty());

    site.set("ELSEWHERE", TOKEN);
    site.write(
        "fleet.yaml",
        "secrets: { GH_TOKEN: { env: ELSEWHERE } }\nowners: { guest: { secrets: [] } }",
    );
    site.run("run b.yaml --fleet fleet.yaml").exits(0);
    site.write("c.yaml", format!("owner: guest\n{}", site.read("b.yaml")));
    site.run("run c.yaml")
        .exits(2)
        .says("names the secret `GH_TOKEN`");
    site.write(
        "c.yaml",
        site.read("b.yaml")
            .replace("repo: acme/shop,", "repo: acme/shop, token: ELSEWHERE,"),
    );
    site.run("run c.yaml").exits(1).says("it needs a token");
}

/// Kills the worker when this request comes, before or after it has had its effect, and lets
/// another finish the lane.
fn kill_at(land: &str, request: &'static str, after: bool) -> (Fleet, GitHub) {
    let (site, github) = one(land);
    github.state().squashes = true;
    let mut fleet = Fleet::on(site, None, 1, "--lease-ttl 2s");
    fleet.apply("settings: { checks_grace: 0s }");
    fleet.hook("post-receive", "echo in >> $(dirname $PWD)/pushes");
    fleet.add_worker("x", "--state-dir x");
    let (pid, is_armed) = (fleet.workers[0].pid(), AtomicBool::new(true));
    github.meddle(move |asked, reply| {
        let strikes = asked.method == request
            && asked.path.contains("/pulls")
            && reply.is_some() == after
            && is_armed.swap(false, Ordering::Relaxed);
        strikes
            .then(|| crate::support::process::signal(pid, rustix::process::Signal::KILL))
            .map(|()| Reply::lost())
    });
    fleet.run("submit b.yaml").exits(0);
    until("the worker is dead", || !fleet.workers[0].is_running());
    fleet.add_worker("y", "--state-dir y");
    let lane = fleet.run("wait b --json").exits(0).json()["lanes"][0].take();

    // A merge is the queue's job, so its loss costs the lane no attempt.
    let endings = &["lost", "succeeded"][usize::from(request == "PUT")..];
    assert_eq!(
        (column(&lane["attempts"], "ending"), &lane["pr"]),
        (
            endings.iter().map(|it| it.to_string()).collect(),
            &json!(1001)
        )
    );
    assert_eq!(
        [fleet.read("worked"), fleet.read("pushes")],
        ["l0\n", "in\n"]
    );
    assert_eq!(github.count("POST", "/pulls"), 1);
    (fleet, github)
}

#[test]
fn a_kill_on_either_side_of_opening_the_pull_request_repeats_nothing() {
    [false, true]
        .into_iter()
        .for_each(|after| _ = kill_at("pr", "POST", after));
}

#[test]
fn a_kill_on_either_side_of_the_merge_repeats_nothing() {
    for after in [false, true] {
        let (fleet, github) = kill_at("merge", "PUT", after);
        assert_eq!(
            (
                github.state().merges.len(),
                fleet.git("rev-list --count main"),
                fleet.files_of("main")
            ),
            (1, "2".into(), "l0.txt".into())
        );
    }
}

#[test]
fn lost_replies_and_an_outage_of_the_forge_cost_no_work() {
    let (site, github) = one("merge");
    let is_down = AtomicBool::new(false);
    let pushes = site.path("pushes");
    site.hook("post-receive", "echo in >> $(dirname $PWD)/pushes");
    github.meddle(move |asked, reply| {
        match (
            asked.path.ends_with("/pulls") || asked.method == "PUT",
            reply,
        ) {
            (true, None) if pushes.exists() && !is_down.swap(true, Ordering::Relaxed) => {
                Some(refusal(403, "Slow down").with("retry-after", 600))
            }
            (true, Some(_)) if asked.method != "GET" => Some(Reply::lost()),
            _ => None,
        }
    });
    site.write(
        "fleet.yaml",
        "settings: { defer_delay_max: 0s, checks_grace: 0s }",
    );
    site.run("run b.yaml --fleet fleet.yaml").exits(0);
    assert_eq!(
        (site.endings("b l0"), site.read("worked")),
        (vec!["deferred".into(), "succeeded".into()], "l0\n".into())
    );
    assert_eq!(
        [github.count("POST", "/pulls"), github.state().merges.len()],
        [1, 1]
    );
}

fn check_run(id: u64, name: &str, conclusion: Value) -> Value {
    json!({ "id": id, "name": name, "conclusion": conclusion, "app": { "slug": "github-actions" } })
}

#[test]
fn a_merge_waits_for_checks_and_never_goes_past_a_failed_one_or_a_protection() {
    let (site, github) = one("merge");
    github.state().check_runs = vec![check_run(1, "unit", Value::Null)];

    let mut run = site.start("run b.yaml --fleet fleet.yaml");
    until("it waits", || {
        site.run("why b")
            .stdout
            .contains("waits for the check unit")
    });

    github.state().check_runs[0]["conclusion"] = "failure".into();
    run.finish()
        .exits(1)
        .says("pull request 1001 is not merged: the check unit failed");
    site.run("report b")
        .says("/acme/shop/pull/1001")
        .says("laneway retry b@1 l0");

    // Only the newest run of a check counts.
    github
        .state()
        .check_runs
        .push(check_run(2, "unit", "success".into()));
    github.state().needs_a_review = true;
    site.run("run b.yaml --resume")
        .exits(3)
        .says("waits for a rule of its base");
    assert_eq!(github.count("PUT", "/merge"), 0);

    github.state().needs_a_review = false;
    github.meddle(|asked, _| {
        (asked.method == "PUT").then(|| refusal(405, "Required status check \"e2e\" is expected."))
    });
    site.run("run b.yaml --resume")
        .exits(1)
        .says("\"e2e\" is expected");

    github.meddle(|_, _| None);
    github.state().pulls[0]["state"] = "closed".into();
    site.run("run b.yaml --resume")
        .exits(1)
        .says("someone has closed its pull request");

    github.state().pulls[0]["state"] = "open".into();
    site.run("run b.yaml --resume").exits(0);
    assert_eq!(
        (site.read("worked"), github.state().merges.clone()),
        ("l0\n".into(), vec![1001])
    );
}

#[test]
fn a_workflow_that_is_under_way_and_checks_that_the_token_cannot_read_are_waited_out() {
    let (mut site, github) = one("merge");
    site.set("GH_TOKEN", FINE_GRAINED);
    github.state().workflow_runs = vec![json!({ "id": 1, "name": "build", "conclusion": null })];
    github.state().check_runs = vec![check_run(1, "unit", Value::Null)];

    let mut run = site.start("run b.yaml --fleet fleet.yaml");
    let waits_for = |words: &str| until(words, || site.run("why b").stdout.contains(words));
    waits_for("waits for the check build");

    github.state().workflow_runs[0]["conclusion"] = "success".into();
    waits_for("checks that the token may not read");

    github.state().check_runs[0]["conclusion"] = "success".into();
    run.finish().exits(0);
}

#[test]
fn a_red_check_goes_back_to_the_agent_with_the_jobs_log_until_its_turns_are_used() {
    let (mut site, github) =
        site("lanes: { a: { agent: claude, isolate: none, prompt: Work., land: merge } }");
    site.agent_in_a_repo("echo more >> a.txt");
    github.state().check_runs = vec![check_run(1, "lint", "failure".into())];

    site.run("run b.yaml --fleet fleet.yaml")
        .exits(1)
        .says("its agent has had 2 more turns");
    assert_eq!(site.read("prompts-a").matches("the job's log").count(), 2);
    assert_eq!(
        (github.state().pulls.len(), site.files_of("main")),
        (1, "".into())
    );
}

#[test]
fn a_rule_that_no_change_could_meet_is_named_before_any_work() {
    let (site, github) = one("merge");
    github.state().rules = vec![json!({ "type": "required_signatures" })];

    site.run("run b.yaml")
        .exits(1)
        .says("takes only signed commits");
    assert!(!site.path("worked").exists());
}

#[test]
fn a_pull_request_has_the_agents_words_what_was_verified_and_the_cost() {
    let (mut site, github) = site(
        "lanes: { a: { agent: claude, isolate: none, prompt: Work., verify: test -e a, land: pr } }",
    );
    site.agent_in_a_repo("touch a");
    let answer = r"Keep leading underscores\\n\\nI anchored the pattern, as @ann asked. Fixes #4";
    site.fake_agent(
        "claude",
        &format!(r#"touch a; replay ok | sed 's/"result": *"[^"]*"/"result":"{answer}"/'"#),
    );
    site.run("run b.yaml").exits(0);

    let pull = github.state().pulls[0].clone();
    let body = pull["body"].as_str().unwrap();
    assert_eq!(pull["title"], "Keep leading underscores");
    assert!(
        body.starts_with("> I anchored the pattern, as @\u{200b}ann asked. Fixes (see #4)"),
        "{body}"
    );

    let verified = format!(
        "clean checkout of {}:\n\n    test -e a",
        site.git("rev-parse laneway/b-1/a")
    );
    assert!(
        body.contains(&verified) && body.contains("Its lane has used $"),
        "{body}"
    );
}

#[test]
fn a_forge_with_a_merge_queue_of_its_own_is_handed_the_change_and_followed() {
    let (site, github) = site(&alike(2, &format!("{WORK}, land: merge")));
    github.state().rules = vec![json!({ "type": "merge_queue" })];

    let mut run = site.start("run b.yaml --fleet fleet.yaml");
    until("both are handed over", || github.state().events.len() == 2);
    until("it says so", || {
        site.run("why b")
            .stdout
            .contains("in the forge's own merge queue")
    });

    github
        .state()
        .merge(0, &json!({ "merge_method": "squash" }));
    github
        .state()
        .events
        .push((1002, "removed_from_merge_queue"));

    run.finish()
        .exits(1)
        .says("the forge's merge queue has put it out");
    assert_eq!(
        (github.count("PUT", "/merge"), github.state().merges.len()),
        (0, 1)
    );
    assert_eq!(
        site.states("b")
            .iter()
            .filter(|it| *it == "succeeded")
            .count(),
        1
    );
}

#[test]
fn a_leader_with_the_token_watches_with_no_worker_and_pays_nothing_while_nothing_changes() {
    let (site, github) = one("merge");
    github.state().needs_a_review = true;

    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.apply("secrets: { GH_TOKEN: { env: GH_TOKEN } }\nsettings: { checks_grace: 0s }");
    fleet.add_worker("w", "");
    fleet.run("submit b.yaml --wait").exits(3).says("review");
    fleet.workers[0].kill();

    let looks = || github.count("GET", "/pulls/1001/reviews");
    let so_far = looks();
    let counted = github.state().counted;
    until("it has looked again and again", || looks() > so_far + 3);
    assert_eq!(github.state().counted, counted);

    github
        .state()
        .merge(0, &json!({ "merge_method": "squash" }));
    until("it has found the merge", || {
        fleet.states("b") == ["succeeded"]
    });
}

#[test]
fn a_live_leader_goes_on_with_a_child_once_a_person_has_merged_its_parent() {
    let (site, github) = site(&format!(
        "defaults: {{ {WORK} }}\nlanes: {{ parent: {{ land: pr }}, child: {{ land: merge, needs: parent }} }}"
    ));

    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.apply("settings: { checks_grace: 0s }");
    fleet.add_worker("w", "");
    fleet
        .run("submit b.yaml --wait")
        .exits(3)
        .says("parent_unmerged");

    github
        .state()
        .merge(0, &json!({ "merge_method": "squash" }));
    until("the child is merged", || {
        fleet.states("b") == ["succeeded"; 2]
    });
    assert_eq!(
        (fleet.files_of("main"), fleet.read("worked")),
        ("child.txt parent.txt".into(), "parent\nchild\n".into())
    );
}

#[test]
fn a_lane_waits_for_its_parents_pull_request_and_brings_nothing_back_once_that_is_squashed() {
    let lanes = "
  parent: { land: pr, run: touch shim.txt parent.txt }
  child: { land: merge, needs: parent, run: 'echo >> $SITE/worked; rm shim.txt; touch child.txt' }";
    let (site, github) = site(&format!("lanes:{lanes}"));
    site.run("run b.yaml --fleet fleet.yaml")
        .exits(3)
        .says("parent_unmerged");
    assert_eq!(
        (
            site.files_of("main"),
            &github.state().pulls[1]["base"]["ref"]
        ),
        ("".into(), &json!("laneway/b-1/parent"))
    );
    github.state().pulls[0]["state"] = "closed".into();
    site.run("run b.yaml")
        .exits(1)
        .says("`parent`, whose pull request was closed");
    github.state().pulls[0]["state"] = "open".into();
    assert_eq!(
        github
            .state()
            .merge(0, &json!({ "merge_method": "squash" }))
            .status,
        200
    );
    site.run("run b.yaml --resume").exits(0);
    assert_eq!(
        [site.files_of("main"), site.read("worked")],
        ["child.txt parent.txt", "\n"]
    );
}

#[test]
fn a_held_change_has_a_pull_request_that_says_why_and_a_person_may_merge_it() {
    let (mut site, github) =
        site("lanes: { a: { agent: claude, isolate: none, prompt: Work., land: merge } }");
    site.agent_in_a_repo("touch CODEOWNERS");
    site.run("run b.yaml --fleet fleet.yaml").exits(1);
    assert!(
        github.state().pulls[0]["body"]
            .as_str()
            .unwrap()
            .contains("it changes CODEOWNERS")
    );
    github
        .state()
        .open(&json!({ "head": "main", "base": "laneway/b-1/a", "title": "Stacked", "body": "" }));
    github
        .state()
        .merge(0, &json!({ "merge_method": "squash" }));
    let prompts = site.read("prompts-a");
    let lane = site.lanes_after("run b.yaml --resume")["a"].take();
    assert_eq!(
        (
            &lane["change"]["state"],
            site.read("prompts-a"),
            site.branches()
        ),
        (&json!("merged"), prompts, vec!["main".into()])
    );
    assert_eq!(github.state().pulls[1]["base"]["ref"], "main");
}

#[test]
fn of_a_splits_parts_the_last_to_merge_closes_the_issue_by_a_method_that_the_rules_allow() {
    let parts = r#"{"outcome": "split", "lanes": {"x": {"run": "touch x"}, "y": {"run": "touch y"}, "z": {"run": "touch z"}}}"#;
    let (site, github) = site(
        "merge: { method: merge }\nlanes: { a: { issue: 7, land: merge, run: cp $SITE/parts $LANEWAY_RESULT } }",
    );
    site.write("parts", parts);
    github.add_issue(7, "Three things", "", json!({}));
    github.state().is_linear = true;
    site.run("run b.yaml --fleet fleet.yaml --slots 3").exits(0);
    assert_eq!(
        site.git("log --format=%b main | grep '#7' | xargs"),
        "Closes #7 Part of #7 Part of #7"
    );
    assert_eq!(
        (
            &github.state().issues[0]["state"],
            site.git("rev-list --merges main")
        ),
        (&json!("closed"), "".into())
    );
}

#[test]
fn a_base_that_moves_in_the_moment_before_the_forge_merges_is_verified_at_once_and_reported() {
    let (site, github) = site(
        "lanes: { a: { land: merge, run: touch a.txt, verify: test ! -e a.txt -o ! -e clash } }",
    );
    site.push("other", "touch clash");
    let remote = site.path("remote.git");
    github.meddle(move |asked, reply| {
        let moves = asked.method == "PUT" && reply.is_none();
        assert!(
            !moves
                || std::process::Command::new("git")
                    .current_dir(&remote)
                    .args(["branch", "-f", "main", "other"])
                    .status()
                    .unwrap()
                    .success()
        );
        None
    });
    site.run("run b.yaml --fleet fleet.yaml")
        .exits(1)
        .says("it is merged, but `main` moved just before the merge")
        .says("does not pass");

    site.push("main", "rm clash");
    site.run("run b.yaml --fleet fleet.yaml --resume").exits(0);
    assert_eq!(github.state().merges.len(), 1);
}

#[test]
fn the_forges_token_comes_from_the_coordinator_like_any_other_secret() {
    let (mut site, github) = one("pr");
    site.env.retain(|(name, _)| name != "GH_TOKEN");
    site.set("ONLY_HERE", TOKEN);
    let mut fleet = crate::support::fleet::Fleet::on(site, None, 1, "");
    fleet.apply("secrets: { GH_TOKEN: { env: ONLY_HERE } }");
    fleet.site.env.retain(|(name, _)| name != "ONLY_HERE");
    fleet.add_worker("w", "");

    fleet.run("submit b.yaml --wait").exits(0);

    assert!(github.state().pulls.len() == 1 && !fleet.read("env").contains(TOKEN));
}

#[test]
fn a_workflow_that_has_failed_is_red_though_a_job_of_the_same_name_has_passed() {
    let (site, github) = one("merge");
    let failed = json!({ "id": 1, "name": "build", "conclusion": "failure" });
    github.state().workflow_runs = vec![failed];
    github.state().check_runs = vec![
        check_run(1, "unit", "failure".into()),
        check_run(2, "unit", "success".into()),
    ];

    let ran = site.run("run b.yaml --fleet fleet.yaml");
    assert!(ran.stdout.contains("the check build"), "{}", ran.stdout);
    assert!(github.state().merges.is_empty());
}

#[test]
fn an_objection_during_a_landing_stops_it_and_what_has_merged_is_judged_by_its_own_verify() {
    let lanes =
        "defaults: { land: merge, run: touch $LANEWAY_LANE, verify: test -e $LANEWAY_LANE }";
    let (site, github) = site(&format!("{lanes}\nlanes: {{ a: {{}}, b: {{}} }}"));
    github.state().check_runs = vec![check_run(1, "unit", Value::Null)];

    let has_begun = AtomicBool::new(false);
    github.meddle(move |asked, _| {
        let objects = has_begun.fetch_or(asked.method == "PUT", Ordering::Relaxed);
        let review = json!({ "state": "CHANGES_REQUESTED", "user": { "login": "reviewer" } });
        (objects && asked.path.ends_with("/reviews")).then(|| Reply::json(200, json!([review])))
    });

    // Both wait for the check, and so join the queue together.
    let mut run = site.start("run b.yaml --fleet fleet.yaml --slots 1");
    until("both wait for the check", || {
        let queues = site.run("queue --json").stdout;
        queues.matches("waits for the check unit").count() == 2
    });
    github.state().check_runs[0]["conclusion"] = "success".into();

    run.finish().exits(3).says("who requested changes");
    assert_eq!(site.states("b"), ["succeeded", "parked"]);
    assert_eq!(site.files_of("main"), "a");
}
