//! Which lanes get a sandbox, what they have there, and what it costs. The provider is the example
//! script.

use serde_json::{Value, json};

use crate::providers::remote;
use crate::support::cloud::Cloud;
use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;
use crate::support::vendor::{Vendor, done, model};
use crate::support::{ROOT, alike, column, micro_dollars, until};

/// `where: reason`, for the last attempt of each lane.
fn places(report: &Value) -> Vec<String> {
    let last = |lane: &Value| lane["attempts"].as_array().unwrap().last().unwrap().clone();
    let place = |attempt: Value| {
        format!(
            "{}: {}",
            attempt["where"].as_str().unwrap(),
            attempt["reason"].as_str().unwrap()
        )
    };
    report["lanes"]
        .as_array()
        .unwrap()
        .iter()
        .map(last)
        .map(place)
        .collect()
}

#[test]
fn auto_goes_remote_only_for_want_of_room_and_each_attempt_says_why() {
    let mut cloud = Cloud::new("command", 1);
    cloud.fleet.add_worker("w", "--slots 1 --memory 1GB");
    let lanes = "{ fits: { priority: 0 }, next: { priority: 1 }, large: { memory: 2GB }, asked: { place: remote }, stays: { place: local } }";
    cloud.submit(
        "b",
        &format!("defaults: {{ place: auto, memory: 1MB, run: . $HOLD }}\nlanes: {lanes}"),
    );
    cloud.until_started(4);
    cloud.until_reason("b stays", "slots");
    assert_eq!(column(&cloud.json("sandboxes"), "state"), ["running"; 3]);
    cloud.run("sandboxes").says("EXPIRES IN").says("large");
    cloud.write("none.yaml", "{}");
    cloud
        .run("apply none.yaml")
        .exits(2)
        .says("still has 3 sandboxes");
    cloud.open_gate();
    let expected = [
        "local: a standing worker had room",
        "remote: no standing worker had room",
        "remote: it is larger than every standing worker",
        "remote: it has `place: remote`",
        "local: it has `place: local`",
    ];
    assert_eq!(places(&cloud.json("wait b")), expected);
    cloud.run("why b large").says("since it is larger");
    cloud.until_none_is_left();
    assert_eq!(column(&cloud.json("workers"), "name"), ["w"]);
}

#[test]
fn remote_max_and_parallel_hold_and_fallback_local_takes_the_rest() {
    let mut cloud = Cloud::new("command", 1);
    cloud.fleet.add_worker("w", "--slots 1");
    let lanes = alike(4, "place: remote, run: . $HOLD");
    cloud.submit("b", &format!("remote: {{ max: 2 }}\nparallel: 3\n{lanes}"));
    cloud.until_started(2);
    cloud.until_reason_says("b l2", "remote_max", &["2 sandboxes", "remote.max=4"]);
    cloud.run("set b remote.max=4").exits(0);
    cloud.until_started(3);
    cloud.until_reason("b l3", "parallel");
    cloud.run("cancel b").exits(0);
    cloud.until_none_is_left();

    cloud.submit(
        "c",
        &format!(
            "remote: {{ max: 1, fallback_local: true }}\n{}",
            alike(2, "place: remote, run: . $HOLD")
        ),
    );
    cloud.until_started(5);
    cloud.open_gate();
    assert_eq!(
        places(&cloud.json("wait c")),
        [
            "remote: it has `place: remote`",
            "local: the most sandboxes allowed were in use"
        ]
    );
}

#[test]
fn at_a_cap_lanes_are_parked_or_run_locally_and_a_day_s_cap_waits_for_tomorrow() {
    let mut cloud = Cloud::new("command", 1);
    cloud.fleet.add_worker("w", "");
    cloud.configure(json!({ "usd_per_minute": 60 }), json!({}));
    let lane = alike(1, "place: remote, run: 'true'");
    cloud.submit("stop", &format!("budget: {{ sandbox_usd: 0.5 }}\n{lane}"));
    cloud.run("wait stop").exits(3).says("`budget.sandbox_usd`");
    cloud.submit(
        "local",
        &format!("budget: {{ sandbox_minutes: 0 }}\nremote: {{ on_budget: local }}\n{lane}"),
    );
    assert_eq!(
        places(&cloud.json("wait local")),
        ["local: the budget refused it a sandbox"]
    );

    cloud.run("set stop budget.sandbox_usd=none").exits(0);
    let report = cloud.json("wait stop");
    assert!(
        micro_dollars(&report["sandbox_usd"]) > 0
            && report["cost_usd"] == report["lanes"][0]["sandbox_usd"],
        "{report}"
    );
    cloud.run("report stop").says(" min, $").says("(sandboxes)");
    cloud.run("report stop --format csv").says(",remote,0.");

    cloud.configure(json!({}), json!({ "budget": { "day_sandbox_minutes": 0 } }));
    cloud.submit("day", &lane);
    cloud.until_reason_says(
        "day l0",
        "budget",
        &["`budget.day_sandbox_minutes`", "laneway apply"],
    );
    cloud.run("budget").says("SANDBOXES OF").says("0 min");
    cloud.configure(
        json!({}),
        json!({ "budget": { "day_sandbox_minutes": 60 } }),
    );
    until("it runs", || cloud.states("day") == ["succeeded"]);
}

