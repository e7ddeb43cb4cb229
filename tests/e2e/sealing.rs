//! Sealing: a change holds what the work did and nothing else, and a lane's repository is like a
//! plain clone.

use crate::support::remote::ended;
use crate::support::site::Site;

const USER: [&str; 2] = ["user.name Dev", "user.email dev@example.test"];

fn one(site: &Site, fields: &str) -> serde_json::Value {
    site.land(&format!(
        "lanes:\n  a:\n    {}",
        fields.replace('\n', "\n    ")
    ))["a"]
        .take()
}

#[test]
fn what_only_setup_wrote_is_in_no_commit_whatever_the_work_does_to_it() {
    let site = Site::with_remote();
    site.push("main", "echo old > lock; echo old > both; touch gone");
    let lane = one(
        &site,
        "land: branch
setup: echo by-setup | tee tool lock a.log; ln -s /tmp link; rm gone; chmod +x both; echo first > grown
run: |
  chmod 700 tool; touch lock; cp tool copy; mv copy tool; git add -A; git add -f a.log; git commit -qm Junk
  echo new > both; echo second >> grown; git commit -qam Mine",
    );
    ended(&lane, "succeeded", "");
    assert_eq!(
        site.git("diff --summary --stat=40 main laneway/b-1/a | cut -d'|' -f1 | xargs"),
        "both grown 2 files changed, 3 insertions(+), 1 deletion(-) create mode 100644 grown"
    );
    assert_eq!(
        (
            site.git("log --format=%s main..laneway/b-1/a"),
            site.was_pushed("by-setup")
        ),
        ("Mine".into(), false)
    );
}

#[test]
fn a_setup_that_pulls_a_later_base_does_not_make_the_change_undo_that() {
    let site = Site::with_remote();
    site.shell("cd checkout && touch later.txt && git add . && git -c user.name=P -c user.email=p@b commit -qm Later")
        .exits(0);
    let lane = one(
        &site,
        "land: merge\nsetup: git -C $SITE/checkout push -q origin main; git pull -q origin main\nrun: touch a.txt",
    );
    assert_eq!(
        (site.files_of("main"), &lane["change"]["files"]),
        ("a.txt later.txt".into(), &1.into())
    );
}

#[test]
fn a_file_that_only_gits_conversion_makes_differ_is_no_change_and_one_that_was_converted_is() {
    let site = Site::with_remote();
    site.push(
        "main",
        r"printf 'one\r\ntwo\n' | tee touched.bat converted.bat",
    );
    site.shell("cd checkout && echo '*.bat text eol=crlf' > .gitattributes && git add .gitattributes && git -c user.name=P -c user.email=p@b commit -qm Text && git push -q origin main").exits(0);
    ended(
        &one(
            &site,
            "land: merge\nrun: touch *.bat; git add -A; git commit -qm Nothing",
        ),
        "needs_human",
        "it made no change",
    );
    one(
        &site,
        "land: merge\nrun: touch *.bat; printf 'one\\ntwo\\n' > converted.bat",
    );
    assert_eq!(site.git("diff --name-only main~ main"), "converted.bat");
}

#[test]
fn identity_modes_and_filters_are_those_of_a_plain_clone_whatever_its_hash() {
    let site = Site::new();
    site.shell("git init -q --bare -b main --object-format=sha256 remote.git && git init -q -b main --object-format=sha256 checkout && git -C checkout remote add origin $SITE/remote.git").exits(0);
    site.push("main", "echo '*.enc filter=hide' > .gitattributes");
    site.write("work.inc", "[user]\nname = Dev\nemail = dev@work.test\n");
    site.configure_git(&[
        "core.fileMode false",
        "includeIf.hasconfig:remote.*.url:$SITE/**.path $SITE/work.inc",
    ]);
    let lane = one(
        &site,
        "land: merge
setup: git config filter.hide.clean 'tr a-z n-za-m'; git config filter.hide.smudge 'tr a-z n-za-m'
run: test -d .git; test \"$(git config --local --name-only --get-regexp ^extensions)\" = extensions.objectformat; touch run.sh; chmod +x run.sh; echo plain > a.enc
verify: test -x run.sh",
    );
    ended(&lane, "succeeded", "");
    assert_eq!(
        [
            site.git("log -1 --format=%ae,%ce main"),
            site.git("show main:a.enc")
        ],
        ["dev@work.test,dev@work.test", "cynva"]
    );
}

