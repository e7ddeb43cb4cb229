//! One contract for all seven agents, in each protocol that each of them has.

use serde_json::json;

use super::{KEYS, attempts, fleet_on, site, wait};
use crate::support::fleet::Fleet;
use crate::support::vendor::{self, Call, Say, Vendor, done, shell};
use crate::support::{alike, micro_dollars, until};

fn vendor() -> Vendor {
    Vendor::start(|call: &Call| match call {
        _ if !call.has_tools() => done(),
        _ if call.text.contains("TASK-ENDLESS") => shell(&format!("echo {}", call.tools_used())),
        _ if !call.text.contains("FIRST-STEP") => shell(
            "env; grep -rhs made-up-ke[y]- $SITE/state/workers; echo helo > out.txt; echo FIRST-$(echo STEP)",
        ),
        _ if !call.text.contains("SPELLING-WRONG") => done(),
        _ if call.key.ends_with(KEYS[0]) => Say::RateLimit,
        _ if !call.text.contains("SECOND-STEP") => {
            shell("sed -i s/helo/hello/ out.txt; echo SECOND-$(echo STEP)")
        }
        _ => done(),
    })
}

/// A model whose price the stand-in knows.
pub fn model(protocol: &str) -> &'static str {
    match protocol {
        "gemini" => "gemini-3.8-flash",
        "anthropic" => vendor::model("claude"),
        _ => vendor::model("codex"),
    }
}

fn fleet_for(vendor: &Vendor, agent: &str, protocol: &str) -> Fleet {
    fleet_on(
        site(),
        None,
        vendor,
        agent,
        &format!("api, protocol: {protocol}"),
    )
}

fn keeps_the_contract(agent: &str, protocol: &str) {
    let vendor = vendor();
    let task = format!("agent: {agent}, model: {}", model(protocol));
    let mut fleet = fleet_for(&vendor, agent, protocol);
    fleet.add_worker("first", "");

    // A file is edited, `verify` fails, and the turn that is to repair that meets a limit.
    fleet.run("holds set two --for 1h").exits(0);
    let verify = "grep -x hello out.txt || { printf SPELLING-%s WRONG; false; }";
    let lane = format!("{task}, prompt: Write hello to out.txt., verify: '{verify}'");
    fleet.submit("b", &alike(1, &lane));
    until("the attempt has ended", || {
        !["running", "null"].contains(&&*attempts(&fleet, "ending").pop().unwrap_or("null".into()))
    });
    assert_eq!(
        attempts(&fleet, "ending"),
        ["deferred"],
        "{}",
        fleet.run("logs b l0").stdout
    );

    // The conversation and the workspace go on at another worker, on another account.
    fleet.run("holds set one --for 1h").exits(0);
    fleet.workers[0].kill();
    until("the first worker is gone", || {
        fleet.worker_state("first") != "ready"
    });
    fleet.add_worker("second", "");
    fleet.run("holds clear two").exits(0);
    let report = wait(&fleet, 0);
    assert_eq!(attempts(&fleet, "worker"), ["first", "second"]);
    assert_eq!(micro_dollars(&report["cost_usd"]), vendor.bill());
    fleet
        .run("logs b l0 --attempt 1")
        .says("echo helo > out.txt")
        .says("The work is done.");
    let seen = String::from_iter(vendor.calls().into_iter().map(|call| call.text));
    assert!(seen.contains("LANEWAY_FENCE=") && KEYS.iter().all(|key| !seen.contains(key)));

    let before = vendor.bill();
    vendor.set_output_tokens(6000);
    fleet.submit(
        "c",
        &format!(
            "budget: {{ usd: 0.4 }}\n{}",
            alike(1, &format!("{task}, prompt: TASK-ENDLESS"))
        ),
    );
    let report = fleet.run("wait c --json").exits(3).json();
    let bill = vendor.bill() - before;
    assert_eq!(
        (
            &report["lanes"][0]["reason"]["code"],
            micro_dollars(&report["cost_usd"])
        ),
        (&json!("budget"), bill)
    );
    assert!((1..=400_000).contains(&bill), "{bill}");
}

