//! Benchmarks, each beside its peer: `cargo bench -- [NAME…]`. `docs/performance.md` has the figures.

#[path = "../support/mod.rs"]
mod support;

mod agents;
mod backlog;
mod failover;
mod insights;
mod peers;
mod queue;
mod remote;

use std::time::Duration;

const ROUNDS: usize = 5;

fn main() {
    let asked: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let all: [(&str, fn()); 12] = [
        ("rate", peers::rate),
        ("montage", peers::montage),
        ("failover", failover::failover),
        ("plan", queue::plan),
        ("held", queue::held),
        ("size", queue::size),
        ("import", backlog::import),
        ("worktree", backlog::worktree),
        ("remote", remote::remote),
        ("insights", insights::insights),
        ("relay", agents::relay),
        ("streams", agents::streams),
    ];
    // `remote` needs a cluster, so it runs only when it is named.
    for (name, run) in
        all.iter().filter(|(name, _)| asked.is_empty() && *name != "remote" || asked.iter().any(|word| word == name))
    {
        println!("{name}");
        run();
    }
}

/// The median, with the least and the most.
fn spread(mut figures: Vec<f64>) -> String {
    figures.sort_by(f64::total_cmp);
    format!("{:.2} ({:.2} to {:.2})", figures[figures.len() / 2], figures[0], figures[figures.len() - 1])
}

fn seconds(times: &[Duration]) -> String {
    spread(times.iter().map(Duration::as_secs_f64).collect())
}
