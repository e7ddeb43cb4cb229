//! What is particular to E2B and Daytona, on their stand-ins.

use std::time::Duration;

use serde_json::json;

use crate::providers::{remote, until_it_prints};
use crate::support::cloud::Cloud;
use crate::support::hosted::{Hosted, KEY};
use crate::support::site::Site;
use crate::support::{ROOT, alike, until};

#[test]
#[ignore = "needs the makers' Python clients"]
fn the_makers_own_clients_work_against_the_stand_ins() {
    for kind in ["e2b", "daytona"] {
        let mut site = Site::new();
        let hosted = Hosted::start(kind, &site);
        ["E2B_API_URL", "E2B_SANDBOX_URL", "DAYTONA_V2_API_URL"]
            .into_iter()
            .for_each(|name| site.set(name, &hosted.url));
        ["E2B_API_KEY", "DAYTONA_API_KEY"]
            .into_iter()
            .for_each(|name| site.set(name, KEY));
        let python = std::env::var("LANEWAY_PYTHON").expect("LANEWAY_PYTHON has the clients");
        site.shell(&format!(
            "DAYTONA_SANDBOX_EVENTS=0 {python} {ROOT}/tests/support/clients.py {kind}"
        ))
        .exits(0);
        assert_eq!(
            (site.read("ran"), hosted.account().sandboxes.len()),
            ("inside\n".into(), 0),
            "{kind}"
        );
    }
}

#[test]
fn a_quota_or_a_wrong_key_is_a_reason_to_wait_and_sizes_are_passed_on() {
    for (kind, said, sizes) in [
        (
            "e2b",
            "maximum number",
            [("cpuCount", 3), ("memoryMB", 384)],
        ),
        (
            "daytona",
            "LIMIT_EXCEEDED",
            [("cpu", 2), ("memory_mib", 300)],
        ),
    ] {
        let cloud = Cloud::new(kind, 1);
        let hosted = cloud.hosted.as_ref().unwrap();
        cloud.write("key", "a-wrong-key\n");
        cloud.configure(
            json!({ "key": { "file": "key" }, "env": { "HOLD": format!("{ROOT}/tests/support/hold.sh") } }),
            json!({ "settings": { "provider_rest": "2s" } }),
        );
        cloud.submit(
            "b",
            &alike(5, "place: remote, cpus: 3, memory: 300MiB, run: . $HOLD"),
        );
        let until_why_says =
            |words: &str| until(words, || cloud.run("why b").stdout.contains(words));
        until_why_says("401");
        assert!(!cloud.coordinators[0].stderr().contains("a-wrong-key"));

        hosted.account().quota = Some(1);
        cloud.write("key", KEY);
        until_why_says(said);
        hosted.account().cannot_search = true;
        hosted.account().quota = None;
        cloud.until_started(5);
        let asked = hosted
            .account()
            .sandboxes
            .values()
            .last()
            .unwrap()
            .asked
            .clone();
        sizes
            .iter()
            .for_each(|(field, size)| assert_eq!(asked[field], *size, "{asked}"));
        cloud.open_gate();
        cloud.run("wait b").exits(0);
        (0..5).for_each(|lane| assert_eq!(cloud.endings(&format!("b l{lane}")), ["succeeded"]));
        cloud.until_none_is_left();
    }
}

#[test]
fn a_lane_that_outlives_the_plan_s_longest_sandbox_goes_on_in_another() {
    let cloud = Cloud::new("e2b", 1);
    cloud.hosted.as_ref().unwrap().account().longest = Some(Duration::from_secs(15));
    cloud.configure(json!({}), json!({ "settings": { "sandbox_slice": "15s" } }));
    cloud.submit(
        "b",
        &remote("test -e $LANEWAY_CHECKPOINT/begun && exit; touch $LANEWAY_CHECKPOINT/begun; echo begun; sleep 900")
            .to_string(),
    );
    until_it_prints(&cloud, "b", "begun");
    cloud.run("wait b").exits(0);
    assert_eq!(cloud.endings("b x"), ["lost", "succeeded"]);
    cloud
        .run("why b x")
        .says("the longest life that the provider allows");
}
