//! Open batches through the binary: a program as the source, `init` and `doctor`, webhooks, and a forge
//! in trouble.

use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};

use ring::hmac;
use serde_json::{Value, json};

use crate::support::fleet::{Fleet, Store, with_dashboards};
use crate::support::github::{READ_ONLY, refusal};
use crate::support::http::{self, Reply};
use crate::support::person::{on_gitea, on_github};
use crate::support::remote::OBEYS;
use crate::support::site::Site;
use crate::support::{ROOT, column, until};

fn with_the_markdown_example() -> Site {
    let site = Site::new();
    site.shell(&format!("cp -r {ROOT}/examples/markdown/. ."))
        .exits(0);
    site
}

fn use_command(site: &Site, run: &str) {
    let file = site.read("laneway.yaml");
    let (head, _) = file.split_once("  run: ").unwrap();
    site.write("laneway.yaml", format!("{head}  run: {}", json!(run)));
}

#[test]
fn the_markdown_example_works_its_folder_and_a_later_run_goes_on_with_the_same_batch() {
    let site = with_the_markdown_example();
    site.run("doctor").says("it has 2 open issues");
    let report = site.json("run --until-idle");
    assert_eq!(column(&report["lanes"], "state"), ["succeeded"; 2]);
    assert_eq!(site.files("issues/done"), ["DOC-1.md", "DOC-2.md"]);
    assert!(
        site.read("issues/news/DOC-2/status.md")
            .contains("lane `DOC-2` of `notes@1`: done.")
    );

    // As an editor on Windows saves it.
    site.write(
        "issues/DOC-3.md",
        "\u{feff}# Café\r\n\r\nNeeds: DOC-2\r\n\r\n## Reply\r\n\r\nSoon.\r\n",
    );
    site.shell("mv issues/done/DOC-1.md issues").exits(0);
    let report = site.json("run --until-idle");
    assert_eq!(report["batch"], "notes@1");
    assert_eq!(
        column(&report["lanes"], "id"),
        ["DOC-1", "DOC-2", "DOC-1.2", "DOC-3"]
    );
    site.run("logs notes DOC-3").says("working on Café");
}

#[test]
fn a_command_asks_and_is_answered_in_its_tracker_and_a_person_is_notified() {
    let notices = Arc::new(Mutex::new(Vec::new()));
    let heard = notices.clone();
    let url = http::serve(move |request| {
        heard.lock().unwrap().push(request.json());
        Reply::json(200, json!({}))
    });
    let site = with_the_markdown_example();
    site.shell("rm issues/DOC-2.md && cp issues/DOC-1.md issues/DOC-9.md")
        .exits(0);
    let ask = r#"echo '{"outcome": "needs_human", "detail": "Which page?"}' > $LANEWAY_RESULT"#;
    use_command(
        &site,
        &format!("echo \"$LANEWAY_MESSAGE\" | grep first || {ask}"),
    );
    site.shell(&format!("echo '\nnotify: {url}' >> laneway.yaml"))
        .exits(0);

    let mut run = site.start("run");
    let question = || site.shell("cat issues/news/DOC-1/question-*").stdout;
    until("it has asked", || question().contains("Which page?"));
    until("a person is told of both", || {
        let notices = notices.lock().unwrap();
        notices
            .iter()
            .flat_map(|it| it["needs_human"].as_array().unwrap())
            .count()
            == 2
    });

    site.run("cancel notes DOC-9").exits(0);
    site.shell("printf '\\n## Reply\\n\\nThe first.\\n' >> issues/DOC-1.md")
        .exits(0);
    until("it is done", || site.path("issues/done/DOC-1.md").exists());
    assert_eq!(site.states("notes"), ["succeeded", "cancelled"]);
    assert!(run.is_running());

    site.run("cancel notes").exits(0);
    run.finish().exits(1).says("notes@1 finished");
}

