//! An agent of the fleet file. It is made up, and misbehaves as its prompt says.

use serde_json::{Value, json};

use crate::support::fleet::Fleet;
use crate::support::site::Site;
use crate::support::vendor::{Say, Vendor, done};
use crate::support::{column, made_up_agent, micro_dollars};

fn fleet(vendor: &Vendor) -> Fleet {
    let site = Site::new();
    site.write("key", "made-up-key");
    let mut fleet = Fleet::on(site, None, 1, "");
    let account =
        json!({ "kind": "api", "agent": "mine", "key": { "file": "key" }, "base_url": vendor.url });
    let settings = json!({ "relaunches": 0, "breaker_errors": 100, "sick_errors": 100 });

    fleet.apply(&json!({ "agents": { "mine": made_up_agent() }, "accounts": { "team": account }, "settings": settings }).to_string());
    fleet.add_worker("w", "--slots 6");
    fleet
}

#[test]
fn it_runs_by_its_command_with_its_servers_and_only_the_lanes_tools_and_is_metered() {
    let vendor = Vendor::scripted([done()]);
    let fleet = fleet(&vendor);
    let lane = "agent: mine, prompt: Be GREEDY., effort: high, mcp: { notes: { command: cat } }";
    fleet.submit(
        "b",
        &format!("budget: {{ usd: 2 }}\nlanes: {{ l: {{ {lane} }} }}"),
    );

    let report = fleet.run("wait b --json").exits(0).json();
    fleet
        .run("logs b l")
        .says("execute=allow_once fetch=reject_once notes");
    assert_eq!(
        (micro_dollars(&report["cost_usd"]), vendor.bill()),
        (4400, 4400)
    );

    let call = &vendor.calls()[0];
    let body = call.body();
    assert_eq!(call.key, "Bearer made-up-key");
    assert_eq!(
        json!([
            body["n"],
            body["web_search_options"],
            body["max_tokens"],
            body["reasoning_effort"]
        ]),
        json!([null, null, 32_000, "high"])
    );
}

#[test]
fn one_that_hangs_floods_or_breaks_the_protocol_ends_its_own_attempt_and_no_other() {
    let fleet = fleet(&Vendor::scripted([done()]));
    let lanes = [
        ("HANG, first_response_timeout: 3s", "3s"),
        ("FLOOD", "is not the Agent Client Protocol"),
        ("CRASH", "it has exited"),
        ("NONSENSE", "no `stopReason`"),
        ("IDLE", "made no call through the relay"),
        ("Work.", ""),
    ];
    let file = lanes
        .iter()
        .enumerate()
        .map(|(at, (prompt, _))| format!("  l{at}: {{ agent: mine, prompt: {prompt} }}\n"));
    fleet.submit("b", &format!("lanes:\n{}", String::from_iter(file)));

    let report = fleet.run("wait b --json").exits(1).json();
    let states = column(&report["lanes"], "state");
    assert_eq!(
        states.iter().position(|state| state == "succeeded"),
        Some(5),
        "{states:?}"
    );
    for (at, (_, cause)) in lanes.iter().enumerate() {
        fleet.run(&format!("why b l{at}")).says(cause);
    }
}

#[test]
fn a_refused_call_is_no_success_though_the_agent_ends_normally() {
    let fleet = fleet(&Vendor::scripted([Say::Status(402, "insufficient_quota")]));
    fleet.submit("b", "lanes: { l: { agent: mine, prompt: Work. } }");

    let endings = || column(&fleet.json("why b l")["attempts"], "ending");
    crate::support::until("the attempt has ended", || {
        endings()
            .iter()
            .any(|it| !["running", "null"].contains(&&**it))
    });
    assert_eq!(endings(), ["deferred"]);
    fleet.run("holds").says("team");
}

#[test]
fn a_fleet_file_with_an_agent_that_could_not_work_is_refused() {
    let site = Site::new();
    let with = |field: &str, value: Value| {
        let mut agent = made_up_agent();
        agent[field] = value;
        json!({ "agents": { "mine": agent } })
    };
    let account = |fields: &str| {
        serde_json::from_str::<Value>(&format!(
            r#"{{ "accounts": {{ "a": {{ "kind": "api", {fields} }} }} }}"#
        ))
        .unwrap()
    };

    for (file, cause) in [
        (with("command", json!("mine --acp")), "is a list"),
        (with("command", json!([])), "has no `command`"),
        (with("protocol", Value::Null), "has no `protocol`"),
        (with("env", json!({})), "go through the relay"),
        (with("files", json!({ "../x": "" })), "not a path below"),
        (
            with("files", json!({ "x": "${{ uri }}" })),
            "is none of url",
        ),
        (
            json!({ "agents": { "claude": made_up_agent() } }),
            "built-in agent",
        ),
        (account(r#""agent": "mine""#), "`agents` does not have it"),
        (
            account(r#""agent": "qwen", "protocol": "gemini""#),
            "by chat, and not by gemini",
        ),
        (
            account(r#""agent": "goose", "protocol": "anthropic""#),
            "needs a `key`",
        ),
    ] {
        site.write("fleet.yaml", file.to_string());
        site.run("check --fleet fleet.yaml").exits(2).says(cause);
    }
}
