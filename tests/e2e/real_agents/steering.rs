//! The real programs are told something in mid-run, and Claude Code drives `laneway mcp`.

use serde_json::json;

use super::{contract, fleet_on, set_up, site, wait};
use crate::support::etcd::Etcd;
use crate::support::fleet::Fleet;
use crate::support::site::Site;
use crate::support::vendor::{Say, Vendor, done, model, shell};
use crate::support::{LANEWAY, micro_dollars, until};

/// The agent is in a tool that would never end, and the leader dies as soon as it has taken the message.
pub fn is_told_in_mid_run(agent: &str, protocol: &str) {
    let vendor = Vendor::start(|call| match call {
        _ if !call.has_tools() || call.text.contains("HAS-HEARD") => done(),
        _ if call.text.contains("PAINT-IT-BLUE") => {
            shell("echo blue >> out.txt; echo HAS-$(echo HEARD)")
        }
        _ => shell("echo first > out.txt; sleep 600"),
    });
    let etcd = ["claude", "codex"].contains(&agent).then(|| Etcd::start(1));
    let mut fleet = fleet_on(
        set_up(Site::with_remote()),
        etcd,
        &vendor,
        agent,
        &format!("api, protocol: {protocol}"),
    );
    fleet.add_worker("w", "");
    let lane = json!({ "agent": agent, "model": contract::model(protocol), "prompt": "Paint it.", "land": "branch" });
    fleet.submit(
        "b",
        &json!({ "repo": "remote.git", "lanes": { "l0": lane } }).to_string(),
    );

    until("its diff shows its work", || {
        fleet.run("diff b l0").stdout.contains("+first")
    });
    assert_eq!(fleet.json("tell b l0 PAINT-IT-BLUE")["running"], true);
    if fleet.etcd.is_some() {
        let leader = fleet.leader();
        fleet.coordinators[leader].kill();
    }
    let report = wait(&fleet, 0);

    assert_eq!(fleet.git("show laneway/b-1/l0:out.txt"), "first\nblue");
    assert_eq!(fleet.endings("b l0"), ["succeeded"]);
    assert_eq!(micro_dollars(&report["cost_usd"]), vendor.bill());
    let last = vendor
        .calls()
        .into_iter()
        .rfind(|call| call.has_tools())
        .unwrap();
    assert_eq!(
        last.text.matches("PAINT-IT-BLUE").count(),
        1,
        "{}",
        last.text
    );
}

#[test]
#[ignore = "needs the agents"]
fn claude_code_answers_a_lane_through_laneway_mcp_unless_it_has_the_viewers_token() {
    let vendor = Vendor::start(|call| match call.tools_used() {
        _ if !call.has_tools() => done(),
        0 => Say::Tool("laneway", "inbox", json!({})),
        1 if call.text.contains("Up or down?") => Say::Tool(
            "laneway",
            "tell",
            json!({ "batch": "b@1", "lane": "asks", "text": "Down." }),
        ),
        _ => done(),
    });
    let mut fleet = Fleet::on(site(), None, 1, "");
    fleet.add_worker("w", "");
    let asks = r#"test -n "$LANEWAY_MESSAGE" || echo '{"outcome": "needs_human", "detail": "Up or down?"}' > $LANEWAY_RESULT"#;
    fleet.submit(
        "b",
        &json!({ "lanes": { "asks": { "run": asks } } }).to_string(),
    );
    fleet.run("wait b").exits(1);

    for (token, answer, code) in [
        ("viewer-secret", "the viewer token may not", 1),
        ("admin-secret", "gets it in its next attempt", 0),
    ] {
        let server = json!({ "command": LANEWAY, "args": ["mcp", "--coordinator", fleet.url(0)], "env": { "LANEWAY_TOKEN": token } });
        fleet.write(
            "mcp.json",
            json!({ "mcpServers": { "laneway": server } }).to_string(),
        );
        fleet.shell(&format!(
            "ANTHROPIC_BASE_URL={} ANTHROPIC_API_KEY=made-up-key CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 ENABLE_TOOL_SEARCH=false \
             claude -p 'See to my inbox.' --model {} --mcp-config mcp.json --allowedTools mcp__laneway",
            vendor.url,
            model("claude")
        )).exits(0);

        assert!(
            vendor.calls().iter().any(|call| call.text.contains(answer)),
            "{answer}"
        );
        fleet.run("wait b").exits(code);
    }
}
