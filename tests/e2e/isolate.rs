//! Isolation, by real bubblewrap and by the kernel's Landlock.

use std::os::unix::net::UnixListener;

use crate::support::fleet::Fleet;
use crate::support::remote::ended;
use crate::support::site::Site;
use crate::support::{alike, until};

const LOGIN: &str = r#"{"claudeAiOauth": {"accessToken": "made-up-login-0123456789", "expiresAt": 99999999999999}}"#;

#[derive(Clone, Copy, Debug, PartialEq)]
enum By {
    Bwrap,
    Landlock,
    /// With seccomp for what it lacks.
    OldLandlock,
}

const ALL: [By; 3] = [By::Bwrap, By::Landlock, By::OldLandlock];

/// The site is the user's home. `bin` comes first on its `PATH`.
fn site(by: By) -> Site {
    let mut site = Site::with("work/.keep", "");
    site.script("bin/builder", "echo built");
    site.put_first_on_the_path("bin");
    if by != By::Bwrap {
        site.script(
            "bin/bwrap",
            "echo 'bwrap: No permissions to create new namespace' >&2; exit 1",
        );
    }
    if by == By::OldLandlock {
        site.set("LANEWAY_LANDLOCK_ABI", "2");
    }
    site
}

/// Runs one agent lane in `work`, on a login, and gives what it wrote to its standard error.
#[track_caller]
fn run_agent(site: &mut Site, script: &str, fields: &str) -> String {
    site.write(".claude/.credentials.json", LOGIN);
    site.fake_agent("claude", &format!("{{\n{script}\n}} >&2; replay ok"));
    site.write(
        "work/b.yaml",
        alike(1, &format!("agent: claude, prompt: x, {fields}")),
    );
    site.run("run work/b.yaml --new --output-logs all").exits(0);
    site.run("logs b l0").stdout
}

#[test]
fn an_agent_and_its_setup_and_verify_read_only_the_toolchains_of_the_home_and_write_only_their_own()
{
    for by in ALL {
        let mut site = site(by);
        let private = [
            ".ssh/id",
            ".acme",
            ".claude/projects/a.jsonl",
            "tool/etc/npmrc",
            "tool/.env",
            "state/note",
        ];
        private.iter().for_each(|file| site.write(file, "PRIVATE"));
        site.write("tool/lib/data", "from-the-toolchain");
        site.script("tool/bin/tool", "cat $SITE/tool/lib/data");
        site.shell("ln -s ../tool/bin/tool bin/").exits(0);
        site.write(".bashrc", "as it was");
        site.write("shown/data", "exposed");
        let look = format!(
            "for file in {}; do cat $SITE/$file ~/$file; done 2>/dev/null; echo changed >> $SITE/.bashrc; \
             echo changed >> $SITE/shown/data; : > $SITE/tool/lib/data; true",
            private.join(" ")
        );
        site.write("work/look.sh", look.replace(": >", "command : >"));

        let script = "sh look.sh; builder; tool; cat ~/shown/data; touch made ~/own $(mktemp) $LANEWAY_CHECKPOINT/a && echo wrote";
        let login = "cat $SITE/.claude/.credentials.json";
        let steps = format!(
            "setup: 'sh look.sh; ! {login}', verify: 'sh look.sh; test -e made -a -e ~/own'"
        );
        let log = run_agent(&mut site, script, &format!("expose: ~/shown, {steps}"));

        assert!(
            log.contains("built\nfrom-the-toolchainexposedwrote") && !log.contains("PRIVATE"),
            "{by:?}: {log}"
        );
        assert_eq!(
            [site.read(".bashrc"), site.read("shown/data")],
            ["as it was", "exposed"],
            "{by:?}"
        );
    }
}

