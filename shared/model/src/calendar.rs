//! A batch's `hours` and its `schedule`, which go by the clocks of the budget's time zone.

use croner::Cron;
use jiff::tz::TimeZone;
use laneway_proto::Hours;

use crate::time::Wall;

const MINUTE: i64 = 60_000_000;
const MINUTES_IN_A_DAY: u32 = 24 * 60;

/// Reads `22:00-07:00`.
pub fn parse_hours(text: &str) -> Result<Hours, String> {
    let minutes = |time: &str| {
        let (hour, minute) = time.trim().split_once(':')?;
        let (hour, minute) = (hour.parse::<u8>().ok()?, minute.parse::<u8>().ok()?);
        let minutes = u32::from(hour) * 60 + u32::from(minute);
        (minute < 60 && minutes <= MINUTES_IN_A_DAY).then_some(minutes % MINUTES_IN_A_DAY)
    };

    let ends = text.split_once(['-', '–']);
    let (from, until) = ends
        .and_then(|(from, until)| minutes(from).zip(minutes(until)))
        .ok_or("is not two times of day; write `22:00-07:00`")?;
    if from == until {
        return Err("begins when it ends; leave it out for the whole day".into());
    }
    Ok(Hours { from, until })
}

pub fn show_hours(Hours { from, until }: Hours) -> String {
    let show = |minutes: u32| format!("{:02}:{:02}", minutes / 60, minutes % 60);
    format!("{}-{}", show(from), show(until))
}

/// When the hours next begin. It is `None` while they last.
pub fn next_opening(hours: Hours, zone: &TimeZone, now: Wall) -> Option<Wall> {
    let Hours { from, until } = hours;
    let since_from =
        |minute: u32| (minute + MINUTES_IN_A_DAY - from % MINUTES_IN_A_DAY) % MINUTES_IN_A_DAY;
    let minute_at = |at: Wall| {
        let time = zone.to_datetime(at.timestamp());
        time.hour() as u32 * 60 + time.minute() as u32
    };
    let is_within = |at: Wall| since_from(minute_at(at)) < since_from(until);
    if is_within(now) {
        return None;
    }

    // A step is short enough to see a change of the clocks before it is too late.
    let mut at = Wall(now.0 - now.0.rem_euclid(MINUTE));
    for _ in 0..MINUTES_IN_A_DAY {
        let to_go = MINUTES_IN_A_DAY - since_from(minute_at(at));
        let to_the_quarter = 15 - minute_at(at) % 15;
        at.0 =
            at.0.saturating_add(i64::from(to_go.min(to_the_quarter)) * MINUTE);
        if is_within(at) {
            break;
        }
    }
    Some(at)
}

pub fn check_schedule(text: &str) -> Result<(), String> {
    let hint = "write minute, hour, day, month and weekday, as in `0 2 * * 1-5`";
    if let Err(error) = text.parse::<Cron>() {
        return Err(format!("is no cron expression ({error}); {hint}"));
    }

    match next_time(text, &TimeZone::UTC, Wall(0)) {
        Some(_) => Ok(()),
        None => Err("names a time that never comes".into()),
    }
}

/// The schedule's first time after `after`.
pub fn next_time(schedule: &str, zone: &TimeZone, after: Wall) -> Option<Wall> {
    let whole_second = Wall(after.0 - after.0.rem_euclid(1_000_000));
    let from = whole_second.timestamp().to_zoned_datetime(zone.clone());
    let cron = schedule.parse::<Cron>().ok()?;

    // While the clocks repeat an hour, the next time on their face may be one that has passed.
    let times = cron.iter_after(from);
    times
        .map(|time| Wall(time.timestamp().as_microsecond()))
        .find(|time| *time > after)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn berlin() -> TimeZone {
        TimeZone::get("Europe/Berlin").unwrap()
    }

    fn opening(hours: &str, now: &str) -> Option<String> {
        let now = Wall::parse(now).unwrap();
        next_opening(parse_hours(hours).unwrap(), &berlin(), now).map(Wall::to_the_second)
    }

    #[test]
    fn hours_pass_midnight_and_follow_a_change_of_the_clocks() {
        assert_eq!(opening("22:00-07:00", "2027-01-10T05:59:59Z"), None);
        assert_eq!(
            opening("22:00-07:00", "2027-01-10T06:00:00Z").unwrap(),
            "2027-01-10T21:00:00Z"
        );
        assert_eq!(
            opening("9:07-17:00", "2027-03-27T20:00:30Z").unwrap(),
            "2027-03-28T07:07:00Z"
        );
        assert_eq!(
            opening("02:30-04:00", "2027-03-27T20:00:00Z").unwrap(),
            "2027-03-28T01:00:00Z"
        );
    }

    #[test]
    fn wrong_hours_and_schedules_are_refused() {
        for hours in [
            "22-07",
            "22:00",
            "25:00-07:00",
            "22:60-07:00",
            "00:00-24:00",
        ] {
            assert!(parse_hours(hours).is_err(), "{hours}");
        }
        for schedule in ["", "nightly", "0 2 * *", "0 25 * * *", "0 0 30 2 *"] {
            assert!(check_schedule(schedule).is_err(), "{schedule}");
        }
        assert_eq!(check_schedule("@daily"), Ok(()));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn an_opening_is_the_first_minute_within_the_hours(from in 0..1440u32, length in 1..1440u32, minute in 0..600_000i64) {
            let hours = Hours { from, until: (from + length) % 1440 };
            let now = Wall(Wall::parse("2027-01-01T00:00:00Z").unwrap().0 + minute * MINUTE);

            if let Some(at) = next_opening(hours, &berlin(), now) {
                prop_assert!(at > now);
                prop_assert_eq!(next_opening(hours, &berlin(), at), None);
                prop_assert_eq!(next_opening(hours, &berlin(), Wall(at.0 - 1)), Some(at));
            }
        }
    }
}
