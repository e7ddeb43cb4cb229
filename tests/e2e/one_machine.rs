//! `laneway run`.

use rustix::process::Signal;
use serde_json::json;

use crate::support::process::{self, Process, is_alive};
use crate::support::site::Site;
use crate::support::{column, holding, until};

#[track_caller]
fn assert_nothing_is_left(site: &Site) {
    assert_eq!(site.processes(), []);
    assert_eq!(site.files("tmp"), [""; 0]);
    let mut files = site.files("state");
    files.retain(|file| !file.starts_with("blobs/"));
    assert_eq!(files, ["store/laneway.redb", "store/leader.lock"]);
}

#[test]
fn a_run_reports_and_leaves_no_process_or_temporary_file() {
    let site = Site::with(
        "night.yaml",
        "lanes:\n  a: { run: echo one }\n  b: { run: echo two, needs: a }\n",
    );
    let ran = site.run("run night.yaml --json").exits(0);
    assert_nothing_is_left(&site);
    let (report, attempt) = (ran.json(), &ran.json()["lanes"][1]["attempts"][0]);
    assert_eq!(
        [
            &report["batch"],
            &report["state"],
            &report["ok"],
            &report["counts"]
        ],
        [
            &json!("night@1"),
            &json!("finished"),
            &json!(true),
            &json!({ "succeeded": 2 })
        ]
    );
    assert_eq!(
        [
            &attempt["number"],
            &attempt["ending"],
            &attempt["exit_code"]
        ],
        [&json!(1), &json!("succeeded"), &json!(0)]
    );
    assert!(
        report["lanes"][0]["attempts"][0]["ended_at"].as_str() <= attempt["started_at"].as_str()
    );
    assert!(
        ran.stderr.contains("succeeded  b in ") && !ran.stderr.contains('\x1b'),
        "plain lines in a pipe: {}",
        ran.stderr
    );

    assert_eq!(site.json("status night"), report);
    assert_eq!(site.run("logs night@1 b").exits(0).stdout, "two\n");
    site.run("wait night").exits(0);
    site.run("run night.yaml").exits(0).says("night@2 finished");
    assert_nothing_is_left(&site);
}

#[test]
fn a_killed_run_is_adopted_by_the_same_command() {
    let site = Site::with("b.yaml", &holding(6));
    let mut run = site.start("run b.yaml --slots 3");
    site.until_started(3);
    run.kill();
    site.write("gate-l0", "");
    until("one lane ends with nobody to tell", || {
        site.read("record").contains("end l0")
    });
    site.until_beating(2);
    assert_eq!(
        site.states("b"),
        [
            "running", "running", "running", "waiting", "waiting", "waiting"
        ]
    );
    assert!(
        site.until_reason("b l5", "no_worker")
            .contains("laneway run ")
    );
    assert_eq!(site.record().starts().len(), 3, "a query schedules nothing");

    let mut waiter = site.start("wait b");
    waiter.until_it_says("waiting for one");
    let mut run = site.start("run b.yaml --slots 3");
    site.until_started(4);
    site.open_gate();
    run.finish()
        .exits(0)
        .says("continuing b@1")
        .says("6 succeeded");
    waiter.finish().exits(0);
    site.record().assert_each_ran_once(6);
    assert_nothing_is_left(&site);
}

#[test]
fn a_run_whose_worker_is_killed_starts_another() {
    let site = Site::with("b.yaml", &holding(2));
    let mut run = site.start("run b.yaml --slots 2");
    site.until_started(2);
    process::signal(site.process("worker --batch"), Signal::KILL);
    site.until_started(4);
    site.open_gate();
    run.finish().exits(0);
    site.record().assert_no_overlap();
    assert_eq!(site.endings("b l0"), ["lost", "succeeded"]);
    assert_nothing_is_left(&site);
}

