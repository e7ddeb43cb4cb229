//! Applying a change to its base: the methods, a base that is rewritten, and what goes along with a
//! change.

use serde_json::json;

use crate::support::fleet::Fleet;
use crate::support::remote::ended;
use crate::support::site::Site;
use crate::support::until;

const PUSH: &str = "git -C $SITE/checkout push -qf origin main";
const COMMITS: &str = "for n in 1 2; do echo $n > a.txt; git add .; git commit -qm Step$n; done";

/// The person commits this in `checkout`, and does not push it yet.
fn prepare(site: &Site, script: &str) {
    let commit =
        "git add -A && git -c user.name=Person -c user.email=p@example.com commit -qm Person";
    site.shell(&format!("cd checkout && {script} && {commit}"))
        .exits(0);
}

#[test]
fn each_method_lands_on_a_moved_base_with_no_catch_up_merge_and_the_branch_is_deleted() {
    let catch_up = "git pull -q --no-rebase --no-edit origin main";
    let cases = [
        ("squash", "true", "a:1 Person:1"),
        ("merge", "true", "a:2 Step2:1 Step1:1 Person:1"),
        ("rebase", "true", "Step2:1 Step1:1 Person:1"),
        ("merge", catch_up, "a:2 a:1 Person:1"),
        ("rebase", catch_up, "a:1 Person:1"),
    ];
    for (method, then, history) in cases {
        let site = Site::with_remote();
        let start = site.git("rev-parse main");
        prepare(&site, "touch person.txt");
        let lanes = site.land(&format!("merge: {{ method: {method} }}\nlanes: {{ a: {{ land: merge, verify: test -e a.txt, run: '{COMMITS}; {PUSH}; {then}' }} }}"));
        let log = site.git(&format!("log --topo-order --format='%s %p' {start}..main"));
        let log: Vec<_> = log
            .lines()
            .map(|line| {
                format!(
                    "{}:{}",
                    line.split(' ').next().unwrap(),
                    line.split(' ').count() - 1
                )
            })
            .collect();
        assert_eq!(
            (log.join(" "), site.files_of("main"), site.branches()),
            (
                history.into(),
                "a.txt person.txt".into(),
                vec!["main".into()]
            ),
            "{method}"
        );
        assert_eq!(lanes["a"]["change"]["files"], 1);
    }
}

#[test]
fn work_that_merges_another_branch_lands_by_merge_and_a_forbidden_method_gives_way() {
    let site = Site::with_remote();
    site.push("release", "touch release.txt");
    let merge = "git merge -q --no-ff --no-edit origin/release";
    site.hook("update", "test $1 != refs/heads/main || test -z \"$(git rev-list --merges $2..$3)\" || { echo This branch must not contain merge commits.; exit 1; }");
    let lanes = site.land(&format!("merge: {{ method: merge }}\ndefaults: {{ land: merge }}\nlanes: {{ plain: {{ run: touch a.txt }}, joins: {{ run: {merge} }} }}"));
    ended(
        &lanes["joins"],
        "needs_human",
        "merges another branch, which takes a merge commit",
    );
    assert_eq!(site.git("log -1 --format=%s main"), "plain");
    site.hook("update", "");
    site.land(&format!(
        "lanes: {{ joins: {{ land: merge, run: {merge} }} }}"
    ));
    site.git("merge-base --is-ancestor release main");
}