#[test]
fn the_works_signed_commit_stays_and_laneway_signs_its_own_and_those_of_an_isolated_lane() {
    let site = Site::with_remote();
    site.shell("ssh-keygen -q -t ed25519 -N '' -f key && echo \"dev@example.test $(cat key.pub)\" > signers").exits(0);
    site.configure_git(&USER);
    site.configure_git(&[
        "gpg.format ssh",
        "user.signingkey $SITE/key",
        "commit.gpgsign true",
        "gpg.ssh.allowedSignersFile $SITE/signers",
    ]);
    let commit = "touch $LANEWAY_LANE; git add .; git commit -qm Mine";
    site.land(&format!(
        "lanes:
  own: {{ land: branch, run: '{commit}; git rev-parse HEAD > $SITE/made' }}
  inside: {{ land: branch, isolate: bwrap, run: '{commit}; git commit -qm Empty --allow-empty' }}
  merged: {{ land: merge, run: touch merged }}"
    ));
    let log = |range: &str| {
        site.git(&format!(
            "log --format='%G? %ae %s' {range} | sed 's/dev@example.test //' | xargs"
        ))
    };
    assert_eq!(
        [
            log("main..laneway/b-1/own"),
            log("main..laneway/b-1/inside"),
            log("-1 main")
        ],
        ["G own G Mine", "G Empty G Mine", "G merged"]
    );
    assert_eq!(
        site.git("rev-parse laneway/b-1/own~"),
        site.read("made").trim()
    );

    site.configure_git(&["user.signingkey $SITE/missing"]);
    let lane = one(&site, "land: merge\nrun: touch more");
    ended(&lane, "needs_human", "set to sign commits, and cannot");
    assert!(lane["saved"]["path"].is_string());
}

#[test]
fn the_users_hooks_run_within_the_lanes_isolation_and_what_they_refuse_is_not_pushed_at_all() {
    let site = Site::with_remote();
    site.script("hooks/pre-commit", "touch $SITE/ran-$LANEWAY_LANE; ! git diff --cached | grep '^+.*NOT-TO-COMMIT' || exit 1\ntest ! -e messy || { echo tidy > messy; git add messy; touch cache; }");
    site.script("hooks/pre-push", "read _ commit branch _; test $commit = $(git rev-parse HEAD) -o $branch = refs/heads/main || exit 2\n! grep -r NOT-TO-PUSH *.txt && ! test -e no-main -a $branch = refs/heads/main");
    site.configure_git(&["core.hooksPath $SITE/hooks"]);
    let lanes = site.land(
        "defaults: { land: merge }
lanes:
  formatted: { run: echo mess > messy }
  commit: { run: 'git config core.hooksPath /dev/null; echo NOT-TO-COMMIT > a.txt' }
  push: { run: echo NOT-TO-PUSH > b.txt }
  inside: { isolate: bwrap, run: 'echo NOT-TO-COMMIT > c.txt; git add .; git commit -nqm Past' }
  main: { run: touch no-main }",
    );
    ended(
        &lanes["commit"],
        "needs_human",
        "the local `pre-commit` hook refused it: +NOT-TO-COMMIT",
    );
    ended(&lanes["inside"], "needs_human", "`pre-commit` hook refused");
    ["push", "main"].iter().for_each(|lane| {
        ended(
            &lanes[lane],
            "needs_human",
            "the local `pre-push` hook refused it",
        )
    });
    assert_eq!(
        [site.files_of("main"), site.git("show main:messy")],
        ["messy", "tidy"]
    );
    assert!(
        !site.was_pushed("NOT-TO-")
            && site.path("ran-commit").exists()
            && !site.path("ran-inside").exists()
    );
}

