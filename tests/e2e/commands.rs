//! The client's commands, against a fleet.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::fleet::{BOTH_STORES, Fleet, Store};
use crate::support::site::Site;
use crate::support::{ROOT, column, holding, until};

#[test]
fn a_key_makes_one_batch_and_a_name_counts_its_runs() {
    let fleet = Fleet::new(Store::Etcd(1), 1, "");
    fleet.write("b.yaml", holding(1));
    assert_eq!(fleet.run("submit b.yaml").exits(0).stdout, "b@1\n");
    assert_eq!(
        fleet.json("submit b.yaml --key k"),
        json!({ "batch": "b@2", "existing": false })
    );
    assert_eq!(
        fleet.json("submit b.yaml --key k"),
        json!({ "batch": "b@2", "existing": true })
    );
    fleet
        .run("submit b.yaml --key k --update")
        .says("so it was not updated again");
    assert_eq!(fleet.json("submit b.yaml --name other")["batch"], "other@1");
    assert_eq!(fleet.json("status b")["batch"], "b@2");
    assert_eq!(
        column(&fleet.json("status")["batches"], "batch"),
        ["b@1", "b@2", "other@1"]
    );
    fleet
        .run("status")
        .exits(0)
        .says("other@1: 1 lane waits (no_worker)");
    fleet.run("status b@9").exits(2).says("the latest is `b@2`");
    assert_eq!(
        fleet
            .run("wait othre --json")
            .exits(2)
            .says("did you mean `other`?")
            .json()["error"]["code"],
        "not_found"
    );
    assert_eq!(
        fleet.run("submit b.yaml --name a@b --json").exits(2).json()["error"]["code"],
        "usage"
    );
    fleet.run("why b l00").exits(2).says("did you mean `l0`?");
}

#[test]
fn workers_leases_why_and_watch_show_what_runs_and_waits() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.add_worker("w1", "--slots 1 --cpus 2 --memory 1GB --label zone=a");
    fleet.submit(
        "b",
        "defaults: { run: . $HOLD }\nlanes: { a: { memory: 25% }, b: {}, c: { needs: [a, b] } }",
    );
    fleet.until_started(1);
    let worker = json!({ "name": "w1", "state": "ready", "slots": 1, "command_slots": 1, "running": 1, "cpus": 2.0, "cpus_reserved": 0.0,
        "memory": 1 << 30, "memory_reserved": 1 << 28, "labels": ["zone=a"] });
    let mut workers = fleet.json("workers");
    // Which agents it has depends on this machine.
    assert!(
        workers[0]
            .as_object_mut()
            .unwrap()
            .remove("agents")
            .unwrap()
            .is_array()
    );
    assert_eq!(workers, json!([worker]));
    fleet.run("workers").says("256MB/1GB");
    let (lease, fence) = (&fleet.json("leases")[0], fleet.record().starts()[0].fence);
    assert_eq!(
        [
            &lease["batch"],
            &lease["lane"],
            &lease["worker"],
            &lease["fence"]
        ],
        [&json!("b@1"), &json!("a"), &json!("w1"), &json!(fence)]
    );
    fleet.run("leases").says("RUNS OUT IN");
    assert_eq!(column(&fleet.json("why b"), "id"), ["b", "c"]);
    fleet
        .run("why b")
        .exits(0)
        .says("needs `a`, which is running, and 1 more");

    let mut watchers = ["watch", "watch b --json"].map(|words| fleet.start(words));
    watchers[0].until_it_says("b@1: started    a on w1");
    watchers[1].until_it_says("running");
    fleet.open_gate();
    watchers[0]
        .finish()
        .exits(0)
        .says("b@1: succeeded  c")
        .says("b@1 finished");
    let last: Value =
        serde_json::from_str(watchers[1].finish().exits(0).stdout.lines().last().unwrap()).unwrap();
    assert_eq!(last["ok"], true);
    let fields = format!("batch=\"b@1\" lane=\"a\" fence={fence}");
    assert!(
        fleet.coordinators[0].stderr().contains(&fields)
            && fleet.workers[0].stderr().contains(&fields)
    );
    fleet.run("report b --format pdf").exits(2);
}