#[test]
fn a_commit_that_a_force_push_has_removed_comes_back_on_no_branch() {
    let works = [
        ("merge", "merge", "true"),
        (
            "merge",
            "rebase",
            "git pull -q --no-rebase --no-edit origin main",
        ),
        ("branch", "squash", "true"),
        ("merge", "squash", "false"),
    ];
    for (land, method, then) in works {
        let site = Site::with_remote();
        site.push("main", "echo leaked > leaked.txt");
        let removed = site.git("rev-parse main");
        prepare(&site, "git reset -q --hard HEAD~ && touch other.txt");
        let lanes = site.land(&format!(
            "merge: {{ method: {method} }}\nlanes: {{ a: {{ land: {land}, run: '{COMMITS}; {PUSH}; {then}' }} }}"
        ));
        assert_eq!(
            [
                site.git(&format!("branch --contains {removed}")),
                site.git("log --all --format=%s -- leaked.txt")
            ],
            ["", ""]
        );
        let saved = lanes["a"]["saved"]["branch"].as_str();
        assert_eq!(
            site.files_of(saved.unwrap_or(if land == "merge" {
                "main"
            } else {
                "laneway/b-1/a"
            })),
            "a.txt other.txt"
        );
    }
}

#[test]
fn a_base_that_is_wound_back_during_the_last_check_stays_wound_back() {
    let site = Site::with_remote();
    site.push("main", "touch leaked.txt");
    site.hook(
        "post-receive",
        "grep -q laneway/ && test ! -e $SITE/once && touch $SITE/once && git update-ref refs/heads/main main~ || true",
    );
    site.land("lanes: { a: { land: merge, run: touch a.txt } }");
    assert_eq!(site.files_of("main"), "a.txt");

    site.push("main", "touch leaked.txt");
    prepare(&site, "touch person.txt");
    let rewind = "test ! -e person.txt -o ! -e leaked.txt || git -C $SITE/remote.git update-ref refs/heads/main main~2";
    site.land(&format!(
        "lanes: {{ b: {{ land: merge, run: 'touch b.txt; {PUSH}', verify: '{rewind}' }} }}"
    ));
    assert_eq!(site.files_of("main"), "a.txt b.txt");
}

#[test]
fn a_dependency_on_a_branch_goes_with_the_first_lane_that_merges_and_never_again() {
    let site = Site::with_remote();
    site.write(
        "b.yaml",
        "repo: remote.git
defaults: { land: merge }
lanes:
  below: { land: branch, run: 'echo 1 > one.txt; touch shim.txt' }
  first: { needs: below, run: 'until test -e $SITE/began; do sleep 0.05; done; echo 2 > one.txt' }
  second:
    needs: below
    run: touch $SITE/began; until git -C $SITE/remote.git cat-file -e main:one.txt; do sleep 0.05; done; rm shim.txt",
    );
    site.run("run b.yaml --slots 2 --active 2").exits(0);
    assert_eq!(
        [
            site.files_of("main"),
            site.git("show main:one.txt"),
            site.git("rev-list --count main")
        ],
        ["one.txt", "2", "3"]
    );
    assert_eq!(site.branches(), ["laneway/b-1/below", "main"]);
}

#[test]
fn a_branch_that_someone_has_pushed_to_since_is_not_deleted() {
    let site = Site::with_remote();
    let push = "git update-ref refs/heads/laneway/b-1/a $(git -c user.name=P -c user.email=p@b commit-tree -m More -p laneway/b-1/a main^{tree})";
    site.hook(
        "post-receive",
        &format!("grep -q refs/heads/main || exit 0; {push}"),
    );
    site.land("lanes: { a: { land: merge, run: touch a.txt } }");
    assert_eq!(
        (
            site.files_of("main"),
            site.git("log -1 --format=%s laneway/b-1/a")
        ),
        ("a.txt".into(), "More".into())
    );
}

#[test]
fn a_lane_that_is_cancelled_while_its_merge_goes_through_is_merged() {
    // The first hook holds up the merge itself, and the second only the answer, for longer than the
    // lane waits for it.
    for (hook, until_file) in [("pre-receive", "gate"), ("post-receive", "never")] {
        let mut fleet = Fleet::on(Site::with_remote(), None, 1, "");
        fleet.hook(hook, &format!("grep -q refs/heads/main || exit 0; touch $SITE/merging; until test -e $SITE/{until_file}; do sleep 0.05; done"));
        fleet.add_worker("w", "");
        fleet.submit(
            "b",
            "repo: remote.git\nlanes: { a: { land: merge, run: touch a.txt } }",
        );
        until("it merges", || fleet.path("merging").exists());
        fleet.run("cancel b a").exits(0);
        fleet.open_gate();
        let lane = fleet.lanes_after("wait b")["a"].take();
        assert_eq!(
            [&lane["state"], &lane["merged"], &lane["change"]["state"]],
            [&json!("succeeded"), &json!(true), &json!("merged")]
        );
    }
}

