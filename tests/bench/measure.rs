//! Clocks and gauges.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::support::site::Site;

pub const ROUNDS: usize = 5;

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// The median, with the least and the most.
pub fn spread(mut figures: Vec<f64>) -> String {
    figures.sort_by(f64::total_cmp);
    format!(
        "{:.2} ({:.2} to {:.2})",
        figures[figures.len() / 2],
        figures[0],
        figures[figures.len() - 1]
    )
}

pub fn seconds(times: &[Duration]) -> String {
    spread(times.iter().map(Duration::as_secs_f64).collect())
}

/// Each of two neighbouring runs.
pub fn ratios(ours: &[Duration], theirs: &[Duration]) -> Vec<f64> {
    ours.iter()
        .zip(theirs)
        .map(|(ours, theirs)| ours.div_duration_f64(*theirs))
        .collect()
}

/// From its start to its exit.
pub fn whole(mut command: Command) -> Duration {
    let started = Instant::now();
    let status = command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .unwrap();
    assert!(status.success(), "{command:?}");
    started.elapsed()
}

pub fn shell(site: &Site, script: &str) -> Command {
    let mut command = site.program("/bin/sh");
    command.args(["-c", script]);
    command
}

pub fn time(site: &Site, script: &str) -> Duration {
    whole(shell(site, script))
}

/// `VmRSS` or `VmHWM`.
pub fn megabytes(pid: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status
        .split_once(field)
        .unwrap()
        .1
        .split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<f64>()
        .unwrap()
        / 1024.0
}

/// User and system time, in seconds.
pub fn cpu(pid: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.rsplit_once(") ")
        .unwrap()
        .1
        .split(' ')
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap() / 100.0)
        .sum()
}

/// What each uses of one core over this time, in percent.
pub fn load<const N: usize>(pids: [u32; N], time: Duration) -> [f64; N] {
    let before = pids.map(cpu);
    std::thread::sleep(time);
    std::array::from_fn(|at| (cpu(pids[at]) - before[at]) / time.as_secs_f64() * 100.0)
}
