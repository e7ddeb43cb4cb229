//! Outputs on their way to dependents on other workers.

use crate::support::fleet::{Fleet, Store};

fn two_machines() -> Fleet {
    let mut fleet = Fleet::new(Store::Embedded, 2, "");
    ["a", "b"]
        .into_iter()
        .for_each(|name| fleet.add_worker(name, &format!("--label {name}=1 --state-dir {name}")));
    fleet
}

#[test]
fn they_reach_another_worker_across_a_failover_and_from_a_cache_hit() {
    let mut fleet = two_machines();
    let build = "mkdir -p dist/deep; echo 'echo made' > dist/tool; chmod +x dist/tool; head -c 5000000 /dev/zero > dist/deep/big; ln -s tool dist/link; touch junk";
    let batch = format!(
        "lanes:
  build: {{ runs_on: a, cache: true, inputs: [], outputs: dist, run: \"{build}\" }}
  pause: {{ runs_on: a, needs: build, run: . $HOLD }}
  use: {{ runs_on: b, needs: [build, pause], run: 'sh dist/link; test -x dist/tool; wc -c < dist/deep/big; ls' }}"
    );
    fleet.submit("b", &batch);
    fleet.until_started(1);
    let leader = fleet.leader();
    fleet.coordinators[leader].kill();
    fleet.open_gate();
    for (command, hits) in [("wait b", 0), ("submit b.yaml --wait", 1)] {
        assert_eq!(fleet.json(command)["cached"], hits);
        assert_eq!(fleet.run("logs b use").stdout, "made\n5000000\ndist\n");
    }
}

#[test]
fn a_link_that_leaves_the_workspace_is_refused_and_lost_outputs_are_an_error() {
    let fleet = two_machines();
    for target in ["/etc/hostname", "../../up"] {
        fleet.write(
            "b.yaml",
            format!(
                "lanes: {{ sly: {{ outputs: link, run: ln -s {target} link }}, next: {{ needs: sly, run: 'true' }} }}"
            ),
        );
        fleet
            .run("submit b.yaml --wait")
            .exits(1)
            .says("which may leave the workspace");
    }
    let lose = "'for blob in $SITE/state/blobs/batches/*/outputs/*; do echo > $blob; done'";
    fleet.submit("c", &format!("lanes: {{ make: {{ outputs: f, run: echo x > f }}, lose: {{ needs: make, run: {lose} }}, use: {{ needs: [make, lose], run: 'true' }} }}"));
    fleet
        .run("wait c")
        .exits(1)
        .says("cannot get the outputs of `make`: the blob store has lost or damaged them");
}