#[test]
fn a_merge_is_not_repeated_after_a_restore() {
    let mut fleet = Fleet::on(Site::with_remote(), None, 1, "");
    fleet.submit(
        "b",
        "repo: remote.git\nlanes: { a: { land: merge, run: echo once >> a.txt } }",
    );
    fleet.run("backup fleet.backup").exits(0);
    fleet.add_worker("w", "");
    fleet.run("wait b").exits(0);
    fleet.push("main", "touch later.txt");
    fleet.coordinators[0].kill();
    fleet
        .shell("LANEWAY_COORDINATOR= $LANEWAY restore fleet.backup --state-dir restored")
        .exits(0);
    fleet.start_coordinator(0, "--state-dir restored");
    let lane = fleet.lanes_after("wait b")["a"].take();
    assert_eq!(
        (&lane["commit"], &lane["change"]["additions"]),
        (&json!(fleet.git("rev-parse main~")), &json!(1))
    );
    assert_eq!(fleet.git("show main:a.txt"), "once");
}

#[test]
fn a_removed_commit_comes_back_neither_by_a_dependency_nor_by_a_merged_branch_nor_by_the_works_own_rebase()
 {
    let stacked = format!(
        "p: {{ land: branch, run: touch p }}, c: {{ needs: p, run: 'touch c; {PUSH}' }}, e: {{ needs: [p, c], run: touch e }}"
    );
    let joins = format!("a: {{ run: 'git merge -q --no-ff --no-edit origin/side; {PUSH}' }}");
    for (method, lanes, files, merges) in [
        ("merge", &stacked, "c e other.txt p", "2"),
        ("rebase", &stacked, "c e other.txt p", "0"),
        ("squash", &joins, "other.txt side.txt", "0"),
    ] {
        let site = Site::with_remote();
        let start = site.git("rev-parse main");
        site.push("main", "echo leaked > leaked.txt");
        let removed = site.git("rev-parse main");
        prepare(&site, "touch side.txt");
        site.shell("git -C checkout push -q origin HEAD:refs/heads/side")
            .exits(0);
        prepare(&site, "git reset -q --hard HEAD~2 && touch other.txt");
        site.land(&format!(
            "merge: {{ method: {method} }}\ndefaults: {{ land: merge }}\nlanes: {{ {lanes} }}"
        ));
        assert_eq!(site.files_of("main"), files, "{method}");
        assert!(!site.git("rev-list main").contains(&removed), "{method}");
        assert_eq!(
            site.git(&format!("rev-list --count --merges {start}..main")),
            merges,
            "{method}"
        );
    }

    // The base has the commit only while the lane works.
    let site = Site::with_remote();
    prepare(&site, "echo leaked > leaked.txt");
    let (sync, remove) = (
        "git fetch -q; git rebase -q origin/main",
        "git -C $SITE/checkout reset -q --hard HEAD~",
    );
    let other = "touch $SITE/checkout/other.txt; git -C $SITE/checkout add .; git -C $SITE/checkout -c user.name=P -c user.email=p@example.com commit -qm Other";
    let run =
        format!("{COMMITS}; {PUSH}; {sync}; {remove}; {other}; {PUSH}; {sync}; test -e leaked.txt");
    site.land(&format!("lanes: {{ a: {{ land: merge, run: '{run}' }} }}"));
    assert_eq!(site.files_of("main"), "a.txt other.txt");
}
