//! The queue's benchmarks: how close `plan` comes, what lanes on a held account cost the others,
//! and etcd's size.

use std::time::{Duration, Instant};

use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;
use crate::support::{alike, workflow};
use crate::{ROUNDS, seconds, spread};

/// Each with the sum of its run times, in seconds.
const GRAPHS: [(&str, f64); 4] = [
    ("blast-chameleon-small-001.json", 382.9),
    ("montage-chameleon-2mass-01d-001.json", 362.6),
    ("1000genome-chameleon-22ch-250k-001.json.gz", 53_409.6),
    ("montage-chameleon-2mass-05d-001.json.gz", 8_694.7),
];

/// Each graph is scaled to a minute of work for each of 8 slots. They mostly sleep, so they run
/// side by side.
pub fn plan() {
    let compare = |(file, sum): (&'static str, f64)| {
        let site = Site::new();
        site.write(
            "b.json",
            site.json(&format!(
                "import wfformat {} --time-scale {}",
                workflow(file).display(),
                480.0 / sum
            ))
            .to_string(),
        );
        let planned = site.json("plan b.json --slots 8")["seconds"]
            .as_f64()
            .unwrap();
        let started = Instant::now();
        assert!(
            site.command("run b.json --slots 8")
                .output()
                .unwrap()
                .status
                .success()
        );
        let real = started.elapsed().as_secs_f64();
        format!(
            "  {file}: planned {planned:.1} s, took {real:.1} s ({:+.1}%)",
            (planned / real - 1.0) * 100.0
        )
    };
    let lines = std::thread::scope(|scope| {
        GRAPHS
            .map(|graph| scope.spawn(move || compare(graph)))
            .map(|thread| thread.join().unwrap())
    });
    println!("{}", lines.join("\n"));
}

/// Two fleets take turns at 5,000 lanes of `/bin/true`. In one, 100,000 lanes, each with a lock of
/// its own, wait.
pub fn held() {
    let fleets = [false, true].map(|waiting| {
        let mut fleet = Fleet::new(Store::Embedded, 1, "");
        fleet.apply("accounts: { held: { kind: api } }");
        fleet.run("holds set held --for 1d").exits(0);
        if waiting {
            let lanes: String = (0..100_000)
                .map(|lane| format!("  l{lane}: {{ locks: l{lane} }}\n"))
                .collect();
            fleet.submit(
                "held",
                &format!(
                    "defaults: {{ account: held, priority: 0, run: [/bin/true] }}\nlanes:\n{lanes}"
                ),
            );
        }
        fleet.add_worker("w", "--slots 8");
        fleet.write("b.yaml", alike(5000, "run: [/bin/true]"));
        fleet
    });
    let time = |fleet: &Fleet| {
        let started = Instant::now();
        assert!(
            fleet
                .command("submit b.yaml --wait")
                .output()
                .unwrap()
                .status
                .success()
        );
        started.elapsed()
    };
    let (idle, beside): (Vec<Duration>, Vec<Duration>) = (0..ROUNDS)
        .map(|_| (time(&fleets[0]), time(&fleets[1])))
        .unzip();
    println!(
        "  on an idle fleet: {} s\n  beside 100,000 waiting: {} s",
        seconds(&idle),
        seconds(&beside)
    );
    println!(
        "  rate, over the idle fleet's: {}",
        spread(
            idle.iter()
                .zip(&beside)
                .map(|(idle, beside)| idle.div_duration_f64(*beside))
                .collect()
        )
    );
}

/// Keys and values, for 5,000 lanes of `/bin/true`; and the database, with the revisions that
/// compaction would free.
pub fn size() {
    const LANES: usize = 5000;
    let mut fleet = Fleet::new(Store::Etcd(1), 1, "--fold-after 1d");
    let print = |fleet: &mut Fleet, when: &str| {
        let all = fleet.etcd().call(async |etcd| {
            etcd.get("/", Some(etcd_client::GetOptions::new().with_prefix()))
                .await
        });
        let live: usize = all
            .kvs()
            .iter()
            .map(|found| found.key().len() + found.value().len())
            .sum();
        let database = fleet
            .etcd()
            .call(async |etcd| etcd.status().await)
            .db_size() as usize;
        println!(
            "  {when}: {} bytes a lane live, {} in the database",
            live / LANES,
            database / LANES
        );
    };
    fleet.submit("b", &alike(LANES, "run: [/bin/true]"));
    print(&mut fleet, "waiting");
    fleet.add_worker("w", "--slots 8");
    fleet.run("wait b").exits(0);
    print(&mut fleet, "finished");
}
