//! The merge queue on real git: what people see of it, what comes back from it, and what it
//! survives.

use std::collections::BTreeSet;

use serde_json::json;

use crate::support::etcd::Etcd;
use crate::support::fleet::{Fleet, Store, with_dashboards};
use crate::support::remote::ended;
use crate::support::site::Site;
use crate::support::{column, http, until};

/// A lane's work, which ends only once this many lanes have begun from the same base.
fn together(lanes: usize) -> String {
    format!(
        "touch $SITE/began-$LANEWAY_LANE; until test $(ls $SITE/began-* | wc -l) -ge {lanes}; do sleep 0.05; done"
    )
}

/// The person pushes a commit with this file.
fn push_by_hand(file: &str) -> String {
    let commit = "git -c user.name=P -c user.email=p@example.com commit -qm Person";
    format!(
        "(cd $SITE/checkout; git pull -q origin main; date +%N >> {file}; git add .; {commit}; git push -q origin main)"
    )
}

#[test]
fn the_command_the_logs_the_dashboard_the_metrics_and_the_report_show_the_queue() {
    let (mut fleet, dashboards) = with_dashboards(Site::with_remote(), Store::Embedded, 1);
    fleet.add_worker("w", "--slots 2 --active 2 --heavy 2");

    let verify = "test ! -e a -o ! -e b || { echo Both are here; until test -e $SITE/gate; do sleep 0.05; done; }";
    // Changes that come at the same moment are checked together.
    let in_turn = "test $LANEWAY_LANE = a || until git -C $SITE/remote.git cat-file -e main:a; do sleep 0.05; done";
    let run = format!("{}; {in_turn}; touch $LANEWAY_LANE", together(2));
    let defaults = json!({ "land": "merge", "run": run, "verify": verify });
    fleet.submit(
        "b",
        &format!("repo: remote.git\ndefaults: {defaults}\nlanes: {{ a: {{}}, b: {{}} }}"),
    );

    let queue = || fleet.json("queue b")[0].clone();
    until("one change is merged, and the other is checked", || {
        queue()["queued"] == 1 && queue()["candidates"][0]["doing"] == "runs `verify`"
    });

    let (change, fence) = (
        queue()["changes"][0].take(),
        queue()["candidates"][0]["fence"].take(),
    );
    let lane = change["lane"].as_str().unwrap();
    let reason =
        format!("is number 1 of 1 in the merge queue of `main`, and waits for check {fence}");

    fleet
        .run("queue")
        .exits(0)
        .says("1 change queued")
        .says(&reason)
        .says(&format!("up to `{lane}` of b@1"));
    assert_eq!(
        fleet.json(&format!("why b {lane}"))["change"]["state"],
        "queued"
    );
    assert_eq!(column(&fleet.json("leases"), "state"), ["checking"]);

    let log = format!("logs b {lane} --check");
    until("the check has printed", || {
        fleet.run(&log).stdout.contains("Both are here")
    });
    fleet
        .run(&format!("{log} 99999"))
        .exits(2)
        .says("has had no check 99999");

    let get =
        |path: &str| http::fetch(&format!("{}/{path}", dashboards[0]), "viewer-secret", None).1;
    assert!(get("metrics").contains("laneway_merge_queue_changes 1"));

    for page in ["view/fleet", "view/batch?batch=b"] {
        assert!(
            get(page).contains("in the merge queue of `main`"),
            "{}",
            get(page)
        );
    }

    until("the wait is counted", || {
        fleet.run("report b").stdout.contains("merge_queue")
    });
    fleet.open_gate();
    fleet.run("wait b").exits(0);

    fleet
        .run(&format!("{log} {fence}"))
        .exits(0)
        .says("Both are here");
    fleet
        .run("queue")
        .exits(0)
        .says("no change waits to be merged");
    fleet.run("queue nothing").exits(2);
    assert!(get("metrics").contains("laneway_merge_queue_checks_total{ending=\"succeeded\"}"));
}

