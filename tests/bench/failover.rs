//! From a leader's end to its successor's first lane, on three etcd members, with 200 running and
//! 100,000 waiting.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::support::fleet::{Fleet, Store};
use crate::support::process::{is_alive, signal};
use crate::support::{DEADLINE, column, until};
use crate::{ROUNDS, seconds};

const RUNNING: usize = 200;
const WAITING: usize = 100_000;
const LANE: &str =
    "echo start $LANEWAY_LANE $LANEWAY_FENCE $$ $LANEWAY_WORKER - >> $SITE/record; exec sleep 1d";

pub fn failover() {
    let mut fleet = Fleet::new(Store::Etcd(3), 2, "");
    // The lane in the one extra slot is ended once the leader is gone, which makes room for the
    // next grant.
    (0..4).for_each(|worker| {
        fleet.add_worker(
            &format!("w{worker}"),
            if worker == 0 {
                "--slots 51"
            } else {
                "--slots 50"
            },
        )
    });
    let lanes: String = (0..RUNNING + WAITING + 2 * ROUNDS + 1)
        .map(|lane| format!("  l{lane}:\n"))
        .collect();
    fleet.submit(
        "b",
        &format!("defaults: {{ run: '{LANE}' }}\nlanes:\n{lanes}"),
    );
    fleet.until_started(RUNNING + 1);
    let killed: Vec<_> = (0..ROUNDS).map(|_| kill_leader(&mut fleet)).collect();
    let handed_over: Vec<_> = (0..ROUNDS).map(|_| hand_over(&fleet)).collect();
    for (what, rounds) in [("kill -9", killed), ("handover", handed_over)] {
        let (times, adopted): (Vec<_>, Vec<_>) = rounds.into_iter().unzip();
        println!(
            "  from {what} to the next lane's start: {} s; adopted of {RUNNING}: {adopted:?}",
            seconds(&times)
        );
    }
}

fn kill_leader(fleet: &mut Fleet) -> (Duration, usize) {
    let leader = fleet.leader();
    let since = Instant::now();
    fleet.coordinators[leader].kill();
    let outcome = next_start(fleet, since);
    fleet.start_coordinator(leader, "");
    fleet.until_coordinators(2);
    outcome
}

fn hand_over(fleet: &Fleet) -> (Duration, usize) {
    let leader = &fleet.coordinators[fleet.leader()];
    let (said, since) = (leader.stderr().len(), Instant::now());
    let mut handover = fleet.start("handover");
    until("it has resigned", || {
        leader.stderr()[said..].contains("resigning")
    });
    let outcome = next_start(fleet, since);
    handover.finish().exits(0);
    fleet.until_coordinators(2);
    outcome
}

/// Also counts the first lanes that still have their process and their lease.
fn next_start(fleet: &Fleet, since: Instant) -> (Duration, usize) {
    let before = fleet.record();
    signal(before.0.last().unwrap().pid, Signal::KILL);
    while fleet.record().0.len() == before.0.len() && since.elapsed() < DEADLINE {
        std::thread::sleep(Duration::from_millis(5));
    }
    let took = since.elapsed();
    until("every worker is back", || {
        column(&fleet.json("workers"), "state") == ["ready"; 4]
    });
    let fences = column(&fleet.json("leases"), "fence");
    (
        took,
        before.0[..RUNNING]
            .iter()
            .filter(|lane| is_alive(lane.pid) && fences.contains(&lane.fence.to_string()))
            .count(),
    )
}
