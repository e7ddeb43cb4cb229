//! F10: no process of a lane outlives it, and no other process is touched. Each test runs with
//! cgroups, with process trees, and with sessions as on macOS.

use rustix::process::Signal;

use crate::support::fleet::Fleet;
use crate::support::process::{self, Process, is_alive};
use crate::support::site::Site;
use crate::support::{holding, until};

const MODES: [&str; 3] = ["on", "off", "sessions"];

/// Leaves an orphan with an empty environment, and a daemon in a session of its own. Sessions need
/// that one's marks.
const SPAWNS: &str = r#"
defaults:
  run: |
    (env -i /bin/sleep 600 & echo $! >> $SITE/pids-$LANEWAY_LANE)
    [ $LANEWAY_CGROUPS = sessions ] || bare=-i
    (setsid env $bare /bin/sleep 600 >/dev/null 2>&1 & echo $! >> $SITE/pids-$LANEWAY_LANE)
    . $HOLD
lanes: { a: {}, b: {} }
"#;

fn in_each_mode(test: impl Fn(&mut Fleet)) {
    for cgroups in MODES {
        let mut site = Site::new();
        site.set("LANEWAY_CGROUPS", cgroups);
        let mut fleet = Fleet::on(site, None, 1, "--lease-ttl 3s");
        let mut bystander = Process::start(fleet.program("sleep").arg("600"));
        fleet.add_worker("w", "--slots 2");
        test(&mut fleet);
        assert!(bystander.is_running());
    }
}

fn start_spawners(fleet: &Fleet) -> [Vec<u32>; 2] {
    fleet.submit("b", SPAWNS);
    fleet.until_started(2);
    ["a", "b"].map(|lane| {
        let own = fleet
            .record()
            .starts()
            .iter()
            .find(|start| start.lane == lane)
            .unwrap()
            .pid;
        fleet
            .read(&format!("pids-{lane}"))
            .lines()
            .map(|pid| pid.parse().unwrap())
            .chain([own])
            .collect()
    })
}

fn alive(pids: &[u32]) -> usize {
    pids.iter().filter(|&&pid| is_alive(pid)).count()
}

#[test]
fn a_lanes_daemon_dies_with_it_and_another_lanes_does_not() {
    in_each_mode(|fleet| {
        let [a, b] = start_spawners(fleet);
        fleet.write("gate-a", "");
        until("one lane has ended", || {
            fleet.states("b") == ["succeeded", "running"]
        });
        assert_eq!([alive(&a), alive(&b)], [0, 3]);
        fleet.run("cancel b").exits(0);
        fleet.run("wait b").exits(1);
        assert_eq!(alive(&b), 0);
    });
}

#[test]
fn a_daemon_with_no_marks_is_remembered_from_when_its_parent_lived() {
    let mut site = Site::with(
        "b.yaml",
        "lanes: { a: { run: 'setsid env -i /bin/sleep 600 & echo $! > pid; . $HOLD' } }",
    );
    site.set("LANEWAY_CGROUPS", "sessions");
    let mut run = site.start("run b.yaml");
    site.until_started(1);
    let daemon: u32 = site.read("pid").trim().parse().unwrap();
    let is_noted = |line: &str| line.starts_with(&format!("{daemon} "));
    until("a census has seen it", || {
        site.shell("cat state/runs/*/sessions")
            .stdout
            .lines()
            .any(is_noted)
    });
    site.open_gate();
    run.finish().exits(0);
    assert!(!is_alive(daemon));
}

#[test]
fn the_lanes_of_a_killed_worker_die_and_its_successor_runs_them_again() {
    in_each_mode(|fleet| {
        let pids = start_spawners(fleet).concat();
        fleet.workers[0].kill();
        until("its lanes are dead", || alive(&pids) == 0);
        fleet.open_gate();
        fleet.add_worker("w", "");
        fleet.run("wait b").exits(0);
        assert_eq!(fleet.endings("b a"), ["lost", "succeeded"]);
    });
}

#[test]
fn a_worker_whose_watchdog_is_killed_kills_its_lanes_and_goes_on() {
    in_each_mode(|fleet| {
        let pids = start_spawners(fleet).concat();
        process::signal(fleet.process(" watchdog"), Signal::KILL);
        fleet.until_started(4);
        assert_eq!(alive(&pids), 0);
        fleet.open_gate();
        fleet.run("wait b").exits(0);
        fleet.record().assert_no_overlap();
    });
}

#[test]
fn a_restarted_worker_kills_what_survived_both_worker_and_watchdog() {
    in_each_mode(|fleet| {
        let pids = start_spawners(fleet).concat();
        let watchdog = fleet.process(" watchdog");
        // Both are stopped first, so that neither sees the other die.
        for signal in [Signal::STOP, Signal::KILL] {
            [watchdog, fleet.workers[0].pid()]
                .into_iter()
                .for_each(|pid| process::signal(pid, signal));
        }
        fleet.until_beating(2);
        fleet.add_worker("w", "");
        assert_eq!(alive(&pids), 0);
    });
}

#[test]
fn the_watchdog_freezes_the_lanes_of_a_worker_that_hangs() {
    in_each_mode(|fleet| {
        fleet.submit("b", &holding(2));
        fleet.until_started(2);
        fleet.workers[0].signal(Signal::STOP);
        fleet.until_frozen();
        fleet.workers[0].signal(Signal::CONT);
        fleet.until_beating(2);
        fleet.open_gate();
        fleet.run("wait b").exits(0);
        fleet.record().assert_each_ran_once(2);
    });
}

#[test]
fn a_program_is_found_on_the_lanes_own_path_and_a_script_needs_no_first_line() {
    let site = Site::with(
        "b.yaml",
        "lanes: { a: { run: [tool, x], env: { PATH: 'absent:locked:tools' } } }",
    );
    site.shell("mkdir locked tools; echo 'echo ran $1' | tee locked/tool > tools/tool; chmod +x tools/tool").exits(0);
    for cgroups in MODES {
        site.shell(&format!(
            "LANEWAY_CGROUPS={cgroups} $LANEWAY run b.yaml --output-logs all"
        ))
        .exits(0)
        .says("a | ran x");
    }
}

#[test]
fn a_lane_that_cannot_start_says_why_and_one_that_does_has_no_stray_descriptor_or_blocked_signal() {
    let site = Site::with(
        "b.yaml",
        "lanes: { a: { run: [absent] }, b: { run: [ls, -m, /proc/self/fd] }, c: { run: [grep, SigBlk, /proc/self/status] } }",
    );
    let usual = site.shell("ls -m /proc/self/fd").exits(0).stdout;
    for cgroups in MODES {
        let ran = site
            .shell(&format!(
                "LANEWAY_CGROUPS={cgroups} $LANEWAY run b.yaml --output-logs all"
            ))
            .exits(1);
        ran.says("command not found: absent")
            .says(&format!("b | {usual}"))
            .says("0000000000000000");
    }
}
