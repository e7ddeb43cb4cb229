//! One contract for every forge, on real Gitea and on the stand-in for GitHub. The forge's own
//! records are the judge.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::fleet::Fleet;
use crate::support::person::{Person, on_gitea, on_github};
use crate::support::remote::ended;
use crate::support::site::Site;
use crate::support::{column, until};

/// One slot, so that a lane which held it while it waits would stop the others.
fn fleet(mut site: Site) -> Fleet {
    site.agent_in_a_repo(
        r#"case "$PROMPT" in *W0511*) echo clean ;; *) echo TODO ;; esac > mended.txt"#,
    );

    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.apply("settings: { checks_grace: 0s }");
    fleet.add_worker("w", "--slots 1");
    fleet
}

fn with_no_protection(fleet: &Fleet, person: &Person) {
    // An issue is imported, and closed by its merge.
    let issue = person.call(
        "POST issues",
        json!({ "title": "Add refunds", "body": "Soon." }),
    );
    fleet.write("defaults.yaml", "run: touch issue.txt\nland: merge");
    let import = format!("$LANEWAY import {} --defaults defaults.yaml", person.import);
    fleet
        .shell(&format!(
            "{import} | $LANEWAY submit - --name issues --wait"
        ))
        .exits(0);

    let line = format!("GET issues/{}", issue["number"]);
    until("the issue is closed", || {
        person.call(&line, Value::Null)["state"] == "closed"
    });

    // A pull request has the batch's fields, and a stack is built on it.
    let fields = "pull_request: { draft: true, labels: [nightly], reviewers: [reviewer] }";
    let lanes = "lanes: { below: { run: touch below }, above: { run: touch above, needs: below } }";
    fleet.submit(
        "stack",
        &format!(
            "{}\n{fields}\ndefaults: {{ land: pr }}\n{lanes}",
            person.repo
        ),
    );
    fleet.run("wait stack").exits(0);

    let above = person.pull("above");
    assert_eq!(
        (
            &above["draft"],
            column(&above["labels"], "name"),
            column(&above["requested_reviewers"], "login")
        ),
        (
            &json!(true),
            vec!["nightly".into()],
            vec!["reviewer".into()]
        )
    );
    assert_eq!(above["base"]["ref"], "laneway/stack-1/below");
    assert!(
        above["body"]
            .as_str()
            .unwrap()
            .contains("stacked on `laneway/stack-1/below`")
    );

    // A request for changes stops a merge all the same, and a closed pull request ends its lane.
    fleet.apply("settings: { checks_grace: 1h }");
    let lanes = "lanes: { objected: { run: touch objected }, closed: { run: touch closed } }";
    fleet.submit(
        "open",
        &format!("{}\ndefaults: {{ land: merge }}\n{lanes}", person.repo),
    );

    let objected = person.pull("objected");
    person.review(&objected, "REQUEST_CHANGES");
    person.call(
        &format!("PATCH pulls/{}", person.pull("closed")["number"]),
        json!({ "state": "closed" }),
    );
    fleet.apply("settings: { checks_grace: 0s }");

    fleet.until_reason_says(
        "open objected",
        "review",
        &["reviewer, who requested changes"],
    );
    let lanes = fleet.lanes_after("wait open");
    ended(
        &lanes["closed"],
        "needs_human",
        "someone has closed its pull request",
    );
    assert_eq!(person.files(fleet), "issue.txt shared.txt");

    person.review(&objected, person.approval);
    until("it is merged", || fleet.states("open")[0] == "succeeded");
    assert_eq!(person.files(fleet), "issue.txt objected shared.txt");
}

