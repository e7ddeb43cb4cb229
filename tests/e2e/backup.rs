//! `backup` and `restore`, and the stored formats that every later build must open.

use serde_json::Value;

use crate::support::etcd::Etcd;
use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;
use crate::support::{ROOT, holding, until};

const FINISHED: &str = "lanes: { long: { run: seq 400000 }, bad: { run: 'echo oops; false', retries: 1 }, after: { run: 'true', needs: bad } }";

fn contents(site: &Site) -> (Value, [String; 4]) {
    (
        site.json("report done"),
        ["done long", "done bad --attempt 1", "done bad", "live l0"]
            .map(|log| site.run(&format!("logs {log}")).exits(0).stdout),
    )
}

#[test]
fn a_backup_taken_while_lanes_run_moves_a_fleet_to_etcd_and_back_with_nothing_lost() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "--fold-after 0");
    fleet.add_worker("w", "--slots 3");
    fleet.submit("done", FINISHED);
    fleet.coordinators[0].until_it_says("folded into history");
    fleet.submit(
        "live",
        &holding(4).replace(". $HOLD", "'echo so far; . $HOLD'"),
    );
    fleet.until_started(3);
    until("the running lane's log has come", || {
        contents(&fleet).1[3] == "so far\n"
    });
    let (before, etcd) = (contents(&fleet), Etcd::start(1));
    assert_eq!(before.1[0].len(), 2_688_895);

    for store in [
        format!("--etcd {} --blobs other-blobs", etcd.urls()),
        "--state-dir other-state".into(),
    ] {
        fleet.run("backup fleet.backup").exits(0);
        // The worker is held still, so that what is read next comes from the backup alone.
        fleet.workers[0].signal(rustix::process::Signal::STOP);
        fleet.coordinators[0].kill();
        let restore = format!("LANEWAY_COORDINATOR= $LANEWAY restore fleet.backup {store} --json");
        assert_eq!(fleet.shell(&restore).exits(0).json()["batches"], 2);
        fleet.shell(&restore).exits(2).says("not empty");
        fleet.start_coordinator(0, &store);
        assert!(contents(&fleet) == before, "{store}");
        fleet.workers[0].signal(rustix::process::Signal::CONT);
        until("the lanes are adopted", || {
            fleet.worker_state("w") == "ready"
        });
    }
    fleet.open_gate();
    fleet.run("wait live").exits(0);
    fleet.record().assert_each_ran_once(4);
    assert!(
        fleet.record().starts()[3].fence > 1_000_000_000,
        "no fence from after the backup is given out again"
    );
}

#[test]
fn a_damaged_backup_or_a_store_in_use_is_refused_and_nothing_is_written() {
    let site = Site::with("done.yaml", FINISHED);
    site.run("run done.yaml").exits(1);
    site.run("backup good").exits(0);
    site.run("backup missing/folder")
        .exits(2)
        .says("cannot write");
    let good = std::fs::read(site.path("good")).unwrap();
    let mut flipped = good.clone();
    flipped[good.len() / 2] ^= 1;
    for (content, cause) in [
        (&good[..good.len() - 4], "damaged or cut short"),
        (&flipped, "damaged or cut short"),
        (b"lanes:", "not a Laneway backup"),
    ] {
        site.write("bad", content);
        site.run("restore bad --state-dir new").exits(2).says(cause);
        assert!(!site.path("new").exists());
    }
    let busy = site.start("coordinator --listen 127.0.0.1:0 --state-dir busy");
    busy.until_it_says("leading");
    site.run("restore good --state-dir busy")
        .exits(2)
        .says("a coordinator is using this store");
}

#[test]
fn an_attempt_that_ended_after_the_backup_is_lost_and_not_granted_again_under_its_fence() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.add_worker("w", "");
    fleet.submit("b", "lanes: { l0: { run: . $HOLD, on_lost: fail } }");
    fleet.until_started(1);
    fleet.run("backup file").exits(0);
    fleet.open_gate();
    fleet.run("wait b").exits(0);
    // The acknowledgement reaches the worker before this grant does.
    fleet.submit("later", "lanes: { a: { run: 'true' } }");
    fleet.run("wait later").exits(0);
    fleet
        .shell("LANEWAY_COORDINATOR= $LANEWAY restore file --state-dir other")
        .exits(0);
    fleet.start_coordinator(0, "--state-dir other");
    fleet
        .run("wait b")
        .exits(1)
        .says("after the backup was taken");
    fleet.record().assert_each_ran_once(1);
}

#[test]
fn a_backup_that_would_lack_a_folded_batch_fails() {
    let fleet = Fleet::new(Store::Embedded, 1, "--fold-after 0");
    fleet.submit("b", &holding(1));
    fleet.run("cancel b").exits(0);
    fleet.coordinators[0].until_it_says("folded into history");
    fleet.shell("rm state/blobs/batches/*/archive-*").exits(0);
    fleet
        .run("backup file")
        .exits(4)
        .says("lacks the records of b@1");
    assert!(!fleet.path("file").exists());
}

