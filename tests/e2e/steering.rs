//! `diff`, `tell` and `checkout`.

use crate::support::fleet::Fleet;
use crate::support::site::Site;
use crate::support::until;

fn fleet(site: Site) -> Fleet {
    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.add_worker("w", "--slots 3");
    fleet
}

#[test]
fn the_diff_is_live_has_no_secret_applies_with_git_and_outlasts_the_merge() {
    let mut site = Site::with_remote();
    site.set("THE_SECRET", "made-up-secret-value");
    let fleet = fleet(site);
    fleet.apply("secrets: { SECRET: { env: THE_SECRET } }");
    fleet.submit("b", r#"
repo: remote.git
defaults: { verify: 'true', land: merge }
lanes:
  a: { setup: touch made-by-setup, run: 'echo first > ÄNDERUNG; . $HOLD; echo second >> shared.txt' }
  leaks: { secrets: [SECRET], run: 'echo "key=$SECRET" > config' }
  large: { run: 'seq 400000 > numbers; false' }
  idle: { run: 'false' }
  later: { run: 'true', needs: idle }"#);

    until("its file shows", || {
        fleet
            .run("diff b a")
            .stdout
            .contains("+++ b/ÄNDERUNG\n@@ -0,0 +1 @@\n+first\n")
    });
    assert_eq!(fleet.json("diff b a")["running"], true);
    fleet.open_gate();
    fleet.run("wait b").exits(1);
    let whole = fleet.run("diff b a").exits(0);
    assert!(!whole.stdout.contains("made-by-setup") && whole.stderr.is_empty());
    fleet.shell("cd checkout && $LANEWAY diff b a | git apply && git fetch -q && git add -A && git diff --cached --exit-code origin/main").exits(0);

    fleet.run("diff b leaks").says("+key=***");
    let large = fleet.run("diff b large").says("only the first 1MB").stdout;
    assert!(large.len() <= 1 << 20 && large.contains("\n+100000\n") && large.ends_with('\n'));
    assert_eq!(
        fleet.run("diff b idle").says("has changed nothing").stdout,
        ""
    );
    fleet.run("diff b later").exits(2).says("has no diff");
}

#[test]
fn an_agent_that_is_told_during_its_check_gets_another_turn_before_anything_is_merged() {
    let fleet = fleet(crate::inbox::site());
    fleet.submit("b", "repo: remote.git\ndefaults: { agent: claude, isolate: none, prompt: DO touch first, verify: . $HOLD }\nlanes: { a: { land: merge }, b: { land: none } }");
    fleet.until_started(1);
    until("both agents have worked", || {
        ["a", "b"]
            .iter()
            .all(|lane| !fleet.read(&format!("turns-{lane}")).is_empty())
    });

    for lane in ["a", "b"] {
        fleet
            .shell(&format!(
                "echo 'DO ls > second; cp second $SITE/had-{lane}' | $LANEWAY tell b {lane} -"
            ))
            .exits(0);
    }
    fleet
        .run("why b a")
        .says("it was told, and has yet to act on: DO ls");
    fleet.open_gate();
    fleet.run("wait b").exits(0);

    assert_eq!(
        (fleet.files_of("main"), fleet.git("rev-list --count main")),
        ("first second".into(), "2".into())
    );
    assert!(fleet.read("had-b").contains("first"));
    assert_eq!(
        ["a", "b"].map(|lane| fleet
            .read(&format!("prompts-{lane}"))
            .matches("DO ls")
            .count()),
        [1, 1]
    );
    fleet.run("tell b a more").exits(2).says("never run again");
}

#[test]
fn what_a_person_pushes_from_a_checkout_is_taken_up_by_retry() {
    let fleet = fleet(crate::inbox::site());
    fleet.submit(
        "b",
        "repo: remote.git
defaults: { land: merge, verify: 'true' }
lanes:
  fails: { run: touch work, verify: '! test -e work || test -e mended' }
  held: { agent: claude, isolate: none, prompt: 'DO mkdir -p .github/workflows; touch .github/workflows/ci.yml other' }
  idle: { run: 'false' }",
    );
    fleet.run("wait b").exits(1);
    fleet
        .run("checkout b idle")
        .exits(2)
        .says("has no saved work");

    for (lane, edit) in [("fails", "touch mended"), ("held", "git rm -rq .github")] {
        fleet
            .run(&format!("checkout b {lane}"))
            .exits(0)
            .says(&format!("`git push`, and `laneway retry b@1 {lane}`"));
        let commit =
            "git add -A && git -c user.name=P -c user.email=p@example.com commit -qm 'By hand'";
        fleet
            .shell(&format!("cd {lane} && {edit} && {commit} && git push -q"))
            .exits(0);
        fleet.run(&format!("retry b {lane}")).exits(0);
    }
    fleet.run("wait b").exits(1);
    assert_eq!(fleet.files_of("main"), "mended other work");

    fleet.run("checkout b fails merged").exits(0);
    assert!(fleet.path("merged/mended").exists());
}

#[test]
fn a_fix_by_hand_lands_as_it_was_pushed_whichever_saved_work_it_was_made_on() {
    let fleet = fleet(crate::inbox::site());
    fleet.submit(
        "b",
        "repo: remote.git
defaults: { land: merge, verify: '! grep -rq wrong --include=*.out .' }
lanes:
  older: { run: 'echo wrong > older.out' }
  crashes: { run: 'echo wrong > crashes.out; false' }
  amended: { run: 'echo wrong > amended.out' }
  large: { run: 'echo wrong > large.out; head -c 11000000 /dev/zero > large.bin' }
  agent: { agent: claude, isolate: none, prompt: 'DO echo wrong > agent.out' }
  stays: { land: none, run: 'test -e stays.out || echo wrong > stays.out' }",
    );
    fleet.run("wait b").exits(1);

    let lanes = ["older", "crashes", "amended", "large", "agent", "stays"];
    for lane in lanes {
        fleet.run(&format!("checkout b {lane}")).exits(0);
    }
    for later in ["second", "third"] {
        fleet.run("retry b older").exits(0);
        fleet
            .shell(&format!("$LANEWAY tell b agent 'DO touch {later}'"))
            .exits(0);
        fleet.run("wait b").exits(1);
    }

    for lane in lanes {
        let amend = if ["amended", "large"].contains(&lane) {
            "--amend"
        } else {
            ""
        };
        let edit = format!("rm -f large.bin; echo right > {lane}.out; git add -A");
        let commit =
            format!("git -c user.name=P -c user.email=p@example.com commit {amend} -qm 'By hand'");
        fleet
            .shell(&format!("cd {lane}; {edit} && {commit} && git push -qf"))
            .exits(0);
        fleet.run(&format!("retry b {lane}")).exits(0);
    }
    fleet.run("wait b").exits(0);

    let outs = fleet
        .shell("git clone -q remote.git fresh; cat fresh/*.out")
        .stdout;
    assert_eq!(outs, "right\n".repeat(5));
    assert_eq!(
        fleet.files_of("main"),
        "agent.out amended.out crashes.out large.out older.out second third"
    );
}

#[test]
fn an_answer_to_an_earlier_run_is_what_run_goes_on_with() {
    let site = Site::new();
    site.write(
        "b.yaml",
        "lanes: { a: { run: 'echo $LANEWAY_BATCH >> $SITE/ran; test -e $SITE/up' } }",
    );
    site.run("run b.yaml").exits(1);
    site.run("run b.yaml").exits(1);

    site.write("up", "");
    site.run("retry b@1 a").exits(0);
    site.run("run b.yaml").exits(0).says("continuing b@1");
    assert_eq!(site.read("ran"), "b@1\nb@2\nb@1\n");
}

#[test]
fn to_cancel_an_approved_change_withdraws_the_approval() {
    let site = crate::inbox::site();
    site.write("b.yaml", "repo: remote.git
lanes:
  a: { agent: claude, isolate: none, land: merge, verify: 'true', prompt: 'DO mkdir -p .github/workflows; touch .github/workflows/ci.yml' }");
    site.run("run b.yaml").exits(1);
    site.run("approve b a").exits(0);
    site.run("cancel b a").exits(0);

    site.run("run b.yaml --resume")
        .exits(1)
        .says("held for approval");
    assert_eq!(site.files_of("main"), "");
}
