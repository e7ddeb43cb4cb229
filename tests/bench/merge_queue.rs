//! How fast the merge queue lands, and what a long queue costs the leader.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::measure::time;
use crate::support::site::Site;
use crate::{ROUNDS, spread};

const VERIFY: Duration = Duration::from_secs(5);

/// Lanes that each add a file, on as many slots. Those in `pairs` fail only together. It returns
/// the time in lengths of one `verify`, how often that ran, and how many changes landed.
fn land(changes: usize, pairs: &[(usize, usize)]) -> (f64, f64, f64) {
    let site = Site::with_remote();
    let clashes = pairs
        .iter()
        .map(|(a, b)| format!("; test ! -e l{a} -o ! -e l{b}"));
    let verify = format!(
        "echo >> $SITE/runs; sleep {}{}",
        VERIFY.as_secs(),
        String::from_iter(clashes)
    );

    let defaults = json!({ "land": "merge", "run": "touch $LANEWAY_LANE", "verify": verify });
    let lanes = String::from_iter((0..changes).map(|lane| format!("  l{lane}: {{}}\n")));
    site.write(
        "b.yaml",
        format!("repo: remote.git\ndefaults: {defaults}\nlanes:\n{lanes}"),
    );

    let room = format!("--slots {changes} --active {changes} --heavy {changes}");
    let started = Instant::now();
    site.command(&format!("run b.yaml {room}"))
        .output()
        .unwrap();

    (
        started.elapsed().div_duration_f64(VERIFY),
        site.read("runs").len() as f64,
        site.git("ls-tree --name-only main | grep -c '^l'")
            .parse()
            .unwrap(),
    )
}

pub fn merges() {
    for (changes, pairs) in [(24, &[][..]), (60, &[(4, 17), (23, 41), (38, 55)])] {
        let rounds = Vec::from_iter((0..ROUNDS).map(|_| land(changes, pairs)));
        let column = |of: fn(&(f64, f64, f64)) -> f64| spread(rounds.iter().map(of).collect());

        println!(
            "  {changes} changes, {} pairs: {} lengths, {} runs of `verify`, {} landed",
            pairs.len(),
            column(|round| round.0),
            column(|round| round.1),
            column(|round| round.2)
        );
    }
}

/// `plan` is the leader's core alone. It starts 400,000 lanes, one in each pass, after 10,000 that
/// push a change. Those changes either rest on their branches, or stay in the queue to the end,
/// behind one check on a slot of its own.
pub fn long_queue() {
    let site = Site::with_remote();
    let matrix =
        |count: usize| json!({ "a": Vec::from_iter(0..100), "b": Vec::from_iter(0..count / 100) });

    for land in ["branch", "merge"] {
        let batch = json!({
            "repo": "remote.git",
            "merge": { "parallel": 1, "estimate": "200h" },
            "defaults": { "run": "true", "estimate": "1s" },
            "lanes": {
                "change": { "matrix": matrix(10_000), "priority": 0, "land": land, "verify": "true" },
                "other": { "matrix": matrix(400_000) },
            },
        });
        site.write(&format!("{land}.json"), batch.to_string());
    }

    let passes = |land: &str, slots: usize| {
        let reading = time(&site, &format!("$LANEWAY check {land}.json"));
        let all = time(&site, &format!("$LANEWAY plan {land}.json --slots {slots}"));
        (all - reading).as_secs_f64()
    };
    let rounds = (0..ROUNDS).map(|_| (passes("branch", 1), passes("merge", 2)));
    let (empty, long): (Vec<f64>, Vec<f64>) = rounds.unzip();
    let ratios = empty.iter().zip(&long).map(|(empty, long)| long / empty);

    println!(
        "  time, over that with an empty queue: {}",
        spread(ratios.collect())
    );
    println!(
        "  with an empty queue: {} s\n  with 10,000 changes: {} s",
        spread(empty),
        spread(long)
    );
}
