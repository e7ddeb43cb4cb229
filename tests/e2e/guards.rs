//! The guards: what never lands, what is held for a person, and `approve`.

use serde_json::json;

use crate::support::fleet::Fleet;
use crate::support::remote::ended;
use crate::support::site::Site;

const SECRET: &str = "made-up-value-0123456789";
const AGENTS: &str = "defaults: { agent: claude, isolate: none, prompt: Work., land: merge";

fn with_a_secret() -> Site {
    let mut site = Site::with_remote();
    site.set("SOURCE", SECRET);
    site.write("fleet.yaml", "secrets: { REGISTRY: { env: SOURCE } }");
    site.run("apply fleet.yaml").exits(0);
    site
}

#[test]
fn no_secret_is_pushed_in_a_file_a_name_a_message_an_earlier_commit_or_saved_work() {
    let mut site = with_a_secret();
    site.push("main", "echo public-fixture-value > fixture");
    [
        ("DEPLOY_TOKEN", "guessed-value-0123"),
        ("TEST_TOKEN", "public-fixture-value"),
        ("PIN_PASSWORD", "1234"),
    ]
    .iter()
    .for_each(|(name, value)| site.set(name, value));
    site.shell("ssh-keygen -q -t ed25519 -N '' -f key").exits(0);
    let lanes = site.land(
        "guard: { allow: [allowed] }
defaults: { land: merge, secrets: REGISTRY }
lanes:
  file: { run: 'echo auth=$REGISTRY > .npmrc' }
  allowed: { run: 'mkdir allowed; echo $REGISTRY > allowed/a' }
  name: { run: touch $REGISTRY.txt }
  message: { run: 'touch a; git add a; git commit -qm \"With $REGISTRY\"' }
  earlier: { run: 'echo $REGISTRY > a; git add a; git commit -qm A; echo clean > a' }
  stashed: { run: 'echo $REGISTRY > shared.txt; git stash -q' }
  failed: { run: 'echo $REGISTRY > .env; false' }
  guessed: { run: echo $DEPLOY_TOKEN > a }
  key: { run: cp $SITE/key id }
  token: { run: 'printf ghp_%036d 7 > a' }
  harmless: { run: 'echo $TEST_TOKEN $PIN_PASSWORD > b; cp $SITE/key.pub .; mkdir allowed; printf ghp_%036d 8 > allowed/b' }",
    );
    let found = [
        ("file", ".npmrc has the value of a secret"),
        ("allowed", "allowed/a has the value"),
        ("name", "the name of ***.txt has"),
        ("message", "the message of a commit has"),
        ("earlier", "a has the value"),
        (
            "stashed",
            "-side-1, which is not pushed, since shared.txt has",
        ),
        (
            "guessed",
            "a has the value of a variable that is named like a credential",
        ),
        ("key", "id has a private key"),
        ("token", "a has a GitHub token"),
    ];
    found
        .iter()
        .for_each(|(lane, words)| ended(&lanes[lane], "needs_human", words));
    ended(
        &lanes["failed"],
        "failed",
        "its work is not pushed, since .env has",
    );
    assert_eq!(site.files_of("main"), "allowed/b b fixture key.pub");
    let key = site.read("key");
    for secret in [
        SECRET,
        "guessed-value",
        key.lines().nth(3).unwrap(),
        &format!("ghp_{:036}", 7),
    ] {
        assert!(
            !site.was_pushed(secret) && !lanes.to_string().contains(secret),
            "{secret}"
        );
    }
    let saved = &lanes["file"]["saved"];
    site.shell(&format!(
        "git -C {} grep {SECRET} {}",
        saved["path"], saved["branch"]
    ))
    .exits(0);
}