#[test]
fn cancel_stops_a_lane_and_retry_revives_what_it_made_skip() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.add_worker("w", "--slots 2");
    fleet.submit(
        "b",
        "defaults: { run: . $HOLD }\nlanes: { a: {}, after: { needs: a }, other: {} }",
    );
    fleet.until_started(2);
    fleet.run("retry b a").exits(2).says("is still running");
    assert_eq!(
        fleet.json("cancel b a"),
        json!({ "batch": "b@1", "cancelled": 1 })
    );
    until("it is stopped", || {
        fleet.states("b") == ["cancelled", "skipped", "running"]
    });
    fleet.open_gate();
    fleet.run("wait b").exits(1);
    fleet.run("cancel b").exits(0).says("already finished");
    fleet
        .run("retry b after")
        .exits(2)
        .says("needs `a`, which was cancelled");
    fleet.run("retry b other").exits(2).says("never run again");
    fleet.run("retry b").exits(2);
    assert_eq!(fleet.json("retry b a")["retried"], 2);
    fleet.run("wait b").exits(0);
    assert_eq!(fleet.endings("b a"), ["stopped", "succeeded"]);
}

#[test]
fn retry_failed_runs_what_has_failed_and_what_that_made_skip() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.add_worker("w", "");
    fleet.write(
        "b.yaml",
        "defaults: { run: test -e $SITE/mended }\nlanes: { a: {}, b: {}, c: { needs: a }, fine: { run: 'true' } }",
    );
    fleet
        .run("submit b.yaml --wait")
        .exits(1)
        .says("laneway retry b@1 --failed");
    fleet.write("mended", "");
    assert_eq!(fleet.json("retry b --failed")["retried"], 3);
    fleet.run("wait b").exits(0);
    assert_eq!(fleet.endings("b fine"), ["succeeded"]);
}

#[test]
fn a_signal_cancels_a_submitted_batch_only_when_asked_to() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.add_worker("w", "--slots 2");
    fleet.write("b.yaml", holding(1));
    for (run, flag, code, state) in [
        (1, "", None, "running"),
        (2, "--cancel-on-signal", Some(1), "cancelled"),
    ] {
        let mut submit = fleet.start(&format!("submit b.yaml --wait {flag}"));
        fleet.until_started(run);
        submit.signal(Signal::TERM);
        assert_eq!(
            (submit.finish().code, fleet.states("b")),
            (code, vec![state.into()])
        );
    }
    fleet
        .run("submit b.yaml --cancel-on-signal")
        .exits(2)
        .says("--wait");
}

#[test]
fn a_coordinator_that_is_killed_and_restarted_adopts_what_runs() {
    for store in BOTH_STORES {
        let mut fleet = Fleet::new(store, 1, "");
        ["w1", "w2"]
            .iter()
            .for_each(|name| fleet.add_worker(name, "--slots 2"));
        fleet.write("b.yaml", holding(8));
        let mut submit = fleet.start("submit b.yaml --wait");
        fleet.until_started(4);
        fleet.coordinators[0].kill();
        // F2: this lane finishes with no leader to hear of it.
        fleet.write("gate-l0", "");
        until("a lane ends", || fleet.read("record").contains("end l0"));
        fleet.start_coordinator(0, "");
        fleet.until_started(5);
        fleet.open_gate();
        submit.finish().exits(0);
        fleet.record().assert_each_ran_once(8);
    }
}

