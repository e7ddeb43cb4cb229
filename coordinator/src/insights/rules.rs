//! What each insight makes of a list of runs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use laneway_model::time::Wall;
use laneway_proto::{Fingerprint, Insight, InsightRequest, Insights, Runs, TaskInsight};

use laneway_core::runs::{Keyed, Run};

const DAY_US: i64 = 86_400_000_000;
/// The most branches or outputs that are named for one task.
const NAMED: usize = 12;
/// The most parts of each window in a trend's series.
const PARTS: u32 = 30;
/// The most tasks in an answer, so that the answer fits in one message.
const MOST_TASKS: u32 = 1000;

pub struct Question {
    insight: Insight,
    days: u32,
    min_branches: usize,
    min_runs: u64,
    limit: usize,
    /// The start of the window, and the start of the window before it.
    starts: [Wall; 2],
}

/// The runs of one task.
#[derive(Default)]
struct Task<'a> {
    window: Vec<&'a Run>,
    before: Vec<&'a Run>,
    ever_passed: bool,
}

impl Question {
    pub fn new(request: &InsightRequest, now: Wall) -> Self {
        let (days, limit) = match request.insight() {
            Insight::Regressions | Insight::Flaky | Insight::Divergence => (7, 50),
            Insight::Trend => (7, 8),
            Insight::Bottlenecks => (14, 15),
            Insight::Agents => (30, 50),
        };
        let min_runs = if request.insight() == Insight::Agents {
            20
        } else {
            3
        };
        let or = |asked: u32, usual: u32| if asked == 0 { usual } else { asked };
        let days = or(request.days, days);
        Self {
            insight: request.insight(),
            days,
            min_branches: or(request.min_branches, 2) as usize,
            min_runs: or(request.min_runs, min_runs).into(),
            limit: or(request.limit, limit).min(MOST_TASKS) as usize,
            starts: [1, 2].map(|windows| {
                Wall(
                    now.0
                        .saturating_sub(DAY_US.saturating_mul(windows * i64::from(days))),
                )
            }),
        }
    }

    pub fn reaches_back_to(&self) -> Wall {
        match self.insight {
            // All history is needed to tell whether a task has ever passed.
            Insight::Regressions => Wall(0),
            Insight::Trend => self.starts[1],
            Insight::Flaky | Insight::Bottlenecks | Insight::Divergence | Insight::Agents => {
                self.starts[0]
            }
        }
    }

    /// The order of the runs makes no difference.
    pub fn answer(&self, runs: &[Run]) -> Insights {
        let mut tasks = HashMap::<_, Task<'_>>::new();
        for run in runs {
            let task = tasks
                .entry((&*run.batch, &*run.lane, &*run.owner))
                .or_default();
            task.ever_passed |= run.passed;
            if run.ended >= self.starts[0] {
                task.window.push(run);
            } else if run.ended >= self.starts[1] && self.insight == Insight::Trend {
                task.before.push(run);
            }
        }
        let mut found: Vec<_> = tasks
            .iter()
            .filter_map(|(name, task)| Some((self.rank(task)?, *name, task)))
            .collect();
        found.sort_unstable_by_key(|(rank, name, _)| (Reverse(*rank), *name));
        let is_a_trend = self.insight == Insight::Trend;
        let in_the_window = runs.iter().filter(|run| run.ended >= self.starts[0]);
        let mut agents = super::agents::sum(
            in_the_window.filter(|_| self.insight == Insight::Agents),
            self.min_runs,
        );
        agents.truncate(self.limit);

        Insights {
            days: self.days,
            series_from: self.starts[1].0,
            part_us: self.part_length() as u64,
            has_several_owners: runs.iter().any(|run| run.owner != runs[0].owner),
            agents,
            min_runs: self.min_runs as u32,
            runs: Some(sum(runs.iter().filter(|run| run.ended >= self.starts[0]))),
            before: is_a_trend.then(|| {
                sum(runs
                    .iter()
                    .filter(|run| (self.starts[1]..self.starts[0]).contains(&run.ended)))
            }),
            tasks: found
                .into_iter()
                .take(self.limit)
                .map(|(_, name, task)| self.describe(name, task))
                .collect(),
            series: if is_a_trend {
                self.series(runs)
            } else {
                Vec::new()
            },
        }
    }

