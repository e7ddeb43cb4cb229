//! KEDA's external scaler, called by `grpcurl`.

use serde_json::json;

use crate::support::etcd::Etcd;
use crate::support::fleet::Fleet;
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::{ROOT, alike, free_address, until};

#[test]
fn leader_and_standby_count_the_lanes_that_lack_only_room() {
    let (mut fleet, probes) = (
        Fleet::planned(Site::new(), Some(Etcd::start(1)), 2, ""),
        [free_address(), free_address()],
    );
    for (coordinator, probe) in probes.iter().enumerate() {
        fleet.start_coordinator(coordinator, &format!("--probe {probe}"));
        fleet.until_coordinators(coordinator + 1);
    }
    let grpcurl = |probe: usize, call: &str, body: &str| {
        let proto = format!("-import-path {ROOT}/tests/support -proto keda.proto");
        format!(
            "exec grpcurl -plaintext -emit-defaults {proto} -d '{body}' {} externalscaler.ExternalScaler/{call}",
            probes[probe]
        )
    };
    let expect = |fleet: &Fleet, labels: &str, lanes: u32| {
        let question =
            json!({ "metric": "m", "target": { "given": { "labels": labels } } }).to_string();
        let figures =
            json!({ "all": [{ "metric": "m", "whole": lanes.to_string(), "real": lanes }] });
        for probe in [0, 1] {
            assert_eq!(
                fleet
                    .shell(&grpcurl(probe, "GetMetrics", &question))
                    .exits(0)
                    .json(),
                figures
            );
        }
    };
    let spec = fleet
        .shell(&grpcurl(1, "GetMetricSpec", r#"{"given": {"slots": "4"}}"#))
        .exits(0)
        .json();
    assert_eq!(
        spec["all"],
        json!([{ "metric": "lanes", "whole": "4", "real": 4 }])
    );
    fleet
        .shell(&grpcurl(0, "GetMetricSpec", r#"{"given": {"slots": "0"}}"#))
        .exits(67)
        .says("`slots` is not");
    let stream = Process::start(
        fleet
            .program("sh")
            .args(["-c", &grpcurl(1, "StreamIsActive", "{}")]),
    );
    stream.until_it_says("false");

    fleet.apply("accounts: { held: { kind: api }, three: { kind: api, concurrency: 3 } }");
    fleet.run("holds set held --for 1h").exits(0);
    fleet.submit("held", &alike(50, "account: held, run: . $HOLD"));
    fleet.submit(
        "broke",
        &format!(
            "budget: {{ usd: 0 }}\n{}",
            alike(50, "cost: { estimate: 1 }, run: . $HOLD")
        ),
    );
    expect(&fleet, "", 0);
    assert_eq!(
        fleet.shell(&grpcurl(0, "IsActive", "{}")).json(),
        json!({ "active": false })
    );

    fleet.submit("few", &alike(50, "account: three, run: . $HOLD"));
    fleet.submit(
        "poor",
        &format!(
            "budget: {{ usd: 2 }}\n{}",
            alike(50, "cost: { estimate: 1 }, run: . $HOLD")
        ),
    );
    fleet.submit(
        "chain",
        "defaults: { run: . $HOLD }\nlanes: { a: {}, b: { needs: a }, c: { runs_on: gpu } }",
    );
    fleet.submit("locked", &alike(50, "locks: one, run: . $HOLD"));
    expect(&fleet, "", 3 + 2 + 1 + 1);
    expect(&fleet, "zone=a, gpu=big", 8);
    stream.until_it_says("true");

    // Those that run still count.
    fleet.add_worker("w", "--slots 2");
    fleet.until_started(2);
    expect(&fleet, "", 7);
    ["few", "poor", "chain", "locked"]
        .into_iter()
        .for_each(|batch| _ = fleet.run(&format!("cancel {batch}")).exits(0));
    until("it is idle again", || {
        stream.stdout().matches("false").count() == 2
    });
}
