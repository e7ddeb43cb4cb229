//! Fifteen hours on three subscriptions, with twice as much demand as quota. The core is the
//! product's own; the vendor is a model, in which a lane uses its quota evenly while it runs and is
//! cut off when a window reaches 100%. It then goes on from where it was.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use laneway_model::time::Wall;
use laneway_proto::{Ending, LaneResult, Reading, Report};

use super::fleet::{Fleet, api, many, minutes, on, saying, subscription};

const ACCOUNTS: [&str; 3] = ["a", "b", "c"];
const NIGHT: Duration = Duration::from_secs(15 * 3600);
const STEP: Duration = Duration::from_secs(30);
const MAX_USED: f64 = 85.0;
/// A week holds this many five-hour windows' worth. All amounts here are in percent of a five-hour
/// window.
const WEEK: f64 = 8.0;

struct Quota {
    /// By five-hour window, each of which starts with its first use: what was used, and what of it
    /// lanes finished with.
    windows: Vec<(f64, f64)>,
    resets_at: Wall,
    week_before: f64,
    week: f64,
    week_resets_at: Wall,
}

impl Quota {
    fn usable(&self) -> f64 {
        (3.0 * MAX_USED).min(MAX_USED * WEEK - self.week_before)
    }

    /// Nothing beyond `max_used` counts.
    fn put_to_use(&self) -> f64 {
        self.windows
            .iter()
            .map(|(_, finished)| finished.min(MAX_USED))
            .sum::<f64>()
            .min(self.usable())
    }

    /// The reset to wait for, if it is refused.
    fn take(&mut self, amount: f64, now: Wall) -> Result<usize, Wall> {
        if self.resets_at <= now {
            self.windows.push((0.0, 0.0));
            self.resets_at = now + minutes(300);
        }
        let window = self.windows.len() - 1;
        match (self.week >= 100.0 * WEEK, self.windows[window].0 >= 100.0) {
            (true, _) => return Err(self.week_resets_at),
            (_, true) => return Err(self.resets_at),
            _ => {
                (self.windows[window].0, self.week) =
                    (self.windows[window].0 + amount, self.week + amount)
            }
        }
        Ok(window)
    }

    fn said(&self) -> LaneResult {
        let reading = |used: f64, at: Wall| Reading {
            used: used as u32 * 1000,
            resets_at: at.0,
        };
        let hours = reading(self.windows.last().unwrap().0, self.resets_at);
        let windows = [
            ("five_hour".into(), hours),
            (
                "seven_day".into(),
                reading(self.week / WEEK, self.week_resets_at),
            ),
        ];
        LaneResult {
            windows: windows.into(),
            ..LaneResult::default()
        }
    }
}

#[derive(Default)]
struct Tally {
    usable: f64,
    put_to_use: f64,
    attempts: u32,
    cut_off: u32,
}

/// With `planned` off, the core knows of no window, and so starts everything and waits when the
/// limit hits.
fn night(seed: u64, planned: bool) -> Tally {
    let mut rng = Rng::with_seed(seed);
    let accounts = ACCOUNTS.map(|name| {
        if planned {
            subscription(name, None)
        } else {
            api(name)
        }
    });
    let mut fleet = Fleet::new().worker("w", 1000, 1000).accounts(accounts);
    let mut quota = |_| {
        // On about half of the accounts the week is the tighter window.
        let week = WEEK * (30.0 + 40.0 * rng.f64());
        let week_resets_at = fleet.now() + minutes(rng.u64(24..160) * 60);
        Quota {
            windows: Vec::new(),
            resets_at: Wall(0),
            week_before: week,
            week,
            week_resets_at,
        }
    };
    let mut quotas: BTreeMap<&str, Quota> =
        ACCOUNTS.into_iter().zip(ACCOUNTS.map(&mut quota)).collect();
    let mut tally = Tally {
        usable: quotas.values().map(Quota::usable).sum(),
        ..Tally::default()
    };
    // Each lane's use of quota, and its length in steps: from 5 to 40 minutes.
    let lanes: Vec<(f64, usize)> = (0..(2.0 * tally.usable / 2.75) as usize)
        .map(|_| (0.5 + 4.5 * rng.f64(), rng.usize(10..=80)))
        .collect();
    fleet.submit("night", many(lanes.len(), on("all", "")));
    let mut progress: Vec<Vec<(String, usize)>> = vec![Vec::new(); lanes.len()];
    for _ in 0..NIGHT.as_secs() / STEP.as_secs() {
        let accounts: Vec<String> = fleet
            .running
            .iter()
            .map(|(_, grant)| grant.account.clone())
            .collect();
        for (id, account) in fleet.running().into_iter().zip(accounts) {
            let lane: usize = id.parse().unwrap();
            let ((amount, steps), done, quota) = (
                lanes[lane],
                &mut progress[lane],
                quotas.get_mut(&*account).unwrap(),
            );
            let step = amount / steps as f64;
            let report: Report = match quota
                .take(step, fleet.now())
                .map(|window| done.push((account, window)))
            {
                Ok(()) if done.len() < steps => continue,
                Ok(()) => {
                    let said = quota.said();
                    done.iter().for_each(|(account, window)| {
                        quotas.get_mut(&**account).unwrap().windows[*window].1 += step
                    });
                    saying(Ending::Succeeded, said)
                }
                Err(reset) => {
                    tally.cut_off += 1;
                    saying(
                        Ending::Deferred,
                        LaneResult {
                            code: "usage_limit".into(),
                            retry_at: reset.0,
                            ..quota.said()
                        },
                    )
                }
            };
            tally.attempts += 1;
            fleet.report(&id, report);
        }
        fleet.jump(STEP);
    }
    Tally {
        put_to_use: quotas.values().map(Quota::put_to_use).sum(),
        ..tally
    }
}

/// The share of usable quota that went into finished lanes, and the share of attempts cut off:
/// overall, then at worst.
fn figures(planned: bool) -> [[f64; 2]; 2] {
    let nights: Vec<Tally> = (0..20).map(|seed| night(seed, planned)).collect();
    let sum = |part: fn(&Tally) -> f64| nights.iter().map(part).sum::<f64>();
    let overall = [
        sum(|night| night.put_to_use) / sum(|night| night.usable),
        sum(|night| night.cut_off.into()) / sum(|night| night.attempts.into()),
    ];
    let least_use = nights
        .iter()
        .map(|night| night.put_to_use / night.usable)
        .fold(1.0, f64::min);
    let most_cut = nights
        .iter()
        .map(|night| f64::from(night.cut_off) / f64::from(night.attempts))
        .fold(0.0, f64::max);
    [overall, [least_use, most_cut]]
}

#[test]
fn a_night_puts_its_quota_into_lanes_that_finish() {
    let [planned, naive] = [true, false].map(figures);
    for (name, [[used, cut], [least, most]]) in [
        ("planned around the limit", planned),
        ("start everything", naive),
    ] {
        let [used, cut, least, most] = [used, cut, least, most].map(|share| share * 100.0);
        println!(
            "{name}: {used:.1}% of usable quota finished (least {least:.1}%), {cut:.1}% of attempts cut off (most {most:.1}%)"
        );
    }
    assert!(planned[1][0] >= 0.95 && planned[1][1] < 0.02, "{planned:?}");
    assert!(naive[0][1] > 0.02, "the model never reaches its limit");
}