#[test]
fn one_ctrl_c_waits_for_what_runs_and_parks_the_rest() {
    let site = Site::with("b.yaml", &holding(4));
    let mut run = site.start("run b.yaml --slots 2 --json");
    site.until_started(2);
    run.ctrl_c();
    run.until_it_says("Ctrl-C again stops them");
    site.open_gate();
    let report = run.finish().exits(3).json();
    assert_eq!(
        (&report["state"], &report["counts"]),
        (&json!("parked"), &json!({ "succeeded": 2, "parked": 2 }))
    );
    assert_eq!(report["lanes"][3]["reason"]["code"], "paused");
    assert_nothing_is_left(&site);
    site.run("wait b").exits(3);
    site.run("run b.yaml").exits(0).says("b@1 finished");
    site.record().assert_each_ran_once(4);
}

#[test]
fn a_second_ctrl_c_or_sigterm_stops_the_lanes() {
    let twice = |run: &Process| {
        run.ctrl_c();
        run.until_it_says("Ctrl-C again");
        run.ctrl_c();
    };
    for interrupt in [twice, |run: &Process| run.signal(Signal::TERM)] {
        let site = Site::with("b.yaml", &holding(3));
        let mut run = site.start("run b.yaml --slots 2");
        site.until_started(2);
        interrupt(&run);
        run.finish().exits(3).says("b@1 is parked");
        assert_nothing_is_left(&site);
        site.open_gate();
        site.run("run b.yaml --new").exits(0).says("b@2 finished");
        assert_eq!(
            (site.endings("b@1 l0"), site.states("b@1")),
            (vec!["stopped".into()], vec!["cancelled".into(); 3])
        );
    }
}

#[test]
fn resume_keeps_what_is_satisfied_and_takes_the_file_as_it_now_stands() {
    let site = Site::with(
        "b.yaml",
        "defaults: { run: . $HOLD }\nlanes: { done: {}, gone: { run: 'false' }, broken: { run: 'false' }, after: { needs: broken } }",
    );
    site.open_gate();
    site.run("run b.yaml --resume").exits(2).says("no run of");
    site.run("run b.yaml").exits(1).says("--resume");
    site.write("b.yaml", "defaults: { run: . $HOLD }\nlanes: { added: { needs: after }, after: { needs: broken }, broken: {}, done: {} }");
    let report = site.json("run b.yaml --resume");
    assert_eq!(
        (&report["batch"], column(&report["lanes"], "id")),
        (
            &json!("b@1"),
            ["done", "broken", "after", "added"]
                .map(String::from)
                .into()
        )
    );
    assert_eq!(
        site.record().started_lanes(),
        ["done", "broken", "after", "added"]
    );
    site.run("run b.yaml --resume --new").exits(2);
}

#[test]
fn only_runs_a_lane_with_what_it_needs() {
    let site = Site::with(
        "b.yaml",
        "defaults: { run: 'true' }\nlanes: { other: {}, base: {}, mid: { needs: base, matrix: { n: [1, 2] } }, top: { needs: mid } }",
    );
    assert_eq!(
        column(&site.json("run b.yaml --only mid")["lanes"], "id"),
        ["base", "mid-1", "mid-2"]
    );
    site.run("run b.yaml --only tpo")
        .exits(2)
        .says("did you mean `top`?");
}

#[test]
fn output_logs_chooses_whose_output_is_shown() {
    let site = Site::with(
        "b.yaml",
        "lanes: { good: { run: echo fine }, bad: { run: 'echo broken; false' } }",
    );
    let shown = |flag: &str| {
        let stdout = site.run(&format!("run b.yaml {flag}")).exits(1).stdout;
        ["good | fine", "| broken"].map(|line| stdout.contains(line))
    };
    assert_eq!(
        ["", "--output-logs all", "--output-logs none"].map(shown),
        [[false, true], [true, true], [false, false]]
    );
    site.run("run b.yaml --output-logs all --json")
        .exits(1)
        .says("good | fine")
        .json();
}

