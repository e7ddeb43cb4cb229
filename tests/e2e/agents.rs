//! Agent lanes, with a script that prints captured output in the agent's place. `real_agents/` has
//! the real programs.

use serde_json::{Value, json};

use crate::support::fleet::Fleet;
use crate::support::site::Site;
use crate::support::{ROOT, alike, column, until};

const LANE: &str = "agent: claude, prompt: Fix it., isolate: none";
const LOGIN: &str =
    r#"{"claudeAiOauth": {"accessToken": "made-up-login", "expiresAt": 99999999999999}}"#;

fn site(script: &str, lane: &str) -> Site {
    let mut site = Site::with("b.yaml", &alike(1, &format!("{LANE}, {lane}")));
    site.fake_agent("claude", script);
    site.set("ANTHROPIC_API_KEY", "made-up-key");
    site
}

fn first_attempt(site: &Site, lane: &str) -> Value {
    site.json(&format!("why b {lane}"))["attempts"][0].take()
}

#[test]
fn each_captured_ending_ends_its_attempt_as_the_rules_say() {
    let cases = [
        ("ok", "succeeded", Value::Null),
        ("overage", "succeeded", Value::Null),
        ("denied-tool", "error", Value::Null),
        ("mcp-failed", "error", Value::Null),
        ("max-turns", "failed", Value::Null),
        ("sigint", "failed", Value::Null),
        ("usage-limit", "deferred", json!("usage_limit")),
        ("429", "deferred", json!("rate_limit")),
        ("529", "deferred", json!("transient")),
        ("credits", "deferred", json!("out_of_credit")),
        ("bad-key", "deferred", json!("bad_credential")),
        ("max-budget", "deferred", json!("budget")),
    ];
    let mut fleet = Fleet::on(site("replay $LANEWAY_LANE", ""), None, 1, "");
    let each = |line: fn(&str) -> String| {
        cases
            .iter()
            .map(|(case, ..)| line(case))
            .collect::<String>()
    };
    fleet.apply(&format!(
        "accounts:\n{}",
        each(|case| format!("  '{case}': {{ kind: api, agent: claude }}\n"))
    ));
    fleet.add_worker("w", "--slots 4");
    fleet.submit(
        "b",
        &format!(
            "breaker: off\ndefaults: {{ {LANE} }}\nlanes:\n{}",
            each(|case| format!("  '{case}': {{ account: '{case}' }}\n"))
        ),
    );
    for (case, ending, code) in cases {
        until(&format!("{case} has ended"), || {
            first_attempt(&fleet, case)["ending"].is_string()
        });
        let attempt = first_attempt(&fleet, case);
        assert_eq!(
            (&attempt["ending"], &attempt["code"]),
            (&json!(ending), &code),
            "{case}"
        );
    }
    let ok = first_attempt(&fleet, "ok");
    assert_eq!(
        json!([ok["unmetered_usd"], ok["tokens"]]),
        json!([0.0188, { "input": 2000, "output": 400, "cache_read": 8000, "cache_write": 4000 }])
    );
    assert_eq!(
        column(&fleet.json("holds"), "account"),
        ["usage-limit", "credits", "bad-key"]
    );
    fleet.until_reason_says(
        "b max-budget",
        "budget",
        &["a budget of its own", "laneway resume b@1"],
    );
    fleet.run("resume b").exits(0);
    until("it has run again", || {
        fleet.endings("b max-budget") == ["deferred"; 2]
    });
    fleet.run("why b denied-tool").says("it was denied Bash");
}

#[test]
fn logs_tell_what_the_agent_said_and_did_and_raw_gives_the_stream() {
    let site = site("replay ok; echo a warning >&2", "setup: printf prepared");
    site.run("run b.yaml --output-logs all")
        .exits(0)
        .says("l0 | > Bash echo hello > out.txt");
    let told = site.run("logs b l0").stdout;
    let lines: Vec<&str> = told.lines().filter(|line| !line.starts_with('[')).collect();
    assert_eq!(
        lines,
        [
            "prepared",
            "> Bash echo hello > out.txt",
            "  | (Bash completed with no output)",
            "The work is done.",
            "a warning"
        ]
    );
    assert!(site.run("logs b l0 --raw").stdout.contains(
        &std::fs::read_to_string(format!("{ROOT}/tests/captures/claude-ok.jsonl")).unwrap()
    ));
}

