//! The real Claude Code and Codex, through a real coordinator and worker, against the stand-in for
//! their APIs. `tests/run --all` installs them, and runs these in a network namespace that has only
//! loopback.

mod contract;
mod day;
mod gitea;
mod guards;
pub mod isolation;
mod night;
mod review;
mod steering;

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::etcd::Etcd;
use crate::support::fleet::Fleet;
use crate::support::postgres::{PASSWORD, Postgres};
use crate::support::site::Site;
use crate::support::vendor::{self, Call, Say, Vendor, done, model, shell};
use crate::support::{alike, column, micro_dollars, until};

const AGENTS: [&str; 2] = ["claude", "codex"];
const KEYS: [&str; 2] = ["made-up-key-one", "made-up-key-two"];

fn site() -> Site {
    set_up(Site::new())
}

fn set_up(mut site: Site) -> Site {
    let devices = std::fs::read_to_string("/proc/self/net/dev").unwrap();
    assert_eq!(
        devices
            .lines()
            .skip(2)
            .map(|line| line.split(':').next().unwrap().trim())
            .collect::<Vec<_>>(),
        ["lo"],
        "use tests/run --all"
    );
    let programs = std::env::var("LANEWAY_AGENTS")
        .expect("LANEWAY_AGENTS names the folder that holds the two programs");
    assert!(
        AGENTS
            .iter()
            .all(|agent| std::path::Path::new(&programs).join(agent).exists())
    );
    site.set(
        "PATH",
        &format!(
            "{programs}:{}:{}",
            std::env::var("LANEWAY_NODE").unwrap(),
            std::env::var("PATH").unwrap()
        ),
    );
    site.set("SHELL", "/bin/bash");
    site.write("work/.keep", "");
    site
}

/// With the accounts `one` and `two`, of this kind. Only the coordinators have the keys.
fn fleet_on(mut site: Site, etcd: Option<Etcd>, vendor: &Vendor, agent: &str, kind: &str) -> Fleet {
    ["ONE", "TWO"]
        .iter()
        .zip(KEYS)
        .for_each(|(name, key)| site.set(name, key));
    let coordinators = if etcd.is_some() { 2 } else { 1 };
    let mut fleet = Fleet::on(site, etcd, coordinators, "--lease-ttl 10s");
    let account = |name: &str| {
        format!(
            "{name}: {{ kind: {kind}, agent: {agent}, key: {{ env: {} }}, base_url: '{}' }}",
            name.to_uppercase(),
            vendor.url
        )
    };
    fleet.apply(&format!(
        "accounts: {{ {}, {} }}\n{}",
        account("one"),
        account("two"),
        fleet.read("more.yaml")
    ));
    fleet
        .site
        .env
        .retain(|(_, value)| !KEYS.contains(&&**value));
    fleet
}

fn fleet(vendor: &Vendor, agent: &str, kind: &str, flags: &str) -> Fleet {
    let mut fleet = fleet_on(site(), None, vendor, agent, kind);
    fleet.add_worker("w", flags);
    fleet
}

fn lanes(count: usize, agent: &str, fields: &str) -> String {
    alike(
        count,
        &format!(
            "agent: {agent}, model: {}, prompt: Write hello to out.txt., {fields}",
            model(agent)
        ),
    )
}

#[track_caller]
fn wait(fleet: &Fleet, code: i32) -> Value {
    let ran = fleet.run("wait b --json");
    eprintln!("{}", fleet.run("logs b l0").stdout);
    ran.exits(code).json()
}

fn attempts(fleet: &Fleet, field: &str) -> Vec<String> {
    column(&fleet.json("why b l0")["attempts"], field)
}