#[test]
fn a_result_outlives_its_worker_in_the_spool() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.add_worker("w", "");
    fleet.submit("b", "lanes: { a: { run: '. $HOLD; echo last words' } }");
    fleet.until_started(1);
    fleet.coordinators[0].kill();
    let spooled = std::fs::read(fleet.path("state/workers/w-w/spool"))
        .unwrap()
        .len();
    fleet.open_gate();
    until("the result is spooled", || {
        std::fs::read(fleet.path("state/workers/w-w/spool"))
            .unwrap()
            .len()
            > spooled
    });
    fleet.workers[0].kill();
    fleet.start_coordinator(0, "");
    fleet.add_worker("w", "");
    fleet.run("wait b").exits(0);
    fleet.record().assert_each_ran_once(1);
    assert_eq!(fleet.run("logs b a").stdout, "last words\n");
}

#[test]
fn sigterm_drains_a_worker_and_a_second_one_stops_its_lanes() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.submit("b", &holding(3));
    fleet.add_worker("patient", "--slots 1");
    fleet.until_started(1);
    fleet.workers[0].signal(Signal::TERM);
    until("it drains", || fleet.worker_state("patient") == "draining");
    fleet.write("gate-l0", "");
    fleet.workers[0].finish().exits(0);
    assert_eq!(fleet.states("b"), ["succeeded", "waiting", "waiting"]);

    fleet.add_worker("hasty", "--slots 1");
    fleet.until_started(2);
    fleet.workers[1].signal(Signal::TERM);
    fleet.workers[1].until_it_says("draining");
    fleet.workers[1].signal(Signal::TERM);
    fleet.workers[1].finish().exits(0);
    assert_eq!(fleet.endings("b l1"), ["lost"]);
    assert_eq!(fleet.json("workers"), json!([]));
}

#[test]
fn two_workers_cannot_have_one_name_and_unnamed_ones_differ() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.add_worker("w", "");
    fleet
        .spawn_worker("w", "--state-dir other")
        .until_it_says("another worker named `w` is connected");
    let _unnamed = [fleet.start("worker"), fleet.start("worker")];
    until("all three are there", || {
        fleet.json("workers").as_array().unwrap().len() == 3
    });
    fleet.run("worker --slots 0").exits(2);
}

#[test]
fn a_closed_pipe_is_no_panic_and_a_full_disk_is_an_error() {
    let site = Site::with("b.yaml", "lanes: { a: { run: seq 1000000 } }");
    for words in [
        "run b.yaml --output-logs all 2>&1",
        "logs b a",
        "logs b a --json",
        "completions bash",
        "schema",
    ] {
        let ran = site.shell(&format!(
            "{{ $LANEWAY {words}; echo $? > code; }} | head -c 1"
        ));
        assert_eq!((&*site.read("code"), &*ran.stderr), ("0\n", ""), "{words}");
    }
    site.shell("$LANEWAY status > /dev/full")
        .exits(2)
        .says("cannot write the output");
}

#[test]
fn with_no_coordinator_a_client_exits_4() {
    let site = Site::with("b.yaml", &holding(1));
    site.run("submit b.yaml --patience 0")
        .exits(4)
        .says("laneway coordinator");
    let address = crate::support::free_address();
    assert_eq!(
        site.run(&format!("status --json --coordinator {address}"))
            .exits(4)
            .json()["error"]["code"],
        "unreachable"
    );
    let status = site.json("status");
    assert_eq!(
        json!([status["leader"], status["workers"], status["batches"]]),
        json!([null, [], []])
    );
    assert!(!site.path("state").exists());
}