#[test]
fn with_no_fleet_file_a_login_goes_before_a_key_and_run_says_who_pays() {
    let mut site = site("env > $SITE/env; replay utilisation", "");
    site.run("run b.yaml")
        .exits(0)
        .says("claude lanes are paid for by `env` (the API key in the environment, in dollars)");
    site.write(".claude/.credentials.json", LOGIN);
    let report = site
        .run("run b.yaml --json")
        .exits(0)
        .says("paid for by `login`")
        .json();
    assert_eq!(
        json!([
            report["cost_usd"],
            report["notional_usd"],
            report["lanes"][0]["attempts"][0]["account"]
        ]),
        json!([0, 0.0094, "login"])
    );
    assert!(
        !site.read("env").contains("ANTHROPIC_") && !site.read("env").contains("CLAUDE_CONFIG_DIR"),
        "A5"
    );
    let accounts = site.json("accounts");
    assert_eq!(
        (column(&accounts, "name"), &accounts[1]["concurrency"]),
        (vec!["env".into(), "login".into()], &json!(3))
    );
    site.write("b.yaml", alike(1, &format!("{LANE}, account: env")));
    site.run("run b.yaml").exits(0).says("paid for by `env`");
    assert!(site.read("env").contains("ANTHROPIC_API_KEY=laneway-"));
    site.env.retain(|(name, _)| name != "ANTHROPIC_API_KEY");
    site.run("run b.yaml").exits(2).says("no login or key here");
    site.write("b.yaml", alike(1, "agent: codex, prompt: x, isolate: none"));
    site.run("run b.yaml")
        .exits(2)
        .says("npm install -g @openai/codex");
}

#[test]
fn a_held_login_never_falls_to_the_key_and_does_not_hold_the_other_agent() {
    let mut site = site("replay usage-limit | sed 's/1798194600/4000000000/g'", "");
    site.fake_agent("codex", "replay ok");
    site.write(".claude/.credentials.json", LOGIN);
    site.write(
        ".codex/auth.json",
        r#"{"tokens": {"access_token": "made-up"}}"#,
    );
    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.add_worker("w", "");
    fleet
        .run("submit b.yaml")
        .exits(0)
        .says("paid for by `login`");
    fleet.until_reason_says("b l0", "account_hold", &["login@claude", "2096"]);
    fleet.submit("other", &alike(1, "agent: codex, prompt: x, isolate: none"));
    assert_eq!(
        fleet.json("wait other")["lanes"][0]["attempts"][0]["account"],
        "login"
    );
    assert_eq!(
        json!([fleet.json("holds")[0]["account"], fleet.endings("b l0")]),
        json!(["login", ["deferred"]])
    );
    fleet.run("holds clear login").exits(0).says("cleared");
}

#[test]
fn a_lane_waits_for_a_worker_that_has_its_agent_and_then_for_its_key() {
    let mut site = Site::new();
    site.fake_agent("codex", "replay ok");
    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.add_worker("w", "");
    fleet.submit("b", &alike(1, LANE));
    fleet.until_reason_says(
        "b l0",
        "no_agent",
        &["`claude` on its PATH", "laneway doctor"],
    );
    fleet.site.fake_agent("claude", "replay ok");
    until("the worker has seen it", || {
        fleet.json("workers")[0]["agents"] == json!(["claude", "codex"])
    });
    fleet.until_reason_says("b l0", "no_agent", &["a login"]);
    fleet.site.set("ANTHROPIC_API_KEY", "made-up-key");
    fleet.add_worker("keyed", "");
    let attempt = fleet.json("wait b")["lanes"][0]["attempts"][0].take();
    assert_eq!(
        json!([attempt["worker"], attempt["account"]]),
        json!(["keyed", "env"])
    );
}

#[test]
fn a1_an_agent_that_stays_after_its_result_is_ended_and_a_silent_one_times_out() {
    let script = "case $LANEWAY_LANE in stays) replay ok;; silent) replay ok | head -2;; mute) replay ok | head -1;; esac; sleep 1000";
    let site = site(script, "");
    site.write("b.yaml", format!("defaults: {{ {LANE} }}\nlanes: {{ stays: {{}}, silent: {{ idle_timeout: 1s }}, mute: {{ first_response_timeout: 1s }} }}"));
    site.run("run b.yaml --slots 3")
        .exits(1)
        .says("printed nothing for 1s")
        .says("had no first response within 1s");
    assert_eq!(
        (site.states("b"), &first_attempt(&site, "stays")["cost_usd"]),
        (
            ["succeeded", "failed", "failed"].map(String::from).into(),
            &json!(0.0188)
        )
    );
    assert_eq!(site.processes(), []);
}