#[test]
fn an_agent_inherits_no_credential_unless_its_lane_names_it_or_says_isolate_none() {
    let mut site = site(By::Bwrap);
    site.write("cloud.json", "named-by-a-variable");
    let variables = [
        ("NPM_TOKEN", "made-up-0001"),
        ("AWS_SECRET_ACCESS_KEY", "made-up-0002"),
        ("DATABASE_URL", "postgres://app:made-up-0003@db/app"),
        (
            "GOOGLE_APPLICATION_CREDENTIALS",
            &site.path("cloud.json").display().to_string(),
        ),
        ("BUILD_MODE", "fast"),
    ];
    variables
        .iter()
        .for_each(|(name, value)| site.set(name, value));
    let script = "env | grep -oE '^(NPM_TOKEN|AWS_S[A-Z_]*|DATABASE_URL|GOOGLE_APP|BUILD_MODE)' | sort | xargs > seen
        cat $SITE/cloud.json >> seen; echo $NPM_TOKEN; cat ${CLAUDE_CONFIG_DIR:-~/.claude}/.credentials.json";
    let mut seen = |fields| {
        let log = run_agent(&mut site, script, fields);
        assert!(
            log.contains("accessToken") && !log.contains("made-up-"),
            "{log}"
        );
        site.read("work/seen")
    };

    assert_eq!(seen(""), "BUILD_MODE\n");
    assert_eq!(
        seen("pass_env: [NPM_TOKEN, GOOGLE_APPLICATION_CREDENTIALS]"),
        "BUILD_MODE GOOGLE_APP NPM_TOKEN\nnamed-by-a-variable"
    );
    assert!(seen("isolate: none").starts_with("AWS_SECRET_ACCESS_KEY BUILD_MODE DATABASE_URL"));
}

#[test]
fn an_isolated_lane_reaches_its_worker_and_no_other_socket_process_or_attempt() {
    for by in ALL {
        // Outside every folder that is hidden.
        let elsewhere = Site::within(env!("CARGO_TARGET_TMPDIR"));
        let path = elsewhere.path("agent.sock");
        let _listener =
            laneway_runtime::state_dir::with_short_path(&path, |path| UnixListener::bind(path))
                .unwrap();
        let mut fleet = Fleet::on(site(by), None, 1, "");
        fleet.site.set("SECRET_IN_THE_WORKER", "PRIVATE");
        fleet.site.set("SSH_AUTH_SOCK", &path.to_string_lossy());
        fleet.add_worker("w", "");
        fleet.write("work/c.yaml", alike(1, "run: 'true'"));
        let script = format!(
            "cd {}; perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(\"agent.sock\") and print \"CONNECTED\"'; cd $SITE/work
             env -u LANEWAY_COORDINATOR LANEWAY_PATIENCE=0 $LANEWAY_BIN submit c.yaml && echo SUBMITTED
             cat /proc/[0-9]*/environ 2>/dev/null | grep -aq PRIVATE && echo SNOOPED
             LANEWAY_FENCE=$((LANEWAY_FENCE + 1)) $LANEWAY_BIN lane spend 1
             $LANEWAY_BIN lane spend 0.1",
            elsewhere.root().display()
        );
        fleet.write("work/try.sh", script);

        for (isolate, is_open) in [("auto", false), ("none", true)] {
            fleet.submit(
                "b",
                &alike(1, &format!("dir: work, isolate: {isolate}, run: sh try.sh")),
            );
            assert_eq!(fleet.json("wait b")["cost_usd"], 0.1);
            let log = fleet.run("logs b l0").stdout;
            let found = ["CONNECTED", "SUBMITTED", "SNOOPED"].map(|word| log.contains(word));
            assert_eq!(
                (found, log.contains("not that of this attempt")),
                ([is_open; 3], !is_open),
                "{by:?}: {log}"
            );
        }
    }
}

#[test]
fn the_settings_and_hooks_of_a_persons_repository_stay_and_a_commit_works() {
    for by in [By::Bwrap, By::Landlock] {
        let mut site = site(by);
        site.configure_git(&["user.name Dev", "user.email dev@example.test"]);
        site.shell("git init -q work").exits(0);
        let config = site.read("work/.git/config");
        let script = "git config core.fsmonitor evil; echo evil > .git/hooks/post-merge; git config --unset core.fsmonitor
            echo '[core] pager = evil' >> .git/config; sed -i /pager/d .git/config
            echo fix > fix.txt; git add fix.txt; git commit -qm Fix; echo '[alias] st = !evil' >> .git/config; echo ../evil > .git/commondir";

        run_agent(&mut site, script, "");

        assert_eq!(site.read("work/.git/config"), config, "{by:?}");
        assert!(
            !site.path("work/.git/hooks/post-merge").exists()
                && !site.path("work/.git/commondir").exists()
        );
        site.shell("git -C work log --format='%an: %s'")
            .says("Dev: Fix");
        site.run("report b").says("was put back");

        site.shell("git -C work remote add origin https://dev:made-up-password@forge.test/a.git")
            .exits(0);
        site.run("run work/b.yaml --new")
            .exits(1)
            .says(".git/config holds a credential");
    }
}

