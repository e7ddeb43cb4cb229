//! `laneway run` against programs that keep no record, from start to exit, with 8 slots.

use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::support::site::Site;
use crate::support::workflow;
use crate::{ROUNDS, seconds, spread};

pub fn time(site: &Site, script: &str) -> Duration {
    let started = Instant::now();
    let status = site.program("sh").args(["-c", script]).stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap();
    assert!(status.success(), "{script}");
    started.elapsed()
}

/// The two take turns, and each ratio is of two neighbouring runs. Laneway starts from an empty state folder.
fn compare(site: &Site, file: &str, peer: &str) {
    let round = |round| (time(site, &format!("$LANEWAY run {file} --slots 8 --state-dir s{round}")), time(site, peer));
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
    println!("  laneway run: {} s\n  {peer}: {} s", seconds(&ours), seconds(&theirs));
    let ratios = ours.iter().zip(&theirs).map(|(ours, theirs)| ours.div_duration_f64(*theirs));
    println!("  Laneway's time over the peer's: {}", spread(ratios.collect()));
}

pub fn rate() {
    let lanes: String = (0..5000).map(|lane| format!("  l{lane}: {{ run: [/bin/true] }}\n")).collect();
    compare(&Site::with("b.yaml", &format!("lanes:\n{lanes}")), "b.yaml", "seq 5000 | xargs -P8 -n1 /bin/true");
}

pub fn montage() {
    let (site, file) = (Site::new(), workflow("montage-chameleon-2mass-05d-001.json.gz"));
    let batch = site.json(&format!("import wfformat {} --time-scale 0.001", file.display()));
    let lanes = batch["lanes"].as_object().unwrap();
    let words = |list: &serde_json::Value| {
        list.as_array().into_iter().flatten().map(|word| word.as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    let rules = lanes.iter().map(|(id, lane)| format!("{id}: {}\n\t@{}\n", words(&lane["needs"]), words(&lane["run"])));
    let all = lanes.keys().cloned().collect::<Vec<_>>().join(" ");
    site.write("Makefile", format!(".PHONY: all {all}\nall: {all}\n{}", rules.collect::<String>()));
    site.write("m.json", batch.to_string());
    compare(&site, "m.json", "make -j8");
}