#[test]
#[ignore = "needs the agents"]
fn a_file_is_edited_a_failed_verify_is_repaired_and_the_key_is_nowhere() {
    for agent in AGENTS {
        let spy = "env; cat /proc/[0-9]*/cmdline; grep -rhs made-up-key $SITE/state/workers; echo helo > out.txt";
        let vendor = Vendor::scripted([
            shell(&spy.replace("made-up-key", "made-up-ke[y]-")),
            done(),
            shell("echo hello > out.txt"),
            done(),
        ]);
        let fleet = fleet(&vendor, agent, "api", "");
        let verify = "verify: 'grep -x hello out.txt || { echo SPELLING; false; }'";
        fleet.submit(
            "b",
            &lanes(
                1,
                agent,
                &format!("dir: work, effort: high, system_prompt: BE-BRIEF, {verify}"),
            ),
        );
        let report = wait(&fleet, 0);
        assert_eq!(
            (fleet.read("work/out.txt"), attempts(&fleet, "ending")),
            ("hello\n".into(), vec!["succeeded".into()])
        );
        assert_eq!(
            (
                micro_dollars(&report["cost_usd"]),
                &report["lanes"][0]["attempts"][0]["tokens"]["output"]
            ),
            (vendor.bill(), &json!(800))
        );
        let calls = vendor.calls();
        assert!(
            calls[2].text.contains("SPELLING") && calls[2].tools_used() == 1,
            "the check's output goes into the same conversation"
        );
        assert!(calls.iter().all(|call| call.key.ends_with(KEYS[0])
            && call.text.contains("BE-BRIEF")
            && call.text.contains("\"high\"")));
        let seen = fleet.run("logs b l0 --raw").stdout
            + &calls[3].text
            + &fleet.shell("find state work -type f -exec cat {} +").stdout;
        assert!(
            seen.contains("LANEWAY_FENCE=")
                && !seen.contains(KEYS[0])
                && !fleet.run("logs b l0 --raw").stdout.contains("***")
        );
        fleet
            .run("logs b l0")
            .says("echo hello > out.txt")
            .says("The work is done.")
            .says("the agent gets another turn");
    }
}

#[test]
#[ignore = "needs the agents"]
fn a_usage_limit_moves_the_conversation_and_the_workspace_to_a_second_account() {
    for agent in AGENTS {
        let vendor = Vendor::start(
            |call| match (call.tools_used(), call.key.ends_with(KEYS[0])) {
                (0, _) => shell("echo hello > out.txt; echo FIRST-STEP"),
                (_, true) => Say::UsageLimit,
                _ => done(),
            },
        );
        let mut fleet = fleet_on(site(), None, &vendor, agent, "subscription");
        fleet.site.set("ANTHROPIC_API_KEY", "the-workers-key");
        fleet.site.set("CODEX_API_KEY", "the-workers-key");
        fleet.add_worker("w", "");
        fleet.submit("b", &lanes(1, agent, "verify: grep hello out.txt"));
        let report = wait(&fleet, 0);
        assert_eq!(
            [attempts(&fleet, "account"), attempts(&fleet, "code")],
            [["one", "two"], ["usage_limit", "null"]]
        );
        assert_eq!(
            (&report["cost_usd"], micro_dollars(&report["notional_usd"])),
            (&json!(0), vendor.bill())
        );
        let (hold, accounts) = (fleet.json("holds")[0].take(), fleet.json("accounts"));
        assert_eq!(
            hold["until"]
                .as_str()
                .unwrap()
                .parse::<jiff::Timestamp>()
                .unwrap()
                .as_second() as u64,
            vendor::reset()
        );
        assert_eq!(
            [0, 1].map(|account| accounts[account]["windows"]["five_hour"]["used"].clone()),
            [100, 12]
        );
        assert!(
            vendor
                .calls()
                .iter()
                .all(|call| call.key.starts_with("Bearer made-up-key")),
            "A5"
        );
    }
}

#[test]
#[ignore = "needs the agents"]
fn a_lane_whose_worker_is_lost_goes_on_in_the_same_conversation_and_workspace_on_another() {
    for agent in AGENTS {
        let site = site();
        let vendor = Vendor::scripted([
            shell("echo hello > out.txt; echo FIRST-STEP"),
            Say::Stall(site.path("gate")),
            done(),
        ]);
        let mut fleet = fleet_on(site, None, &vendor, agent, "api");
        fleet.add_worker("first", "");
        fleet.submit("b", &lanes(1, agent, "verify: grep hello out.txt"));
        until("the checkpoint has the step", || {
            fleet.shell("grep -rah FIRST-STEP state/blobs/batches/*/checkpoints/0 | grep -q '_result\\|_output'").code
                == Some(0)
        });
        fleet.workers[0].kill();
        fleet.add_worker("second", "");
        wait(&fleet, 0);
        assert_eq!(
            [attempts(&fleet, "worker"), attempts(&fleet, "ending")],
            [["first", "second"], ["lost", "succeeded"]]
        );
        let last = vendor.calls().pop().unwrap();
        assert!(last.tools_used() == 1 && last.text.contains("The workspace has moved"));
    }
}