fn has_its_servers(agent: &str, protocol: &str) {
    let vendor = Vendor::scripted([done()]);
    let mut fleet = fleet_for(&vendor, agent, protocol);
    fleet.add_worker("w", "");
    let server =
        json!({ "command": ["python3", "-c", include_str!("../../support/mcp_server.py")] });
    let lane = json!({ "agent": agent, "model": model(protocol), "prompt": "Look.", "mcp": { "notes": server } });
    fleet.submit("b", &json!({ "lanes": { "l0": lane } }).to_string());

    wait(&fleet, 0);
    // Codex names only the server until the model asks for its tools.
    let first = vendor.calls().into_iter().find(Call::has_tools).unwrap();
    assert!(
        ["read_the_notes", "mcp__notes"]
            .iter()
            .any(|name| first.text.contains(name))
    );
}

macro_rules! contracts {
    ($($name:ident: $agent:literal, $protocol:literal;)*) => {$(
        #[test]
        #[ignore = "needs the agents"]
        fn $name() {
            keeps_the_contract($agent, $protocol);
            super::review::reviews_in_a_closed_network($agent, $protocol);
            has_its_servers($agent, $protocol);
            super::steering::is_told_in_mid_run($agent, $protocol);
        }
    )*};
}

contracts! {
    claude: "claude", "anthropic";
    codex: "codex", "responses";
    opencode: "opencode", "chat";
    opencode_on_anthropic: "opencode", "anthropic";
    copilot: "copilot", "chat";
    copilot_on_anthropic: "copilot", "anthropic";
    gemini: "gemini", "gemini";
    qwen: "qwen", "chat";
    goose: "goose", "chat";
    goose_on_anthropic: "goose", "anthropic";
}

#[test]
#[ignore = "needs the agents"]
fn twenty_agents_of_mixed_kinds_stay_under_one_cap_and_the_ledger_is_the_bill() {
    let kinds = [
        ("claude", "anthropic"),
        ("codex", "responses"),
        ("gemini", "gemini"),
        ("goose", "chat"),
        ("opencode", "chat"),
        ("copilot", "chat"),
        ("qwen", "chat"),
    ];
    // Each lane would spend over $0.75.
    let vendor = Vendor::start(|call| {
        let steps = if call.text.contains("\"contents\"") {
            11
        } else {
            3
        };
        if call.has_tools() && call.tools_used() < steps {
            shell(&format!("echo {}", call.tools_used()))
        } else {
            done()
        }
    });
    vendor.set_output_tokens(19_000);

    let mut site = site();
    site.set("ONE", KEYS[0]);
    let mut fleet = Fleet::on(site, None, 1, "--lease-ttl 30s");
    let agents = kinds.map(|(agent, _)| agent).join(", ");
    fleet.apply(&format!("accounts: {{ all: {{ kind: api, agent: [{agents}], key: {{ env: ONE }}, base_url: '{}' }} }}", vendor.url));
    fleet.add_worker("w", "--slots 5");

    let lanes = kinds
        .iter()
        .cycle()
        .take(20)
        .enumerate()
        .map(|(at, (agent, protocol))| {
            format!(
                "  l{at}: {{ agent: {agent}, model: {}, prompt: Count. }}\n",
                model(protocol)
            )
        });
    fleet.submit(
        "b",
        &format!("budget: {{ usd: 5 }}\nlanes:\n{}", String::from_iter(lanes)),
    );
    let report = wait(&fleet, 3);

    assert_eq!(micro_dollars(&report["cost_usd"]), vendor.bill());
    assert!(
        (4_000_000..=5_000_000).contains(&vendor.bill()),
        "{}",
        vendor.bill()
    );
    assert_eq!(vendor.protocols_used(), 4);
}