#[test]
fn a_program_that_fails_or_prints_no_whole_list_ends_no_lane() {
    let batch = "source: { command: cat list.json, poll: 100ms }\ndefaults: { run: . $HOLD }";
    let site = Site::with("laneway.yaml", batch);
    site.write(
        "list.json",
        r#"[{"id": "ENG-12", "title": "T"}, {"id": "ENG-13", "trusted": false}]"#,
    );
    let _run = site.start("run");
    site.until_started(1);
    site.run("status laneway").says("ENG-13 is left out");

    let cases = [
        ("", "printed nothing"),
        (r#"[{"id": "ENG-12"#, "no JSON list"),
        (r#"[{"title": "T"}]"#, "item 1: it has no `id`"),
        (r#"[{"id": "../x"}]"#, "its id `../x`"),
        (r#"[{"id": 1}, {"id": 1}]"#, "comes twice"),
    ];
    let trouble = || site.json("status laneway")["source"]["trouble"].to_string();
    for (list, cause) in cases {
        site.write("list.json", list);
        until(cause, || trouble().contains(cause));
    }
    site.shell("rm list.json").exits(0);
    until("it has failed", || trouble().contains("No such file"));
    assert_eq!(site.states("laneway"), ["running"]);

    site.write("list.json", "[]");
    until("it is cancelled", || {
        site.states("laneway") == ["cancelled"]
    });
}

#[test]
fn a_wrong_source_is_refused_with_its_cause() {
    let site = Site::new();
    let repo = "repo: https://github.com/acme/shop";
    let cases = [
        (format!("{repo}\nsource: {{}}"), "`label`"),
        (
            format!("{repo}\nsource: {{ lable: x }}"),
            "did you mean `label`?",
        ),
        (
            format!("{repo}\nsource: {{ label: x, command: y }}"),
            "`command`",
        ),
        (
            format!("{repo}\nsource: {{ label: x, poll: 1ms }}"),
            "below the limit",
        ),
        (
            format!("{repo}\nsource: {{ label: x, trust: [] }}"),
            "names nobody",
        ),
        (
            format!("{repo}\nsource: {{ label: x }}\nschedule: 0 3 * * *"),
            "cannot have a `schedule`",
        ),
        (
            format!("{repo}\nsource: {{ label: x }}\ndefaults: {{ needs: a }}"),
            "each issue is one lane",
        ),
        (
            "source: { label: x }".into(),
            "needs a `repo` with a `forge`",
        ),
    ];
    for (batch, cause) in cases {
        site.write("laneway.yaml", batch);
        site.run("check laneway.yaml").exits(2).says(cause);
    }

    site.write(
        "laneway.yaml",
        format!("{repo}\nsource: {{ label: x }}\ndefaults: {{ run: 'true' }}"),
    );
    site.run("run").exits(2).says("GH_TOKEN");
}

#[test]
fn in_a_clone_init_doctor_and_run_take_a_labelled_issue_to_a_pull_request() {
    let mut site = Site::with_remote();
    site.push(
        "main",
        "printf 'test:\\n\\ttest -e shared.txt\\n' > Makefile",
    );
    let (gitea, person) = on_gitea(&mut site);
    site.shell(&format!("git clone -q {} shop", gitea.git_url()))
        .exits(0);
    site.agent_in_a_repo("");
    site.fake_agent("claude", "touch done; replay ok");
    site.shell("ln -s $(command -pv make) bin/").exits(0);
    let inside = |words: &str| site.shell(&format!("cd shop && $LANEWAY {words}"));

    inside("init").exits(0).says("admin/shop").says("make test");
    let file = site.read("shop/laneway.yaml");
    assert!(
        file.contains("day_usd: 20") && !file.contains(gitea.token("REVIEWER")),
        "{file}"
    );
    inside("doctor")
        .exits(1)
        .says("may push to admin/shop, as `bot`")
        .says("no label `laneway`");
    inside("run --until-idle")
        .exits(1)
        .says("no label `laneway`");

    person.make_label("laneway");
    let issue = person.ask_for("Do it.");
    inside("doctor").says("1 open issue");
    site.apply("settings: { checks_grace: 0s }");
    inside("run --until-idle").exits(0);
    let pull = person.pull(&issue.to_string());
    assert!(
        pull["body"]
            .as_str()
            .unwrap()
            .contains(&format!("Closes #{issue}"))
    );
    assert!(person.posts(issue, "status")[0].contains("waits for review"));

    site.shell("cd checkout && $LANEWAY init")
        .exits(0)
        .says("on no forge, so this is an example");
}

#[test]
fn doctor_names_a_token_that_may_not_push() {
    let mut site = Site::with_remote();
    let (_github, person) = on_github(&mut site);
    site.write(
        "laneway.yaml",
        format!("{}\nsource: {{ label: laneway }}", person.repo),
    );
    site.set("GH_TOKEN", READ_ONLY);
    site.run("doctor")
        .exits(1)
        .says("forge token")
        .says("a token that may write");
}

fn commands_on(repo: &str, source: &str) -> String {
    format!(
        "{repo}\nsource: {{ label: laneway, {source} }}\ndefaults: {{ run: touch $LANEWAY_LANE, land: pr }}"
    )
}

#[test]
fn a_signed_webhook_hastens_a_poll_through_a_standby_and_any_other_is_refused() {
    let mut site = Site::with_remote();
    let (_github, person) = on_github(&mut site);
    site.set("LANEWAY_WEBHOOK_SECRET", "made-up");
    let (mut fleet, urls) = with_dashboards(site, Store::Etcd(1), 2);
    fleet.add_worker("w", "");
    person.make_label("laneway");
    fleet.submit("b", &commands_on(&person.repo, "poll: 1h"));
    until("it has polled", || {
        fleet.json("status b")["source"]["idle"] == true
    });
    let issue = person.ask_for("");

    let body = json!({ "repository": { "full_name": "Acme/Shop" } }).to_string();
    let url = format!("{}/webhook", urls[1 - fleet.leader()]);
    let send = |secret: Option<&str>| {
        let mut request = http::client().post(&url).body(body.clone());
        if let Some(secret) = secret {
            let tag = hmac::sign(
                &hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()),
                body.as_bytes(),
            );
            let digits = String::from_iter(tag.as_ref().iter().map(|byte| format!("{byte:02x}")));
            request = request.header("x-hub-signature-256", format!("sha256={digits}"));
        }
        request.send().unwrap().status().as_u16()
    };
    assert_eq!([send(None), send(Some("other"))], [403, 403]);
    assert_eq!(fleet.json("status b")["lanes"], json!([]));
    assert_eq!(send(Some("made-up")), 202);
    person.pull(&issue.to_string());
}

#[test]
fn a_forge_that_is_down_or_out_of_quota_is_a_reason_and_a_lost_answer_doubles_no_comment() {
    let mut site = Site::with_remote();
    let (github, person) = on_github(&mut site);
    site.agent_in_a_repo(OBEYS);
    let mut fleet = Fleet::on(site, None, 1, "");
    let batch = "source: { label: laneway, poll: 200ms }\ndefaults: { isolate: none, land: pr }";
    fleet.submit("b", &format!("{}\n{batch}", person.repo));
    let issue = person.ask_for("DO touch a");
    person.until_posted(issue, "status", "waits for its turn");

    let status = Arc::new(AtomicU16::new(502));
    let shared = status.clone();
    github.meddle(move |request, reply| {
        let is_laneways = request.header("authorization").ends_with("made_up_token");
        match shared.load(Ordering::Relaxed) {
            502 if is_laneways => Some(refusal(502, "Bad gateway")),
            403 if is_laneways => {
                Some(refusal(403, "API rate limit exceeded").with("retry-after", 1))
            }
            // The next comment is made, and its answer is lost.
            1 if is_laneways
                && request.line().starts_with("POST")
                && request.path.ends_with("/comments") =>
            {
                reply
                    .map(|_| Reply::lost())
                    .inspect(|_| shared.store(0, Ordering::Relaxed))
            }
            _ => None,
        }
    });
    let trouble = |fleet: &Fleet| fleet.json("status b")["source"]["trouble"].to_string();
    until("it knows", || trouble(&fleet).contains("502"));
    fleet.add_worker("w", "");
    fleet.until_reason_says("b 1", "source", &["502"]);
    status.store(403, Ordering::Relaxed);
    until("it knows", || trouble(&fleet).contains("rate limit"));
    person.comment(issue, "MEANWHILE");

    status.store(1, Ordering::Relaxed);
    let pull = person.pull("1");
    person.comment(&pull["number"], "Why?");
    until("all is posted", || {
        status.load(Ordering::Relaxed) == 0 && fleet.json("status b")["source"]["idle"] == true
    });
    assert_eq!(person.posts(&pull["number"], "answer").len(), 1);
    assert_eq!(fleet.read("prompts-1").matches("MEANWHILE").count(), 1);
}

#[test]
fn an_open_batch_is_updated_in_place_and_no_other_takes_its_issues() {
    let mut site = Site::with_remote();
    let (_github, person) = on_github(&mut site);
    site.set("ANNS", "made-up-token-of-ann");
    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.apply("owners: { ann: { token: { env: ANNS } } }\nsettings: { checks_grace: 0s }");
    fleet.add_worker("w", "");
    let [first, second] = [(); 2].map(|()| person.ask_for(""));
    fleet.write(
        "laneway.yaml",
        commands_on(&person.repo, "poll: 200ms, max_open: 1"),
    );
    fleet.run("submit --name b").exits(0);
    person.pull(&first.to_string());
    fleet.until_reason_says(&format!("b {second}"), "review_backlog", &["max_open"]);
    fleet.write("c.yaml", commands_on(&person.repo, "milestone: v2"));
    fleet
        .run("submit c.yaml")
        .exits(2)
        .says("b@1 takes the same issues");

    fleet.write(
        "laneway.yaml",
        commands_on(&person.repo, "poll: 200ms, max_open: 2"),
    );
    fleet
        .run("submit --name b --update")
        .exits(0)
        .says("updated b@1");
    person.pull(&second.to_string());

    fleet.write(
        "own.yaml",
        "source: { command: cat list.json }\ndefaults: { run: 'true' }",
    );
    fleet
        .shell("LANEWAY_TOKEN=$ANNS $LANEWAY submit own.yaml")
        .exits(4)
        .says("needs the admin token");

    // Its pull requests are left for people, and a later file starts a new run, which takes no issue that has one.
    fleet.run("cancel b").exits(0);
    fleet.run("wait b").exits(0);
    fleet.run("submit --name b --update").exits(0).says("b@2");
    until("it has polled", || {
        fleet.json("status b")["source"]["idle"] == true
    });
    fleet
        .run("status b")
        .says("pull request 1001 is open for it");
    assert_eq!(
        column(&person.call("GET pulls?state=all", Value::Null), "state"),
        ["open"; 2]
    );
}

#[test]
fn retry_with_a_message_runs_a_lane_with_an_open_pull_request_again_in_any_batch() {
    let mut site = Site::with_remote();
    let (_github, person) = on_github(&mut site);
    site.agent_in_a_repo(OBEYS);
    let lane = "a: { agent: claude, isolate: none, land: pr, prompt: \"\\nDO touch one\" }";
    site.write(
        "laneway.yaml",
        format!("{}\nlanes: {{ {lane} }}", person.repo),
    );
    site.run("run").exits(0);

    site.shell("$LANEWAY retry laneway a --message '\nDO mv one two'")
        .exits(0);
    site.run("run").exits(0);
    assert_eq!(site.files_of("laneway/laneway-1/a"), "two");
    assert_eq!(site.read("prompts-a").matches("DO touch one").count(), 1);
}

#[test]
fn a_token_that_loses_its_access_ends_no_lane_of_another_tracker() {
    let mut site = Site::with_remote();
    let (github, person) = on_github(&mut site);
    site.write("list.json", r#"[{"id": "ENG-1"}]"#);
    let batch =
        "source: { command: cat list.json, poll: 200ms }\ndefaults: { run: touch a, land: pr }";
    site.write("laneway.yaml", format!("{}\n{batch}", person.repo));
    let run = site.start("run");
    run.until_it_says("succeeded");

    github.meddle(|_, _| Some(refusal(404, "Not Found")));
    until("it knows", || {
        site.json("status laneway")["source"]["trouble"]
            .to_string()
            .contains("404")
    });
    assert_eq!(site.states("laneway"), ["succeeded"]);
}
