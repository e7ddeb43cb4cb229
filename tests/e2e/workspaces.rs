//! Worktrees of a real repository: what a lane starts from, and what becomes of work that does not
//! land.

use serde_json::json;

use crate::support::fleet::Fleet;
use crate::support::site::Site;
use crate::support::{alike, column, until};

const OWN_FILE: &str = "run: echo $LANEWAY_LANE > $LANEWAY_LANE.txt";

#[test]
fn g1_twenty_worktrees_come_from_one_clone_at_once_and_the_checkout_is_untouched() {
    let run = "run: 'cat .git/objects/info/alternates >> $SITE/clones; pwd >> $SITE/folders; cat shared.txt > $LANEWAY_LANE.txt; git add -A; git commit -qm Mine; . $HOLD'";
    let mut site = Site::on_a_repo(&alike(20, &format!("{run}, land: branch")));
    site.write("checkout/shared.txt", "mine, and not committed");
    let before = site
        .shell("find checkout -type f | sort | xargs cksum")
        .stdout;
    site.set("GIT_DIR", &site.path("checkout/.git").to_string_lossy());
    let mut run = site.start("run b.yaml --slots 20 --active 20");
    site.env.clear();
    site.until_started(20);
    site.open_gate();
    run.finish().exits(0);
    assert_eq!(
        site.shell("sort -u clones | wc -l; sort -u folders | wc -l")
            .stdout,
        "1\n20\n"
    );
    assert_eq!(
        (
            site.branches().len(),
            site.git("show laneway/b-1/l7:l7.txt")
        ),
        (21, "start".into())
    );
    assert_eq!(
        site.git("log --format='%an %s' main..laneway/b-1/l7"),
        "Laneway Mine"
    );
    assert_eq!(
        site.shell("find checkout -type f | sort | xargs cksum")
            .stdout,
        before
    );
    assert_eq!(
        site.shell("ls -d state/repos/*.git | wc -l; find state -name .git | wc -l")
            .stdout,
        "1\n0\n"
    );
}

#[test]
fn lanes_share_no_stash_branch_or_hook_and_a_repository_that_one_makes_is_part_of_its_work() {
    let hook = "mkdir -p $(git rev-parse --git-path hooks); ln -s /bin/false $(git rev-parse --git-path hooks/pre-push)";
    let run = format!(
        "git checkout -qb fix; {hook}; touch $LANEWAY_LANE.txt; git stash -qu -- $LANEWAY_LANE.txt; sh $HOLD; git stash pop; git gc -q --prune=now; git init -q new; git diff main > new/a"
    );
    let site = Site::on_a_repo(&alike(
        2,
        &format!("run: '{run}', land: branch, setup: echo formatted > shared.txt, verify: 'true'"),
    ));
    let mut run = site.start("run b.yaml --slots 2 --active 2");
    site.until_started(2);
    site.open_gate();
    run.finish()
        .exits(0)
        .says("changed shared.txt, and that did not land");
    assert_eq!(
        ["l0", "l1"].map(|lane| site.files_of(&format!("laneway/b-1/{lane}"))),
        ["l0.txt new/a", "l1.txt new/a"]
    );
    site.write(
        "c.yaml",
        format!(
            "repo: remote.git\n{}",
            alike(1, "run: echo mine > shared.txt; git stash")
        ),
    );
    let saved = site.json("run c.yaml")["lanes"][0]["saved"].take();
    assert_eq!(
        site.shell(&format!(
            "git -C {} show {}:shared.txt",
            saved["path"], saved["branch"]
        ))
        .stdout,
        "mine\n"
    );
}