#[test]
fn completions_man_pages_and_the_docs_cover_every_command() {
    let (site, docs) = (
        Site::new(),
        std::fs::read_to_string(format!("{ROOT}/docs/reference.md")).unwrap(),
    );
    let (help, script) = (
        site.run("--help").exits(0).stdout,
        site.json("completions bash")["script"].take(),
    );
    let listed = help
        .lines()
        .skip_while(|line| *line != "Every day:")
        .take_while(|line| *line != "Options for every command:");
    let listed = listed.filter(|line| line.starts_with("  ") && !line.starts_with("   "));
    let commands: Vec<&str> = listed
        .filter_map(|line| line.split_whitespace().next())
        .filter(|word| *word != "help")
        .collect();
    assert!(commands.len() > 20 && commands[..3] == ["init", "run", "inbox"]);
    assert!(
        site.run("man --markdown").stdout == docs,
        "write the reference again: laneway man --markdown > docs/reference.md"
    );
    site.run("tell --help")
        .says("Examples:\n  laneway tell nightly api");
    let described = site.json("schema --output")["$defs"].take();
    let pages = site.json("man new/man1")["pages"].take();
    for command in commands {
        assert!(
            ["mcp", "scaler"].contains(&command)
                || described[format!("laneway-{command}")].is_object(),
            "{command}"
        );
        let page = format!("new/man1/laneway-{command}.1");
        assert!(
            pages.as_array().unwrap().contains(&json!(page))
                && site.read(&page).contains(".SH SYNOPSIS"),
            "{page}"
        );
        assert!(
            script.as_str().unwrap().contains(command) && docs.contains(&format!("`{command}")),
            "{command}"
        );
    }
    site.shell("$LANEWAY completions bash | bash -n").exits(0);
    site.run("completions cobol").exits(2);
}

#[test]
fn man_writes_inner_commands_too_but_no_hidden_one_and_says_where_it_cannot() {
    let site = Site::with("file", "");
    site.run("man pages").exits(0).says("pages to pages");
    assert!(
        site.read("pages/laneway-import-github.1")
            .contains(r"\-\-repo")
    );
    assert!(site.read("pages/laneway.1").contains(r"laneway\-run(1)"));
    assert!(!site.path("pages/laneway-watchdog.1").exists());
    let refused = site.run("man file/pages --json").exits(2).json();
    assert!(
        refused["error"]["message"]
            .as_str()
            .unwrap()
            .contains("cannot write the man pages to file/pages")
    );
}

#[test]
fn the_schema_of_one_commands_output_takes_that_output_and_no_other() {
    let site = Site::new();
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler
        .add_resource("file:///s.json", site.json("schema --output inbox"))
        .unwrap();
    let index = compiler.compile("file:///s.json", &mut schemas).unwrap();

    let fits = |words: &str| schemas.validate(&site.run(words).json(), index).is_ok();
    assert_eq!(
        ["inbox --json", "inbox nothing --json", "status --json"].map(fits),
        [true, true, false]
    );
    site.run("schema --output inbx")
        .exits(2)
        .says("did you mean `inbox`?");
}

#[test]
fn with_nothing_to_go_by_no_time_is_promised_and_agents_get_more_slots_than_commands() {
    let mut site = Site::new();
    site.fake_agent("claude", "cat > /dev/null; . $HOLD; replay ok");
    site.set("CLAUDE_CODE_OAUTH_TOKEN", "made-up-token");
    site.write(
        "b.yaml",
        crate::support::alike(3, "agent: claude, isolate: none, prompt: x"),
    );
    let plan = site
        .run("plan b.yaml")
        .exits(0)
        .says("nothing to tell when")
        .stdout;
    assert!(
        !plan.contains("after") && !plan.contains("sooner"),
        "{plan}"
    );

    // One CPU, whatever this machine has.
    let mut command = site.program("/usr/bin/taskset");
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.split_once("Cpus_allowed_list:").unwrap().1.trim();
    let cpu = allowed.split(|c: char| !c.is_ascii_digit()).next().unwrap();
    command.args(["-c", cpu, crate::support::LANEWAY, "run", "b.yaml"]);
    let mut run = crate::support::process::Process::start(&mut command);
    site.until_started(3);
    let worker = site.json("workers")[0].take();
    assert_eq!([&worker["slots"], &worker["command_slots"]], [4, 1]);
    site.run("status b").says("time left unknown");
    site.open_gate();
    run.finish().exits(0);
    site.run("plan b.yaml").says("b would finish after");
}