#[test]
fn an_agent_that_is_killed_before_it_tells_its_cost_is_charged_each_time() {
    let site = site("replay ok | head -2; kill -9 $$", "");
    site.write(
        "b.yaml",
        format!(
            "budget: {{ usd: 2.5 }}\n{}",
            alike(1, &format!("{LANE}, retries: 9"))
        ),
    );
    assert_eq!(site.run("run b.yaml --json").exits(3).json()["cost_usd"], 2);
}

#[test]
fn damaged_huge_and_unknown_lines_cost_neither_the_worker_nor_the_result() {
    let script = r#"replay ok | head -2
        printf '{"type":"assistant","message":{"content":[{"type":"te\n{"type":"novel","x":[1]}\n\377\376 {"type":7}\n{"type":"user","message":"\377"}\n'
        printf '{"type":"user","big":"'; head -c 50000000 /dev/zero | tr '\0' x; printf '"}\n{"type":"assistant","cut'
        case $LANEWAY_LANE in
        l0) replay ok | tail -1;;
        l1) echo; printf '{"padding":"'; head -c 50000000 /dev/zero | tr '\0' x; printf '",'; replay ok | tail -1 | tail -c +2 | tr -d '\n';;
        esac"#;
    let site = site(script, "");
    site.write("b.yaml", alike(2, LANE));
    assert_eq!(site.json("run b.yaml")["cost_usd"], 0.0376);
    let told = site.run("logs b l1").exits(0).stdout;
    assert!(
        told.contains("[ended: completed") && told.len() < 10_000,
        "{told}"
    );
}

#[test]
fn status_and_watch_show_what_an_agent_is_doing_and_its_cost_so_far() {
    let site = site(
        "replay ok | sed 's/ANTHROPIC_API_KEY/none/;2q'; . $HOLD; replay ok | tail -n +3",
        "",
    );
    site.write(".claude/.credentials.json", LOGIN);
    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.add_worker("w", "");
    fleet.run("submit b.yaml").exits(0);
    let watch = fleet.start("watch b");
    watch.until_it_says("l0 uses Bash echo hello > out.txt ($0.00741 notional so far)");
    ["status", "status b"].iter().for_each(|words| {
        _ = fleet
            .run(words)
            .says("uses Bash echo hello")
            .says("$0.00741 notional")
    });
    fleet.start_coordinator(0, "");
    until("the new leader knows too", || {
        fleet.json("why b l0")["doing"] == "uses Bash echo hello > out.txt"
    });
    fleet.open_gate();
    assert_eq!(fleet.json("wait b")["notional_usd"], 0.0188);
}

#[test]
fn a6_lanes_on_a_stale_login_start_one_by_one_until_it_is_refreshed_and_it_is_never_copied() {
    let script = r#"replay ok | head -1
        if grep -q stale ~/.claude/.credentials.json; then
            echo refresh >> $SITE/refreshes; . $HOLD; cat $SITE/fresh > ~/.claude/.credentials.json
        fi
        grep -rl made-up-login $SITE/state >> $SITE/copies; replay ok | tail -n +2"#;
    let site = site(script, "");
    site.write("fresh", LOGIN);
    site.write(
        ".claude/.credentials.json",
        r#"{"claudeAiOauth": {"accessToken": "made-up-login-stale", "expiresAt": 1}}"#,
    );
    site.write("b.yaml", alike(3, LANE));
    let mut run = site.start("run b.yaml --slots 3");
    site.until_started(1);
    until("two wait", || {
        site.run("why b")
            .stdout
            .matches("waits for another lane to refresh the login")
            .count()
            == 2
    });
    site.open_gate();
    run.finish().exits(0);
    assert_eq!(
        (site.read("refreshes"), site.read("copies")),
        ("refresh\n".into(), String::new())
    );
}

#[test]
fn the_agent_gets_its_fields_and_a_command_in_the_same_batch_gets_none_and_no_key() {
    let site = site(
        r#"printf '%s\n' "$@" > $SITE/args; cat > $SITE/prompt; replay ok"#,
        "",
    );
    site.write("task.md", "\u{feff}Port ${{ part }}.\r\n/not-a-command");
    site.write(
        "b.yaml",
        "defaults: { isolate: none, agent: claude, model: claude-opus-5-6, effort: high, tools: [read, 'Bash(git *)'], agent_args: [--max-turns, 9] }
lanes:
  port: { matrix: { part: [cart] }, prompt_file: task.md }
  smoke: { run: 'test -z \"$ANTHROPIC_API_KEY\"' }",
    );
    site.run("run b.yaml").exits(0);
    for words in [
        "--model\nclaude-opus-5-6\n--effort\nhigh\n",
        "--allowedTools\nRead,Glob,Grep,Bash(git *)\n",
        "--max-turns\n9\n",
    ] {
        assert!(site.read("args").contains(words), "{}", site.read("args"));
    }
    let prompt = site.read("prompt");
    assert!(
        prompt.ends_with("# Task\n\nPort cart.\n/not-a-command\n")
            && ["blocked", "split", "not_needed", "needs_human"]
                .iter()
                .all(|word| prompt.contains(word))
    );
    site.run("retry b smoke --message hello")
        .exits(2)
        .says("a satisfied lane is never run again");
}

