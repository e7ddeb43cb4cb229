//! Benchmarks, each beside its peer: `cargo bench -- [NAME…]`. `docs/performance.md` has the
//! figures.

#[path = "../support/mod.rs"]
mod support;

mod agents;
mod backlog;
mod bare;
mod cache;
mod failover;
mod footprint;
mod growth;
mod history;
mod inbox;
mod insights;
mod landing;
mod measure;
mod merge_queue;
mod peers;
mod plot;
mod queue;
mod remote;
mod simulated;
mod slow_disk;
mod sources;

use measure::{ROUNDS, seconds, spread};

fn main() {
    let asked: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    let all: [(&str, fn()); 31] = [
        ("inbox", inbox::inbox),
        ("peers", peers::peers),
        ("slow-disk", slow_disk::slow_disk),
        ("cache", cache::cache),
        ("churn", simulated::churn),
        ("fleet", simulated::fleet),
        ("million", footprint::million),
        ("idle", footprint::idle),
        ("flood", footprint::flood),
        ("growth", growth::growth),
        ("follow-up", growth::follow_up),
        ("level", growth::level),
        ("failover", failover::failover),
        ("plan", queue::plan),
        ("held", queue::held),
        ("size", queue::size),
        ("import", backlog::import),
        ("worktree", backlog::worktree),
        ("seal", landing::seal),
        ("keep", landing::keep),
        ("merges", merge_queue::merges),
        ("long-queue", merge_queue::long_queue),
        ("reaction", sources::reaction),
        ("quiet", sources::quiet),
        ("years", sources::years),
        ("remote", remote::remote),
        ("insights", insights::insights),
        ("relay", agents::relay),
        ("streams", agents::streams),
        ("acp_streams", agents::acp_streams),
        ("isolation", agents::isolation),
    ];
    if let Some(unknown) = asked
        .iter()
        .find(|word| all.iter().all(|(name, _)| name != word))
    {
        eprintln!(
            "there is no benchmark `{unknown}`; there are {}",
            all.map(|(name, _)| name).join(", ")
        );
        std::process::exit(2);
    }
    // `remote` needs a cluster, so it runs only when it is named.
    for (name, run) in all.iter().filter(|(name, _)| {
        asked.is_empty() && *name != "remote" || asked.iter().any(|word| word == name)
    }) {
        println!("{name}");
        run();
    }
}
