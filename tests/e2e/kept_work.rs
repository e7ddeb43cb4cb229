//! Work that has not landed outlasts its attempt, and its worker's disk.

use crate::support::alike;
use crate::support::fleet::Fleet;
use crate::support::process::Process;
use crate::support::site::Site;

fn fleet_with_agent(script: &str) -> Fleet {
    let mut site = Site::new();
    site.fake_agent("claude", script);
    site.set("ANTHROPIC_API_KEY", "made-up-key");
    Fleet::on(site, None, 1, "--fold-after 0")
}

#[test]
fn the_workspace_of_an_agent_with_nowhere_to_land_can_be_checked_out_but_not_by_a_viewer() {
    let mut fleet = fleet_with_agent("mkdir docs; echo paid > docs/OVERVIEW.md; replay ok");
    fleet.add_worker("w", "--state-dir disk");
    fleet.submit(
        "b",
        "lanes: { a: { agent: claude, prompt: x }, plain: { run: touch file } }",
    );
    fleet.run("wait b").exits(0).says("`laneway checkout`");
    fleet.workers[0].kill();

    fleet.run("checkout b a").exits(0);

    assert_eq!(fleet.read("a/docs/OVERVIEW.md"), "paid\n");
    fleet.run("checkout b a").exits(2).says("is there already");
    fleet
        .run("checkout b plain")
        .exits(2)
        .says("has no saved work");
    fleet
        .shell("LANEWAY_TOKEN=viewer-secret $LANEWAY checkout b a other")
        .exits(4)
        .says("needs the admin token");
}

#[test]
fn a_workspace_that_cannot_go_up_whole_goes_up_in_part_and_stays_on_its_worker() {
    let script = r#"[ $LANEWAY_ATTEMPT = 1 ] || { cat hours >&2; exec cat "${0%/*}/captures/claude-ok.jsonl"; }
        echo of-work > hours; (umask 777; touch fixture); echo '{"outcome": "needs_human"}' > $LANEWAY_RESULT; replay ok"#;
    let fleet = fleet_with_agent(script);
    // Root could read the file.
    let words = [
        "--user",
        "--map-user=1000",
        "--map-group=1000",
        crate::support::LANEWAY,
        "worker",
    ];
    let unshare = std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .map(|it| it.join("unshare"))
        .find(|it| it.exists());
    let _worker = Process::start(fleet.program(unshare.unwrap()).args(words));
    fleet.submit("b", &alike(1, "agent: claude, prompt: x"));

    let lane = fleet.run("wait b --json").exits(1).json()["lanes"][0].take();

    assert!(
        lane["detail"]
            .as_str()
            .unwrap()
            .contains("work/fixture cannot be read"),
        "{lane}"
    );
    assert_eq!(
        fleet.files(lane["saved"]["path"].as_str().unwrap()),
        ["fixture", "hours"]
    );
    fleet.run("retry b l0").exits(0);
    fleet.run("wait b").exits(0);
    fleet.run("logs b l0").says("of-work");
}

#[test]
fn saved_branches_go_to_the_blob_store_and_the_workers_copies_count_toward_its_cache_size() {
    let mut fleet = Fleet::on(Site::with_remote(), None, 1, "");
    fleet.add_worker("w", "--slots 1 --state-dir disk --cache-size 2500KB");
    let work = "head -c 1000000 /dev/urandom > data; cksum < data > $SITE/sum-$LANEWAY_LANE";
    fleet.submit(
        "b",
        &format!("repo: remote.git\n{}", alike(8, &format!("run: '{work}'"))),
    );
    fleet.run("wait b").exits(0);

    let kilobytes: u64 = fleet
        .shell("du -sk disk/workers | cut -f1")
        .stdout
        .trim()
        .parse()
        .unwrap();
    assert!((1000..4000).contains(&kilobytes), "{kilobytes}");
    fleet
        .shell("git -C disk/workers/*/repos/*.git fsck --connectivity-only")
        .exits(0);
    fleet.workers[0].kill();
    fleet.shell("rm -rf disk").exits(0);

    fleet.run("checkout b l0 first").exits(0);
    assert_eq!(
        fleet.shell("cksum < first/data").stdout,
        fleet.read("sum-l0")
    );
    assert_eq!(fleet.read("first/shared.txt"), "start\n");
}

#[test]
fn work_that_is_saved_on_the_remote_or_by_a_run_can_be_checked_out_too() {
    let site = Site::with_remote();
    site.land("defaults: { run: 'echo $LANEWAY_LANE > a; false' }\nlanes: { pushed: { land: branch }, local: {} }");
    for lane in ["pushed", "local"] {
        site.run(&format!("checkout b {lane}")).exits(0);
        assert_eq!(site.read(&format!("{lane}/a")).trim(), lane);
    }
}

#[test]
fn the_conversation_that_is_carried_has_its_secrets_masked() {
    let script = r#"id=$(replay ok | grep -o '"session_id":"[^"]*' | head -n 1 | tail -c 37); file=$CLAUDE_CONFIG_DIR/projects/p/$id.jsonl
        [ $LANEWAY_ATTEMPT = 1 ] || { tr a-z A-Z < $file >&2; replay ok; exit; }
        mkdir -p ${file%/*}; printf '%s\n' "{\"got\": \"it is\\n$NPM\"}" '{"next": 1}' > $file
        echo '{"outcome": "needs_human"}' > $LANEWAY_RESULT; replay ok"#;
    let mut fleet = fleet_with_agent(script);
    fleet.write("npm", "made-up-npm-token");
    fleet.apply("secrets: { NPM: { file: npm } }");
    fleet.add_worker("w", "");
    fleet.submit("b", &alike(1, "agent: claude, prompt: x, secrets: NPM"));
    fleet.run("wait b").exits(1);
    fleet.run("retry b l0").exits(0);
    fleet.run("wait b").exits(0);

    fleet
        .run("logs b l0")
        .says("{\"GOT\":\"IT IS\\N***\"}\n{\"NEXT\": 1}");
}

#[test]
fn an_agents_work_can_be_checked_out_whether_or_not_it_matches_its_outputs() {
    let mut site = Site::with_remote();
    site.agent_in_a_repo("");
    site.fake_agent("claude", "echo paid > $LANEWAY_LANE.md; replay ok");
    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.add_worker("w", "");
    let lanes = "defaults: { agent: claude, prompt: x, outputs: report.md }\nlanes: { report: {}, other: {} }";

    for (batch, repo) in [("plain", ""), ("cloned", "repo: remote.git\n")] {
        let lanes = if repo.is_empty() {
            lanes.into()
        } else {
            lanes.replace("x,", "x, land: none,")
        };
        fleet.submit(batch, &format!("{repo}{lanes}"));
        fleet.run(&format!("wait {batch}")).exits(0);

        for lane in ["other", "report"] {
            fleet
                .run(&format!("checkout {batch} {lane} {batch}-{lane}"))
                .exits(0);
            assert_eq!(fleet.read(&format!("{batch}-{lane}/{lane}.md")), "paid\n");
        }
    }
}