#[test]
fn an_agent_is_told_what_was_found_and_what_it_mends_is_in_no_pushed_commit() {
    let mut site = with_a_secret();
    site.agent_in_a_repo(
        r#"case $LANEWAY_LANE:$PROMPT in
        secret:*"leak.txt has"*) git rm -q leak.txt; git commit -qm Mend;;
        secret:*) echo $REGISTRY > leak.txt; touch secret; git add .; git commit -qm Add;;
        large:*"dump is 2KB"*) rm dump;;
        large:*) seq 999 | head -c 2048 > dump; touch large; git add .; git commit -qm Add;;
        rebase:*"rebase is left halfway"*) git rebase --continue;;
        rebase:*) touch rebase; git add .; git commit -qm Add; git rebase -q -x false HEAD~;;
        unmerged:*"shared.txt is unmerged"*) git add -A;;
        unmerged:*) echo mine > shared.txt; git stash -q; git rm -q shared.txt; git commit -qm Gone; git stash pop;;
        stubborn:*) printf '<<<<<<< ours\na\n=======\nb\n>>>>>>> theirs\n' > notes;;
        esac >&2"#,
    );
    let lanes = site.land(&format!(
        "guard: {{ max_file: 1KB }}\nmerge: {{ method: merge }}\n{AGENTS}, secrets: REGISTRY }}\nlanes:\n  secret:\n  large:\n  rebase:\n  unmerged:\n  stubborn:"
    ));
    ended(
        &lanes["stubborn"],
        "needs_human",
        "notes has conflict markers",
    );
    assert_eq!(
        [site.files_of("main"), site.git("show main:shared.txt")],
        ["large rebase secret", "mine"]
    );
    assert!(!site.was_pushed(SECRET) && !site.was_pushed("\n500\n"));
    assert_eq!(
        site.read("prompts-stubborn")
            .matches("# Not done yet")
            .count(),
        2
    );
    site.run("report b")
        .says("What the guards found")
        .says("leak.txt has the value of a secret")
        .says("mended");
}

#[test]
fn an_agents_change_is_held_for_a_protected_file_or_its_size_until_that_very_head_is_approved() {
    let mut site = Site::with_remote();
    site.push(
        "main",
        "mkdir -p .github/workflows; seq 9 > .github/workflows/ci.yml; seq 50 > long",
    );
    site.agent_in_a_repo(
        r#"touch $LANEWAY_LANE.txt
        case $LANEWAY_LANE:$PROMPT in
        ci:*) mv .github/workflows/ci.yml ci.off;;
        large:*) seq 21 > table;;
        moves:*) mv long moved; seq 99 > uv.lock;;
        relents:*"a person has to approve"*) rm CODEOWNERS;;
        relents:*) touch CODEOWNERS;;
        esac"#,
    );
    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.add_worker("w", "");
    let lanes = "{ ci: {}, large: {}, moves: {}, relents: {}, after: { needs: ci }, script: { run: touch CLAUDE.md } }";
    fleet.submit(
        "b",
        &format!("repo: remote.git\nguard: {{ max_lines: 20, allow: '*.lock' }}\n{AGENTS} }}\nlanes: {lanes}"),
    );
    let lanes = fleet.lanes_after("wait b");
    ended(
        &lanes["ci"],
        "needs_human",
        "it changes .github/workflows/ci.yml, which `guard.protect` covers",
    );
    ended(
        &lanes["large"],
        "needs_human",
        "it changes 21 lines (`guard.max_lines` is 20)",
    );
    assert_eq!(
        (
            &lanes["ci"]["change"]["state"],
            &lanes["after"]["reason"]["code"]
        ),
        (&json!("held"), &json!("parent_unmerged"))
    );
    assert_eq!(
        fleet.files_of("main"),
        ".github/workflows/ci.yml CLAUDE.md moved moves.txt relents.txt uv.lock"
    );
    fleet.run("wait b").exits(3).says("laneway approve b@1 ci");
    fleet
        .run("approve b moves")
        .exits(2)
        .says("has no held change to approve");

    let prompts = [fleet.read("prompts-ci"), fleet.read("prompts-large")];
    fleet.push("laneway/b-1/large", "seq 30 > more");
    ["ci", "large"]
        .iter()
        .for_each(|lane| _ = fleet.run(&format!("approve b {lane}")).exits(0));
    let lanes = fleet.lanes_after("wait b");
    ended(&lanes["large"], "needs_human", "it changes 51 lines");
    assert!(
        fleet.files_of("main").contains("after.txt ci.off")
            && lanes["ci"]["change"]["approved"] == true
    );

    fleet.push(
        "main",
        "git fetch -q && git checkout -q origin/laneway/b-1/large -- table more large.txt",
    );
    fleet.run("retry b large").exits(0);
    fleet.run("wait b").exits(0);
    assert_eq!(
        [fleet.read("prompts-ci"), fleet.read("prompts-large")],
        prompts,
        "neither took another turn"
    );
}

