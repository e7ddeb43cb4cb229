//! Landing on a plain git remote: fenced pushes, merges, conflicts, drift, and a backlog that is
//! fed in again.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::etcd::Etcd;
use crate::support::fleet::Fleet;
use crate::support::http::{self, Reply};
use crate::support::site::Site;
use crate::support::{alike, column, until};

const OWN_FILE: &str =
    "run: 'echo $LANEWAY_LANE >> $SITE/worked; echo $LANEWAY_LANE > $LANEWAY_LANE.txt'";
const WAIT_FOR_GATE: &str = "until test -e $SITE/gate; do sleep 0.05; done";

/// The lanes that were merged, by the titles of their commits.
fn merges(site: &Site) -> Vec<String> {
    site.git("log --first-parent --reverse --grep=Laneway-Attempt --format=%s main")
        .lines()
        .map(String::from)
        .collect()
}

#[test]
fn changes_from_two_workers_each_get_a_commit_and_every_tip_of_the_base_has_passed() {
    let mut fleet = Fleet::on(Site::with_remote(), None, 1, "");
    ["x", "y"].iter().for_each(|name| {
        fleet.add_worker(
            name,
            &format!("--slots 4 --active 4 --heavy 4 --state-dir {name}"),
        )
    });
    fleet.hook("post-receive", "grep refs/heads/main >> $SITE/tips; true");
    let work = "run: 'echo x > $LANEWAY_LANE.txt; . $HOLD', setup: touch from-setup, verify: 'touch from-verify; git rev-parse HEAD^{tree} >> $SITE/verified'";
    fleet.submit(
        "b",
        &format!(
            "repo: remote.git\n{}",
            alike(8, &format!("{work}, land: merge"))
        ),
    );
    fleet.until_started(8);
    fleet.open_gate();
    let report = fleet.run("wait b --json").exits(0).json();
    assert_eq!(
        (merges(&fleet).len(), fleet.files_of("main")),
        (
            8,
            (0..8)
                .map(|lane| format!("l{lane}.txt"))
                .collect::<Vec<_>>()
                .join(" ")
        )
    );
    let verified = fleet.read("verified");
    assert!(
        fleet
            .git("log --no-walk --format=%T $(cut -d' ' -f2 $SITE/tips)")
            .lines()
            .all(|tree| verified.contains(tree))
    );

    assert!(column(&report["lanes"], "commit").iter().all(|commit| {
        fleet
            .git("log --first-parent --format=%H main")
            .contains(commit)
    }));
    assert_eq!(
        [
            column(&report["lanes"], "merged"),
            column(&report["lanes"], "saved")
        ],
        [["true"; 8], ["null"; 8]]
    );
    fleet
        .run("report b")
        .says("Landed")
        .says("merged into main as");
}

#[test]
fn a_landing_outlasts_a_failover_and_is_not_begun_again() {
    let mut fleet = Fleet::on(Site::with_remote(), Some(Etcd::start(1)), 2, "");
    fleet.hook(
        "pre-receive",
        &format!("grep -q refs/heads/main || exit 0; echo in >> $SITE/merging; {WAIT_FOR_GATE}"),
    );
    fleet.add_worker("w", "--slots 2");
    fleet.submit(
        "b",
        &format!(
            "repo: remote.git\n{}",
            alike(1, &format!("{OWN_FILE}, land: merge"))
        ),
    );
    until("it lands", || {
        fleet.run("why b").stdout.contains("is landing") && fleet.path("merging").exists()
    });
    let leader = fleet.leader();
    fleet.coordinators[leader].kill();
    fleet.until_coordinators(1);
    until("it still lands", || {
        fleet.run("why b").stdout.contains("is landing")
    });
    assert_eq!(fleet.read("merging"), "in\n");
    fleet.open_gate();
    fleet.run("wait b").exits(0);
    assert_eq!(
        (fleet.read("merging"), merges(&fleet).len()),
        ("in\n".into(), 1)
    );
}

