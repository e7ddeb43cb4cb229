//! `laneway mcp`, with its messages written by hand. The real Claude Code drives it in `real_agents`.

use serde_json::{Value, json};

use crate::support::column;
use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;

/// Gives the answers to these requests, each a method with its parameters.
fn ask(site: &Site, command: &str, requests: &[(&str, Value)]) -> Vec<Value> {
    let line = |(id, (method, params)): (usize, &(&str, Value))| {
        format!(
            "{}\n",
            json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
        )
    };
    let notification = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
    site.write(
        "requests",
        format!(
            "{notification}\n\n{}",
            String::from_iter(requests.iter().enumerate().map(line))
        ),
    );

    let answers = site.shell(&format!("{command} < requests")).exits(0).stdout;
    answers
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn call(tool: &str, arguments: Value) -> (&'static str, Value) {
    (
        "tools/call",
        json!({ "name": tool, "arguments": arguments }),
    )
}

/// Whether it is an error, and its text.
fn outcome(answer: &Value) -> (bool, &str) {
    (
        answer["result"]["isError"] == true,
        answer["result"]["content"][0]["text"].as_str().unwrap(),
    )
}

#[test]
fn its_tools_are_the_commands_and_no_argument_passes_for_a_flag() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.add_worker("w", "");
    fleet.submit("b", r#"lanes: { a: { run: 'seq 100000; echo "$LANEWAY_MESSAGE" > $SITE/heard; test -n "$LANEWAY_MESSAGE"' } }"#);
    fleet.run("wait b").exits(1);

    let answers = ask(
        &fleet,
        "$LANEWAY mcp",
        &[
            call("inbox", json!({ "limit": 5 })),
            call("logs", json!({ "batch": "b", "lane": "a" })),
            call("dismiss", json!({ "batch": "--all" })),
            call("cancel", json!({ "lane": "b" })),
            call("status", json!({ "coordinator": "elsewhere" })),
            call(
                "tell",
                json!({ "batch": "b", "lane": "a", "text": "--json $(id)" }),
            ),
            call("coordinator", json!({})),
        ],
    );
    let [inbox, log] = [0, 1].map(|at| outcome(&answers[at]).1);
    assert!(
        inbox.contains("b@1: a failed") && log.len() < 70_000 && log.ends_with("\n100000\n"),
        "{inbox}"
    );
    assert_eq!(
        [2, 3, 4, 5].map(|at| outcome(&answers[at]).0),
        [true, true, true, false]
    );
    assert_eq!(answers[6]["error"]["code"], -32601);
    fleet.run("wait b").exits(0);
    assert_eq!(fleet.read("heard"), "--json $(id)\n");
    fleet
        .shell("echo '{' | $LANEWAY mcp")
        .exits(0)
        .says("-32700");
}

#[test]
fn a_viewers_token_changes_nothing_through_it() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.add_worker("w", "");
    fleet.submit("b", "lanes: { a: { run: 'false' } }");
    fleet.run("wait b").exits(1);
    let before = fleet.json("status b");

    let (lane, batch) = (
        json!({ "batch": "b", "lane": "a" }),
        json!({ "batch": "b@1" }),
    );
    let mut calls =
        Vec::from(["approve", "retry", "dismiss", "cancel"].map(|tool| call(tool, lane.clone())));
    calls.extend(["pause", "resume", "delete"].map(|tool| call(tool, batch.clone())));
    calls.extend([
        call("tell", json!({ "batch": "b", "lane": "a", "text": "x" })),
        call("set", json!({ "batch": "b", "settings": ["parallel=2"] })),
        call("cache_clear", json!({})),
    ]);
    for answer in ask(&fleet, "LANEWAY_TOKEN=viewer-secret $LANEWAY mcp", &calls) {
        assert!(
            matches!(outcome(&answer), (true, text) if text.contains("the viewer token may not")),
            "{answer}"
        );
    }
    assert_eq!(fleet.json("status b"), before);

    // The state folder's socket would let that token do everything.
    fleet
        .shell("env -u LANEWAY_COORDINATOR LANEWAY_TOKEN=viewer-secret $LANEWAY mcp < requests")
        .exits(2)
        .says("asks for no token");
    let listed = ask(
        &fleet,
        "$LANEWAY mcp --read-only",
        &[("tools/list", json!({})), calls.remove(1)],
    );
    assert_eq!(
        column(&listed[0]["result"]["tools"], "name").join(" "),
        "inbox batches status why logs diff queue"
    );
    assert!(listed[1]["error"].is_object());
}