#[test]
fn the_work_cannot_take_away_a_hook_that_the_users_template_gives_every_clone() {
    let site = Site::with_remote();
    site.script("template/hooks/pre-commit", "test ! -e refused");
    site.configure_git(&["init.templateDir $SITE/template"]);
    ended(
        &one(&site, "land: branch\nrun: touch refused; rm -r .git/hooks"),
        "needs_human",
        "`pre-commit` hook refused",
    );
}

#[test]
fn content_in_lfs_reaches_the_remote_from_every_commit_and_a_pointer_to_nothing_does_not_land() {
    let site = Site::with_remote();
    site.shell("git lfs install --skip-repo && cd checkout && git lfs install --local && git lfs track '*.bin'")
        .exits(0);
    site.push("main", "echo first > old.bin");
    let pointer = format!(
        "printf 'version https://git-lfs.github.com/spec/v1\\noid sha256:{}\\nsize 3\\n' > lost.bin",
        "1".repeat(64)
    );
    let lanes = site.land(&format!(
        "merge: {{ method: merge }}
defaults: {{ land: merge }}
lanes:
  a: {{ isolate: bwrap, verify: grep third new.bin, run: 'grep first old.bin; echo second > new.bin; git add .; git commit -qm Add; echo third > new.bin' }}
  lost:
    run: {pointer}"
    ));
    ended(
        &lanes["lost"],
        "needs_human",
        "lost.bin points at content in Git LFS that is nowhere",
    );
    let clone = "git clone -q file://$SITE/remote.git fresh && cd fresh && cat new.bin && git checkout -q HEAD^2~ && cat new.bin";
    assert_eq!(site.shell(clone).exits(0).stdout, "third\nsecond\n");
}

#[test]
fn a_submodule_keeps_the_bases_pointer_and_work_in_one_is_saved_and_does_not_land() {
    let site = Site::with_remote();
    site.configure_git(&[&USER[..], &["protocol.file.allow always"]].concat());
    let lib = "git init -q --bare -b main lib.git && git clone -q lib.git lib && cd lib && git checkout -q -B main && echo 1 > v && git add v && git commit -qm 1 && git push -q origin main";
    site.shell(lib).exits(0);
    site.push("main", "git submodule -q add ../lib.git lib");
    site.shell("cd lib && echo 2 > v && git commit -qam 2 && git push -q origin main && cd ../checkout && git -C lib pull -q && git commit -qam Bump").exits(0);
    let lanes = site.land(
        "defaults: { land: merge, setup: 'git submodule -q update --init; touch lib/built' }
lanes:
  stale: { run: 'git -C $SITE/checkout push -q origin main; git pull -q --rebase origin main; touch a.txt; git add -A; git commit -qm Mine' }
  edits: { needs: stale, run: echo edited > lib/v }
  commit: { needs: stale, run: 'echo committed > lib/v; git -C lib commit -qam Mend' }
  absent: { needs: stale, setup: 'true', run: echo written > lib/new; touch b.txt }
  back: { needs: stale, land: branch, run: git -C lib checkout -q HEAD~ }",
    );
    ended(&lanes["back"], "succeeded", "");
    ended(
        &lanes["edits"],
        "needs_human",
        "the submodule lib has edits",
    );
    ended(
        &lanes["absent"],
        "needs_human",
        "the submodule lib has edits",
    );
    ended(
        &lanes["commit"],
        "needs_human",
        "the submodule lib is at a commit that its remote lacks",
    );
    for (lane, text) in [
        ("edits", "edited"),
        ("commit", "committed"),
        ("absent", "written"),
    ] {
        let path = &lanes[lane]["saved"]["path"];
        site.shell(&format!(
            "git -C {path} grep {text} $(git -C {path} branch --list '*/{lane}-*-submodule-1')"
        ))
        .exits(0);
    }
    let pointers = ["main", "laneway/b-1/back"]
        .map(|branch| site.git(&format!("rev-parse {branch}:lib")) + "\n")
        .concat();
    assert_eq!(
        (pointers, site.files_of("main")),
        (
            site.shell("git -C lib rev-parse main main~").stdout,
            ".gitmodules a.txt lib".into()
        )
    );
}