#[test]
fn an_ejected_change_goes_back_to_its_agent_with_the_output_and_what_it_clashed_with() {
    let mut site = Site::with_remote();
    let work = format!("{}; echo 8080 > $LANEWAY_LANE.port", together(2));
    let mend = "ls > $SITE/seen; echo 9090 > $LANEWAY_LANE.port";
    site.agent_in_a_repo(&format!(
        "case \"$PROMPT\" in *'is taken'*) {mend} ;; *) {work} ;; esac"
    ));

    let verify =
        "test $(cat *.port /dev/null | grep -c 8080) != 2 || { printf '8080 is %s' taken; false; }";
    let defaults = json!({ "agent": "claude", "isolate": "none", "land": "merge", "verify": verify.replace("*.port", "$(ls | grep port)") });
    let lanes = "lanes: { a: { prompt: Serve the shop. }, b: { prompt: Serve the admin pages. } }";
    site.write(
        "b.yaml",
        format!("repo: remote.git\ndefaults: {defaults}\n{lanes}"),
    );

    let lanes = site.lanes_after("run b.yaml --slots 2 --active 2");
    let (second, title) = match lanes["a"]["attempts"].as_array().unwrap().len() {
        2 => ("a", "Serve the admin pages."),
        _ => ("b", "Serve the shop."),
    };

    assert_eq!(
        site.git("show main:a.port main:b.port | sort | tr '\\n' ' '"),
        "8080 9090"
    );
    assert!(site.read("seen").contains("a.port\nb.port"));
    assert!(site.read(&format!("prompts-{second}")).contains(title));
    assert_eq!(site.git("rev-list --count main"), "3");
}

#[test]
fn a_flake_lands_and_insights_show_it() {
    let site = Site::with_remote();
    let verify = "if test -e a -a -e b && mkdir $SITE/flaked; then exit 1; fi";
    let defaults = json!({ "land": "merge", "run": format!("{}; touch $LANEWAY_LANE", together(2)), "verify": verify });
    site.write(
        "b.yaml",
        format!("repo: remote.git\ndefaults: {defaults}\nlanes: {{ a: {{}}, b: {{}} }}"),
    );

    site.run("run b.yaml --slots 2 --active 2").exits(0);
    site.run("insights flaky --min-runs 1")
        .exits(0)
        .says("the merge queue failed and passed one tree");
}

#[test]
fn changes_wait_out_a_busy_base_with_that_reason_and_then_land_in_one_push() {
    let mut fleet = Fleet::on(Site::with_remote(), None, 1, "");
    fleet.hook("post-receive", "grep refs/heads/main >> $SITE/pushes; true");
    fleet.add_worker("w", "--slots 3 --active 3");

    let push = push_by_hand("busy");
    let verify = format!("test -e $SITE/gate || {{ exec 9> $SITE/lock; flock 9; {push}; }}");
    let defaults = json!({ "land": "merge", "run": format!("{}; touch $LANEWAY_LANE", together(3)), "verify": verify });
    fleet.submit(
        "b",
        &format!("repo: remote.git\ndefaults: {defaults}\nlanes: {{ a: {{}}, b: {{}}, c: {{}} }}"),
    );

    for lane in ["a", "b", "c"] {
        fleet.until_reason(&format!("b {lane}"), "busy_base");
    }

    let pushes_so_far = fleet.read("pushes").lines().count();
    until("a check of all three has been outrun", || {
        fleet.read("pushes").lines().count() > pushes_so_far + 1
    });
    fleet.open_gate();
    fleet.run("wait b").exits(0);

    let pushes = fleet.read("pushes");
    let last = Vec::from_iter(pushes.lines().last().unwrap().split(' '));
    let landed = fleet.git(&format!(
        "log --format=%s {}..{} | sort | xargs",
        last[0], last[1]
    ));
    assert_eq!(landed, "a b c");
}