#[test]
fn a_wrong_agent_lane_or_account_is_refused_by_its_cause() {
    let site = site("touch $SITE/ran", "");
    site.write("huge.md", "x".repeat((4 << 20) + 1));
    for (lane, cause) in [
        ("agent: cluade, prompt: x", "did you mean `claude`?"),
        ("agent: claude", "no `prompt`"),
        ("prompt: x", "runs no agent"),
        ("run: x, model: m", "runs no agent"),
        ("run: x, agent: claude, prompt: x", "both `run` and `agent`"),
        (
            "agent: claude, prompt: x, prompt_file: y",
            "both a `prompt` and a `prompt_file`",
        ),
        ("agent: claude, prompt_file: absent.md", "absent.md"),
        ("agent: claude, prompt_file: huge.md", "limit of 4 MiB"),
        (
            "agent: claude, prompt: x, output_schema: { type: 7 }",
            "is not a JSON Schema",
        ),
        (
            "agent: claude, prompt: x, mcp: { s: { comand: x } }",
            "did you mean `command`?",
        ),
        (
            "agent: claude, prompt: x, tools: [sehll]",
            "the tool `sehll`",
        ),
        ("agent: codex, prompt: x, tools: [Grep]", "the tool `Grep`"),
        (
            "agent: codex, prompt: x, evidence: 'mcp:notes'",
            "a server under `mcp`",
        ),
        ("agent: claude, prompt: x, evidence: sql", "no `database`"),
        (
            "agent: claude, prompt: x, database: app",
            "the database `app`",
        ),
        (
            "agent: claude, prompt: x, account: logni",
            "did you mean `login`?",
        ),
        (
            "agent: claude, prompt: x, model: claude-novel-9, cost: { max: 5 }",
            "`claude-novel-9` has no known price",
        ),
        (
            "agent: claude, prompt: x, agent_args: --name 'a b'",
            "write a list",
        ),
        ("run: x, isolate: docker", "none, bwrap"),
        ("run: x, expose: ['']", "under `expose` that is empty"),
    ] {
        site.write("b.yaml", format!("lanes: {{ a: {{ dir: bin, {lane} }} }}"));
        site.run("run b.yaml").exits(2).says(cause);
    }
    site.write("b.yaml", alike(1, LANE));
    for (fleet, cause) in [
        (
            "accounts: { a: { kind: api, agent: codex } }",
            "no account with `agent: claude`",
        ),
        (
            "accounts: { a: { kind: api, agent: gemni } }",
            "did you mean `gemini`?",
        ),
        (
            "accounts: { a: { kind: api, agent: claude, base_url: 'example.com' } }",
            "http or https",
        ),
        (
            "prices: { novel: { input: 1 } }",
            "needs `input` and `output`",
        ),
        (
            "databases: { app: { url: 'postgres://me:secret@db' } }",
            "never holds a secret",
        ),
    ] {
        site.write("fleet.yaml", fleet);
        site.run("run b.yaml --fleet fleet.yaml")
            .exits(2)
            .says(cause);
    }
    assert!(!site.path("ran").exists());
}

