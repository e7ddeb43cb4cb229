//! A bare loop that commits before it acts, to show how much of a run's time is the kernel's and
//! the disk's.
//!
//! It has no worker, watchdog, log or lease. It reaps what has ended, syncs one record, and starts
//! what is ready, the longest remaining path first. It does these in turn, so it is a yardstick and
//! not a lower bound.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::time::{Duration, Instant};

use laneway_worker::machine::find_program;
use rustix::process::{WaitOptions, wait};
use serde_json::Value;

use crate::support::site::Site;

const SLOTS: usize = 8;
const RECORD: [u8; 256] = [1; 256];

struct Lane {
    command: Command,
    needs: usize,
    /// Its estimate and that of the longest chain that waits for it, in microseconds.
    path: u64,
    dependents: Vec<usize>,
}

pub fn words(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array()
        .into_iter()
        .flatten()
        .map(|word| word.as_str().unwrap())
}

fn graph(site: &Site, lanes: &Value) -> Vec<Lane> {
    let lanes = lanes.as_object().unwrap();
    let places: HashMap<&str, usize> = lanes.keys().map(String::as_str).zip(0..).collect();
    let lane = |fields: &Value| {
        let mut run = words(&fields["run"]);
        // With a whole path, the standard library starts a program without copying this process.
        let mut command = site.program(find_program(run.next().unwrap()).unwrap());
        command.args(run);
        let path = (fields["estimate"].as_f64().unwrap_or(1.0) * 1e6) as u64;
        Lane {
            command,
            needs: words(&fields["needs"]).count(),
            path,
            dependents: Vec::new(),
        }
    };
    let mut graph: Vec<Lane> = lanes.values().map(lane).collect();
    for (at, fields) in lanes.values().enumerate() {
        words(&fields["needs"]).for_each(|need| graph[places[need]].dependents.push(at));
    }
    for at in (0..graph.len()).rev() {
        assert!(
            graph[at].dependents.iter().all(|next| *next > at),
            "a lane comes after those that it needs"
        );
        graph[at].path += graph[at]
            .dependents
            .iter()
            .map(|next| graph[*next].path)
            .max()
            .unwrap_or(0);
    }
    graph
}

/// Of its full size from the start, as Laneway's is.
fn journal(site: &Site, records: usize) -> File {
    let mut file = File::create(site.path("bare.journal")).unwrap();
    (0..records).for_each(|_| file.write_all(&RECORD).unwrap());
    file.sync_all().unwrap();
    file
}

/// The graph is read and the journal made before the clock starts. This process must have no other
/// child.
pub fn run(site: &Site, lanes: &Value) -> Duration {
    let mut graph = graph(site, lanes);
    let journal = journal(site, graph.len() + 1);
    let rank =
        |graph: &[Lane], at: usize| (graph[at].needs == 0).then_some((Reverse(graph[at].path), at));
    let mut ready: BTreeSet<_> = (0..graph.len()).filter_map(|at| rank(&graph, at)).collect();
    let (mut running, started) = (HashMap::new(), Instant::now());
    for commit in 0.. {
        journal
            .write_all_at(&RECORD, commit * RECORD.len() as u64)
            .unwrap();
        journal.sync_data().unwrap();
        for (_, at) in std::iter::from_fn(|| ready.pop_first()).take(SLOTS - running.len()) {
            running.insert(
                graph[at].command.spawn().map(|child| child.id()).unwrap(),
                at,
            );
        }
        if running.is_empty() {
            break;
        }
        let mut how = WaitOptions::empty();
        while let Ok(Some((pid, status))) = wait(std::mem::replace(&mut how, WaitOptions::NOHANG)) {
            assert_eq!(status.exit_status(), Some(0));
            let ended = running.remove(&(pid.as_raw_pid() as u32)).unwrap();
            for next in std::mem::take(&mut graph[ended].dependents) {
                graph[next].needs -= 1;
                ready.extend(rank(&graph, next));
            }
        }
    }
    assert!(graph.iter().all(|lane| lane.needs == 0));
    started.elapsed()
}
