//! Laneway and its peers take turns at the same work, with 8 slots. A peer that is not installed is
//! left out.

use std::time::Duration;

use serde_json::{Value, json};

use crate::measure::{median, ratios, shell, whole};
use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;
use crate::support::{ROOT, workflow};
use crate::{bare, plot, spread};

const ROUNDS: usize = 9;

fn flat() -> Value {
    (0..5000)
        .map(|lane| (format!("l{lane}"), json!({ "run": ["/bin/true"] })))
        .collect()
}

fn chain() -> Value {
    let needs = |lane: u32| Vec::from_iter(lane.checked_sub(1).map(|before| format!("l{before}")));
    (0..200)
        .map(|lane| {
            (
                format!("l{lane}"),
                json!({ "run": ["/bin/true"], "needs": needs(lane) }),
            )
        })
        .collect()
}

fn montage() -> Value {
    let file = workflow("montage-chameleon-2mass-05d-001.json.gz");
    Site::new().json(&format!(
        "import wfformat {} --time-scale 0.001",
        file.display()
    ))["lanes"]
        .take()
}

fn makefile(lanes: &Value) -> String {
    let lanes = lanes.as_object().unwrap();
    let words = |list| Vec::from_iter(bare::words(list)).join(" ");
    let rules = lanes.iter().map(|(id, lane)| {
        format!(
            "{id}: {}\n\t{}\n",
            words(&lane["needs"]),
            words(&lane["run"])
        )
    });
    let all = lanes.keys().cloned().collect::<Vec<_>>().join(" ");
    format!(
        ".PHONY: all {all}\nall: {all}\n{}",
        rules.collect::<String>()
    )
}

/// Gives the row for the plot.
fn compare(
    title: String,
    rounds: usize,
    ours: impl Fn(usize) -> Duration,
    theirs: impl Fn() -> Duration,
) -> (String, Vec<f64>) {
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..rounds).map(|round| (ours(round), theirs())).unzip();
    let [our, their] = [&ours, &theirs].map(|times| {
        median(
            times
                .iter()
                .map(|time| time.as_secs_f64() * 1000.0)
                .collect(),
        )
    });
    println!(
        "  {title}: {our:.1} ms against {their:.1} ms; ratio {}",
        spread(ratios(&ours, &theirs))
    );
    (title, ratios(&ours, &theirs))
}

/// Each run starts from an empty state folder.
fn embedded(
    work: &str,
    lanes: &Value,
    (peer, script): (&str, &str),
    rounds: usize,
) -> Option<(String, Vec<f64>)> {
    let site = Site::with("b.json", &json!({ "lanes": lanes }).to_string());
    site.write("Makefile", makefile(lanes));
    site.write("items", "x\n".repeat(lanes.as_object()?.len()));
    if site.shell(&format!("command -v {peer}")).code != Some(0) {
        println!("  {peer} is not installed");
        return None;
    }
    let ours = |round| whole(site.command(&format!("run b.json --slots 8 --state-dir s{round}")));
    let theirs = || whole(shell(&site, script));
    let row = compare(format!("{work}, run / {peer}"), rounds, ours, theirs);
    if lanes.as_object()?.len() > 1 {
        compare(
            format!("{work}, a bare loop / {peer}"),
            rounds,
            |_| bare::run(&site, lanes),
            theirs,
        );
    }
    Some(row)
}

/// Its server listens on every address, so it gets a network of its own.
fn hyperqueue(site: &Site) -> Duration {
    let script = format!(
        "hostname localhost && ip link set lo up && exec python3 {ROOT}/tests/bench/hyperqueue_peer.py b.json"
    );
    let said = site
        .shell(&format!(
            "unshare --map-root-user --net --uts --pid --kill-child sh -c '{script}'"
        ))
        .exits(0)
        .stdout;
    Duration::from_secs_f64(said.lines().last().unwrap().parse().unwrap())
}

/// The servers of both are up before the clock starts. Each run has a name of its own, so that none
/// has a history.
fn on_etcd(work: &str, lanes: &Value) -> (String, Vec<f64>) {
    let mut fleet = Fleet::new(Store::Etcd(1), 1, "");
    fleet.add_worker("w", "--slots 8");
    fleet.write("b.json", json!({ "lanes": lanes }).to_string());
    let ours = |round| whole(fleet.command(&format!("submit b.json --wait --name b{round}")));
    compare(
        format!("{work}, etcd / HyperQueue"),
        crate::ROUNDS,
        ours,
        || hyperqueue(&fleet),
    )
}

pub fn peers() {
    let make = ("make", "exec make -rs -j8");
    let mut works = vec![
        (
            "5,000 flat",
            flat(),
            ("xargs", "exec xargs -P8 -n1 /bin/true < items"),
        ),
        ("Chain of 200", chain(), make),
    ];
    match std::env::var_os("LANEWAY_DATA") {
        Some(_) => works.push(("Montage", montage(), make)),
        None => println!("  Montage needs LANEWAY_DATA"),
    }
    let mut rows: Vec<_> = works
        .iter()
        .filter_map(|(work, lanes, peer)| embedded(work, lanes, *peer, ROUNDS))
        .collect();
    embedded(
        "One lane",
        &json!({ "hello": { "run": "echo hello" } }),
        ("sh", "true"),
        41,
    );
    match Site::new().shell("python3 -c 'import hyperqueue'").code {
        Some(0) => rows.extend(works.iter().map(|(work, lanes, _)| on_etcd(work, lanes))),
        _ => println!("  HyperQueue is not installed: `pip install hyperqueue`"),
    }
    let path = format!("{}/peers.svg", env!("CARGO_TARGET_TMPDIR"));
    std::fs::write(&path, plot::ratios(&rows)).unwrap();
    println!("  the plot is in {path}");
}
