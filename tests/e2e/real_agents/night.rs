//! The whole job: a backlog goes to merged commits, through every kind of trouble.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::{fleet_on, set_up};
use crate::support::etcd::Etcd;
use crate::support::github::{GitHub, TOKEN};
use crate::support::site::Site;
use crate::support::vendor::{Call, Say, Vendor, done, shell};
use crate::support::{column, until};

/// A diamond of 1 to 4, with a tail; and a pair that change the same line.
const EDGES: [(u64, u64); 8] = [
    (2, 1),
    (3, 1),
    (4, 2),
    (4, 3),
    (5, 4),
    (6, 5),
    (11, 10),
    (12, 11),
];

fn issue_of(call: &Call) -> u64 {
    call.text
        .split_once("Resolve issue #")
        .map_or(0, |(_, rest)| {
            rest.split(',').next().unwrap().parse().unwrap()
        })
}

#[test]
#[ignore = "needs the agents"]
fn twelve_issues_land_once_each_and_in_order_whatever_fails_on_the_way() {
    let mut site = set_up(Site::with_remote());
    let github = GitHub::start(&site.path("remote.git"));
    for number in 1..=12 {
        let needs = EDGES
            .iter()
            .filter(|(issue, _)| *issue == number && number != 12)
            .map(|(_, need)| format!("Depends on #{need}\n"));
        github.add_issue(
            number,
            &format!("Part {number}"),
            &needs.collect::<String>(),
            json!({}),
        );
    }
    github.state().links.push((12, 11));
    let (gates, is_limited) = (
        ["leader", "worker", "clash"].map(|gate| site.path(gate)),
        AtomicBool::new(false),
    );
    let vendor = Vendor::start(move |call| {
        let (issue, stall) = (issue_of(call), |gate: usize| {
            Some(Say::Stall(gates[gate].clone())).filter(|_| !gates[gate].exists())
        });
        let needs: String = EDGES
            .iter()
            .filter(|(it, _)| *it == issue)
            .map(|(_, need)| format!("cat {need}.txt && "))
            .collect();
        match (issue, call.tools_used()) {
            (7 | 8, 0) => shell(&format!(
                "echo {issue} > shared.txt; echo good > {issue}.txt"
            )),
            (9, 0) => shell("echo bad > 9.txt"),
            (_, 0) => shell(&format!("{needs} echo good > {issue}.txt")),
            (7 | 8, 1) if call.text.contains("# A merge conflict") => {
                shell("printf '7\\n8\\n' > shared.txt")
            }
            (9, 1) if call.text.contains("9.txt:bad") => shell("echo good > 9.txt"),
            (7 | 8, _) => stall(2).unwrap_or_else(done),
            (2, _) => stall(0).unwrap_or_else(done),
            (4, _) => stall(1).unwrap_or_else(done),
            (5, _) if !is_limited.swap(true, Ordering::Relaxed) => Say::UsageLimit,
            _ => done(),
        }
    });
    site.set("GH_TOKEN", TOKEN);
    site.write("more.yaml", "settings: { checks_grace: 0s }");
    site.set("GITHUB_API_URL", &format!("{}/api/v3", github.url));
    let mut fleet = fleet_on(
        site,
        Some(Etcd::start(1)),
        &vendor,
        "claude",
        "subscription",
    );
    ["x", "y"].iter().for_each(|name| {
        fleet.add_worker(name, &format!("--slots 3 --active 3 --state-dir {name}"))
    });
    fleet.shell("$LANEWAY import github --repo acme/shop --land merge --verify '! grep -H bad *.txt' | $LANEWAY submit - --name b").exits(0);
    let has_stalled = |issue| {
        vendor
            .calls()
            .iter()
            .any(|call| issue_of(call) == issue && call.tools_used() == 1)
    };

    until("both sides of the conflict have begun", || {
        has_stalled(7) && has_stalled(8)
    });
    fleet.write("clash", "");
    until("2 is in mid-conversation", || has_stalled(2));
    let leader = fleet.leader();
    fleet.coordinators[leader].kill();
    fleet.until_coordinators(1);
    fleet.write("leader", "");
    until("4 is in mid-conversation", || has_stalled(4));
    let worker = usize::from(fleet.json("why b 4")["attempts"][0]["worker"] == "y");
    fleet.workers[worker].kill();
    fleet.write("worker", "");
    let report = fleet.run("wait b --json").exits(0).json();

    let endings = |issue: usize| column(&report["lanes"][issue - 1]["attempts"], "ending");
    assert_eq!(
        (endings(2), &*endings(4)[0]),
        (vec!["succeeded".into()], "lost")
    );
    assert_eq!(
        (column(&fleet.json("holds"), "source"), endings(5)),
        (
            vec!["usage_limit".into()],
            vec!["deferred".into(), "succeeded".into()]
        )
    );
    assert!(
        ["# A merge conflict", "9.txt:bad"]
            .iter()
            .all(|words| vendor.calls().iter().any(|call| call.text.contains(words)))
    );
    let landed: Vec<u64> = fleet
        .git("log --grep=Closes --reverse --format=%s main")
        .lines()
        .map(|title| title[5..].split(' ').next().unwrap().parse().unwrap())
        .collect();
    let place = |issue| landed.iter().position(|it| *it == issue).unwrap();
    assert!(
        landed.len() == 12
            && (1..=12).all(|issue| landed.contains(&issue))
            && EDGES
                .iter()
                .all(|(issue, need)| place(*need) < place(*issue)),
        "{landed:?}"
    );
    assert_eq!(
        [
            fleet.git("show main:shared.txt"),
            fleet.git("grep -c good main | wc -l")
        ],
        ["7\n8", "12"]
    );
    let state = github.state();
    assert_eq!(
        (
            state.pulls.len(),
            state.merges.len(),
            column(&Value::from(state.issues.clone()), "state")
        ),
        (12, 12, vec!["closed".into(); 12])
    );
}
