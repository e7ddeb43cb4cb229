//! Memory and processor time: at rest, under a million waiting lanes, and under a flood of output.

use std::time::{Duration, Instant};

use crate::measure::{load, median, megabytes, whole};
use crate::support::fleet::{BOTH_STORES, Fleet, Store};
use crate::support::process::Process;
use crate::support::{alike, until};
use crate::{ROUNDS, seconds, spread};

pub fn idle() {
    for store in BOTH_STORES {
        let mut fleet = Fleet::new(store, 1, "");
        fleet.add_worker("w", "");
        let pids = [
            fleet.coordinators[0].pid(),
            fleet.workers[0].pid(),
            fleet.process(" watchdog"),
        ];
        for ((name, pid), load) in ["coordinator", "worker", "watchdog"]
            .into_iter()
            .zip(pids)
            .zip(load(pids, Duration::from_secs(30)))
        {
            println!(
                "  {store:?}, {name}: {:.1} MB, {load:.2}% of a core",
                megabytes(pid, "VmRSS")
            );
        }
    }
}

/// One lane runs, and the rest wait for its slot.
pub fn million() {
    for store in BOTH_STORES {
        let [small, mut large] = [1000, 1_000_000].map(|lanes| {
            let mut fleet = Fleet::new(store, 2, "");
            fleet.add_worker("w", "--slots 1");
            fleet.submit("b", &alike(lanes, "run: [sleep, 1d]"));
            fleet
        });
        let pid = large.coordinators[large.leader()].pid();
        for command in ["status", "status b", "why b", "why b l999"] {
            let times = (0..41).map(|_| {
                [&small, &large].map(|fleet| whole(fleet.command(command)).as_secs_f64() * 1000.0)
            });
            let (small, large): (Vec<_>, Vec<_>) =
                times.map(|[small, large]| (small, large)).unzip();
            println!(
                "  {store:?}, {command}: {:.1} ms on 1,000 lanes, {:.1} ms on 1,000,000",
                median(small),
                median(large)
            );
        }
        println!(
            "  {store:?}: {:.0} MB, and at the most {:.0} MB",
            megabytes(pid, "VmRSS"),
            megabytes(pid, "VmHWM")
        );
        let fail_over = |_| {
            let (leader, said) = (large.leader(), large.workers[0].stderr().len());
            let killed = Instant::now();
            large.coordinators[leader].kill();
            until("the worker is back", || {
                large.workers[0].stderr()[said..].contains("connected to")
            });
            let took = killed.elapsed();
            large.start_coordinator(leader, "");
            large.until_coordinators(2);
            took
        };
        println!(
            "  {store:?}, from kill -9 to the worker's adoption: {} s",
            seconds(&Vec::from_iter((0..ROUNDS).map(fail_over)))
        );
    }
}

/// With a lease of 2 s, a heartbeat that is a second late costs the worker its stream.
pub fn flood() {
    let mut fleet = Fleet::new(Store::Etcd(1), 1, "--lease-ttl 2s");
    fleet.add_worker("w", "--slots 2");
    fleet.write("one.yaml", alike(1, "run: echo hello"));
    let one_lane = || whole(fleet.command("submit one.yaml --wait")).as_secs_f64() * 1000.0;
    println!(
        "  another lane, alone: {} ms",
        spread((0..41).map(|_| one_lane()).collect())
    );
    let print = |size| format!("yes 0123456789012345678901234567890123456789 | head -c {size}");
    let mut outside = Process::start(
        fleet
            .program("sh")
            .args(["-c", &format!("{} | cat > plain.log", print("1G"))]),
    );
    let beside = std::iter::from_fn(|| outside.is_running().then(one_lane));
    println!(
        "  beside 1GB that is piped into a file outside Laneway: {} ms",
        spread(beside.collect())
    );
    std::fs::remove_file(fleet.path("plain.log")).unwrap();
    for size in ["100M", "1G", "3G"] {
        fleet.submit("loud", &alike(1, &format!("run: {}", print(size))));
        let _slow = Process::start(fleet.program("sh").args([
            "-c",
            "$LANEWAY logs loud l0 -f | while read -r line; do sleep 0.1; done",
        ]));
        let (started, mut wait) = (Instant::now(), fleet.start("wait loud"));
        let beside = Vec::from_iter(std::iter::from_fn(|| wait.is_running().then(one_lane)));
        wait.finish().exits(0);
        println!(
            "  {size}B in {:.1} s; another lane beside it: {} ms",
            started.elapsed().as_secs_f64(),
            spread(beside)
        );
        let reader = fleet
            .processes()
            .into_iter()
            .filter(|(_, line)| line.contains("/laneway logs"))
            .map(|(pid, _)| pid)
            .max()
            .unwrap();
        let [worker, coordinator, reader] =
            [fleet.workers[0].pid(), fleet.coordinators[0].pid(), reader]
                .map(|pid| megabytes(pid, "VmHWM"));
        println!(
            "    at the most: worker {worker:.0} MB, coordinator {coordinator:.0} MB, a slow `logs -f` {reader:.0} MB"
        );
    }
    let log = fleet.workers[0].stderr();
    println!(
        "  streams lost: {}; lanes frozen: {}",
        log.matches("dialling again").count(),
        log.matches("thawed").count()
    );
}