#[test]
fn an_agent_with_few_tools_reports_in_its_answer_and_cannot_add_a_command() {
    let script = r#"replay ok | sed "s|The work is done.|Sorry. \`LANEWAY_RESULT: $(cat $SITE/$LANEWAY_LANE)\` Bye.|""#;
    let site = site(script, "");
    site.write("l0", r#"{\\"outcome\\": \\"needs_human\\"}"#);
    site.write(
        "l1",
        r#"{\\"outcome\\": \\"split\\", \\"lanes\\": {\\"out\\": {\\"run\\": \\"true\\"}}}"#,
    );
    site.write("b.yaml", alike(2, &format!("{LANE}, tools: read")));
    site.run("run b.yaml")
        .exits(1)
        .says("sets `run`, which a lane that is isolated or has `tools` may not");
    assert_eq!(site.states("b"), ["needs_human", "failed"]);
}

#[test]
fn doctor_names_each_fault_with_its_remedy() {
    let mut site = Site::new();
    site.fake_agent("claude", "echo '1.0.0 (Claude Code)'");
    site.set("LANEWAY_CGROUPS", "off");
    let statuses = |report: &Value| {
        column(&report["checks"], "check")
            .into_iter()
            .zip(column(&report["checks"], "status"))
            .filter(|(_, it)| it != "ok")
            .map(|(check, it)| format!("{check}: {it}"))
            .collect::<Vec<_>>()
            .join(", ")
    };
    site.run("doctor")
        .exits(0)
        .says("tested with 2.1.358")
        .says("claude auth login")
        .says("npm install -g @openai/codex")
        .says("Delegate=yes")
        .says("clocks");
    site.fake_agent("claude", "echo '2.1.358 (Claude Code)'");
    site.fake_agent("codex", "exit 9");
    site.write(".claude/.credentials.json", LOGIN);
    site.set("OPENAI_API_KEY", "made-up-key");
    site.write(
        "state/store/laneway.redb",
        "not a store, and long enough to be taken for one".repeat(999),
    );
    let report = site.run("doctor --json").exits(1).json();
    assert_eq!(
        (&report["ok"], &*statuses(&report)),
        (
            &json!(false),
            "codex: fault, git: warning, cgroups: warning, store: fault"
        )
    );
    assert!(!report.to_string().contains("made-up"));
    Fleet::on(Site::with("bin/empty", ""), None, 1, "")
        .shell("PATH=$SITE/bin $LANEWAY doctor")
        .exits(0)
        .says("agrees with the leader");
}

#[test]
fn an_agent_that_lacked_its_tool_cannot_say_that_nothing_was_needed() {
    let script = r#"echo '{"outcome": "not_needed"}' > $LANEWAY_RESULT; replay $LANEWAY_LANE"#;
    let site = site(script, "");
    site.write(
        "b.yaml",
        format!("breaker: off\ndefaults: {{ {LANE} }}\nlanes: {{ mcp-failed: {{}}, ok: {{ evidence: 'mcp:notes' }} }}"),
    );
    site.run("run b.yaml").exits(1);
    ["b mcp-failed", "b ok"]
        .iter()
        .for_each(|lane| assert_eq!(site.endings(lane), ["error"; 2]));
}

#[test]
fn a_workspace_too_large_to_carry_is_named_and_every_reply_reaches_a_new_conversation() {
    let script = r#"cat > $SITE/prompt; head -c 1 /dev/zero > image; command -p truncate -s 5G image; replay max-turns"#;
    let mut fleet = Fleet::on(site(script, ""), None, 1, "");
    fleet.add_worker("w", "");
    fleet
        .run("submit b.yaml --wait")
        .exits(1)
        .says("since it is above the limit of 4 GiB")
        .says("saved in the folder");
    for reply in ["Ochre", "Teal"] {
        fleet.run(&format!("retry b l0 --message {reply}")).exits(0);
        fleet.run("wait b").exits(1);
    }
    assert!(
        ["Fix it.", "Ochre", "Teal"]
            .iter()
            .all(|words| fleet.read("prompt").contains(words))
    );
}

#[test]
fn a_login_that_bills_is_booked_in_dollars_gets_what_is_left_as_its_limit_and_starts_nothing_at_the_cap()
 {
    let key = r#"replay ok | sed 's/"apiKeySource":"[^"]*"/"apiKeySource":"apiKeyHelper"/'"#;
    let overage = r#"replay overage | sed 's/"utilization":1,/"utilization":0.1,/'"#;
    for (replay, cost) in [(key, 0.0188), (overage, 0.0094)] {
        // A billed agent that has no limit is interrupted once it has used a tool, so this one uses
        // none.
        let script = format!(
            "echo \"$ARGS\" | grep -o 'max-budget-usd [0-9.]*' >> $SITE/limits; {replay} | grep -v tool_result"
        );
        let site = site(&script, "");
        site.write(".claude/.credentials.json", LOGIN);
        site.write(
            "b.yaml",
            format!(
                "parallel: 1\nbudget: {{ usd: {:.4} }}\n{}",
                cost * 1.5,
                alike(3, LANE)
            ),
        );

        let report = site
            .run("run b.yaml --json")
            .exits(3)
            .says("the cap cannot bind `login`")
            .json();

        assert_eq!(
            (&report["unmetered_usd"], &report["notional_usd"]),
            (&json!(2.0 * cost), &json!(0))
        );
        assert_eq!(
            site.read("limits"),
            format!("max-budget-usd {:.4}\n", cost / 2.0)
        );
        assert_eq!(report["lanes"][2]["reason"]["code"], "budget");
    }
}