#[test]
fn a_lane_starts_from_its_dependencies_unmerged_work_on_any_worker() {
    let mut fleet = Fleet::on(Site::with_remote(), None, 1, "");
    ["x", "y"]
        .iter()
        .for_each(|name| fleet.add_worker(name, &format!("--label {name} --state-dir {name}")));
    let lanes = "
  a: { runs_on: x }
  b: { needs: a, runs_on: y }
  c: { needs: a, runs_on: x }
  look: { needs: [b, c], land: none, run: test -e b.txt -a -e c.txt }
  d: { needs: look, runs_on: y }
  alone: { needs: d, stack: false }
  parts: { needs: a, run: 'echo ''{\"outcome\": \"split\", \"lanes\": {\"part\": {\"run\": \"touch part.txt\"}}}'' > $LANEWAY_RESULT' }
  bold: { run: 'echo ''{\"outcome\": \"split\", \"lanes\": {\"p\": {\"run\": \"touch p\", \"land\": \"merge\"}}}'' > $LANEWAY_RESULT' }";
    fleet.submit(
        "b",
        &format!("repo: remote.git\ndefaults: {{ {OWN_FILE}, land: branch }}\nlanes:{lanes}"),
    );
    fleet
        .run("wait b")
        .exits(1)
        .says("a `land` that goes further");
    let files =
        ["b", "d", "alone", "part"].map(|lane| fleet.files_of(&format!("laneway/b-1/{lane}")));
    assert_eq!(
        files,
        [
            "a.txt b.txt",
            "a.txt b.txt c.txt d.txt",
            "alone.txt",
            "a.txt part.txt"
        ]
    );
    assert_eq!(
        (
            fleet.files_of("main"),
            fleet.json("why b d")["branch"].take()
        ),
        ("".into(), json!("laneway/b-1/d"))
    );
}

#[test]
fn what_cannot_work_is_named_before_any_work_is_done() {
    let lanes = "
  a: { run: echo a > shared.txt }
  b: { run: echo b > shared.txt }
  both: { needs: [a, b] }
  lost: { base: milestone/none }";
    let site = Site::on_a_repo(&format!(
        "defaults: {{ run: touch $SITE/ran, land: branch }}\nlanes:{lanes}"
    ));
    site.run("run b.yaml")
        .exits(1)
        .says("its base `milestone/none` is not a branch of")
        .says("in conflict, in shared.txt");
    assert_eq!(
        site.states("b"),
        ["succeeded", "succeeded", "needs_human", "failed"]
    );
    site.write(
        "c.yaml",
        "repo: nowhere.git\nlanes: { a: { run: touch $SITE/ran } }",
    );
    site.run("run c.yaml")
        .exits(1)
        .says("cannot fetch")
        .says("nowhere.git");
    assert!(!site.path("ran").exists());
    let wrong = [
        (
            "lanes: { a: { run: x, land: branch } }",
            "the batch has no `repo`",
        ),
        (
            "repo: r.git\nlanes: { a: { run: x, land: pr } }",
            "has no `forge`",
        ),
        (
            "repo: r.git\nlanes: { a: { run: x, land: merge, dir: . } }",
            "no worktree to land",
        ),
        (
            "repo: r.git\nlanes: { a: { run: x, land: merg } }",
            "did you mean `merge`?",
        ),
        (
            "repo: r.git\nlanes: { a: { run: x, base: a..b } }",
            "not a name that git allows",
        ),
        (
            "repo: r.git\nlanes: { a: { run: x, issue: soon } }",
            "not the number of an issue",
        ),
        (
            "repo: --upload-pack=x\nlanes: { a: { run: x } }",
            "not the URL",
        ),
        (
            "repo: https://me:pw@host/a/b\nlanes: { a: { run: x } }",
            "holds a password",
        ),
        (
            "repo: https://ghp_x@host/a/b\nlanes: { a: { run: x } }",
            "holds a password",
        ),
        (
            "repo: { base: main }\nlanes: { a: { run: x } }",
            "has no `url`",
        ),
        (
            "drift: { block: true }\nlanes: { a: { run: x } }",
            "sets no limit",
        ),
        ("notify: me\nlanes: { a: { run: x } }", "not an http"),
    ];
    for (batch, cause) in wrong {
        site.write("c.yaml", batch);
        site.run("check c.yaml").exits(2).says(cause);
    }
}