#[test]
fn on_busy_base_land_passes_pushes_to_other_files_and_verifies_the_base_afterwards() {
    for (file, state) in [("busy", "succeeded"), ("long.txt", "waiting")] {
        let mut fleet = Fleet::on(Site::with_remote(), None, 1, "");
        fleet.push("main", "seq 50 > long.txt");
        fleet.add_worker("w", "");

        let lane =
            json!({ "land": "merge", "run": "sed -i 1d long.txt", "verify": push_by_hand(file) });
        fleet.submit(
            "b",
            &format!("repo: remote.git\nmerge: {{ on_busy_base: land }}\nlanes: {{ a: {lane} }}"),
        );

        let pushes = || fleet.git("rev-list --count main").parse::<u32>().unwrap();
        until("it lands, or has been outrun often", || {
            fleet.states("b") == ["succeeded"] || pushes() > 9
        });

        let lane = fleet.json("why b a");
        let words = if state == "succeeded" {
            "was verified afterwards"
        } else {
            ""
        };
        ended(&lane, state, words);
    }
}

#[test]
fn changes_behind_a_red_base_go_on_by_themselves_once_someone_mends_it() {
    let mut fleet = Fleet::on(Site::with_remote(), None, 1, "");
    fleet.add_worker("w", "");

    let lane = json!({ "land": "merge", "run": format!("touch a; {}", push_by_hand("broken")), "verify": "test ! -e broken" });
    fleet.submit("b", &format!("repo: remote.git\nlanes: {{ a: {lane} }}"));
    fleet.run("wait b").exits(3).says("red_base");

    fleet.push("main", "rm broken");
    until("it is merged", || fleet.states("b") == ["succeeded"]);
    assert_eq!(
        (fleet.files_of("main"), fleet.endings("b a").len()),
        ("a".into(), 1)
    );
}

#[test]
fn a_verify_that_only_its_own_change_makes_pass_is_not_taken_for_a_red_base() {
    let site = Site::with_remote();
    let run = format!("touch feature; {}", push_by_hand("clash"));
    let lane = json!({ "land": "merge", "run": run, "verify": "test -e feature -a ! -e clash" });

    let lanes = site.land(&format!("lanes: {{ a: {lane} }}"));
    ended(
        &lanes["a"],
        "needs_human",
        "it fails on `main` as that now is",
    );
}

#[test]
fn plan_counts_the_checks_and_says_when_more_at_once_would_help() {
    let site = Site::with_remote();
    let lanes = (1..=8).map(|n| format!("l{n}: {{ estimate: {}m }}", 10 + n));
    let lanes = Vec::from_iter(lanes).join(", ");
    let batch = "repo: remote.git\ndefaults: { land: merge, run: 'true', verify: 'true' }";
    site.write(
        "b.yaml",
        format!("{batch}\nmerge: {{ parallel: 1, estimate: 5m }}\nlanes: {{ {lanes} }}"),
    );

    let plan = site.json("plan b.yaml --slots 16");
    assert_eq!(
        plan["seconds"].as_f64().map(f64::round),
        Some(27.0 * 60.0),
        "{plan:#}"
    );
    site.run("plan b.yaml --slots 16")
        .says("`merge.parallel: 4`")
        .says("every check of the merge queue passes");
}

#[test]
fn wrong_merge_and_pull_request_fields_are_refused_with_their_cause() {
    let cases = [
        ("merge: { parallel: 0 }", "from 1 to 64"),
        ("merge: { on_busy_base: force }", "wait"),
        ("pull_request: { label: x }", "labels"),
        ("pull_request: { labels: [''] }", "is empty"),
    ];

    for (field, cause) in cases {
        let site = Site::with(
            "b.yaml",
            &format!("repo: r.git\n{field}\nlanes: {{ a: {{ run: 'true' }} }}"),
        );
        site.run("check b.yaml").exits(2).says(cause);
    }

    let repo = "repo: { url: r.git, forge: { kind: gitea, repo: a/b } }";
    let site = Site::with(
        "b.yaml",
        &format!("{repo}\nlanes: {{ a: {{ run: 'true' }} }}"),
    );
    site.run("check b.yaml").exits(2).says("has no `api_url`");
}