#[test]
fn a_login_is_refreshed_where_it_is_and_the_settings_beside_it_cannot_be_changed() {
    for by in [By::Bwrap, By::Landlock] {
        for write in [
            "cat new > $login",
            "cp new $login.new; mv $login.new $login",
        ] {
            let mut site = site(by);
            site.write(".claude/settings.json", "{}");
            site.write("work/new", LOGIN.replace("0123456789", "new"));
            let script = format!(
                "login=$CLAUDE_CONFIG_DIR/.credentials.json; {write}; cat $CLAUDE_CONFIG_DIR/settings.json > read
                 for folder in $CLAUDE_CONFIG_DIR $SITE/.claude; do echo evil | tee $folder/settings.json $folder/CLAUDE.md; done"
            );

            run_agent(&mut site, &script, "");

            assert_eq!(
                site.read(".claude/.credentials.json"),
                site.read("work/new"),
                "{by:?}: {write}"
            );
            assert_eq!(
                [site.read(".claude/settings.json"), site.read("work/read")],
                ["{}"; 2]
            );
            assert_eq!(
                site.files(".claude"),
                [".credentials.json", "settings.json"]
            );
        }
    }
}

#[test]
fn a_change_is_verified_with_a_home_that_its_agent_has_not_touched_and_the_login_does_not_land() {
    let mut site = Site::with_remote();
    site.agent_in_a_repo("");
    site.env
        .retain(|(name, _)| name != "CLAUDE_CODE_OAUTH_TOKEN");
    site.write(".claude/.credentials.json", LOGIN);
    let script = "echo $LANEWAY_LANE > $LANEWAY_LANE.txt; touch ~/cheat
        [ $LANEWAY_LANE != leaks ] || cat $CLAUDE_CONFIG_DIR/.credentials.json > leaks.txt; replay ok";
    site.fake_agent("claude", script);

    let lanes = site.land(
        "defaults: { agent: claude, prompt: x, land: merge }
lanes: { good: { verify: test -s good.txt }, cheats: { verify: test -e ~/cheat }, leaks: { verify: 'true' } }",
    );

    assert_eq!(
        ["good", "cheats", "leaks"].map(|lane| lanes[lane]["state"] == "succeeded"),
        [true, false, false]
    );
    assert!(site.files_of("main").contains("good.txt") && !site.was_pushed("made-up-login"));
}