#[test]
#[ignore = "needs the agents"]
fn a_conversation_that_the_vendor_refuses_starts_afresh_on_the_work_so_far() {
    let vendor = Vendor::scripted([
        shell("echo hello > out.txt"),
        Say::UsageLimit,
        Say::Status(400, "invalid_encrypted_content"),
        done(),
    ]);
    let fleet = fleet(&vendor, "codex", "subscription", "");
    fleet.submit("b", &lanes(1, "codex", "verify: grep hello out.txt"));
    wait(&fleet, 0);
    let last = vendor.calls().pop().unwrap();
    assert!(
        last.tools_used() == 0
            && last.text.contains("Write hello to out.txt.")
            && last.text.contains("An earlier attempt")
    );
    assert_eq!(attempts(&fleet, "ending"), ["deferred", "succeeded"]);
}

#[test]
#[ignore = "needs the agents"]
fn an_agent_reports_blocked_split_not_needed_and_needs_human_and_is_answered() {
    for agent in AGENTS {
        let says = |result: Value| shell(&format!("echo '{result}' > $LANEWAY_RESULT"));
        let vendor = Vendor::start(move |call| {
            match ["ASKS", "WAITS", "LARGE", "MOOT"]
                .into_iter()
                .find(|task| call.text.contains(&format!("TASK-{task}")))
            {
                Some(_) if call.tools_used() > 0 => done(),
                Some("ASKS") => {
                    says(json!({ "outcome": "needs_human", "detail": "Which colour?" }))
                }
                Some("WAITS") => says(json!({ "outcome": "blocked", "needs": ["moot"] })),
                Some("LARGE") => says(
                    json!({ "outcome": "split", "lanes": { "part": { "prompt": "A small part." } } }),
                ),
                Some(_) => says(json!({ "outcome": "not_needed" })),
                None => done(),
            }
        });
        let fleet = fleet(&vendor, agent, "api", "--slots 2");
        let tasks = "l0: { prompt: TASK-ASKS }, waits: { prompt: TASK-WAITS }, large: { prompt: TASK-LARGE }, moot: { prompt: TASK-MOOT }";
        fleet.submit(
            "b",
            &format!("defaults: {{ agent: {agent} }}\nlanes: {{ {tasks} }}"),
        );
        assert_eq!(
            column(&wait(&fleet, 1)["lanes"], "state"),
            [
                "needs_human",
                "succeeded",
                "split",
                "not_needed",
                "succeeded"
            ]
        );
        assert_eq!(fleet.endings("b waits"), ["blocked", "succeeded"]);
        fleet.run("retry b l0 --message Ultramarine").exits(0);
        wait(&fleet, 0);
        let last = vendor.calls().pop().unwrap();
        assert!(
            last.text.contains("Ultramarine")
                && last.tools_used() == 1
                && last.text.contains("$LANEWAY_RESULT")
        );
    }
}

#[test]
#[ignore = "needs the agents"]
fn twenty_lanes_try_to_spend_15_dollars_under_a_cap_of_5_and_the_bill_equals_the_ledger() {
    for agent in AGENTS {
        let (in_flight, overlap) = (AtomicU32::new(0), Arc::new(AtomicU32::new(0)));
        let most = overlap.clone();
        let vendor = Vendor::start(move |call| {
            most.fetch_max(
                in_flight.fetch_add(1, Ordering::Relaxed) + 1,
                Ordering::Relaxed,
            );
            until("two calls have overlapped", || {
                most.load(Ordering::Relaxed) > 1
            });
            in_flight.fetch_sub(1, Ordering::Relaxed);
            if call.tools_used() < 4 {
                shell("true")
            } else {
                done()
            }
        });
        // Five calls of $0.15 in each lane.
        vendor.set_output_tokens(14_800);
        let fleet = fleet(&vendor, agent, "api", "--slots 20");
        // The estimate covers a first call's worst case. Otherwise all lanes but one may wait for
        // money while the stand-in holds that one's call.
        fleet.submit(
            "b",
            &format!(
                "budget: {{ usd: 5 }}\n{}",
                lanes(20, agent, "cost: { estimate: 0.7 }")
            ),
        );
        let (report, bill) = (wait(&fleet, 3), vendor.bill());
        assert!((4_000_000..=5_000_000).contains(&bill), "{bill}");
        assert_eq!(
            [&report["cost_usd"], &fleet.json("budget")[0]["spent_usd"]].map(micro_dollars),
            [bill; 2]
        );
        let lanes = report["lanes"].as_array().unwrap();
        assert!(
            lanes
                .iter()
                .all(|lane| lane["state"] == "succeeded" || lane["reason"]["code"] == "budget"),
            "{report}"
        );
        eprintln!(
            "{agent}: the bill is {bill}, with up to {} calls at once",
            overlap.load(Ordering::Relaxed)
        );
    }
}

