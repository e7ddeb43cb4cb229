//! The metering relay, called by a script in the agent's place.

use serde_json::{Value, json};

use crate::support::fleet::Fleet;
use crate::support::site::Site;
use crate::support::vendor::{Say, Vendor, done, model};
use crate::support::{alike, micro_dollars, until};

const AGENTS: [&str; 2] = ["claude", "codex"];
const CODEX_FAILS: &str = r#"{"type": "turn.failed", "error": {"message": "No luck."}}"#;
const CLAUDE_FAILS: &str =
    r#"{"type": "result", "subtype": "success", "is_error": true, "result": "No luck."}"#;

/// In the script, `$WHOLE` and `$STREAM` are requests.
fn site(vendor: &Vendor, agent: &str, script: &str, lane: &str) -> Site {
    let mut site = Site::with(
        "b.yaml",
        &alike(
            1,
            &format!("agent: {agent}, prompt: x, isolate: none, {lane}"),
        ),
    );
    site.fake_agent(agent, script);
    site.write("key", "the-real-key\n");
    site.write(
        "fleet.yaml",
        format!(
            "accounts: {{ a: {{ kind: api, agent: {agent}, key: {{ file: key }}, base_url: '{}' }} }}\n",
            vendor.url
        ),
    );
    for (name, stream) in [("WHOLE", false), ("STREAM", true)] {
        site.set(
            name,
            &json!({ "model": model(agent), "stream": stream }).to_string(),
        );
    }
    site
}

fn run(site: &Site, code: i32) -> Value {
    site.run("run b.yaml --fleet fleet.yaml --json")
        .exits(code)
        .json()
}

#[test]
fn streamed_and_whole_replies_are_booked_at_their_true_cost_and_a_refused_call_at_none() {
    for agent in AGENTS {
        let vendor = Vendor::scripted([Say::Status(500, "api_error"), done()]);
        let site = site(
            &vendor,
            agent,
            r#"for body in "$WHOLE" "$WHOLE" "$STREAM"; do call "$body" >> $SITE/replies; done; replay ok"#,
            "",
        );
        let report = run(&site, 0);
        assert_eq!(
            (micro_dollars(&report["cost_usd"]), &report["unmetered_usd"]),
            (vendor.bill(), &json!(0))
        );
        assert_eq!(report["lanes"][0]["attempts"][0]["tokens"]["output"], 400);
        assert!(
            ["api_error", "input_tokens", "data: "]
                .iter()
                .all(|words| site.read("replies").contains(words))
        );
        assert!(
            vendor
                .calls()
                .iter()
                .all(
                    |call| call.key.trim_start_matches("Bearer ") == "the-real-key"
                        && call.text.contains("tokens\":32000")
                )
        );
    }
}

#[test]
fn a_reply_passes_as_it_comes_and_one_that_is_cut_off_counts_at_its_worst_case() {
    for agent in AGENTS {
        let gate = Site::new();
        let vendor = Vendor::scripted([Say::Stall(gate.path("gate")), Say::Cut]);
        let site = site(
            &vendor,
            agent,
            r#"call "$STREAM" > $SITE/reply; call "$STREAM" > /dev/null; replay ok"#,
            "",
        );
        let mut run = site.start("run b.yaml --fleet fleet.yaml --json");
        until("the first event has come", || {
            site.read("reply").contains("data: ")
        });
        gate.open_gate();
        let presumed = micro_dollars(&run.finish().exits(0).json()["presumed_usd"]);
        assert!((320_000..350_000).contains(&presumed), "{presumed}");
    }
}