#[test]
fn work_that_breaks_on_the_moved_base_or_changes_nothing_is_not_merged() {
    let late = "run: 'until git ls-remote origin main | grep -qv $(git rev-parse HEAD); do sleep 0.05; done; ";
    let lanes = format!(
        "
  first: {{ run: 'until test $(ls $SITE/at-* | wc -l) = 3; do sleep 0.05; done; echo first > shared.txt' }}
  breaks: {{ {late} touch new.txt', setup: touch $SITE/at-1, verify: 'test ! -f new.txt || grep start shared.txt' }}
  clashes: {{ {late} echo second > shared.txt', setup: touch $SITE/at-2 }}
  idle: {{ run: 'true' }}
  same: {{ {late} echo first > shared.txt', setup: touch $SITE/at-3 }}"
    );
    let site = Site::on_a_repo(&format!("defaults: {{ land: merge }}\nlanes:{lanes}"));
    site.run("run b.yaml --slots 5 --active 5")
        .exits(1)
        .says("it makes no change")
        .says("in conflict with `main`, in shared.txt")
        .says("it made no change");
    assert_eq!(
        (site.states("b"), merges(&site)),
        (
            [
                "succeeded",
                "needs_human",
                "needs_human",
                "needs_human",
                "needs_human"
            ]
            .map(String::from)
            .into(),
            vec!["first".into()]
        )
    );

    site.push(
        "laneway/b-1/clashes",
        "{ git -c user.name=P -c user.email=p@example.com merge origin/main; echo both > shared.txt; }",
    );
    site.run("retry b clashes").exits(0);
    site.run("run b.yaml").exits(1);
    assert_eq!(
        (site.git("show main:shared.txt"), merges(&site).len()),
        ("both".into(), 2)
    );
}

#[test]
fn a_conflict_goes_back_to_the_agent_and_then_to_a_person() {
    let mut site = Site::on_a_repo(&alike(
        2,
        "agent: claude, isolate: none, prompt: Change it., land: merge, verify: '! grep \"<<<\" shared.txt'",
    ));
    site.agent_in_a_repo(&format!(
        r#"case $LANEWAY_LANE:$(cat $SITE/prompts-$LANEWAY_LANE) in
        l1:*"take both"*) printf 'person\nl0\nl1\n' > shared.txt;;
        l0:*"merge conflict"*) printf 'person\nl0\n' > shared.txt;;
        l1:*"merge conflict"*) touch tried;;
        *) echo $LANEWAY_LANE > shared.txt; echo >> $SITE/started; {WAIT_FOR_GATE};;
        esac"#
    ));
    let mut run = site.start("run b.yaml --slots 2 --active 2");
    until("both have started", || site.read("started").len() == 2);
    site.push("main", "echo person > shared.txt");
    site.open_gate();
    run.finish().exits(1);
    assert_eq!(
        (site.states("b"), site.git("show main:shared.txt")),
        (
            vec!["succeeded".into(), "needs_human".into()],
            "person\nl0".into()
        )
    );
    assert_eq!(
        site.read("prompts-l1")
            .matches("# A merge conflict")
            .count(),
        2
    );
    site.run("report b")
        .says("in conflict with `main`, in shared.txt")
        .says("laneway tell b@1 l1")
        .says("laneway/saved/b-1/l1-2-");

    site.shell("$LANEWAY retry b l1 --message 'take both'")
        .exits(0);
    site.run("run b.yaml").exits(0);
    assert_eq!(site.git("show main:shared.txt"), "person\nl0\nl1");
}

#[test]
fn a_protected_base_is_reported_and_a_retry_lands_the_work_without_doing_it_again() {
    let site = Site::on_a_repo(&alike(1, &format!("{OWN_FILE}, land: merge")));
    site.hook(
        "update",
        "test $1 != refs/heads/main || { echo main needs a review; exit 1; }",
    );
    site.run("run b.yaml")
        .exits(1)
        .says("a hook of the remote declined it")
        .says("main needs a review");
    assert_eq!(
        (
            site.states("b"),
            site.files_of("main"),
            site.files_of("laneway/b-1/l0")
        ),
        (vec!["needs_human".into()], "".into(), "l0.txt".into())
    );
    site.hook("update", "");
    site.run("run b.yaml")
        .exits(2)
        .says("b@1 has landed work")
        .says("--resume")
        .says("--new");
    let batch = site.read("b.yaml");
    site.write(
        "b.yaml",
        batch.replace("land: merge", "land: merge, verify: 'false'"),
    );
    site.run("run b.yaml --resume").exits(1).says("`verify`");
    site.write("b.yaml", batch);
    site.run("run b.yaml --resume").exits(0);
    assert_eq!(
        (site.files_of("main"), site.read("worked")),
        ("l0.txt".into(), "l0\n".into())
    );
    site.run("run b.yaml --new")
        .exits(1)
        .says("b@2")
        .says("it made no change");
}

#[test]
fn a_stale_attempt_cannot_overwrite_its_successor_and_nobody_overwrites_a_person() {
    let mut fleet = Fleet::on(Site::with_remote(), None, 1, "--lease-ttl 2s");
    // The first attempt's push hangs on its way, and outlives its worker.
    fleet.write("slow.sh", format!("test -e $SITE/ran-1 -a ! -e $SITE/ran-2 && touch $SITE/hanging && {WAIT_FOR_GATE}; git receive-pack \"$@\"; test ! -e $SITE/gate || touch $SITE/over"));
    fleet.write(
        ".gitconfig",
        format!(
            "[remote \"origin\"]\nreceivepack = sh {}",
            fleet.path("slow.sh").display()
        ),
    );
    fleet.add_worker("x", "--state-dir x");
    fleet.submit("b", "repo: remote.git\nlanes: { a: { land: branch, run: 'echo $LANEWAY_ATTEMPT > a.txt; touch $SITE/ran-$LANEWAY_ATTEMPT' } }");
    until("the push hangs", || fleet.path("hanging").exists());
    fleet.workers[0].kill();
    fleet.write(".gitconfig", "");
    fleet.add_worker("y", "--state-dir y");
    fleet.run("wait b").exits(0);
    fleet.open_gate();
    until("the stale push is over", || fleet.path("over").exists());
    assert_eq!(fleet.git("show laneway/b-1/a:a.txt"), "2");

    fleet.hook("update", "test $1 != refs/heads/main");
    fleet.submit(
        "d",
        "repo: remote.git\nlanes: { a: { land: merge, run: 'touch a.txt' } }",
    );
    fleet.run("wait d").exits(1);
    fleet.hook("update", "");
    let wait = "touch b.txt $SITE/began; until test -e $SITE/go; do sleep 0.05; done";
    fleet.write(
        "d.yaml",
        format!("repo: remote.git\nlanes: {{ a: {{ land: branch, run: '{wait}' }} }}"),
    );
    fleet.run("submit d.yaml --update").exits(0);
    fleet.run("retry d a").exits(0);
    until("it has begun", || fleet.path("began").exists());
    fleet.push("laneway/d-1/a", "touch person.txt");
    fleet.write("go", "");
    fleet.run("wait d").exits(1).says("someone else has pushed");
    assert_eq!(fleet.files_of("laneway/d-1/a"), "a.txt person.txt");
    fleet.run("retry d a").exits(0);
    fleet.run("wait d").exits(0);
    assert_eq!(fleet.files_of("laneway/d-1/a"), "a.txt b.txt person.txt");
}

#[test]
fn a_kill_between_the_merge_and_the_result_repeats_nothing() {
    let mut fleet = Fleet::on(Site::with_remote(), None, 1, "--lease-ttl 2s");
    fleet.hook(
        "post-receive",
        &format!("grep -q refs/heads/main || exit 0; echo in >> $SITE/merged; {WAIT_FOR_GATE}"),
    );
    fleet.add_worker("x", "--state-dir x");
    fleet.submit(
        "b",
        &format!(
            "repo: remote.git\n{}",
            alike(1, &format!("{OWN_FILE}, land: merge"))
        ),
    );
    until("it is merged", || fleet.path("merged").exists());
    fleet.workers[0].kill();
    fleet.open_gate();
    fleet.add_worker("y", "--state-dir y");
    let lane = fleet.run("wait b --json").exits(0).json()["lanes"][0].take();
    assert_eq!(
        (column(&lane["attempts"], "ending"), &lane["commit"]),
        (
            vec!["succeeded".into()],
            &json!(fleet.git("rev-parse main"))
        )
    );
    assert_eq!(
        [fleet.read("worked"), fleet.read("merged")],
        ["l0\n", "in\n"]
    );
}

#[test]
fn drift_on_a_milestone_parks_the_lanes_that_name_the_package() {
    let lanes = "
  grow: { run: 'seq 30 > packages/cart/big.txt; echo \"import x from \\\"../cart\\\"\" > packages/pay/a.js; seq 9 > packages/mail/a' }
  cart: { needs: grow, prompt: Tidy the Cart. }
  pay: { needs: grow, prompt: See packages/pay/a.js. }
  other: { needs: grow, prompt: Draw a cartoon for mail. }";
    let mut site = Site::on_a_repo(&format!(
        "drift: {{ file_lines: 20, pair_growth: 0, block: true }}\ndefaults: {{ agent: claude, isolate: none, land: merge, base: milestone/m }}\nlanes:{lanes}"
    ));
    site.push("main", "mkdir -p packages/cart packages/pay packages/mail; touch packages/cart/a packages/pay/a packages/mail/a; seq 99 > packages/mail/old");
    site.push("milestone/m", "true");
    site.agent_in_a_repo("touch $LANEWAY_LANE.txt");
    let report = site.run("run b.yaml --json").exits(3).json();
    assert_eq!(
        column(&report["lanes"], "state"),
        ["succeeded", "parked", "parked", "succeeded"]
    );
    assert_eq!(
        column(&report["drift"], "package"),
        ["packages/cart", "packages/pay"]
    );
    site.until_reason_says(
        "b cart",
        "drift",
        &[
            "packages/cart/big.txt has grown by 30 lines",
            "laneway resume b@1",
        ],
    );
    site.run("report b")
        .says("drift in packages/pay")
        .says("`pair_growth` is 0");
    site.run("resume b").exits(0);
    site.run("run b.yaml").exits(0);
    assert!(
        site.files_of("milestone/m")
            .starts_with("cart.txt other.txt")
            && !site.files_of("main").contains("txt")
    );
}

#[test]
fn a_fresh_import_each_night_adds_issues_moves_bases_and_repeats_nothing() {
    let mut fleet = Fleet::on(Site::with_remote(), None, 1, "");
    fleet.push("milestone/two", "true");
    fleet.write(
        "d.yaml",
        format!("repo: remote.git\n{OWN_FILE}\nland: merge"),
    );
    let feed = |fleet: &Fleet, issues: Value| {
        fleet.write("i.json", issues.to_string());
        fleet
            .shell("$LANEWAY import github i.json --defaults d.yaml --milestone-branches | $LANEWAY submit - --update")
            .exits(0)
    };
    feed(
        &fleet,
        json!([{ "number": 1 }, { "number": 2, "milestone": { "title": "One" } }, { "number": 3 }]),
    );
    feed(
        &fleet,
        json!([{ "number": 1 }, { "number": 2, "milestone": { "title": "Two" } }]),
    )
    .says("`3` is no longer in the file");
    fleet.run("cancel backlog 3").exits(0);
    fleet.add_worker("w", "");
    fleet.run("wait backlog").exits(1);
    feed(
        &fleet,
        json!([{ "number": 1, "state": "closed" }, { "number": 2 }, { "number": 4, "body": "Depends on #1" }]),
    )
    .says("backlog@1");
    fleet.run("wait backlog").exits(1);
    assert_eq!(
        [fleet.files_of("main"), fleet.files_of("milestone/two")],
        ["1.txt 4.txt", "2.txt"]
    );
    assert_eq!(fleet.read("worked").lines().count(), 3);
}

#[test]
fn the_webhook_hears_of_each_end_and_each_parking_even_through_a_failover() {
    let (heard, is_down) = (
        Arc::new(Mutex::new(Vec::<Value>::new())),
        Arc::new(Mutex::new(false)),
    );
    let url = http::serve({
        let (heard, is_down) = (heard.clone(), is_down.clone());
        move |request| {
            let status = if *is_down.lock().unwrap() { 503 } else { 204 };
            heard.lock().unwrap().push(request.json());
            Reply::json(status, Value::Null)
        }
    });
    let take = || std::mem::take(&mut *heard.lock().unwrap());
    let mut site = Site::with(
        "b.yaml",
        &format!(
            "notify: {url}\nbudget: {{ usd: 0 }}\nlanes: {{ a: {{ run: 'true' }}, b: {{ run: 'true', cost: {{ estimate: 1 }} }} }}"
        ),
    );
    site.run("run b.yaml").exits(3);
    site.run("set b budget.usd=2").exits(0);
    site.run("run b.yaml").exits(0);
    let told = Value::from(take());
    assert_eq!(
        [column(&told, "state"), column(&told, "ok")],
        [["parked", "finished"], ["false", "true"]]
    );
    assert_eq!(
        (&told[0]["parked_for"][0]["code"], &told[1]["text"]),
        (&json!("budget"), &json!("b@1 finished: 2 succeeded; $0.00"))
    );
    *is_down.lock().unwrap() = true;
    site.write(
        "c.yaml",
        format!("notify: {url}\n{}", alike(1, "run: 'true'")),
    );
    site.run("run c.yaml")
        .exits(0)
        .says("gave up on the `notify` webhook: it answered 503");
    take();

    site.set("HOOK", &url);
    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.write(
        "d.yaml",
        format!("notify: {{ secret: HOOK }}\n{}", alike(1, "run: 'true'")),
    );
    fleet
        .run("submit d.yaml")
        .exits(2)
        .says("`notify` names the secret `HOOK`");
    fleet.apply("secrets: { HOOK: { env: HOOK } }");
    fleet.add_worker("w", "");
    fleet.run("submit d.yaml --wait").exits(0);
    until("it has tried", || !heard.lock().unwrap().is_empty());
    fleet.coordinators[0].kill();
    let id = take()[0]["id"].take();
    *is_down.lock().unwrap() = false;
    fleet.start_coordinator(0, "");
    until("the successor has sent it", || {
        heard
            .lock()
            .unwrap()
            .iter()
            .any(|notice| notice["id"] == id && notice["batch"] == "d@1")
    });
}
