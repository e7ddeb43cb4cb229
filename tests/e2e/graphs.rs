//! `import wfformat`, and real workflow graphs run from end to end.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;
use crate::support::workflow;

const MONTAGE: &str = "montage-chameleon-2mass-05d-001.json.gz";

fn instance(tasks: Value, times: Value) -> String {
    json!({ "name": "my flow", "workflow": { "specification": { "tasks": tasks }, "execution": { "tasks": times } } })
        .to_string()
}

#[test]
fn a_task_becomes_a_lane_that_sleeps_for_its_scaled_time() {
    let tasks = json!([{ "id": "a/1", "parents": [], "children": ["null"] }, { "id": "null", "parents": ["a/1"] }]);
    let site = Site::with(
        "w.json",
        &instance(
            tasks,
            json!([{ "id": "null", "runtimeInSeconds": 0 }, { "id": "a/1", "runtimeInSeconds": 20 }]),
        ),
    );
    let lanes = json!({ "a_1": { "run": ["sleep", "20"], "estimate": 20.0 }, "null": { "run": ["sleep", "0"], "estimate": 0.0, "needs": ["a_1"] } });
    assert_eq!(
        site.json("import wfformat w.json"),
        json!({ "name": "my_flow", "lanes": lanes })
    );
    site.shell("gzip < w.json | $LANEWAY import wfformat - --time-scale 0.001 | tee b.yaml | $LANEWAY run -")
        .exits(0)
        .says("2 succeeded");
    assert!(site.read("b.yaml").contains("\"0.02\""));
    site.run("import wfformat w.json --time-scale -1").exits(2);
}

#[test]
fn a_wrong_workflow_is_refused_with_the_cause() {
    let times =
        json!([{ "id": "a", "runtimeInSeconds": 1 }, { "id": "b", "runtimeInSeconds": -1 }]);
    let wrong = [
        (
            instance(json!([{ "id": "a", "parents": ["x"] }]), times.clone()),
            "names `x`, which is not a task",
        ),
        (
            instance(json!([{ "id": "a", "parents": ["a"] }]), times.clone()),
            "cycle",
        ),
        (
            instance(json!([{ "id": "c" }]), times.clone()),
            "no run time",
        ),
        (
            instance(json!([{ "id": "b" }]), times.clone()),
            "-1 seconds",
        ),
        (
            instance(json!([{ "id": "a b" }, { "id": "a/b" }]), times),
            "both be the lane `a_b`",
        ),
        ("{\n\"workflow\": {".into(), "w.json:2:"),
    ];
    for (content, cause) in wrong {
        assert_eq!(
            Site::with("w.json", &content)
                .run("import wfformat w.json")
                .exits(2)
                .says(cause)
                .stdout,
            ""
        );
    }
}

#[test]
#[ignore = "needs LANEWAY_DATA"]
fn real_graphs_import_with_their_published_counts() {
    let graphs = [
        ("blast-chameleon-small-001.json", 43, 120),
        ("montage-chameleon-2mass-01d-001.json", 103, 231),
        ("1000genome-chameleon-22ch-250k-001.json.gz", 902, 1166),
        (MONTAGE, 1738, 4698),
    ];
    for (name, lanes, edges) in graphs {
        let counts = Site::new()
            .shell(&format!(
                "$LANEWAY import wfformat {} | $LANEWAY check - --json",
                workflow(name).display()
            ))
            .json();
        assert_eq!(
            (&counts["lanes"], &counts["edges"]),
            (&json!(lanes), &json!(edges)),
            "{name}"
        );
    }
}

/// Runs the imported batch as it is, with a `sleep` on the `PATH` that keeps a record around the
/// real one.
fn prove_montage(site: &Site, words: &str) {
    let file = workflow(MONTAGE);
    site.shell(&format!(
        "$LANEWAY import wfformat {} --time-scale 0.001 > m.yaml",
        file.display()
    ))
    .exits(0);
    assert_eq!(site.json(words)["counts"], json!({ "succeeded": 1738 }));
    let record = site.record();
    record.assert_each_ran_once(1738);
    let place: HashMap<(&str, &str), usize> = record
        .0
        .iter()
        .map(|line| (&*line.what, &*line.lane))
        .zip(0..)
        .collect();
    let source: Value = serde_json::from_reader(flate2::read::GzDecoder::new(
        std::fs::File::open(file).unwrap(),
    ))
    .unwrap();
    let mut edges = 0;
    for task in source["workflow"]["specification"]["tasks"]
        .as_array()
        .unwrap()
    {
        for parent in task["parents"].as_array().unwrap() {
            assert!(
                place[&("end", parent.as_str().unwrap())]
                    < place[&("start", task["id"].as_str().unwrap())],
                "{}",
                task["id"]
            );
            edges += 1;
        }
    }
    assert_eq!(edges, 4698);
}

fn site_with_recording_sleep() -> Site {
    let mut site = Site::with(
        "sleep.sh",
        r#"#!/bin/sh
note() { echo "$1 $LANEWAY_LANE $LANEWAY_FENCE $$ $LANEWAY_WORKER $LANEWAY_BATCH" >> "$SITE/record"; }
note start; /bin/sleep "$1"; note end
"#,
    );
    site.shell("install -D sleep.sh bin/sleep").exits(0);
    site.put_first_on_the_path("bin");
    site
}

#[test]
#[ignore = "needs LANEWAY_DATA"]
fn montage_runs_on_one_machine_each_lane_once_and_after_its_parents() {
    prove_montage(&site_with_recording_sleep(), "run m.yaml --slots 8");
}

#[test]
#[ignore = "needs LANEWAY_DATA"]
fn montage_runs_on_etcd_with_two_workers_each_lane_once_and_after_its_parents() {
    let mut fleet = Fleet::new(Store::Etcd(1), 1, "");
    let recording = site_with_recording_sleep();
    fleet.site.env.extend(recording.env.clone());
    ["w1", "w2"]
        .iter()
        .for_each(|name| fleet.add_worker(name, "--slots 4"));
    prove_montage(&fleet, "submit m.yaml --wait");
    assert!(["w1", "w2"].iter().all(|name| {
        fleet
            .record()
            .starts()
            .iter()
            .any(|start| start.worker == *name)
    }));
}