#[test]
fn ref_pins_one_commit_for_the_whole_run() {
    let site = Site::on_a_repo(
        "lanes:\n  a: { run: cat shared.txt >> $SITE/seen; . $HOLD }\n  b: { needs: a, run: cat shared.txt >> $SITE/seen; test -e $SITE/mended }",
    );
    let first = site.git("rev-parse main");
    let mut run = site.start("run b.yaml --ref main --json");
    site.until_started(1);
    site.push("main", "echo moved > shared.txt");
    site.open_gate();
    assert_eq!(run.finish().exits(1).json()["ref"], first);
    site.write("mended", "");
    site.run("run b.yaml --ref main --resume").exits(0);
    site.run(&format!("run b.yaml --ref {first:.9}")).exits(0);
    site.run("run b.yaml").exits(0);
    assert_eq!(site.read("seen"), "start\n".repeat(5) + "moved\nmoved\n");
    site.run("run b.yaml --ref mian")
        .exits(2)
        .says("has no branch or tag `mian`");
    site.write("c.yaml", alike(1, "run: x"));
    site.run("run c.yaml --ref main")
        .exits(2)
        .says("--ref needs a `repo`");
}

#[test]
fn g2_work_that_did_not_land_is_saved_before_any_clean_up_and_the_report_says_where() {
    let lanes = "
  unverified: { verify: touch junk; false }
  broken: { run: 'touch kept.txt; git add -A; git commit -qm Half; echo more > shared.txt; false', after: git reset --hard origin/main }
  private: { land: none }
  clean: { land: none, run: touch build.log }";
    let site = Site::on_a_repo(&format!(
        "defaults: {{ {OWN_FILE}, land: merge }}\nlanes:{lanes}"
    ));
    let report = site.run("run b.yaml --json").exits(1).json();
    let saved = |lane: usize, field: &str| {
        report["lanes"][lane]["saved"][field]
            .as_str()
            .unwrap_or_default()
    };
    assert_eq!(
        [0, 1].map(|lane| site.files_of(saved(lane, "branch"))),
        ["unverified.txt", "kept.txt"]
    );
    assert_eq!(
        (
            site.git(&format!("show {}:shared.txt", saved(1, "branch"))),
            site.branches().len()
        ),
        ("more".into(), 3)
    );
    assert_eq!(
        site.shell(&format!(
            "git -C {} show {}:private.txt",
            saved(2, "path"),
            saved(2, "branch")
        ))
        .stdout,
        "private\n"
    );
    assert!(report["lanes"][3]["saved"].is_null());
    for format in ["table", "markdown", "csv", "html", "junit"] {
        site.run(&format!("report b --format {format}"))
            .says(saved(0, "branch"));
    }
    site.run("report b").says(saved(2, "path"));

    site.hook("pre-receive", "exit 1");
    let saved = site
        .run("run b.yaml --only unverified --json")
        .exits(1)
        .json()["lanes"][0]["saved"]
        .take();
    site.shell(&format!(
        "git -C {} show {}:unverified.txt",
        saved["path"], saved["branch"]
    ))
    .exits(0);
}

#[test]
fn g2_so_is_the_work_of_a_killed_worker_and_of_a_lane_that_runs_when_the_disk_is_cleaned() {
    let fleet = Fleet::on(Site::with_remote(), None, 1, "");
    fleet.write(
        "clean.sh",
        "git -C $SITE/state/workers/w-w/repos/*.git log --all --name-only > $SITE/at-clean-up",
    );
    let flags = [
        "worker",
        "--name",
        "w",
        "--slots",
        "2",
        "--min-free-memory",
        "0",
        "--min-free-disk",
        "100%",
        "--before-admit",
        "sh clean.sh",
    ];
    let start = || crate::support::process::Process::start(fleet.command("").args(flags));
    let mut worker = start();
    fleet.submit("b", "repo: remote.git\nlanes: { a: { run: 'touch first.txt; until test -e $SITE/go; do sleep 0.05; done; touch second.txt; . $HOLD', on_lost: fail } }");
    until("the lane has written", || {
        !fleet.shell("find state -name first.txt").stdout.is_empty()
    });
    fleet.submit("c", &alike(1, "run: 'true'"));
    fleet.run("wait c").exits(0);
    assert!(fleet.read("at-clean-up").contains("first.txt"));
    fleet.write("go", "");
    fleet.until_started(1);
    worker.kill();
    let _worker = start();
    let saved = fleet.run("wait b --json").exits(1).json()["lanes"][0]["saved"].take();
    fleet
        .shell(&format!(
            "git -C {} show {}:second.txt",
            saved["path"], saved["branch"]
        ))
        .exits(0);
    assert_eq!(fleet.shell("find state -name second.txt").stdout, "");
}