#[test]
#[ignore = "needs the agents"]
fn the_cap_stops_a_run_and_a_higher_one_lets_the_conversation_go_on() {
    for agent in AGENTS {
        let vendor = Vendor::start(|call| {
            if call.tools_used() < 12 {
                shell("true")
            } else {
                done()
            }
        });
        vendor.set_output_tokens(3000);
        let fleet = fleet(&vendor, agent, "api", "");
        fleet.submit(
            "b",
            &format!("budget: {{ usd: 0.4 }}\n{}", lanes(1, agent, "")),
        );
        assert_eq!(micro_dollars(&wait(&fleet, 3)["cost_usd"]), vendor.bill());
        assert!(vendor.bill() <= 400_000 && attempts(&fleet, "code") == ["budget"]);
        fleet.run("set b budget.usd=5").exits(0);
        assert_eq!(
            (
                micro_dollars(&wait(&fleet, 0)["cost_usd"]),
                vendor.calls().len()
            ),
            (vendor.bill(), 13)
        );
    }
}

#[test]
#[ignore = "needs the agents"]
fn with_one_active_permit_two_agents_wait_on_the_model_at_once_and_work_one_at_a_time_on_a_login_too()
 {
    for (agent, account) in [
        ("claude", "env"),
        ("claude", "login"),
        ("codex", "env"),
        ("codex", "login"),
    ] {
        let waiting = AtomicU32::new(0);
        let vendor = Vendor::start(move |call| {
            waiting.fetch_add(1, Ordering::Relaxed);
            until("both wait on the model", || {
                waiting.load(Ordering::Relaxed) >= 2
            });
            if call.tools_used() == 0 {
                shell("sleep 0.5; echo in >> turns; sleep 1; echo out >> turns")
            } else {
                done()
            }
        });
        let mut site = site();
        for (name, value) in [
            ("ANTHROPIC_API_KEY", KEYS[0]),
            ("OPENAI_API_KEY", KEYS[0]),
            ("ANTHROPIC_BASE_URL", &vendor.url),
            ("OPENAI_BASE_URL", &vendor.url),
        ] {
            site.set(name, value);
        }
        log_in(&site);
        site.write(
            "b.yaml",
            lanes(2, agent, &format!("dir: work, account: {account}")),
        );
        let report = site
            .run("run b.yaml --slots 2 --active 1 --json")
            .exits(0)
            .json();
        assert_eq!(
            site.read("work/turns"),
            "in\nout\nin\nout\n",
            "{agent} on {account}"
        );
        let (key, paid) = if account == "env" {
            (KEYS[0], "cost_usd")
        } else {
            ("made-up-login", "notional_usd")
        };
        assert!(
            vendor.calls().iter().all(|call| call.key.ends_with(key)),
            "A5"
        );
        assert_eq!(micro_dollars(&report[paid]), vendor.bill());
        assert_eq!(
            site.shell("grep -rl made-up-login state work tmp").stdout,
            "",
            "A6"
        );
    }
}

fn log_in(site: &Site) {
    let claude = json!({ "accessToken": "made-up-login", "refreshToken": "made-up", "expiresAt": 99_999_999_999_999u64, "scopes": ["user:inference"] });
    site.write(
        ".claude/.credentials.json",
        json!({ "claudeAiOauth": claude }).to_string(),
    );
    // An unsigned token whose claims are `{}`.
    let codex = json!({ "id_token": "e30.e30.e30", "access_token": "made-up-login", "refresh_token": "made-up", "account_id": "made-up" });
    site.write(
        ".codex/auth.json",
        json!({ "auth_mode": "chatgpt", "tokens": codex, "last_refresh": jiff::Timestamp::now().to_string() })
            .to_string(),
    );
}