    /// The length of each part of a trend's series, in microseconds.
    fn part_length(&self) -> i64 {
        (self.starts[0].0.saturating_sub(self.starts[1].0) / i64::from(self.days.min(PARTS))).max(1)
    }

    fn series(&self, runs: &[Run]) -> Vec<Runs> {
        let parts = self.days.min(PARTS) as usize;
        let length = self.part_length();
        let mut series = vec![Vec::new(); 2 * parts];
        for run in runs.iter().filter(|run| run.ended >= self.starts[1]) {
            series[((run.ended.0.saturating_sub(self.starts[1].0) / length) as usize)
                .min(2 * parts - 1)]
            .push(run);
        }
        series
            .into_iter()
            .map(|runs| sum(runs.into_iter()))
            .collect()
    }

    /// Returns a task's sort key, where the highest is listed first. Returns `None` for a task that
    /// the insight does not list.
    fn rank(&self, task: &Task<'_>) -> Option<[u64; 3]> {
        let window = || sum(task.window.iter().copied());
        match self.insight {
            Insight::Regressions => {
                let failing = failing_branches(task).len();
                (failing >= self.min_branches).then(|| {
                    [
                        task.ever_passed.into(),
                        failing as u64,
                        first_failure(task).0.max(0) as u64,
                    ]
                })
            }
            Insight::Trend => {
                let (now, before) = (window(), sum(task.before.iter().copied()));
                let change = now.mean_us.abs_diff(before.mean_us);
                (now.durations.min(before.durations) >= self.min_runs && change > 0)
                    .then_some([change, 0, 0])
            }
            Insight::Flaky => {
                let runs = window();
                let sign = self
                    .signs(task, &runs)
                    .iter()
                    .position(|(_, shows)| *shows)?;
                Some([u64::MAX - sign as u64, (runs.failures << 32) / runs.runs, 0])
            }
            Insight::Agents => None,
            Insight::Bottlenecks => Some([window().total_us, 0, 0]).filter(|rank| rank[0] > 0),
            Insight::Divergence => divergence(task)
                .first()
                .map(|(latest, _)| [latest.ended.0.max(0) as u64, 0, 0]),
        }
    }

    /// Returns each sign of flakiness, the strongest first, and whether the task shows it.
    fn signs(&self, task: &Task<'_>, runs: &Runs) -> [(&'static str, bool); 4] {
        let keys = |passed| {
            task.window
                .iter()
                .filter(move |run| run.passed == passed)
                .filter_map(|run| Some(&run.keyed.as_ref()?.key))
        };
        let failed: HashSet<_> = keys(false).collect();
        let same_key = keys(true).any(|key| failed.contains(key));
        let is_uneven =
            runs.durations >= self.min_runs && runs.p99_us > runs.p50_us.saturating_mul(2);
        [
            ("passed_on_retry", runs.passed_on_retry > 0),
            (
                "same_tree",
                task.window.iter().any(|run| run.has_a_flaky_check),
            ),
            ("same_key", same_key),
            ("uneven_duration", is_uneven),
        ]
    }

    fn describe(&self, (batch, lane, owner): (&str, &str, &str), task: &Task<'_>) -> TaskInsight {
        let runs = sum(task.window.iter().copied());
        let latest = task.window.iter().map(|run| run.number).max();
        let mut it = TaskInsight {
            owner: owner.into(),
            latest: format!("{batch}@{}", latest.unwrap_or_default()),
            batch: batch.into(),
            lane: lane.into(),
            runs: Some(runs),
            ..TaskInsight::default()
        };
        let weekly_quarter = |total: u64| {
            (u128::from(total) * 7 / (4 * u128::from(self.days)))
                .try_into()
                .unwrap_or(u64::MAX)
        };
        match self.insight {
            Insight::Regressions => {
                let branches = failing_branches(task);
                (it.failing, it.ever_passed, it.first_failure) = (
                    branches.len() as u32,
                    task.ever_passed,
                    first_failure(task).0,
                );
                it.branches = branches.into_iter().take(NAMED).map(Into::into).collect();
            }
            Insight::Agents => {}
            Insight::Trend => it.before = Some(sum(task.before.iter().copied())),
            Insight::Flaky => {
                it.sign = self
                    .signs(task, &runs)
                    .into_iter()
                    .find(|(_, shows)| *shows)
                    .map_or("", |(sign, _)| sign)
                    .into()
            }
            Insight::Bottlenecks => {
                (it.weekly_saving_us, it.weekly_saving) =
                    (weekly_quarter(runs.total_us), weekly_quarter(runs.cost))
            }
            Insight::Divergence => {
                for (run, keyed) in divergence(task).into_iter().take(NAMED) {
                    let (hash, worker, batch) = (
                        keyed.fingerprint.clone(),
                        keyed.worker.clone(),
                        format!("{batch}@{}", run.number),
                    );
                    it.key = keyed.key.clone();
                    it.fingerprints.push(Fingerprint {
                        hash,
                        worker,
                        batch,
                        at: run.ended.0,
                    });
                }
            }
        }
        it
    }
}