#[test]
fn cancel_with_no_run_live_stops_the_lanes_that_a_killed_run_left() {
    let site = Site::with("b.yaml", &holding(3));
    let mut run = site.start("run b.yaml --slots 2");
    site.until_started(2);
    run.kill();
    site.run("cancel b").exits(0).says("cancelled 3 lanes");
    assert!(
        site.record()
            .starts()
            .iter()
            .all(|start| !is_alive(start.pid))
    );
    until("the worker has left", || site.processes().is_empty());
    site.run("retry b --unsatisfied")
        .exits(0)
        .says("laneway run ");
    assert_eq!(site.states("b"), ["waiting"; 3]);
}

#[test]
fn two_runs_share_the_machine_and_either_may_end_first() {
    for first_to_end in [0, 1] {
        let site = Site::new();
        let mut runs = ["a", "b"].map(|name| {
            site.write(
                &format!("{name}.yaml"),
                holding(2).replace("  l", &format!("  {name}")),
            );
            let run = site.start(&format!("run {name}.yaml --slots 3 --min-free-memory 0"));
            site.until_started(if name == "a" { 2 } else { 3 });
            run
        });
        assert!(site.until_reason("b b1", "slots").contains("3 busy"));
        assert_eq!(
            column(&site.json("coordinators"), "leader"),
            ["true", "false"]
        );
        (0..2).for_each(|lane| site.write(&format!("gate-{}{lane}", ["a", "b"][first_to_end]), ""));
        runs[first_to_end].finish().exits(0);
        site.until_beating(2);
        site.open_gate();
        runs[1 - first_to_end].finish().exits(0);
        site.record().assert_each_ran_once(4);
        assert_eq!(site.record().most_at_once(), 3);
        assert_nothing_is_left(&site);
    }
}

/// `systemd-inhibit` is a stand-in here, since the real one needs a running logind.
#[test]
fn a_run_keeps_the_machine_awake_for_as_long_as_it_lives() {
    let mut site = Site::with("b.yaml", &holding(1));
    site.shell("mkdir bin; printf '#!/bin/sh\\necho \"$1\" > asked; exec cat' > bin/systemd-inhibit; chmod +x bin/*")
        .exits(0);
    site.put_first_on_the_path("bin");
    let mut run = site.start("run b.yaml");
    until("the lock is taken", || {
        site.read("asked") == "--what=idle:sleep\n"
            && site.processes().iter().any(|(_, line)| line == "cat ")
    });
    let holder = site.process("cat ");
    run.kill();
    until("the lock is freed", || !is_alive(holder));
}

#[test]
fn on_a_terminal_progress_is_drawn_live() {
    let mut site = Site::with(
        "b.yaml",
        &holding(3).replace("{ run", "{ estimate: 1h, title: \"\\e[2Jtitle\", run"),
    );
    site.set("TERM", "xterm");
    let on_a_terminal = |words: &str| {
        Process::start(site.program("script").args([
            "-qec",
            &format!("stty cols 150 rows 30; $LANEWAY {words}"),
            "/dev/null",
        ]))
    };
    let mut run = on_a_terminal("run b.yaml --slots 2");
    site.until_started(2);
    let mut watch = on_a_terminal("watch b");
    for screen in [&run, &watch] {
        [
            "0/3 done",
            "▸ l1",
            "1 lane waits (slots)",
            "about 1h",
            r"\u{1b}[2Jtitle",
        ]
        .iter()
        .for_each(|words| screen.until_it_says(words));
    }
    site.open_gate();
    assert!(
        !run.finish()
            .exits(0)
            .says("3 succeeded")
            .stdout
            .contains("started ")
    );
    watch.finish().exits(0).says("3 succeeded");
}

#[test]
fn the_state_folder_may_lie_deeper_than_a_sockets_path_may_be_long() {
    let site = Site::with("b.yaml", "lanes: { a: { run: 'true' } }");
    site.run(&format!("run b.yaml --state-dir {}", "deep/".repeat(30)))
        .exits(0);
}

