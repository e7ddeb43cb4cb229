//! The real Claude Code on real Gitea, behind a required check and a required review.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{fleet_on, set_up};
use crate::support::gitea::Gitea;
use crate::support::site::Site;
use crate::support::vendor::{Vendor, done, model, shell};
use crate::support::{column, until};

const API: &str = "/repos/admin/shop";

/// `shop` and `admin` pass alone and fail together. `mail` passes `verify`, and fails the forge's
/// check.
const LANES: &str = "
  shop: { prompt: Serve shop. }
  admin: { prompt: Serve admin. }
  mail: { prompt: Serve mail. }";

const VERIFY: &str = "test $(cat *.txt | grep -c 8080) != 2 || { printf 'PORT-%s' TAKEN; false; }";

fn vendor() -> Vendor {
    Vendor::start(|call| {
        let is_it = |lane: &&str| call.text.contains(&format!("# Task\\n\\nServe {lane}."));
        let lane = ["shop", "admin", "mail"].into_iter().find(is_it);
        let write = |text: &str| shell(&format!("echo {text} > {}.txt", lane.unwrap()));

        match (lane, call.tools_used()) {
            (Some("mail"), 0) => write("TODO"),
            (Some(_), 0) => write("8080"),
            (Some(_), 1) if call.text.contains("W0511 in mail.txt") => write("25"),
            (Some(_), 1) if call.text.contains("PORT-TAKEN") => write("9090"),
            _ => done(),
        }
    })
}

fn open_pulls(gitea: &Gitea) -> Vec<Value> {
    let pulls = gitea.call("REVIEWER", &format!("GET {API}/pulls"), Value::Null);
    pulls.as_array().unwrap().clone()
}

fn head(pull: &Value) -> String {
    pull["head"]["sha"].as_str().unwrap().into()
}

fn set_check(gitea: &Gitea, head: &str, state: &str, description: &str) {
    let status = json!({ "context": "test", "state": state, "description": description });
    gitea.call("REVIEWER", &format!("POST {API}/statuses/{head}"), status);
}

/// The forge's check, which judges a fresh clone; and the review, if that passes.
fn check_and_review(site: &Site, gitea: &Gitea, pull: &Value) {
    let clone = format!("rm -rf ci && git clone -q {} ci", gitea.git_url());
    site.shell(&clone).exits(0);

    let notes = format!("git -C ci grep -l TODO {} | cut -d: -f2", head(pull));
    let files = site.shell(&notes).stdout;

    if !files.is_empty() {
        let description = format!("W0511 in {}", files.trim());
        return set_check(gitea, &head(pull), "failure", &description);
    }

    set_check(gitea, &head(pull), "success", "");
    let review = format!("POST {API}/pulls/{}/reviews", pull["number"]);
    gitea.call("REVIEWER", &review, json!({ "event": "APPROVED" }));
}

#[test]
#[ignore = "needs the agents"]
fn checks_overlap_with_no_slot_held_and_the_agent_repairs_an_ejection_and_a_red_check() {
    let mut site = set_up(Site::with_remote());
    let gitea = Gitea::start(&mut site);
    gitea.protect(json!({}));

    let vendor = vendor();
    site.write("more.yaml", "settings: { checks_grace: 1s }");
    let mut fleet = fleet_on(site, None, &vendor, "claude", "api");
    fleet.add_worker("w", "--slots 1");

    let defaults =
        json!({ "agent": "claude", "model": model("claude"), "land": "merge", "verify": VERIFY });
    fleet.submit(
        "b",
        &format!("{}\ndefaults: {defaults}\nlanes:{LANES}", gitea.repo()),
    );

    until("each lane has a pull request", || {
        open_pulls(&gitea).len() == 3
    });
    for pull in open_pulls(&gitea) {
        set_check(&gitea, &head(&pull), "pending", "");
    }
    for lane in ["shop", "admin", "mail"] {
        let why = || fleet.json(&format!("why b {lane}"))["reason"].to_string();
        until("it waits for its check", || why().contains("check test"));
    }
    assert_eq!(fleet.json("leases"), json!([]));

    let mut judged = BTreeSet::new();
    until("all are merged", || {
        for pull in open_pulls(&gitea) {
            if judged.insert(head(&pull)) {
                check_and_review(&fleet, &gitea, &pull);
            }
        }

        fleet.states("b") == ["succeeded"; 3]
    });

    let clone = format!("git clone -q {} fresh && cd fresh", gitea.git_url());
    let files = fleet.shell(&format!("{clone} && {VERIFY} && sort *.txt"));
    assert_eq!(files.exits(0).stdout, "25\n8080\n9090\nstart\n");

    let all = format!("GET {API}/pulls?state=all");
    let pulls = gitea.call("REVIEWER", &all, Value::Null);
    assert_eq!(column(&pulls, "merged"), ["true"; 3]);
    assert_eq!(judged.len(), 5, "each repair is checked anew");
}
