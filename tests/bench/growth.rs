//! How time and memory grow with the work, on simulated workers.

use std::time::{Duration, Instant};

use crate::measure::{ROUNDS, median, megabytes, ratios, seconds, spread, whole};
use crate::simulated::{LANE, start};
use crate::support::fleet::{BOTH_STORES, Fleet, Store};
use crate::support::{alike, until};

fn lanes(fleet: &Fleet, times: usize) -> Duration {
    let _workers = start(fleet, 20, "");
    fleet.write("b.yaml", alike(10_000 * times, LANE));
    whole(fleet.command("submit b.yaml --wait"))
}

/// 10,000 lanes in layers of 200, each of which needs 5 or 50 of the layer before.
fn edges(fleet: &Fleet, times: usize) -> Duration {
    let _workers = start(fleet, 20, "");
    let needs = |lane: usize| {
        Vec::from_iter(
            (0..5 * times)
                .filter(|_| lane >= 200)
                .map(|nth| format!("l{}", (lane / 200 - 1) * 200 + (lane + nth) % 200)),
        )
    };
    let lanes: String = (0..10_000)
        .map(|lane| format!("  l{lane}: {{ needs: [{}] }}\n", needs(lane).join(", ")))
        .collect();
    fleet.write("b.yaml", format!("defaults: {{ {LANE} }}\nlanes:\n{lanes}"));
    whole(fleet.command("submit b.yaml --wait"))
}

/// They connect, and run 20 lanes each.
fn workers(fleet: &Fleet, times: usize) -> Duration {
    fleet.write("b.yaml", alike(4000 * times, LANE));
    let (started, _workers) = (Instant::now(), start(fleet, 200 * times, ""));
    whole(fleet.command("submit b.yaml --wait"));
    started.elapsed()
}

/// An insight over 10 or 100 archived batches of 1,000 lanes.
fn history(fleet: &Fleet, times: usize) -> Duration {
    let _workers = start(fleet, 20, "");
    fleet.write("b.yaml", alike(1000, LANE));
    (0..10 * times).for_each(|_| _ = whole(fleet.command("submit b.yaml --wait")));
    until("all are folded", || {
        fleet.files("state/blobs/batches").len() >= 10 * times
    });
    Duration::from_secs_f64(median(
        (0..5)
            .map(|_| whole(fleet.command("insights bottlenecks")).as_secs_f64())
            .collect(),
    ))
}

/// The time that 100 lanes and their follow-ups take, in a batch of this size.
fn follow_ups(store: Store, size: usize) -> Duration {
    let mut fleet = Fleet::new(store, 1, "");
    fleet.add_worker("w", "--slots 8");
    fleet.shell("mkdir done && mkfifo gate").exits(0);
    let [done, gate, add] =
        ["done", "gate", "add.sh"].map(|name| fleet.path(name).display().to_string());
    fleet.write(
        "add.sh",
        format!(r#"printf '{{"lanes": {{"%s-next": {{"run": "touch {done}/%s"}}}}}}' $LANEWAY_LANE $LANEWAY_LANE >$LANEWAY_RESULT"#),
    );
    let lanes: String = (0..size)
        .map(|lane| match lane {
            ..100 => format!("  l{lane}: {{ run: sh {add}, needs: gate }}\n"),
            _ => format!("  l{lane}: {{ run: 'true', runs_on: nobody }}\n"),
        })
        .collect();
    fleet.write(
        "b.yaml",
        format!("lanes:\n  gate: {{ run: cat {gate} }}\n{lanes}"),
    );
    whole(fleet.command("submit b.yaml"));

    fleet.write("gate", "");
    let started = Instant::now();
    while fleet.files("done").len() < 100 {
        std::thread::sleep(Duration::from_millis(2));
    }
    started.elapsed()
}

pub fn follow_up() {
    for store in BOTH_STORES {
        let rounds = (0..ROUNDS).map(|_| (follow_ups(store, 100), follow_ups(store, 100_000)));
        let (small, large): (Vec<_>, Vec<_>) = rounds.unzip();
        println!(
            "  {store:?}: 100 follow-ups take {} s among 100 lanes and {} s among 100,000: {}",
            seconds(&small),
            seconds(&large),
            spread(ratios(&large, &small))
        );
    }
}

type Work = fn(&Fleet, usize) -> Duration;

pub fn growth() {
    for store in BOTH_STORES {
        for (name, work) in [
            ("lanes", lanes as Work),
            ("edges", edges),
            ("workers", workers),
            ("history", history),
        ] {
            let measure = |times| {
                let fleet = Fleet::new(
                    store,
                    1,
                    if name == "history" {
                        "--fold-after 0s"
                    } else {
                        ""
                    },
                );
                [
                    work(&fleet, times).as_secs_f64(),
                    megabytes(fleet.coordinators[0].pid(), "VmHWM"),
                ]
            };
            let rounds = Vec::from_iter(
                (0..if name == "history" { 1 } else { ROUNDS }).map(|_| [1, 10].map(measure)),
            );
            let [time, memory] = [0, 1].map(|of| {
                spread(
                    rounds
                        .iter()
                        .map(|[small, large]| large[of] / small[of])
                        .collect(),
                )
            });
            println!(
                "  {store:?}, ten times the {name}: {time} times the time, {memory} times the memory"
            );
        }
    }
}

/// 2,000,000 lanes in 400 batches, on an etcd that the leader compacts.
pub fn level() {
    let mut fleet = Fleet::new(Store::Etcd(1), 1, "--etcd-owned");
    let (_workers, started) = (start(&fleet, 50, ""), Instant::now());
    fleet.write("b.yaml", alike(5000, LANE));
    for batch in 1..=400 {
        whole(fleet.command("submit b.yaml --wait"));
        if batch % 40 == 0 {
            let status = fleet.etcd().call(async |etcd| etcd.status().await);
            let ([file, used], memory) = (
                [status.db_size(), status.raft_used_db_size()].map(|bytes| bytes >> 20),
                megabytes(fleet.coordinators[0].pid(), "VmRSS"),
            );
            println!(
                "  {} lanes, {:.0} s: etcd {file} MB, of which {used} in use; coordinator {memory:.0} MB",
                batch * 5000,
                started.elapsed().as_secs_f64()
            );
        }
    }
}