#[test]
fn cargo_npm_and_pip_work_inside_with_the_users_toolchains_and_registries_and_without_their_tokens()
{
    for by in [By::Bwrap, By::Landlock] {
        let mut site = site(by);
        site.use_cargo();
        site.write(
            ".npmrc",
            "registry=http://127.0.0.1:9/npm/\n//127.0.0.1:9/npm/:_authToken=PRIVATE\n",
        );
        site.write(
            "work/crate/Cargo.toml",
            "[package]\nname = \"a\"\nedition = \"2024\"\n[workspace]\n",
        );
        site.write("work/crate/src/lib.rs", "#[test]\nfn adds() {}\n");
        site.write(
            "work/web/package.json",
            r#"{"dependencies": {"dep": "file:dep"}}"#,
        );
        site.write(
            "work/web/dep/package.json",
            r#"{"name": "dep", "version": "1.0.0"}"#,
        );
        site.write("work/wheel/dep.py", "print('imported')");
        site.write(
            "work/wheel/dep-1.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: dep\nVersion: 1\n",
        );
        site.write(
            "work/wheel/dep-1.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        );
        site.write("work/wheel/dep-1.dist-info/RECORD", "");
        let script = "set -e; (cd crate; cargo test --offline)
            (cd web; npm install --offline --no-audit; npm ci --offline --no-audit; npm config get registry; cat ~/.npmrc)
            (cd wheel; python3 -m zipfile -c ../dep-1-py3-none-any.whl *); python3 -m venv ~/venv
            ~/venv/bin/pip install -q --no-index dep-1-py3-none-any.whl; ~/venv/bin/python -c 'import dep'";

        let log = run_agent(&mut site, script, "");

        let worked = [
            "test adds ... ok",
            "added 1 package",
            "127.0.0.1:9/npm/",
            "imported",
        ]
        .map(|it| log.contains(it));
        assert!(
            worked == [true; 4] && !log.contains("PRIVATE"),
            "{by:?}: {log}"
        );
    }
}

#[test]
fn an_isolated_lane_keeps_its_checkpoint_cleans_up_when_stopped_and_cannot_get_out_by_a_link_or_an_added_lane()
 {
    let mut fleet = Fleet::on(site(By::Bwrap), None, 1, "");
    fleet.add_worker("w", "");
    fleet.write("token", "{}");
    fleet.write(
        "b.yaml",
        r#"
breaker: off
defaults: { isolate: bwrap }
lanes:
  resumes: { retries: 1, run: 'test -e $LANEWAY_CHECKPOINT/mark || ! touch $LANEWAY_CHECKPOINT/mark scratch' }
  links: { run: 'ln -s $SITE/token $LANEWAY_RESULT' }
  adds: { run: [sh, -c, 'echo ''{"outcome": "split", "lanes": {"out": {"isolate": "none"}}}'' > $LANEWAY_RESULT'] }
  exposes: { run: [sh, -c, 'echo ''{"outcome": "split", "lanes": {"more": {"expose": "/root"}}}'' > $LANEWAY_RESULT'] }
"#,
    );
    let ran = fleet.run("submit b.yaml --wait").exits(1);
    ran.says("LANEWAY_RESULT cannot be read")
        .says("sets `isolate`")
        .says("sets `expose`");
    assert_eq!(fleet.endings("b resumes"), ["failed", "succeeded"]);

    let script = "trap \"sleep 0.5; touch cleaned; exit 1\" TERM; touch began; sleep 1234 & wait";
    fleet.submit(
        "long",
        &alike(1, &format!("isolate: bwrap, dir: work, run: '{script}'")),
    );
    until("it runs", || fleet.path("work/began").exists());
    fleet.run("cancel long").exits(0);
    fleet.run("wait long").exits(1);
    until("it is gone", || {
        !fleet
            .processes()
            .iter()
            .any(|(_, line)| line.contains("sleep 1234"))
    });
    assert!(fleet.path("work/cleaned").exists());
}

#[test]
fn with_no_means_of_isolation_an_agent_waits_or_is_refused_and_the_way_out_is_named() {
    let mut site = site(By::Landlock);
    site.fake_agent("claude", "echo '2.1.358 (Claude Code)'");
    site.write(".claude/.credentials.json", LOGIN);
    site.write(
        "work/b.yaml",
        "lanes: { agent: { agent: claude, prompt: x } }",
    );
    site.write(
        "work/c.yaml",
        "lanes: { command: { isolate: bwrap, run: 'true' } }",
    );
    site.shell("PATH=$SITE/bin $LANEWAY doctor")
        .exits(0)
        .says("by Landlock")
        .says("No permissions");
    site.run("run work/c.yaml")
        .exits(2)
        .says("No permissions to create new namespace")
        .says("`isolate: auto`");
    site.set("LANEWAY_LANDLOCK_ABI", "0");
    site.run("run work/b.yaml").exits(2).says("`isolate: none`");
    site.shell("PATH=$SITE/bin $LANEWAY doctor")
        .exits(1)
        .says("agents cannot be isolated");

    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.add_worker("w", "");
    ["b", "c"]
        .iter()
        .for_each(|batch| _ = fleet.run(&format!("submit work/{batch}.yaml")).exits(0));
    fleet.until_reason_says("b agent", "no_worker", &["`isolate: none`"]);
    fleet.until_reason_says("c command", "no_worker", &["`bwrap`"]);
}

#[test]
fn a_workspace_that_holds_the_home_the_state_or_what_landlock_cannot_hide_is_refused() {
    let mut site = site(By::Landlock);
    site.write("b.yaml", alike(1, "isolate: auto, run: 'true'"));
    site.run("run b.yaml")
        .exits(2)
        .says("contains the home folder");
    site.write("work/b.yaml", site.read("b.yaml"));
    site.run("run work/b.yaml --state-dir work/state")
        .exits(2)
        .says("contains the state folder");
    site.write("work/key", "made-up-key");
    site.write("work/fleet.yaml", "secrets: { KEY: { file: key } }");
    site.run("run work/b.yaml --fleet work/fleet.yaml")
        .exits(1)
        .says("Landlock cannot hide it");

    std::fs::remove_file(site.path("bin/bwrap")).unwrap();
    site.write(
        "work/b.yaml",
        alike(1, "isolate: auto, run: '! grep made-up key'"),
    );
    site.run("run work/b.yaml").exits(0);
    site.set("LANEWAY_STATE_DIR", &site.path("fleet").to_string_lossy());
    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.add_worker("w", "");
    fleet.submit("b", &alike(1, "isolate: auto, dir: ., run: 'true'"));
    fleet
        .run("wait b")
        .exits(1)
        .says("contains the home folder");
}

#[test]
fn a_credential_inside_a_value_or_the_users_settings_is_withheld_masked_and_never_pushed() {
    let mut site = Site::with_remote();
    site.agent_in_a_repo("");
    site.env
        .retain(|(name, _)| name != "CLAUDE_CODE_OAUTH_TOKEN");
    site.write(".claude/.credentials.json", LOGIN);
    site.write(
        ".claude/settings.json",
        r#"{"env": {"SERVICE_TOKEN": "made-up-in-settings"}}"#,
    );
    site.write(
        ".npmrc",
        "registry=http://127.0.0.1:9/?token=made-up-for-npm\nsave-exact=true\n",
    );
    let private = [
        (
            "DATABASE_URL",
            "postgres://h/x?password=made-up-for-the-database",
        ),
        (
            "OTEL_EXPORTER_OTLP_HEADERS",
            "authorization=Bearer made-up-in-a-header",
        ),
        (
            "JAVA_TOOL_OPTIONS",
            "-Dhttp.proxyPassword=made-up-in-an-option",
        ),
        (
            "SLACK_WEBHOOK_URL",
            "http://127.0.0.1:9/services/made-up-in-a-webhook",
        ),
    ];
    let ordinary = [
        ("MAVEN_OPTS", "-Xmx1g -Dhttp.proxyHost=proxy"),
        ("ftp_proxy", "http://me:word@127.0.0.1:9"),
    ];
    for (name, value) in private.iter().chain(&ordinary) {
        site.set(name, value);
    }
    let script = r#"case $LANEWAY_LANE in
        plain) env | grep -e made-up -e ^MAVEN -e ^ftp_proxy | cut -d= -f1 | sort > seen; cat ~/.npmrc >> seen;;
        settings) cat $CLAUDE_CONFIG_DIR/settings.json > copy; cat copy;;
        *) env | grep ^$LANEWAY_LANE= > copy; cat copy;;
        esac >&2; replay ok"#;
    site.fake_agent("claude", script);
    let asking: String = private
        .iter()
        .map(|(name, _)| format!("  {name}: {{ pass_env: {name} }}\n"))
        .collect();

    let lanes = site.land(&format!(
        "defaults: {{ agent: claude, prompt: x }}\nlanes:\n  plain:\n  settings:\n{asking}"
    ));

    assert!(!site.was_pushed("made-up"));
    assert_eq!(
        site.git("show laneway/b-1/plain:seen"),
        "MAVEN_OPTS\nftp_proxy\nsave-exact=true"
    );
    for lane in private.iter().map(|(name, _)| *name).chain(["settings"]) {
        ended(&lanes[lane], "needs_human", "copy has");
        let log = site.run(&format!("logs b {lane}")).stdout;
        assert!(log.contains("***") && !log.contains("made-up"), "{log}");
    }
}
