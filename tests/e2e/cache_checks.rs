//! `--check-cache`: each mode catches a lane that is built to fail it, and passes one that is not.

use crate::support::column;
use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;

#[test]
fn determinism_fails_a_lane_whose_two_runs_differ_and_saves_only_the_first() {
    let site = Site::with(
        "b.yaml",
        "defaults: { cache: true, inputs: [] }
lanes:
  steady: { outputs: 'made/**', setup: mkdir made, run: echo same > made/file; echo >> runs, verify: touch made/checked }
  stamped: { outputs: stamp, run: test -e stamp || echo $$ > stamp }",
    );
    site.write("stamp", "from an earlier run");
    site.run("run b.yaml --check-cache determinism")
        .exits(1)
        .says("it is not deterministic: two runs differ in stamp")
        .says("b.yaml --check-cache determinism --resume` runs what is not satisfied");
    assert_eq!(
        (
            site.states("b"),
            site.read("runs"),
            site.files("state/cache").len()
        ),
        (vec!["succeeded".into(), "failed".into()], "\n\n".into(), 1)
    );
    site.run("run b.yaml --only stamped --check-cache determinism --check-cache-allow stamped")
        .exits(0);
    site.run("run b.yaml --check-cache determinism --check-cache-allow stamp")
        .exits(2)
        .says("the batch has no lane `stamp`");
    site.run("run b.yaml --check-cache everything")
        .exits(2)
        .says("determinism");
}

#[test]
fn inputs_fails_a_lane_that_reads_a_file_which_it_has_not_declared() {
    let site = Site::with(
        "b.yaml",
        "defaults: { cache: true, inputs: declared }
lanes:
  honest: { outputs: first, run: cat declared > first }
  later: { needs: honest, outputs: second, run: cat first declared > second }
  sly: { run: cat declared hidden }",
    );
    ["declared", "hidden"]
        .into_iter()
        .for_each(|file| site.write(file, "x"));
    site.run("run b.yaml --check-cache inputs")
        .exits(1)
        .says("it ran with only its declared inputs");
    assert_eq!(
        (site.states("b").join(" "), site.read("second")),
        ("succeeded succeeded failed".into(), "xx".into())
    );
    site.run("run b.yaml").exits(0).says("(2 cached)");
}

#[test]
fn fingerprints_show_one_key_with_two_outputs_on_two_machines() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    for name in ["a", "b"] {
        fleet.add_worker(name, &format!("--label {name}=1 --state-dir {name}"));
        let lanes = "lanes: { steady: { run: echo same > f }, local: { run: echo $LANEWAY_WORKER > f; echo ran } }";
        fleet.write(
            "b.yaml",
            format!(
                "defaults: {{ cache: true, inputs: [], outputs: f, runs_on: {name} }}\n{lanes}"
            ),
        );
        fleet
            .run("submit b.yaml --wait --check-cache fingerprint")
            .exits(0);
        assert_eq!(fleet.run("logs b local").stdout, "ran\n");
    }
    let tasks = &fleet.json("insights divergence")["tasks"];
    assert_eq!(
        (
            column(tasks, "lane"),
            column(&tasks[0]["outputs"], "worker")
        ),
        (vec!["local".into()], vec!["b".into(), "a".into()])
    );
    fleet.run("insights divergence").exits(0).says("b@2");
}