#[test]
fn a_remote_agent_has_its_worktree_secret_and_relay_and_no_standing_lane_has_the_provider_s_key() {
    let (vendor, mut site) = (Vendor::scripted([done()]), Site::with_remote());
    site.agent_in_a_repo(&format!(
        "echo $DEPLOY | wc -c > length; call '{}' > /dev/null",
        json!({ "model": model("claude") })
    ));
    site.write("key", "the-real-key\n");
    site.write("secret", "four");
    let mut cloud = Cloud::new("command", 1);
    let account = json!({ "kind": "api", "agent": "claude", "key": { "file": site.path("key") }, "base_url": vendor.url });
    let fleet = json!({ "accounts": { "a": account }, "secrets": { "DEPLOY": { "file": site.path("secret") } } });
    cloud.configure(
        json!({ "env": { "SITE": site.root(), "PATH": site.path("bin") } }),
        fleet,
    );
    cloud.run("holds set a --for 1h").exits(0);
    let lane = alike(
        1,
        "place: remote, agent: claude, isolate: none, prompt: x, secrets: DEPLOY, cost: { max: 5 }",
    );
    cloud.submit(
        "b",
        &format!("repo: {}\n{lane}", site.path("remote.git").display()),
    );
    cloud.until_reason("b l0", "account_hold");
    assert!(cloud.ours().is_empty());
    cloud.run("holds clear a").exits(0);
    let report = cloud.json("wait b");
    assert_eq!(micro_dollars(&report["cost_usd"]), vendor.bill());
    assert_eq!(
        site.git(&format!(
            "show {}:length",
            report["lanes"][0]["branch"].as_str().unwrap()
        )),
        "5"
    );

    cloud.fleet.add_worker("w", "");
    cloud.submit("c", &alike(1, "run: 'test -z \"$PROVIDER_KEY\"'"));
    cloud.run("wait c").exits(0);
}

#[test]
fn a_provider_that_refuses_is_a_reason_to_wait_and_a_sandbox_with_no_laneway_fails_with_the_cause()
{
    let cloud = Cloud::new("command", 1);
    cloud.configure(
        json!({ "create": "echo 'the queue is full' >&2; exit 75" }),
        json!({}),
    );
    cloud.submit("b", &remote("true").to_string());
    until("it says why", || {
        cloud
            .until_reason("b x", "provider")
            .contains("the queue is full")
    });
    assert!(cloud.endings("b x").is_empty());
    cloud.configure(json!({ "program": "/no/laneway" }), json!({}));
    cloud
        .run("wait b")
        .exits(1)
        .says("ended before its worker joined")
        .says("/no/laneway: not found");

    cloud.configure(json!({ "labels": "gpu=a" }), json!({}));
    cloud.submit("c", &alike(1, "place: remote, runs_on: gpu=b, run: 'true'"));
    cloud.until_reason_says("c l0", "provider", &["lack the label gpu=b"]);
    cloud.configure(json!({ "labels": "gpu=b" }), json!({}));
    cloud.run("wait c").exits(0);
    cloud.until_none_is_left();
}