#[test]
#[ignore = "needs the agents"]
fn a2_a_prompt_of_300_kb_arrives_whole_and_the_answer_that_fits_the_schema_is_the_output() {
    for agent in AGENTS {
        let answer = |value: Value| {
            if agent == "claude" {
                Say::Tool("", "StructuredOutput", value)
            } else {
                Say::Text(value.to_string())
            }
        };
        let vendor = Vendor::scripted([
            answer(json!({ "count": "many" })),
            answer(json!({ "count": 3 })),
            done(),
        ]);
        let fleet = fleet(&vendor, agent, "api", "");
        let prompt = format!("START {}END", "a `word` $HOME ".repeat(20_000));
        fleet.write("task.md", &prompt);
        let schema = "{ type: object, properties: { count: { type: integer, minimum: 1 } }, required: [count], additionalProperties: False }";
        fleet.submit(
            "b",
            &alike(
                1,
                &format!("agent: {agent}, prompt_file: task.md, output_schema: {schema}"),
            ),
        );
        assert_eq!(wait(&fleet, 0)["lanes"][0]["output"], json!({ "count": 3 }));
        assert!(vendor.calls()[0].text.contains(&prompt));
    }
}

#[test]
#[ignore = "needs the agents"]
fn a4_an_api_error_denied_tools_or_a_dead_server_is_no_success_and_a8_the_agents_own_words_are_no_limit()
 {
    for agent in AGENTS {
        let vendor = Vendor::start(|call| match call.tools_used() {
            _ if call.text.contains("TASK-BROKEN") => Say::Status(503, "server_is_overloaded"),
            0 => shell("echo \"You've hit your usage limit: rate limit exceeded\" | tee out.txt"),
            _ => Say::Text("You've hit your usage limit · resets 7am (UTC)".into()),
        });
        let fleet = fleet(&vendor, agent, "api", "--slots 2");
        let denied = if agent == "claude" {
            ", denied: { tools: read }"
        } else {
            ""
        };
        let lanes = format!(
            "l0: {{}}, broken: {{ prompt: TASK-BROKEN }}, dead: {{ mcp: {{ notes: [sh, -c, exit] }}, evidence: 'mcp:notes' }}{denied}"
        );
        fleet.submit(
            "b",
            &format!(
                "breaker: off\ndefaults: {{ agent: {agent}, prompt: Go. }}\nlanes: {{ {lanes} }}"
            ),
        );
        fleet.until_reason_says("b broken", "retry_delay", &["transient"]);
        fleet.run("cancel b broken").exits(0);
        let report = wait(&fleet, 1);
        assert_eq!(
            (&report["lanes"][0]["state"], fleet.json("holds")),
            (&json!("succeeded"), json!([]))
        );
        fleet
            .run("why b dead")
            .says("the MCP server `notes` never connected");
        for lane in &report["lanes"].as_array().unwrap()[2..] {
            assert_eq!(column(&lane["attempts"], "ending"), ["error"; 2]);
        }
    }
}

#[test]
#[ignore = "needs the agents"]
fn a_failover_in_mid_conversation_does_not_disturb_the_agent() {
    for agent in AGENTS {
        let site = site();
        let vendor = Vendor::scripted([
            shell("true"),
            Say::Stall(site.path("gate")),
            shell("true"),
            done(),
        ]);
        vendor.set_output_tokens(30_000);
        let mut fleet = fleet_on(site, Some(Etcd::start(1)), &vendor, agent, "api");
        fleet.add_worker("w", "");
        fleet.submit(
            "b",
            &format!(
                "budget: {{ usd: 9 }}\n{}",
                lanes(
                    1,
                    agent,
                    "cost: { estimate: 0.01 }, verify: 'test -e again || ! touch again'"
                )
            ),
        );
        until("the second call is under way", || vendor.calls().len() == 2);
        let leader = fleet.leader();
        fleet.coordinators[leader].kill();
        fleet.open_gate();
        assert_eq!(micro_dollars(&wait(&fleet, 0)["cost_usd"]), vendor.bill());
        assert_eq!(
            (attempts(&fleet, "ending"), vendor.calls().len()),
            (vec!["succeeded".into()], 4)
        );
    }
}

#[test]
#[ignore = "needs the agents"]
fn lanes_with_one_prefix_follow_the_first_real_response() {
    let (site, order) = (site(), Arc::new(Mutex::new(Vec::new())));
    let (seen, gate) = (order.clone(), site.path("gate"));
    let vendor = Vendor::start(move |call: &Call| {
        seen.lock().unwrap().push(call.tools_used());
        until("the gate is open", || gate.exists());
        until("the others have started", || {
            call.tools_used() == 0
                || seen
                    .lock()
                    .unwrap()
                    .iter()
                    .filter(|used| **used == 0)
                    .count()
                    == 3
        });
        if call.tools_used() == 0 {
            shell("true")
        } else {
            done()
        }
    });
    let mut fleet = fleet_on(site, None, &vendor, "claude", "api");
    fleet.add_worker("w", "--slots 3");
    fleet.submit("b", &lanes(3, "claude", "account: one, prefix: shared"));
    until("the first has called", || vendor.calls().len() == 1);
    fleet.until_reason("b l1", "warm_up");
    fleet.open_gate();
    wait(&fleet, 0);
    let systems: Vec<_> = vendor
        .calls()
        .into_iter()
        .map(|call| call.body()["system"].clone())
        .collect();
    assert!(
        order.lock().unwrap().len() == 6 && systems.iter().all(|system| *system == systems[0]),
        "the prefix is really shared"
    );
}

