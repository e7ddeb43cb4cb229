//! A deterministic simulator. The core, the commit loop, the store's encoding and fencing, and the
//! worker's lease and spool logic are the product's own; the network, the disks and the clocks are
//! fakes, and one seed decides all.
//!
//! - `LANEWAY_SIM_SEEDS=100000` or `=5000..6000` picks the seeds (default 2,000).
//! - `LANEWAY_SIM_SEED=17` replays one, and prints each step.
//!
//! To add an input, extend [`client::Wish`] or [`faults::Fault`]. To add an invariant, extend
//! [`invariants::InvariantChecker`].

mod budget;
mod client;
mod cloud;
mod coordinator;
mod disk;
mod faults;
mod files;
mod forge;
mod graph;
mod history;
mod invariants;
mod local_run;
mod merging;
mod network;
mod open_batch;
mod owners;
mod people;
mod questions;
mod repository;
mod reviews;
mod script;
mod seen_through;
mod worker;
mod world;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};

use faults::Moment;
use world::{Scenario, Summary, World};

fn run(scenario: Scenario) -> Summary {
    catch_unwind(|| World::new(scenario).run()).unwrap_or_else(|_| {
        let test = if scenario.crash_at.is_some() { "every_commit" } else { "every_seed" };
        panic!(
            "{scenario:?} failed. Replay it with: LANEWAY_SIM_SEED={} cargo test -p laneway-coordinator {test}",
            scenario.seed
        )
    })
}

fn replayed_seed() -> Option<u64> {
    std::env::var("LANEWAY_SIM_SEED")
        .ok()
        .map(|seed| seed.parse().expect("LANEWAY_SIM_SEED is a number"))
}

fn seeds() -> Range<u64> {
    let asked = std::env::var("LANEWAY_SIM_SEEDS").unwrap_or_else(|_| "2000".into());
    let (from, to) = asked.split_once("..").unwrap_or(("0", &asked));
    let [from, to] =
        [from, to].map(|bound| bound.parse().expect("LANEWAY_SIM_SEEDS is N or FROM..TO"));
    replayed_seed().map_or(from..to, |seed| seed..seed + 1)
}

#[test]
fn the_promises_hold_under_every_seed() {
    let (seeds, trace) = (seeds(), replayed_seed().is_some());
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let mine = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|seed| seeds.contains(seed));
        let all = || {
            mine.map(|seed| {
                run(Scenario {
                    seed,
                    crash_at: None,
                    trace,
                })
            })
            .fold(Summary::default(), Summary::plus)
        };
        // One failure stops the other threads too.
        catch_unwind(AssertUnwindSafe(all))
            .inspect_err(|_| next.store(seeds.end, Ordering::Relaxed))
    };
    let total = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..std::thread::available_parallelism().map_or(1, usize::from))
            .map(|_| scope.spawn(work))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().flatten().expect("a seed failed"))
            .fold(Summary::default(), Summary::plus)
    });
    println!("seeds {seeds:?}: {} steps, {:?}", total.steps, total.seen);
    // A simulator that never reaches the hard cases proves nothing.
    for case in invariants::HARD_CASES
        .iter()
        .filter(|_| seeds.end - seeds.start >= 500)
    {
        assert!(
            total.seen.contains_key(case),
            "no seed met this case: {case}"
        );
    }
}

#[test]
fn a_crash_at_every_commit_costs_no_work() {
    let crash = |seed, commit, moment| {
        run(Scenario {
            seed,
            crash_at: Some((commit, moment)),
            trace: replayed_seed().is_some(),
        })
    };
    let seeds = replayed_seed().map_or(0..u64::MAX, |seed| seed..seed + 1);
    let sized = seeds.map(|seed| {
        (
            seed,
            crash(seed, u64::MAX, Moment::BeforeSending).seen["commit"],
        )
    });
    // The time that this takes grows with the square of a run's length.
    let short = sized.filter(|(_, commits)| (30..80).contains(commits));
    let merges = |&(seed, _): &(u64, u64)| Scenario::has_a_repository(seed);
    let has_issues = |&(seed, _): &(u64, u64)| Scenario::has_issues(seed);
    let plain = short
        .clone()
        .filter(|it| !merges(it) && !has_issues(it))
        .take(3);
    let others = short
        .clone()
        .filter(merges)
        .take(2)
        .chain(short.filter(has_issues).take(1));
    for (seed, commits) in plain.chain(others) {
        for (commit, moment) in
            (1..=commits).flat_map(|commit| Moment::ALL.map(|moment| (commit, moment)))
        {
            assert_eq!(
                crash(seed, commit, moment).seen.get("coordinator crash"),
                Some(&1),
                "seed {seed}, commit {commit}"
            );
        }
    }
}

#[test]
fn a_seed_always_replays_the_same() {
    let summary = |seed| {
        run(Scenario {
            seed,
            crash_at: None,
            trace: false,
        })
    };
    assert_eq!(summary(7), summary(7));
    assert_ne!(summary(7), summary(9));
}
