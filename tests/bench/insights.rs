//! Insights over a million attempts, and what they do to the lanes that run meanwhile.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::measure::time;
use crate::{ROUNDS, history, seconds};

const BATCHES: u64 = 500;
const LANES: u64 = 2000;

pub fn insights() {
    let mut fleet = history::fleet_with(BATCHES, LANES);
    fleet.add_worker("w", "");
    assert_eq!(
        fleet.json("insights bottlenecks ci")["window"]["runs"],
        BATCHES * LANES
    );
    for insight in ["regressions", "trend", "flaky", "bottlenecks"] {
        let times: Vec<Duration> = (0..ROUNDS)
            .map(|_| time(&fleet, &format!("$LANEWAY insights {insight}")))
            .collect();
        println!("  {insight}: {} s", seconds(&times));
    }
    let one_lane = |_| {
        let started = Instant::now();
        assert!(
            fleet
                .command("submit one.yaml --wait")
                .output()
                .unwrap()
                .status
                .success()
        );
        started.elapsed()
    };
    println!(
        "  one lane, from submit to its end: {} s",
        seconds(&Vec::from_iter((0..100).map(one_lane)))
    );
    let (is_over, site) = (AtomicBool::new(false), &fleet.site);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                site.run("insights trend").exits(0);
            }
        });
        println!(
            "  the same beside insights: {} s",
            seconds(&Vec::from_iter((0..100).map(one_lane)))
        );
        is_over.store(true, Ordering::Relaxed);
    });
}