/// Returns the branches on which the task's latest run failed.
fn failing_branches<'a>(task: &Task<'a>) -> Vec<&'a str> {
    let mut latest = BTreeMap::new();
    for run in &task.window {
        let known = latest
            .entry(&*run.branch)
            .or_insert((run.ended, run.passed));
        *known = (run.ended, run.passed).max(*known);
    }
    latest
        .into_iter()
        .filter(|(_, (_, passed))| !passed)
        .map(|(branch, _)| branch)
        .collect()
}

/// Finds the latest cache key that has given different outputs. Returns the latest run with each of
/// those outputs, newest first.
fn divergence<'a>(task: &Task<'a>) -> Vec<(&'a Run, &'a Keyed)> {
    let checked = task.window.iter().filter_map(|run| {
        Some((
            *run,
            run.keyed
                .as_deref()
                .filter(|it| !it.fingerprint.is_empty())?,
        ))
    });
    let mut checked: Vec<_> = checked.collect();
    checked.sort_unstable_by_key(|(run, keyed)| {
        Reverse((run.ended, run.number, &keyed.key, &keyed.fingerprint))
    });
    let (mut seen, mut outputs) = (HashSet::new(), HashMap::<_, u32>::new());
    checked.retain(|(_, keyed)| seen.insert((&keyed.key, &keyed.fingerprint)));
    checked
        .iter()
        .for_each(|(_, keyed)| *outputs.entry(&keyed.key).or_default() += 1);
    let latest = checked
        .iter()
        .map(|(_, keyed)| &keyed.key)
        .find(|key| outputs[key] > 1);
    checked.retain(|(_, keyed)| Some(&keyed.key) == latest);
    checked
}

fn first_failure(task: &Task<'_>) -> Wall {
    task.window
        .iter()
        .filter(|run| !run.passed)
        .map(|run| run.ended)
        .min()
        .unwrap_or_default()
}

fn sum<'a>(runs: impl Iterator<Item = &'a Run>) -> Runs {
    let (mut all, mut durations) = (Runs::default(), Vec::new());
    for run in runs {
        all.runs += 1;
        all.failures += u64::from(!run.passed);
        all.passed_on_retry += u64::from(run.needed_a_retry);
        all.cache_hits += u64::from(run.is_a_hit);
        all.cost = all.cost.saturating_add(run.cost.0);
        durations.extend(run.duration);
    }
    durations.sort_unstable();
    let (count, total_us) = (
        durations.len(),
        durations
            .iter()
            .fold(0, |total, duration| duration.saturating_add(total)),
    );
    let [p50_us, p95_us, p99_us] =
        [50, 95, 99].map(|percent| durations.get(count * percent / 100).copied().unwrap_or(0));
    Runs {
        durations: count as u64,
        total_us,
        mean_us: total_us.checked_div(count as u64).unwrap_or(0),
        p50_us,
        p95_us,
        p99_us,
        ..all
    }
}