fn with_people_who_get_in_the_way(fleet: &Fleet, person: &Person) {
    let push = format!(
        "git -C fresh push -q {} HEAD:refs/heads/other",
        person.git_url
    );
    fleet.shell(&push).exits(0);
    fleet.apply("settings: { checks_grace: 1h }");

    let batch = "defaults: { land: merge, run: touch $LANEWAY_LANE }
lanes: { red: {}, moved: {}, astray: {}, child: { needs: astray } }";
    fleet.submit("way", &format!("{}\n{batch}", person.repo));

    // Whichever end of the list comes first, a red check is beyond its first page.
    let red = person.pull("red");
    let line = format!("POST statuses/{}", red["head"]["sha"].as_str().unwrap());
    for number in 0..105 {
        let state = if number == 52 { "failure" } else { "success" };
        person.call(
            &line,
            json!({ "context": format!("part {number}"), "state": state }),
        );
    }

    // While the worker is stopped, nobody looks until the person has finished.
    let pulls = ["moved", "astray"].map(|lane| person.pull(lane)["number"].clone());
    until("no lane runs", || fleet.json("leases") == json!([]));
    fleet.workers[0].signal(Signal::STOP);

    for number in &pulls {
        person.call(&format!("PATCH pulls/{number}"), json!({ "base": "other" }));
    }
    person.merge(&pulls[1]);

    fleet.workers[0].signal(Signal::CONT);
    fleet.apply("settings: { checks_grace: 0s }");

    let lanes = fleet.lanes_after("wait way");
    ended(&lanes["red"], "needs_human", "the check part 52 failed");
    ended(
        &lanes["moved"],
        "needs_human",
        "has been pointed at `other`",
    );
    ended(&lanes["astray"], "needs_human", "was merged into `other`");
    assert_eq!(lanes["child"]["state"], "skipped");
    assert_eq!(person.files(fleet), "issue.txt objected shared.txt");

    fleet.run("retry way astray").exits(0);
    fleet.run("wait way").exits(1);
    assert_eq!(
        person.files(fleet),
        "astray child issue.txt objected shared.txt"
    );

    let remove = "git rm -q astray child && git -c user.name=P -c user.email=p@example.com commit -qm Remove";
    fleet
        .shell(&format!("cd fresh && {remove} && git push -q"))
        .exits(0);
}

fn with_a_required_check_and_review(fleet: &Fleet, person: &Person) {
    let lanes = "
  one: { run: touch one }
  two: { run: touch two }
  mended: { agent: claude, isolate: none, prompt: Work. }";
    let defaults = "defaults: { land: merge, verify: test -e shared.txt }";
    fleet.submit("b", &format!("{}\n{defaults}\nlanes:{lanes}", person.repo));

    let [one, two, red] = ["one", "two", "mended"].map(|lane| person.pull(lane));
    fleet.until_reason_says("b one", "checks", &["the required check test to begin"]);

    person.check(&one, "success", "");
    person.check(&two, "success", "");
    person.check(&red, "failure", "W0511 left a note");
    fleet.until_reason_says("b one", "review", &["1 approving review"]);

    let mended = person.pull_of("mended", &red["head"]["sha"]);
    person.check(&mended, "success", "");
    assert_eq!(mended["number"], red["number"]);
    assert_eq!(person.files(fleet), "issue.txt objected shared.txt");

    for pull in [&one, &two, &mended] {
        person.review(pull, person.approval);
    }

    until("all are merged", || fleet.states("b") == ["succeeded"; 3]);
    assert_eq!(
        person.files(fleet),
        "issue.txt mended.txt objected one shared.txt two"
    );
    assert_eq!(fleet.read("fresh/mended.txt"), "clean\n");

    let branches = fleet.shell("git -C fresh branch -r").exits(0).stdout;
    assert!(!branches.contains("laneway/b-1"), "{branches}");

    for (lane, report) in fleet.lanes_after("wait b").as_object().unwrap() {
        let pull = person.call(&format!("GET pulls/{}", report["pr"]), Value::Null);
        assert_eq!(pull["merge_commit_sha"], report["commit"], "{lane}");
    }
}

/// Each pull request gets its check and its approval as soon as it has a new head.
fn with_branches_that_must_be_up_to_date(fleet: &Fleet, person: &Person) {
    let lanes = ["p", "q", "r"];
    let batch =
        "defaults: { land: merge, run: touch $LANEWAY_LANE }\nlanes: { p: {}, q: {}, r: {} }";
    fleet.submit("strict", &format!("{}\n{batch}", person.repo));

    let mut heads = Vec::new();
    lanes.iter().for_each(|lane| _ = person.pull(lane));

    until("all are merged", || {
        for pull in lanes.map(|lane| person.pull(lane)) {
            if !heads.contains(&pull["head"]["sha"]) {
                person.review(&pull, person.approval);
                person.check(&pull, "success", "");
                heads.push(pull["head"]["sha"].clone());
            }
        }

        fleet.states("strict") == ["succeeded"; 3]
    });

    assert_eq!(
        heads.len(),
        5,
        "only the second and the third are brought up to date, once each"
    );
    assert!(person.files(fleet).contains("p q r"));
}