#[test]
fn at_the_cap_a_call_is_shortened_and_then_refused_and_so_is_every_later_one() {
    for (agent, last) in [("claude", 4000), ("codex", 8000)] {
        let vendor = Vendor::scripted([done()]);
        vendor.set_output_tokens(1_000_000);
        let script =
            r#"for n in 1 2 3 4 5 6; do call "$WHOLE" > $SITE/reply; done; replay relay-refusal"#;
        let mut site = site(&vendor, agent, script, "cost: { max: 0.6 }");
        let report = run(&site, 3);
        let asked: Vec<u64> = vendor
            .calls()
            .iter()
            .map(|call| {
                call.body()["max_tokens"]
                    .as_u64()
                    .or(call.body()["max_output_tokens"].as_u64())
                    .unwrap()
            })
            .collect();
        assert_eq!(
            (asked, micro_dollars(&report["cost_usd"])),
            (vec![32_000, 16_000, last], vendor.bill()),
        );
        assert!(
            site.read("reply").contains("lane_budget_exhausted")
                && report["lanes"][0]["reason"]["code"] == "budget"
        );
        site.fake_agent(agent, "replay ok");
        site.write("b.yaml", site.read("b.yaml").replace("0.6", "5"));
        run(&site, 0);
    }
}

#[test]
fn under_a_cap_an_unpriced_model_and_a_tool_at_the_vendor_are_refused_by_name() {
    let vendor = Vendor::scripted([done()]);
    let script = r#"call '{"model": "claude-sonnet-5-6", "tools": [{"type": "web_search_20260209"}]}' > $SITE/search; call '{"model": "novel-1"}' > /dev/null; replay ok"#;
    let site = site(&vendor, "claude", script, "cost: { max: 5 }");
    site.run("run b.yaml --fleet fleet.yaml")
        .exits(1)
        .says("the model `novel-1` has no known price");
    assert!(vendor.calls().is_empty() && site.read("search").contains("web_search_20260209"));
    site.write(
        "fleet.yaml",
        site.read("fleet.yaml")
            + "prices: { novel-1: { input: 100, output: 10, cache_read: 0, cache_write: 0, max_output: 50 } }",
    );
    assert_eq!(run(&site, 0)["cost_usd"], 0.1005);
}

#[test]
fn with_no_cap_an_unpriced_model_is_booked_as_the_agent_reports_it() {
    let vendor = Vendor::scripted([done()]);
    let report = run(
        &site(
            &vendor,
            "claude",
            r#"call '{"model": "novel-1"}' > /dev/null; replay ok"#,
            "",
        ),
        0,
    );
    assert_eq!(
        (&report["unmetered_usd"], vendor.calls().len()),
        (&json!(0.0188), 1)
    );
}

