//! Stashes and side branches are saved whole, hold only the lane's own work, and come back.

use serde_json::Value;

use crate::support::fleet::Fleet;
use crate::support::remote::ended;
use crate::support::site::Site;

const AGENTS: &str = "defaults: { agent: claude, prompt: x, isolate: none";
/// Defines `side NAME`, which commits all files on a new branch and goes back.
const SIDE: &str =
    "side() { git checkout -qb $1; git add -A; git commit -qm $1; git checkout -q -; }";

fn site_with_agent(script: &str) -> Site {
    let mut site = Site::with_remote();
    site.agent_in_a_repo(&format!("{SIDE}\n{{\n{script}\n}} >&2"));
    site
}

fn side_branches(site: &Site, lane: &str) -> Vec<String> {
    let is_a_side = |name: &String| name.contains(&format!("/{lane}-")) && name.contains("-side-");
    site.branches().into_iter().filter(is_a_side).collect()
}

fn detail(lane: &Value) -> &str {
    lane["detail"].as_str().unwrap_or_default()
}

#[test]
fn what_only_setup_wrote_is_in_no_pushed_stash_side_branch_or_earlier_commit() {
    let site = site_with_agent(
        r#"echo mine > mine.txt
        case $LANEWAY_LANE:$PROMPT in
        all:*) echo scratch > .gitignore; echo private-ignored > scratch; git stash -qa;;
        untracked:*) git stash -qu;;
        staged:*) git add -Af; git stash -q;;
        branch:*) side try;;
        forced:*) git add -f .env; side try;;
        earlier:*) git add -Af; git commit -qm All; git rm -q .env; git commit -qm Less;;
        popped:*"Not done yet"*) rm mine.txt; git stash pop -q; touch second;;
        popped:*) git stash -qu;;
        esac
        touch done.txt"#,
    );
    site.script(
        "bin/prepare",
        "echo .env >> .git/info/exclude; for file in .env local.cfg shared.txt; do echo private-$file > $file; done",
    );
    // The hook makes the worker look at the files between the agent's two turns.
    site.script("hooks/pre-commit", "true");
    site.configure_git(&["core.hooksPath $SITE/hooks"]);

    let lanes = site.land(&format!(
        "{AGENTS}, setup: prepare }}
lanes: {{ all: {{}}, untracked: {{}}, staged: {{}}, branch: {{}}, forced: {{}}, earlier: {{}}, popped: {{ verify: test -e second }} }}"
    ));

    assert!(!site.was_pushed("private-"));
    for lane in ["all", "untracked", "staged", "branch", "forced"] {
        ended(&lanes[lane], "succeeded", "is saved on the remote");
        assert_eq!(
            site.files_of(&side_branches(&site, lane)[0]),
            "mine.txt",
            "{lane}"
        );
    }
    assert_eq!(site.files_of("laneway/b-1/earlier"), "done.txt mine.txt");
    assert_eq!(
        site.files_of("laneway/b-1/popped"),
        "done.txt mine.txt second"
    );
}

#[test]
fn every_stash_and_side_branch_is_pushed_named_and_checked_out_beside_the_main_work() {
    let site = site_with_agent(
        "touch a; side a; touch b; side b
        echo older > shared.txt; git stash -q; echo newer > untracked; git stash -qu; touch main
        echo '{\"outcome\": \"needs_human\"}' > $LANEWAY_RESULT",
    );

    let lanes = site.land(&format!("{AGENTS} }}\nlanes: {{ l: {{}} }}"));

    let sides = side_branches(&site, "l");
    assert_eq!(sides.len(), 4, "{lanes:#}");
    assert!(
        sides.iter().all(|side| detail(&lanes["l"]).contains(side)),
        "{lanes:#}"
    );
    site.run("report b").says(&sides[3]);
    site.run("checkout b l")
        .exits(0)
        .says(&sides[0])
        .says(&sides[3]);
    let stashes = site
        .shell("cd l; test -e main && git stash list --format=%H")
        .exits(0)
        .stdout;
    assert_eq!(stashes.lines().count(), 2);
    site.shell("cd l; git stash pop -q && git stash pop -q")
        .exits(0);
    assert_eq!(
        [site.read("l/shared.txt"), site.read("l/untracked")],
        ["older\n", "newer\n"]
    );
    site.shell(&format!(
        "cd l; git cat-file -e {}:a && git cat-file -e {}:b",
        sides[0], sides[1]
    ))
    .exits(0);
}

