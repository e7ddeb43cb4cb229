//! The contract that every provider keeps.

use serde_json::{Value, json};

use crate::support::cloud::Cloud;
use crate::support::{column, micro_dollars, until};

macro_rules! contract {
    ($($(#[$attribute:meta])* $kind:ident),*) => {$(
        mod $kind {
            #[test]
            $(#[$attribute])*
            fn no_sandbox_is_left_whenever_the_leader_dies_or_an_answer_is_lost() {
                super::nothing_is_left(stringify!($kind));
            }

            #[test]
            $(#[$attribute])*
            fn a_sandbox_is_extended_keeps_its_token_to_itself_and_ends_with_no_coordinator() {
                super::it_ends_by_itself(stringify!($kind));
            }

            #[test]
            $(#[$attribute])*
            fn a_cap_on_minutes_is_not_passed() {
                super::the_cap_holds(stringify!($kind));
            }
        }
    )*};
}

contract!(
    command,
    e2b,
    daytona,
    #[ignore = "needs tests/cluster"]
    docker,
    #[ignore = "needs tests/cluster"]
    kubernetes
);

pub fn remote(script: &str) -> Value {
    json!({ "lanes": { "x": { "place": "remote", "shell": "bash", "run": script } } })
}

pub fn until_it_prints(cloud: &Cloud, batch: &str, words: &str) {
    until(&format!("{batch} prints {words}"), || {
        cloud.run(&format!("logs {batch} x")).stdout.contains(words)
    });
}

fn nothing_is_left(kind: &'static str) {
    let mut cloud = Cloud::new(kind, 2);
    cloud.configure(json!({}), json!({ "settings": { "sandbox_doubt": "5s" } }));
    for (batch, tap) in [
        ("before", "late"),
        ("during", "unheard"),
        ("after", ""),
        ("unanswered", "lost"),
    ] {
        let mut gate = cloud.gate();
        cloud.write("tap", tap);
        cloud.submit(
            batch,
            &remote(&format!("echo begun; {}; echo ended", gate.wait())).to_string(),
        );
        match tap {
            "" => until_it_prints(&cloud, batch, "begun"),
            _ => until("the tap has its call", || cloud.path("tapped").exists()),
        }
        if tap != "lost" {
            let leader = cloud.leader();
            cloud.fleet.start_coordinator(leader, "");
        }
        until_it_prints(&cloud, batch, "begun");
        // A creation that was held takes effect only now, when the lane has another sandbox.
        _ = std::fs::remove_file(cloud.path("tapped"));
        cloud.until_coordinators(2);
        gate.open();
        let report = cloud.json(&format!("wait {batch}"));
        assert_eq!(
            column(&report["lanes"][0]["attempts"], "ending"),
            ["succeeded"],
            "{batch}: {report}"
        );
        assert_eq!(column(&report["lanes"][0]["attempts"], "where"), ["remote"]);
        assert_eq!(
            cloud.run(&format!("logs {batch} x")).stdout,
            "begun\nended\n"
        );
        cloud.until_none_is_left();
    }
}

fn it_ends_by_itself(kind: &'static str) {
    let mut cloud = Cloud::new(kind, 1);
    cloud.configure(json!({}), json!({ "settings": { "sandbox_slice": "15s" } }));
    // Its parent is the sandbox's watchdog.
    let secrets = "{ env; cat /proc/$PPID/environ; } | grep -ac '[-]secret' || true";
    cloud.submit(
        "b",
        &remote(&format!(
            "{secrets}; env | grep -c '=sandbox[.]' || true; sleep 17; echo outlived; sleep 900"
        ))
        .to_string(),
    );
    until_it_prints(&cloud, "b", "0\n0\n");

    let (name, token) = (
        column(&cloud.json("sandboxes"), "name").remove(0),
        cloud.token(),
    );
    let with_the_token = |words: &str| {
        cloud.shell(&format!(
            "LANEWAY_TOKEN={token} LANEWAY_WORKER_TOKEN={token} $LANEWAY {words}"
        ))
    };
    with_the_token(&format!("worker --name {name}"))
        .exits(4)
        .says("has been used by another worker");
    with_the_token("worker --name other")
        .exits(4)
        .says("another sandbox");
    with_the_token("status")
        .exits(4)
        .says("the token of a sandbox");

    until_it_prints(&cloud, "b", "outlived");
    assert_eq!(
        (cloud.endings("b x").len(), cloud.ours().contains(&true)),
        (1, true)
    );
    cloud.fleet.coordinators[0].kill();
    until("the sandbox has ended", || !cloud.ours().contains(&true));
}

fn the_cap_holds(kind: &'static str) {
    let cloud = Cloud::new(kind, 1);
    cloud.configure(json!({ "usd_per_minute": 1 }), json!({}));
    let work = "test -e $LANEWAY_CHECKPOINT/begun && exit; touch $LANEWAY_CHECKPOINT/begun; while echo second; do sleep 1; done";
    let mut batch = remote(work);
    (batch["budget"], batch["remote"]) = (json!({ "sandbox_minutes": 0.4 }), json!({ "max": 1 }));
    cloud.submit("b", &batch.to_string());
    let report = cloud.run("wait b --json").exits(3).json();
    let (minutes, seconds) = (
        report["sandbox_minutes"].as_f64().unwrap(),
        cloud.run("logs b x").stdout.matches("second").count(),
    );
    assert!(
        (0.3..=0.4).contains(&minutes) && (1..=24).contains(&seconds),
        "{seconds} s, {report}"
    );
    assert!(
        (300_000..=400_000).contains(&micro_dollars(&report["lanes"][0]["sandbox_usd"])),
        "{report}"
    );
    cloud.until_reason_says(
        "b x",
        "budget",
        &["`budget.sandbox_minutes`", "laneway set b"],
    );
    cloud.until_none_is_left();

    cloud.run("set b budget.sandbox_minutes=10").exits(0);
    cloud
        .run("wait b")
        .exits(0)
        .says("came to the end of `budget.sandbox_minutes`");
    assert_eq!(cloud.endings("b x"), ["stopped", "succeeded"]);
}

#[test]
fn a_fleet_of_sandboxes_alone_checks_and_lands_changes() {
    let cloud = Cloud::new("command", 1);
    cloud.configure(json!({}), json!({}));
    cloud.make_a_remote();

    let site = cloud.path("").display().to_string();
    let together = format!(
        "touch {site}/began-$LANEWAY_LANE; until test $(ls {site}/began-* | wc -l) = 2; do sleep 0.05; done"
    );
    let batch = json!({
        "repo": "remote.git",
        "defaults": { "place": "remote", "land": "merge", "run": format!("{together}; touch $LANEWAY_LANE"), "verify": "ls" },
        "lanes": { "a": {}, "b": {} },
    });
    cloud.submit("b", &batch.to_string());

    let report = cloud.run("wait b --json").exits(0).json();
    assert_eq!(cloud.files_of("main"), "a b");

    let logs = ["a", "b"].map(|lane| cloud.run(&format!("logs b {lane} --check")).stdout);
    assert!(logs.concat().contains("a\nb\nshared.txt"), "{logs:?}");
    assert!(report["sandbox_minutes"].as_f64().unwrap() > 0.0);
    cloud.until_none_is_left();
}