#[test]
fn a_token_opens_only_calls_to_a_model_and_dies_with_its_attempt() {
    let vendor = Vendor::scripted([done()]);
    let script = r#"echo "-H x-api-key:$ANTHROPIC_API_KEY $ANTHROPIC_BASE_URL" > $SITE/pass; curl -s -d {} $(cat $SITE/pass)/v1/messages/batches > $SITE/reply; replay ok"#;
    let mut fleet = Fleet::on(site(&vendor, "claude", script, ""), None, 1, "");
    fleet.run("apply fleet.yaml").exits(0);
    fleet.add_worker("w", "");
    fleet.run("submit b.yaml --wait").exits(0);
    fleet
        .shell(r#"curl -s -d "$WHOLE" $(cat pass)/v1/messages"#)
        .says("its attempt has ended");
    assert!(vendor.calls().is_empty() && fleet.read("reply").contains("only calls to a model"));
}

#[test]
fn an_attempt_whose_worker_dies_in_mid_call_is_charged_its_whole_reservation() {
    let gate = Site::new();
    let vendor = Vendor::scripted([done(), Say::Stall(gate.path("gate"))]);
    let mut fleet = Fleet::on(
        site(
            &vendor,
            "claude",
            r#"call "$STREAM"; call "$STREAM""#,
            "on_lost: fail",
        ),
        None,
        1,
        "",
    );
    fleet.run("apply fleet.yaml").exits(0);
    fleet.add_worker("w", "");
    fleet.run("submit b.yaml").exits(0);
    until("the second call is under way", || vendor.calls().len() == 2);
    fleet.workers[0].kill();
    fleet.add_worker("w", "");
    assert_eq!(fleet.run("wait b --json").exits(1).json()["cost_usd"], 1);
}

#[test]
fn an_error_before_any_output_costs_only_the_input_that_the_vendor_has_counted() {
    for (agent, cost) in [("claude", 7410), ("codex", 0)] {
        let report = run(
            &site(
                &Vendor::scripted([Say::Overloaded]),
                agent,
                r#"call "$STREAM" > /dev/null; replay ok"#,
                "",
            ),
            0,
        );
        assert_eq!(micro_dollars(&report["cost_usd"]), cost);
    }
}

#[test]
fn a_document_is_counted_by_the_vendor_and_so_fits_a_small_cap() {
    let vendor = Vendor::scripted([done()]);
    let script = r#"call '{"model": "claude-sonnet-5-6", "messages": [{"content": [{"type": "document"}]}]}' > /dev/null; replay ok"#;
    assert_eq!(
        run(&site(&vendor, "claude", script, "cost: { max: 0.5 }"), 0)["cost_usd"],
        0.0094
    );
}

#[test]
fn the_vendors_last_status_defers_a_lane_whatever_its_agent_makes_of_it() {
    let cases = [
        ("codex", Say::Status(503, "server_error"), "transient"),
        (
            "codex",
            Say::Status(429, "project_spend_limit_exceeded"),
            "out_of_credit",
        ),
        ("claude", Say::Status(402, "billing_error"), "out_of_credit"),
    ];
    for (agent, say, code) in cases {
        let (vendor, failure) = (
            Vendor::scripted([say]),
            if agent == "codex" {
                CODEX_FAILS
            } else {
                CLAUDE_FAILS
            },
        );
        let site = site(
            &vendor,
            agent,
            &format!(r#"call "$WHOLE" > /dev/null; echo '{failure}'; exit 1"#),
            "",
        );
        let _run = site.start("run b.yaml --fleet fleet.yaml");
        let attempt = || {
            site.run("status b --json")
                .stdout
                .parse()
                .map(|it: Value| it["lanes"][0]["attempts"][0].clone())
        };
        until("an attempt has ended", || {
            attempt().is_ok_and(|attempt| attempt["ending"].is_string())
        });
        let attempt = attempt().unwrap();
        assert_eq!(
            [&attempt["ending"], &attempt["code"]],
            ["deferred", code],
            "{attempt:#}"
        );
    }
}

#[test]
fn a_call_asks_for_the_standard_tier_and_is_priced_by_what_its_reply_says() {
    for (agent, tier) in [("claude", "standard_only"), ("codex", "default")] {
        let vendor = Vendor::scripted([Say::AtAPremium, Say::AtAPremium, done()]);
        let script = r#"for body in "$WHOLE" "$STREAM" "$STREAM"; do call "$body" > /dev/null; done; replay ok"#;
        let report = run(&site(&vendor, agent, script, "cost: { max: 5 }"), 0);
        assert_eq!(micro_dollars(&report["cost_usd"]), vendor.bill());
        assert!(
            vendor
                .calls()
                .iter()
                .all(|call| call.body()["service_tier"] == tier)
        );
    }
}

#[test]
fn under_a_cap_no_field_of_unknown_cost_reaches_the_vendor() {
    let script = r#"for field in '"mcp_servers": [{}]' '"fallbacks": [{}]'; do
        call "{\"model\": \"claude-sonnet-5-6\", $field}" >> $SITE/replies; done; replay ok"#;
    for (cap, fields) in [("cost: { max: 5 }", 0), ("", 2)] {
        let vendor = Vendor::scripted([done()]);
        let site = site(&vendor, "claude", script, cap);
        run(&site, 0);
        assert_eq!(
            vendor
                .calls()
                .iter()
                .filter(|call| call.text.contains("[{}]"))
                .count(),
            fields
        );
        assert_eq!(
            site.read("replies")
                .contains("`mcp_servers` has the vendor do work"),
            fields == 0
        );
    }
}
