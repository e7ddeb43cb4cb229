//! `verify` in a clean checkout, a base that fails it by itself, and what a retry starts from.

use serde_json::json;

use crate::support::fleet::Fleet;
use crate::support::remote::ended;
use crate::support::site::Site;
use crate::support::{alike, column};

#[test]
fn only_the_commit_its_setup_and_its_dependencies_outputs_can_make_verify_pass() {
    let site = Site::with_remote();
    let lanes = site.land(
        "defaults: { land: merge }
lanes:
  build: { land: none, run: echo built > out.log, outputs: out.log }
  good: { needs: build, setup: echo $PWD > where.log, run: touch good.txt, verify: 'grep built out.log; grep -x $PWD where.log; test -e good.txt' }
  ignored: { setup: touch old.log, run: 'touch a.txt needed.log; mkdir -p x.log; cd x.log; touch 1 2 3 4', verify: test ! -e a.txt -o -e needed.log }
  stale: { setup: cp shared.txt copy.log, run: echo new > shared.txt, verify: grep start copy.log }",
    );
    ended(
        &lanes["ignored"],
        "failed",
        "lacks the ignored files that the work made: needed.log, x.log/",
    );
    ended(&lanes["stale"], "failed", "`verify`: exit code 1");
    assert_eq!(site.files_of("main"), "good.txt");
    let change = &lanes["good"]["change"];
    let expected = json!({ "state": "merged", "start": site.git("rev-parse main~"), "files": 1, "additions": 0, "deletions": 0, "held_for": [] });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(field, value)| assert_eq!(&change[field], value, "{field}"));
    assert_eq!(
        site.git(&format!("rev-parse {}^{{tree}}", change["verified"])),
        site.git("rev-parse main^{tree}")
    );
    assert_eq!(lanes["stale"]["change"]["verified"], json!(null));
    site.run("report b").says("1 file, +0 -0");
}

#[test]
fn kept_folders_and_the_times_of_unchanged_files_survive_from_check_to_check_and_nothing_else_does()
{
    let site = Site::with_remote();
    site.push(
        "main",
        "mkdir src; echo a > src/same; echo a > src/edited; echo target > .gitignore",
    );
    let verify = "
    test ! -e stray -a ! -e src/.git -a ! -e .git/hooks/pre-push; grep -x a src/edited
    mkdir -p target; echo $LANEWAY_LANE $(stat -c %y src/same | cksum) >> target/seen; cp target/seen $SITE/seen
    touch stray .git/hooks/pre-push; mkdir src/.git; rm src/edited";
    site.land(&format!("defaults:\n  land: merge\n  keep: [target]\n  run: touch $LANEWAY_LANE\n  verify: |{verify}\nlanes: {{ a: {{}}, b: {{ needs: a }} }}"));
    let seen = site.read("seen");
    let lines: Vec<_> = seen
        .lines()
        .map(|line| line.split_once(' ').unwrap())
        .collect();
    assert!(
        matches!(lines[..], [("a", first), ("b", second)] if first == second),
        "{seen}"
    );
    site.land(&alike(
        2,
        "land: merge, run: touch $LANEWAY_LANE, verify: 'test ! -e target; mkdir target'",
    ));
    assert_eq!(site.files_of("main"), "a b l0 l1 src/edited src/same");
}

#[test]
fn verify_has_pipefail_unless_the_lane_names_a_shell_and_says_so_of_sigpipe() {
    let site = Site::with_remote();
    let lanes = site.land(
        "defaults: { run: touch a, verify: false | cat }
lanes: { lands: { land: branch }, stays: {}, named: { shell: sh }, early: { verify: yes | head -1 } }",
    );
    ["lands", "stays"]
        .iter()
        .for_each(|lane| ended(&lanes[lane], "failed", "`verify`: exit code 1"));
    ended(&lanes["named"], "succeeded", "");
    ended(&lanes["early"], "failed", "SIGPIPE");
}

#[test]
fn the_edits_of_verify_join_the_change_once_and_pass_the_guards() {
    let site = Site::with_remote();
    site.push("main", "touch lock count key.txt dropped");
    let lanes = site.land(
        "defaults: { land: branch, run: touch a }
lanes:
  lock: { verify: 'echo ran >> $SITE/runs; echo new > lock; rm dropped; chmod +x count; touch junk' }
  always: { verify: echo more >> count }
  leaks: { verify: printf ghp_%036d 7 > key.txt }
  idle: { run: 'true', verify: echo new > lock }",
    );
    assert_eq!(
        (
            site.git("diff --name-status main laneway/b-1/lock | xargs"),
            site.read("runs")
        ),
        ("A a M lock".into(), "ran\nran\n".into())
    );
    ended(
        &lanes["always"],
        "succeeded",
        "changed count, and that did not land",
    );
    assert_eq!(
        (
            site.git("show laneway/b-1/always:count"),
            &lanes["lock"]["saved"]
        ),
        ("more".into(), &json!(null))
    );
    ended(&lanes["leaks"], "needs_human", "key.txt has a GitHub token");
    ended(&lanes["idle"], "needs_human", "it made no change");
}