#[test]
fn the_stand_in_for_github_keeps_the_contract() {
    let mut site = Site::with_remote();
    let (github, person) = on_github(&mut site);
    let fleet = fleet(site);
    with_no_protection(&fleet, &person);
    with_people_who_get_in_the_way(&fleet, &person);

    let checks = |is_strict: bool| {
        let required = json!([{ "context": "test" }]);
        let parameters = json!({ "required_status_checks": required, "strict_required_status_checks_policy": is_strict });
        json!({ "type": "required_status_checks", "parameters": parameters })
    };
    let review =
        json!({ "type": "pull_request", "parameters": { "required_approving_review_count": 1 } });

    github.state().rules = vec![checks(false), review];
    with_a_required_check_and_review(&fleet, &person);

    github.state().rules[0] = checks(true);
    with_branches_that_must_be_up_to_date(&fleet, &person);
}

#[test]
fn gitea_keeps_the_contract() {
    let mut site = Site::with_remote();
    let (gitea, person) = on_gitea(&mut site);
    let fleet = fleet(site);
    with_no_protection(&fleet, &person);
    with_people_who_get_in_the_way(&fleet, &person);

    gitea.protect(json!({}));
    with_a_required_check_and_review(&fleet, &person);

    let rule = "PATCH /repos/admin/shop/branch_protections/main";
    gitea.call("ADMIN", rule, json!({ "block_on_outdated_branch": true }));
    with_branches_that_must_be_up_to_date(&fleet, &person);

    let whitelist =
        json!({ "enable_merge_whitelist": true, "merge_whitelist_usernames": ["reviewer"] });
    gitea.call("ADMIN", rule, whitelist);
    fleet.submit(
        "barred",
        &format!(
            "{}\nlanes: {{ a: {{ land: merge, run: touch $SITE/worked }} }}",
            person.repo
        ),
    );
    fleet
        .run("wait barred")
        .exits(1)
        .says("the forge's token may not merge into it");
    assert!(!fleet.path("worked").exists());
}

#[test]
fn an_import_from_gitea_has_its_links_and_takes_no_issue_for_a_label_that_does_not_exist() {
    let mut site = Site::with_remote();
    let (gitea, person) = on_gitea(&mut site);

    let label = person.call(
        "POST labels",
        json!({ "name": "agent", "color": "#ffffff" }),
    );
    for number in 1..=55 {
        let labels = Vec::from_iter((number > 1).then(|| label["id"].clone()));
        person.call(
            "POST issues",
            json!({ "title": format!("Part {number}"), "labels": labels }),
        );
    }

    let blocker = json!({ "index": 2, "owner": "admin", "repo": "shop" });
    person.call("POST issues/55/dependencies", blocker);

    let batch = site.json(&format!("import {} --label Agent", person.import));
    assert_eq!(batch["lanes"].as_object().unwrap().len(), 54);
    assert_eq!(batch["lanes"]["55"]["needs"], json!(["2"]));
    assert_eq!(
        batch["repo"]["forge"]["api_url"],
        format!("{}/api/v1", gitea.url)
    );

    site.run(&format!("import {} --label agnet", person.import))
        .exits(2)
        .says("no label `agnet`; did you mean `agent`?");
    site.run(&format!("import {} --milestone v9", person.import))
        .exits(2)
        .says("no milestone `v9`");
    site.run("import gitea --repo admin/shop")
        .exits(2)
        .says("--api-url");

    site.set("GITEA_TOKEN", gitea.token("OUTSIDER"));
    site.run(&format!("import {}", person.import))
        .exits(2)
        .says("GITEA_TOKEN");
}
