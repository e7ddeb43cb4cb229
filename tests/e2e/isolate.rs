//! `isolate: bwrap`, with real bubblewrap.

use crate::support::fleet::Fleet;
use crate::support::site::Site;
use crate::support::{alike, until};

/// Outside `/tmp`, all of which a sandbox hides.
fn fleet() -> Fleet {
    let site = Site::within(env!("CARGO_TARGET_TMPDIR"));
    [("token", "worker-secret"), ("key", "the-real-key"), ("public", "visible"), ("work/input", "given")]
        .iter()
        .for_each(|(file, text)| site.write(file, text));
    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.apply("accounts: { a: { kind: api, key: { file: key } } }");
    fleet.site.env.retain(|(name, _)| name != "LANEWAY_WORKER_TOKEN");
    fleet.site.set("LANEWAY_WORKER_TOKEN_FILE", &fleet.path("token").to_string_lossy());
    fleet.add_worker("w", "");
    fleet
}

#[test]
fn an_isolated_lane_writes_only_its_workspace_and_reads_no_token_key_state_or_process_of_its_worker() {
    let fleet = fleet();
    let script = "cat $SITE/public input $SITE/token $SITE/key $SITE/state/workers/w-w/identity; ls $SITE/state; \
                  cat /proc/[0-9]*/cmdline | tr \"\\0\" \" \" | grep -o \"worker --nam[e]\"; touch made $SITE/escaped-$LANEWAY_LANE; $LANEWAY_BIN lane spend 0.1";
    fleet.submit("b", &format!("defaults: {{ dir: work, shell: sh +e, run: '{script}' }}\nlanes: {{ open: {{}}, shut: {{ isolate: bwrap, needs: open, verify: test -e made }} }}"));
    assert_eq!(fleet.json("wait b")["cost_usd"], 0.2);
    let [open, shut] = ["open", "shut"].map(|lane| fleet.run(&format!("logs b {lane}")).stdout);
    for secret in ["worker-secret", "the-real-key", "sockets", "worker --name"] {
        assert!(open.contains(secret) && !shut.contains(secret), "{secret}\n{open}\n{shut}");
    }
    assert!(shut.starts_with("visiblegiven") && shut.contains("Read-only file system"), "{shut}");
    assert_eq!((fleet.path("escaped-open").exists(), fleet.path("escaped-shut").exists()), (true, false));
}

#[test]
fn an_isolated_lane_keeps_its_checkpoint_and_cannot_get_out_by_a_link_or_an_added_lane() {
    let fleet = fleet();
    fleet.write(
        "b.yaml",
        r#"
breaker: off
defaults: { isolate: bwrap }
lanes:
  resumes: { retries: 1, run: 'test -e $LANEWAY_CHECKPOINT/mark || ! touch $LANEWAY_CHECKPOINT/mark scratch' }
  links: { run: 'ln -s $SITE/token $LANEWAY_RESULT' }
  adds: { run: [sh, -c, 'echo ''{"outcome": "split", "lanes": {"out": {"isolate": "none"}}}'' > $LANEWAY_RESULT'] }
"#,
    );
    fleet.run("submit b.yaml --wait").exits(1).says("LANEWAY_RESULT cannot be read").says("sets `isolate`");
    assert_eq!(fleet.endings("b resumes"), ["failed", "succeeded"]);
    fleet.submit("long", &alike(1, "isolate: bwrap, run: sleep 1234"));
    until("it runs", || fleet.processes().iter().any(|(_, line)| line.starts_with("sleep 1234")));
    fleet.run("cancel long").exits(0);
    until("it is gone", || !fleet.processes().iter().any(|(_, line)| line.contains("sleep 1234")));
}

#[test]
fn an_isolated_lane_waits_for_a_worker_that_has_bubblewrap() {
    let mut site = Site::with("b.yaml", &alike(1, "isolate: bwrap, run: 'true'"));
    site.only_programs("sh");
    site.run("run b.yaml").exits(2).says("install bubblewrap");
    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.add_worker("w", "");
    fleet.run("submit b.yaml").exits(0);
    fleet.until_reason_says("b l0", "no_worker", &["`bwrap`"]);
}

#[test]
fn an_isolated_agent_is_refused_a_login_that_is_a_file() {
    let mut site = Site::with("b.yaml", &alike(1, "isolate: bwrap, agent: claude, prompt: x"));
    site.only_programs("sh bwrap");
    site.fake_agent("claude", "exit 9");
    site.write(".claude/.credentials.json", r#"{"claudeAiOauth": {}}"#);
    site.run("run b.yaml").exits(2).says("`account: env`");
}
