//! Fleets larger than this machine, of simulated workers from `laneway load`, on real etcd.

use std::time::{Duration, Instant};

use etcd_client::{Compare, CompareOp, Txn, TxnOp};

use crate::measure::{cpu, load, megabytes, whole};
use crate::support::etcd::Etcd;
use crate::support::fleet::{Fleet, Store};
use crate::support::process::Process;
use crate::support::{alike, column, until};
use crate::{ROUNDS, spread};

pub const LANE: &str = "run: [/bin/true], runs_on: simulated";

fn until_ready(fleet: &Fleet, workers: usize) {
    until("all workers are in", || {
        column(&fleet.json("workers"), "state")
            .iter()
            .filter(|state| *state == "ready")
            .count()
            == workers
    });
}

pub fn start(fleet: &Fleet, workers: usize, flags: &str) -> Process {
    let process = fleet.start(&format!(
        "load --json --workers {workers} --slots 10 {flags}"
    ));
    until_ready(fleet, workers);
    process
}

/// Lanes a second, from transactions like the leader's largest: two compares, the counter, and for
/// each of 336 lanes a lease that is put, one that is deleted, and a record.
fn etcd_alone(lanes: usize) -> f64 {
    const AT_ONCE: usize = 16 * 21;
    Etcd::start(1).call(async |etcd| {
        etcd.put("/laneway/commits", "0", None).await?;
        let (started, leader) = (
            Instant::now(),
            etcd.put("/laneway/leader/1", "", None)
                .await?
                .header()
                .unwrap()
                .revision(),
        );
        let turnover = |lane| {
            let lease = |fence| format!("/laneway/leases/{fence}");
            [
                TxnOp::put(lease(lane + 2000), [1; 100], None),
                TxnOp::delete(lease(lane), None),
                TxnOp::put(format!("/laneway/lanes/1/{lane}"), [1; 50], None),
            ]
        };
        for round in 0..lanes / AT_ONCE {
            let part = |first| {
                TxnOp::txn(
                    Txn::new().and_then(Vec::from_iter((first..first + 21).flat_map(turnover))),
                )
            };
            let parts = (round * AT_ONCE..(round + 1) * AT_ONCE)
                .step_by(21)
                .map(part);
            let compares = [
                Compare::create_revision("/laneway/leader/1", CompareOp::Equal, leader),
                Compare::value("/laneway/commits", CompareOp::Equal, round.to_string()),
            ];
            let writes: Vec<_> = parts
                .chain([TxnOp::put(
                    "/laneway/commits",
                    (round + 1).to_string(),
                    None,
                )])
                .collect();
            assert!(
                etcd.txn(Txn::new().when(compares).and_then(writes))
                    .await?
                    .succeeded()
            );
        }
        Ok(lanes as f64 / started.elapsed().as_secs_f64())
    })
}

/// Lanes that end at once, from `submit` to the end of `wait`.
pub fn churn() {
    const LANES: usize = 100_000;
    for workers in [200, 2000] {
        let round = |_| {
            let fleet = Fleet::new(Store::Etcd(1), 1, "");
            let simulated = start(&fleet, workers, "");
            fleet.write("b.yaml", alike(LANES, LANE));
            let pids = [
                fleet.coordinators[0].pid(),
                fleet.etcd.as_ref().unwrap().members[0].pid(),
                simulated.pid(),
            ];
            let (before, took) = (pids.map(cpu), whole(fleet.command("submit b.yaml --wait")));
            let used = [0, 1, 2].map(|at| (cpu(pids[at]) - before[at]) * 1e6 / LANES as f64);
            drop((simulated, fleet));
            let (ours, alone) = (LANES as f64 / took.as_secs_f64(), etcd_alone(LANES));
            [ours, alone, ours / alone, used[0], used[1], used[2]]
        };
        let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
        let of = |figure: usize| spread(rounds.iter().map(|round| round[figure]).collect());
        println!(
            "  {workers} simulated workers: {} lanes/s; etcd alone {}; ratio {}",
            of(0),
            of(1),
            of(2)
        );
        println!(
            "    CPU µs a lane: coordinator {}, etcd {}, simulated workers {}",
            of(3),
            of(4),
            of(5)
        );
    }
}

/// 2,000 workers hold 20,000 leases, at rest and through a failover.
pub fn fleet() {
    let mut fleet = Fleet::new(Store::Etcd(1), 2, "");
    let mut simulated = start(&fleet, 2000, "--lane-time 1d");
    fleet.submit("b", &alike(20_000, LANE));
    let fences = |fleet: &Fleet| column(&fleet.json("leases"), "fence");
    until("all hold a lease", || fences(&fleet).len() == 20_000);
    let (before, leader) = (fences(&fleet), fleet.leader());
    let pids = [
        fleet.coordinators[leader].pid(),
        fleet.etcd().members[0].pid(),
    ];
    let [ours, etcd] = load(pids, Duration::from_secs(30));
    println!(
        "  simulated workers at rest: the leader takes {ours:.1}% of a core and {:.0} MB, and etcd {etcd:.1}%",
        megabytes(pids[0], "VmRSS")
    );
    let killed = Instant::now();
    fleet.coordinators[leader].kill();
    until_ready(&fleet, 2000);
    println!(
        "  after kill -9, all were back in {:.1} s",
        killed.elapsed().as_secs_f64()
    );
    // Longer than a lease and its margin.
    std::thread::sleep(Duration::from_secs(40));
    let kept = fences(&fleet)
        .into_iter()
        .zip(before)
        .filter(|(now, before)| now == before)
        .count();
    simulated.ctrl_c();
    println!(
        "  40 s later, {kept} leases are the same, and the workers count {} lost",
        simulated.finish().json()["leases_lost"]
    );
}