#[test]
fn an_agent_is_told_its_verify_which_judges_not_needed_and_may_be_quiet_and_done_if_sees_the_start()
{
    let mut site = Site::with_remote();
    site.agent_in_a_repo(
        r#"case $LANEWAY_LANE:$PROMPT in
        quiet:* | relents:*"it reported"*) touch $LANEWAY_LANE.txt;;
        *) touch built; echo '{"outcome": "not_needed"}' > $LANEWAY_RESULT;;
        esac"#,
    );
    let lanes = site.land(
        "defaults: { agent: claude, isolate: none, prompt: Work. }
lanes:
  quiet: { idle_timeout: 2s, verify: sleep 3 }
  right: { verify: test -e shared.txt }
  wrong: { verify: test -e built }
  relents: { verify: test -e relents.txt }
  done: { done_if: grep start shared.txt }
  undone: { done_if: '! grep start shared.txt', run: touch undone.txt }",
    );
    let states = ["quiet", "right", "wrong", "relents", "done", "undone"]
        .map(|lane| lanes[lane]["state"].clone());
    assert_eq!(
        states,
        [
            "succeeded",
            "not_needed",
            "failed",
            "succeeded",
            "not_needed",
            "succeeded"
        ]
    );
    assert!(
        site.read("prompts-right").contains("clean checkout")
            && site
                .read("prompts-right")
                .contains("\ntest -e shared.txt\n")
    );
}

#[test]
fn a_red_base_is_verified_once_for_the_fleet_and_after_two_failures_the_rest_wait() {
    let mut site = Site::with_remote();
    site.push("main", "touch broken");
    site.agent_in_a_repo("touch $LANEWAY_LANE.txt");
    let mut fleet = Fleet::on(site, None, 1, "");
    ["x", "y"]
        .iter()
        .for_each(|name| fleet.add_worker(name, &format!("--slots 1 --state-dir {name}")));
    let verify = "verify: 'ls | grep -c txt >> $SITE/checked; test ! -e broken'";
    fleet.submit(
        "b",
        &format!(
            "repo: remote.git\nparallel: 1\n{}",
            alike(
                4,
                &format!("agent: claude, isolate: none, prompt: Work., land: merge, {verify}")
            )
        ),
    );
    fleet
        .run("wait b")
        .exits(3)
        .says("`main` itself fails its `verify`");
    assert_eq!(
        column(&fleet.json("status b")["lanes"], "state"),
        ["failed", "failed", "parked", "parked"]
    );
    assert_eq!(
        fleet
            .read("checked")
            .lines()
            .filter(|files| *files == "1")
            .count(),
        1
    );
    assert!(
        fleet
            .read("prompts-l1")
            .contains("`main` itself fails it too")
    );

    fleet.push("main", "rm broken");
    fleet.run("retry b l0").exits(0);
    fleet.run("wait b").exits(1);
    assert_eq!(fleet.files_of("main"), "l0.txt l2.txt l3.txt");
}

#[test]
fn a_retry_starts_from_the_present_base_with_the_work_and_what_a_person_pushed() {
    let mut site = Site::with_remote();
    site.agent_in_a_repo(
        "test -e $SITE/again || { echo mine > agent.txt; git add .; git commit -qm Mine; echo loose > loose.txt; } >&2",
    );
    let lanes = site.land(
        "defaults: { land: merge, verify: 'test -e $LANEWAY_LANE.fix -a -e later' }
lanes:
  agent: { agent: claude, isolate: none, prompt: Work. }
  command: { run: 'echo ran >> $SITE/ran; echo wrong > command.txt' }",
    );
    site.write("again", "");
    site.push("main", "touch later");
    site.push(
        lanes["agent"]["saved"]["branch"].as_str().unwrap(),
        "touch agent.fix",
    );
    site.push(
        lanes["command"]["saved"]["branch"].as_str().unwrap(),
        "touch command.fix; echo right > command.txt",
    );
    site.run("run b.yaml --resume").exits(0);
    assert_eq!(
        site.files_of("main"),
        "agent.fix agent.txt command.fix command.txt later loose.txt"
    );
    assert_eq!(
        [site.git("show main:command.txt"), site.read("ran")],
        ["right", "ran\n"]
    );
    let log = site.git("log -2 --format=%B main");
    assert!(
        log.contains("Mine")
            && log.contains("Co-authored-by: Person")
            && !log.contains("skip ci")
            && !log.contains("Unfinished"),
        "{log}"
    );
}

#[test]
fn edits_that_verify_stages_or_commits_join_too_and_so_do_those_that_the_change_makes_setup_make() {
    let site = Site::with_remote();
    site.push("main", "echo 1 | tee manifest lock stamp; touch stale.lock");
    let format = "run: echo bad > a, verify: 'echo fine > a";
    site.land(&format!(
        "defaults: {{ land: branch }}
lanes:
  stages: {{ {format}; git add a' }}
  commits: {{ {format}; git commit -qam Format || true' }}
  locks: {{ setup: 'cp manifest lock; echo 2 > stamp', run: echo 2 > manifest, verify: cmp manifest lock }}
  stale: {{ setup: 'cp manifest stale.lock; pwd > stamp', run: echo 2 > manifest, verify: 'true' }}
  overrules: {{ setup: cp manifest lock, run: echo mine > lock, verify: 'true' }}"
    ));
    let files = [
        "stages:a",
        "commits:a",
        "locks:lock",
        "locks:stamp",
        "stale:stale.lock",
        "stale:stamp",
        "overrules:lock",
    ];
    assert_eq!(
        files.map(|file| site.git(&format!("show laneway/b-1/{file}"))),
        ["fine", "fine", "2", "1", "2", "1", "mine"]
    );
}