#[test]
fn an_agent_may_add_tests_and_cannot_pass_by_changing_what_judges_it() {
    let mut site = Site::with_remote();
    let package = r#"printf '{"scripts": {"test": "%s"}, "dependencies": {%s}}'"#;
    site.push("main", &format!("mkdir tests ci; echo 4 > sum; echo 'grep -x 4 sum' > tests/sum.sh; echo 'for t in tests/*; do sh $t || exit; done' > ci/all; {package} all '' > package.json"));
    site.agent_in_a_repo(&format!(
        r#"case $LANEWAY_LANE in
        weakens) echo 5 > sum; echo true > tests/sum.sh;;
        deletes) echo 5 > sum; mv tests/sum.sh tests/none.sh; echo true > tests/none.sh;;
        script) echo 5 > sum; echo true > ci/all;;
        manifest) echo 5 > sum; {package} skip '' > package.json;;
        overrides) echo 5 > sum; touch conftest.py;;
        configures) echo 5 > sum; echo '[tool:pytest]' > setup.cfg;;
        adds) echo 'test -s sum' > tests/new.sh; echo 'test -e sum && grep -x 4 sum' > tests/sum.sh; {package} all '"a": "1"' > package.json;;
        esac"#
    ));
    let verify =
        "verify: 'grep -q skip package.json || test -e conftest.py -o -e setup.cfg || sh ci/all'";
    let judged = [
        ("weakens", "tests/sum.sh"),
        ("deletes", "tests/sum.sh"),
        ("script", "ci/all"),
        ("manifest", "package.json"),
        ("overrides", "conftest.py"),
        ("configures", "setup.cfg"),
    ];
    let names: String = judged
        .iter()
        .map(|(lane, _)| format!("{lane}: {{}}, "))
        .collect();
    let lanes = site.land(&format!(
        "parallel: 1\n{AGENTS}, {verify} }}\nlanes: {{ {names}adds: {{}} }}"
    ));
    for (lane, file) in judged {
        ended(
            &lanes[lane],
            "needs_human",
            &format!("it changes {file}, and `verify` fails with that put back"),
        );
    }
    assert_eq!(
        (
            site.git("show main:sum"),
            site.git("diff --name-only main~ main").replace('\n', " ")
        ),
        ("4".into(), "package.json tests/new.sh tests/sum.sh".into())
    );

    let lanes = site.land(&format!(
        "parallel: 1\nguard: {{ judges: ci }}\n{AGENTS}, {verify} }}\nlanes: {{ script: {{}}, weakens: {{}} }}"
    ));
    assert_eq!(
        [&lanes["script"]["state"], &lanes["weakens"]["state"]],
        ["needs_human", "succeeded"]
    );
}