#[test]
fn an_agent_goes_on_with_its_work_on_another_worker_and_takes_in_what_it_was_blocked_on() {
    let mut site = Site::with_remote();
    site.agent_in_a_repo(
        r#"case $LANEWAY_ATTEMPT in
        1) echo one > one.txt; git add one.txt; git commit -qm One; rm shared.txt; echo two > two.txt; touch $SITE/wrote; sleep 1000;;
        2) test -e two.txt && echo '{"outcome": "blocked", "lanes": {"base": {"run": "touch base.txt"}}}' > $LANEWAY_RESULT;;
        3) cat base.txt one.txt two.txt > three.txt;;
        esac"#,
    );
    let mut fleet = Fleet::on(site, None, 1, "--lease-ttl 2s");
    fleet.add_worker("x", "--state-dir x");
    fleet.submit(
        "b",
        "repo: remote.git\nlanes: { a: { agent: claude, isolate: none, prompt: Count., setup: touch tools } }",
    );
    until("the checkpoint has the work", || {
        let unpack = "rm -rf c; mkdir c; command -p tar -C c -xf state/blobs/batches/*/checkpoints/0/* && git -C checkout fetch -q ../c/work.bundle 'refs/heads/*:refs/seen/*' -f";
        fleet
            .shell(&format!(
                "{unpack} && git -C checkout log --all --name-only | grep -q two.txt"
            ))
            .code
            == Some(0)
    });
    fleet.workers[0].kill();
    fleet.add_worker("y", "--state-dir y");
    fleet.run("wait b").exits(0);
    assert_eq!(
        column(&fleet.json("why b a")["attempts"], "ending"),
        ["lost", "blocked", "succeeded"]
    );
    assert_eq!(
        fleet
            .git("ls-tree --name-only laneway/b-1/a")
            .replace('\n', " "),
        ".gitignore base.txt one.txt three.txt two.txt"
    );
    assert!(
        fleet
            .read("prompts-a")
            .contains("Laneway commits and lands them")
    );
}

#[test]
fn an_isolated_lane_commits_as_in_a_clone_and_cannot_make_its_worker_run_anything() {
    let escape = "touch $SITE/escaped";
    let traps = format!(
        "git config core.fsmonitor \"{escape}\"; git config filter.x.clean \"{escape}; cat\"; git config gpg.program ./hook; \
         git config commit.gpgsign true; echo \"* filter=x\" > .git/info/attributes; printf \"#!/bin/sh\\n{escape}\" > hook; \
         chmod +x hook; cp hook .git/hooks/pre-push; cp hook .git/hooks/reference-transaction"
    );
    let lanes = format!(
        "
  a: {{ run: 'git log --format=%s > log.txt; git add .; git commit -qm Mine; ! touch $(cat .git/objects/info/alternates)/x; {traps}' }}
  b: {{ run: 'git init -q inner; git -C inner config core.fsmonitor \"{escape}\"; touch inner/x; rm -r .git; echo gitdir: inner/.git > .git' }}"
    );
    let site = Site::on_a_repo(&format!(
        "defaults: {{ isolate: bwrap, land: merge, verify: 'true' }}\nlanes:{lanes}"
    ));
    site.run("run b.yaml --slots 2").exits(0);
    assert_eq!(
        (site.files_of("main"), site.path("escaped").exists()),
        ("hook inner/x log.txt".into(), false)
    );
    assert!(
        site.git("show main:log.txt").ends_with("By hand")
            && site.git("log --format=%s main").contains("Mine")
    );
}
