//! An agent of the fleet file. It is made up, and misbehaves as its prompt says.

use serde_json::{Value, json};

use crate::support::fleet::Fleet;
use crate::support::site::Site;
use crate::support::vendor::{Say, Vendor, done};
use crate::support::{column, micro_dollars};

const PROGRAM: &str = r#"
import json, os, sys, time, urllib.request

def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

def say(text):
    send(method="session/update", params={"update": {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}})

def may(kind):
    options = [{"optionId": it, "kind": it} for it in ["allow_once", "reject_once"]]
    send(id=kind, method="session/request_permission", params={"toolCall": {"toolCallId": kind, "kind": kind}, "options": options})
    return kind + "=" + json.loads(input())["result"]["outcome"]["optionId"]

def ask(prompt):
    body = {"model": sys.argv[1], "stream": True, "messages": [{"role": "user", "content": prompt}], "tools": [], **extra(prompt)}
    headers = {"authorization": "Bearer " + os.environ["MINE_KEY"], "content-type": "application/json"}
    try:
        urllib.request.urlopen(urllib.request.Request(os.environ["MINE_URL"] + "/chat/completions", json.dumps(body).encode(), headers)).read()
    except OSError:
        pass

def extra(prompt):
    return {"n": 50, "web_search_options": {}} if "GREEDY" in prompt else {}

for line in sys.stdin:
    request = json.loads(line)
    result = {"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"}
    if request["method"] == "session/new":
        servers = [it["name"] for it in request["params"]["mcpServers"]]
    if request["method"] == "session/prompt":
        prompt = request["params"]["prompt"][0]["text"]
        if "HANG" in prompt:
            time.sleep(1000)
        while "FLOOD" in prompt:
            print("x" * 1000)
        if "CRASH" in prompt:
            sys.exit(3)
        if "IDLE" not in prompt:
            ask(prompt)
        if "NONSENSE" in prompt:
            result = []
        say(" ".join([may("execute"), may("fetch"), *servers]))
    send(id=request["id"], result=result)
"#;

fn mine() -> Value {
    json!({
        "command": ["python3", "${{ home }}/mine.py", "${{ model }}"], "protocol": "chat", "files": { "mine.py": PROGRAM },
        "env": { "MINE_URL": "${{ url }}/v1", "MINE_KEY": "${{ key }}" },
    })
}

fn fleet(vendor: &Vendor) -> Fleet {
    let site = Site::new();
    site.write("key", "made-up-key");
    let mut fleet = Fleet::on(site, None, 1, "");
    let account =
        json!({ "kind": "api", "agent": "mine", "key": { "file": "key" }, "base_url": vendor.url });
    let settings = json!({ "relaunches": 0, "breaker_errors": 100, "sick_errors": 100 });

    fleet.apply(&json!({ "agents": { "mine": mine() }, "accounts": { "team": account }, "settings": settings }).to_string());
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
        let mut agent = mine();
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
        (json!({ "agents": { "claude": mine() } }), "built-in agent"),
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