#[test]
fn the_failover_demo_shows_the_same_processes_adopted_and_cleans_up() {
    let site = Site::new();
    let shown = site.json("demo failover");
    assert_eq!(shown["adopted"], 4);
    assert_ne!(shown["killed"], shown["leader"]);
    assert_eq!(
        column(&shown["lanes"], "pid_before"),
        column(&shown["lanes"], "pid_after")
    );
    assert_eq!((site.processes(), site.files(".")), (vec![], vec![]));
}

#[test]
fn the_demo_suggests_no_retry_of_a_batch_that_goes_with_it() {
    let shown = Site::new()
        .run("demo --length 2s")
        .exits(0)
        .says("18 succeeded")
        .stdout;
    assert!(!shown.contains("laneway retry"), "{shown}");
}

#[test]
fn new_cancels_the_run_that_it_replaces_unless_another_run_is_at_it() {
    let site = Site::with("b.yaml", &holding(2));
    let mut first = site.start("run b.yaml --slots 1");
    site.until_started(1);
    let mut second = site.start("run b.yaml --slots 2 --new");
    site.until_started(2);
    assert_eq!(site.states("b@1"), ["running", "waiting"]);
    [&mut second, &mut first]
        .into_iter()
        .for_each(Process::kill);
    let mut third = site.start("run b.yaml --slots 2 --new");
    site.until_started(4);
    assert!(
        site.record().starts()[..2]
            .iter()
            .all(|start| !is_alive(start.pid))
    );
    site.open_gate();
    third
        .finish()
        .exits(0)
        .says("cancelled b@1")
        .says("cancelled b@2");
    until("the old workers have left", || site.processes().is_empty());
}

#[test]
fn a_run_tells_of_what_it_does_not_apply_and_of_what_it_leaves_behind() {
    let site = Site::with("b.yaml", &holding(2));
    let mut killed = site.start("run b.yaml --slots 2");
    site.until_started(2);
    killed.kill();
    site.shell("echo 'lanes: { a: { run: \"true\" } }' | $LANEWAY run - --slots 3")
        .exits(0)
        .says("the `run` of b@1 is gone");
    site.shell("$LANEWAY run - --resume < b.yaml")
        .exits(2)
        .says("standard input");
    site.run("status b")
        .exits(0)
        .says("no `laneway run` or coordinator is live");
    site.run("wait b --patience 1")
        .exits(4)
        .says("cannot go on");

    site.write("b.yaml", "name: other\nlanes: { l0: { run: 'false' } }");
    let mut again = site.start("run b.yaml --slots 5");
    [
        "b@1 keeps its name",
        "`l0` has changed",
        "`l1` is no longer in the file",
        "keeps the --slots",
    ]
    .iter()
    .for_each(|warning| again.until_it_says(warning));
    site.open_gate();
    again.finish().exits(0);
}

#[test]
fn a_run_that_waits_for_a_suspended_one_says_so() {
    let site = Site::with("a.yaml", &holding(1));
    site.write("b.yaml", "lanes: { quick: { run: 'true' } }");
    let first = site.start("run a.yaml");
    site.until_started(1);
    first.signal(Signal::STOP);
    let mut second = site.start("run b.yaml --slots 2");
    second.until_it_says("is a `laneway run` suspended?");
    first.signal(Signal::CONT);
    second.finish().exits(0);
}

#[test]
fn a_brief_report_says_whose_output_it_leaves_out() {
    let site = Site::with(
        "b.yaml",
        "lanes: { a: { run: 'echo no; false', matrix: { n: [a,b,c,d,e,f,g,h,i,j,k,l] } } }",
    );
    site.run("run b.yaml")
        .exits(1)
        .says("The output of 2 more lanes is not shown");
    site.run("logs b a").exits(2).says("such as a-a, a-b");
}