/// Every field that the fixture's own release printed is still printed, with the same value.
#[track_caller]
fn assert_covers(now: &Value, then: &Value) {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => then
            .iter()
            .for_each(|(field, then)| assert_covers(&now[field], then)),
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => now
            .iter()
            .zip(then)
            .for_each(|(now, then)| assert_covers(now, then)),
        _ => assert_eq!(now, then),
    }
}

/// `tests/fixtures/make` wrote these. They are never made again: a new format gets a new folder
/// beside them.
#[test]
fn format_1_opens_whole_as_a_state_folder_and_as_a_backup() {
    opens_whole("format-1", |_| {});
}

#[test]
fn format_1_opens_whole_with_the_journal_that_a_crash_left() {
    opens_whole("format-1-crashed", finishes_the_reopened_batch);
}

#[test]
fn format_3_opens_whole_as_a_state_folder_and_as_a_backup() {
    opens_whole("format-3", finishes_the_reopened_batch);
}

#[test]
fn format_4_opens_whole_with_a_change_that_waits_to_be_merged() {
    opens_whole("format-4", |fleet| {
        let queue = fleet.json("queue")[0].take();
        assert_eq!(
            (&queue["base"], &queue["changes"][0]["reason"]["code"]),
            (&"main".into(), &"red_base".into())
        );
        fleet
            .run("logs queued change --check")
            .exits(0)
            .says("checks `main` alone");
        finishes_the_reopened_batch(fleet);
    });
}

#[test]
fn format_5_opens_whole_with_an_open_batch_and_a_schedule() {
    opens_whole("format-5", |fleet| {
        let comments = r#"[{"id": 1, "body": "Before."}, {"id": 2, "body": "After."}]"#;
        fleet.write(
            "issues.json",
            format!(r#"[{{"id": "ENG-1", "title": "Ask", "comments": {comments}}}]"#),
        );
        until("it is answered", || {
            fleet.states("sourced") == ["succeeded"]
        });
        assert_eq!(
            fleet.run("logs sourced ENG-1").stdout,
            "heard Someone wrote:\nAfter.\n"
        );
        assert!(fleet.json("status scheduled")["next_run_at"].is_string());
        finishes_the_reopened_batch(fleet);
    });
}

fn finishes_the_reopened_batch(fleet: &mut Fleet) {
    fleet.add_worker("late", "--label late");
    fleet.run("wait layered").exits(0);
    for (lane, output) in [
        ("first", "one\n"),
        ("second", "two\n"),
        ("third", "three\n"),
    ] {
        assert_eq!(fleet.run(&format!("logs layered {lane}")).stdout, output);
        assert_eq!(fleet.endings(&format!("layered {lane}")), ["succeeded"]);
    }
}

fn opens_whole(name: &str, check_more: fn(&mut Fleet)) {
    let fixture = format!("{ROOT}/tests/fixtures/{name}");
    let expected: Value =
        serde_json::from_slice(&std::fs::read(format!("{fixture}/expected.json")).unwrap())
            .unwrap();
    for on_etcd in [false, true] {
        let (mut site, etcd) = (Site::new(), on_etcd.then(|| Etcd::start(1)));
        site.only_programs("sh cat mkdir tar gzip sleep");
        site.fake_agent(
            "claude",
            "cat - done $CLAUDE_CONFIG_DIR/projects/p/*.jsonl >&2; echo $ARGS >&2; replay ok",
        );
        site.set("FIXTURE_KEY", "made-up-key");
        match &etcd {
            None => site
                .shell(&format!("tar xzf {fixture}/state.tar.gz --no-same-owner"))
                .exits(0),
            Some(etcd) => site
                .run(&format!("restore {fixture}/backup --etcd {}", etcd.urls()))
                .exits(0),
        };
        let mut fleet = Fleet::on(site, etcd, 1, "--retention 36500d");
        for (batch, report) in expected.as_object().unwrap() {
            assert_covers(&fleet.json(&format!("report {batch}")), report);
        }
        assert_eq!(fleet.run("logs folded talks").stdout, "hello\n");
        assert_eq!(fleet.worker_state("spare"), "unreachable");
        // The worker's own folder, with its spool, is part of the format too.
        fleet
            .shell(&format!(
                "mkdir w && tar xzf {fixture}/state.tar.gz --no-same-owner -C w"
            ))
            .exits(0);
        fleet.add_worker("old", "--state-dir w/state --label kind=old");
        fleet.run("undrain old").exits(0);
        fleet.run("wait open").exits(0);
        assert_eq!(fleet.run("logs open resumes").stdout, "found progress\n");
        assert_eq!(fleet.endings("open spooled"), ["succeeded"]);
        let plan = fleet.json("accounts")[1].take();
        assert_eq!(
            (&plan["windows"]["w"]["used"], &plan["hold"]["source"]),
            (&42.into(), &"manual".into())
        );
        fleet.run("retry asked agent --message Teal").exits(0);
        fleet.run("wait asked").exits(0);
        fleet
            .run("logs asked agent --raw")
            .says("Teal")
            .says("half")
            .says("before")
            .says("--resume d1f51172");
        check_more(&mut fleet);
    }
}
