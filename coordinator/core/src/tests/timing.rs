//! `schedule`, `hours` and a batch's cap for the day, in Berlin's time.

use laneway_model::calendar::parse_hours;
use laneway_model::time::Wall;
use laneway_proto::{BatchSettings, Ending, FleetSpec, LaneSpec, Report, Rerun, Verb};

use super::fleet::{Fleet, cents, lane, minutes, named};

fn at(time: &str) -> Fleet {
    let mut fleet = Fleet::new();
    fleet.set_clock((Wall::parse(time).unwrap().0 - fleet.now().0) / 1_000_000);
    fleet.fail_over();

    fleet.worker("w", 4, 1000).with(FleetSpec {
        timezone: "Europe/Berlin".into(),
        ..FleetSpec::default()
    })
}

fn scheduled(time: &str, schedule: &str) -> Fleet {
    let mut fleet = at(time);
    fleet.submit_with(
        BatchSettings {
            schedule: schedule.into(),
            ..named("b")
        },
        [lane("a")],
    );
    fleet
}

impl Fleet {
    /// When lanes start in these hours, in UTC. The leader changes every ten minutes.
    fn starts_within(&mut self, hours: u64) -> Vec<String> {
        let mut starts = Vec::new();
        for _ in 0..hours * 6 {
            self.jump(minutes(10));
            self.fail_over();
            for id in self.grants() {
                starts.push(self.now().to_string()[8..16].to_owned());
                self.finish(&id, Ending::Succeeded);
            }
        }
        starts
    }
}

#[test]
fn a_time_that_the_clocks_skip_fires_once() {
    let mut fleet = scheduled("2027-03-26T12:00:00Z", "30 2 * * *");
    assert_eq!(
        fleet.starts_within(72),
        ["27T01:30", "28T01:00", "29T00:30"]
    );
}

#[test]
fn a_time_that_the_clocks_repeat_fires_once() {
    let mut fleet = scheduled("2027-10-29T12:00:00Z", "30 2 * * *");
    assert_eq!(
        fleet.starts_within(72),
        ["30T00:30", "31T00:30", "01T01:30"]
    );
}

#[test]
fn the_times_that_were_missed_come_to_one_run_also_after_the_last_has_been_folded() {
    let mut fleet = scheduled("2027-01-04T12:00:00Z", "0 3 * * *");
    assert_eq!(fleet.starts_within(24), ["05T02:00"]);
    fleet.submit("other", [lane("o")]);
    fleet.finish("o", Ending::Succeeded);
    fleet.grants();
    fleet.archive();

    fleet.set_clock(5 * 86_400);
    fleet.fail_over();
    assert_eq!(fleet.starts_within(24), ["10T12:11", "11T02:01"]);
    assert_eq!(fleet.batch("b").batch, "b@3");
}

#[test]
fn no_run_starts_beside_an_unfinished_one_and_a_cancel_ends_the_schedule() {
    let mut fleet = scheduled("2027-01-04T12:00:00Z", "0 * * * *");
    for _ in 0..3 {
        fleet.jump(minutes(60));
    }
    assert_eq!(fleet.grants(), ["a"]);

    fleet.finish("a", Ending::Failed);
    assert_eq!(fleet.starts_within(1), ["04T16:00"]);
    fleet.change(Verb::Cancel, "b", "").unwrap();
    assert!(fleet.starts_within(3).is_empty());
}

#[test]
fn a_newer_file_takes_the_schedule_over() {
    let mut fleet = scheduled("2027-01-04T12:00:00Z", "0 3 * * *");
    let settings = BatchSettings {
        schedule: "0 5 * * *".into(),
        ..named("b")
    };
    fleet.file(settings, Rerun::Update, [lane("a")]);

    assert_eq!(fleet.starts_within(48), ["05T04:00", "06T04:00"]);
}

#[test]
fn nothing_starts_outside_the_hours_and_what_runs_goes_on() {
    let mut fleet = at("2027-01-04T12:00:00Z");
    let hours = parse_hours("22:00-07:00").ok();
    fleet.submit_with(
        BatchSettings {
            hours,
            parallel: 1,
            ..named("b")
        },
        [lane("a"), lane("b")],
    );
    assert_eq!(fleet.states("b"), ["hours", "hours"]);

    for _ in 0..24 {
        fleet.jump(minutes(60));
    }
    assert_eq!((fleet.grants(), fleet.stops.len()), (vec!["a".into()], 0));
    fleet.finish("a", Ending::Succeeded);
    assert_eq!(fleet.starts_within(12), ["05T21:00"]);
}

#[test]
fn a_batchs_cap_for_the_day_holds_across_its_runs_and_lifts_at_midnight() {
    let mut fleet = at("2027-01-04T12:00:00Z");
    let settings = BatchSettings {
        day_budget: Some(cents(100)),
        ..named("b")
    };
    let costly = || {
        [LaneSpec {
            cost_estimate: cents(60),
            ..lane("a")
        }]
    };
    fleet.submit_with(settings.clone(), costly());
    fleet.report(
        "a",
        Report {
            ending: Ending::Succeeded.into(),
            spent: cents(60),
            ..Report::default()
        },
    );
    fleet.grants();

    fleet.file(settings, Rerun::New, costly());
    fleet.submit(
        "other",
        [LaneSpec {
            id: "o".into(),
            ..costly()[0].clone()
        }],
    );
    assert_eq!(fleet.starts_within(12), ["04T12:10", "04T23:00"]);
}