#[test]
fn what_could_never_get_a_sandbox_is_refused_with_the_cause() {
    let fleet = Fleet::new(Store::Embedded, 1, "");
    let lane = alike(1, "place: remote, run: 'true'");
    for (top, said) in [
        ("", "the fleet has no provider"),
        (
            "remote: { provider: x }",
            "`x`, which the fleet does not have",
        ),
        ("remote: { on_budget: go }", "stop"),
        ("budget: { sandbox_minutes: 2h }", "not a number of minutes"),
    ] {
        fleet.write("b.yaml", format!("{top}\n{lane}"));
        fleet.run("submit b.yaml").exits(2).says(said);
    }
    for (provider, said) in [
        ("kind: e2b, image: t", "has no `key`"),
        ("kind: docker, image: i, pod: {}", "`pod` is not for"),
        (
            "kind: kubernetes, image: i, pod: { spec: { nodeSelecter: { a: b } } }",
            "`nodeSelecter`",
        ),
        ("kind: e2b, image: t, key: written-out", "key"),
        ("kind: slurm", "command"),
    ] {
        fleet.write("f.yaml", format!("providers: {{ p: {{ {provider} }} }}"));
        fleet.run("apply f.yaml").exits(2).says(said);
    }
    let site = Site::with("b.yaml", &lane);
    site.run(&format!("check --fleet {ROOT}/examples/remote-fleet.yaml"))
        .exits(0);
    site.run("run b.yaml").exits(2).says("`laneway submit` it");
    site.write(
        "b.yaml",
        format!("remote: {{ fallback_local: true }}\n{lane}"),
    );
    assert_eq!(
        places(&site.json("run b.yaml")),
        ["local: no provider could take it"]
    );
}

#[test]
fn a_provider_that_is_down_is_the_reason_and_costs_one_slice_at_most_and_can_be_removed() {
    let cloud = Cloud::new("command", 1);
    let down = "echo \"no route, with $LANEWAY_PROVIDER_KEY\" >&2; exit 255";
    cloud.configure(
        json!({ "create": format!("echo >> $SITE/asked; sleep 1; {down}"), "list": down }),
        json!({ "settings": { "sandbox_slice": "3s" } }),
    );
    cloud.submit(
        "b",
        &format!(
            "remote: {{ max: 1 }}\nbudget: {{ sandbox_minutes: 1 }}\n{}",
            alike(3, "place: remote, run: 'true'")
        ),
    );
    until("it is booked", || {
        cloud.json("status b")["sandbox_minutes"] != 0
    });
    cloud.until_reason_says("b l2", "provider", &["cannot list", "no route, with ***"]);
    assert_eq!(cloud.read("asked"), "\n");
    cloud.apply("{}");
    until("it is forgotten", || cloud.json("sandboxes") == json!([]));

    let other = json!({ "kind": "docker", "image": "i", "url": "unix:///no/socket" });
    cloud.configure(json!({}), json!({ "providers": { "other": other } }));
    cloud.until_reason_says("b l0", "provider", &["remote.provider=NAME"]);
    cloud.run("set b remote.provider=cloud").exits(0);
    cloud.run("wait b").exits(0);
}

#[test]
fn a_list_that_fails_or_has_another_form_leaves_no_sandbox_running() {
    let cloud = Cloud::new("command", 1);
    cloud.configure(
        json!({ "list": format!("{ROOT}/examples/provider.sh list | sed 's/^/123 /'") }),
        json!({}),
    );
    cloud.submit("b", &alike(1, "place: remote, run: . $HOLD"));
    until("it says what is wrong", || {
        cloud
            .run("sandboxes")
            .stdout
            .contains("must start each line with the name")
    });
    cloud.open_gate();
    cloud.run("wait b").exits(0);
    cloud.until_none_is_left();
}

#[test]
fn a_cap_parks_a_lane_that_only_a_sandbox_can_hold_and_plan_foresees_it() {
    let mut cloud = Cloud::new("command", 1);
    cloud.fleet.add_worker("w", "--memory 1GB");
    cloud.submit(
        "large",
        &format!(
            "budget: {{ sandbox_minutes: 0 }}\n{}",
            alike(1, "place: auto, memory: 2GB, run: 'true'")
        ),
    );
    cloud
        .run("wait large")
        .exits(3)
        .says("`budget.sandbox_minutes`");

    cloud.configure(json!({ "usd_per_minute": 0.01 }), json!({}));
    let lanes = alike(3, "place: remote, estimate: 1h, run: 'true'");
    cloud.write("free.yaml", &lanes);
    cloud.run("plan free.yaml").says("3 of 3").says("$1.80");
    cloud.write(
        "capped.yaml",
        format!("budget: {{ sandbox_minutes: 5 }}\n{lanes}"),
    );
    cloud
        .run("plan capped.yaml")
        .says("would be parked")
        .says("budget.sandbox_minutes");
}