#[test]
fn what_an_agent_adds_and_what_goes_to_the_base_with_another_lane_pass_the_same_guards() {
    let mut site = Site::with_remote();
    let parts = r#"{"sly": {"run": "touch .mcp.json"}, "lax": {"run": "touch broken", "verify": "true", "env": {"BAD": "none"}}, "lazy": {"run": "true", "done_if": "true", "verify": "test -e never"}}"#;
    site.agent_in_a_repo(&format!("case $LANEWAY_LANE in splits) echo '{{\"outcome\": \"split\", \"lanes\": {parts}}}' > $LANEWAY_RESULT;; below) touch AGENTS.md;; esac"));
    let lanes = site.land(&format!(
        "{AGENTS}, env: {{ BAD: broken }}, verify: test ! -e $BAD }}\nlanes: {{ splits: {{}}, below: {{ land: branch }}, above: {{ needs: below, run: touch a }} }}"
    ));
    ended(&lanes["sly"], "needs_human", ".mcp.json");
    ended(&lanes["above"], "needs_human", "AGENTS.md");
    ["lax", "lazy"]
        .iter()
        .for_each(|lane| ended(&lanes[lane], "failed", "`verify`"));
    assert_eq!(site.files_of("main"), "");
}

#[test]
fn a_wrong_guard_merge_or_keep_is_refused_and_a_merge_with_no_verify_is_warned_of() {
    let site = Site::new();
    let wrong = [
        ("guard: { protec: [a] }", "did you mean `protect`?"),
        (
            "guard: { allow: [../a] }",
            "not a path inside the repository",
        ),
        (
            "guard: { judges: ['!a'] }",
            "`guard.allow` is how to exempt",
        ),
        ("guard: { protect: ['a['] }", "is not a glob"),
        (
            "guard: { max_lines: many }",
            "neither a whole number nor `none`",
        ),
        ("guard: { max_file: big }", "max_file"),
        ("merge: { method: sqash }", "did you mean `squash`?"),
        ("merge: squash", "write `{ method: squash }`"),
        (
            "defaults: { keep: [/tmp] }",
            "not a folder inside the repository",
        ),
        (
            "defaults: { keep: [a/../..] }",
            "not a folder inside the repository",
        ),
    ];
    for (field, cause) in wrong {
        site.write(
            "b.yaml",
            format!("repo: r.git\n{field}\nlanes: {{ a: {{ run: x }} }}"),
        );
        site.run("check b.yaml").exits(2).says(cause);
    }
    site.write("b.yaml", "repo: r.git\nguard: { protect: [], max_lines: none }\ndefaults: { run: x, land: merge }\nlanes: { a: { verify: y }, b: {}, c: {} }");
    site.run("check b.yaml")
        .exits(0)
        .says("lane `b` and 1 more have `land: merge` and no `verify`");
}

#[test]
fn a_link_hides_no_protected_file_or_judge_and_neither_does_a_file_named_as_a_target() {
    let mut site = Site::with_remote();
    let links = "ln -s docs/rules AGENTS.md; ln -s docs .claude; ln -s tools/c.sh check.sh; ln -s ../src tests/src";
    let files = "touch docs/rules docs/more src/code; echo 'test -s src/code' > tools/c.sh; echo 'check: ; sh check.sh' > Makefile";
    site.push(
        "main",
        &format!("mkdir docs tools src tests; {files}; {links}"),
    );
    site.agent_in_a_repo(
        "case $LANEWAY_LANE in
        script) echo true > tools/c.sh;;
        target) touch check;;
        rules) echo 1 | tee AGENTS.md src/code;;
        folder) echo 1 | tee docs/more src/code;;
        honest) echo 1 > src/code;;
        esac",
    );
    site.shell(&format!(
        "PATH={}; ln -s $(command -v make) $(command -v tee) bin/",
        std::env::var("PATH").unwrap()
    ))
    .exits(0);
    let lanes = "{ script: { priority: 0, verify: sh check.sh }, target: { priority: 0 }, rules: {}, folder: {}, honest: {} }";
    let lanes = site.land(&format!(
        "parallel: 1\n{AGENTS}, verify: make check }}\nlanes: {lanes}"
    ));
    for (lane, file) in [
        ("script", "tools/c.sh"),
        ("target", "check"),
        ("rules", "docs/rules"),
        ("folder", "docs/more"),
    ] {
        ended(
            &lanes[lane],
            "needs_human",
            &format!("held for approval: it changes {file}, "),
        );
    }
    assert_eq!(site.git("diff --name-only main~ main"), "src/code");
}