#[test]
fn a_checkout_shows_the_files_of_a_stash_that_is_the_only_unlanded_work() {
    let site = site_with_agent("echo stashed > new.txt; git stash -qu; touch landed");
    site.land(&format!("{AGENTS} }}\nlanes: {{ l: {{}} }}"));

    site.run("checkout b l").exits(0);

    assert_eq!(site.read("l/new.txt"), "stashed\n");
    site.shell("git -C l stash show").exits(0).says("new.txt");
}

#[test]
fn a_side_branch_with_a_secret_stays_off_the_remote_and_can_be_checked_out_with_the_rest() {
    let script = "echo $DEPLOY_TOKEN > leak; side secret; touch clean; side clean; touch main
        [ $LANEWAY_LANE = lands ] || echo '{\"outcome\": \"needs_human\"}' > $LANEWAY_RESULT";
    let mut site = site_with_agent(script);
    site.set("DEPLOY_TOKEN", "made-up-deploy-token");
    let batch = format!("{AGENTS} }}\nlanes: {{ lands: {{}}, asks: {{}} }}");

    let lanes = site.land(&batch);

    ended(
        &lanes["lands"],
        "succeeded",
        "which is not pushed, since leak has",
    );
    assert!(
        !detail(&lanes["lands"]).contains("its work is not pushed"),
        "{lanes:#}"
    );
    let has_all =
        "test -e main && git log --branches --format=%s | grep -x 'secret\\|clean' | sort";
    site.run("checkout b asks local").exits(0);
    site.shell(&format!("cd local; {has_all}"))
        .says("clean\nsecret");

    site.set("LANEWAY_STATE_DIR", &site.path("fleet").to_string_lossy());
    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.add_worker("w", "--state-dir disk");
    fleet.submit("c", &format!("repo: remote.git\n{batch}"));
    fleet.run("wait c").exits(1);
    fleet.workers[0].kill();
    fleet.shell("rm -rf disk").exits(0);

    fleet.run("checkout c asks stored").exits(0);
    fleet
        .shell(&format!("cd stored; {has_all}"))
        .says("clean\nsecret");
    assert!(!fleet.was_pushed("made-up-deploy-token"));
}

#[test]
fn an_agent_that_asks_a_question_goes_on_with_its_stashes_and_branches_on_any_worker() {
    let mut site = Site::with_remote();
    site.agent_in_a_repo("");
    let script = r#"case $LANEWAY_ATTEMPT in
        1) touch tried; side try; echo older > shared.txt; git stash -q; touch newer; git stash -qu;;
        3) git stash pop -q; git stash pop -q; git checkout try -- tried;;
        esac >&2
        [ $LANEWAY_ATTEMPT = 3 ] || echo '{"outcome": "needs_human"}' > $LANEWAY_RESULT; replay ok"#;
    site.fake_agent("claude", &format!("{SIDE}\n{script}"));
    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.add_worker("first", "--state-dir first");
    fleet.submit(
        "b",
        "repo: remote.git\nlanes: { l: { agent: claude, prompt: x, setup: touch prepared } }",
    );
    fleet.run("wait b").exits(1);
    fleet.run("retry b l --message again").exits(0);
    fleet.run("wait b").exits(1);
    fleet.workers[0].kill();
    fleet.add_worker("second", "--state-dir second");

    fleet.run("retry b l --message yes").exits(0);
    fleet.run("wait b").exits(0);

    assert_eq!(fleet.files_of("laneway/b-1/l"), "newer tried");
    assert_eq!(fleet.git("show laneway/b-1/l:shared.txt"), "older");
}

#[test]
fn a_carried_stash_does_not_bring_back_a_commit_that_a_force_push_removed() {
    let site = site_with_agent(
        r#"touch main
        [ $LANEWAY_ATTEMPT = 2 ] || { git stash -qu; echo '{"outcome": "needs_human"}' > $LANEWAY_RESULT; }"#,
    );
    site.push("main", "touch removed");
    site.land(&format!("{AGENTS} }}\nlanes: {{ l: {{}} }}"));
    site.git(&format!("branch -D {}", side_branches(&site, "l")[0]));
    site.git("update-ref refs/heads/main main~");
    site.run("retry b l --message yes").exits(0);

    let lanes = site.lanes_after("run b.yaml --resume");

    ended(
        &lanes["l"],
        "succeeded",
        "not pushed, since it has commits that are no longer on `main`",
    );
    assert_eq!(side_branches(&site, "l"), [""; 0]);
}
