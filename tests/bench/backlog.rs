//! What it costs to take in a backlog, and to give a lane its worktree.

use serde_json::{Value, json};

use crate::measure::time;
use crate::support::site::Site;
use crate::support::{alike, data};
use crate::{ROUNDS, seconds, spread};

/// Real issues, over and over. Every tenth also depends on the one before it.
pub fn import() {
    for name in ["gastown.json", "accensa.json"] {
        let real: Vec<Value> =
            serde_json::from_slice(&std::fs::read(data("backlogs").join(name)).unwrap()).unwrap();
        let issue = |(number, issue): (u64, &Value)| {
            let edge = if number % 10 == 0 {
                format!("Depends on #{}\n", number - 1)
            } else {
                String::new()
            };
            json!({ "number": number, "title": issue["title"], "labels": issue["labels"], "state": "OPEN", "body": edge + issue["body"].as_str().unwrap() })
        };
        let text = Value::from_iter((1..=10_000).zip(real.iter().cycle()).map(issue)).to_string();
        let site = Site::with("i.json", &text);
        let round = |_| {
            (
                time(&site, "$LANEWAY import github i.json"),
                time(&site, "jq . i.json"),
            )
        };
        let (ours, theirs): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
        println!(
            "  10,000 issues from {name}, {} MB\n  laneway import: {} s\n  jq .: {} s",
            text.len() >> 20,
            seconds(&ours),
            seconds(&theirs)
        );
        let ratios = ours
            .iter()
            .zip(&theirs)
            .map(|(ours, theirs)| ours.div_duration_f64(*theirs));
        println!(
            "  Laneway's time over the peer's: {}",
            spread(ratios.collect())
        );
    }
}

/// A history of 100 MB that does not compress, and 1,000 small files at its tip.
pub fn worktree() {
    let site = Site::with_remote();
    site.push("main", "head -c 100M /dev/urandom > large");
    site.push(
        "main",
        "rm large; for n in $(seq 1000); do echo $n > f$n; done",
    );
    site.write(
        "b.yaml",
        format!(
            "repo: file://{}\n{}",
            site.path("remote.git").display(),
            alike(
                2,
                "run: 'du -sk $(git rev-parse --git-common-dir)/objects >> $SITE/sizes'"
            )
        ),
    );
    let mut figures = [const { Vec::new() }; 3];
    for round in 0..ROUNDS {
        let report = site.json(&format!("run b.yaml --slots 1 --state-dir s{round}"));
        (0..2).for_each(|lane| {
            figures[lane].push(
                report["lanes"][lane]["attempts"][0]["phases"]["workspace"]
                    .as_f64()
                    .unwrap(),
            )
        });
        figures[2].push(
            time(
                &site,
                &format!("git clone file://$SITE/remote.git c{round}"),
            )
            .as_secs_f64(),
        );
    }
    let [first, second, clone] = figures.map(spread);
    println!("  first lane: {first} s\n  second lane: {second} s\n  git clone: {clone} s");
    let sizes = site.read("sizes");
    println!(
        "  the objects that each lane has of its own, in KB: {:?}",
        sizes
            .lines()
            .take(2)
            .filter_map(|line| line.split('\t').next())
            .collect::<Vec<_>>()
    );
}