#[test]
fn a_nested_repository_lands_as_files_and_work_with_no_repository_left_still_lands() {
    let site = Site::with_remote();
    let nest = "git init -q web; git init -q web/in; touch web/in/b; echo page > web/a; git -C web add a; git -C web -c user.name=A -c user.email=a@b commit -qm In";
    site.land(&format!(
        "defaults: {{ land: branch }}
lanes:
  nested: {{ run: '{nest}; git add -A; git commit -qm Site' }}
  bare: {{ run: 'rm -rf .git; touch a.txt' }}
  pushes: {{ run: 'touch a.txt; git add .; git commit -qm Mine; git push -qu origin HEAD; git fetch -q --depth=1 origin; touch b.txt' }}"
    ));
    let files =
        ["nested", "bare", "pushes"].map(|lane| site.files_of(&format!("laneway/b-1/{lane}")));
    assert_eq!(files, ["web/a web/in/b", "a.txt", "a.txt b.txt"]);
    assert!(!site.git("log --raw laneway/b-1/nested").contains("160000"));
}

#[test]
fn titles_and_an_agents_commits_are_text_and_trailers_stay_trailers() {
    let mut site = Site::with_remote();
    site.agent_in_a_repo(
        "touch $LANEWAY_LANE; git add .; git commit -qsm \"$MESSAGE\" --trailer 'Reviewed-by: R <r@example.test>'",
    );
    site.land(
        "defaults: { agent: claude, isolate: none, prompt: Work. }
lanes:
  kept: { env: { MESSAGE: Add it } }
  orders: { env: { MESSAGE: 'Fixes #9 [no ci]' } }
  titled: { env: { MESSAGE: Add it }, title: 'Explain [skip ci], closes #4', issue: 5, land: merge }",
    );
    let message = |branch: &str| {
        site.git(&format!(
            "log -1 --format='%s|%(trailers:keyonly,separator=%x2C)' {branch}"
        ))
    };
    let trailers = "Signed-off-by,Reviewed-by,Laneway-Attempt";
    assert_eq!(
        ["laneway/b-1/kept", "laneway/b-1/orders", "main"].map(message),
        ["Add it", "Work.", "Explain (skip ci), closes (see #4)"]
            .map(|subject| format!("{subject}|{trailers}"))
    );
    assert!(
        site.was_pushed("Fixes (see #9) (no ci)")
            && !site.was_pushed("[no ci]")
            && site.git("log -1 main").contains("Closes #5")
    );
}

#[test]
fn an_edit_lands_whatever_its_files_size_and_times_and_whatever_git_was_told_to_assume() {
    let site = Site::with_remote();
    site.push(
        "main",
        "mkdir far; echo 1 | tee same assumed skipped gone far/away",
    );
    let run = "touch -r same $LANEWAY_CHECKPOINT/time; echo 2 > same; touch -r $LANEWAY_CHECKPOINT/time same; \
        git update-index --assume-unchanged assumed gone; git update-index --skip-worktree skipped far/away; \
        echo 2 | tee assumed skipped; rm -r gone far";
    site.land(&format!("lanes: {{ a: {{ land: merge, run: '{run}' }} }}"));
    assert_eq!(
        site.git("diff --name-status main~ main | xargs"),
        "M assumed D gone M same M skipped"
    );
}