/// Three pairs fail only together. A check or a push that finds the file `trap` waits there, so
/// that the test can strike in its midst.
#[test]
fn a_hundred_changes_of_two_batches_land_while_leaders_and_workers_are_killed() {
    let site = Site::with_remote();
    let wait = |what: &str| {
        format!(
            "if rmdir $SITE/trap-{what} 2>/dev/null; then echo $LANEWAY_WORKER > $SITE/caught; while test -e $SITE/caught; do sleep 0.05; done; fi"
        )
    };
    site.write(
        "checkout/check.sh",
        "test -z \"$(cat /dev/null $(ls | grep pair) | sort | uniq -d)\"",
    );
    site.push("main", "true");
    site.hook(
        "pre-receive",
        &format!("grep -q refs/heads/main || exit 0; {}", wait("before")),
    );
    site.hook(
        "post-receive",
        &format!(
            "grep refs/heads/main >> $SITE/tips || exit 0; {}",
            wait("after")
        ),
    );

    let mut fleet = Fleet::on(
        site,
        Some(Etcd::start(1)),
        2,
        "--lease-ttl 4s --leader-ttl 2s",
    );
    let flags = |name: &str| format!("--slots 4 --active 4 --heavy 4 --state-dir {name}");
    let names = ["x", "y"];
    names
        .iter()
        .for_each(|name| fleet.add_worker(name, &flags(name)));

    // Each lane starts from the first commit, so its own `verify` passes.
    let start = fleet.git("rev-parse main");
    let verify = format!(
        "if test $(ls | wc -l) -gt 4; then {}; fi; sh check.sh",
        wait("check")
    );
    let run = "echo $LANEWAY_LANE > $LANEWAY_BATCH-$LANEWAY_LANE; case ${{ n }} in 10|25|40) echo ${{ n }} > pair-$LANEWAY_BATCH; mv pair-$LANEWAY_BATCH pair-${{ n }}-$LANEWAY_BATCH ;; esac";
    let lane = json!({ "matrix": { "n": Vec::from_iter(0..53) }, "land": "merge", "run": run, "verify": verify });
    let batch = format!("repo: {{ url: remote.git, ref: {start} }}\nlanes: {{ l: {lane} }}");
    ["one", "two"]
        .iter()
        .for_each(|name| fleet.submit(name, &batch));

    let strikes = [
        ("check", true),
        ("before", false),
        ("after", true),
        ("check", false),
        ("after", false),
        ("before", true),
    ];

    for (trap, strikes_the_leader) in strikes {
        std::fs::create_dir(fleet.path(&format!("trap-{trap}"))).unwrap();
        until(&format!("a job is at `{trap}`"), || {
            fleet.read("caught").ends_with('\n')
        });

        if strikes_the_leader {
            let leader = fleet.leader();
            fleet.coordinators[leader].kill();
            fleet.start_coordinator(leader, "");
        } else {
            let jobs = fleet.json("queue")[0]["candidates"].take();
            let landing = jobs
                .as_array()
                .unwrap()
                .iter()
                .find(|job| job["kind"] == "land");
            let name = match landing.filter(|_| trap != "check") {
                Some(job) => job["worker"].as_str().unwrap().to_owned(),
                None => fleet.read("caught").trim().to_owned(),
            };

            let at = names.iter().position(|it| *it == name).unwrap();
            fleet.workers[at].kill();
            fleet.workers[at] = fleet.spawn_worker(&name, &flags(&name));
        }

        std::fs::remove_file(fleet.path("caught")).unwrap();
    }

    let mut states = Vec::new();
    for name in ["one", "two"] {
        states.extend(column(
            &fleet.run(&format!("wait {name} --json")).json()["lanes"],
            "state",
        ));
    }

    let count = |state: &str| states.iter().filter(|it| *it == state).count();
    assert_eq!((count("succeeded"), count("needs_human")), (103, 3));

    let marks = fleet.git(
        "log --format='%(trailers:key=Laneway-Attempt,valueonly)' main | cut -d' ' -f1 | grep .",
    );
    assert_eq!(
        (
            marks.lines().count(),
            BTreeSet::from_iter(marks.lines()).len()
        ),
        (103, 103)
    );

    let each_tip = "git clone -q remote.git fresh && cd fresh && for tip in $(cut -d' ' -f2 ../tips); do git checkout -q $tip && sh check.sh || exit; done";
    fleet.shell(each_tip).exits(0);
}

