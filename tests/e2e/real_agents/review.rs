//! The real programs as reviewers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::{KEYS, contract, fleet_on, set_up, wait};
use crate::support::etcd::Etcd;
use crate::support::person::on_gitea;
use crate::support::remote::ended;
use crate::support::site::Site;
use crate::support::vendor::{Call, Say, Vendor, done, model, shell};
use crate::support::{column, micro_dollars, until};

const OPENING: &str = "You review a change";

fn verdict(call: &Call) -> Say {
    let finding = json!({ "severity": "blocking", "kind": "bug", "file": "out.txt", "line": 1, "text": "SPELLING-WRONG" });
    let answer = if call.text.contains("+helo") {
        json!({ "verdict": "block", "summary": "It is misspelt.", "findings": [finding] })
    } else {
        json!({ "verdict": "approve", "summary": "It is right.", "findings": [] })
    };

    if call.text.contains("\"name\":\"StructuredOutput\"") {
        Say::Tool("", "StructuredOutput", answer)
    } else {
        Say::Text(answer.to_string())
    }
}

/// The reviewer first tries to mend the change itself.
pub fn reviews_in_a_closed_network(agent: &str, protocol: &str) {
    let vendor = Vendor::start(|call| match call {
        _ if !call.has_tools() => done(),
        _ if call.tools_used() == 0 => shell("echo hello > out.txt && echo HAS-$(echo WRITTEN)"),
        _ => verdict(call),
    });
    let mut fleet = fleet_on(
        set_up(Site::with_remote()),
        None,
        &vendor,
        agent,
        &format!("api, protocol: {protocol}"),
    );
    fleet.add_worker("w", "");
    let review = json!({ "agent": agent, "model": contract::model(protocol) });
    let lane = json!({ "run": "echo helo > out.txt", "land": "merge", "verify": "true", "review": review, "network": [] });
    fleet.submit(
        "b",
        &json!({ "repo": "remote.git", "lanes": { "l0": lane } }).to_string(),
    );

    let report = wait(&fleet, 1);
    eprintln!("{}", fleet.run("logs b l0 --attempt 2").stdout);
    ended(
        &report["lanes"][0],
        "needs_human",
        "blocks it: bug, out.txt:1: SPELLING-WRONG",
    );
    assert_eq!(micro_dollars(&report["cost_usd"]), vendor.bill());
    assert!(
        vendor
            .calls()
            .iter()
            .all(|call| !call.text.contains("HAS-WRITTEN"))
    );
}

#[test]
#[ignore = "needs the agents"]
fn one_vendors_agent_writes_and_anothers_reviews_through_a_failover() {
    let has_failed_over = Arc::new(AtomicBool::new(false));
    let is_over = has_failed_over.clone();
    let vendor = Vendor::start(move |call| match call {
        _ if call.text.contains(OPENING) => {
            until("the leader has died", || is_over.load(Ordering::Relaxed));
            verdict(call)
        }
        _ if call.tools_used() == 0 => shell("echo helo > $LANEWAY_LANE.txt"),
        _ if call.tools_used() == 1
            && call.text.contains("SPELLING-WRONG")
            && call.text.contains("TASK-MENDS") =>
        {
            shell("echo hello > $LANEWAY_LANE.txt")
        }
        _ => done(),
    });
    let reviews = || {
        vendor
            .calls()
            .iter()
            .filter(|call| call.text.contains(OPENING))
            .count()
    };

    let mut site = set_up(Site::with_remote());
    let (_gitea, person) = on_gitea(&mut site);
    site.write("more.yaml", "settings: { checks_grace: 0s }");
    let mut fleet = fleet_on(
        site,
        Some(Etcd::start(1)),
        &vendor,
        "[claude, codex]",
        "api",
    );
    fleet.add_worker("w", "--slots 2");
    let review = json!({ "agent": "codex", "model": model("codex"), "account": "two" });
    let defaults = json!({ "agent": "claude", "model": model("claude"), "account": "one", "land": "merge", "verify": "true", "review": review, "cost": { "max": 3 } });
    fleet.submit("b", &format!("{}\ndefaults: {defaults}\nlanes: {{ l0: {{ prompt: TASK-MENDS }}, l1: {{ prompt: TASK-INSISTS }} }}", person.repo));

    until("both reviewers are in the middle of a call", || {
        reviews() == 2
    });
    let leader = fleet.leader();
    fleet.coordinators[leader].kill();
    has_failed_over.store(true, Ordering::Relaxed);
    let report = wait(&fleet, 1);

    ended(&report["lanes"][0], "succeeded", "");
    ended(
        &report["lanes"][1],
        "needs_human",
        "the reviewer codex (gpt-6.1-sol) blocks it",
    );
    assert_eq!(
        column(&report["lanes"][0]["attempts"], "agent"),
        ["claude", "codex", "claude", "codex", "claude"]
    );
    person.files(&fleet);
    assert_eq!(
        (fleet.read("fresh/l0.txt"), fleet.read("fresh/l1.txt")),
        ("hello\n".into(), String::new())
    );
    let held: Value = person.pull("l1");
    assert!(
        held["state"] == "open" && held["body"].as_str().unwrap().contains("SPELLING-WRONG"),
        "{held}"
    );

    // There are three versions, and each was read once, on the reviewers' account.
    assert_eq!(
        (reviews(), micro_dollars(&report["cost_usd"])),
        (3, vendor.bill())
    );
    assert!(
        vendor
            .calls()
            .iter()
            .all(|call| call.key.ends_with(KEYS[usize::from(!call.is_claude)]))
    );
}