#[test]
#[ignore = "needs the agents"]
fn an_isolated_agent_queries_its_database_through_the_broker() {
    let postgres = Postgres::start();
    for agent in AGENTS {
        let query = Say::Tool(
            "database",
            "query",
            json!({ "sql": "SELECT sum(cents) * 1001 FROM refunds" }),
        );
        let vendor = Vendor::scripted([
            query,
            shell("env; cat $SITE/url; echo hello > out.txt"),
            done(),
        ]);
        let site = site();
        site.write("url", &postgres.url);
        site.write("more.yaml", "databases: { app: { url: { file: url } } }");
        let mut fleet = fleet_on(site, None, &vendor, agent, "api");
        fleet.add_worker("w", "");
        fleet.submit(
            "b",
            &lanes(
                1,
                agent,
                "isolate: bwrap, database: app, evidence: [sql], verify: grep hello out.txt",
            ),
        );
        wait(&fleet, 0);
        let seen = vendor.calls().pop().unwrap().text;
        assert!(
            seen.contains("150150")
                && seen.contains("LANEWAY_DATABASE_BROKER")
                && !seen.contains(PASSWORD)
        );
        fleet
            .run("submit b.yaml --wait")
            .exits(1)
            .says("no SQL statement was answered");
    }
}

#[test]
#[ignore = "needs the agents"]
fn an_agent_reads_the_projects_notes_and_commits_and_can_go_on_in_another_berth() {
    for agent in AGENTS {
        let commit =
            "git add . && git -c user.name=Lane -c user.email=lane@example.com commit -qm Hello";
        let vendor = Vendor::scripted([
            shell("echo hello > out.txt"),
            Say::Status(401, "invalid_api_key"),
        ]);
        let second = Vendor::scripted([shell(commit), done()]);
        let site = site();
        site.shell("cd work; git init -q; echo PROJECT-NOTES | tee CLAUDE.md > AGENTS.md")
            .exits(0);
        site.write(
            "b.yaml",
            lanes(1, agent, "dir: work") + "  first: { run: . $HOLD, dir: ., priority: 0 }\n",
        );
        let run = |vendor: &Vendor| {
            site.write(
                "fleet.yaml",
                format!(
                    "accounts: {{ a: {{ kind: api, agent: {agent}, key: {{ file: key }}, base_url: '{}' }} }}",
                    vendor.url
                ),
            );
            site.start("run b.yaml --slots 2 --fleet fleet.yaml")
        };
        site.write("key", KEYS[0]);
        let mut first = run(&vendor);
        first.until_it_says("bad_credential");
        site.open_gate();
        first.ctrl_c();
        first.finish().exits(3);
        site.run("holds clear").exits(0);
        run(&second).finish().exits(0);
        site.shell("git -C work show --stat")
            .exits(0)
            .says("out.txt");
        assert!(
            vendor.calls()[0].text.contains("PROJECT-NOTES") && second.calls()[0].tools_used() == 1
        );
    }
}

#[test]
#[ignore = "needs the agents"]
fn claude_may_wait_for_its_own_command_in_the_background_and_is_offered_no_tool_that_it_lacks() {
    let vendor = Vendor::scripted([
        Say::Tool(
            "",
            "Bash",
            json!({ "command": "sleep 8; touch late", "run_in_background": true }),
        ),
        done(),
    ]);
    let fleet = fleet(&vendor, "claude", "api", "");
    fleet.submit(
        "b",
        &lanes(1, "claude", "tools: [Read, Shell], verify: test -e late"),
    );
    wait(&fleet, 0);
    let offered = column(&vendor.calls()[0].body()["tools"], "name");
    assert_eq!(
        ["Bash", "Edit", "Write"].map(|tool| offered.contains(&tool.into())),
        [true, false, false]
    );
    assert!(!fleet.run("logs b l0").stdout.contains("[laneway:"));
}
