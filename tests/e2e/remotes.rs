//! Remotes that are unusable, busy or strict, and branch names that are taken.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::support::fleet::Fleet;
use crate::support::github::{GitHub, TOKEN, refusal};
use crate::support::remote::ended;
use crate::support::site::Site;
use crate::support::{column, free_address, until};

const LANE: &str = "lanes: { a: { land: merge, run: 'touch a.txt; echo >> $SITE/worked' } }";

#[test]
fn a_name_that_is_taken_or_in_the_way_is_left_alone_and_the_lane_says_which_it_used() {
    let site = Site::with_remote();
    site.write(
        "c.yaml",
        "name: b\nrepo: remote.git\nlanes: { a: { land: branch, run: touch rejected.txt } }",
    );
    site.run("run c.yaml --state-dir monday").exits(0);
    ended(
        &site.land(LANE)["a"],
        "succeeded",
        "the name laneway/b-1/a is taken",
    );
    assert_eq!(
        [site.files_of("main"), site.files_of("laneway/b-1/a")],
        ["a.txt", "rejected.txt"]
    );

    let meanwhile = "git -C $SITE/remote.git branch $LANEWAY_BRANCH/below main";
    let lanes = site.land(&format!(
        "lanes: {{ a: {{ land: branch, run: 'touch b.txt; {meanwhile}' }} }}"
    ));
    assert_eq!(
        site.files_of(lanes["a"]["branch"].as_str().unwrap()),
        "a.txt b.txt"
    );

    let site = Site::with_remote();
    site.git("branch laneway main");
    let lanes = site.land(
        "defaults: { land: branch }\nlanes: { a: { run: touch a.txt }, b: { needs: a, run: 'touch b.txt; false' } }",
    );
    assert_eq!(
        site.files_of(lanes["b"]["saved"]["branch"].as_str().unwrap()),
        "a.txt b.txt"
    );
}

#[test]
fn the_default_branch_is_asked_for_each_batch_and_an_empty_or_shallow_remote_is_named() {
    let mut fleet = Fleet::on(Site::with_remote(), None, 1, "");
    fleet.add_worker("w", "");
    fleet.push("main", "touch second");
    fleet.push("develop", "true");
    fleet.shell("git init -q --bare empty.git && git clone -q --depth 1 file://$SITE/remote.git shallow").exits(0);
    for (repo, cause) in [
        ("empty.git", "is empty"),
        ("shallow", "is a shallow repository"),
        ("shallow", "is a shallow repository"),
    ] {
        fleet.submit("b", &format!("repo: {repo}\n{LANE}"));
        ended(&fleet.lanes_after("wait b")["a"], "failed", cause);
    }
    assert!(!fleet.path("worked").exists());
    for default in ["main", "develop"] {
        fleet.git(&format!("symbolic-ref HEAD refs/heads/{default}"));
        fleet.submit("b", &format!("repo: remote.git\n{LANE}"));
        assert_eq!(fleet.lanes_after("wait b")["a"]["base"], default);
    }
}

#[test]
fn a_remote_that_is_down_or_rate_limiting_defers_the_lane_on_a_new_worker_too() {
    let mut site = Site::with_remote();
    let (github, is_busy) = (
        GitHub::start(&site.path("remote.git")),
        Arc::new(AtomicBool::new(true)),
    );
    let busy = is_busy.clone();
    github.meddle(move |asked, _| {
        (busy.load(Ordering::Relaxed) && asked.path.contains(".git")).then(|| refusal(429, ""))
    });
    site.set("GH_TOKEN", TOKEN);
    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.add_worker("w", "");
    fleet.submit(
        "down",
        &format!("repo: http://{}/a.git\n{LANE}", free_address()),
    );
    fleet.submit("busy", &format!("{}\n{LANE}", github.repo()));
    for batch in ["down", "busy"] {
        fleet.until_reason_says(&format!("{batch} a"), "retry_delay", &["remote"]);
    }

    // Once the batch has reached the remote, an outage outlasts the usual number of deferrals.
    fleet.apply("settings: { defer_delay: 0s, checks_grace: 0s, outages: 1000 }");
    is_busy.store(false, Ordering::Relaxed);
    let wait = "touch $SITE/began; until test -e $SITE/gate; do sleep 0.05; done; touch b.txt";
    fleet.submit(
        "b",
        &format!(
            "{}\nlanes: {{ a: {{ land: merge, run: '{wait}' }} }}",
            github.repo()
        ),
    );
    until("it has begun", || fleet.path("began").exists());
    is_busy.store(true, Ordering::Relaxed);
    fleet.open_gate();
    until("it was deferred five times", || {
        fleet.endings("b a").len() > 5
    });
    is_busy.store(false, Ordering::Relaxed);
    fleet.run("wait b").exits(0);
    assert_eq!(fleet.files_of("main"), "b.txt");
}

#[test]
fn timeout_ends_a_fetch_that_hangs() {
    let (site, silent) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    site.write(
        "b.yaml",
        format!(
            "repo: http://{}/a.git\nlanes: {{ a: {{ run: 'true', timeout: 1s }} }}",
            silent.local_addr().unwrap()
        ),
    );
    let lane = site.lanes_after("run b.yaml")["a"].take();
    ended(&lane, "failed", "a.git timed out after 1s");
    assert_eq!(column(&lane["attempts"], "ending"), ["timed_out"]);
    until("no git is left", || site.processes().is_empty());
}

#[test]
fn a_refused_push_names_its_cause() {
    let site = Site::with_remote();
    let cases = [
        (
            "echo 'File a.txt is 120 MB; this exceeds the file size limit' >&2; exit 1",
            "above a size limit",
        ),
        (
            "echo 'GH006: Protected branch update failed' >&2; exit 1",
            "a rule protects that branch",
        ),
        (
            "echo 'the linter timed out' >&2; exit 1",
            "a hook of the remote declined it",
        ),
    ];
    for (hook, cause) in cases {
        site.hook("pre-receive", hook);
        let lane = site.land(LANE)["a"].take();
        ended(&lane, "needs_human", cause);
        assert_ne!(lane["saved"]["path"], json!(null));
    }
    site.write("b.yaml", format!("repo: checkout\n{LANE}"));
    ended(
        &site.lanes_after("run b.yaml --new")["a"],
        "needs_human",
        "that branch is checked out there",
    );
}

#[test]
fn a_branch_that_is_deleted_in_the_middle_of_a_fetch_does_not_fail_the_lane() {
    let mut site = Site::with_remote();
    site.push("merged", "touch other.txt");
    let (github, branch) = (
        GitHub::start(&site.path("remote.git")),
        site.path("remote.git/refs/heads/merged"),
    );
    github.meddle(move |asked, _| {
        if asked.method == "POST" && asked.path.ends_with("git-upload-pack") {
            _ = std::fs::remove_file(&branch);
        }
        None
    });
    site.set("GH_TOKEN", TOKEN);
    site.write(
        "b.yaml",
        format!("{}\nlanes: {{ a: {{ run: 'true' }} }}", github.repo()),
    );
    site.run("run b.yaml").exits(0);
    assert_eq!(site.branches(), ["main"]);
}