#[test]
fn an_ejection_does_not_call_a_failing_base_sound_and_leads_to_the_check_that_failed() {
    let site = Site::with_remote();
    let push = push_by_hand("clash");
    let lane = json!({ "land": "merge", "run": format!("touch own; {push}"), "verify": "test -e own -a ! -e clash || { echo Clash; false; }" });

    let lanes = site.land(&format!("lanes: {{ a: {lane} }}"));
    ended(&lanes["a"], "needs_human", "the base fails without it too");
    ended(&lanes["a"], "needs_human", "`laneway logs b@1 a --check`");
    site.run("logs b a --check")
        .exits(0)
        .says("with 1 change: a");
}

#[test]
fn a_conflict_between_a_file_and_a_folder_names_the_path() {
    let site = Site::with_remote();
    let push = push_by_hand("x");
    let lane = json!({ "land": "merge", "run": format!("mkdir x; touch x/y; {push}") });

    let lanes = site.land(&format!("lanes: {{ a: {lane} }}"));
    ended(&lanes["a"], "needs_human", "in conflict with `main`, in x;");
}

#[test]
fn a_change_that_fails_the_verify_of_another_lane_is_told_whose_it_is() {
    let site = Site::with_remote();
    let after = |file: &str| format!("until test -e $SITE/{file}; do sleep 0.05; done");

    // `first` is checked on a moved base, and stays in the queue until a check has had both.
    let verify = format!(
        "test ! -e second || {{ touch $SITE/both; false; }}; test ! -e moved || {{ touch $SITE/checked; {}; }}",
        after("both")
    );
    let lanes = json!({
        "first": { "land": "merge", "run": format!("touch first; {}", push_by_hand("moved")), "verify": verify },
        "second": { "land": "merge", "run": format!("touch second; {}", after("checked")), "verify": "true" },
    });
    site.write("b.yaml", format!("repo: remote.git\nlanes: {lanes}"));

    let lanes = site.lanes_after("run b.yaml --slots 4 --active 4 --heavy 4");
    ended(
        &lanes["second"],
        "needs_human",
        "in the steps of the lane `first`",
    );
    assert_eq!(lanes["first"]["state"], "succeeded");
}

#[test]
fn a_change_that_is_left_out_of_a_candidate_does_not_judge_it() {
    let mut fleet = Fleet::on(Site::with_remote(), None, 1, "");
    fleet.add_worker("w", "--slots 2 --active 2 --heavy 1");

    // `second` is pushed after `first`, and a pause keeps both out of the queue until then.
    let wait = |gate: &str| format!("until test -e $SITE/{gate}; do sleep 0.05; done");
    let lanes = json!({
        "first": { "run": format!("{}; echo own > x; touch first; {}", together(2), wait("paused")), "verify": "test -e first" },
        "second": { "run": format!("{}; touch second; {}", together(2), wait("gate")), "verify": "true" },
    });
    fleet.submit(
        "b",
        &format!("repo: remote.git\ndefaults: {{ land: merge }}\nlanes: {lanes}"),
    );

    until("both work", || {
        fleet.path("began-first").exists() && fleet.path("began-second").exists()
    });
    fleet.run("pause b").exits(0);
    fleet.write("paused", "");
    until("the first is pushed", || fleet.states("b")[0] == "parked");
    fleet.write("gate", "");
    fleet.run("wait b").exits(3);

    fleet.push("main", "echo other > x");
    fleet.run("resume b").exits(0);
    fleet.run("wait b").exits(1);
    assert_eq!(fleet.states("b"), ["needs_human", "succeeded"]);
}
